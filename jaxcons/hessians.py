"""Symmetric positive semidefinite operators: a loss's curvature, or a gradient's covariance."""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxcons.arrays import machine_eps, matmul, on_cpu, ratio
from jaxcons.design import DenseDesign, Design
from jaxcons.memory import require_room
from jaxcons.pytree import Node, static

#: A model may hold this many columns of a sparse design as a dense block, if that is small.
NARROW_BLOCK = 128
_ENTRIES_IN_BLOCK = 2**24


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

    def column_size(self) -> int:
        """At most how many numbers H holds for each row of θ."""
        return self.max_rank()

    def row_width(self) -> int:
        """How many columns of the design each row of θ stands for."""
        return 1

    def densities(self) -> Array | None:
        """If H's data is sparse, how full each coordinate's column is, shaped like `diagonal`."""
        return None

    def condensed(self) -> "Hessian":
        """H itself, in a form that pays if it is applied some dozens of times."""
        return self

    def model(self, *, may_copy: bool) -> "Hessian":
        """A close stand-in for H that is cheap to apply many times; it may copy H's data."""
        return self

    def brief_model(self) -> "Hessian":
        """A `model` for the steps of one round."""
        return self.model(may_copy=True)

    def in_single_precision(self) -> "Hessian":
        """The same without forming a matrix: H in float32, where that is faster."""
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
        change = self._effective(self.design.matvec(direction))
        if self.centered:
            return change - self.intercept_change(jnp.sum(self.weights * change, axis=0))
        return change

    def intercept_change(self, pull: Array) -> Array:
        """The change in η by which the intercept alone would change `Σᵢ wᵢ ηᵢ` by `pull`."""
        return ratio(pull, self.weights.sum(axis=0))

    def __matmul__(self, direction: Array) -> Array:
        return self.design.rmatvec(self.weights * self.predictor_change(direction))

    def center(self) -> Array:
        """What is subtracted from each column, for a single task."""
        if self.centered:
            return ratio(self.design.rmatvec(self.weights), self.weights.sum())
        return jnp.zeros(self.design.shape[1], self.weights.dtype)

    def diagonal(self) -> Array:
        if self.weights.ndim > 1:
            return jax.vmap(lambda w: self._task(w).diagonal(), 1, 1)(self.weights)
        if not self.centered:
            return self.design.column_squares(self.weights, None)
        center = self.center()
        return self._unless_constant(self.design.column_squares(self.weights, center), center)

    def restrict(self, indices: Array) -> "WeightedGram":
        return self._replace(design=self.design.columns(indices))

    def max_rank(self) -> int:
        return min(self.design.shape)

    def column_size(self) -> int:
        return self.design.shape[0]

    def densities(self) -> Array | None:
        shares = self.design.densities()
        return shares if shares is None or self.weights.ndim == 1 else shares[:, None]

    def dense(self, dtype: DTypeLike | None = None) -> Array:
        """The p x p matrix of a single task."""
        way_out = "use fewer columns, or give `bounds` a function b of your own"
        require_room("the Hessian", 2 * self.design.shape[1:], self.weights.dtype, way_out)
        center = self.center()
        gram = self.design.gram(jnp.asarray(self.weights, dtype), center)
        varies = self._unless_constant(jnp.diagonal(gram), center) != 0
        return jnp.where(varies & varies[:, None], gram, 0)

    def condensed(self) -> Hessian:
        n, p = self.design.shape
        if self.design.sparse or self.weights.size != n or p > min(2 * n, 256):
            return self
        return DenseHessian(self._task(self.weights.ravel()).dense(), self.weights.ndim > 1)

    def model(self, *, may_copy: bool) -> Hessian:
        n, p = self.design.shape
        if self.design.sparse:
            if may_copy and p <= NARROW_BLOCK and n * p <= _ENTRIES_IN_BLOCK:
                return self._replace(design=DenseDesign(self.design.dense())).model(may_copy=True)
            return self  # Its products wait on indices, so float32 would gain little.
        if self.forms_matrix():
            return _SinglePrecision(self._formed(), self.weights.dtype)
        return self.in_single_precision() if may_copy else self

    def brief_model(self) -> Hessian:
        n, p = self.design.shape
        # With few rows, a product with X costs little more than one with a matrix.
        squat = p >= NARROW_BLOCK and n < 8 * p and on_cpu() and not self.design.sparse
        return self.in_single_precision() if squat else self.model(may_copy=True)

    def forms_matrix(self) -> bool:
        """Whether `model` is a matrix. That costs p/10 products, and then each costs p/2n."""
        n, p = self.design.shape
        narrow = p <= min(n, max(256, n // 4), 1024)
        return narrow and self.weights.size == n and not self.design.sparse

    def in_single_precision(self) -> Hessian:
        return self if self.design.sparse else _SinglePrecision(_single(self), self.weights.dtype)

    def _formed(self) -> Hessian:
        """H as a matrix in float32."""
        matrix = self._task(self.weights.ravel()).dense(jnp.float32)
        return DenseHessian(matrix, self.weights.ndim > 1)

    def _effective(self, change: Array) -> Array:
        """A change in η, less any part that the loss ignores."""
        return change

    def _task(self, weights: Array) -> "WeightedGram":
        return WeightedGram(self.design, weights, self.centered)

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

    def column_size(self) -> int:
        return self.rounded.column_size()


def _single(gram: WeightedGram) -> WeightedGram:
    return jax.tree.map(
        lambda leaf: leaf.astype(jnp.float32) if leaf.dtype == jnp.float64 else leaf, gram
    )
