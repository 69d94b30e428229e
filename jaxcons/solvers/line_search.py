"""How far to go towards a proposal."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner, machine_eps, ratio, varying_like
from jaxcons.control import select, while_any
from jaxcons.losses.base import Point
from jaxcons.solvers.problem import Problem, is_smooth_on_face

_MAX_TRIES = 60


class _State(NamedTuple):
    best: Point
    objective: Array  #: At `best`.
    change: Array  #: In that objective; positive until a trial is accepted.
    params: Array  #: What to try next.
    tries: Array
    searching: Array


def line_search(
    problem: Problem, point: Point, before: Array, proposed: Array, lam: Array, active: Array
) -> tuple[Point, Array, Array]:
    """A point whose objective is not above `before`; that objective; and whether it truly fell."""
    rounding = point.rounding + 4 * machine_eps(before) * jnp.abs(before)
    if not is_smooth_on_face(problem.regularizer):
        # Ties and zero singular values are themselves rounded, and each adds to the penalty.
        penalty = before - point.value + inner(jnp.abs(point.gradient), jnp.abs(point.params))
        rounding += 4 * machine_eps(before) * point.params.size**0.5 * penalty
    move = proposed - point.params

    def attempt(state: _State) -> _State:
        trial = problem.loss.evaluate(problem.regularizer.feasible(state.params))
        objective = problem.objective(trial, lam)
        change = objective - before
        accepted = state.searching & (change <= state.change) & jnp.isfinite(trial.gradient).all()

        # An overflow or a huge rise calls for a much shorter step than a near miss does.
        fraction = jnp.where(change < 10 * problem.null_deviance, 0.5, 0.1)
        shorter = point.params + fraction * (state.params - point.params)
        retreat = (
            state.searching & ~accepted & (state.change >= rounding) & (state.tries < _MAX_TRIES)
        )

        # Where curvature fades, as in a logistic tail, a Newton step falls short. The share of
        # the first slope that remains says by how much; a secant would go only half far enough.
        penalty_change = change - (trial.value - point.value)
        first, last = (inner(at.gradient, move) + penalty_change for at in (point, trial))
        remaining = jnp.minimum(ratio(last, first), 0.5)
        longer = proposed + 2 * move * remaining / (1 - remaining)
        longer = jnp.where(longer * proposed > 0, longer, 0)
        extend = accepted & (state.tries == 0) & (change < -rounding) & (remaining > 0.15)
        extend &= not problem.loss.quadratic

        best = select(accepted, (trial, objective, change), state[:3])
        return _State(*best, jnp.where(extend, longer, shorter), state.tries + 1, extend | retreat)

    start = varying_like(_State(point, before, rounding, proposed, jnp.array(0), active), before)
    end = while_any(lambda state: state.searching, attempt, start)
    return end.best, end.objective, end.change < -rounding
