"""Conjugate gradients for systems that may be singular, which JAX's own `cg` does not guard."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, ratio, varying_like
from jaxcons.control import select


class _State(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    size: Array  #: The squared residual, in the preconditioner's norm.
    steps: Array


def conjugate_gradient(
    apply: Callable[[Array], Array],
    target: Array,
    preconditioner: Array,
    reduction: Array | float,
    floor: Array | float,
    max_steps: Array | int,
) -> tuple[Array, Array]:
    """Solve `apply(x) = target` where the diagonal preconditioner is positive; x is 0 elsewhere.

    It stops once the residual has fallen by `reduction` or lies entrywise within `floor`, or on
    a direction with no curvature. It returns x and the number of steps.
    """

    def advance(state: _State) -> _State:
        image = apply(state.direction)
        curvature = inner(state.direction, image)
        length = state.size / curvature
        residual = state.residual - length * image
        size = inner(preconditioner * residual, residual)
        direction = preconditioner * residual + size / state.size * state.direction
        moved = _State(
            state.solution + length * state.direction, residual, direction, size, state.steps + 1
        )
        noise = (16 * machine_eps(target)) ** 2 * inner(
            ratio(state.direction, preconditioner), state.direction
        )
        stopped = state._replace(size=jnp.zeros_like(size), steps=moved.steps)
        return select((curvature > noise) & jnp.isfinite(size), moved, stopped)

    size = inner(preconditioner * target, target)
    start = _State(
        jnp.zeros_like(target), target, preconditioner * target, size, jnp.zeros((), jnp.int32)
    )

    def unfinished(state: _State) -> Array:
        above_floor = jnp.any(jnp.abs(state.residual) > floor, where=preconditioner > 0)
        return above_floor & (state.size > reduction**2 * size) & (state.steps < max_steps)

    end = lax.while_loop(unfinished, advance, varying_like(start, size))
    return end.solution, end.steps
