"""PAC-Bayes learning of a linear classifier: Claim vii with a Gaussian posterior."""

import math
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from jaxcons.arrays import inner, machine_eps, matmul, on_host, ratio, root, shares
from jaxcons.design import DenseDesign
from jaxcons.hessians import Hessian, WeightedGram
from jaxcons.inputs import (
    as_matrix,
    as_numeric,
    column_names,
    float_dtype,
    require_same_columns,
)
from jaxcons.losses.base import Loss, Point, Samples
from jaxcons.losses.pac_bayes import divergence_rate
from jaxcons.noise import Bounded, Noise
from jaxcons.pytree import differ
from jaxcons.requirements import NoGuarantee, Requirement, enforce, finite
from jaxcons.scales import Scale
from jaxcons.transfer import to_device

_MOST_CURVATURE = 0.242  # Of Φ, at ±1.
_PROBES = np.geomspace(0.25, 16, 7)


class GaussianPosterior(Loss):
    """`L_n(θ)` is the mean of `Φ(−y <x, θ> / ‖x‖)`: the error rate of `sign <x, w>`, `w ~ N(θ, I)`.

    `GaussianKL()` is that posterior's divergence from the prior `N(0, I)`. The loss is not
    convex, so a fit is only stationary. For an intercept, add a column of ones.

    Args:
        X: `(n, p)`.
        y: the labels, as ±1, or as 0 and 1.

    >>> loss = losses.GaussianPosterior([[2.0], [-1.0]], [1, -1])
    >>> print(f"{loss(jnp.ones(1)):.4f}")
    0.1587
    """

    directions: Array  #: The rows of X, scaled to length 1.
    positive: Array  #: The share of each label that is 1; NaN if it is no label.
    weights: Array  #: Equal, but for the zeros of a fold; they sum to 1.

    local_units = False
    exact_hessian = False

    def __init__(self, X: Any, y: Any) -> None:
        self._assign(names=(column_names(X),))
        X, y = as_matrix(X, "X", "(samples, features)"), on_host(as_numeric(y, "y")) * 1.0
        if y.shape != X.shape[:1]:
            raise ValueError(f"y must have shape {X.shape[:1]}, a row per row of X, not {y.shape}")
        is_label = (y == 1) | (y == -1.0 * (y == -1).any())
        enforce(finite("X", X), Requirement("y", "be all ±1, or all 0 or 1", y, is_label))
        X = to_device(X, float_dtype(X), "X")
        self._assign(
            directions=_unit_rows(X),
            positive=jnp.where(is_label, y == 1, jnp.nan).astype(X.dtype),
            weights=jnp.full(len(X), 1 / len(X), X.dtype),
        )

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        return self._error_rate(matmul(self.directions, self.as_params(params)))

    def evaluate(self, params: Array) -> Point:
        design = DenseDesign(self.directions)
        margins = design.matvec(params)
        value = self._error_rate(margins)
        slopes = self.weights * (1 - 2 * self.positive) * jnp.exp(-(margins**2) / 2) / math.tau**0.5
        # No margin's terms add up to more than ‖θ‖.
        terms = value + jnp.abs(slopes).sum() * root(inner(params, params))
        gradient = design.steady_rmatvec(slopes)
        return Point(params, jnp.zeros_like(value), value, 4 * machine_eps(value) * terms, gradient)

    def predict(self, X: Any, params: Any) -> Array:
        """The posterior's probability of the label 1, for each row of X."""
        require_same_columns(X, self.axis_names(0))
        X, params = as_matrix(X, "X", "(samples, features)"), self.as_params(params)
        if X.shape[1] != len(params):
            raise ValueError(f"X must have {len(params)} columns, not {X.shape[1]}")
        enforce(finite("X", X))
        return ndtr(matmul(_unit_rows(jnp.asarray(X, params.dtype)), params))

    def with_response(self, positive: Any) -> Self:
        """The same model with these probabilities of the label 1: an expected loss."""
        loss = self._replace(
            positive=jnp.broadcast_to(jnp.array(positive, self.positive.dtype), self.positive.shape)
        )
        enforce(*loss.requirements())
        return loss

    def start(self) -> Array:
        return jnp.zeros_like(self.directions[0])

    def requirements(self) -> Iterator[Requirement]:
        within = (self.positive >= 0) & (self.positive <= 1)
        yield Requirement("the probability of label 1", "lie in [0, 1]", self.positive, within)

    def hessian(self, point: Point) -> Hessian:
        # The true one is not definite, so steps use a bound on it.
        return WeightedGram(DenseDesign(self.directions), _MOST_CURVATURE * self.weights, False)

    def falls_forever(self, point: Point, direction: Array) -> Array:
        # If the direction separates the labels, the loss falls to 0 along it, and never gets there.
        margins = matmul(self.directions, direction)
        counted = (self.weights > 0) & self.directions.any(axis=1)
        right = jnp.where(margins > 0, self.positive == 1, (margins < 0) & (self.positive == 0))
        return counted.any() & jnp.all(right, where=counted)

    def samples(self) -> Samples:
        return Samples(self.weights, self.positive > 0.5)

    def subset(self, mask: Array, size: int) -> Self:
        return self._replace(weights=shares(self.weights * mask))

    def null_deviance(self, null: Point) -> Array:
        return null.value

    @property
    def convex(self) -> bool:
        return False

    @property
    def linear_deviation(self) -> bool:
        return False

    def own_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array:
        _require_gaussian(scale)
        return divergence_rate(1 / self.weights.max(), delta)

    def paper_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array:
        _require_gaussian(scale)
        return divergence_rate(1 / self.weights.max(), delta, paper=True)

    def default_noise(self) -> Noise:
        return Bounded(1.0)

    def deviation(self, expected: Loss, scale: Scale) -> Array:
        """The largest along the direction in which `L_n − L` leaves zero fastest."""
        if not isinstance(expected, GaussianPosterior) or differ(
            self._replace(positive=None), expected._replace(positive=None)
        ):
            raise ValueError("the expected loss must have the same X; loss.with_response makes it")
        direction = _unit_rows(matmul(self.positive - expected.positive, self.directions)[None])
        probes = jnp.asarray(_PROBES[:, None], direction.dtype) * direction
        return jax.vmap(lambda at: ratio(jnp.abs(self(at) - expected(at)), scale(at)))(probes).max()

    def _error_rate(self, margins: Array) -> Array:
        wrong = self.positive * ndtr(-margins) + (1 - self.positive) * ndtr(margins)
        return inner(self.weights, wrong)


def _require_gaussian(scale: Scale) -> None:
    if scale.posterior != "gaussian":
        raise NoGuarantee("a Gaussian posterior has a rate only with regularizers.GaussianKL()")


def _unit_rows(X: Array) -> Array:
    X = ratio(X, jnp.abs(X).max(axis=1, keepdims=True))  # So that no square overflows.
    return ratio(X, jnp.linalg.norm(X, axis=1, keepdims=True))
