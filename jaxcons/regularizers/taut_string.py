"""The prox of total variation along a chain, exactly and in vector operations.

The running sums of the result are the shortest path, a taut string, through a tube of radius
`step` around the running sums of v. Where the straight line between two points of the string
leaves the tube furthest, the string touches the tube. So each pass finds, in every segment at
once, the furthest point above and the furthest below, and cuts there. Some tens of passes
usually finish; the worst case is one pass per jump.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, varying_like


def taut_string(v: Array, step: Array) -> Array:
    """`argmin_θ ‖θ − v‖₂² / 2 + step Σⱼ |θⱼ₊₁ − θⱼ|`."""
    fixed = lax.stop_gradient((v, step))
    start = varying_like((jnp.zeros(len(v), v.dtype), jnp.array(True)), fixed[0] * fixed[1])
    falls = lax.while_loop(lambda s: s[1], lambda s: _cut(*fixed, s[0]), start)[0]
    return jnp.where(step == 0, v, _levels(v, step, falls)[0])


def _levels(v: Array, step: Array, falls: Array) -> tuple[Array, Array]:
    """The best θ that jumps only where `falls` is ±1, and the segment of each entry."""
    before = jnp.pad(falls[:-1], (1, 0))
    segments = jnp.cumsum(before != 0, dtype=jnp.int32)
    pulled = v - step * (falls - before)
    total, count = (
        jax.ops.segment_sum(x, segments, len(v), indices_are_sorted=True, mode="promise_in_bounds")
        for x in (pulled, jnp.ones_like(v))
    )
    return _at(total / jnp.maximum(count, 1), segments), segments


def _cut(v: Array, step: Array, falls: Array) -> tuple[Array, Array]:
    levels, segments = _levels(v, step, falls)
    # The tube's center above the string. Sums of residuals stay small, and keep their digits.
    height = jnp.cumsum(v - levels)
    uncut = (falls == 0) & (jnp.arange(len(v)) < len(v) - 1)
    radius = step * (1 + 4 * machine_eps(v))

    def furthest(height: Array) -> Array:
        height = jnp.where(uncut, height, 0)
        peaks = jnp.zeros_like(v).at[segments].max(height, mode="promise_in_bounds")
        return (height > radius) & (height == _at(peaks, segments))

    new = furthest(height).astype(v.dtype) - furthest(-height)
    return falls + new, new.any() & (step > 0)


def _at(values: Array, indices: Array) -> Array:
    return values.at[indices].get(mode="promise_in_bounds")
