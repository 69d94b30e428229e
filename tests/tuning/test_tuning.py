"""Cross-validation against scikit-learn, and the tuners against grids."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, LassoCV, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, StratifiedKFold

import jaxcons as jc
from jaxcons import families, losses, noise
from jaxcons import regularizers as reg
from jaxcons.losses.moments import with_same_moments
from jaxcons.tuning.folds import Folds

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 80))
Y = 100 + X[:, :4] @ [2, -1, 0.5, 0.3] + rng.standard_normal(60)
LOSS, LASSO, KNOWN = losses.GLM(X, Y, intercept=True), reg.L1(), noise.SubGaussian(1)
SPLITTER = KFold(5, shuffle=True, random_state=0)
PEER = LassoCV(alphas=np.geomspace(2, 0.02, 100), cv=SPLITTER, tol=1e-10, max_iter=10**5).fit(X, Y)


def test_cross_validation_matches_scikit_learn():
    found = jc.cross_validate(LOSS, LASSO, PEER.alphas_[::-1], tol=1e-9, rule="1se")
    assert_allclose(2 * found.losses.T, PEER.mse_path_, rtol=1e-4)
    mean, error = PEER.mse_path_.mean(axis=1), PEER.mse_path_.std(axis=1, ddof=1) / 5**0.5
    assert found.lam_min == PEER.alpha_
    assert found.lam == PEER.alphas_[mean <= mean.min() + error[mean.argmin()]].max() > PEER.alpha_
    assert_allclose(found.solution.params, Lasso(found.lam, tol=1e-12).fit(X, Y).coef_, atol=1e-6)
    assert len(found.plot().lines) == 3


def held_out_at(alpha):
    errors = []
    for train, test in SPLITTER.split(X):
        eps = jc.rate(losses.GLM(X[train], Y[train], intercept=True), LASSO, KNOWN)
        fit = Lasso(alpha * float(eps), tol=1e-10).fit(X[train], Y[train])
        errors.append(np.mean((Y[test] - fit.predict(X[test])) ** 2) / 2)
    return np.mean(errors)


@pytest.mark.slow
def test_alpha_is_tuned_with_each_folds_own_rate():
    tuned = jc.tune_alpha(LOSS, LASSO, noise=KNOWN)
    assert_allclose(tuned.value, held_out_at(tuned.alpha), rtol=1e-3)
    assert tuned.value == min(trial.value for trial in tuned.history)
    assert tuned.value < 1.005 * min(map(held_out_at, np.geomspace(0.1, 2, 30)))
    assert len(tuned.history) < 16
    assert_allclose(tuned.lam, tuned.alpha * jc.rate(LOSS, LASSO, KNOWN))
    assert_allclose(tuned.solution.params, Lasso(tuned.lam, tol=1e-12).fit(X, Y).coef_, atol=1e-6)
    assert not tuned.at_bound
    assert not tuned.keeps_theorem
    assert tuned.plot().get_xscale() == "log"

    bounded = jc.tune_alpha(LOSS, LASSO, SPLITTER, noise=KNOWN, min_alpha=1)
    assert (bounded.alpha, bounded.at_bound, bounded.keeps_theorem) == (1, True, True)
    with_adam = jc.tune_alpha(LOSS, LASSO, noise=KNOWN, optimizer=optax.adam(0.1), steps=20)
    assert_allclose(with_adam.value, tuned.value, rtol=5e-3)


def test_folds_keep_no_copy_of_the_design_between_trials():
    design = np.random.default_rng(1).standard_normal((400, 300))
    loss = losses.GLM(design, design[:, 0] > 0, families.Bernoulli(), intercept=True)
    kept = jax.eval_shape(jc.HeldOutLoss(loss, per_feature).cold)
    assert max(leaf.size for leaf in jax.tree.leaves(kept)) <= 5 * 400


def within(bound):
    return reg.Box(-bound, bound), 1.0


@pytest.mark.slow
def test_a_warm_start_is_moved_inside_a_constraint_that_has_tightened():
    criterion = jc.HeldOutLoss(losses.GLM(X[:, :4], Y, intercept=True), within, tol=1e-9)
    warm = jax.jit(jc.HeldOutLoss.warm)
    value, fits = warm(criterion, 0.4, warm(criterion, 5.0, criterion.cold())[1])
    assert np.abs(fits.params).max() == 0.4
    assert_allclose(value, criterion(0.4), rtol=1e-7)


def per_feature(params):
    return reg.L1(params["weights"]), params["lam"]


@pytest.mark.slow
def test_a_weight_per_feature_with_a_duplicate_column_and_a_start_above_lambda_max():
    design = np.c_[X, X[:, 0]]
    train = losses.GLM(design[:35], Y[:35], intercept=True, standardize=True)
    other = losses.GLM(design[35:], Y[35:], intercept=True, standardize=True)
    start = {"lam": 2 * jc.lambda_max(train, LASSO), "weights": np.ones(81)}
    tuned = jc.tune(jc.HeldOutLoss(train, per_feature, validation=other), start, steps=20)
    first, second = tuned.history[:2]
    assert not np.any(first.gradient["weights"])
    assert second.params["lam"] < first.params["lam"]
    assert all(np.isfinite(t.gradient["weights"]).all() for t in tuned.history)
    assert tuned.params["weights"].min() > 0
    fitted = train.predict(design[35:], tuned.solution.params, tuned.solution.intercept)
    assert_allclose(tuned.value, np.mean((Y[35:] - fitted) ** 2) / 2, rtol=1e-2)
    assert tuned.value < 0.8 * min(t.value for t in tuned.history[:2])
    assert len(tuned.plot().lines) == 2


def bowl(params, center):
    # It is NaN to the right of 5, as an invalid regularizer would be.
    return (params[0] - center) ** 2 + 0 * jax.numpy.sqrt(5 - params[0]) + params[1]


def test_a_function_with_bounds_and_an_invalid_region():
    tuned = jc.tune(bowl, (3.0, 4.0), args=(4.8,), bounds=((0, 0.5), np.inf), tol=1e-3)
    assert_allclose(tuned.params, (4.8, 0.5), rtol=5e-3)
    assert tuned.at_bound == (False, True)
    assert tuned.converged
    assert np.inf in [trial.value for trial in tuned.history]


def test_a_flat_objective_says_that_it_is_stuck():
    with pytest.warns(jc.ConvergenceWarning, match="stuck"):
        assert not jc.tune(jax.numpy.sign, 1.0).converged


def test_folds_are_stratified_shuffled_and_skip_samples_with_no_weight():
    labels, weights = np.arange(60) < 10, np.arange(60) < 50
    loss = losses.GLM(X, labels, families.Bernoulli(), weights=weights)
    test = np.asarray(Folds.of(loss, 5, None, None, 0).test)
    assert_allclose([test @ labels, test.sum(axis=1)], [[2] * 5, [10] * 5])
    assert_allclose(test.sum(axis=0), weights)
    assert not np.array_equal(test, Folds.of(loss, 5, None, None, 1).test)
    for folds in (3, GroupKFold(3)):
        test = np.asarray(Folds.of(LOSS, folds, None, np.arange(60) // 10, 0).test)
        assert not np.ptp(test.reshape(3, 6, 10), axis=2).any()


SPINS, GAPS = np.sign(X[:, :3] + X[:, 3:4]), np.where(X[:6, 10:20] > 0.5, np.nan, X[:6, :10])


def hide(matrix, chosen):
    observed, kept = np.flatnonzero(matrix == matrix), np.full(matrix.size, np.nan)
    kept[observed[chosen]] = matrix.ravel()[observed[chosen]]
    return kept.reshape(matrix.shape)


#: Each loss, from the samples that are chosen.
BUILDERS = {
    "bases": lambda i: losses.Nonparametric(X[i, :2], Y[i], q=2, domain=(-5, 5)),
    "family": lambda i: losses.ExponentialFamily(X[i, :3] > 0, families.Bernoulli()),
    "graph": lambda i: losses.GaussianGraphical(X[i, :3], assume_centered=True),
    "ising": lambda i: losses.Ising(SPINS[i], "pseudo"),
    "clusters": lambda i: losses.Clustering(X[i, :2], max_clusters=2),
    "risks": lambda i: losses.PACBayes(X[i, :3] > 0),
    "posterior": lambda i: losses.GaussianPosterior(X[i, :3], SPINS[i, 0]),
    "completion": lambda i: losses.ExponentialPCA(hide(GAPS, i)),
    "margin": lambda i: losses.MaxMargin(hide(np.sign(GAPS), i)),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_a_fold_is_the_loss_of_its_samples(name):
    train, test = np.arange(20), np.arange(20, 30)
    loss, fitted, held_out = map(BUILDERS[name], (slice(None), train, test))
    params = loss.start() + 0.1 * np.cos(np.arange(loss.start().size)).reshape(loss.params_shape)
    fit = jc.Solution((params + params.T) / 2 if name == "graph" else params, 0.0, *[None] * 6)

    @jax.jit
    def values(folds, fitted, held_out):
        ours = folds.map(lambda loss, score: (loss(fit.params, 0.0), score(fit)))
        return ours, (fitted(fit.params, 0.0), held_out.score(fit.params, 0.0))

    ours, theirs = values(Folds.of(loss, [(train, test)], None, None, 0), fitted, held_out)
    assert_allclose(np.ravel(ours), theirs)


@pytest.mark.slow
def test_a_matrix_with_no_rate_is_tuned_on_held_out_entries():
    signal = np.outer(X[0, :20], X[1, :15])
    noisy = np.where(X[20:40, :15] > 1, np.nan, signal + 0.5 * X[40:, :15])
    tuned = jc.tune_alpha(
        losses.ExponentialPCA(noisy, families.Gaussian(), intercept="rows"), reg.Trace(), 3
    )
    assert tuned.eps is None
    assert tuned.value < 0.6 * tuned.history[0].value
    assert 1 <= np.linalg.matrix_rank(tuned.solution.params, 1e-8) < 12


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jc.cross_validate(LOSS, LASSO, rule="best"), "rule must"),
        (lambda: jc.cross_validate(LOSS, LASSO, [-1.0]), "lams must"),
        (lambda: jc.cross_validate(LOSS, LASSO, folds=100), "n_splits"),
        (lambda: jc.cross_validate(LOSS, LASSO, folds=iter([])), "no split"),
        (lambda: jc.cross_validate(LOSS, LASSO, folds=next(SPLITTER.split(X))), "list of pairs"),
        (lambda: jc.cross_validate(LOSS, LASSO, folds=StratifiedKFold(5)), "may need classes"),
        (lambda: jc.cross_validate(losses.Custom(jax.numpy.sum, [1.0]), LASSO), "validation="),
        (lambda: jc.tune_alpha(LOSS, LASSO, validation=losses.GLM(X, Y)), "an intercept"),
        (lambda: jc.tune_alpha(LOSS, reg.TotalVariation(), min_alpha=1), "no scale"),
        (lambda: jc.tune(bowl, (1.0, -1.0), args=(1.0,)), "params must be finite and positive"),
        (lambda: jc.tune(bowl, (6.0, 1.0), args=(1.0,)), "not finite at the start"),
        (lambda: jc.tune(jc.HeldOutLoss(LOSS, reg.L1), 1.0), "penalty must"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_fold_with_one_class_is_named():
    loss = losses.GLM(X, np.arange(60) < 10, families.Bernoulli(), intercept=True)
    with pytest.raises(ValueError, match="in fold 0, y must take more than one value"):
        Folds.of(loss, KFold(5), None, None, 0).report(np.array([jc.Status.INVALID_INPUT]), LASSO)


def parabola(x):
    return (x - 3) ** 2


@pytest.mark.parametrize(
    "optimizer",
    [optax.adam(0.04), optax.adam(optax.linear_schedule(0, 0.2, 5)), optax.polyak_sgd()],
    ids=["short steps", "warm-up", "asks for the value"],
)
def test_an_optimizer_is_not_stopped_before_it_has_started(optimizer):
    assert_allclose(jc.tune(parabola, 1.0, optimizer, steps=100).params, 3, rtol=0.02)


def test_steps_that_are_too_short_to_arrive_have_not_converged():
    assert not jc.tune(parabola, 1.0, optax.adam(1e-4), steps=5).converged
    assert jc.tune(parabola, 1.0, optax.sgd(0.05)).converged
    assert jc.tune(parabola, 1.0, optax.sgd(0.05), bounds=(0, 1)).converged


def test_no_number_of_folds_is_five_that_are_shuffled():
    assert_allclose(*(Folds.of(LOSS, folds, None, None, 0).test for folds in (None, 5)))


def test_folds_that_cannot_fit_are_refused_at_once():
    tall = losses.GLM(np.ones((10**6, 1)), np.ones(10**6))
    with pytest.raises(MemoryError, match="fewer folds"):
        jc.cross_validate(tall, LASSO, folds=LeaveOneOut())


def test_validation_must_be_of_the_same_model():
    def check(loss, validation):
        Folds.of(loss, 5, validation, None, 0)

    with pytest.raises(ValueError, match="same family"):
        check(losses.GLM(X, Y), losses.GLM(X, Y, families.Poisson()))
    with pytest.raises(ValueError, match="same q and domain"):
        check(*(losses.Nonparametric(X[i, :2], Y[i], q=2) for i in np.s_[:30, 30:]))


@pytest.mark.slow
def test_a_column_that_is_constant_in_a_standardized_validation_still_counts():
    held = np.where(np.arange(80) == 0, 3, X)
    validation = losses.GLM(held, Y, intercept=True, standardize=True)
    found = jc.cross_validate(LOSS, LASSO, [0.1], validation=validation, tol=1e-10)
    fit = jc.solve(LOSS, LASSO, 0.1)
    assert fit.params[0] != 0
    errors = held @ LOSS.coefficients(fit.params) + fit.intercept - Y
    np.testing.assert_allclose(found.losses.item(), np.mean(errors**2) / 2, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "share", "strength"), [(107, 0.3, 10), (109, 0.1, 100)])
def test_a_strong_signal_is_tuned_to_a_hundredth_of_the_loss_that_is_left(seed, share, strength):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (200, 60))
    X[:, 1:] += 0.7 * X[:, :-1]
    signal = X @ (rng.normal(size=60) * (rng.random(60) < share))
    y = strength * signal / signal.std() + rng.normal(size=200)
    folds = KFold(5, shuffle=True, random_state=0)
    tuned = jc.tune_alpha(losses.GLM(X, y, intercept=True), reg.L1(), folds, progress=False)
    peer = LassoCV(
        alphas=tuned.lam * np.geomspace(8, 1 / 8, 61), cv=folds, tol=1e-9, max_iter=10**5
    )
    errors = peer.fit(X, y).mse_path_.mean(axis=1)
    assert errors[30] < 1.01 * errors.min()


def least_on_a_grid(model, X, y, lams):
    """scikit-learn's least held-out loss."""
    search = GridSearchCV(model, {"alpha": lams}, scoring="neg_mean_squared_error", cv=SPLITTER)
    return -search.fit(X, y).best_score_ / 2


