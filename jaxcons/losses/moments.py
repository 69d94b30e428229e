"""A few rows that stand for many, since a quadratic loss sees only their means and covariances."""

import numpy as np

_PANEL = 32


def with_same_moments(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`2m` rows of m columns, whose plain mean and covariance are the weighted ones of these."""
    from scipy.linalg.lapack import dgeqrt

    shares, width = weights / weights.sum(), rows.shape[1]
    # Subtracting a row first leaves a constant column exactly zero.
    first = rows[shares.argmax()]
    centered = np.subtract(rows, first, dtype=float, order="F")
    centered -= (mean := shares @ centered)
    centered *= np.sqrt(width * shares)[:, None]
    # The covariance would lose what tells nearly collinear columns apart, and its QR root does not.
    root = np.triu(dgeqrt(min(_PANEL, *rows.shape), centered, overwrite_a=True)[0][:width])
    steps = np.pad(root, ((0, width - len(root)), (0, 0)))
    return first + mean + np.r_[steps, -steps]
