"""One row's problem, and the judge of its accuracy. It needs only NumPy and SciPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr, expit

from benchmarks.penalties import L1, Chain, Penalty

#: From a tolerance to the coefficients for each λ, stacked along the first axis.
Fit = Callable[[float], np.ndarray]


@dataclass
class Task:
    """Least squares or logistic regression, with no intercept. Losses of several tasks add up."""

    X: np.ndarray | None  #: None is the identity: the task is to denoise y.
    y: np.ndarray  #: A vector, or a matrix with a column per task.
    penalty: Penalty
    fractions: np.ndarray  #: Each λ as a share of λmax, descending.
    logistic: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the coefficients for one λ."""
        return self.y.shape if self.X is None else (self.X.shape[1], *self.y.shape[1:])

    @cached_property
    def lams(self) -> np.ndarray:
        """The λmax is that of the l1 norm if the penalty's own has no closed form."""
        descent = self._descent(self._residuals(np.zeros((1, *self.shape))))[0]
        return self.fractions * (self.penalty.dual or L1().dual)(descent)

    def objective(self, params: np.ndarray) -> np.ndarray:
        """The objective for each λ, given `params` for each."""
        eta = self._predictors(params)
        terms = np.logaddexp(0, eta) - self.y * eta if self.logistic else (eta - self.y) ** 2 / 2
        return self._average(terms) + self.lams * [self.penalty.value(theta) for theta in params]

    def lower_bound(self, params: np.ndarray) -> np.ndarray:
        """A dual value for each λ: below the optimum whoever computed `params`."""
        residuals = self._residuals(params)
        duals = [self.penalty.dual(v) for v in self._descent(residuals)]
        mean = self.y + (residuals.T * self.lams / np.maximum(self.lams, duals)).T
        terms = entr(mean) + entr(1 - mean) if self.logistic else (self.y**2 - mean**2) / 2
        return self._average(terms)

    def suboptimality(self, params: np.ndarray, optimum: np.ndarray) -> float:
        """The worst excess over the optimum, relative to the null model's objective."""
        null = self.objective(np.zeros_like(params))
        return float(np.max((self.objective(params) - optimum) / null))

    def _average(self, terms: np.ndarray) -> np.ndarray:
        return terms.reshape(len(terms), -1).sum(axis=1) / len(self.y)

    def _predictors(self, params: np.ndarray) -> np.ndarray:
        return params if self.X is None else _apply(self.X, params)

    def _residuals(self, params: np.ndarray) -> np.ndarray:
        eta = self._predictors(params)
        residuals = (expit(eta) if self.logistic else eta) - self.y
        if isinstance(self.penalty, Chain):  # It leaves a constant unpenalized: project that out.
            free = self._predictors(np.ones((1, *self.shape)))
            residuals -= residuals @ free.T * free / np.sum(free**2)
        return residuals

    def _descent(self, residuals: np.ndarray) -> np.ndarray:
        return -(residuals if self.X is None else _apply(self.X.T, residuals)) / len(self.y)


def _apply(matrix: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """The matrix times each vector, or each matrix, of a stack."""
    return stack @ matrix.T if stack.ndim == 2 else matrix @ stack
