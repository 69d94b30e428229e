"""Assumption A: `|L_n(θ) − L(θ)| ≤ ε c(θ)` for every θ, with probability `1 − δ`.

When `L_n − L = −<W, θ>`, the least such ε is the dual norm of W, and `W = Aᵀe` is linear in
the noise. The loss declares A, the norm its blocks, and the noise its tails.
"""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import is_traced
from jaxcons.inputs import as_scalar
from jaxcons.losses import Loss
from jaxcons.noise import FiniteVariance, Noise
from jaxcons.noise.levels import least_level, paper_level
from jaxcons.noise.maps import EntryMap, NoiseMap
from jaxcons.noise.simulation import count_draws, draws_for, simulated_level
from jaxcons.regularizers import Norm, Regularizer
from jaxcons.requirements import (
    NoGuarantee,
    Requirement,
    as_count,
    enforce,
    expect,
    probability,
    satisfied,
)
from jaxcons.solvers.problem import check_pair
from jaxcons.theory.pilots import quiet_solve

METHODS = ("tightest", "paper", "simulate")


class WeakGuaranteeWarning(UserWarning):
    """A rate is only asymptotic, or is valid but does not fall as n grows."""


def deviation(loss: Loss, expected_loss: Loss, regularizer: Regularizer) -> Array:
    """`sup_θ |L_n(θ) − L(θ)| / c(θ)`, the quantity that a rate bounds.

    Unless `loss.linear_deviation`, that is a nonconvex problem, and this is a lower bound.

    >>> loss = losses.GLM([[1.0], [1.0]], [1.0, 2.0])
    >>> float(jc.deviation(loss, loss.with_response([1.0, 1.0]), reg.L1()))
    0.5
    """
    return loss.deviation(expected_loss, scale_of(regularizer, loss))


