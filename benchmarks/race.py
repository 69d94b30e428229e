"""Time one contender on one task, in a process of its own. It writes its answer as JSON."""

import copy
import json
import pickle
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np

from benchmarks.peers import PEERS
from benchmarks.task import Fit, Task

ACCURACY, REFERENCE_ACCURACY = 1e-6, 1e-8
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
        excess = task.suboptimality(params, optimum) if len(params) == len(optimum) else np.inf
        if excess < -REFERENCE_ACCURACY:
            raise SystemExit(f"a fit is {-excess:.1e} below the reference, which is not optimal")
        if excess <= ACCURACY:
            repeats = max(_MIN_REPEATS, min(200, int(_SECONDS_OF_REPEATS / seconds)))
            times = timeit.repeat(lambda tol=tol: fit(tol), number=1, repeat=repeats)
            return {"seconds": min(times), "tol": tol, "accurate": True}
        if seconds > limit:
            break
    return {"seconds": seconds, "tol": tol, "accurate": False}


def main(folder: str, contender: str, setting: str) -> None:
    """`setting` is the time limit; for the contender `first`, it is the tolerance."""
    warnings.simplefilter("ignore")
    # The copy moves the arrays out of the pickle's bytes, into memory that NumPy has aligned.
    task, optimum = copy.deepcopy(pickle.loads(Path(folder, "task.pickle").read_bytes()))
    task.lams  # noqa: B018  (cached now, so that no contender is charged for it)
    contenders = PEERS
    if contender not in PEERS:
        from benchmarks.ours import OURS as contenders
    if contender == "first":
        seconds = timeit.timeit(lambda: contenders["numpy"](task)(float(setting)), number=1)
        answer = {"seconds": seconds, "accurate": True}
    else:
        answer = race(contenders[contender](task), task, optimum, float(setting))
    Path(folder, "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
