"""The design matrix, behind the few operations that losses and rates need of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import matmul, on_cpu
from jaxcons.control import varies_by_lane
from jaxcons.pytree import Node
from jaxcons.tangents import sparse_jvp

_ENTRIES_IN_CACHE = 2**19
_ENTRIES_WORTH_ORDERING = 2**14
_SHORT, _WIDE = 32, 192
_ROWS_IN_A_SUM = 32
# A float32 sum of like terms drifts: by 1% over a million, and by 1e-5 over two thousand.
_ROWS_THAT_DRIFT, _ROWS_IN_A_STEADY_SUM = 2**14, 2**11

type _Product = Callable[[Any, Array], Array]
type _Binary = Callable[[Array, Array], Array]


class Design(Node, ABC):
    """An n x p matrix X. Another storage is another subclass.

    The products take a vector, or a matrix with a column per task. The methods that have a
    default go through `dense`, so a sparse storage replaces them.
    """

    #: Whether X is so much smaller than n x p that no array of that shape may be made.
    sparse: ClassVar[bool] = False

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
    def absolute(self) -> "Design":
        """`|X|`, entry by entry."""

    @abstractmethod
    def columns(self, indices: Array) -> "Design":
        """The design made of some columns."""

    @abstractmethod
    def dense(self) -> Array:
        """X as an array; ask only of a design that is narrow."""

    @abstractmethod
    def column_squares(self, weights: Array, center: Array | None) -> Array:
        """`Σᵢ wᵢ (Xᵢⱼ − centerⱼ)²` for each column j; no center is a center of 0."""

    @abstractmethod
    def column_peaks(self, weights: Array, center: Array) -> Array:
        """`maxᵢ wᵢ |Xᵢⱼ − centerⱼ|` for each column j."""

    def careful_rmatvec(self, values: Array) -> Array:
        """`Xᵀ u`, to within about one rounding of `|X|ᵀ |u|`, however many rows there are."""
        return self.sum_by_blocks(lambda rows, u: rows.rmatvec(u), values, _ROWS_IN_A_SUM)

    def steady_rmatvec(self, values: Array) -> Array:
        """`Xᵀ u`, with no drift however many rows there are."""
        return self._steadily(lambda rows, u: rows.rmatvec(u), values)

    def matvec_on_support(self, params: Array) -> Array:
        """`X θ`, for a θ that may well be mostly zeros."""
        return self.matvec(params)

    def densities(self) -> Array | None:
        """About what share of each column is stored; None for a storage that keeps all."""
        return None

    def scaled(self, factors: Array) -> "Design":
        """`X diag(factors)`."""
        return DenseDesign(self.dense() * factors)

    def row_squares(self) -> Array:
        """`Σⱼ Xᵢⱼ²` for each row i."""
        return jnp.sum(self.dense() ** 2, axis=1)

    def gram(self, weights: Array, center: Array) -> Array:
        """The p x p matrix `(X − center)ᵀ diag(w) (X − center)`, in the precision of w."""
        (n, p), roots = self.shape, jnp.sqrt(weights)
        parts = n // max(_ENTRIES_IN_CACHE // p, 2 * p) if on_cpu() else 1
        if parts < 2:
            return self._gram_at_once(roots, center)
        size = -(-n // parts)
        return self.sum_by_blocks(lambda rows, r: rows._gram_at_once(r, center), roots, size)

    def rows(self, start: Array | int, count: int) -> "Design":
        """The design made of some rows in a run."""
        return DenseDesign(lax.dynamic_slice_in_dim(self.dense(), start, count))

    def _steadily(self, product: _Product, values: Array) -> Array:
        """`product(X, values)`, a sum over rows, which a CPU takes one term at a time."""
        drifts = values.dtype == jnp.float32 and len(values) > _ROWS_THAT_DRIFT and on_cpu()
        if self.sparse or not drifts:
            return product(self, values)
        return self.sum_by_blocks(product, values, _ROWS_IN_A_STEADY_SUM)

    def sum_by_blocks(self, product: _Product, values: Array, rows: int) -> Array:
        """The sum of `product(X[block], values[block])`, in which a value of 0 adds nothing."""
        n = len(values)
        rows, blocks = min(n, rows), -(-n // rows)

        def add_block(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            total, lost = sums
            # The last block is moved back to fit, and ignores the rows that it then repeats.
            start = jnp.minimum(block * rows, n - rows)
            fresh = start + jnp.arange(rows) >= block * rows
            u = jnp.where(fresh, lax.dynamic_slice_in_dim(values, start, rows).T, 0).T
            term = product(self.rows(start, rows), u)
            if blocks * _ROWS_IN_A_SUM <= rows:
                return total + term, lost  # So few blocks round less than their own sums do.
            # Kahan's summation carries what each addition rounds away.
            term += lost
            return total + term, term - ((total + term) - total)

        zeros = jnp.zeros_like(product(self.rows(0, 1), values[:1]))
        return lax.fori_loop(0, blocks, add_block, (zeros, zeros))[0]

    def _gram_at_once(self, roots: Array, center: Array) -> Array:
        scaled = (self.dense() - center).astype(roots.dtype) * roots[:, None]
        n, p = scaled.shape
        if p >= _WIDE and on_cpu():
            return row_products(scaled.T)
        # A batch of short products is faster than a long and narrow one, if XLA keeps it unfused.
        blocks = max(1, n // max(128, 2 * p))
        stacked = jnp.pad(scaled, ((0, -n % blocks), (0, 0))).reshape(blocks, -1, p)
        stacked = lax.optimization_barrier(stacked)
        return lax.optimization_barrier(matmul(stacked.mT, stacked)).sum(axis=0)

    def group_eigenvalues(self, weights: Array, center: Array, groups: Array) -> Array:
        """For each row G of `groups`, the eigenvalues of `A_Gᵀ A_G`, rising; zeros may be missing.

        Here `A = diag(w) (X − center)`.
        """
        columns = self.columns(groups.ravel()).dense() - center[groups.ravel()]
        blocks = jnp.moveaxis((weights[:, None] * columns).reshape(-1, *groups.shape), 1, 0)
        # AᵀA and AAᵀ have the same nonzero eigenvalues: take the smaller matrix.
        blocks = blocks if blocks.shape[1] >= blocks.shape[2] else blocks.mT
        return jnp.linalg.eigvalsh(matmul(blocks.mT, blocks))


class DenseDesign(Design):
    """A design held as one array, a row per sample."""

    matrix: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def matvec(self, params: Array) -> Array:
        return dot_rows(self.matrix, params)

    def rmatvec(self, values: Array) -> Array:
        return combine_rows(self.matrix, values)

    def absolute(self) -> "DenseDesign":
        return DenseDesign(jnp.abs(self.matrix))

    def columns(self, indices: Array) -> "DenseDesign":
        # Row by row: `matrix[:, indices]` builds the transpose and then copies it.
        each_row = jnp.broadcast_to(indices, (len(self.matrix), len(indices)))
        return DenseDesign(jnp.take_along_axis(self.matrix, each_row, 1, mode="promise_in_bounds"))

    def dense(self) -> Array:
        return self.matrix

    def column_squares(self, weights: Array, center: Array | None) -> Array:
        center = jnp.zeros((), weights.dtype) if center is None else center

        def squares(rows: DenseDesign, weights: Array) -> Array:
            if rows._cheap_to_copy():
                return matmul(weights, (rows.matrix - center) ** 2)
            return rows._row_by_row(jnp.add, lambda w, row: w * (row - center) ** 2, weights)

        return self._steadily(squares, weights)

    def column_peaks(self, weights: Array, center: Array) -> Array:
        if self._cheap_to_copy():
            return jnp.max(weights[:, None] * jnp.abs(self.matrix - center), axis=0)
        return self._row_by_row(jnp.maximum, lambda w, row: w * jnp.abs(row - center), weights)

    def _cheap_to_copy(self) -> bool:
        return self.matrix.size <= _ENTRIES_IN_CACHE or not on_cpu()

    def _row_by_row(self, combine: _Binary, term: _Binary, weights: Array) -> Array:
        """Each `term(wᵢ, Xᵢ)`, combined over the rows from zero, with no copy of X."""
        zeros = jnp.zeros_like(term(weights[0], self.matrix[0]))

        def advance(so_far: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            return combine(so_far, term(*row)), None

        return lax.scan(advance, zeros, (weights, self.matrix), unroll=4)[0]


def row_products(matrix: Array) -> Array:
    """`matrix @ matrixᵀ`. A large one is cut into nine tiles, of which symmetry gives three."""
    parts = lax.optimization_barrier(jnp.array_split(matrix, 3 if len(matrix) >= _WIDE else 1))
    below = [[matmul(a, b.T) for b in parts[: i + 1]] for i, a in enumerate(parts)]
    return jnp.block([row + [rest[i].T for rest in below[i + 1 :]] for i, row in enumerate(below)])


def dot_rows(matrix: Array, vectors: Array) -> Array:
    """`matrix @ vectors`, for a vector or a few columns."""
    product = matmul(matrix, vectors)
    # The rows of a short matrix may be outnumbered by a vmap's lanes.
    return product if len(matrix) <= _SHORT else _in_this_order(product, matrix)


def combine_rows(matrix: Array, weights: Array) -> Array:
    """`matrixᵀ @ weights`, for a vector or a few columns."""
    if weights.ndim > 1 or matrix.size <= _ENTRIES_IN_CACHE or not on_cpu():
        return _weights_first(matrix, weights)
    own_matrix = varies_by_lane(matrix[0, 0] == 0)
    return lax.cond(own_matrix, _weights_first, _matrix_first, matrix, weights)


def _weights_first(matrix: Array, weights: Array) -> Array:
    return _in_this_order(matmul(_in_this_order(weights.T, matrix), matrix), matrix).T


def _matrix_first(matrix: Array, weights: Array) -> Array:
    """Faster for one vector. The reshape puts any lanes first, and XLA then swaps the factors."""
    product = jnp.tensordot(matrix, lax.optimization_barrier(weights), (0, 0))
    return lax.optimization_barrier(product.reshape(1, -1))[0]


def _in_this_order(array: Array, matrix: Array) -> Array:
    """Keep XLA from swapping a product's factors, after which it would repack the large one."""
    large = on_cpu() and matrix.size >= _ENTRIES_WORTH_ORDERING
    return lax.optimization_barrier(array) if large else array


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def on_support(skipping: _Product, whole: _Product, design: Design, params: Array) -> Array:
    """`X θ` from the columns where θ is not zero. Its derivative needs the `whole` product."""
    # XLA would spend seconds folding the search for those columns, if θ is a constant.
    return jax.jit(skipping)(design, lax.optimization_barrier(params))


@partial(on_support.defjvp, symbolic_zeros=True)
def _derivative(skipping: _Product, whole: _Product, primals: Any, tangents: Any) -> Any:
    change = sparse_jvp(lambda pair: whole(*pair), primals, tangents)[1]
    return on_support(skipping, whole, *primals), change
