"""Whether the data speaks against Gaussian noise, which least squares supposes by default."""

import numpy as np
from jax import Array

from jaxcons.arrays import is_traced
from jaxcons.design import Design

_FEWEST_TO_TEST, _LEVEL = 20, 1e-6
_MOST_ENTRIES, _MOST_WORK = 2**25, 2**33


def may_be_white_noise(y: Array, weights: Array) -> bool:
    """Whether Gaussian noise of one variance is a fair default for these responses.

    Whole numbers are no draws of a Gaussian, and unequal weights speak of unequal variances.
    """
    if is_traced((y, weights)):
        return False
    counted = np.asarray(weights) > 0
    return bool(np.any(np.asarray(y)[counted] % 1) and np.ptp(np.asarray(weights)[counted]) == 0)


def may_have_normal_errors(design: Design, y: np.ndarray, counted: np.ndarray) -> bool:
    """False if the least squares residuals plainly lack a Gaussian's skewness and kurtosis.

    Where those residuals are too few or too dear, nothing speaks against it.
    """
    n, p = design.shape
    too_few = counted.sum() <= max(2 * p, _FEWEST_TO_TEST)
    if too_few or n * p > _MOST_ENTRIES or n * p * p > _MOST_WORK:
        return True
    from scipy.stats import normaltest

    X, y = _centered(np.asarray(design.dense())[counted]), _centered(y[counted])
    residuals = y - X @ np.linalg.lstsq(X.T @ X, y @ X)[0]
    only_rounding = np.abs(residuals).max() < 1e-5
    return bool(only_rounding or normaltest(residuals).pvalue > _LEVEL)


def _centered(values: np.ndarray) -> np.ndarray:
    """Each column less its mean, in units of its largest entry."""
    centered = np.subtract(values, values[0], dtype=float)  # A constant becomes exactly zero.
    centered -= centered.mean(axis=0)
    peaks = np.abs(centered).max(axis=0)
    return centered / np.where(peaks > 0, peaks, 1)
