"""The trace norm, which favours matrices of low rank."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, inner, machine_eps, magnitude, matmul, ratio, root, symmetrized
from jaxcons.control import across_lanes
from jaxcons.regularizers import partial_svd
from jaxcons.regularizers.base import Norm
from jaxcons.regularizers.l2 import L2
from jaxcons.regularizers.top_eigenvalue import top_eigenvalue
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
        return _norm(self._matrix(params))

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = self._matrix(v)
        return _shrink(v, jnp.asarray(step, v.dtype))

    def dual(self, w: ArrayLike) -> Array:
        # Squaring loses the small singular values, but not the largest.
        w = self._matrix(w)
        unit = jax.lax.stop_gradient(jnp.abs(w).max())
        tall = ratio(w if len(w) >= len(w.T) else w.T, unit)
        return unit * root(top_eigenvalue(matmul(tall.T, tall)))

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
        values = _singular_values(self._matrix(params))
        rank = jnp.sum(values > max(params.shape) * machine_eps(values) * values[0])
        return jnp.sqrt(jnp.minimum(2 * rank, min(params.shape)).astype(params.dtype))

    def l1_factor(self, params: Array) -> Array:
        return jnp.asarray(self._matrix(params).size ** 0.5, params.dtype)

    def _matrix(self, values: ArrayLike) -> Array:
        matrix = as_float(values)
        self.check_shape(matrix.shape)
        # LAPACK may never return from an infinity, and returns at once from a NaN.
        return jnp.where(jnp.isinf(matrix), jnp.nan, matrix)


def _sum(matrix: Array) -> Array:
    return magnitude(_singular_values(matrix)).sum()


def _singular_values(matrix: Array) -> Array:
    # `svdvals` reserves a square matrix of the longer side.
    return jnp.linalg.svd(matrix, full_matrices=False, compute_uv=False)


_sketched_sum = jax.jit(lambda matrix: partial_svd.trace_norm(matrix, _sum))


@jax.custom_jvp
def _norm(matrix: Array) -> Array:
    return _sketched_sum(matrix) if partial_svd.widths(matrix.shape) else _sum(matrix)


@_norm.defjvp
def _norm_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The least subgradient: singular values that are only rounding count as zero.
    tall, change = (x if len(x) >= len(x.T) else x.T for x in (*primals, *tangents))
    left, _, right, exact = _parted_svd(tall)
    counted = exact > 8 * len(exact) ** 0.5 * machine_eps(exact) * exact[0]
    return _norm(*primals), inner(matmul(left * counted, right), change)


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
    if len(matrix) < len(matrix.T):
        landed, moved = _shrink_derivative((matrix.T, step), (change.T, step_change))
        return landed.T, moved.T
    left, values, right, exact = _parted_svd(matrix)
    kept = (exact > step) | (step == 0)
    shrunk = jnp.where(kept, values - step, 0)

    slopes = ratio(shrunk[:, None] - shrunk, values[:, None] - values)
    symmetric = jnp.where(kept[:, None] == kept, kept, slopes)
    skew = ratio(shrunk[:, None] + shrunk, values[:, None] + values) + (values[0] == 0) * kept
    across, share = matmul(change, right.T), jnp.diagonal(skew)
    core = matmul(left.T, across)
    within = symmetric * symmetrized(core) + skew * (core - core.T) / 2
    within -= core * share + step_change * jnp.diag(kept).astype(step.dtype)
    return _shrink(matrix, step), matmul(matmul(left, within) + across * share, right)


@jax.custom_jvp
def _parted_svd(tall: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD of a matrix nearby whose singular values are distinct; and the exact values.

    Second derivatives go through the vectors' own, which would divide by zero at a tie.
    """
    left, exact, right = jnp.linalg.svd(tall, full_matrices=False)
    eps, count = machine_eps(exact), len(exact)
    gap = exact[0] * min(eps ** (2 / 3), eps**0.5 / count)
    ramp = gap * jnp.arange(count, 0, -1, dtype=exact.dtype)
    return left, ramp + jax.lax.cummax(jnp.maximum(exact - ramp, 0), reverse=True), right, exact


@_parted_svd.defjvp
def _parted_svd_derivative(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    left, values, right, _ = factors = _parted_svd(*primals)
    across = matmul(tangents[0], right.T)
    core = matmul(left.T, across)
    together = ratio(core + core.T, 2 * (values - values[:, None]))
    apart = ratio(core - core.T, 2 * (values + values[:, None]))
    turn = matmul(left, together + apart) + ratio(across - matmul(left, core), values)
    stretch = jnp.diagonal(core)
    return factors, (turn, stretch, matmul((together - apart).T, right), stretch)
