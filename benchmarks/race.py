"""Time one contender on one task, in a process of its own. It writes its answer as JSON."""

import json
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np

from benchmarks.peers import PEERS, Fit
from benchmarks.task import Task

ACCURACY = 1e-6
_TOLERANCES = 10 ** -np.arange(0, 16, 0.5)
_SECONDS_OF_REPEATS, _MIN_REPEATS = 1.0, 3


def race(fit: Fit, task: Task, optimum: np.ndarray, limit: float) -> dict[str, float | bool]:
    """The best time at the loosest tolerance that is accurate enough.

    A contender that has spent `limit` seconds on a fit that is still inaccurate is stopped,
    and its time is then only a lower bound.
    """
    fit(_TOLERANCES[0])
    for tol in _TOLERANCES:
        start = time.perf_counter()
        params = fit(tol)
        seconds = time.perf_counter() - start
        if len(params) == len(optimum) and task.suboptimality(params, optimum) <= ACCURACY:
            repeats = max(_MIN_REPEATS, min(200, int(_SECONDS_OF_REPEATS / seconds)))
            times = timeit.repeat(lambda tol=tol: fit(tol), number=1, repeat=repeats)
            return {"seconds": min(times), "tol": tol, "accurate": True}
        if seconds > limit:
            break
    return {"seconds": seconds, "accurate": False}


def main(folder: str, contender: str, setting: str) -> None:
    """`setting` is the time limit; for the contender `first`, it is the tolerance."""
    warnings.simplefilter("ignore")
    with np.load(Path(folder, "task.npz")) as file:
        fields = {name: array if array.ndim else array.item() for name, array in file.items()}
    optimum = fields.pop("optimum")
    task = Task(**fields)
    task.lams  # noqa: B018  (cached now, so that no contender is charged for it)
    contenders = PEERS
    if contender not in PEERS:
        from benchmarks.ours import OURS as contenders
    if contender == "first":
        seconds = timeit.timeit(lambda: contenders["numpy"](task)(float(setting)), number=1)
        answer = {"seconds": seconds, "accurate": True}
    else:
        fit = contenders[contender](task)
        answer = fit and race(fit, task, optimum, float(setting))
    Path(folder, "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
