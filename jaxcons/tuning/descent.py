"""Gradient descent on the logarithms of positive hyperparameters.

A held-out loss is only piecewise smooth, and is flat wherever the fit is zero. So the default
steps use only the gradient's signs, a step onto a flat or an invalid point is taken back, and
the result is the best point that was tried.
"""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcons.control import when
from jaxcons.progress import progress_bar
from jaxcons.solvers import Solution
from jaxcons.tuning.held_out import HeldOutLoss

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from optax import GradientTransformation

_GROWTH, _LONGEST_STEP = 1.2, 1.5
_DIED_DOWN = 0.01  # Of an optimizer's longest step.


class Trial(NamedTuple):
    """One evaluation of the criterion."""

    params: Any
    value: float
    gradient: Any  #: In the logarithms of the hyperparameters; 0 on a coarse path.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """What `tune` returns."""

    params: Any  #: The best of those tried, in the pytree that was given.
    value: float
    history: list[Trial]
    at_bound: Any  #: For each hyperparameter, whether it rests on a bound.
    converged: bool  #: Whether the steps died down, and did not run out or find nothing but flat.
    solution: Solution | None  #: For a `HeldOutLoss`, the fit to all of the data.

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the criterion at each evaluation, and the best so far."""
        from jaxcons.plot import descent_curve

        return descent_curve(np.array([trial.value for trial in self.history]), ax)

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=8):
            params = jax.tree.map(lambda x: float(f"{x:.4g}") if x.ndim == 0 else x, self.params)
            ending = "" if self.converged else ", not converged"
            return f"Tuned({params}, value {self.value:.6g}, {len(self.history)} trials{ending})"


class Point(NamedTuple):
    """An evaluation, with the hyperparameters as one vector of logarithms."""

    place: np.ndarray
    value: float
    slope: np.ndarray
    state: Any


class Descent:
    """Evaluates a criterion, and keeps the record and the progress bar."""

    def __init__(self, objective: Any, like: Any, total: int | None, progress: bool | None) -> None:
        self.objective, self.like, self.points = objective, like, list[Point]()
        self.best: Point
        self.bar = progress_bar(total, "trial", progress)

    def __enter__(self) -> "Descent":
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.total = self.bar.n
        self.bar.close()

    def evaluate(
        self, place: np.ndarray, near: Point | None = None, *, slope: bool = True
    ) -> Point:
        """The criterion there, with fits that start from those of a point nearby.

        Without its `slope`, which is then 0, it costs much less.
        """
        start = self.objective.cold() if near is None else near.state
        value, gradient, state = _value_and_slope(self.objective, place, self.like, start, slope)
        value, gradient = float(value), np.asarray(gradient, float)
        sound = np.isfinite(value) and np.isfinite(gradient).all()
        point = Point(place, value if sound else np.inf, np.where(sound, gradient, 0), state)
        if not self.points or point.value < self.best.value:
            self.best = point
        self.points.append(point._replace(state=None))
        self.bar.set_postfix_str(f"best {self.best.value:.5g}", refresh=False)
        self.bar.update()
        return point

    def gain_worth(self, share: float) -> float:
        """That share of all gains so far, or of twice the loss that is left if that is less."""
        return share * min(self.points[0].value - self.best.value, 2 * abs(self.best.value))

    def run(
        self,
        here: Point,
        optimizer: "GradientTransformation",
        limits: tuple[Any, Any],
        tol: float | None,
        steps: int,
        negligible: float = 0.0,
    ) -> bool:
        """Descend, for so many evaluations in all; say whether the steps died down.

        With no `tol`, steps are judged by the longest so far, which suits any learning rate. It
        takes three short ones in a row, since momentum also makes one as it turns. It also stops
        at a step that promises less than the `gain_worth` of `negligible`.
        """
        memory, move, lengths = _begin(optimizer, here.place), None, list[float]()
        while True:
            if move is None:
                move, memory = _update(optimizer, here.slope, memory, here.place, here.value)
            target = np.clip(here.place + np.asarray(move, float), *limits)
            step = target - here.place
            lengths.append(np.abs(step).max())
            small = (
                max(lengths[-3:]) < _DIED_DOWN * max(lengths) if tol is None else lengths[-1] <= tol
            )
            # No step is left to take if each slope presses against a bound, or is flat.
            small |= np.array_equal(np.clip(here.place - np.sign(here.slope), *limits), here.place)
            small |= abs(step @ here.slope) < self.gain_worth(negligible)
            if small and not _reaches(here.place, target, limits):
                return True
            if len(self.points) >= steps:
                return False
            there = self.evaluate(target, here)
            leads_on = there.slope.any() or there.value < here.value
            here, move = (there, None) if leads_on else (here, step / 2)

    def explain_failure(self, point: Point) -> None:
        """Raise a ValueError for a start at which the criterion is not finite."""
        if isinstance(self.objective, HeldOutLoss):
            regularizer, _ = self.objective.penalty_at(self.trial(point).params)
            self.objective.folds.report(np.asarray(point.state.status), regularizer)
            raise ValueError(
                "the held-out loss or its gradient is not finite at the start, as when a fold's "
                "fit overflows on an outlying row; look for one in X, or start at a larger λ"
            )
        raise ValueError("the objective or its gradient is not finite at the start")

    def trial(self, point: Point) -> Trial:
        """A point in the user's terms."""
        leaves, structure = jax.tree.flatten(self.like)
        ends = np.cumsum([np.size(leaf) for leaf in leaves])[:-1]

        def as_tree(vector: np.ndarray) -> Any:
            parts = zip(np.split(vector, ends), leaves, strict=True)
            return jax.tree.unflatten(
                structure, [part.reshape(np.shape(leaf))[()] for part, leaf in parts]
            )

        return Trial(as_tree(np.exp(point.place)), point.value, as_tree(point.slope))

    def history(self) -> list[Trial]:
        return list(map(self.trial, self.points))


