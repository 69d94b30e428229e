"""Products of spins over all 2ᵈ states, as a design that is never stored."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import machine_eps, matmul
from jaxcons.design import DenseDesign, Design
from jaxcons.pytree import static


class SpinDesign(Design):
    """A row per state and a column per set of nodes, with the product of those nodes' spins.

    States and sets are bit masks, and a set bit of a state is a spin of −1. The columns are those
    of the Walsh-Hadamard matrix, which is a Kronecker product of two small ones. The product of two
    columns is another, so even `XᵀWX` costs only one transform of w.
    """

    nodes: int = static()
    sets: tuple[int, ...] = static()
    dtype: np.dtype = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return 2**self.nodes, len(self.sets)

    def matvec(self, params: Array) -> Array:
        (high, i), (low, j) = self._factors(np.array(self.sets), params.dtype)
        table = jnp.zeros((high.shape[1], low.shape[1]), params.dtype).at[i, j].add(params)
        return matmul(high, matmul(table, low.T)).ravel()

    def rmatvec(self, values: Array) -> Array:
        return self._moments(values, np.array(self.sets))

    def gram(self, weights: Array, center: Array) -> Array:
        exact, sets = weights.astype(center.dtype), np.array([0, *self.sets])
        moments = self._moments(exact, sets[:, None] ^ sets)
        total, sums = moments[0, 0], moments[0, 1:]
        gram = moments[1:, 1:] - jnp.outer(center, sums) - jnp.outer(sums - total * center, center)
        # A nearly frozen spin's variance is lost in that difference, and must stay positive.
        rounding = 4 * machine_eps(total) * total
        return jnp.fill_diagonal(gram, gram.diagonal().clip(min=rounding), inplace=False).astype(
            weights.dtype
        )

    def column_squares(self, weights: Array, center: Array | None) -> Array:
        total = weights.sum()
        if center is None:
            return jnp.full(len(self.sets), total)
        squares = total * (1 + center**2) - 2 * center * self.rmatvec(weights)
        return squares.clip(min=4 * machine_eps(total) * total)

    def column_peaks(self, weights: Array, center: Array) -> Array:
        return DenseDesign(self.dense()).column_peaks(weights, center)

    def absolute(self) -> "SpinDesign":
        return self._replace(sets=(0,) * len(self.sets))

    def columns(self, indices: Array) -> Design:
        return DenseDesign(self.dense()).columns(indices)

    def rows(self, start: Array | int, count: int) -> Design:
        states = start + jnp.arange(count)
        flips = lax.population_count(states[:, None] & np.array(self.sets))
        return DenseDesign((1 - 2 * (flips % 2)).astype(self.dtype))

    def dense(self) -> Array:
        return self.rows(0, self.shape[0]).dense()

    def _moments(self, values: Array, sets: np.ndarray) -> Array:
        """For each set, the sum over the states of a value times the product of the set's spins."""
        (high, i), (low, j) = self._factors(sets, values.dtype)
        return matmul(matmul(high.T, values.reshape(len(high), -1)), low)[i, j]

    def _factors(self, sets: np.ndarray, dtype: np.dtype) -> list[tuple[Array, np.ndarray]]:
        """For each half of the nodes, the columns that the sets need, and which is each set's."""
        factors, split = [], self.nodes // 2
        for nodes, parts in [(self.nodes - split, sets >> split), (split, sets % 2**split)]:
            distinct, which = np.unique(parts, return_inverse=True)
            flips = np.bitwise_count(np.arange(2**nodes)[:, None] & distinct)
            factors.append((jnp.asarray((-1.0) ** flips, dtype), which))
        return factors
