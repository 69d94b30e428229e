"""The cells of Table 1, as a grid of small log-log plots."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from jaxcons.plot.style import RED, styled

_THEORY: dict[str, Any] = {"color": RED, "linestyle": "--"}
_MEASURED: dict[str, Any] = {"color": "0.15", "marker": "o", "markersize": 3}
_CORRECTED = "#fdf3d9"


class Panel(NamedTuple):
    """What is drawn of one cell."""

    ns: np.ndarray
    theory: np.ndarray
    empirical: np.ndarray
    band: tuple[np.ndarray, np.ndarray]
    predicted: float  #: An exponent of n, as is the next.
    measured: float
    exact: bool
    corrected: bool
    passed: bool


def table_grid(panels: Mapping[tuple[str, str], Panel], places: Mapping[str, int]) -> Figure:
    """Draw the panels, whose keys are a row and a column. `places` puts the columns in order."""
    rows = list(dict.fromkeys(row for row, _ in panels))
    columns = sorted({places[column] for _, column in panels})
    with styled():
        size = (max(1.15 * len(columns) + 1.2, 5.5), 1.15 * len(rows) + 1.1)
        figure, grid = plt.subplots(
            len(rows), len(columns), figsize=size, sharey="row", squeeze=False, layout="constrained"
        )
        figure.get_layout_engine().set(w_pad=0.03, h_pad=0.03)  # type: ignore[union-attr,call-arg]
        for row, axes in zip(rows, grid, strict=True):
            names, drawn = {places[column]: column for its, column in panels if its == row}, []
            for place, ax in zip(columns, axes, strict=True):
                if place in names:
                    _draw(ax, panels[row, names[place]], names[place])
                    drawn.append(ax)
                else:
                    ax.set_axis_off()
            drawn[0].set_ylabel(row, fontsize=9)
            drawn[0].tick_params(labelleft=True)
            low, high = drawn[0].get_ylim()
            drawn[0].set_ylim(low * (low / high) ** 0.22, high)  # Room for the exponents.
        figure.legend(handles=_keys(), loc="outside upper center", ncols=4 if size[0] > 9 else 2)
        figure.supxlabel(r"$\varepsilon$ against $n$, with the exponents of $n$", fontsize=10)
    return figure


def _draw(ax: Axes, panel: Panel, title: str) -> None:
    ax.loglog(panel.ns, panel.theory, **_THEORY)
    ax.plot(panel.ns, panel.empirical, **_MEASURED, markerfacecolor=None if panel.exact else "w")
    ax.fill_between(panel.ns, *panel.band, color="0.15", alpha=0.2, linewidth=0)
    for x, side, exponent, style in (
        (0.04, "left", panel.predicted, _THEORY),
        (0.96, "right", panel.measured, _MEASURED),
    ):
        text = f"{exponent:.2f}".replace("-", "−").replace("inf", "∞")
        ax.text(x, 0.04, text, color=style["color"], ha=side, size=8, transform=ax.transAxes)
    failure: dict[str, Any] = {} if panel.passed else {"color": RED, "weight": "bold"}
    title += "" if panel.passed else "\nnot passed"
    ax.set_title(title, pad=2, size=7.5, family="monospace", **failure)
    ax.set_facecolor(_CORRECTED if panel.corrected else "white")
    ax.set_xticks(panel.ns[[0, -1]], [f"{n:g}" for n in panel.ns[[0, -1]]])
    ax.margins(x=0.12)
    ax.yaxis.set_major_locator(LogLocator(numticks=4))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_minor_locator(NullLocator())
    ax.tick_params(labelsize=7, length=2, pad=1)


def _keys() -> list[Any]:
    return [
        Line2D([], [], **_THEORY, label="rate, and predicted exponent"),
        Line2D([], [], **_MEASURED, label="measured quantile, and its exponent"),
        Line2D([], [], **_MEASURED, markerfacecolor="w", label="of a lower bound"),
        Patch(color=_CORRECTED, label="corrected from the paper"),
    ]
