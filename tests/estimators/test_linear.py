"""`Regressor` and `Classifier`. Most tests share one shape, and so one compiled program."""

import pickle
import subprocess
import sys
from datetime import date

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from jaxcons.estimators import Classifier, Regressor

rng = np.random.default_rng(0)
Z = rng.standard_normal((50, 20))
Y = Z[:, :3] @ [2, -1, 0.5] + 0.5 * rng.standard_normal(50)
X = 100 + Z * np.geomspace(1e-3, 1e3, 20)
NAMES = [f"c{j}" for j in range(20)]
FRAME = pd.DataFrame(X, columns=NAMES)
EXACT = {"tol": 1e-13, "max_iter": 100_000}


def standardized(model, X, y, weights=None):
    """The coefficients and the intercept, in the units of X, of a fit to standardized columns."""
    scaler = StandardScaler().fit(X, sample_weight=weights)
    model.fit(scaler.transform(X), y, **({} if weights is None else {"sample_weight": weights}))
    coef = model.coef_ / scaler.scale_
    return coef, model.intercept_ - coef @ scaler.mean_


def assert_fit(model, coef, intercept, rtol=1e-6):
    assert_allclose(model.coef_, coef, rtol)
    assert_allclose(model.intercept_, intercept, rtol)


@pytest.mark.parametrize("weights", [None, np.arange(50) % 4])
def test_it_is_the_lasso_on_standardized_columns_in_float64(weights):
    with jax.enable_x64(False):
        model = Regressor(lam=0.1).fit(X, Y, weights)
        predicted = model.predict(X)
        assert not jax.config.jax_enable_x64
    assert_fit(model, *standardized(linear_model.Lasso(0.1, **EXACT), X, Y, weights))
    assert_allclose(predicted, X @ model.coef_ + model.intercept_, 1e-12)
    assert type(predicted) is type(model.solution_.params) is np.ndarray