def rate(
    loss: Loss,
    regularizer: Regularizer,
    noise: Noise | None = None,
    delta: Any = 0.05,
    *,
    method: str = "tightest",
    draws: int | None = None,
    seed: int = 0,
    pilot_fits: int = 2,
) -> Array:
    """An ε(n, δ): `deviation` is at most ε with probability at least `1 − δ`.

    The design is taken as fixed. With an intercept, ε is for the slopes, with the columns
    centered. Where there is no such ε it raises `NoGuarantee`, with the reason.

    Args:
        loss: gives the design and the weights. Its responses matter only to a noise model
            whose scale is not given.
        regularizer: gives the scale c.
        noise: what is assumed of `y − E y`; by default `loss.default_noise()`, with a warning if
            that gives only an asymptotic rate.
        delta: δ, between 0 and 1.
        method: `"paper"` for Appendix D, such as `σ B √(2 log(2p/δ) / n)` with `B = max |Xᵢⱼ|`,
            times the factor from c to the l1 norm, and corrected where the paper is wrong.
            `"tightest"` is the least of that and the direct bounds. `"simulate"` draws the
            noise, and lands a few percent above the true quantile.
        draws: how many to simulate; by default `400 / δ`.
        seed: fixes those draws.
        pilot_fits: how often the bootstrap of a regression fits at its ε, for better residuals.

    >>> loss = losses.GLM(jnp.ones((400, 64)), jnp.zeros(400))
    >>> print(f"{jc.rate(loss, reg.L1(), noise.SubGaussian(sigma=1.0), delta=0.05):.3f}")
    0.198
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {list(METHODS)}, not {method!r}")
    norm, delta = scale_of(regularizer, loss), as_scalar(delta, "delta")
    enforce(_valid_delta(loss, delta))
    if noise is not None:
        expect(noise, Noise, "noise", "noise.SubGaussian(1.0)")

    if (own := declared_rate(loss, norm, noise, delta, method)) is not None:
        return own

    chosen, noise = noise is not None, noise or loss.default_noise()
    if not chosen and not noise.finite_sample:
        warnings.warn(
            "this rate is asymptotic: the responses may be overdispersed or correlated, so it "
            "comes from noise.Bootstrap(). Pass that to accept it, or a model that you trust",
            WeakGuaranteeWarning,
            stacklevel=2,
        )
    source = loss.noise_map()
    if method == "paper":
        _warn_if_it_never_falls(source, norm, loss, noise)
    eps = map_rate(loss, source, norm, noise, delta, method, draws, seed)
    if (
        not noise.finite_sample
        and jax.eval_shape(type(loss).residuals, loss, loss.start()) is not None
    ):
        # The responses' own spread includes the signal. Each pilot fit leaves less of that.
        for _ in range(as_count(pilot_fits, "pilot_fits", 0)):
            pilot = quiet_solve(*lax.stop_gradient((loss, regularizer, eps)))
            source = source._replace(observed=_residuals(loss, pilot.params))
            eps = map_rate(loss, source, norm, noise, delta, method, draws, seed)
    return eps


def scale_of(regularizer: Regularizer, loss: Loss) -> Norm:
    """The c of Assumption B, which every guarantee needs."""
    check_pair(loss, regularizer)
    if regularizer.scale is None:
        raise NoGuarantee(f"{type(regularizer).__name__} has no scale c, so Assumption B fails")
    free = regularizer.scale.free(loss.start())
    if free is not None and not is_traced(free) and np.any(free):
        raise NoGuarantee(
            "the scale c has a weight of 0, so it does not bound the deviation along those "
            "coordinates. A sum takes c from its first term: put one that has no such weight first"
        )
    return regularizer.scale


def declared_rate(
    loss: Loss, norm: Norm, noise: Noise | None, delta: Any, method: str = "tightest"
) -> Array | None:
    """`rate`, for a loss that proves its own; None for one that leaves that to its noise map."""
    own = (loss.paper_rate if method == "paper" else loss.own_rate)(norm, noise, delta)
    if own is None:
        return None
    if method == "simulate" or not (noise is None or noise.independent_samples):
        raise NoGuarantee(
            f"{type(loss).__name__} has a rate of its own, for independent samples; it cannot "
            "be simulated, nor take another law"
        )
    parts = (loss, norm) if noise is None else (loss, norm, noise)
    given = [_valid_delta(loss, delta), *(r for part in parts for r in part.requirements())]
    return jnp.where(satisfied(given), own, jnp.nan).astype(loss.start().dtype)


def _valid_delta(loss: Loss, delta: Any) -> Requirement:
    inside = probability("delta", delta)
    return inside._replace(holds=inside.holds | (loss.has_sure_rate & (delta == 0)))


def map_rate(
    loss: Loss,
    source: NoiseMap,
    norm: Norm,
    noise: Noise,
    delta: Any,
    method: str = "tightest",
    draws: int | None = None,
    seed: int = 0,
    *,
    exceedances: int | None = None,
) -> Array:
    """`rate`, for this map of the noise in place of the loss's own.

    `exceedances` sets the draws, should there be any, by how many lie beyond the quantile.
    """
    plain, source, remaining = noise.reduce(source, delta)
    rough = not noise.finite_sample
    if rough or not plain.has_tail or method == "simulate":
        if method == "paper":
            raise NoGuarantee(f"the paper has no rate for {type(noise).__name__} noise")
        draws = draws if exceedances is None else draws_for(remaining, exceedances)
        method, draws = "simulate", count_draws(draws, remaining, rough=rough)
    given = [probability("delta", delta), *noise.requirements()]
    stream = np.uint32(as_count(seed, "seed", 0))
    eps = _level(loss, source, norm, plain, remaining, stream, method, draws, rough)
    if is_traced(eps):
        return jnp.where(satisfied(given), eps, jnp.nan)
    must = f"be within the range of {eps.dtype}; rescale X or use float64"
    enforce(Requirement("the rate", must, eps, np.isfinite(eps)))
    return eps


@partial(jax.jit, static_argnames=("method", "draws", "rough"))
def _level(
    loss: Loss,
    source: NoiseMap,
    norm: Norm,
    noise: Noise,
    delta: Array,
    seed: Array,
    method: str,
    draws: int | None,
    rough: bool,
) -> Array:
    params = loss.start()
    noise, delta = noise.astype(params.dtype), jnp.asarray(delta, params.dtype)
    if method == "simulate":
        assert draws is not None
        key = jax.random.key(seed)
        eps = simulated_level(source, norm, params, noise, delta, key, draws, rough=rough)
    else:
        eps = (paper_level if method == "paper" else least_level)(
            source, norm, params, noise, delta
        )
    requirements = [*loss.requirements(), *norm.requirements(), *noise.requirements()]
    return jnp.where(satisfied([probability("delta", delta), *requirements]), eps, jnp.nan)


@jax.jit
def _residuals(loss: Loss, params: Array) -> Array | None:
    return loss.residuals(params)


def _warn_if_it_never_falls(source: NoiseMap, norm: Norm, loss: Loss, noise: Noise) -> None:
    """Table 1's cells of "no guarantee": a rate of `1/√n`, times a factor of `√n`."""
    if isinstance(source, EntryMap) and isinstance(noise, FiniteVariance):
        factor = norm.l1_factor(loss.start()) / norm.dual(loss.start().at[0, 0].set(1))
        if not is_traced(factor) and factor**2 >= 0.999 * loss.start().size > 1:
            warnings.warn(
                "the paper has no guarantee here: under finite variance, its rate for this norm "
                "does not fall as the matrix grows. Leave `method` out for the direct bound",
                WeakGuaranteeWarning,
                stacklevel=3,
            )
