"""The mean of n draws from a family, at a cost that does not grow with n where its law is known."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, ratio, varying_like
from jaxcons.families import Bernoulli, Family, Gamma, Gaussian, Multinomial, Poisson


def draw_mean(family: Family, key: Array, mean: Array, n: int) -> Array:
    """The mean of n independent draws of `family.sample`, with a σ of 1."""
    if has_law_of_mean(family):
        return _LAWS[type(family)](family, key, mean, n)
    means = jnp.broadcast_to(mean, (n, *mean.shape))
    return family.sample(key, means, jnp.ones((), mean.dtype)).mean(axis=0)


def has_law_of_mean(family: Any) -> bool:
    """Whether `draw_mean` does without the n draws. A subclass may have another sampler."""
    return type(family) in _LAWS


def multinomial(key: Array, n: int, probabilities: Array) -> Array:
    """Counts that sum to n, by halving the classes: `log₂(classes)` binomial draws in turn."""
    depth = (len(probabilities) - 1).bit_length()
    masses = jnp.pad(probabilities, (0, 2**depth - len(probabilities)))
    # Every level is as wide as the last, so that one compiled draw serves them all.
    halves = [masses.reshape(2**level, 2, -1).sum(axis=2) for level in range(depth)]
    shares = [
        jnp.pad(ratio(h[:, 0], h.sum(axis=1)), (0, len(masses) // 2 - len(h))) for h in halves
    ]

    def split(counts: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
        parents = counts[: len(counts) // 2]
        left = _binomial(level[0], n, parents, level[1])
        return jnp.stack([left, parents - left], axis=1).ravel(), None

    total = varying_like(jnp.zeros_like(masses).at[0].set(n), jax.random.key_data(key))
    levels = jax.random.split(key, depth), jnp.stack(shares)
    return lax.scan(split, total, levels)[0][: len(probabilities)]


def _binomial(key: Array, n: int, count: Array | int, probabilities: Array) -> Array:
    if n * machine_eps(probabilities) > 2:
        raise ValueError(f"{probabilities.dtype} cannot count to n = {n}; use float64")
    # JAX's sampler multiplies rounded logarithms by the count, so that in float32 its variance is
    # 3% low at 1.6e7. At 1e6 no such loss shows, and binomials add.
    dtype, pieces = probabilities.dtype, math.ceil(8 * n * machine_eps(probabilities))
    whole, left = jnp.divmod(jnp.asarray(count, dtype)[..., None], pieces)
    counts = whole + (jnp.arange(pieces) < left)
    return jax.random.binomial(key, counts, probabilities[..., None], dtype=dtype).sum(axis=-1)


def _with_less_spread(family: Family, key: Array, mean: Array, n: int) -> Array:
    return family.sample(key, mean, jnp.asarray(n**-0.5, mean.dtype))


_LAWS: dict[type, Callable[[Family, Array, Array, int], Array]] = {
    Gaussian: _with_less_spread,
    Gamma: _with_less_spread,
    Bernoulli: lambda _, key, mean, n: jnp.minimum(_binomial(key, n, n, mean) / n, 1),
    Poisson: lambda family, key, mean, n: family.sample(key, n * mean, jnp.ones(())) / n,
    Multinomial: lambda _, key, mean, n: jnp.minimum(multinomial(key, n, mean) / n, 1),
}
