"""Roots of increasing functions, for many equations at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, ratio, varying_like
from jaxcons.control import select

_MAX_STEPS = 200


class _Probe(NamedTuple):
    x: Array
    value: Array


def bracket(function: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Narrow `[low, high]` to the last digits around the sign change of an increasing function.

    Each entry is an equation of its own. If the sign never changes, both ends go to the end
    that is nearer to a root. The method is Chandrupatla's: inverse quadratic interpolation
    where three points look smooth, and bisection where they do not, so jumps are allowed.
    """
    eps = machine_eps(low)
    floor = eps**2 * (high - low)

    def least_share(new: _Probe, other: _Probe) -> Array:
        tolerance = eps * jnp.maximum(jnp.abs(new.x), jnp.abs(other.x)) + floor
        return ratio(tolerance, jnp.abs(other.x - new.x), 1)

    def narrow(state: tuple[_Probe, _Probe, Array, Array]) -> tuple[_Probe, _Probe, Array, Array]:
        new, other, share, steps = state
        least = least_share(new, other)
        x = new.x + jnp.clip(share, least, 1 - least) * (other.x - new.x)
        a = _Probe(x, function(x))
        b, c = select((a.value < 0) == (new.value < 0), (other, new), (new, other))
        b = select(a.value == 0, a, b)

        along, rise = (a.x - b.x) / (c.x - b.x), (a.value - b.value) / (c.value - b.value)
        smooth = (rise**2 < along) & ((1 - rise) ** 2 < 1 - along)
        first = a.value / (b.value - a.value) * c.value / (b.value - c.value)
        second = a.value / (c.value - a.value) * b.value / (c.value - b.value)
        share = jnp.where(smooth, first + second * (c.x - a.x) / (b.x - a.x), 0.5)
        return *select(least < 0.5, (a, b), (new, other)), share, steps + 1

    below, above = _Probe(low, function(low)), _Probe(high, function(high))
    ends = select(above.value <= 0, above, below), select(below.value >= 0, below, above)
    ends = select(below.value >= 0, (below, below), ends)
    start = varying_like((*ends, jnp.full_like(low, 0.5), jnp.array(0)), below.value + above.value)
    new, other, _, _ = lax.while_loop(
        lambda state: jnp.any(least_share(*state[:2]) < 0.5) & (state[3] < _MAX_STEPS),
        narrow,
        start,
    )
    return jnp.minimum(new.x, other.x), jnp.maximum(new.x, other.x)


def sign_change(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The upper end of `bracket`, with the derivative of the implicit function theorem."""

    def equation(x: Array) -> Array:
        value = function(x)
        return jnp.select(
            [(x <= low) & (value > 0), (x >= high) & (value < 0)], [x - low, x - high], value
        )

    return lax.custom_root(
        equation,
        low,
        lambda *_: bracket(function, low, high)[1],
        lambda linear, y: ratio(y, linear(jnp.ones_like(y))),
    )
