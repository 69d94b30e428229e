"""Every regularizer through one harness: its own properties, and cvxpy's answers."""

import warnings

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cvxpy.transforms import indicator
from numpy.testing import assert_allclose

import jaxcons as jc
from jaxcons import regularizers as reg
from tests.catalogue import CASES, P
from tests.reference import FAMILIES, Model, least, responses

pytestmark = [
    pytest.mark.filterwarnings("ignore:Solution may be inaccurate"),
]
every = pytest.mark.parametrize("name", CASES)
NORMS = [name for name, case in CASES.items() if isinstance(case.regularizer, jc.Norm)]
# cvxpy meets its constraints, and so its minimum, only this well.
CVXPY_ERROR = 2e-8


def inputs(shape):
    draws = np.random.default_rng(0).standard_normal((*shape, 4))
    return np.moveaxis(draws * [0.01, 0.5, 1, 5], -1, 0)


def slow_if_split(name):
    """A prox that iterates takes long to compile."""
    regularizer, _, shape = CASES[name]
    memory = jax.eval_shape(regularizer.blank_memory, jax.ShapeDtypeStruct(shape, np.float64))
    return pytest.param(name, marks=[pytest.mark.slow] * bool(jax.tree.leaves(memory)))


class TestAlone:
    @pytest.mark.parametrize("name", list(map(slow_if_split, CASES)))
    def test_properties_value_and_prox(self, name):
        regularizer, penalty, shape = CASES[name]
        jc.testing.check_regularizer(regularizer, shape)
        landed = jax.jit(jax.vmap(regularizer.prox, (0, None)))(inputs(shape), 0.7)
        for v, x, value in zip(inputs(shape), landed, jax.vmap(regularizer)(landed), strict=True):
            theta = cp.Variable(shape)
            minimum = least(cp.sum_squares(theta - v) / 1.4 + penalty(theta))
            assert_allclose(value, least(penalty(cp.Constant(np.asarray(x)))), 1e-8, CVXPY_ERROR)
            assert_allclose(np.sum((x - v) ** 2) / 1.4 + value, minimum, 1e-8, CVXPY_ERROR)
            assert_allclose(x, theta.value, atol=2e-4)

    @every
    def test_float32_stays_float32(self, name):
        regularizer, _, shape = CASES[name]
        v = jax.ShapeDtypeStruct(shape, np.float32)
        found = jax.eval_shape(lambda v: (regularizer(v), regularizer.prox(v, np.float64(1))), v)
        assert found[0].dtype == found[1].dtype == np.float32

    @pytest.mark.parametrize("name", NORMS)
    def test_dual_norm(self, name):
        norm, penalty, shape = CASES[name]
        w, theta = jnp.asarray(inputs(shape)[2]), cp.Variable(shape)
        dual = jax.jit(norm.dual)
        if norm.ignored(w).any():
            assert dual(w) == np.inf
            w -= norm.ignored(w)
        # For any norm, the least of ‖θ‖²/2 − <w, θ> is −‖w‖*²/2.
        size = cp.Variable()
        terms = penalty(theta).args if name.startswith(("latent", "k-")) else [penalty(theta)]
        held = [term for term in terms if isinstance(term, indicator)]
        value = sum(term for term in terms if not isinstance(term, indicator))
        gain = cp.sum(cp.multiply(np.asarray(w), theta))
        minimum = least(size**2 / 2 - gain + indicator([value <= size]) + sum(held))
        assert_allclose(dual(w), np.sqrt(-2 * minimum), rtol=1e-6)


