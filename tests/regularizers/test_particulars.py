"""What is particular to one regularizer: known values, structure, and refusals."""

import itertools

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcons as jc
from jaxcons import losses
from jaxcons import regularizers as reg
from jaxcons.regularizers.chain import by_cutting, by_sweep
from tests.catalogue import GROUPS, PRIOR, WINDOWS, divergence, latent
from tests.reference import least, regression

RNG = np.random.default_rng(0)
V, LOSS = RNG.standard_normal(12), losses.GLM(*regression(30, 12))


def test_group_takes_the_rows_of_a_matrix():
    matrix = np.array([[3.0, 4.0], [0.3, 0.4]])
    assert_allclose(reg.Group()(matrix), 5.5)
    assert_allclose(reg.Group().prox(matrix, 1.0), [[2.4, 3.2], [0, 0]])


def test_weights_follow_the_sorted_labels():
    assert_allclose(reg.Group.from_labels(["b", "a", "b"], weights=[10, 1])([3.0, 2.0, 4.0]), 25)


@pytest.mark.parametrize("kind", [reg.Group, reg.OverlappingGroup, reg.LatentGroup])
def test_unequal_groups_are_not_padded(kind):
    norm = kind([range(2000), *([j] for j in range(2000, 4000))], ord=np.inf)
    program = jax.jit(norm.prox).lower(jnp.zeros(4000), 1.0).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100 * 4000 * 8


def test_k_support_runs_from_l1_to_l2():
    for k, norm in [(1, reg.L1()), (12, reg.L2())]:
        assert_allclose(reg.KSupport(k)(V), norm(V))
        assert_allclose(reg.KSupport(k).prox(V, 0.5), norm.prox(V, 0.5), atol=1e-14)


def test_trace_prox_has_a_derivative_at_tied_and_zero_singular_values():
    at, change = jnp.diag(jnp.array([2.0, 2, 0, 0])), jnp.zeros((4, 4)).at[0, 1].set(1)
    derivative = jax.jvp(lambda v: reg.Trace().prox(v, 1.0), (at,), (change,))[1]
    assert_allclose(derivative, 0.75 * change + 0.25 * change.T, atol=1e-14)


@pytest.mark.parametrize("method", [by_sweep, by_cutting])
def test_chain_prox_meets_its_optimality_conditions(method):
    x = np.linspace(-1, 1, 3000)
    signals = [RNG.standard_normal(3000), 1e6 + x**2, x, np.arange(3000) % 2 * x, np.sign(x), 0 * x]
    for v, step in itertools.product(signals, [1e-3, 1.0, 50.0, 1e6]):
        landed = np.asarray(jax.jit(method)(v, step))
        sums, falls = np.cumsum(v - landed), np.sign(landed[:-1] - landed[1:])
        assert abs(sums[-1]) < 1e-6
        assert np.abs(sums).max() <= step + 1e-6
        jumps = np.abs(np.diff(landed)) > 1e-9
        assert_allclose(sums[:-1][jumps], step * falls[jumps], atol=1e-6)


def test_splitting_gives_exact_zeros_and_ties():
    landed = np.asarray(reg.OverlappingGroup(WINDOWS).prox(V * (np.arange(12) < 4) * 9 + V / 9, 1))
    assert np.flatnonzero(landed).tolist() == [0, 1, 2]
    image = np.kron([[0.0, 3], [3, 6]], np.ones((5, 5))) + 0.1 * RNG.standard_normal((10, 10))
    assert len(np.unique(reg.TotalVariation().prox(image, 1.0))) == 4
    ring = reg.TotalVariation([(j, (j + 1) % 12) for j in range(12)])
    assert len(np.unique(ring.prox(V / 10 + 5 * (np.arange(12) < 4), 1.0))) == 2


def test_graph_on_the_rows_of_a_matrix():
    graph, matrix = reg.TotalVariation([(0, 1), (2, 1)], [1, 2]), RNG.standard_normal((4, 3))
    assert_allclose(graph.prox(matrix, 0.3).T, [graph.prox(v, 0.3) for v in matrix.T], atol=1e-12)


