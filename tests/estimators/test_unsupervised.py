"""`GraphicalModel`, `MatrixCompleter` and `Clusterer`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.covariance import GraphicalLassoCV, graphical_lasso
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import KFold

from jaxcons import families
from jaxcons import regularizers as reg
from jaxcons.estimators import Clusterer, GraphicalModel, MatrixCompleter

rng = np.random.default_rng(0)
CHAIN = np.eye(4) + 0.4 * (np.eye(4, k=1) + np.eye(4, k=-1))
UNITS = np.geomspace(0.01, 100, 4)
SAMPLES = pd.DataFrame(
    5 + UNITS * rng.multivariate_normal(np.zeros(4), np.linalg.inv(CHAIN), 400), columns=[*"abcd"]
)
SIGNAL = rng.standard_normal((40, 2)) @ rng.standard_normal((2, 12))
HIDDEN = rng.random(SIGNAL.shape) < 0.25


def precision_of(samples, lam):
    spread = np.std(np.asarray(samples), axis=0)
    correlation = np.corrcoef(samples, rowvar=False)
    return graphical_lasso(correlation, lam, tol=1e-10, enet_tol=1e-12)[1] / np.outer(
        spread, spread
    )


@pytest.mark.slow
def test_the_graph_is_the_graphical_lasso_of_the_correlations():
    model = GraphicalModel(lam=0.1).fit(SAMPLES)
    assert_allclose(model.precision_, precision_of(SAMPLES, 0.1), 1e-6)
    assert_allclose(model.covariance_ @ model.precision_, np.eye(4), atol=1e-9)
    law = stats.multivariate_normal(SAMPLES.mean(), model.covariance_)
    assert_allclose(model.score(SAMPLES[:9]), law.logpdf(SAMPLES[:9]).mean())
    truth, certificate = CHAIN / np.outer(UNITS, UNITS), model.certificate_
    assert np.all((certificate.lower <= truth) & (truth <= certificate.upper))
    assert certificate.to_dataframe().loc["a, b", "sign"] == 1


@pytest.mark.slow
def test_ranks_ignore_an_increasing_map_and_claim_nothing():
    tied = (SAMPLES / UNITS).round(1)
    model = GraphicalModel(lam=0.1, ranks=True).fit(tied**3)
    scores = stats.norm.ppf(stats.rankdata(tied, axis=0) / 401)
    assert_allclose(model.precision_, precision_of(scores, 0.1), 1e-6)
    assert not hasattr(model, "certificate_")


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (GraphicalModel(), 0.1, "column 'c' of X is constant"),
        (MatrixCompleter(), np.nan, "column 'c' of X has no observed entry"),
        (MatrixCompleter(lam="theory"), 0.1, "lam must be a number or one of"),
        (Clusterer(reg.Group() + reg.NonNegative()), 0.1, "centered"),
    ],
)
def test_bad_input_is_explained(model, value, message):
    with pytest.raises(ValueError, match=message):
        model.fit(SAMPLES.assign(c=value))


@pytest.mark.slow
def test_completion_is_soft_impute_on_standardized_columns():
    X = np.where(HIDDEN, np.nan, 50 + SIGNAL * np.geomspace(0.01, 100, 12))
    spread, filled, lam = np.nanstd(X, axis=0), np.zeros(X.shape), 0.003
    for _ in range(1000):
        filled = np.where(HIDDEN, filled, (X - 50) / spread)
        left, values, right = np.linalg.svd(filled - filled.mean(axis=0), full_matrices=False)
        filled = filled.mean(axis=0) + left * np.maximum(values - lam * (~HIDDEN).sum(), 0) @ right
    model = MatrixCompleter(lam=lam).set_output(transform="pandas")
    completed = model.fit_transform(X)
    assert_allclose((model.fitted_ - 50) / spread, filled, atol=1e-6)
    assert_array_equal(completed, np.where(HIDDEN, model.fitted_, X))
    assert_allclose(model.transform(X[:5]), completed[:5], 1e-6)
    assert model.rank_ == np.sum(values > lam * (~HIDDEN).sum())


@pytest.mark.slow
def test_the_default_finds_how_many_clusters_there_are():
    centers = [[0, 0], [8, 8], [-8, 8]]
    X, labels = make_blobs([120, 20, 10], centers=centers, random_state=0)
    X = 50 + X * [1, 1000]
    model = Clusterer().fit(X)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, [X[labels == k].mean(axis=0) for k in range(3)])
    assert_array_equal(model.predict(X[::-1]), labels[::-1])
    assert Clusterer().fit(np.random.default_rng(1).normal(size=X.shape)).n_clusters_ == 1


@pytest.mark.slow
def test_the_default_graph_is_graphical_lasso_cv():
    model = GraphicalModel().fit(SAMPLES)
    folds = KFold(5, shuffle=True, random_state=0)
    peer = GraphicalLassoCV(alphas=model.cv_.lams, cv=folds, assume_centered=True)
    assert model.lam_ == peer.fit(stats.zscore(SAMPLES)).alpha_
    assert_allclose(model.precision_, precision_of(SAMPLES, model.lam_), 1e-6)


@pytest.mark.slow
def test_counts_are_clustered():
    labels = np.arange(90) % 3
    counts = np.random.default_rng(1).poisson(
        np.array([[2, 30, 8], [30, 2, 8], [8, 8, 40]])[labels]
    )
    assert (
        adjusted_rand_score(labels, Clusterer(family=families.Poisson()).fit_predict(counts)) == 1
    )


@pytest.mark.slow
def test_completion_of_counts_lengthens_its_grid_and_carries_over_to_rows():
    means = np.exp(3 + SIGNAL / 2)
    X = np.where(HIDDEN, np.nan, np.random.default_rng(1).poisson(means))
    model = MatrixCompleter(family=families.Poisson(), intercept=True).fit(X)
    assert model.cv_.lams[-1] < model.lam_ < model.cv_.lams[0] / 2
    ours, plain = (np.abs(x - means)[HIDDEN].mean() for x in (model.fitted_, np.nanmean(X, axis=0)))
    assert ours < plain / 2
    assert_allclose(model.transform(X)[HIDDEN], model.fitted_[HIDDEN], 1e-6)


@pytest.mark.slow
def test_a_generator_of_folds_lasts_for_a_longer_grid():
    close = SAMPLES.assign(d=SAMPLES.a + 0.01 * SAMPLES.d / 1e4)
    model = GraphicalModel(cv=KFold(5).split(close)).fit(close)
    assert model.lam_ < 0.02 * model.cv_.lams[0]


@pytest.mark.slow
def test_one_outlier_does_not_merge_the_clusters():
    X, truth = make_blobs(300, centers=[[0, 0, 0], [8, 0, 8], [0, 8, 8]], random_state=0)
    X[0, 0] = 999
    assert adjusted_rand_score(truth, Clusterer().fit(X).labels_) > 0.95


@pytest.mark.slow
def test_the_only_count_in_a_column_is_never_held_out():
    counts = np.random.default_rng(0).poisson(np.exp(SIGNAL / 2)) * 1.0
    counts[:, 0] = np.arange(40) == 0
    model = MatrixCompleter(family=families.Poisson()).fit(counts)
    assert_allclose(model.fitted_[:, 0].sum(), 1, rtol=1e-4)


def test_the_theory_refuses_a_graph_of_whole_numbers():
    with pytest.raises(ValueError, match="whole numbers"):
        GraphicalModel(lam="theory").fit(SAMPLES.to_numpy() > 5)
