"""Samples that come in order, each depending on those before it."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import Numeric
from jaxcons.inputs import as_parameter, as_scalar
from jaxcons.noise.base import Noise, Reduced
from jaxcons.noise.maps import NoiseMap
from jaxcons.noise.tails import SubGaussian
from jaxcons.requirements import NoGuarantee, Requirement, enforce

_ROUNDED_UP = 1 + 1e-6  # Data at the bound may have been rounded to float32.


class Martingale(Noise):
    """Given the past, `eᵢ` is sub-Gaussian with mean 0, and `xᵢ` is known, as in an autoregression.

    L then uses the conditional means, and Azuma's inequality gives `σ B √(2 log(2p/δ) / n)`.

    Args:
        sigma: as for `SubGaussian`.
        bound: B, a limit on `|Xᵢⱼ|` that was fixed before the data was seen: one number, or one
            per column. The columns' own lengths depend on the noise, and cannot stand in for it.

    >>> loss = losses.GLM(jnp.zeros((400, 64)), jnp.zeros(400))
    >>> print(f"{jc.rate(loss, reg.L1(), noise.Martingale(sigma=1.0, bound=1.0)):.3f}")
    0.198
    """

    sigma: Numeric | float
    bound: Numeric | float = 1.0

    adaptive_design = True

    def __post_init__(self) -> None:
        self._assign(sigma=as_scalar(self.sigma, "sigma"), bound=as_parameter(self.bound, "bound"))
        enforce(*self.requirements())

    @property
    def assumption(self) -> str:
        return (
            f"sub-Gaussian given the past, with σ = {self.sigma:.4g}, and the bound on X was "
            "fixed in advance"
        )

    @property
    def independent_samples(self) -> bool:
        return False

    def reduce(self, source: NoiseMap, delta: Array) -> Reduced:
        gram, noise = source.gram, SubGaussian(self.sigma)
        if source.units is None:
            return Reduced(noise, source._replace(entangled=True), delta)
        if not source.predictable:
            raise NoGuarantee(
                "a martingale's design must be known from the past, and a basis is scaled by all "
                "of the samples; fit a GLM to features that are fixed in advance"
            )
        p, (factors, shifts) = gram.design.shape[1], source.units
        if jnp.shape(self.bound) not in ((), (p,)):
            raise ValueError(f"bound must be one number, or one for each of the {p} columns")
        reach, shifts = (
            jnp.zeros(p, gram.weights.dtype) + x for x in (factors * self.bound, shifts)
        )
        peaks = gram.design.column_peaks(jnp.sign(gram.weights), -shifts)
        reach *= _ROUNDED_UP
        within = peaks <= reach
        must = "be within the martingale's bound"
        enforce(Requirement("the largest entry of column", must, peaks / factors, within))
        if gram.centered:
            # The means depend on the noise too: bound `Σ wᵢ xᵢⱼ eᵢ` and `x̄ⱼ Σ wᵢ eᵢ` apart.
            reach, delta = reach + jnp.abs(gram.center() + shifts).max(), delta / 2
        weights = jnp.where(within.all(), reach.max(), jnp.nan) * gram.weights
        return Reduced(noise, NoiseMap.of_sums(weights, entangled=True), delta)


class Mixing(Noise):
    """Bounded noise that forgets its past: samples `block` or more apart are nearly independent.

    Alternate blocks are coupled to independent ones (Berbee), so the rate is that of
    `σ = width √(block / 2)`, at `δ − (⌈n / block⌉ − 2) β`. The design must be fixed.

    Args:
        width: as for `Bounded`.
        block: a lag.
        beta: the β-mixing coefficient at that lag; 0 if the dependence ends before it.

    >>> loss = losses.GLM(jnp.ones((20_000, 1)), jnp.zeros(20_000))
    >>> print(f"{jc.rate(loss, reg.L1(), noise.Mixing(width=2, block=100, beta=0.9**100)):.3f}")
    0.276
    """

    width: Numeric | float
    block: Numeric | float
    beta: Numeric | float

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        whole = (self.block >= 1) & (self.block % 1 == 0)
        yield Requirement("block", "be a whole number, at least 1", self.block, whole)

    @property
    def assumption(self) -> str:
        return (
            f"within intervals of width {self.width:.4g}, and β-mixing with "
            f"β({self.block:g}) ≤ {self.beta:.3g}"
        )

    @property
    def independent_samples(self) -> bool:
        return False

    def reduce(self, source: NoiseMap, delta: Array) -> Reduced:
        blocks = jnp.ceil(source.gram.design.shape[0] / self.block)
        spent = jnp.maximum(blocks - 2, 0) * self.beta
        must = f"be below this bound's δ of {delta}, or the blocks are too short"
        affordable = Requirement("beta times the number of blocks", must, spent, spent < delta)
        enforce(affordable, error=NoGuarantee)
        noise = SubGaussian(self.width * (self.block / 2) ** 0.5)
        return Reduced(noise, source._replace(entangled=True), delta - spent)
