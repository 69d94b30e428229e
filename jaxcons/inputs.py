"""From what a user passes to arrays, or to an error that names it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcons.arrays import Numeric, is_traced, on_host


def as_numeric(values: Any, name: str) -> Numeric:
    """A JAX array as it is, and anything else as a real NumPy array."""
    if isinstance(values, jax.Array):
        array: Numeric = values
    elif isinstance(values, list | tuple) and is_traced(values):
        array = jnp.asarray(values)
    elif np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; fill or drop them")
    else:
        try:
            array = np.asarray(values)
            if array.dtype.kind not in "biufcmM":
                # pandas marks a missing entry by its own NA, which is no float.
                known = np.where(values.isna(), np.nan, array) if hasattr(values, "isna") else array
                array = known.astype(float)
        except (TypeError, ValueError) as error:
            kind = type(values).__name__
            raise ValueError(
                f"{name} must be a dense array of numbers; got {kind}: {error}"
            ) from None
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def as_matrix(values: Any, name: str, axes: str) -> Numeric:
    """`as_numeric`, for data that must be a matrix with these axes. A masked entry is NaN."""
    if np.ma.is_masked(values):
        values = np.ma.filled(values * 1.0, np.nan)
    array = on_host(as_numeric(values, name))
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must have shape {axes}, not {array.shape}")
    return array


def column_names(values: Any) -> tuple[str, ...] | None:
    """The names of a data frame's columns."""
    columns = getattr(values, "columns", None)
    return None if columns is None else tuple(map(str, columns))


def require_same_columns(X: Any, fitted: tuple[str, ...] | None) -> None:
    """Refuse a data frame whose columns are not, in order, those that were fitted."""
    for place, (ours, theirs) in enumerate(zip(fitted or (), column_names(X) or (), strict=False)):
        if ours != theirs:
            raise ValueError(f"column {place} of X is {theirs!r}, but was {ours!r} in the fit")


def as_parameter(values: Any, name: str) -> Numeric:
    """A continuous setting as a leaf. `1`, `1.0` and `np.float32(1)` compile alike."""
    array = on_host(as_numeric(values, name))
    return array if is_traced(array) else array.astype(float)


def as_scalar(value: Any, name: str) -> Numeric:
    """`as_parameter`, for a setting that must be a single number."""
    array = as_parameter(value, name)
    if array.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    return array


def float_dtype(*arrays: Numeric) -> np.dtype:
    """The precision of the first floating array: float32, or float64 where JAX allows it."""
    dtype = next(
        (a.dtype for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)), np.dtype(float)
    )
    return jax.dtypes.canonicalize_dtype(np.float64 if dtype.itemsize > 4 else np.float32)
