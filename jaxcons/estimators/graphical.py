"""Sparse inverse covariance."""

import dataclasses
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from scipy import special
from sklearn.covariance import log_likelihood

from jaxcons.estimators.base import Certified, Claim, in_units
from jaxcons.estimators.validation import column, validated
from jaxcons.losses import GaussianGraphical
from jaxcons.regularizers import L1, Regularizer
from jaxcons.theory import Certificate


@dataclasses.dataclass(eq=False, repr=False)
class GraphicalModel(Certified):
    """Minimizes `tr(SΘ) − log det Θ + λ R(Θ)` over precision matrices, whose diagonal is free.

    By default that is the graphical lasso on the correlations, with a cross-validated λ.

    Args:
        regularizer: R; `L1()` by default.
        lam: a number, `"cv"`, `"gradient"` or `"theory"`, as for `Regressor`.
        standardize: whether R sees variables of unit spread. The results are in your units.
        ranks: whether to replace each value by the normal score `Φ⁻¹(rank / (n + 1))` first. That
            withstands outliers and any increasing map of a column. The results are then those
            of the scores, and there is no certificate, since ranks are not independent.
        cv: as for `Regressor`, and so is the rest.

    Attributes:
        precision_: Θ. Its zeros are the pairs with no edge.
        covariance_: its inverse.
        partial_correlation_: `−Θᵢⱼ / √(Θᵢᵢ Θⱼⱼ)`, with a diagonal of ones.
        location_: the mean.
        lam_: as for `Regressor`, and so are `solution_`, `cv_` and `tuned_`.

    >>> from jaxcons.estimators import GraphicalModel
    >>> model = GraphicalModel(lam=0.3).fit([[1, 10], [2, 30], [3, 20], [4, 40]])
    >>> print(model.partial_correlation_[0, 1].round(4))  # The correlation, less λ.
    0.5
    """

    regularizer: Regularizer | None = None
    lam: float | str = "cv"
    _: dataclasses.KW_ONLY
    ranks: bool = False
    lams: Any = 10

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Fit the samples X, `(n, d)`. `groups` keeps samples in one fold, and y is ignored."""
        self._forget()
        X = validated(self, X, reset=True, copy=True, ensure_min_samples=2, ensure_min_features=2)
        if (constant := np.flatnonzero(np.ptp(X, axis=0) == 0)).size:
            raise ValueError(
                f"{column(self, int(constant[0]))} is constant, so it has no precision"
            )
        self._sorted = np.sort(X, axis=0) if self.ranks else None
        X, for_rate = self._scores(X), self._for_rate()

        with jax.enable_x64(True):
            loss, penalty = GaussianGraphical(X), self._penalty(L1())
            if self.lam == "theory" and self.noise is None:  # Scaling would hide whole numbers.
                for_rate["noise"] = loss.default_noise()
            loss, factors = loss.standardized() if self.standardize else (loss, np.ones(()))
            regularizer = in_units(penalty, factors)
            solution = self._solve(loss, regularizer, self.cv, groups, **for_rate)
            self.precision_ = solution.params * np.asarray(factors)

        spread = np.sqrt(self.precision_.diagonal())
        units = np.outer(spread, spread)
        self.partial_correlation_ = 2 * np.eye(len(units)) - self.precision_ / units
        self.covariance_ = np.linalg.inv(self.precision_ / units) / units
        self.location_ = X.mean(axis=0)
        names = 2 * (self._names(),)
        as_given = solution._replace(params=self.precision_.copy())
        self._claim = Claim(partial(GaussianGraphical, X), penalty, as_given, names, for_rate)
        self.solution_ = solution
        return self

    @property
    def certificate_(self) -> Certificate:
        """Intervals for the true precision matrix, its signs, and a bound on the excess loss."""
        if getattr(self, "_sorted", None) is not None:
            raise AttributeError("ranks are not independent samples, so there is no certificate_")
        return super().certificate_

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows of X, or with `ranks` of their normal scores."""
        X = self._scores(validated(self, X, reset=False)) - self.location_
        return float(log_likelihood(X.T @ X / len(X), self.precision_))

    def _spans(self, usual: float) -> tuple[float, ...]:
        # A dense graph is very dear, so go further down only if the held-out loss asks for it.
        return 0.03, 1e-3

    def _scores(self, X: np.ndarray) -> np.ndarray:
        """X, or the normal scores of its ranks among the fitted samples. Ties share their mean."""
        if self._sorted is None:
            return X
        ranks = [
            (known.searchsorted(x, "left") + known.searchsorted(x, "right") + 1) / 2
            for known, x in zip(self._sorted.T, X.T, strict=True)
        ]
        return special.ndtri(np.transpose(ranks) / (len(self._sorted) + 1))
