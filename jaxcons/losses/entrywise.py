"""Losses that are a weighted mean of one cost per entry of θ."""

from abc import abstractmethod
from functools import partial
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, machine_eps, on_host, shares
from jaxcons.hessians import Hessian
from jaxcons.inputs import as_numeric
from jaxcons.losses.base import Duality, DualPoint, Loss, Point, Samples
from jaxcons.losses.entries import Entries, Offsets
from jaxcons.losses.likelihood import runs_off
from jaxcons.pytree import Node, static
from jaxcons.requirements import Requirement, enforce, nonnegative
from jaxcons.roots import implicit_root

_ROUGH = 1e-6  # The accuracy of the offsets in a Hessian that only steps use.


class Terms(NamedTuple):
    """Each entry's cost and its derivatives, at `eta`."""

    eta: Array
    value: Array  #: Less any constant that keeps it accurate.
    slope: Array
    curvature: Array


class Entrywise(Loss):
    """`L_n(θ, b) = Σ w f(η)` over the observed entries, where η is θ plus any offsets b."""

    entries: Entries
    weights: Array  #: They sum to 1.
    offsets: Offsets | None

    local_units = False

    @abstractmethod
    def cost(self, eta: Array) -> Array:
        """Each entry's f."""

    @abstractmethod
    def terms(self, eta: Array) -> Terms:
        """Each entry's f, f′ and f″."""

    def fenchel_young(self, terms: Terms, u: Array) -> Array:
        """Each entry's `f(η) + f*(u) − u η`, for a loss that has a `duality`."""
        raise NotImplementedError

    def slope_range(self) -> tuple[Array, Array]:
        """Between these, f* is finite."""
        raise NotImplementedError

    def stiffness(self, terms: Terms) -> Array:
        """The curvature that steps should expect of each entry."""
        return terms.curvature

    def fit(self, eta: Array) -> tuple[Terms, Array]:
        """The terms at the best offsets, and those offsets."""
        return self.terms(eta), jnp.zeros((), eta.dtype)

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        return self.mean(self.cost(self.take(self.as_params(params))))

    @property
    def intercept(self) -> bool:
        return self.offsets is not None

    def start(self) -> Array:
        return jnp.zeros(self.entries.shape, self.weights.dtype)

    def evaluate(self, params: Array) -> Point:
        return self._point(params, *self.fit(self.take(params)))

    def reevaluate(self, params: Array, point: Point) -> Point:
        if (offsets := self.offsets) is None:
            return self.evaluate(params)
        eta = self.take(params)
        best = implicit_root(
            lambda b: offsets.totals(self.weighted(self.terms(eta + offsets.spread(b)).slope)),
            point.intercept,
            partial(offsets.respond, self.weighted(point.cache.curvature)),
        )
        terms = self.terms(eta + offsets.spread(best))
        return self._point(params, terms, offsets.normalized(best, self.weights))

    def _point(self, params: Array, terms: Terms, offsets: Array) -> Point:
        value = self.mean(terms.value)
        rounding = (
            4
            * machine_eps(value)
            * self.mean(jnp.abs(terms.value) + jnp.abs(terms.slope * terms.eta))
        )
        gradient = self.entries.put(self.weighted(terms.slope))
        return Point(params, offsets, value, rounding, gradient, terms)

    def value_at(self, point: Point) -> Array:
        return self.mean(self.cost(point.cache.eta))

    def hessian(self, point: Point) -> "EntrywiseHessian":
        curvature, stiffness = map(
            self.weighted, (point.cache.curvature, self.stiffness(point.cache))
        )
        return EntrywiseHessian(self.entries, self.offsets, curvature, stiffness, 0.0)

    def duality(self) -> Duality | None:
        return _Duality(self)

    def on_tail(
        self, point: Point, direction: Array, y: Array, support: tuple[float, float]
    ) -> Array:
        """`falls_forever`, for costs that do so only where y is at an end of its support."""
        hessian = self.hessian(point)
        change = jnp.where(self.weights > 0, hessian.predictor_change(direction), 0)
        return runs_off(change, hessian.weights, y, support)

    def samples(self) -> Samples:
        return Samples(self.weights, of_entries=True)

    def subset(self, mask: Array, size: int) -> Self:
        return self._replace(weights=shares(self.weights * mask))

    def least_curvature(self, params: Array) -> Array:
        """The ν of Assumption C: 0 if an entry is missing, or offsets can make up for θ."""
        least = self.entries.put(self.weighted(self.terms(self.take(params)).curvature)).min()
        return least * (self.offsets is None)

    def take(self, matrix: Array) -> Array:
        """The observed entries of a matrix, with 0 where the weight is 0."""
        return jnp.where(self.weights > 0, self.entries.take(matrix), 0)

    def weighted(self, values: Array) -> Array:
        """Values times their weights; `0 · ∞` is 0."""
        return jnp.where(self.weights > 0, self.weights * values, 0)

    def mean(self, values: Array) -> Array:
        """The weighted mean over the observed entries."""
        return self.weighted(values).sum()


