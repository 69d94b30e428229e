"""What `fit` gives on real data with no tuning: certified signs, and test error against CV.

python -m benchmarks.real_data --data DIR
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.special import xlogy
from sklearn.model_selection import KFold, ShuffleSplit

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg

ERRORS = {
    "squared error": lambda y, mean: (y - mean) ** 2,
    "error rate": lambda y, mean: (mean > 0.5) != y,
    "deviance": lambda y, mean: 2 * (xlogy(y, y / mean) - y + mean),
}
#: Each set's family, its error, the method of its refit, the test share and the number of splits.
SETS = {
    "prostate": (families.Gaussian(), "squared error", "sqrt", 0.3, 200),
    "riboflavin": (families.Gaussian(), "squared error", "sqrt", 0.2, 400),
    "spam": (families.Bernoulli(), "error rate", "tightest", 0.3, 20),
    "nmes1988": (families.Poisson(), "deviance", "tightest", 0.3, 20),
}


def cross_validated(X: np.ndarray, y: np.ndarray, family: jc.Family, X_new: np.ndarray) -> Any:
    """The predictions of the standardized lasso whose held-out loss is least."""

    def build(weights: np.ndarray | None = None) -> losses.GLM:
        return losses.GLM(X, y, family, intercept=True, weights=weights, standardize=True)

    loss, held_out = build(), 0
    span = 1e-2 if X.shape[1] > len(X) else 1e-3
    lams = float(jc.lambda_max(loss, reg.L1())) * np.geomspace(1, span, 30)
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        fold = build(np.isin(np.arange(len(X)), train))
        path = jc.solve_path(fold, reg.L1(), lams, tol=1e-5)
        eta = X[test] @ fold.coefficients(path.params).T + path.intercept
        held_out += family.loss(eta, y[test, None]).sum(axis=0)
    best = jc.solve(loss, reg.L1(), lams[np.argmin(held_out)])
    return loss.predict(X_new, best.params, best.intercept)


def row(name: str, folder: Path, seed: int) -> str:
    family, error, method, share, splits = SETS[name]
    with np.load(folder / f"{name}.npz") as data:
        X, y = data["X"], data["y"].astype(float)
    certificate = jc.fit(losses.GLM(X, y, family, intercept=True), reg.L1()).certificate
    errors = []
    for train, test in ShuffleSplit(splits, test_size=share, random_state=seed).split(X):
        loss = losses.GLM(X[train], y[train], family, intercept=True)
        means = (
            jc.fit(loss, reg.L1()).predict(X[test]),
            jc.fit(loss, reg.L1(), method=method, refit=True).predict(X[test]),
            cross_validated(X[train], y[train], family, X[test]),
        )
        errors.append([ERRORS[error](y[test], np.asarray(mean)).mean() for mean in means])
    plain, refit, tuned = np.mean(errors, axis=0)
    kind = "proved" if certificate.finite_sample else "asymptotic"
    cells = (
        f"{name}, {X.shape[0]} x {X.shape[1]}",
        f"{np.count_nonzero(certificate.signs)}, {kind}",
        f"{error}, {splits} splits",
        *(f"{x:.3g}" for x in (plain, refit, tuned)),
        f"{refit / tuned:.2f}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of .npz files")
    parser.add_argument("--seed", type=int, default=11, help="fixes the splits")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| data | signs | test error | plain | refit | cross-validated | refit / CV |")
    print("| --- " * 7 + "|")
    for name in SETS:
        print(row(name, options.data, options.seed), flush=True)


if __name__ == "__main__":
    main()
