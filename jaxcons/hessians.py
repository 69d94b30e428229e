"""Symmetric positive semidefinite operators: a loss's curvature, or a gradient's covariance."""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import machine_eps, matmul, ratio
from jaxcons.design import Design
from jaxcons.pytree import Node, static


class Hessian(ABC):
    """What a solver may ask of a loss's second derivative H."""

    @abstractmethod
    def __matmul__(self, direction: Array) -> Array:
        """`H d`."""

    @abstractmethod
    def diagonal(self) -> Array:
        """The diagonal of H, or an estimate, which broadcasts against θ.

        It sets each coordinate's step, and 0 freezes one.
        """

    def restrict(self, indices: Array) -> "Hessian":
        """H along `θ[indices]`. Only working sets ask for this."""
        raise NotImplementedError

    def max_rank(self) -> int:
        """A bound on the rank of H within one task, and so on the support of a lasso."""
        return self.diagonal().size

    def model(self, *, may_copy: bool) -> "Hessian":
        """A close stand-in for H that is cheap to apply many times; it may copy H's data."""
        return self


class DenseHessian(Hessian, Node):
    """H as a matrix, which is the same for each task if θ has a column per task."""

    matrix: Array
    has_tasks: bool = static()

    def __matmul__(self, direction: Array) -> Array:
        return matmul(self.matrix, direction)

    def diagonal(self) -> Array:
        return jnp.diagonal(self.matrix)[:, None] if self.has_tasks else jnp.diagonal(self.matrix)

    def restrict(self, indices: Array) -> "DenseHessian":
        return self._replace(matrix=self.matrix[indices][:, indices])


class WeightedGram(Hessian, Node):
    """`Xᵀ diag(w) X`, never formed unless asked.

    If `centered`, each column first loses its w-weighted mean, which is what minimizing
    over an intercept does to the Hessian. For several tasks, w has a column for each, or one
    column for all.
    """

    design: Design
    weights: Array
    centered: bool = static()

    def predictor_change(self, direction: Array) -> Array:
        """`X d`, centered if the columns are."""
        change = self.design.matvec(direction)
        if self.centered:
            return change - ratio(jnp.sum(self.weights * change, axis=0), self.weights.sum(axis=0))
        return change

    def __matmul__(self, direction: Array) -> Array:
        return self.design.rmatvec(self.weights * self.predictor_change(direction))

    def center(self) -> Array:
        """What is subtracted from each column, for a single task."""
        if self.centered:
            return ratio(self.design.rmatvec(self.weights), self.weights.sum())
        return jnp.zeros(self.design.shape[1], self.weights.dtype)

    def diagonal(self) -> Array:
        if self.weights.ndim > 1:
            return jax.vmap(lambda w: self._replace(weights=w).diagonal(), 1, 1)(self.weights)
        center = self.center()
        return self._unless_constant(self.design.column_squares(self.weights, center), center)

    def restrict(self, indices: Array) -> "WeightedGram":
        return self._replace(design=self.design.columns(indices))

    def max_rank(self) -> int:
        return min(self.design.shape)

    def dense(self) -> Array:
        """The p x p matrix of a single task."""
        center = self.center()
        scaled = (self.design.dense() - center) * jnp.sqrt(self.weights)[:, None]
        # A batch of short products is faster than a long and narrow one, if XLA keeps it unfused.
        n, p = scaled.shape
        blocks = max(1, n // max(128, 2 * p))
        stacked = jnp.pad(scaled, ((0, -n % blocks), (0, 0))).reshape(blocks, -1, p)
        stacked = lax.optimization_barrier(stacked)
        gram = lax.optimization_barrier(matmul(stacked.mT, stacked)).sum(axis=0)
        varies = self._unless_constant(jnp.diagonal(gram), center) != 0
        return jnp.where(varies & varies[:, None], gram, 0)

    def model(self, *, may_copy: bool) -> Hessian:
        n, p = self.design.shape
        # Forming the matrix costs about p/10 products, and then each product costs p/2n of one.
        if p <= min(n, max(256, n // 4), 1024) and self.weights.size == n:
            matrix = _single(self._replace(weights=self.weights.ravel())).dense()
            return _SinglePrecision(DenseHessian(matrix, self.weights.ndim > 1), self.weights.dtype)
        return _SinglePrecision(_single(self), self.weights.dtype) if may_copy else self

    def _unless_constant(self, squares: Array, center: Array) -> Array:
        """Centering a constant column leaves only rounding, which must not pass for curvature."""
        rounding = self.weights.sum() * (1e3 * machine_eps(squares) * center) ** 2
        return jnp.where(squares <= rounding, 0, squares)


class _SinglePrecision(Hessian, Node):
    """H in float32, at half the cost. Only steps use it; the gradients they correct are exact."""

    rounded: Hessian
    dtype: np.dtype = static()

    def __matmul__(self, direction: Array) -> Array:
        return (self.rounded @ direction.astype(jnp.float32)).astype(self.dtype)

    def diagonal(self) -> Array:
        return self.rounded.diagonal().astype(self.dtype)

    def restrict(self, indices: Array) -> Hessian:
        return self._replace(rounded=self.rounded.restrict(indices))


def _single(gram: WeightedGram) -> WeightedGram:
    return jax.tree.map(
        lambda leaf: leaf.astype(jnp.float32) if leaf.dtype == jnp.float64 else leaf, gram
    )
