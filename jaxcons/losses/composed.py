"""A loss that is another loss of a rearranged θ, and inherits its curvature and its gap."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from jax import Array

from jaxcons.hessians import Hessian
from jaxcons.losses.base import Duality, DualPoint, Loss, Point
from jaxcons.pytree import Node
from jaxcons.requirements import Requirement


class Arrangement(Node, ABC):
    """A linear map K that only moves, adds or averages entries."""

    @abstractmethod
    def __call__(self, params: Array) -> Array:
        """`Kθ`."""

    @abstractmethod
    def transpose(self, values: Array) -> Array:
        """`Kᵀu`."""

    def restrict(self, hessian: Hessian, indices: Array) -> Hessian:
        """`KᵀHK` along `θ[indices]`. Only working sets ask for this."""
        raise NotImplementedError


class Composed(Loss):
    """`L_n(Kθ)`. A point's cache is the inner loss's point."""

    inner: Loss
    arrangement: Arrangement

    @property
    def quadratic(self) -> bool:
        return self.inner.quadratic

    @property
    def intercept(self) -> bool:
        return self.inner.intercept

    @property
    def local_units(self) -> bool:  # type: ignore[override]
        return self.inner.local_units

    @property
    def exact_hessian(self) -> bool:  # type: ignore[override]
        return self.inner.exact_hessian

    def __call__(self, params: Array, intercept: Array | None = None) -> Array:
        return self.inner(self.arrangement(self.as_params(params)), intercept)

    def start(self) -> Array:
        return self.arrangement.transpose(self.inner.start())

    def requirements(self) -> Iterator[Requirement]:
        return self.inner.requirements()

    def null_point(self) -> Point:
        return self._outer(self.start(), self.inner.null_point())

    def evaluate(self, params: Array) -> Point:
        return self._outer(params, self.inner.evaluate(self.arrangement(params)))

    def reevaluate(self, params: Array, point: Point) -> Point:
        return self._outer(params, self.inner.reevaluate(self.arrangement(params), point.cache))

    def value_at(self, point: Point) -> Array:
        return self.inner.value_at(point.cache)

    def hessian(self, point: Point) -> Hessian:
        return ComposedHessian(self.inner.hessian(point.cache), self.arrangement)

    def null_deviance(self, null: Point) -> Array:
        return self.inner.null_deviance(null.cache)

    def duality(self) -> Duality | None:
        duality = self.inner.duality()
        return duality and _ComposedDuality(duality, self.arrangement)

    def falls_forever(self, point: Point, direction: Array) -> Array:
        return self.inner.falls_forever(point.cache, self.arrangement(direction))

    def _outer(self, params: Array, point: Point) -> Point:
        gradient = self.arrangement.transpose(point.gradient)
        return point._replace(params=params, gradient=gradient, cache=point)


class ComposedHessian(Hessian, Node):
    """`KᵀHK`."""

    hessian: Hessian
    arrangement: Arrangement

    def __matmul__(self, direction: Array) -> Array:
        return self.arrangement.transpose(self.hessian @ self.arrangement(direction))

    def diagonal(self) -> Array:
        return self.arrangement.transpose(self.hessian.diagonal())

    def restrict(self, indices: Array) -> Hessian:
        return self.arrangement.restrict(self.hessian, indices)

    def max_rank(self) -> int:
        return self.hessian.max_rank()

    def densities(self) -> Array | None:
        shares = self.hessian.densities()
        return None if shares is None else self.arrangement.transpose(shares)

    def model(self, *, may_copy: bool) -> Hessian:
        return self._replace(hessian=self.hessian.model(may_copy=may_copy))

    def brief_model(self) -> Hessian:
        return self._replace(hessian=self.hessian.brief_model())


class _ComposedDuality(Duality, Node):
    duality: Duality
    arrangement: Arrangement

    def quick_dual_point(self, point: Point) -> DualPoint:
        return self._outer(self.duality.quick_dual_point(point.cache))

    def careful_dual_point(self, point: Point, direction: Array | None) -> DualPoint:
        inner = None if direction is None else self.arrangement(direction)
        return self._outer(self.duality.careful_dual_point(point.cache, inner))

    def fenchel_young(self, point: Point, dual: DualPoint, shrink: Array | float) -> Array:
        return self.duality.fenchel_young(point.cache, dual, shrink)

    def _outer(self, dual: DualPoint) -> DualPoint:
        transpose = self.arrangement.transpose
        return dual._replace(gradient=transpose(dual.gradient), rounding=transpose(dual.rounding))
