"""Gaussian samples with a known precision matrix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons import losses
from jaxcons.arrays import matmul, symmetrized
from jaxcons.inputs import float_dtype
from jaxcons.noise import Noise, SubExponential
from jaxcons.populations.base import Population, symmetric_matrix
from jaxcons.populations.designs import bartlett
from jaxcons.requirements import Requirement, enforce


class GaussianGraphical(Population):
    """Independent samples from `N(0, θ*⁻¹)`.

    The losses know the mean and penalize the diagonal, as the theorems need.

    >>> population = populations.GaussianGraphical([[2.0, -1.0], [-1.0, 2.0]])
    >>> population.sample(jax.random.key(0), 5).shape
    (5, 2)
    """

    def __init__(self, theta_star: Any) -> None:
        theta_star = symmetric_matrix(theta_star, "theta_star")
        least = np.linalg.eigvalsh(theta_star)[0]
        enforce(Requirement("the least eigenvalue of theta_star", "be positive", least, least > 0))
        self._assign(theta_star=theta_star)

    def sample(self, key: Array, n: int) -> Array:
        """`(n, d)` samples."""
        factor = jnp.linalg.cholesky(self._covariance())
        return matmul(jax.random.normal(key, (n, len(factor)), factor.dtype), factor.T)

    def expected_loss(self, key: Array, n: int) -> losses.GaussianGraphical:
        return losses.GaussianGraphical.from_covariance(
            self._covariance(), n, penalize_diagonal=True, assume_centered=True
        )

    def draw(self, key: Array, expected: losses.Loss) -> losses.GaussianGraphical:
        assert isinstance(expected, losses.GaussianGraphical)
        n, d, dtype = expected.n, len(expected.covariance), expected.covariance.dtype
        if n < d:
            rows = self.sample(key, n)
        else:
            # These d rows have the same Wishart law as n do.
            rows = matmul(bartlett(key, n, d, dtype), jnp.linalg.cholesky(expected.covariance).T)
        scatter = matmul(rows.T, rows) / n
        return expected._replace(covariance=symmetrized(scatter))

    def noise(self, expected: losses.Loss) -> Noise:
        # A product of two Gaussians is a difference of chi-squares (Laurent and Massart, 2000).
        largest = jnp.diagonal(self._covariance()).max()
        return SubExponential(variance=2 * largest**2, scale=2 * largest)

    def trial_size(self, expected: losses.Loss) -> int:
        return self.theta_star.size

    def _covariance(self) -> Array:
        inverse = jnp.linalg.inv(jnp.asarray(self.theta_star, float_dtype(self.theta_star)))
        return symmetrized(inverse)
