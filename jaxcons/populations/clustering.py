"""Mixtures with known clusters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons import losses
from jaxcons.arrays import Numeric
from jaxcons.families import Family
from jaxcons.inputs import as_matrix, float_dtype
from jaxcons.noise import Bounded, Noise
from jaxcons.populations.base import Population, noise_scale
from jaxcons.populations.errors import with_errors
from jaxcons.pytree import static
from jaxcons.requirements import as_count, enforce, finite, sample_weights


class Clustering(Population):
    """A mixture in which cluster j has the family's law with mean `A′(θ*ⱼ)`.

    L has no closed form, so a sweep draws from a fixed pool of the mixture's samples, for which
    it is exact. θ* is a comparator for Theorem 1. It need not minimize L, so the excess loss can
    be negative, and the error means little, since clusters can swap places.

    Args:
        theta_star: a row per cluster. Rows of zeros are added up to `max_clusters`.
        family: `Gaussian()` by default.
        max_clusters: that of the losses; by default the number of clusters.
        proportions: of the clusters; equal by default.
        sigma: as for `populations.GLM`.
        noise: as for `populations.GLM`. Trials draw independently from the pool, whatever it is.
        pool: the number of samples in the pool.

    >>> X, labels = populations.Clustering([[9.0], [-9.0]]).sample(jax.random.key(0), 10)
    >>> bool(jnp.all((X[:, 0] < 0) == labels))
    True
    """

    family: Family
    proportions: Array
    sigma: Numeric
    pool: int = static()

    def __init__(
        self,
        theta_star: Any,
        family: Family | None = None,
        max_clusters: int | None = None,
        *,
        proportions: Any = None,
        sigma: Any = 1.0,
        noise: Any = "gaussian",
        pool: int = 10_000,
    ) -> None:
        theta_star = as_matrix(theta_star, "theta_star", "(clusters, features)")
        enforce(finite("theta_star", theta_star))
        family, count = with_errors(family, noise), len(theta_star)
        rows = as_count(count if max_clusters is None else max_clusters, "max_clusters", count)
        self._assign(
            theta_star=np.pad(theta_star, ((0, rows - count), (0, 0))),
            family=family,
            proportions=jnp.asarray(
                sample_weights(proportions, count, "proportions"), float_dtype(theta_star)
            ),
            sigma=noise_scale(sigma, family),
            pool=as_count(pool, "pool", 1),
        )

    def sample(self, key: Array, n: int) -> tuple[Array, Array]:
        """`(n, p)` samples of the mixture, and the cluster of each."""
        dtype, (which, where) = self.proportions.dtype, jax.random.split(key)
        labels = jax.random.choice(which, len(self.proportions), (n,), p=self.proportions)
        means = self.family.mean(jnp.asarray(self.theta_star, dtype))[labels]
        return self.family.sample(where, means, jnp.asarray(self.sigma, dtype)), labels

    def expected_loss(self, key: Array, n: int) -> losses.Clustering:
        pool = self.sample(key, self.pool)[0]
        return losses.Clustering(pool, self.family, len(self.theta_star))._replace(n=n)

    def draw(self, key: Array, expected: losses.Loss) -> losses.Clustering:
        assert isinstance(expected, losses.Clustering)
        X = jax.random.choice(key, expected.X, (expected.n,))
        return losses.Clustering(X, self.family, expected.max_clusters)

    def noise(self, expected: losses.Loss) -> Noise:
        assert isinstance(expected, losses.Clustering)
        return Bounded(jnp.ptp(expected.X, axis=0).max())
