"""Exponential families: what one observation y costs, given its linear predictor η."""

from jaxcons.families.base import Family
from jaxcons.families.classical import Bernoulli, Gaussian, Poisson
from jaxcons.families.gamma import Gamma
from jaxcons.families.multinomial import Multinomial

__all__ = ["Bernoulli", "Family", "Gamma", "Gaussian", "Multinomial", "Poisson"]
