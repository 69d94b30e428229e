"""Assumption A: `|L_n(θ) − L(θ)| ≤ ε c(θ)` for every θ, with probability `1 − δ`.

When `L_n − L = −<W, θ>`, the least such ε is the dual norm of W, and `W = Aᵀe` is linear in
the noise. The loss declares A, the norm its blocks, and the noise its tails.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import as_scalar, inner, is_traced, root, varying_like
from jaxcons.design import Design
from jaxcons.losses import Loss
from jaxcons.noise import Bounded, Noise, Spectrum
from jaxcons.regularizers import Norm, Regularizer
from jaxcons.requirements import enforce, expect, probability, satisfied
from jaxcons.solvers.problem import check_pair

_BISECTIONS = 64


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
) -> Array:
    """A proved ε(n, δ): `deviation` is at most ε with probability at least `1 − δ`.

    The design is taken as fixed and the noise as independent between samples. With an
    intercept, ε is for the slopes, with the columns centered.

    Args:
        loss: gives the design and the weights; its responses are not used.
        regularizer: gives the scale c.
        noise: what is assumed of `y − E y`. It may be left out for a bounded family.
        delta: δ, between 0 and 1.
        method: `"paper"` for Appendix D, such as `σ B √(2 log(2p/δ) / n)` with `B = max |Xᵢⱼ|`,
            times the factor from c to the l1 norm. `"tightest"` uses each column's own length
            and the spectrum of each group, and is never larger.

    >>> loss = losses.GLM(jnp.ones((400, 64)), jnp.zeros(400))
    >>> print(f"{jc.rate(loss, reg.L1(), noise.SubGaussian(sigma=1.0), delta=0.05):.3f}")
    0.198
    """
    if method not in ("tightest", "paper"):
        raise ValueError(f"method must be 'tightest' or 'paper', not {method!r}")
    delta = as_scalar(delta, "delta")
    enforce(probability("delta", delta))
    norm = scale_of(regularizer, loss)
    if (own := loss.own_rate(norm, noise, delta)) is not None:
        if method == "paper":
            raise ValueError(f"{type(loss).__name__} has only its own rate; leave `method` out")
        sound = satisfied([probability("delta", delta), *loss.requirements(), *norm.requirements()])
        return jnp.where(sound, own, jnp.nan).astype(loss.start().dtype)
    width = loss.noise_map().width
    if noise is None and width == jnp.inf:
        raise ValueError(
            "the responses are unbounded, so say what their noise is: noise.SubGaussian(sigma), "
            "noise.FiniteVariance(sigma), or for counts noise.SubExponential(largest mean, 1/3)"
        )
    noise = Bounded(width) if noise is None else noise
    expect(noise, Noise, "noise", "noise.SubGaussian(1.0)")
    eps = _rate(loss, norm, noise, delta, method)
    if not is_traced(eps) and not np.isfinite(eps):
        raise ValueError(f"the rate is out of the range of {eps.dtype}; rescale X or use float64")
    return eps


def scale_of(regularizer: Regularizer, loss: Loss) -> Norm:
    """The c of Assumption B, which every guarantee needs."""
    check_pair(loss, regularizer)
    if regularizer.scale is None:
        raise ValueError(f"{type(regularizer).__name__} has no scale c, so Assumption B fails")
    free = regularizer.scale.free(loss.start())
    if free is not None and not is_traced(free) and np.any(free):
        raise ValueError(
            "the scale c has a weight of 0, so it does not bound the deviation along those "
            "coordinates. A sum takes c from its first term: put one that has no such weight first"
        )
    return regularizer.scale


@partial(jax.jit, static_argnames="method")
def _rate(loss: Loss, norm: Norm, noise: Noise, delta: Array, method: str) -> Array:
    gram, params = loss.noise_map().gram, loss.start()
    noise, delta = jax.tree.map(lambda leaf: jnp.asarray(leaf, params.dtype), (noise, delta))
    design, center = gram.design, gram.center()
    # ε is proportional to A, so work with entries up to 1, whose powers stay in range.
    peaks = design.column_peaks(gram.weights, center)
    unit = lax.stop_gradient(jnp.where(peaks.max() > 0, peaks.max(), 1))
    weights, peaks = gram.weights / unit, peaks / unit

    factors, blocks = (
        jnp.full(params.size, norm.l1_factor(params), params.dtype),
        norm.blocks(params) or [],
    )
    tasks = params.size // design.shape[1]
    if method == "paper":
        largest = design.column_peaks(jnp.sign(weights), center).max() * weights
        lengths, peaks = root(inner(largest, largest)), largest.max()
        eps = _union_bound(noise.in_paper(), factors * lengths, factors * peaks, delta)
    else:
        factors = jnp.zeros_like(factors) if blocks else factors
        for indices, block_weights in blocks:
            factors = factors.at[indices].max((indices.shape[1] ** 0.5 / block_weights)[:, None])
        lengths = root(design.column_squares(weights**2, center))
        lengths, peaks = jnp.repeat(lengths, tasks), jnp.repeat(peaks, tasks)
        eps = _union_bound(noise, factors * lengths, factors * peaks, delta)
        # The tasks of one sample may have dependent noise, which only the union bound allows.
        if tasks == 1 and any(block.indices.shape[1] > 1 for block in blocks):
            # Neither bound depends on the noise that was drawn, so the smaller costs no more δ.
            spectra = [_spectrum(design, weights, center, block.indices) for block in blocks]
            spectrum = Spectrum(*map(jnp.concatenate, zip(*spectra, strict=True)))
            block_weights = jnp.concatenate([block.weights for block in blocks])
            eps = jnp.minimum(eps, noise.block_bound(spectrum, block_weights, delta))
    eps = jnp.where(jnp.isfinite(factors).all(), unit * eps, jnp.inf)
    requirements = [*loss.requirements(), *norm.requirements(), *noise.requirements()]
    return jnp.where(satisfied([probability("delta", delta), *requirements]), eps, jnp.nan)


def _union_bound(noise: Noise, lengths: Array, peaks: Array, delta: Array) -> Array:
    """The ε at which `Σⱼ P(|aⱼᵀe| > ε) = δ`, for columns aⱼ with these 2- and ∞-norms."""
    unit = lax.stop_gradient(jnp.where(lengths.max() == 0, 1, lengths.max()))
    counted = lengths != 0
    lengths, peaks = (jnp.where(counted, norms / unit, 1) for norms in (lengths, peaks))

    def excess(log_eps: Array) -> Array:
        tails = noise.log_tail(jnp.exp(log_eps), lengths, peaks)
        return jax.nn.logsumexp(tails, where=counted) - jnp.log(delta)

    def bisect(excess: Any, limit: Array) -> Array:
        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = bracket
            middle = (low + high) / 2
            safe = excess(middle) <= 0
            return jnp.where(safe, low, middle), jnp.where(safe, middle, high)

        return lax.fori_loop(0, _BISECTIONS, halve, varying_like((-limit, limit), excess(limit)))[1]

    # The upper end of the bracket is always a valid rate, once it has moved at all.
    limit = jnp.log(jnp.finfo(lengths.dtype).max).astype(lengths.dtype) / 2 - 1
    log_eps = lax.custom_root(excess, limit, bisect, lambda linear, y: y / linear(jnp.ones_like(y)))
    eps = jnp.where(log_eps < limit, unit * jnp.exp(log_eps), jnp.nan)
    return jnp.where(log_eps < 1 - limit, 0, eps)


def _spectrum(design: Design, weights: Array, center: Array, indices: Array) -> Spectrum:
    """The norms of `A_Gᵀ A_G` for each row G of `indices`."""
    values = design.group_eigenvalues(weights, center, indices)
    return Spectrum(values.sum(axis=1), root(jnp.sum(values**2, axis=1)), values[:, -1])
