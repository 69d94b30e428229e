"""Sets of columns whose sizes are static, so that a program has a branch for each."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import on_cpu
from jaxcons.control import switch_in_turns, switch_together, turns_unless_last
from jaxcons.hessians import NARROW_BLOCK, Hessian

_SMALLEST_SET = 128
_FEW_SETS = (32, 128, 512)
_TALL_WIDTHS = range(257, 1025)
_ENTRIES_WORTH_A_TURN = 2**15


def highest(scores: Array, size: int) -> Array:
    """The indices of the highest scores."""
    # Ranking is many times faster in float32, and gathering is faster in order.
    return jnp.sort(lax.top_k(scores.astype(jnp.float32), size)[1])


def switch_for(hessian: Hessian, sizes: list[int], forms: bool = False) -> Callable[..., Any]:
    """How to choose among sets of these sizes. Several lanes' large sets would leave the cache.

    If each lane `forms` a matrix of its own from a tall X, then even the last is not shared.
    """
    if not on_cpu() or sizes[0] * hessian.column_size() < _ENTRIES_WORTH_A_TURN:
        return switch_together
    if forms and hessian.column_size() >= 4 * sizes[-1] and hessian.densities() is None:
        return switch_in_turns
    return turns_unless_last if len(sizes) > 1 else switch_together


def is_tall(hessian: Hessian, p: int) -> bool:
    """Whether forming H pays for a dense fit, and yet costs more than all of a sparse one."""
    return p in _TALL_WIDTHS and hessian.column_size() >= 4 * p


def set_sizes(hessian: Hessian, p: int, shared: bool = False) -> list[int]:
    """The sizes of set that get a compiled branch each. The last is p."""
    if (shared or is_tall(hessian, p)) and hessian.densities() is None:
        return [*(size for size in _FEW_SETS if size <= p / (4 if shared else 2)), p]
    if hessian.densities() is not None:
        return _sparse_set_sizes(p, hessian.max_rank())
    few = _FEW_SETS[0]
    wide_rows = few * hessian.row_width() >= _SMALLEST_SET and p >= 2 * few
    return [few] * wide_rows + _dense_set_sizes(p, hessian.max_rank())


def _dense_set_sizes(p: int, rank: int) -> list[int]:
    """Doubling sizes, for as long as a set saves work and a sparse fit could need it; then p."""
    sizes, size = [], _SMALLEST_SET
    # A set that costs far less than checking all p coordinates would only add rounds.
    while size < min(p / 16, rank / 2):
        size *= 2
    while size <= min(p / 2, max(8 * rank, _SMALLEST_SET)):
        sizes.append(size)
        size *= 2
    return [*sizes, p]


def _sparse_set_sizes(p: int, rank: int) -> list[int]:
    """A dense block, then sizes four times apart: spare columns cost little, and compiling much."""
    sizes, size = [NARROW_BLOCK] if p >= 2 * NARROW_BLOCK else [], 4 * NARROW_BLOCK
    while size < min(p / 512, rank / 2):
        size *= 2
    while size <= min(p / 2, max(8 * rank, 4 * NARROW_BLOCK)):
        sizes.append(size)
        size *= 4
    return [*sizes, p]
