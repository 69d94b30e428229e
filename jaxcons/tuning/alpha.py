"""Tuning the α in `λ = α ε` by gradient."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.inputs import as_scalar
from jaxcons.losses import Loss
from jaxcons.noise import Noise
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import NoGuarantee, as_count, enforce, nonnegative, positive
from jaxcons.solvers import Solution, Status
from jaxcons.solvers.problem import check_pair
from jaxcons.solvers.solve import compiling_solve, solve
from jaxcons.theory import rate
from jaxcons.theory.theorems import breach_of_assumption_b
from jaxcons.tuning.descent import Descent, Point, Trial, sign_steps
from jaxcons.tuning.folds import Folds
from jaxcons.tuning.grid import lambda_range, units_apart
from jaxcons.tuning.held_out import HeldOutLoss

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from optax import GradientTransformation

_STRIDES = np.log(2), np.log(4)  # Of the coarse path; a wider range of λ has a longer one.
_STRIDES_IN_RANGE = 7
_PATIENCE = 2  # Points past the best at which the path ends.
_NEGLIGIBLE = 1e-3
_FIRST_STEP = 0.25  # Of the descent, in strides.
_LOWEST = 1e-2  # How far the path may go below the usual end.
_MOST_STRIDES_UP = 64
_MARGIN = 1.25  # `units_apart` is a mean, which a column in very small units is well beyond.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TunedAlpha:
    """What `tune_alpha` returns. With no rate, `eps` is None and α stands for λ itself."""

    alpha: float
    eps: float | None  #: For all of the data.
    lam: float
    solution: Solution  #: The fit to all of the data.
    value: float  #: The held-out loss at α.
    history: list[Trial]  #: The coarse path and then the descent, with α as `params`.
    at_bound: bool  #: Whether α is `min_alpha`, and a smaller one might have done better.
    keeps_theorem: bool  #: Whether α ≥ 1, ε is proved and Assumption B holds, as Theorem 1 asks.

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out loss at each α that was tried."""
        from jaxcons.plot import validation_curve

        alphas, values = np.array(sorted(trial[:2] for trial in self.history)).T
        marks = {"best": self.alpha} | ({} if self.eps is None else {"theory": 1.0})
        return validation_curve(
            alphas, values, r"\alpha" if self.eps else r"\lambda", marks, None, ax
        )

    def __repr__(self) -> str:
        alpha = "no rate" if self.eps is None else f"α = {self.alpha:.4g}"
        notes = " at min_alpha" * self.at_bound + ", Theorem 1 holds" * self.keeps_theorem
        return (
            f"TunedAlpha(λ = {self.lam:.4g}, {alpha}{notes}; held-out loss {self.value:.5g} "
            f"after {len(self.history)} trials)"
        )


def tune_alpha(
    loss: Loss,
    regularizer: Regularizer,
    folds: Any = 5,
    *,
    validation: Loss | None = None,
    noise: Noise | None = None,
    delta: Any = 0.05,
    optimizer: "GradientTransformation | None" = None,
    min_alpha: Any = 0.0,
    groups: Any = None,
    seed: int = 0,
    steps: int = 50,
    progress: bool | None = None,
    **solve_options: Any,
) -> TunedAlpha:
    """Minimize the held-out loss of the fits at `λ = α ε` over log α, with each fold's own ε.

    It lowers λ from `lambda_max` until the loss rises, descends from the best of those points
    unless it is level there, and returns the best α that it tried. If the first is the best, it
    also tries just below it, and above.

    Args:
        loss: with all of the data.
        regularizer: R.
        folds: as for `cross_validate`, and so are `validation`, `groups`, `seed` and the rest.
        noise: as for `rate`, and so is `delta`.
        optimizer: as for `tune`, and so is `steps`.
        min_alpha: the least α; 1 keeps Theorem 1.

    >>> loss, other = losses.GLM([[1.0]], [2.0]), losses.GLM([[1.0]], [1.5])
    >>> tuned = jc.tune_alpha(loss, reg.L1(), validation=other, noise=noise.Gaussian(1.0))
    >>> print(f"{tuned.lam:.1f} {tuned.at_bound}")
    0.5 False
    """
    check_pair(loss, regularizer)
    min_alpha, steps = float(as_scalar(min_alpha, "min_alpha")), as_count(steps, "steps", 1)
    enforce(nonnegative("min_alpha", np.asarray(min_alpha)))
    criterion = HeldOutLoss(
        loss,
        lambda lam: (regularizer, lam),
        folds,
        validation=validation,
        groups=groups,
        seed=seed,
        **solve_options,
    )
    eps, proved, per_fold = _rates(criterion.folds, regularizer, noise, delta, min_alpha > 0)
    penalty = jax.tree_util.Partial(_at_alpha, regularizer, per_fold)
    criterion = criterion._replace(folds=criterion.folds.summarized(), penalty=penalty)

    lams = lambda_range(loss, regularizer)
    if "tol" not in solve_options:
        criterion = criterion.roughly_below(lams[0])
    least = float(np.log(min_alpha)) if min_alpha else -np.inf
    route = _Route.of(np.divide(lams, eps or 1), float(units_apart(loss, regularizer)), least)
    stride = route.stride
    ahead = compiling_solve(loss, regularizer, init=np.zeros(loss.params_shape))
    with ahead, Descent(criterion, np.ones(()), None, progress) as descent:
        path = _coarse_path(descent, route)
        around, negligible = _around_best(path), descent.gain_worth(_NEGLIGIBLE)
        # Where the loss is this level, no slope would be worth one of the default steps.
        level = len(around) == 3 and _FIRST_STEP * np.ptp(around[:, 1]) < negligible
        if optimizer is not None or not level:
            start = descent.evaluate(_vertex(around, descent.best), descent.best)
            limits = route.bottom, path[0].place[0] + 2 * stride
            budget = len(descent.points) + steps
            if optimizer is None:
                signs = sign_steps(_FIRST_STEP * stride)
                descent.run(start, signs, limits, stride / 10, budget, _NEGLIGIBLE)
            else:
                descent.run(start, optimizer, limits, None, budget)

    best = descent.best
    criterion.folds.report(np.asarray(best.state.status), regularizer)
    at_bound = bool(best.place[0] <= least)
    alpha = min_alpha if at_bound else max(float(np.exp(best.place[0])), min_alpha)
    lam = alpha * (eps or 1)
    solution = solve(loss, regularizer, lam, init=best.state.params[0])
    keeps = proved and alpha >= 1 and not breach_of_assumption_b(loss)
    return TunedAlpha(alpha, eps, lam, solution, best.value, descent.history(), at_bound, keeps)