@pytest.mark.slow
class TestInAFit:
    @every
    def test_fit_is_optimal_and_every_gap_is_valid(self, name):
        regularizer, penalty, shape = CASES[name]
        family = list(FAMILIES)[list(CASES).index(name) % len(FAMILIES)]
        # One program serves a large λ, a small one, none, and columns in mixed units.
        for seed, (lam, spread) in enumerate([(0.2, 0), (0.005, 0), (0, 0), (0.03, 1.5)]):
            rng = np.random.default_rng(seed)
            X = rng.standard_normal((80, P)) + rng.standard_normal((80, 1))
            y = responses(family, X[:, :3] @ rng.uniform(-0.3, 0.5, (3, *shape[1:])), rng)
            X = (X + 3) * 10 ** rng.uniform(-spread, spread, P)
            model = Model(X, y, family, weights=rng.integers(1, 4, 80))
            loss, (_, _, minimum) = model.loss(), model.minimize(penalty, lam + 1e-30)
            for max_steps in (0, 5, 200_000):
                with warnings.catch_warnings(action="ignore", category=jc.ConvergenceWarning):
                    fit = jc.solve(loss, regularizer, lam, max_steps=max_steps)
                objective = model.objective(penalty, lam + 1e-30, fit.params, fit.intercept)
                assert objective - minimum - CVXPY_ERROR <= fit.gap < np.inf
                assert fit.steps <= max_steps
            assert fit.status == jc.Status.OPTIMAL
            assert fit.gap <= 1e-9
            assert_allclose(fit.objective, objective, atol=CVXPY_ERROR)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("l1,", "group,"))])
def test_a_free_coordinate_has_no_factor(name):
    assert CASES[name].regularizer.l1_factor(jnp.zeros(P)) == np.inf


@pytest.mark.parametrize(
    "name", ["l1", "l2", "linf", "k-support", "group", "group inf", "rows", "dirty", "trace"]
)
def test_the_factor_to_l1_is_attained(name):
    # It is the largest dual norm of a vector of signs.
    norm, _, shape = CASES[name]
    assert_allclose(norm.l1_factor(jnp.zeros(shape)), norm.dual(np.ones(shape)))


@pytest.mark.parametrize(
    "name",
    [
        *("l1", "group", "l2", "tikhonov", "elastic net", "group inf", "k-support"),
        *("trace", "dirty", "chain", "polynomial", "fused", "sparse group"),
    ],
)
@pytest.mark.slow
def test_derivatives_of_direct_proxes(name):
    regularizer, _, shape = CASES[name]
    v, change = inputs(shape)[2], inputs(shape)[1][::-1]

    def along(t, v):
        return regularizer.prox(v + t * change, 0.3 + t)

    forward, backward = jax.jit(jax.jacfwd(along)), jax.jit(jax.jacrev(along))
    differences = (along(1e-6, v) - along(-1e-6, v)) / 2e-6
    for derivative in (forward, backward):
        assert_allclose(derivative(0.0, v), differences, atol=1e-7)
        assert jnp.isfinite(derivative(0.0, 0 * v)).all()
    assert not jax.jit(jax.grad(regularizer))(0 * v).any()


@pytest.mark.parametrize("name", ["l1", "group", "elastic net", "sparse group", "rows inf"])
def test_restriction(name):
    (regularizer, _, shape), indices = CASES[name], jnp.array([0, 2, 4, 5, 11])
    padded = jnp.zeros(shape).at[indices].set(inputs(shape)[2, indices])
    restricted = regularizer.restrict(indices)
    assert_allclose(restricted(padded[indices]), regularizer(padded))
    assert_allclose(restricted.prox(padded[indices], 0.2), regularizer.prox(padded, 0.2)[indices])


@pytest.mark.parametrize("name", ["l1", "group", "l2", "tikhonov", "elastic net", "kl"])
def test_fenchel_young_term_is_exact(name):
    regularizer, penalty, _ = CASES[name]
    params, z = regularizer.feasible(jnp.asarray(inputs((P,))[1])), jnp.asarray(inputs((P,))[2])
    shrink, term = regularizer.fenchel_young(params, z, jnp.asarray(0.8))
    # Just inside the domain, where cvxpy's supremum is safely finite.
    inside, theta = np.asarray(shrink * z) * (1 - 1e-7), cp.Variable(P)
    conjugate = -least(0.8 * penalty(theta) - inside @ theta)
    assert_allclose(term, 0.8 * regularizer(params) + conjugate - inside @ params, atol=1e-5)


def test_every_public_regularizer_is_in_the_catalogue():
    covered = {type(term) for case in CASES.values() for _, term in case.regularizer.summands()}
    covered |= {reg.Lq, reg.ElasticNet, reg.Regularizer, reg.Norm, reg.Separable, reg.Composite}
    public = [getattr(reg, name) for name in reg.__all__]
    assert {kind for kind in public if issubclass(kind, reg.Regularizer)} <= covered
