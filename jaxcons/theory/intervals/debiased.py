"""The debiased lasso (Zhang and Zhang, 2014): asymptotic intervals when p is near n or above it.

Coefficient j is corrected along a score zⱼ: column j, less its regression on the columns that a
pilot lasso chose and on those most like it. What bias is left is small if θ* is sparse.
"""

import numpy as np

from jaxcons.losses import GLM
from jaxcons.noise import Bootstrap
from jaxcons.regularizers import L1
from jaxcons.requirements import NoGuarantee
from jaxcons.theory.intervals.base import SLOPES_ONLY, Intervals, Request
from jaxcons.theory.intervals.model import Basis, Model, Task, Terms
from jaxcons.theory.intervals.sandwich import half_widths, noise_variances
from jaxcons.theory.pilots import quiet_solve
from jaxcons.theory.rates import rate

_PILOT_DELTA = 0.2
_MOST_NEIGHBOURS = 20
_MOST_PRODUCTS = 2e10  # Each score costs n p of them, for each neighbour.
_SCORES_AT_ONCE = 256
_VANISHED = 1e-5
_SEPARATED = 1e-3


def debiased(model: Model, request: Request, reason: str, shape: tuple[int, ...]) -> Intervals:
    """Intervals for the slopes; for a very large X, only for the most promising."""
    (n, p), tasks = model.X.shape, len(model.tasks)
    count = min(p, max(int(_MOST_PRODUCTS / (n * p * tasks)), _SCORES_AT_ONCE))
    found = [_of_task(model, task, count, request.delta / (p * tasks)) for task in model.tasks]
    estimates, margins = np.moveaxis(np.array(found), 0, -1) / model.spreads[:, None]

    notes = [f"None is proved: {reason}.", *[SLOPES_ONLY] * model.has_intercept]
    if count < p:
        notes.append(f"To save time, only the {count} most promising columns have intervals.")
    if np.isfinite(margins).sum() < count * tasks:
        notes.append("A column that others nearly reproduce has no interval.")
    return Intervals(
        (estimates - margins).reshape(shape),
        (estimates + margins).reshape(shape),
        "the debiased lasso",
        False,
        assumptions=("the model is right, and far fewer than √n / log p of its slopes matter",),
        notes=tuple(notes),
    )


def _of_task(model: Model, task: Task, count: int, delta: float) -> np.ndarray:
    """`(2, p)`: the estimates and their half-widths."""
    slopes, terms = _pilot(model, task)
    metric = np.sqrt(task.weights * terms.curvature)[:, None]
    X, chosen = metric * model.X, np.flatnonzero(slopes)
    controls = Basis.of(metric * model.with_intercept(model.X[:, chosen]), np.ones(len(X)))
    variances = noise_variances(task, terms, np.sum(controls.columns**2, axis=1))
    # What each chosen column adds to the other controls.
    own = np.zeros_like(X)
    own[:, chosen] = _unit(controls.columns @ controls.rotation[: len(chosen)].T)

    pulls = np.where(slopes != 0, np.inf, np.abs(task.gradient(model.X, terms)))
    wanted, found = np.argsort(-pulls)[:count], np.array([slopes, np.full_like(slopes, np.inf)])
    directions = _unit(X)
    for batch in np.array_split(wanted, -(-count // _SCORES_AT_ONCE)):
        scores = _scores(directions, controls.columns, own[:, batch], batch, model.samples)
        along = np.sum(scores * X[:, batch], axis=0)
        batch, scores = batch[along > 0], scores[:, along > 0] / along[along > 0]
        influence = scores * metric / np.where(metric > 0, terms.curvature[:, None], 1)
        found[0, batch] -= terms.residual @ influence
        found[1, batch] = half_widths(influence, variances, delta)
    return found


def _pilot(model: Model, task: Task) -> tuple[np.ndarray, Terms]:
    """The slopes of a lasso, refitted on its support."""
    loss = GLM(
        model.X,
        task.y,
        task.family,
        intercept=model.has_intercept,
        weights=task.weights,
        offset=task.offset if task.offset.any() else None,
        standardize=True,
    )
    solution = quiet_solve(loss, L1(), rate(loss, L1(), Bootstrap(), _PILOT_DELTA))
    slopes = np.array(loss.coefficients(solution.params))
    chosen, predictor = np.flatnonzero(slopes), model.X @ slopes + float(solution.intercept)
    basis = Basis.of(model.with_intercept(model.X[:, chosen]), task.weights)
    best = task.minimize(basis.columns, predictor)
    penalized, refitted = task.at(predictor), task.at(basis.columns @ best)
    if task.family.concordance > 0 and refitted.value < _SEPARATED * penalized.value:
        raise NoGuarantee("a few columns separate the responses, so their slopes have no limit")
    slopes[chosen] = basis.rotation[: len(chosen)] @ best
    return slopes, refitted


def _scores(
    X: np.ndarray, controls: np.ndarray, own: np.ndarray, batch: np.ndarray, samples: int
) -> np.ndarray:
    """A unit score for each column of the batch, or zero if it has none. X has unit columns.

    Each score loses the column that it is most correlated with, until no correlation is above
    `√(2 log p / n)`, which is what chance alone would give.
    """
    limit = np.sqrt(2 * np.log(max(X.shape[1], 20)) / samples)
    removed = np.zeros((0, *own.shape))

    def remainder(columns: np.ndarray, which: np.ndarray) -> np.ndarray:
        rest = columns - controls @ (controls.T @ columns)
        rest += own[:, which] * np.sum(own[:, which] * columns, axis=0)
        return _unit(_without(rest, removed[..., which]), _VANISHED)

    open_ = np.arange(len(batch))
    scores, rough = remainder(X[:, batch], open_), X.astype(np.float32)
    for _ in range(min(_MOST_NEIGHBOURS, samples // 3) + 1):
        correlations = np.abs(scores[:, open_].T.astype(np.float32) @ rough)
        correlations[np.arange(len(open_)), batch[open_]] = 0
        too_close = correlations.max(axis=1) > limit
        open_, nearest = open_[too_close], correlations[too_close].argmax(axis=1)
        if not len(open_):
            break
        newest = np.zeros((1, *own.shape))
        newest[0][:, open_] = remainder(X[:, nearest], open_)
        removed = np.concatenate([removed, newest])
        scores[:, open_] = _unit(_without(scores[:, open_], newest[..., open_]), _VANISHED)
    scores[:, open_] = 0
    return scores


def _without(columns: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Each column, less its parts along its own orthonormal directions, `(many, n, columns)`."""
    return columns - np.einsum(
        "knj,kj->nj", directions, np.einsum("knj,nj->kj", directions, columns)
    )


def _unit(columns: np.ndarray, least: float = 0.0) -> np.ndarray:
    """The columns scaled to length 1, or to 0 if they are no longer than `least`."""
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > least, lengths, np.inf)
