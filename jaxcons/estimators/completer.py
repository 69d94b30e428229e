"""Matrix completion."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from jaxcons.arrays import matmul
from jaxcons.estimators.base import Estimator, in_units
from jaxcons.estimators.validation import column, validated
from jaxcons.families import Family
from jaxcons.families.classical import as_family
from jaxcons.losses import ExponentialPCA
from jaxcons.regularizers import Regularizer, Trace
from jaxcons.requirements import Requirement, enforce

_RANK_TOLERANCE, _STEP_TOLERANCE, _MAX_NEWTON_STEPS = 1e-8, 1e-8, 100
_FAINT = 1e-10  # A ridge that only settles the offset of a row with no data.


@dataclasses.dataclass(eq=False, repr=False)
class MatrixCompleter(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Minimizes the mean of `cost(θᵢⱼ + bᵢⱼ, Xᵢⱼ)` over the observed entries, plus `λ R(θ)`.

    By default θ has low rank, and λ is chosen by holding out entries. As a transformer it
    replaces each NaN by its fitted mean, and keeps the other entries.

    Args:
        regularizer: R; `Trace()` by default.
        family: gives the cost; `Gaussian()` by default.
        lam: a number, `"cv"` or `"gradient"`, as for `Regressor`.
        intercept: the unpenalized offsets b: `"columns"`, `"rows"`, True for both, or False.
        standardize: for the Gaussian family, whether R sees columns of unit spread.
        cv: as for `Regressor`, and so is the rest. Indices count the observed entries by rows.

    Attributes:
        fitted_: the fitted mean at every entry, missing or not.
        rank_: the rank of θ.
        lam_: as for `Regressor`, and so are `solution_`, `cv_` and `tuned_`.

    >>> from jaxcons.estimators import MatrixCompleter
    >>> X = [[1, 10], [2, 20], [3, float("nan")], [4, 40], [5, 50]]
    >>> print(MatrixCompleter(lam=0.001).fit_transform(X)[2].round(1))
    [ 3. 30.]
    """

    _rules = ("cv", "gradient")

    regularizer: Regularizer | None = None
    family: Family | None = None
    lam: float | str = "cv"
    _: dataclasses.KW_ONLY
    intercept: bool | str = "columns"
    lams: Any = 10

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the entries of X that are not NaN. y is ignored."""
        self._forget()
        X = validated(self, X, reset=True, ensure_min_samples=2)
        family = as_family(self.family)
        if (empty := np.flatnonzero(np.isnan(X).all(axis=0))).size:
            raise ValueError(f"{column(self, int(empty[0]))} has no observed entry")
        center, spread = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if self.standardize and family.concordance == 0:
            if self.intercept in (True, "columns"):
                # Subtracting an entry first leaves a constant column exactly zero.
                center = np.nanmin(X, axis=0) + np.nanmean(X - np.nanmin(X, axis=0), axis=0)
            spread = np.sqrt(np.nanmean((X - center) ** 2, axis=0))

        with jax.enable_x64(True):
            scaled = (X - center) / np.where(spread > 0, spread, 1)
            loss = ExponentialPCA(scaled, family, intercept=self.intercept)
            regularizer = in_units(self._penalty(Trace()), spread + np.zeros_like(X))
            solution = self._solve(loss, regularizer, self.cv)
            self.fitted_ = center + spread * np.asarray(
                loss.predict(solution.params, solution.intercept)
            )

        _, values, directions = np.linalg.svd(solution.params, full_matrices=False)
        self.rank_ = int(np.sum(values > _RANK_TOLERANCE * values[0]))
        factors = (directions.T * np.sqrt(values))[:, : self.rank_]
        ridge = np.full(self.rank_, self.lam_ * np.sum(X == X))
        if self.intercept in (True, "rows"):
            factors, ridge = np.c_[factors, np.ones(len(factors))], np.r_[ridge, 0]
        rows, columns = np.split(solution.intercept + np.zeros(sum(X.shape)), [len(X)])
        row_model = _RowModel(family, factors, ridge + _FAINT, columns + rows.mean())
        self._rows = row_model if isinstance(regularizer, Trace) else None
        self._units, self.solution_ = (center, spread), solution
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit X, and return it with `fitted_` in place of each NaN."""
        X = validated(self.fit(X), X, reset=False)
        return np.where(np.isnan(X), self.fitted_, X)

    def transform(self, X: Any) -> np.ndarray:
        """Fill in any rows, each from its own entries and the columns' factors. It needs `Trace()`.

        If `θ = U S Vᵀ`, each row of θ is a ridge regression of that row of X on `V √S`. So a row
        that was in the fit is filled in as it was there.
        """
        X = validated(self, X, reset=False, copy=True)
        if self._rows is None:
            raise ValueError("only Trace() carries over to other rows; use fit_transform")
        family, (center, spread) = self._rows.family, self._units
        enforce(Requirement("X", family.admitted, X, family.admits(X) | np.isnan(X)))
        with jax.enable_x64(True):
            for row in X:
                if (missing := np.isnan(row)).any():
                    mean = _fill(self._rows, (row - center) / np.where(spread > 0, spread, 1))
                    row[missing] = (center + spread * np.asarray(mean))[missing]
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _spans(self, usual: float) -> tuple[float, ...]:
        # A fit of high rank is very dear, so go only as far down as the held-out loss asks.
        return 0.5, 0.1, 1e-2, 1e-3


class _RowModel(NamedTuple):
    """A row has `η = offsets + factors @ a`, and costs `Σ ridge a² / 2` beside its entries."""

    family: Family
    factors: Any  #: Kept in NumPy, like the next two, so that a pickle keeps their precision.
    ridge: Any
    offsets: Any


@jax.jit
def _fill(model: _RowModel, row: Array) -> Array:
    """The means that fit a row best, by Newton's method."""
    family, factors, ridge, offsets = model

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        scores, _, steps = state
        eta = offsets + matmul(factors, scores)
        slope, bend = (
            jnp.where(jnp.isnan(row), 0, f(eta, row)) for f in (family.residual, family.curvature)
        )
        hessian = matmul(factors.T * bend, factors) + jnp.diag(ridge)
        step = jnp.linalg.solve(hessian, matmul(slope, factors) + ridge * scores)
        # Over a step this short the curvature changes too little to overshoot.
        length = jnp.abs(matmul(factors, step)).max() * min(family.concordance, 1)
        return scores - step / jnp.maximum(length, 1), length, steps + 1

    def unsettled(state: tuple[Array, Array, Array]) -> Array:
        return (state[1] > _STEP_TOLERANCE) & (state[2] < _MAX_NEWTON_STEPS)

    start = jnp.zeros_like(ridge), jnp.array(jnp.inf), jnp.array(0)
    return family.mean(offsets + matmul(factors, lax.while_loop(unsettled, advance, start)[0]))
