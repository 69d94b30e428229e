"""Generalized linear models with a fixed design: Claim ii of the paper."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import (
    Numeric,
    as_numeric,
    float_dtype,
    inner,
    is_traced,
    machine_eps,
    matmul,
    on_host,
    ratio,
    root,
    to_device,
)
from jaxcons.design import DenseDesign, Design
from jaxcons.families import Family, Gaussian
from jaxcons.hessians import WeightedGram
from jaxcons.losses.base import Duality, Loss, NoiseMap, Point
from jaxcons.losses.glm_duality import GLMDuality
from jaxcons.losses.intercept import best_intercept
from jaxcons.pytree import differ
from jaxcons.requirements import Requirement, enforce, expect, finite, nonnegative


class _Fitted(NamedTuple):
    eta: Array
    variance: Array
    residual: Array


class GLM(Loss):
    """`L_n(θ, b) = Σᵢ wᵢ [A(ηᵢ) − yᵢ ηᵢ] / Σᵢ wᵢ`, with `η = Xθ + b + offset`.

    Args:
        X: the design, `(n, p)`, in any units. Its dtype is the dtype of the fit.
        y: the responses, `(n,)`, within the family's support. Given `(n, tasks)`, θ is
            `(p, tasks)`, each task has its own b, and the tasks' losses add.
        family: gives A; `Gaussian()` by default.
        intercept: whether to fit b, which is never penalized.
        weights: non-negative sample weights, `(n,)`; only their ratios matter.
        offset: a known part of η, `(n,)` or like y, such as the log of an exposure.

    >>> loss = losses.GLM([[1.0], [2.0]], [1.0, 3.0], families.Gaussian())
    >>> float(loss(jnp.array([1.0])))
    -2.25
    """

    design: Design  #: X, less `center`.
    center: Array | None  #: With an intercept, a shift of each column that saves digits.
    y: Array
    family: Family
    weights: Array  #: They sum to 1, and broadcast against y.
    offset: Array | None

    has_columns = True

    def __init__(
        self,
        X: Any,
        y: Any,
        family: Family | None = None,
        *,
        intercept: bool = False,
        weights: Any = None,
        offset: Any = None,
    ) -> None:
        family = Gaussian() if family is None else family
        expect(family, Family, "family", "families.Poisson()")
        X = as_numeric(X, "X")
        if X.ndim != 2 or X.size == 0:
            raise ValueError(f"X must have shape (samples, features), not {X.shape}")
        y = as_numeric(y, "y")
        tasks = y.shape[1:2] if y.size else ()
        y = _per_sample(y, "y", (len(X), *tasks))
        weights = _per_sample(np.ones(len(X)) if weights is None else weights, "weights", (len(X),))
        if offset is not None:
            offset = as_numeric(offset, "offset")
            offset = _per_sample(offset, "offset", y.shape[: max(offset.ndim, 1)])
        enforce(finite("X", X))
        enforce(*_requirements(y, family, weights, offset, intercept))

        dtype = float_dtype(X, y)
        weights = weights.astype(float) / abs(weights.astype(float).sum())
        center = None
        if intercept:
            # NumPy data is shifted in its own precision, before any rounding to float32.
            center = _least_entries(X, weights).astype(dtype)
            X = X - center
        if tasks:
            weights, offset = (a if a is None else a.reshape(len(X), -1) for a in (weights, offset))
        self._assign(
            design=DenseDesign(to_device(X, dtype, "X")),
            center=None if center is None else jnp.asarray(center),
            y=to_device(y, dtype, "y"),
            family=family,
            weights=jax.device_put(weights.astype(dtype)),
            offset=None if offset is None else to_device(offset, dtype, "offset"),
        )

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        params = self.as_params(params)
        if intercept is None and self.intercept:
            raise ValueError("this loss has an intercept: call it as loss(params, intercept)")
        shift = jnp.asarray(0 if intercept is None else intercept, params.dtype)
        eta = self._predictor(params) + (shift + self._center_effect(params))
        return self._mean_loss(self.counted(eta))

    @property
    def params_shape(self) -> tuple[int, ...]:
        return (self.design.shape[1], *self.y.shape[1:])

    @property
    def intercept(self) -> bool:
        return self.center is not None

    @property
    def quadratic(self) -> bool:
        return self.family.concordance == 0

    def with_response(self, y: Any) -> Self:
        """The same model for other responses. Given `E y`, that is the expected loss."""
        y = _per_sample(y, "y", self.y.shape)
        if not is_traced(y):
            enforce(*_requirements(y, self.family, on_host(self.weights), None, self.intercept))
        return self._replace(y=jnp.asarray(y, self.y.dtype))

    def requirements(self) -> Iterator[Requirement]:
        return _requirements(self.y, self.family, self.weights, self.offset, self.intercept)

    def start(self) -> Array:
        return jnp.zeros(self.params_shape, self.y.dtype)

    def null_point(self) -> Point:
        eta = jnp.zeros_like(self.y)
        return self._point(self.start(), eta if self.offset is None else eta + self.offset)

    def evaluate(self, params: Array) -> Point:
        return self._point(params, self._predictor(params))

    def value_at(self, point: Point) -> Array:
        return self._mean_loss(point.cache.eta)

    def hessian(self, point: Point) -> WeightedGram:
        # A constant, where it is one, lets lanes of a vmap over y share the Hessian.
        variance = self.family.variance(jnp.zeros(())) if self.quadratic else point.cache.variance
        return WeightedGram(
            self.design, self.weights * variance.astype(self.y.dtype), self.intercept
        )

    def null_deviance(self, null: Point) -> Array:
        # If the null model is exact, what is left of the deviance is rounding: no unit at all.
        eta, variance, _ = null.cache
        size = inner(self.weights * variance, eta**2)
        exact = null.value <= size * (2 * machine_eps(eta)) ** 2
        return jnp.where(exact, jnp.where(size > 0, size, 1), null.value)

    def duality(self) -> Duality:
        return GLMDuality(self, root(WeightedGram(self.design, self.weights, False).diagonal()))

    def falls_forever(self, point: Point, direction: Array) -> Array:
        # Along an exponential tail Newton's step stays near 1, however small the gradient is.
        change = self.counted(self.hessian(point).predictor_change(direction))
        low, high = self.family.support
        outward = jnp.where(change < 0, self.y == low, self.y == high)
        # The tail must be what drives the step; an outlier merely rides on any step at all.
        curvature = self.weights * point.cache.variance * change**2
        driven = jnp.sum(curvature, where=~outward) < 0.01 * curvature.sum()
        return jnp.any(jnp.abs(change) > 0.5) & driven

    def noise_map(self) -> NoiseMap:
        low, high = self.family.support
        return NoiseMap(WeightedGram(self.design, self.weights.ravel(), self.intercept), high - low)

    def deviation_gradient(self, expected: Loss) -> Array:
        if not isinstance(expected, GLM) or differ(
            self._replace(y=None), expected._replace(y=None)
        ):
            raise ValueError(
                "the expected loss must have the same design, family, weights, offset and "
                "intercept; loss.with_response(mean of y) makes it"
            )
        noise = self.y - expected.y
        if self.intercept:
            noise -= self.mean(noise)
        return self.design.rmatvec(self.weights * noise)

    def growth(self, theta_star: Array) -> tuple[Array, Array]:
        if theta_star.ndim > 1:
            # The tasks' excess losses add, so the weakest task's bound holds for all.
            nu, reach = jax.vmap(lambda t: self._task(t).growth(theta_star[:, t]))(
                jnp.arange(theta_star.shape[1])
            )
            return nu.min(), reach.max()
        n, p = self.design.shape
        if p > n:
            return super().growth(theta_star)
        hessian = self.hessian(self.evaluate(theta_star)).dense()
        # Work on the correlation matrix, so that the units of a column do not decide the rank.
        scale = ratio(jnp.ones_like(theta_star), root(jnp.diagonal(hessian)))
        values, vectors = jnp.linalg.eigh(scale * hessian * scale[:, None])
        values -= (p + n**0.5) * machine_eps(values) * values[-1]
        inverse = matmul(vectors / values, vectors.T) * scale * scale[:, None]
        if self.quadratic:
            nu, reach = 1 / jnp.diagonal(inverse).max(), jnp.zeros((), values.dtype)
        else:
            nu = 1 / jnp.linalg.eigvalsh(inverse)[-1]
            reach = self.counted(jnp.linalg.norm(self.design.dense(), axis=1)).max()
        return jnp.where(values[0] > 0, nu, 0), self.family.concordance * reach

    def counted(self, values: Array) -> Array:
        """Per-sample values, zeroed where the weight is zero, since 0 · ∞ would be NaN."""
        return jnp.where(self.weights > 0, values, 0)

    def mean(self, values: Array) -> Array:
        """The weighted mean over the samples, task by task."""
        return jnp.sum(self.weights * values, axis=0)

    def _task(self, index: Array) -> Self:
        offset = None if self.offset is None else jnp.take(self.offset, index, 1, mode="clip")
        return self._replace(y=self.y[:, index], weights=self.weights.ravel(), offset=offset)

    def _point(self, params: Array, eta: Array) -> Point:
        shift = jnp.zeros(eta.shape[1:], eta.dtype)
        if self.intercept:
            best = partial(best_intercept, self.family, weights=self.weights.ravel())
            shift = (best if eta.ndim == 1 else jax.vmap(best, 1))(eta, self.y)
        eta = self.counted(eta + shift)
        variance, residual = self.family.variance(eta), self.family.residual(eta, self.y)
        if self.intercept:
            # One more Newton step, too small to add to b, makes the residuals sum to zero.
            residual -= variance * ratio(self.mean(residual), self.mean(variance))
        value = inner(self.weights, self.family.fenchel_young(eta, self.y, 0.0))
        rounding = 4 * machine_eps(eta) * (value + inner(self.weights, jnp.abs(residual * eta)))
        gradient = self.design.rmatvec(self.weights * residual)
        intercept = shift - self._center_effect(params)
        return Point(params, intercept, value, rounding, gradient, _Fitted(eta, variance, residual))

    def _mean_loss(self, eta: Array) -> Array:
        return inner(self.weights, self.family.log_partition(eta) - self.y * eta)

    def _predictor(self, params: Array) -> Array:
        eta = self.design.matvec(params)
        return eta if self.offset is None else eta + self.offset

    def _center_effect(self, params: Array) -> Array | float:
        return 0.0 if self.center is None else jnp.sum(self.center * params.T, axis=-1)


def _per_sample(values: Any, name: str, shape: tuple[int, ...]) -> Numeric:
    array = on_host(as_numeric(values, name))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, a row per row of X, not {array.shape}")
    return array


def _least_entries(X: Numeric, weights: Numeric) -> Numeric:
    """Each column's value nearest zero, or zero if it has both signs.

    Subtracting it removes a large mean and enlarges no entry. Subtracting the mean itself
    would let one outlier round away all the others.
    """
    if isinstance(weights, np.ndarray) and not weights.all():
        X = X[weights > 0]
    return X.min(axis=0).clip(min=0) + X.max(axis=0).clip(max=0)


def _requirements(
    y: Numeric, family: Family, weights: Numeric, offset: Numeric | None, intercept: bool
) -> Iterator[Requirement]:
    low, high = family.support
    yield finite("y", y)
    within = f"lie in [{low:g}, {high:g}] for the {type(family).__name__} family"
    yield Requirement("y", within, y, (y >= low) & (y <= high))
    yield nonnegative("weights", weights)
    yield Requirement("the sum of weights", "be positive", weights.sum(), weights.sum() > 0)
    if offset is not None:
        yield finite("offset", offset)
    if intercept:
        for edge in filter(np.isfinite, family.support):
            must = "take more than one value or class, or the intercept is infinite"
            varies = ((y != edge).T & (weights.ravel() > 0)).any(axis=-1)
            name = "y" if y.ndim == 1 else "each column of y"
            yield Requirement(name, must, np.full(varies.shape, f"always {edge:g}"), varies)
