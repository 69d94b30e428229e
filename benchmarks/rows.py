"""The rows of the table. To add one, add a line to `rows`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from benchmarks.task import Task

_CORRELATION, _SIGNAL_TO_NOISE = 0.6, 3
_PATH = np.geomspace(1, 0.01, 100)


def rows(seed: int, folder: Path | None) -> Iterator[tuple[str, Callable[[], Task]]]:
    """Each row's name, and a function that makes its task."""
    made = partial(partial, synthetic, seed)
    for n, p in [(100, 5000), (1000, 10_000)]:
        yield f"lasso {n} x {p}, λmax/20", made(n, p, [1 / 20])
        yield f"lasso {n} x {p}, λmax/100", made(n, p, [1 / 100])
        yield f"lasso {n} x {p}, path", made(n, p, _PATH)
    yield "lasso 20000 x 500, λmax/100", made(20_000, 500, [1 / 100])
    yield "logistic 2000 x 5000, λmax/50", made(2000, 5000, [1 / 50], logistic=True)
    yield "group 1000 x 5000, λmax/20", made(1000, 5000, [1 / 20], group_size=10)
    for file in sorted(folder.glob("*.npz")) if folder else []:
        with np.load(file) as arrays:
            if "X" not in arrays or "y" not in arrays or arrays["y"].ndim != 1:
                continue
            logistic = set(arrays["y"]) == {0, 1}
        yield (
            f"{'logistic' if logistic else 'lasso'} {file.stem}, λmax/50",
            partial(real, file, logistic),
        )


def synthetic(
    seed: int, n: int, p: int, fractions: list[float], logistic: bool = False, group_size: int = 1
) -> Task:
    """Gaussian columns with AR(1) correlation, of which one in 50 has a Gaussian coefficient."""
    rng = np.random.default_rng(seed)
    innovations = rng.standard_normal((n, p))
    innovations[:, 1:] *= np.sqrt(1 - _CORRELATION**2)
    X = lfilter([1], [1, -_CORRELATION], innovations, axis=1)
    groups = p // group_size
    truth = np.repeat(rng.permutation(groups) < groups // 50, group_size) * rng.standard_normal(p)
    signal, noise = X @ truth, rng.standard_normal(n)
    y = signal + noise * np.linalg.norm(signal) / np.linalg.norm(noise) / _SIGNAL_TO_NOISE
    return Task(
        X, (y > 0).astype(float) if logistic else y, np.asarray(fractions), logistic, group_size
    )


def real(file: Path, logistic: bool) -> Task:
    """A data set with standardized columns, and a centered y unless it holds labels."""
    with np.load(file) as arrays:
        X, y = arrays["X"].astype(float), arrays["y"].astype(float)
    X = X[:, np.ptp(X, axis=0) > 0]
    X = np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))
    return Task(X, y if logistic else y - y.mean(), np.array([1 / 50]), logistic)
