"""What is assumed of the noise `e = t − E t`. A rate is only as true as its noise model."""

from jaxcons.noise.base import Noise
from jaxcons.noise.dependent import Martingale, Mixing
from jaxcons.noise.from_data import Bootstrap, EmpiricalBernstein
from jaxcons.noise.gaussian import Gaussian
from jaxcons.noise.sampled import Sampled
from jaxcons.noise.tails import Bounded, FiniteVariance, SubExponential, SubGaussian

__all__ = [
    "Bootstrap",
    "Bounded",
    "EmpiricalBernstein",
    "FiniteVariance",
    "Gaussian",
    "Martingale",
    "Mixing",
    "Noise",
    "Sampled",
    "SubExponential",
    "SubGaussian",
]
