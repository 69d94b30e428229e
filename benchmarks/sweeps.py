"""Time sweeps: against loops over the peers, against a NumPy script, and on an accelerator."""

import os
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxcons as jc
from benchmarks import penalties as pen
from benchmarks.__main__ import (
    ENVIRONMENT,
    ROOT,
    install_peers,
    milliseconds,
    parse_options,
    print_tables,
    racetrack,
)
from benchmarks.ours import on_device
from benchmarks.task import Regression
from benchmarks.trials import Denoising, Trials, loops_for
from jaxcons import families, populations
from jaxcons import regularizers as reg

_JAXOPT_SECONDS = 10.0
_WHOLE = {"theta_star": [1.0] * 3 + [0.0] * 61, "ns": [10**k for k in range(2, 7)], "trials": 1000}
_WHOLE_ALPHAS = [4.0, 2.0, 1.0]


class Study(NamedTuple):
    """A sweep at one n."""

    population: jc.Population
    regularizer: jc.Regularizer
    n: int
    alphas: np.ndarray
    trials: int


def studies(seed: int) -> dict[str, Study]:
    rng = np.random.default_rng(seed)
    sparse = rng.permutation(np.r_[rng.choice([-1.0, 1.0], 5), np.zeros(195)])
    low_rank = rng.standard_normal((30, 2)) @ rng.standard_normal((2, 30))
    gaussian, logistic = (
        populations.GLM(sparse, family, populations.Toeplitz(0.6))
        for family in (families.Gaussian(), families.Bernoulli())
    )
    covered, below = np.geomspace(4, 1, 8), np.geomspace(4, 0.25, 8)
    matrix = populations.ExponentialPCA(low_rank, sigma=0.5)
    return {
        "lasso": Study(gaussian, reg.L1(), 1600, covered, 800),
        "lasso to α = 1/4": Study(gaussian, reg.L1(), 1600, below, 800),
        "logistic": Study(logistic, reg.L1(), 1600, covered, 200),
        "logistic to α = 1/4": Study(logistic, reg.L1(), 1600, below, 200),
        "completion": Study(matrix, reg.Trace(), 720, np.ones(1), 400),
    }


def drawn(study: Study, seed: int) -> Trials:
    """The problems that a sweep would solve, as NumPy arrays. Least squares has p rows."""
    population, key = study.population, jax.random.key(seed)
    expected = population.expected_loss(key, study.n)
    lams = study.alphas * float(jc.rate(expected, study.regularizer, population.noise(expected)))
    population, expected = population.reduce(expected)
    keys = jax.random.split(key, study.trials)
    responses = np.array(jax.vmap(lambda key: population.draw(key, expected).y)(keys))
    if isinstance(expected, jc.losses.GLM):
        X, logistic = np.array(expected.design.dense()), not expected.quadratic
        tasks = [Regression(X, y, pen.L1(), np.ones(0), logistic) for y in responses]
    else:
        matrices = np.array(jax.vmap(expected.entries.put)(responses))
        missing = np.array(expected.entries.put(expected.weights)) == 0
        tasks = [Denoising(np.where(missing, np.nan, Y), 0.0) for Y in matrices]
    for task in tasks:
        vars(task).update(lams=lams, lam=lams[0])
    return Trials(tasks)


def solving_row(study: Study, seed: int, python: Callable[[], Path]) -> list[str]:
    task = drawn(study, seed)
    with racetrack(task, on_device(task)(task.reference_tol)) as run:
        ours, peers, best = run(sys.executable, "device"), {}, np.inf
        first = run(sys.executable, "first", tol=ours["tol"])
        for name in loops_for(task):
            answer = peers[name] = run(
                python(), name, _JAXOPT_SECONDS if name == "jaxopt" else best
            )
            if answer["accurate"] and name != "jaxopt" and answer["seconds"] < best:
                best, fastest = answer["seconds"], name
    jaxopt = peers.pop("jaxopt")
    shown = {name: f"{name} {milliseconds(answer)}" for name, answer in peers.items()}
    return [
        f"{study.trials} x {len(study.alphas)}",
        *map(milliseconds, (ours, first)),
        shown.pop(fastest),
        f"{best / ours['seconds']:.1f}x" if ours["accurate"] else "none",
        milliseconds(jaxopt),
        f"{'' if jaxopt['accurate'] else '>'}{jaxopt['seconds'] / ours['seconds']:.0f}x",
        ", ".join(shown.values()),
    ]


