"""The curves of cross-validation and of tuning."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxcons.plot.style import drawing, log_axis


def validation_curve(
    places: np.ndarray,
    losses: np.ndarray,
    symbol: str,
    marks: dict[str, float],
    errors: np.ndarray | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the held-out loss against a hyperparameter, with a line at each marked value."""
    with drawing(ax) as ax:
        (curve,) = ax.plot(places, losses, marker="o", markersize=2.5)
        if errors is not None:
            band = (losses - errors, losses + errors)
            ax.fill_between(places, *band, color=curve.get_color(), alpha=0.15, linewidth=0)
        for (label, place), style in zip(marks.items(), ("--", ":"), strict=False):
            ax.axvline(place, color="0.3", linestyle=style, label=f"{label}, {place:.3g}")
        log_axis(ax, np.r_[places, list(marks.values())])
        ax.set(xlabel=f"${symbol}$", ylabel="held-out loss")
        ax.legend(frameon=True, framealpha=1, edgecolor="none")
    return ax


def descent_curve(values: np.ndarray, ax: Axes | None = None) -> Axes:
    """Draw each trial's value, and the least so far."""
    trials = np.arange(1, len(values) + 1)
    with drawing(ax) as ax:
        ax.plot(trials, values, "o", label="tried")
        ax.step(trials, np.fmin.accumulate(values), where="post", label="best so far")
        ax.set(xlabel="trial", ylabel="objective")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend()
    return ax
