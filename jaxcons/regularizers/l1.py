"""The weighted l1 norm."""

from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import Numeric, as_float, level, magnitude, root, soft_threshold, symmetrized
from jaxcons.inputs import as_parameter
from jaxcons.regularizers.base import Feature, Norm
from jaxcons.regularizers.separable import Separable
from jaxcons.requirements import Requirement, enforce, nonnegative
from jaxcons.scales import Blocks


class L1(Norm, Separable):
    """The lasso, `R(θ) = Σⱼ wⱼ |θⱼ|`. A weight of 0 leaves its coordinate unpenalized.

    >>> float(reg.L1(weights=[1, 2])([3.0, -1.0]))
    5.0
    >>> print(reg.L1().prox([3.0, -0.5], 1.0))
    [2. 0.]
    """

    weights: Numeric | None

    def __init__(self, weights: Any = None) -> None:
        self._assign(weights=None if weights is None else as_parameter(weights, "weights"))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        if self.weights is not None:
            yield nonnegative("weights", self.weights)

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return jnp.sum(self.l1_weights(params) * magnitude(params))

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = as_float(v)
        return soft_threshold(v, jnp.asarray(step, v.dtype) * self.l1_weights(v))

    def dual(self, w: ArrayLike) -> Array:
        return self.block_levels(as_float(w)).max()

    @property
    def reads(self) -> Feature:
        return Feature.SIGNS | Feature.DIRECTION | Feature.ENTRIES

    @property
    def keeps(self) -> Feature:
        uniform = self.weights is None or self.weights.ndim == 0
        return Feature.SIGNS | Feature.ORDER if uniform else Feature.SIGNS

    def block_levels(self, z: Array) -> Array:
        return level(jnp.abs(z), self.l1_weights(z))

    def free(self, params: Array) -> Array | None:
        return None if self.weights is None else self.l1_weights(params) == 0

    def mirrored(self) -> Self:
        weights = self.weights
        if weights is None or weights.shape != weights.T.shape:
            return self
        # A negative weight stays, for the solver to flag.
        return self._replace(
            weights=jnp.where(weights < 0, weights, symmetrized(jnp.asarray(weights)))
        )

    def restrict(self, indices: Array) -> Self:
        if self.weights is None or self.weights.ndim == 0:
            return self
        return self._replace(weights=jnp.asarray(self.weights)[indices])

    def blocks(self, params: Array) -> list[Blocks]:
        return [Blocks(jnp.arange(params.size)[:, None], self.l1_weights(params).ravel(), "l1")]

    def compatibility(self, params: Array) -> Array:
        return root(jnp.sum(self.l1_weights(params) ** 2, where=params != 0))

    def l1_weights(self, params: Array) -> Array:
        weights = jnp.asarray(1 if self.weights is None else self.weights, params.dtype)
        if weights.shape not in ((), params.shape):
            raise ValueError(
                f"L1 has weights of shape {weights.shape} for parameters of shape {params.shape}"
            )
        return jnp.broadcast_to(weights, params.shape)


def nearest_subgradient(params: Array, pull: Array, weights: Array) -> Array:
    """The subgradient of `Σⱼ wⱼ |θⱼ|` at θ that is nearest to `pull`."""
    return jnp.where(params == 0, jnp.clip(pull, -weights, weights), weights * jnp.sign(params))
