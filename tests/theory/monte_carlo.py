"""Binomial tests of how often a bound fails. A true claim fails one with probability 1e-6."""

import numpy as np
from scipy import stats


def covers(missed, delta):
    """Whether so many misses are compatible with a probability of at most δ."""
    return np.sum(missed) <= stats.binom.isf(1e-6, len(missed), delta)
