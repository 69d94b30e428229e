"""The multinomial and Gamma families, and standardization, against cvxpy and closed forms."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import jaxcons as jc
from jaxcons import families, losses, noise
from jaxcons import regularizers as reg
from tests.reference import least

rng = np.random.default_rng(0)
N, P = 60, 5
X = rng.standard_normal((N, P))
X[:, 1] = np.exp(X[:, 1])
WEIGHTS = rng.poisson(2, N).astype(float)
CLASSES = np.eye(3)[np.argmax(X[:, :3] + rng.gumbel(size=(N, 3)), axis=1)]
AMOUNTS = rng.gamma(2, np.exp(X[:, 0] / 2))
MULTINOMIAL, LOG, CANONICAL = families.Multinomial(), families.Gamma(), families.Gamma("canonical")
COSTS = {
    MULTINOMIAL: lambda eta, y: cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply(y, eta), axis=1),
    LOG: lambda eta, y: eta + cp.multiply(y, cp.exp(-eta)),
    CANONICAL: lambda eta, y: -cp.log(-eta) - cp.multiply(y, eta),
}


@pytest.mark.parametrize(
    ("family", "y", "intercept"),
    [(MULTINOMIAL, CLASSES, True), (LOG, AMOUNTS, True), (CANONICAL, AMOUNTS, False)],
    ids=["multinomial", "log", "canonical"],
)
def test_fits_and_gaps_agree_with_cvxpy(family, y, intercept):
    offset, kept = 0.3 * np.random.default_rng(1).standard_normal(y.shape), WEIGHTS > 0
    loss = losses.GLM(X, y, family, intercept=intercept, weights=WEIGHTS, offset=offset)
    ones = np.ones(loss.params_shape)
    one_free = np.r_[0 * ones[:1], ones[1:]]
    for lam, factors in [(0.05, ones), (0.05, one_free), (0.0, ones)]:

        def objective(params, shift, lam=lam, factors=factors):
            shift = cp.outer(np.ones(kept.sum()), shift) if y.ndim > 1 else shift
            costs = COSTS[family](X[kept] @ params + offset[kept] + shift * intercept, y[kept])
            penalty = cp.sum(cp.abs(cp.multiply(factors, params)))
            return least(WEIGHTS[kept] @ costs / WEIGHTS.sum() + lam * penalty)

        best = objective(cp.Variable(ones.shape), cp.Variable(y.shape[1:]))
        fit = jc.solve(loss, reg.L1(factors), lam)
        assert fit.status == jc.Status.OPTIMAL
        assert_allclose(fit.objective, best, atol=1e-8)
        assert_allclose(fit.intercept.sum() * (y.ndim > 1), 0, atol=1e-12)
        for steps in (0, 3):
            with pytest.warns(jc.ConvergenceWarning):
                early = jc.solve(loss, reg.L1(factors), lam, max_steps=steps)
            value = objective(
                *(cp.Constant(np.asarray(x)) for x in (early.params, early.intercept))
            )
            assert 1e-6 < value - best <= early.gap < np.inf


def test_separated_classes_have_no_minimum():
    labels = np.eye(3)[np.where(X[:, 0] > 0.5, 2, X[:, 2] * X[:, 3] > 0)]
    loss = losses.GLM(X, labels, MULTINOMIAL, intercept=True, weights=WEIGHTS, offset=0 * labels)
    with pytest.warns(jc.ConvergenceWarning, match="no minimum"):
        jc.solve(loss, reg.L1(np.ones((P, 3))), 0.0)


def test_the_multinomial_hessian_is_that_of_the_loss_at_its_best_intercept():
    loss = losses.GLM(X, 0.9 * CLASSES + 0.1 / 3, MULTINOMIAL, intercept=True, weights=WEIGHTS)
    params, direction = np.random.default_rng(1).standard_normal((2, P, 3))

    @jax.jit
    def derivatives(params):
        point = loss.evaluate(params)
        return point.gradient, loss.hessian(point) @ direction

    ahead, behind = (derivatives(params + t * direction)[0] for t in (1e-5, -1e-5))
    assert_allclose(derivatives(params)[1], (ahead - behind) / 2e-5, atol=1e-8)


@pytest.mark.parametrize(
    ("family", "y", "mean"),
    [
        (MULTINOMIAL, CLASSES, lambda eta: special.softmax(eta, axis=1)),
        (CANONICAL, AMOUNTS, lambda eta: np.where(eta < 0, -1 / eta, np.nan)),
    ],
    ids=["multinomial", "canonical"],
)
def test_the_intercept_matches_the_mean_however_spread_the_predictor(family, y, mean):
    weights, best = np.full(N, 1 / N), jax.jit(family.best_intercept)
    for spread in (0, 1, 30, 1000):
        eta = spread * np.random.default_rng(1).standard_exponential(y.shape)
        fitted = mean(eta + np.asarray(best(eta, y, weights)))
        assert_allclose(fitted.mean(axis=0), y.mean(axis=0), rtol=1e-8)


def test_the_canonical_gamma_finds_a_start_or_says_why_not():
    options = {"weights": WEIGHTS, "offset": np.zeros(N)}
    rotated = X @ np.linalg.qr(np.random.default_rng(1).standard_normal((P, P)))[0]
    assert (np.ptp(np.sign(rotated[WEIGHTS > 0]), axis=0) == 2).all()
    loss = losses.GLM(rotated, AMOUNTS, CANONICAL, **options)
    assert (rotated[WEIGHTS > 0] @ np.asarray(loss.start()) < 0).all()
    assert jc.lambda_max(loss, reg.L1()) == np.inf
    with pytest.raises(ValueError, match=r"no such θ was found: row \d+.*Fit an intercept"):
        losses.GLM(X - X.mean(axis=0), AMOUNTS, CANONICAL, **options)

    below = losses.GLM(X, AMOUNTS, CANONICAL, weights=WEIGHTS, offset=-np.ones(N))
    slope = X.T @ (WEIGHTS * (1 - AMOUNTS)) / WEIGHTS.sum()
    assert_allclose(jc.lambda_max(below, reg.L1()), np.abs(slope).max())


@pytest.mark.parametrize("family", [LOG, CANONICAL], ids=repr)
def test_growth_bounds_the_excess_loss_of_gamma(family):
    truth = np.array([0.1, -0.3, 0, 0, 0.1])
    means = family.mean(X @ truth - 1)
    loss = losses.GLM(X, means, family, intercept=True)
    moves = (
        np.random.default_rng(1).standard_normal((300, P)) * np.geomspace(0.01, 30, 300)[:, None]
    )
    nu, reach = jax.jit(type(loss).growth)(loss, truth)
    excess = jax.jit(jax.vmap(lambda params: loss.evaluate(params).value))(truth + moves)
    z = np.linalg.norm(moves, axis=1)
    assert 1 <= np.min(excess / (nu * z**2 / (2 + reach * z))) < 3


def test_the_log_link_is_refused_a_rate():
    loss = losses.GLM(X, AMOUNTS, LOG)
    with pytest.raises(ValueError, match="not linear"):
        jc.rate(loss, reg.L1(), noise.FiniteVariance(1.0))
    with pytest.raises(ValueError, match="not linear"):
        jc.deviation(loss, loss, reg.L1())


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
def test_standardized_columns(held, intercept):
    counted = np.where(WEIGHTS > 0, 0.1, 0)
    given = np.c_[np.maximum(X, 0) * [1, 1e-12, 1e9, 1, 1] + [0, 0, 0, 0, 50], counted, 0 * counted]
    options = {"intercept": intercept, "weights": WEIGHTS, "standardize": True}
    loss = losses.GLM(held(given), AMOUNTS, LOG, **options)
    center = np.average(given, 0, WEIGHTS) * intercept
    spread = np.sqrt(np.average((given - center) ** 2, 0, WEIGHTS))
    spread[-1 - intercept :] = np.inf
    params = np.linspace(0.01, 0.02, 7)
    assert_allclose(loss.coefficients(params), params / spread, rtol=1e-12, atol=0)

    eta = given @ (params / spread) + 0.5
    assert_allclose(loss(params, 0.5), np.average(eta + AMOUNTS / np.exp(eta), weights=WEIGHTS))
    assert_allclose(loss.predict(held(given), params, 0.5, X[:, 0]), np.exp(eta + X[:, 0]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: losses.GLM(X, CLASSES.argmax(1), MULTINOMIAL), "one-hot"),
        (lambda: losses.GLM(X, CLASSES[:, :2], MULTINOMIAL), r"y.sum\(axis=1\)\[\d+\] is 0"),
        (lambda: losses.GLM(X, 2 * CLASSES - 1 / 3, MULTINOMIAL), r"y\[0, 0\] is"),
        (
            lambda: losses.GLM(X, np.c_[CLASSES, np.zeros(N)], MULTINOMIAL, intercept=True),
            r"column of y\[3\] is always 0",
        ),
        (lambda: losses.GLM(X, np.r_[AMOUNTS[1:], 0], LOG), r"positive.*y\[59\] is 0"),
        (lambda: families.Gamma("inverse"), "link must be"),
        (lambda: LOG.log_partition(jnp.zeros(())), "not the natural parameter"),
        (lambda: losses.GLM(X, AMOUNTS).predict(X[:, 1:], X[0]), "X_new must have 5 columns"),
        (lambda: losses.GLM(X, AMOUNTS, intercept=True).predict(X, X[0]), "has an intercept"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
