"""Clustering, against k-means and closed forms."""

import re

import jax
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import jaxcons as jc
from jaxcons import families, losses, populations
from jaxcons import regularizers as reg

CENTERS = np.array([[8.0, 0, 0], [-6, 6, 0], [0, -8, 4]])
X, LABELS = map(np.asarray, populations.Clustering(CENTERS).sample(jax.random.key(0), 300))


def test_with_no_penalty_it_is_k_means():
    fit = jc.solve(losses.Clustering(X, max_clusters=6), reg.Group(), 0.0)
    assert (fit.status, fit.gap) == (jc.Status.STATIONARY, np.inf)
    inertia = np.sum(np.min(np.sum((X[:, None] - fit.params) ** 2, axis=2), axis=1))
    assert fit.objective == pytest.approx((inertia - np.sum(X**2)) / (2 * len(X)))
    assert inertia <= 1.02 * KMeans(6, n_init=20, random_state=0).fit(X).inertia_


def test_the_penalty_removes_the_clusters_that_are_not_needed():
    loss = losses.Clustering(X, max_clusters=6)
    fit = jc.solve(loss, reg.Group(), 0.05)
    labels = np.asarray(loss.labels(fit.params))
    assert fit.params.any(axis=1).sum() == 3
    assert adjusted_rand_score(LABELS, labels) == 1
    assert np.array_equal(loss.labels(fit.params, X[:9]), labels[:9])
    for j in np.unique(labels):
        mean, share = X[labels == j].mean(axis=0), np.mean(labels == j)
        shrunk = mean * (1 - 0.05 / share / np.linalg.norm(mean))
        np.testing.assert_allclose(fit.params[j], shrunk, atol=1e-8)
    assert not jc.solve(loss, reg.Group(), float(jc.lambda_max(loss, reg.Group()))).params.any()


@pytest.mark.parametrize(("shift", "outlier"), [(2e4, 2e4 + 30), (0, 9999)])
@pytest.mark.slow
def test_float32_finds_the_clusters_despite_a_large_mean_or_an_outlier(shift, outlier):
    loss = losses.Clustering(np.float32(np.r_[X + shift, [[outlier] * 3]]), max_clusters=4)
    fit = jc.solve(loss, reg.Group(), 0.0)
    assert adjusted_rand_score(np.r_[LABELS, 3], loss.labels(fit.params)) == 1


def test_zero_is_left_while_half_of_the_space_can_pay_for_a_cluster():
    loss = losses.Clustering(X, max_clusters=6)
    directions = CENTERS / np.linalg.norm(CENTERS, axis=1, keepdims=True)
    gain = np.maximum(X @ directions.T, 0).mean(axis=0).max()
    assert jc.solve(loss, reg.Group(), 0.98 * gain).objective < 0


def test_the_seed_fixes_the_fit():
    first, again, other = (
        jc.solve(losses.Clustering(X, max_clusters=6, seed=seed), reg.Group(), 0.0).params
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.slow
def test_binary_clusters_with_a_certain_column():
    population = populations.Clustering(np.tile(CENTERS - 2, 4), families.Bernoulli())
    votes, truth = population.sample(jax.random.key(0), 300)
    loss = losses.Clustering(votes.at[:, 0].set(0), families.Bernoulli(), 3)
    fit = jc.solve(loss, reg.L1(), 0.0)
    labels = np.asarray(loss.labels(fit.params))
    assert adjusted_rand_score(truth, labels) > 0.95
    means = [np.mean(loss.X[labels == j], axis=0) for j in range(3)]
    np.testing.assert_allclose(jax.nn.sigmoid(fit.params), means, atol=1e-8)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: losses.Clustering([[1, np.nan]]), "X[0, 1] is nan"),
        (lambda: losses.Clustering([[1, -1]], families.Poisson()), "X[0, 1] is -1"),
        (lambda: losses.Clustering([[1, 1]], families.Multinomial()), "X.sum(axis=1)[0] is 2"),
        (lambda: losses.Clustering(X, max_clusters=0), "max_clusters"),
        (lambda: losses.Clustering([[1.0]], families.Gamma("canonical")), "θ = 0"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        build()
