"""The fast step: a proximal Newton step on the few coordinates that matter."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.accelerated import Curvature, Effort, Proposal, accelerate
from jaxcons.arrays import ratio
from jaxcons.control import across_lanes
from jaxcons.losses.base import Point
from jaxcons.regularizers import Separable
from jaxcons.solvers.problem import Problem

_SMALLEST_SET = 128
_HEADROOM = 1.25
# There is little use in solving a model well, and even less while its set is incomplete.
_REDUCTION, _REDUCTION_IF_INCOMPLETE = 0.03, 0.3


def working_set_step(
    problem: Problem, point: Point, lam: Array, memory: None, effort: Effort
) -> Proposal:
    """Minimize the loss's quadratic model plus `λR` over a working set.

    The set holds the nonzero blocks and those nearest to joining them. Shapes are static, so
    the program has a branch for each of a few sizes. The last takes every coordinate, which
    is why no support is too large. Of a matrix, the set takes whole rows.
    """
    regularizer, hessian, p = problem.regularizer, problem.hessian(point), len(point.params)
    assert isinstance(regularizer, Separable)
    active = regularizer.face(point.params) | problem.free(lam)
    urgency = jnp.where(active, 0, ratio(regularizer.block_levels(-point.gradient), lam))
    urgency = urgency.reshape(p, -1).max(axis=1)
    active = active.reshape(p, -1).any(axis=1)
    n_wanted = jnp.sum(active | (urgency > 1))

    def descend(size: int) -> Proposal:
        chosen: Array | slice = slice(None)
        model, penalty = hessian, regularizer
        if size < p:
            # Ranking is many times faster in float32, and gathering is faster in order.
            rank = jnp.where(active, jnp.inf, jnp.minimum(urgency, 1e30)).astype(jnp.float32)
            chosen = jnp.sort(lax.top_k(rank, size)[1])
            model, penalty = hessian.restrict(chosen), regularizer.restrict(chosen)
        model = model.model(may_copy=size < p)
        params, gradient = point.params[chosen], point.gradient[chosen]
        reduction = jnp.where(n_wanted <= size, _REDUCTION, _REDUCTION_IF_INCOMPLETE)
        if size == p and problem.loss.quadratic:
            reduction = jnp.asarray(effort.reduction)  # The model is the problem.
        proposal = accelerate(
            lambda moved: gradient + model @ (moved - params),
            problem._replace(regularizer=penalty).prox(lam),
            params,
            gradient,
            problem.null_diagonal[chosen] if problem.loss.quadratic else model.diagonal(),
            # Spend on the set at least what it costs to check all p coordinates.
            Effort(
                jnp.maximum(effort.reduction, reduction), effort.max_steps, min(10 + p // size, 50)
            ),
            curvature=Curvature.CONSTANT,
        )
        return proposal._replace(params=point.params.at[chosen].set(proposal.params))

    sizes = _set_sizes(p, hessian.max_rank())
    # Room for the whole of the most urgent block guarantees progress.
    entries = regularizer.block_sums(jnp.ones_like(point.params))[jnp.argmax(urgency)]
    most_urgent = jnp.ceil(entries.mean() / entries.size)
    needed = jnp.minimum(n_wanted, _HEADROOM * active.sum() + most_urgent)
    branch = jnp.where(effort.max_steps > 0, jnp.sum(needed > jnp.array(sizes)), 0)
    return lax.switch(across_lanes(branch), [partial(descend, size) for size in sizes])


def _set_sizes(p: int, rank: int) -> list[int]:
    """Doubling sizes, for as long as a set saves work and a sparse fit could need it; then p."""
    sizes, size = [], _SMALLEST_SET
    # A set that costs far less than checking all p coordinates would only add rounds.
    while size < min(p / 16, rank / 2):
        size *= 2
    while size <= min(p / 2, max(8 * rank, _SMALLEST_SET)):
        sizes.append(size)
        size *= 2
    return [*sizes, p]
