"""The duality gap: the paper's ξ.

For `F(θ) = f(Xθ) + λR(θ)` and any u, with `z = −Xᵀu`, `F(θ) − min F` is at most the sum of two
non-negative Fenchel-Young terms,

    [f(Xθ) + f*(u) − <u, Xθ>] + [λR(θ) + (λR)*(z) − <z, θ>].

Primal minus dual is the same number, but loses it to cancellation. u is near the gradient of f,
and is shrunk until z is feasible. Each gap here is infinite if a conjugate is unknown.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner, machine_eps
from jaxcons.losses.base import DualPoint, Point
from jaxcons.solvers.problem import Problem

_SLACK = 3  # In units of a careful product's rounding.


def quick_gap(problem: Problem, point: Point, lam: Array) -> Array:
    """The gap from the gradient at hand, supposing the worst of its rounding."""
    if problem.duality is None:
        return jnp.full_like(point.value, jnp.inf)
    dual = problem.duality.quick_dual_point(point)
    z = -dual.gradient - jnp.copysign(dual.rounding, dual.gradient)
    return _gap(problem, point, lam, dual, z, jnp.abs(point.params))


def careful_gap(problem: Problem, point: Point, lam: Array, direction: Array) -> Array:
    """The gap from the gradient at the end of a Newton direction.

    No shrinking can meet the constraint `zⱼ = 0` of an unpenalized coordinate. This u meets it
    to within rounding, and so exactly for an X whose entries differ in their last digits.
    """
    if problem.duality is None:
        return jnp.full_like(point.value, jnp.inf)
    dual = problem.duality.careful_dual_point(point, direction)
    subgradient = lam * jnp.nan_to_num(jax.grad(problem.regularizer)(point.params))
    slack = _SLACK * dual.rounding
    z = jnp.clip(subgradient, -dual.gradient - slack, -dual.gradient + slack)
    # Where the terms of Xθ cancel heavily, those last digits may matter after all.
    reach = jnp.abs(point.params) + jnp.abs(direction)
    harmless = inner(slack, reach) <= machine_eps(z) ** 0.5 * problem.null_deviance
    return jnp.where(harmless, _gap(problem, point, lam, dual, z, reach), jnp.inf)


def _gap(
    problem: Problem, point: Point, lam: Array, dual: DualPoint, z: Array, reach: Array
) -> Array:
    """The two terms at a z that stands in for `−Xᵀu`, plus the difference times `reach`."""
    params, regularizer = point.params, problem.regularizer
    feasible = regularizer.fenchel_young(params, z, lam)
    assert problem.duality is not None
    assert feasible is not None
    shrink, penalty_term = feasible
    loss_term = problem.duality.fenchel_young(point, dual, shrink)
    charge = inner(jnp.abs(z + dual.gradient) + dual.rounding, reach)
    # u = 0 is always feasible, and says only that the deviance and the penalty are not negative.
    crude = problem.duality.fenchel_young(point, dual, 0.0) + lam * regularizer(params)
    eps = machine_eps(crude)
    gap = jnp.fmin(loss_term + penalty_term + charge, crude)
    return gap * (1 + 64 * eps) + eps * problem.null_deviance
