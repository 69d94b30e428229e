"""Predictors with known risks."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcons import losses
from jaxcons.arrays import Numeric
from jaxcons.families import Bernoulli
from jaxcons.inputs import as_numeric, float_dtype
from jaxcons.noise import Bounded, Noise
from jaxcons.populations.base import Population
from jaxcons.populations.glm import GLM
from jaxcons.populations.means import draw_mean
from jaxcons.requirements import Requirement, enforce


class PACBayes(Population):
    """Predictors that err independently, with these probabilities. θ* is the best of them.

    >>> print(populations.PACBayes([0.4, 0.1, 0.3]).theta_star)
    [0. 1. 0.]
    """

    risks: Numeric

    def __init__(self, risks: Any) -> None:
        risks = np.asarray(as_numeric(risks, "risks"))
        if risks.ndim != 1 or risks.size == 0:
            raise ValueError(f"risks must be a non-empty vector, not of shape {risks.shape}")
        enforce(Requirement("risks", "lie in [0, 1]", risks, (risks >= 0) & (risks <= 1)))
        best = np.arange(risks.size) == risks.argmin()
        self._assign(theta_star=best.astype(float_dtype(risks)), risks=risks)

    def expected_loss(self, key: Array, n: int) -> losses.PACBayes:
        return losses.PACBayes(self.risks[None])._replace(n=n)

    def draw(self, key: Array, expected: losses.Loss) -> losses.PACBayes:
        assert isinstance(expected, losses.PACBayes)
        return expected._replace(risks=draw_mean(Bernoulli(), key, expected.risks, expected.n))

    def noise(self, expected: losses.Loss) -> Noise:
        return Bounded(1.0)

    def trial_size(self, expected: losses.Loss) -> int:
        return self.risks.size


class GaussianPosterior(Population):
    """Labels from a logistic model with a fixed design, as in `populations.GLM`.

    L keeps falling along θ*, so θ* is a comparator for Theorem 1, and the excess loss can be
    negative.

    >>> expected = populations.GaussianPosterior([1.0]).expected_loss(jax.random.key(0), 10)
    >>> print(f"{expected(jnp.zeros(1)):.4f}")
    0.5000
    """

    logistic: GLM

    def __init__(self, theta_star: Any, design: Any = "rademacher") -> None:
        logistic = GLM(theta_star, Bernoulli(), design)
        if logistic.theta_star.ndim != 1:
            raise ValueError(
                f"theta_star must be a vector, not of shape {logistic.theta_star.shape}"
            )
        self._assign(theta_star=logistic.theta_star, logistic=logistic)

    def expected_loss(self, key: Array, n: int) -> losses.GaussianPosterior:
        model = self.logistic.expected_loss(key, n)
        return losses.GaussianPosterior(model.design.dense(), np.ones(n)).with_response(model.y)

    def draw(self, key: Array, expected: losses.Loss) -> losses.GaussianPosterior:
        assert isinstance(expected, losses.GaussianPosterior)
        return expected.with_response(jax.random.bernoulli(key, expected.positive))

    def noise(self, expected: losses.Loss) -> Noise:
        return Bounded(1.0)
