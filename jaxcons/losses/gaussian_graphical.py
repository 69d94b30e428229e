"""Gaussian graphical models: Claim i for a precision matrix."""

from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxcons.arrays import Numeric, inner, is_traced, machine_eps, matmul, root, shares, symmetrized
from jaxcons.hessians import Hessian
from jaxcons.inputs import as_matrix, column_names, float_dtype
from jaxcons.losses.base import Domain, Duality, DualPoint, Loss, Point, Samples
from jaxcons.memory import require_room
from jaxcons.noise import Gaussian, Noise
from jaxcons.noise.gaussian import least_chi_square
from jaxcons.noise.maps import NoiseMap, equal_weights
from jaxcons.pytree import Node, static
from jaxcons.requirements import (
    NoGuarantee,
    Requirement,
    as_count,
    enforce,
    finite,
    satisfied,
    symmetric,
)
from jaxcons.scales import Scale


class GaussianGraphical(Loss):
    """`L_n(Θ) = tr(SΘ) − log det Θ`, for a symmetric, positive definite precision matrix Θ.

    With `L1()` this is the graphical lasso, and λ is scikit-learn's `alpha`.

    Args:
        samples: `(n, d)`, in any units; n may be below d. S is their covariance, with divisor n.
        penalize_diagonal: whether the regularizer sees the diagonal of Θ.
        assume_centered: whether the mean is known to be zero, and so is not subtracted.

    >>> loss = losses.GaussianGraphical([[1.0, 2.0], [-1.0, -2.0]])
    >>> float(loss(jnp.eye(2)))
    5.0
    """

    covariance: Array
    rows: Array | None  #: The samples less their mean, for folds.
    stretch: Array  #: The most that standardizing has multiplied an entry of S by.
    n: int = static()
    penalize_diagonal: bool = static()
    assume_centered: bool = static()

    has_cheap_hessian = True
    local_units = False

    def __init__(
        self, samples: Any, *, penalize_diagonal: bool = False, assume_centered: bool = False
    ) -> None:
        self._assign(names=2 * (column_names(samples),))
        samples = as_matrix(samples, "samples", "(samples, variables)")
        enforce(finite("samples", samples))
        dtype, samples = float_dtype(samples), samples.astype(float)
        require_room("a graph", 2 * samples.shape[1:], dtype, "use fewer variables", copies=4)
        if not assume_centered:
            # Subtracting a row first leaves a constant column exactly zero.
            samples = samples - samples[0]
            samples = samples - samples.mean(axis=0)
        product = np.matmul if isinstance(samples, np.ndarray) else matmul
        covariance = product(samples.T, samples) / len(samples)
        self._hold(covariance, dtype, len(samples), penalize_diagonal, assume_centered)
        self._assign(rows=jnp.asarray(samples, dtype))

    @classmethod
    def from_covariance(
        cls, S: Any, n: int, *, penalize_diagonal: bool = False, assume_centered: bool = False
    ) -> Self:
        """The loss for a covariance or correlation matrix of n samples.

        Only rates and certificates use n, and they take S for a covariance with divisor n.

        >>> float(losses.GaussianGraphical.from_covariance(jnp.eye(2), 100)(jnp.eye(2)))
        2.0
        """
        names, S = column_names(S), as_matrix(S, "S", "(variables, variables)")
        if S.shape[0] != S.shape[1]:
            raise ValueError(f"S must be square, not of shape {S.shape}")
        dtype, S = float_dtype(S), S.astype(float)
        enforce(finite("S", S))
        requirements = (
            symmetric("S", S, abs(S.diagonal()[:, None] * S.diagonal()) ** 0.5),
            Requirement("S", "be positive semidefinite", "not", _is_semidefinite(S.astype(dtype))),
        )
        enforce(*requirements)
        S = jnp.where(satisfied(requirements), S, jnp.nan) if is_traced(S) else S
        loss = object.__new__(cls)
        loss._assign(names=(names, names))
        loss._hold(S, dtype, as_count(n, "n", 1), penalize_diagonal, assume_centered)
        return loss

    def _hold(self, S: Numeric, dtype: np.dtype, n: int, penalize: bool, centered: bool) -> None:
        self._assign(
            covariance=jnp.asarray(symmetrized(S), dtype),
            rows=None,
            stretch=jnp.ones((), dtype),
            n=n,
            penalize_diagonal=bool(penalize),
            assume_centered=bool(centered),
        )
        enforce(*self._replace(covariance=S).requirements())

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        params = self.as_params(params)
        value = inner(self.covariance, params) - _log_det(jnp.linalg.cholesky(params))
        return jnp.where(jnp.isnan(value) & jnp.isfinite(params).all(), jnp.inf, value)

    @property
    def domain(self) -> Domain:
        definite = Domain.SYMMETRIC | Domain.DEFINITE
        return definite if self.penalize_diagonal else definite | Domain.FREE_DIAGONAL

    def requirements(self) -> Iterator[Requirement]:
        if not self.penalize_diagonal:
            variances = self.covariance.diagonal()
            must = "be positive, since a constant column has no finite precision"
            yield Requirement("the variance of column", must, variances, variances > 0)

    def start(self) -> Array:
        return jnp.diag(1 / self._variances())

    def evaluate(self, params: Array) -> Point:
        factor = lax.linalg.cholesky(params, symmetrize_input=False)
        half = solve_triangular(factor, jnp.eye(len(params), dtype=params.dtype), lower=True)
        fitted = symmetrized(matmul(half.T, half))
        # In the null model's units each variable adds nothing to the value.
        log_det = jnp.log(jnp.diagonal(factor) ** 2 * self._variances()).sum()
        value = inner(self.covariance, params) - len(params) - log_det
        rounding = (
            4
            * machine_eps(value)
            * inner(jnp.abs(self.covariance) + jnp.abs(fitted), jnp.abs(params))
        )
        return Point(
            params, jnp.zeros_like(value), value, rounding, self.covariance - fitted, fitted
        )

    def value_at(self, point: Point) -> Array:
        return point.value + jnp.sum(1 + jnp.log(self._variances()))

    def hessian(self, point: Point) -> Hessian:
        spread = root(jnp.diagonal(point.cache))
        return _Sandwich(point.cache / spread / spread[:, None], spread)

    def null_deviance(self, null: Point) -> Array:
        # A singular S has no best fit to measure from, so the unit is one per variable.
        return jnp.full_like(null.value, len(self.covariance))

    def duality(self) -> Duality:
        return _Duality(self)

    def falls_forever(self, point: Point, direction: Array) -> Array:
        # A self-concordant function has a minimum if its Newton decrement is below 1.
        return inner(direction, self.hessian(point) @ direction) > 0.5

    def lacks_minimum(self) -> Array:
        spread = root(self._variances())
        return _least_eigenvalue(self.covariance / spread / spread[:, None]) == 0

    def standardized(self) -> tuple[Self, Array]:
        spread = root(self._variances())
        factors = 1 / (spread * spread[:, None])
        rows = None if self.rows is None else self.rows / spread
        stretch = self.stretch * factors.max()
        return self._replace(
            covariance=self.covariance * factors, rows=rows, stretch=stretch
        ), factors

    def samples(self) -> Samples:
        return super().samples() if self.rows is None else Samples(jnp.ones_like(self.rows[:, 0]))

    def subset(self, mask: Array, size: int) -> Self:
        assert self.rows is not None
        covariance = matmul(self.rows.T * shares(mask), self.rows)
        return self._replace(covariance=symmetrized(covariance), rows=None, n=size)

    @property
    def freedom(self) -> int:
        """The degrees of freedom of the Wishart matrix `n S`."""
        return self.n - (not self.assume_centered)

    def default_noise(self) -> Noise:
        if self.rows is not None and not is_traced(self.rows):
            steps = np.diff(np.asarray(self.rows), axis=0)
            if np.abs(steps).max(initial=0) > 0.5 and np.allclose(steps, steps.round(), atol=1e-4):
                raise NoGuarantee(
                    "whole numbers are no draws of a Gaussian; to go on, pass noise.Gaussian()"
                )
        return Gaussian()

    def own_assumption(self, noise: Noise) -> str | None:
        gaussian = isinstance(noise, Gaussian)
        return "the samples are independent draws of one Gaussian" if gaussian else None

    def own_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array | None:
        """`noise.Gaussian` says that the samples are, with variances of at most σ²."""
        noise = noise or self.default_noise()
        if not isinstance(noise, Gaussian):
            return None
        if noise.cov is not None:
            raise NoGuarantee("the samples of a graphical model have one law, so give no cov")
        n, m, d = self.n, self.freedom, len(self.covariance)
        enforce(Requirement("n", "exceed 1, unless the mean is known", n, m > 0))
        if noise.sigma is None:
            # Each variance is bounded, and not only the largest, so S may be in any units.
            delta = jnp.asarray(delta / 2, self.covariance.dtype)
            largest = self.covariance.diagonal().max() * n / (m * least_chi_square(m, delta / d))
        else:
            largest = self.stretch * noise.sigma**2
        # A product of two Gaussians is a difference of chi-squares (Laurent and Massart, 2000).
        x = jnp.log(d * (d + 1) / delta)
        spread, bias = 2 * (jnp.sqrt(m * x) + x) / n, (n - m) / n
        return scale.l1_factor(self.covariance) * largest * (spread + bias)

    def noise_map(self) -> NoiseMap:
        if not self.assume_centered:
            raise NoGuarantee(
                "with this noise the rate is proved for a known mean: pass assume_centered=True, "
                "or leave the noise out"
            )
        equal = equal_weights(self.n, self.covariance.dtype)
        return NoiseMap.of_sums(self.stretch * equal, entangled=True)

    def deviation_gradient(self, expected: Loss) -> Array:
        if (
            not isinstance(expected, GaussianGraphical)
            or expected.params_shape != self.params_shape
        ):
            raise ValueError("the expected loss must be a GaussianGraphical of the same size")
        return expected.covariance - self.covariance

    def growth(self, theta_star: Array, ord: float = jnp.inf) -> tuple[Array, Array]:
        least = _least_eigenvalue(self.covariance)
        return least**2, 2 * least

    def _variances(self) -> Array:
        variances = jnp.diagonal(self.covariance)
        return jnp.where(variances > 0, variances, 1)