def _printed(python: Path | str, code: str, **settings: str) -> list[float]:
    """The numbers on the last line that a fresh process prints."""
    options = {"cwd": ROOT, "env": ENVIRONMENT | settings, "text": True}
    return [
        *map(
            float, subprocess.check_output([python, "-c", code], **options).splitlines()[-1].split()
        )
    ]


def _first_and_warm(call: Callable[[], object]) -> None:
    print(timeit.timeit(call, number=1), min(timeit.repeat(call, number=1, repeat=3)))


def time_whole(design: str) -> None:
    population = populations.GLM(_WHOLE["theta_star"], design=design)
    sizes = _WHOLE["ns"], _WHOLE_ALPHAS
    _first_and_warm(partial(jc.sweep, population, reg.L1(), *sizes, trials=_WHOLE["trials"]))


def whole_row(python: Callable[[], Path]) -> list[str]:
    code = "from benchmarks.sweeps import time_whole; time_whole('rademacher')"
    first, warm = _printed(sys.executable, code)
    code = (
        "import numpy, timeit; from benchmarks.trials import script; given = {0}\n"
        "given |= {{name: numpy.array(given[name]) for name in ('theta_star', 'alphas')}}\n"
        "script(**given | {{'ns': [100]}}); print(timeit.timeit(lambda: script(**given), number=1))"
    )
    seconds, name = min(
        (*_printed(python(), code.format(_WHOLE | {"alphas": _WHOLE_ALPHAS, "fit": name})), name)
        for name in ("SPAMS", "scikit-learn")
    )
    times = (f"{1e3 * x:.0f}" for x in (warm, first, seconds))
    return [*times, name, f"{seconds / warm:.0f}x", f"{seconds / first:.1f}x"]


def time_study(name: str, seed: int, scale: int) -> None:
    population, regularizer, n, alphas, trials = studies(seed)[name]
    options = {"trials": scale * trials, "seed": seed, "certified": 0}
    _first_and_warm(partial(jc.sweep, population, regularizer, [n], alphas, **options))


def throughput_row(name: str, seed: int) -> list[str]:
    """Fits per second of a whole sweep at the default `tol`, drawing and measuring included."""
    study, rates, firsts = studies(seed)[name], [], []
    scales = {"cpu": 4 * (os.cpu_count() or 1), jax.default_backend(): 100}
    for backend, scale in scales.items() if len(scales) > 1 else [("cpu", 8)]:
        code = f"from benchmarks.sweeps import time_study; time_study({name!r}, {seed}, {scale})"
        settings = {"JAX_PLATFORMS": "cpu"} if backend == "cpu" else {}
        first, warm = _printed(sys.executable, code, **settings)
        rates.append(scale * study.trials * len(study.alphas) / warm)
        firsts.append(first - warm)
    shown = [f"{rate:,.0f} | {wait:.1f}" for rate, wait in zip(rates, firsts, strict=True)]
    return [*shown, f"{rates[1] / rates[0]:.1f}x"] if len(rates) > 1 else [*shown, "", "", ""]


def tables(seed: int, python: Callable[[], Path]) -> Iterator[tuple[str, dict[str, Callable]]]:
    each = studies(seed)
    yield (
        "solving | fits | jaxcons | first call | fastest loop | ratio | jaxopt | ratio | others",
        {name: partial(solving_row, study, seed, python) for name, study in each.items()},
    )
    yield (
        "whole sweep | jaxcons | first call | NumPy script | with | ratio | of the first call",
        {"lasso": partial(whole_row, python)},
    )
    yield (
        "throughput | CPU fits/s | compiling, s | accelerator fits/s | compiling, s | ratio",
        {name: partial(throughput_row, name, seed) for name in each},
    )


def main() -> None:
    # This process and one that it starts both use the accelerator.
    ENVIRONMENT["XLA_PYTHON_CLIENT_PREALLOCATE"] = os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = (
        "false"
    )
    options = parse_options("benchmarks.sweeps", __doc__)
    python = cache(partial(install_peers, options.peers.absolute()))
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; milliseconds")
    print_tables(tables(options.seed, python), options.rows)


if __name__ == "__main__":
    main()
