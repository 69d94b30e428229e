"""Matrices with independent entries, of which n are observed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons import losses
from jaxcons.arrays import Numeric
from jaxcons.families import Family
from jaxcons.inputs import as_matrix, float_dtype
from jaxcons.margins import Sides
from jaxcons.noise import Bounded, Noise, Sampled
from jaxcons.populations.base import Population, noise_scale
from jaxcons.populations.errors import can_draw, with_errors
from jaxcons.requirements import enforce, finite, probability


class ExponentialPCA(Population):
    """Independent `Yᵢⱼ` from the family with mean `A′(θ*ᵢⱼ)`, at n entries chosen at random.

    In the paper n is the size of the matrix. `sigma` and `noise` are as for `populations.GLM`.

    >>> expected = populations.ExponentialPCA(jnp.eye(2)).expected_loss(jax.random.key(0), 4)
    >>> float(expected(jnp.eye(2)))
    -0.25
    """

    family: Family
    sigma: Numeric

    def __init__(
        self,
        theta_star: Any,
        family: Family | None = None,
        sigma: Any = 1.0,
        *,
        noise: Any = "gaussian",
    ) -> None:
        theta_star = as_matrix(theta_star, "theta_star", "(rows, columns)")
        enforce(finite("theta_star", theta_star))
        family = with_errors(family, noise)
        self._assign(theta_star=theta_star, family=family, sigma=noise_scale(sigma, family))

    def expected_loss(self, key: Array, n: int) -> losses.ExponentialPCA:
        means = self.family.mean(jnp.asarray(self.theta_star, float_dtype(self.theta_star)))
        return losses.ExponentialPCA(means, self.family, weights=_mask(key, n, means.shape))

    def draw(self, key: Array, expected: losses.Loss) -> losses.ExponentialPCA:
        assert isinstance(expected, losses.ExponentialPCA)
        sigma = jnp.asarray(self.sigma, expected.y.dtype)
        return expected._replace(y=self.family.sample(key, expected.y, sigma))

    def noise(self, expected: losses.Loss) -> Noise:
        assert isinstance(expected, losses.ExponentialPCA)
        y, law = expected.y, self.family.noise_model(expected.y, jnp.asarray(self.sigma))

        def as_one_sample(key: Array, shape: tuple[int, int]) -> Array:
            """Errors are drawn with a row per entry, but to a rate the matrix is one sample."""
            errors = self.family.sample(key, jnp.zeros_like(y), jnp.asarray(self.sigma, y.dtype))
            return expected.entries.put(errors).reshape(shape)

        return Sampled(as_one_sample) if can_draw(law) and not law.has_tail else law


class MaxMargin(Population):
    """Independent signs with `P(Yᵢⱼ = 1) = probabilitiesᵢⱼ`, at n entries chosen at random.

    θ* minimizes the expected loss: it is `sign(2P − 1)` for the hinge and the ramp, the log odds
    for the logistic, and for your own margin the best of a grid from −10 to 10.

    >>> print(populations.MaxMargin([[0.9, 0.2]]).theta_star)
    [[ 1. -1.]]
    """

    complete: losses.MaxMargin  #: The expected loss of every entry.

    def __init__(
        self,
        probabilities: Any,
        margin: str | Callable[[Array], Array] = "hinge",
        *,
        lipschitz: Any = None,
    ) -> None:
        P = as_matrix(probabilities, "probabilities", "(rows, columns)")
        enforce(probability("probabilities", P))
        loss = losses.MaxMargin(np.ones(P.shape, float_dtype(P)), margin, lipschitz=lipschitz)
        loss = loss.with_response(2 * P - 1)
        self._assign(theta_star=loss.entries.put(loss.margin.best(loss.sides)), complete=loss)

    def expected_loss(self, key: Array, n: int) -> losses.MaxMargin:
        observed = _mask(key, n, self.theta_star.shape).ravel()
        return self.complete._replace(weights=jnp.asarray(observed / n, self.theta_star.dtype))

    def draw(self, key: Array, expected: losses.Loss) -> losses.MaxMargin:
        assert isinstance(expected, losses.MaxMargin)
        up = jax.random.bernoulli(key, expected.sides.up).astype(expected.weights.dtype)
        return expected._replace(sides=Sides(up, 1 - up))

    def noise(self, expected: losses.Loss) -> Noise:
        return Bounded(2.0)


def _mask(key: Array, n: int, shape: tuple[int, ...]) -> Array:
    size = shape[0] * shape[1]
    if n > size:
        raise ValueError(
            f"n counts the observed entries, so it can be at most {size}, not {n}; "
            "to let the matrix grow, give `sweep` a function from n to a population"
        )
    return jax.random.permutation(key, size).reshape(shape) < n
