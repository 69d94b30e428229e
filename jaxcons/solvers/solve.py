"""The public entry points: check the input, run the compiled program, report failure."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxcons.arrays import Numeric, is_traced
from jaxcons.inputs import as_parameter, as_scalar
from jaxcons.losses.base import Loss
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import enforce, finite, nonnegative
from jaxcons.solvers.problem import check_pair
from jaxcons.solvers.program import Settings, solve_compiled
from jaxcons.solvers.solution import ConvergenceWarning, Solution, Status

DEFAULT_MAX_STEPS = 200_000


def solve(
    loss: Loss,
    regularizer: Regularizer,
    lam: Any,
    *,
    tol: Any = None,
    max_steps: Any = DEFAULT_MAX_STEPS,
    init: Any = None,
    solver: str = "auto",
    support_tol: Any = None,
) -> Solution:
    """Minimize `L_n(θ) + λ R(θ)`.

    A plain call raises ValueError on bad input and warns if the fit did not converge. Under
    `jit` or `vmap` the solution's `status` says both, lane by lane.

    `params`, `intercept`, `objective` and `lam` have derivatives with respect to λ and to the
    arrays in the loss and in the regularizer. See `differentiability` for where they exist.

    Args:
        loss: `L_n`, with its data.
        regularizer: R.
        lam: λ ≥ 0.
        tol: the gap to reach, as a share of the null model's deviance. The default is 1e-10
            in float64 (1e-7 for a loss with kinks, such as the hinge) and 1e-4 in float32.
        max_steps: the budget of proximal gradient and conjugate gradient steps.
        init: parameters, or a `Solution`, to start from.
        solver: `"working_set"`, `"block_coordinate"`, `"proximal_gradient"`, or `"auto"` for the
            first that applies. `"batched"` is for a `vmap` over responses with one X.
        support_tol: the `tol` of the fit at which a derivative is taken, if it is the smaller.
            The default is 1e-10 in float64 and 1e-5 in float32.

    >>> loss = losses.GLM([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5])
    >>> print(jc.solve(loss, reg.L1(), 0.5).params.round(4))
    [2. 0.]
    >>> print(jax.jacfwd(lambda lam: jc.solve(loss, reg.L1(), lam).params)(0.5).round(4))
    [-2.  0.]
    """
    lam = as_scalar(lam, "lam (for several, use solve_path)")
    options = {"tol": tol, "max_steps": max_steps, "init": init, "support_tol": support_tol}
    return _run(loss, regularizer, lam, "lam", solver, **options)


def solve_path(
    loss: Loss,
    regularizer: Regularizer,
    lams: Any,
    *,
    tol: Any = None,
    max_steps: Any = DEFAULT_MAX_STEPS,
    init: Any = None,
    solver: str = "auto",
    support_tol: Any = None,
) -> Solution:
    """Minimize `L_n(θ) + λ R(θ)` for each λ, from the largest down, each fit starting the next.

    The solution has a leading axis in the order of `lams`. The options are those of `solve`,
    and `max_steps` is per λ.

    >>> loss = losses.GLM([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5])
    >>> print(jc.solve_path(loss, reg.L1(), [0.125, 1.0]).params.round(4))
    [[2.75 0.25]
     [1.   0.  ]]
    """
    lams = as_parameter(lams, "lams")
    if lams.ndim != 1 or lams.size == 0:
        raise ValueError(f"lams must be a non-empty vector, not of shape {lams.shape}")
    options = {"tol": tol, "max_steps": max_steps, "init": init, "support_tol": support_tol}
    return _run(loss, regularizer, lams, "lams", solver, **options)


@contextmanager
def compiling_solve(loss: Loss, regularizer: Regularizer, init: Any = None) -> Iterator[None]:
    """Compile `solve` on another core, while the caller looks for a λ."""
    program = solve_compiled.lower("auto", loss, regularizer, np.ones(()), as_settings(init=init))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(program.compile)
        yield


def _run(
    loss: Loss, regularizer: Regularizer, lams: Numeric, name: str, solver: str, **options: Any
) -> Solution:
    check_pair(loss, regularizer)
    enforce(nonnegative(name, lams))
    solution, _ = solve_compiled(solver, loss, regularizer, lams, as_settings(**options))
    return reported(solution, loss, regularizer, stacklevel=4)


def as_settings(
    tol: Any = None, max_steps: Any = DEFAULT_MAX_STEPS, init: Any = None, support_tol: Any = None
) -> Settings:
    """The options of `solve`, checked."""
    max_steps = as_scalar(max_steps, "max_steps")
    enforce(nonnegative("max_steps", max_steps))
    if init is not None:
        init = as_parameter(init.params if isinstance(init, Solution) else init, "init")
        enforce(finite("init", init))
    return Settings(max_steps, _as_limit(tol, "tol"), _as_limit(support_tol, "support_tol"), init)


def _as_limit(value: Any, name: str) -> Numeric | None:
    if value is None:
        return None
    value = as_scalar(value, name)
    enforce(nonnegative(name, value))
    return value


def check_options(options: dict[str, Any], *also: str) -> None:
    """Check what a caller will pass on to `solve`: `tol`, `max_steps`, and the names in `also`."""
    if unknown := options.keys() - {"tol", "max_steps", *also}:
        raise TypeError(f"got unexpected keyword arguments {sorted(unknown)}")
    for name in ("tol", "max_steps"):
        _as_limit(options.get(name), name)


def reported(solution: Solution, loss: Loss, regularizer: Regularizer, stacklevel: int) -> Solution:
    """The solution, once a plain call has raised an error or a warning for its status."""
    if not is_traced(solution.status):
        worst = np.asarray(solution.status).max()
        if worst == Status.INVALID_INPUT:
            enforce(*loss.requirements(), *regularizer.requirements())
            raise ValueError(solution.message)
        if worst > Status.STATIONARY:
            warnings.warn(solution.message, ConvergenceWarning, stacklevel=stacklevel)
    return solution._replace(names=loss.names) if loss.names else solution
