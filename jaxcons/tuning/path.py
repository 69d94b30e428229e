"""Cross-validation over a path of λ."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxcons.losses import Loss
from jaxcons.progress import progress_bar
from jaxcons.regularizers import Regularizer
from jaxcons.solvers import Solution
from jaxcons.solvers.problem import check_pair
from jaxcons.solvers.program import Settings
from jaxcons.solvers.solve import as_settings, compiling_solve, solve
from jaxcons.tuning.folds import Folds
from jaxcons.tuning.grid import as_grid
from jaxcons.tuning.held_out import FoldFits, fold_options, unfitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LAMS_AT_ONCE = 10
_RULES = ("min", "1se")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """What `cross_validate` returns. The arrays are NumPy, with the largest λ first."""

    lams: np.ndarray
    losses: np.ndarray  #: `(folds, lams)`: each fold's held-out loss.
    mean: np.ndarray
    standard_error: np.ndarray  #: Of the mean, over the folds; 0 if there is only one.
    lam_min: float  #: The λ of least mean.
    lam_1se: float  #: The largest whose mean is within one standard error of that.
    lam: float  #: The one that the rule chose.
    solution: Solution  #: The fit to all of the data there.

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the mean against λ, with its standard errors and both choices."""
        from jaxcons.plot import validation_curve

        marks = {"least": self.lam_min, "one standard error": self.lam_1se}
        return validation_curve(self.lams, self.mean, r"\lambda", marks, self.standard_error, ax)

    def __repr__(self) -> str:
        end = " (the last one tried)" if self.lam_min == self.lams[-1] else ""
        return (
            f"CrossValidation(lam_min={self.lam_min:.4g}{end}, lam_1se={self.lam_1se:.4g}, "
            f"least loss {np.nanmin(self.mean):.5g}, {len(self.losses)} folds)"
        )


def cross_validate(
    loss: Loss,
    regularizer: Regularizer,
    lams: Any = 50,
    folds: Any = 5,
    *,
    rule: str = "min",
    validation: Loss | None = None,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    **solve_options: Any,
) -> CrossValidation:
    """Fit each λ without each fold, and judge it by `loss.score` on that fold.

    Args:
        loss: with all of the data.
        regularizer: R.
        lams: the values of λ, or how many to space geometrically down from `lambda_max`.
        folds: how many, shuffled, and stratified if the responses are classes; or a splitter of
            scikit-learn's; or pairs of indices `(train, test)`. A matrix loss holds out entries.
        rule: `"min"` for the least mean loss, or `"1se"` for the one-standard-error rule.
        validation: a loss of other samples, to use in place of folds.
        groups: a label per sample, to keep each group within one fold.
        seed: fixes the shuffle.
        progress: whether to show a bar; by default, in a terminal or a notebook.
        **solve_options: `tol`, by default 1e-4, or `max_steps`, for the folds' fits.

    >>> loss = losses.GLM([[1.0], [1.0]], [1.0, 3.0])
    >>> jc.cross_validate(loss, reg.L1(), [0.0, 0.5, 1.0, 2.0], folds=2).mean.round(3)
    array([2.25 , 2.5  , 2.125, 2.   ])
    """
    check_pair(loss, regularizer)
    if rule not in _RULES:
        raise ValueError(f"rule must be one of {list(_RULES)}, not {rule!r}")
    settings = as_settings(**fold_options(solve_options))
    split = Folds.of(loss, folds, validation, groups, seed).summarized()
    lams = as_grid(loss, regularizer, lams)

    # Equal chunks share one program, and leave room for the bar between them.
    size = -(-len(lams) // -(-len(lams) // _LAMS_AT_ONCE))
    chunks = np.pad(lams, (0, -len(lams) % size), mode="edge").reshape(-1, size)
    fits, found = unfitted(split), []
    with compiling_solve(loss, regularizer), progress_bar(len(lams), "λ", progress) as bar:
        for chunk in chunks:
            scores, status, fits = _along(split, regularizer, chunk, fits, settings)
            found.append(jax.device_get((scores, status)))
            bar.update(min(size, len(lams) - bar.n))
    losses, status = (np.hstack(parts)[:, : len(lams)] for parts in zip(*found, strict=True))
    split.report(status, regularizer)

    shares, losses = np.asarray(split.shares, float), losses.astype(float)
    mean = shares @ losses
    if not np.isfinite(mean).any():
        raise ValueError("the held-out loss is not finite at any λ; try larger ones")
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.sqrt(shares @ (losses - mean) ** 2 / max(len(shares) - 1, 1))
    least = np.nanargmin(mean)
    lam_min, lam_1se = (
        float(lams[least]),
        float(lams[np.argmax(mean <= mean[least] + error[least])]),
    )
    lam = lam_min if rule == "min" else lam_1se
    solution = solve(loss, regularizer, lam)
    return CrossValidation(lams, losses, mean, error, lam_min, lam_1se, lam, solution)


@jax.jit
def _along(
    split: Folds, regularizer: Regularizer, lams: Array, fits: FoldFits, settings: Settings
) -> tuple[Array, Array, FoldFits]:
    def fit(loss: Loss, score: Callable[[Solution], Array], last: FoldFits) -> Any:
        path, following = last.onward(loss, regularizer, lams, settings)
        return jax.vmap(score)(path), path.status, following

    return split.map(fit, fits)
