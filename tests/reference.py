"""Test data, and answers that owe nothing to jaxcons: NumPy for values, cvxpy for minima."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from jaxcons import families, losses
from jaxcons import regularizers as reg

FAMILIES = {
    "gaussian": families.Gaussian(),
    "bernoulli": families.Bernoulli(),
    "poisson": families.Poisson(),
}


def regression(n=50, p=20):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, X[:, :3] @ [2, -1, 0.5] + 0.5 * rng.standard_normal(n)


def responses(family, eta, rng):
    if family == "gaussian":
        return eta + 0.5 * rng.standard_normal(eta.shape)
    if family == "bernoulli":
        return (rng.random(eta.shape) < 1 / (1 + np.exp(-eta))).astype(float)
    return rng.poisson(np.exp(eta)).astype(float)


def penalties(p):
    """By name: a regularizer, and the same function as a cvxpy expression."""
    weights = np.linspace(0.5, 2, p)
    groups = [[0, 5], [1], [2, 3, 4], *np.array_split(np.arange(6, p), (p - 6) // 3)]
    group_weights = np.linspace(0.5, 2, len(groups))

    def l1(w):
        return reg.L1(w), lambda t: cp.norm1(cp.multiply(w, t))

    def group(w):
        return reg.Group(groups, weights=w), lambda t: sum(
            a * cp.norm2(t[g]) for a, g in zip(w, groups, strict=True)
        )

    return {
        "l1": l1(weights),
        "l1, one free": l1(np.r_[0, weights[1:]]),
        "group": group(group_weights),
        "group, one free": group(np.r_[0, group_weights[1:]]),
        "l2": (reg.L2(), cp.norm2),
        "tikhonov": (reg.Tikhonov(), lambda t: cp.sum_squares(t) + 0.25),
        "elastic net": (
            reg.ElasticNet(0.5),
            lambda t: cp.norm1(t) + 0.5 * (cp.sum_squares(t) + 0.25),
        ),
    }


def least(expression):
    """The value of a cvxpy expression, with any variables in it minimized out."""
    if not expression.variables():
        return float(expression.value)
    problem = cp.Problem(cp.Minimize(expression))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return problem.solution.opt_val


@dataclass
class Model:
    X: np.ndarray
    y: np.ndarray
    family: str = "gaussian"
    intercept: bool = True
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None

    def loss(self, dtype=np.float64):
        options = {"intercept": self.intercept, "weights": self.weights, "offset": self.offset}
        return losses.GLM(self.X.astype(dtype), self.y, FAMILIES[self.family], **options)

    def objective(self, penalty, lam, params, intercept):
        params, intercept = (cp.Constant(np.asarray(x, float)) for x in (params, intercept))
        eta = self.X @ params + self._per_sample(intercept)
        return least(self._loss_of(eta)) + lam * least(penalty(params))

    def minimize(self, penalty, lam):
        """cvxpy's parameters, intercept and objective; the objective is an attained value."""
        # cvxpy too needs columns of like size.
        center = self.X.mean(axis=0) * self.intercept
        scale = np.sqrt(np.mean((self.X - center) ** 2, axis=0))
        scale[scale < 1e-12] = 1
        scaled, shift = cp.Variable((len(scale), *self.y.shape[1:])), cp.Variable(self.y.shape[1:])
        params = cp.multiply(scaled, (np.ones(scaled.shape).T / scale).T)
        eta = (self.X - center) / scale @ scaled + self._per_sample(shift) * self.intercept
        least(self._loss_of(eta) + lam * penalty(params))
        intercept = shift.value - center @ params.value if self.intercept else 0.0
        return params.value, intercept, self.objective(penalty, lam, params.value, intercept)

    def _per_sample(self, intercept):
        return cp.outer(np.ones(len(self.y)), intercept) if intercept.ndim else intercept

    def _loss_of(self, eta):
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        eta = eta if self.offset is None else eta + self.offset
        if self.family == "gaussian":
            return cp.sum(weights / weights.sum() @ (cp.square(eta - self.y) - self.y**2) / 2)
        partition = cp.logistic(eta) if self.family == "bernoulli" else cp.exp(eta)
        return cp.sum(weights / weights.sum() @ (partition - cp.multiply(self.y, eta)))
