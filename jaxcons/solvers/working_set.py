"""The fast step: a proximal Newton step on the few coordinates that matter."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.accelerated import Curvature, Effort, Proposal, accelerate
from jaxcons.arrays import ratio
from jaxcons.control import across_lanes
from jaxcons.hessians import NARROW_BLOCK, Hessian
from jaxcons.losses.base import Loss, Point
from jaxcons.regularizers import Regularizer, Separable
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.proximal_gradient import proximal_gradient_step

_SMALLEST_SET = 128
_SHARED_SETS = (32, 128, 512)
_HEADROOM = 1.25
_DENSE_ENOUGH = 1 / 64  # Columns this full are faster as a dense block.
# There is little use in solving a model well, and even less while its set is incomplete.
_REDUCTION, _REDUCTION_IF_INCOMPLETE = 0.03, 0.3


def suits_working_set(loss: Loss, regularizer: Regularizer) -> bool:
    """Whether both can be restricted to some rows of θ."""
    return loss.has_columns and isinstance(regularizer, Separable)


def working_set_step(
    problem: Problem,
    point: Point,
    lam: Array,
    memory: None,
    effort: Effort,
    *,
    shared: bool = False,
) -> Proposal:
    """Minimize the loss's quadratic model plus `λR` over a working set.

    The set holds the nonzero blocks and those nearest to joining them. Shapes are static, so
    the program has a branch for each of a few sizes. The last takes every coordinate, which
    is why no support is too large. Of a matrix, the set takes whole rows.

    If `shared`, the lanes of a `vmap` use the union of their sets, and so the same columns.
    """
    regularizer, hessian, p = problem.regularizer, problem.hessian(point), len(point.params)
    assert isinstance(regularizer, Separable)
    active = regularizer.face(point.params) | regularizer.free_at(lam, point.params)
    urgency = jnp.where(active, 0, ratio(regularizer.block_levels(-point.gradient), lam))
    urgency = urgency.reshape(p, -1).max(axis=1)
    active = active.reshape(p, -1).any(axis=1)
    if shared:
        moving = effort.max_steps > 0
        active, urgency = across_lanes(active & moving), across_lanes(jnp.where(moving, urgency, 0))
    wanted = active | (urgency > 1)
    n_wanted, densities = wanted.sum(), hessian.densities()
    sizes, first_branch = set_sizes(hessian, p, shared), jnp.array(0)
    if densities is not None:
        # In text or counts a few columns hold most of the entries. Those only fill up a set if
        # they are about to join it, and the first size is only for a set made of them.
        densities = densities.reshape(p, -1)[:, 0]
        urgency = jnp.where((densities > 8 * densities.mean()) & (urgency < 0.9), 0, urgency)
        first_branch = jnp.int32(jnp.sum(densities * wanted) < _DENSE_ENOUGH * n_wanted)

    def descend(size: int) -> Proposal:
        chosen: Array | slice = slice(None)
        model, penalty = hessian, regularizer
        if size < p:
            chosen = highest(jnp.where(active, jnp.inf, jnp.minimum(urgency, 1e30)), size)
            model, penalty = hessian.restrict(chosen), regularizer.restrict(chosen)
        # One product serves all lanes, where each would have to form a matrix of its own.
        lanes_differ = shared and not problem.loss.quadratic
        model = model.in_single_precision() if lanes_differ else model.model(may_copy=size < p)
        params, gradient = point.params[chosen], point.gradient[chosen]
        reduction = jnp.where(n_wanted <= size, _REDUCTION, _REDUCTION_IF_INCOMPLETE)
        if problem.loss.quadratic and (shared or size == p):  # The model may be the problem.
            reduction = jnp.where(n_wanted <= size, effort.reduction, reduction)
        # Spend on the set at least what it costs to check all p coordinates.
        least_steps = min((0 if shared else 10) + p // size, 50)
        proposal = accelerate(
            lambda moved: gradient + model @ (moved - params),
            problem._replace(regularizer=penalty).prox(lam),
            params,
            gradient,
            problem.null_diagonal[chosen] if problem.loss.quadratic else model.diagonal(),
            Effort(jnp.maximum(effort.reduction, reduction), effort.max_steps, least_steps),
            curvature=Curvature.CONSTANT,
        )
        return proposal._replace(params=point.params.at[chosen].set(proposal.params))

    # Room for the whole of the most urgent block guarantees progress.
    entries = regularizer.block_sums(jnp.ones_like(point.params))[jnp.argmax(urgency)]
    most_urgent = jnp.ceil(entries.mean() / entries.size)
    needed = jnp.minimum(n_wanted, p if shared else _HEADROOM * active.sum() + most_urgent)
    branch = jnp.maximum(jnp.sum(needed > jnp.array(sizes)), first_branch)
    branch = jnp.where(effort.max_steps > 0, branch, 0)
    return lax.switch(across_lanes(branch), [partial(descend, size) for size in sizes])


def batched_step(
    problem: Problem, point: Point, lam: Array, memory: Any, effort: Effort
) -> Proposal:
    """For lanes of a `vmap` that share X. It keeps their steps in common matrix products."""
    if suits_working_set(problem.loss, problem.regularizer):
        return working_set_step(problem, point, lam, memory, effort, shared=True)
    return proximal_gradient_step(problem, point, lam, memory, effort)


def highest(scores: Array, size: int) -> Array:
    """The indices of the highest scores."""
    # Ranking is many times faster in float32, and gathering is faster in order.
    return jnp.sort(lax.top_k(scores.astype(jnp.float32), size)[1])


def set_sizes(hessian: Hessian, p: int, shared: bool = False) -> list[int]:
    """The sizes of set that get a compiled branch each. The last is p."""
    if shared and hessian.densities() is None:
        return [*(size for size in _SHARED_SETS if size <= p / 4), p]
    sizes = _dense_set_sizes if hessian.densities() is None else _sparse_set_sizes
    return sizes(p, hessian.max_rank())


def _dense_set_sizes(p: int, rank: int) -> list[int]:
    """Doubling sizes, for as long as a set saves work and a sparse fit could need it; then p."""
    sizes, size = [], _SMALLEST_SET
    # A set that costs far less than checking all p coordinates would only add rounds.
    while size < min(p / 16, rank / 2):
        size *= 2
    while size <= min(p / 2, max(8 * rank, _SMALLEST_SET)):
        sizes.append(size)
        size *= 2
    return [*sizes, p]


def _sparse_set_sizes(p: int, rank: int) -> list[int]:
    """A dense block, then sizes four times apart: spare columns cost little, and compiling much."""
    sizes, size = [NARROW_BLOCK] if p >= 2 * NARROW_BLOCK else [], 4 * NARROW_BLOCK
    while size < min(p / 512, rank / 2):
        size *= 2
    while size <= min(p / 2, max(8 * rank, 4 * NARROW_BLOCK)):
        sizes.append(size)
        size *= 4
    return [*sizes, p]
