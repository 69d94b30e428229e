"""The rows of the table. To add one, add a line to `rows`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.random import Generator
from scipy.signal import lfilter
from scipy.special import ndtri
from scipy.stats import rankdata

from benchmarks import penalties as pen
from benchmarks.distributions import Gibbs, Posterior, Rates, Spins
from benchmarks.matrices import Completion, GraphicalLasso, Hinge, Ising, Logistic
from benchmarks.task import Additive, Classes, Counts, Durations, Regression, SparseRegression, Task

Row = tuple[str, Callable[[], Task]]
Truth = Callable[[Generator, int], np.ndarray]
_SIGNAL_TO_NOISE, _TASKS = 3, 20
_PATH = np.geomspace(1, 0.01, 100)


def rows(seed: int, folder: Path | None) -> Iterator[Row]:
    """Each row's name, and a function that makes its task."""

    def row(name: str, n: int, p: int, divisor: int, *model: object, **options: object) -> Row:
        make = partial(synthetic, seed, n, p, [1 / divisor], *model, **options)
        return f"{name} {n} x {p}" + f", λmax/{divisor}" * (divisor > 1), make

    l1, tens = pen.L1(), partial(sparse, size=10)
    for n, p in [(100, 5000), (1000, 10_000)]:
        yield row("lasso", n, p, 20, l1, sparse)
        yield row("lasso", n, p, 100, l1, sparse)
        yield f"lasso {n} x {p}, path", partial(synthetic, seed, n, p, _PATH, l1, sparse)
    yield row("lasso", 20_000, 500, 100, l1, sparse)
    yield row("lasso", 10_000, 500, 2000, l1, sparse)
    yield row("correlated lasso", 500, 5000, 50, l1, sparse, correlation=0.99)
    yield row("elastic net", 1000, 5000, 50, pen.L1Plus(0.5, pen.Ridge()), sparse)
    yield row("ridge", 500, 5000, 20, pen.Ridge(), sparse)
    yield row("ridge", 10_000, 500, 20, pen.Ridge(), sparse)
    yield row("logistic", 2000, 5000, 50, l1, sparse, logistic=True)
    yield row("logistic", 20_000, 300, 100, l1, sparse, logistic=True)
    yield row("logistic ridge", 5000, 500, 20, pen.Ridge(), sparse, logistic=True)
    yield row("Poisson", 1000, 5000, 20, l1, sparse, kind=Counts)
    yield row("gamma", 1000, 5000, 20, l1, sparse, kind=Durations)
    yield row("multinomial l1", 1000, 1000, 10, l1, shared_rows, kind=Classes)
    yield row("multinomial l1", 10_000, 25, 50, l1, low_rank, kind=Classes)
    yield row("multinomial l1,2", 1000, 1000, 10, pen.Rows(2), shared_rows, kind=Classes)
    yield row("group", 1000, 5000, 20, pen.Group(windows(5000)), tens)
    yield row("non-negative lasso", 1000, 5000, 50, pen.NonNegativeL1(), non_negative)
    yield row("non-negative least squares", 2000, 500, 1, pen.Box(0, np.inf), dense)
    yield row("box", 2000, 500, 1, pen.Box(-1, 1), dense)
    yield row("2-norm", 500, 2000, 20, pen.Norm(2), sparse)
    yield row("inf-norm", 2000, 500, 20, pen.Norm(np.inf), dense)
    yield row("squared l1", 500, 2000, 1000, pen.SquaredL1(), sparse)
    yield "additive 500 x 300 x 8, λmax/10", partial(additive, seed, 500, 300, 8, 1 / 10)
    yield row("sparse group", 1000, 5000, 50, pen.L1Plus(2, pen.Group(windows(5000))), thinned)
    yield row(
        "overlapping inf-norms", 500, 2000, 4, pen.Overlapping(windows(2000, 5), np.inf), tens
    )
    yield row("overlapping 2-norms", 500, 2000, 10, pen.Overlapping(windows(2000, 5), 2), tens)
    yield row("latent groups", 1000, 5000, 20, pen.Latent(windows(5000, 5)), tens)
    yield row("fused lasso", 500, 2000, 50, pen.L1Plus(2, pen.Chain()), plateaus)
    yield row("k-support", 200, 1000, 20, pen.KSupport(10), tens)
    yield row("multitask l1,2", 500, 2000, 20, pen.Rows(2), shared_rows)
    yield row("multitask l1,inf", 500, 2000, 20, pen.Rows(np.inf), level_rows)
    yield row("multitask dirty", 500, 1000, 10, pen.Dirty(8), rows_and_entries)
    yield row("multitask trace", 1000, 500, 20, pen.Trace(), low_rank)
    yield row("multitask l1 + trace", 1000, 500, 20, pen.L1Plus(5, pen.Trace()), sparse_low_rank)
    yield "Poisson rates 200 x 5000, λ = 0.1", partial(rates, seed, 200, 5000, 0.1)
    yield "exact Ising 2000 x 12, λ = 0.02", partial(spins, seed, 2000, 12, 0.02)
    yield "PAC-Bayes 200 x 5000, λ = 0.02", partial(risks, seed, 200, 5000, 0.02)
    yield "Gaussian posterior 2000 x 500, λ = 0.001", partial(labelled, seed, 2000, 500, 0.001)
    yield "denoise chain 20000, λmax/500", partial(blocks, seed, (20_000,), 200, 1 / 500)
    yield "denoise grid 128 x 128, λmax/10", partial(blocks, seed, (128, 128), 16, 1 / 10)
    yield "sparse lasso 20000 x 1000000, λmax/10", partial(wide, seed, 20_000, 10**6, 10**7, 200)
    for file in sorted(folder.glob("*.npz")) if folder else []:
        yield from rows_of(file, seed)


