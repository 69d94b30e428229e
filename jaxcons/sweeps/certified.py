"""Whether a trial's certificate, which sees only the data, gives every sign of θ*."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, matmul
from jaxcons.hessians import WeightedGram
from jaxcons.losses import GLM, Loss
from jaxcons.noise import Noise
from jaxcons.theory.intervals import Intervals
from jaxcons.theory.intervals.of_data import intervals_of

CERTIFIED = "certified_signs_recovered"
_ONE_BY_ONE = 20  # Each takes milliseconds on the host, where a trial may take microseconds.


class Certifier:
    """Certifies the first `count` trials; by default all if that is cheap, and else a few."""

    def __init__(
        self,
        draw: Callable[[int], Loss],
        theta_star: Array,
        noise: Noise,
        delta: float,
        count: int | None,
    ) -> None:
        self.theta_star = np.asarray(theta_star)
        self.intervals = lambda trial: intervals_of(draw(trial), noise, float(delta))
        self.shared = None if count == 0 else SharedIntervals.of(draw, noise, float(delta))
        usual = _ONE_BY_ONE if self.shared is None else np.inf
        self.count = usual if count is None else count

    def complete(self, first: int, chunk: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The chunk with its certificates' outcomes: 1, 0, or NaN for a trial that has none."""
        trials = first + np.arange(len(chunk["deviations"]))
        wanted, outcomes = trials < self.count, np.full(len(trials), np.nan)
        if self.shared is not None:
            outcomes[wanted] = chunk[CERTIFIED][wanted]
        else:
            outcomes[wanted] = [self._one(trial) for trial in trials[wanted].tolist()]
        return chunk | {CERTIFIED: outcomes}

    def _one(self, trial: int) -> float:
        found = self.intervals(trial)
        return np.nan if found is None else certifies_signs(*found[:2], self.theta_star)


def certifies_signs(lower: Numeric, upper: Numeric, theta_star: Numeric) -> Any:
    """Whether the intervals leave out 0 just where θ* is not 0, and on its side."""
    return (((lower > 0) == (theta_star > 0)) & ((upper < 0) == (theta_star < 0))).all()


class SharedIntervals(NamedTuple):
    """Least squares intervals whose widths the design sets, so that a trial only moves them."""

    inverse_hessian: Array
    half_widths: Array

    @classmethod
    def of(
        cls, draw: Callable[[int], Loss], noise: Noise, delta: float
    ) -> "SharedIntervals | None":
        """None unless they reproduce the certificates of the first two trials."""
        first = draw(0)
        model = first.as_glm()
        if model is None or not (model.quadratic and noise.finite_sample):
            return None
        if model.design.shape[0] < model.design.shape[1] or model.design.sparse:
            return None
        losses = first, draw(1)
        found: list[Intervals] = [intervals_of(loss, noise, delta) for loss in losses]  # type: ignore[misc]
        widths = (found[0].upper - found[0].lower) / 2
        if not np.isfinite(widths).all():
            return None
        shared = cls(_inverse_hessian(model), jnp.asarray(widths, model.y.dtype))
        ours = np.array([_around(shared, loss) for loss in losses])
        theirs = np.array([(each.lower, each.upper) for each in found])
        return shared if np.all(np.abs(ours - theirs) <= 1e-3 * widths) else None

    def around(self, loss: Loss) -> tuple[Array, Array]:
        """The intervals, centered on the unpenalized fit `−H⁻¹ ∇L_n(0)`."""
        gradient = loss.null_point().gradient.reshape(len(self.inverse_hessian), -1)
        center = -matmul(self.inverse_hessian, gradient).reshape(self.half_widths.shape)
        return center - self.half_widths, center + self.half_widths


_around = jax.jit(SharedIntervals.around)


@jax.jit
def _inverse_hessian(loss: GLM) -> Array:
    return jnp.linalg.inv(WeightedGram(loss.design, loss.weights.ravel(), False).dense())
