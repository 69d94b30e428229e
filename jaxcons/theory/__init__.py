"""The rate of Assumption A, what Theorems 1 to 3 make of it, and certificates from data."""

from jaxcons.theory import growth
from jaxcons.theory.certificate import Certificate, certify
from jaxcons.theory.fitting import Fit, fit
from jaxcons.theory.rates import WeakGuaranteeWarning, deviation, rate
from jaxcons.theory.theorems import Bounds, bounds, fast_bounds, threshold

__all__ = [
    "Bounds",
    "Certificate",
    "Fit",
    "WeakGuaranteeWarning",
    "bounds",
    "certify",
    "deviation",
    "fast_bounds",
    "fit",
    "growth",
    "rate",
    "threshold",
]
