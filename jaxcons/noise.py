"""What is assumed of the noise `e = t − E t`: independent entries with a known tail.

A rate is a bound on `W = Aᵀ e`, for a fixed matrix A that the loss supplies. Each model
here bounds the tail of one coordinate `aᵀ e`, and some also bound a block of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr

from jaxcons.arrays import Numeric, as_scalar, ratio, root
from jaxcons.pytree import Node
from jaxcons.requirements import Requirement, enforce, nonnegative

__all__ = ["Bounded", "FiniteVariance", "Gaussian", "Noise", "SubExponential", "SubGaussian"]


class Spectrum(NamedTuple):
    """Three norms of `Q = AᵀA`, one entry per block of columns of A."""

    trace: Array
    frobenius: Array
    operator: Array


class Noise(Node, ABC):
    """The base of noise models. Every field is a non-negative number.

    >>> class Hoeffding(jc.Noise):
    ...     def log_tail(self, t, length, peak):
    ...         return jnp.log(2) - t**2 / (2 * length**2)
    >>> loss = losses.GLM(jnp.ones((100, 1)), jnp.zeros(100))
    >>> print(f"{jc.rate(loss, reg.L1(), Hoeffding()):.3f}")
    0.272
    """

    def __post_init__(self) -> None:
        self._assign(**{name: as_scalar(value, name) for name, value in vars(self).items()})
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        """Conditions on the fields. `rate` is NaN for a traced model that breaks one."""
        return (nonnegative(name, value) for name, value in vars(self).items())

    @abstractmethod
    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        """A bound on `log P(|aᵀe| > t)`, given `length = ‖a‖₂ > 0` and `peak = ‖a‖∞`."""

    def block_bound(self, blocks: Spectrum, weights: Array, delta: Array) -> Array:
        """A level that no `‖A_Gᵀ e‖₂ / weights[G]` exceeds, with probability `1 − δ`."""
        return jnp.full((), jnp.inf, weights.dtype)

    def in_paper(self) -> "Noise":
        """The model under which the paper would treat this noise."""
        return self


class SubGaussian(Noise):
    """`E exp(s e) ≤ exp(s² σ² / 2)`. Poisson counts are not; see `SubExponential`.

    >>> noise.SubGaussian(sigma=0.5)
    SubGaussian(sigma=0.5)
    """

    sigma: Numeric | float

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        return jnp.log(2.0) - ratio(t, length * self.sigma, jnp.inf) ** 2 / 2

    def block_bound(self, blocks: Spectrum, weights: Array, delta: Array) -> Array:
        # Hsu, Kakade and Zhang (2012), with δ shared equally among the blocks.
        x = jnp.log(weights.size / delta)
        squares = blocks.trace + 2 * jnp.sqrt(x) * blocks.frobenius + 2 * x * blocks.operator
        return jnp.max(root(squares) / weights) * self.sigma


class Gaussian(SubGaussian):
    """`e ~ N(0, σ²)`, whose exact tail gives a smaller rate than `SubGaussian(σ)`.

    >>> noise.Gaussian(sigma=2)
    Gaussian(sigma=2.0)
    """

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        return jnp.log(2.0) + log_ndtr(-ratio(t, length * self.sigma, jnp.inf))

    def in_paper(self) -> Noise:
        return SubGaussian(self.sigma)


class Bounded(Noise):
    """Each `t` lies in an interval of this width: sub-Gaussian with `σ = width / 2` (Hoeffding).

    >>> noise.Bounded(width=1)
    Bounded(width=1.0)
    """

    width: Numeric | float

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        return SubGaussian(self.width / 2).log_tail(t, length, peak)

    def block_bound(self, blocks: Spectrum, weights: Array, delta: Array) -> Array:
        return SubGaussian(self.width / 2).block_bound(blocks, weights, delta)


class SubExponential(Noise):
    """`log E exp(s e) ≤ variance s² / (2 (1 − scale |s|))`, which gives Bernstein's bound.

    Poisson counts with means up to μ have `variance = μ` and `scale = 1/3`.

    >>> noise.SubExponential(variance=4, scale=0.25)
    SubExponential(variance=4.0, scale=0.25)
    """

    variance: Numeric | float
    scale: Numeric | float

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        # x solves t = sqrt(2 v x) + a x, and the tail is at most 2 exp(−x).
        v, a = self.variance * length**2, self.scale * peak
        x = ratio(t**2, v + a * t + root(v * (v + 2 * a * t)), jnp.inf)
        return jnp.log(2.0) - x


class FiniteVariance(Noise):
    """`Var e ≤ σ²` and nothing more, which leaves Chebyshev's and Markov's inequalities.

    >>> noise.FiniteVariance(sigma=1)
    FiniteVariance(sigma=1.0)
    """

    sigma: Numeric | float

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        return 2 * jnp.log(length * self.sigma / t)

    def block_bound(self, blocks: Spectrum, weights: Array, delta: Array) -> Array:
        return root(jnp.sum(blocks.trace / weights**2) / delta) * self.sigma
