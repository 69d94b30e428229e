"""The trace norm, which favours matrices of low rank."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, magnitude, matmul, ratio
from jaxcons.regularizers.base import Norm


class Trace(Norm):
    """`R(θ)` is the sum of the singular values of the matrix θ. The dual is the largest.

    >>> print(reg.Trace().prox([[3.0, 0.0], [0.0, 0.5]], 1.0))
    [[2. 0.]
     [0. 0.]]
    """

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"Trace needs a matrix, such as the θ of a y with a column per task, "
                f"but the parameters have shape {shape}"
            )

    def __call__(self, params: ArrayLike) -> Array:
        return magnitude(jnp.linalg.svdvals(self._matrix(params))).sum()

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = self._matrix(v)
        return _shrink(v, jnp.asarray(step, v.dtype))

    def dual(self, w: ArrayLike) -> Array:
        return jnp.linalg.svdvals(self._matrix(w))[0]

    def l1_factor(self, params: Array) -> Array:
        return jnp.asarray(self._matrix(params).size ** 0.5, params.dtype)

    def _matrix(self, values: ArrayLike) -> Array:
        matrix = as_float(values)
        self.check_shape(matrix.shape)
        # LAPACK may never return from an infinity, and returns at once from a NaN.
        return jnp.where(jnp.isinf(matrix), jnp.nan, matrix)


@jax.custom_jvp
def _shrink(matrix: Array, step: Array) -> Array:
    left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
    return jnp.where(step == 0, matrix, matmul(left * jnp.maximum(values - step, 0), right))


@_shrink.defjvp
def _shrink_derivative(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # The singular vectors have no derivative at tied or zero values, but the product has one.
    (matrix, step), (change, step_change) = primals, tangents
    left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
    shrunk, kept = jnp.maximum(values - step, 0), ((values > step) | (step == 0)).astype(step.dtype)

    slopes = ratio(shrunk[:, None] - shrunk, values[:, None] - values)
    symmetric = jnp.where(kept[:, None] == kept, kept, slopes)
    skew = jnp.where(step == 0, 1, ratio(shrunk[:, None] + shrunk, values[:, None] + values))
    across, down = matmul(change, right.T), matmul(left.T, change)
    core = matmul(left.T, across)
    within = symmetric * (core + core.T) / 2 + skew * (core - core.T) / 2

    share = jnp.diagonal(skew)
    rows = (
        matmul(left, within - step_change * jnp.diag(kept)) + (across - matmul(left, core)) * share
    )
    beside = matmul(left * share, down - matmul(core, right))
    return _shrink(matrix, step), matmul(rows, right) + beside
