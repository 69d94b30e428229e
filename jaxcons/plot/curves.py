"""The curves of a sweep."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxcons.plot.style import RED, styled

Table = Mapping[str, np.ndarray]

_MARKERS = "os^Dv<>"
_BOUND: dict[str, Any] = {"linestyle": "--"}
_PLAIN: dict[str, Any] = {"linestyle": ":"}
_TITLES = {
    "eps": "Deviation (Assumption A)",
    "excess_loss": "Excess loss (Theorem 1)",
    "error": "Error (Theorem 2)",
    "signs": "Sign recovery (Theorem 3)",
}


def sweep_curves(
    table: Table,
    delta: float,
    swept: str,
    exact: bool = True,
    ax: Any = None,
    panel: str | None = None,
) -> Figure:
    """Draw a sweep's summary, each column shaped `(n, α)`, with a colour per `table[swept]`.

    `ax` is one `Axes`, or one for each panel in order. `panel` names the only one to draw.
    """
    panels = list(_TITLES) if swept in table else ["eps"]
    if panel not in (None, *panels):
        raise ValueError(f"panel must be one of {panels}, not {panel!r}")
    panels = panels if panel is None else [panel]
    if ax is not None and not 1 <= np.size(ax) <= len(panels):
        raise ValueError(f"ax must be at most {len(panels)} axes, for {panels}, not {np.size(ax)}")
    symbol, quantile = r"\alpha" if swept == "alpha" else r"\lambda", f"{1 - delta:g} quantile"
    series = _series(table[swept][0], symbol) if swept in table else []
    keys, whole = [Line2D([], [], **style) for style in series], ax is None and len(panels) > 1

    with styled(ax):
        if ax is None:
            shape, size = ((2, 2), (7.2, 5.9)) if whole else ((1, 1), (3.8, 3.0))
            ax = plt.subplots(*shape, figsize=size, layout="constrained")[1]
        for axes, name, letter in zip(np.ravel(ax), panels, "abcd", strict=False):
            own_keys = [] if whole else keys
            if name == "eps":
                _draw_rate(axes, table, quantile if exact else f"{quantile} of a lower bound")
                axes.set_ylabel(rf"$\varepsilon(n,\,\delta={delta:g})$")
            elif name == "signs":
                _draw_signs(axes, table, series, own_keys)
            else:
                _draw_bounded(axes, table, name, series, [_key(quantile), *own_keys])
            _finish(axes, table["n"][:, 0], f"({letter}) " * whole + _TITLES[name])
        figure = axes.figure.figure
        if whole:
            figure.legend(
                handles=keys, loc="outside upper center", ncols=min(len(keys), 6), fontsize=10
            )
    return figure


def _finish(ax: Axes, ns: np.ndarray, title: str) -> None:
    ax.set(title=title, xscale="log", xlabel="sample size $n$")
    if ns[-1] < 100 * ns[0]:  # Matplotlib would label the minor ticks, which then collide.
        ax.set_xticks(ns[[0, -1]], [f"{n:g}" for n in ns[[0, -1]]])
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.grid(color="0.92", linewidth=0.6)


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
    _draw_bound(ax, n, table["eps_theory"][:, 0], color=RED, label="theory")
    ax.plot(
        n, table["eps_empirical"][:, 0], color="0.15", marker="o", label=f"empirical, {quantile}"
    )
    lower, upper = (table[end][:, 0] for end in ("eps_lower", "eps_upper"))
    ax.fill_between(n, lower, upper, color="0.8", linewidth=0, label="95% band")
    ax.set_yscale("log")
    ax.legend()


def _draw_bounded(
    ax: Axes, table: Table, measure: str, series: list[dict[str, Any]], keys: list[Line2D]
) -> None:
    bound, ylabel = {
        "excess_loss": ("loss_bound", r"$L(\hat\theta)-L(\theta^{\!\ast})$"),
        "error": ("error_bound", r"$\Vert\hat\theta-\theta^{\!\ast}\Vert_\infty$"),
    }[measure]
    ax.set_ylabel(ylabel)
    for i, style in enumerate(series):
        ax.plot(table["n"][:, i], table[measure][:, i], **style)
        _draw_bound(ax, table["n"][:, i], table[bound][:, i], color=style["color"])
    if np.any(table[measure] > 0):
        ax.set_yscale("log", nonpositive="mask")
    label = "bound" if np.isfinite(table[bound]).any() else "no finite bound"
    ax.legend(handles=[_key(label, **_BOUND), *keys])


def _draw_signs(ax: Axes, table: Table, series: list[dict[str, Any]], more: list[Line2D]) -> None:
    for i, style in enumerate(series):
        n, share, sure = (
            table[name][:, i] for name in ("n", "signs_recovered", "signs_guaranteed")
        )
        ax.plot(n, table["plain_signs_recovered"][:, i], color=style["color"], **_PLAIN)
        # Shares often coincide at 0 or 1, so the series stand a little apart.
        n = n * (n.max() / n.min()) ** (0.022 * (i - (len(series) - 1) / 2))
        ax.plot(n, share, **style, markerfacecolor="white")
        ax.plot(n[sure], share[sure], **style, linestyle="none")
    ax.set(ylim=(-0.05, 1.32 + 0.1 * -(-len(more) // 2)), yticks=np.linspace(0, 1, 5))
    ax.set_ylabel("P(every sign is right)")
    keys = [
        _key("plain fit", **_PLAIN),
        _key(r"cut at $\tau$", marker="o", markerfacecolor="white"),
        _key("guaranteed", marker="o", linestyle="none"),
    ]
    if np.isfinite(certified := table["certified_signs_recovered"][:, 0]).any():
        keys += ax.plot(table["n"][:, 0], certified, "x-.", color=RED, label="certificate")
    ax.legend(
        handles=keys + more,
        loc="upper center",
        ncols=2,
        columnspacing=0.9,
        handletextpad=0.4,
        borderaxespad=0,
    )
