import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxcons as jc
from jaxcons import bases, families, losses, noise, populations
from jaxcons import regularizers as reg
from tests.catalogue import rows
from tests.reference import Model

pytestmark = [
    pytest.mark.filterwarnings("ignore:Solution may be inaccurate"),
]
N, Q, KEY = 60, 4, jax.random.key(0)
U = np.random.default_rng(0).random((N, 3))
U[:2] = [[0], [1]]
X = U * [1e-6, 5, 1e3] + [0, -7, 1.7e9]
Y = np.random.default_rng(1).poisson(np.exp(3 + np.sin(4 * U[:, 0])))
THETA = np.random.default_rng(2).standard_normal((3, Q)) / 4


def cosines(u):
    return np.sqrt(2) * np.cos(np.pi * u[..., None] * np.arange(1, Q + 1))


def counts(X=X, y=Y, **options):
    return losses.Nonparametric(X, y, families.Poisson(), **{"q": Q} | options)


@pytest.mark.parametrize("basis", bases.BASES.values())
def test_a_basis_is_orthonormal_and_orthogonal_to_the_constant(basis):
    u = (np.arange(2**13) + 0.5) / 2**13
    values = np.c_[np.ones_like(u), basis(u, 11)]
    assert_allclose(values.T @ values / len(u), np.eye(12), atol=1e-3)


def test_the_polynomials_are_legendre_s():
    u, k = (np.arange(2**13) + 0.5) / 2**13, np.arange(1, 12)
    expected = np.sqrt(2 * k + 1) * special.eval_legendre(k, 2 * u[:, None] - 1)
    assert_allclose(bases.legendre(u, 11), expected, atol=1e-12)


@pytest.mark.slow
def test_a_sparse_additive_fit_matches_cvxpy():
    loss, model = counts(), Model(cosines(U).reshape(N, -1), Y, "poisson")
    solution = jc.solve(loss, reg.Group(), 2.0)
    params, intercept, minimum = model.minimize(lambda t: rows(2)(t.reshape((3, Q), "C")), 2.0)
    assert solution.status == jc.Status.OPTIMAL
    assert_array_equal(np.any(np.asarray(solution.params), axis=1), [True, False, False])
    assert_allclose(solution.params, params.reshape(3, Q), atol=1e-5)
    assert_allclose(solution.objective, minimum, rtol=1e-8)
    fitted = np.exp(model.X @ params + intercept)
    assert_allclose(loss.predict(X, solution.params, solution.intercept), fitted, rtol=1e-4)
    assert_allclose(loss.predict(X, solution.params), fitted, rtol=1e-4)


def test_prediction_is_constant_beyond_the_range_and_along_a_constant_input():
    loss = counts(np.c_[X[:, :2], np.r_[0.3, np.full(N - 1, 0.1 * 3)]])
    assert not np.any(loss.features(X)[:, 2])
    u, offset = U * 3 - 1, U[:, 0]
    eta = np.einsum("ijk,jk->i", cosines(u[:, :2].clip(0, 1)), THETA[:2]) + 0.5 + offset
    predicted = loss.predict(u * [1e-6, 5, 1] + [0, -7, 0], THETA, 0.5, offset=offset)
    assert_allclose(predicted, np.exp(eta))


def test_a_working_set_takes_whole_rows():
    loss, chosen = counts(intercept=False), np.array([0, 2])

    @jax.jit
    def products(direction):
        hessian = loss.hessian(loss.evaluate(THETA))
        return hessian.restrict(chosen) @ direction[chosen], (hessian @ direction)[chosen]

    assert_allclose(*products(THETA * [[1], [0], [1]]))


def test_shapes():
    def shape(X, y, **options):
        return jax.eval_shape(
            lambda X, y: losses.Nonparametric(X, y, **options).start(), X, y
        ).shape

    assert shape(X[:, 0], Y) == (1, 8)
    assert shape(np.zeros(1000), np.zeros(1000)) == (1, 20)
    assert shape(X, Y, basis="haar") == (3, 15)
    assert shape(X, np.c_[Y, Y], q=lambda n: n // 10) == (3, 6, 2)


def test_it_can_be_built_under_vmap_and_from_a_numpy_basis():
    broken = np.where(U > 0.99, np.inf, U)
    values = jax.jit(jax.vmap(lambda X: counts(X)(THETA, 1.0)))(np.array([3 * U, broken]))
    own = counts(U, basis=lambda u, q: cosines(np.asarray(u)))
    assert_allclose(values[0], own(THETA, 1.0))
    assert np.isnan(values[1])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: counts(np.where(U[7, 1] == U, np.nan, X)), r"X\[7, 1\] is nan"),
        (lambda: counts(y=np.r_[-1, Y[1:]]), r"y\[0\] is -1"),
        (lambda: counts(domain=(0, 1)), r"within the domain, but X\[0, 1\] is -7"),
        (lambda: counts(domain=([0, 0], 1)), "each of 3 inputs"),
        (lambda: counts(q=2.5), "q must be a whole number"),
        (lambda: counts(basis="spline"), "basis must be one of"),
        (lambda: counts(basis=lambda u, q: u), r"must have shape \(len\(u\), q\)"),
        (lambda: counts().predict(X[:, :2], THETA, 0), "each of 3 inputs"),
        (lambda: populations.Nonparametric(THETA, q=2).expected_loss(KEY, N), "at least the 4"),
        (lambda: populations.Nonparametric(THETA, design=X).expected_loss(KEY, N), "the domain"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_expected_loss_is_the_mean_of_the_draws():
    population = populations.Nonparametric(THETA, families.Bernoulli(), design=U)
    expected, at = population.expected_loss(KEY, N), np.ones((3, Q))
    assert_allclose(expected.y, special.expit(np.einsum("ijk,jk->i", cosines(U), THETA)))
    draw = jax.jit(jax.vmap(lambda key: population.draw(key, expected)(at)))
    assert stats.ttest_1samp(draw(jax.random.split(KEY, 4000)), float(expected(at))).pvalue > 1e-6


@pytest.mark.slow
def test_a_sweep_with_a_growing_basis():
    population = populations.Nonparametric(THETA[:, :2], design=U, q=lambda n: n // 15)
    result = jc.sweep(population, reg.L1(), [N], [1], trials=200, noise=noise.SubGaussian(1))
    assert result.check().ok
    assert np.isfinite(result.error_bound).all()
    lengths = np.linalg.norm(cosines(U), axis=0) / N
    assert_allclose(np.sum(2 * np.exp(-((result.eps_theory / lengths) ** 2) / 2)), 0.05)
    errors = np.random.default_rng(0).standard_normal((2000, N))
    deviations = np.abs(errors @ cosines(U).reshape(N, -1) / N).max(axis=1)
    assert stats.ks_2samp(result.deviations[0], deviations).pvalue > 1e-6
