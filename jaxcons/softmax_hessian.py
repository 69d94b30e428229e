"""The multinomial's curvature, which links the classes."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import machine_eps, matmul, ratio, root
from jaxcons.design import Design
from jaxcons.hessians import Hessian, WeightedGram
from jaxcons.pytree import Node

_WIDEST_SOFTMAX_MATRIX, _ROWS_IN_A_BLOCK, _ROUNDING = 768, 1024, 1e-6


class SoftmaxGram(WeightedGram):
    """The Hessian of a loss that ignores a shift of any whole row of η, as the multinomial does.

    Such a loss is a Poisson one with a free intercept for each sample. Minimizing over those
    centers each row of `X d`, as minimizing over the classes' intercepts centers its columns.
    """

    inverse: Array | None  #: Of the Hessian in the classes' intercepts.

    def __init__(self, design: Design, weights: Array, centered: bool) -> None:
        inverse = intercept_inverse(weights, 0.0) if centered else None
        self._assign(design=design, weights=weights, centered=centered, inverse=inverse)

    def intercept_change(self, pull: Array) -> Array:
        assert self.inverse is not None
        return self._effective(matmul(self.inverse, pull))

    def diagonal(self) -> Array:
        # Each class against the rest: exact with no intercept, and a little above with one.
        rest = matmul(self.weights, 1 - jnp.eye(self.weights.shape[1], dtype=self.weights.dtype))
        return self._task(_shares(self.weights) * rest).diagonal()

    def forms_matrix(self) -> bool:
        n, p = self.design.shape
        narrow = p * self.weights.shape[1] <= min(n // 2, _WIDEST_SOFTMAX_MATRIX)
        return narrow and not self.design.sparse

    def _formed(self) -> Hessian:
        p, classes = self.design.shape[1], self.weights.shape[1]
        center, diagonal = self._task(self.weights.sum(axis=1)).center(), self.diagonal()
        units = root(diagonal.max(axis=1))  # In these, no square leaves the range of float32.

        def links(rows: Design, roots: Array) -> Array:
            X = ratio(rows.dense() - center, units).astype(roots.dtype)
            X = jnp.where(roots.any(axis=1, keepdims=True), X, 0)
            X = jnp.pad(X, ((0, 0), (0, 1)), constant_values=1)  # The intercepts' column.
            return _weighted_grams(_pair_products(roots.T, distinct=True), X.T)

        roots = ratio(self.weights, root(self.weights.sum(axis=1, keepdims=True)))
        blocks = self.design.sum_by_blocks(links, roots.astype(jnp.float32), _ROWS_IN_A_BLOCK)
        # As in `intercept_inverse`, a class's own block is the sum of its links to the others.
        own = jnp.eye(classes, dtype=bool)[:, None, :, None]
        blocks = jnp.where(own, 0, blocks[_pair_numbers(classes, distinct=True)].swapaxes(1, 2))
        whole = jnp.where(own, blocks.sum(axis=2, keepdims=True), -blocks)
        matrix = whole[:, :p, :, :p].reshape(classes * p, -1)
        matrix += _ROUNDING * jnp.diag(matrix.diagonal())  # Rounding must not make it indefinite.
        if self.inverse is not None:
            across = whole[:, :p, :, p].reshape(classes * p, -1).astype(self.inverse.dtype)
            matrix -= matmul(across, matmul(self.inverse, across.T)).astype(matrix.dtype)
        return _OverClasses(matrix, units[:, None].astype(matrix.dtype), diagonal)

    def _effective(self, change: Array) -> Array:
        shares = _shares(self.weights)
        # Measured from a class that holds most of the row, its small remainder keeps its digits.
        change -= jnp.sum(jnp.where(shares > 0.75, change, 0), axis=1, keepdims=True)
        return change - jnp.sum(shares * change, axis=1, keepdims=True)


def _weighted_grams(weights: Array, columns: Array) -> Array:
    """`Xᵀ diag(w) X` for each row w of `weights`, by the product with the smaller factors."""
    p, n = columns.shape
    if p < 2 * len(weights):
        return matmul(weights, _pair_products(columns).T)[:, _pair_numbers(p)]
    weighted = lax.optimization_barrier((weights[:, None] * columns).reshape(-1, n))
    return matmul(weighted, columns.T).reshape(-1, p, p)


def _pair_products(rows: Array, distinct: bool = False) -> Array:
    """The product of each pair of rows, in either order only once."""
    first, second = np.triu_indices(len(rows), distinct)
    rows = lax.optimization_barrier(rows)
    return lax.optimization_barrier(rows[first] * rows[second])


def _pair_numbers(size: int, distinct: bool = False) -> np.ndarray:
    """Where `_pair_products` puts each pair."""
    first, second = np.triu_indices(size, distinct)
    numbers = np.zeros((size, size), int)
    numbers[first, second] = numbers[second, first] = range(len(first))
    return numbers


class _OverClasses(Hessian, Node):
    """H as one matrix for all the columns of θ, laid end to end."""

    matrix: Array  #: For the columns of X divided by `units`.
    units: Array
    scales: Array

    def __matmul__(self, direction: Array) -> Array:
        flat = matmul(self.matrix, (self.units * direction).T.ravel())
        return self.units * flat.reshape(direction.shape[::-1]).T

    def diagonal(self) -> Array:
        return self.scales


def intercept_inverse(weights: Array, damping: Array | float) -> Array:
    """The inverse of `Σᵢ [diag(wᵢ) − wᵢ wᵢᵀ / Σₖ wᵢₖ] + diag(damping)`, where sums are 0."""
    identity = jnp.eye(weights.shape[1], dtype=weights.dtype)
    # It is a graph's Laplacian, whose diagonal follows from the rest with no cancellation.
    links = matmul(weights.T, _shares(weights)) * (1 - identity)
    diagonal = links.sum(axis=1) + damping
    # The rank-one term fixes the common shift, along which the matrix is singular.
    matrix = identity * diagonal - links + _shares(diagonal) * diagonal[:, None]
    scale = ratio(jnp.ones_like(diagonal), root(diagonal))
    ridge = 4 * machine_eps(weights) * identity
    return scale * jnp.linalg.inv(scale * matrix * scale[:, None] + ridge) * scale[:, None]


def _shares(weights: Array) -> Array:
    return ratio(weights, weights.sum(axis=-1, keepdims=True))
