"""The fast step for the graphical lasso: block coordinate ascent on its dual.

The dual maximizes `log det W` over `|W − S| ≤ λw`. Its best row j, given the others, is `βW`
for the β that solves a lasso with Gram matrix W (Banerjee, El Ghaoui and d'Aspremont, 2008).
That lasso is conditioned like W, where a Newton step is conditioned like its square.

A rough sweep takes a tile of rows at once, so its work is matrix products. If W is so near to
singular that this is slow, or costs it its definiteness, exact sweeps take one row at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.accelerated import Effort, Proposal
from jaxcons.arrays import inner, machine_eps, matmul, ratio, root, symmetrized, varying_like
from jaxcons.control import across_lanes, select, when
from jaxcons.losses import GaussianGraphical
from jaxcons.losses.base import Point
from jaxcons.regularizers.l1 import nearest_subgradient
from jaxcons.solvers import small_lassos
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.proximal_gradient import proximal_gradient_step

_TILES, _EXACT = 16, 3
_OVERSHOOT = 1.4  # Successive over-relaxation, for as long as each sweep moves less than the last.
_LEAST_REDUCTION = 0.01  # Before that, the rows disagree too much to make a definite Θ.


class _State(NamedTuple):
    dual: Array  #: W.
    slopes: Array  #: Each variable's β, a row for each.
    change: Array  #: In both, squared, over this sweep.
    steps: Array  #: The mean over the rows.


class _Sweeps(NamedTuple):
    last: _State
    first_change: Array
    care: Array  #: Each level cuts the rough sweeps' error tenfold, until they are exact.
    overshoot: Array
    going: Array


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
    eps, reduction = machine_eps(S), jnp.minimum(effort.reduction, _LEAST_REDUCTION)

    def advance(sweeps: _Sweeps) -> _Sweeps:
        before, care = sweeps.last, sweeps.care
        # Past about this many steps, solving each row exactly costs less.
        exact, patience = across_lanes(care >= _EXACT), 50 + 2 * d
        roughly = partial(small_lassos.roughly, Effort(0.3 * 0.1**care, 2 * patience))
        after = lax.cond(
            exact,
            lambda: _sweep(before, S, bounds, small_lassos.exactly, d, 1.0),
            lambda: _sweep(before, S, bounds, roughly, _TILES, sweeps.overshoot),
        )
        share = _definite_share(before.dual, after.dual)
        after = after._replace(dual=after.dual + (1 - share) * (before.dual - after.dual))
        sound, slowing = share > 0, after.change < before.change
        care = jnp.where(after.steps - before.steps > patience, _EXACT, care + (share < 0.5))
        first = jnp.where(sweeps.first_change > 0, sweeps.first_change, after.change)
        # A nearly singular W cannot be rebuilt from Θ, so exact sweeps go on to their rounding.
        at_rounding = ~slowing & (after.change < jnp.where(exact, eps**0.5, d * (100 * eps) ** 2))
        done = at_rounding | (~exact & (after.change <= reduction**2 * first))
        done |= ~sound | (after.change <= d * (4 * eps) ** 2)
        going = (~done | (~exact & (care > sweeps.care))) & (after.steps < effort.max_steps)
        last = select(sound, after, before._replace(steps=after.steps))
        overshoot = jnp.where(slowing & (care == 0), _OVERSHOOT, jnp.ones_like(care))
        return _Sweeps(last, first, care, overshoot, going)

    dual = _dual_start(S, bounds, params, -point.gradient / units)
    slopes = jnp.where(diagonal, 0, -params / jnp.diagonal(params)[:, None])
    zero = jnp.zeros_like(lam)
    first = _Sweeps(
        _State(dual, slopes, zero + jnp.inf, zero), zero, zero, zero + 1, jnp.array(True)
    )
    end = lax.while_loop(lambda sweeps: sweeps.going, advance, varying_like(first, dual)).last

    implied = (diagonal - end.slopes) / (1 - jnp.sum(end.dual * end.slopes, axis=1))[:, None]
    proposed = symmetrized(implied) / units
    proposal = Proposal(proposed, end.steps.astype(jnp.int32), jnp.array(False), memory)
    # With weights of zero and a singular S, there may have been no definite W to start from.
    slope = inner(point.gradient, proposed - point.params)
    slope += lam * inner(weights, jnp.abs(proposed) - jnp.abs(point.params))
    failed = ~(slope <= point.rounding) | (end.change == jnp.inf)
    return when(
        failed, lambda: proximal_gradient_step(problem, point, lam, memory, effort), proposal
    )


def _sweep(
    state: _State, S: Array, bounds: Array, solve: Callable[..., Any], tiles: int, overshoot: Any
) -> _State:
    """Update each row once, in about so many tiles."""
    d = len(S)
    size = -(-d // tiles)
    tiles = -(-d // size)

    def update(tile: Array, state: _State) -> _State:
        # Neighbouring variables tend to be alike, so a tile takes distant ones.
        rows = (tile + tiles * jnp.arange(size)) % d
        W, target, bound, start = state.dual, S[rows], bounds[rows], state.slopes[rows]
        itself = rows[:, None] == jnp.arange(d)
        slopes, steps = solve(W, target, jnp.where(itself, jnp.inf, bound), start)
        move = jnp.clip(matmul(slopes, W), target - bound, target + bound) - W[rows]
        new = jnp.clip(W[rows] + overshoot * move, target - bound, target + bound)
        new = new.at[:, rows].set(symmetrized(new[:, rows]))
        return _State(
            W.at[rows].set(new).at[:, rows].set(new.T),
            state.slopes.at[rows].set(slopes),
            state.change + inner(slopes - start, slopes - start) + inner(move, move),
            state.steps + steps.astype(S.dtype) / tiles,
        )

    return lax.fori_loop(0, tiles, update, state._replace(change=jnp.zeros_like(state.change)))


def _dual_start(S: Array, bounds: Array, params: Array, pull: Array) -> Array:
    """A feasible, definite W near `Θ⁻¹ = S + pull`."""
    nearest = S + nearest_subgradient(params, pull, bounds)
    # A mixture of S with a definite matrix is definite, if further from the optimum.
    inward = jnp.eye(len(S), dtype=S.dtype) - S
    share = jnp.min(ratio(bounds, jnp.abs(inward), 1), where=bounds > 0, initial=1)
    mixture = S + jnp.clip(share * inward, -bounds, bounds)
    return jnp.where(_is_definite(nearest), nearest, mixture)


def _definite_share(before: Array, after: Array) -> Array:
    """The longest of a few steps from one W towards the next that keeps it definite, or 0."""

    def too_long(share: Array) -> Array:
        return (share > 0) & ~_is_definite(after + (1 - share) * (before - after))

    whole = varying_like(jnp.ones((), before.dtype), after)
    return lax.while_loop(too_long, lambda share: jnp.where(share > 0.2, share / 2, 0), whole)


def _is_definite(matrix: Array) -> Array:
    return jnp.isfinite(lax.linalg.cholesky(matrix, symmetrize_input=False)[-1, -1])
