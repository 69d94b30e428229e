"""Tuning any pytree of positive hyperparameters by gradient."""

import operator
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcons.inputs import as_parameter, as_scalar
from jaxcons.pytree import Node, as_pytree, fingerprint, static
from jaxcons.requirements import Requirement, as_count, enforce, nonnegative, positive
from jaxcons.solvers import ConvergenceWarning, solve
from jaxcons.tuning.descent import Descent, Tuned, sign_steps
from jaxcons.tuning.held_out import HeldOutLoss

if TYPE_CHECKING:
    from optax import GradientTransformation

_FIRST_STEP, _TOL = 0.7, 0.05
_NEGLIGIBLE = 1e-5  # A weight on its way to zero would take full steps for ever.
_WAY_DOWN, _TRIES_DOWN = np.log(3), 12


def tune(
    objective: HeldOutLoss | Callable[..., Array],
    params: Any,
    optimizer: "GradientTransformation | None" = None,
    *,
    args: tuple[Any, ...] = (),
    bounds: tuple[Any, Any] = (0, np.inf),
    steps: int = 50,
    tol: float | None = None,
    progress: bool | None = None,
) -> Tuned:
    """Minimize `objective(params, *args)` over a pytree of positive hyperparameters.

    Args:
        objective: a `HeldOutLoss`, whose fits then start from the last ones; or a JAX function.
        params: where to start: numbers and arrays, all positive.
        optimizer: from optax, for the logarithms. By default each moves against the sign of its
            gradient, by a step that halves when the sign turns.
        args: data for a function. Passing it here compiles faster than closing over it.
        bounds: `(lower, upper)`, each a number or None, or a pytree of those like `params`.
        steps: the most evaluations.
        tol: stop once no logarithm moves by more than this. By default that is 0.05, and it
            also stops where the objective is level. An `optimizer` stops by default after three
            steps under a hundredth of its longest.
        progress: whether to show a bar; by default, in a terminal or a notebook.

    >>> tuned = jc.tune(lambda p: (p["a"] - 3) ** 2 + p["b"] + 1 / p["b"], {"a": 1.0, "b": 9.0})
    >>> print(f"{tuned.params['a']:.0f} {tuned.params['b']:.0f}")
    3 1
    """
    params = jax.tree.map(lambda leaf: as_parameter(leaf, "params"), params)
    if not jax.tree.leaves(params):
        raise ValueError(f"params must hold at least one number, not {params!r}")
    flat, unravel = ravel_pytree(params)
    start = np.asarray(flat, float)
    low, high = (_like(bound, params, end) for bound, end in zip(bounds, (0, np.inf), strict=True))
    enforce(positive("params", start), nonnegative("the lower bounds", low))
    enforce(Requirement("params", "lie within the bounds", start, (low <= flat) & (flat <= high)))
    steps = as_count(steps, "steps", 1)
    if tol is not None:
        tol = float(as_scalar(tol, "tol"))
        enforce(nonnegative("tol", np.asarray(tol)))
    negligible = _NEGLIGIBLE if optimizer is None and tol is None else 0.0
    if optimizer is None:
        optimizer, tol = sign_steps(_FIRST_STEP), _TOL if tol is None else tol
    criterion: Any
    if isinstance(objective, HeldOutLoss):
        if args:
            raise ValueError("args is for a function; a HeldOutLoss holds its own data")
        objective.penalty_at(params)  # Outside the trace, an invalid start names its cause.
        criterion = objective.up_to_date(params)
    else:
        function = as_pytree(objective, "objective")
        criterion = _Plain(function, args, fingerprint(operator.call, function, params, *args))

    with np.errstate(divide="ignore"), Descent(criterion, params, steps, progress) as descent:
        limits = np.log(low), np.log(high)
        first = descent.evaluate(np.log(start))
        if not np.isfinite(first.value):
            descent.explain_failure(first)
        # Above λmax the fit is zero and nothing has a slope, so look lower.
        for _ in range(min(_TRIES_DOWN, steps - 1)):
            if first.slope.any() or not (first.place > limits[0]).any():
                break
            first = descent.evaluate(np.maximum(first.place - _WAY_DOWN, limits[0]), first)
        converged = descent.run(first, optimizer, limits, tol, steps, negligible)

    best = descent.best
    if not any(point.slope.any() for point in descent.points):
        converged = False
        message = "the objective is flat wherever it was tried, so tuning is stuck; start elsewhere"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    found, solution = descent.trial(best).params, None
    if isinstance(objective, HeldOutLoss):
        regularizer, lam = objective.penalty_at(found)
        objective.folds.report(np.asarray(best.state.status), regularizer)
        solution = solve(objective.folds.loss, regularizer, lam, init=best.state.params[0])
    at_bound = unravel(
        jnp.asarray((best.place <= limits[0]) | (best.place >= limits[1]), flat.dtype)
    )
    at_bound = jax.tree.map(lambda x: np.asarray(x) > 0, at_bound)
    return Tuned(found, best.value, descent.history(), at_bound, converged, solution)


class _Plain(Node):
    """A function of the user's, with the methods of a `HeldOutLoss`."""

    function: Callable[..., Array]
    args: tuple[Any, ...]
    version: str = static()  #: The function's `fingerprint`.

    def cold(self) -> None:
        return None

    def warm(self, params: Any, start: None, for_slope: Any) -> tuple[Array, None]:
        return self.function(params, *self.args), None


def _like(bound: Any, params: Any, unbounded: float) -> np.ndarray:
    """A bound for each entry of the flat hyperparameters."""
    bound = jax.tree.map(
        lambda x: unbounded if x is None else x, bound, is_leaf=lambda x: x is None
    )
    leaves = jax.tree.leaves(jax.tree.broadcast(bound, params))
    pairs = zip(leaves, jax.tree.leaves(params), strict=True)
    return np.concatenate([np.broadcast_to(x, leaf.shape).ravel() for x, leaf in pairs]).astype(
        float
    )
