"""The design matrix, behind the few operations that losses and rates need of it."""

from abc import ABC, abstractmethod

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import matmul, on_cpu
from jaxcons.pytree import Node

_ENTRIES_IN_CACHE = 2**19
_ROWS_IN_A_SUM = 32


class Design(Node, ABC):
    """An n x p matrix X. Another storage, such as a sparse one, is another subclass.

    The products take a vector, or a matrix with a column per task.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """`(n, p)`."""

    @abstractmethod
    def matvec(self, params: Array) -> Array:
        """`X θ`."""

    @abstractmethod
    def rmatvec(self, values: Array) -> Array:
        """`Xᵀ u`."""

    @abstractmethod
    def careful_rmatvec(self, values: Array) -> Array:
        """`Xᵀ u`, to within about one rounding of `|X|ᵀ |u|`, however many rows there are."""

    @abstractmethod
    def absolute(self) -> "Design":
        """`|X|`, entry by entry."""

    @abstractmethod
    def columns(self, indices: Array) -> "Design":
        """The design made of some columns."""

    @abstractmethod
    def dense(self) -> Array:
        """X as an array; ask only of a design that is narrow."""

    @abstractmethod
    def column_squares(self, weights: Array, center: Array) -> Array:
        """`Σᵢ wᵢ (Xᵢⱼ − centerⱼ)²` for each column j."""

    @abstractmethod
    def column_peaks(self, weights: Array, center: Array) -> Array:
        """`maxᵢ wᵢ |Xᵢⱼ − centerⱼ|` for each column j."""


class DenseDesign(Design):
    """A design held as one array, a row per sample."""

    matrix: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def matvec(self, params: Array) -> Array:
        return matmul(self.matrix, params)

    def rmatvec(self, values: Array) -> Array:
        return matmul(values.T, self.matrix).T

    def careful_rmatvec(self, values: Array) -> Array:
        n = len(values)
        rows = min(n, _ROWS_IN_A_SUM)

        def add_block(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            total, lost = sums
            # The last block is moved back to fit, and ignores the rows that it then repeats.
            start = jnp.minimum(block * rows, n - rows)
            fresh = start + jnp.arange(rows) >= block * rows
            u = jnp.where(fresh, lax.dynamic_slice_in_dim(values, start, rows).T, 0)
            X = lax.dynamic_slice_in_dim(self.matrix, start, rows)
            # Kahan's summation carries what each addition rounds away.
            term = matmul(u, X) + lost
            return total + term, term - ((total + term) - total)

        zeros = jnp.zeros_like(values[0][..., None] * self.matrix[0])
        return lax.fori_loop(0, -(-n // rows), add_block, (zeros, zeros))[0].T

    def absolute(self) -> "DenseDesign":
        return DenseDesign(jnp.abs(self.matrix))

    def columns(self, indices: Array) -> "DenseDesign":
        # Row by row: `matrix[:, indices]` builds the transpose and then copies it.
        each_row = jnp.broadcast_to(indices, (len(self.matrix), len(indices)))
        return DenseDesign(jnp.take_along_axis(self.matrix, each_row, 1, mode="promise_in_bounds"))

    def dense(self) -> Array:
        return self.matrix

    def column_squares(self, weights: Array, center: Array) -> Array:
        if self.matrix.size <= _ENTRIES_IN_CACHE or not on_cpu():
            return matmul(weights, (self.matrix - center) ** 2)

        # Row by row, with no copy of X. One reduction is ten times slower on JAX 0.10.
        def add(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            return total + row[0] * (row[1] - center) ** 2, None

        zeros = jnp.zeros_like(weights[0] * (self.matrix[0] - center))
        return lax.scan(add, zeros, (weights, self.matrix), unroll=4)[0]

    def column_peaks(self, weights: Array, center: Array) -> Array:
        return jnp.max(weights[:, None] * jnp.abs(self.matrix - center), axis=0)
