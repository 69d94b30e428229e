"""Newton's method on the coordinates where the objective is smooth.

First-order steps crawl when columns are nearly collinear, and this step does not. Its
direction also gives the dual point that certifies unpenalized coordinates.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, ratio, varying_like
from jaxcons.losses.base import Point
from jaxcons.regularizers import Separable
from jaxcons.solvers.accelerated import Proposal
from jaxcons.solvers.control import select
from jaxcons.solvers.problem import Problem

_MAX_CG_STEPS = 1000


def newton_direction(problem: Problem, point: Point, lam: Array, active: Array) -> tuple[Array, Array]:
    """Solve `(H + λ∇²R) d = −(∇L_n + λ∇R)` on the face of θ; also count the steps taken."""
    regularizer, params, face = problem.regularizer, point.params, problem.free(lam)
    if isinstance(regularizer, Separable):
        face |= regularizer.face(params)
        slope, bend = jax.linearize(jax.grad(regularizer), params)
        # Exact for blocks of one, and of the right size for a norm of a block.
        penalty_diagonal = ratio(regularizer.block_sums(jnp.abs(bend(jnp.ones_like(params)))), regularizer.block_sums(jnp.ones_like(params)))
    else:
        slope, bend, penalty_diagonal = jnp.zeros_like(params), jnp.zeros_like, jnp.zeros_like(params)
    hessian, diagonal = problem.loss.hessian(point), problem.diagonal(point)
    return _conjugate_gradient(
        lambda d: hessian @ d + lam * bend(d),
        -(point.gradient + lam * slope),
        jnp.where(face & (diagonal > 0), ratio(jnp.ones_like(params), diagonal + lam * penalty_diagonal), 0),
        max_steps=jnp.where(active, jnp.minimum(10 + 4 * face.sum(), _MAX_CG_STEPS), 0),
    )


def newton_step(problem: Problem, point: Point, lam: Array, direction: Array, steps: Array) -> Proposal:
    """Follow the direction, dropping the blocks that it carries through zero."""
    regularizer, params = problem.regularizer, point.params
    if not isinstance(regularizer, Separable):
        return Proposal(params + direction, steps, jnp.array(False))
    outward = regularizer.block_sums(params * direction)
    crosses = regularizer.kinked(params) & (outward < 0) & (lam > 0)
    crossing = jnp.where(crosses, ratio(regularizer.block_sums(params**2), -outward), jnp.inf)
    first = jnp.minimum(crossing.min(), 1)
    hessian = problem.loss.hessian(point)

    def landing(length: Array) -> Array:
        return jnp.where(crossing <= length, 0, params + length * direction)

    def overshoots(length: Array) -> Array:
        move = landing(length) - params
        change = inner(point.gradient + hessian @ move / 2, move)
        return (length > first) & ~(change + lam * (regularizer(params + move) - regularizer(params)) < 0)

    length = lax.while_loop(overshoots, lambda length: jnp.maximum(length / 4, first), jnp.ones_like(first))
    # A smaller face has another Newton direction.
    return Proposal(landing(length), steps, first < 1)


class _Search(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    size: Array
    steps: Array


def _conjugate_gradient(
    apply: Callable[[Array], Array], target: Array, preconditioner: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Solve a semidefinite system on the coordinates where the preconditioner is positive."""
    eps = machine_eps(target)

    def advance(state: _Search) -> _Search:
        image = apply(state.direction)
        curvature = inner(state.direction, image)
        length = state.size / curvature
        residual = state.residual - length * image
        size = inner(preconditioner * residual, residual)
        moved = _Search(
            state.solution + length * state.direction,
            residual,
            preconditioner * residual + size / state.size * state.direction,
            size,
            state.steps + 1,
        )
        flat = ~(curvature > (16*eps)**2 * inner(ratio(state.direction, preconditioner), state.direction))
        return select(flat, state._replace(size=jnp.zeros_like(size), steps=moved.steps), moved)

    size = inner(preconditioner * target, target)
    start = _Search(jnp.zeros_like(target), target, preconditioner * target, size, jnp.zeros_like(max_steps))
    end = lax.while_loop(
        lambda state: (state.size > eps**2 * size) & (state.steps < max_steps),
        advance,
        varying_like(start, size),
    )
    return end.solution, end.steps
