"""A dense design stored column by column, so that a sparse fit reads only its own columns."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import on_cpu, varying_like
from jaxcons.control import across_lanes
from jaxcons.design import Design, combine_rows, dot_rows, on_support, row_products

_LEAST_COLUMNS, _LEAST_ENTRIES = 128, 2**16
_ENTRIES_IN_A_PAGE = 2**16


def suits_columns(n: int, p: int) -> bool:
    """Whether an n x p design is faster as a `ColumnDesign`."""
    return on_cpu() and p >= _LEAST_COLUMNS and n * p >= _LEAST_ENTRIES


class ColumnDesign(Design):
    """A design held as one array, a row per column of X."""

    transpose: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.transpose.shape[::-1]

    def matvec(self, params: Array) -> Array:
        return combine_rows(self.transpose, params)

    def matvec_on_support(self, params: Array) -> Array:
        if self.transpose.size < 4 * _ENTRIES_IN_A_PAGE:
            return self.matvec(params)
        return on_support(_matvec_by_pages, _transposable_matvec, self, params)

    def rmatvec(self, values: Array) -> Array:
        return dot_rows(self.transpose, values)

    def rows(self, start: Array | int, count: int) -> "ColumnDesign":
        return ColumnDesign(lax.dynamic_slice_in_dim(self.transpose, start, count, axis=1))

    def absolute(self) -> "ColumnDesign":
        return ColumnDesign(jnp.abs(self.transpose))

    def scaled(self, factors: Array) -> "ColumnDesign":
        return ColumnDesign(self.transpose * factors[:, None])

    def columns(self, indices: Array) -> "ColumnDesign":
        return ColumnDesign(self.transpose.at[indices].get(mode="promise_in_bounds"))

    def dense(self) -> Array:
        return self.transpose.T

    @jax.jit
    def column_squares(self, weights: Array, center: Array | None) -> Array:
        return self._reduced(lambda page: dot_rows(page**2, weights), center)

    @jax.jit
    def column_peaks(self, weights: Array, center: Array) -> Array:
        # Fused with its terms, the maximum takes twice as long.
        return self._reduced(
            lambda page: lax.optimization_barrier(weights * jnp.abs(page)).max(axis=1), center
        )

    def _gram_at_once(self, roots: Array, center: Array) -> Array:
        scaled = (self.transpose - center[:, None]).astype(roots.dtype) * roots
        return row_products(scaled)

    def _reduced(self, reduce: Callable[[Array], Array], center: Array | None) -> Array:
        """A number for each column of `X − center`, a page at a time so that X is not copied."""
        n, p = self.shape
        width = min(p, max(1, _ENTRIES_IN_A_PAGE // n))

        def of_page(start: Array | int) -> Array:
            take = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=width)
            return reduce(take(self.transpose) - (0 if center is None else take(center)[:, None]))

        if width == p:
            return of_page(0)
        # The last page is moved back to fit.
        pages = lax.map(jax.checkpoint(of_page), jnp.arange(0, p, width))
        return jnp.concatenate([pages[:-1].ravel(), pages[-1, -p % width :]])


def _matvec_by_pages(design: ColumnDesign, params: Array) -> Array:
    """`X θ` from only the columns where θ is not zero in some lane, if those are few."""
    n, p = design.shape
    width = max(1, _ENTRIES_IN_A_PAGE // (2 * n))
    used = across_lanes((params != 0).reshape(p, -1).any(axis=1))
    count = used.sum()

    def by_pages() -> Array:
        places = _used_first(used)

        def add(page: Array, total: Array) -> Array:
            chosen = lax.dynamic_slice_in_dim(places, page * width, width)
            wanted = page * width + jnp.arange(width) < count
            return total + design.columns(chosen).matvec(jnp.where(wanted, params[chosen].T, 0).T)

        zeros = jnp.zeros((n, *params.shape[1:]), params.dtype)
        zeros = varying_like(zeros, design.transpose[0, 0] * params[0])
        return lax.fori_loop(0, -(-count // width), add, zeros)

    return lax.cond(count > p // 3, lambda: design.matvec(params), by_pages)


def _transposable_matvec(design: ColumnDesign, params: Array) -> Array:
    """`X θ`. For a gradient, XLA would transpose `matvec` into a much slower product."""
    columns = jnp.tensordot(design.transpose, params.reshape(len(params), -1), (0, 0))
    return columns.reshape(-1, *params.shape[1:])


def _used_first(used: Array) -> Array:
    """The indices of a mask, and then any valid ones. `jnp.nonzero` takes six times as long."""

    def note(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, places = state
        return count + used[index], lax.dynamic_update_index_in_dim(places, index, count, 0)

    start = varying_like((jnp.zeros((), int), jnp.zeros(len(used), int)), used)
    return lax.fori_loop(0, len(used), note, start)[1]