@functools.cache
def sign_steps(first: float) -> "GradientTransformation":
    """Resilient propagation. That of optax applies each gradient one evaluation late."""
    from optax import GradientTransformation

    def begin(place: Any) -> tuple[Array, Array, Array]:
        return jnp.full_like(place, first), jnp.zeros_like(place), jnp.zeros(place.shape, bool)

    def update(slope: Any, memory: Any, place: Any = None) -> tuple[Array, Any]:
        length, before, just_turned = memory
        agreement = jnp.sign(slope) * before
        # A turn brackets a minimum, so the step after it stays inside.
        factor = jnp.select([agreement < 0, just_turned, agreement > 0], [0.5, 0.7, _GROWTH], 1)
        length = jnp.minimum(length * factor, _LONGEST_STEP)
        return -length * jnp.sign(slope), (length, jnp.sign(slope), agreement < 0)

    return GradientTransformation(begin, update)


@jax.jit
def _value_and_slope(
    objective: Any, place: Array, like: Any, start: Any, for_slope: Array
) -> tuple[Array, ...]:
    flat, unravel = ravel_pytree(like)

    def criterion(place: Array) -> tuple[Array, Any]:
        return objective.warm(unravel(jnp.exp(place).astype(flat.dtype)), start, for_slope)

    # One program serves both cases, so that the solver is compiled once.
    value, pull_back, state = jax.vjp(criterion, place, has_aux=True)
    slope = when(for_slope, lambda: pull_back(jnp.ones_like(value))[0], jnp.zeros_like(place))
    return value, slope, state


@jax.jit(static_argnums=0)
def _begin(optimizer: "GradientTransformation", place: Array) -> Any:
    return optimizer.init(place)


@jax.jit(static_argnums=0)
def _update(
    optimizer: "GradientTransformation", slope: Array, memory: Any, place: Array, value: Array
) -> Any:
    from optax import with_extra_args_support

    # Polyak's steps and `reduce_on_plateau` ask for the value.
    return with_extra_args_support(optimizer).update(slope, memory, place, value=value)


def _reaches(place: np.ndarray, target: np.ndarray, limits: tuple[Any, Any]) -> bool:
    """Whether a step lands on a bound that it was not on."""
    return any(np.any((target == limit) & (place != limit)) for limit in limits)
