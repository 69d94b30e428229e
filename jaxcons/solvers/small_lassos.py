"""Two ways to minimize `βWβᵀ / 2 − <target, β> + Σ bounds |β|` for each row β, given W.

An infinite bound holds its coordinate at zero. Each returns the rows and its number of steps.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxcons.accelerated import Curvature, Effort, accelerate
from jaxcons.arrays import machine_eps, matmul, ratio, soft_threshold, varying_like


def roughly(
    effort: Effort, W: Array, target: Array, bounds: Array, start: Array
) -> tuple[Array, Array]:
    """Some proximal gradient steps, on all the rows at once."""
    fitted = matmul(start, W)

    def prox(v: Array, step: Array, *unused: Any) -> tuple[Array, None]:
        return soft_threshold(v, step * bounds), None

    end = accelerate(
        lambda slopes: matmul(slopes, W) - target,
        prox,
        start,
        fitted - target,
        ratio(jnp.sum(fitted * start, 1), jnp.sum(start**2, 1), 1).clip(min=1)[:, None],
        effort,
        curvature=Curvature.CONSTANT,
        noise=len(start) * (4 * machine_eps(W)) ** 2,
    )
    return end.params, end.steps


class _ActiveSet(NamedTuple):
    slopes: Array
    signs: Array  #: Those that the next solve assumes; 0 holds a coordinate at zero.
    going: Array
    solves: Array


def exactly(W: Array, target: Array, bounds: Array, start: Array) -> tuple[Array, Array]:
    """An active-set method, for a single row. It is unharmed by an ill-conditioned W."""
    (s,), (bound,), (beta,) = target, bounds, start

    def advance(state: _ActiveSet) -> _ActiveSet:
        active = state.signs != 0
        factor = jnp.linalg.cholesky(
            jnp.where(active & active[:, None], W, jnp.eye(len(W), dtype=bool))
        )
        aim = cho_solve((factor, True), jnp.where(active, s - bound * state.signs, 0))
        # Go as far as the first coordinate that would change sign, and drop it.
        crosses = (aim * state.signs < 0) & (bound > 0)
        reach = jnp.where(crosses, ratio(state.slopes, state.slopes - aim), jnp.inf)
        dropped = crosses & (reach == reach.min())
        slopes = state.slopes + jnp.minimum(reach.min(), 1) * (aim - state.slopes)
        slopes = jnp.where(dropped, 0, slopes)
        # If there is none, let in the coordinate that is pulled hardest.
        pull = s - matmul(W, slopes)
        rounding = 4 * machine_eps(W) * (1 + jnp.abs(slopes).sum())
        excess = jnp.where(active | crosses.any(), 0, jnp.abs(pull) - bound - rounding)
        added = (excess > 0) & (jnp.arange(len(W)) == jnp.argmax(excess))
        signs = jnp.where(added, jnp.sign(pull), jnp.where(dropped, 0, state.signs))
        return _ActiveSet(slopes, signs, jnp.any(added | dropped), state.solves + 1)

    signs = jnp.where(bound == 0, 1, jnp.sign(beta))
    first = _ActiveSet(beta, signs, jnp.array(True), jnp.zeros((), jnp.int32))
    end = lax.while_loop(
        lambda state: state.going & (state.solves < 4 * len(W)), advance, varying_like(first, W)
    )
    return end.slopes[None], end.solves
