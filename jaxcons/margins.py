"""The functions f of max-margin factorization: a sign x and a score θ cost `f(x θ)`.

The methods are for the cost `up · f(θ) + down · f(−θ)`. One of the two weights is 1 for an
observed sign, and they are its probabilities in an expected loss.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import machine_eps
from jaxcons.families import Bernoulli
from jaxcons.pytree import Node, Versioned, static
from jaxcons.requirements import Requirement, enforce
from jaxcons.roots import bracket, implicit_root

_REACH, _COARSE, _FINE = 15.0, 2**12, 2**15  # The grids on which a user's f is examined.


class Sides(NamedTuple):
    """The weights of `f(θ)` and of `f(−θ)`."""

    up: Array
    down: Array


class Landing(NamedTuple):
    """A prox x, and the slope and the curvature of the Moreau envelope."""

    x: Array
    slope: Array
    curvature: Array


class Margin(Node, ABC):
    """The base of margins."""

    convex: ClassVar[bool] = False
    #: The least k with |f‴| ≤ k f″.
    concordance: ClassVar[float] = jnp.inf
    #: The a and b in `f(−t) − f(t) = a t + b clip(t, −1, 1)`, if it has that form.
    odd_parts: ClassVar[tuple[float, float] | None] = None

    @abstractmethod
    def __call__(self, t: Array) -> Array:
        """`f(t)`, entry by entry."""

    @property
    def smooth(self) -> bool:
        """Whether f is free of the upward kinks at which gradient steps stall."""
        return False

    @property
    def odd_slope(self) -> Any:
        """`sup |f(t) − f(−t)| / |t|`, or a bound on it; None if unknown."""
        return self.slope_in_paper if self.odd_parts is None else sum(self.odd_parts)

    @property
    def slope_in_paper(self) -> Any:
        """Claim iv's bound on `odd_slope`: twice the Lipschitz constant of f."""
        return 2.0

    def cost(self, eta: Array, sides: Sides) -> Array:
        return sides.up * self(eta) + sides.down * self(-eta)

    def slope(self, eta: Array, sides: Sides) -> Array:
        return jax.grad(lambda eta: self.cost(eta, sides).sum())(eta)

    def curvature(self, eta: Array, sides: Sides) -> Array:
        """The second derivative where it is positive, and else 0."""
        return jnp.maximum(jax.grad(lambda eta: self.slope(eta, sides).sum())(eta), 0)

    def stiffness(self, curvature: Array) -> Array:
        """The curvature that steps should expect."""
        return jnp.ones_like(curvature)

    def best(self, sides: Sides) -> Array:
        """The θ that minimizes the cost: by default the least of a grid, and 0 in a tie."""
        grid = jnp.asarray(sorted(np.linspace(-10, 10, 2001).round(2), key=abs), sides.up.dtype)
        return grid[lax.map(lambda each: self.cost(grid, each).argmin(), sides)]

    def prox(self, v: Array, step: Array, sides: Sides, near: Array) -> Landing:
        """The prox of a cost with kinks; if that is not convex, a point downhill of `near`."""
        raise NotImplementedError

    def fenchel_young(self, eta: Array, u: Array, sides: Sides) -> Array:
        """`cost(η) + cost*(u) − u η`, for a convex margin."""
        raise NotImplementedError

    def majorant(self, eta: Array, sides: Sides) -> "tuple[Margin, Sides] | None":
        """A convex cost that, up to a constant, meets this one at η and is nowhere below it."""
        return None


class Hinge(Margin):
    """`f(t) = max(0, 1 − t)`."""

    convex = True
    odd_parts = (1.0, 1.0)

    def __call__(self, t: Array) -> Array:
        return jnp.maximum(1 - t, 0)

    def prox(self, v: Array, step: Array, sides: Sides, near: Array) -> Landing:
        # The slope is −up, then down − up between the kinks at ∓1, then down.
        left, middle, right = -sides.up, sides.down - sides.up, sides.down
        at_left, at_right = (v + 1) / step, (v - 1) / step
        slope = jnp.where(
            at_left < middle, jnp.maximum(at_left, left), jnp.clip(at_right, middle, right)
        )
        on_kink = (slope > left) & (slope < right) & (slope != middle)
        return Landing(v - step * slope, slope, on_kink / step)

    def fenchel_young(self, eta: Array, u: Array, sides: Sides) -> Array:
        conjugate = jnp.maximum(-u - 2 * sides.up, u - 2 * sides.down)
        term = (
            self.cost(eta, sides) + conjugate - u * eta + 4 * machine_eps(eta) * (1 + jnp.abs(eta))
        )
        return jnp.where((-sides.up <= u) & (u <= sides.down), term, jnp.inf)