def test_parts_add_up_and_attain_the_value():
    matrix, dirty, norm = V.reshape(3, 4), reg.Dirty(2.5), reg.LatentGroup(WINDOWS)
    sparse, shared = dirty.parts(matrix)
    assert_allclose(sparse + shared, matrix)
    assert_allclose(np.abs(sparse).sum() + 2.5 * np.abs(shared).max(axis=1).sum(), dirty(matrix))
    parts = np.asarray(norm.parts(V))
    assert_allclose(np.bincount(np.concatenate(WINDOWS), parts), V)
    pieces = np.split(parts, np.cumsum([len(g) for g in WINDOWS])[:-1])
    assert_allclose(sum(map(np.linalg.norm, pieces)), norm(V))


@pytest.mark.parametrize("q", [0.2, 0.5, 0.9])
def test_lq_prox_against_a_grid(q):
    grid = np.stack(np.meshgrid(*[np.linspace(0, 3, 601)] * 2), axis=-1).reshape(-1, 2)
    for v in np.abs(RNG.uniform(0, 3, (12, 2))):
        points = np.r_[[reg.Lq(q).prox(v, 0.3)], grid]
        costs = np.sum((points - v) ** 2, axis=1) / 2 + 0.3 * np.sum(points**q, axis=1) ** (1 / q)
        assert costs[0] <= costs.min() + 1e-12


@pytest.mark.parametrize("rest", [reg.L1(), reg.TotalVariation()])
def test_sums_with_lq(rest):
    jc.testing.check_regularizer(reg.Lq(0.5) + rest, 6)


@pytest.mark.parametrize(
    ("r", "formula"),
    [
        (reg.Polynomial(3), lambda z: z**3 + 3**-0.5 - 3**-1.5),
        (reg.Entropy(), lambda z: np.where(z > 1 / np.e, z * np.log(z) + 1, 1 - 1 / np.e)),
    ],
)
def test_functions_that_just_touch_the_identity(r, formula):
    z = np.linspace(0.001, 3, 3000)
    assert_allclose(r(z), formula(z))
    assert -1e-15 < np.min(r(z) - z) < 1e-6


def test_kappa_of_a_function_that_dips_below_the_identity():
    assert_allclose(reg.OfNorm(reg.L2(), lambda z: z**2).kappa, 0.25)
    assert reg.OfNorm(reg.L2(), lambda z: z / 2).kappa == np.inf


def test_scales():
    assert reg.TotalVariation().scale is None
    assert_allclose((reg.TotalVariation() + 3 * reg.L1() + reg.L2()).scale(V), 3 * np.abs(V).sum())
    assert_allclose((np.float64(2) * reg.KL(PRIOR)).scale(PRIOR), 2)
    assert (reg.KL(PRIOR) * 2).kappa == 2
    assert repr(sum([reg.L2(), 0.5 * reg.Linf()])) == "L2() + 0.5 * Linf()"


def test_the_scale_of_kl_has_the_right_dual():
    prior, w, shares = np.array([0.3, 0.7]), np.array([2.0, -1.0]), np.linspace(0, 1, 10_001)
    points, scale = np.c_[shares, 1 - shares], reg.KL([0.3, 0.7]).scale
    divergences = np.sum(points * np.log(np.maximum(points, 1e-300) / prior), axis=1)
    assert_allclose(scale.dual(w), np.max(np.abs(points @ w) / (divergences + 1)), rtol=1e-6)


def test_latent_groups_on_the_simplex():
    theta = cp.Variable(12)
    least(cp.sum_squares(theta - V) / 0.6 + latent()(theta) + divergence(theta))
    assert_allclose((reg.LatentGroup(WINDOWS) + reg.KL(PRIOR)).prox(V, 0.3), theta.value, atol=1e-5)


