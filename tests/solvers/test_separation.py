"""Unpenalized fits have a minimum exactly when a linear program finds no separation."""

import warnings

import numpy as np
import pytest
from scipy.optimize import linprog

import jaxcons as jc
from jaxcons import regularizers as reg
from tests.reference import Model, responses

pytestmark = [pytest.mark.optimized, pytest.mark.slow]


def is_separated(X, y, family):
    """Whether some direction lowers a sample's loss for ever and raises no other's."""
    rows = np.c_[X / np.abs(X).max(axis=0).clip(1e-300), np.ones(len(y))]
    sign = 2 * y - 1 if family == "bernoulli" else -1.0 * (y == 0)
    outward, fixed = sign[:, None] * rows, rows * (sign == 0)[:, None]
    zeros = np.zeros(len(y))
    return linprog(-outward.sum(axis=0), -outward, zeros, fixed, zeros, bounds=(-1, 1)).fun < -1e-6


def rare_levels(family, seed):
    """Two measurements and the dummies of a factor, some of whose levels have few samples."""
    rng = np.random.default_rng(seed)
    levels = np.r_[np.arange(4), rng.choice(4, 56, p=[0.1, 0.05, 0.35, 0.5])]
    X = np.c_[rng.standard_normal((60, 2)).round(2) * [1, 100], np.eye(4)[levels, 1 - seed % 2 :]]
    X = np.c_[X, np.zeros((60, 6 - X.shape[1]))]
    return Model(X, responses(family, X[:, 0] - 0.5, rng), family)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_status_agrees_with_a_linear_program(family, dtype):
    found, expected = [], []
    for seed in range(100):
        model = rare_levels(family, seed)
        with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
            found.append(int(jc.solve(model.loss(dtype), reg.L1(), 0).status))
        separated = is_separated(model.X, model.y, family)
        expected.append(jc.Status.NO_MINIMUM if separated else jc.Status.OPTIMAL)
    assert len(set(expected)) == 2
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_level_with_one_sample_is_fitted_exactly(dtype):
    for seed in range(40):
        model = rare_levels("gaussian", seed)
        model.X[:, 5] = np.arange(60) == 7
        solution = jc.solve(model.loss(dtype), reg.L1(), 0)
        assert abs(model.X[7] @ solution.params + solution.intercept - model.y[7]) < 1e-3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_heavy_tails_are_not_taken_for_separation(dtype):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = np.exp(4 * rng.standard_normal((200, 1)))
        model = Model(X, 1.0 * (X[:, 0] - 1 + rng.logistic(size=200) > 0), "bernoulli")
        assert jc.solve(model.loss(dtype), reg.L1(), 0).status == jc.Status.OPTIMAL


@pytest.mark.parametrize(
    ("labels", "lam", "status"),
    [
        ([0, 0, 1, 1], 0, "NO_MINIMUM"),
        ([0, 0, 1, 1], 1e-6, "STATIONARY"),
        ([0, 1, 1, 0], 0, "STATIONARY"),
    ],
)
def test_a_gaussian_posterior_runs_off_only_if_unpenalized_and_separable(labels, lam, status):
    loss = jc.losses.GaussianPosterior([[-2.0, 1], [-1, 1], [1, 1], [2, 1]], labels)
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        assert jc.solve(loss, reg.GaussianKL(), lam).status == jc.Status[status]
