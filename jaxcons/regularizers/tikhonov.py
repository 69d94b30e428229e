"""Ridge regularization."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, inner, level, ratio
from jaxcons.regularizers.base import Feature, Norm, Regularizer
from jaxcons.regularizers.l1 import L1
from jaxcons.regularizers.l2 import L2
from jaxcons.regularizers.separable import Separable


class Tikhonov(Separable):
    """Ridge, `R(θ) = ‖θ‖₂² + 1/4`. The constant moves no fit; it makes `R ≥ ‖θ‖₂`.

    >>> float(reg.Tikhonov()([3.0, 4.0]))
    25.25
    """

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return inner(params, params) + 0.25

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = as_float(v)
        return v / (1 + 2 * jnp.asarray(step, v.dtype))

    @property
    def scale(self) -> Norm:
        return L2()

    @property
    def reads(self) -> Feature:
        return Feature.ENTRIES

    @property
    def keeps(self) -> Feature:
        return L2().keeps

    def tangent(self, params: Array) -> Regularizer:
        return L1(weights=0)

    def block_levels(self, z: Array) -> Array:
        return level(jnp.abs(z), jnp.zeros_like(z))

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array]:
        shrink = ((lam > 0) | jnp.all(z == 0)).astype(z.dtype)
        mismatch = 2 * lam * params - z
        return shrink, ratio(inner(mismatch, mismatch), 4 * lam)