def test_a_batch_of_root_searches_loses_no_root():
    # For r(z) = z², the norm's prox is taken at a step of twice the norm where it lands.
    square, v = reg.OfNorm(reg.Linf(), lambda z: z**2), RNG.standard_normal((2000, 12))
    landed = jax.jit(jax.vmap(square.prox, (0, None)))(v, 0.7)
    assert_allclose(np.abs(v - landed).sum(axis=1), 1.4 * np.abs(landed).max(axis=1))


def test_two_graphs_merge():
    first, second = reg.TotalVariation([(0, 1)]), reg.TotalVariation([(1, 2)], [4])
    assert_allclose((2 * first + 0.5 * second).dual([-2.0, -1.0, 3.0]), 1.5)


def test_two_boxes_intersect():
    assert_allclose((reg.NonNegative() + reg.Box(-1, 0.5)).prox(V, 1.0), np.clip(V, 0, 0.5))


class Broken(jc.Norm):
    fault: str = jc.static()

    def __call__(self, params):
        return reg.L1()(params)

    def prox(self, v, step):
        return reg.L1().prox(v, step * (1.01 if self.fault == "prox" else 1))

    def dual(self, w):
        w = w[:-1] if self.fault == "blind" else w
        return reg.L1().dual(w) * {"high": 1.01, "low": 0.99}.get(self.fault, 1)

    def l1_factor(self, params):
        return {"factor": 0.99, "blocks": 1}.get(self.fault) or super().l1_factor(params)

    def blocks(self, params):
        return (1.01 * reg.L1()).blocks(params) if self.fault == "blocks" else None

    @property
    def keeps(self):
        return reg.Feature.DIRECTION if self.fault == "keeps" else reg.Feature.SIGNS

    @property
    def scale(self):
        return 1.01 * reg.L1() if self.fault == "scale" else self


@pytest.mark.parametrize(
    ("fault", "claim"),
    [
        ("prox", "prox must minimize"),
        ("high", "Moreau"),
        ("low", "at most dual"),
        ("blind", "at most dual"),
        ("blocks", "`blocks` must bound"),
        ("keeps", "keep the direction"),
        ("factor", "l1_factor"),
        ("scale", "Assumption B"),
    ],
)
def test_the_check_finds_a_small_error(fault, claim):
    with pytest.raises(AssertionError, match=claim):
        jc.testing.check_regularizer(Broken(fault))


def test_a_norm_with_only_a_value_a_prox_and_a_dual_has_a_factor():
    jc.testing.check_regularizer(Broken("none"), np.zeros((2, 3)))
    assert Broken("none").l1_factor(jnp.zeros(5)) == 5


