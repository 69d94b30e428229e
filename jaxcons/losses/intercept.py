"""The intercept that is best for given slopes."""

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, varying_like
from jaxcons.families import Family

_MAX_STEPS = 100


def best_intercept(family: Family, eta: Array, y: Array, weights: Array) -> Array:
    """The b at which the fitted mean `Σ wᵢ A′(ηᵢ + b)` equals the observed mean.

    Newton's method runs on the link scale, where one step is exact for the Gaussian and the
    Poisson. It bisects whenever a step would leave the bracket.
    """
    counted = weights > 0
    target = family.link(inner(weights, y))
    eta = jnp.where(counted, eta, inner(weights, eta))
    guess = target - inner(weights, eta)
    if family.concordance == 0:
        # The second pass recovers the digits that a large mean took from the first.
        return guess - inner(weights, family.residual(eta + guess, y))

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        shift, low, high, _, steps = state
        fitted = family.link(inner(weights, family.mean(eta + shift)))
        low, high = jnp.where(fitted < target, shift, low), jnp.where(fitted < target, high, shift)
        slope = inner(weights, family.variance(eta + shift)) / family.variance(fitted)
        newton = shift + (target - fitted) / slope
        inside = (low <= newton) & (newton <= high)
        moved = jnp.where(inside, newton, (low + high) / 2)
        # Newton's method squares the error; bisection only halves it.
        error = jnp.where(inside, (moved - shift) ** 2, high - low)
        return moved, low, high, error, steps + 1

    def unsettled(state: tuple[Array, ...]) -> Array:
        shift, _, _, error, steps = state
        return (error > machine_eps(eta) * (1 + jnp.abs(shift))) & (steps < _MAX_STEPS)

    low, high = target - eta.max(), target - eta.min()
    start = varying_like((guess, low, high, high - low, jnp.array(0)), guess)
    return lax.while_loop(unsettled, refine, start)[0]