@pytest.mark.parametrize("groups", [None, np.arange(50) // 5])
def test_the_default_is_lasso_cv(groups):
    model = Regressor(tol=1e-10).fit(X, Y, groups=groups)
    kind = KFold if groups is None else GroupKFold
    folds = list(kind(5, shuffle=True, random_state=0).split(X, groups=groups))
    peer = linear_model.LassoCV(alphas=model.cv_.lams, cv=folds, **EXACT)
    assert_fit(model, *standardized(peer, X, Y))
    assert_allclose(model.cv_.losses, peer.mse_path_.T / 2, 1e-5)
    assert clone(model).set_params(cv=folds).fit(X, Y).lam_ == model.lam_ == peer.alpha_
    assert not hasattr(model.set_params(lam=0.1).fit(X, Y), "cv_")


def test_folds_may_be_masks_or_count_from_the_end_or_be_none():
    def held_out(cv):
        return Regressor(cv=cv).fit(X, Y).cv_.losses

    rows = np.arange(50)
    pairs = [(rows[rows % 5 != k], rows[rows % 5 == k]) for k in range(5)]
    expected = held_out(pairs)
    assert_array_equal(held_out([(rows % 5 != k, rows % 5 == k) for k in range(5)]), expected)
    assert_array_equal(held_out([(train - 50, test - 50) for train, test in pairs]), expected)
    assert_array_equal(held_out(None), held_out(5))


@pytest.mark.slow
def test_a_search_scores_with_the_offset_or_warns():
    offset, model = 10 * Z[:, 5], Regressor(lam=0.1)
    plain, search = GridSearchCV(model, {}).fit(X, Y), GridSearchCV(model, {}, error_score="raise")
    with pytest.warns(UserWarning, match="this score has none"):
        search.fit(X, Y + offset, offset=offset)
    assert search.best_score_ < 0.5
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(offset=True)
        assert search.fit(X, Y + offset, offset=offset).best_score_ > plain.best_score_ > 0.8
    labels = offset > 0
    with pytest.warns(UserWarning, match="every coefficient is zero"):
        classifier = Classifier(lam=1).fit(X, labels, offset=offset / 3)
    assert classifier.score(X, labels, offset=1e3 * offset) == 1


def test_a_seed_may_be_a_random_state():
    first, again, other = (
        Regressor(random_state=np.random.RandomState(seed)).fit(X, Y).cv_.mean for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_other_data_and_settings_compile_nothing(caplog):
    Regressor(lam=0.1).fit(X, Y)
    with jax.log_compiles():
        for n, lam in [(45, 1), (40, np.float32(0.2))]:
            Regressor(reg.L1(), lam=lam).fit(FRAME[:n], Y[:n])
    assert "Compiling" not in caplog.text


def test_input_as_people_hold_it():
    whole = np.c_[(10 * Z[:, 1:]).round(), Z[:, 0] > 0]
    expected = Regressor(lam=0.1).fit(whole, Y).coef_
    nullable = pd.DataFrame(whole, columns=NAMES).astype("Int64").astype({"c19": "boolean"})
    typed = pl.DataFrame(whole, schema=NAMES).cast(pl.Int32).cast({"c19": pl.Boolean})
    for given, y in [
        (whole.tolist(), Y.tolist()),
        (whole.astype(np.int8), Y[:, None]),
        (nullable, pd.DataFrame({"y": Y}, dtype="Float64")),
        (typed, pl.Series(Y)),
    ]:
        model = Regressor(lam=0.1).fit(given, y)
        assert_allclose(model.coef_, expected)
        assert model.predict(given).shape == (50,)
    assert list(model.feature_names_in_) == NAMES


def test_constant_columns_get_zero_and_tiny_ones_count():
    odd = np.c_[1e-12 * Z[:, :1], Z[:, 1:18], np.zeros(50), np.full(50, 0.1)]
    coef, _ = standardized(linear_model.Lasso(0.1, **EXACT), Z[:, :18], Y)
    assert_allclose(Regressor(lam=0.1).fit(odd, Y).coef_, [1e12 * coef[0], *coef[1:], 0, 0], 1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_errors_name_the_column(frame):
    columns = dict(zip(NAMES, X.T.tolist(), strict=True))
    model = Regressor(lam=0.1).fit(frame(columns), Y)
    with pytest.raises(ValueError, match="column 0 of X is 'c19', but was 'c0'"):
        model.predict(frame(dict(reversed(columns.items()))))
    for values, message in [
        (["a"] * 50, "column 'c7' of X is not numeric"),
        ([1.0] * 49 + [None], "column 'c7' of X has NaN.* in row 49"),
        ([np.inf] * 50, "column 'c7' of X has an infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            Regressor().fit(frame(columns | {"c7": values}), Y)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (Regressor(), {"X": sparse.csr_array(np.where(X[3, 5] == X, np.nan, X))}, "column 5 .* 3"),
        (Regressor(), {"X": np.ma.masked_equal(X, X[3, 5])}, "column 5 .* row 3"),
        (Regressor(), {"X": FRAME.assign(c4=pd.Timestamp(0))}, "column 'c4' of X is not numeric"),
        (Regressor(), {"X": pl.DataFrame({"a": Y, "b": [date.min] * 50})}, "'b' of X is not num"),
        (Regressor(), {"X": np.full((50, 1), "NaT", "M8[D]")}, "real numbers, not datetime"),
        (Regressor(), {"X": FRAME.assign(c4=pd.Categorical([*"ab"] * 25))}, "'c4' of X is not num"),
        (Regressor(), {"X": FRAME.assign(c4="90210")}, "column 'c4' of X is not numeric"),
        (Regressor(), {"y": np.full(50, "NaT", "m8[D]")}, "y must hold real numbers"),
        (Regressor(), {"y": 1e-160 * Y}, "its squares vanish"),
        (Classifier(), {"y": [None, *"ab" * 24, "a"]}, "y has a missing label"),
        (Regressor(), {"y": np.ma.masked_greater(Y, 1)}, "y has masked entries"),
        (Regressor(), {"sample_weight": Y}, "sample_weight must be finite and non-negative"),
        (Regressor(), {"sample_weight": np.ma.masked_less(Y, 0)}, "sample_weight has masked"),
        (Regressor(cv=[(range(30), range(30, 60))]), {}, "among the 50 samples"),
        (Regressor(), {"offset": Y[1:]}, "offset must have a row per row"),
        (Regressor(lam="aic"), {}, "lam must be a number or one of"),
        (Regressor(lam=-1), {}, "must be finite and non-negative"),
        (Regressor("l1"), {}, "regularizer must be an instance"),
        (Regressor(family="poisson"), {}, "family must be an instance"),
        (Regressor(refit=True), {}, "refit is for"),
        (Regressor(q=3), {}, "needs a basis"),
        (Regressor(reg.Group([NAMES])), {}, "fitted to a data frame"),
        (Regressor(reg.Group([NAMES[1:]])), {"X": FRAME}, r"\['c0'\] are in none"),
        (Regressor(reg.Group([NAMES, ["age"]])), {"X": FRAME}, "'age'.* no such column"),
        (Classifier(), {"y": ["a"] * 50}, "only one class, 'a'"),
        (Classifier(), {"y": ["a"] * 49 + ["b"]}, "class 'b' has one sample"),
        (Classifier(), {"y": Y > 0, "sample_weight": Y > 0}, "class False has no sample"),
        (Classifier(), {}, "Unknown label type"),
    ],
)
def test_bad_input_is_explained(model, given, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | given)


def test_it_warns_of_an_empty_fit_and_of_an_unfinished_one():
    with pytest.warns(UserWarning, match=r"every coefficient is zero.* lambda_max is 1\.529"):
        Regressor(lam=2, standardize=False).fit(Z, Y)
    with pytest.warns(jc.ConvergenceWarning, match="max_steps"):
        Regressor(lam=0.01, max_steps=2).fit(X, Y)


@pytest.mark.slow
def test_the_certificate_waits_to_be_read_and_survives_a_pickle():
    data = FRAME.copy()
    model = Regressor(lam=0.1).fit(data, Y)
    data.iloc[:] = 0.0
    assert "Regressor" in estimator_html_repr(model)
    assert "certificate" not in vars(model._claim)
    with jax.enable_x64(False):
        copy = pickle.loads(pickle.dumps(model))
        table = copy.certificate_.to_dataframe()
    assert_array_equal(copy.predict(FRAME), model.predict(FRAME))
    assert list(table.index) == NAMES
    assert_allclose(table["fit"], model.coef_, 1e-12)

    # Student's intervals for least squares, with three quarters of δ shared among 21 of them.
    inverse = np.linalg.pinv(np.c_[Z, np.ones(50)])
    errors = Y - np.c_[Z, np.ones(50)] @ inverse @ Y
    spread = np.linalg.norm(inverse, axis=1) * np.linalg.norm(errors) / 29**0.5
    upper = inverse @ Y + stats.t.isf(0.75 * 0.05 / 42, 29) * spread
    assert_allclose(table["upper"], upper[:20] / np.geomspace(1e-3, 1e3, 20), 1e-6)


def assert_optimal(model, labels):
    """The conditions for a minimum of the log loss plus λ times the l1 norm, on standardized X."""
    eta = X @ model.coef_.T + model.intercept_
    probabilities = special.softmax(np.c_[0 * eta, eta] if eta.shape[1] == 1 else eta, axis=1)
    assert_allclose(model.predict_proba(X), probabilities)
    assert_array_equal(model.predict(X), np.unique(labels)[probabilities.argmax(axis=1)])
    errors = (labels[:, None] == np.unique(labels)) - probabilities
    pull = (errors.T @ stats.zscore(Z))[-len(model.coef_) :] / (50 * model.lam)
    assert_allclose(errors.mean(axis=0), 0, atol=1e-9)
    assert_allclose(pull[model.coef_ != 0], np.sign(model.coef_[model.coef_ != 0]), 1e-6)
    assert np.abs(pull).max() < 1 + 1e-6


@pytest.mark.parametrize("pair", [(0, 1), (-1, 1), (1, 2), (False, True), ("no", "yes")])
def test_labels_of_any_kind_get_logistic_regression(pair):
    labels = np.where(Y > 0, *pair[::-1])
    assert_optimal(Classifier(lam=0.05).fit(X, pd.Series(labels)), labels)


def test_an_exposure_may_be_an_offset_or_a_weight():
    x, counts, exposure = [[0], [0], [1], [1]], np.array([1, 3, 8, 4]), np.array([1, 1, 2, 1])
    model = Regressor(family=families.Poisson(), lam=0)
    assert_fit(model.fit(x, counts, offset=np.log(exposure)), np.log([2]), np.log(2))
    assert_allclose(model.predict(x, offset=np.log(exposure)), [2, 2, 8, 4])
    model.fit(x, counts / exposure, exposure, offset=np.zeros(4))
    assert_fit(model, np.log([2]), np.log(2))


def test_importing_the_core_does_not_import_scikit_learn():
    code = "import sys, jaxcons; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=jc.__path__[0] + "/..").returncode == 0


@pytest.mark.slow
def test_several_classes_get_softmax_regression():
    labels = np.array(["low", "middle", "high"])[np.digitize(Y, [-1, 1])]
    assert_optimal(Classifier(lam=0.05).fit(X, pl.Series(labels)), labels)


@pytest.mark.slow
def test_sparse_input_gives_the_dense_fit():
    thinned = np.where(Z < 1, 0, Z)
    dense = Regressor(lam=0.1).fit(thinned, Y + 10)
    for kind in (sparse.csr_matrix, sparse.csc_array, sparse.coo_array):
        model = Regressor(lam=0.1).fit(kind(thinned), Y + 10)
        assert_fit(model, dense.coef_, dense.intercept_)
        assert_allclose(model.predict(kind(thinned)), dense.predict(thinned), 1e-6)


@pytest.mark.slow
def test_tasks_and_their_path_are_the_multitask_lassos():
    tasks = pd.DataFrame({"a": Y, "b": Y - Z[:, 4]})
    model = Regressor(reg.Group([[name] for name in NAMES[::-1]]), lam=0.1).fit(FRAME, tasks)
    assert_fit(model, *standardized(linear_model.MultiTaskLasso(0.1, **EXACT), X, tasks))
    lams, coefs = model.path(5)
    assert_allclose(coefs[0] * X.std(axis=0), 0, atol=1e-9)
    peer = linear_model.MultiTaskLasso(lams[1], **EXACT)
    assert_allclose(coefs[1], standardized(peer, X, tasks)[0], 1e-6)


@pytest.mark.slow
def test_a_grid_reaches_the_regularizer_through_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), Regressor(reg.ElasticNet(), lam=0.1))
    search = GridSearchCV(pipeline, {"regressor__regularizer__l2": [10, 0.05]}, cv=3).fit(X, Y)
    peer = make_pipeline(StandardScaler(), linear_model.ElasticNet(0.11, l1_ratio=1 / 1.1, **EXACT))
    assert_allclose(search.predict(X), peer.fit(X, Y).predict(X), 1e-6)


@pytest.mark.slow
def test_a_box_is_in_the_users_units():
    given = np.c_[X[:, :19], np.full(50, 7.0)]
    lower, upper = np.r_[np.full(19, -np.inf), 2], np.r_[300, np.full(19, np.inf)]
    model = Regressor(reg.L1() + reg.Box(lower, upper), lam=0.1).fit(given, Y)
    assert_allclose(model.coef_[[0, -1]], [300, 2], 1e-12)
    assert model.coef_[0] <= 300
    assert_allclose(model.predict(given).mean(), Y.mean())


@pytest.mark.slow
def test_a_basis_fits_a_curve_and_pickles():
    x = np.random.default_rng(1).uniform(1990, 2020, (60, 2))
    y = (x[:, 1] - 2000) ** 2
    model = Regressor(reg.Group(), lam=1e-6, basis="legendre", q=2).fit(x, y)
    assert_allclose(model.coef_[0], 0, atol=1e-4)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict([[2000, 2005]]), 25, 1e-4)


@pytest.mark.slow
def test_the_other_rules_are_the_cores():
    loss = losses.GLM(X, Y, intercept=True, standardize=True)
    for lam, method in [("theory", "tightest"), ("sqrt", "sqrt")]:
        fit = jc.fit(loss, reg.L1(), 0.1, method=method, refit=True)
        model = Regressor(lam=lam, delta=0.1, refit=True).fit(X, Y)
        assert_fit(model, fit.coefficients, fit.intercept)
        assert_allclose(model.lam_, fit.lam)
    model, tuned = Regressor(lam="gradient", cv=3).fit(X, Y), jc.tune_alpha(loss, reg.L1(), 3)
    assert_allclose([model.lam_, model.tuned_.alpha], [tuned.lam, tuned.alpha])
    assert_fit(model, *standardized(linear_model.Lasso(tuned.lam, **EXACT), X, Y))


@pytest.mark.slow
def test_a_strong_signal_in_wide_data_gets_a_longer_grid():
    wide = np.random.default_rng(1).standard_normal((64, 80))
    model = Regressor().fit(wide, 5 * wide[:, 0])
    assert_allclose(model.coef_, 5 * np.eye(80)[0], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("lam", ["cv", "gradient"])
def test_an_elastic_net_is_tuned_whatever_the_units_of_y(lam):
    scores = [Regressor(reg.ElasticNet(), lam=lam).fit(X, y).score(X, y) for y in (Y, 1e6 * Y)]
    assert_allclose(*scores, atol=0.03)
