"""Max-margin matrix factorization: Claim iv of the paper."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import machine_eps, ratio
from jaxcons.inputs import as_matrix, as_scalar, float_dtype
from jaxcons.losses.base import Duality, Loss, Point, Samples
from jaxcons.losses.entrywise import Entrywise, Terms, observed_entries
from jaxcons.margins import MARGINS, Margin, OwnMargin, Sides
from jaxcons.noise import Bounded, Noise
from jaxcons.noise.levels import gaussian_spectral_level, least_level
from jaxcons.noise.maps import EntryMap
from jaxcons.pytree import differ
from jaxcons.requirements import NoGuarantee, Requirement, enforce, signs
from jaxcons.scales import Scale


class MaxMargin(Entrywise):
    """`L_n(θ)` is the mean of `f(Yᵢⱼ θᵢⱼ)` over the observed entries; `sign θ` predicts Y.

    Args:
        Y: a matrix of ±1, in which NaN is missing. θ has its shape.
        margin: f. `"hinge"` is `max(0, 1 − t)`, `"logistic"` is `log(1 + exp(−t))`, and `"ramp"`
            is the hinge capped at 1. Or give a Lipschitz function that acts entry by entry.
            A fit with the ramp or with your own f is only stationary.
        weights: non-negative, shaped like Y; only their ratios matter.
        lipschitz: the Lipschitz constant of your own f. Only `rate` needs it.

    >>> loss = losses.MaxMargin([[1.0, -1.0], [jnp.nan, 1.0]])
    >>> print(f"{loss(jnp.full((2, 2), 0.5)):.4f}")
    0.8333
    """

    sides: Sides
    margin: Margin

    has_sure_rate = True

    def __init__(
        self,
        Y: Any,
        margin: str | Callable[[Array], Array] = "hinge",
        *,
        weights: Any = None,
        lipschitz: Any = None,
    ) -> None:
        if not callable(margin) and not (isinstance(margin, str) and margin in MARGINS):
            raise ValueError(f"margin must be one of {list(MARGINS)} or a function, not {margin!r}")
        if lipschitz is not None and not callable(margin):
            raise ValueError(f"lipschitz is for a margin of your own, not for {margin!r}")
        lipschitz = None if lipschitz is None else as_scalar(lipschitz, "lipschitz")
        Y = as_matrix(Y, "Y", "(rows, columns)")
        enforce(signs("Y", Y))
        entries, weights = observed_entries(Y, weights, float_dtype(Y))
        y = jnp.asarray(entries.take(Y), weights.dtype)
        self._assign(
            entries=entries,
            weights=weights,
            offsets=None,
            # Under a transform, NaN marks an entry that is no sign.
            sides=_sides(jnp.where(weights > 0, jnp.where(jnp.abs(y) == 1, y, jnp.nan), 0)),
            margin=OwnMargin(lipschitz, margin) if callable(margin) else MARGINS[margin],
        )

    def with_response(self, Y: Any) -> Self:
        """The same model for another matrix, at the same entries. `E Y` gives the expected loss."""
        loss = self._replace(sides=_sides(self.take(self.as_params(Y, "Y"))))
        enforce(*loss.requirements())
        return loss

    def requirements(self) -> Iterator[Requirement]:
        y = self.sides.up - self.sides.down
        yield Requirement("the observed entries of Y", "lie in [-1, 1]", y, jnp.abs(y) <= 1)
        yield Requirement("weights", "be non-negative", self.weights, self.weights >= 0)

    def cost(self, eta: Array) -> Array:
        return self.margin.cost(eta, self.sides)

    def terms(self, eta: Array) -> Terms:
        margin, sides = self.margin, self.sides
        return Terms(eta, self.cost(eta), margin.slope(eta, sides), margin.curvature(eta, sides))

    def fenchel_young(self, terms: Terms, u: Array) -> Array:
        return self.margin.fenchel_young(terms.eta, u, self.sides)

    def slope_range(self) -> tuple[Array, Array]:
        return -self.sides.up, self.sides.down

    def stiffness(self, terms: Terms) -> Array:
        return self.margin.stiffness(terms.curvature)

    def null_deviance(self, null: Point) -> Array:
        # What a margin of 1 saves, which no constant in f changes.
        fall = jnp.abs(jnp.diff(self.margin(jnp.array([0, 1], null.value.dtype))))[0]
        return jnp.where(fall > 0, fall, 1)

    def duality(self) -> Duality | None:
        return super().duality() if self.convex else None

    def falls_forever(self, point: Point, direction: Array) -> Array:
        has_tail = self.margin.concordance < jnp.inf
        return has_tail & self.on_tail(point, direction, self.sides.up, (0, 1))

    @property
    def smooth(self) -> bool:
        return self.margin.smooth

    def envelope(self, multiplier: Array, step: Array) -> Loss:
        softness = step * jnp.where(self.weights > 0, self.weights, self.weights.max())
        center = ratio(self.take(multiplier), self.weights)
        return _Envelope(
            self.entries, self.weights, None, self.sides, self.margin, center, softness
        )

    @property
    def convex(self) -> bool:
        return self.margin.convex

    def majorant(self, params: Array) -> Loss | None:
        found = self.margin.majorant(self.take(params), self.sides)
        return found and self._replace(margin=found[0], sides=found[1])

    @property
    def linear_deviation(self) -> bool:
        return self.margin.concordance < jnp.inf

    def samples(self) -> Samples:
        return super().samples()._replace(classes=self.sides.up > 0.5)

    def default_noise(self) -> Noise:
        return Bounded(2.0)

    def own_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array:
        sure = self._sure_rate(scale, self.margin.odd_slope)
        likely = _likely_rate(self, scale, jnp.where(delta > 0, delta, 0.5).astype(sure.dtype))
        return jnp.where(delta > 0, jnp.minimum(sure, likely), sure)

    def paper_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array:
        return self._sure_rate(scale, self.margin.slope_in_paper)

    def _sure_rate(self, scale: Scale, slope: Any) -> Array:
        # L_n − L = Σ w (1[Y = 1] − P) (f(θ) − f(−θ)), whatever is drawn.
        if slope is None:
            raise NoGuarantee("a rate needs the margin's Lipschitz constant: pass lipschitz=")
        return scale.l1_factor(self.start()) * slope * self.weights.max()

    def sharpness(self, theta_star: Array) -> Array | None:
        if self.smooth or not self.convex:
            return None
        # The cost is piecewise linear, and its slopes on the two sides of θ* bound it everywhere.
        eta = self.take(theta_star)
        step = 2 * machine_eps(eta) * (1 + jnp.abs(eta))
        up, down = (side * self.margin.slope(eta + side * step, self.sides) for side in (1, -1))
        return jnp.maximum(self.entries.put(self.weighted(jnp.minimum(up, down))).min(), 0)

    def deviation(self, expected: Loss, scale: Scale) -> Array:
        """The limit as θ shrinks to zero: exact for the logistic, and for the hinge with l1."""
        if not isinstance(expected, MaxMargin) or differ(
            self._replace(sides=None), expected._replace(sides=None)
        ):
            raise ValueError(
                "the expected loss must have the same entries, weights and margin; "
                "loss.with_response(mean of Y) makes it"
            )
        tiny = jnp.full_like(self.weights, 1e-20)
        slopes = self.margin.slope(tiny, self.sides) - self.margin.slope(tiny, expected.sides)
        return scale.dual(self.entries.put(self.weighted(slopes)))

    def growth(self, theta_star: Array, ord: float = jnp.inf) -> tuple[Array, Array]:
        if self.margin.concordance == jnp.inf:
            return super().growth(theta_star)
        return self.least_curvature(theta_star), jnp.asarray(
            self.margin.concordance, theta_star.dtype
        )


@jax.jit
def _likely_rate(loss: MaxMargin, scale: Scale, delta: Array) -> Array:
    """A rate that uses the independence of the entries, where one is known."""
    params, coins = loss.start(), Bounded(1.0).astype(delta.dtype)
    source = EntryMap.of_entries(loss.entries.put(loss.weights), 1.0)
    if loss.linear_deviation:
        return least_level(source, scale, params, coins, delta)
    blocks, sizes = scale.blocks(params), source.matrix_sizes(params)
    if loss.margin.odd_parts is None or not blocks or blocks[0].form != "spectral" or not sizes:
        return jnp.full_like(delta, jnp.inf)
    # Contraction bounds the clipped part on each shell of the trace norm, within a factor of 2.
    # Inside the first shell nothing is clipped, and beyond the last the part is at most 1.
    (linear, clipped), shells = loss.margin.odd_parts, math.ceil(math.log2(params.size))
    level = coins.envelope().gaussian * gaussian_spectral_level(sizes, delta / (2 * shells + 1))
    return (linear + 2 * clipped) * level / blocks[0].weights[0]


class _Envelope(Entrywise):
    """Each entry's `min_x cost(x) + center (η − x) + (η − x)² / (2 softness)`."""

    sides: Sides
    margin: Margin
    center: Array
    softness: Array

    def cost(self, eta: Array) -> Array:
        return self.terms(eta).value

    def terms(self, eta: Array) -> Terms:
        c, mu = self.center, self.softness
        x, u, curvature = self.margin.prox(eta + mu * c, mu, self.sides, near=eta)
        return Terms(
            eta, self.margin.cost(x, self.sides) + mu * (u - c) * (u + c) / 2, u, curvature
        )

    def fenchel_young(self, terms: Terms, u: Array) -> Array:
        x = terms.eta - self.softness * (terms.slope - self.center)
        return (
            self.margin.fenchel_young(x, u, self.sides) + self.softness * (terms.slope - u) ** 2 / 2
        )

    def falls_forever(self, point: Point, direction: Array) -> Array:
        return jnp.array(False)

    slope_range = MaxMargin.slope_range

    def stiffness(self, terms: Terms) -> Array:
        return jnp.ones_like(terms.eta) / self.softness

    def null_deviance(self, null: Point) -> Array:
        return jnp.ones_like(null.value)

    def duality(self) -> Duality | None:
        return super().duality() if self.margin.convex else None


def _sides(mean_sign: Array) -> Sides:
    return Sides((1 + mean_sign) / 2, (1 - mean_sign) / 2)
