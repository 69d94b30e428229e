"""Roots of increasing functions, for many equations at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, ratio, varying_like
from jaxcons.control import select
from jaxcons.tangents import linear_solve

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

    def tolerance(below: _Probe, above: _Probe) -> Array:
        return eps * jnp.maximum(jnp.abs(below.x), jnp.abs(above.x)) + floor

    def narrow(state: tuple[_Probe, _Probe, Array, Array]) -> tuple[_Probe, _Probe, Array, Array]:
        below, above, x, steps = state
        a = _Probe(x, function(x))
        b, c = select(a.value < 0, (above, below), (below, above))
        # An end's side is told by its place, not its value: XLA computes a value anew for each
        # use, and near the root may get either sign.
        below, above = select(a.value <= 0, a, below), select(a.value < 0, above, a)

        along, rise = (a.x - b.x) / (c.x - b.x), (a.value - b.value) / (c.value - b.value)
        smooth = (rise**2 < along) & ((1 - rise) ** 2 < 1 - along)
        first = a.value / (b.value - a.value) * c.value / (b.value - c.value)
        second = a.value / (c.value - a.value) * b.value / (c.value - b.value)
        share = jnp.where(smooth, first + second * (c.x - a.x) / (b.x - a.x), 0.5)
        margin = jnp.minimum(tolerance(below, above), (above.x - below.x) / 2)
        x = jnp.fmin(jnp.fmax(a.x + share * (b.x - a.x), below.x + margin), above.x - margin)
        return below, above, x, steps + 1

    def wide(state: tuple[_Probe, _Probe, Array, Array]) -> Array:
        below, above, _, steps = state
        return jnp.any(above.x - below.x > 2 * tolerance(below, above)) & (steps < _MAX_STEPS)

    below, above = _Probe(low, function(low)), _Probe(high, function(high))
    above = select(below.value >= 0, below, above)
    below = select(above.value <= 0, above, below)
    start = (below, above, (below.x + above.x) / 2, jnp.array(0))
    below, above, _, _ = lax.while_loop(
        wide, narrow, varying_like(start, below.value + above.value)
    )
    return below.x, above.x


def sign_change(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The upper end of `bracket`, with the derivative of the implicit function theorem."""

    def equation(x: Array) -> Array:
        value = function(x)
        return jnp.select(
            [(x <= low) & (value > 0), (x >= high) & (value < 0)], [x - low, x - high], value
        )

    return lax.custom_root(equation, low, lambda *_: bracket(function, low, high)[1], _entrywise)


def implicit_root(
    equation: Callable[[Array], Array], x: Array, solve: Callable[[Array], Array] | None = None
) -> Array:
    """x, which is known to be a root, with the derivatives of the implicit function theorem.

    `solve` inverts the equation's Jacobian, which must be symmetric. It is not needed if each
    entry is an equation of its own.
    """

    def tangent(linear: Callable[[Array], Array], y: Array) -> Array:
        return _entrywise(linear, y) if solve is None else linear_solve(linear, y, solve)

    return lax.custom_root(equation, lax.stop_gradient(x), lambda _, x: x, tangent)


def _entrywise(linear: Callable[[Array], Array], y: Array) -> Array:
    return ratio(y, linear(jnp.ones_like(y)))
