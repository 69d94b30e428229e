"""What is particular to the Gaussian graphical and Ising losses."""

import re

import jax
import numpy as np
import pytest
from sklearn.covariance import graphical_lasso

import jaxcons as jc
from jaxcons import losses, populations
from jaxcons import regularizers as reg
from tests.losses.pairs import GAPPY_SPINS, SAMPLES, SPINS

D = 40  # Enough for tiles of several rows.
OFF = 1 - np.eye(D)


def factor_model(n):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, D)) + rng.standard_normal((n, 1))


def loss_of(S):
    return losses.GaussianGraphical.from_covariance(S, 1)


@pytest.mark.slow
def test_graphical_lasso_agrees_with_scikit_learn():
    S = np.cov(factor_model(200).T, bias=True)
    expected = graphical_lasso(S, 0.2, tol=1e-10, enet_tol=1e-12, max_iter=1000)[1]
    fit = jc.solve(loss_of(S), reg.L1(), 0.2)
    np.testing.assert_allclose(fit.params, expected, atol=1e-7)
    assert np.array_equal(fit.params == 0, expected == 0)


@pytest.mark.parametrize(("n", "lam"), [(3, 0.1), (3, 100), (20, 1e-3), (20, 0.1), (200, 1e-3)])
def test_few_samples_and_bad_scales_give_a_definite_optimum(n, lam):
    scales = np.geomspace(1e-3, 1e2, D)
    S = np.cov((factor_model(n) * scales).T, bias=True)
    fit = jc.solve(loss_of(S), reg.L1(), lam)
    assert fit.status == jc.Status.OPTIMAL
    units = np.outer(scales, scales)
    assert np.linalg.eigvalsh(fit.params * units)[0] > 0
    # The optimality conditions, in units in which every variance is about 1.
    pull, bound = np.linalg.inv(fit.params * units) - S / units, lam * OFF / units
    nearest = np.where(fit.params == 0, pull.clip(-bound, bound), bound * np.sign(fit.params))
    np.testing.assert_allclose(pull, nearest, atol=1e-7)


def test_a_fit_beyond_the_precision_is_still_definite():
    scales = np.geomspace(1e-3, 1e2, D)
    with pytest.warns(jc.ConvergenceWarning, match="precision"):
        fit = jc.solve(loss_of(np.cov((factor_model(3) * scales).T)), reg.L1(), 1e-5)
    assert np.linalg.eigvalsh(fit.params * np.outer(scales, scales))[0] > 0


def test_no_penalty_inverts_the_covariance_or_says_that_it_cannot():
    S = np.cov(factor_model(200).T)
    np.testing.assert_allclose(
        jc.solve(loss_of(S), reg.L1(), 0).params, np.linalg.inv(S), atol=1e-8
    )
    with pytest.warns(jc.ConvergenceWarning, match="no minimum"):
        jc.solve(loss_of(np.cov(factor_model(20).T)), reg.L1(), 0)


@pytest.mark.slow
def test_a_bad_lane_leaves_the_others_alone():
    lanes = np.stack([SAMPLES, SAMPLES, SAMPLES])
    lanes[1, 3, 2], lanes[2, :, 4] = np.nan, 7
    fits = jax.vmap(lambda X: jc.solve(losses.GaussianGraphical(X), reg.L1(), 0.2))(lanes)
    assert fits.status.tolist() == [jc.Status.OPTIMAL, *[jc.Status.INVALID_INPUT] * 2]
    expected = graphical_lasso(np.cov(SAMPLES.T, bias=True), 0.2, tol=1e-10, enet_tol=1e-12)[1]
    np.testing.assert_allclose(fits.params[0], expected, atol=1e-7)


def test_a_traced_covariance_that_is_none_is_flagged():
    for S in ([[1, 0.5], [0.2, 1]], [[1.0, 2], [2, 1]]):
        assert np.isnan(jax.jit(loss_of)(np.array(S)).covariance).all()


@pytest.mark.slow
def test_pseudo_likelihood_recovers_a_ring_that_gibbs_sampled():
    ring = 0.4 * (np.roll(np.eye(30), 1, 0) + np.roll(np.eye(30), -1, 0))
    samples = np.asarray(populations.Ising(ring, sweeps=30).sample(jax.random.key(0), 3000))
    # On a long ring, neighbours' products are independent, with mean tanh of the coupling.
    products = samples * np.roll(samples, 1, 1)
    assert products.mean() == pytest.approx(np.tanh(0.4), abs=5 / products.size**0.5)
    loss = losses.Ising(samples)
    assert loss.method == "pseudo"
    assert np.array_equal(np.abs(jc.solve(loss, reg.L1(), 0.05).params) > 0.15, ring > 0)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: losses.GaussianGraphical(changed(SAMPLES, (3, 2), np.nan)),
            "samples[3, 2] is nan",
        ),
        (lambda: losses.GaussianGraphical(changed(SAMPLES, (..., 4), 0.1)), "column[4] is 0"),
        (lambda: losses.GaussianGraphical(SAMPLES[0]), "(samples, variables)"),
        (lambda: loss_of([[1, 0.5], [0.2, 1]]), "symmetric, but S[0, 1]"),
        (lambda: loss_of([[1, 2], [2, 1]]), "positive semidefinite"),
        (lambda: losses.Ising(SPINS > 0), "1 or -1"),
        (lambda: losses.Ising(changed(SPINS, (5, 1), 0)), "samples[5, 1] is 0"),
        (lambda: losses.Ising(changed(SPINS, (..., 2), 1)), "column[2] is 1"),
        (lambda: losses.Ising(GAPPY_SPINS, "exact"), "method='pseudo' allows it"),
        (lambda: losses.Ising(np.tile(SPINS, 10), "exact"), "limited to 16 nodes"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        build()


@pytest.mark.slow
@pytest.mark.parametrize("loss", [losses.GaussianGraphical, losses.Ising])
def test_weights_on_one_triangle_give_the_exact_zeros_of_weights_on_both(loss):
    rng = np.random.default_rng(0)
    spins = np.sign(rng.normal(size=(12, 6)) + rng.normal(size=(12, 1))).astype(np.float32)
    upper = np.triu(rng.uniform(0.5, 2, (6, 6)))
    one, both = (jc.solve(loss(spins), reg.L1(w), 0.1) for w in (upper, (upper + upper.T) / 2))
    assert 6 < np.count_nonzero(both.params) < 36
    np.testing.assert_array_equal(one.params == 0, both.params == 0)


def test_a_rare_state_that_was_seen_keeps_a_field_finite():
    spins = np.r_[np.ones((1, 9)), np.c_[np.ones(2), np.outer([1, -1], np.ones(8))]]
    spins[0, 0] = -1
    loss, field = losses.Ising(spins), np.diag(np.eye(9)[0])
    on_tail = jax.jit(lambda loss: loss.falls_forever(loss.evaluate(9 * field), field))
    assert not on_tail(loss)
    assert on_tail(losses.Ising(spins, weights=[0, 1, 1], penalize_diagonal=True))