@pytest.mark.slow
@pytest.mark.parametrize(("column", "unit"), [(-1, 1e3), (0, 1e4), (0, 1e-4)])
@pytest.mark.parametrize(
    ("penalty", "model"), [(LASSO, Lasso(tol=1e-8, max_iter=10**5)), (reg.Tikhonov(), Ridge())]
)
def test_a_column_in_other_units_does_not_end_the_search(column, unit, penalty, model):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((120, 40))
    y = X[:, :3] @ [3, -2, 1] + rng.standard_normal(120)
    X[:, column] *= unit
    tuned = jc.tune_alpha(losses.GLM(X, y, intercept=True), penalty, SPLITTER)
    assert tuned.value < 1.01 * least_on_a_grid(model, X, y, np.geomspace(1e-9, 1e3, 49))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 7, 22, 27])
def test_a_weak_signal_is_found_just_below_lambda_max(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((120, 40))
    y = 0.35 * X[:, 0] + rng.standard_normal(120)
    tuned = jc.tune_alpha(losses.GLM(X, y, intercept=True), LASSO, SPLITTER)
    assert tuned.value < 1.01 * least_on_a_grid(Lasso(), X, y, np.geomspace(0.03, 1, 30))


def test_a_hyperparameter_on_its_way_to_zero_does_not_use_up_the_steps():
    tuned = jc.tune(lambda x: 1 + x, 1.0, bounds=(None, 2))
    assert tuned.converged
    assert 1e-8 < tuned.params < 1e-4


@pytest.mark.parametrize(("intercept", "tasks"), [(True, ()), (False, (2,))])
@pytest.mark.slow
def test_tall_least_squares_is_validated_on_a_few_rows_with_the_same_losses(intercept, tasks):
    rng, n = np.random.default_rng(0), 6000
    X = rng.lognormal(size=(n, 4)) * [1, 1e3, 1e-3, 1]
    X = np.c_[X, X[:, 0], np.full(n, 7.0)]
    y = X[:, :2] @ rng.random((2, *tasks)) + rng.standard_normal((n, *tasks))
    weights, rows = rng.random(n) * (rng.random(n) < 0.9), np.arange(n)
    splits = [(rows[:2000], rows[2000:3000]), (np.r_[rows[:4000], rows[:500]], rows[4000:5000])]
    loss = losses.GLM(X, y, intercept=intercept, weights=weights)
    assert len(Folds.of(loss, splits, None, None, 0).summarized().loss.y) < 100

    found = jc.cross_validate(loss, reg.Tikhonov(), [0.01], splits, tol=1e-10)
    for (train, test), ours in zip(splits, found.losses[:, 0], strict=True):
        peer = Ridge(0.02 * weights[train].sum(), fit_intercept=intercept, solver="svd")
        errors = peer.fit(X[train], y[train], weights[train]).predict(X[test]) - y[test]
        assert_allclose(ours, np.average(errors**2, 0, weights[test]).sum() / 2, rtol=1e-6)


def test_a_summary_keeps_what_nearly_collinear_columns_leave_unexplained():
    rng = np.random.default_rng(0)
    x, apart, errors = rng.standard_normal((3, 500))
    rows = np.c_[x, x + 1e-8 * apart, x + errors]
    whole, summary = (
        np.linalg.lstsq(part[:, :2], part[:, 2])[1] / len(part)
        for part in (rows, with_same_moments(rows, np.ones(500)))
    )
    assert_allclose(summary, whole, rtol=1e-6)
