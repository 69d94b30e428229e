"""PAC-Bayes learning over a finite class of predictors: Claim vii of the paper."""

from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner, machine_eps, matmul, shares
from jaxcons.hessians import Hessian
from jaxcons.inputs import as_matrix, float_dtype
from jaxcons.losses.base import Domain, Duality, DualPoint, Loss, Point, Samples
from jaxcons.noise import Noise
from jaxcons.noise.maps import NoiseMap, equal_weights
from jaxcons.pytree import Node, static
from jaxcons.requirements import Requirement, enforce
from jaxcons.scales import Scale

# A linear loss allows any step. With one this long, the prox of KL is nearly Gibbs's formula.
_STEP = 1e3


class PACBayes(Loss):
    """`L_n(θ) = Σⱼ θⱼ riskⱼ`: the mean risk of a predictor drawn from the distribution θ.

    With `KL(prior)` the fit is the Gibbs posterior, `θⱼ ∝ priorⱼ exp(−riskⱼ / λ)`.

    Args:
        risks: samples by predictors, in [0, 1].

    >>> float(losses.PACBayes([[0, 1], [0, 0]])([0.5, 0.5]))
    0.25
    """

    risks: Array  #: Each predictor's mean; NaN if one of its risks is out of range.
    rows: Array | None  #: The risks of each sample, for folds.
    n: int = static()

    local_units = False

    def __init__(self, risks: Any) -> None:
        risks = as_matrix(risks, "risks", "(samples, predictors)")
        within = (risks >= 0) & (risks <= 1)
        enforce(Requirement("risks", "lie in [0, 1]", risks, within))
        means = jnp.asarray(risks.mean(axis=0, dtype=float), float_dtype(risks))
        means, rows = jnp.where(within.all(axis=0), means, jnp.nan), jnp.array(risks, means.dtype)
        self._assign(risks=means, rows=rows, n=len(risks))

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        return inner(self.risks, self.as_params(params))

    @property
    def domain(self) -> Domain:
        return Domain.SIMPLEX

    @property
    def quadratic(self) -> bool:
        return True

    def requirements(self) -> Iterator[Requirement]:
        yield Requirement("the mean of risks", "lie in [0, 1]", self.risks, self.risks <= 1)

    def start(self) -> Array:
        return jnp.full_like(self.risks, 1 / len(self.risks))

    def evaluate(self, params: Array) -> Point:
        # On the simplex a common risk is a constant, which would only cost digits.
        regrets = self.risks - self.risks.min()
        value = inner(regrets, params)
        return Point(params, jnp.zeros_like(value), value, 4 * machine_eps(value) * value, regrets)

    def value_at(self, point: Point) -> Array:
        return self(point.params)

    def hessian(self, point: Point) -> Hessian:
        return _Flat(jnp.zeros_like(self.risks) + self.null_deviance(point) / _STEP)

    def null_deviance(self, null: Point) -> Array:
        return jnp.where(jnp.ptp(self.risks) > 0, jnp.ptp(self.risks), 1)

    def duality(self) -> Duality:
        return _Duality()

    def samples(self) -> Samples:
        return super().samples() if self.rows is None else Samples(jnp.ones_like(self.rows[:, 0]))

    def subset(self, mask: Array, size: int) -> Self:
        assert self.rows is not None
        return self._replace(risks=matmul(shares(mask), self.rows).clip(max=1), rows=None, n=size)

    def noise_map(self) -> NoiseMap:
        return NoiseMap.of_sums(equal_weights(self.n, self.risks.dtype), width=1.0, entangled=True)

    def own_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array | None:
        return divergence_rate(self.n, delta) if scale.posterior == "discrete" else None

    def paper_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array | None:
        discrete = scale.posterior == "discrete"
        return divergence_rate(self.n, delta, paper=True) if discrete else None

    def deviation_gradient(self, expected: Loss) -> Array:
        if not isinstance(expected, PACBayes) or expected.params_shape != self.params_shape:
            raise ValueError("the expected loss must be a PACBayes loss of the same predictors")
        return expected.risks - self.risks


def divergence_rate(n: int | Array, delta: Array, *, paper: bool = False) -> Array:
    """The ε for `c = KL + 1` and risks in [0, 1], by Donsker-Varadhan and Hoeffding.

    Claim vii's is larger, by a factor of √n inside the logarithm.
    """
    x = jnp.maximum(1, jnp.log(2 * n**0.5 / delta)) if paper else jnp.log(2 / delta)
    return jnp.sqrt(x / (2 * n))


class _Flat(Hessian, Node):
    metric: Array

    def __matmul__(self, direction: Array) -> Array:
        return jnp.zeros_like(direction)

    def diagonal(self) -> Array:
        return self.metric


class _Duality(Duality, Node):
    """The only dual point is the gradient. Shrinking it gives up a share of the regret."""

    def quick_dual_point(self, point: Point) -> DualPoint:
        rounding = machine_eps(point.value) * point.gradient
        return DualPoint(point.gradient, point.gradient, rounding, jnp.zeros_like(point.value))

    def careful_dual_point(self, point: Point, direction: Array | None) -> DualPoint:
        return self.quick_dual_point(point)

    def fenchel_young(self, point: Point, dual: DualPoint, shrink: Array | float) -> Array:
        return (1 - shrink) * point.value + point.rounding
