"""Race derivatives against jaxopt, `tune_alpha` against the peers' CV, and `tune` against a grid.

python -m benchmarks.tuning --data DIR
"""

import itertools
import json
import pickle
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

import jaxcons as jc
from benchmarks import penalties as pen
from benchmarks import rows
from benchmarks.__main__ import ENVIRONMENT, ROOT, install_peers, parse_options, print_tables
from benchmarks.ours import loss_of, regularizer_of
from benchmarks.task import Regression
from benchmarks.tuning_peers import ACCURACY, Validation, best_time, cv_peers
from jaxcons import regularizers as reg

_PATIENCE = 240  # Seconds for a peer to climb its whole ladder of tolerances.
_TURNS, _REMATCHES = 20, 3


def in_peers(python: Path, job: Any, contender: str, limit: float = np.inf) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.pickle").write_bytes(pickle.dumps(job, protocol=4))
        command = [python, "-m", "benchmarks.tuning_peers", folder, contender, str(limit)]
        try:
            subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, check=True, timeout=_PATIENCE)
        except subprocess.TimeoutExpired:
            return {"seconds": np.nan, "accurate": False}
        return json.loads(Path(folder, "answer.json").read_text())


def splits_of(task: Regression) -> list[tuple[np.ndarray, np.ndarray]]:
    kind = StratifiedKFold if task.logistic else KFold
    return list(kind(5, shuffle=True, random_state=0).split(task.X, task.y))


def in_turns(*calls: Callable[[], Any]) -> np.ndarray:
    """The best time of each call. They alternate, so that a slow spell is not one call's alone."""
    timers = [timeit.Timer(lambda call=call: jax.block_until_ready(call())) for call in calls]
    return np.min([[timer.timeit(1) for timer in timers] for _ in range(_TURNS)], axis=0)


def derivative_row(task: Regression, python: Path) -> list[str]:
    """The held-out loss at λ, and its slope, of a fit to four fifths of the samples."""
    job = Validation(task, splits_of(task)[:1])
    train, test = (loss_of(part) for part in next(job.parts()))
    regularizer, lam = regularizer_of(task.penalty), task.lams.item()

    def value(lam: float, train: jc.Loss, test: jc.Loss, tol: float | None) -> jax.Array:
        return test.score(jc.solve(train, regularizer, lam, tol=tol).params, 0.0)

    plain, both = jax.jit(value), jax.jit(jax.value_and_grad(value))
    # The reference is a central difference, which owes nothing to the implicit rule.
    above, at, below = (float(plain(lam * (1 + h), train, test, 1e-13)) for h in (1e-6, 0, -1e-6))
    job.reference = np.array([at, (above - below) / (2e-6 * lam)])
    alone, seconds, loosely_alone, loosely = in_turns(
        *(partial(run, lam, train, test, tol) for tol in (None, 1e-4) for run in (plain, both))
    )
    accurate = np.allclose(both(lam, train, test, None), job.reference, ACCURACY, 0)
    theirs = in_peers(python, job, "jaxopt", max(20 * seconds, 2))
    return [
        _shown({"seconds": seconds, "accurate": accurate}),
        f"{1e3 * alone:.3g}",
        f"{seconds / alone:.2f}",
        f"{loosely / loosely_alone:.2f}",
        _shown(theirs),
        _ratio(theirs, seconds),
    ]


def held_out_loss(job: Validation, alpha: float) -> float:
    """The criterion at α from accurate fits, since those of the search are rough."""
    regularizer, total = regularizer_of(job.task.penalty), 0.0
    for train, test in job.parts():
        loss = loss_of(train)
        eps = jc.rate(loss, regularizer, loss.default_noise(), pilot_fits=0)
        params = jc.solve(loss, regularizer, alpha * eps, tol=1e-7).params
        total += len(test.y) * float(loss_of(test).score(params, 0.0))
    return total / len(job.task.y)


def alpha_row(task: Regression, python: Path) -> list[str]:
    """`tune_alpha` from NumPy data, against five folds of a 100-point path and a last fit."""
    job, regularizer = Validation(task, splits_of(task)), regularizer_of(task.penalty)

    def run() -> jc.TunedAlpha:
        tuned = jc.tune_alpha(loss_of(task), regularizer, job.splits, progress=False)
        jax.block_until_ready(tuned.solution)
        return tuned

    first, tuned = timeit.timeit(run, number=1), run()
    seconds = best_time(run)
    grid = jc.cross_validate(loss_of(task), regularizer, task.lams, job.splits, tol=1e-7)
    job.reference, fastest = grid.mean, ("", {"seconds": np.inf, "accurate": False})
    for name in cv_peers(task):
        answer = in_peers(python, job, name, 2 * fastest[1]["seconds"])
        if answer["accurate"] and answer["seconds"] < fastest[1]["seconds"]:
            fastest = name, answer
    if fastest[1]["accurate"]:
        name, answer = fastest
        job.loosest = answer["tol"]
        for _ in range(_REMATCHES):  # In turns, as the machine's speed drifts.
            seconds = min(seconds, best_time(run))
            answer["seconds"] = np.fmin(answer["seconds"], in_peers(python, job, name)["seconds"])
    return [
        f"{held_out_loss(job, tuned.alpha) / grid.mean.min() - 1:+.2%}",
        str(len(tuned.history)),
        f"{1e3 * seconds:.0f}",
        f"{1e3 * first:.0f}",
        f"{fastest[0]} {_shown(fastest[1])}".strip(),
        _ratio(fastest[1], seconds),
    ]


