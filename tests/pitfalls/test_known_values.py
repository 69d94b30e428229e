"""Small inputs whose answers are known, at the points where a formula is easy to get wrong."""

import os
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import graphical_lasso
from sklearn.linear_model import Lasso

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from tests.catalogue import CASES
from tests.pitfalls.kinds import each
from tests.reference import regression

pytestmark = pytest.mark.slow

X, Y = regression()
WIDE, WIDE_Y = regression(50, 200)
WIDE_TOP = 2.071359


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_group_at_zero_stays_there_to_first_order(mode):
    def prox(v):
        return (reg.Group([[0, 1]]).prox(v, 1.0),) * 2

    assert not any(x.any() for x in jax.jit(mode(prox, has_aux=True))(np.zeros(2)))


@each(CASES)
def test_every_penalty_and_prox_has_finite_derivatives_at_zero_and_at_ties(name):
    regularizer, _, shape = CASES[name]

    @jax.jit
    def derivatives(v, step):
        modes = [mode(regularizer.prox, (0, 1))(v, step) for mode in (jax.jacfwd, jax.jacrev)]
        return jax.grad(regularizer)(regularizer.feasible(v)), modes

    for v in (np.zeros(shape), np.ones(shape)):
        for step in (0.1, 50.0):
            assert all(np.isfinite(x).all() for x in jax.tree.leaves(derivatives(v, step)))


def test_a_missing_entry_adds_nothing_to_a_gradient():
    # The loss is a mean over the two entries that are observed.
    def total(params, Y):
        return 2 * losses.ExponentialPCA(Y)(params)

    slopes = jax.jit(jax.grad(total, (0, 1)))
    at_zero = slopes(np.zeros((2, 2)), np.array([[1, np.nan], [np.nan, 4]]))[0]
    in_data = slopes(np.ones((2, 2)), np.array([[1, np.nan], [np.nan, 4]]))[1]
    assert_array_equal(at_zero, [[-1, 0], [0, -4]])
    assert_array_equal(in_data, -np.eye(2))


@pytest.mark.parametrize(
    ("loss", "scale"),
    [
        (lambda: losses.GLM([[1.0]], [0], families.Bernoulli()), np.ones(1)),
        (lambda: losses.GLM([[1.0]], [[0, 1]], families.Multinomial()), np.eye(1, 2)),
        (lambda: losses.ExponentialPCA([[0.0]], families.Bernoulli()), np.ones((1, 1))),
        (lambda: losses.MaxMargin([[-1.0]], "logistic"), np.ones((1, 1))),
    ],
    ids=["glm", "multinomial", "completion", "margin"],
)
def test_a_logistic_loss_has_its_slope_and_curvature_at_zero_and_far_away(loss, scale):
    built = loss()
    both = jax.value_and_grad(jax.grad(lambda score: built(score * scale)))
    found = jax.jit(jax.vmap(both))(np.array([-1000.0, 0, 1000]))
    assert_allclose(found, [[0, 0.5, 1], [0, 0.25, 0]], atol=1e-15)


def test_ridge_has_the_same_derivatives_in_every_mode():
    def ridge(lam):
        return jc.solve(losses.GLM([[1.0]], [1.0]), reg.Tikhonov(), lam / 2).params[0]

    modes = (jax.jacfwd, jax.jacrev)
    assert_allclose([jax.jit(mode(ridge))(1.0) for mode in modes], -0.25)
    assert_allclose([jax.jit(a(b(ridge)))(1.0) for a in modes for b in modes], 0.25)


def test_proxes_of_a_sparse_group_and_of_a_step():
    sparse_group = reg.L1([0, 2, 1, 1]) + reg.Group([[0, 2], [1, 3]])
    assert_allclose(jax.jit(sparse_group.prox)(np.array([3.0, 1, 5, 1]), 1.0), [2.4, 0, 3.2, 0])
    found = jax.jit(reg.TotalVariation().prox)(np.array([0.0, 0, 3, 3]), 1.0)
    assert_allclose(found, [0.5, 0.5, 2.5, 2.5])


def test_a_logistic_fit_that_is_zero_points_to_where_one_feature_enters():
    loss = losses.GLM(X, Y > 0, families.Bernoulli(), intercept=True)
    top = float(jc.lambda_max(loss, reg.L1()))
    assert_allclose(top, 0.352813, atol=1e-6)
    assert "lambda_max" in jc.solve(loss, reg.L1(), 1).message
    assert np.count_nonzero(jc.solve(loss, reg.L1(), 0.99 * top).params) == 1


def test_the_graphical_gap_covers_the_excess_after_each_step():
    S = np.cov(X.T, bias=True)

    def objective(theta):
        edges = np.abs(theta).sum() - np.trace(theta)
        return np.sum(S * theta) - np.linalg.slogdet(theta)[1] + 0.05 * edges

    least = objective(graphical_lasso(S, 0.05, tol=1e-12, enet_tol=1e-14, max_iter=1000)[1])
    for steps in range(1, 11):
        with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
            early = jc.solve(losses.GaussianGraphical(X), reg.L1(), 0.05, max_steps=steps)
        assert -1e-13 <= objective(np.asarray(early.params)) - least <= early.gap + 1e-13 < np.inf


def lasso_objective(lam):
    peer = Lasso(lam, tol=1e-13, max_iter=10**7).fit(WIDE, WIDE_Y)
    return np.mean((WIDE_Y - peer.predict(WIDE)) ** 2) / 2 + lam * np.abs(peer.coef_).sum()


