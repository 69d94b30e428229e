"""A GLM as dense NumPy arrays with well-scaled columns, and its unpenalized fit."""

from typing import NamedTuple, Self

import jax
import numpy as np
import scipy
from jax import Array

from jaxcons.families import Family
from jaxcons.losses import GLM
from jaxcons.requirements import NoGuarantee

_RANK_TOLERANCE = 1e-10
_EXACT_DEPENDENCE = 1e-13
_MOST_SPARSE_ENTRIES = 2**25
_MAX_NEWTON_STEPS = 100
_HUGE = 1e100


class Terms(NamedTuple):
    """A task's loss at η, and each sample's two derivatives."""

    value: float
    residual: np.ndarray
    curvature: np.ndarray


class Task(NamedTuple):
    """One column of responses."""

    family: Family
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray

    def at(self, predictor: np.ndarray) -> Terms:
        """The terms at `η = predictor + offset`; those of a sample with no weight are 0."""
        found = _terms(self.family, predictor + self.offset, self.y)
        value, residual, curvature = (np.where(self.weights > 0, x, 0) for x in found)
        return Terms(float(self.weights @ value), residual, curvature)

    def hessian(self, columns: np.ndarray, terms: Terms) -> np.ndarray:
        scaled = columns * np.sqrt(self.weights * terms.curvature)[:, None]
        return scaled.T @ scaled

    def gradient(self, columns: np.ndarray, terms: Terms) -> np.ndarray:
        return (self.weights * terms.residual) @ columns

    def minimize(self, basis: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        """The best coefficients of an orthonormal basis, from a start at this predictor."""
        start = (self.weights * predictor) @ basis
        if self.family.concordance == 0 or start.size == 0:
            terms = self.at(basis @ start)
            return start - self.gradient(basis, terms) / terms.curvature.max()

        def finite_terms(coefficients: np.ndarray) -> Terms:
            value, *slopes = self.at(basis @ coefficients)
            bounded = (np.nan_to_num(x).clip(-_HUGE, _HUGE) for x in slopes)
            return Terms(value if np.isfinite(value) else np.inf, *bounded)

        return scipy.optimize.minimize(
            lambda at: finite_terms(at).value,
            start,
            method="trust-exact",
            jac=lambda at: self.gradient(basis, finite_terms(at)),
            hess=lambda at: self.hessian(basis, finite_terms(at)),
            options={"gtol": 1e-10, "maxiter": _MAX_NEWTON_STEPS},
        ).x


class Basis(NamedTuple):
    """Columns that are orthonormal under the weights, and span the same space as X."""

    columns: np.ndarray  #: `(n, rank)`.
    rotation: np.ndarray  #: `(p, rank)`, with `columns = X @ rotation`.
    null: np.ndarray  #: A column for each direction that X does not see, or only by its rounding.

    @classmethod
    def of(cls, X: np.ndarray, weights: np.ndarray, precision: float = 0.0) -> Self:
        triangle = np.linalg.qr(np.sqrt(weights)[:, None] * X, mode="r")
        _, values, directions = np.linalg.svd(triangle)
        largest = values.max(initial=0)
        clear = np.sum(values > max(_RANK_TOLERANCE, 10 * precision) * largest)
        # What passes for rounding may be real, and to leave it out would bias every other slope.
        rank = np.sum(values > _EXACT_DEPENDENCE * largest) if precision else clear
        rotation = directions[:rank].T / values[:rank]
        columns = X @ rotation
        if rank > clear:  # Such faint directions come out only roughly orthogonal.
            mend = np.linalg.inv(np.linalg.qr(np.sqrt(weights)[:, None] * columns, mode="r"))
            columns, rotation = columns @ mend, rotation @ mend
        return cls(columns, rotation, directions[clear:].T)


class Model(NamedTuple):
    """The user's column j is `spreads[j] · X[:, j] + means[j]`."""

    X: np.ndarray
    spreads: np.ndarray  #: 1 for a column that does not vary, whose X is zero.
    means: np.ndarray
    has_intercept: bool
    weights: np.ndarray
    tasks: list[Task]

    @classmethod
    def of(cls, loss: GLM) -> Self:
        n, p = loss.design.shape
        if loss.design.sparse and n * p > _MOST_SPARSE_ENTRIES:
            raise NoGuarantee(f"they need X dense, and {n} x {p} is too large for that")
        X, weights = np.asarray(loss.design.dense()), np.asarray(loss.weights).ravel()
        weights, counted = weights / weights.sum(), weights > 0
        shifts = np.asarray(0.0 if loss.center is None else loss.center)
        means = weights @ X * loss.intercept
        X = np.where(counted[:, None], X - means, 0)
        peaks = np.abs(X).max(axis=0)
        varies = peaks > 1e-13 * np.abs(means + shifts)
        X /= np.where(varies, peaks, np.inf)
        spreads = np.where(varies, np.sqrt(weights @ X**2), 1)
        X /= spreads

        factors = np.asarray(1.0 if loss.scale is None else loss.scale)
        factors = np.where(factors > 0, factors, 1)
        y = np.asarray(loss.y).reshape(n, -1)
        offset = 0 * y + (0 if loss.offset is None else np.asarray(loss.offset).reshape(n, -1))
        tasks = [Task(loss.family, *pair, weights) for pair in zip(y.T, offset.T, strict=True)]
        spreads = np.where(varies, spreads * peaks, 1) / factors
        return cls(X, spreads, (means + shifts) / factors, loss.intercept, weights, tasks)

    @property
    def samples(self) -> int:
        """How many have weight."""
        return int(np.count_nonzero(self.weights))

    def with_intercept(self, columns: np.ndarray) -> np.ndarray:
        """Those columns, and a last one of ones if there is an intercept."""
        return np.c_[columns, np.ones(len(columns))] if self.has_intercept else columns

    def in_user_units(self, coefficients: np.ndarray) -> np.ndarray:
        """The user's slopes and then any intercept, from a matrix with a row for each of ours."""
        slopes = coefficients[: len(self.spreads)] / self.spreads[:, None]
        return (
            np.r_[slopes, coefficients[-1:] - self.means @ slopes] if self.has_intercept else slopes
        )

    def predictors(self, slopes: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """`(tasks, n)`: η less the offset, for coefficients in the user's units."""
        slopes = slopes.reshape(len(self.spreads), -1)
        return (self.X @ (self.spreads[:, None] * slopes) + (self.means @ slopes + intercept)).T


@jax.jit
def _terms(family: Family, eta: Array, y: Array) -> tuple[Array, Array, Array]:
    return family.fenchel_young(eta, y, 0.0), family.residual(eta, y), family.curvature(eta, y)
