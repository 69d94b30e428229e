"""A sparse X gives what the same X gives dense, and is never made dense."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxcons as jc
from jaxcons import families, losses, noise
from jaxcons import regularizers as reg

# Columns from full to empty, an empty row, and enough entries for two pages.
rng = np.random.default_rng(0)
N, P = 700, 900
X = rng.standard_normal((N, P)) * (rng.random((N, P)) < 25 / np.arange(1, P + 1))
X[:, 30], X[7] = 0, 0
WEIGHTS = rng.poisson(2, N) * rng.random(N)
Y = X[:, :400] @ rng.standard_normal(400) + 10
DESIGN = losses.GLM(sparse.csr_array(X), Y).design

SMALL = np.array([[0, 2, 0, 0], [0, 0, 0, 0], [5, 1, 0, 1]])
# Out of order, with a duplicate and an explicit zero.
DATA, ROWS, COLUMNS = np.array([[1, 2, 3], [2, 2, 0], [2, 0, 1], [0, 0, 2], [1, 2, 1], [3, 2, 0]]).T
MESSY = sparse.coo_array((DATA, (ROWS, COLUMNS)), SMALL.shape)
PADDED = np.r_[DATA, 9.0], np.c_[np.r_[ROWS, 3], np.r_[COLUMNS, 4]]


@jax.jit
def as_array(design):
    return design.dense()


@pytest.mark.parametrize(
    "held",
    [
        MESSY,
        sparse.csc_matrix(([3, 2, 1, 2, 1], [2, 2, 2, 0, 2], [0, 2, 4, 4, 5]), SMALL.shape),
        *(sparse.coo_matrix(SMALL).asformat(name) for name in ("csr", "lil", "dok", "dia", "bsr")),
        BCOO(tuple(map(jnp.asarray, PADDED)), shape=SMALL.shape),
    ],
    ids=lambda held: type(held).__name__,
)
def test_every_format(held):
    stored = getattr(held, "nnz", None)
    assert_array_equal(as_array(losses.GLM(held, np.ones(3)).design), SMALL)
    assert getattr(held, "nnz", None) == stored


@pytest.mark.parametrize("keys", [(), (0,), (1,), (0, 1), (1, 0)], ids=str)
def test_a_traced_bcoo_in_any_order(keys):
    rng = np.random.default_rng(0)
    data, places = rng.standard_normal(60), rng.integers(0, 6, (60, 2))
    order = np.lexsort([np.arange(60), *places.T[list(keys)]])
    X = sparse.coo_array((data, tuple(places.T)), (6, 6)).toarray()
    # Duplicates that were not merged would give the right products, and the wrong squares.
    squares = jax.jit(lambda X: losses.GLM(X, np.ones(6)).design.row_squares())
    held = BCOO((jnp.asarray(data[order]), jnp.asarray(places[order])), shape=(6, 6))
    assert_allclose(squares(held), np.sum(X**2, axis=1))


def test_a_traced_bcoo():
    build = jax.jit(lambda *parts: losses.GLM(BCOO(parts, shape=SMALL.shape), np.ones(3)).design)
    assert_array_equal(as_array(build(*PADDED)), SMALL)


def test_a_nan_is_named_by_row_and_column():
    with pytest.raises(ValueError, match=r"X\[2, 0\] is nan"):
        losses.GLM(sparse.csr_array(np.where(SMALL == 5, np.nan, SMALL)), np.ones(3))


def test_operations_match_the_dense_ones():
    center, params = X[:5].sum(axis=0) + 3, rng.standard_normal((P, 2))
    # The fullest columns, and some twice: far more entries than a selection copies.
    chosen, few = np.r_[0:20, 0:3, 28:32], params * (np.arange(P) % 400 == 399)[:, None]
    groups = np.array([[0, 30, 500], [1, 2, 899]])

    @jax.jit
    def operations(design):
        part = design.columns(jnp.asarray(chosen))
        return [
            jax.lax.map(design.matvec_on_support, jnp.stack([params, few])),
            jax.jvp(design.matvec_on_support, (few,), (params,))[1],
            design.rmatvec(X[:, :2]),
            design.column_squares(WEIGHTS, jnp.asarray(center)),
            design.column_peaks(jnp.asarray(WEIGHTS), jnp.asarray(center)),
            design.row_squares(),
            part.matvec(jnp.asarray(params[chosen])),
            design.group_eigenvalues(WEIGHTS, jnp.asarray(center), jnp.asarray(groups)),
        ]

    A = WEIGHTS[:, None] * (X - center)
    expected = [
        [X @ params, X @ few],
        X @ params,
        X.T @ X[:, :2],
        WEIGHTS @ (X - center) ** 2,
        np.abs(A).max(axis=0),
        np.sum(X**2, axis=1),
        X[:, chosen] @ params[chosen],
        [np.linalg.eigvalsh(A[:, group].T @ A[:, group]) for group in groups],
    ]
    for found, right in zip(operations(DESIGN), expected, strict=True):
        assert_allclose(found, right, rtol=1e-9, atol=1e-10)


def test_long_float32_columns_do_not_drift():
    n, eps = 400_000, np.finfo(np.float32).eps
    u = np.where(np.arange(n) < n / 2, 0.1, -0.1).astype(np.float32)
    design = losses.GLM(sparse.csc_array(np.tri(n, 2, dtype=np.float32)), u).design
    quick, careful = jax.jit(lambda d, u: (d.rmatvec(u), d.careful_rmatvec(u)))(design, u)
    exact, size = np.array([0, -u[0]]), 0.1 * n
    assert np.abs(quick - exact).max() <= eps * size * n**0.5 / 4
    assert np.abs(careful - exact).max() <= eps * size


@pytest.mark.slow
def test_a_lasso_meets_the_dense_optimality_conditions():
    loss = losses.GLM(sparse.csr_array(X), Y, intercept=True, weights=WEIGHTS)
    for lam, fewest, most in [(0.5, 5, 100), (0.003, 300, 600)]:
        fit = jc.solve(loss, reg.L1(), lam)
        params = np.asarray(fit.params)
        residual = WEIGHTS * (Y - X @ params - float(fit.intercept)) / WEIGHTS.sum()
        pull = X.T @ residual / lam
        assert fit.status == jc.Status.OPTIMAL
        assert fewest < np.count_nonzero(params) < most
        assert_allclose(residual.sum(), 0, atol=1e-12)
        assert_allclose(pull, np.where(params == 0, pull.clip(-1, 1), np.sign(params)), atol=1e-6)


def test_no_array_is_as_large_as_the_dense_design():
    n, p = 70_000, 40_000  # Past 2³¹ entries.
    held = sparse.coo_array(([2.0, 3.0], ([0, n - 1], [0, p - 1])), (n, p))
    loss = losses.GLM(held, np.arange(n) % 2, families.Bernoulli(), intercept=True)

    def everything(loss):
        rates = [
            jc.rate(loss, R, noise.Bounded(1)) for R in (reg.L2(), reg.Group.from_labels(pairs))
        ]
        return jc.solve(loss, reg.L1(), 1e-6), rates

    pairs = np.arange(p) // 2
    shapes = re.findall(r"[a-z]\d*\[([\d,]+)\]", str(jax.make_jaxpr(everything)(loss)))
    assert max(np.prod(list(map(int, shape.split(",")))) for shape in set(shapes)) <= n * p / 100
