"""What only large designs get: storage by columns, lanes in turns, and a Gram matrix on demand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from jaxcons.accelerated import Effort
from jaxcons.column_design import ColumnDesign
from jaxcons.design import combine_rows
from jaxcons.solvers.kept_model import KeptModel
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.working_set import working_set_step
from tests.reference import regression

N, P = 301, 907  # No page divides either.
X, Y = regression(N, P)


def lasso(X, y, lam, weights=None):
    return Lasso(lam, tol=1e-13, max_iter=100_000).fit(X, y, weights).coef_


def test_columns_agree_with_numpy():
    design, rng = losses.GLM(X, Y).design, np.random.default_rng(0)
    weights, center, values = rng.random(N), rng.random(P), rng.standard_normal((N, 2))
    assert isinstance(design, ColumnDesign)
    assert_allclose(design.rmatvec(values), X.T @ values)
    assert_allclose(design.careful_rmatvec(jnp.asarray(values)), X.T @ values)
    assert_allclose(design.column_squares(weights, None), weights @ X**2)
    assert_allclose(design.column_squares(weights, center), weights @ (X - center) ** 2)
    peaks = np.max(weights[:, None] * np.abs(X - center), axis=0)
    assert_allclose(design.column_peaks(weights, center), peaks)
    assert_allclose(design.scaled(center).absolute().dense(), np.abs(X * center))


@pytest.mark.parametrize("tasks", [(), (3,)])
def test_a_product_on_the_support_has_the_value_and_the_slopes_of_the_whole(tasks):
    design, rng = losses.GLM(X, Y).design, np.random.default_rng(0)
    product = jax.jit(jax.vmap(ColumnDesign.matvec_on_support, (None, 0)))
    for count in (0, 1, 108, 109, 140, P):
        lanes = rng.standard_normal((2, P, *tasks))
        lanes[0, rng.permutation(P)[count:]] = lanes[1, : P - count] = 0
        assert_allclose(product(design, lanes), [X @ lane for lane in lanes], atol=1e-11)
    slopes = jax.grad(lambda params: design.matvec_on_support(params).sum())(0 * lanes[0])
    assert_allclose(slopes.T, np.broadcast_to(X.sum(axis=0), slopes.T.shape))


def test_a_loss_built_from_numpy_deviates_like_one_built_on_the_device():
    pair = losses.GLM(X, Y), losses.GLM(jnp.asarray(X), 0 * Y)
    assert_allclose(jc.deviation(*pair, reg.L1()), np.abs(Y @ X).max() / N)
    with pytest.raises(ValueError, match="same design"):
        jc.deviation(pair[0], losses.GLM(jnp.asarray(X[::-1]), Y), reg.L1())


@pytest.mark.slow
def test_lanes_in_turns_have_their_own_fits_and_slopes():
    weights, lams = np.random.default_rng(0).random((3, N)), np.array([0.5, 0.015, np.nan])

    def fit(lam, weights):
        return jc.solve(losses.GLM(X, Y, intercept=True, weights=weights), reg.L1(), lam).params

    both = jax.jit(jax.vmap(lambda lam, w: jax.jvp(lambda lam: fit(lam, w), (lam,), (1.0,))))
    params, slopes = both(lams, weights)
    assert np.count_nonzero(params[0]) < 100 < 128 < np.count_nonzero(params[1])
    assert np.isnan(params[2]).all()
    for lane in (0, 1):
        here, beside = (lasso(X, Y, lams[lane] + h, weights[lane]) for h in (0, 1e-7))
        assert_allclose(params[lane], here, atol=1e-7)
        assert_allclose(slopes[lane], (beside - here) / 1e-7, atol=1e-3)


@pytest.mark.slow
def test_lanes_in_turns_are_well_typed_under_shard_map():
    def slopes(loss, lams):
        return jax.vmap(jax.grad(lambda lam: jc.solve(loss, reg.L1(), lam).params.sum()))(lams)

    mesh, lanes = jax.make_mesh((2,), ("lane",), (AxisType.Auto,)), PartitionSpec("lane")
    sharded = jax.shard_map(slopes, mesh=mesh, in_specs=(PartitionSpec(), lanes), out_specs=lanes)
    loss, lams = losses.GLM(X, Y > 0, families.Bernoulli()), np.array([0.1, 0.05, 0.02, 0.01])
    assert_allclose(jax.jit(sharded)(loss, lams), jax.jit(slopes)(loss, lams), rtol=1e-6)


@pytest.mark.slow
def test_a_path_on_a_traced_design_matches_scikit_learn():
    lams = np.geomspace(1, 0.05, 8)
    path = jax.jit(lambda X: jc.solve_path(losses.GLM(X, Y, intercept=True), reg.L1(), lams))(X)
    assert_allclose(path.params, [lasso(X, Y, lam) for lam in lams], atol=1e-7)


def test_a_tall_fit_is_right_whether_or_not_it_needs_every_column():
    X, y = regression(1100, 260)
    loss, supports = losses.GLM(X, y, intercept=True), []
    for lam in (0.3, 0.014, 1e-3):
        fit = jc.solve(loss, reg.L1(), lam)
        assert fit.converged
        assert_allclose(fit.params, lasso(X, y, lam), atol=1e-7)
        supports.append(np.count_nonzero(fit.params))
    assert supports[0] < 32 < supports[1] < 128 < supports[2]
    budget = 3 * fit.steps // 4
    with pytest.warns(jc.ConvergenceWarning):
        assert jc.solve(loss, reg.L1(), 1e-3, max_steps=budget).steps == budget


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "lam"), [((4000, 40), 1e-3), ((1100, 1200), 0.013)])
def test_a_slope_solved_in_float32_first_has_the_digits_of_float64(shape, lam):
    X, y = regression(*shape)
    loss = losses.GLM(X, y)
    slope_at = jax.jit(
        lambda loss, tol: jax.jvp(
            lambda lam: jc.solve(loss, reg.L1(), lam, tol=tol, support_tol=tol).params,
            (lam,),
            (1.0,),
        )
    )
    for tol, error in ((1e-10, 1e-6), (1e-6, 1e-4)):
        params, slopes = slope_at(loss, tol)
        on = X[:, params != 0]
        expected = -np.linalg.solve(on.T @ on / len(X), np.sign(params[params != 0]))
        assert len(expected) > shape[1] / 4
        assert_allclose(slopes[params != 0], expected, atol=error * np.abs(expected).max())


@pytest.mark.slow
def test_folds_of_a_tall_logistic_fit_take_turns_and_keep_their_own_weights():
    X, y = regression(2000, 20)
    labels, splits = y > np.median(y), list(KFold(3).split(X))
    loss = losses.GLM(X, labels, families.Bernoulli(), intercept=True)
    found = jc.cross_validate(loss, reg.Tikhonov(), [0.1, 0.001], splits, tol=1e-9)
    for fold, (train, test) in enumerate(splits):
        for index, lam in enumerate(found.lams):
            peer = LogisticRegression(alpha=2 * lam * len(train), tol=1e-10).fit(
                X[train], labels[train]
            )
            expected = log_loss(labels[test], peer.predict_proba(X[test]))
            assert_allclose(found.losses[fold, index], expected, rtol=1e-5)


@pytest.mark.slow
def test_a_tall_logistic_path_forms_few_matrices_and_matches_scikit_learn(monkeypatch):
    X, y = regression(3000, 40)
    y, lams, formed, form = y > np.median(y), np.geomspace(0.1, 1e-3, 30), [], KeptModel._of

    def counted(hessian):
        jax.debug.callback(lambda: formed.append(1))
        return form(hessian)

    monkeypatch.setattr(KeptModel, "_of", staticmethod(counted))
    path = jc.solve_path(losses.GLM(X, y, families.Bernoulli(), intercept=True), reg.L1(), lams)
    peer = LogisticRegression(alpha=3000 * lams[-1], l1_ratio=1, solver="saga", tol=1e-11)
    assert_allclose(path.params[-1], peer.set_params(max_iter=10_000).fit(X, y).coef_[0], atol=1e-7)
    assert 1 < len(formed) < len(lams)


@pytest.mark.parametrize("shape", [(40_001, 53), (1031, 2039)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_data_copied_by_threads_is_whole_and_is_checked(shape, order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.standard_normal(shape) + 10 * rng.integers(-1, 2, shape[1]), order=order)
    y, weights = X[:, 0], rng.random(len(X))
    loss = losses.GLM(X, y, intercept=True, weights=weights, standardize=True)
    spread = np.sqrt(np.cov(X[:, -5:].T, aweights=weights, ddof=0).diagonal())
    assert_allclose(1 / loss.scale[-5:], spread)
    assert_allclose(loss.design.dense() + loss.center, X * loss.scale, atol=1e-13)
    assert_allclose(loss.center / loss.scale, np.clip(0, X.min(axis=0), X.max(axis=0)))
    peaks = np.max(weights[:, None] * np.abs(X - X[0]), axis=0)
    assert_allclose(losses.GLM(X, y).design.column_peaks(weights, X[0]), peaks)
    X[-1, 7] = np.nan
    with pytest.raises(ValueError, match=rf"X\[{len(X) - 1}, 7\] is nan"):
        losses.GLM(X, y)


@pytest.mark.parametrize("shape", [(40_001, 53), (9001, 131), (6001, 199)])
def test_a_gram_matrix_summed_by_blocks_counts_each_row_once(shape):
    rng = np.random.default_rng(0)
    X, center = rng.standard_normal(shape), rng.random(shape[1])
    weights, change = rng.random((2, len(X)))
    design = losses.GLM(X, X[:, 0]).design
    found = jax.jit(lambda X, w: jax.jvp(lambda w: X.gram(w, center), (w,), (change,)))
    expected = [(X - center).T * w @ (X - center) for w in (weights, change)]
    assert_allclose(found(design, weights), expected, atol=1e-8)


def test_one_vector_gives_the_same_product_under_each_transform():
    rng = np.random.default_rng(0)
    matrices, vectors = rng.standard_normal((2, 907, 601)), rng.standard_normal((2, 907))

    @jax.jit
    def products(matrices, vectors):
        shared = jax.vmap(combine_rows, (None, 0))(matrices[0], vectors)
        slope = jax.grad(lambda vector: combine_rows(matrices[0], vector).sum())(vectors[0])
        return shared, jax.vmap(combine_rows)(matrices, vectors), slope

    expected = vectors @ matrices[0], np.vecmat(vectors, matrices), matrices[0].sum(axis=1)
    for ours, theirs in zip(products(matrices, vectors), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-11)


def test_a_round_on_nearly_equal_columns_leaves_room_in_its_set():
    """A set that came back full would double in each round, until it held every column."""
    rng = np.random.default_rng(0)
    X = lfilter([0.045], [1, -0.999], rng.standard_normal((500, 4000)))
    loss = losses.GLM(X, X[:, ::500].sum(axis=1))

    @jax.jit
    def first_round(loss):
        problem = Problem.build(loss, reg.L1())
        lam = jnp.abs(problem.null.gradient).max() / 50
        return working_set_step(problem, problem.null, lam, None, Effort(1e-4, 2000)).params

    assert 0 < np.count_nonzero(first_round(loss)) < 256 / 1.25


@pytest.mark.slow
def test_a_fill_value_in_a_row_of_no_weight_changes_nothing():
    def fit(fill):
        filled, weights = np.r_[np.full((1, P), fill), X[1:]], np.arange(N) > 0
        loss = losses.GLM(filled, Y > 0, families.Bernoulli(), weights=weights)
        return jc.solve(loss, reg.L1(), 0.03, max_steps=3000).params

    assert_allclose([fit(1e20), fit(9.97e36)], 2 * [fit(0.0)], atol=1e-7)
