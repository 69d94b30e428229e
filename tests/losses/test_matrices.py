"""What is particular to exponential-family PCA and max-margin factorization."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from tests.losses.pairs import MISSING, MODELS, PENALTIES, SCORES

SIGNS = np.sign(SCORES) + MISSING
BLOCK_OF_ZEROS = [[2, 3, 0, 0], [1, 4, 0, 0], [np.nan, np.nan, 3, 1], [np.nan, np.nan, 2, 2]]


@pytest.mark.slow
def test_a_large_fit_matches_full_svds_at_every_rank():
    rng = np.random.default_rng(0)
    Y = rng.standard_normal((140, 4)) @ rng.standard_normal((4, 130)) + rng.standard_normal(
        (140, 130)
    )
    left, values, right = np.linalg.svd(Y, full_matrices=False)
    for rank in (1, 4, 15, 60):
        level = (values[rank - 1] + values[rank]) / 2
        fit = jc.solve(losses.ExponentialPCA(Y), reg.Trace(), level / Y.size)
        assert fit.status == jc.Status.OPTIMAL
        shrunk = np.maximum(values - level, 0)
        np.testing.assert_allclose(fit.params, left * shrunk @ right, atol=1e-7)
        assert reg.Trace()(fit.params) == pytest.approx(shrunk.sum(), rel=1e-8)


@pytest.mark.slow
def test_completion_with_offsets_predicts_unseen_entries():
    rng = np.random.default_rng(0)
    truth = (
        np.outer(*rng.standard_normal((2, 60))) + rng.normal(size=(60, 1)) + rng.normal(9, 1, 60)
    )
    seen = rng.random(truth.shape) < 0.2
    seen[0] = seen[:, 0] = False
    loss = losses.ExponentialPCA(np.where(seen, truth, np.nan), intercept=True)
    assert loss.y.size < truth.size / 4
    offsets_only, fit = (jc.solve(loss, reg.Trace(), lam) for lam in (1.0, 3e-4))
    base, filled = (np.asarray(loss.predict(s.params, s.intercept)) for s in (offsets_only, fit))

    i, j = np.nonzero(seen)
    dummies = np.c_[np.eye(60)[i], np.eye(60)[j]]
    np.testing.assert_allclose(base[seen], dummies @ np.linalg.lstsq(dummies, truth[seen])[0])
    # With no data on its row or its column, an entry gets the overall mean.
    assert base[0, 0] == pytest.approx(truth[seen].mean())
    assert np.std((filled - truth)[1:, 1:]) < np.std((base - truth)[1:, 1:]) / 3


def test_missing_entries_may_be_masked_or_nullable():
    Y = np.round(3 * SCORES) + MISSING
    value = losses.ExponentialPCA(Y)(SCORES)
    for held in (np.ma.masked_invalid(Y), pd.DataFrame(Y).convert_dtypes()):
        assert losses.ExponentialPCA(held)(SCORES) == value


def test_a_certain_entry_with_no_penalty_has_no_minimum():
    with pytest.warns(jc.ConvergenceWarning, match="no minimum"):
        jc.solve(MODELS["logistic"].loss(np.float64), reg.Group(), 0.0)


@pytest.mark.slow
def test_your_own_hinge_finds_the_hinge_minimum():
    fit = jc.solve(losses.MaxMargin(SIGNS, lambda t: jnp.maximum(0, 1 - t)), reg.Group(), 0.06)
    assert fit.status == jc.Status.STATIONARY
    assert fit.gap == np.inf
    least = MODELS["hinge"].minimum(PENALTIES["rows"][1], 0.06)
    assert fit.objective == pytest.approx(least, abs=1e-6)


@pytest.mark.slow
def test_your_own_ramp_settles_although_it_starts_on_a_kink():
    own, ramp = (losses.MaxMargin(SIGNS, f) for f in (lambda t: jnp.clip(1 - t, 0, 1), "ramp"))
    top = float(jc.lambda_max(own, reg.Group()))
    assert top == pytest.approx(np.sqrt(np.sum(MISSING == 0, axis=1).max()) / np.sum(MISSING == 0))
    fit = jc.solve(own, reg.Group(), 0.06)
    assert fit.status == jc.Status.STATIONARY
    assert own(fit.params) == pytest.approx(float(ramp(fit.params)))
    # Row by row there is no conflict of signs, so the hinge's minimum is the ramp's.
    assert fit.objective == pytest.approx(
        MODELS["hinge"].minimum(PENALTIES["rows"][1], 0.06), abs=1e-6
    )


def test_your_own_smooth_margin_is_stationary():
    loss = losses.MaxMargin(SIGNS, lambda t: jax.nn.sigmoid(-t))
    fit = jc.solve(loss, reg.Tikhonov(), 1e-3)
    assert fit.status == jc.Status.STATIONARY
    np.testing.assert_allclose(jax.grad(loss)(fit.params), -2e-3 * fit.params, atol=1e-10)


@pytest.mark.slow
def test_the_ramp_gives_up_on_flipped_signs():
    rng = np.random.default_rng(0)
    truth = np.outer(*rng.choice([-1.0, 1.0], (2, 20)))
    flipped = rng.random(truth.shape) < 0.1
    loss, lam = losses.MaxMargin(np.where(flipped, -truth, truth), "ramp"), 0.02
    fit = jc.solve(loss, reg.Trace(), lam)
    assert (fit.status, fit.gap) == (jc.Status.STATIONARY, np.inf)
    # At the truth a flipped sign costs 1, where the hinge would charge 2.
    np.testing.assert_allclose(fit.params, truth, atol=1e-4)
    assert fit.objective == pytest.approx(flipped.mean() + 20 * lam, abs=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: losses.ExponentialPCA([[1, np.inf]]), "Y[0, 1] is inf"),
        (lambda: losses.ExponentialPCA([[np.nan, -1]], families.Poisson()), "Y[0, 1] is -1"),
        (lambda: losses.ExponentialPCA([[np.nan]]), "observed entries"),
        (
            lambda: losses.ExponentialPCA([[1, 2], [0, 0]], families.Poisson(), intercept=True),
            "row[1] is always 0",
        ),
        (lambda: losses.ExponentialPCA([[1.0]], intercept="both"), "'rows', 'columns'"),
        (lambda: losses.ExponentialPCA([[1.0]], families.Multinomial()), "one by one"),
        (lambda: losses.ExponentialPCA([[1.0]], intercept=True)([[0.0]]), "has offsets"),
        (
            lambda: losses.ExponentialPCA(BLOCK_OF_ZEROS, families.Poisson(), intercept=True),
            "Y[0, 2] is 0",
        ),
        (lambda: losses.MaxMargin([[1]], lambda t: 3 * jnp.abs(t), lipschitz=1), "reaches 3"),
        (lambda: losses.MaxMargin([[1]], lambda t: np.maximum(1 - t, 0)), "jax.numpy"),
        (lambda: losses.MaxMargin([[1, 0]]), "Y[0, 1] is 0"),
        (lambda: losses.MaxMargin([[1]], "squared"), "'hinge', 'logistic', 'ramp'"),
        (lambda: losses.MaxMargin([[1]], jnp.sqrt), "finite and Lipschitz"),
        (lambda: losses.MaxMargin([[1]], jnp.sum), "entry by entry"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        build()


def test_the_trace_norm_of_a_long_table_needs_no_square_matrix():
    both = jax.jit(lambda matrix: (reg.Trace()(matrix), reg.Trace().compatibility(matrix)))
    table = np.ones((20_000, 4))
    assert both.lower(table).compile().memory_analysis().temp_size_in_bytes < 10 * table.nbytes


def test_float32_offsets_of_long_columns_are_their_means():
    Y = np.float32(np.random.default_rng(0).normal([1000, 0], size=(200_000, 2)))
    loss = losses.ExponentialPCA(Y, intercept="columns")
    offsets = jax.jit(lambda loss: loss.null_point().intercept)(loss)
    assert_allclose(offsets[-2:], Y.mean(axis=0, dtype=float), atol=1e-3)
