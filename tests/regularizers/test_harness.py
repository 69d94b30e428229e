"""Every regularizer through one harness, against cvxpy."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcons import regularizers as reg
from tests.reference import penalties

P = 12
CASES = penalties(P)
VECTORS = np.random.default_rng(0).standard_normal((4, P)) * [[0.01], [0.5], [1], [5]]
every = pytest.mark.parametrize(("regularizer", "penalty"), CASES.values(), ids=CASES)


def minimizer(objective):
    theta = cp.Variable(P)
    cp.Problem(cp.Minimize(objective(theta))).solve(cp.CLARABEL)
    return theta.value


@every
def test_value_and_assumption_b(regularizer, penalty):
    values = jax.vmap(regularizer)(VECTORS)
    assert_allclose(values, [penalty(cp.Constant(v)).value for v in VECTORS])
    assert (jax.vmap(regularizer.scale)(VECTORS) <= values + regularizer.kappa).all()


@every
def test_prox(regularizer, penalty):
    steps = [0.7]
    if isinstance(regularizer, reg.Separable):
        steps.append(10 ** np.random.default_rng(1).uniform(-2, 2, P))
    for step in steps:
        for v, landed in zip(
            VECTORS, jax.jit(jax.vmap(regularizer.prox, (0, None)))(VECTORS, step), strict=True
        ):

            def cost(t, v=v, step=step):
                return cp.sum(cp.square(t - v) / (2 * step)) + penalty(t)

            assert (
                cost(cp.Constant(np.asarray(landed))).value
                <= cost(cp.Constant(minimizer(cost))).value + 1e-12
            )


@every
def test_derivatives_are_finite_at_zero(regularizer, penalty):
    assert not jax.grad(regularizer)(jnp.zeros(P)).any()
    for differentiate in (jax.jacfwd, jax.jacrev):
        assert jnp.isfinite(differentiate(regularizer.prox)(jnp.zeros(P), 1.0)).all()


@every
def test_float32_stays_float32(regularizer, penalty):
    v = VECTORS[1].astype(np.float32)
    assert regularizer(v).dtype == regularizer.prox(v, np.float64(0.5)).dtype == np.float32


@every
def test_fenchel_young_term(regularizer, penalty):
    params, z, lam = jnp.asarray(VECTORS[1]), jnp.asarray(VECTORS[2]), jnp.asarray(0.8)
    shrink, term = regularizer.fenchel_young(params, z, lam)
    # Just inside the domain, where cvxpy's supremum is safely finite.
    inside = np.asarray(shrink * z) * (1 - 1e-7)
    best = minimizer(lambda t: 0.8 * penalty(t) - inside @ t)
    expected = 0.8 * (regularizer(params) - regularizer(best)) + inside @ (best - params)
    assert_allclose(term, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["l1", "group", "l2"])
def test_dual_norm_blocks_and_factor(name):
    norm, penalty = CASES[name]
    theta, w = cp.Variable(P), VECTORS[2]
    assert_allclose(
        norm.dual(w), cp.Problem(cp.Maximize(w @ theta), [penalty(theta) <= 1]).solve(), rtol=1e-5
    )
    blocks = norm.blocks(jnp.asarray(w))
    assert_allclose(sum(b.weights @ np.linalg.norm(w[b.indices], axis=1) for b in blocks), norm(w))
    # The factor is the largest dual norm of a vector of signs.
    assert_allclose(norm.l1_factor(jnp.asarray(w)), norm.dual(np.ones(P)))


@pytest.mark.parametrize("name", ["l1", "group", "elastic net"])
def test_restriction(name):
    regularizer, indices = CASES[name][0], jnp.array([0, 2, 4, 5, 11])
    padded = jnp.zeros(P).at[indices].set(VECTORS[2, indices])
    restricted = regularizer.restrict(indices)
    assert_allclose(restricted(padded[indices]), regularizer(padded))
    assert_allclose(restricted.prox(padded[indices], 0.2), regularizer.prox(padded, 0.2)[indices])


def test_group_takes_the_rows_of_a_matrix():
    matrix = np.array([[3.0, 4.0], [0.3, 0.4]])
    assert_allclose(reg.Group()(matrix), 5.5)
    assert_allclose(reg.Group().prox(matrix, 1.0), [[2.4, 3.2], [0, 0]])


def test_weights_follow_the_sorted_labels():
    assert_allclose(reg.Group.from_labels(["b", "a", "b"], weights=[10, 1])([3.0, 2.0, 4.0]), 25)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: reg.L1([1, -1]), r"weights\[1\] is -1"),
        (lambda: reg.ElasticNet(-1), "l2 must be finite and non-negative"),
        (lambda: reg.Group([[0, 1], [1, 2]]), "overlap.*index 1"),
        (lambda: reg.Group([[0], [2]]), "no group covers coordinate 1"),
        (lambda: reg.Group([[0, -1]]), "out of range"),
        (lambda: reg.Group([0, 0, 1]), "from_labels"),
        (lambda: reg.Group([[0], []]), "non-empty"),
        (lambda: reg.Group([[0], [1]], weights=[1]), "2 groups"),
        (lambda: reg.Group([[0]], ord=3), "ord=2"),
        (lambda: reg.Group()(np.ones(3)), "rows of a matrix"),
        (lambda: reg.Group.from_labels([0, np.nan]), "NaN"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
