"""Each convex matrix loss, with several kinds of regularizer, against cvxpy."""

import numpy as np
import pytest

import jaxcons as jc
from jaxcons import regularizers as reg
from tests.losses.pairs import MODELS, PENALTIES

# Each pair is a compiled program, so they are chosen to cover each way in which the two meet.
QUICK_PAIRS = [
    ("graphical", "l1"),
    ("pca", "elastic net"),
    ("hinge", "trace"),
    ("logistic", "rows"),
]
SLOW_PAIRS = [
    ("graphical, wide", "upper l1"),
    ("graphical, penalized diagonal", "l1"),
    ("graphical", "rows"),
    ("graphical", "trace"),
    ("ising", "l1 + box"),
    ("ising, pseudo", "upper l1"),
    ("pca, offsets", "trace"),
    ("pca, counts", "l1"),
    ("pca, gamma", "tikhonov"),
    ("hinge", "upper l1"),
]
PAIRS = [*QUICK_PAIRS, *(pytest.param(*pair, marks=pytest.mark.slow) for pair in SLOW_PAIRS)]


@pytest.mark.parametrize(("name", "penalty_name"), PAIRS)
def test_fit_is_optimal_and_every_gap_is_valid(name, penalty_name):
    model, (regularizer, penalty) = MODELS[name], PENALTIES[penalty_name]
    loss = model.loss(np.float64)
    top = float(np.abs(model.seen * loss.null_point().gradient).max())
    for lam in (top / 3, top / 20):
        least = model.minimum(penalty, lam)
        for max_steps in (1, 3, 10):
            with pytest.warns(jc.ConvergenceWarning):
                early = jc.solve(loss, regularizer, lam, tol=0, max_steps=max_steps)
            assert model.objective(penalty, lam, early.params) - least <= early.gap + 2e-8 < np.inf
        fit = jc.solve(loss, regularizer, lam, tol=1e-9)
        value = model.objective(penalty, lam, fit.params)
        assert fit.status == jc.Status.OPTIMAL
        assert value == pytest.approx(least, abs=1e-7)
        assert fit.objective == pytest.approx(value, abs=1e-7)
        penalized = float(fit.objective - lam * regularizer(model.seen * fit.params))
        assert loss(fit.params, fit.intercept) == pytest.approx(penalized, abs=1e-10)
        assert not model.symmetric or np.array_equal(fit.params, fit.params.T)


@pytest.mark.parametrize(
    ("name", "penalty_name"), [("graphical", "rows"), ("pca, offsets", "trace"), ("hinge", "trace")]
)
@pytest.mark.slow
def test_lambda_max_is_where_the_fit_leaves_zero(name, penalty_name):
    model, regularizer = MODELS[name], PENALTIES[penalty_name][0]
    loss = model.loss(np.float64)
    top = float(jc.lambda_max(loss, regularizer))
    above, below = (jc.solve(loss, regularizer, share * top, tol=1e-9) for share in (1.01, 0.99))
    assert not np.any(model.seen * above.params)
    assert np.abs(model.seen * below.params).max() > 1e-4


@pytest.mark.parametrize("name", ["graphical", "hinge"])
@pytest.mark.slow
def test_float32_converges_with_a_valid_gap(name):
    model, penalty = MODELS[name], PENALTIES["l1"][1]
    fit = jc.solve(model.loss(np.float32), reg.L1(), 0.02)
    assert fit.params.dtype == np.float32
    assert fit.status == jc.Status.OPTIMAL
    assert model.objective(penalty, 0.02, fit.params) - model.minimum(penalty, 0.02) <= fit.gap
