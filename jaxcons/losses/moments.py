"""A few rows that stand for many, since a quadratic loss sees only their means and covariances."""

import numpy as np

_FAINT = 1e-14  # A smaller eigenvalue of a correlation matrix is only its rounding.


def with_same_moments(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`2m` rows of m columns, whose plain mean and covariance are the weighted ones of these."""
    shares, width = weights / weights.sum(), rows.shape[1]
    # Subtracting a row first leaves a constant column exactly zero.
    first = rows[shares.argmax()]
    centered = np.subtract(rows, first, dtype=float)
    centered -= (mean := shares @ centered)
    centered *= np.sqrt(shares)[:, None]
    covariance = centered.T @ centered
    spread = np.sqrt(covariance.diagonal())
    unit = np.where(spread > 0, spread, 1)
    values, axes = np.linalg.eigh(covariance / unit / unit[:, None])
    steps = (axes * np.sqrt(width * values * (values > _FAINT * values[-1]))).T * spread
    return first + mean + np.r_[steps, -steps]