def observed_entries(Y: Numeric, weights: Any, dtype: np.dtype) -> tuple[Entries, Array]:
    """The entries of Y that are not NaN and have weight, and their weights, which sum to 1."""
    weights = on_host(as_numeric(1.0 if weights is None else weights, "weights"))
    if weights.shape not in ((), Y.shape):
        raise ValueError(f"weights must have the shape of Y, {Y.shape}, not {weights.shape}")
    enforce(nonnegative("weights", weights))
    weights = weights * (Y == Y)
    total = weights.sum(dtype=float)
    enforce(Requirement("the number of observed entries of Y", "be positive", total, total > 0))
    entries = Entries.covering(weights > 0)
    return entries, jnp.asarray(entries.take(weights) / total, dtype)


class EntrywiseHessian(Hessian, Node):
    """A diagonal, less what the offsets absorb."""

    entries: Entries
    offsets: Offsets | None
    weights: Array
    stiffness: Array
    accuracy: float = static()

    def predictor_change(self, direction: Array) -> Array:
        """The change in each entry's η, once the offsets have followed."""
        change = jnp.asarray(self.entries.take(direction))
        if self.offsets is None:
            return change
        absorbed = self.offsets.regress(self.weights, self.weights * change, self.accuracy)
        return change - self.offsets.spread(absorbed)

    def __matmul__(self, direction: Array) -> Array:
        return self.entries.put(self.weights * self.predictor_change(direction))

    def diagonal(self) -> Array:
        # A missing entry must not be frozen: the regularizer moves it.
        typical = self.stiffness.sum() / jnp.count_nonzero(self.stiffness)
        return self.entries.put(jnp.where(self.stiffness > 0, self.stiffness, typical), typical)

    def max_rank(self) -> int:
        return self.entries.shape[0]

    def model(self, *, may_copy: bool) -> Hessian:
        return self._replace(accuracy=_ROUGH)


class _Duality(Duality, Node):
    """The dual variable is a slope for each entry. With offsets, each line's slopes sum to zero."""

    loss: Entrywise

    def quick_dual_point(self, point: Point) -> DualPoint:
        return self.careful_dual_point(point, None)

    def careful_dual_point(self, point: Point, direction: Array | None) -> DualPoint:
        loss, (eta, _, slope, curvature) = self.loss, point.cache
        size = jnp.abs(eta) + jnp.abs(loss.take(point.params)) + (not loss.quadratic)
        u, terms = slope, jnp.abs(slope)
        if direction is not None:
            change = curvature * loss.hessian(point).predictor_change(direction)
            u, terms = u + change, terms + jnp.abs(change)
        if loss.offsets is None:
            u = jnp.clip(u, *loss.slope_range())
        else:
            terms += loss.mean(terms)  # The offsets pass rounding from entry to entry.
        eps = machine_eps(eta)
        gradient, rounding = (loss.entries.put(loss.weighted(x)) for x in (u, eps * terms))
        return DualPoint(u, gradient, rounding, eps * size)

    def fenchel_young(self, point: Point, dual: DualPoint, shrink: Array | float) -> Array:
        loss, terms, u = self.loss, point.cache, shrink * dual.residual
        rounding = dual.blur_effect(terms.slope - u, terms.curvature)
        total = loss.mean(loss.fenchel_young(terms, u) + rounding)
        if loss.offsets is None:
            return total
        # What is left of a line's sum acts on its offset's error, which is below the spread of η.
        left = jnp.abs(loss.offsets.totals(loss.weighted(u))).sum()
        return total + left * jnp.ptp(terms.eta)
