"""Checking and copying NumPy data on its way to the device, which can cost more than a fit.

A large array is taken in blocks of rows that stay in the cache, with a thread for each core.
"""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, on_host
from jaxcons.requirements import enforce, finite

_ENTRIES_IN_A_BLOCK, _LEAST_ROWS = 2**17, 64
_ENTRIES_WORTH_THREADS = 2**21


def require_finite(values: Numeric, name: str) -> None:
    """Raise a ValueError that names the first NaN or infinity."""
    held = on_host(values)
    if not isinstance(held, np.ndarray) or not all(
        _by_blocks(lambda rows: np.isfinite(held[rows]).all(), held)
    ):
        enforce(finite(name, held))


def column_range(values: Numeric) -> tuple[Numeric, Numeric]:
    """Each column's least and greatest entry."""
    if not isinstance(values, np.ndarray):
        return values.min(axis=0), values.max(axis=0)
    ends = np.array(_by_blocks(lambda rows: (values[rows].min(0), values[rows].max(0)), values))
    return ends.min(axis=(0, 1)), ends.max(axis=(0, 1))


def to_device(
    values: Numeric,
    dtype: np.dtype,
    name: str,
    *,
    less: Numeric | None = None,
    transposed: bool = False,
) -> Array:
    """`values − less`, or its transpose, in `dtype`. It warns if that rounds away the variation."""
    if isinstance(values, jax.Array):
        shifted = values if less is None else values - less
        return (shifted.T if transposed else shifted).astype(dtype)
    shift = less if less is not None and less.any() else None
    if values.dtype.itemsize > dtype.itemsize:
        low, high = (end if shift is None else end - shift for end in column_range(values))
        if np.any((low < high) & (high - low < 1e3 * np.finfo(dtype).eps * np.abs(high))):
            warnings.warn(
                f"{name} varies so little around its mean that {dtype} keeps under three digits "
                "of the variation. Pass float64 data and set JAX_ENABLE_X64=1.",
                stacklevel=3,
            )
    copy = _aligned(values.shape[::-1] if transposed else values.shape, dtype)
    target = copy.T if transposed else copy

    def fill(rows: slice) -> None:
        target[rows] = values[rows] if shift is None else values[rows] - shift

    _by_blocks(fill, values)
    return jax.device_put(copy)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """JAX adopts a 64-byte aligned buffer as it is; its own copy is several times slower."""
    memory = np.empty(np.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)


def _by_blocks[Result](function: Callable[[slice], Result], values: Numeric) -> list[Result]:
    if values.size <= _ENTRIES_IN_A_BLOCK:
        return [function(slice(None))]
    step = max(_ENTRIES_IN_A_BLOCK * len(values) // values.size, _LEAST_ROWS)
    blocks = [slice(start, start + step) for start in range(0, len(values), step)]
    if values.size < _ENTRIES_WORTH_THREADS:
        return list(map(function, blocks))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(function, blocks))
