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
    """Descend on every coordinate. Lanes of a `vmap` that share X share its products.

    Where the Hessian is cheaper than the gradient, it descends on the quadratic model.
    """
    loss, model = problem.loss, None
    if loss.quadratic:
        model = problem.null_hessian
    elif loss.has_cheap_hessian:
        model = loss.hessian(point).model(may_copy=True)

    def gradient_at(params: Array) -> Array:
        if model is None:
            return loss.evaluate(params).gradient
        return point.gradient + model @ (params - point.params)

    if not loss.quadratic:
        # Hand back now and then, so that the scaling follows the curvature.
        effort = effort._replace(reduction=jnp.maximum(effort.reduction, 1e-2))
    return accelerate(
        gradient_at,
        problem.prox(lam),
        point.params,
        point.gradient,
        step_metric(problem.regularizer, problem.diagonal(point)),
        effort,
        curvature=Curvature.UNKNOWN if model is None else Curvature.CONSTANT,
        memory=memory,
    )
