"""Newton's method on the face: the coordinates along which the objective is smooth.

First-order steps crawl when columns are nearly collinear, and this step does not. Its
direction also gives the dual point that certifies unpenalized coordinates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.accelerated import Effort, Proposal
from jaxcons.arrays import inner, machine_eps, ratio, varying_like
from jaxcons.conjugate_gradient import conjugate_gradient
from jaxcons.control import when
from jaxcons.hessians import Hessian
from jaxcons.losses.base import Point
from jaxcons.regularizers import Separable
from jaxcons.solvers.problem import Problem

_MAX_CG_STEPS = 1000


class Correction(NamedTuple):
    """A proposal, and what a careful gap needs."""

    proposal: Proposal
    direction: Array
    subgradient: Array  #: Of `λR`; the loss's gradient nearly cancels it at the direction's end.


def is_wide(problem: Problem) -> bool:
    """Whether θ has more rows than the data can determine."""
    return len(jnp.atleast_1d(problem.null.params)) > problem.null_hessian.max_rank()


def suits_newton(problem: Problem) -> Array:
    """Whether to take Newton steps from the start: for ridge with more columns than rows."""
    regularizer, params = problem.regularizer, problem.null.params
    if isinstance(regularizer, Separable) and is_wide(problem) and not regularizer.constrained:
        return ~regularizer.kinked(params).any()
    return jnp.array(False)


def newton_step(
    problem: Problem, point: Point, lam: Array, memory: Any, reduction: Array, effort: Effort
) -> Correction:
    """Find the d with `(H + λ∇²R) d = −(∇L_n + λ∇R)` on the face, and propose to go along it.

    The system's residual is cut by the factor `reduction`; if that is 1, no work is done.
    With no leave to move, the direction is only for a gap, and the free coordinates are enough.
    """
    regularizer, params = problem.regularizer, point.params
    assert isinstance(regularizer, Separable)
    hessian, diagonal = problem.loss.hessian(point), problem.diagonal(point)
    face = regularizer.free_at(lam, params) | (regularizer.face(params) & (effort.max_steps > 0))
    face &= (diagonal > 0) & ~regularizer.on_boundary(params)
    slope, bend = jax.linearize(jax.grad(regularizer), params)
    stiffness = lam * regularizer.curvature(params)

    # Past the rank of H most directions feel only the penalty, so it alone should set the scale.
    rank = hessian.max_rank() * (params.size // len(jnp.atleast_1d(params)))
    penalty_rules = (face.sum() > rank) & jnp.all((stiffness > 0) | ~face)
    scale = jnp.where(penalty_rules, stiffness, diagonal + stiffness)
    direction, steps = newton_direction(
        problem,
        point,
        lam * slope,
        lambda d: lam * bend(d),
        ratio(face.astype(params.dtype), scale),
        reduction,
    )
    proposed, cut_short = _within_face(regularizer, hessian, point, lam, direction)
    # A smaller face has another direction, worth having unless its system is still singular.
    blocks = jnp.sum(face / regularizer.block_sums(jnp.ones_like(params)))
    proposal = Proposal(proposed, steps, cut_short & (blocks <= rank + 1), memory)
    return Correction(proposal, direction, lam * slope)


def newton_direction(
    problem: Problem,
    point: Point,
    slope: Array,
    bend: Callable[[Array], Array],
    preconditioner: Array,
    reduction: Array,
) -> tuple[Array, Array]:
    """The d with `H d + bend(d) = −(∇L_n + slope)` where the preconditioner is not 0; its cost."""
    # Solving past the gradient's own rounding would send θ far along the null space of H.
    gradient, rounding = point.gradient, machine_eps(slope) * jnp.abs(point.gradient)
    if (duality := problem.duality) is not None:
        # A rough solve stops far above the rounding, and can spare the careful passes over X.
        gradient, rounding = when(
            reduction < machine_eps(slope) ** 0.5,
            lambda: duality.careful_dual_point(point, None)[1:3],
            (gradient, duality.quick_dual_point(point).rounding),
        )
    hessian = problem.loss.hessian(point)
    return conjugate_gradient(
        lambda d: hessian @ d + bend(d),
        -(gradient + slope),
        preconditioner,
        reduction,
        rounding,
        jnp.minimum(10 + 4 * jnp.count_nonzero(preconditioner), _MAX_CG_STEPS).astype(jnp.int32),
    )


def _within_face(
    regularizer: Separable, hessian: Hessian, point: Point, lam: Array, direction: Array
) -> tuple[Array, Array]:
    """Where to go along a direction, and whether it carries some block through zero."""
    params = point.params
    # The model ends where a block passes through zero. Try to go further, leaving such blocks at 0.
    outward = regularizer.block_sums(params * direction)
    crosses = regularizer.kinked(params) & (outward < 0) & (lam > 0)
    crossing = jnp.where(crosses, ratio(regularizer.block_sums(params**2), -outward), jnp.inf)
    first = jnp.minimum(crossing.min(), 1)

    def landing(length: Array) -> Array:
        return regularizer.feasible(jnp.where(crossing <= length, 0, params + length * direction))

    def shorten(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        length = jnp.maximum(state[0] / 4, first)
        landed = landing(length)
        loss_change = inner(point.gradient + hessian @ (landed - params) / 2, landed - params)
        descends = loss_change + lam * (regularizer(landed) - regularizer(params)) < 0
        return length, descends, ~descends & (length > first)

    start = (jnp.full_like(first, 4), jnp.array(False), first < 1)
    length, descends, _ = lax.while_loop(
        lambda state: state[2], shorten, varying_like(start, first)
    )
    # A group may pass beside zero and not through it; then only the plain direction descends.
    return jnp.where(descends, landing(length), params + first * direction), first < 1