def three_penalties(groups: jc.Regularizer, params: jax.Array) -> tuple[jc.Regularizer, jax.Array]:
    lam, grouped, ridge = params
    return reg.L1() + grouped * groups + ridge * reg.Tikhonov(), lam


def grid_row(task: Regression) -> list[str]:
    """λ and the factors of a group and a ridge term; the grid runs a warm path for each pair."""
    loss, splits, groups = loss_of(task), splits_of(task), regularizer_of(task.penalty)
    penalty = jax.tree_util.Partial(three_penalties, groups)
    top = float(jc.lambda_max(loss, reg.L1()))
    lams, factors = top * np.geomspace(1, 0.01, 10), np.geomspace(0.03, 10, 10)
    bounds = [(lams[-1], factors[0], factors[0]), (lams[0], factors[-1], factors[-1])]
    middle = tuple(np.sqrt(np.prod(bounds, axis=0)))

    def grid(pairs: Any) -> float:
        penalties = (penalty((1, *pair))[0] for pair in pairs)
        return min(
            jc.cross_validate(loss, R, lams, splits, progress=False).mean.min() for R in penalties
        )

    def run() -> jc.Tuned:
        criterion = jc.HeldOutLoss(loss, penalty, splits)
        tuned = jc.tune(criterion, middle, bounds=tuple(bounds), progress=False)
        jax.block_until_ready(tuned.solution)
        return tuned

    grid([middle[1:]])
    start = timeit.default_timer()
    least = grid(itertools.product(factors, factors))
    theirs, tuned = timeit.default_timer() - start, run()
    seconds = best_time(run)
    times = (f"{1e3 * x:.0f}" for x in (seconds, theirs))
    return [
        f"{tuned.value / least - 1:+.2%}",
        str(len(tuned.history)),
        *times,
        f"{theirs / seconds:.0f}x",
    ]


def tables(
    seed: int, folder: Path | None, python: Path
) -> Iterator[tuple[str, dict[str, Callable]]]:
    l1, tens = pen.L1(), partial(rows.sparse, size=10)

    def made(
        n: int, p: int, fractions: Any, penalty: Any = l1, truth: Any = rows.sparse, **options: bool
    ) -> Callable:
        return partial(rows.synthetic, seed, n, p, fractions, penalty, truth, **options)

    def real(name: str, span: float) -> Regression:
        task = rows.real(folder / f"{name}.npz", l1, 1, logistic=name != "riboflavin")
        return Regression(task.X, task.y, l1, np.geomspace(1, span, 100), task.logistic)

    def each(row: Callable, tasks: dict[str, Callable], *more: Any) -> dict[str, Callable]:
        return {name: lambda make=make: row(make(), *more) for name, make in tasks.items()}

    tasks = {
        "lasso 100 x 5000": made(100, 5000, [1 / 20]),
        "lasso 1000 x 10000": made(1000, 10_000, [1 / 20]),
        "lasso 20000 x 500": made(20_000, 500, [1 / 100]),
        "logistic 2000 x 5000": made(2000, 5000, [1 / 50], logistic=True),
        "group 1000 x 5000": made(1000, 5000, [1 / 20], pen.Group(rows.windows(5000)), tens),
    }
    header = "derivative | value and gradient | value | ratio | at tol=1e-4 | jaxopt | ratio"
    yield header, each(derivative_row, tasks, python)

    spans = {"riboflavin": 1e-2, "leukemia": 1e-2, "spam": 1e-4} if folder else {}
    tasks = {name: partial(real, name, span) for name, span in spans.items()}
    tasks["lasso 1000 x 10000"] = made(1000, 10_000, np.geomspace(1, 0.01, 100))
    header = "tune_alpha | loss over grid's | trials | time | first call | fastest peer | ratio"
    yield header, each(alpha_row, tasks, python)

    shapes = [(100, 500), (200, 1000)]
    tasks = {
        f"{n} x {p}": made(n, p, [1], pen.Group(rows.windows(p)), rows.thinned) for n, p in shapes
    }
    yield "tune | loss over grid's | trials | time | grid | ratio", each(grid_row, tasks)


def _shown(answer: dict[str, Any]) -> str:
    if not np.isfinite(answer["seconds"]):
        return f"none in {_PATIENCE} s"
    return f"{'' if answer['accurate'] else '>'}{1e3 * answer['seconds']:.4g}"


def _ratio(answer: dict[str, Any], seconds: float) -> str:
    if not np.isfinite(answer["seconds"]):
        return ""
    return f"{'' if answer['accurate'] else '>'}{answer['seconds'] / seconds:.1f}x"


def main() -> None:
    options = parse_options("benchmarks.tuning", __doc__)
    python = install_peers(options.peers.absolute())
    print(f"JAX {jax.__version__}; milliseconds")
    print_tables(tables(options.seed, options.data, python), options.rows)


if __name__ == "__main__":
    main()
