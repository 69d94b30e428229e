"""The fast step: a proximal Newton step on the few coordinates that matter."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.accelerated import Curvature, Effort, Proposal, accelerate
from jaxcons.arrays import ratio, varying_like
from jaxcons.control import across_lanes, switch_together, when
from jaxcons.hessians import Hessian
from jaxcons.losses.base import Loss, Point
from jaxcons.regularizers import Regularizer, Separable
from jaxcons.solvers.kept_model import KeptModel
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.proximal_gradient import proximal_gradient_step
from jaxcons.solvers.set_sizes import highest, is_tall, set_sizes, switch_for

_MOST_PASSES = 3  # Each gains four digits.
_LARGE = 2**18  # So many entries repay a float32 copy, even of every column.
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
    memory: KeptModel | None,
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

    # Room for the whole of the most urgent block guarantees progress.
    entries = regularizer.block_sums(jnp.ones_like(point.params))[jnp.argmax(urgency)]
    most_urgent = jnp.ceil(entries.mean() / entries.size)
    needed = jnp.minimum(n_wanted, p if shared else _HEADROOM * active.sum() + most_urgent)
    branch = jnp.maximum(jnp.sum(needed > jnp.array(sizes)), first_branch)
    scores = jnp.where(active, jnp.inf, jnp.minimum(urgency, 1e30))
    branches: list[Callable[..., Proposal]] = [partial(_descend, size, shared) for size in sizes]
    switch = switch_together if shared else switch_for(hessian, sizes, not problem.loss.quadratic)
    if switch is not switch_together:  # A lane that has finished can then skip its turn.
        branch, branches = branch + 1, [_stay, *branches]
    branch = jnp.where(effort.max_steps > 0, branch, 0)
    return switch(branch, branches, problem, point, lam, memory, scores, n_wanted, effort)


def _stay(
    problem: Problem, point: Point, lam: Array, kept: Any, scores: Array, *unused: Any
) -> Proposal:
    return varying_like(Proposal(point.params, jnp.int32(0), jnp.array(False), kept), scores)


def _descend(
    size: int,
    shared: bool,
    problem: Problem,
    point: Point,
    lam: Array,
    kept: KeptModel | None,
    scores: Array,
    n_wanted: Array,
    effort: Effort,
) -> Proposal:
    """The step on the `size` rows of θ whose scores are highest."""
    hessian, penalty, p = problem.hessian(point), problem.regularizer, len(point.params)
    assert isinstance(penalty, Separable)
    chosen: Array | slice = slice(None)
    if size < p:
        chosen = highest(scores, size)
        hessian, penalty = hessian.restrict(chosen), penalty.restrict(chosen)
    if shared and not problem.loss.quadratic:
        # One product serves all lanes, where each would have to form a matrix of its own.
        model = hessian.in_single_precision()
    elif kept is not None and size == p:
        kept = kept.renewed(hessian, effort.last_fall, jnp.asarray(effort.max_steps > 0))
        model = kept.model
    elif size < p and not shared:
        model = hessian.brief_model()
    else:
        large = hessian.densities() is None and p * hessian.column_size() >= _LARGE
        model = hessian.model(may_copy=size < p or large)
    reduction = jnp.where(n_wanted <= size, _REDUCTION, _REDUCTION_IF_INCOMPLETE)
    if problem.loss.quadratic and (shared or size == p):  # The model may be the problem.
        reduction = jnp.where(n_wanted <= size, effort.reduction, reduction)
    reduction = jnp.maximum(effort.reduction, reduction)
    # Spend on the set at least what it costs to check all p coordinates.
    cheaper = p * problem.loss.hessian(point).column_size() // (size * model.column_size())
    least_steps = min(p // size if shared else 10 + cheaper, 50)
    metric = problem.null_diagonal[chosen]
    if not problem.loss.quadratic:  # A fill value in a row of no weight can overflow in float32.
        metric = jnp.where(jnp.isfinite(diagonal := model.diagonal()), diagonal, metric)

    def on_model(params: Array, gradient: Array, max_steps: Array | int) -> Proposal:
        return accelerate(
            lambda moved: gradient + model @ (moved - params),
            problem._replace(regularizer=penalty).prox(lam),
            params,
            gradient,
            metric,
            Effort(reduction, max_steps, least_steps, deepens=n_wanted > size),
            curvature=Curvature.CONSTANT,
        )

    if problem.loss.quadratic and size == p and model is not hessian:
        return _to_the_end(on_model, hessian, point, effort)
    proposal = on_model(point.params[chosen], point.gradient[chosen], effort.max_steps)
    return proposal._replace(params=point.params.at[chosen].set(proposal.params), memory=kept)


def _to_the_end(
    on_model: Callable[[Array, Array, Array], Proposal],
    hessian: Hessian,
    point: Point,
    effort: Effort,
) -> Proposal:
    """Go on from exact gradients, so that no later round has to form the same matrix again."""
    passes = jnp.clip(jnp.log(effort.in_all) / jnp.log(effort.reduction), 1, _MOST_PASSES)

    def advance(state: tuple[Array, Proposal]) -> tuple[Array, Proposal]:
        count, before = state
        gradient = when(
            count > 0,
            lambda: point.gradient + hessian @ (before.params - point.params),
            point.gradient,
        )
        after = on_model(before.params, gradient, effort.max_steps - before.steps)
        return count + 1, after._replace(steps=before.steps + after.steps)

    def unfinished(state: tuple[Array, Proposal]) -> Array:
        return (state[0] < passes) & ~state[1].needs_newton

    zero = jnp.zeros((), jnp.int32)
    first = varying_like((zero, Proposal(point.params, zero, jnp.array(False))), point.gradient)
    return lax.while_loop(unfinished, advance, first)[1]


def batched_step(
    problem: Problem, point: Point, lam: Array, memory: Any, effort: Effort
) -> Proposal:
    """For lanes of a `vmap` that share X. It keeps their steps in common matrix products."""
    if suits_working_set(problem.loss, problem.regularizer):
        return working_set_step(problem, point, lam, memory, effort, shared=True)
    return proximal_gradient_step(problem, point, lam, memory, effort)


def forming_on_demand(problem: Problem) -> Problem:
    """The problem for a single fit, which forms a large H only if it needs every column."""
    hessian = problem.loss.hessian(problem.null)
    tall = is_tall(hessian, len(problem.null.params))
    return problem._replace(null_hessian=hessian) if tall else problem