def _at_alpha(regularizer: Regularizer, eps: Array, alpha: Array) -> tuple[Regularizer, Array]:
    return regularizer, alpha * eps


class _Route(NamedTuple):
    """The coarse path's landmarks, in log α."""

    top: float
    entry: float  #: Only from here down can most columns enter, so a rise above it tells nothing.
    usual: float  #: Past this end, the path goes on only while it gains.
    bottom: float
    stride: float

    @classmethod
    def of(cls, alphas: np.ndarray, apart: float, least: float) -> "_Route":
        """From `lambda_range` as values of α, `units_apart`, and the least log α allowed."""
        top, end = map(float, np.log(alphas))
        stride = float(np.clip((top - end) / _STRIDES_IN_RANGE, *_STRIDES))
        delay = _MARGIN * float(np.log(apart))
        bottom = max(end - delay + float(np.log(_LOWEST)), least)
        return cls(max(top, bottom), top - delay, end - delay, bottom, stride)


def _coarse_path(descent: Descent, route: _Route) -> list[Point]:
    """Points by falling α, which keep the descent out of the flat part and of shallow minima."""
    first = descent.evaluate(np.array([route.top]), slope=False)
    if np.any(first.state.status == Status.INVALID_INPUT):
        descent.explain_failure(first)
    _walk_down(descent, first, route)
    # A weak signal's minimum may lie within the first stride, and no slope leads there from above.
    for place in route.top - route.stride / np.array([[2], [4]]):
        if descent.best is first and first.value < np.inf and place > route.bottom:
            descent.evaluate(place, first, slope=False)
    if descent.best is first:
        _walk_up(descent, first, route.stride)
    if descent.best.value == np.inf:
        descent.explain_failure(first)
    return sorted(descent.points, key=lambda point: -point.place[0])


def _walk_up(descent: Descent, last: Point, stride: float) -> None:
    """A fold that holds out an outlier has a far smaller ε, and its fit may overflow there."""
    for _ in range(_MOST_STRIDES_UP):
        before, last = last.value, descent.evaluate(last.place + stride, last, slope=False)
        if before < np.inf and before - last.value <= _NEGLIGIBLE * abs(before):
            return


def _walk_down(descent: Descent, last: Point, route: _Route) -> None:
    (_, entry, usual, bottom, stride), since_gain = route, 0.0
    while last.place[0] > bottom and since_gain < _PATIENCE and last.value < np.inf:
        before, least, negligible = last.value, descent.best.value, descent.gain_worth(_NEGLIGIBLE)
        last = descent.evaluate(np.maximum(last.place - stride, bottom), last, slope=False)
        # Beyond a level stretch, a better minimum is more likely than beyond a rise.
        rise = last.value - before
        since_gain += 0 if rise < -negligible else 0.5 if rise < negligible else 1
        since_gain *= least - last.value <= negligible and last.place[0] < entry
        if since_gain and last.place[0] < usual + stride / 2:
            return


def _around_best(path: list[Point]) -> np.ndarray:
    """A row `(log α, value)` for the path's best point, and for each neighbour that it has."""
    best = int(np.argmin([point.value for point in path]))
    return np.array([(*point.place, point.value) for point in path[max(best - 1, 0) : best + 2]])


def _vertex(around: np.ndarray, best: Point) -> np.ndarray:
    """The lowest point of the parabola through three points; the best, if there is none."""
    if len(around) < 3 or not np.isfinite(around).all():
        return best.place
    places, values = (around - around[1]).T
    bend, slope, _ = np.polyfit(places, values, 2)
    return around[1, :1] - slope / (2 * bend)


def _rates(
    split: Folds, regularizer: Regularizer, noise: Noise | None, delta: Any, needed: bool
) -> tuple[float | None, bool, Array]:
    """ε for all of the data, whether it is proved, and ε for each fold."""
    try:
        model = split.loss.default_noise() if noise is None else noise
        eps = float(rate(split.loss, regularizer, model, delta, pilot_fits=0))
    except NoGuarantee:
        if needed or noise is not None:
            raise
        return None, False, jnp.ones_like(split.shares)
    if eps == 0 and not needed:  # As for a constant response; α then stands for λ.
        return None, False, jnp.ones_like(split.shares)
    enforce(positive("the rate", np.asarray(eps)))
    if split.validation is not None:
        return eps, model.finite_sample, jnp.full_like(split.shares, eps)
    return eps, model.finite_sample, _fold_rates(split.sized(), regularizer, model, float(delta))


@partial(jax.jit, static_argnames="delta")
def _fold_rates(split: Folds, regularizer: Regularizer, noise: Noise, delta: float) -> Array:
    return split.map(lambda loss, _: rate(loss, regularizer, noise, delta, pilot_fits=0))
