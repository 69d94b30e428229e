"""Regularized regression, for any family."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_array

from jaxcons.estimators.linear import LinearModel
from jaxcons.families import Family
from jaxcons.families.classical import as_family
from jaxcons.inputs import column_names
from jaxcons.regularizers import Regularizer


@dataclasses.dataclass(eq=False, repr=False)
class Regressor(RegressorMixin, LinearModel):
    """Minimizes `Σᵢ wᵢ cost(xᵢᵀθ + b + offsetᵢ, yᵢ) / Σᵢ wᵢ + λ R(θ)`.

    By default that is the lasso on standardized columns, with a cross-validated λ.

    Args:
        regularizer: R; `L1()` by default. Its groups may list column names.
        family: gives the cost; `Gaussian()` by default, for half the squared error.
        lam: a number; `"cv"` for the best of a grid; `"gradient"` for descent on the held-out
            loss; `"theory"` for the rate ε; or `"sqrt"` for the square-root lasso.
        intercept: whether to fit b, which is never penalized.
        standardize: whether R sees columns of unit spread. `coef_` is in your units either way,
            and so are the bounds of a `Box`.
        basis: `"cosine"`, `"legendre"`, `"haar"` or a function, to fit a curve for each column.
        q: how many basis functions each column gets; by default `⌈2 n^(1/3)⌉`.
        cv: how many shuffled folds, or a splitter, or pairs of indices.
        lams: for `"cv"`, the values of λ, or how many.
        rule: for `"cv"`, `"min"` or `"1se"`.
        refit: for `"theory"` and `"sqrt"`, whether to fit the nonzero coefficients again with no
            penalty. That predicts better.
        delta: the δ of the rate and of the certificate.
        noise: their noise model; by default, what the family and the data allow.
        tol: as for `solve`, and so is `max_steps`. If λ is tuned, they are for the folds' fits.
        random_state: fixes the folds and any simulation.
        progress: whether tuning shows a bar; by default, in a terminal or a notebook.

    Attributes:
        coef_: `(p,)`, or `(tasks, p)` for a matrix y. A basis adds a last axis of length q.
        intercept_: a number, or one per task.
        lam_: the λ of the fit.
        solution_: the `Solution`, with its gap. Its `params` are for the columns that R sees.
        cv_: the `CrossValidation`, if `lam="cv"`.
        tuned_: the `TunedAlpha`, if `lam="gradient"`.

    >>> from jaxcons.estimators import Regressor
    >>> model = Regressor(lam=0.5).fit([[0.0], [0.0], [4.0], [4.0]], [1.0, 1.0, 5.0, 5.0])
    >>> print(model.coef_.round(4), round(model.intercept_, 4), model.predict([[2.0]]).round(4))
    [0.75] 1.5 [3.]
    """

    _rules = (*LinearModel._rules, "sqrt")

    regularizer: Regularizer | None = None
    family: Family | None = None
    lam: float | str = "cv"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None
    ) -> Self:
        """Choose λ, and fit all of the data there.

        Args:
            X: `(n, p)`: an array, a data frame or a sparse matrix.
            y: `(n,)`, or `(n, tasks)`. A single column counts as a vector.
            sample_weight: non-negative, `(n,)`; only the ratios matter.
            offset: a known part of η, such as the log of an exposure.
            groups: a label per sample, to keep each group within one fold.
        """
        X, weights = self._start(X, y, sample_weight)
        family = as_family(self.family)
        tasks = column_names(y)
        if (dtype := np.asarray(y).dtype).kind in "mM":
            raise ValueError(f"y must hold real numbers, not {dtype}")
        y = check_array(y, dtype=np.float64, ensure_2d=False, copy=True, input_name="y")
        y = y[:, 0] if y.shape[1:] == (1,) else y
        self._fit(X, y, family, tasks if y.ndim > 1 else None, weights, offset, groups)
        self.intercept_ = self.intercept_[()]
        return self

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The mean response at each row of X. Left out, the offset is zero."""
        return self._mean(self._predictor(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R² of `predict`."""
        return r2_score(y, self._to_score(X, offset), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = isinstance(self.family, Family) and (
            self.family.support[0] >= 0
        )
        return tags
