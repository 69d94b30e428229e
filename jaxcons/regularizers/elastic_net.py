"""The sum of the lasso and ridge."""

from collections.abc import Iterator
from typing import Any, cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import Numeric, as_float
from jaxcons.inputs import as_scalar
from jaxcons.regularizers.base import Summand
from jaxcons.regularizers.l1 import L1
from jaxcons.regularizers.separable import Separable
from jaxcons.regularizers.tikhonov import Tikhonov
from jaxcons.requirements import Requirement, enforce, nonnegative


class ElasticNet(Separable):
    """`R(θ) = ‖θ‖₁ + l2 (‖θ‖₂² + 1/4)`, whose scale is the l1 norm.

    >>> print(reg.ElasticNet(l2=0.5).prox([3.0, -0.5], 1.0))
    [1. 0.]
    """

    l2: Numeric

    def __init__(self, l2: Any = 1.0) -> None:
        self._assign(l2=as_scalar(l2, "l2"))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        yield nonnegative("l2", self.l2)

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return L1()(params) + jnp.asarray(self.l2, params.dtype) * Tikhonov()(params)

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        sparse = L1().prox(v, step)
        return Tikhonov().prox(sparse, step * jnp.asarray(self.l2, sparse.dtype))

    @property
    def scale(self) -> L1:
        return L1()

    def summands(self) -> tuple[Summand, ...]:
        return (*L1().summands(), Summand(self.l2, Tikhonov()))

    def block_levels(self, z: Array) -> Array:
        return L1().block_levels(z)

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array]:
        # The l1 term takes as much of z as its ball holds, and the ridge term the rest.
        ridge = lam * jnp.asarray(self.l2, z.dtype)
        held = jnp.where(ridge > 0, jnp.clip(z, -lam, lam), z)
        shrink, sparse_term = cast(tuple[Array, Array], L1().fenchel_young(params, held, lam))
        return shrink, sparse_term + Tikhonov().fenchel_young(params, z - held, ridge)[1]
