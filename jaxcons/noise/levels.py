"""Levels that the dual norm of W exceeds with probability at most δ.

The loss declares the map from the noise to W, the norm its blocks, and the noise its tails.
No bound here depends on the noise that was drawn, so taking the least costs no more δ.
"""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import root
from jaxcons.noise.base import Envelope, Noise
from jaxcons.noise.maps import MatrixSizes, NoiseMap, Spectrum
from jaxcons.noise.tails import chi_square_level
from jaxcons.roots import sign_change
from jaxcons.scales import Blocks, Scale


def paper_level(source: NoiseMap, scale: Scale, params: Array, noise: Noise, delta: Array) -> Array:
    """Appendix D: the l1 rate for the largest entry of X, times D.10's factor."""
    source, unit = source.normalized()
    lengths, peaks = source.flattened().columns(params)
    return unit * scale.l1_factor(params) * _union_bound(noise.in_paper(), lengths, peaks, delta)


def least_level(source: NoiseMap, scale: Scale, params: Array, noise: Noise, delta: Array) -> Array:
    """The least of the bounds that apply."""
    source, unit = source.normalized()
    blocks, (lengths, peaks) = scale.blocks(params) or [], source.columns(params)
    factors = _l1_factors(scale, blocks, params)
    eps = _union_bound(noise, factors * lengths, factors * peaks, delta)
    if any(block.indices.shape[1] > 1 for block in blocks):
        for level in _direct_levels(source, blocks, params, noise, delta):
            eps = jnp.minimum(eps, level)
    return jnp.where(jnp.isfinite(factors).all(), unit * eps, jnp.inf)


def gaussian_spectral_level(sizes: MatrixSizes, delta: Array) -> Array:
    """For the largest singular value under unit Gaussian noise, by its concentration."""
    return sizes.mean + sizes.lipschitz * jnp.sqrt(2 * jnp.log(1 / delta))


def _l1_factors(scale: Scale, blocks: list[Blocks], params: Array) -> Array:
    """A kⱼ for each coordinate, with `dual(w) ≤ maxⱼ kⱼ |wⱼ|`."""
    common = jnp.full(params.size, scale.l1_factor(params), params.dtype)
    own = jnp.zeros_like(common) if blocks else common
    for block in blocks:
        own = own.at[block.indices].max((block.indices.shape[1] ** 0.5 / block.weights)[:, None])
    return jnp.where(own.max() <= 1.001 * common, own, common)


def _direct_levels(
    source: NoiseMap, blocks: list[Blocks], params: Array, noise: Noise, delta: Array
) -> Iterator[Array]:
    """The bounds that take a block as a whole."""
    independent = source.independent(noise.independent_tasks)
    spectra = [source.spectrum(params, block.indices, independent) for block in blocks]
    spectrum = Spectrum(*map(jnp.concatenate, zip(*spectra, strict=True)))
    weights = jnp.concatenate([block.weights for block in blocks])
    yield noise.block_bound(spectrum, weights, delta)

    if (envelope := noise.envelope()) is None:
        return
    if blocks[0].form == "spectral" and independent and (sizes := source.matrix_sizes(params)):
        yield _spectral_level(sizes, envelope, sum(params.shape), delta) / weights[0]
    if envelope.scale is not None:
        return
    if all(block.form == "l1" for block in blocks):
        # `‖w‖₁` is the largest of the 2ᵍ sums with signs.
        signs = jnp.concatenate([jnp.full_like(b.weights, b.indices.shape[1]) for b in blocks])
        x = signs * math.log(2) + jnp.log(weights.size / delta)
        yield envelope.sigma * jnp.max(root(2 * x * spectrum.operator) / weights)
    if k := blocks[0].largest:
        # The worst set of k coordinates, and a union over all such sets.
        trace = lax.top_k(source.columns(params)[0] ** 2, k)[0].sum()
        operator = jnp.minimum(spectrum.operator[0], trace)
        x = math.log(math.comb(params.size, k)) - jnp.log(delta)
        worst = Spectrum(trace, root(trace * operator), operator)
        yield envelope.sigma * chi_square_level(worst, x) / weights[0]


def _spectral_level(sizes: MatrixSizes, envelope: Envelope, sides: int, delta: Array) -> Array:
    """Bernstein's inequality for matrices, or a comparison with Gaussian noise."""
    x = jnp.log(sides / delta)
    level = envelope.sigma * root(2 * sizes.variance * x)
    if envelope.scale is not None:
        level += envelope.scale * sizes.peak * x
    if envelope.gaussian is None:
        return level
    return jnp.minimum(level, envelope.gaussian * gaussian_spectral_level(sizes, delta))


def _union_bound(noise: Noise, lengths: Array, peaks: Array, delta: Array) -> Array:
    """The ε at which `Σⱼ P(|aⱼᵀe| > ε) = δ`, for columns aⱼ with these 2- and ∞-norms."""
    unit = lax.stop_gradient(jnp.where(lengths.max() == 0, 1, lengths.max()))
    counted = lengths != 0
    lengths, peaks = (jnp.where(counted, norms / unit, 1) for norms in (lengths, peaks))

    def shortfall(log_eps: Array) -> Array:
        tails = noise.log_tail(jnp.exp(log_eps), lengths, peaks)
        # On this scale a Gaussian tail is nearly a line, so the root takes few steps.
        return jnp.arcsinh(jnp.log(delta) - jax.nn.logsumexp(tails, where=counted))

    # The upper end of the bracket is always a valid rate, once it has moved at all.
    limit = jnp.log(jnp.finfo(lengths.dtype).max).astype(lengths.dtype) / 2 - 1
    log_eps = sign_change(shortfall, -limit, limit)
    eps = jnp.where(log_eps < limit, unit * jnp.exp(log_eps), jnp.nan)
    return jnp.where(shortfall(-limit) == jnp.inf, 0, eps)  # There is no noise at all.
