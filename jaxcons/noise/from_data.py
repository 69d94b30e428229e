"""Noise whose variances are read from the responses."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import Numeric, matmul, root
from jaxcons.noise.base import Noise, Reduced
from jaxcons.noise.gaussian import Gaussian
from jaxcons.noise.maps import NoiseMap
from jaxcons.noise.tails import SubExponential
from jaxcons.requirements import NoGuarantee, Requirement, enforce, finite


class Bootstrap(Noise):
    """The multiplier bootstrap: each sample's residuals, times a standard normal number.

    It allows unequal variances, overdispersion and correlated tasks. **It is only asymptotic**,
    and can be far too small for few samples or rare events.

    >>> loss = losses.ExponentialFamily(jnp.tile(jnp.array([0.0, 2.0]), 50), families.Poisson())
    >>> print(f"{jc.rate(loss, reg.L1(), noise.Bootstrap()):.1f}")
    0.2
    """

    finite_sample = False

    @property
    def assumption(self) -> str:
        return "independent between samples, which are many enough for a normal approximation"

    def reduce(self, source: NoiseMap, delta: Array) -> Reduced:
        if source.observed is None or len(source.observed) < 2:
            raise NoGuarantee(
                "the bootstrap needs several samples of each response, which this loss does not "
                "keep; say what the noise is, as with noise.SubExponential(variance, scale)"
            )
        return _bootstrap(source, delta)


@jax.jit
def _bootstrap(source: NoiseMap, delta: Array) -> Reduced:
    assert source.observed is not None
    residuals = source.observed - matmul(source.gram.weights, source.observed)
    if residuals.shape[1] == 1 and (smaller := source.compressed(residuals[:, 0])):
        return Reduced(Gaussian(1.0), smaller, delta)
    return Reduced(_Multipliers(residuals), source, delta)


class _Multipliers(Noise):
    residuals: Array

    def __post_init__(self) -> None:
        pass

    def requirements(self) -> Iterator[Requirement]:
        yield finite("the residuals", self.residuals)

    def sample(self, key: Array, shape: tuple[int, int], dtype: Any) -> Array:
        return jax.random.normal(key, (shape[0], 1), dtype) * self.residuals


class EmpiricalBernstein(Noise):
    """`Bounded` statistics of an `ExponentialFamily`, with a proved bound on their variance.

    Half of δ gives `σ ≤ s + width √(2 log(2/δ) / (n − 1))` for the largest sample standard
    deviation s (Maurer and Pontil, 2009), and half Bernstein's bound. It pays for rare events.

    >>> loss = losses.ExponentialFamily(jnp.arange(10_000) < 50, families.Bernoulli())
    >>> bool(jc.rate(loss, reg.L1(), noise.EmpiricalBernstein(1)) < jc.rate(loss, reg.L1()) / 4)
    True
    """

    width: Numeric | float

    @property
    def assumption(self) -> str:
        return f"independent between samples, all within one interval of width {self.width:.4g}"

    def reduce(self, source: NoiseMap, delta: Array) -> Reduced:
        samples, weights = source.observed, source.gram.weights
        if samples is None or source.units is not None or len(samples) < 2:
            raise NoGuarantee("EmpiricalBernstein needs the samples of an ExponentialFamily")
        ranges = jnp.ptp(samples, axis=0)
        requirements = (
            Requirement("for this noise, weights", "be equal", weights, weights == weights[0]),
            Requirement("the range of statistic", "be within width", ranges, ranges <= self.width),
        )
        enforce(*requirements)
        slack = self.width * jnp.sqrt(2 * jnp.log(2 / delta) / (len(samples) - 1))
        sigma = root(jnp.var(samples, axis=0, ddof=1).max()) + slack
        sigma = jnp.where(requirements[0].holds.all() & requirements[1].holds.all(), sigma, jnp.nan)
        return Reduced(SubExponential(sigma**2, self.width / 3), source, delta / 2)
