"""How far a fit's expected loss can be above that of the best θ with `R(θ) ≤ ρ`.

Assumption A at the fit and at θ turns it into the same difference of `L_n`, which convexity
bounds by the gradient. So the fit may come from any λ, and need not have converged.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import inner
from jaxcons.losses import GLM, Loss
from jaxcons.noise import Noise
from jaxcons.regularizers import L1, Regularizer
from jaxcons.requirements import NoGuarantee
from jaxcons.solvers import Solution
from jaxcons.theory.rates import declared_rate, map_rate, scale_of

_EXCEEDANCES = 25  # Of a simulated level, which is valid for any number of draws.


class OverBall(NamedTuple):
    """The bound is the least of some lines in ρ."""

    heights: np.ndarray
    slopes: np.ndarray
    own_size: float  #: `R(θ̂)`.
    null_excess: float  #: How far `L_n` at the null model is above the fit's.

    def __call__(self, rho: np.ndarray) -> np.ndarray:
        rises = np.where(self.slopes > 0, rho[..., None], 0) * self.slopes
        return np.min(self.heights + rises, axis=-1)


def over_ball(
    loss: Loss, regularizer: Regularizer, fit: Solution, noise: Noise, delta: float
) -> OverBall:
    """`ε (c(θ̂) + ρ + κ) + <g, θ̂> + sup <−g, θ>` over the ball, with g the gradient of `L_n`."""
    norm = scale_of(regularizer, loss)
    if not loss.convex:
        raise NoGuarantee("the loss is not convex, so a better fit may lie anywhere")
    delta /= 1 + loss.intercept
    level = declared_rate(loss, norm, noise, np.asarray(delta))
    if level is None:
        # The pilot fits of `rate` would only lower the bootstrap's ε, and are not worth their time.
        level = map_rate(loss, loss.noise_map(), norm, noise, delta, exceedances=_EXCEEDANCES)
    eps = float(level)

    heights, slopes, size, scale, gain = jax.device_get(_empirical(loss, regularizer, fit))
    kappa = float(regularizer.kappa)  # type: ignore[arg-type]
    fixed, rising = 0.0, eps
    if loss.intercept:
        fixed, per_entry = _intercept_terms(loss, fit, noise, delta)
        rising += per_entry * float(norm.l1_factor(fit.params))
    heights = heights + eps * scale + fixed + rising * kappa
    usable = np.isfinite(heights + slopes)
    if not usable.any():
        raise NoGuarantee("the true mean response may lie at the edge of the family's range")
    heights, slopes = np.where(usable, heights, np.inf), np.where(usable, slopes + rising, 0)
    return OverBall(heights, slopes, float(size), float(gain))


@jax.jit
def _empirical(loss: Loss, regularizer: Regularizer, fit: Solution) -> tuple[Array, ...]:
    """Lines in ρ above `L_n(θ̂) − L_n(θ)`; `R(θ̂)`; `c(θ̂)`; and the gain over the null model."""
    params, lam = fit.params, fit.lam
    point, size, scale = loss.evaluate(params), regularizer(params), regularizer.scale
    assert scale is not None
    pull = scale.dual(point.gradient)
    lines = [(inner(point.gradient, params) + pull * regularizer.kappa, pull)]
    if (halves := regularizer.fenchel_young(params, -point.gradient, lam)) is not None:
        shrink, term = halves
        lines.append(((term - lam * size) / shrink, lam / shrink))
    heights, slopes = jnp.array(lines).T
    # The fit's own intercept may not be the best one for these data.
    value = loss.score(params, fit.intercept) if loss.intercept else point.value
    heights += value - point.value
    return heights, slopes, size, scale(params), loss.null_point().value - value


def _intercept_terms(loss: Loss, fit: Solution, noise: Noise, delta: float) -> tuple[float, float]:
    """The intercept adds `|mean e| |m̂ − m|`, with m the mean of η at θ and its best intercept.

    m is within `max |η − m|` of the link of the true mean response, and for least squares equal
    to it. That gives a fixed term, and one per unit of `‖θ‖₁`.
    """
    if (glm := loss.as_glm()) is None:
        raise NoGuarantee("an unpenalized intercept breaks Assumption B")
    source, fit = glm.noise_map(), fit._replace(params=fit.params.reshape(glm.params_shape))
    weights = np.asarray(source.gram.weights)
    constant = GLM(np.ones((len(weights), 1)), source.observed, weights=weights)
    means = constant.noise_map()._replace(units=None, entangled=source.entangled)
    level = float(map_rate(constant, means, L1(), noise, delta, exceedances=_EXCEEDANCES))
    distance, reach = _intercept_distance(glm, fit, level)
    return level * float(distance), level * float(reach)


@jax.jit
def _intercept_distance(loss: GLM, fit: Solution, level: Array) -> tuple[Array, Array]:
    family, gram = loss.family, loss.noise_map().gram
    offset = jnp.zeros_like(loss.y) + (0 if loss.offset is None else loss.offset)
    best, observed = loss.evaluate(fit.params), loss.mean(loss.y)
    fitted = loss.mean(best.cache.eta) + (fit.intercept - best.intercept)
    link = family.link if family.entrywise else jnp.log
    if not family.entrywise:
        fitted -= jnp.mean(fitted - link(observed))  # A common shift changes nothing.
    ends = (link(jnp.clip(observed + side * level, *family.support)) for side in (-1, 1))
    distance = jnp.maximum(*(jnp.abs(fitted - end) for end in ends)).sum()
    if loss.quadratic:
        return distance, jnp.zeros_like(distance)
    wobble = jnp.abs(loss.counted(offset - loss.mean(offset))).max()
    reach = gram.design.column_peaks(jnp.sign(gram.weights), gram.center()).max()
    # Each class's shift may be off by the largest move of any.
    return distance + observed.size * wobble, reach * (1 if family.entrywise else observed.size)
