"""The two PAC-Bayes losses, against closed forms and Monte Carlo."""

import re

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.transforms import indicator
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import norm

import jaxcons as jc
from jaxcons import losses
from jaxcons import regularizers as reg
from tests.reference import least, regression

rng = np.random.default_rng(0)
RISKS, PRIOR = rng.random((50, 30)) * rng.random(30), rng.dirichlet(np.ones(30))


@pytest.mark.parametrize("lam", [10, 0.1, 1e-3])
def test_the_fit_is_the_gibbs_posterior(lam):
    fit = jc.solve(losses.PACBayes(RISKS), reg.KL(PRIOR), lam)
    assert fit.status == jc.Status.OPTIMAL
    gibbs = softmax(np.log(PRIOR) - RISKS.mean(axis=0) / lam)
    np.testing.assert_allclose(fit.params, gibbs, rtol=1e-6)


@pytest.mark.slow
def test_another_regularizer_still_gives_a_distribution():
    fit, t = jc.solve(losses.PACBayes(RISKS), reg.Tikhonov(), 0.3), cp.Variable(30, nonneg=True)
    objective = RISKS.mean(axis=0) @ t + 0.3 * (cp.sum_squares(t) + 0.25)
    assert fit.objective == pytest.approx(least(objective + indicator([cp.sum(t) == 1])))
    np.testing.assert_allclose(fit.params, t.value, atol=1e-6)


def test_the_gaussian_posterior_minimizes_its_own_error_rate():
    X, y = regression(100, 4)
    loss = losses.GaussianPosterior(X, y > 0)
    fit = jc.solve(loss, reg.GaussianKL(), 0.01)
    margins = np.sign(y)[:, None] * X / np.linalg.norm(X, axis=1, keepdims=True)
    best = minimize(lambda t: norm.cdf(-margins @ t).mean() + 0.005 * t @ t, np.zeros(4), tol=1e-9)
    np.testing.assert_allclose(fit.params, best.x, atol=1e-4)

    guesses = X @ (fit.params + np.random.default_rng(1).standard_normal((20_000, 4))).T > 0
    errors = np.mean(np.asarray(guesses) != (y > 0)[:, None], axis=0)
    assert loss(fit.params) == pytest.approx(errors.mean(), abs=5 * errors.std() / 20_000**0.5)
    np.testing.assert_allclose(loss.predict(X, fit.params), guesses.mean(axis=1), atol=0.02)
    assert losses.GaussianPosterior(X, np.sign(y))(fit.params) == loss(fit.params)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: losses.PACBayes([[0.5, 1.5]]), "risks[0, 1] is 1.5"),
        (lambda: jc.solve(losses.PACBayes(RISKS), reg.Box(0, 0.5), 1), "further constraint"),
        (lambda: losses.GaussianPosterior(np.eye(3), [1, -1, 0]), "y[2] is 0"),
        (lambda: jc.rate(losses.GaussianPosterior(np.eye(2), [0, 1]), reg.L1()), "GaussianKL"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        build()
