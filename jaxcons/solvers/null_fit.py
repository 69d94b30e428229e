"""The λ beyond which the fit no longer changes."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import is_traced, varying_like
from jaxcons.losses.base import Domain, Loss
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import satisfied
from jaxcons.solvers.problem import check_pair, on_domain
from jaxcons.solvers.solution import Solution
from jaxcons.solvers.solve import reported, solve

_MARGIN, _MAX_TRIES = 16, 12


def lambda_max(loss: Loss, regularizer: Regularizer) -> Array:
    """The least λ at which every penalized coefficient is zero; infinite for ridge.

    For a norm it is `‖∇L_n(θ₀)‖_*`, where θ₀ fits the intercept and any unpenalized coordinates.
    For total variation it is the least λ at which all connected coefficients are equal. For
    `Clustering` it is an upper bound, and only a guide if R leaves something free.

    >>> float(jc.lambda_max(losses.GLM([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5]), reg.L1()))
    1.5
    """
    check_pair(loss, regularizer)
    if Domain.SIMPLEX in loss.domain:
        raise ValueError("θ is a distribution, which no λ makes zero, so there is no lambda_max")
    origin = _origin(loss)
    given, regularizer = regularizer, _on_edges(regularizer, loss)
    free = regularizer.free(origin)
    if free is None or not (is_traced(free) or free.any()):
        return _level_at_origin(loss, regularizer)
    level, solution = _level_at_null_fit(loss, given)
    reported(solution, loss, regularizer, stacklevel=3)
    return _if_in_domain(level, loss, regularizer, solution.params)


@jax.jit
def _level_at_origin(loss: Loss, regularizer: Regularizer) -> Array:
    origin = _origin(loss)
    return _if_in_domain(_level(loss, regularizer, origin), loss, regularizer, origin)


@jax.jit
def _if_in_domain(level: Array, loss: Loss, regularizer: Regularizer, params: Array) -> Array:
    """No λ is enough if the loss is infinite once the penalized part of θ is zero."""
    value, at_start = (loss.evaluate(x).value for x in (regularizer.ignored(params), loss.start()))
    # A user's function may be NaN there. So may the level, which must stay NaN for bad input.
    valid = satisfied([*loss.requirements(), *regularizer.requirements()]) & jnp.isfinite(at_start)
    return jnp.where(valid & ~jnp.isfinite(value), jnp.inf, level)


@jax.jit
def _origin(loss: Loss) -> Array:
    """Where the penalty pulls θ. A loss of the user's may start elsewhere."""
    return jnp.zeros_like(loss.start()) if loss.domain == Domain.ARRAY else loss.start()


def _on_edges(regularizer: Regularizer, loss: Loss) -> Regularizer:
    """R on the loss's domain. No λ zeroes the diagonal of a definite matrix, so it is left out."""
    domain = loss.domain | Domain.FREE_DIAGONAL if Domain.DEFINITE in loss.domain else loss.domain
    return on_domain(regularizer, domain, loss.params_shape)


@jax.jit
def _level(loss: Loss, regularizer: Regularizer, params: Array) -> Array:
    """The least λ that holds the fit at θ, which is zero but for what R ignores."""
    start, pull = regularizer.feasible(_origin(loss)), loss.pull(params)
    pull -= regularizer.ignored_near(params, jnp.ones(()), pull)
    if not regularizer.constrained:
        level = regularizer.zero_level(pull)
    else:
        level = regularizer.tangent(params).zero_level(pull)
        level = jnp.where(jnp.allclose(start, regularizer.ignored(start), atol=0), level, jnp.inf)
    return jnp.where(satisfied([*loss.requirements(), *regularizer.requirements()]), level, jnp.nan)


@jax.jit
def _level_at_null_fit(loss: Loss, regularizer: Regularizer) -> tuple[Array, Solution]:
    """Any λ above the level gives the null fit, so raise λ until it is well above."""

    def attempt(
        state: tuple[Array, Array, Solution, Array],
    ) -> tuple[Array, Array, Solution, Array]:
        lam = _MARGIN * jnp.maximum(state[0], state[1])
        solution = solve(loss, regularizer, lam)
        return (
            lam,
            _level(loss, _on_edges(regularizer, loss), solution.params),
            solution,
            state[3] + 1,
        )

    def too_low(state: tuple[Array, Array, Solution, Array]) -> Array:
        lam, level, _, tries = state
        return (tries == 0) | ((2 * level > lam) & (level < jnp.inf) & (tries < _MAX_TRIES))

    # The start may be the unpenalized minimum, where only the way back to the origin costs.
    null = loss.null_point()
    guess = jnp.abs(null.gradient + loss.hessian(null) @ (_origin(loss) - null.params)).sum()
    shapes = jax.eval_shape(solve, loss, regularizer, guess)
    blank = jax.tree.map(jnp.zeros_like, shapes)
    start = varying_like((guess, guess, blank, jnp.array(0)), guess)
    return lax.while_loop(too_low, attempt, start)[1:3]