def fit(regularizer, tasks=()):
    return jc.solve(losses.GLM(np.eye(12), np.ones((12, *tasks))), regularizer, 0.1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: reg.L1([1, -1]), r"weights\[1\] is -1"),
        (lambda: reg.ElasticNet(-1), "l2 must be finite and non-negative"),
        (lambda: reg.Group([[0, 1], [1, 2]]), "overlap.*index 1.*OverlappingGroup"),
        (lambda: reg.Group([[0], [2]]), "no group covers coordinate 1"),
        (lambda: reg.Group([[0, -1]]), "out of range"),
        (lambda: reg.Group([0, 0, 1]), "from_labels"),
        (lambda: reg.Group([[0], []]), "non-empty"),
        (lambda: reg.Group([[0], [1]], weights=[1]), "2 groups"),
        (lambda: reg.Group([[0]], ord=3), "ord=2 or ord=inf"),
        (lambda: reg.Group()(np.ones(3)), "rows of a matrix"),
        (lambda: reg.Group.from_labels([0, np.nan]), "NaN"),
        (lambda: fit(reg.Group([*GROUPS, [12]])), "index 12 is out of range for 12"),
        (lambda: fit(reg.OverlappingGroup([*WINDOWS, [11, 12]])), "index 12 is out of range"),
        (lambda: fit(reg.OverlappingGroup(WINDOWS[:-1])), "cover coordinates 0 to 9.*12"),
        (lambda: fit(reg.LatentGroup(WINDOWS[:-1])), "cover coordinates 0 to 9.*12"),
        (lambda: reg.LatentGroup(WINDOWS[1:]), "no group covers coordinate 0"),
        (lambda: reg.LatentGroup([[0, 1], [1, 2, 1]]), "index 1 repeats within group 1"),
        (lambda: reg.KSupport(0), "k must be a whole number"),
        (lambda: reg.KSupport(2.5), "k must be a whole number"),
        (lambda: fit(reg.KSupport(13)), "k must be at most the 12"),
        (lambda: reg.Lq(1), "q must lie strictly between 0 and 1"),
        (lambda: reg.Trace()(V), r"needs a matrix.*\(12,\)"),
        (lambda: fit(reg.L1() + reg.Trace()), "Trace needs a matrix"),
        (lambda: reg.Dirty(1), "ratio must be finite and above 1"),
        (lambda: fit(reg.Dirty(3), tasks=(3,)), "ratio must be below the 3 tasks"),
        (lambda: fit(reg.TotalVariation([(0, 12)])), "edge index 12 is out of range"),
        (lambda: reg.TotalVariation([(0, -1)]), r"in range.*edges\[0, 1\] is -1"),
        (lambda: reg.TotalVariation([0, 1, 2]), "pairs of integer indices"),
        (lambda: reg.TotalVariation(weights=[1]), "as many edges"),
        (lambda: reg.KL([0.5, 0.6]), "sum of prior must be 1"),
        (lambda: fit(reg.KL([0.5, 0.5])), r"prior of shape \(2,\)"),
        (lambda: reg.Polynomial(1), "gamma must be finite and above 1"),
        (lambda: reg.OfNorm(reg.Tikhonov(), reg.Logistic()), "norm must be an instance"),
        (lambda: reg.OfNorm(reg.L1(), reg.Logistic), "r must be a function"),
        (lambda: reg.OfNorm(reg.L1(), lambda z: z + jnp.sqrt(z)), "r must be convex"),
        (lambda: reg.OfNorm(reg.L1(), lambda z: (z - 1) ** 2), "r must be nondecreasing"),
        (lambda: reg.OfNorm(reg.L1(), lambda z: jnp.where(z < 1, z * z / 2, z)), "convex.*z = 1"),
        (lambda: jax.jit(reg.KSupport)(2), "k cannot be traced"),
        (lambda: reg.TotalVariation(5), "pairs of integer indices"),
        (lambda: -1 * reg.L1(), "factor of a regularizer must be finite and non-negative"),
        (lambda: reg.Box([0, 2], 1), r"\(upper - lower\)\[1\] is -1"),
        (lambda: reg.NonNegative() + reg.Box(-2, -1), "must not be negative"),
        (lambda: reg.KL(PRIOR) + reg.Box(0, 0.5), "KL and Box each confine"),
        (lambda: fit(reg.Box(np.zeros(3))), r"bounds of shape \(3,\)"),
        (lambda: jc.rate(LOSS, reg.TotalVariation(), jc.noise.Gaussian(1)), "no scale c"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_largest_singular_value_of_a_large_matrix_is_that_of_numpy():
    rng, dual = np.random.default_rng(1), jax.jit(reg.Trace().dual)
    random = rng.standard_normal((300, 260))
    left, values, right = np.linalg.svd(random, full_matrices=False)
    # Its largest column comes first, where bisection starts on a pivot of zero.
    coupled = (
        np.eye(300, 260) + 0.01 * np.eye(300, 260, 1) - 0.1 * np.diag(np.arange(300) > 0)[:, :260]
    )
    tied = left * np.minimum(values, values[20]) @ right
    rank_one = np.outer(left[:, 0], right[0])
    for matrix in (random, 1e-200 * random, tied, rank_one, coupled, np.eye(300, 260), 0 * random):
        assert_allclose(dual(matrix), np.linalg.norm(matrix, 2), 1e-14)
    assert np.isnan(dual(np.where(random > 3, np.inf, random)))
    assert_allclose(jax.grad(dual)(random), rank_one, atol=1e-11)
