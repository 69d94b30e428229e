"""How the noise enters a loss's gradient: `∇L − ∇L_n = W = Aᵀe`, for a fixed matrix A.

The noise e has a row per sample and a column per task, and W a row per column of A.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, matmul, ratio, root
from jaxcons.conjugate_gradient import conjugate_gradient
from jaxcons.design import DenseDesign
from jaxcons.hessians import WeightedGram
from jaxcons.memory import require_room
from jaxcons.pytree import Node, static

_SPARE_SAMPLES = 6  # With fewer left over, a regression's residuals say too little of σ.
_MAX_PROJECTION_STEPS = 200
_WIDEST_GRAM = 2048


class Spectrum(NamedTuple):
    """Three norms of the covariance Q of a block of W under unit noise, one entry per block."""

    trace: Array
    frobenius: Array
    operator: Array


class MatrixSizes(NamedTuple):
    """What bounds the largest singular value of W, under independent noise of unit size."""

    mean: Array  #: A bound on its expectation, for Gaussian noise.
    lipschitz: Array  #: Its Lipschitz constant in e.
    variance: Array  #: The larger of `‖E WWᵀ‖` and `‖E WᵀW‖`.
    peak: Array  #: The most that one entry of e moves it.


class NoiseMap(Node):
    """The matrix A, as `Aᵢⱼ = weightsᵢ (Xᵢⱼ − centerⱼ)`, and what is known of the responses."""

    gram: WeightedGram  #: Holds X and the weights, and knows the center.
    width: float = static()  #: Of an interval that holds every response; may be infinite.
    observed: Array | None = None  #: `(samples, tasks)`: the noise, plus means that are fixed.
    #: Whether the entries of one sample depend on each other, whatever the noise model says.
    entangled: bool = static(default=False)
    #: Whether a row of X can be known before the later samples are.
    predictable: bool = static(default=True)
    #: The `(factors, shifts)` that made X of the user's columns. None if there is no design.
    units: tuple[Array | float, Array | float] | None = None

    @classmethod
    def of_sums(cls, weights: Array, width: float = jnp.inf, **known: Any) -> Self:
        """For a W each of whose entries is `Σᵢ weightsᵢ eᵢ`, with noise of its own."""
        ones = DenseDesign(jnp.ones_like(weights)[:, None])
        return cls(WeightedGram(ones, weights, False), width, **known)

    def with_matrix(self, matrix: Array) -> Self:
        """The map whose A is this matrix."""
        gram = WeightedGram(DenseDesign(matrix), jnp.ones(len(matrix), matrix.dtype), False)
        return self._replace(gram=gram, observed=None, units=None)

    def matrix(self) -> Array:
        """A."""
        return self.gram.weights[:, None] * (self.gram.design.dense() - self.gram.center())

    def noise_shape(self, params: Array) -> tuple[int, int]:
        """The shape of e."""
        n, p = self.gram.design.shape
        return n, params.size // p

    def __call__(self, noise: Array) -> Array:
        """W, flat."""
        if self.gram.centered:
            noise -= self.gram.intercept_change(matmul(self.gram.weights, noise))
        return self.gram.design.rmatvec(self.gram.weights[:, None] * noise).ravel()

    def independent(self, entries_are: bool | None) -> bool:
        """Whether all of e is independent, given what the noise model says of one sample."""
        return bool(entries_are) and not self.entangled

    def normalized(self) -> tuple[Self, Array]:
        """`A / unit` and the unit. Entries up to 1 have powers that stay in range."""
        peak = self.gram.design.column_peaks(self.gram.weights, self.gram.center()).max()
        unit = lax.stop_gradient(jnp.where(peak > 0, peak, 1))
        return self._replace(gram=self.gram._replace(weights=self.gram.weights / unit)), unit

    def flattened(self) -> "NoiseMap":
        """The map of Appendix D, in which every entry of X is the largest."""
        design, weights = self.gram.design, self.gram.weights
        largest = design.column_peaks(jnp.sign(weights), self.gram.center()).max()
        return NoiseMap.of_sums(largest * weights)

    def compressed(self, spread: Array | float = 1.0) -> Self | None:
        """A map with a row per column, whose W under white Gaussian noise has the same law as this
        one's under noise of standard deviation `spread`. None if that would not be smaller.
        """
        n, p = self.gram.design.shape
        if 2 * p > min(n, 2 * _WIDEST_GRAM):
            return None
        scales = self.gram.weights * spread
        unit = lax.stop_gradient(jnp.abs(scales).max())
        covariance = self.gram.design.gram(ratio(scales, unit) ** 2, self.gram.center())
        return self.with_matrix(unit * upper_root(covariance))

    # The sizes of W under unit noise.

    def columns(self, params: Array) -> tuple[Array, Array]:
        """For each entry `aᵀe` of W, `‖a‖₂` and `‖a‖∞`."""
        design, weights, center = self.gram.design, self.gram.weights, self.gram.center()
        lengths = root(design.column_squares(weights**2, center))
        tasks = self.noise_shape(params)[1]
        return jnp.repeat(lengths, tasks), jnp.repeat(design.column_peaks(weights, center), tasks)

    def spectrum(self, params: Array, indices: Array, independent: bool) -> Spectrum:
        """That of each row of `indices`, or a bound on it."""
        tasks, variances = self.noise_shape(params)[1], self.columns(params)[0][indices] ** 2
        if tasks == 1:
            return _of_eigenvalues(self._eigenvalues(indices))
        trace = variances.sum(axis=1)
        if not independent:
            return Spectrum(trace, trace, trace)  # By Jensen's inequality, equal tasks are worst.
        if self.gram.design.shape[1] == 1 or indices.shape[1] == 1:
            return _of_eigenvalues(variances)
        if indices.shape[1] == params.size:
            one = _of_eigenvalues(self._eigenvalues(None))
            return Spectrum(trace, tasks**0.5 * one.frobenius, one.operator)
        # Q has a diagonal block for each task, which counts as if it had rank one.
        blocks = jnp.arange(len(indices))[:, None]
        by_task = jnp.zeros((len(indices), tasks), variances.dtype)
        return _of_eigenvalues(by_task.at[blocks, indices % tasks].add(variances))

    def matrix_sizes(self, params: Array) -> MatrixSizes | None:
        """Those of W, shaped like θ; None if its columns are not independent."""
        rows, columns = params.shape
        lengths, peaks = (norms.reshape(params.shape) for norms in self.columns(params))
        if self.gram.design.shape[1] == 1:
            variance = jnp.maximum(*(jnp.sum(lengths**2, axis=axis).max() for axis in (0, 1)))
            mean = lengths.max() * (rows**0.5 + columns**0.5)
            return MatrixSizes(mean, lengths.max(), variance, peaks.max())
        if self.gram.design.shape[1] != rows:
            return None
        total, top = inner(lengths[:, 0], lengths[:, 0]), self._eigenvalues(None).max()
        mean = root(total) + root(columns * top)  # Chevet's inequality.
        peak = root(jnp.minimum(top, inner(peaks[:, 0], peaks[:, 0])))
        return MatrixSizes(mean, root(top), jnp.maximum(total, columns * top), peak)

    def _eigenvalues(self, columns: Array | None) -> Array:
        """Of `A_Gᵀ A_G` for each row G of `columns`, or for the whole of A."""
        gram = self.gram
        columns = jnp.arange(gram.design.shape[1])[None] if columns is None else columns
        return gram.design.group_eigenvalues(gram.weights, gram.center(), columns)

    # What the responses say of the noise.

    def residual_squares(self) -> tuple[Array, Array]:
        """Each task's sum of squares after a regression, and its degrees of freedom.

        With Gaussian noise it is at least `σ² χ²`. Misfit only adds to it, and so does stopping
        short of least squares. With too many columns, only the mean is fitted.
        """
        assert self.observed is not None
        counted = jnp.sign(self.gram.weights)[:, None]
        count, (n, p) = counted.sum(), self.gram.design.shape
        centered = counted * (self.observed - jnp.sum(counted * self.observed, axis=0) / count)
        if self.units is None or n <= p + _SPARE_SAMPLES:
            return jnp.sum(centered**2, axis=0), count - 1
        gram = WeightedGram(self.gram.design, counted, True)
        fixed, target = lax.stop_gradient((gram, gram.design.rmatvec(centered)))
        steps = ratio(jnp.ones_like(target), fixed.diagonal())
        slopes, _ = conjugate_gradient(
            fixed.__matmul__, target, steps, 100 * machine_eps(target), 0.0, _MAX_PROJECTION_STEPS
        )
        enough = count > p + _SPARE_SAMPLES
        residuals = centered - enough * counted * gram.predictor_change(slopes)
        return jnp.sum(residuals**2, axis=0), count - 1 - enough * p


class EntryMap(NoiseMap):
    """`W = scales ∘ e`, for a loss in which each entry of θ has a sample of its own."""

    scales: Array | float = 1.0  #: Flat, like W.

    @classmethod
    def of_entries(cls, weights: Array, width: float, **known: Any) -> Self:
        """The map of a mean with these weights over the entries of a matrix."""
        largest = lax.stop_gradient(weights.max())
        return cls.of_sums(largest[None], width, scales=weights.ravel() / largest, **known)

    def __call__(self, noise: Array) -> Array:
        return self.scales * super().__call__(noise)

    def independent(self, entries_are: bool | None) -> bool:
        return entries_are is not False and not self.entangled

    def columns(self, params: Array) -> tuple[Array, Array]:
        lengths, peaks = super().columns(params)
        return self.scales * lengths, self.scales * peaks

    def flattened(self) -> NoiseMap:
        return NoiseMap.of_sums(self.gram.weights)

    def residual_squares(self) -> tuple[Array, Array]:
        assert self.observed is not None
        pooled = NoiseMap.of_sums(jnp.asarray(self.scales), observed=self.observed.reshape(-1, 1))
        return pooled.residual_squares()


def equal_weights(n: int, dtype: Any) -> Array:
    """`1 / n` for each sample, for a loss that keeps only their mean and so may have any n."""
    require_room("a weight per sample", (n,), dtype, "make n smaller", copies=2)
    return jnp.full(n, 1 / n, dtype)


def upper_root(covariance: Array) -> Array:
    """A U with `UᵀU` at least the covariance and equal but for rounding; NaN if there is none."""
    spread = root(jnp.diagonal(covariance))
    correlation = ratio(covariance, spread * spread[:, None])
    slack = 8 * machine_eps(spread) * (len(spread) + jnp.linalg.norm(correlation))
    lifted = correlation + lax.stop_gradient(slack) * jnp.eye(len(spread), dtype=spread.dtype)
    return jnp.linalg.cholesky(lifted, upper=True) * spread


def _of_eigenvalues(values: Array) -> Spectrum:
    return Spectrum(values.sum(axis=1), root(jnp.sum(values**2, axis=1)), values.max(axis=1))
