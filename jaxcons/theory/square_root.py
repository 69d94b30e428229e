"""The square-root lasso of Belloni, Chernozhukov and Wang (2011), for any regularizer.

It minimizes `rms(y − Xθ) + λ₀ R(θ)`, which is the ordinary fit at `λ = λ₀ rms(y − Xθ̂)`. The
right λ₀ does not depend on σ.
"""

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
from jaxcons.roots import implicit_root
from jaxcons.theory.pilots import quiet_solve
from jaxcons.theory.rates import scale_of

_MAX_FITS = 50
_STEEPEST = 0.9
_MANY_SAMPLES = 2000  # From here on, the noise's own size and a support's share of it hardly vary.
_MOST_CHOSEN = 256
_MEDIAN, _DRAWS_FOR_MEDIAN = 0.5, 400


class _Search(NamedTuple):
    params: Array
    assumed: Array  #: The variance that set λ.
    found: Array  #: The mean square of that fit's residuals.
    slope: Array  #: Of `found` in `assumed`.
    fits: Array


def square_root_rate(
    loss: Loss,
    regularizer: Regularizer,
    delta: Any,
    alpha: Any,
    seed: Any,
    options: dict[str, Any],
    *,
    to_select: bool,
) -> tuple[Array, Array]:
    """ε at the fit's own residuals, for a fit at `λ = α ε`; and a θ near that fit.

    λ₀ is α times the `1 − δ` quantile of the noise. A fit that is only `to_select` columns for a
    refit loses more by missing one than by taking one too many. So it takes the median, and
    then the median again of the noise that the first support leaves.
    """
    norm, near = scale_of(regularizer, loss), lax.stop_gradient(loss.start())
    if not loss.quadratic or jax.eval_shape(type(loss).residuals, loss, near) is None:
        raise NoGuarantee("method='sqrt' is for regression with the Gaussian family")
    draws = _DRAWS_FOR_MEDIAN if to_select else count_draws(None, delta, rough=True)
    for _ in range(1 + to_select):
        pivot = _pivot(loss, norm, near, _MEDIAN if to_select else delta, seed, draws)
        variance, near = _own_variance(loss, regularizer, alpha * pivot, options)
    return pivot * root(variance), near


def _own_variance(
    loss: Loss, regularizer: Regularizer, level: Array, options: dict[str, Any]
) -> tuple[Array, Array]:
    """The v that is the mean square of the residuals at `λ = level · √v`, and that fit."""
    fixed_loss, fixed_regularizer, fixed_level = lax.stop_gradient((loss, regularizer, level))
    variance, params = _search(fixed_loss, fixed_regularizer, fixed_level, options)
    if not is_traced((loss, regularizer, level, options)):
        return variance, params

    def shortfall(v: Array) -> Array:
        fit = quiet_solve(loss, regularizer, level * root(v), init=params, **options)
        return v - _mean_square(loss, fit.params)

    return implicit_root(shortfall, variance), params


def _search(
    loss: Loss, regularizer: Regularizer, level: Array, options: dict[str, Any]
) -> tuple[Array, Array]:
    start = loss.start()
    null, eps = _mean_square(loss, start), machine_eps(start)

    def advance(state: _Search) -> _Search:
        # On one support the mean square is linear in λ², so the secant lands on the solution.
        assumed = state.assumed + (state.found - state.assumed) / (1 - state.slope)
        assumed = jnp.maximum(assumed, state.found / 100)
        fit = quiet_solve(loss, regularizer, level * root(assumed), init=state.params, **options)
        found = _mean_square(loss, fit.params)
        slope = jnp.clip(ratio(found - state.found, assumed - state.assumed), 0, _STEEPEST)
        return _Search(fit.params, assumed, found, slope, state.fits + 1)

    def unsettled(state: _Search) -> Array:
        moving = jnp.abs(state.found - state.assumed) > eps**0.4 * state.assumed
        return moving & (state.found > eps * null) & (state.fits < _MAX_FITS)

    state = _Search(start, 2 * null, null, 0 * null, jnp.array(0))
    if is_traced((loss, regularizer, level, null, options)):
        state = lax.while_loop(unsettled, advance, state)
    while not is_traced(state) and unsettled(state):
        state = advance(state)  # In Python, so that the solver that is compiled already serves.
    return state.found, state.params


@partial(jax.jit, static_argnames="draws")
def _pivot(loss: Loss, norm: Norm, params: Array, delta: Array, seed: Array, draws: int) -> Array:
    """The `1 − δ` quantile of `‖Aᵀe‖_* / rms(e)`, for Gaussian e less its fit on θ's support."""
    source, key = loss.noise_map(), jax.random.key(seed)
    (n, tasks), gram = source.noise_shape(params), source.gram
    if n >= _MANY_SAMPLES:
        white = Gaussian(tasks**-0.5)
        return simulated_level(source, norm, params, white, delta, key, draws, rough=True)

    sizes = jnp.abs(params).reshape(-1, tasks).max(axis=1)
    sizes, chosen = lax.top_k(sizes, min(len(sizes), n, _MOST_CHOSEN))
    columns = (gram.design.columns(chosen).dense() - gram.center()[chosen]) * (sizes > 0)
    columns, metric = lax.stop_gradient((columns, root(gram.weights)))
    regression = jnp.linalg.pinv(metric[:, None] * columns) * metric

    def statistic(key: Array) -> Array:
        noise = jax.random.normal(key, (n, tasks), params.dtype)
        noise -= loss.intercept * matmul(gram.weights, noise)
        left = noise - matmul(columns, matmul(regression, noise))
        size = root(inner(gram.weights[:, None] * noise, noise))
        return ratio(norm.dual(source(left).reshape(params.shape)), size)

    return upper_quantile(draw_many(statistic, key, draws, n * tasks + params.size), delta)


@jax.jit
def _mean_square(loss: Loss, params: Array) -> Array:
    return 2 * loss.evaluate(params).value
