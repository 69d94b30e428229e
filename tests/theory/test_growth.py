"""The functions b, and the fast rate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcons as jc
from jaxcons import families, growth, losses, noise, populations
from jaxcons import regularizers as reg
from tests.theory.monte_carlo import covers

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
X, TRUTH = rng.choice([-1.0, 1.0], (3000, 6)), np.array([1.0, -0.5, 0, 0, 0, 0])


@pytest.mark.parametrize(
    "b",
    [
        growth.StronglyConvex(2),
        growth.SelfConcordant(0.5, 3),
        growth.Minimax(0.5, 2),
        growth.Cone(0.5, 2),
        growth.Squared(growth.Minimax(0.5, 2)),
        growth.Exponential(growth.StronglyConvex(2)),
    ],
    ids=repr,
)
def test_each_inverse_is_the_largest_z_within_y(b):
    y = np.array([1e-3, 0.3, 1.0, 7.0])
    z = b.inverse(y)
    assert np.all((b(z * (1 - 1e-9)) <= y) & (y < b(z * (1 + 1e-9))))
    assert b.inverse(np.inf) == np.inf
    assert b(0.0) == 0


class Terrace(growth.Growth):
    """z², but level from z = 1 to 3, and never above 5."""

    def __call__(self, z):
        return jnp.minimum(z, 1) ** 2 + jnp.clip(z - 3, 0, 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_searched_inverse_goes_to_the_end_of_a_level_stretch(dtype):
    z = Terrace().inverse(np.array([0.25, 1, 2, 5, np.inf], dtype))
    assert_allclose(z, [0.5, 3, 4, np.inf, np.inf], rtol=20 * np.finfo(dtype).eps)


def test_a_searched_inverse_has_a_derivative():
    assert_allclose(jax.grad(Terrace().inverse)(0.04), 2.5)


def test_a_sharp_loss_grows_as_declared_in_each_norm():
    class Largest(jc.Loss):
        def __call__(self, params, intercept=None):
            return jnp.abs(params).max()

        def start(self):
            return jnp.zeros(4)

        def sharpness(self, theta_star):
            return jnp.ones(())

    for ord in (2, np.inf):
        assert growth.of(Largest(), np.zeros(4), ord)(np.linalg.norm(np.ones(4), ord)) == 1
    with pytest.raises(ValueError, match="ord must be 2 or inf"):
        growth.of(losses.GLM(X, X @ TRUTH), TRUTH, ord=1)


def test_a_loss_may_declare_its_growth_for_the_largest_entry_alone():
    class Plain(losses.GLM):
        def growth(self, theta_star):
            return jnp.array(0.5), jnp.array(0.0)

    assert growth.of(Plain(X, X @ TRUTH), TRUTH).nu == 0.5


def test_theorem_2_with_a_b_of_the_users():
    promised = jc.bounds(losses.GLM(X, X @ TRUTH), reg.L1(), TRUTH, 0.01, b=growth.Minimax(0.1, 2))
    assert_allclose(promised[:2], [0.03, 0.115])
    with pytest.raises(ValueError, match="nu2 must"):
        growth.Minimax(1, -1)


def test_the_hinge_grows_linearly():
    P = np.array([[0.9, 0.3], [0.6, 0.2]])
    population = populations.MaxMargin(P)
    expected, truth = population.expected_loss(jax.random.key(0), 4), population.theta_star
    b = growth.of(expected, truth)
    assert_allclose(b.slope, np.min([abs(2 * P - 1), P, 1 - P]) / 4)
    moves = rng.standard_normal((500, 2, 2)) * 10 ** rng.uniform(-3, 1, (500, 2, 2))
    excess = jax.vmap(expected)(truth + moves) - expected(truth)
    assert np.all(excess >= b(np.abs(moves).max(axis=(1, 2))))
    assert growth.of(expected, -truth).slope == 0


def test_the_minimax_cone_is_below_a_logistic_loss_and_above_its_own_b():
    expected = losses.GLM(X, jax.nn.sigmoid(X @ TRUTH), families.Bernoulli())
    b = growth.minimax(expected, TRUTH, radius=0.5)
    moves = rng.standard_normal((500, 6)) * 10 ** rng.uniform(-2, 1, (500, 6))
    excess = jax.vmap(expected)(TRUTH + moves) - expected(TRUTH)
    assert 0.5 < np.max(b(np.abs(moves).max(axis=1)) / excess) <= 1
    assert b(0.5) > growth.of(expected, TRUTH)(0.5)


def test_the_fast_rate_in_closed_form():
    nu, a = np.linalg.eigvalsh(X.T @ X / 3000)[0], 3 * 0.01 * np.sqrt(1 + 4)
    regularizer, expected = reg.L1([1, 2, 3, 4, 5, 6]), losses.GLM(X, X @ TRUTH)
    promised = jc.fast_bounds(expected, regularizer, TRUTH, 0.01, alpha=2, gap=1e-3)
    assert_allclose(promised.error, (a + np.sqrt(a**2 + 2e-3 * nu)) / nu)
    wide = losses.GLM(X[:4], X[:4] @ TRUTH)
    assert jc.fast_bounds(wide, reg.L1(), TRUTH, 0.01).error == np.inf
    assert_allclose(jc.fast_bounds(wide, reg.L1(), TRUTH, 0.01, nu=0.5).error, 0.08 * 2**0.5)
    with pytest.raises(jc.NoGuarantee, match="compatibility"):
        jc.fast_bounds(expected, reg.Tikhonov(), TRUTH, 0.01)


@pytest.mark.parametrize(
    ("family", "regularizer", "truth"),
    [
        (families.Bernoulli(), reg.L1(), np.array([0.5, 0, 0])),
        (families.Gaussian(), 2 * reg.Group([[0, 1], [2]]), np.array([1.0, -1, 0])),
        (families.Gaussian(), reg.Trace(), np.outer([1.0, -1, 0], [1, 2, 0])),
    ],
)
def test_the_fast_rate_covers(family, regularizer, truth):
    design = np.tile(X[:, :3], (3, 1))
    expected = losses.GLM(design, family.mean(design @ truth), family)
    model = noise.Bounded(1) if family.support[1] == 1 else noise.Gaussian(1)
    eps = jc.rate(expected, regularizer, model)

    def trial(key):
        loss = expected.with_response(family.sample(key, expected.y, 1.0))
        fit = jc.solve(loss, regularizer, eps, solver="proximal_gradient")
        return fit.params, fit.gap, expected(fit.params) - expected(truth)

    fits, gaps, excess = jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), 60))
    promised = jc.fast_bounds(expected, regularizer, truth, eps, gap=gaps)
    errors = np.linalg.norm(np.reshape(fits - truth, (60, -1)), axis=1)
    assert covers((errors > promised.error) | (excess > promised.loss), 0.05)
    assert promised.error.max() < 10 * np.median(errors)
