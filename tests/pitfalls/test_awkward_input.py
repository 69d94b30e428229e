"""Input that invites a quiet wrong answer, given to the core's functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxcons as jc
from jaxcons import families, losses, populations
from jaxcons import regularizers as reg
from tests.pitfalls.kinds import REAL, SIGNS, N, Y, each
from tests.reference import regression

FRAME, LABELS = pd.DataFrame(REAL, columns=[*"abcde"]), 1 * (Y > 0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: losses.GLM(REAL, 2 * LABELS - 1, families.Bernoulli()),
        lambda: losses.GLM(REAL, LABELS + 1, families.Bernoulli()),
        lambda: losses.GLM(REAL, 2 * np.eye(2)[LABELS] - 1, families.Multinomial()),
        lambda: losses.Nonparametric(REAL, 2 * LABELS - 1, families.Bernoulli(), q=2),
        lambda: losses.ExponentialFamily(SIGNS, families.Bernoulli()),
        lambda: losses.ExponentialPCA(SIGNS, families.Bernoulli()),
        lambda: losses.Clustering(SIGNS, families.Bernoulli()),
        lambda: losses.MaxMargin(SIGNS > 0),
        lambda: losses.PACBayes(SIGNS),
        lambda: losses.GaussianPosterior(REAL, LABELS + 1),
    ],
)
def test_labels_in_another_coding_are_refused(build):
    with pytest.raises(ValueError, match="must"):
        build()


@pytest.mark.parametrize("name", ["glm", "nonparametric", "posterior", "clustering"])
def test_a_loss_refuses_new_rows_whose_columns_are_reordered(name):
    use = {
        "glm": lambda X: losses.GLM(FRAME, Y).predict(X, np.arange(5.0)),
        "nonparametric": lambda X: losses.Nonparametric(FRAME, Y, q=1).predict(X, np.eye(5, 1), 0),
        "posterior": lambda X: losses.GaussianPosterior(FRAME, LABELS).predict(X, np.arange(5.0)),
        "clustering": lambda X: losses.Clustering(FRAME, max_clusters=2).labels(np.eye(2, 5), X),
    }[name]
    with pytest.raises(ValueError, match="column 0 of X is 'e', but was 'a'"):
        use(FRAME[[*"edcba"]])


TWINS = np.c_[SIGNS[:, :4], SIGNS[:, 0]]
SEPARATED = {
    "nonparametric": lambda: losses.Nonparametric(REAL, REAL[:, 0] > 0, families.Bernoulli(), q=2),
    "family": lambda: losses.ExponentialFamily(np.c_[LABELS, np.ones(N)], families.Bernoulli()),
    "ising": lambda: losses.Ising(TWINS, "exact"),
    "pseudo": lambda: losses.Ising(TWINS, "pseudo"),
    "margin": lambda: losses.MaxMargin(SIGNS, "logistic"),
}


@each(SEPARATED, quick=["ising"])
def test_no_loss_passes_off_a_fit_to_separated_data(name):
    with pytest.warns(jc.ConvergenceWarning, match="no minimum"):
        jc.solve(SEPARATED[name](), reg.L1(), 0)


@pytest.mark.slow
def test_a_weight_per_feature_is_tuned_despite_a_duplicate_column():
    X, y = regression(50, 200)
    X = np.c_[X, X[:, 0]]
    train, other = (losses.GLM(X[i], y[i], intercept=True) for i in (slice(30), slice(30, None)))
    criterion = jc.HeldOutLoss(train, lambda weights: (reg.L1(weights), 1.0), validation=other)
    tuned = jc.tune(criterion, np.full(201, 0.1 * float(jc.lambda_max(train, reg.L1()))))
    assert all(np.isfinite(trial.value) and trial.params.min() > 0 for trial in tuned.history)
    assert tuned.value == min(trial.value for trial in tuned.history) < 0.8 * tuned.history[0].value


@each(["cv", "gradient", "theory"])
@pytest.mark.parametrize("x64", [True, False])
def test_float32_is_tuned_in_float32(name, x64):
    X, y = regression()
    rule = {"cv": jc.cross_validate, "gradient": jc.tune_alpha, "theory": jc.fit}[name]
    with jax.enable_x64(x64):
        found = rule(losses.GLM(X.astype(np.float32), y, intercept=True), reg.L1()).solution
    assert found.params.dtype == np.float32
    assert_array_equal(np.sign(found.params[:2]), [1, -1])


@each(["cv", "gradient"])
def test_tuning_never_drops_a_free_coefficient_nor_minds_its_twin(name):
    X, y = regression()
    X[:, 18:], weights = X[:, [0, 7]], np.r_[np.ones(7), 0, np.ones(11), 0]
    rule = {"cv": jc.cross_validate, "gradient": jc.tune_alpha}[name]
    found = rule(losses.GLM(X, y, intercept=True), reg.L1(weights)).solution
    params = np.asarray(found.params)
    assert_allclose(X[:, 7] @ (y - X @ params - found.intercept), 0, atol=1e-6)
    assert 1.5 < params[0] + params[18] < 2.2


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [1e3, 1e5])
def test_a_poisson_fold_that_overflows_on_an_outlier_is_survived(outlier):
    X, _ = regression()
    counts = np.random.default_rng(0).poisson(np.exp(1 + X[:, 0] / 2))
    X[0, 0] = outlier
    loss = losses.GLM(X, counts, families.Poisson(), intercept=True)
    found, tuned = jc.cross_validate(loss, reg.L1()), jc.tune_alpha(loss, reg.L1())
    assert found.solution.converged
    assert tuned.solution.converged
    # The grid's first λ leaves every fold's fit at zero.
    assert tuned.history[0].value > 1e6 * found.mean[0]
    assert tuned.value <= 1.001 * found.mean[0]
    if outlier > 1e4:
        with pytest.raises(ValueError, match="outlying row"):
            jc.tune(jc.HeldOutLoss(loss, lambda lam: (reg.L1(), lam)), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [True, False])
def test_a_sparse_fit_with_more_than_two_billion_places(x64):
    n, p = 70_000, 40_000
    X = sparse.coo_array(([2.0, 4.0], ([0, n - 1], [0, p - 1])), (n, p))
    y = np.r_[3.0, np.zeros(n - 2), 5.0]
    with jax.enable_x64(x64):
        params = np.asarray(jc.solve(losses.GLM(X, y), reg.L1(), 4 / n).params)
    assert np.flatnonzero(params).tolist() == [0, p - 1]
    assert_allclose(params[[0, -1]], [0.5, 1], 1e-4)


@pytest.mark.slow
def test_a_sweep_counts_its_trials_with_a_nan_and_averages_the_others():
    class Spoiled(populations.GLM):
        def draw(self, key, expected):
            loss, spoiled = populations.GLM.draw(self, key, expected), jax.random.uniform(key) < 0.2
            return loss.with_response(loss.y.at[0].add(jnp.where(spoiled, np.nan, 0)))

    with pytest.warns(jc.ConvergenceWarning, match="fits"):
        swept = jc.sweep(Spoiled([1.0, 0, 0]), reg.L1(), [40], [1], trials=100)
    good = swept.converged[0, 0]
    assert 5 < swept.check().unconverged == np.sum(~good) < 40
    error = swept.summary()["error"][0]
    assert swept.error[0, 0, good].min() < error < swept.error[0, 0, good].max()


@pytest.mark.parametrize("offset", [0.5, np.full(N, 0.5), np.full((N, 1), 0.5)])
@pytest.mark.slow
def test_an_offset_is_a_number_a_vector_or_a_column(offset):
    shifted = jc.solve(losses.GLM(REAL, Y - 0.5), reg.L1(), 0.1).params
    loss = losses.GLM(REAL, Y, offset=offset)
    assert_allclose(jc.solve(loss, reg.L1(), 0.1).params, shifted, atol=1e-6)
    assert_allclose(loss.predict(REAL, shifted, offset=offset), REAL @ shifted + 0.5)


def test_a_loss_below_zero_with_a_majorant_stops_where_it_does_without_the_constant():
    class Cauchy(jc.Loss):
        y: jax.Array
        constant: float

        convex = False

        def __call__(self, params, intercept=None):
            return jnp.mean(jnp.log1p((self.y - params[0]) ** 2)) / 2 + self.constant

        def start(self):
            return jnp.zeros(1)

        def majorant(self, params):
            weights = 1 / (1 + (self.y - params[0]) ** 2) / N
            return losses.GLM(jnp.ones((N, 1)), self.y)._replace(weights=weights)

    plain, lowered = (jc.solve(Cauchy(Y + 1, c), reg.L1(), 0.01).params for c in (0.0, -5.0))
    assert plain > 0.1
    assert_allclose(lowered, plain, 1e-3)


@pytest.mark.slow
def test_tuning_keeps_to_its_steps_and_refuses_what_it_would_ignore():
    criterion = jc.HeldOutLoss(losses.GLM(REAL, Y), lambda lam: (reg.L1(), lam), 3)
    with pytest.warns(jc.ConvergenceWarning, match="flat"):
        assert len(jc.tune(criterion, 1e9, steps=2).history) == 2
    with pytest.raises(ValueError, match="args is for a function"):
        jc.tune(criterion, 1.0, args=(REAL,))
    with pytest.raises(ValueError, match="steps"):
        jc.tune_alpha(losses.GLM(REAL, Y), reg.L1(), steps=-1)
