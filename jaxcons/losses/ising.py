"""Ising models: Claim i for spins, and the pseudo-likelihood for more nodes than that allows."""

from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, machine_eps, matmul, ratio, shares, symmetrized
from jaxcons.design import DenseDesign, Design
from jaxcons.families import Bernoulli, Poisson
from jaxcons.inputs import as_matrix, column_names, float_dtype
from jaxcons.losses.base import Domain, Loss, Point, Samples
from jaxcons.losses.composed import Arrangement, Composed
from jaxcons.losses.glm import GLM
from jaxcons.memory import require_room
from jaxcons.noise import Noise
from jaxcons.noise.maps import NoiseMap, equal_weights
from jaxcons.pytree import static
from jaxcons.requirements import NoGuarantee, Requirement, enforce, sample_weights, signs
from jaxcons.scales import Scale
from jaxcons.spin_design import SpinDesign

MAX_EXACT_NODES = 16
_AUTO_EXACT_NODES = 12
_ROWS_IN_A_COUNT = 2**11


class Ising(Composed):
    """The model `P(x) ∝ exp(Σ_{i<j} θᵢⱼ xᵢ xⱼ + Σᵢ θᵢᵢ xᵢ)` for spins x, with a symmetric θ.

    Args:
        samples: `(n, d)`, of ±1. The pseudo-likelihood allows NaN: a missing spin has no term
            of its own, and counts in the others' as its column's mean.
        method: `"exact"` is the mean of `−log P(x)`, for up to 16 nodes. `"pseudo"` is the mean
            of `−Σᵢ log P(xᵢ | the rest)`, which counts each edge twice, so that λ must be about
            twice as large. `"auto"` is exact for complete data on up to 12 nodes; it
            cannot see the NaN in traced data.
        penalize_diagonal: whether the regularizer sees the fields θᵢᵢ.
        weights: non-negative sample weights, `(n,)`; only their ratios matter.

    >>> loss = losses.Ising([[1, 1], [-1, -1], [1, -1]])
    >>> print(loss.method, f"{loss(jnp.zeros((2, 2))):.4f}")
    exact 1.3863
    """

    inner: GLM
    spins: Array
    weights: Array
    means: Array  #: Of each column; NaN if the samples are not valid for the method.
    n: int | None = static()  #: The sample size that an expected loss stands for.
    method: str = static()
    penalize_diagonal: bool = static()

    has_cheap_hessian = True

    def __init__(
        self,
        samples: Any,
        method: str = "auto",
        *,
        penalize_diagonal: bool = False,
        weights: Any = None,
    ) -> None:
        self._assign(names=2 * (column_names(samples),))
        samples = as_matrix(samples, "samples", "(samples, nodes)")
        enforce(signs("samples", samples))
        dtype = float_dtype(samples)
        require_room("a graph", 2 * samples.shape[1:], dtype, "use fewer nodes", copies=4)
        method = _choose_method(method, samples)
        spins = jnp.array(samples, dtype)
        weights = jnp.asarray(sample_weights(weights, len(spins)), spins.dtype)
        observed = jnp.where(jnp.isnan(spins), 0, weights[:, None])
        known = jnp.nan_to_num(spins)
        ups, downs = (jnp.sum(observed * (known == sign), axis=0) for sign in (1, -1))
        valid = signs("samples", spins, missing=method == "pseudo").holds.all(axis=0)
        means = jnp.where(valid & (weights.min() >= 0), ratio(ups - downs, ups + downs), jnp.nan)
        self._assign(
            spins=spins,
            weights=weights,
            means=means,
            n=None,
            method=method,
            penalize_diagonal=bool(penalize_diagonal),
        )
        enforce(*self._finite_fields())
        if method == "exact":
            self._assign(inner=_over_states(spins, weights), arrangement=_UpperTriangle(len(means)))
        else:
            nodewise = _nodewise(jnp.where(jnp.isnan(spins), means, spins), observed)
            self._assign(inner=nodewise, arrangement=_FieldsBelow())

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        if self.method == "pseudo":
            return super().__call__(params)
        energies = self.inner.design.matvec(self.arrangement(self.as_params(params)))
        return jax.nn.logsumexp(energies) - jnp.mean(self.inner.y * energies)

    @property
    def intercept(self) -> bool:
        return False

    @property
    def domain(self) -> Domain:
        return (
            Domain.SYMMETRIC if self.penalize_diagonal else Domain.SYMMETRIC | Domain.FREE_DIAGONAL
        )

    def requirements(self) -> Iterator[Requirement]:
        yield Requirement("the mean of column", "be finite", self.means, jnp.isfinite(self.means))
        yield from self._finite_fields()

    def lacks_minimum(self) -> Array | None:
        """A pair of spins that never takes one of its four values drives a coupling away."""
        if self.method == "pseudo":
            return None  # Its Newton steps show that.
        seen = jnp.hstack([self.spins > 0, self.spins < 0]) * jnp.sign(self.weights)[:, None]
        same_node = jnp.tile(jnp.eye(len(self.means), dtype=bool), (2, 2))
        return jnp.any((matmul(seen.T, seen) == 0) & ~same_node)

    def falls_forever(self, point: Point, direction: Array) -> Array:
        on_tail = super().falls_forever(point, direction)
        if self.method == "pseudo":
            return on_tail
        # No state that was seen may lose ground, however little of the fit it holds.
        change = self.inner.design.matvec(self.arrangement(direction))
        return on_tail & jnp.all(change > change.max() - 0.5, where=self.inner.y > 0)

    def value_at(self, point: Point) -> Array:
        return self(point.params)

    def _outer(self, params: Array, point: Point) -> Point:
        return super()._outer(params, point)._replace(intercept=jnp.zeros_like(point.value))

    @property
    def linear_deviation(self) -> bool:
        return self.method == "exact"

    def samples(self) -> Samples:
        return Samples(self.weights)

    def subset(self, mask: Array, size: int) -> Self:
        weights, penalized = self.weights * mask, self.penalize_diagonal
        return type(self)(self.spins, self.method, penalize_diagonal=penalized, weights=weights)

    def noise_map(self) -> NoiseMap:
        return NoiseMap.of_sums(self._shares(), width=2.0, entangled=True)

    def own_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array | None:
        if self.method == "exact":
            return None
        complete = self.spins == self.spins
        enforce(Requirement("samples", "not be missing, for a rate", self.spins, complete))
        # A node's term is log 2 cosh m − x m. The second part is linear. The first is a mixture
        # of |m − b|, which contraction and McDiarmid's inequality bound. Each has half of δ.
        d = len(self.means)
        linear = jnp.sqrt(2 * jnp.log(4 * d**2 / delta))
        bent = 2 * (np.sqrt(2 * np.log(2 * d)) + 1) + jnp.sqrt(2 * jnp.log(4 * d / delta))
        eps = scale.l1_factor(self.start()) * (linear + bent) * jnp.linalg.norm(self._shares())
        return jnp.where(complete.all(), eps, jnp.nan)

    def paper_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> None:
        if self.method == "pseudo":
            raise NoGuarantee("the pseudo-likelihood is outside Claim i; leave `method` out")

    def deviation_gradient(self, expected: Loss) -> Array:
        """The gradients' difference at zero. For the exact loss it is the same everywhere."""
        alike = isinstance(expected, Ising) and expected.method == self.method
        if not alike or expected.params_shape != self.params_shape:
            raise ValueError("the expected loss must be an Ising loss of the same size and method")
        return expected.null_point().gradient - self.null_point().gradient

    def growth(self, theta_star: Array, ord: float = jnp.inf) -> tuple[Array, Array]:
        if self.method == "pseudo":
            return super().growth(theta_star)
        # From explicit rows, the covariance is accurate even if all of it is small.
        hessian = self.inner.hessian(self.evaluate(theta_star).cache)
        covariance = hessian._replace(design=DenseDesign(hessian.design.dense())).dense()
        values = jnp.linalg.eigvalsh(covariance)
        least = values[0] - len(self.inner.y) * machine_eps(values) * values[-1]
        least /= 2 if ord == 2 else 1  # The Frobenius norm counts each coupling twice.
        return jnp.maximum(least, 0), jnp.full_like(least, 2 * len(values) ** 0.5)

    def _shares(self) -> Array:
        return self.weights if self.n is None else equal_weights(self.n, self.weights.dtype)

    def _finite_fields(self) -> Iterator[Requirement]:
        if not self.penalize_diagonal:
            must = "be above -1 and below 1, or its field is infinite (see penalize_diagonal)"
            yield Requirement("the mean of column", must, self.means, jnp.abs(self.means) != 1)