def rows_of(file: Path, seed: int) -> Iterator[Row]:
    with np.load(file) as arrays:
        names = set(arrays)
        responses = {name: arrays[name] for name in arrays if name.startswith("y")}
    if "y" not in names:
        if "X" in names:
            yield from _rows_of_matrix(file, seed)
        return
    y, signals = responses["y"], [each for each in responses.values() if each.ndim == 1]
    if "X" not in names:
        if signals:
            yield (
                f"denoise chain {file.stem}, λmax/20",
                partial(noisy, max(signals, key=len), 1 / 20),
            )
    elif y.ndim == 1:
        logistic = set(y) == {0, 1}
        name = "logistic" if logistic else "lasso"
        yield f"{name} {file.stem}, λmax/50", partial(real, file, pen.L1(), 1 / 50, logistic)
        if "groups" in names:
            yield f"group {file.stem}, λmax/20", partial(real, file, None, 1 / 20)
    elif y.ndim == 2:
        penalties = {"l1,2": pen.Rows(2), "l1,inf": pen.Rows(np.inf), "trace": pen.Trace()}
        for name, penalty in penalties.items():
            yield f"multitask {name} {file.stem}, λmax/20", partial(real, file, penalty, 1 / 20)


def _rows_of_matrix(file: Path, seed: int) -> Iterator[Row]:
    """Signs are votes; otherwise a matrix with gaps holds ratings, and a positive one prices."""
    with np.load(file) as arrays:
        X, party = arrays["X"], arrays.get("party")
    if X.ndim != 2 or X.dtype.kind not in "fiu":
        return
    X = X.astype(float)
    missing = np.isnan(X)
    if np.all(missing | (np.abs(X) == 1)):
        kinds = {"Ising": Ising, "max-margin hinge": Hinge, "max-margin logistic": Logistic}
        for name, kind in kinds.items():
            yield f"{name} {file.stem}, λmax/10", partial(kind, X, 1 / 10, party)
    elif missing.any():
        yield f"completion {file.stem}, 0.7 λmax", partial(ratings, seed, X, 0.7)
    elif np.all(X > 0):
        for lam in (0.3, 0.1):
            yield f"graphical lasso {file.stem}, λ = {lam}", partial(returns, X, lam)


