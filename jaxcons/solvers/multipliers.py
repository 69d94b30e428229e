"""The method of multipliers, a primal-dual method for a loss with kinks.

Each stage minimizes a smooth envelope of the loss, and its gradient there is the next
multiplier. Every envelope lies below the loss, so its gap, plus its distance below the loss at
θ, is a gap of the true problem. That distance vanishes as the multipliers settle.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, varying_like
from jaxcons.control import select
from jaxcons.losses.base import Point
from jaxcons.solvers.loop import Method, Progress, Request, unstarted
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.solution import Status

_LOOSEST_STAGE = 0.1
_IDLE_STAGES_BEFORE_STALL = 30
_HARDENING, _HARDEST = 0.3, 1e-3


class Multipliers(NamedTuple):
    """What one run hands to the next."""

    multiplier: Array
    softness: Array
    prox_memory: Any

    @classmethod
    def blank(cls, params: Array, prox_memory: Any) -> "Multipliers":
        return cls(jnp.zeros_like(params), jnp.ones((), params.dtype), prox_memory)


class _State(NamedTuple):
    progress: Progress
    distance: Array  #: Between the loss and its last envelope, in the units of `tol`.
    least_distance: Array
    idle_stages: Array
    going: Array


def method_of_multipliers(
    method: Method, problem: Problem, start: Point, memory: Multipliers, request: Request
) -> Progress:
    """`method` for a loss that is not smooth."""
    loss, (_, tol, max_steps, valid) = problem.loss, request

    def advance(state: _State) -> _State:
        multiplier, softness, prox_memory = state.progress.memory
        envelope, spent = loss.envelope(multiplier, softness), state.progress.steps
        model = Problem.build(envelope, problem.regularizer)
        model = model._replace(null_deviance=problem.null_deviance)
        # A stage needs to be only as accurate as its multiplier is.
        stage_tol = jnp.clip(2 * state.distance, tol / 2, _LOOSEST_STAGE)
        rest = Request(request.lam, stage_tol, max_steps - spent, valid & state.going)
        end = method(model, envelope.evaluate(state.progress.point.params), prox_memory, rest)

        point = loss.evaluate(end.point.params)
        below = jnp.abs(loss.value_at(point) - envelope.value_at(end.point))
        gap = end.gap + below + 4 * machine_eps(below) * problem.null_deviance
        distance = below / problem.null_deviance
        error = distance + end.residual if model.duality is None else gap / problem.null_deviance
        done = (error <= tol) & (end.status <= Status.STATIONARY)
        idle = jnp.where(distance < 0.9 * state.least_distance, 0, state.idle_stages + 1)
        failed = (end.status > Status.STATIONARY) & (end.status != Status.STALLED)
        going = ~done & ~failed & (idle < _IDLE_STAGES_BEFORE_STALL)
        status = jnp.where(done | failed, end.status, Status.STALLED.value)

        # A harder envelope moves the multipliers faster, and is slower to minimize.
        harder = jnp.maximum(_HARDENING * softness, _HARDEST)
        softness = jnp.where(distance > state.distance / 2, harder, softness)
        moved = Multipliers(end.point.gradient, softness, end.memory)
        progress = end._replace(
            point=point,
            memory=select(going, moved, state.progress.memory._replace(prox_memory=end.memory)),
            gap=gap,
            status=status,
            steps=spent + end.steps,
        )
        return _State(progress, distance, jnp.minimum(distance, state.least_distance), idle, going)

    one = jnp.ones_like(tol)
    first = _State(unstarted(start, memory, valid), one, one, jnp.array(0), jnp.array(True))
    return lax.while_loop(lambda state: state.going, advance, varying_like(first, valid)).progress
