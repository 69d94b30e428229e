"""The one loop: it owns the budget, the line search, the stopping rule and the status."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, varying_like
from jaxcons.losses.base import Point
from jaxcons.solvers.accelerated import Effort, Proposal
from jaxcons.solvers.control import select, when
from jaxcons.solvers.gap import duality_gap, has_gap
from jaxcons.solvers.newton import newton_direction, newton_step
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.solution import Status

Step = Callable[[Problem, Point, Array, Effort], Proposal]

_RUNNING = -1
_STEPS_PER_ROUND = 2000
_IDLE_ROUNDS_BEFORE_NEWTON = 2
_IDLE_ROUNDS_BEFORE_STALL = 6
_MAX_BACKTRACKS = 60
import os, jax
DEBUG=os.environ.get("DEBUG")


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
    problem: Problem, step: Step, start: Point, lam: Array, tol: Array, max_steps: Array, valid: Array
) -> Progress:
    """Take steps from `start` until the gap and the residual are both within `tol`.

    The gap alone decides the status. The residual is pursued too because a gap can be
    quadratic in the error of θ, and would then leave θ with half the digits.
    """
    certifiable = has_gap(problem)
    has_free = problem.free(lam).any()

    def run_round(state: Progress) -> Progress:
        point, live = state.point, state.status == _RUNNING
        residual = problem.residual(point, lam)
        idle = jnp.where(residual < 0.9 * state.best_residual, 0, state.idle_rounds)
        exhausted, stalled = state.steps >= max_steps, idle >= _IDLE_ROUNDS_BEFORE_STALL
        stuck = (idle >= _IDLE_ROUNDS_BEFORE_NEWTON) & (idle % 2 == 0)
        may_stop = (residual <= tol) | exhausted | stuck

        gap = when(live & may_stop, lambda: duality_gap(problem, point, lam), jnp.full_like(residual, jnp.inf))
        uncertified = gap > tol * problem.null_deviance
        use_newton = live & ((state.needs_newton & ~exhausted) | (stuck & uncertified) | (may_stop & has_free))

        def try_newton() -> tuple[Proposal, Array, Array]:
            direction, steps = newton_direction(problem, point, lam, use_newton)
            return (
                newton_step(problem, point, lam, direction, jnp.maximum(steps, 1).astype(jnp.int32)),
                jnp.fmin(gap, duality_gap(problem, point, lam, direction)),
                has_free & problem.loss.falls_forever(point, direction),
            )

        stay = Proposal(point.params, jnp.zeros_like(state.steps), jnp.array(False))
        proposal, gap, unbounded = when(use_newton, try_newton, (stay, gap, jnp.array(False)))

        error = gap / problem.null_deviance if certifiable else residual
        status = jnp.select(
            [may_stop & (error <= tol) & unbounded, may_stop & (error <= tol), exhausted, stalled],
            [Status.NO_MINIMUM, Status.OPTIMAL if certifiable else Status.STATIONARY, Status.MAX_STEPS, Status.STALLED],
            _RUNNING,
        ).astype(jnp.int32)
        running = live & (status == _RUNNING)

        budget = jnp.where(running, max_steps - state.steps, 0)
        shortfall = jnp.where(residual <= tol, error, residual) / tol
        effort = Effort(jnp.clip(0.3 / shortfall, 100*machine_eps(residual), 0.3), jnp.minimum(budget, _STEPS_PER_ROUND))
        proposal = when(running & ~use_newton, lambda: step(problem, point, lam, effort), proposal)
        if DEBUG: jax.debug.print("res {:.1e} gap {:.1e} obj {:.10e} nnz {} newton {} steps {} idle {}", residual, error, problem.objective(point, lam)/problem.null_deviance, (point.params!=0).sum(), use_newton, proposal.steps, idle)
        point, improved = _line_search(problem, point, proposal.params, lam, running)
        return Progress(
            point,
            gap,
            residual,
            status,
            state.steps + jnp.minimum(proposal.steps, budget),
            jnp.minimum(residual, state.best_residual),
            jnp.where(improved, 0, idle + 1),
            proposal.needs_newton & (improved | ~use_newton),
        )

    unknown, zero = jnp.full_like(start.value, jnp.inf), jnp.zeros((), jnp.int32)
    status = jnp.where(valid, _RUNNING, Status.INVALID_INPUT.value).astype(jnp.int32)
    first = Progress(start, unknown, unknown, status, zero, unknown, zero, jnp.array(False))
    return lax.while_loop(lambda state: state.status == _RUNNING, run_round, varying_like(first, valid))


def _line_search(
    problem: Problem, point: Point, proposed: Array, lam: Array, active: Array
) -> tuple[Point, Array]:
    """Move towards the proposal without raising the objective; say whether it clearly fell."""
    before = problem.objective(point, lam)
    rounding = point.rounding + 4 * machine_eps(before) * jnp.abs(before)

    def attempt(state: tuple[Point, Array, Array, Array]) -> tuple[Point, Array, Array, Array]:
        _, _, params, tries = state
        trial = problem.loss.evaluate(params)
        change = jnp.where(jnp.isfinite(trial.gradient).all(), problem.objective(trial, lam) - before, jnp.inf)
        # An overflow or a huge rise calls for a much shorter step than a near miss does.
        fraction = jnp.where(change < 10 * problem.null_deviance, 0.5, 0.1).astype(params.dtype)
        return trial, change, point.params + fraction * (params - point.params), tries + 1

    trial, change, _, _ = lax.while_loop(
        lambda state: active & ~(state[1] <= rounding) & (state[3] < _MAX_BACKTRACKS),
        attempt,
        varying_like((point, jnp.full_like(before, jnp.inf), proposed, jnp.array(0)), before),
    )
    return select(change <= rounding, trial, point), change < -rounding
