"""The tasks that fit a distribution and no regression, and their peers. It needs only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr, logsumexp, ndtr, softmax

from benchmarks import penalties as pen
from benchmarks.generic import conic
from benchmarks.matrices import MatrixTask
from benchmarks.matrix_peers import descent
from benchmarks.task import Fit, Task


@dataclass
class Sample(MatrixTask):
    """The data has a row per sample, and θ an entry per column."""

    rows: np.ndarray
    lam: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[1:]

    @cached_property
    def means(self) -> np.ndarray:
        return self.rows.mean(axis=0)

    def dual_value(self, theta: np.ndarray) -> float:
        raise NotImplementedError("the penalty has no `dual`, so the reference fit is the judge")


class Rates(Sample):
    """Independent Poisson counts with log means θ, and l1."""

    penalty = pen.L1()

    def loss(self, theta: np.ndarray) -> float:
        return np.sum(np.exp(theta) - self.means * theta)

    def dual_value(self, theta: np.ndarray) -> float:
        rates = np.clip(np.exp(theta), self.means - self.lam, self.means + self.lam)
        return np.sum(entr(rates) + rates)

    def in_cvxpy(self, cp: Any, theta: Any) -> tuple[Any, list]:
        return cp.sum(cp.exp(theta)) - self.means @ theta + self.lam * cp.norm1(theta), []


class Gibbs(Sample):
    """The mean risk of a predictor drawn from θ, and its divergence from the uniform prior."""

    @property
    def penalty(self) -> pen.Divergence:
        return pen.Divergence(*self.shape)

    def null_params(self) -> np.ndarray:
        return np.full((1, *self.shape), 1 / self.shape[0])

    def loss(self, theta: np.ndarray) -> float:
        return self.means @ pen.as_distribution(theta)

    def in_cvxpy(self, cp: Any, theta: Any) -> tuple[Any, list]:
        return self.means @ theta - self.lam * cp.sum(cp.entr(theta)), [cp.sum(theta) == 1]


class Posterior(Sample):
    """The error rate of a Gaussian classifier around θ. Each row is x times its label."""

    penalty = pen.HalfRidge()

    @cached_property
    def directions(self) -> np.ndarray:
        return self.rows / np.linalg.norm(self.rows, axis=1, keepdims=True)

    def loss(self, theta: np.ndarray) -> float:
        return ndtr(-self.directions @ theta).mean()

    def objective_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        margins = self.directions @ theta
        slopes = -np.exp(-(margins**2) / 2) / np.sqrt(2 * np.pi) / len(margins)
        value = ndtr(-margins).mean() + self.lam * self.penalty.value(theta)
        return value, slopes @ self.directions + self.lam * theta


class Spins(Sample):
    """The exact Ising likelihood. θ is symmetric, with unpenalized fields on its diagonal."""

    penalty = pen.OffDiagonalL1()

    @property
    def shape(self) -> tuple[int, ...]:
        return 2 * self.rows.shape[1:]

    @cached_property
    def states(self) -> np.ndarray:
        return np.array(list(product([-1.0, 1.0], repeat=self.shape[0])))

    @cached_property
    def moments(self) -> np.ndarray:
        return _moments(self.rows, np.full(len(self.rows), 1 / len(self.rows)))

    def loss(self, theta: np.ndarray) -> float:
        return logsumexp(self._energies(theta)) - np.sum(self.moments * theta)

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        return _moments(self.states, softmax(self._energies(theta))) - self.moments

    def dual_value(self, theta: np.ndarray) -> float:
        """The entropy of a law that has the sample's means, and its other moments to within λ."""
        for _ in range(200):  # Fit the fields, which have no slack.
            theta = theta - np.diag(self.gradient(theta).diagonal()) / len(theta) ** 0.5
        gradient, law = self.gradient(theta), softmax(self._energies(theta))
        if np.abs(gradient.diagonal()).max() > 1e-12:
            return -np.inf
        # Entropy is concave, so a mixture with the sample's own law keeps this share of it.
        return self._shrinkage(pen.off_diagonal(gradient)) * entr(law).sum()

    def _energies(self, theta: np.ndarray) -> np.ndarray:
        pairs = np.sum(self.states @ pen.off_diagonal(theta) * self.states, axis=1) / 2
        return pairs + self.states @ theta.diagonal()


def _moments(spins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return pen.off_diagonal(spins.T * weights @ spins) / 2 + np.diag(weights @ spins)


def cvxpy(task: Rates | Gibbs, solver: str) -> Fit:
    import cvxpy as cp

    theta = cp.Variable(task.shape)
    return conic(theta, *task.in_cvxpy(cp, theta), solver)


def quasi_newton(task: Posterior) -> Fit:
    solve = partial(minimize, task.objective_and_gradient, np.zeros(task.shape), jac=True)
    return lambda tol: solve(method="L-BFGS-B", options={"gtol": tol, "ftol": 0}).x[None]


def spins_descent(task: Spins, anderson: bool) -> Fit:
    def shrink(v: np.ndarray, step: float) -> np.ndarray:
        return v - pen.off_diagonal(np.clip(v, -step * task.lam, step * task.lam))

    return descent(task, shrink, 1.0 if anderson else 0.5, anderson)


_CVXPY = {f"cvxpy-{name.lower()}": partial(cvxpy, solver=name) for name in ("CLARABEL", "SCS")}
DISTRIBUTION_PEERS: dict[type[Task], dict[str, Callable[..., Fit]]] = {
    Rates: _CVXPY,
    Gibbs: _CVXPY,
    Posterior: {"SciPy-L-BFGS-B": quasi_newton},
    Spins: {
        "pyproximal-anderson": partial(spins_descent, anderson=True),
        "pyproximal-fista": partial(spins_descent, anderson=False),
    },
}
