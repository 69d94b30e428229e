"""The largest magnitude."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, magnitude
from jaxcons.regularizers.base import Feature, Norm
from jaxcons.regularizers.group import Group
from jaxcons.scales import Blocks

_ONE_ROW = Group(ord=jnp.inf)


class Linf(Norm):
    """`R(θ) = maxⱼ |θⱼ|`, which pulls the largest entries down to a common size.

    >>> print(reg.Linf().prox([3.0, -2.5, 1.0], 1.0))
    [ 2.25 -2.25  1.  ]
    """

    def __call__(self, params: ArrayLike) -> Array:
        return magnitude(as_float(params)).max()

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = as_float(v)
        return _ONE_ROW.prox(v.reshape(1, -1), step).reshape(v.shape)

    def dual(self, w: ArrayLike) -> Array:
        return magnitude(as_float(w)).sum()

    @property
    def keeps(self) -> Feature:
        return Feature.SIGNS | Feature.ORDER

    def blocks(self, params: Array) -> list[Blocks]:
        return _ONE_ROW.blocks(params.reshape(1, -1))
