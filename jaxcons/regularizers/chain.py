"""The prox of total variation along a chain, exactly.

The running sums of θ are a taut string: the shortest path through a tube of radius `step` around
the running sums of v. A CPU finds it fastest with one sweep of scalar steps, and an
accelerator with a few vector passes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, on_cpu, varying_like

_READS_PER_ENTRY = 32


@jax.custom_jvp
def chain_prox(v: Array, step: Array) -> Array:
    """`argmin_θ ‖θ − v‖₂² / 2 + step Σⱼ |θⱼ₊₁ − θⱼ|`."""
    return jnp.where(step == 0, v, (by_sweep if on_cpu() else by_cutting)(v, step))


@chain_prox.defjvp
def _derivative(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    landed = chain_prox(*primals)
    falls = jnp.pad(jnp.sign(landed[:-1] - landed[1:]), (0, 1))
    return landed, _levels(*tangents, lax.stop_gradient(falls))[0]


class _Sweep(NamedTuple):
    levels: Array  #: Each finished segment's level at its last entry, and NaN elsewhere.
    start: Array
    here: Array
    total: Array  #: The sum so far, counted from the level of the segment's first entry.
    low: Array  #: The least slope that clears the floor so far.
    high: Array
    low_at: Array
    high_at: Array
    reads: Array


@jax.custom_batching.sequential_vmap
def by_sweep(v: Array, step: Array) -> Array:
    """Extend each segment until no line stays in the tube; end it where the last one touched."""
    n = len(v)

    def read(s: _Sweep) -> _Sweep:
        base, last = _get(v, s.start), s.here == n - 1
        total, radius = s.total + (_get(v, s.here) - base), jnp.where(last, 0, step)
        length = (s.here - s.start + 1).astype(v.dtype)
        floor, ceiling = (total - radius) / length, (total + radius) / length
        falls, rises = ceiling < s.low, floor > s.high
        cut = falls | rises
        end = jnp.where(falls, s.low_at, jnp.where(rises, s.high_at, n - 1))
        slope = jnp.where(falls, s.low, jnp.where(rises, s.high, floor))
        return _Sweep(
            levels=lax.dynamic_update_index_in_dim(s.levels, base + slope, end, 0),
            start=jnp.where(cut, end + 1, s.start),
            here=jnp.where(cut, end + 1, s.here + 1),
            total=jnp.where(falls, step, jnp.where(rises, -step, total)),
            low=jnp.where(cut, -jnp.inf, jnp.maximum(s.low, floor)),
            high=jnp.where(cut, jnp.inf, jnp.minimum(s.high, ceiling)),
            low_at=jnp.where(floor >= s.low, s.here, s.low_at),
            high_at=jnp.where(ceiling <= s.high, s.here, s.high_at),
            reads=s.reads + 1,
        )

    def fill(after: Array, level: Array) -> tuple[Array, Array]:
        return (jnp.where(jnp.isnan(level), after, level),) * 2

    zero, index = jnp.zeros_like(step), jnp.array(0)
    blank = jnp.full_like(v, jnp.nan)
    first = _Sweep(blank, index, index, zero, zero - jnp.inf, zero + jnp.inf, index, index, index)
    most = min(_READS_PER_ENTRY * n, 2**31 - 1)
    end = lax.while_loop(
        lambda s: (s.here < n) & (s.reads < most), read, varying_like(first, v * step)
    )
    # On a smooth trend the sweep rereads too much, and cutting is at its best.
    return lax.cond(
        end.here == n,
        lambda: lax.scan(fill, end.levels[-1], end.levels, reverse=True)[1],
        lambda: by_cutting(v, step),
    )


def by_cutting(v: Array, step: Array) -> Array:
    """Cut every segment where its line leaves the tube furthest, since the string touches there.

    That takes some tens of passes, or at worst one for each jump.
    """

    base, v = v[0], v - v[0]

    def cut(state: tuple[Array, Array]) -> tuple[Array, Array]:
        falls = state[0]
        levels, segments = _levels(v, step, falls)
        # The tube's center above the line. Sums of residuals stay small, and keep their digits.
        height = jnp.where(falls == 0, jnp.cumsum(v - levels), 0).at[-1].set(0)

        def furthest(height: Array) -> Array:
            peaks = jnp.zeros_like(v).at[segments].max(height)
            return (height > step * (1 + 4 * machine_eps(v))) & (height == peaks[segments])

        new = furthest(height).astype(v.dtype) - furthest(-height)
        return falls + new, jnp.where(new.any() & (step > 0), state[1] - 1, 0)

    # The count is of the passes left, each of which cuts at least once.
    start = varying_like((jnp.zeros_like(v), jnp.array(len(v))), v * step)
    return base + _levels(v, step, lax.while_loop(lambda state: state[1] > 0, cut, start)[0])[0]


def _levels(v: Array, step: Array, falls: Array) -> tuple[Array, Array]:
    """The best θ that jumps only where `falls` is ±1, and the segment of each entry."""
    before = jnp.pad(falls[:-1], (1, 0))
    segments, pulled = jnp.cumsum(before != 0), v - step * (falls - before)
    total, count = (
        jax.ops.segment_sum(x, segments, len(v)) for x in (pulled, jnp.ones_like(falls))
    )
    return total[segments] / count[segments], segments


def _get(values: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)
