"""The rate of Assumption A, and what Theorems 1 to 3 make of it."""

from jaxcons.theory.rates import deviation, rate
from jaxcons.theory.theorems import Bounds, bounds, threshold

__all__ = ["Bounds", "bounds", "deviation", "rate", "threshold"]
