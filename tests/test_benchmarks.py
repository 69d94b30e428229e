"""The benchmark's judge is sound. Nothing here is timed."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest

from benchmarks import distributions, generic, matrices, matrix_peers, peers, rows
from benchmarks import penalties as pen
from benchmarks.ours import on_device
from benchmarks.race import race
from benchmarks.rows import (
    blocks,
    low_rank,
    ratings,
    returns,
    rows_of,
    sparse,
    synthetic,
    wide,
    windows,
)
from benchmarks.task import Classes, Counts, Durations, Regression

VECTOR, MATRIX = (20,), (5, 4)
PENALTIES = {
    "l1": (pen.L1(), VECTOR),
    "elastic net": (pen.L1Plus(0.5, pen.Ridge()), VECTOR),
    "non-negative": (pen.NonNegativeL1(), VECTOR),
    "2-norm": (pen.Norm(2), VECTOR),
    "inf-norm": (pen.Norm(np.inf), VECTOR),
    "squared l1": (pen.SquaredL1(), VECTOR),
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
    task = Regression(X, y, penalty, np.array([0.3]))
    best = generic.cvxpy(task, "SCS")(1e-10)
    best = best.clip(0) if name == "non-negative" else best
    assert -1e-12 <= task.suboptimality(best, task.lower_bound(best)) < 1e-7
    assert task.lower_bound(best / 2 + 1) < task.objective(best)


@pytest.mark.parametrize(
    "model", [{}, {"logistic": True}, *({"kind": kind} for kind in (Counts, Durations, Classes))]
)
def test_the_lower_bound_meets_the_optimum_from_below(model):
    truth = low_rank if Classes in model.values() else sparse
    task = synthetic(0, 40, 100, [0.2], pen.L1(), truth, **model)
    best = on_device(task)(1e-10)
    assert 0 <= task.suboptimality(best, task.lower_bound(best)) < 1e-6
    assert task.lower_bound(best / 2) < task.objective(best)


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [rows.rates(0, 30, 100, 0.1), rows.spins(0, 200, 5, 0.03), rows.additive(0, 40, 60, 3, 0.2)],
)
def test_the_judge_of_another_loss_meets_the_optimum_from_below(task):
    best = on_device(task)(1e-11)
    assert -1e-12 <= task.suboptimality(best, task.lower_bound(best)) < 1e-8
    assert task.lower_bound(best / 2) - 1e-12 < task.objective(best) < task.objective(best / 2)


@pytest.mark.slow
def test_a_task_with_no_dual_has_the_same_optimum_for_its_peer():
    gibbs, posterior = rows.risks(0, 30, 20, 0.1), rows.labelled(0, 50, 5, 0.01)
    peers = distributions.cvxpy(gibbs, "CLARABEL"), distributions.quasi_newton(posterior)
    for task, peer in zip((gibbs, posterior), peers, strict=True):
        assert abs(task.suboptimality(peer(1e-9), task.objective(on_device(task)(1e-11)))) < 1e-8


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
        return [make() for _, make in rows_of(tmp_path / "data.npz", 0)]

    X, Y = np.random.default_rng(0).standard_normal((2, 9, 4))
    X[:, 1] = 1
    lasso, group = tasks(X=X, y=Y[:, 0], groups=[7, 7, 2, 7])
    assert group.penalty.groups == [range(1), range(1, 3)]
    np.testing.assert_allclose(group.X, lasso.X[:, [1, 0, 2]])
    assert [task.shape for task in tasks(X=X, y=Y)] == [(3, 4)] * 3
    assert [task.shape for task in tasks(y=Y[0], y_long=Y[:, 0], position=Y.ravel())] == [(9,)]
    assert tasks(X=X) == []
    gaps = np.where(np.eye(9, 4), np.nan, 1)
    kinds = [[type(task) for task in tasks(X=A)] for A in (np.exp(Y), gaps * np.sign(Y), gaps * Y)]
    assert kinds == [
        [matrices.GraphicalLasso] * 2,
        [matrices.Ising, matrices.Hinge, matrices.Logistic],
        [matrices.Completion],
    ]


def incomplete(rows=14, columns=4):
    rng = np.random.default_rng(0)
    Y = rng.standard_normal((rows, 1)) + rng.standard_normal((rows, columns))
    return np.where(rng.random(Y.shape) < 0.15, np.nan, Y)


def graphical_problem(fraction):
    prices = np.exp(np.nan_to_num(incomplete()).cumsum(axis=0))
    task, theta = returns(prices, fraction), cp.Variable((4, 4), symmetric=True)
    return task, theta, cp.trace(task.S @ theta) - cp.log_det(theta), pairs(theta)


def ising_problem(fraction):
    Y, theta = np.sign(incomplete()), cp.Variable((4, 4), symmetric=True)
    filled, loss = np.where(np.isnan(Y), np.nanmean(Y, axis=0), Y), 0
    for i, seen in enumerate(~np.isnan(Y.T)):
        others = np.where(np.arange(4) == i, 1, filled[seen])
        loss += cp.sum(cp.logistic(cp.multiply(-2 * Y[seen, i], others @ theta[i]))) / len(Y)
    return matrices.Ising(Y, fraction), theta, loss, pairs(theta)


def margin_problem(kind, cost, fraction):
    Y, theta = np.sign(incomplete(7)), cp.Variable((7, 4))
    seen = np.nonzero(~np.isnan(Y))
    loss = cp.mean(cost(cp.multiply(Y[seen], theta[seen])))
    return kind(Y, fraction), theta, loss, cp.normNuc(theta)


def completion_problem(fraction):
    task, theta = ratings(0, incomplete(7), fraction), cp.Variable((7, 4))
    i, j = np.nonzero(~np.isnan(task.Y))
    errors = theta[i, j] + cp.Variable(7)[i] + cp.Variable(4)[j] - task.Y[i, j]
    return task, theta, cp.sum_squares(errors) / (2 * len(i)), cp.normNuc(theta)


def pairs(theta):
    return 2 * cp.sum(cp.abs(cp.upper_tri(theta)))


MATRIX_PROBLEMS = {
    "graphical lasso": graphical_problem,
    "Ising": ising_problem,
    "hinge": partial(margin_problem, matrices.Hinge, lambda t: cp.pos(1 - t)),
    "logistic": partial(margin_problem, matrices.Logistic, lambda t: cp.logistic(-t)),
    "completion": completion_problem,
}


def solved(name, fraction):
    task, theta, loss, penalty = MATRIX_PROBLEMS[name](fraction)
    least = cp.Problem(cp.Minimize(loss + task.lam * penalty)).solve("SCS", eps=1e-10)
    return task, theta.value[None], least


@pytest.mark.parametrize("name", MATRIX_PROBLEMS)
def test_a_matrix_judge_brackets_the_optimum_of_cvxpy(name, monkeypatch):
    task, best, least = solved(name, 0.3)
    best = np.where(np.abs(best) < 1e-8, 0, best)
    assert task.objective(best) == pytest.approx(least, abs=1e-8)
    assert task.lower_bound(best) == pytest.approx(least, abs=1e-7)
    monkeypatch.setattr(matrices, "_MAX_SPLITTING_STEPS", 200)
    for worse in (best / 2, 3 * best, task.null_params()):
        assert task.lower_bound(worse) < least + 1e-9
        assert task.suboptimality(worse, least) > 1e-3


@pytest.mark.parametrize("name", ["Ising", "hinge", "logistic", "completion"])
def test_the_null_model_is_optimal_from_lambda_max(name):
    for fraction, optimal in [(1, True), (0.97, False)]:
        task, _, least = solved(name, fraction)
        assert (task.null_objective - least < 1e-8) == optimal


def test_an_indefinite_precision_is_infeasible():
    assert graphical_problem(0.3)[0].objective(-np.eye(4)[None]) == np.inf


def test_soft_impute_reaches_the_optimum():
    task = ratings(0, incomplete(40, 20), 0.7)
    fit = matrix_peers.soft_impute(task)(1e-14)
    assert task.suboptimality(fit, task.lower_bound(fit)) < 1e-6


def test_held_out_ratings_are_hidden_and_predicted():
    Y = np.arange(10.0)[:, None] + np.arange(8) ** 2
    Y[0] = np.nan
    task = ratings(0, Y, 0.7)
    assert np.isnan(task.Y[task.held_out_places]).tolist() == [True] * 7
    assert task.notes(np.eye(10, 8)[None])[0].endswith("against 0.0000 for offsets alone")


@pytest.mark.parametrize("kind", [matrices.Ising, matrices.Hinge])
def test_a_defector_counts_against_the_separation(kind):
    sides = np.array([1.0, 1, -1, -1, -1, -1])
    task = kind(np.ones((6, 6)), 0.1, np.array([*"DDDRRI"]))
    assert task.notes(np.outer(sides, sides)[None]) == ["separates 2/3 D from 2/2 R"]


def test_a_sparse_design_is_judged_like_a_dense_one():
    task = wide(0, 30, 200, 900, 5)
    dense = Regression(task.X.toarray(), task.y, task.penalty, task.fractions)
    best = peers.scikit_learn(task)(1e-12)
    assert task.X.nnz == 900
    assert abs(task.suboptimality(best, dense.lower_bound(best))) < 1e-9
    assert abs(dense.suboptimality(best, task.lower_bound(best))) < 1e-9


def test_a_contender_that_breaks_down_gets_no_time():
    def fit(tol):
        raise FloatingPointError

    answer = race(fit, graphical_problem(0.3)[0], np.zeros(1), np.inf)
    assert answer == {"seconds": np.inf, "accurate": False}


def test_every_small_count_of_sweeps_is_tried():
    counts = [matrix_peers.sweeps(10 ** (-rung / 2)) for rung in range(13)]
    assert counts == [*range(1, 11), 12, 14, 17]
