"""Noise that is independent between samples, and of which only a tail bound is known."""

import math

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import Numeric, ratio, root
from jaxcons.noise.base import Envelope, Noise
from jaxcons.noise.maps import Spectrum
from jaxcons.pytree import static


def chi_square_level(blocks: Spectrum, x: Array | float) -> Array:
    """`‖W_G‖₂` exceeds this with probability at most `exp(−x)`, under unit sub-Gaussian noise.

    It is the bound of Hsu, Kakade and Zhang (2012).
    """
    return root(blocks.trace + 2 * x**0.5 * blocks.frobenius + 2 * x * blocks.operator)


class _LightTailed(Noise):
    """A model whose `envelope` is sub-Gaussian."""

    independent_entries: bool | None = static(default=None, kw_only=True)

    @property
    def independent_tasks(self) -> bool | None:
        return self.independent_entries

    def envelope(self) -> Envelope:
        raise NotImplementedError

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        return jnp.log(2.0) - ratio(t, length * self.envelope().sigma, jnp.inf) ** 2 / 2

    def block_bound(self, blocks: Spectrum, weights: Array, delta: Array) -> Array:
        levels = chi_square_level(blocks, jnp.log(weights.size / delta))
        return jnp.max(levels / weights) * self.envelope().sigma


class SubGaussian(_LightTailed):
    """`E exp(s e) ≤ exp(s² σ² / 2)`. Poisson counts are not; see `SubExponential`.

    The tasks or statistics of one sample may depend on each other. If they do not, say
    `independent_entries=True` for smaller rates. The entries of a matrix loss are samples, and so
    are independent unless you say False.

    >>> noise.SubGaussian(sigma=0.5)
    SubGaussian(sigma=0.5)
    """

    sigma: Numeric | float

    @property
    def assumption(self) -> str:
        return f"independent between samples, and sub-Gaussian with σ = {self.sigma:.4g}"

    def envelope(self) -> Envelope:
        return Envelope(self.sigma, gaussian=self.sigma * math.sqrt(math.pi * math.log(2)))


class Bounded(_LightTailed):
    """Each `t` lies in an interval of this width: sub-Gaussian with `σ = width / 2` (Hoeffding).

    `independent_entries` is as for `SubGaussian`.

    >>> noise.Bounded(width=1)
    Bounded(width=1.0)
    """

    width: Numeric | float

    @property
    def assumption(self) -> str:
        return f"independent between samples, each within an interval of width {self.width:.4g}"

    def envelope(self) -> Envelope:
        gaussian = self.width * math.sqrt(math.pi / 8)
        return Envelope(self.width / 2, gaussian=gaussian, width=self.width)


class SubExponential(Noise):
    """`log E exp(s e) ≤ variance s² / (2 (1 − scale |s|))`, which gives Bernstein's bound.

    Poisson counts with means up to μ have `variance = μ` and `scale = 1/3`.

    >>> noise.SubExponential(variance=4, scale=0.25)
    SubExponential(variance=4.0, scale=0.25)
    """

    variance: Numeric | float
    scale: Numeric | float

    @property
    def assumption(self) -> str:
        return (
            "independent between samples, and meets Bernstein's condition with variance "
            f"{self.variance:.4g} and scale {self.scale:.4g}"
        )

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        # x solves t = sqrt(2 v x) + a x, and the tail is at most 2 exp(−x).
        v, a = self.variance * length**2, self.scale * peak
        x = ratio(t**2, v + a * t + root(v * (v + 2 * a * t)), jnp.inf)
        return jnp.log(2.0) - x

    def block_bound(self, blocks: Spectrum, weights: Array, delta: Array) -> Array:
        return FiniteVariance(self.envelope().sigma).block_bound(blocks, weights, delta)

    def envelope(self) -> Envelope:
        return Envelope(root(jnp.asarray(self.variance)), self.scale)


class FiniteVariance(Noise):
    """`Var e ≤ σ²` and nothing more, which leaves Chebyshev's and Markov's inequalities.

    >>> noise.FiniteVariance(sigma=1)
    FiniteVariance(sigma=1.0)
    """

    sigma: Numeric | float

    @property
    def assumption(self) -> str:
        return f"independent between samples, with standard deviation at most {self.sigma:.4g}"

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        return 2 * jnp.log(length * self.sigma / t)

    def block_bound(self, blocks: Spectrum, weights: Array, delta: Array) -> Array:
        return root(jnp.sum(blocks.trace / weights**2) / delta) * self.sigma
