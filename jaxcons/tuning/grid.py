"""The values of λ that are worth trying."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import inner, ratio, root
from jaxcons.inputs import as_parameter
from jaxcons.losses import Loss
from jaxcons.losses.base import Domain
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import as_count, enforce, nonnegative
from jaxcons.solvers import lambda_max

_WIDE_SPAN, _TALL_SPAN, _SPAN_WITH_NO_END = 1e-2, 1e-4, 1e-7
_FARTHEST_APART = 1e16
_SHORT_STEPS = 2.0**-32, 2.0**-34


def lambda_range(loss: Loss, regularizer: Regularizer) -> tuple[float, float]:
    """A λ so large that the fit is all but the null model, and one so small as to be of no use."""
    if Domain.SIMPLEX not in loss.domain and (top := float(lambda_max(loss, regularizer))) < np.inf:
        samples = jax.eval_shape(_null_residuals, loss)
        tall = samples is not None and len(samples) * samples.shape[1] > np.prod(loss.params_shape)
        top = top or 1.0  # The fit is zero at every λ.
        return top, top * (_TALL_SPAN if tall else _WIDE_SPAN)
    top = float(_overwhelming(loss, regularizer))
    return top, top * _SPAN_WITH_NO_END


@jax.jit
def units_apart(loss: Loss, regularizer: Regularizer) -> Array:
    """How many times dearer the penalty is than λmax suggests, because of the data's units.

    One column in large units sets λmax, and the others enter only at a λ so many times smaller.
    A y in large units makes an elastic net's squares dear, though they have no part in λmax.
    """
    if not loss.has_columns:
        return jnp.ones(())
    null = loss.null_point()
    scales = root(loss.hessian(null).diagonal())
    step = -ratio(null.gradient, scales**2)
    even = step * scales / scales.max()
    near, nearer = (_growth(regularizer, short * even) / short for short in _SHORT_STEPS)
    has_kink = jnp.abs(near - nearer) < nearer / 4
    apart = _growth(regularizer, step) / jnp.where(has_kink, nearer, _growth(regularizer, even))
    return jnp.where(jnp.isfinite(apart), jnp.clip(apart, 1, _FARTHEST_APART), 1)


def as_grid(loss: Loss, regularizer: Regularizer, lams: Any) -> np.ndarray:
    """The values that are given, or so many over `lambda_range`, with the largest first."""
    if isinstance(lams, int | np.integer):
        return np.geomspace(*lambda_range(loss, regularizer), as_count(lams, "lams", 2))
    lams = np.asarray(as_parameter(lams, "lams"), float)
    if lams.ndim != 1 or lams.size == 0:
        raise ValueError(f"lams must be a count or a non-empty vector, not of shape {lams.shape}")
    enforce(nonnegative("lams", lams))
    return np.sort(lams)[::-1]


def _null_residuals(loss: Loss) -> Array | None:
    return loss.residuals(loss.start())


def _growth(regularizer: Regularizer, step: Array) -> Array:
    """The slope of R as a step lengthens. Unlike its value, that holds no constant."""
    return jax.jvp(regularizer, (step,), (step,))[1]


@jax.jit
def _overwhelming(loss: Loss, regularizer: Regularizer) -> Array:
    """For a penalty such as ridge, which has no λmax: even a short step costs too much."""
    null = loss.null_point()
    curvature = jnp.sum(loss.hessian(null).diagonal() * jnp.ones_like(null.params))
    rough = jnp.maximum(jnp.abs(null.gradient).max(), curvature)
    if Domain.SIMPLEX in loss.domain:
        return 10 * rough
    step = -null.gradient / curvature
    # The λ at which the two slopes cancel follows the units of y, as the gradient alone does not.
    even = -inner(null.gradient, step) / _growth(regularizer, step)
    return 10 * jnp.where((even > 0) & (even < jnp.inf), 2 * even, rough)
