"""Douglas-Rachford splitting, a primal-dual method for a loss with kinks.

It alternates the prox of R with that of the loss, and keeps a multiplier between them. Now and
then the loop measures θ against the loss's smooth envelope at that multiplier. The envelope
lies below the loss, so its gap, plus its distance below the loss at θ, is a gap of the true
problem. That distance vanishes as the multiplier settles.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, ratio, varying_like
from jaxcons.control import select
from jaxcons.losses.base import Point
from jaxcons.solvers.loop import Method, Progress, Request, unstarted
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.solution import Status

_RELAXATION = 1.8
_STEPS_PER_STAGE = 10, 100
_FIRST_STEP, _STEP_RANGE = 1.0, (1e-3, 1e2)  # In units of the heaviest entry's.
_IDLE_STAGES_BEFORE_STALL = 100


class Multiplier(NamedTuple):
    """What one run hands to the next."""

    slope: Array  #: It tends to a subgradient of the loss that `λR` cancels.
    step: Array
    prox_memory: Any

    @classmethod
    def blank(cls, params: Array, prox_memory: Any) -> "Multiplier":
        return cls(jnp.zeros_like(params), jnp.full((), _FIRST_STEP, params.dtype), prox_memory)


class _State(NamedTuple):
    progress: Progress
    stage_steps: Array
    least_error: Array
    idle_stages: Array
    going: Array


def douglas_rachford(
    measure: Method, problem: Problem, start: Point, memory: Multiplier, request: Request
) -> Progress:
    """Minimize a loss that is not smooth. `measure` is the loop, which is given no steps."""
    loss, (lam, tol, max_steps, valid, *_) = problem.loss, request
    unit = 1 / problem.null_diagonal.max()

    def iterate(_: Array, carried: tuple[Array, Multiplier]) -> tuple[Array, Multiplier]:
        params, (slope, step, prox_memory) = carried
        t = step * unit
        move = t * (slope - loss.envelope(slope, t).evaluate(params).gradient)
        v = params - t * slope + _RELAXATION * move
        params, prox_memory = problem.prox(lam)(v, t, prox_memory, inner(move, move))
        return params, Multiplier((params - v) / t, step, prox_memory)

    def advance(state: _State) -> _State:
        before = state.progress
        steps = jnp.where(state.going, jnp.minimum(state.stage_steps, max_steps - before.steps), 0)
        params, memory = lax.fori_loop(0, steps, iterate, (before.point.params, before.memory))

        envelope = loss.envelope(memory.slope, memory.step * unit)
        model = problem.with_model(envelope)
        look = request._replace(max_steps=jnp.zeros_like(max_steps), valid=valid & state.going)
        seen = measure(model, envelope.evaluate(params), memory.prox_memory, look)
        point = varying_like(loss.evaluate(params), valid)
        below = jnp.abs(loss.value_at(point) - envelope.value_at(seen.point))
        gap = seen.gap + below + 4 * machine_eps(below) * problem.null_deviance

        certifiable = model.duality is not None
        dual_error = seen.gap if certifiable else seen.residual * problem.null_deviance
        error = (gap if certifiable else dual_error + below) / problem.null_deviance
        idle = jnp.where(error < 0.9 * state.least_error, 0, state.idle_stages + 1)
        status = jnp.select(
            [
                ~valid,
                error <= tol,
                before.steps + steps >= max_steps,
                idle >= _IDLE_STAGES_BEFORE_STALL,
            ],
            [
                Status.INVALID_INPUT,
                Status.OPTIMAL if certifiable else Status.STATIONARY,
                Status.MAX_STEPS,
                Status.STALLED,
            ],
            before.status,
        ).astype(jnp.int32)
        going = status < 0

        # A shorter step moves the multiplier faster, and θ more slowly.
        by_errors = ratio(dual_error, 3 * below, 16)
        by_travel = ratio(
            _squared_distance(params, before.point.params),
            _squared_distance(memory.slope, before.memory.slope) * (memory.step * unit) ** 2,
            16,
        )
        balance = jnp.clip(jnp.array([by_errors, by_travel]), 1 / 16, 16).prod() ** 0.125
        # Without convexity, only a short enough step is sure to settle.
        balance = balance if certifiable else jnp.where(idle > 0, 0.5, 1)
        step = jnp.clip(memory.step * jnp.where(steps > 0, balance, 1), *_STEP_RANGE)
        progress = seen._replace(
            point=point,
            memory=select(going, memory._replace(step=step), memory),
            gap=gap,
            status=status,
            steps=before.steps + steps,
        )
        longer = jnp.clip(progress.steps // 4, *_STEPS_PER_STAGE)
        return _State(progress, longer, jnp.fmin(error, state.least_error), idle, going)

    zero = jnp.zeros_like(max_steps)
    first = _State(unstarted(start, memory, valid), zero, tol + jnp.inf, zero, jnp.array(True))
    return lax.while_loop(lambda state: state.going, advance, varying_like(first, valid)).progress


def _squared_distance(a: Array, b: Array) -> Array:
    return inner(a - b, a - b)
