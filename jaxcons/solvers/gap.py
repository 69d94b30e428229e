"""The duality gap: the paper's ξ."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner, machine_eps
from jaxcons.losses.base import Point
from jaxcons.solvers.problem import Problem


def has_gap(problem: Problem) -> bool:
    """Whether the loss and the regularizer both know their conjugates."""
    null = problem.null
    term = jax.eval_shape(problem.regularizer.fenchel_young, null.params, null.gradient, null.value)
    return problem.duality is not None and term is not None


def duality_gap(
    problem: Problem, point: Point, lam: Array, direction: Array | None = None
) -> Array:
    """An upper bound on `F(θ) − min F`, for `F(θ) = f(Xθ) + λR(θ)`; infinite if none is known.

    For any u, with `z = −Xᵀu`, the bound is the sum of two non-negative Fenchel-Young terms,

        [f(Xθ) + f*(u) − <u, Xθ>] + [λR(θ) + (λR)*(z) − <z, θ>].

    Primal minus dual is the same number, but loses it to cancellation. u is the gradient of f,
    shrunk until z is feasible. Shrinking cannot meet the constraint `zⱼ = 0` of an unpenalized
    coordinate; taking u at the end of a Newton `direction` does.
    """
    params, regularizer = point.params, problem.regularizer
    if problem.duality is None:
        return jnp.full_like(point.value, jnp.inf)
    dual = problem.duality.dual_point(point, direction)

    # Xᵀu is known only up to rounding: take the value nearest a subgradient, and pay for the move.
    subgradient = lam * jnp.nan_to_num(jax.grad(regularizer)(params))
    z = jnp.clip(subgradient, -dual.gradient - dual.slack, -dual.gradient + dual.slack)
    allowance = inner(jnp.abs(z + dual.gradient) + dual.rounding, jnp.abs(params))

    feasible = regularizer.fenchel_young(params, z, lam)
    if feasible is None:
        return jnp.full_like(point.value, jnp.inf)
    shrink, penalty_term = feasible
    gap = problem.duality.fenchel_young(point, shrink * dual.residual) + penalty_term + allowance

    # u = 0 is always feasible, and says only that the deviance and the penalty cannot be negative.
    crude = problem.duality.fenchel_young(point, None) + lam * regularizer(params)
    eps = machine_eps(gap)
    return jnp.fmin(gap, crude) * (1 + 64 * eps) + eps * problem.null_deviance
