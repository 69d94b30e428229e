"""From the X that a user holds to the design that a GLM works with."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import Numeric, ratio, root
from jaxcons.column_design import ColumnDesign, suits_columns
from jaxcons.design import DenseDesign, Design
from jaxcons.hessians import WeightedGram
from jaxcons.inputs import as_numeric
from jaxcons.sparse import as_sparse, is_sparse, to_design
from jaxcons.tangents import gated
from jaxcons.transfer import column_range, require_finite, to_device


def as_predictors(X: Any, name: str) -> Any:
    """X as a dense or a sparse matrix of finite numbers."""
    X = X if is_sparse(X) else as_numeric(X, name)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"{name} must have shape (samples, features), not {X.shape}")
    if is_sparse(X):
        return as_sparse(X, name)
    require_finite(X, name)
    return X


def as_design(
    X: Any, name: str, dtype: np.dtype, weights: Numeric | None, to_fit: bool = True
) -> tuple[Design, Array | None]:
    """The result of `as_predictors` as a design, and what was subtracted from each of its columns.

    Give weights only if an intercept will make up for that shift. NumPy data is shifted in its
    own precision, before any rounding to float32.
    """
    if not is_sparse(X):
        less = None if weights is None else _least_entries(X, weights).astype(dtype)
        # NumPy data has to be copied, and is turned on the way if a fit would repay that.
        turned = to_fit and isinstance(X, np.ndarray) and suits_columns(*X.shape)
        matrix = to_device(X, dtype, name, less=less, transposed=turned)
        return (ColumnDesign if turned else DenseDesign)(matrix), jax.device_put(less)
    if weights is None:
        return to_design(X, dtype), None
    center = np.zeros(X.shape[1], dtype)
    # Only a column with every entry stored can be shifted and stay as sparse as it was.
    if hasattr(X, "indptr") and (full := np.diff(X.indptr) == X.shape[0]).any():
        places = X.indptr[:-1][full] + np.arange(X.shape[0])[:, None]
        X = X.astype(np.result_type(X.dtype, dtype), copy=True)
        center[full] = _least_entries(X.data[places], weights)
        X.data[places] -= center[full]
    return to_design(X, dtype), jnp.asarray(center)


@partial(jax.jit, static_argnames="given")
def standardized(
    design: Design, center: Array | None, weights: Array, given: np.dtype
) -> dict[str, Any]:
    """The fields of a GLM whose columns are scaled to unit spread.

    A column with no spread, or none beyond the rounding of the `given` dtype, has the factor 0.
    """
    # Entries of at most 1 have squares that stay in range, whatever the units.
    zeros = jnp.zeros(design.shape[1], weights.dtype)
    peaks = lax.stop_gradient(design).column_peaks(lax.stop_gradient(jnp.sign(weights)), zeros)
    # A NaN in one lane of a vmap must not reach the gradient of what the lanes share.
    guard = partial(gated, jnp.isfinite(peaks).all())
    design, center, weights = jax.tree.map(guard, (design, center, weights))
    bounded = design.scaled(ratio(jnp.ones_like(peaks), peaks))
    gram = WeightedGram(bounded, weights, center is not None)
    spread = peaks * root(gram.diagonal())
    if center is not None and jnp.issubdtype(given, jnp.floating):
        spread = jnp.where(spread <= 2 * float(jnp.finfo(given).eps) * jnp.abs(center), 0, spread)
    scale = ratio(jnp.ones_like(spread), spread)
    fields = {"design": design.scaled(scale), "scale": scale}
    if center is None:
        return fields
    constants = jnp.where(spread == 0, center + peaks * gram.center(), 0)
    return fields | {"center": center * scale, "constants": constants}


def _least_entries(X: Numeric, weights: Numeric) -> Numeric:
    """Each column's value nearest zero, or zero if it has both signs.

    Subtracting it removes a large mean and enlarges no entry. Subtracting the mean itself
    would let one outlier round away all the others.
    """
    if isinstance(weights, np.ndarray) and not weights.all():
        X = X[weights > 0]
    low, high = column_range(X)
    return low.clip(min=0) + high.clip(max=0)
