"""The default estimators against scikit-learn's cross-validated l1 models on standardized columns.

python -m benchmarks.estimators --data DIR

The classifiers' rows need scikit-learn 1.10 or later.
"""

import argparse
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import sklearn
from sklearn import datasets, metrics
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold, StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxcons.estimators import Classifier, Regressor

Data = tuple[np.ndarray, np.ndarray]

#: Each set's estimator and number of splits.
SHIPPED = {"diabetes": (Regressor, 20), "breast_cancer": (Classifier, 10), "wine": (Classifier, 10)}
IN_FOLDER = {
    "prostate": (Regressor, 40),
    "riboflavin": (Regressor, 10),
    "leukemia": (Classifier, 10),
    "colon": (Classifier, 10),
    "spam": (Classifier, 3),
}
_TEST_SHARE = 0.25


def peer(ours: Any, X: np.ndarray) -> Any:
    """It gets our folds, and for classes our log loss and the solver that its manual advises."""
    if not is_classifier(ours):
        return make_pipeline(StandardScaler(), LassoCV(cv=KFold(5, shuffle=True, random_state=0)))
    model = LogisticRegressionCV(
        cv=StratifiedKFold(5, shuffle=True, random_state=0),
        l1_ratios=(1.0,),
        solver="newton-cd" if X.shape[1] > len(X) else "newton-cd-gram",
        scoring="neg_log_loss",
    )
    return make_pipeline(StandardScaler(), model)


def errors(model: Any, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    if not is_classifier(model):
        return {"squared error": metrics.mean_squared_error(y, model.predict(X))}
    log_loss = metrics.log_loss(y, model.predict_proba(X))
    return {"log loss": log_loss, "error rate": np.mean(model.predict(X) != y)}


def row(ours: Any, X: np.ndarray, y: np.ndarray, splits: int, seed: int) -> list[str]:
    """Mean errors, with the standard error of their difference, and the median time of a fit."""
    kind = StratifiedShuffleSplit if is_classifier(ours) else ShuffleSplit
    models, seconds, found = (ours, peer(ours, X)), [], []
    for train, test in kind(splits, test_size=_TEST_SHARE, random_state=seed).split(X, y):
        fits = [partial(model.fit, X[train], y[train]) for model in models]
        seconds.append([timeit.timeit(fit, number=1) for fit in fits])
        found.append([errors(model, X[test], y[test]) for model in models])
    cells = []
    for name in found[0][0]:
        a, b = np.array([[each[name] for each in pair] for pair in found]).T
        margin = np.std(a - b, ddof=1) / np.sqrt(splits)
        cells.append(
            (name, f"{a.mean():.4g}", f"{b.mean():.4g}", f"{np.mean(a - b):+.2g} ± {margin:.2g}")
        )
    warm, theirs = np.median(seconds[1:], axis=0)
    times = [f"{1e3 * x:.0f}" for x in (warm, seconds[0][0], theirs)]
    return [str(splits), *map("; ".join, zip(*cells, strict=True)), *times, f"{theirs / warm:.1f}x"]


def synthetic(seed: int) -> Data:
    """Wide, with columns in many units and a signal that needs a small λ."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 1000))
    y = X[:, :10] @ rng.normal(0, 3, 10) + 0.1 * rng.standard_normal(200)
    return X * np.geomspace(1e-2, 1e2, 1000), y


def tall(seed: int) -> Data:
    """Many rows, and a few columns that share a factor."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((100_000, 40)) + rng.standard_normal((100_000, 1))
    return X, X[:, :10] @ rng.standard_normal(10) + 3 * rng.standard_normal(len(X))


def stored(file: Path) -> Data:
    with np.load(file) as data:
        return data["X"], data["y"]


def tasks(folder: Path | None, seed: int) -> dict[str, tuple[Callable[[], Data], type, int]]:
    found = {"strong signal": (partial(synthetic, seed), Regressor, 5)}
    found["tall"] = partial(tall, seed), Regressor, 5
    for name, settings in SHIPPED.items():
        found[name] = partial(getattr(datasets, f"load_{name}"), return_X_y=True), *settings
    for name, settings in IN_FOLDER.items() if folder else ():
        found[name] = partial(stored, folder / f"{name}.npz"), *settings
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.estimators", description=__doc__)
    parser.add_argument("--data", type=Path, help=f"a folder with .npz files of {list(IN_FOLDER)}")
    parser.add_argument("--rows", nargs="+", default=[""], help="run rows whose names hold these")
    parser.add_argument("--seed", type=int, default=0, help="of the splits and the synthetic data")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # scikit-learn's own, at its defaults.
    print(f"JAX {jax.__version__}, scikit-learn {sklearn.__version__}; milliseconds\n")
    header = "data | splits | held-out | jaxcons | scikit-learn | difference"
    header += " | time | first call | scikit-learn's time | ratio"
    print(f"| {header} |\n" + "| --- " * (header.count("|") + 1) + "|")
    for name, (load, estimator, splits) in tasks(options.data, options.seed).items():
        if any(part in name for part in options.rows):
            X, y = load()
            cells = row(estimator(progress=False), X, y, splits, options.seed)
            print("|", " | ".join([f"{name}, {len(X)} x {X.shape[1]}", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
