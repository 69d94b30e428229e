"""The trace norm and its prox for a large matrix of low rank, with no full SVD.

Shapes are static, so each has a branch for a few ranks, and the caller's full SVD for the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, matmul, ratio, root, varying_like
from jaxcons.control import across_lanes, when
from jaxcons.design import combine_rows

_LEAST_WIDTH, _SIDE_PER_WIDTH = 32, 4
_HEADROOM, _SPARE = 1.2, 8  # Spare vectors speed the iteration, and catch values that rise.
_COLD_ITERATIONS, _MAX_ITERATIONS = 5, 12


class Subspace(NamedTuple):
    """What one prox hands to the next."""

    basis: Array  #: Its first columns nearly span the leading right singular vectors.
    rank: Array  #: Of the last prox; −1 before the first.


def widths(shape: tuple[int, ...]) -> list[int]:
    """The numbers of singular vectors that are much cheaper than all; none for a small matrix."""
    doubling = (_LEAST_WIDTH << k for k in range(16))
    return [width for width in doubling if width * _SIDE_PER_WIDTH <= min(shape)]


def blank_subspace(matrix: Array) -> Subspace:
    return Subspace(_directions(matrix, widths(matrix.shape)[-1]), jnp.array(-1, jnp.int32))


def shrink(matrix: Array, step: Array, memory: Subspace, stride: Array) -> tuple[Array, Subspace]:
    """Singular value thresholding, as an `accelerated.Prox`."""

    def in_full() -> tuple[Array, Subspace]:
        left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
        rank = jnp.sum(values > step, dtype=jnp.int32)
        basis = right[: memory.basis.shape[1]].T
        return matmul(left * jnp.maximum(values - step, 0), right), Subspace(basis, rank)

    choices = widths(matrix.shape)
    branch = jnp.sum(_HEADROOM * memory.rank + _SPARE > jnp.array(choices))
    branches = [partial(_iterate, matrix, step, memory, stride, width) for width in choices]
    return when(
        step != 0, lambda: lax.switch(across_lanes(branch), [*branches, in_full]), (matrix, memory)
    )


def trace_norm(matrix: Array, in_full: Callable[[Array], Array]) -> Array:
    """The sum of the singular values, from a sketch if that leaves out only rounding."""

    def sketch(width: int) -> Array:
        left = jnp.linalg.qr(matmul(matrix, _directions(matrix, width)))[0]
        core = combine_rows(matrix, left).T
        rest = jnp.linalg.norm(matrix - matmul(left, core))
        total = in_full(core) + min(matrix.shape) ** 0.5 * rest
        return jnp.where(rest > 64 * machine_eps(rest) * jnp.linalg.norm(core), jnp.inf, total)

    total = varying_like(jnp.full((), jnp.inf, matrix.dtype), matrix)
    for width in widths(matrix.shape)[::-2][::-1]:
        total = when(total == jnp.inf, partial(sketch, width), total)
    return when(total == jnp.inf, partial(in_full, matrix), total)


class _Ritz(NamedTuple):
    basis: Array  #: After one more multiplication by the matrix and its transpose.
    left: Array  #: The matrix times `right`.
    right: Array
    values: Array
    unsettled: Array
    iterations: Array


def _iterate(
    matrix: Array, step: Array, memory: Subspace, stride: Array, width: int
) -> tuple[Array, Subspace]:
    """Subspace iteration. The result is the exact prox among matrices with that row space."""
    least = jnp.where(memory.rank < 0, _COLD_ITERATIONS, jnp.where(stride < jnp.inf, 1, 2))

    def advance(state: _Ritz) -> _Ritz:
        orthonormal = jnp.linalg.qr(state.basis)[0]
        image = matmul(matrix, orthonormal)
        squares, rotation = (x[..., ::-1] for x in jnp.linalg.eigh(matmul(image.T, image)))
        left, right = matmul(image, rotation), matmul(orthonormal, rotation)
        values = root(jnp.sum(left**2, axis=0))
        basis = combine_rows(matrix, left)
        errors = ratio(jnp.linalg.norm(basis - squares * right, axis=0), values)
        # The kept vectors must be accurate, and the first that is dropped must be clearly so.
        kept = values > step
        doubt = jnp.maximum(errors - (step - values) / 10, 0)[jnp.argmin(kept)]
        error = jnp.sum((errors * (1 - step / values)) ** 2, where=kept) + doubt**2
        noise = width * (8 * machine_eps(values) * values[0]) ** 2
        unsettled = (error > stride / 10 + noise) & ~kept.all()
        # A little of the old basis keeps it whole where the matrix has lower rank.
        basis = ratio(basis, jnp.maximum(values, step) ** 2) + 1e-3 * right
        return _Ritz(basis, left, right, values, unsettled, state.iterations + 1)

    def unfinished(state: _Ritz) -> Array:
        return (state.iterations < least) | (state.unsettled & (state.iterations < _MAX_ITERATIONS))

    basis, blank = memory.basis[:, :width], jnp.zeros((len(matrix), width), matrix.dtype)
    first = _Ritz(basis, blank, basis, blank[0], jnp.array(True), jnp.array(0))
    end = lax.while_loop(unfinished, advance, varying_like(first, matrix))
    shrunk = matmul(end.left * jnp.maximum(1 - ratio(step, end.values, 1), 0), end.right.T)
    rank = jnp.sum(end.values > step, dtype=jnp.int32)
    return shrunk, Subspace(memory.basis.at[:, :width].set(end.basis), rank)


def _directions(matrix: Array, width: int) -> Array:
    return jax.random.normal(jax.random.key(0), (matrix.shape[1], width), matrix.dtype)
