"""Majorize-minimize, for a regularizer that is not convex.

The first convex problem lies below the true one, so its dual value bounds the true minimum.
The next few bend gradually towards R, which drops the weakest coordinates first. The rest lie
above R and touch it at the current θ, so each lowers the objective until θ is stationary.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, varying_like
from jaxcons.control import select
from jaxcons.losses.base import Point
from jaxcons.regularizers import Regularizer
from jaxcons.solvers.loop import Method, Progress, Request, unstarted
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.solution import Status

_STAGES = 16


class _State(NamedTuple):
    progress: Progress
    stage: Array
    least: Array  #: A lower bound on the true minimum.
    going: Array


def majorize_minimize(
    regularizer: Regularizer,
    method: Method,
    problem: Problem,
    start: Point,
    memory: Any,
    request: Request,
) -> Progress:
    """`method` for `regularizer`, given a `problem` that holds one of its convex models."""
    lam, _, max_steps, valid, local, *_ = request

    def objective(point: Point) -> Array:
        return point.value + regularizer.times(lam, point.params)

    def advance(state: _State) -> _State:
        point, spent = state.progress.point, state.progress.steps
        # The caller's start is kept if the stages found nothing better.
        point = select(
            (state.stage == _STAGES) & (objective(start) <= objective(point)), start, point
        )
        progress = jnp.minimum(state.stage / _STAGES, 1)
        model = problem._replace(
            regularizer=regularizer.convex_model(point.params, -point.gradient, progress)
        )
        rest = request._replace(max_steps=max_steps - spent, valid=valid & state.going)
        end = method(model, point, state.progress.memory, rest)
        value = model.objective(end.point, lam)
        least = value - end.gap - end.point.rounding - 4 * machine_eps(value) * jnp.abs(value)
        return _State(
            end._replace(steps=spent + end.steps),
            state.stage + 1,
            jnp.where(state.stage == 0, least, state.least),
            valid
            & ((state.stage < _STAGES) | ((end.status <= Status.STATIONARY) & (end.steps > 0))),
        )

    stage = jnp.where(local, _STAGES, 0)
    first = _State(unstarted(start, memory, valid), stage, start.value, jnp.array(True))
    end, _, least, _ = lax.while_loop(
        lambda state: state.going, advance, varying_like(first, valid)
    )
    value = objective(end.point)
    gap = value - least + end.point.rounding + 16 * machine_eps(value) * jnp.abs(value)
    return end._replace(
        gap=jnp.where(valid, gap, jnp.inf), status=jnp.maximum(end.status, Status.STATIONARY.value)
    )
