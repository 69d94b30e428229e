"""Generalized linear models with a fixed design: Claim ii of the paper."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons import noise
from jaxcons.arrays import (
    Numeric,
    inner,
    is_traced,
    machine_eps,
    matmul,
    on_host,
    ratio,
    root,
    shares,
)
from jaxcons.column_design import ColumnDesign, suits_columns
from jaxcons.design import DenseDesign, Design
from jaxcons.families import Family
from jaxcons.families.classical import as_family
from jaxcons.hessians import WeightedGram
from jaxcons.inputs import as_numeric, column_names, float_dtype, require_same_columns
from jaxcons.losses.base import Duality, Loss, Point, Samples
from jaxcons.losses.glm_design import as_design, as_predictors, standardized
from jaxcons.losses.glm_duality import GLMDuality
from jaxcons.losses.glm_start import feasible_start
from jaxcons.losses.likelihood import deviance_unit, runs_off
from jaxcons.losses.moments import with_same_moments
from jaxcons.losses.white_noise import may_be_white_noise, may_have_normal_errors
from jaxcons.noise.maps import NoiseMap
from jaxcons.pytree import differ
from jaxcons.requirements import (
    NoGuarantee,
    Requirement,
    enforce,
    finite,
    nonnegative,
    sample_weights,
)
from jaxcons.roots import implicit_root
from jaxcons.softmax_hessian import SoftmaxGram
from jaxcons.tangents import pinned_lazily
from jaxcons.transfer import to_device

_ENTRIES_WORTH_A_SUMMARY = 2**15


class _Fitted(NamedTuple):
    eta: Array
    variance: Array  #: The family's `curvature`, which a canonical link makes the variance.
    residual: Array


class GLM(Loss):
    """`L_n(θ, b) = Σᵢ wᵢ [A(ηᵢ) − yᵢ ηᵢ] / Σᵢ wᵢ`, with `η = Xθ + b + offset`.

    Args:
        X: the design, `(n, p)`, in any units: an array, a `scipy.sparse` matrix or a `BCOO`.
            Its dtype is the dtype of the fit.
        y: the responses, `(n,)`, within the family's support. Given `(n, tasks)`, θ is
            `(p, tasks)`, each task has its own b, and the tasks' losses add. For the
            multinomial the columns are classes.
        family: gives A; `Gaussian()` by default.
        intercept: whether to fit b, which is never penalized.
        weights: non-negative sample weights, `(n,)`; only their ratios matter.
        offset: a known part of η, `(n,)` or like y, such as the log of an exposure.
        standardize: whether θ refers to columns divided by their weighted standard deviation,
            or with no intercept by their root mean square. See `coefficients`.

    >>> loss = losses.GLM([[1.0], [2.0]], [1.0, 3.0], families.Gaussian())
    >>> float(loss(jnp.array([1.0])))
    -2.25
    """

    design: Design  #: X times `scale`, less `center`.
    scale: Array | None  #: If standardized, each column's factor; 0 for one that does not vary.
    center: Array | None  #: With an intercept, a shift of each column that saves digits.
    y: Array
    family: Family
    weights: Array  #: They sum to 1, and broadcast against y.
    offset: Array | None
    origin: Array | None  #: The start, where θ = 0 may be outside the domain.
    constants: Array | None = None  #: The value of each column that `scale` has made 0.

    has_columns = True
    local_units = False

    def __init__(
        self,
        X: Any,
        y: Any,
        family: Family | None = None,
        *,
        intercept: bool = False,
        weights: Any = None,
        offset: Any = None,
        standardize: bool = False,
    ) -> None:
        family = as_family(family)
        self._assign(names=(column_names(X), column_names(y)))
        X = as_predictors(X, "X")
        n, y = X.shape[0], as_numeric(y, "y")
        tasks = y.shape[1:2] if y.size else ()
        y = _per_sample(y, "y", (n, *tasks))
        weights = sample_weights(weights, n)
        offset = None if offset is None else as_offset(offset, y.shape)
        enforce(*_requirements(y, family, weights, offset, intercept))

        dtype = float_dtype(X, y)
        if family.concordance == 0 and not is_traced(y):
            _require_squares(y, dtype)
        design, center = as_design(X, "X", dtype, weights if intercept else None)
        weights = jax.device_put(weights.astype(dtype))
        self._assign(
            design=design,
            scale=None,
            center=center,
            y=to_device(y, dtype, "y"),
            family=family,
            weights=weights[:, None] if tasks else weights,
            offset=None if offset is None else to_device(offset, dtype, "offset"),
            origin=None,
        )
        if standardize:
            self._assign(**standardized(design, center, weights, X.dtype))
        if family.eta_limit < np.inf and not intercept:
            self._assign(origin=feasible_start(lax.stop_gradient(self)))

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        return self._mean_loss(self._predictor(self.as_params(params), intercept))

    def standardized(self) -> tuple[Self, Array | None]:
        if self.scale is not None:
            return self, None
        # The columns may have lost their means in float64, before they were narrowed.
        fields = standardized(self.design, self.center, self.weights.ravel(), np.dtype(float))
        loss = self._replace(**fields)
        factors = loss.coefficients(jnp.ones(self.params_shape))
        origin = None if self.origin is None else ratio(self.origin, factors)
        return loss._replace(origin=origin), factors

    def coefficients(self, params: Any) -> Array:
        """θ in the units of the user's own columns; the intercept is already for those.

        Leading axes, such as a path's, are kept.

        >>> loss = losses.GLM([[0.0, 7.0], [4.0, 7.0]], [1, 3], intercept=True, standardize=True)
        >>> print(loss.coefficients([1.0, 0.0]))
        [0.5 0. ]
        """
        params, shape = jnp.asarray(params, self.y.dtype), self.params_shape
        if params.shape[-len(shape) :] != shape:
            raise ValueError(f"params must have shape {shape}, not {params.shape}")
        if self.scale is None:
            return params
        return params * (self.scale[:, None] if len(shape) > 1 else self.scale)

    def from_coefficients(self, coefficients: Array, intercept: Array) -> tuple[Array, Array]:
        if self.constants is not None:
            intercept = intercept + matmul(self.constants, coefficients)
        return super().from_coefficients(coefficients, intercept)

    def predict(self, X_new: Any, params: Any, intercept: Any = None, offset: Any = None) -> Array:
        """The mean response `A′(X_new · coefficients(θ) + b + offset)`; X_new may be sparse.

        >>> loss = losses.GLM([[1.0], [2.0]], [1, 3], families.Poisson())
        >>> print(loss.predict([[0.0]], [0.5], offset=jnp.log(jnp.array([3.0]))).round(4))
        [3.]
        """
        require_same_columns(X_new, self.axis_names(0))
        X_new, p = as_predictors(X_new, "X_new"), self.params_shape[0]
        if X_new.shape[1] != p:
            raise ValueError(f"X_new must have {p} columns, as X has, not {X_new.shape[1]}")
        design, _ = as_design(X_new, "X_new", self.y.dtype, None, to_fit=False)
        eta = design.matvec(self.coefficients(self.as_params(params)))
        eta += self._given(intercept, "predict(X_new, params, intercept)")
        if offset is not None:
            eta += jnp.asarray(as_offset(offset, eta.shape), eta.dtype)
        return self.family.mean(eta)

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
        return self._replace(y=jnp.array(y, self.y.dtype))

    def for_many_fits(self) -> Self:
        if isinstance(self.design, DenseDesign) and suits_columns(*self.design.shape):
            return self._replace(design=ColumnDesign(self.design.matrix.T))
        return self

    def requirements(self) -> Iterator[Requirement]:
        return _requirements(self.y, self.family, self.weights, self.offset, self.intercept)

    def start(self) -> Array:
        return jnp.zeros(self.params_shape, self.y.dtype) if self.origin is None else self.origin

    def null_point(self) -> Point:
        if self.origin is not None:
            return self.evaluate(self.origin)
        return self._point(self.start(), self._plus_offset(jnp.zeros_like(self.y)))

    def evaluate(self, params: Array) -> Point:
        return self._point(params, self._plus_offset(self.design.matvec_on_support(params)))

    def reevaluate(self, params: Array, point: Point) -> Point:
        eta, y = self._plus_offset(self.design.matvec_on_support(params)), self.y
        shift = self.mean(point.cache.eta - eta) if self.intercept else jnp.zeros_like(y[0])
        # A weight of zero can rise, so its sample counts here unless it would overflow.
        kept = (self.weights > 0) | jnp.isfinite(self.family.curvature(eta + shift, y) ** 2)
        if self.intercept:
            hessian = self.hessian(point)
            shift = implicit_root(
                lambda b: self.mean(self.family.residual(self._in_domain(eta + b, kept), y)),
                shift,
                lambda pull: self.mean(hessian.intercept_change(pull)),
            )
        eta = self._in_domain(eta + shift, kept)
        return point._replace(
            intercept=self._intercept(params, shift),
            gradient=self.design.steady_rmatvec(self.weights * self.family.residual(eta, y)),
            cache=point.cache._replace(eta=eta),
        )

    def value_at(self, point: Point) -> Array:
        return self._mean_loss(point.cache.eta)

    def hessian(self, point: Point) -> WeightedGram:
        # A constant, where it is one, lets lanes of a vmap over y share the Hessian.
        variance = self.family.variance(jnp.zeros(())) if self.quadratic else point.cache.variance
        return self._gram(variance.astype(self.y.dtype))

    def null_deviance(self, null: Point) -> Array:
        eta, variance, _ = null.cache
        return deviance_unit(null.value, inner(self.weights * variance, eta**2), roundings=2)

    def duality(self) -> Duality:
        return GLMDuality(self, root(WeightedGram(self.design, self.weights, False).diagonal()))

    def falls_forever(self, point: Point, direction: Array) -> Array:
        change = self.counted(self.hessian(point).predictor_change(direction))
        return runs_off(change, self.weights * point.cache.variance, self.y, self.family.support)

    def samples(self) -> Samples:
        return Samples(self.weights.ravel(), self.family.classes(self.y))

    def subset(self, mask: Array, size: int) -> Self:
        return self._replace(weights=shares(self.weights * mask.reshape(self.weights.shape)))

    def summarized(self, groups: np.ndarray) -> tuple[Self, np.ndarray] | None:
        (n, p), weights = self.design.shape, np.ravel(self.weights).astype(float)
        totals = np.bincount(groups, weights)
        kept, size = np.flatnonzero(totals), 2 * (p + self.y.size // n)
        pays = n * p >= _ENTRIES_WORTH_A_SUMMARY and 2 * len(kept) * size <= n
        if not (pays and self.quadratic and self.offset is None) or self.design.sparse:
            return None
        X, y = np.asarray(self.design.dense()), np.asarray(self.y)
        members = (np.flatnonzero((groups == group) & (weights > 0)) for group in kept)
        rows = np.vstack([with_same_moments(np.c_[X[i], y[i]], weights[i]) for i in members])
        fields = rows[:, :p], rows[:, p:], np.repeat(totals[kept] / size, size)
        X, y, weights = (field.astype(self.y.dtype) for field in fields)
        summary = self._replace(
            design=as_design(X, "X", self.y.dtype, None)[0],
            y=jax.device_put(y.reshape(-1, *self.y.shape[1:])),
            weights=jax.device_put(weights.reshape(-1, *self.weights.shape[1:])),
        )
        return summary, np.repeat(kept, size)

    def score(self, params: Array, intercept: Array) -> Array:
        eta = self._predictor(params, intercept)
        # A family's quicker way to the deviance may have another derivative in y.
        quick = self.family.half_deviance(*lax.stop_gradient((eta, self.y)))
        terms = pinned_lazily(Family.half_deviance, quick, self.family, eta, self.y)
        return inner(self.weights, terms)

    def noise_map(self) -> NoiseMap:
        self._require_canonical()
        low, high = self.family.support
        known = self.offset if self.quadratic and self.offset is not None else 0
        return NoiseMap(
            WeightedGram(self.design, self.weights.ravel(), self.intercept),
            high - low,
            self.counted(self.y - known).reshape(len(self.y), -1),
            entangled=not self.family.entrywise,
            units=(
                1.0 if self.scale is None else self.scale,
                0.0 if self.center is None else self.center,
            ),
        )

    def default_noise(self) -> noise.Noise:
        white = (
            self.quadratic
            and self.y.size == len(self.y)
            and may_be_white_noise(self.y, self.weights)
        )
        if white and not is_traced(self):
            y = np.asarray(self.y) - (0 if self.offset is None else np.asarray(self.offset))
            white = may_have_normal_errors(self.design, y.ravel(), np.ravel(self.weights) > 0)
        return noise.Gaussian() if white else super().default_noise()

    def as_glm(self) -> Self:
        return self

    def residuals(self, params: Array) -> Array:
        return -self.counted(self.evaluate(params).cache.residual).reshape(len(self.y), -1)

    def deviation_gradient(self, expected: Loss) -> Array:
        self._require_canonical()
        if not (isinstance(expected, GLM) and _same_model(self, expected)):
            raise ValueError(
                "the expected loss must have the same design, family, weights, offset and "
                "intercept; loss.with_response(mean of y) makes it"
            )
        errors = self.y - expected.y
        if self.intercept:
            errors -= self.mean(errors)
        return self.design.steady_rmatvec(self.weights * errors)

    def growth(self, theta_star: Array, ord: float = jnp.inf) -> tuple[Array, Array]:
        if not self.family.entrywise:
            return super().growth(theta_star)  # L is flat along a shift of any row of θ.
        if theta_star.ndim > 1:
            # The tasks' excess losses add, so the weakest task's bound holds for all.
            nu, reach = jax.vmap(lambda t: self._task(t).growth(theta_star[:, t], ord))(
                jnp.arange(theta_star.shape[1])
            )
            return nu.min(), reach.max()
        n, p = self.design.shape
        if p > n:
            return super().growth(theta_star)
        point = self.evaluate(theta_star)
        hessian = self.hessian(point).dense()
        # Work on the correlation matrix, so that the units of a column do not decide the rank.
        scale = ratio(jnp.ones_like(theta_star), root(jnp.diagonal(hessian)))
        values, vectors = jnp.linalg.eigh(scale * hessian * scale[:, None])
        values -= (p + n**0.5) * machine_eps(values) * values[-1]
        inverse = matmul(vectors / values, vectors.T) * scale * scale[:, None]
        sizes = jnp.diagonal if self.quadratic and ord == jnp.inf else jnp.linalg.eigvalsh
        nu, reach = 1 / sizes(inverse).max(), jnp.zeros((), values.dtype)
        if not self.quadratic:
            # How far each ηᵢ can move for a unit of θ.
            lengths = self.counted(root(self.design.row_squares()))
            if self.intercept:
                lengths += lengths.max()  # The best b undoes no more than the largest move.
            reach = self.counted(self.family.steepness(point.cache.eta) * lengths)
            reach = jnp.max(reach, where=lengths > 0, initial=0)
        return jnp.where(values[0] > 0, nu, 0), reach

    def counted(self, values: Array) -> Array:
        """Per-sample values, zeroed where the weight is zero, since 0 · ∞ would be NaN."""
        return jnp.where(self.weights > 0, values, 0)

    def mean(self, values: Array) -> Array:
        """The weighted mean over the samples, task by task."""
        return jnp.sum(self.weights * values, axis=0)

    def _task(self, index: Array) -> Self:
        offset = None if self.offset is None else jnp.take(self.offset, index, 1, mode="clip")
        y, weights = self.y[:, index], self.weights.ravel()
        return self._replace(y=y, weights=weights, offset=offset, origin=None)

    def _gram(self, variance: Array) -> WeightedGram:
        kind = WeightedGram if self.family.entrywise else SoftmaxGram
        return kind(self.design, self.weights * variance, self.intercept)

    def _in_domain(self, eta: Array, kept: Array | None = None) -> Array:
        """η, with a harmless value where the weight is zero, or else where it is not `kept`."""
        kept = self.weights > 0 if kept is None else kept
        return jnp.where(kept, eta, min(0.0, self.family.eta_limit - 1))

    def _given(self, intercept: Any, usage: str) -> Array:
        if intercept is None and self.intercept:
            raise ValueError(f"this loss has an intercept: call it as {usage}")
        shift = jnp.asarray(0 if intercept is None else intercept, self.y.dtype)
        if shift.size > 1 and shift.shape != self.y.shape[1:]:
            raise ValueError(f"intercept must have shape {self.y.shape[1:]}, not {shift.shape}")
        return shift

    def _require_canonical(self) -> None:
        if not self.family.canonical:
            raise NoGuarantee(
                f"{self.family!r} has no rate and no finite deviation: without the canonical link, "
                "`L_n − L` is not linear in θ, and no norm bounds it. Use link='canonical'"
            )

    def _point(self, params: Array, eta: Array) -> Point:
        shift = jnp.zeros(eta.shape[1:], eta.dtype)
        if self.intercept:
            best = partial(self.family.best_intercept, weights=self.weights.ravel())
            has_tasks = eta.ndim > 1 and self.family.entrywise
            shift = (jax.vmap(best, 1) if has_tasks else best)(eta, self.y)
        eta = self._in_domain(eta + shift)
        variance, residual = self.family.curvature(eta, self.y), self.family.residual(eta, self.y)
        if self.intercept:
            # One more Newton step, too small to add to b, makes the residuals sum to zero.
            residual -= variance * self._gram(variance).intercept_change(self.mean(residual))
        value = inner(self.weights, self.family.half_deviance(eta, self.y))
        rounding = 4 * machine_eps(eta) * (value + inner(self.weights, jnp.abs(residual * eta)))
        gradient = self.design.steady_rmatvec(self.weights * residual)
        intercept = self._intercept(params, shift)
        return Point(params, intercept, value, rounding, gradient, _Fitted(eta, variance, residual))

    def _intercept(self, params: Array, shift: Array) -> Array:
        """The b for the user's columns, given that for the design's."""
        intercept = shift - self._center_effect(params)
        # If the loss ignores a common shift, choose none.
        return intercept if self.family.entrywise else intercept - intercept.mean()

    def _predictor(self, params: Array, intercept: Any) -> Array:
        shift = self._given(intercept, "loss(params, intercept)") + self._center_effect(params)
        return self._in_domain(self._plus_offset(self.design.matvec_on_support(params)) + shift)

    def _mean_loss(self, eta: Array) -> Array:
        return inner(self.weights, self.family.loss(eta, self.y))

    def _plus_offset(self, eta: Array) -> Array:
        return eta if self.offset is None else eta + self.offset

    def _center_effect(self, params: Array) -> Array | float:
        return 0.0 if self.center is None else jnp.sum(self.center * params.T, axis=-1)


def _same_model(first: GLM, second: GLM) -> bool:
    """Whether only the responses differ."""
    if type(first.design) is not type(second.design):  # One may have been built from NumPy.
        first, second = first.for_many_fits(), second.for_many_fits()
    return not differ(*(loss._replace(y=None, origin=None) for loss in (first, second)))


def _per_sample(values: Any, name: str, shape: tuple[int, ...]) -> Numeric:
    array = on_host(as_numeric(values, name))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, a row per row of X, not {array.shape}")
    return array


def as_offset(offset: Any, shape: tuple[int, ...]) -> Numeric:
    """One number, one per sample, or one per response, to broadcast against a y of this shape."""
    offset, n = on_host(as_numeric(offset, "offset")), shape[0]
    if offset.shape not in ((), (n,), (n, 1), shape):
        raise ValueError(f"offset must have a row per row of X, not shape {offset.shape}")
    enforce(finite("offset", offset))
    offset = offset if offset.ndim else offset.repeat(n)
    return offset.reshape(n, -1) if len(shape) > 1 else offset.reshape(n)


def _require_squares(y: Numeric, dtype: np.dtype) -> None:
    if 0 < (peak := np.abs(y).max()) < 1e3 * np.finfo(dtype).tiny ** 0.5:
        raise ValueError(f"y is at most {peak:.0e}, and its squares vanish in {dtype}; rescale it")


def _requirements(
    y: Numeric, family: Family, weights: Numeric, offset: Numeric | None, intercept: bool
) -> Iterator[Requirement]:
    yield from family.conditions(y)
    yield nonnegative("weights", weights)
    if offset is not None:
        yield finite("offset", offset)
    if intercept:
        for edge in filter(np.isfinite, family.support):
            must = "take more than one value or class, or the intercept is infinite"
            varies = ((y != edge).T & (weights.ravel() > 0)).any(axis=-1)
            name = "y" if y.ndim == 1 else "each column of y"
            yield Requirement(name, must, np.full(varies.shape, f"always {edge:g}"), varies)
