"""Accelerated proximal gradient descent, for the solver and for proxes with no direct form."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner, machine_eps, ratio, varying_like
from jaxcons.control import select, when, while_any

# Curvature along the path is often far below its maximum, so accepted steps lengthen.
_GROWTH = 1.05
_SHORT = 0.25  # As a share of the step that uncorrelated columns allow.

#: `(v, step, memory, stride) -> (θ, memory)`. A prox that iterates starts from the memory of its
#: last call, and makes its error small beside `stride`, the squared length of the last step.
Prox = Callable[[Array, Array, Any, Array], tuple[Array, Any]]


class Curvature(enum.Enum):
    """What is known of the smooth part, and so how a step gets by with one gradient."""

    UNKNOWN = enum.auto()  #: The gradient is extrapolated, but for the step after a miss.
    CONSTANT = enum.auto()  #: The gradient is affine, so it is extrapolated along with θ.
    BOUNDED = enum.auto()  #: It is at most the metric, so no step needs checking.


class Effort(NamedTuple):
    """When to hand back to the caller."""

    reduction: Array | float  #: The factor by which the residual must fall.
    max_steps: Array | int
    min_steps: int = 0  #: Steps so cheap that they are taken even after that fall.
    ceiling: Array | float = jnp.inf  #: The squared residual that the fall starts from, at most.
    in_all: Array | float = 1.0  #: The fall that would end the fit, if `reduction` is only a part.
    last_fall: Array | float = 0.0  #: That of the caller's last round.
    #: Whether to ask for a deeper fall where steps are short. On nearly equal columns the residual
    #: falls at once, long before the prox has told them apart.
    deepens: Array | bool = False


class Proposal(NamedTuple):
    """Where a step would go, and what it cost."""

    params: Array
    steps: Array
    needs_newton: Array  #: It ran out of steps, which is a sign of ill-conditioning.
    memory: Any = None  #: The prox's, or where that has none the step's own.


class _Iterate(NamedTuple):
    params: Array
    gradient: Array


class _State(NamedTuple):
    current: _Iterate
    previous: _Iterate
    rate: Array
    target: Array  #: The squared residual to reach; negative until the first step sets it.
    reached: Array
    steps: Array
    memory: Any
    stride: Array
    missed: Array  #: Whether the gradient has just changed by more than a step's worth.


def accelerate(
    gradient_at: Callable[[Array], Array],
    prox: Prox,
    params: Array,
    gradient: Array,
    metric: Array,
    effort: Effort,
    *,
    curvature: Curvature,
    memory: Any = None,
    noise: Array | float = 0.0,
) -> Proposal:
    """Greedy FISTA from `params`, with each coordinate's step scaled by `metric`.

    Momentum is full, and restarts when it points uphill. A step is rejected and shortened if
    it meets more curvature than its length allows, or a value that is not finite.
    A squared step below `noise`, or below the rounding of θ, counts as none.
    """
    checked = curvature is not Curvature.BOUNDED
    unit_step = ratio(jnp.ones_like(metric), metric)
    resolution = machine_eps(params) ** 2 * inner(metric * params, params) + noise

    def going(state: _State) -> Array:
        return ~state.reached & (state.steps < effort.max_steps)

    def advance(state: _State) -> _State:
        current, previous, live = state.current, state.previous, going(state)
        ahead = 2 * current.params - previous.params
        slope = 2 * current.gradient - previous.gradient if checked else gradient_at(ahead)
        if curvature is Curvature.UNKNOWN:
            slope = when(live & state.missed, lambda: gradient_at(ahead), slope)
        step = state.rate * unit_step
        landed, memory = prox(ahead - step * slope, step, state.memory, state.stride)
        trial = _Iterate(landed, gradient_at(landed) if checked else slope)

        move = landed - ahead
        length, bend = inner(metric * move, move), inner(trial.gradient - slope, move)
        finite = jnp.isfinite(bend)
        accepted = live & finite & (state.rate * bend <= length)
        uphill = inner(metric * move, landed - current.params) < 0
        shorter = jnp.where(finite, jnp.clip(length / (bend * state.rate), 0.1, 0.7), 0.1)

        residual, surprise = length / state.rate**2, inner((trial.gradient - slope) ** 2, unit_step)
        fall = effort.reduction * jnp.where(effort.deepens, jnp.minimum(state.rate / _SHORT, 1), 1)
        target = jnp.where(
            accepted & (state.target < 0),
            fall**2 * jnp.minimum(residual, effort.ceiling),
            state.target,
        )
        enough = jnp.where(state.steps < effort.min_steps, 1e-6 * target, target)
        updated = select(accepted, trial, current)
        restart = jnp.where(accepted, uphill, ~finite)
        return _State(
            current=updated,
            previous=select(restart, updated, select(accepted, current, previous)),
            rate=state.rate * jnp.select([accepted, live], [_GROWTH if checked else 1, shorter], 1),
            target=target,
            reached=state.reached | (accepted & (residual <= jnp.maximum(enough, resolution))),
            steps=state.steps + live,
            memory=select(live & finite, memory, state.memory),
            stride=jnp.where(accepted, inner(move, move), state.stride),
            missed=~(accepted & (surprise <= residual)) & (curvature is Curvature.UNKNOWN),
        )

    start, one = _Iterate(params, gradient), jnp.ones((), params.dtype)
    no, zero = jnp.array(False), jnp.zeros((), jnp.int32)
    first = _State(start, start, one, -one, no, zero, memory, one * jnp.inf, no)
    end = while_any(going, advance, varying_like(first, params + gradient))
    return Proposal(end.current.params, end.steps, ~end.reached, end.memory)
