"""The one loop: it owns the budget, the line search, the stopping rule and the status."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, varying_like
from jaxcons.losses.base import Point
from jaxcons.solvers.accelerated import Effort, Proposal
from jaxcons.solvers.control import when
from jaxcons.solvers.gap import duality_gap, has_gap
from jaxcons.solvers.line_search import line_search
from jaxcons.solvers.newton import newton_step, suits_newton
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.solution import Status

Step = Callable[[Problem, Point, Array, Effort], Proposal]

_RUNNING = -1
_STEPS_PER_ROUND = 2000
_DEEPEST_REDUCTION = 1e-4  # Steps may use a float32 Hessian, which resolves no more.
_IDLE_ROUNDS_BEFORE_STALL = 6


class Progress(NamedTuple):
    """The state between rounds. A round is one check and then one step."""

    point: Point
    gap: Array
    residual: Array
    status: Array
    steps: Array
    best_residual: Array
    idle_rounds: Array  #: Rounds in a row that improved neither the objective nor the residual.
    needs_newton: Array


def minimize(
    problem: Problem,
    step: Step,
    start: Point,
    lam: Array,
    tol: Array,
    max_steps: Array,
    valid: Array,
) -> Progress:
    """Take steps from `start` until the gap is within `tol` and the residual within a tenth of it.

    The gap alone decides the status. The residual is pursued too because a gap can be
    quadratic in the error of θ, and would then leave θ with half the digits.
    """
    certifiable = has_gap(problem)
    success = Status.OPTIMAL if certifiable else Status.STATIONARY
    has_free, newton_first = problem.free(lam).any(), suits_newton(problem)
    eps, unknown = machine_eps(start.value), jnp.full_like(start.value, jnp.inf)

    def run_round(state: Progress) -> Progress:
        # Under vmap a finished lane still runs this; `live` keeps it from causing any work.
        point, live = state.point, state.status == _RUNNING
        residual = problem.residual(point, lam)
        idle = jnp.where(residual < 0.9 * state.best_residual, 0, state.idle_rounds)
        exhausted, stalled = state.steps >= max_steps, idle >= _IDLE_ROUNDS_BEFORE_STALL
        stuck = (idle > 0) & (idle % 2 == 0)
        settled = residual <= tol / 10
        may_stop = settled | exhausted | stuck

        def error_of(gap: Array) -> Array:
            return gap / problem.null_deviance if certifiable else residual

        gap = when(live & may_stop, lambda: duality_gap(problem, point, lam), unknown)
        shortfall = jnp.where(settled, error_of(gap), 10 * residual) / tol
        reduction = jnp.fmin(jnp.fmax(0.3 / shortfall, _DEEPEST_REDUCTION), 0.3)

        # Newton's direction sharpens the gap, and its step gets on where first-order ones do not.
        to_certify = (may_stop & has_free) | (stuck & (error_of(gap) > tol))
        to_move = (state.needs_newton | (newton_first & (idle == 0))) & ~may_stop
        use_newton = live & (to_certify | to_move)

        def try_newton() -> tuple[Proposal, Array, Array]:
            accuracy = jnp.where(to_certify | state.needs_newton, 4 * eps, reduction)
            proposal, direction = newton_step(problem, point, lam, accuracy, use_newton)
            sharper = jnp.fmin(gap, duality_gap(problem, point, lam, direction))
            return proposal, sharper, has_free & problem.loss.falls_forever(point, direction)

        stay = Proposal(point.params, jnp.zeros_like(state.steps), jnp.array(False))
        proposal, gap, unbounded = when(use_newton, try_newton, (stay, gap, jnp.array(False)))

        done = may_stop & (error_of(gap) <= tol)
        status = jnp.select(
            [done & unbounded, done, exhausted, stalled],
            [Status.NO_MINIMUM, success, Status.MAX_STEPS, Status.STALLED],
            _RUNNING,
        ).astype(jnp.int32)
        running = live & (status == _RUNNING)

        budget = jnp.where(running, max_steps - state.steps, 0)
        effort = Effort(reduction, jnp.minimum(budget, _STEPS_PER_ROUND))
        # Only a first-order step can bring a block onto the face, so it gets every odd idle round.
        first_order = running & (~use_newton | (idle % 2 == 1))
        proposal = when(first_order, lambda: step(problem, point, lam, effort), proposal)
        point, improved = line_search(problem, point, proposal.params, lam, running)
        return Progress(
            point,
            gap,
            residual,
            status,
            state.steps + jnp.clip(proposal.steps, 1, budget),
            jnp.minimum(residual, state.best_residual),
            jnp.where(improved, 0, idle + 1),
            proposal.needs_newton & (improved | ~use_newton),
        )

    zero = jnp.zeros((), jnp.int32)
    status = jnp.where(valid, _RUNNING, Status.INVALID_INPUT.value).astype(jnp.int32)
    first = Progress(start, unknown, unknown, status, zero, unknown, zero, jnp.array(False))
    return lax.while_loop(
        lambda state: state.status == _RUNNING, run_round, varying_like(first, valid)
    )
