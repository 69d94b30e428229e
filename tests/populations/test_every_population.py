"""Each population's expected loss against Monte Carlo, and its rate and theorems by a sweep."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import ks_2samp, norm

import jaxcons as jc
from jaxcons import families, losses, noise, populations
from jaxcons import regularizers as reg
from jaxcons.noise.base import Envelope
from jaxcons.populations.means import draw_mean

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
CHAIN = 0.4 * (np.eye(4, k=1) + np.eye(4, k=-1))
FIELDS, LOW_RANK = np.diag([0.3, 0, -0.2, 0]), np.outer([1, -1, 2, 0.5], [1, -0.5, 0, 1, 1])
ODDS, RISKS, UNIFORM = rng.uniform(0.05, 0.95, (4, 5)), rng.uniform(0.2, 0.6, 9), np.full(9, 1 / 9)

#: A population, a regularizer that gives it a rate, and an n.
CASES = {
    "graphical": (populations.GaussianGraphical(np.eye(4) + CHAIN + FIELDS), reg.L1(), 400),
    "graphical, wide": (populations.GaussianGraphical(np.eye(4) + CHAIN), reg.L1(), 3),
    "ising": (populations.Ising(CHAIN + FIELDS), reg.L1(), 400),
    "ising, pseudo": (populations.Ising(CHAIN + FIELDS, "pseudo"), reg.L1(), 400),
    "pca": (populations.ExponentialPCA(LOW_RANK, sigma=0.1), reg.L1(), 20),
    "pca, counts": (populations.ExponentialPCA(LOW_RANK, families.Poisson()), reg.L1(), 12),
    "hinge": (populations.MaxMargin(ODDS), reg.L1(), 20),
    "logistic": (populations.MaxMargin(ODDS, "logistic"), reg.L1(), 20),
    "ramp": (populations.MaxMargin(ODDS, "ramp"), reg.Trace(), 15),
    "clustering": (populations.Clustering(3 * np.eye(2), max_clusters=3, pool=500), reg.L1(), 50),
    "pac-bayes": (populations.PACBayes(RISKS), reg.KL(UNIFORM), 100),
    "gaussian posterior": (populations.GaussianPosterior([2.0, -1, 0]), reg.GaussianKL(), 100),
}
TRIALS, LEVEL = 2000, 1e-6


def within_sampling_error(draws, expected):
    error = norm.isf(LEVEL) * np.std(draws, axis=0) / len(draws) ** 0.5
    return np.all(np.abs(np.mean(draws, axis=0) - expected) <= error + 1e-12)


@pytest.mark.parametrize("name", CASES)
def test_draws_average_to_the_expected_loss_and_obey_the_rate(name):
    population, regularizer, n = CASES[name]
    expected = population.expected_loss(jax.random.key(0), n)
    truth, start = jnp.asarray(population.theta_star), expected.start()
    points = [
        truth,
        (truth + start) / 2,
        0.9 * truth[::-1, ::-1] if truth.ndim > 1 else truth[::-1],
    ]

    def trial(key):
        loss = population.draw(key, expected)
        return jnp.array([loss(at) for at in points]), jc.deviation(loss, expected, regularizer)

    values, deviations = jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(1), TRIALS))
    means = np.array([expected(at) for at in points])
    assert within_sampling_error(values, means)

    eps = jc.rate(expected, regularizer, population.noise(expected), delta=0.1)
    # A deviation that is only a lower bound may be below the ratios at these points.
    ratios = np.abs(values - means) / np.array([regularizer.scale(at) for at in points])
    assert not expected.linear_deviation or np.all(deviations * (1 + 1e-9) >= ratios.T)
    exceeded = np.mean(np.maximum(deviations, ratios.max(axis=1)) > eps)
    assert exceeded <= 0.1 + norm.isf(LEVEL) * (0.09 / TRIALS) ** 0.5
    assert 0 < np.quantile(deviations, 0.9) <= eps


@pytest.mark.parametrize(
    "name", ["graphical", "ising", "ising, pseudo", "pca", "hinge", "logistic"]
)
def test_theta_star_minimizes_the_expected_loss_which_grows_as_declared(name):
    population, _, n = CASES[name]
    expected, truth = population.expected_loss(jax.random.key(0), n), population.theta_star
    moves = rng.standard_normal((300, *truth.shape)) * np.geomspace(1e-3, 3, 300)[:, None, None]
    moves = moves + moves.mT if len(truth) == len(truth.T) else moves
    excess = jax.jit(jax.vmap(expected))(truth + moves) - expected(truth)
    (nu, reach), z = jax.jit(type(expected).growth)(expected, truth), np.abs(moves).max(axis=(1, 2))
    assert (nu > 0) == (name not in ("ising, pseudo", "hinge"))
    assert np.all(excess > nu * z**2 / (2 + reach * z))


def test_samples_have_the_law_of_the_expected_loss():
    key, population = jax.random.key(0), CASES["graphical"][0]
    X = np.asarray(population.sample(key, 20_000))
    assert within_sampling_error(X[:, None] * X[..., None], np.linalg.inv(population.theta_star))
    # Two spins with a coupling J and no field agree with probability sigmoid(2J).
    spins = populations.Ising([[0, 0.5], [0.5, 0]]).sample(key, 20_000)
    assert within_sampling_error(spins[:, 0] == spins[:, 1], jax.nn.sigmoid(1.0))


@pytest.mark.parametrize(
    "family",
    [families.Gaussian(), families.Bernoulli(), families.Poisson(), families.Multinomial()],
    ids=repr,
)
def test_a_mean_drawn_at_once_has_the_law_of_the_mean_of_the_draws(family):
    population = populations.ExponentialFamily([0.5, -1.0, 0.0], family)
    expected = population.expected_loss(jax.random.key(0), 12)

    def both(key):
        samples = family.sample(jax.random.fold_in(key, 9), jnp.tile(expected.mean, (12, 1)), 1.0)
        return population.draw(key, expected).mean, samples.mean(axis=0)

    direct, long = jax.jit(jax.vmap(both))(jax.random.split(jax.random.key(1), TRIALS))
    probes = np.c_[np.eye(3), [1, -2, 1]]
    assert (
        ks_2samp(*(np.round(np.asarray(x) @ probes, 9) for x in (direct, long))).pvalue.min()
        > LEVEL
    )


def test_the_mean_of_very_many_flips_keeps_its_variance_in_float32():
    n, draws = 16_000_001, 200_000
    chances = jnp.full(draws + 1, 0.3, "float32").at[0].set(1)
    sure, *means = np.asarray(draw_mean(families.Bernoulli(), jax.random.key(0), chances, n), float)
    assert sure == pytest.approx(1, abs=1e-7)
    error = np.mean((np.array(means) - 0.3) ** 2) / (0.21 / n) - 1
    assert abs(error) < norm.isf(LEVEL / 2) * np.sqrt(2 / draws)


def test_clustering_takes_any_noise_with_a_sub_gaussian_envelope():
    class Own(jc.Noise):
        def envelope(self):
            return Envelope(1.0)

    loss = losses.Clustering(np.zeros((400, 5)))
    assert jc.rate(loss, reg.L1(), Own()) == jc.rate(loss, reg.L1(), noise.SubGaussian(1.0))
    with pytest.raises(jc.NoGuarantee, match="heavier tails"):
        jc.rate(loss, reg.L1(), noise.SubExponential(1.0, 1.0))


def test_counts_of_states_and_a_wishart_have_the_laws_of_the_samples():
    for name, build in [
        ("ising", partial(losses.Ising, penalize_diagonal=True)),
        (
            "graphical",
            partial(losses.GaussianGraphical, assume_centered=True, penalize_diagonal=True),
        ),
    ]:
        population, _, n = CASES[name]
        expected = population.expected_loss(jax.random.key(0), n)

        def both(key, population=population, expected=expected, build=build, n=n):
            drawn = population.draw(key, expected), build(population.sample(key, n))
            return [jc.deviation(loss, expected, reg.L1()) for loss in drawn]

        pair = jax.jit(jax.vmap(both))(jax.random.split(jax.random.key(1), TRIALS))
        assert ks_2samp(*np.round(pair, 9)).pvalue > LEVEL


def test_clustering_has_a_sub_gaussian_rate_too():
    loss = losses.Clustering(np.zeros((400, 5)), max_clusters=20)
    reach = np.sqrt(2 * np.log(4 * 400 * 5 / 0.05))
    formula = reach * (6 * np.sqrt(np.pi * np.log(400)) + np.sqrt(2 * np.log(80))) / 20
    assert jc.rate(loss, reg.L1(), noise.SubGaussian(1.0)) == pytest.approx(
        formula + 0.05 / 800 / reach
    )


@pytest.mark.parametrize("name", ["graphical", "clustering", "pac-bayes"])
def test_a_sweep_agrees_with_the_theorems(name):
    population, regularizer, n = CASES[name]
    result = jc.sweep(population, regularizer, [n], [1], trials=30)
    assert result.check().ok
    assert result.check().tested[0] > 20
    result.save("saved.npz")
    assert ("lower bounds" in repr(jc.load("saved.npz").check())) == (name == "clustering")


def test_a_matrix_can_grow_with_n():
    def population(n):
        return populations.ExponentialPCA(np.ones((n // 4, 4)))

    result = jc.sweep(population, reg.L1(), [16, 400], trials=200)
    assert result.check().ok
    np.testing.assert_allclose(result.eps_theory, np.sqrt(2 * np.log(40 * result.ns)) / result.ns)
    with pytest.raises(ValueError, match="at most 16"):
        jc.sweep(population(16), reg.L1(), [400])
