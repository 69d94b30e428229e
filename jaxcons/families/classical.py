"""The families of least squares, logistic and log-linear regression."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit

from jaxcons import noise
from jaxcons.control import across_lanes
from jaxcons.families.base import Family, poisson_divergence
from jaxcons.requirements import expect


class Gaussian(Family):
    """`A(η) = η²/2`: least squares, less the constant `y²/2`.

    >>> float(families.Gaussian().log_partition(jnp.array(3.0)))
    4.5
    """

    concordance = 0.0
    free_scale = True

    def log_partition(self, eta: Array) -> Array:
        return eta**2 / 2

    def mean(self, eta: Array) -> Array:
        return eta

    def variance(self, eta: Array) -> Array:
        return jnp.ones_like(eta)

    def link(self, mean: Array) -> Array:
        return mean

    def fenchel_young(self, eta: Array, y: Array, residual: Array | float) -> Array:
        return ((eta - y) - residual) ** 2 / 2

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        return mean + sigma * jax.random.normal(key, mean.shape, mean.dtype)

    def noise_model(self, mean: Array, sigma: Array) -> noise.Noise:
        return noise.SubGaussian(sigma)


class Bernoulli(Family):
    """`A(η) = log(1 + exp η)`: logistic regression. y is 0, 1 or a proportion between them.

    >>> float(families.Bernoulli().variance(jnp.array(0.0)))
    0.25
    """

    support = (0.0, 1.0)
    concordance = 1.0

    def log_partition(self, eta: Array) -> Array:
        return jax.nn.softplus(eta)

    def mean(self, eta: Array) -> Array:
        return _chances(eta)[0]

    def variance(self, eta: Array) -> Array:
        success, failure = _chances(eta)
        return success * failure

    def link(self, mean: Array) -> Array:
        return logit(mean)

    def residual(self, eta: Array, y: Array) -> Array:
        success, failure = _chances(eta)
        return (1 - y) * success - y * failure

    def fenchel_young(self, eta: Array, y: Array, residual: Array | float) -> Array:
        # The successes and the failures are each a Poisson term.
        common = jnp.log1p(jnp.exp(-jnp.abs(eta)))
        successes = poisson_divergence(jnp.minimum(eta, 0) - common, y + residual)
        failures = poisson_divergence(jnp.minimum(-eta, 0) - common, (1 - y) - residual)
        return successes + failures

    @jax.jit
    def half_deviance(self, eta: Array, y: Array) -> Array:
        # For 0 and 1 it is the loss, at a quarter of the logarithms.
        return lax.cond(
            across_lanes(jnp.any(y * (1 - y) != 0)),
            lambda: self.fenchel_young(eta, y, 0.0),
            lambda: jax.nn.softplus((1 - 2 * y) * eta),
        )

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        return jax.random.bernoulli(key, mean).astype(mean.dtype)

    def noise_model(self, mean: Array, sigma: Array) -> noise.Noise:
        return noise.Bounded(1.0)


def _chances(eta: Array) -> tuple[Array, Array]:
    """The sigmoids of η and of −η, from one exponential."""
    likely = eta >= 0
    odds = jnp.exp(jnp.where(likely, -eta, eta))
    larger = 1 / (1 + odds)
    return jnp.where(likely, larger, odds * larger), jnp.where(likely, odds * larger, larger)


class Poisson(Family):
    """`A(η) = exp η`: log-linear regression. y is a count or a rate, never negative.

    >>> float(families.Poisson().link(jnp.array(1.0)))
    0.0
    """

    support = (0.0, jnp.inf)
    concordance = 1.0

    def log_partition(self, eta: Array) -> Array:
        return jnp.exp(eta)

    mean = variance = log_partition

    def link(self, mean: Array) -> Array:
        return jnp.log(mean)

    def fenchel_young(self, eta: Array, y: Array, residual: Array | float) -> Array:
        return poisson_divergence(eta, y + residual)

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        def from_event_times() -> Array:
            # Given the time of a Poisson process's m-th event, the earlier ones are uniform
            # before it. The chance that this one comes before the mean is below 1e-20.
            late, early = jax.random.split(key)
            m = jnp.ceil(mean + 10 * jnp.sqrt(mean) + 40)
            share = jnp.minimum(mean / jax.random.gamma(late, m, dtype=mean.dtype), 1)
            return jax.random.binomial(early, m - 1, share, dtype=mean.dtype)

        # JAX's own sampler works in float32, and its variance is 20% off at a mean of 1e7.
        return lax.cond(
            mean.max() > 1e5,
            from_event_times,
            lambda: jax.random.poisson(key, mean).astype(mean.dtype),
        )

    def noise_model(self, mean: Array, sigma: Array) -> noise.Noise:
        return noise.SubExponential(variance=mean.max(), scale=1 / 3)


def as_family(family: Any) -> Family:
    """The family that was given, or the Gaussian."""
    family = Gaussian() if family is None else family
    expect(family, Family, "family", "families.Poisson()")
    return family
