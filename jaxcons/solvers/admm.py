"""What stands in for Newton's method when R has no smooth face: ADMM on the loss's model.

A prox that takes one step for all coordinates crawls on columns in different units. ADMM gives
the Hessian to conjugate gradients, which scale each coordinate by itself, and R to its prox.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.accelerated import Effort, Proposal
from jaxcons.arrays import distinct_values, inner, ratio, root, varying_like
from jaxcons.conjugate_gradient import conjugate_gradient
from jaxcons.control import select
from jaxcons.losses.base import Point
from jaxcons.solvers.newton import Correction, newton_direction
from jaxcons.solvers.problem import Problem, step_metric

_CG_REDUCTION, _MAX_CG_STEPS = 0.01, 100
_MAX_ITERATIONS = 400
_SOFTEST, _STIFFEST = 1e-4, 1e8  # The limits of ρ, in units of ‖z‖ / ‖θ‖.


class _Pair(NamedTuple):
    params: Array
    subgradient: Array  #: Of `λR` at `params`.


class _State(NamedTuple):
    pair: _Pair
    mismatch: Array  #: The model's gradient plus the subgradient: zero at the optimum.
    memory: Any
    rho: Array
    next_balance: Array
    iterations: Array
    steps: Array


def admm_step(
    problem: Problem, point: Point, lam: Array, memory: Any, reduction: Array, effort: Effort
) -> Correction:
    """Minimize the loss's quadratic model plus `λR`, and find a damped Newton direction."""
    diagonal, hessian = problem.diagonal(point), problem.hessian(point)
    metric = step_metric(problem.regularizer, diagonal)
    unit_step = ratio(jnp.ones_like(metric), metric)

    def stiffness(change: _Pair, otherwise: float) -> Array:
        """How much z changes for a unit of θ, as a multiple of the metric."""
        rise = inner(unit_step * change.subgradient, change.subgradient)
        return root(ratio(rise, inner(metric * change.params, change.params), otherwise))

    def through_prox(
        params: Array, z: Array, rho: Array, memory: Any, stride: Array
    ) -> tuple[_Pair, Any]:
        v = params + unit_step / rho * z
        landed, memory = problem.prox(lam)(v, unit_step / rho, memory, stride)
        return _Pair(landed, rho * metric * (v - landed)), memory

    natural = stiffness(_Pair(point.params, point.gradient), 1)
    natural = jnp.where(natural > 0, natural, 1)
    pair, memory = through_prox(point.params, -point.gradient, natural, memory, lam + jnp.inf)
    ignored = partial(problem.regularizer.ignored_near, point.params, lam)
    aim, damping = pair.subgradient - ignored(pair.subgradient), natural * metric
    # R's curvature is taken to be the damping, except along the directions that R ignores.
    probe = distinct_values(aim)
    undamped = ignored(probe) == probe
    direction, steps = newton_direction(
        problem,
        point,
        aim,
        lambda d: damping * (d - ignored(d)),
        ratio(jnp.ones_like(aim), diagonal + damping * ~undamped),
        reduction,
    )

    def mismatch(pair: _Pair) -> Array:
        return point.gradient + hessian @ (pair.params - point.params) + pair.subgradient

    def size(mismatch: Array) -> Array:
        return inner(ratio(mismatch, diagonal + _SOFTEST * damping), mismatch)

    def advance(state: _State) -> _State:
        rho, (params, z) = state.rho, state.pair
        scales = jnp.broadcast_to(diagonal + rho * metric, params.shape)
        move, steps = conjugate_gradient(
            lambda d: hessian @ d + rho * metric * d,
            -state.mismatch,
            ratio(jnp.ones_like(scales), scales),
            # A looser solve would attend only to the columns that are largest.
            _CG_REDUCTION * ratio(scales.min(), scales.max()) ** 0.5,
            0.0,
            _MAX_CG_STEPS,
        )
        pair, memory = through_prox(params + move, z, rho, state.memory, inner(move, move))
        # ρ balances the two relative residuals, but ever less often, or it could swing for ever.
        change = _Pair(pair.params - params, pair.subgradient - z)
        balanced = root(stiffness(change, jnp.inf) * stiffness(pair, 1))
        balanced = jnp.fmin(jnp.fmax(balanced, rho / 10), 10 * rho)
        count, steps = state.iterations + 1, state.steps + steps + 1
        rho, next_balance = select(
            count >= state.next_balance,
            (jnp.clip(balanced, _SOFTEST * natural, _STIFFEST * natural), count + 5 + count // 3),
            (rho, state.next_balance),
        )
        return _State(pair, mismatch(pair), memory, rho, next_balance, count, steps)

    zero = jnp.zeros_like(steps)
    first = _State(pair, mismatch(pair), memory, natural, zero + 5, zero, zero)
    target = effort.reduction**2 * size(point.gradient + pair.subgradient)

    def unfinished(state: _State) -> Array:
        allowed = (state.iterations < _MAX_ITERATIONS) & (state.steps < effort.max_steps)
        return allowed & (size(state.mismatch) > target)

    end = lax.while_loop(unfinished, advance, varying_like(first, pair.params))
    # With nothing to penalize, or no leave to iterate, the direction is the best move known.
    plain = (end.iterations == 0) | (undamped.all() & (lam == 0))
    params = jnp.where(plain, point.params + ignored(direction), end.pair.params)
    succeeded = (end.iterations > 0) & (end.iterations < _MAX_ITERATIONS)
    proposal = Proposal(params, steps + end.steps, succeeded, end.memory)
    return Correction(proposal, direction, aim)
