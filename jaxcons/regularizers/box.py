"""Bounds on each coordinate, to add to a penalty or to use alone."""

import functools
import operator
from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import Numeric, as_float, is_traced, level, ratio
from jaxcons.inputs import as_parameter
from jaxcons.pytree import static
from jaxcons.regularizers.base import Feature, Summand
from jaxcons.regularizers.separable import Separable
from jaxcons.requirements import Requirement, enforce


class Box(Separable):
    """The constraint `lower ≤ θ ≤ upper`: R is 0 inside and infinite outside, whatever λ is.

    Each bound is a number or an array shaped like θ, and may be infinite. Bounds of 0 and
    infinity fix signs, and combine with most penalties at no cost.

    >>> print((reg.L1() + reg.Box(-1, 1)).prox([3.0, -1.5, 0.5], 1.0))
    [ 1.  -0.5  0. ]
    """

    lower: Numeric
    upper: Numeric
    signs_only: bool = static()

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        lower = as_parameter(-np.inf if lower is None else lower, "lower")
        upper = as_parameter(np.inf if upper is None else upper, "upper")
        if lower.ndim and upper.ndim and lower.shape != upper.shape:
            raise ValueError(f"lower has shape {lower.shape}, but upper has shape {upper.shape}")
        signs_only = not is_traced((lower, upper)) and all(
            np.isin(bound, [-np.inf, 0, np.inf]).all() for bound in (lower, upper)
        )
        self._assign(lower=lower, upper=upper, signs_only=signs_only)
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        lower, upper = self.lower, self.upper
        yield Requirement("lower", "be a number or -inf", lower, lower < np.inf)
        yield Requirement("upper", "be a number or inf", upper, upper > -np.inf)
        yield Requirement("(upper - lower)", "not be negative", upper - lower, lower <= upper)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        for bound in (self.lower, self.upper):
            if bound.shape not in ((), shape):
                raise ValueError(
                    f"Box has bounds of shape {bound.shape} for parameters of shape {shape}"
                )

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return jnp.where(jnp.all(self.feasible(params) == params), 0, jnp.inf).astype(params.dtype)

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        return self.feasible(as_float(v))

    def __and__(self, other: "Box") -> "Box":
        """The intersection."""
        module = jnp if is_traced((self, other)) else np
        return Box(module.maximum(self.lower, other.lower), module.minimum(self.upper, other.upper))

    def merged(self, summands: tuple[Summand, ...]) -> tuple[Summand, ...]:
        boxes = [term for _, term in summands if isinstance(term, Box)]
        if len(boxes) < 2:
            return summands
        others = (s for s in summands if not isinstance(s.term, Box))
        return (*others, *functools.reduce(operator.and_, boxes).summands())

    @property
    def constrained(self) -> bool:
        return True

    def feasible(self, params: Array) -> Array:
        return jnp.clip(params, *self._bounds(params))

    def in_units(self, factors: Array) -> "Box":
        if self.signs_only:
            return self
        lower, upper = (ratio(bound, factors) for bound in self._bounds(factors))
        return self._replace(lower=lower, upper=upper)

    def on_boundary(self, params: Array) -> Array:
        lower, upper = self._bounds(params)
        return (params <= lower) | (params >= upper)

    def free(self, params: Array) -> Array:
        return jnp.ones(params.shape, bool)

    @property
    def reads(self) -> Feature:
        if self.signs_only:
            return Feature.ENTRIES | Feature.SIGNS | Feature.DIRECTION
        return Feature.ENTRIES

    @property
    def keeps(self) -> Feature:
        order = Feature.NONE if self.lower.ndim or self.upper.ndim else Feature.ORDER
        return Feature.ENTRIES | order | (Feature.SIGNS if self.signs_only else Feature.NONE)

    def tangent(self, params: Array) -> "Box":
        lower, upper = self._bounds(params)
        lower, upper = jnp.where(params > lower, -jnp.inf, 0), jnp.where(params < upper, jnp.inf, 0)
        return Box()._replace(lower=lower, upper=upper)

    def block_levels(self, z: Array) -> Array:
        zeros = jnp.zeros_like(z)
        return level(jnp.abs(self.tangent(zeros).feasible(z)), zeros)

    def restrict(self, indices: Array) -> Self:
        lower, upper = (jnp.asarray(b)[indices] if b.ndim else b for b in (self.lower, self.upper))
        return self._replace(lower=lower, upper=upper)

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array]:
        # The conjugate is attained at the corner that z points to, if there is one.
        lower, upper = self._bounds(params)
        term = jnp.sum(z * (jnp.where(z > 0, upper, lower) - params), where=z != 0)
        return (term < jnp.inf).astype(z.dtype), jnp.where(term < jnp.inf, term, 0)

    def _bounds(self, like: Array) -> tuple[Array, Array]:
        self.check_shape(like.shape)
        return jnp.asarray(self.lower, like.dtype), jnp.asarray(self.upper, like.dtype)


class NonNegative(Box):
    """The constraint `θ ≥ 0`, which is `Box(lower=0)`.

    >>> print((reg.L1() + reg.NonNegative()).prox([3.0, -3.0], 1.0))
    [2. 0.]
    """

    def __init__(self) -> None:
        super().__init__(lower=0)
