"""The square-root lasso of Belloni, Chernozhukov and Wang (2011), for any regularizer.

It minimizes `rms(y − Xθ) + λ₀ R(θ)`, which is the ordinary fit at `λ = λ₀ rms(y − Xθ̂)`. The
right λ₀ does not depend on σ.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner, is_traced, machine_eps, matmul, ratio, root
from jaxcons.losses import Loss
from jaxcons.noise import Gaussian
from jaxcons.noise.simulation import count_draws, draw_many, simulated_level, upper_quantile
from jaxcons.regularizers import Norm, Regularizer
from jaxcons.requirements import NoGuarantee
from jaxcons.theory.pilots import quiet_solve
from jaxcons.theory.rates import scale_of

_MAX_FITS = 50
_STEEPEST = 0.9
_MANY_SAMPLES = 2000  # From here on the noise's own root mean square is as good as known.


class _Search(NamedTuple):
    params: Array
    assumed: Array  #: The variance that set λ.
    found: Array  #: The mean square of that fit's residuals.
    slope: Array  #: Of `found` in `assumed`.
    fits: Array


def square_root_rate(
    loss: Loss, regularizer: Regularizer, delta: Any, alpha: Any, seed: Any, options: dict[str, Any]
) -> tuple[Array, Array]:
    """ε at the fit's own residuals, for a fit at `λ = α ε`; and a θ near that fit."""
    norm, start = scale_of(regularizer, loss), loss.start()
    if not loss.quadratic or jax.eval_shape(loss.residuals, start) is None:
        raise NoGuarantee("method='sqrt' is for regression with the Gaussian family")
    pivot = _pivot(loss, norm, delta, seed, count_draws(None, delta, rough=True))
    fixed = lax.stop_gradient((loss, regularizer, alpha * pivot))

    def advance(state: _Search) -> _Search:
        # On one support the mean square is linear in λ², so the secant lands on the solution.
        assumed = state.assumed + (state.found - state.assumed) / (1 - state.slope)
        assumed = jnp.maximum(assumed, state.found / 100)
        params = quiet_solve(
            *fixed[:2], fixed[2] * root(assumed), init=state.params, **options
        ).params
        found = _mean_square(fixed[0], params)
        slope = jnp.clip(ratio(found - state.found, assumed - state.assumed), 0, _STEEPEST)
        return _Search(params, assumed, found, slope, state.fits + 1)

    def unsettled(state: _Search) -> Array:
        moving = jnp.abs(state.found - state.assumed) > machine_eps(start) ** 0.4 * state.assumed
        return moving & (state.found > machine_eps(start) * null) & (state.fits < _MAX_FITS)

    null = _mean_square(fixed[0], lax.stop_gradient(start))
    state = _Search(lax.stop_gradient(start), 2 * null, null, 0 * null, jnp.array(0))
    if is_traced(fixed):
        state = lax.while_loop(unsettled, advance, state)
    while not is_traced(state) and unsettled(state):
        state = advance(state)  # In Python, so that the solver that is compiled already serves.
    return pivot * root(state.found), state.params


@partial(jax.jit, static_argnames="draws")
def _pivot(loss: Loss, norm: Norm, delta: Array, seed: Array, draws: int) -> Array:
    """The `1 − δ` quantile of `‖Aᵀe‖_* / rms(e)` under Gaussian noise."""
    source, params, key = loss.noise_map(), loss.start(), jax.random.key(seed)
    shape, weights = source.noise_shape(params), source.gram.weights
    if shape[0] >= _MANY_SAMPLES:
        white = Gaussian(shape[1] ** -0.5)
        return simulated_level(source, norm, params, white, delta, key, draws, rough=True)

    def statistic(key: Array) -> Array:
        noise = jax.random.normal(key, shape, params.dtype)
        noise -= loss.intercept * matmul(weights, noise)
        size = root(inner(weights[:, None] * noise, noise))
        return ratio(norm.dual(source(noise).reshape(params.shape)), size)

    return upper_quantile(draw_many(statistic, key, draws, math.prod(shape) + params.size), delta)


@jax.jit
def _mean_square(loss: Loss, params: Array) -> Array:
    return 2 * loss.evaluate(params).value
