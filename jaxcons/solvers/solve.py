"""The public entry points: check the input, run the compiled program, report failure."""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import Numeric, as_parameter, as_scalar, is_traced, varying_like
from jaxcons.losses.base import Loss, Point
from jaxcons.regularizers import Regularizer, Separable
from jaxcons.requirements import enforce, finite, nonnegative, satisfied
from jaxcons.solvers.control import select
from jaxcons.solvers.loop import Step, minimize
from jaxcons.solvers.problem import Problem, check_pair
from jaxcons.solvers.proximal_gradient import proximal_gradient_step
from jaxcons.solvers.solution import ConvergenceWarning, Solution, Status
from jaxcons.solvers.working_set import working_set_step

_STEPS: dict[str, Step] = {
    "proximal_gradient": proximal_gradient_step,
    "working_set": working_set_step,
}
_DEFAULT_TOL = {"float32": 1e-4, "float64": 1e-10}
_DEFAULT_MAX_STEPS = 200_000


def solve(
    loss: Loss,
    regularizer: Regularizer,
    lam: Any,
    *,
    tol: Any = None,
    max_steps: Any = _DEFAULT_MAX_STEPS,
    init: Any = None,
    solver: str = "auto",
) -> Solution:
    """Minimize `L_n(θ) + λ R(θ)`.

    A plain call raises ValueError on bad input and warns if the fit did not converge. Under
    `jit` or `vmap` the solution's `status` says both, lane by lane.

    Args:
        loss: `L_n`, with its data.
        regularizer: R.
        lam: λ ≥ 0.
        tol: the gap to reach, as a share of the null model's deviance. The default is 1e-10
            in float64 and 1e-4 in float32.
        max_steps: the budget of proximal gradient and conjugate gradient steps.
        init: parameters, or a `Solution`, to start from.
        solver: `"working_set"`, `"proximal_gradient"`, or `"auto"` for the first that applies.

    >>> loss = losses.GLM([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5])
    >>> print(jc.solve(loss, reg.L1(), 0.5).params.round(4))
    [2. 0.]
    """
    lam = as_scalar(lam, "lam (for several, use solve_path)")
    return _run(loss, regularizer, lam, "lam", tol, max_steps, init, solver)