def all_states(d: int) -> np.ndarray:
    """The 2ᵈ vectors of spins. Spin j of state s is bit j of s."""
    return 2.0 * ((np.arange(2**d)[:, None] >> np.arange(d)) & 1) - 1


def _choose_method(method: str, samples: Numeric) -> str:
    d = samples.shape[1]
    if method == "auto":
        has_gaps = isinstance(samples, np.ndarray) and np.isnan(samples).any()
        return "exact" if d <= _AUTO_EXACT_NODES and not has_gaps else "pseudo"
    if method not in ("exact", "pseudo"):
        raise ValueError(f"method must be 'auto', 'exact' or 'pseudo', not {method!r}")
    if method == "exact":
        if d > MAX_EXACT_NODES:
            raise ValueError(
                f"the exact likelihood sums over 2**{d} states, and is limited to "
                f"{MAX_EXACT_NODES} nodes; use method='pseudo'"
            )
        must = "not be missing for the exact likelihood (method='pseudo' allows it)"
        enforce(Requirement("samples", must, samples, samples == samples))
    return method


def _over_states(spins: Array, weights: Array) -> GLM:
    """The likelihood, as a Poisson regression of the states' frequencies on their statistics."""
    d = spins.shape[1]
    sets = tuple(1 << i | 1 << j for i in range(d) for j in range(i, d))
    y, design = 2**d * _frequencies(spins, weights), SpinDesign(d, sets, spins.dtype)
    model = GLM(np.zeros((2**d, 1), spins.dtype), y, Poisson(), intercept=True)
    return model._replace(design=design, center=jnp.zeros(len(sets), spins.dtype))


