"""What holds for least squares holds for each other loss."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import PredefinedSplit

import jaxcons as jc
from tests.pitfalls.kinds import KINDS, REAL, N, Y, each

UNWEIGHTED = ("graphical", "pac-bayes", "posterior", "custom")
WEIGHTED = [name for name in KINDS if name not in UNWEIGHTED]
OF_ENTRIES = ("completion", "hinge")
OF_ROWS = [name for name in WEIGHTED if name not in OF_ENTRIES]
GLMS = ["squares", "logistic", "gamma", "multinomial"]
WITH_A_GAP = [name for name in KINDS if name not in ("clustering", "posterior", "custom")]


def quietly(call, *args, **options):
    with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
        return call(*args, **options)


@each(quick=["graphical"])
def test_new_data_and_a_new_lambda_compile_nothing(name, caplog):
    kind = KINDS[name]
    kind.fit()
    with jax.log_compiles():
        for shift, lam in enumerate([0.3, np.float64(0.2), np.float32(0.1), 1]):
            kind.fit(np.roll(kind.data, shift + 1, axis=0), lam)
    assert "Compiling" not in caplog.text


@each(quick=["graphical"])
def test_a_short_budget_warns(name):
    with pytest.warns(jc.ConvergenceWarning, match="max_steps"):
        fit = KINDS[name].fit(max_steps=int(name != "pac-bayes"))
    assert fit.status == jc.Status.MAX_STEPS
    assert 0 < fit.residual < np.inf


@each(WITH_A_GAP)
def test_the_gap_covers_the_excess_after_each_step(name):
    kind = KINDS[name]
    best = kind.fit()
    for steps in range(11):
        early = quietly(kind.fit, max_steps=steps)
        assert 0 <= early.gap < np.inf
        assert -best.gap - 1e-13 <= early.objective - best.objective <= early.gap + 1e-13


@each([name for name in KINDS if name != "pac-bayes"])
def test_the_order_of_the_columns_does_not_matter(name):
    kind = KINDS[name]
    fit, mirrored = kind.fit(), kind.fit(kind.data[:, ::-1])
    assert abs(fit.objective - mirrored.objective) <= (1e-7 if name == "hinge" else 1e-9)


@each()
def test_a_path_is_the_separate_fits_in_the_given_order(name):
    kind = KINDS[name]
    lams = kind.lam * np.array([0.5, 4, 0.1, 1, 4])
    path = jc.solve_path(kind.loss(), kind.regularizer, lams)
    assert_array_equal(path.lam, lams)
    separate = [kind.fit(lam=lam).objective for lam in lams]
    assert_allclose(path.objective, separate, 0, 1e-7 if name == "hinge" else 1e-9)


@each()
def test_a_bad_lane_stops_at_once_and_a_fit_of_zeros_has_finite_derivatives(name):
    kind = KINDS[name]
    lanes, lams = np.stack([kind.data] * 4), np.array([kind.lam, 1e3, kind.lam, np.nan])
    lanes[2, 0, 0] = np.inf if np.isnan(kind.data).any() else np.nan

    def size(data, lam):
        fit = kind.fit(data, lam)
        return jnp.sum(fit.params**2) + jnp.sum(fit.intercept) + fit.objective, fit

    (in_data, in_lam), fits = jax.jit(jax.vmap(jax.grad(size, (0, 1), has_aux=True)))(lanes, lams)
    assert fits.converged[:2].all()
    assert (fits.status[2:] == jc.Status.INVALID_INPUT).all()
    assert not fits.steps[2:].any()
    assert_allclose(fits.objective[0], kind.fit().objective, 0, 1e-7 if name == "hinge" else 1e-9)
    assert np.isfinite(in_data[:2]).all()
    assert np.isfinite(in_lam[:2]).all()
    assert not in_lam[2:].any()


@each(quick=["completion"])
def test_the_loss_has_two_finite_derivatives_at_its_start(name):
    kind = KINDS[name]
    intercept = kind.loss().null_point().intercept

    def value(params, data):
        return kind.build(data)(params, intercept)

    found = jax.jit(jax.jacfwd(jax.grad(value, (0, 1))))(kind.loss().start(), kind.data)
    assert all(np.isfinite(x).all() for x in found)


@each([name for name in KINDS if name != "custom"])
def test_the_held_out_loss_has_the_slope_of_its_differences(name):
    kind = KINDS[name]
    criterion = jc.HeldOutLoss(kind.loss(), lambda lam: (kind.regularizer, lam), 3, tol=1e-11)
    both = jax.jit(jax.value_and_grad(criterion))
    lam = 1.07 * kind.lam  # With signs for data, a round λ is a kink.
    (below, _), (_, slope), (above, _) = (both(lam * (1 + h)) for h in (-1e-4, 0, 1e-4))
    assert_allclose(slope, (above - below) / (2e-4 * lam), 1e-2)


@each(OF_ROWS)
def test_weights_are_repeats_in_lambda_max_the_grid_and_the_folds(name):
    kind, counts = KINDS[name], np.arange(N) % 3
    rows = np.repeat(np.arange(N), counts)
    weighted = kind.build(kind.data, weights=counts)
    repeated = kind.build(kind.data[rows], rows=rows, weights=np.ones(N))
    folds = Y.argsort().argsort() % 3  # Each class is then in each fold.
    found = [
        jc.cross_validate(loss, kind.regularizer, 4, PredefinedSplit(fold), tol=1e-10)
        for loss, fold in [(weighted, folds), (repeated, folds[rows])]
    ]
    assert_allclose(found[0].lams, found[1].lams, 1e-6)
    assert_allclose(found[0].mean, found[1].mean, 1e-4)


@each(OF_ENTRIES)
def test_an_entry_of_no_weight_is_a_missing_one(name):
    kind, kept = KINDS[name], np.arange(REAL.size).reshape(REAL.shape) % 7 > 0
    weighted = kind.build(np.where(kept, kind.data, -kind.data), weights=1e6 * kept)
    missing = kind.build(np.where(kept, kind.data, np.nan))
    found = [
        jc.cross_validate(loss, kind.regularizer, 4, 3, tol=1e-7) for loss in (weighted, missing)
    ]
    assert_allclose(found[0].lams, found[1].lams, 1e-9)
    assert_allclose(found[0].losses, found[1].losses, 1e-6)


@each([*GLMS, "nonparametric", "posterior", "graphical", "family", "completion"])
def test_a_column_that_is_constant_only_in_a_fold(name):
    kind = KINDS[name]
    data = kind.data.copy()
    data[1:, 2] = 0 if name == "family" else 1
    data[0, 2] = 1 if name == "family" else -1
    found = jc.cross_validate(kind.build(data), kind.regularizer, 4, 3, tol=1e-6)
    assert np.isfinite(found.losses).all()


@each(["pseudo", "ising"])
def test_a_spin_that_is_constant_only_in_a_fold_has_no_finite_field_unless_penalized(name):
    kind = KINDS[name]
    data = kind.data.copy()
    data[:, 2] = np.where(np.arange(len(data)), 1, -1)
    with pytest.raises(ValueError, match=r"in fold .* penalize_diagonal.* column\[2\] is 1"):
        jc.cross_validate(kind.build(data), kind.regularizer, 4, 3, tol=1e-6)
    loss = kind.build(data, penalize_diagonal=True)
    assert np.isfinite(jc.cross_validate(loss, kind.regularizer, 4, 3, tol=1e-6).losses).all()


#: The powers of the data's unit that λ and θ have.
POWERS = {
    **dict.fromkeys(["squares", "logistic", "poisson", "multinomial", "custom"], (1, -1)),
    "graphical": (2, -2),
    "completion": (1, 1),
    "clustering": (1, 1),
    "nonparametric": (0, 0),
}


@each(POWERS, quick=["graphical"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_units_of_the_data_do_not_matter(name, unit):
    kind, (of_lam, of_params) = KINDS[name], POWERS[name]
    fit = kind.fit(unit * kind.data, kind.lam * unit**of_lam)
    assert_allclose(fit.params / unit**of_params, kind.fit().params, atol=1e-6)


@each([name for name in KINDS if name not in ("pac-bayes", "posterior", "poisson", "clustering")])
def test_lambda_max_is_where_the_fit_leaves_zero(name):
    kind = KINDS[name]
    top = float(jc.lambda_max(kind.loss(), kind.regularizer))
    above, below = (kind.fit(lam=share * top).params for share in (1.01, 0.99))
    seen = 1 - np.eye(len(above)) if name in ("graphical", "ising", "pseudo") else 1
    assert not np.any(seen * above)
    assert np.any(seen * below)


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_a_loss_keeps_its_data_when_the_user_reuses_the_array(name):
    kind = KINDS[name]
    # JAX may adopt a buffer that is aligned like this one.
    memory = np.empty(kind.data.nbytes + 64, np.uint8)
    data = np.ndarray(kind.data.shape, float, memory, offset=-memory.ctypes.data % 64)
    data[...] = kind.data
    loss = kind.build(data)
    before = jax.tree.map(np.array, jax.tree.leaves(loss))
    data[...] = 7
    for leaf, kept in zip(jax.tree.leaves(loss), before, strict=True):
        np.testing.assert_array_equal(leaf, kept)
