"""Regularized logistic and multinomial regression."""

import dataclasses
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_consistent_length, column_or_1d

from jaxcons.estimators.linear import LinearModel
from jaxcons.families import Bernoulli, Multinomial
from jaxcons.losses import Loss
from jaxcons.memory import require_room
from jaxcons.regularizers import Regularizer
from jaxcons.theory.pilots import quiet_solve
from jaxcons.tuning import CrossValidation

_SEPARATED, _FINE_TOL = 0.01, 1e-13


@dataclasses.dataclass(eq=False, repr=False)
class Classifier(ClassifierMixin, LinearModel):
    """Minimizes `−Σᵢ wᵢ log P(yᵢ | xᵢ) / Σᵢ wᵢ + λ R(θ)`, for labels of any kind.

    Two classes get logistic regression, and more get softmax regression, whose θ has a row per
    column of X: `Group()` then keeps or drops a column for all classes. The arguments and the
    attributes are those of `Regressor`. Folds are stratified, and are judged by their log loss.

    Attributes:
        classes_: the sorted labels.
        coef_: `(1, p)` for two classes, for the log odds of the second; else `(classes, p)`.
        intercept_: `(1,)` or `(classes,)`.

    >>> from jaxcons.estimators import Classifier
    >>> model = Classifier(lam=0.1, standardize=False)
    >>> model = model.fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"])
    >>> print(model.coef_.round(4), model.predict([[3]]))
    [[1.7783]] ['yes']
    """

    regularizer: Regularizer | None = None
    lam: float | str = "cv"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None
    ) -> Self:
        """Choose λ, and fit all of the data there. The arguments are those of `Regressor.fit`."""
        X, weights = self._start(X, y, sample_weight)
        y = column_or_1d(y, warn=True)
        if y.dtype == object and len(kinds := {type(label).__name__ for label in y}) > 1:
            raise ValueError(f"y has a missing label, or mixes kinds: {', '.join(sorted(kinds))}")
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        check_consistent_length(X, y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        self._check_counts(np.bincount(codes, weights > 0))
        if len(self.classes_) == 2:
            self._fit(X, codes * 1.0, Bernoulli(), None, weights, offset, groups)
        else:
            shape = len(y), len(self.classes_)
            require_room("a score per class", shape, float, "is y a regression's target?", copies=4)
            one_hot = (codes[:, None] == np.arange(len(self.classes_))).astype(float)
            names = tuple(map(str, self.classes_))
            self._fit(X, one_hot, Multinomial(), names, weights, offset, groups)
        self.intercept_ = np.atleast_1d(self.intercept_)
        return self

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """η: the log odds of `classes_[1]` if there are two classes, and else a score for each."""
        return self._predictor(X, offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The logarithm of `predict_proba`, accurate also where that rounds to 0."""
        eta = self._predictor(X, offset)
        return special.log_softmax(np.c_[0 * eta, eta] if eta.ndim == 1 else eta, axis=1)

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """`(rows, classes)`: the probability of each of `classes_`."""
        return np.exp(self.predict_log_proba(X, offset=offset))

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The most probable label for each row of X."""
        best = self.predict_log_proba(X, offset=offset).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy of `predict`."""
        return accuracy_score(y, self._to_score(X, offset), sample_weight=sample_weight)

    def _as_coef(self, params: np.ndarray) -> np.ndarray:
        return params[None] if len(self.classes_) == 2 else super()._as_coef(params)

    def _cross_validate(
        self, loss: Loss, regularizer: Regularizer, **options: Any
    ) -> CrossValidation:
        found = super()._cross_validate(loss, regularizer, **options)
        rough = found.solution
        if rough.objective > _SEPARATED:
            return found
        # On separated classes the objective is so flat that the usual gap fixes few digits of θ.
        budget = 1000 + int(rough.steps)
        fine = quiet_solve(
            loss, regularizer, found.lam, init=rough, tol=_FINE_TOL, max_steps=budget
        )
        return dataclasses.replace(found, solution=fine) if fine.converged else found

    def _spans(self, usual: float) -> tuple[float, ...]:
        # Wide classes are separable, and a longer grid would only make the fit overconfident.
        return (usual,)

    def _check_counts(self, counts: np.ndarray) -> None:
        rarest = self.classes_.tolist()[counts.argmin()]
        if len(counts) < 2:
            raise ValueError(f"y has only one class, {rarest!r}, and a classifier needs two")
        if counts.min() == 0:
            raise ValueError(f"class {rarest!r} has no sample of positive weight")
        if counts.min() == 1 and self.lam in ("cv", "gradient"):
            raise ValueError(
                f"class {rarest!r} has one sample, too few for folds; drop it, or give lam a number"
            )
