"""The one loop: it owns the budget, the line search, the stopping rule and the status."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcons.accelerated import Effort, Proposal
from jaxcons.arrays import machine_eps, varying_like
from jaxcons.control import when, while_any
from jaxcons.losses.base import Point
from jaxcons.solvers.admm import admm_step
from jaxcons.solvers.gap import careful_gap, quick_gap
from jaxcons.solvers.line_search import line_search
from jaxcons.solvers.newton import is_wide, newton_step, suits_newton
from jaxcons.solvers.problem import Problem, is_smooth_on_face
from jaxcons.solvers.solution import Status

Step = Callable[[Problem, Point, Array, Any, Effort], Proposal]

_RUNNING = -1
_STEPS_PER_ROUND = 2000
_DEEPEST_REDUCTION = 1e-4  # Steps may use a float32 Hessian, which resolves no more.
# Leaving an outlier's exponential tail takes rounds in which the objective hardly moves.
_IDLE_ROUNDS_BEFORE_STALL = 16


class Progress(NamedTuple):
    """The state between rounds. A round is one check and then one step."""

    point: Point
    memory: Any  #: That of `Proposal`.
    gap: Array
    residual: Array
    status: Array
    steps: Array
    best_residual: Array
    idle_rounds: Array  #: Rounds in a row that improved neither the objective nor the residual.
    needs_newton: Array
    tail_objective: Array  #: The objective when it last seemed to fall for ever; else infinite.


class Request(NamedTuple):
    """What is asked of one run."""

    lam: Array
    tol: Array
    max_steps: Array
    valid: Array  #: If not, the run ends at once.
    local: Array | bool = False  #: Whether to stay with the local minimum that the start is near.
    #: A round that gains less than this share of the objective ends the run, with no guarantee.
    least_gain: Array | None = None
    aim: Array | None = None  #: A `tol` for the residual alone, pursued as far as rounding allows.


#: `(problem, start, memory, request) -> Progress`. Methods for harder problems wrap `minimize`.
Method = Callable[[Problem, Point, Any, Request], Progress]


def minimize(step: Step, problem: Problem, start: Point, memory: Any, request: Request) -> Progress:
    """Take steps from `start` until the gap is within `tol` and the residual within a tenth of it.

    The gap alone decides the status. The residual is pursued too because a gap can be
    quadratic in the error of θ, and would then leave θ with half the digits.
    """
    lam, tol, max_steps, valid, _, least_gain, aim = request
    certifiable = problem.duality is not None
    success = Status.OPTIMAL if certifiable else Status.STATIONARY
    has_free, newton_first = problem.unsettled(lam), suits_newton(problem)
    correct = newton_step if is_smooth_on_face(problem.regularizer) else admm_step
    eps, unknown = machine_eps(start.value), jnp.full_like(start.value, jnp.inf)
    no, zero = jnp.array(False), jnp.zeros((), jnp.int32)
    aim = tol if aim is None else jnp.fmin(tol, aim)
    if problem.regularizer.constrained and not is_wide(problem):
        # The careful gap is dear, and fails until the right bounds are active.
        aim = jnp.where(has_free, jnp.minimum(aim, eps**0.5), aim)

    def run_round(carried: tuple[Progress, Array]) -> tuple[Progress, Array]:
        state, objective = carried  # For the trace norm, the objective costs as much as a step.
        # Under vmap a finished lane still runs this; `live` keeps it from causing any work.
        point, memory, live = state.point, state.memory, state.status == _RUNNING

        # 1. Measure. The gap is computed only if the loop might stop.
        residual = problem.residual(point, lam, memory)
        idle = jnp.where(residual + eps < 0.9 * state.best_residual, 0, state.idle_rounds)
        settled, exhausted = residual <= aim / 10, state.steps >= max_steps
        # Without progress, rounds alternate between a first-order step and a Newton step.
        first_order_turn, newton_turn = idle % 2 == 1, (idle > 0) & (idle % 2 == 0)
        may_stop = settled | exhausted | newton_turn
        gap = when(live & may_stop, lambda: quick_gap(problem, point, lam, memory), unknown)

        def error(gap: Array) -> Array:
            return gap / problem.null_deviance if certifiable else residual

        shortfall = jnp.where(settled, error(gap) / tol, 10 * residual / aim)
        reduction = jnp.fmin(jnp.fmax(0.3 / shortfall, _DEEPEST_REDUCTION), 0.3)
        budget = max_steps - state.steps

        # 2. Find Newton's direction, to sharpen the gap or to get on where other steps crawl.
        to_certify = (may_stop & has_free) | (newton_turn & (error(gap) > tol))
        to_move = (state.needs_newton | (newton_first & (idle == 0))) & ~may_stop
        use_newton, moves = live & (to_certify | to_move), live & (to_move | newton_turn)

        def try_newton() -> tuple[Proposal, Array, Array]:
            accuracy = jnp.where(to_certify | state.needs_newton, 4 * eps, reduction)
            accuracy = jnp.where(use_newton, accuracy, 1)
            effort = Effort(reduction, jnp.where(moves, budget, 0))
            proposal, direction, pull = correct(problem, point, lam, memory, accuracy, effort)

            def examine() -> tuple[Array, Array]:
                sharper = jnp.fmin(gap, careful_gap(problem, point, lam, memory, direction, pull))
                return sharper, jnp.asarray(_falls_forever(problem, point, lam, direction))

            return proposal, *when(use_newton & may_stop, examine, (gap, no))

        stay = Proposal(point.params, zero, no, memory)
        proposal, gap, on_tail = when(use_newton, try_newton, (stay, gap, no))

        # 3. Decide. An outlier's tail looks like separation, until the objective falls past it.
        tail_objective = jnp.where(has_free & may_stop & on_tail, objective, state.tail_objective)
        separated = tail_objective - objective <= tol * problem.null_deviance
        done, stalled = may_stop & (error(gap) <= tol), idle >= _IDLE_ROUNDS_BEFORE_STALL
        status = jnp.select(
            [(done | stalled) & separated, done, exhausted, stalled],
            [Status.NO_MINIMUM, success, Status.MAX_STEPS, Status.STALLED],
            _RUNNING,
        ).astype(jnp.int32)
        running = live & (status == _RUNNING)

        # 4. Move.
        left_out = ~moves & (objective > point.value)  # The penalized coordinates, by Newton.
        first_order = running & (~use_newton | first_order_turn | left_out)
        steps = jnp.where(first_order, jnp.minimum(budget, _STEPS_PER_ROUND), 0)
        effort = Effort(
            reduction, steps, in_all=0.3 / shortfall, last_fall=residual / state.residual
        )
        proposal = when(first_order, lambda: step(problem, point, lam, memory, effort), proposal)
        moved, lower, improved = line_search(
            problem, point, objective, proposal.params, lam, running
        )
        if least_gain is not None:
            slight = _is_slight(problem, at_start, objective, lower, least_gain)
            ends = running & improved & slight & ~proposal.needs_newton
            status = jnp.where(ends, Status.STATIONARY.value, status)
        following = Progress(
            point=moved,
            memory=proposal.memory,
            gap=jnp.where(live, gap, state.gap),
            residual=jnp.where(live, residual, state.residual),
            status=jnp.where(live, status, state.status),
            steps=state.steps + jnp.where(running, jnp.clip(proposal.steps, 1, budget), 0),
            best_residual=jnp.minimum(residual, state.best_residual),
            idle_rounds=jnp.where(improved, 0, idle + 1),
            needs_newton=proposal.needs_newton & (improved | ~use_newton),
            tail_objective=tail_objective,
        )
        return following, lower

    at_start = problem.objective(start, lam)
    first = varying_like((unstarted(start, memory, valid), at_start), valid)
    return while_any(lambda carried: carried[0].status == _RUNNING, run_round, first)[0]


def unstarted(start: Point, memory: Any, valid: Array) -> Progress:
    """The state before the first round."""
    unknown, zero = jnp.full_like(start.value, jnp.inf), jnp.zeros((), jnp.int32)
    status = jnp.where(valid, _RUNNING, Status.INVALID_INPUT.value).astype(jnp.int32)
    no = jnp.array(False)
    return Progress(start, memory, unknown, unknown, status, zero, unknown, zero, no, unknown)


def _is_slight(problem: Problem, first: Array, before: Array, after: Array, share: Array) -> Array:
    """Whether a round gained little, given the objective at the fit's start and around it."""
    scale = jnp.minimum(jnp.abs(before), problem.null_deviance)
    if not problem.loss.quadratic:  # Newton's next step would gain far less again.
        scale = jnp.maximum(scale, 20 * (first - before))
    return before - after < share * scale


def _falls_forever(problem: Problem, point: Point, lam: Array, direction: Array) -> Array:
    if not problem.loss.exact_hessian:
        # Such steps are not Newton's, so try going on the way that θ has come.
        direction = problem.regularizer.ignored_near(point.params, lam, point.params)
    if problem.regularizer.constrained:
        # Keep only what a constraint would let go on for ever.
        far = 1 / machine_eps(direction)
        direction = (
            problem.regularizer.feasible(point.params + far * direction) - point.params
        ) / far
    return problem.loss.falls_forever(point, direction)
