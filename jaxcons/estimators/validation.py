"""scikit-learn's validation of X, with errors that also name the column."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxcons.inputs import as_numeric, column_names

_NOT_NUMERIC = "column {!r} of X is not numeric; encode it or drop it"


def validated(estimator: BaseEstimator, X: Any, *, reset: bool, **options: Any) -> Any:
    """X in float64. `reset` is for `fit`; the estimator's tags say if X may be sparse or NaN."""
    if not reset:
        check_is_fitted(estimator)
    if np.ma.is_masked(X):  # scikit-learn would drop the mask.
        X = np.ma.filled(X * 1.0, np.nan)
    _refuse_times_and_text(X)
    takes = estimator.__sklearn_tags__().input_tags
    options |= {"accept_sparse": takes.sparse and ("csc", "csr"), "ensure_all_finite": False}
    try:
        X = validate_data(estimator, X, reset=reset, dtype=np.float64, **options)
    except (TypeError, ValueError) as error:
        if culprit := _culprit(X, getattr(estimator, "feature_names_in_", ())):
            raise ValueError(f"{culprit}: {error}") from error
        raise
    stored = X.data if sparse.issparse(X) else X
    if (bad := np.isinf(stored) if takes.allow_nan else ~np.isfinite(stored)).any():
        places = X.tocoo().coords if sparse.issparse(X) else None
        row, index = [axis[bad][0] for axis in places] if places else np.argwhere(bad)[0]
        what = "NaN, a missing value," if np.isnan(X[row, index]) else "an infinity"
        raise ValueError(f"{column(estimator, int(index))} has {what} in row {row}")
    return X


def column(estimator: BaseEstimator, index: int) -> str:
    """A column of X in words."""
    names = getattr(estimator, "feature_names_in_", None)
    return f"column {index if names is None else repr(names[index])} of X"


def _refuse_times_and_text(X: Any) -> None:
    """scikit-learn would count times in any unit, take NaT for −2⁶³, and read codes as numbers."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        raise ValueError(f"X must hold real numbers, not {X.dtype}")
    if column_names(X):
        for dtype, name in zip(getattr(X, "dtypes", ()), X.columns, strict=False):
            if not str(dtype).lower().startswith(("float", "int", "uint", "bool")):
                values = np.asarray(X[name])
                if values.dtype.kind in "mM" or any(isinstance(x, str) for x in values):
                    raise ValueError(_NOT_NUMERIC.format(name))


def _culprit(X: Any, fitted_names: Any) -> str | None:
    """The column for which scikit-learn refused a data frame, if it was for one."""
    names = column_names(X) or ()
    for place, (name, fitted) in enumerate(zip(names, fitted_names, strict=False)):
        if name != fitted:
            return f"column {place} of X is {name!r}, but was {fitted!r} in the fit"
    for name in X.columns if names else ():
        try:
            as_numeric(X[name], "X")
        except ValueError:
            return _NOT_NUMERIC.format(name)
    return None
