"""Regularizers that are a sum over disjoint blocks of coordinates."""

from abc import abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons.regularizers.base import Regularizer


class Separable(Regularizer):
    """A sum over disjoint blocks of coordinates.

    This is what the fast solvers need. A subclass's `prox` must accept one step per
    coordinate, for `argmin_θ Σⱼ (θⱼ − vⱼ)² / (2 stepⱼ) + R(θ)`: that is how columns in
    different units converge alike. The defaults are for blocks of one coordinate.

    >>> print(reg.L1().prox([3.0, 3.0], jnp.array([1.0, 2.0])))
    [2. 1.]
    """

    @property
    def smooth_on_face(self) -> bool:
        """Whether each term is smooth except where its block is zero, as Newton's method needs."""
        return True

    @abstractmethod
    def block_levels(self, z: Array) -> Array:
        """For each coordinate, the least λ at which a pull z leaves its block at zero."""

    def block_sums(self, values: Array) -> Array:
        """For each coordinate, the sum of `values` over its block."""
        return values

    def restrict(self, indices: Array) -> Self:
        """R as a function of `θ[indices]`, the other coordinates being zero."""
        return self

    def curvature(self, params: Array) -> Array:
        """The size of R's second derivative along each coordinate, to precondition with."""
        return jax.jvp(jax.grad(self), (params,), (jnp.ones_like(params),))[1]

    def kinked(self, params: Array) -> Array:
        """A mask of the coordinates whose term has a kink at zero."""
        return jnp.isfinite(self.block_levels(jnp.ones_like(params)))

    def face(self, params: Array) -> Array:
        """A mask of the coordinates whose block is not held at a kink at zero."""
        return (self.block_sums(jnp.abs(params)) > 0) | ~self.kinked(params)

    def zero_level(self, z: Array) -> Array:
        return self.block_levels(z).max()