@pytest.mark.parametrize("solver", ["auto", "batched"])
def test_one_hard_lane_leaves_the_easy_ones_their_answers_and_their_budgets(solver):
    loss, lams = losses.GLM(WIDE, WIDE_Y, intercept=True), WIDE_TOP * np.r_[[0.5] * 63, 1e-4]
    batch = jax.jit(
        jax.vmap(
            lambda lam, n: jc.solve(loss, reg.L1(), lam, max_steps=n, solver=solver), (0, None)
        )
    )
    fits, cut = batch(lams, 200_000), batch(lams, 200)
    constant = np.mean(WIDE_Y**2) / 2
    assert fits.converged.all()
    assert_allclose(fits.objective[:63] + constant, lasso_objective(lams[0]), 1e-9)
    assert_allclose(fits.objective[63] + constant, lasso_objective(lams[63]), 0, 1e-9)
    assert cut.status.tolist() == [jc.Status.OPTIMAL] * 63 + [jc.Status.MAX_STEPS]
    assert cut.steps.max() <= 200


def test_a_wide_fit_traces_its_loss_a_few_times():
    traces = []

    class Counted(losses.GLM):
        def evaluate(self, params):
            traces.append(params.shape)
            return losses.GLM.evaluate(self, params)

    counts = []
    for p in (200, 10_000):
        traces.clear()
        jax.eval_shape(jc.solve, Counted(*regression(100, p), intercept=True), reg.L1(), 0.1)
        counts.append(len(traces))
    assert 0 < counts[1] <= min(counts[0], 10)


def test_a_second_process_finds_every_program_in_the_compile_cache(tmp_path):
    program = """
import sys, numpy as np, jaxcons as jc
from jaxcons.estimators import Regressor
X = np.random.default_rng(int(sys.argv[1])).standard_normal((100, 10_000))
loss = jc.losses.GLM(X, X[:, 0], intercept=True)
jc.solve(loss, jc.regularizers.L1(), 0.1 * float(jc.lambda_max(loss, jc.regularizers.L1())))
Regressor(lam=0.1).fit(X, X[:, 0])
"""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def stored(seed):
        command, root = [sys.executable, "-c", program, seed], jc.__path__[0] + "/.."
        subprocess.run(command, cwd=root, env=os.environ | settings, check=True)
        return {path.name for path in tmp_path.iterdir()}

    first = stored("0")
    assert any(name.startswith("jit_solve_compiled") for name in first)
    assert stored("1") == first


def test_lanes_in_chunks_are_the_separate_fits():
    loss, lams = losses.GLM(WIDE, WIDE_Y, intercept=True), WIDE_TOP * np.r_[[0.5] * 63, 1e-4]
    fits = jax.lax.map(lambda lam: jc.solve(loss, reg.L1(), lam), lams, batch_size=8)
    easy, hard = (jc.solve(loss, reg.L1(), lam) for lam in lams[-2:])
    assert_allclose(fits.params[:63], [easy.params] * 63, atol=1e-8)
    assert_allclose(fits.objective[63], hard.objective, 0, 1e-9)


def test_an_unsorted_wide_path_reaches_each_lambda():
    lams = WIDE_TOP * np.array([0.01, 0.5, 0.001, 0.1])
    path = jc.solve_path(losses.GLM(WIDE, WIDE_Y, intercept=True), reg.L1(), lams)
    assert_allclose(path.objective + np.mean(WIDE_Y**2) / 2, [*map(lasso_objective, lams)], 0, 1e-9)


def lasso_at(lam):
    return reg.L1(), lam


def wide_criterion(**options):
    train, other = (losses.GLM(WIDE[i], WIDE_Y[i], intercept=True) for i in np.s_[:30, 30:])
    return jc.HeldOutLoss(train, lasso_at, validation=other, **options), train


def test_a_lambda_that_starts_above_lambda_max_moves_down():
    criterion, train = wide_criterion()
    top = float(jc.lambda_max(train, reg.L1()))
    tuned = jc.tune(criterion, 2 * top)
    assert tuned.history[0].gradient == 0
    assert 0 < tuned.params < top / 2
    assert tuned.value == min(trial.value for trial in tuned.history) < tuned.history[0].value / 2


def test_loose_wide_folds_give_the_slope_of_the_exact_held_out_loss():
    def exact(lam):
        peer = Lasso(lam, tol=1e-14, max_iter=10**7).fit(WIDE[:30], WIDE_Y[:30])
        return np.mean((WIDE_Y[30:] - peer.predict(WIDE[30:])) ** 2) / 2

    slope = jax.jit(lambda criterion, lam: jax.grad(criterion)(lam))
    _, train = wide_criterion()
    assert np.count_nonzero(jc.solve(train, reg.L1(), 0.003, tol=1e-2).params) > 30
    for lam in (0.003, 0.03):
        expected = (exact(1.001 * lam) - exact(0.999 * lam)) / (0.002 * lam)
        near, rough = (slope(wide_criterion(tol=tol)[0], lam) for tol in (1e-3, 1e-2))
        assert_allclose(near, expected, 0.1)
        # The held-out residuals are those of the loose fit, so only the size is right.
        assert_allclose(rough, expected, 0.5)


@pytest.mark.parametrize("x64", [True, False])
def test_each_type_of_data_gives_the_lasso_with_either_flag(x64):
    for data in (X.astype(np.float32), X, X.round().astype(int)):
        with jax.enable_x64(x64):
            params = np.asarray(
                jc.solve(losses.GLM(data, Y, intercept=True), reg.L1(), 0.15).params
            )
        assert params.dtype == (np.float64 if x64 and data.dtype != np.float32 else np.float32)
        assert_allclose(params, Lasso(0.15, tol=1e-12).fit(data.astype(float), Y).coef_, atol=1e-4)
