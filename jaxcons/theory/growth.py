"""Assumption C: functions b with `L(θ) − L(θ*) ≥ b(‖θ − θ*‖∞)`. Theorem 2 inverts them."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import Numeric, as_float, is_traced, machine_eps, ratio
from jaxcons.inputs import as_scalar
from jaxcons.losses.base import Domain, Loss
from jaxcons.pytree import Node, leaves_by_name
from jaxcons.regularizers import Box
from jaxcons.requirements import (
    NoGuarantee,
    Requirement,
    enforce,
    expect,
    finite,
    nonnegative,
    positive,
)
from jaxcons.roots import sign_change
from jaxcons.solvers.solve import solve

__all__ = [
    "Cone",
    "Exponential",
    "Growth",
    "Minimax",
    "SelfConcordant",
    "Squared",
    "StronglyConvex",
    "minimax",
    "of",
]


class Growth(Node, ABC):
    """The base of functions b, which never decrease and have `b(0) = 0`.

    >>> class Capped(jc.growth.Growth):
    ...     def __call__(self, z):
    ...         return jnp.minimum(z, 1.0)
    >>> print(Capped().inverse([0.5, 2.0]).round(4))
    [0.5 inf]
    """

    def __post_init__(self) -> None:
        numbers = {name: as_scalar(x, name) for name, x in leaves_by_name(self).items()}
        enforce(*(nonnegative(name, x) for name, x in numbers.items()))
        self._assign(**numbers)

    @abstractmethod
    def __call__(self, z: Any) -> Array:
        """`b(z)`."""

    def inverse(self, y: Any) -> Array:
        """`b†(y) = sup {z ≥ 0 : b(z) ≤ y}`, which may be infinite."""
        y = as_float(y)
        limit = jnp.full_like(y, jnp.log(jnp.finfo(y.dtype).max) / 3)

        def beyond(log_z: Array) -> Array:
            # Never 0, or the search would stop anywhere on a stretch where b is y.
            b = self(jnp.exp(log_z))
            return jnp.where(b > y, b - y, jnp.fmin(b - y, -jnp.finfo(y.dtype).tiny))

        log_z = sign_change(beyond, -limit, limit)
        return jnp.where(log_z < limit, jnp.exp(log_z), jnp.inf)


class SelfConcordant(Growth):
    """`b(z) = ν z² / (2 + D z)`: quadratic near θ* and linear far off, as a logistic loss is.

    >>> float(jc.growth.SelfConcordant(nu=1.0, reach=1.0)(2.0))
    1.0
    """

    nu: Numeric | float
    reach: Numeric | float  #: D.

    def __call__(self, z: Any) -> Array:
        z = as_float(z)
        return self.nu * z**2 / (2 + self.reach * z)

    def inverse(self, y: Any, slope: Any = 0.0) -> Array:
        """The largest z with `b(z) ≤ y + slope · z`."""
        y = as_float(y)
        a, b = self.nu - slope * self.reach, 2 * slope + self.reach * y
        z = ratio(b + jnp.sqrt(b**2 + 8 * jnp.maximum(a, 0) * y), 2 * jnp.asarray(a))
        return jnp.where((a > 0) & (y < jnp.inf), z, jnp.inf)


class StronglyConvex(SelfConcordant):
    """Claim viii: `b(z) = ν z² / 2`. ν must hold everywhere, and not only at θ*.

    >>> float(jc.growth.StronglyConvex(nu=2.0).inverse(9.0))
    3.0
    """

    def __init__(self, nu: Any) -> None:
        super().__init__(nu, 0.0)


class Minimax(Growth):
    """Claim ix: `b(z) = ν₂ max(0, z − ν₁)`. The error is then never promised to be below ν₁.

    >>> float(jc.growth.Minimax(nu1=0.5, nu2=2.0).inverse(1.0))
    1.0
    """

    nu1: Numeric | float
    nu2: Numeric | float

    def __call__(self, z: Any) -> Array:
        return jnp.maximum(as_float(z) - self.nu1, 0) * self.nu2

    def inverse(self, y: Any) -> Array:
        return ratio(as_float(y), jnp.asarray(self.nu2), jnp.inf) + self.nu1


class Cone(Growth):
    """`b(z) = slope · z` from `z = radius` on, and 0 before: Claim ix, sharpened for a convex L.

    >>> print(jc.growth.Cone(radius=0.5, slope=2.0).inverse([0.1, 3.0]))
    [0.5 1.5]
    """

    radius: Numeric | float
    slope: Numeric | float

    def __call__(self, z: Any) -> Array:
        z = as_float(z)
        return jnp.where(z >= self.radius, self.slope * z, 0)

    def inverse(self, y: Any) -> Array:
        return jnp.maximum(self.radius, ratio(as_float(y), jnp.asarray(self.slope), jnp.inf))


class _Transformed(Growth):
    inner: Growth

    def __post_init__(self) -> None:
        expect(self.inner, Growth, "inner", "growth.StronglyConvex(1.0)")


class Squared(_Transformed):
    """`b = √b₀`, for an L whose squared excess is at least b₀.

    >>> float(jc.growth.Squared(jc.growth.StronglyConvex(2.0))(3.0))
    3.0
    """

    def __call__(self, z: Any) -> Array:
        return jnp.sqrt(self.inner(z))

    def inverse(self, y: Any) -> Array:
        return self.inner.inverse(as_float(y) ** 2)


class Exponential(_Transformed):
    """`b = log(1 + b₀)`, for an L with `exp(excess) − 1` at least b₀.

    >>> print(f"{jc.growth.Exponential(jc.growth.StronglyConvex(2.0))(1.0):.4f}")
    0.6931
    """

    def __call__(self, z: Any) -> Array:
        return jnp.log1p(self.inner(z))

    def inverse(self, y: Any) -> Array:
        return self.inner.inverse(jnp.expm1(as_float(y)))


def of(expected_loss: Loss, theta_star: Any, ord: float = jnp.inf) -> Growth:
    """The b that a loss declares at its minimizer θ*, for the ∞-norm or for `ord=2`.

    It is zero where nothing is known, as for a design of less than full rank.

    >>> b = jc.growth.of(losses.GLM([[2.0], [-2.0]], [2.0, -2.0]), [1.0])
    >>> print(f"{b(1.0):.3f}")
    2.000
    """
    theta_star = _as_truth(expected_loss, theta_star)
    if ord not in (2, jnp.inf):
        raise ValueError(f"ord must be 2 or inf, not {ord!r}")
    if (slope := expected_loss.sharpness(theta_star)) is not None:
        return Cone(0.0, slope / theta_star.size ** (1 / ord))
    # A subclass that serves only the ∞-norm need not take `ord`.
    nu, reach = expected_loss.growth(*((theta_star,) if ord == jnp.inf else (theta_star, ord)))
    minimizes = _is_minimizer(expected_loss, theta_star)
    enforce(minimizes._replace(holds=minimizes.holds | (nu == 0)))
    return SelfConcordant(nu, jnp.where(nu > 0, reach, 0))


def minimax(expected_loss: Loss, theta_star: Any, radius: Any, **solve_options: Any) -> Cone:
    """Claim ix for any convex loss: the cone through its least excess at `‖θ − θ*‖∞ = radius`.

    It fixes each coordinate in turn at `θ*ⱼ ± radius` and minimizes over the rest. The duality
    gaps of those 2p fits make the slope a lower bound, which sampling directions would not.

    >>> b = jc.growth.minimax(losses.GLM([[1.0], [-1.0]], [1.0, -1.0]), [1.0], radius=0.5)
    >>> print(f"{b.slope:.3f}")
    0.250
    """
    theta_star, radius = _as_truth(expected_loss, theta_star), as_scalar(radius, "radius")
    enforce(positive("radius", radius))
    if not expected_loss.convex or expected_loss.domain != Domain.ARRAY:
        raise NoGuarantee("the search needs a convex loss whose θ may be any array")
    least = _least_excess(expected_loss, theta_star, radius, solve_options)
    if not is_traced(least) and not least > -jnp.inf:
        raise NoGuarantee("a fit gave no duality gap, so its excess loss is no lower bound")
    return Cone(radius, jnp.maximum(least, 0) / radius)


@jax.jit
def _least_excess(loss: Loss, theta_star: Array, radius: Array, options: dict[str, Any]) -> Array:
    places = jnp.arange(theta_star.size).reshape(theta_star.shape)

    def lower_bound(face: Array) -> Array:
        fixed, side = places == face // 2, 1 - 2 * (face % 2)
        target = theta_star + side * radius
        pinned = Box(jnp.where(fixed, target, -jnp.inf), jnp.where(fixed, target, jnp.inf))
        solution = solve(loss, pinned, 0.0, init=theta_star, **options)
        return loss.evaluate(solution.params).value - solution.gap

    truth = loss.evaluate(theta_star)
    least = lax.map(lower_bound, jnp.arange(2 * theta_star.size)).min()
    return least - truth.value - 2 * truth.rounding


def _as_truth(loss: Loss, theta_star: Any) -> Array:
    expect(loss, Loss, "expected_loss", "losses.GLM(X, mean of y)")
    theta_star = loss.as_params(theta_star, "theta_star")
    enforce(finite("theta_star", theta_star))
    return theta_star


def _is_minimizer(loss: Loss, theta_star: Array) -> Requirement:
    """A coarse test, which catches an empirical loss given in place of the expected one."""
    point = loss.evaluate(theta_star)
    fall = ratio(point.gradient**2, 2 * loss.hessian(point).diagonal())
    allowed = 1e-6 * loss.null_deviance(loss.null_point()) + (100 * machine_eps(fall)) ** 2
    must = "vanish, since θ* minimizes the expected loss"
    return Requirement("the gradient at theta_star", must, point.gradient, fall <= allowed)
