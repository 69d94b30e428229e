"""One row's problem, and the judge of its accuracy. It needs only NumPy and SciPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr, expit, kl_div, log_softmax, softmax

from benchmarks.penalties import L1, Chain, Penalty

#: From a tolerance to the coefficients for each λ, stacked along the first axis.
Fit = Callable[[float], np.ndarray]


class Task(ABC):
    """A kind of problem. `params` always has the coefficients for each λ along its first axis."""

    penalty: Penalty
    lams: np.ndarray
    shape: tuple[int, ...]  #: Of the coefficients for one λ.

    #: The reference fit's tolerance, and how near to it the lower bound must come.
    reference_tol, reference_accuracy = 1e-11, 1e-8
    lengthy = False  #: Whether a fit may take seconds, so that the race must ration them.
    reports_memory = False

    @abstractmethod
    def objective(self, params: np.ndarray) -> np.ndarray:
        """The objective for each λ."""

    @abstractmethod
    def lower_bound(self, params: np.ndarray) -> np.ndarray:
        """A dual value for each λ: below the optimum whoever computed `params`."""

    def null_params(self) -> np.ndarray:
        return np.zeros((len(self.lams), *self.shape))

    @cached_property
    def null_objective(self) -> np.ndarray:
        return self.objective(self.null_params())

    def suboptimality(self, params: np.ndarray, optimum: np.ndarray) -> float:
        """The worst excess over the optimum, relative to the null model's objective."""
        return float(np.max((self.objective(params) - optimum) / self.null_objective))

    def notes(self, params: np.ndarray) -> list[str]:
        """What else the table should say of a fit."""
        return []


@dataclass
class Regression(Task):
    """Least squares or logistic regression, with no intercept. Losses of several tasks add up."""

    X: np.ndarray | None  #: None is the identity: the task is to denoise y.
    y: np.ndarray  #: A vector, or a matrix with a column per task.
    penalty: Penalty
    fractions: np.ndarray  #: Each λ as a share of λmax, descending.
    logistic: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.y.shape if self.X is None else (self.X.shape[1], *self.y.shape[1:])

    @cached_property
    def lams(self) -> np.ndarray:
        """The λmax is that of the l1 norm if the penalty's own has no closed form."""
        descent = self._descent(self._residuals(np.zeros((1, *self.shape))))[0]
        return self.fractions * (self.penalty.dual or L1().dual)(descent)

    def objective(self, params: np.ndarray) -> np.ndarray:
        terms = self._cost(self._predictors(params))
        return self._average(terms) + self.lams * [self.penalty.value(theta) for theta in params]

    def lower_bound(self, params: np.ndarray) -> np.ndarray:
        residuals = self._residuals(params)
        duals = [self.penalty.dual(v) for v in self._descent(residuals)]
        mean = self.y + (residuals.T * self.lams / np.maximum(self.lams, duals)).T
        return self._average(self._dual_terms(mean))

    def _cost(self, eta: np.ndarray) -> np.ndarray:
        return logistic_cost(eta, self.y) if self.logistic else (eta - self.y) ** 2 / 2

    def _mean(self, eta: np.ndarray) -> np.ndarray:
        return expit(eta) if self.logistic else eta

    def _dual_terms(self, mean: np.ndarray) -> np.ndarray:
        return entropy(mean) if self.logistic else (self.y**2 - mean**2) / 2

    def _average(self, terms: np.ndarray) -> np.ndarray:
        return terms.reshape(len(terms), -1).sum(axis=1) / len(self.y)

    def _predictors(self, params: np.ndarray) -> np.ndarray:
        return params if self.X is None else _apply(self.X, params)

    def _residuals(self, params: np.ndarray) -> np.ndarray:
        residuals = self._mean(self._predictors(params)) - self.y
        if isinstance(self.penalty, Chain):  # It leaves a constant unpenalized: project that out.
            free = self._predictors(np.ones((1, *self.shape)))
            residuals -= residuals @ free.T * free / np.sum(free**2)
        return residuals

    def _descent(self, residuals: np.ndarray) -> np.ndarray:
        return -(residuals if self.X is None else _apply(self.X.T, residuals)) / len(self.y)


class SparseRegression(Regression):
    """X is a SciPy CSC matrix that would not fit in memory as an array."""

    lengthy = reports_memory = True


class Counts(Regression):
    """Poisson regression, whose cost is half the deviance."""

    def _cost(self, eta: np.ndarray) -> np.ndarray:
        return kl_div(self.y, np.exp(eta))

    def _mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)

    def _dual_terms(self, mean: np.ndarray) -> np.ndarray:
        return entr(mean) + mean - entr(self.y) - self.y


class Durations(Regression):
    """Gamma regression with the log link. Its `_mean` is y plus the cost's slope."""

    def _cost(self, eta: np.ndarray) -> np.ndarray:
        return self.y * np.exp(-eta) + eta - np.log(self.y) - 1

    def _mean(self, eta: np.ndarray) -> np.ndarray:
        return self.y + 1 - self.y * np.exp(-eta)

    def _dual_terms(self, mean: np.ndarray) -> np.ndarray:
        slope = mean - self.y
        return entr(1 - slope) - slope * (1 + np.log(self.y))


@dataclass
class Additive(Regression):
    """X holds some cosines of each of the `inputs`, which lie in [0, 1]."""

    inputs: np.ndarray | None = None


class Classes(Regression):
    """Multinomial regression. Each row of y is one-hot."""

    lengthy = True

    def _cost(self, eta: np.ndarray) -> np.ndarray:
        return -self.y * log_softmax(eta, axis=-1)

    def _mean(self, eta: np.ndarray) -> np.ndarray:
        return softmax(eta, axis=-1)

    def _dual_terms(self, mean: np.ndarray) -> np.ndarray:
        return entr(mean)


def logistic_cost(eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For a y of 0 or 1."""
    return np.logaddexp(0, eta) - y * eta


def entropy(mean: np.ndarray) -> np.ndarray:
    """The logistic cost's term in the dual."""
    return entr(mean) + entr(1 - mean)


def _apply(matrix: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """The matrix times each vector, or each matrix, of a stack."""
    return stack @ matrix.T if stack.ndim == 2 else matrix @ stack
