"""The benchmark's judge is sound. Nothing here is timed."""

import cvxpy as cp
import numpy as np
import pytest

from benchmarks import generic, peers
from benchmarks import penalties as pen
from benchmarks.ours import on_device
from benchmarks.race import race
from benchmarks.rows import blocks, rows_of, sparse, synthetic, windows
from benchmarks.task import Task

VECTOR, MATRIX = (20,), (5, 4)
PENALTIES = {
    "l1": (pen.L1(), VECTOR),
    "non-negative": (pen.NonNegativeL1(), VECTOR),
    "group": (pen.Group([range(3), range(3, 4), range(4, 20)]), VECTOR),
    "overlapping 2": (pen.Overlapping(windows(20, 5), 2), VECTOR),
    "overlapping inf": (pen.Overlapping(windows(20, 5), np.inf), VECTOR),
    "latent": (pen.Latent(windows(20, 5)), VECTOR),
    "k-support": (pen.KSupport(4), VECTOR),
    "chain": (pen.Chain(), VECTOR),
    "sparse group": (pen.L1Plus(2, pen.Group(windows(20))), VECTOR),
    "fused": (pen.L1Plus(2, pen.Chain()), VECTOR),
    "l1,2": (pen.Rows(2), MATRIX),
    "l1,inf": (pen.Rows(np.inf), MATRIX),
    "trace": (pen.Trace(), MATRIX),
    "dirty": (pen.Dirty(2), MATRIX),
    "grid": (pen.TotalVariation(), MATRIX),
    "l1 + trace": (pen.L1Plus(2, pen.Trace()), MATRIX),
}
WITH_DUALS = [name for name, (penalty, _) in PENALTIES.items() if penalty.dual]


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("zeros", [0, 12, 20])
def test_values_match_cvxpy(name, zeros):
    (penalty, shape), theta = PENALTIES[name], np.random.default_rng(0).standard_normal(20) ** 3
    theta[:zeros] = 0
    theta = (np.abs(theta) if name == "non-negative" else theta).reshape(shape)
    variable = cp.Variable(shape)
    value, constraints = generic.expression(penalty, variable)
    least = cp.Problem(cp.Minimize(value), [*constraints, variable == theta]).solve("CLARABEL")
    assert penalty.value(theta) == pytest.approx(least, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("name", WITH_DUALS)
def test_duals_match_cvxpy(name):
    penalty, shape = PENALTIES[name]
    v, theta = np.random.default_rng(0).standard_normal(shape), cp.Variable(shape)
    v -= v.mean()
    value, constraints = generic.expression(penalty, theta)
    problem = cp.Problem(cp.Maximize(cp.sum(cp.multiply(v, theta))), [*constraints, value <= 1])
    assert penalty.dual(v) == pytest.approx(problem.solve("CLARABEL"), rel=1e-6)


@pytest.mark.parametrize("name", WITH_DUALS)
@pytest.mark.parametrize("denoise", [False, True])
def test_the_lower_bound_meets_the_optimum_of_cvxpy(name, denoise):
    (penalty, shape), rng = PENALTIES[name], np.random.default_rng(0)
    X = None if denoise else rng.standard_normal((30, shape[0]))
    y = rng.standard_normal(shape if denoise else (30, *shape[1:]))
    task = Task(X, y, penalty, np.array([0.3]))
    best = generic.cvxpy(task, "SCS")(1e-10)
    best = best.clip(0) if name == "non-negative" else best
    assert -1e-12 <= task.suboptimality(best, task.lower_bound(best)) < 1e-7
    assert task.lower_bound(best / 2 + 1) < task.objective(best)


@pytest.mark.parametrize("logistic", [False, True])
def test_the_lower_bound_meets_the_optimum_from_below(logistic):
    task = synthetic(0, 40, 100, [0.2], pen.L1(), sparse, logistic)
    best = on_device(task)(1e-10)
    assert 0 <= task.suboptimality(best, task.lower_bound(best)) < 1e-6
    assert task.lower_bound(best / 2) < task.objective(best)


def test_a_negative_coefficient_is_infeasible():
    assert pen.NonNegativeL1().value(np.array([1, -1e-12])) == np.inf


def test_an_inaccurate_contender_gets_no_time():
    task = synthetic(0, 40, 100, [0.2], pen.L1(), sparse)
    best = peers.scikit_learn(task)(1e-12)
    assert not race(lambda tol: 0.99 * best, task, task.lower_bound(best), np.inf)["accurate"]
    assert (
        race(lambda tol: best * (tol < 2e-3), task, task.lower_bound(best), np.inf)["tol"] == 1e-3
    )


def test_a_beaten_reference_stops_the_race():
    task = blocks(0, (6, 6), 3, 0.1)
    best = generic.cvxpy(task, "CLARABEL")(1e-10)
    with pytest.raises(SystemExit, match="below the reference"):
        race(lambda tol: best, task, task.objective(0.999 * best), np.inf)


def test_a_file_gets_the_rows_that_suit_it(tmp_path):
    def tasks(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return [make() for _, make in rows_of(tmp_path / "data.npz")]

    X, Y = np.random.default_rng(0).standard_normal((2, 9, 4))
    X[:, 1] = 1
    lasso, group = tasks(X=X, y=Y[:, 0], groups=[7, 7, 2, 7])
    assert group.penalty.groups == [range(1), range(1, 3)]
    np.testing.assert_allclose(group.X, lasso.X[:, [1, 0, 2]])
    assert [task.shape for task in tasks(X=X, y=Y)] == [(3, 4)] * 3
    assert [task.shape for task in tasks(y=Y[0], y_long=Y[:, 0], position=Y.ravel())] == [(9,)]
    assert tasks(X=X) == []
