"""The curves of a sweep."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxcons.plot.style import STYLE

Table = Mapping[str, np.ndarray]

_MARKERS = "os^Dv<>"
_BOUND: dict[str, Any] = {"linestyle": "--"}
_PLAIN: dict[str, Any] = {"linestyle": ":"}


def sweep_curves(table: Table, delta: float, swept: str, exact: bool = True) -> Figure:
    """Draw a sweep's summary, each column shaped `(n, α)`, with a colour per `table[swept]`."""
    fitted = swept in table
    with plt.rc_context(STYLE):
        shape, size = ((2, 2), (7.2, 5.9)) if fitted else ((1, 1), (3.8, 3.0))
        figure, grid = plt.subplots(*shape, figsize=size, layout="constrained", squeeze=False)
        axes = grid.ravel()
        quantile = f"{1 - delta:g} quantile"
        _draw_rate(axes[0], table, quantile if exact else f"{quantile} of a lower bound")
        axes[0].set(
            title="(a) " * fitted + "Deviation (Assumption A)",
            ylabel=rf"$\varepsilon(n,\,\delta={delta:g})$",
        )
        if fitted:
            series = _series(table[swept][0], r"\alpha" if swept == "alpha" else r"\lambda")
            _draw_bounded(axes[1], table, "excess_loss", "loss_bound", series, quantile)
            axes[1].set(
                title="(b) Excess loss (Theorem 1)", ylabel=r"$L(\hat\theta)-L(\theta^{\!\ast})$"
            )
            _draw_bounded(axes[2], table, "error", "error_bound", series, quantile)
            axes[2].set(
                title="(c) Error (Theorem 2)",
                ylabel=r"$\Vert\hat\theta-\theta^{\!\ast}\Vert_\infty$",
            )
            _draw_signs(axes[3], table, series)
            axes[3].set(
                title="(d) Sign recovery (Theorem 3)",
                ylabel="P(every sign is right)",
            )
            keys = [Line2D([], [], **style) for style in series]
            figure.legend(
                handles=keys, loc="outside upper center", ncols=min(len(keys), 6), fontsize=10
            )
        ns = table["n"][:, 0]
        for ax in axes:
            ax.set(xscale="log", xlabel="sample size $n$")
            if ns[-1] < 100 * ns[0]:  # Matplotlib would label the minor ticks, which then collide.
                ax.set_xticks(ns[[0, -1]], [f"{n:g}" for n in ns[[0, -1]]])
                ax.tick_params(axis="x", which="minor", labelbottom=False)
            ax.grid(color="0.92", linewidth=0.6)
    return figure


def _series(values: np.ndarray, symbol: str) -> list[dict[str, Any]]:
    """A colour and a marker for each value, so that the figure also reads in grey."""
    colors = plt.get_cmap("viridis")(np.linspace(0.05, 0.75, len(values)))
    return [
        {"color": color, "marker": _MARKERS[i % len(_MARKERS)], "label": f"${symbol}={value:g}$"}
        for i, (color, value) in enumerate(zip(colors, values, strict=True))
    ]


def _key(label: str, **style: Any) -> Line2D:
    return Line2D([], [], color="0.25", label=label, **style)


def _draw_bound(ax: Axes, n: np.ndarray, bound: np.ndarray, **style: Any) -> None:
    # A line through one point is invisible.
    marker = "_" if np.isfinite(bound).sum() == 1 else ""
    ax.plot(n, bound, marker=marker, markersize=10, **_BOUND, **style)


def _draw_rate(ax: Axes, table: Table, quantile: str) -> None:
    n = table["n"][:, 0]
    _draw_bound(ax, n, table["eps_theory"][:, 0], color="#b2182b", label="theory")
    ax.plot(
        n, table["eps_empirical"][:, 0], color="0.15", marker="o", label=f"empirical, {quantile}"
    )
    ax.set_yscale("log")
    ax.legend()


def _draw_bounded(
    ax: Axes, table: Table, measure: str, bound: str, series: list[dict[str, Any]], quantile: str
) -> None:
    for i, style in enumerate(series):
        ax.plot(table["n"][:, i], table[measure][:, i], **style)
        _draw_bound(ax, table["n"][:, i], table[bound][:, i], color=style["color"])
    if np.any(table[measure] > 0):
        ax.set_yscale("log", nonpositive="mask")
    label = "bound" if np.isfinite(table[bound]).any() else "no finite bound"
    ax.legend(handles=[_key(label, **_BOUND), _key(quantile)])


def _draw_signs(ax: Axes, table: Table, series: list[dict[str, Any]]) -> None:
    for i, style in enumerate(series):
        n, share, sure = (
            table[name][:, i] for name in ("n", "signs_recovered", "signs_guaranteed")
        )
        ax.plot(n, table["plain_signs_recovered"][:, i], color=style["color"], **_PLAIN)
        # Shares often coincide at 0 or 1, so the series stand a little apart.
        n = n * (n.max() / n.min()) ** (0.022 * (i - (len(series) - 1) / 2))
        ax.plot(n, share, **style, markerfacecolor="white")
        ax.plot(n[sure], share[sure], **style, linestyle="none")
    ax.set(ylim=(-0.05, 1.22), yticks=np.linspace(0, 1, 5))
    keys = [
        _key("plain fit", **_PLAIN),
        _key(r"cut at $\tau$", marker="o", markerfacecolor="white"),
        _key("guaranteed", marker="o", linestyle="none"),
    ]
    ax.legend(
        handles=keys,
        loc="upper center",
        ncols=3,
        columnspacing=0.9,
        handletextpad=0.4,
        borderaxespad=0,
    )
