"""The nonconvex lq quasi-norm."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcons.arrays import Numeric, as_float, inner, ratio
from jaxcons.inputs import as_scalar
from jaxcons.regularizers.base import Feature, Regularizer, compiled
from jaxcons.regularizers.l1 import L1
from jaxcons.regularizers.local_prox import local_prox
from jaxcons.requirements import Requirement, enforce, probability

_SUPPORT_SIZES = 64


class Lq(Regularizer):
    """`R(θ) = (Σⱼ |θⱼ|^q)^(1/q)`, for `0 < q < 1`. It is at least `‖θ‖₁`, which is its scale.

    R is not convex, so a fit is only stationary, and `prox` is the best of several local minima.

    >>> float(reg.Lq(0.5)([4.0, -4.0]))
    16.0
    """

    q: Numeric

    def __init__(self, q: Any) -> None:
        self._assign(q=as_scalar(q, "q"))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        yield probability("q", self.q)

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        q, largest = jnp.asarray(self.q, params.dtype), jnp.abs(params).max()
        return largest * _powers(_powers(ratio(jnp.abs(params), largest), q).sum(), 1 / q)

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        # The minimum keeps the k largest entries of v, for some k.
        v = as_float(v)
        step = jnp.asarray(step, v.dtype)
        ranks = jnp.argsort(jnp.argsort(-jnp.abs(v).ravel())).reshape(v.shape)
        counts = np.unique(np.geomspace(1, v.size, _SUPPORT_SIZES).round()).astype(int)
        found = jax.vmap(lambda k: local_prox(self, v, step, jnp.where(ranks < k, v, 0)))(counts)
        costs = jax.vmap(lambda x: inner(x - v, x - v) / 2 + step * self(x))(found)
        return found[jnp.nanargmin(costs)]

    @property
    def scale(self) -> L1:
        return L1()

    @property
    def keeps(self) -> Feature:
        return Feature.SIGNS

    def tangent(self, params: Array) -> L1:
        # Not the derivative, but it has the same subgradients at zero.
        return L1()

    @property
    def convex(self) -> bool:
        return False

    def convex_model(self, params: Array, pull: Array, progress: ArrayLike) -> L1:
        # R is concave on each orthant, so it lies below its tangent plane, a weighted l1 norm.
        # At θ = 0 any single coordinate will do, since R is the l1 norm along it.
        strongest = jnp.arange(pull.size).reshape(pull.shape) == jnp.argmax(jnp.abs(pull))
        sizes = jnp.where(params.any(), jnp.abs(params), strongest)
        q = jnp.asarray(self.q**progress, params.dtype)
        shares = _powers(sizes / sizes.max(), q)
        weights = ratio(shares.sum(), shares, jnp.inf) ** (1 / q - 1)
        # The cap keeps a zero at zero as an infinite weight would, and overflows nothing.
        weights = jnp.minimum(weights, jnp.finfo(params.dtype).max ** 0.4)
        return L1()._replace(weights=lax.stop_gradient(weights))


def _powers(values: Array, exponent: Array) -> Array:
    """`values ** exponent`, with derivative 0 at 0."""
    return jnp.where(values == 0, 0, jnp.where(values == 0, 1, values) ** exponent)
