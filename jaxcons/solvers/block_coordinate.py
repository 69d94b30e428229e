"""The fast step for the graphical lasso: block coordinate ascent on its dual.

The dual maximizes `log det W` over `|W − S| ≤ λw`. Its best row j, given the others, is `βW`
for the β that solves a lasso with Gram matrix W (Banerjee, El Ghaoui and d'Aspremont, 2008).
That lasso is conditioned like W, where a Newton step is conditioned like its square. A tile
of rows is solved at once, so the work is matrix products.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.accelerated import Curvature, Effort, Proposal, accelerate
from jaxcons.arrays import inner, machine_eps, matmul, ratio, root, soft_threshold, varying_like
from jaxcons.control import when
from jaxcons.losses import GaussianGraphical
from jaxcons.losses.base import Point
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.proximal_gradient import proximal_gradient_step

_TILES = 16
_OVERSHOOT = 1.3  # Successive over-relaxation.
_FOR_A_TILE = Effort(reduction=0.2, max_steps=500)
_LEAST_REDUCTION = 0.01  # Before that, the rows disagree too much to make a definite Θ.


class _State(NamedTuple):
    dual: Array  #: W.
    slopes: Array  #: Each variable's β, a row for each.
    change: Array  #: In W, squared, over this sweep.
    products: Array


def suits_block_coordinate(problem: Problem) -> bool:
    """Whether the problem is a graphical lasso."""
    is_lasso = problem.regularizer.l1_weights(problem.null.params) is not None
    return is_lasso and isinstance(problem.loss, GaussianGraphical)


def block_coordinate_step(
    problem: Problem, point: Point, lam: Array, memory: Any, effort: Effort
) -> Proposal:
    """Sweep over the rows until W settles, and propose the Θ that their regressions imply."""
    weights = problem.regularizer.l1_weights(point.params)
    assert weights is not None
    assert isinstance(problem.loss, GaussianGraphical)
    d, bounds = len(weights), lam * weights
    # Work in the units in which W has a unit diagonal.
    spread = root(jnp.diagonal(problem.loss.covariance + bounds))
    units, diagonal = spread * spread[:, None], jnp.eye(d, dtype=bool)
    bounds = jnp.where(diagonal, 0, bounds / units)
    S, params = jnp.where(diagonal, 1, problem.loss.covariance / units), point.params * units
    size = -(-d // _TILES)
    tiles = -(-d // size)

    def update(tile: Array, state: _State) -> _State:
        # Neighbouring variables tend to be alike, so a tile takes distant ones.
        rows = (tile + tiles * jnp.arange(size)) % d
        W, target, bound, start = state.dual, S[rows], bounds[rows], state.slopes[rows]
        fitted, rounded = matmul(start, W), W.astype(jnp.float32)

        def gradient_at(slopes: Array) -> Array:
            return fitted - target + matmul((slopes - start).astype(jnp.float32), rounded)

        def prox(v: Array, step: Array, *unused: Any) -> tuple[Array, None]:
            return jnp.where(diagonal[rows], 0, soft_threshold(v, step * bound)), None

        metric = ratio(jnp.sum(fitted * start, 1), jnp.sum(start**2, 1), 1).clip(min=1)[:, None]
        end = accelerate(
            gradient_at,
            prox,
            start,
            fitted - target,
            metric,
            _FOR_A_TILE,
            curvature=Curvature.CONSTANT,
        )
        move = target + jnp.clip(gradient_at(end.params), -bound, bound) - W[rows]
        new = jnp.clip(W[rows] + _OVERSHOOT * move, target - bound, target + bound)
        new = new.at[:, rows].set((new[:, rows] + new[:, rows].T) / 2)
        return _State(
            W.at[rows].set(new).at[:, rows].set(new.T),
            state.slopes.at[rows].set(end.params),
            state.change + inner(end.params - start, end.params - start) + inner(move, move),
            state.products + end.steps,
        )

    def sweep(carried: tuple[_State, Array]) -> tuple[_State, Array]:
        state, enough = carried
        state = lax.fori_loop(0, tiles, update, state._replace(change=jnp.zeros_like(enough)))
        reduction = jnp.minimum(effort.reduction, _LEAST_REDUCTION)
        first = jnp.maximum(reduction**2 * state.change, d * (4 * machine_eps(S)) ** 2)
        return state, jnp.where(enough < 0, first, enough)

    def unsettled(carried: tuple[_State, Array]) -> Array:
        state, enough = carried
        return (state.change > enough) & (state.products < tiles * effort.max_steps)

    dual = _dual_start(S, bounds, params, -point.gradient / units)
    slopes = jnp.where(diagonal, 0, -params / jnp.diagonal(params)[:, None])
    zero = jnp.zeros_like(lam)
    first = _State(dual, slopes, zero, jnp.zeros((), jnp.int32)), zero - 1
    end, _ = lax.while_loop(unsettled, sweep, varying_like(first, dual))

    implied = (diagonal - end.slopes) / (1 - jnp.sum(end.dual * end.slopes, axis=1))[:, None]
    proposed = (implied + implied.T) / (2 * units)
    proposal = Proposal(proposed, end.products // tiles, jnp.array(False), memory)
    # Rows of one tile move together, which can in principle cost W its definiteness.
    slope = inner(point.gradient, proposed - point.params)
    slope += lam * inner(weights, jnp.abs(proposed) - jnp.abs(point.params))
    failed = ~(slope <= point.rounding)
    return when(
        failed, lambda: proximal_gradient_step(problem, point, lam, memory, effort), proposal
    )


def _dual_start(S: Array, bounds: Array, params: Array, pull: Array) -> Array:
    """A feasible, definite W near `Θ⁻¹ = S + pull`."""
    nearest = S + jnp.where(params == 0, jnp.clip(pull, -bounds, bounds), bounds * jnp.sign(params))
    # A mixture of S with a definite matrix is definite, if further from the optimum.
    inward = jnp.eye(len(S), dtype=S.dtype) - S
    share = jnp.min(ratio(bounds, jnp.abs(inward), 1), where=bounds > 0, initial=1)
    mixture = S + jnp.clip(share * inward, -bounds, bounds)
    return jnp.where(jnp.isfinite(jnp.linalg.cholesky(nearest)).all(), nearest, mixture)
