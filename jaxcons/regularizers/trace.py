"""The trace norm, which favours matrices of low rank."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, inner, machine_eps, magnitude, matmul, ratio, root
from jaxcons.control import across_lanes
from jaxcons.regularizers import partial_svd
from jaxcons.regularizers.base import Norm
from jaxcons.regularizers.l2 import L2
from jaxcons.scales import Blocks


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
        matrix = self._matrix(params)
        return _sketched_sum(matrix) if partial_svd.widths(matrix.shape) else _sum(matrix)

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = self._matrix(v)
        return _shrink(v, jnp.asarray(step, v.dtype))

    def dual(self, w: ArrayLike) -> Array:
        # Squaring loses the small singular values, but not the largest.
        w = self._matrix(w)
        unit = jax.lax.stop_gradient(jnp.abs(w).max())
        tall = ratio(w if len(w) >= len(w.T) else w.T, unit)
        return unit * root(jnp.linalg.eigvalsh(matmul(tall.T, tall))[-1])

    def blank_memory(self, params: Array) -> partial_svd.Subspace | None:
        return partial_svd.blank_subspace(params) if partial_svd.widths(params.shape) else None

    def warm_prox(self, v: Array, step: Array, memory: Any, stride: Array) -> tuple[Array, Any]:
        v = self._matrix(v)
        if memory is not None:
            return partial_svd.shrink(v, step, memory, stride)
        # The Gram matrix is several times faster than an SVD, and squares its rounding.
        eps, squares = machine_eps(v), inner(v, v)
        allowed = jnp.maximum(jnp.where(stride < jnp.inf, stride / 100, 0), eps**1.7 * squares)
        too_rough = ~((eps * ratio(squares, step, jnp.inf)) ** 2 < allowed)
        return jax.lax.cond(across_lanes(too_rough), _shrink, _shrink_by_gram, v, step), None

    def blocks(self, params: Array) -> list[Blocks]:
        return [whole._replace(form="spectral") for whole in L2().blocks(params)]

    def compatibility(self, params: Array) -> Array:
        # The part of d that meets the rows or the columns of θ has at most twice its rank.
        rank = jnp.linalg.matrix_rank(self._matrix(params))
        return jnp.sqrt(jnp.minimum(2 * rank, min(params.shape)).astype(params.dtype))

    def l1_factor(self, params: Array) -> Array:
        return jnp.asarray(self._matrix(params).size ** 0.5, params.dtype)

    def _matrix(self, values: ArrayLike) -> Array:
        matrix = as_float(values)
        self.check_shape(matrix.shape)
        # LAPACK may never return from an infinity, and returns at once from a NaN.
        return jnp.where(jnp.isinf(matrix), jnp.nan, matrix)


def _sum(matrix: Array) -> Array:
    return magnitude(jnp.linalg.svdvals(matrix)).sum()


_sketched_sum = jax.custom_jvp(jax.jit(lambda matrix: partial_svd.trace_norm(matrix, _sum)))
_sketched_sum.defjvp(lambda primals, tangents: jax.jvp(_sum, primals, tangents))


def _shrink_by_gram(matrix: Array, step: Array) -> Array:
    if len(matrix) < len(matrix.T):
        return _shrink_by_gram(matrix.T, step).T
    squares, right = jnp.linalg.eigh(matmul(matrix.T, matrix))
    kept = jnp.maximum(1 - ratio(step, root(jnp.maximum(squares, 0)), 1), 0)
    return matmul(matrix, matmul(right * kept, right.T))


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
