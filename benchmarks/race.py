"""Time one contender on one task, in a process of its own. It writes its answer as JSON."""

import copy
import json
import pickle
import re
import sys
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers import peers_for
from benchmarks.task import Fit, Task
from benchmarks.trials import Trials, loops_for

ACCURACY = 1e-6
TOLERANCES = 10 ** -np.arange(0, 16, 0.5)
_SECONDS_OF_REPEATS, _MIN_REPEATS, _SECONDS_OF_LENGTHY_REPEATS = 1.0, 3, 5.0


def race(
    fit: Fit, task: Task, optimum: np.ndarray, limit: float, loosest: float = 1.0
) -> dict[str, float | bool]:
    """The best time at the loosest tolerance that is accurate enough, from `loosest` down.

    A contender that has spent `limit` seconds on a fit that is still inaccurate is stopped,
    and its time is then only a lower bound. One that breaks down has no time.
    """
    try:
        fit(TOLERANCES[0])
        for tol in TOLERANCES[loosest >= TOLERANCES]:
            start = time.perf_counter()
            params = fit(tol)
            seconds = time.perf_counter() - start
            excess = task.suboptimality(params, optimum) if len(params) == len(optimum) else np.inf
            if excess < -task.reference_accuracy:
                raise SystemExit(
                    f"a fit is {-excess:.1e} below the reference, which is not optimal"
                )
            if excess <= ACCURACY:
                seconds = time_again(partial(fit, tol), seconds, task.lengthy)
                return {"seconds": seconds, "tol": tol, "accurate": True}
            if seconds > limit and task.lengthy:  # Numba compiles a loop when it is first reached.
                seconds = timeit.timeit(partial(fit, tol), number=1)
            if seconds > limit:
                break
    except (FloatingPointError, UserWarning):  # scikit-learn raises its warning if it gives up.
        return {"seconds": np.inf, "accurate": False}
    return {"seconds": seconds, "tol": tol, "accurate": False}


def time_again(call: Callable[[], object], seconds: float, lengthy: bool) -> float:
    """`seconds` is the time of an earlier call, which sets the number of repeats."""
    repeats = max(_MIN_REPEATS, min(200, int(_SECONDS_OF_REPEATS / seconds)))
    if lengthy:
        repeats = min(repeats, max(1, int(_SECONDS_OF_LENGTHY_REPEATS / seconds)))
    return min(timeit.repeat(call, number=1, repeat=repeats))


def peak_bytes() -> int | None:
    """This process's peak resident memory, on Linux. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return 1024 * int(found[1]) if found else None


def contenders_for(task: Task) -> dict[str, Callable[..., Fit]]:
    """The peers."""
    return loops_for(task) if isinstance(task, Trials) else peers_for(task)


def main(folder: str, contender: str, limit: str, tol: str) -> None:
    """`tol` is the loosest tolerance to try; for the contender `first`, it is the only one."""
    warnings.simplefilter("ignore")
    # The copy moves the arrays out of the pickle's bytes, into memory that NumPy has aligned.
    task, optimum = copy.deepcopy(pickle.loads(Path(folder, "task.pickle").read_bytes()))
    task.lams  # noqa: B018  (cached now, so that no contender is charged for it)
    contenders = contenders_for(task)
    if contender not in contenders:
        from benchmarks.ours import OURS as contenders
    if contender == "first":
        seconds = timeit.timeit(lambda: contenders["numpy"](task)(float(tol)), number=1)
        answer = {"seconds": seconds, "accurate": True}
    else:
        answer = race(contenders[contender](task), task, optimum, float(limit), float(tol))
    Path(folder, "answer.json").write_text(json.dumps({**answer, "bytes": peak_bytes()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
