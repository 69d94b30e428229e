"""A sparse X, stored column by column in bundles of four entries.

A scatter costs XLA several times what a gather does. The entries of a bundle share a column, so
`Xᵀu` gathers four terms and scatters only their sum. Bundles are read a page at a time, which
keeps every temporary in the cache. A stored zero, such as padding, counts as no entry.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, varying_like
from jaxcons.control import across_lanes
from jaxcons.design import Design, on_support
from jaxcons.pytree import static

_BUNDLE = 4
_RUN = 128  # Bundles of one column that are summed apart, so that a long sum does not drift.
_PAGE = 128 * _RUN
_SUPPORT_PAGE = 16 * _RUN
_LARGEST_EIGENPROBLEM = 2048


class _Page(NamedTuple):
    values: Array  #: `(4, bundles)`.
    rows: Array  #: `(4, bundles)`.
    columns: Array  #: `(bundles,)`, in rising order.


class _Paged(Design):
    """All that can be done by one pass over the pages."""

    starts: Array  #: Column j has the bundles from `starts[j]` up to `starts[j + 1]`.

    sparse = True

    @abstractmethod
    def fold[Total](self, add: Callable[[Total, _Page], Total], total: Total) -> Total:
        """`total = add(total, page)` for each page."""

    def matvec(self, params: Array) -> Array:
        return self._row_sums(lambda page: _times(page.values, _take(params, page.columns)[None]))

    def rmatvec(self, values: Array) -> Array:
        return self._column_sums(lambda page: _times(page.values, _take(values, page.rows)))

    def careful_rmatvec(self, values: Array) -> Array:
        # Rump's splitting: multiples of a fine enough power of two add exactly, in any order,
        # and what is left of each term is too small for its rounding to matter.
        size = self.absolute().rmatvec(jnp.abs(values))
        grain = jnp.ldexp(jnp.full_like(size, 2 * machine_eps(size)), jnp.frexp(size)[1])
        grain = jnp.maximum(grain, jnp.finfo(size.dtype).tiny)

        def parts(page: _Page) -> tuple[Array, Array]:
            terms, unit = _times(page.values, _take(values, page.rows)), _take(grain, page.columns)
            coarse = jnp.round(terms / unit) * unit
            return coarse, terms - coarse

        coarse, fine = self._column_sums(parts)
        return coarse + fine

    def column_squares(self, weights: Array, center: Array | None) -> Array:
        if center is None:
            return self._column_sums(lambda page: page.values**2 * _take(weights, page.rows))

        def terms(page: _Page) -> tuple[Array, ...]:
            w = jnp.where(page.values == 0, 0, _take(weights, page.rows))
            return w * (page.values - _take(center, page.columns)) ** 2, w, jnp.int32(w > 0)

        # Each zero adds center². Their weight is a difference, so a count says if there are any.
        squares, stored, count = self._column_sums(terms)
        zeros = jnp.maximum(weights.sum() - stored, weights.min(where=weights > 0, initial=jnp.inf))
        return squares + jnp.where(count < jnp.sum(weights > 0), zeros, 0) * center**2

    def densities(self) -> Array:
        return jnp.diff(self.starts).astype(jnp.float32) * (_BUNDLE / self.shape[0])

    def row_squares(self) -> Array:
        return self._row_sums(lambda page: page.values**2)

    def dense(self) -> Array:
        def add(total: Array, page: _Page) -> Array:
            return total.at[page.rows, page.columns[None]].add(page.values)

        return self.fold(add, self._zeros(lambda page: page.values, self.shape))

    def gram(self, weights: Array, center: Array) -> Array:
        def column(j: Array) -> Array:
            u = weights * (self.columns(j[None]).dense()[:, 0] - center[j])
            return self.rmatvec(u) - center * u.sum()

        return lax.map(column, jnp.arange(self.shape[1]))

    def group_eigenvalues(self, weights: Array, center: Array, groups: Array) -> Array:
        n, size = self.shape[0], groups.shape[1]
        if min(n, size) > _LARGEST_EIGENPROBLEM:
            # The trace, as the only eigenvalue, bounds every norm of the spectrum.
            return self.column_squares(weights**2, center)[groups].sum(axis=1, keepdims=True)

        def of_group(group: Array) -> Array:
            block, shift = self.columns(group), center[group]

            def outer_column(i: Array) -> Array:
                """Of `A Aᵀ`, which has the same nonzero eigenvalues and is the smaller."""
                row = block.rmatvec((jnp.arange(n) == i).astype(shift.dtype)) - shift
                return weights[i] * weights * (block.matvec(row) - inner(shift, row))

            small = (
                block.gram(weights**2, shift) if size <= n else lax.map(outer_column, jnp.arange(n))
            )
            return jnp.linalg.eigvalsh(small)

        return lax.map(of_group, groups)

    @abstractmethod
    def _first_page(self) -> _Page:
        """A page to take shapes from."""

    def _zeros(self, terms: Callable[[_Page], Any], shape: tuple[int, ...]) -> Any:
        """Sums of no terms, of the type that the terms have."""
        return jax.tree.map(
            lambda t: varying_like(jnp.zeros((*shape, *t.shape[2:]), t.dtype), t),
            terms(jax.tree.map(lambda part: part[..., :1], self._first_page())),
        )

    def _row_sums(self, terms: Callable[[_Page], Array]) -> Array:
        def add(total: Array, page: _Page) -> Array:
            return _add_at(total, page.rows, terms(page))

        return self.fold(add, self._zeros(terms, self.shape[:1]))

    def _column_sums(self, terms: Callable[[_Page], Any]) -> Any:
        def add(totals: Any, page: _Page) -> Any:
            return jax.tree.map(partial(self._add_to_columns, page.columns), totals, terms(page))

        return self.fold(add, self._zeros(terms, self.shape[1:]))

    def _add_to_columns(self, columns: Array, total: Array, terms: Array) -> Array:
        sums = reduce(jnp.add, terms)
        if self.shape[0] > _BUNDLE * _RUN and sums.dtype == jnp.float32:
            # A page or a run that lies within one column enters the total as one term.
            for size in (len(columns), _RUN):
                runs, owners = sums.reshape(-1, size, *sums.shape[1:]), columns.reshape(-1, size)
                whole = (owners[:, 0] == owners[:, -1]).astype(sums.dtype)
                total = _add_at(total, owners[:, 0], _times(whole, runs.sum(axis=1)))
                sums = _times(jnp.repeat(1 - whole, size), sums)
        return _add_at(total, columns, sums)


class SparseDesign(_Paged):
    """A whole sparse matrix. Its shapes depend only on n, p and the number of entries."""

    bundles: _Page
    n: int = static()

    @staticmethod
    @partial(jax.jit, static_argnames="n")
    def from_columns(data: Array, rows: Array, starts: Array, n: int) -> "SparseDesign":
        """From the three arrays of the CSC format, with no duplicates."""
        starts, p = starts.astype(jnp.int32), len(starts) - 1
        if not len(data):
            data, rows = jnp.zeros(1, data.dtype), jnp.zeros(1, rows.dtype)
        most = -(-(len(data) + (_BUNDLE - 1) * min(p, len(data))) // _BUNDLE)
        capacity = _round_up(most, _RUN * -(-most // _PAGE))  # Pages of equal size.
        firsts = _running_total(-(-jnp.diff(starts) // _BUNDLE))
        columns = _owners(firsts, 0, capacity)
        place = jnp.arange(capacity, dtype=jnp.int32) - _take(firsts, columns)
        entry = _take(starts, columns) + _BUNDLE * place + _slots()
        stored, entry = entry < _take(starts[1:], columns), jnp.minimum(entry, len(data) - 1)
        values, rows = (jnp.where(stored, _take(part, entry), 0) for part in (data, rows))
        # A pass is as fast as memory, so short row numbers save time.
        rows = rows.astype(jnp.uint16 if n <= 2**16 else jnp.int32)
        return SparseDesign(firsts, _Page(values, rows, columns), n)

    def __repr__(self) -> str:
        return f"SparseDesign(n={self.n})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n, self.starts.shape[0] - 1

    def fold[Total](self, add: Callable[[Total, _Page], Total], total: Total) -> Total:
        pages = -(-len(self.bundles.columns) // _PAGE)
        size = len(self.bundles.columns) // pages
        if pages == 1:
            return add(total, self.bundles)

        def add_page(index: Array, total: Total) -> Total:
            cut = partial(lax.dynamic_slice_in_dim, start_index=index * size, slice_size=size)
            return add(total, _Page(*(cut(part, axis=-1) for part in self.bundles)))

        return lax.fori_loop(0, pages, add_page, total)

    def matvec_on_support(self, params: Array) -> Array:
        small = len(self.bundles.columns) <= 4 * _SUPPORT_PAGE
        return (
            self.matvec(params)
            if small
            else on_support(_matvec_on_support, SparseDesign.matvec, self, params)
        )

    def absolute(self) -> "SparseDesign":
        return self._with_values(jnp.abs(self.bundles.values))

    def scaled(self, factors: Array) -> "SparseDesign":
        return self._with_values(self.bundles.values * _take(factors, self.bundles.columns))

    def columns(self, indices: Array) -> "_Selection":
        indices = indices.astype(jnp.int32)
        counts = self.starts[indices + 1] - self.starts[indices]
        # Room for columns a little fuller than the average, and more if n costs more anyway.
        expected = 1.25 * len(indices) * len(self.bundles.columns) / self.shape[1]
        return _Selection(self, indices, counts, int(max(expected, self.n / 16, 1)))

    def column_peaks(self, weights: Array, center: Array) -> Array:
        (values, rows, columns), (n, p) = self.bundles, self.shape
        sizes = jnp.where(values == 0, 0, weights[rows] * jnp.abs(values - center[columns]))
        peaks = jnp.zeros(p, sizes.dtype).at[columns].max(sizes.max(axis=0))

        # Of a column's zeros, the row of most weight counts. Rank the rows by weight: a column
        # with k slots misses one of the first k + 1 ranks, so its slots can tick the ranks off.
        order = jnp.argsort(-weights)
        rank, slots = jnp.argsort(order).astype(jnp.int32)[rows], _BUNDLE * jnp.diff(self.starts)
        first = _BUNDLE * self.starts[columns]
        tick = jnp.where((values != 0) & (rank < slots[columns]), first + rank, values.size)
        ticked = jnp.zeros(values.size, bool).at[tick].set(True, mode="drop").reshape(-1, _BUNDLE)
        ranks = jnp.arange(values.size, dtype=jnp.int32).reshape(-1, _BUNDLE) - first[:, None]
        missed = slots.at[columns].min(jnp.where(ticked, n, ranks).min(axis=1))
        heaviest = weights[order].at[missed].get(mode="fill", fill_value=0)
        return jnp.maximum(peaks, heaviest * jnp.abs(center))

    def _first_page(self) -> _Page:
        return self.bundles

    def _with_values(self, values: Array) -> "SparseDesign":
        return self._replace(bundles=self.bundles._replace(values=values))


class _Selection(_Paged):
    """Some columns of a sparse design, which may repeat.

    How many bundles they have is not known when compiling. One page of them is copied, which
    is usually all; any more are fetched from the whole matrix as they are needed.
    """

    whole: SparseDesign
    indices: Array
    copied: _Page

    def __init__(self, whole: SparseDesign, indices: Array, counts: Array, room: int) -> None:
        self._assign(whole=whole, indices=indices, starts=_running_total(counts))
        self._assign(copied=self._fetch(0, _round_up(room, _RUN)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.whole.n, len(self.indices)

    def fold[Total](self, add: Callable[[Total, _Page], Total], total: Total) -> Total:
        size = len(self.copied.columns)
        return lax.fori_loop(
            1,
            -(-self.starts[-1] // size),
            lambda index, total: add(total, self._fetch(index * size, size)),
            add(total, self.copied),
        )

    def absolute(self) -> "_Selection":
        return self.whole.absolute().columns(self.indices)

    def columns(self, indices: Array) -> "_Selection":
        return self.whole.columns(self.indices[indices])

    def column_peaks(self, weights: Array, center: Array) -> Array:
        everywhere = jnp.zeros(self.whole.shape[1], center.dtype).at[self.indices].set(center)
        return self.whole.column_peaks(weights, everywhere)[self.indices]

    def _first_page(self) -> _Page:
        return self.copied

    def _fetch(self, first: Array | int, size: int) -> _Page:
        values, rows, owners = self.whole.bundles
        place = first + jnp.arange(size, dtype=jnp.int32)
        columns = _owners(self.starts, first, size)
        source = _take(self.whole.starts, _take(self.indices, columns))
        source += place - _take(self.starts, columns)
        exists = place < self.starts[-1]
        # Flat, since `values[:, source]` comes out transposed and is copied back at each use.
        source = jnp.where(exists, source, 0) + len(owners) * _slots()
        values, rows = _take(values.ravel(), source), _take(rows.ravel(), source)
        return _Page(jnp.where(exists, values, 0), rows, columns)


def _matvec_on_support(design: SparseDesign, params: Array) -> Array:
    """`X θ` from only the columns where θ is not zero, if those hold few of the entries."""
    p = design.shape[1]
    counts = jnp.where((params != 0).reshape(p, -1).any(axis=1), jnp.diff(design.starts), 0)
    return lax.cond(
        across_lanes(counts.sum() > len(design.bundles.columns) // 16),
        lambda: design.matvec(params),
        lambda: _Selection(design, jnp.arange(p, dtype=jnp.int32), counts, _SUPPORT_PAGE).matvec(
            params
        ),
    )


def _take(array: Array, indices: Array) -> Array:
    return jnp.asarray(array).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add_at(total: Array, indices: Array, terms: Array) -> Array:
    return total.at[indices].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def _times(factors: Array, values: Array) -> Array:
    """The product, where `values` may have one more axis, for tasks."""
    return values * (factors if values.ndim == factors.ndim else factors[..., None])


def _owners(starts: Array, first: Array | int, size: int) -> Array:
    """The column of each of `size` bundles, from the `first` on; any spare go to the last."""
    if len(starts) > 16 * size:
        places = first + jnp.arange(size, dtype=jnp.int32)
        found = jnp.searchsorted(starts, places, side="right").astype(jnp.int32)
        return jnp.minimum(found, len(starts) - 1) - 1
    marks = jnp.zeros(size, jnp.int32).at[jnp.maximum(starts[1:-1] - first, 0)].add(1, mode="drop")
    return jnp.cumsum(marks, dtype=jnp.int32)


def _slots() -> Array:
    return jnp.arange(_BUNDLE, dtype=jnp.int32)[:, None]


def _running_total(counts: Array) -> Array:
    return jnp.cumsum(jnp.pad(counts, (1, 0)), dtype=jnp.int32)


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
