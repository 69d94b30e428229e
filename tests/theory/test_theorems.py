import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from tests.reference import FAMILIES, regression

X = regression(100, 4)[0] * [1, 0.1, 2, 1]
TRUTH = np.array([1.0, -2.0, 0.0, 0.0])
EXPECTED = losses.GLM(X, X @ TRUTH)


def test_gaussian_bounds_in_closed_form():
    promised = jc.bounds(EXPECTED, reg.Tikhonov(), TRUTH, eps=0.01, alpha=2, gap=0.003)
    excess = 0.01 * (2 * 5.25 + 5**0.5) + 0.003
    assert_allclose(promised.loss, excess)
    assert_allclose(
        promised.error, np.sqrt(2 * excess * np.linalg.inv(X.T @ X / 100).diagonal().max())
    )


def test_logistic_bound_in_closed_form():
    mean = 1 / (1 + np.exp(-X @ TRUTH))
    nu = np.linalg.eigvalsh(X.T * (mean * (1 - mean)) @ X / 100)[0]
    excess, tau, _ = jc.bounds(losses.GLM(X, mean, families.Bernoulli()), reg.L1(), TRUTH, 1e-4)
    assert_allclose(nu * tau**2 / (2 + np.linalg.norm(X, axis=1).max() * tau), excess)


@pytest.mark.parametrize("family", FAMILIES.values())
def test_assumption_c_near_and_far(family):
    expected = losses.GLM(X, family.mean(X @ TRUTH), family)
    rng = np.random.default_rng(0)
    moves = rng.standard_normal((3000, 4)) * 10 ** rng.uniform(-2, 1.5, (3000, 1)) / [1, 0.1, 2, 1]
    excess = jax.vmap(expected)(TRUTH + moves) - expected(TRUTH)
    tau = jc.bounds(expected, reg.L1(), TRUTH, eps=0, gap=excess).error
    assert 0.3 < np.max(np.abs(moves).max(axis=1) / tau) <= 1


def test_signs_are_promised_only_past_twice_tau():
    promised = jc.bounds(EXPECTED, reg.L1(), TRUTH, eps=np.geomspace(1e-6, 1e-2, 50))
    assert (promised.signs == (promised.error < 0.5)).all()
    assert 0 < promised.signs.sum() < 50


def test_nothing_is_promised_below_alpha_one():
    assert tuple(jc.bounds(EXPECTED, reg.L1(), TRUTH, 0.01, alpha=0.9)) == (np.inf, np.inf, False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_singular_design_bounds_the_loss_but_not_the_error(dtype):
    for seed in range(10):
        levels = np.eye(3)[np.random.default_rng(seed).integers(0, 3, 100)]
        design = np.c_[levels, np.ones(100)].astype(dtype)
        promised = jc.bounds(losses.GLM(design, design @ TRUTH), reg.L1(), TRUTH, 0.01)
        assert_allclose([promised.loss, promised.error], [0.06, np.inf], rtol=1e-6)


def test_an_intercept_outside_least_squares_is_refused():
    expected = losses.GLM(X, np.exp(X @ TRUTH), families.Poisson(), intercept=True)
    with pytest.raises(ValueError, match="intercept breaks Assumption B"):
        jc.bounds(expected, reg.L1(), TRUTH, 0.01)


@pytest.mark.parametrize(
    ("regularizer", "theta_star", "cause"),
    [
        (reg.L1([0, 1, 1, 1]), TRUTH, "weight of 0"),
        (reg.L1(), 0 * TRUTH, "minimizes"),
        (reg.L1(), np.nan * TRUTH, "finite"),
    ],
)
def test_broken_premises_are_refused(regularizer, theta_star, cause):
    with pytest.raises(ValueError, match=cause):
        jc.bounds(EXPECTED, regularizer, theta_star, 0.01)


def test_threshold_is_strict():
    assert jc.threshold(jnp.array([0.5, -0.5, -0.6]), 0.5).tolist() == [0, 0, -0.6]
