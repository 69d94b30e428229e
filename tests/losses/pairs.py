"""Convex losses of a 6 x 6 matrix and penalties on it, each beside its definition in cvxpy."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.transforms import indicator

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from tests.catalogue import box, dirty, l1, rows, variation
from tests.reference import least

D = 6
OFF = 1 - np.eye(D)
_rng = np.random.default_rng(0)
SAMPLES = _rng.standard_normal((40, D)) + _rng.standard_normal((40, 1)) + 3
SPINS = np.sign(SAMPLES - 2.8)
GAPPY_SPINS = np.where(_rng.random(SPINS.shape) < 0.1, np.nan, SPINS)
MISSING = np.where(_rng.random((D, D)) < 0.25, np.nan, 0)
SCORES = np.outer(*_rng.standard_normal((2, D))) + 0.5 * _rng.standard_normal((D, D))
COUNTS = _rng.poisson(2 * np.exp(SCORES / 2))
WEIGHTS = _rng.uniform(0.5, 2, (D, D))


class Model(NamedTuple):
    loss: Callable[[type], jc.Loss]  #: Of a dtype.
    expression: Callable  #: Any variables that it brings in are to be minimized out.
    symmetric: bool = False
    seen: np.ndarray = np.ones((D, D))  #: The entries that the regularizer sees.

    def objective(self, penalty, lam, params):
        params = cp.Constant(np.asarray(params, float))
        return least(self.expression(params)) + lam * least(penalty(cp.multiply(self.seen, params)))

    def minimum(self, penalty, lam):
        params = cp.Variable((D, D), symmetric=self.symmetric)
        return least(self.expression(params) + lam * penalty(cp.multiply(self.seen, params)))


def graphical(samples, penalize_diagonal=False):
    S = np.cov(samples.T, bias=True)
    return Model(
        lambda dtype: losses.GaussianGraphical(
            samples.astype(dtype), penalize_diagonal=penalize_diagonal
        ),
        lambda t: cp.trace(S @ t) - cp.log_det(t),
        True,
        OFF + penalize_diagonal * np.eye(D),
    )


def likelihood(t):
    def energies(x):
        pairs = cp.sum(cp.multiply(x @ cp.multiply(np.triu(OFF), t), x), axis=1)
        return pairs + x @ cp.diag(t)

    states = np.array(list(itertools.product([-1, 1], repeat=D)))
    return cp.log_sum_exp(energies(states)) - cp.mean(energies(SPINS))


def pseudo_likelihood(t):
    filled = np.where(np.isnan(GAPPY_SPINS), np.nanmean(GAPPY_SPINS, axis=0), GAPPY_SPINS)
    fields = filled @ cp.multiply(OFF, t) + cp.outer(np.ones(len(filled)), cp.diag(t))
    costs = cp.logistic(-2 * cp.multiply(filled, fields))
    return cp.sum(cp.multiply(~np.isnan(GAPPY_SPINS), costs)) / len(filled)


def observed_mean(costs, weights=1):
    weights = weights * (MISSING == 0)
    return cp.sum(cp.multiply(weights / weights.sum(), costs))


def pca(Y, family, cost, intercept=False, weights=None):
    def expression(t):
        if intercept in (True, "rows"):
            t = t + cp.outer(cp.Variable(D), np.ones(D))
        if intercept in (True, "columns"):
            t = t + cp.outer(np.ones(D), cp.Variable(D))
        return observed_mean(cost(t, Y), 1 if weights is None else weights)

    options = {"intercept": intercept, "weights": weights}
    return Model(
        lambda dtype: losses.ExponentialPCA((Y + MISSING).astype(dtype), family, **options),
        expression,
    )


def margin(name, f):
    signs = np.sign(SCORES)
    return Model(
        lambda dtype: losses.MaxMargin((signs + MISSING).astype(dtype), name),
        lambda t: observed_mean(f(cp.multiply(signs, t))),
    )


def squares(eta, y):
    return (cp.square(eta - y) - y**2) / 2


def poisson(eta, y):
    return cp.exp(eta) - cp.multiply(y, eta)


def gamma(eta, y):
    return eta + cp.multiply(y, cp.exp(-eta))


MODELS = {
    "graphical": graphical(SAMPLES),
    "graphical, wide": graphical(SAMPLES[:4]),
    "graphical, penalized diagonal": graphical(SAMPLES[:4], True),
    "ising": Model(lambda dtype: losses.Ising(SPINS.astype(dtype)), likelihood, True, OFF),
    "ising, pseudo": Model(
        lambda dtype: losses.Ising(GAPPY_SPINS.astype(dtype)), pseudo_likelihood, True, OFF
    ),
    "pca": pca(SCORES, families.Gaussian(), squares, weights=WEIGHTS),
    "pca, offsets": pca(SCORES + 5, families.Gaussian(), squares, True),
    "pca, counts": pca(COUNTS, families.Poisson(), poisson, True),
    "pca, gamma": pca(COUNTS + 0.5, families.Gamma(), gamma, "columns"),
    "hinge": margin("hinge", lambda t: cp.pos(1 - t)),
    "logistic": margin("logistic", lambda t: cp.logistic(-t)),
}


def latent_rows(t):
    first, second = cp.Variable((4, D)), cp.Variable((4, D))
    total = np.eye(D)[:, :4] @ first + np.eye(D)[:, 2:] @ second
    return cp.norm(first, "fro") + cp.norm(second, "fro") + indicator([total == t])


_UPPER = np.triu(WEIGHTS)
PENALTIES = {
    "l1": (reg.L1(), l1),
    "upper l1": (reg.L1(_UPPER), lambda t: l1(cp.multiply(_UPPER, t))),
    "elastic net": (reg.ElasticNet(), lambda t: l1(t) + cp.sum_squares(t) + 0.25),
    "tikhonov": (reg.Tikhonov(), lambda t: cp.sum_squares(t) + 0.25),
    "rows": (reg.Group(), rows(2)),
    "rows inf": (reg.Group(ord=np.inf), rows("inf")),
    "linf": (reg.Linf(), lambda t: cp.max(cp.abs(t))),
    "trace": (reg.Trace(), cp.normNuc),
    "dirty": (reg.Dirty(2.5), dirty),
    "grid": (reg.TotalVariation(), variation),
    "latent": (reg.LatentGroup([range(4), range(2, 6)]), latent_rows),
    "l1 + box": (reg.L1() + reg.Box(-0.2, 0.1), lambda t: l1(t) + box(t, -0.2, 0.1)),
    "l1 + trace": (reg.L1() + reg.Trace(), lambda t: l1(t) + cp.normNuc(t)),
}
