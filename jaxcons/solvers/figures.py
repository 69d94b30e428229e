"""The figures of a `Solution`. Only they import matplotlib, which is slow to load."""

import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxcons import plot
from jaxcons.losses import Loss
from jaxcons.plot.graphs import is_symmetric
from jaxcons.regularizers import Regularizer
from jaxcons.solvers.solution import ConvergenceWarning, Solution
from jaxcons.solvers.solve import solve

_RERUNS = 25


def draw_fit(fit: Solution, names: Any, ax: Axes | None) -> Axes:
    """`Solution.plot`."""
    lam, params = np.asarray(fit.lam), np.asarray(fit.params)
    names = next(iter(fit.names), None) if names is None else names
    if lam.ndim > 1 or (lam.size > 1 and np.ptp(lam) == 0):
        raise ValueError("plot takes one fit or one path, and not a batch of them")
    if lam.ndim:
        return plot.path(lam, params, names, ax=ax)
    if params.ndim < 2:
        return plot.coefficients(params.ravel(), names=names, ax=ax)
    if params.ndim == 2 and is_symmetric(params):
        return plot.graph(params, names, ax=ax)
    lengths = np.linalg.norm(params.reshape(len(params), -1), axis=1)
    ax = plot.coefficients(lengths, names=names, ax=ax)
    ax.set_xlabel("length of a row")
    return ax


def draw_convergence(
    fit: Solution,
    loss: Loss,
    regularizer: Regularizer,
    solve_options: dict[str, Any],
    label: str | None,
    ax: Axes | None,
) -> Axes:
    """`Solution.plot_convergence`."""
    if fit.lam.ndim:
        raise ValueError("plot_convergence takes one fit, and not a path or a batch")

    def run(**budget: Any) -> Solution:
        return solve(loss, regularizer, fit.lam, **(solve_options | budget))

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        last = run()
        budgets = np.unique(np.linspace(0, int(last.steps), _RERUNS).round())[:-1]
        runs = [*(run(max_steps=budget) for budget in budgets), last]
    steps, gaps, residuals = np.array([(r.steps, r.gap, r.residual) for r in runs], float).T
    has_gap = np.isfinite(gaps).any()
    ax = plot.convergence(steps, gaps if has_gap else residuals, label=label, ax=ax)
    if not has_gap:
        ax.set_ylabel("residual")
    return ax
