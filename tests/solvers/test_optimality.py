"""Fits are optimal, and gaps valid, by an independent solver."""

import itertools
import warnings

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.linear_model import Lasso, lasso_path

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from tests.reference import FAMILIES, Model, penalties, regression, responses

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def awkward_model(family, seed, n=60, p=12):
    """Correlated columns in mixed units, with large means, a duplicate and a constant.

    The numbers are exact in float32, so that both precisions solve the same problem.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    offset = 0.3 * rng.standard_normal(n)
    y = responses(family, X[:, :3] @ [0.8, -0.8, 0.4] + offset, rng)
    X = (X + rng.choice([0, 100], p)) * 10 ** rng.uniform(-3, 3, p)
    X[:, 7], X[:, 8] = X[:, 1], 0.1
    weights = rng.integers(0, 4, n)
    X, y, offset = (a.astype(np.float32).astype(float) for a in (X, y, offset))
    return Model(X, y, family, True, weights, offset)


def assert_certified(model, regularizer, penalty, lam, dtype=np.float64, **options):
    """The default fit is optimal, and at every budget the gap covers the true excess."""
    loss, (_, _, minimum) = model.loss(dtype), model.minimize(penalty, lam)
    rounding = 1e-14 * max(1, abs(minimum))
    for max_steps in (0, 1, 3, 10, 30):
        with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
            early = jc.solve(loss, regularizer, lam, max_steps=max_steps, **options)
        excess = model.objective(penalty, lam, early.params, early.intercept) - minimum
        assert excess - rounding <= float(early.gap) < np.inf
        assert early.steps <= max_steps

    solution = jc.solve(loss, regularizer, lam, **options)
    objective = model.objective(penalty, lam, solution.params, solution.intercept)
    assert solution.status == jc.Status.OPTIMAL
    assert solution.params.dtype == solution.gap.dtype == solution.objective.dtype == dtype
    assert (
        objective - minimum - rounding
        <= float(solution.gap)
        <= (1e-8 if dtype == np.float64 else 1e-3)
    )
    assert_allclose(solution.objective, objective, rtol=1e-10 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize(
    "name", ["l1", "l1, one free", "group", "group, one free", "tikhonov", "elastic net"]
)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_raw_columns_with_intercept_weights_and_offset(family, name):
    for seed, lam in enumerate([0.3, 0.03, 0.003]):
        assert_certified(awkward_model(family, seed), *penalties(12)[name], lam)


@pytest.mark.parametrize(
    ("family", "name"),
    [("gaussian", "group"), ("bernoulli", "l1, one free"), ("poisson", "elastic net")],
)
@pytest.mark.slow
class TestVariants:
    def test_float32(self, family, name):
        for seed in range(3):
            assert_certified(awkward_model(family, seed), *penalties(12)[name], 0.03, np.float32)

    def test_proximal_gradient(self, family, name):
        assert_certified(
            awkward_model(family, 0), *penalties(12)[name], 0.03, solver="proximal_gradient"
        )

    def test_large_means_without_intercept(self, family, name):
        model = awkward_model(family, 1)
        model.intercept = False
        assert_certified(model, *penalties(12)[name], 0.03)

    def test_wide(self, family, name):
        assert_certified(awkward_model(family, 2, n=40, p=300), *penalties(300)[name], 0.3)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_penalty(family):
    assert_certified(awkward_model(family, 3), *penalties(12)["l1"], 0.0)


def test_norm_that_is_not_separable():
    assert_certified(Model(*regression()), *penalties(20)["l2"], 0.3)


def test_float32_gap_survives_a_large_mean():
    X, y = (a.astype(np.float32).astype(float) for a in regression())
    y = (y + 1000).astype(np.float32).astype(float)
    assert_certified(Model(X, y), reg.L1(), cp.norm1, 0.15, np.float32)


@pytest.mark.parametrize(
    ("load", "family"),
    [
        (datasets.load_breast_cancer, "bernoulli"),
        (lambda **k: datasets.load_diabetes(scaled=False, **k), "poisson"),
    ],
)
@pytest.mark.slow
def test_real_raw_data(load, family):
    X, y = load(return_X_y=True)
    model = Model(X, y.astype(float), family)
    solution = jc.solve(model.loss(), reg.L1(), 0.01)
    params, intercept, _ = model.minimize(cp.norm1, 0.01)
    assert_allclose(X @ solution.params + solution.intercept, X @ params + intercept, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outlier", [1e3, 1e5, 1e7, 1e8])
@pytest.mark.slow
def test_a_missing_value_code_hides_nothing_from_the_gap(dtype, outlier):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 1)).astype(np.float32).astype(float)
    y = responses("bernoulli", X[:, 0], rng)
    # The outlier is on the right side, so at the optimum it adds nothing to the loss.
    params, intercept, _ = Model(X[1:], y[1:], "bernoulli").minimize(cp.norm1, 0.01 * 200 / 199)
    X[0], y[0] = outlier, 1
    solution = jc.solve(Model(X, y, "bernoulli").loss(dtype), reg.L1(), 0.01)
    assert_allclose([solution.params[0], solution.intercept], [params[0], intercept], atol=1e-3)


def test_near_collinearity_in_float32_hides_nothing_from_the_gap():
    a, z, e = np.random.default_rng(0).standard_normal((3, 200_000))
    X, y = np.c_[a, a + 1e-5 * z].astype(np.float32), z + e
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        solution = jc.solve(losses.GLM(X, y), reg.L1(), 0)
    X = X.astype(float)
    losses_at = [
        np.mean((X @ np.asarray(t, float) - y) ** 2) / 2
        for t in (solution.params, np.linalg.lstsq(X, y)[0])
    ]
    assert losses_at[0] - losses_at[1] <= solution.gap


@pytest.mark.slow
def test_wide_poisson_with_unpenalized_columns():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((40, 300))
        model = Model(X, responses("poisson", 1 + 0.3 * X[:, :8].sum(axis=1), rng), "poisson")
        weights = np.r_[np.zeros(5), np.ones(295)]
        assert_certified(model, reg.L1(weights), lambda t: cp.norm1(t[5:]), 0.003)


def test_float32_gap_far_from_the_optimum_with_cancelling_terms():
    # Wide and unpenalized, so that the minimum is that of a perfect fit and the gap is tight.
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = (1000 + rng.standard_normal((5, 12))).astype(np.float32).astype(float)
        model = Model(X, rng.integers(1, 50, 5) * 1.0, "poisson", intercept=False)
        start = rng.standard_normal(12)
        with pytest.warns(jc.ConvergenceWarning):
            early = jc.solve(
                model.loss(np.float32), reg.L1(), 0, init=start - start.mean(), max_steps=0
            )
        minimum = np.mean(model.y - model.y * np.log(model.y))
        assert model.objective(cp.norm1, 0, early.params, 0) - minimum <= float(early.gap)


def test_lasso_known_values():
    loss = losses.GLM(*regression(), intercept=True)
    top = jc.lambda_max(loss, reg.L1())
    solution = jc.solve(loss, reg.L1(), 0.1 * top)
    assert_allclose(top, 1.528853, atol=1e-6)
    assert np.flatnonzero(solution.params).tolist() == [0, 1, 2, 9]
    assert_allclose(
        [*solution.params[:3], solution.intercept],
        [1.589945, -0.840504, 0.230999, -0.080865],
        atol=1e-6,
    )


@pytest.mark.parametrize("shape", [(50, 20), (30, 300)])
def test_ridge_closed_form(shape):
    X, y = regression(*shape)
    exact = np.linalg.solve(X.T @ X / len(y) + 0.02 * np.eye(shape[1]), X.T @ y / len(y))
    assert_allclose(jc.solve(losses.GLM(X, y), reg.Tikhonov(), 0.01).params, exact, atol=1e-8)


@pytest.mark.slow
def test_polynomial_least_squares():
    x = np.linspace(0, 1, 50)
    X, y = x[:, None] ** np.arange(1, 8), np.sin(7 * x)
    exact = np.linalg.lstsq(np.c_[X, np.ones(50)], y)[0]
    assert_allclose(
        jc.solve(losses.GLM(X, y, intercept=True), reg.L1(), 0).params, exact[:-1], rtol=1e-5
    )


def test_interpolation_does_not_drift_along_the_null_space():
    X, y = regression(12, 40)
    X = 0.003 * X + np.linspace(-1, 1, 12)[:, None]
    solution = jc.solve(losses.GLM(X, y, intercept=True), reg.L1(), 0)
    least_norm = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    assert_allclose(solution.params, least_norm, atol=0.05 * np.abs(least_norm).max())


def test_support_larger_than_any_working_set():
    X, y = regression(20, 600)
    solution = jc.solve(losses.GLM(X, y), reg.ElasticNet(1e4), 1e-3)
    params, _, _ = Model(X, y, intercept=False).minimize(
        lambda t: cp.norm1(t) + 1e4 * cp.sum_squares(t), 1e-3
    )
    assert np.count_nonzero(solution.params) > 500
    assert_allclose(solution.params, params, atol=1e-6)


@pytest.mark.slow
def test_group_larger_than_the_smallest_working_set():
    X, y = regression(40, 600)
    groups = [range(200), *np.array_split(np.arange(200, 600), 40)]
    assert_certified(
        Model(X, y), reg.Group(groups), lambda t: sum(cp.norm2(t[list(g)]) for g in groups), 0.2
    )


def test_path_keeps_the_given_order():
    X, y = regression(50, 300)
    lams = 2 * np.array([0.01, 0.5, 0.001, 2, 0.1])
    path = jc.solve_path(losses.GLM(X, y), reg.L1(), lams)
    expected = lasso_path(X, y, alphas=np.sort(lams)[::-1], tol=1e-14, max_iter=10**6)[1].T
    assert_allclose(path.params[np.argsort(-lams)], expected, atol=1e-6)
    assert_allclose(path.lam, lams)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_and_order_do_not_matter(unit):
    X, y = regression()
    expected = Lasso(0.15, tol=1e-14).fit(X, y).coef_
    in_y = jc.solve(losses.GLM(X[:, ::-1], unit * (y + 100), intercept=True), reg.L1(), 0.15 * unit)
    in_x = jc.solve(losses.GLM(X * unit, y, intercept=True), reg.L1(), 0.15 * unit)
    assert_allclose(in_y.params[::-1] / unit, expected, atol=1e-8)
    assert_allclose(in_x.params * unit, expected, atol=1e-8)


@pytest.mark.parametrize("lam", [0.0, 0.1])
def test_constant_columns_get_zero(lam):
    X, y = regression()
    X[:, -2:], X[:, 0] = [0, 0.1], X[:, 0] * 1e-12
    solution = jc.solve(losses.GLM(X, y, intercept=True), reg.L1(np.r_[1e-12, np.ones(19)]), lam)
    assert not solution.params[-2:].any()
    assert solution.params[0] * 1e-12 > 1


def test_constant_response():
    solution = jc.solve(losses.GLM(regression()[0], np.full(50, 0.1), intercept=True), reg.L1(), 0)
    assert_allclose([*solution.params, solution.intercept], [0] * 20 + [0.1], atol=1e-15)


@pytest.mark.slow
def test_rate_model_by_offset_and_by_weights():
    x, counts, exposure = (
        np.array([[0.0], [0], [1], [1]]),
        np.array([1, 3, 8, 4]),
        np.array([1, 1, 2, 1]),
    )
    for y, options in [
        (counts, {"offset": np.log(exposure)}),
        (counts / exposure, {"weights": exposure}),
    ]:
        solution = jc.solve(
            losses.GLM(x, y, families.Poisson(), intercept=True, **options), reg.L1(), 0
        )
        assert_allclose([solution.params[0], solution.intercept], np.log(2), atol=1e-9)


def test_poisson_with_huge_counts_and_a_large_feature():
    X, y = regression()
    model = Model(X * 1000, np.round(1e6 * np.exp(y)), "poisson", intercept=False)
    solution = jc.solve(model.loss(), reg.L1(), 1e6)
    gradient = model.X.T @ (np.exp(model.X @ solution.params) - model.y) / 50
    support = np.asarray(solution.params != 0)
    assert_allclose(gradient[support], -1e6 * np.sign(solution.params[support]), rtol=1e-6)
    assert (np.abs(gradient[~support]) <= 1e6).all()


@pytest.mark.parametrize("name", ["l1", "l1, one free", "group, one free", "elastic net"])
@pytest.mark.slow
def test_lambda_max_is_where_the_first_coefficient_enters(name):
    loss, (regularizer, _) = awkward_model("bernoulli", 0).loss(), penalties(12)[name]
    free = regularizer.free(loss.start())
    penalized = slice(None) if free is None else ~free
    top = jc.lambda_max(loss, regularizer)
    assert not jc.solve(loss, regularizer, top * (1 + 1e-8)).params[penalized].any()
    assert jc.solve(loss, regularizer, top * (1 - 1e-4)).params[penalized].any()


def test_lambda_max_of_ridge_is_infinite():
    assert jc.lambda_max(losses.GLM(*regression()), reg.Tikhonov()) == np.inf


@pytest.mark.parametrize("family", [families.Bernoulli(), families.Poisson()], ids=repr)
def test_the_quick_bound_on_the_losses_term_is_above_it_and_near(family):
    eta = np.linspace(-12, 6, 37)[:, None]

    def terms(eta, y, shrink):
        loss = losses.GLM(jnp.ones((1, 1)), y[None], family)
        point, duality = loss.evaluate(eta), loss.duality()
        dual = duality.quick_dual_point(point)
        exact = family.fenchel_young(eta, y, shrink * dual.residual)[0]
        return duality.fenchel_young(point, dual, shrink), exact

    each = jax.jit(jax.vmap(terms, (0, None, None)))
    for y, shrink in itertools.product([0.0, 0.3, 1.0], [0.5, 0.9, 0.999, 1 - 1e-7]):
        bound, exact = each(eta, jnp.array(y), shrink)
        assert np.all(bound >= exact - 1e-15)
        assert bound.sum() <= 10 * exact.sum() + 1e-12
