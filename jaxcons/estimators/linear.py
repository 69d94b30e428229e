"""What `Regressor` and `Classifier` share: a GLM of the columns, or of their basis functions."""

import dataclasses
import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from jaxcons.bases import Basis, Expansion
from jaxcons.estimators.base import Certified, Claim, in_units
from jaxcons.estimators.validation import validated
from jaxcons.families import Family
from jaxcons.inputs import as_numeric
from jaxcons.losses import GLM, Nonparametric
from jaxcons.losses.glm import as_offset
from jaxcons.regularizers import L1
from jaxcons.requirements import sample_weights
from jaxcons.solvers import solve_path
from jaxcons.tuning.folds import as_splits, is_count
from jaxcons.tuning.grid import lambda_range

#: A fit to this few entries takes far less time than compiling it, so similar n share a program.
_SMALL, _ROWS_AT_ONCE = 2**15, 64


@dataclasses.dataclass
class _Model:
    """The data of a fit, and all else that decides its loss."""

    X: Any
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None
    family: Family
    intercept: bool
    standardize: bool
    basis: str | Basis | None  #: As it was given, since a compiled function has no pickle.
    q: int | None

    def loss(self) -> GLM | Nonparametric:
        options = {name: getattr(self, name) for name in ("intercept", "weights", "offset")}
        if self.basis is None:
            return GLM(self.X, self.y, self.family, standardize=self.standardize, **options)
        return Nonparametric(self.X, self.y, self.family, self.basis, q=self.q, **options)

    def padded(self, groups: Any) -> tuple[Self, Any]:
        """The same loss and its samples' groups, with rows of no weight that round n up."""
        if sparse.issparse(self.X) or self.X.size > _SMALL:
            return self, groups
        padding = (0, -len(self.y) % _ROWS_AT_ONCE)
        rows, weights = np.pad(np.arange(len(self.y)), padding), np.pad(self.weights, padding)
        X, y = self.X[rows], self.y[rows]
        offset, groups = (None if x is None else np.asarray(x)[rows] for x in (self.offset, groups))
        return dataclasses.replace(self, X=X, y=y, weights=weights, offset=offset), groups


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class LinearModel(Certified):
    """`η = X coef_ᵀ + intercept_ + offset`, fitted by a family's loss."""

    intercept: bool = True
    basis: str | Basis | None = None
    q: Any = None
    refit: bool = False

    # With metadata routing, an offset that goes to `fit` must not be left out of the score.
    __metadata_request__score: ClassVar[dict[str, bool]] = {"offset": True}

    def path(self, lams: Any = 50) -> tuple[np.ndarray, np.ndarray]:
        """The values of λ, and the `coef_` at each of them, along a leading axis.

        Args:
            lams: the values, or how many to space down from `lambda_max`, at least to `lam_`.
        """
        check_is_fitted(self)
        with jax.enable_x64(True):
            loss, regularizer = self._model.loss(), self._claim.regularizer
            if isinstance(lams, Integral):
                top, last = lambda_range(loss, regularizer)
                lams = np.geomspace(top, min(last, self.lam_ or last), int(lams))
            fits = jax.device_get(solve_path(loss, regularizer, lams, **self._limits()))
        return fits.lam, np.stack([self._as_coef(params * self._factors) for params in fits.params])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.basis is None
        return tags

    def _start(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray]:
        """Begin a fit, with a copy of X that the certificate can rely on, and with the weights."""
        self._forget()
        if y is None:
            raise ValueError("this estimator requires y to be passed, but the target y is None")
        if np.ma.is_masked(y):  # scikit-learn would drop the mask.
            raise ValueError("y has masked entries; fill or drop them")
        X = validated(self, X, reset=True, copy=True)
        weights = as_numeric(1 if sample_weight is None else sample_weight, "sample_weight")
        if not weights.any():
            raise ValueError("sample_weight must not be all zero")
        weights = np.array(weights) if weights.ndim else np.full(X.shape[0], weights)
        return X, np.asarray(sample_weights(weights, X.shape[0], "sample_weight"))

    def _fit(
        self,
        X: Any,
        y: np.ndarray,
        family: Family,
        tasks: tuple[str, ...] | None,
        weights: np.ndarray,
        offset: Any,
        groups: Any,
    ) -> None:
        """Fit a validated X and y. `tasks` names the columns of y."""
        if self.refit and self.lam not in ("theory", "sqrt"):
            raise ValueError(f"refit is for lam='theory' or 'sqrt', not for lam={self.lam!r}")
        if self.basis is None and self.q is not None:
            raise ValueError("q counts basis functions, so it needs a basis")
        offset = None if offset is None else np.array(as_offset(offset, y.shape), float)
        check_consistent_length(X, y, groups)
        settings = family, self.intercept, self.standardize, self.basis
        q = None if self.basis is None else Expansion(X, self.basis, self.q, None).q
        model = _Model(X, y, weights, offset, *settings, q)
        self._model, folds = model, self.cv
        if self.lam in ("cv", "gradient") and not is_count(folds):
            labels = y if family.entrywise else y.argmax(axis=1)
            folds, groups = as_splits(folds, X, labels, groups), None
        if self.lam not in ("gradient", "theory", "sqrt"):  # A noise model may know n.
            model, groups = model.padded(groups)

        with jax.enable_x64(True):
            loss, penalty = model.loss(), self._penalty(L1())
            self._factors = np.asarray(loss.coefficients(np.ones(loss.params_shape)))
            regularizer = in_units(penalty, self._factors)
            for_rate = self._for_rate()
            solution = self._solve(loss, regularizer, folds, groups, refit=self.refit, **for_rate)
            params = np.asarray(solution.params) * self._factors
            self.intercept_ = np.array(solution.intercept)
            if penalty.constrained:
                params = self._within(penalty, params)

        self.coef_ = self._as_coef(params)
        names = (self._names(), tasks) if q is None else (self._names(), None, tasks)
        self._claim = Claim(self._model.loss, regularizer, solution, names, for_rate)
        self.solution_ = solution

    def _within(self, constraint: Any, params: np.ndarray) -> np.ndarray:
        """Rescaling rounds θ off a bound, and puts 0 where a column is constant."""
        inside = np.asarray(constraint.feasible(params))
        if self.intercept and self._model.basis is None:
            counted = self._model.X[[self._model.weights.argmax()]]
            self.intercept_ -= (counted @ (inside - params))[0]
        return inside

    def _as_coef(self, params: np.ndarray) -> np.ndarray:
        """scikit-learn puts the tasks first, and θ has them last."""
        return np.moveaxis(params, -1, 0) if self._model.y.ndim > 1 else params

    def _predictor(self, X: Any, offset: Any) -> np.ndarray:
        X, model = validated(self, X, reset=False), self._model
        if model.basis is not None:
            with jax.enable_x64(True):
                expansion = Expansion(model.X, model.basis, model.q, None, model.weights)
                X = np.asarray(expansion(X, X.dtype))
        eta = X @ self.coef_.reshape(-1, X.shape[1]).T + self.intercept_
        eta = eta.reshape(-1, *model.y.shape[1:])
        return eta if offset is None else eta + np.asarray(as_offset(offset, eta.shape))

    def _to_score(self, X: Any, offset: Any) -> np.ndarray:
        """`predict`, for a score. A search would rank the models wrongly without their offset."""
        predicted = self.predict(X, offset=offset)
        if offset is None and self._model.offset is not None:
            warnings.warn(
                "the fit had an offset and this score has none; pass offset=, which a search does "
                "with enable_metadata_routing=True and set_fit_request(offset=True)",
                stacklevel=3,
            )
        return predicted

    def _mean(self, eta: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.array(self._model.family.mean(jax.device_put(eta)))
