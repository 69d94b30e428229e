"""How every figure looks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

STYLE: Any = {
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "font.size": 10,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
}
BLUE, RED, GREY = "#2166ac", "#b2182b", "0.65"
_LONGEST_NAME = 28


@contextmanager
def styled(ax: Any = None) -> Iterator[None]:
    """Our style for a while, unless there are axes of the user's.

    A notebook's first figure turns `interactive` on. `rc_context` would turn it off again on
    leaving, and no later figure would show.
    """
    before: Any = {key: plt.rcParams[key] for key in STYLE}
    plt.rcParams.update(STYLE if ax is None else {})
    try:
        yield
    finally:
        plt.rcParams.update(before)


@contextmanager
def drawing(ax: Axes | None, size: tuple[float, float] = (4.2, 3.0)) -> Iterator[Axes]:
    """The user's axes in the user's style, or else those of a new figure in ours."""
    with styled(ax):
        yield ax or plt.subplots(figsize=size, layout="constrained")[1]


def as_labels(names: Any, count: int) -> list[str]:
    """So many names, cut short and safe from math text; by default the indices."""
    names = [str(name) for name in (range(count) if names is None else names)]
    if len(names) != count:
        raise ValueError(f"names must have length {count}, not {len(names)}")
    cut = (name[: _LONGEST_NAME - 1] + "…" if len(name) > _LONGEST_NAME else name for name in names)
    return [name.replace("$", r"\$") for name in cut]


def log_axis(ax: Axes, places: np.ndarray) -> None:
    """Make the x axis logarithmic, with room for a place at 0."""
    if places.min() > 0:
        ax.set_xscale("log")
        if places.max() < 10 * places.min():  # Else the labels of the minor ticks collide.
            ax.xaxis.set_minor_formatter(NullFormatter())
            ax.set_xticks(ends := [places.min(), places.max()], [f"{end:.3g}" for end in ends])
    elif places.max() > 0:
        ax.set_xscale("symlog", linthresh=decade_below(places[places > 0].min()), linscale=0.5)


def decade_below(size: float) -> float:
    """Where a `symlog` axis should turn linear: between two of its ticks, they would crowd."""
    return 10 ** np.floor(np.log10(size))