class _Sandwich(Hessian, Node):
    """`D ↦ ΣDΣ`, with Σ held as correlations, which float32 can hold whatever the units."""

    correlation: Array
    spread: Array

    def __matmul__(self, direction: Array) -> Array:
        units = self.spread * self.spread[:, None]
        scaled = (units * direction).astype(self.correlation.dtype)
        return units * symmetrized(matmul(self.correlation, matmul(scaled, self.correlation)))

    def diagonal(self) -> Array:
        return (self.spread * self.spread[:, None]) ** 2

    def model(self, *, may_copy: bool) -> Hessian:
        return self._replace(correlation=self.correlation.astype(jnp.float32))


class _Duality(Duality, Node):
    """The dual variable is `S − W`, for a positive definite W."""

    loss: GaussianGraphical

    def settled(self) -> Array:
        return jnp.eye(len(self.loss.covariance), dtype=bool) & (not self.loss.penalize_diagonal)

    def quick_dual_point(self, point: Point) -> DualPoint:
        S, W = self.loss.covariance, point.cache
        if not self.loss.penalize_diagonal:
            # Rescaling gives W the diagonal of S, and leaves it positive definite.
            scale = root(jnp.diagonal(S) / jnp.diagonal(W))
            W = W * (scale * scale[:, None])
        return self.dual_point_at(point, jnp.where(self.settled(), 0, S - W))

    def dual_point_at(self, point: Point, gradient: Array) -> DualPoint:
        return DualPoint(gradient, gradient, jnp.zeros_like(gradient), jnp.zeros_like(point.value))

    def careful_dual_point(self, point: Point, direction: Array | None) -> DualPoint:
        u, size = point.gradient, jnp.abs(point.cache)
        if direction is not None:
            u += self.loss.hessian(point) @ direction
        # Inverting Θ rounds like a change in its last digits.
        rounding = machine_eps(u) * symmetrized(
            root(matmul(size**2, matmul(point.params**2, size**2))) + size
        )
        return DualPoint(u, u, rounding, jnp.zeros_like(point.value))

    def fenchel_young(self, point: Point, dual: DualPoint, shrink: Array | float) -> Array:
        """`Σₖ (μₖ − 1 − log μₖ)` over the eigenvalues μ of `LᵀWL`, where `Θ = LLᵀ`."""
        factor = lax.linalg.cholesky(point.params, symmetrize_input=False)
        W = self.loss.covariance - shrink * dual.residual
        product, identity = matmul(factor.T, matmul(W, factor)), jnp.eye(len(W), dtype=W.dtype)
        terms = matmul(factor.T**2, matmul(W**2, factor**2))
        blur = 8 * machine_eps(W) * root(terms.sum())
        # Near the optimum the eigenvalues' distance from 1 bounds it, and nothing cancels.
        distance = jnp.linalg.norm(product - identity) + blur
        near = distance**2 / (2 * (1 - distance))
        trace, lower = jnp.trace(product), jnp.linalg.cholesky(product - blur * identity)
        far = trace - len(W) - _log_det(lower) + len(W) * blur
        return jnp.fmin(jnp.where(distance < 1, near, jnp.inf), far)


@jax.jit
def _is_semidefinite(S: Array) -> Array:
    """To within the rounding of a covariance of many samples."""
    spread = root(jnp.where(jnp.diagonal(S) == 0, 1, jnp.abs(jnp.diagonal(S))))
    correlation = S / spread / spread[:, None]
    slack = 10 * machine_eps(S) ** 0.75 * (1 + jnp.linalg.norm(correlation))
    return jnp.isfinite(
        jnp.linalg.cholesky(correlation + slack * jnp.eye(len(S), dtype=S.dtype))
    ).all()


def _least_eigenvalue(matrix: Array) -> Array:
    """A lower bound, which is 0 if rounding could account for it."""
    values = jnp.linalg.eigvalsh(matrix)
    return jnp.maximum(values[0] - len(values) ** 0.5 * machine_eps(values) * values[-1], 0)


def _log_det(factor: Array) -> Array:
    return 2 * jnp.log(jnp.diagonal(factor)).sum()
