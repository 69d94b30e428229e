"""Gaussian noise, whose scale may be unknown and whose samples may be correlated."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammainc, log_ndtr

from jaxcons.arrays import Numeric, machine_eps, matmul, ratio, root
from jaxcons.inputs import as_parameter, as_scalar
from jaxcons.noise.base import Envelope, Noise, Reduced
from jaxcons.noise.maps import NoiseMap, upper_root
from jaxcons.noise.tails import SubGaussian
from jaxcons.pytree import static
from jaxcons.requirements import NoGuarantee, Requirement, enforce, finite, nonnegative, symmetric
from jaxcons.roots import sign_change


class Gaussian(SubGaussian):
    """`e ~ N(0, σ² cov)`, whose exact tail gives a smaller rate than `SubGaussian(σ)`.

    Args:
        sigma: left out, it is bounded from the responses, at the price of half of δ:
            `σ² ≤ RSS / χ²(δ/2)`. With `cov` it is then 1.
        cov: between the samples, `(n, n)`, or their variances, `(n,)`. By default the identity.
        independent_entries: whether the tasks or statistics of one sample are independent.
            If not, each has a variance of at most σ².

    >>> noise.Gaussian(sigma=2)
    Gaussian(sigma=2.0)
    >>> loss = losses.GLM(jnp.ones((2, 1)), [0.0, 0.0])
    >>> print(f"{jc.rate(loss, reg.L1(), noise.Gaussian(cov=jnp.ones((2, 2)))):.2f}")
    1.96
    """

    sigma: Numeric | float | None = None  # type: ignore[assignment]
    cov: Any = None
    independent_entries: bool = static(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.cov is not None:
            cov = as_parameter(self.cov, "cov")
            if cov.ndim == 0 or cov.shape not in (cov.shape[:1], 2 * cov.shape[:1]):
                raise ValueError(f"cov must be a square matrix or a vector, not shape {cov.shape}")
            self._assign(cov=cov, sigma=1.0 if self.sigma is None else self.sigma)
        if self.sigma is not None:
            self._assign(sigma=as_scalar(self.sigma, "sigma"))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        if self.sigma is not None:
            yield nonnegative("sigma", self.sigma)  # type: ignore[arg-type]
        if self.cov is not None:
            variances = self.cov.diagonal() if self.cov.ndim > 1 else self.cov
            yield finite("cov", self.cov)
            yield nonnegative("the variances in cov", variances)
            if self.cov.ndim > 1:
                yield symmetric("cov", self.cov, abs(variances * variances[:, None]) ** 0.5)

    @property
    def assumption(self) -> str:
        if self.cov is not None:
            return "Gaussian, with the given covariance between samples"
        size = "one unknown variance" if self.sigma is None else f"σ = {self.sigma:.4g}"
        return f"independent between samples, and Gaussian with {size}"

    @property
    def independent_samples(self) -> bool:
        return self.cov is None or self.cov.ndim == 1

    @property
    def allows_t_tests(self) -> bool:
        return self.sigma is None

    def reduce(self, source: NoiseMap, delta: Array) -> Reduced:
        if self.cov is not None:
            return Reduced(self._replace(cov=None), self._colored(source), delta)
        if self.sigma is not None:
            return Reduced(self, source, delta)
        if source.observed is None:
            raise NoGuarantee("this loss keeps no responses from which to bound sigma; give it")
        sigma, freedom = _sigma_bound(source, delta / 2, source.independent(self.independent_tasks))
        enforce(
            Requirement("the number of samples", "exceed 1 to bound σ", freedom + 1, freedom > 0)
        )
        return Reduced(self._replace(sigma=sigma), source, delta / 2)

    def log_tail(self, t: Array, length: Array, peak: Array) -> Array:
        return jnp.log(2.0) + log_ndtr(-ratio(t, length * self.envelope().sigma, jnp.inf))

    def envelope(self) -> Envelope:
        if self.sigma is None or self.cov is not None:
            raise NoGuarantee("for this loss noise.Gaussian needs a sigma, and can take no cov")
        return Envelope(self.sigma, gaussian=self.sigma)

    def in_paper(self) -> Noise:
        return SubGaussian(self.envelope().sigma)

    def sample(self, key: Array, shape: tuple[int, int], dtype: Any) -> Array:
        return self.envelope().sigma * jax.random.normal(key, shape, dtype)

    def for_sampling(self, source: NoiseMap, params: Array) -> NoiseMap:
        if source.noise_shape(params)[1] > 1 and not source.independent(self.independent_tasks):
            raise NoGuarantee(
                "the entries of one sample are dependent, so their joint law is not known; "
                "use noise.Sampled, or leave `method` out"
            )
        return source.compressed() or source

    def _colored(self, source: NoiseMap) -> NoiseMap:
        """With `cov = UᵀU`, W is `(UA)ᵀ` times white noise."""
        n, matrix = source.gram.design.shape[0], source.matrix()
        if len(self.cov) != n:
            raise ValueError(f"cov must have a row for each of {n} samples, not {len(self.cov)}")
        cov = jnp.asarray(self.cov, matrix.dtype)
        if cov.ndim == 1:
            return source.with_matrix(root(cov)[:, None] * matrix)
        factor = upper_root(cov)
        enforce(Requirement("cov", "be positive semidefinite", "not", jnp.isfinite(factor).all()))
        return source.with_matrix(matmul(factor, matrix))


@jax.jit
def least_chi_square(freedom: Array | int, delta: Array) -> Array:
    """The u with `P(χ² < u · freedom) ≤ δ`, for δ up to 1/2."""
    # Beyond this the distribution function loses its digits. Fewer degrees give a smaller u.
    half = lax.stop_gradient(jnp.minimum(freedom, 1e-3 / machine_eps(delta))) / 2
    lowest = jnp.log(jnp.finfo(delta.dtype).tiny) / 2 + jnp.zeros_like(delta * half)
    log_u = sign_change(lambda v: gammainc(half, half * jnp.exp(v)) - delta, lowest, 0 * lowest)
    return jnp.where(log_u > lowest, jnp.exp(log_u), 0)


@jax.jit(static_argnames="pooled")
def _sigma_bound(source: NoiseMap, delta: Array, pooled: bool) -> tuple[Array, Array]:
    assert source.observed is not None
    observed = jnp.sign(source.gram.weights)[:, None] * source.observed
    unit = lax.stop_gradient(jnp.abs(observed).max() + jnp.finfo(observed.dtype).tiny)
    squares, freedom = source._replace(observed=observed / unit).residual_squares()
    # Only the task of largest variance need be bounded, so the largest bound costs no more δ.
    variance = (squares.mean() if pooled else squares.max()) / freedom
    share = least_chi_square(freedom * (squares.size if pooled else 1), delta.astype(unit.dtype))
    return unit * root(variance / share), freedom
