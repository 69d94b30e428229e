"""Where an implicit derivative is easy to get wrong: wide, singular, loose, failed or tied fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from jaxcons.minres import minres
from jaxcons.solvers import differentiability
from tests.reference import regression

X, Y = regression(50, 200)
TOP = np.abs((X - X.mean(axis=0)).T @ Y).max() / 50


@jax.jit
def _lasso(X, lam, tol, max_steps):
    def fit(lam):
        loss = losses.GLM(X, Y, intercept=True)
        solution = jc.solve(loss, reg.L1(), lam, tol=tol, max_steps=max_steps)
        return solution.params, solution

    return jax.jacrev(fit, has_aux=True)(lam)


def lasso(X, lam, tol=1e-10, max_steps=100_000):
    """dθ/dλ, and the fit."""
    return jax.device_get(_lasso(X, float(lam), tol, max_steps))


def findings(X, solution):
    return differentiability(losses.GLM(X, Y, intercept=True), reg.L1(), solution)


def closed_form(params):
    columns, slopes = (X - X.mean(axis=0))[:, params != 0], np.zeros(len(params))
    slopes[params != 0] = -50 * np.linalg.solve(columns.T @ columns, np.sign(params[params != 0]))
    return slopes


@pytest.mark.slow
def test_a_wide_lasso_moves_only_on_its_support():
    slopes, solution = lasso(X, 0.2 * TOP)
    assert_allclose(slopes[:3], [-0.989273, 0.738348, -1.576353], atol=1e-6)
    assert not slopes[3:].any()
    assert findings(X, solution).message == "differentiable"
    assert not lasso(X, 2 * TOP)[0].any()


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-6), (np.float32, 1e-2)])
def test_a_loose_fit_has_the_derivative_of_the_exact_one(dtype, error):
    exact = lasso(X, 0.003 * TOP)[1].params
    slopes, loose = lasso(X.astype(dtype), 0.003 * TOP, tol=1e-2)
    assert np.count_nonzero(loose.params) > np.count_nonzero(exact)
    assert loose.params.dtype == dtype
    assert_allclose(slopes, closed_form(exact), atol=error * np.abs(slopes).max())


def test_duplicate_columns_share_the_derivative_and_are_flagged():
    twins = np.c_[X[:, :-1], X[:, 0]]
    slopes, solution = lasso(twins, 0.2 * TOP)
    assert_allclose(slopes[[0, -1, 1, 2]], [-0.494637, -0.494637, 0.738348, -1.576353], atol=1e-5)
    found = findings(twins, solution)
    assert (found.converged, found.smooth, found.unique, found.solved) == (True, True, False, True)


def test_a_kink_gives_one_side_and_is_flagged():
    slopes, solution = lasso(X, TOP)
    inside = lasso(X, 0.999 * TOP)[0]
    assert not slopes.any() or np.allclose(slopes, inside)
    assert "kink" in findings(X, solution).message


def test_an_unconverged_fit_is_finite_and_flagged():
    slopes, solution = lasso(X, 0.003 * TOP, max_steps=30)
    assert np.count_nonzero(solution.params) > 50
    assert 0 < np.abs(slopes).max() < 1e3
    assert "did not converge" in findings(X, solution).message


@pytest.mark.slow
def test_bad_lanes_and_bad_lambdas_add_nothing_to_a_sharded_gradient():
    ys = np.tile(Y > 0, (4, 1)) * 1.0
    folds = (np.arange(50) % 4 != np.arange(4)[:, None]) * 1.0

    def score(X, weights, lams, y, fold):
        loss = losses.GLM(X, y, families.Bernoulli(), intercept=True, weights=fold)
        path = jc.solve_path(loss, reg.L1(weights), lams)
        return jnp.sum(path.params**2, axis=1) + path.intercept + path.objective

    lanes = jax.shard_map(
        jax.vmap(score, (None, None, None, 0, 0)),
        mesh=Mesh(jax.devices()[:2], "i"),
        in_specs=(P(), P(), P(), P("i"), P("i")),
        out_specs=P("i"),
    )

    @jax.jit
    def pull_back(shared, ys, counted):
        scores, pull = jax.vjp(lambda shared: lanes(*shared, ys, folds), shared)
        return scores, pull(counted)[0]

    shared, counted = (X[:, :6], np.ones(6), np.array([0.02, 0.2, 0.05])), np.ones((4, 3))
    counted[2], counted[:, 1] = 0, 0
    expected = pull_back(shared, ys, counted)[1]
    moved = [pull_back((*shared[:2], shared[2] + h), ys, counted)[0] for h in (-1e-5, 1e-5)]
    assert_allclose(expected[2], np.sum(counted * (moved[1] - moved[0]), axis=0) / 2e-5, rtol=1e-5)
    ys[2, 0], shared[2][1] = np.nan, -1
    scores, found = pull_back(shared, ys, np.ones((4, 3)))
    assert_array_equal(np.isnan(scores), counted == 0)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-6, equal_nan=False)


def test_a_plain_gradient_warns_and_a_sample_of_weight_zero_has_influence():
    def mean(weights, max_steps):
        loss = losses.GLM(np.ones((3, 1)), [1.0, 3.0, 8.0], weights=weights)
        return jc.solve(loss, reg.Tikhonov(), 0.5, max_steps=max_steps).params[0]

    # θ is half the weighted mean.
    assert_allclose(jax.grad(mean)(np.array([1.0, 1.0, 0.0]), 100), [-0.25, 0.25, 1.5])
    with pytest.warns(jc.ConvergenceWarning):
        jax.grad(mean)(np.array([1.0, 1.0, 0.0]), 0)


@pytest.mark.slow
def test_every_mode_and_order_for_a_function_that_closes_over_its_input():
    def ridge(lam, y):
        loss = losses.Custom(lambda theta: (theta - y) ** 2 / 2, 0.0)
        return jc.solve(loss, reg.GaussianKL(), lam).params

    # θ = y / (1 + λ).
    both = jax.jit(jax.jacrev(jax.grad(ridge, (0, 1)), (0, 1)))(1.0, 1.0)
    assert_allclose(both, [[0.25, -0.25], [-0.25, 0]], atol=1e-9)


@pytest.mark.slow
def test_tied_and_zero_singular_values_have_two_derivatives():
    Y, change = np.diag([2.0, 2, 0, 0]), np.random.default_rng(0).standard_normal((4, 4))

    def fit(Y):
        solution = jc.solve(losses.ExponentialPCA(Y), reg.Trace(), 1 / 16)
        return jnp.append(solution.params, solution.objective)

    @jax.jit
    def slope_and_bend(Y, change):
        return jax.jvp(lambda Y: jax.jvp(fit, (Y,), (change,))[1], (Y,), (change,))

    corner = np.outer(*np.eye(4)[:2])
    slope = slope_and_bend(Y, corner)[0][:16].reshape(4, 4)
    assert_allclose(slope, 0.75 * corner + 0.25 * corner.T, atol=1e-8)
    before, after = (slope_and_bend(Y + h * change, change)[0] for h in (-1e-4, 1e-4))
    assert_allclose(slope_and_bend(Y, change)[1], (after - before) / 2e-4, atol=1e-4)


@pytest.mark.parametrize(
    "regularizer",
    [
        reg.Dirty(2.0),
        reg.KSupport(2),
        reg.Linf(),
        reg.LatentGroup([[0, 1], [1, 2]]),
        reg.OfNorm(reg.L1(), reg.Insensitive(1.0)),
    ],
    ids=lambda regularizer: type(regularizer).__name__,
)
def test_a_prox_has_the_right_slope_on_every_piece(regularizer):
    rng = np.random.default_rng(0)
    v, change = rng.standard_normal((2, 300, 3, 4))
    v, steps = v * 10 ** rng.uniform(-1, 1, v.shape), 10 ** rng.uniform(-1, 1, 300)
    if not regularizer.lifted():
        steps[:20] = 0
    prox = jax.jit(jax.vmap(lambda v, step, d: jax.jvp(regularizer.prox, (v, step), (d, 1.0))))
    (here, slope), (there, _) = (prox(v + h * change, steps + h, change) for h in (0, 1e-7))
    assert_allclose(slope, (there - here) / 1e-7, atol=1e-3)


def test_the_bounds_of_a_sign_constraint_beside_groups_are_refused():
    def fit(signs):
        return jc.solve(losses.GLM(X[:, :2], X[:, 2:4]), reg.Group() + signs, 0.1).objective

    with pytest.raises(NotImplementedError, match="build the Box inside"):
        jax.eval_shape(jax.grad(fit), reg.NonNegative())


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-5), (np.float32, 2e-2)])
def test_minres_gives_the_pseudo_inverse(dtype, error):
    rng = np.random.default_rng(0)
    basis, target = np.linalg.qr(rng.standard_normal((60, 60)))[0], rng.standard_normal(60)
    solve = jax.jit(lambda matrix, target: minres(matrix.__matmul__, target))
    for nullity in (0, 5):
        values = rng.choice([-1, 1], 60) * np.geomspace(0.1, 2, 60) * (np.arange(60) >= nullity)
        matrix = basis * values @ basis.T
        found, outcome = solve(matrix.astype(dtype), target.astype(dtype))
        expected = np.linalg.pinv(matrix, 1e-10) @ target
        assert_allclose(found, expected, atol=error * np.abs(expected).max())
        assert outcome.singular == (nullity > 0)


def test_rough_products_cost_minres_no_digits():
    rng = np.random.default_rng(0)
    basis, target = np.linalg.qr(rng.standard_normal((60, 60)))[0], rng.standard_normal(60)

    @jax.jit
    def solve(matrix):
        def apply(x, exact):
            return jnp.where(exact, matrix @ x, matrix.astype("f4") @ x.astype("f4"))

        return minres(apply, target, roughly=True)

    # Float32 is enough for the first two, and cannot tell the last two apart.
    for least in (0.1, 1e-3, 1e-9, 0):
        values = np.r_[least, rng.choice([-1, 1], 59) * np.geomspace(0.1, 2, 59)]
        found, outcome = solve(basis * values @ basis.T)
        expected = basis @ (np.linalg.pinv(np.diag(values)) @ basis.T @ target)
        assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
        assert outcome.singular == (least == 0)
        assert least < 1e-3 or outcome.residual < 1e-7


@pytest.mark.slow
def test_the_objective_rises_from_no_penalty_at_the_rate_of_the_regularizer():
    loss, squared = losses.GLM(np.eye(2), [1.0, 2.0]), reg.OfNorm(reg.L1(), reg.Polynomial(2))
    slope = jax.grad(lambda lam: jc.solve(loss, squared, lam).objective)(0.0)
    assert slope == pytest.approx((1 + 2) ** 2 + 1 / 4)


@pytest.mark.slow
def test_a_threshold_beyond_float32_leaves_the_derivative_finite():
    X = np.random.default_rng(0).standard_normal((12, 3)) * [1e-7, 1e7, 1e7]
    loss = losses.GaussianGraphical(X.astype(np.float32))
    lam = 2 * jc.lambda_max(loss, reg.L1())
    assert jax.grad(lambda lam: jc.solve(loss, reg.L1(), lam).params[0, 1])(lam) == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_penalty_that_overflows_leaves_an_unpenalized_fit_its_derivatives(mode):
    def fitted(y):
        fit = jc.solve(losses.GLM(np.eye(2), y), reg.OfNorm(reg.L2(), reg.Exponential()), 0.0)
        return fit.params, fit.objective

    y = np.array([1e4, 1.0])
    of_params, of_objective = mode(fitted)(y)
    np.testing.assert_allclose(of_params, np.eye(2), atol=1e-8)
    np.testing.assert_allclose(of_objective, -y / 2)


@pytest.mark.slow
def test_latent_groups_leave_no_penalty_along_their_best_parts():
    y = np.array([3.0, 2.0, 1.0])
    loss, latent = losses.GLM(np.eye(3), y), reg.LatentGroup([[0, 1], [1, 2]])
    slope = jax.jacfwd(lambda lam: jc.solve(loss, latent, lam).params)(0.0)
    # The norm is that of (θ₁ + θ₃, θ₂), and the loss's curvature is 1/3.
    assert_allclose(slope, -3 * np.array([4, 2, 4]) / np.hypot(4, 2), rtol=1e-4)


@pytest.mark.slow
def test_the_objective_has_a_slope_where_an_own_norm_has_none():
    class Pairs(jc.Regularizer):
        def __call__(self, params):
            return jnp.linalg.norm(params.reshape(2, 2), axis=1).sum()

        def prox(self, v, step):
            return reg.Group([[0, 1], [2, 3]]).prox(v, step)

    loss = losses.GLM(np.eye(4), [3.0, 4.0, 0.1, 0.1])
    assert_allclose(jax.grad(lambda lam: jc.solve(loss, Pairs(), lam).objective)(0.25), 4)
