"""`fit` against scikit-learn, cvxpy and least squares."""

import cvxpy as cp
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LassoCV
from sklearn.preprocessing import scale

import jaxcons as jc
from jaxcons import families, losses, noise
from jaxcons import regularizers as reg

FRAME, RESPONSE = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
TRAIN, TEST = slice(300), slice(300, None)
X, Y, LASSO = FRAME[TRAIN].to_numpy(), RESPONSE[TRAIN].to_numpy(), reg.L1()
LOSS, NORMAL = losses.GLM(FRAME[TRAIN], Y, intercept=True), noise.Gaussian()


def test_it_is_the_standardized_lasso_at_the_rate_in_the_users_units():
    fit = jc.fit(LOSS, LASSO, 0.1, alpha=1.5, noise=NORMAL)
    assert_allclose(fit.eps, jc.rate(losses.GLM(scale(X), Y, intercept=True), LASSO, NORMAL, 0.1))
    peer = Lasso(1.5 * float(fit.eps), tol=1e-12).fit(scale(X), Y)
    assert_allclose(fit.solution.params, peer.coef_ / X.std(axis=0), rtol=1e-4)
    assert_allclose(fit.predict(FRAME[TRAIN]), peer.predict(scale(X)), rtol=1e-5)
    assert_allclose(fit.predict(X), X @ fit.coefficients + fit.intercept)
    assert fit.certificate.to_dataframe().sign["bmi"] == 1
    assert "proved" in repr(fit)

    given = losses.GLM(X, Y, intercept=True, standardize=True)
    again = jc.fit(given, LASSO, 0.1, alpha=1.5, noise=NORMAL)
    assert_allclose(again.coefficients, fit.coefficients, rtol=1e-4)
    assert_allclose(again.certificate.lower, fit.certificate.lower)


@pytest.mark.slow
def test_the_refit_is_least_squares_on_the_support_under_jit_too():
    fit = jax.jit(lambda loss: jc.fit(loss, LASSO, noise=NORMAL, refit=True))(LOSS)
    support = np.asarray(fit.penalized.params != 0)
    assert 0 < support.sum() < 10
    expected = np.linalg.lstsq(np.c_[X * support, np.ones(300)], Y)[0]
    assert_allclose(np.r_[fit.coefficients, fit.intercept], expected, rtol=1e-4, atol=1e-8)


@pytest.mark.slow
def test_the_square_root_lasso():
    fit, Z, theta = jc.fit(LOSS, LASSO, method="sqrt"), scale(X), cp.Variable(10)
    level = float(fit.lam / np.std(Y - fit.predict(X)))
    cp.Problem(
        cp.Minimize(cp.norm(Y - Y.mean() - Z @ theta) / 300**0.5 + level * cp.norm1(theta))
    ).solve()
    assert_allclose(fit.coefficients * X.std(axis=0), theta.value, atol=5e-3)
    errors = np.random.default_rng(0).standard_normal((20_000, 300))
    pivots = np.abs(errors @ Z).max(axis=1) / (300 * errors.std(axis=1))
    assert_allclose(level, np.quantile(pivots, 0.95), rtol=0.05)
    assert not fit.finite_sample


@pytest.mark.slow
def test_with_a_refit_it_predicts_as_well_as_cross_validation():
    fit, peer = jc.fit(LOSS, LASSO, method="sqrt", refit=True), LassoCV().fit(scale(X), Y)
    theirs = peer.predict((FRAME[TEST].to_numpy() - X.mean(axis=0)) / X.std(axis=0))
    ours, theirs = (
        np.mean((RESPONSE[TEST].to_numpy() - p) ** 2) for p in (fit.predict(FRAME[TEST]), theirs)
    )
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("method", ["tightest", "sqrt"])
@pytest.mark.slow
def test_its_derivative_in_alpha_and_the_data(method):
    def prediction(t):
        loss = losses.GLM(X[:, :4] + t * X[:, 4:8], Y + 100 * t * X[:, 8], intercept=True)
        return jc.fit(loss, LASSO, alpha=1 + t, noise=NORMAL, method=method).coefficients.sum()

    both = jax.jit(jax.value_and_grad(prediction))
    assert_allclose(both(0.0)[1], (both(1e-5)[0] - both(-1e-5)[0]) / 2e-5, rtol=1e-3)


@pytest.mark.slow
def test_a_constraint_keeps_the_users_units():
    fit = jc.fit(LOSS, LASSO + reg.Box(0, 5), noise=NORMAL, refit=True)
    assert_allclose([fit.coefficients.min(), fit.coefficients.max()], [0, 5])


@pytest.mark.slow
def test_a_refit_with_no_minimum_keeps_the_penalized_fit():
    loss = losses.GLM(X, X[:, 2] > 26, families.Bernoulli(), intercept=True)
    with pytest.warns(jc.ConvergenceWarning, match="penalized fit stands in"):
        fit = jc.fit(loss, LASSO, refit=True)
    assert_allclose(fit.coefficients, fit.penalized.params)
    assert "separate the responses" in repr(fit.certificate)
    assert not fit.certificate.signs.any()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda: jc.fit(LOSS, LASSO, noise=NORMAL).predict(FRAME.iloc[:, ::-1]),
            "'s6', but was 'age'",
        ),
        (lambda: jc.fit(LOSS, reg.Tikhonov(), refit=True), "makes none"),
        (lambda: jc.fit(LOSS, LASSO, alpha=-1), "alpha must"),
        (lambda: jc.fit(LOSS, LASSO, method="cv"), "method must"),
        (lambda: jc.fit(LOSS, reg.KL(np.full(10, 0.1))), "standardize=False"),
        (lambda: jc.fit(losses.GLM(X, Y, families.Poisson()), LASSO, method="sqrt"), "Gaussian"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_column_that_lost_its_mean_in_float64_is_not_taken_for_constant():
    seconds = np.linspace(0, 1200, 300)
    with jax.enable_x64(False):
        loss = losses.GLM(1.7e9 + seconds[:, None], seconds, intercept=True)
        assert_allclose(loss.standardized()[1], 1 / seconds.std(), rtol=1e-5)
