"""Samples from an exponential family with a known θ*."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons import losses
from jaxcons.families import Family, Gaussian
from jaxcons.inputs import as_numeric, float_dtype
from jaxcons.noise import Noise
from jaxcons.noise.maps import equal_weights
from jaxcons.noise.sampled import require_key
from jaxcons.populations.base import Population
from jaxcons.populations.errors import can_draw, with_errors
from jaxcons.populations.means import draw_mean, has_law_of_mean
from jaxcons.pytree import Versioned, as_pytree
from jaxcons.requirements import enforce, expect, finite


class ExponentialFamily(Population):
    """Independent statistics `tᵢ` with mean `∇A(θ*)`.

    Args:
        theta_star: the true natural parameters, of any shape, in the dtype of the trials.
        log_partition: A, as for `losses.ExponentialFamily`.
        sampler: a JAX function `(key, n) -> statistics`, a row per sample, drawn at θ*.
        noise: a tail bound that each entry of `t − E t` obeys. A `Family` has its own sampler
            and noise, but a sampler of yours needs a noise of yours. For the Gaussian family it
            may instead be a law for the errors, as for `populations.GLM`.

    >>> population = populations.ExponentialFamily([0.0, 0.0], families.Bernoulli())
    >>> print(population.expected_loss(jax.random.key(0), n=10).mean)
    [0.5 0.5]
    """

    log_partition: Family | Callable[[Array], Array]
    sampler: Callable[[Array, int], Array] | None
    tails: Noise | None

    def __init__(
        self, theta_star: Any, log_partition: Any, sampler: Any = None, noise: Any = None
    ) -> None:
        theta_star = as_numeric(theta_star, "theta_star")
        if theta_star.size == 0:
            raise ValueError(f"theta_star must not be empty, but has shape {theta_star.shape}")
        enforce(finite("theta_star", theta_star))
        if not isinstance(log_partition, Family):
            log_partition = as_pytree(
                log_partition, "log_partition, unless it is a Family instance,"
            )
            if sampler is None:
                raise ValueError("a log_partition that is not a Family needs a sampler and a noise")
        is_bound = isinstance(noise, Noise) and not (
            type(log_partition) is Gaussian and can_draw(noise)
        )
        if sampler is None and not is_bound:
            log_partition, noise = with_errors(log_partition, noise), None
        if sampler is not None or noise is not None:
            expect(noise, Noise, "the noise of the sampler", "noise.SubGaussian(1.0)")
        if inspect.isfunction(sampler):
            sampler = Versioned(sampler)  # The variables that it reads may have changed.
        self._assign(
            theta_star=theta_star,
            log_partition=log_partition,
            sampler=None if sampler is None else as_pytree(sampler, "sampler"),
            tails=noise,
        )

    def expected_loss(self, key: Array, n: int) -> losses.ExponentialFamily:
        theta_star, A = (
            jnp.asarray(self.theta_star, float_dtype(self.theta_star)),
            self.log_partition,
        )
        if isinstance(A, Family):
            mean, init = A.mean(theta_star), None
        else:
            value_and_mean = jax.value_and_grad(lambda theta: jnp.sum(A(theta)))
            value, mean = value_and_mean(theta_star)
            enforce(finite("log_partition(theta_star)", value))
            # Fits start from zero if it is in the domain. No other point is known to be.
            at_zero = value_and_mean(jnp.zeros_like(theta_star))
            init = jnp.where(jnp.isfinite(at_zero[0] + at_zero[1].sum()), 0, theta_star)
        enforce(finite("the mean at theta_star", mean))
        loss = losses.ExponentialFamily(mean[None], A, init=init, keep_samples=False)
        return loss._replace(weights=equal_weights(n, mean.dtype))

    def draw(self, key: Array, expected: losses.Loss) -> losses.ExponentialFamily:
        assert isinstance(expected, losses.ExponentialFamily)
        n, mean = len(expected.weights), expected.mean
        if self.sampler is None:
            assert isinstance(self.log_partition, Family)
            return expected.with_mean(draw_mean(self.log_partition, key, mean, n))
        statistics = jnp.asarray(self.sampler(key, n), mean.dtype)
        if statistics.shape != (n, *mean.shape):
            raise ValueError(
                f"sampler(key, {n}) must have shape {(n, *mean.shape)}, not {statistics.shape}"
            )
        require_key(self.sampler, key, n, "sampler")
        return expected.with_mean(statistics.mean(axis=0))

    def noise(self, expected: losses.Loss) -> Noise:
        if self.tails is not None:
            return self.tails
        assert isinstance(expected, losses.ExponentialFamily)
        assert isinstance(self.log_partition, Family)
        return self.log_partition.noise_model(expected.mean, jnp.ones(()))

    def trial_size(self, expected: losses.Loss) -> int:
        assert isinstance(expected, losses.ExponentialFamily)
        direct = self.sampler is None and has_law_of_mean(self.log_partition)
        return expected.mean.size * (1 if direct else len(expected.weights))
