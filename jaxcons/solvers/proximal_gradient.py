"""The general step: accelerated proximal gradient descent on the whole problem."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcons.accelerated import Curvature, Effort, Proposal, accelerate
from jaxcons.losses.base import Point
from jaxcons.solvers.problem import Problem, step_metric


def proximal_gradient_step(
    problem: Problem, point: Point, lam: Array, memory: Any, effort: Effort
) -> Proposal:
    """Descend on every coordinate. Lanes of a `vmap` that share X share its products."""

    def gradient_at(params: Array) -> Array:
        if problem.loss.quadratic:
            return point.gradient + problem.null_hessian @ (params - point.params)
        return problem.loss.evaluate(params).gradient

    if not problem.loss.quadratic:
        # Hand back now and then, so that the scaling follows the curvature.
        effort = effort._replace(reduction=jnp.maximum(effort.reduction, 1e-2))
    return accelerate(
        gradient_at,
        problem.prox(lam),
        point.params,
        point.gradient,
        step_metric(problem.regularizer, problem.diagonal(point)),
        effort,
        curvature=Curvature.CONSTANT if problem.loss.quadratic else Curvature.UNKNOWN,
        memory=memory,
    )
