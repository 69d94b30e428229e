"""SciPy's and JAX's sparse matrices, brought to compressed columns."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import is_traced, varying_like
from jaxcons.control import when
from jaxcons.inputs import as_numeric
from jaxcons.sparse.design import SparseDesign
from jaxcons.transfer import to_device

_MAX_ENTRIES = 2**29  # With padding, every position must fit in an int32.


def is_sparse(X: Any) -> bool:
    """Whether X is a sparse matrix of SciPy's or of JAX's; it imports neither module."""
    return hasattr(type(X), "tocsc") or hasattr(type(X), "nse")


def as_sparse(X: Any, name: str) -> Any:
    """A checked SciPy CSC matrix with sorted rows and no duplicates, or if traced a plain BCOO."""
    if not hasattr(X, "tocsc"):
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        if not hasattr(X, "update_layout"):
            raise ValueError(f"{name} must be a BCOO or a BCSR, not a {type(X).__name__}")
        X = X.update_layout(n_batch=0, n_dense=0) if X.n_batch or X.n_dense else X
        if is_traced(X):
            as_numeric(X.data, name)
            return X
        from scipy.sparse import coo_array

        data, places = np.asarray(X.data), np.asarray(X.indices)
        stored = (places < X.shape).all(axis=1)  # A BCOO is padded with indices out of range.
        data = data.astype(np.float32) if data.dtype.itemsize == 2 else data
        X = coo_array((data[stored], tuple(places[stored].T)), X.shape)
    X = X.tocsc()
    if not X.has_canonical_format:
        X = X.copy()  # The user's own matrix is left as it was.
        X.sum_duplicates()
    if X.nnz > _MAX_ENTRIES:
        raise ValueError(f"{name} has {X.nnz} stored entries, and the limit is {_MAX_ENTRIES}")
    finite = np.isfinite(np.asarray(as_numeric(X.data, name))[: X.nnz])
    if not finite.all():
        entry = np.argmin(finite)
        row, column = X.indices[entry], np.searchsorted(X.indptr, entry, side="right") - 1
        raise ValueError(
            f"{name} must be finite, with no NaN or infinity, "
            f"but {name}[{row}, {column}] is {X.data[entry]}"
        )
    return X


def to_design(X: Any, dtype: np.dtype) -> SparseDesign:
    """The design for a result of `as_sparse`."""
    if hasattr(X, "indptr"):
        index = np.dtype(np.int32)
        data = to_device(X.data.astype(dtype, copy=False), dtype, "X")
        rows, starts = (
            to_device(a.astype(index, copy=False), index, "X") for a in (X.indices, X.indptr)
        )
    else:
        data, rows, starts = _compress(X.data.astype(dtype), X.indices, X.shape)
    return SparseDesign.from_columns(data, rows, starts, X.shape[0])


@partial(jax.jit, static_argnames="shape")
def _compress(data: Array, places: Array, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The CSC arrays of entries in any order. Duplicates are added, and padding goes last."""
    (n, p), (rows, columns) = shape, places.astype(jnp.int32).T
    columns = jnp.where((rows < n) & (columns < p), columns, p)
    order = _column_order(rows, columns)
    columns, rows, data = columns[order], rows[order], data[order]
    fresh = (jnp.diff(columns, prepend=-1) != 0) | (jnp.diff(rows, prepend=-1) != 0)
    entry = jnp.cumsum(fresh, dtype=jnp.int32) - 1
    counts = jnp.zeros(p + 1, jnp.int32).at[columns + 1].add(fresh.astype(jnp.int32), mode="drop")
    return jnp.zeros_like(data).at[entry].add(data), rows.at[entry].set(rows), jnp.cumsum(counts)


def _column_order(rows: Array, columns: Array) -> Array:
    """The order by column, then by row. XLA sorts ten times faster on one key than on two."""

    def by(key: Array, order: Array, needed: Array) -> Array:
        return when(needed, lambda: lax.sort_key_val(key[order], order)[1], order)

    down, across = jnp.diff(rows), jnp.diff(columns)
    disordered = jnp.where(across == 0, down, across).min(initial=0) < 0
    given = varying_like(jnp.arange(len(rows), dtype=jnp.uint32), rows)
    return by(columns, by(rows, given, disordered & (down.min(initial=0) < 0)), disordered)
