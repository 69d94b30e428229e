"""Least squares with errors that are not Gaussian: `y = mean + σ e`, where e has variance 1.

Each law is the Gaussian family with another sampler, and a tail bound that is true of it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric
from jaxcons.families import Family, Gaussian
from jaxcons.inputs import as_scalar
from jaxcons.noise import Bounded, FiniteVariance, Mixing, Noise, Sampled
from jaxcons.pytree import static
from jaxcons.requirements import NoGuarantee, Requirement, as_count, enforce


class Uniform(Gaussian):
    """Independent errors, uniform on `±√3`."""

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        return mean + sigma * math.sqrt(3) * jax.random.uniform(key, mean.shape, mean.dtype, -1, 1)

    def noise_model(self, mean: Array, sigma: Array) -> Noise:
        return Bounded(2 * math.sqrt(3) * sigma)


class StudentT(Gaussian):
    """Independent errors of Student's t with `df > 2` degrees of freedom, scaled to variance 1.

    >>> population = populations.GLM([1.0], noise=populations.StudentT(5))
    >>> population.noise(population.expected_loss(jax.random.key(0), n=10))
    FiniteVariance(sigma=1.0)
    """

    df: Numeric | float = 3.0

    def __post_init__(self) -> None:
        df = as_scalar(self.df, "df")
        enforce(Requirement("df", "be finite and above 2", df, (df > 2) & (df < np.inf)))
        self._assign(df=df)

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        return mean + sigma * student_t(key, self.df, mean.shape, mean.dtype)

    def noise_model(self, mean: Array, sigma: Array) -> Noise:
        return FiniteVariance(sigma)


class Runs(Gaussian):
    """Dependent errors of ±1: each run of `length` consecutive samples shares one sign.

    >>> population = populations.GLM([1.0], noise=populations.Runs(10))
    >>> population.noise(population.expected_loss(jax.random.key(0), n=10))
    Mixing(width=2.0, block=10.0, beta=0.0)
    """

    length: int = static(default=5)

    def __post_init__(self) -> None:
        self._assign(length=as_count(self.length, "length", 1))

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        runs = -(-len(mean) // self.length)
        signs = jax.random.rademacher(key, (runs, *mean.shape[1:]), mean.dtype)
        return mean + sigma * jnp.repeat(signs, self.length, axis=0)[: len(mean)]

    def noise_model(self, mean: Array, sigma: Array) -> Noise:
        return Mixing(2 * sigma, self.length, 0.0)


class _OwnErrors(Gaussian):
    """Errors that a noise model draws itself, on its own scale."""

    law: Noise

    free_scale = False

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        shape = (len(mean), mean.size // len(mean))
        return mean + self.law.sample(key, shape, mean.dtype).reshape(mean.shape)

    def noise_model(self, mean: Array, sigma: Array) -> Noise:
        return self.law


NOISES: dict[str, Gaussian] = {
    "gaussian": Gaussian(),
    "bounded": Uniform(),
    "student-t": StudentT(),
    "dependent": Runs(),
}


def with_errors(family: Family | None, noise: Any) -> Family:
    """The family that draws a population's responses, given its `family` and its `noise`."""
    if isinstance(noise, str):
        if noise not in NOISES:
            raise ValueError(f"noise must be one of {list(NOISES)} or a sampler, not {noise!r}")
        noise = NOISES[noise]
    if noise is None or type(noise) is Gaussian:
        return Gaussian() if family is None else family
    if family is not None and type(family) is not Gaussian:
        raise ValueError(f"noise must be left out, since {family!r} has a law of its own")
    if isinstance(noise, Gaussian):
        return noise
    law = noise if isinstance(noise, Noise) else Sampled(noise)
    if not can_draw(law):
        raise ValueError(
            f"{law!r} cannot draw errors; give one of {list(NOISES)}, or a function "
            "(key, shape) -> errors. To have the rate assume it, pass it to `sweep`"
        )
    return _OwnErrors(law)


def can_draw(law: Noise) -> bool:
    """Whether a noise model knows its law, and not only a bound on it."""
    if not isinstance(law, Sampled):
        try:
            jax.eval_shape(lambda: law.sample(jax.random.key(0), (2, 1), float))
        except NoGuarantee:
            return False
    return True


def student_t(key: Array, df: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    """Student's t, scaled to variance 1, by Bailey's polar method, which rejects no draws."""
    radius, angle = jax.random.split(key)
    df = jnp.asarray(df, dtype)
    squares = (df - 2) * jnp.expm1(2 * jax.random.exponential(radius, shape, dtype) / df)
    return jnp.sqrt(squares) * jnp.cos(jax.random.uniform(angle, shape, dtype, 0, jnp.pi))
