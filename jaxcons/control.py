"""Branches that stay cheap under `vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import varying_like


@jax.custom_batching.custom_vmap
def across_lanes(value: Array) -> Array:
    """The value itself, or under `vmap` its maximum over the lanes, the same for all.

    A branch on a batched value runs every arm; a branch on this runs one.
    """
    return value


@across_lanes.def_vmap
def _maximum_over_lanes(size: int, batched: Any, value: Array) -> tuple[Array, bool]:
    return across_lanes(value.max(axis=0, initial=0)), False


@jax.custom_batching.custom_vmap
def varies_by_lane(value: Array) -> Array:
    """Whether a `vmap` maps over the value. XLA sees a constant, and drops the other branch."""
    return jnp.array(False)


@varies_by_lane.def_vmap
def _it_varies(size: int, batched: Any, value: Array) -> tuple[Array, bool]:
    return jnp.array(True), False


def when[State](needed: Array, compute: Callable[[], State], otherwise: State) -> State:
    """`compute()` if needed, else `otherwise`. It is skipped unless some lane needs it."""
    return lax.cond(
        across_lanes(needed),
        lambda: select(needed, compute(), otherwise),
        lambda: varying_like(otherwise, needed),
    )


def while_any[State](
    going: Callable[[State], Array], advance: Callable[[State], State], state: State
) -> State:
    """`lax.while_loop`, for an `advance` that itself leaves a lane alone once it has stopped.

    Under `vmap` that spares a pass over the whole state in each step.
    """
    return lax.while_loop(lambda state: across_lanes(going(state)), advance, state)


def switch_together(index: Array, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`lax.switch`, where under `vmap` all lanes take the highest index."""
    return lax.switch(across_lanes(index), branches, *operands)


def switch_in_turns(index: Array, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`lax.switch`, where under `vmap` the lanes take turns, each in a branch of its own.

    That suits branches that copy much data for each lane. They must close over nothing traced.
    """

    @jax.jit
    def switch(index: Array, operands: Any) -> Any:
        return switch_together(index, branches, *operands)

    in_turns = jax.custom_batching.custom_vmap(switch)

    @in_turns.def_vmap
    def take_turns(size: int, batched: Any, *inputs: Any) -> tuple[Any, Any]:
        def of_lane(lane: Array) -> Any:
            own = jax.tree.map(lambda x, has: x[lane] if has else x, list(inputs), batched)
            return in_turns(*own)

        # Lanes with one index, such as a Jacobian's columns, share their copy too.
        together = jax.vmap(switch, tuple(jax.tree.map(lambda has: 0 if has else None, batched)))
        results = lax.map(of_lane, jnp.arange(size)) if batched[0] else together(*inputs)
        return results, jax.tree.map(lambda _: True, results)

    return in_turns(index, operands)


def turns_unless_last(index: Array, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`switch_in_turns`, but the last branch works on shared data: if any needs it, all take it."""
    *copying, last = branches
    shared = across_lanes(index) >= len(copying)
    return lax.cond(
        shared, lambda: last(*operands), lambda: switch_in_turns(index, copying, *operands)
    )


def select[State](condition: Array, chosen: State, otherwise: State) -> State:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
