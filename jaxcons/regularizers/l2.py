"""The Euclidean norm."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, inner, ratio, root
from jaxcons.regularizers.base import Feature, Norm
from jaxcons.scales import Blocks


class L2(Norm):
    """`R(θ) = ‖θ‖₂`, not squared. It is the scale of `Tikhonov`.

    >>> float(reg.L2()([3.0, 4.0]))
    5.0
    """

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return root(inner(params, params))

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = as_float(v)
        return v * jnp.maximum(1 - ratio(jnp.asarray(step, v.dtype), self(v), 1), 0)

    def dual(self, w: ArrayLike) -> Array:
        return self(w)

    @property
    def keeps(self) -> Feature:
        return Feature.SIGNS | Feature.ORDER | Feature.DIRECTION

    def blocks(self, params: Array) -> list[Blocks]:
        return [Blocks(jnp.arange(params.size)[None, :], jnp.ones(1, params.dtype))]