def solve_path(
    loss: Loss,
    regularizer: Regularizer,
    lams: Any,
    *,
    tol: Any = None,
    max_steps: Any = _DEFAULT_MAX_STEPS,
    init: Any = None,
    solver: str = "auto",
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
    return _run(loss, regularizer, lams, "lams", tol, max_steps, init, solver)


def lambda_max(loss: Loss, regularizer: Regularizer) -> Array:
    """The least λ at which every penalized coefficient is zero; infinite for ridge.

    For a norm it is `‖∇L_n(θ₀)‖_*`, where θ₀ fits the intercept and any unpenalized coordinates.

    >>> float(jc.lambda_max(losses.GLM([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5]), reg.L1()))
    1.5
    """
    check_pair(loss, regularizer)
    params = loss.start()
    free = regularizer.free(params)
    if free is not None and (is_traced(free) or free.any()):
        params = solve(loss, regularizer, float(jnp.finfo(params.dtype).max) ** 0.5).params
    return _zero_level(loss, regularizer, params)


@jax.jit
def _zero_level(loss: Loss, regularizer: Regularizer, params: Array) -> Array:
    pull, free = -loss.evaluate(params).gradient, regularizer.free(params)
    level = regularizer.zero_level(pull if free is None else jnp.where(free, 0, pull))
    return jnp.where(satisfied([*loss.requirements(), *regularizer.requirements()]), level, jnp.nan)


def _choose_step(loss: Loss, regularizer: Regularizer, solver: str) -> Step:
    has_sets = loss.has_columns and isinstance(regularizer, Separable)
    if solver == "auto":
        solver = "working_set" if has_sets else "proximal_gradient"
    if solver not in _STEPS:
        raise ValueError(f"solver must be one of {['auto', *_STEPS]}, not {solver!r}")
    if solver == "working_set" and not has_sets:
        raise ValueError(
            "the working_set solver needs a loss with columns and a Separable regularizer"
        )
    return _STEPS[solver]


def _run(
    loss: Loss,
    regularizer: Regularizer,
    lams: Numeric,
    name: str,
    tol: Any,
    max_steps: Any,
    init: Any,
    solver: str,
) -> Solution:
    check_pair(loss, regularizer)
    max_steps = as_scalar(max_steps, "max_steps")
    enforce(nonnegative(name, lams), nonnegative("max_steps", max_steps))
    if tol is not None:
        tol = as_scalar(tol, "tol")
        enforce(nonnegative("tol", tol))
    if init is not None:
        init = as_parameter(init.params if isinstance(init, Solution) else init, "init")
        enforce(finite("init", init))

    solution = _compiled(
        _choose_step(loss, regularizer, solver), loss, regularizer, lams, tol, max_steps, init
    )
    if not is_traced(solution.status):
        worst = np.asarray(solution.status).max()
        if worst == Status.INVALID_INPUT:
            enforce(*loss.requirements(), *regularizer.requirements())
            raise ValueError(solution.message)
        if worst > Status.STATIONARY:
            warnings.warn(solution.message, ConvergenceWarning, stacklevel=3)
    return solution


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve_each(
    step: Step,
    loss: Loss,
    regularizer: Regularizer,
    lams: Array,
    tol: Array | None,
    max_steps: Array,
    init: Array | None,
) -> Solution:
    """Solve for one λ, or for a vector of them in turn."""
    problem = Problem.build(loss, regularizer)
    null, dtype = problem.null, problem.null.params.dtype
    lams = lams.astype(dtype)
    tol = jnp.asarray(_DEFAULT_TOL[dtype.name] if tol is None else tol, dtype)
    max_steps = jnp.minimum(max_steps, 2**30).astype(jnp.int32)
    sound = satisfied(
        [
            *loss.requirements(),
            *regularizer.requirements(),
            nonnegative("tol", tol),
            nonnegative("max_steps", max_steps),
            finite("init", null.params if init is None else init),
            *(finite("loss", x) for x in (null.value, null.gradient, problem.null_diagonal)),
        ]
    )

    def solve_one(start: Point, lam: Array) -> tuple[Point, Solution]:
        valid = sound & nonnegative("lam", lam).holds
        end = minimize(problem, step, start, lam, tol, max_steps, valid)
        params, intercept = (jnp.where(valid, x, jnp.nan) for x in end.point[:2])
        objective = loss.value_at(end.point) + lam * regularizer(params)
        solution = Solution(
            params, intercept, lam, objective, end.gap, end.residual, end.status, end.steps
        )
        return end.point, solution

    start = null
    if init is not None:
        if init.shape != null.params.shape:
            raise ValueError(f"init must have shape {null.params.shape}, not {init.shape}")
        given = loss.evaluate(init.astype(dtype))
        # A start that is worse than none may sit where the loss is flat or overflows.
        better = problem.objective(given, lams.max()) <= problem.objective(null, lams.max())
        start = select(better | (max_steps == 0), given, null)
        sound &= jnp.isfinite(start.value)
    if lams.ndim == 0:
        return solve_one(start, lams)[1]
    order = jnp.argsort(-lams)
    path = lax.scan(solve_one, varying_like(start, sound & (lams > 0)), lams[order])[1]
    return jax.tree.map(lambda field: field[jnp.argsort(order)], path)


@_solve_each.defjvp
def _refuse_derivative(step: Step, primals: Any, tangents: Any) -> Any:
    # Differentiating the iterations would give a number, and a wrong one.
    raise NotImplementedError(
        "solve and solve_path cannot be differentiated; wrap their input in jax.lax.stop_gradient"
    )


_compiled = jax.jit(_solve_each, static_argnums=0)
