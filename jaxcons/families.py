"""Exponential families in canonical form: one observation y costs `A(η) − y η`."""

from abc import ABC, abstractmethod
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit

from jaxcons import noise
from jaxcons.arrays import Numeric
from jaxcons.pytree import Node

__all__ = ["Bernoulli", "Family", "Gaussian", "Poisson"]


class Family(Node, ABC):
    """The base of families, given by the log-partition function A. All methods act entrywise.

    >>> float(families.Poisson().mean(jnp.log(4.0)))
    4.0
    """

    #: The closed range of y, whose interior is the range of the mean.
    support: ClassVar[tuple[float, float]] = (-jnp.inf, jnp.inf)
    #: The least k with |A‴| ≤ k A″. It is 0 only if A is quadratic.
    concordance: ClassVar[float] = jnp.inf
    #: False if one observation is a whole row of y, as for the multinomial.
    entrywise: ClassVar[bool] = True
    #: Whether the noise has a scale, `sigma`, that the mean does not set.
    free_scale: ClassVar[bool] = False

    @property
    def canonical(self) -> bool:
        """Whether η is the natural parameter, so that the loss is `A(η) − y η`."""
        return True

    @property
    def admitted(self) -> str:
        """What `admits` asks, in words that follow "y must"."""
        low, high = self.support
        return f"lie in [{low:g}, {high:g}] for the {type(self).__name__} family"

    def admits(self, y: Numeric) -> Numeric:
        """A mask of the valid responses; a NumPy one for a NumPy y."""
        low, high = self.support
        return (y >= low) & (y <= high)

    @abstractmethod
    def log_partition(self, eta: Array) -> Array:
        """`A(η)`."""

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """`A′(η)`."""

    @abstractmethod
    def variance(self, eta: Array) -> Array:
        """`A″(η)`."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """The inverse of `mean`."""

    @abstractmethod
    def fenchel_young(self, eta: Array, y: Array, residual: Array | float) -> Array:
        """`A(η) + A*(m) − m η ≥ 0` at `m = y + residual`; infinite for m outside the support.

        With no residual it is half the deviance. It must not cancel large terms.
        """

    def loss(self, eta: Array, y: Array) -> Array:
        """The cost of one observation, `A(η) − y η`."""
        return self.log_partition(eta) - y * eta

    def residual(self, eta: Array, y: Array) -> Array:
        """The derivative of `loss` in η, `A′(η) − y`."""
        return self.mean(eta) - y

    def curvature(self, eta: Array, y: Array) -> Array:
        """The second derivative of `loss` in η, `A″(η)`."""
        return self.variance(eta)

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        """Draw y with the given mean. Only a family with a free scale uses `sigma`."""
        raise NotImplementedError(f"{type(self).__name__} defines no `sample`")

    def noise_model(self, mean: Array, sigma: Array) -> noise.Noise:
        """A tail bound that the draws of `sample` obey."""
        raise NotImplementedError(f"{type(self).__name__} defines no `noise_model`")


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
        return jax.nn.sigmoid(eta)

    def variance(self, eta: Array) -> Array:
        return self.mean(eta) * self.mean(-eta)

    def link(self, mean: Array) -> Array:
        return logit(mean)

    def residual(self, eta: Array, y: Array) -> Array:
        return (1 - y) * self.mean(eta) - y * self.mean(-eta)

    def fenchel_young(self, eta: Array, y: Array, residual: Array | float) -> Array:
        # The successes and the failures are each a Poisson term.
        common = jnp.log1p(jnp.exp(-jnp.abs(eta)))
        successes = _poisson_divergence(jnp.minimum(eta, 0) - common, y + residual)
        failures = _poisson_divergence(jnp.minimum(-eta, 0) - common, (1 - y) - residual)
        return successes + failures

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        return jax.random.bernoulli(key, mean).astype(mean.dtype)

    def noise_model(self, mean: Array, sigma: Array) -> noise.Noise:
        return noise.Bounded(1.0)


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
        return _poisson_divergence(eta, y + residual)

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        return jax.random.poisson(key, mean).astype(mean.dtype)

    def noise_model(self, mean: Array, sigma: Array) -> noise.Noise:
        return noise.SubExponential(variance=mean.max(), scale=1 / 3)


def _poisson_divergence(log_mean: Array, count: Array) -> Array:
    """`μ − m + m log(m/μ)`, written as `m (eᵗ − 1 − t)` where those terms would cancel."""
    t = log_mean - jnp.log(jnp.where(count > 0, count, 1))
    near = count * (jnp.expm1(t) - t)
    far = jnp.exp(log_mean) - count * (1 + t)
    return jnp.where(count < 0, jnp.inf, jnp.where((count > 0) & (t < 1), near, far))
