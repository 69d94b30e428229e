"""Quantiles of trials and slopes of their curves, with confidence intervals."""

from typing import Any, NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A value, or an array of them, and a confidence interval for each."""

    value: Any
    lower: Any
    upper: Any


def quantile(sample: np.ndarray, share: float, level: float) -> Estimate:
    """The number of draws below the true quantile is binomial, which gives the ends' ranks."""
    from scipy.stats import binom

    low, high = binom.interval(level, len(sample), share)
    ordered = np.r_[-np.inf, np.sort(sample), np.inf]
    return Estimate(np.quantile(sample, share), ordered[int(low)], ordered[int(high) + 1])


def log_slope(ns: np.ndarray, curve: Estimate) -> Estimate:
    """The least squares slope of `log value` on `log n`; NaN unless two values have a logarithm.

    n is the first axis. Its values have independent errors, whose squares therefore add.
    """
    ns, distinct = np.unique(ns, return_index=True)  # A repeated n repeats its trials.
    with np.errstate(divide="ignore", invalid="ignore"):
        value, lower, upper = (np.log(np.maximum(part[distinct], 0)).T for part in curve)
        used = np.isfinite(value)
        x = used * (np.log(ns) - (used @ np.log(ns) / used.sum(axis=-1))[..., None])
        weights = x / np.sum(x**2, axis=-1, keepdims=True)
        slope = np.sum(weights * np.where(used, value, 0), axis=-1)
        margins = np.where(used & (x != 0), weights * (upper - lower) / 2, 0)
    margin = np.linalg.norm(margins, axis=-1)
    return Estimate(slope, slope - margin, slope + margin)