@jax.jit
def _frequencies(spins: Array, weights: Array) -> Array:
    """Each state's share. In float32, one running sum of a million weights is off by 1%."""
    d = spins.shape[1]

    def count(rows: Design, weights: Array) -> Array:
        states = jnp.sum((rows.dense() < 0) << jnp.arange(d), axis=1)
        return jnp.bincount(states, weights, length=2**d)

    whole = weights / jax.lax.stop_gradient(weights.max())  # Equal weights then add exactly.
    return shares(DenseDesign(spins).sum_by_blocks(count, whole, _ROWS_IN_A_COUNT))


def _nodewise(spins: Array, weights: Array) -> GLM:
    """The pseudo-likelihood, as a logistic regression of each spin on the others and on 1."""
    design = 2 * jnp.concatenate([spins, jnp.ones_like(spins[:, :1])], axis=1)
    return GLM(design, (1 + spins) / 2, Bernoulli())._replace(weights=weights)


class _UpperTriangle(Arrangement):
    """The distinct entries of a symmetric matrix."""

    size: int = static()

    def __call__(self, params: Array) -> Array:
        return symmetrized(params)[np.triu_indices(self.size)]

    def transpose(self, values: Array) -> Array:
        upper = (
            jnp.zeros((self.size, self.size), values.dtype)
            .at[np.triu_indices(self.size)]
            .set(values)
        )
        return symmetrized(upper)


class _FieldsBelow(Arrangement):
    """The couplings with a zero diagonal, and under them a row of the fields."""

    def __call__(self, params: Array) -> Array:
        couplings = jnp.where(jnp.eye(len(params), dtype=bool), 0, symmetrized(params))
        return jnp.concatenate([couplings, jnp.diagonal(params)[None]])

    def transpose(self, values: Array) -> Array:
        couplings, fields = values[:-1], values[-1]
        return jnp.where(jnp.eye(len(fields), dtype=bool), fields, symmetrized(couplings))