def windows(p: int, stride: int = 10) -> list[range]:
    """Groups of 10 adjacent columns, one every `stride`."""
    return [range(start, start + 10) for start in range(0, p - 9, stride)]


def synthetic(
    seed: int,
    n: int,
    p: int,
    fractions: list[float],
    penalty: pen.Penalty,
    truth: Truth,
    logistic: bool = False,
    kind: type[Regression] = Regression,
    correlation: float = 0.6,
) -> Regression:
    """Gaussian columns with AR(1) correlation."""
    rng = np.random.default_rng(seed)
    innovations = rng.standard_normal((n, p))
    innovations[:, 1:] *= np.sqrt(1 - correlation**2)
    X = lfilter([1], [1, -correlation], innovations, axis=1)
    y = _add_noise(rng, X @ truth(rng, p))
    if logistic:
        y = y > 0
    elif kind is Counts:
        y = rng.poisson(np.exp(y / y.std()))
    elif kind is Durations:
        y = rng.gamma(4, np.exp(y / y.std()) / 4)
    elif kind is Classes:
        y = y == y.max(axis=1, keepdims=True)
    return kind(X, y.astype(float), penalty, np.asarray(fractions), logistic)


def additive(seed: int, n: int, p: int, q: int, fraction: float) -> Additive:
    """Uniform inputs, of which one in 50 acts through q cosines."""
    rng = np.random.default_rng(seed)
    inputs = rng.random((n, p))
    X = np.sqrt(2) * np.cos(np.pi * inputs[..., None] * np.arange(1, q + 1)).reshape(n, -1)
    y, groups = _add_noise(rng, X @ sparse(rng, p * q, q)), np.arange(p * q).reshape(p, q)
    return Additive(X, y, pen.Functions(list(groups)), np.array([fraction]), inputs=inputs)


def rates(seed: int, n: int, p: int, lam: float) -> Rates:
    rng = np.random.default_rng(seed)
    return Rates(rng.poisson(np.exp(sparse(rng, p)), (n, p)).astype(float), lam)


def spins(seed: int, n: int, d: int, lam: float) -> Spins:
    """The signs of correlated columns."""
    return Spins(np.sign(synthetic(seed, n, d, [1], pen.L1(), dense).X), lam)


def risks(seed: int, n: int, p: int, lam: float) -> Gibbs:
    """Each predictor errs at a rate of its own."""
    rng = np.random.default_rng(seed)
    return Gibbs((rng.random((n, p)) < rng.uniform(0.1, 0.5, p)).astype(float), lam)


def labelled(seed: int, n: int, p: int, lam: float) -> Posterior:
    task = synthetic(seed, n, p, [1], pen.L1(), dense)
    return Posterior(task.X * np.sign(task.y)[:, None], lam)


def real(
    file: Path, penalty: pen.Penalty | None, fraction: float, logistic: bool = False
) -> Regression:
    """Standardized columns, and a centered y unless logistic. `None` takes the file's groups."""
    with np.load(file) as arrays:
        X, y = arrays["X"].astype(float), arrays["y"].astype(float)
        columns = np.flatnonzero(np.ptp(X, axis=0) > 0)
        if penalty is None:
            labels = arrays["groups"][columns]
            columns = columns[np.argsort(labels, kind="stable")]
            ends = np.cumsum(np.unique(labels, return_counts=True)[1])
            penalty = pen.Group([range(*bounds) for bounds in pairwise([0, *ends])])
    X = X[:, columns]
    X = np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))
    return Regression(
        X, y if logistic else y - y.mean(axis=0), penalty, np.array([fraction]), logistic
    )


