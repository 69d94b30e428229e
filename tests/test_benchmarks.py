"""The benchmark's judge is sound. Nothing here is timed."""

import numpy as np
import pytest

from benchmarks import peers
from benchmarks.ours import on_device
from benchmarks.race import race
from benchmarks.rows import synthetic


@pytest.mark.parametrize("logistic", [False, True])
def test_the_lower_bound_meets_the_optimum_from_below(logistic):
    task = synthetic(0, 40, 100, [0.2], logistic)
    best = on_device(task)(1e-10)
    assert 0 <= task.suboptimality(best, task.lower_bound(best)) < 1e-6
    assert task.lower_bound(best / 2) < task.objective(best)


def test_an_inaccurate_contender_gets_no_time():
    task = synthetic(0, 40, 100, [0.2])
    best = peers.scikit_learn(task)(1e-12)
    assert not race(lambda tol: 0.99 * best, task, task.lower_bound(best), np.inf)["accurate"]
    assert (
        race(lambda tol: best * (tol < 2e-3), task, task.lower_bound(best), np.inf)["tol"] == 1e-3
    )