class Logistic(Margin):
    """`f(t) = log(1 + exp(−t))`."""

    convex = True
    concordance = 1.0
    odd_parts = (1.0, 0.0)

    def __call__(self, t: Array) -> Array:
        return jax.nn.softplus(-t)

    @property
    def smooth(self) -> bool:
        return True

    def slope(self, eta: Array, sides: Sides) -> Array:
        return Bernoulli().residual(eta, sides.up)

    def curvature(self, eta: Array, sides: Sides) -> Array:
        return Bernoulli().variance(eta)

    def stiffness(self, curvature: Array) -> Array:
        return curvature

    def best(self, sides: Sides) -> Array:
        return Bernoulli().link(sides.up)

    def fenchel_young(self, eta: Array, u: Array, sides: Sides) -> Array:
        return Bernoulli().fenchel_young(eta, sides.up, u)


class Ramp(Margin):
    """`f(t) = min(1, max(0, 1 − t))`: the hinge, but a wrong sign costs no more than 1."""

    odd_parts = (0.0, 1.0)

    def __call__(self, t: Array) -> Array:
        return jnp.where(t < 0, 1, Hinge()(t))

    def majorant(self, eta: Array, sides: Sides) -> tuple[Margin, Sides]:
        return Hinge(), Sides(sides.up * (eta >= 0), sides.down * (eta <= 0))


class OwnMargin(Margin):
    """A user's f, which need not be smooth or convex."""

    lipschitz: Any
    function: Callable[[Array], Array] = static()

    def __post_init__(self) -> None:
        _slopes(self.function, np.array([-_REACH, 0, _REACH], float))  # It names a bad one's fault.
        self._assign(function=Versioned.of_number(self.function))
        steepest = _examine(self.function).steepest
        if (bound := self.lipschitz) is not None:
            must = f"be at least the margin's slope, which reaches {steepest:.6g}"
            enforce(Requirement("lipschitz", must, bound, bound >= steepest * (1 - 1e-5)))

    def __call__(self, t: Array) -> Array:
        return jnp.asarray(self.function(t), t.dtype)

    @property
    def smooth(self) -> bool:
        return _examine(self.function).smooth

    @property
    def slope_in_paper(self) -> Any:
        return None if self.lipschitz is None else 2 * self.lipschitz

    def slope(self, eta: Array, sides: Sides) -> Array:
        # Fits start at 0, where JAX would average the two sides of a kink like the ramp's.
        ahead = jax.grad(self)(jnp.asarray(16 * machine_eps(eta), eta.dtype))
        return jnp.where(eta == 0, (sides.up - sides.down) * ahead, super().slope(eta, sides))

    def stiffness(self, curvature: Array) -> Array:
        return jnp.full_like(curvature, _examine(self.function).first_slope)

    def prox(self, v: Array, step: Array, sides: Sides, near: Array) -> Landing:
        # A convex cost has its prox short of a gradient step. Another gets at most that step.
        def excess(x: Array) -> Array:
            return x - v + step * self.slope(x, sides)

        ends = lax.stop_gradient((near, v - step * self.slope(near, sides)))
        low, high = bracket(
            lambda x: lax.stop_gradient(excess(x)), jnp.minimum(*ends), jnp.maximum(*ends)
        )
        on_kink = self.slope(high, sides) - self.slope(low, sides) > machine_eps(v) ** 0.5
        high = implicit_root(lambda x: jnp.where(on_kink, x, excess(x)), high)
        bend = self.curvature(high, sides)
        return Landing(
            high, (v - high) / step, jnp.where(on_kink, 1 / step, bend / (1 + step * bend))
        )


MARGINS = {"hinge": Hinge(), "logistic": Logistic(), "ramp": Ramp()}


class _Shape(NamedTuple):
    smooth: bool  #: No upward kink was seen.
    steepest: float
    first_slope: float  #: The steepest near the origin.


@lru_cache
def _examine(function: Callable[[Array], Array]) -> _Shape:
    coarse, fine = (_slopes(function, np.linspace(-_REACH, _REACH, n)) for n in (_COARSE, _FINE))
    first_slope = np.abs(_slopes(function, np.linspace(-2, 2, _COARSE))).max()
    if first_slope == 0:
        raise ValueError("margin must have a slope between -2 and 2, or no step can leave θ = 0")
    # Across a kink the slope's rise stays the same on a finer grid, and elsewhere it shrinks.
    smooth = np.diff(fine).max() <= max(np.diff(coarse).max() / 2, 1e-5 * first_slope)
    return _Shape(bool(smooth), float(np.abs(fine).max()), float(first_slope))


def _slopes(function: Callable[[Array], Array], grid: np.ndarray) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        t = jnp.asarray(grid)
        try:
            values, slopes = map(np.asarray, jax.jvp(function, (t,), (jnp.ones_like(t),)))
        except jax.errors.JAXTypeError as error:
            raise ValueError("margin must be written with jax.numpy, and with no `if`") from error
    if values.shape != grid.shape:
        raise ValueError("margin must act on an array entry by entry")
    if not (sound := np.isfinite(values) & np.isfinite(slopes)).all():
        raise ValueError(
            f"margin must be finite and Lipschitz, but is not at {grid[sound.argmin()]:.3g}"
        )
    return slopes
