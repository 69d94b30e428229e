"""One row's problem, and the judge of its accuracy. It needs only NumPy and SciPy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr, expit


@dataclass
class Task:
    """Least squares or logistic regression, no intercept, with equal groups of adjacent columns."""

    X: np.ndarray
    y: np.ndarray
    fractions: np.ndarray  #: Each λ as a share of λmax, descending.
    logistic: bool = False
    group_size: int = 1

    @cached_property
    def lams(self) -> np.ndarray:
        return self.fractions * self._dual_norm(self._residuals(np.zeros((1, len(self.y)))))

    def objective(self, params: np.ndarray) -> np.ndarray:
        """The objective for each λ, given a row of `params` for each."""
        eta = params @ self.X.T
        terms = np.logaddexp(0, eta) - self.y * eta if self.logistic else (eta - self.y) ** 2 / 2
        return terms.mean(axis=1) + self.lams * self._group_norms(params).sum(axis=1)

    def lower_bound(self, params: np.ndarray) -> np.ndarray:
        """A dual value for each λ: below the optimum whoever computed `params`."""
        residuals = self._residuals(params @ self.X.T)
        mean = self.y + residuals * np.minimum(1, self.lams / self._dual_norm(residuals))[:, None]
        terms = entr(mean) + entr(1 - mean) if self.logistic else (self.y**2 - mean**2) / 2
        return terms.mean(axis=1)

    def suboptimality(self, params: np.ndarray, optimum: np.ndarray) -> float:
        """The worst excess over the optimum, relative to the null model's objective."""
        null = self.objective(np.zeros_like(params))
        return float(np.max((self.objective(params) - optimum) / null))

    def _residuals(self, eta: np.ndarray) -> np.ndarray:
        return (expit(eta) if self.logistic else eta) - self.y

    def _group_norms(self, rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm(rows.reshape(len(rows), -1, self.group_size), axis=2)

    def _dual_norm(self, residuals: np.ndarray) -> np.ndarray:
        return self._group_norms(residuals @ self.X / len(self.y)).max(axis=1)
