"""A loss as a function of latent parts φ that add up to θ."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxcons.hessians import Hessian
from jaxcons.losses.base import Duality, DualPoint, Loss, Point
from jaxcons.pytree import Node
from jaxcons.regularizers.maps import Copies
from jaxcons.requirements import Requirement


class Lifted(Loss):
    """`L_n(Cᵀφ)`. It is the loss with its columns repeated, but copies no data.

    A point's cache is the original loss's point.
    """

    loss: Loss
    copies: Copies

    @property
    def has_columns(self) -> bool:  # type: ignore[override]
        return self.loss.has_columns

    @property
    def quadratic(self) -> bool:
        return self.loss.quadratic

    def __call__(self, params: Array, intercept: Array | None = None) -> Array:
        return self.loss(self.copies.transpose(params), intercept)

    def start(self) -> Array:
        return self.copies.spread(self.loss.start())

    def requirements(self) -> Iterator[Requirement]:
        return self.loss.requirements()

    def null_point(self) -> Point:
        return self._lift(self.start(), self.loss.null_point())

    def evaluate(self, params: Array) -> Point:
        return self._lift(params, self.loss.evaluate(self.copies.transpose(params)))

    def value_at(self, point: Point) -> Array:
        return self.loss.value_at(point.cache)

    def hessian(self, point: Point) -> Hessian:
        return _LiftedHessian(self.loss.hessian(point.cache), self.copies)

    def null_deviance(self, null: Point) -> Array:
        return self.loss.null_deviance(null.cache)

    def duality(self) -> Duality | None:
        duality = self.loss.duality()
        return duality and _LiftedDuality(duality, self.copies)

    def falls_forever(self, point: Point, direction: Array) -> Array:
        return self.loss.falls_forever(point.cache, self.copies.transpose(direction))

    def _lift(self, parts: Array, point: Point) -> Point:
        return point._replace(params=parts, gradient=self.copies(point.gradient), cache=point)


class _LiftedHessian(Hessian, Node):
    hessian: Hessian
    copies: Copies

    def __matmul__(self, direction: Array) -> Array:
        return self.copies(self.hessian @ self.copies.transpose(direction))

    def diagonal(self) -> Array:
        return self.copies(self.hessian.diagonal())

    def restrict(self, indices: Array) -> Hessian:
        return self.hessian.restrict(jnp.asarray(self.copies.members)[indices])

    def max_rank(self) -> int:
        return self.hessian.max_rank()

    def model(self, *, may_copy: bool) -> Hessian:
        return self._replace(hessian=self.hessian.model(may_copy=may_copy))


class _LiftedDuality(Duality, Node):
    duality: Duality
    copies: Copies

    def quick_dual_point(self, point: Point) -> DualPoint:
        return self._lift(self.duality.quick_dual_point(point.cache))

    def careful_dual_point(self, point: Point, direction: Array | None) -> DualPoint:
        total = None if direction is None else self.copies.transpose(direction)
        return self._lift(self.duality.careful_dual_point(point.cache, total))

    def fenchel_young(self, point: Point, dual: DualPoint, shrink: Array | float) -> Array:
        return self.duality.fenchel_young(point.cache, dual, shrink)

    def _lift(self, dual: DualPoint) -> DualPoint:
        return dual._replace(
            gradient=self.copies(dual.gradient), rounding=self.copies(dual.rounding)
        )
