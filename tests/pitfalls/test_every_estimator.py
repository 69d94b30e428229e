"""What holds for `Regressor` at a given λ holds for each estimator, and for each way to tune."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit

import jaxcons as jc
from jaxcons import families
from jaxcons import regularizers as reg
from jaxcons.estimators import Classifier, Clusterer, GraphicalModel, MatrixCompleter, Regressor
from tests.pitfalls.kinds import BLOBS, CLASSES, COUNTS, GAPS, REAL, N, Y, each

#: An estimator, its X and y, the method that takes other rows, and what it learns.
MODELS = {
    "regressor": (Regressor(lam=0.1), REAL, Y, "predict", "coef_"),
    "additive": (Regressor(reg.Group(), lam=0.1, basis="cosine", q=2), REAL, Y, "predict", "coef_"),
    "classifier": (Classifier(lam=0.05), REAL, Y > 0, "predict_proba", "coef_"),
    "softmax": (Classifier(lam=0.05), REAL, CLASSES.argmax(axis=1), "predict_proba", "coef_"),
    "graph": (GraphicalModel(lam=0.1), REAL, None, "score", "partial_correlation_"),
    "completer": (MatrixCompleter(lam=0.03), REAL + GAPS, None, "transform", "fitted_"),
    "clusterer": (Clusterer(lam=0.1, max_clusters=4, starts=2), BLOBS, None, "predict", "labels_"),
}
SUPERVISED = ["regressor", "additive", "classifier", "softmax"]
RULES = ["cv", "gradient", "theory", "sqrt"]


def fitted(name, X=None, y=None, weights=None, **changes):
    model, *data, _, _ = MODELS[name]
    options = {} if weights is None else {"sample_weight": weights}
    X, y = (usual if x is None else x for x, usual in zip((X, y), data, strict=True))
    return clone(model).set_params(**changes).fit(X, y, **options)


@each(MODELS)
@pytest.mark.parametrize("lams", [(0.02, np.float64(0.01), np.float32(0.03)), ("cv",) * 3])
def test_a_fresh_estimator_compiles_nothing(name, lams, caplog):
    X = MODELS[name][1]
    fitted(name, lam=lams[0])
    with jax.log_compiles():
        for seed, lam in enumerate(lams):
            noisy = X + 0.01 * np.random.default_rng(seed).standard_normal(X.shape)
            fitted(name, noisy, lam=lam, random_state=seed + 1)
    assert "Compiling" not in caplog.text


@each(["gradient", "theory", "sqrt"])
def test_each_rule_for_lambda_compiles_once(name, caplog):
    fitted("regressor", y=5 * REAL[:, 0] + Y, lam=name)
    with jax.log_compiles():
        fitted("regressor", REAL[::-1], 9 * REAL[::-1, 1] + Y, lam=name, random_state=1)
    assert "Compiling" not in caplog.text


@each(MODELS)
def test_an_unfinished_fit_warns(name):
    with pytest.warns(jc.ConvergenceWarning, match="max_steps"):
        assert not fitted(name, max_steps=1).solution_.converged


@each(MODELS)
def test_an_empty_fit_warns(name):
    with pytest.warns(UserWarning, match=r"every coefficient is zero.*lambda_max is"):
        fitted(name, lam=100)


@each(MODELS)
def test_errors_name_the_column(name):
    frame, method = pd.DataFrame(MODELS[name][1], columns=[*"abcde"]), MODELS[name][3]
    use = getattr(fitted(name, frame), method)
    with pytest.raises(ValueError, match="column 0 of X is 'e', but was 'a'"):
        use(frame[[*"edcba"]])
    for call in (use, lambda X: fitted(name, X)):
        with pytest.raises(ValueError, match="column 'c' of X is not numeric"):
            call(frame.assign(c="text"))
        with pytest.raises(ValueError, match="column 'c' of X has an infinity"):
            call(frame.assign(c=np.inf))


@each(MODELS)
def test_float32_and_whole_numbers_are_fitted_in_float64(name):
    whole, learned = np.nan_to_num(10 * MODELS[name][1]).round(), MODELS[name][4]
    expected = getattr(fitted(name, whole), learned)
    for dtype in (np.float32, np.int8):
        with jax.enable_x64(False):
            assert_array_equal(getattr(fitted(name, whole.astype(dtype)), learned), expected)


@each(MODELS)
def test_tuning_does_not_depend_on_the_units_of_the_columns(name):
    X = MODELS[name][1]
    plain, scaled = (
        fitted(name, x, lam="cv") for x in (X, (X + 100) * np.geomspace(1e-12, 1e8, 5))
    )
    assert_allclose(scaled.lam_, plain.lam_, 1e-9)
    assert_allclose(scaled.solution_.objective, plain.solution_.objective, 1e-8)


@each(RULES)
@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_tuning_does_not_depend_on_the_units_of_y(name, unit):
    y = 3 * REAL[:, 0] + Y
    plain, scaled = (fitted("regressor", y=y, lam=name, tol=1e-10) for y in (y, unit * (y + 100)))
    assert_allclose(scaled.lam_ / unit, plain.lam_, 1e-5)
    assert_allclose(scaled.coef_ / unit, plain.coef_, atol=1e-5)


@each(["cv", "gradient"], quick=["cv"])
@pytest.mark.parametrize("unit", [1e-10, 1e10])
@pytest.mark.slow
def test_a_tuned_ridge_does_not_depend_on_the_units_of_y(name, unit):
    ridge = {"regularizer": reg.Tikhonov(), "lam": name}
    plain, scaled = (fitted("regressor", y=y, **ridge) for y in (Y, unit * Y))
    assert_allclose(scaled.coef_ / unit, plain.coef_, atol=0.02)


@each([*SUPERVISED, "clusterer"])
def test_constant_columns_change_no_prediction(name):
    X, method = MODELS[name][1], MODELS[name][3]
    padded = np.c_[X, np.zeros(N), np.full(N, 0.1)]
    model = fitted(name, padded)
    assert name == "clusterer" or not model.solution_.params[5:].any()
    assert_allclose(getattr(model, method)(padded), getattr(fitted(name), method)(X), atol=1e-6)


@pytest.mark.slow
def test_constant_columns_are_completed_by_their_constants():
    X = np.c_[REAL[:, :3], np.zeros(N), np.full(N, 0.1)]
    assert_array_equal(fitted("completer", X + GAPS).fitted_[:, 3:], X[:, 3:])


@each(RULES)
def test_a_constant_response_is_its_own_prediction(name):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = fitted("regressor", y=np.full(N, 0.1), lam=name)
    assert_allclose(model.predict(10 * REAL), 0.1)


@pytest.mark.slow
def test_a_column_of_counts_that_is_all_zero_only_in_a_fold_of_the_users():
    X = np.c_[COUNTS[:, :4], np.arange(N) == 3]
    with pytest.raises(ValueError, match=r"in fold \d.*column\[4\] is always 0"):
        fitted("completer", X, family=families.Poisson(), lam="cv", cv=KFold(5, shuffle=False))


@pytest.mark.slow
def test_a_path_keeps_the_given_order():
    lams, coefs = fitted("regressor").path([0.01, 0.5, 0.001, 0.1])
    assert_array_equal(lams, [0.01, 0.5, 0.001, 0.1])
    assert_allclose(coefs, [fitted("regressor", lam=lam).coef_ for lam in lams], atol=1e-7)


@each(RULES)
def test_constant_columns_get_zero_by_each_rule(name):
    X = np.c_[REAL[:, :2], np.arange(N) == 3, np.zeros(N), np.full(N, 0.1)]
    coef = fitted("regressor", X, 3 * REAL[:, 0] + Y, lam=name).coef_
    assert np.isfinite(coef).all()
    assert coef[0] > 1
    assert not coef[3:].any()


@each(SUPERVISED)
def test_weights_are_repeats_in_the_grid_and_the_folds(name):
    (_, X, y, method, _), counts = MODELS[name], np.arange(N) % 4
    rows, fold = np.repeat(np.arange(N), counts), Y.argsort().argsort() % 3
    options = {"lam": "cv", "lams": 10, "tol": 1e-8}
    # A row of no weight may hold anything.
    wild = np.where(counts[:, None] > 0, X, 1e6)
    weighted = fitted(name, wild, y, counts, cv=PredefinedSplit(fold), **options)
    repeated = fitted(name, X[rows], y[rows], cv=PredefinedSplit(fold[rows]), **options)
    assert_allclose(weighted.cv_.lams, repeated.cv_.lams, 1e-9)
    assert weighted.lam_ == pytest.approx(repeated.lam_)
    assert_allclose(getattr(weighted, method)(X), getattr(repeated, method)(X), atol=1e-6)


@each(RULES)
def test_rows_of_no_weight_change_no_rule(name):
    y, kept = 3 * REAL[:, 0] + Y, np.arange(N) % 5 > 0
    weighted = fitted("regressor", REAL, np.where(kept, y, 1e6), 7.0 * kept, lam=name, tol=1e-10)
    dropped = fitted("regressor", REAL[kept], y[kept], lam=name, tol=1e-10)
    # The square-root lasso simulates its λ, with other draws for another n.
    assert_allclose(weighted.lam_, dropped.lam_, 0.1 if name == "sqrt" else 1e-5)


@each(["classifier", "softmax"])
@pytest.mark.parametrize("lam", ["cv", "gradient"])
def test_rows_that_are_sorted_by_class_are_stratified(name, lam):
    rare = np.argsort(Y).argsort()
    labels = np.digitize(rare, [5] if name == "classifier" else [5, 25])
    order = np.argsort(labels, kind="stable")
    # Each rare class is less than a fold, so one cut in this order would hold all of it out.
    assert fitted(name, REAL[order], labels[order], lam=lam).coef_.any()


@pytest.mark.slow
def test_sorted_classes_are_stratified_with_no_number_of_folds():
    assert fitted(
        "classifier", REAL[np.argsort(Y)], np.arange(N) >= 5, lam="cv", cv=None
    ).coef_.any()


@each(["classifier", "softmax"])
def test_separated_classes_with_no_penalty_are_named(name):
    labels = np.digitize(REAL[:, 0], [0] if name == "classifier" else [-0.5, 0.5])
    with pytest.warns(jc.ConvergenceWarning, match="separation"):
        fitted(name, y=labels, lam=0)


@each(["regressor", "classifier", "softmax"])
@pytest.mark.parametrize("lam", [0.02, "cv"])
def test_every_sparse_class_gives_the_dense_fit(name, lam, monkeypatch):
    X, method = np.where(REAL < 0.5, 0, REAL), MODELS[name][3]
    dense = fitted(name, X, lam=lam)
    for form in ("csr", "csc", "coo"):
        for kind in (getattr(sparse, f"{form}_{suffix}") for suffix in ("array", "matrix")):
            monkeypatch.setattr(kind, "toarray", lambda *_, **__: pytest.fail("X was made dense"))
            model = fitted(name, kind(X), lam=lam)
            found = getattr(model, method)(kind(X))
            assert type(found) is np.ndarray
            assert_allclose(model.intercept_, dense.intercept_, atol=1e-6, strict=True)
            assert_allclose(found, getattr(dense, method)(X), atol=1e-6, strict=True)


@pytest.mark.slow
def test_an_exposure_is_tuned_alike_as_an_offset_and_as_a_weight():
    exposure, counts = np.linspace(0.5, 3, N), COUNTS[:, 0]
    model = Regressor(family=families.Poisson(), standardize=False, tol=1e-10)
    offset = clone(model).fit(REAL, counts, offset=np.log(exposure))
    weighted = clone(model).fit(REAL, counts / exposure, exposure)
    # The loss is a mean over the samples in one form, and over the exposure in the other.
    assert_allclose(offset.cv_.lams, weighted.cv_.lams * exposure.mean(), 1e-9)
    assert_allclose(offset.coef_, weighted.coef_, atol=0.05)
