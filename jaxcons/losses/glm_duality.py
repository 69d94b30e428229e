"""The GLM's half of a duality gap, with what rounding may hide."""

from functools import partial
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner, machine_eps, ratio, root
from jaxcons.control import when
from jaxcons.losses.base import Duality, DualPoint, Point
from jaxcons.pytree import Node

if TYPE_CHECKING:
    from jaxcons.losses.glm import GLM

_NEAR_ONE = 0.9


class GLMDuality(Duality, Node):
    """The dual variable is a vector of residuals, `u = m − y` for some means m."""

    loss: "GLM"
    column_norms: Array

    def quick_dual_point(self, point: Point) -> DualPoint:
        residual = point.cache.residual
        # Cauchy-Schwarz bounds the terms, and a sum of n sorted terms drifts by √n roundings.
        terms = self.column_norms * root(self.loss.mean(residual**2))
        rounding = machine_eps(terms) * (2 + len(residual) ** 0.5 / 4) * terms
        blur = self._blur(point, jnp.sum(self.column_norms * jnp.abs(point.params), axis=0))
        return DualPoint(residual, point.gradient, rounding, blur, unmoved=True)

    def careful_dual_point(self, point: Point, direction: Array | None) -> DualPoint:
        loss, (eta, variance, residual) = self.loss, point.cache
        eps, absolute = machine_eps(eta), loss.design.absolute()
        change = 0.0 if direction is None else loss.hessian(point).predictor_change(direction)
        moved = residual + variance * change
        # u is as uncertain as its terms. A typical residual counts too, since collinear columns
        # pass their rounding on to one that meets only zero residuals.
        typical = ratio(loss.mean(jnp.abs(residual)), loss.mean(variance))
        terms = jnp.abs(residual) + variance * (jnp.abs(change) + typical)
        return DualPoint(
            moved,
            loss.design.careful_rmatvec(loss.weights * moved),
            eps * absolute.rmatvec(loss.weights * terms),
            self._blur(point, absolute.matvec(jnp.abs(point.params))),
        )

    def fenchel_young(self, point: Point, dual: DualPoint, shrink: Array | float) -> Array:
        loss, (eta, variance, residual), u = self.loss, point.cache, shrink * dual.residual
        family, rounding = loss.family, dual.blur_effect(residual - u, variance)
        if isinstance(shrink, float) and shrink == 0:
            return point.value + inner(loss.weights, loss.counted(rounding))
        exact = partial(family.fenchel_young, eta, loss.y, u)
        if dual.unmoved and family.entrywise and 0 < family.concordance < jnp.inf:
            terms = when(jnp.asarray(shrink < _NEAR_ONE), exact, self._at_most(point, 1 - shrink))
        else:
            terms = exact()
        return inner(loss.weights, loss.counted(terms + rounding))

    def _at_most(self, point: Point, share: Array | float) -> Array:
        """A bound on each term, for a u that is the residual r less this share of it.

        It saves most of the logarithms. If `|A‴| ≤ k A″`, the variance changes by at most k for a
        unit of the mean, so a term is below `δ² / 2(A″ − k|δ|)` at `δ = share · r`. Being convex in
        u, it is also below that share of its value at u = 0.
        """
        family, (eta, variance, residual) = self.loss.family, point.cache
        change = jnp.abs(share * residual)
        least_variance = variance - family.concordance * change
        quadratic = jnp.where(
            least_variance > variance / 4, change**2 / (2 * least_variance), jnp.inf
        )
        return jnp.minimum(quadratic, share * family.half_deviance(eta, self.loss.y))

    def _blur(self, point: Point, terms: Array) -> Array:
        """The rounding error in η, given the size of the terms of Xθ."""
        loss = self.loss
        # A logarithm or an exponential adds a rounding of its own, even at η = 0.
        # It is relative to the distance over which the curvature changes, taken as 1 if unknown.
        steepness = loss.family.steepness(point.cache.eta)
        own = jnp.where(steepness < jnp.inf, ratio(jnp.ones_like(steepness), steepness), 1)
        size = terms + jnp.abs(point.cache.eta) + own
        if loss.center is not None:
            size += jnp.sum(jnp.abs(loss.center * point.params.T), axis=-1)
        return machine_eps(size) * size