def wide(seed: int, n: int, p: int, nonzeros: int, support: int) -> SparseRegression:
    """Gaussian entries at random places, at λmax/10."""
    rng = np.random.default_rng(seed)
    columns, samples = np.divmod(rng.choice(n * p, nonzeros, replace=False, shuffle=False), n)
    X = scipy.sparse.csc_matrix((rng.standard_normal(nonzeros), (samples, columns)), (n, p))
    signal = X[:, rng.choice(p, support, replace=False)] @ rng.standard_normal(support)
    return SparseRegression(X, _add_noise(rng, signal), pen.L1(), np.array([1 / 10]))


def returns(prices: np.ndarray, lam: float) -> GraphicalLasso:
    """The correlations of the log returns' normal scores, which tame the jumps at stock splits."""
    ranks = rankdata(np.diff(np.log(prices), axis=0), axis=0)
    scores = ndtri(ranks[:, np.ptp(ranks, axis=0) > 0] / (len(ranks) + 1))
    return GraphicalLasso(np.corrcoef(scores.T), len(scores), lam)


def ratings(seed: int, Y: np.ndarray, fraction: float) -> Completion:
    """A tenth of the ratings are held out."""
    observed, Y = np.flatnonzero(~np.isnan(Y)), Y.copy()
    places = np.random.default_rng(seed).choice(observed, len(observed) // 10, replace=False)
    held_out, Y.flat[places] = Y.flat[places], np.nan
    return Completion(Y, fraction, np.unravel_index(places, Y.shape), held_out)


def noisy(y: np.ndarray, fraction: float) -> Regression:
    """Total variation denoising. An offset in y would inflate the null objective, so it goes."""
    penalty = pen.Chain() if y.ndim == 1 else pen.TotalVariation()
    return Regression(None, y.astype(float) - y.mean(dtype=float), penalty, np.array([fraction]))


def blocks(seed: int, shape: tuple[int, ...], width: int, fraction: float) -> Regression:
    """A noisy signal or image that has a Gaussian level on each block of the given width."""
    rng = np.random.default_rng(seed)
    levels = rng.standard_normal([size // width for size in shape])
    return noisy(_add_noise(rng, np.kron(levels, np.ones([width] * len(shape)))), fraction)


def _add_noise(rng: Generator, signal: np.ndarray) -> np.ndarray:
    noise = rng.standard_normal(signal.shape)
    return signal + noise * np.linalg.norm(signal) / np.linalg.norm(noise) / _SIGNAL_TO_NOISE


def _support(rng: Generator, p: int, size: int = 1) -> np.ndarray:
    """One in 50 of the runs of `size` coordinates."""
    return np.repeat(rng.permutation(p // size) < p // size // 50, size)


def sparse(rng: Generator, p: int, size: int = 1) -> np.ndarray:
    return _support(rng, p, size) * rng.standard_normal(p)


def dense(rng: Generator, p: int) -> np.ndarray:
    return rng.standard_normal(p)


def non_negative(rng: Generator, p: int) -> np.ndarray:
    return np.abs(sparse(rng, p))


def thinned(rng: Generator, p: int) -> np.ndarray:
    return sparse(rng, p, 10) * (rng.random(p) < 0.5)


def plateaus(rng: Generator, p: int) -> np.ndarray:
    return np.repeat(sparse(rng, p // 10), 10)


def shared_rows(rng: Generator, p: int) -> np.ndarray:
    return _support(rng, p)[:, None] * rng.standard_normal((p, _TASKS))


def level_rows(rng: Generator, p: int) -> np.ndarray:
    return np.sign(shared_rows(rng, p))


def rows_and_entries(rng: Generator, p: int) -> np.ndarray:
    return level_rows(rng, p) + sparse(rng, p * _TASKS).reshape(p, _TASKS)


def low_rank(rng: Generator, p: int) -> np.ndarray:
    return rng.standard_normal((p, 3)) @ rng.standard_normal((3, _TASKS))


def sparse_low_rank(rng: Generator, p: int) -> np.ndarray:
    """Three sparse factors, each of which acts on about half of the tasks."""
    loadings = rng.standard_normal((3, _TASKS)) * (rng.random((3, _TASKS)) < 0.5)
    return sparse(rng, 3 * p).reshape(p, 3) @ loadings
