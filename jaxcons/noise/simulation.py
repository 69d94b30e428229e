"""A level for the dual norm of W, from draws of a noise whose law is known."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import is_traced
from jaxcons.noise.base import Noise
from jaxcons.noise.maps import NoiseMap
from jaxcons.requirements import NoGuarantee, Requirement, as_count, enforce
from jaxcons.scales import Scale

_EXCEEDANCES = 400  # With so many draws beyond the quantile, the level is a few percent above it.
_MOST_DRAWS, _USUAL_DELTA = 10**7, 0.05
_LOG_RISK = 5.0  # The level is below the true quantile with probability at most exp(−5).
_ENTRIES_AT_ONCE = 2**20


def draws_for(delta: Array | float, exceedances: int) -> int:
    """How many draws leave so many beyond the `1 − δ` quantile."""
    needed = math.ceil(exceedances / (_USUAL_DELTA if is_traced(delta) else float(delta)))
    if needed > _MOST_DRAWS:
        raise NoGuarantee(f"simulating so small a δ would take {needed:,} draws; raise delta")
    return needed


def count_draws(draws: int | None, delta: Array, *, rough: bool = False) -> int:
    """How many draws to make. A `rough` level is only an estimate, and needs fewer."""
    draws = draws_for(delta, _EXCEEDANCES // (4 if rough else 1)) if draws is None else draws
    draws = as_count(draws, "draws", 1)
    enough = draws * delta >= 3 * _LOG_RISK
    enforce(Requirement("draws", f"be at least {3 * _LOG_RISK:g} / delta", draws, enough))
    return draws


def simulated_level(
    source: NoiseMap,
    scale: Scale,
    params: Array,
    noise: Noise,
    delta: Array,
    key: Array,
    draws: int,
    *,
    rough: bool = False,
) -> Array:
    """An upper confidence bound on the `1 − δ` quantile, or if `rough` an estimate of it."""
    source, unit = noise.for_sampling(source, params).normalized()
    shape = source.noise_shape(params)

    def statistic(key: Array) -> Array:
        return scale.dual(source(noise.sample(key, shape, params.dtype)).reshape(params.shape))

    values = draw_many(statistic, key, draws, math.prod(shape) + params.size)
    return unit * upper_quantile(values, delta, 0.0 if rough else _LOG_RISK)


def draw_many(statistic: Callable[[Array], Array], key: Array, draws: int, size: int) -> Array:
    """At least so many values of the statistic, in equal batches. One takes `size` numbers."""
    batches = min(draws, -(-draws * size // _ENTRIES_AT_ONCE))
    keys = jax.random.split(key, (batches, -(-draws // batches)))
    return lax.map(jax.checkpoint(jax.vmap(statistic)), keys).ravel()


def upper_quantile(values: Array, delta: Array, log_risk: float = 0.0) -> Array:
    """The r-th largest of m values, which a new one exceeds with probability `r / (m + 1) ≤ δ`.

    By Chernoff's bound it is below the `1 − δ` quantile with probability at most `exp(−log_risk)`.
    """
    beyond = lax.stop_gradient(len(values) * delta)
    rank = jnp.floor(beyond - jnp.sqrt(2 * log_risk * beyond)).astype(int)
    level = jnp.where(rank >= 1, jnp.sort(values)[len(values) - rank], jnp.inf)
    return jnp.where(jnp.isnan(values).any(), jnp.nan, level)
