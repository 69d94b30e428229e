"""The duality gap: the paper's ξ.

For `F(θ) = f(Xθ) + λR(θ)` and any u, with `z = −Xᵀu`, `F(θ) − min F` is at most the sum of two
non-negative Fenchel-Young terms,

    [f(Xθ) + f*(u) − <u, Xθ>] + [λR(θ) + (λR)*(z) − <z, θ>].

Primal minus dual is the same number, but loses it to cancellation. u is near the gradient of f,
and is shrunk until z is feasible. Each gap here is infinite if a conjugate is unknown.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner, machine_eps, ratio
from jaxcons.losses.base import DualPoint, Point
from jaxcons.regularizers.l1 import nearest_subgradient
from jaxcons.solvers.problem import Problem

_SLACK = 3  # In units of a careful product's rounding.


def quick_gap(problem: Problem, point: Point, lam: Array, memory: Any) -> Array:
    """The gap from the gradient at hand, supposing the worst of its rounding."""
    if problem.duality is None:
        return jnp.full_like(point.value, jnp.inf)
    dual = problem.duality.quick_dual_point(point)
    z = -dual.gradient - jnp.copysign(dual.rounding, dual.gradient)
    gap = _gap(problem, point, lam, memory, dual, z, jnp.abs(point.params))
    crude = _crude_gap(problem, point, lam, dual)
    # Along a direction that costs nothing, no supposing can stand in for the rounding's sign.
    gap = jnp.where(problem.unsettled(lam), crude, jnp.fmin(gap, crude))
    if (weights := problem.regularizer.l1_weights(point.params)) is None:
        return gap
    # Where any z is a dual point, the nearest subgradient needs no shrinking.
    z = nearest_subgradient(point.params, -point.gradient, lam * weights)
    if (nearest := problem.duality.dual_point_at(point, -z)) is None:
        return gap
    return jnp.fmin(
        gap, _with_rounding(problem, problem.duality.fenchel_young(point, nearest, 1.0))
    )


def careful_gap(
    problem: Problem, point: Point, lam: Array, memory: Any, direction: Array, subgradient: Array
) -> Array:
    """The gap from the gradient at the end of a Newton direction, which aims at `−subgradient`.

    No shrinking can meet the constraint `zⱼ = 0` of an unpenalized coordinate. This u meets it
    to within rounding, and so exactly for an X whose entries differ in their last digits.
    """
    if problem.duality is None:
        return jnp.full_like(point.value, jnp.inf)
    dual = problem.duality.careful_dual_point(point, direction)
    slack = _SLACK * dual.rounding
    z = jnp.clip(subgradient, -dual.gradient - slack, -dual.gradient + slack)
    # On tied coordinates the constraint is that z sums to zero.
    ignored = partial(problem.regularizer.ignored_near, point.params, lam)
    left = ignored(z)
    room = jnp.maximum(slack + jnp.sign(left) * (z + dual.gradient), 0)
    z -= room * jnp.clip(ratio(left, ignored(room)), -1, 1)
    # Where the terms of Xθ cancel heavily, those last digits may matter after all.
    reach = jnp.abs(point.params) + jnp.abs(direction)
    harmless = inner(slack, reach) <= machine_eps(z) ** 0.5 * problem.null_deviance
    gap = _gap(problem, point, lam, memory, dual, z, reach)
    return jnp.where(harmless, jnp.fmin(gap, _crude_gap(problem, point, lam, dual)), jnp.inf)


def _gap(
    problem: Problem, point: Point, lam: Array, memory: Any, dual: DualPoint, z: Array, reach: Array
) -> Array:
    """The two terms at a z that stands in for `−Xᵀu`, plus the difference times `reach`."""
    feasible = problem.regularizer.warm_fenchel_young(point.params, z, lam, memory)
    assert problem.duality is not None
    assert feasible is not None
    shrink, penalty_term = feasible
    loss_term = problem.duality.fenchel_young(point, dual, shrink)
    charge = inner(jnp.abs(z + dual.gradient) + dual.rounding, reach)
    return _with_rounding(problem, loss_term + penalty_term + charge)


def _crude_gap(problem: Problem, point: Point, lam: Array, dual: DualPoint) -> Array:
    """u = 0 is always feasible, and says only that the deviance and R are not negative."""
    assert problem.duality is not None
    deviance = problem.duality.fenchel_young(point, dual, 0.0)
    return _with_rounding(problem, deviance + problem.regularizer.times(lam, point.params))


def _with_rounding(problem: Problem, gap: Array) -> Array:
    return gap + machine_eps(gap) * (64 * gap + problem.null_deviance)
