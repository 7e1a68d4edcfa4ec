"""The figures of a DCM report."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch

from bidsbayes.dcm import DcmFit
from bidsbayes.reports.canvas import BLUE, RED, WIDTH_INCHES, shortened

SURE = 0.95
_POSITIVE, _NEGATIVE, _UNSURE = RED, BLUE, "#9aa1a9"
_MOST_ARROWS = 14
_MOST_BARS = 20
_NODE = 0.2


def colour_of(row: pd.Series) -> str:
    """Red or blue, by its sign, for a parameter that is sure."""
    return _UNSURE if row["probability"] < SURE else _POSITIVE if row["mean"] > 0 else _NEGATIVE


def network_figure(regions: Sequence[str], table: pd.DataFrame, connections: Sequence[Sequence[str]] = ()) -> Figure:
    """A diagram of parameters, over any further ``connections``; or, for a dense network, their matrices."""
    table = (
        table[table["field"].isin([*"ABCD", "forward", "backward", "lateral"])]
        .astype({"source": object, "input": object})
        .fillna({"source": "", "input": ""})
    )
    between = table[(table["source"] != "") & (table["source"] != table["target"])]
    if len(between.groupby(["source", "target"])) > _MOST_ARROWS or len(regions) > 8:
        return _matrices(regions, table)
    figure = Figure(figsize=(WIDTH_INCHES, 4.6 if len(regions) > 2 else 2.6))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(-3.5, 3.5), aspect="equal", ylim=np.array([-3.5, 3.5]) * figure.get_figheight() / WIDTH_INCHES)
    axes.set_axis_off()
    angles = np.pi * (1 + (len(regions) > 2) / len(regions)) - 2 * np.pi * np.arange(len(regions)) / len(regions)
    ring = np.column_stack([1.9 * np.cos(angles), 1.2 * np.sin(angles)])
    # Going round in the order of a walk along the arrows keeps most of them from crossing.
    graph = nx.empty_graph(regions)
    graph.add_edges_from([*zip(between["source"], between["target"], strict=True), *connections])
    places = dict(zip(nx.dfs_preorder_nodes(graph), ring - (ring.max(axis=0) + ring.min(axis=0)) / 2, strict=True))

    for name, place in places.items():
        axes.add_patch(Circle(place, _NODE, facecolor="#f3f4f6", edgecolor="#1c2128", zorder=3))
        axes.text(place[0], place[1], shortened(name, 12), ha="center", va="center", weight="bold", zorder=4)
        own = table[(table["target"] == name) & table["source"].isin(["", name])]
        side = -1 if place[0] < -0.01 else 1
        outside = np.add(place, (side * (_NODE + 0.06), 0.1 * (abs(place[0]) < 0.01)))
        _label(axes, outside, own, "left" if side > 0 else "right")
    arrow: dict[str, Any] = {
        "arrowstyle": "-|>",
        "connectionstyle": "arc3,rad=0.22",
        "mutation_scale": 16,
        "shrinkA": 23,
        "shrinkB": 23,
    }
    for source, target in connections:
        axes.add_patch(FancyArrowPatch(places[source], places[target], color="#d8dce0", **arrow))
    for (source, target), rows in between.groupby(["source", "target"]):
        start, end, first = places[source], places[target], rows.iloc[0]
        axes.add_patch(
            FancyArrowPatch(start, end, color=colour_of(first), lw=1 + 3 * min(abs(first["mean"]), 1), **arrow)
        )
        along = end - start
        # Labels sit before the middle, where those of crossing arrows do not meet.
        place = start + 0.42 * along + 0.107 * np.array([along[1], -along[0]])
        # Beside a steep arrow they keep to its outer side, clear of the one that returns.
        steep = abs(along[1]) > abs(along[0])
        _label(
            axes,
            place + np.array([0.05 * steep * np.sign(along[1]), 0]),
            rows,
            ("left" if along[1] > 0 else "right") if steep else "center",
        )
    return figure


def _label(axes: Axes, place: np.ndarray, rows: pd.DataFrame, align: str) -> None:
    for line, (_, row) in enumerate(rows.iterrows()):
        cause = shortened(row["input"], 16)
        own = "self " if row["source"] == row["target"] else ""
        text = f"{cause} drives {row['mean']:.2f}" if row["field"] == "C" else f"{own}{row['mean']:.2f}"
        text = f"{own}{row['mean']:+.2f} with {cause}" if row["field"] in "BD" else text
        height = place[1] + 0.125 * ((len(rows) - 1) / 2 - line)
        box = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
        axes.text(place[0], height, text, color=colour_of(row), ha=align, va="center", bbox=box, zorder=5)


def _matrices(regions: Sequence[str], table: pd.DataFrame) -> Figure:
    groups = list(table[table["source"] != ""].groupby("input", sort=False))[:6]
    across = min(len(groups), 3)
    figure = Figure(
        figsize=(WIDTH_INCHES, (5 if across == 1 else 11 / across - 0.5) * -(-len(groups) // 3)), layout="constrained"
    )
    names = [shortened(name, 10) for name in regions]
    for index, (cause, rows) in enumerate(groups, start=1):
        axes = figure.add_subplot(-(-len(groups) // 3), across, index)
        matrix = rows.pivot_table("mean", "target", "source").reindex(index=regions, columns=regions).to_numpy()
        top = np.nanmax(np.abs(matrix)) or 1
        figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-top, vmax=top), shrink=0.7)
        sure = rows[rows["probability"] >= SURE]
        axes.scatter(sure["source"].map(regions.index), sure["target"].map(regions.index), s=8, color="black")
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        axes.set(title=f"Change with {shortened(cause)}" if cause else "Connections", xlabel="From", ylabel="To")
    return figure


def series_figure(fit: DcmFit) -> Figure:
    """Observed and predicted series or spectra, one panel for each region."""
    if fit.kind == "evoked":
        return _evoked_figure(fit)
    figure = Figure(figsize=(WIDTH_INCHES, 0.6 + 1.05 * len(fit.regions)))
    margins = {"left": 0.08, "right": 0.99, "bottom": 0.45 / figure.get_figheight(), "top": 0.99, "hspace": 0.08}
    panels = figure.subplots(len(fit.regions), sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]
    for axes, name, observed, predicted in zip(panels, fit.regions, fit.observed.T, fit.predicted.T, strict=True):
        axes.plot(fit.axis, observed, color=_UNSURE, lw=0.8)
        axes.plot(fit.axis, predicted, color=_POSITIVE, lw=1.3)
        axes.set(ylabel=shortened(name, 12), xlim=fit.axis[[0, -1]])
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Hz" if fit.kind == "spectral" else "Seconds")
    return figure


def _evoked_figure(fit: DcmFit) -> Figure:
    """The sensors' strongest spatial modes in each condition, above the sources' activity."""
    count, rows = len(fit.conditions), np.split(np.arange(len(fit.axis)), len(fit.conditions))
    figure = Figure(
        figsize=(WIDTH_INCHES, 2.4 * -(-count // 2) + 1.9 * -(-len(fit.regions) // 5)), layout="constrained"
    )
    halves: Any = figure.subfigures(2, height_ratios=[2.4 * -(-count // 2), 1.9 * -(-len(fit.regions) // 5)])
    panels = halves[0].subplots(-(-count // 2), min(count, 2), sharey=True, squeeze=False).ravel()
    for axes, name, own in zip(panels, fit.conditions, rows, strict=False):
        axes.plot(1000 * fit.axis[own], fit.observed[own], color=_UNSURE, lw=1.6)
        axes.plot(1000 * fit.axis[own], fit.predicted[own], color=_POSITIVE, lw=0.8)
        axes.set(title=f"Sensors' modes: {shortened(name)}", xlabel="ms")
    panels = halves[1].subplots(-(-len(fit.regions) // 5), min(len(fit.regions), 5), squeeze=False).ravel()
    for axes, name, activity in zip(panels, fit.regions, fit.sources.T, strict=False):
        lines = [axes.plot(1000 * fit.axis[own], activity[own])[0] for own in rows]
        axes.set(title=f"{shortened(name, 12)} (mV)", xlabel="ms")
    panels[0].legend(lines, [shortened(name, 12) for name in fit.conditions], fontsize=7, frameon=False)
    return figure


def comparison_figure(table: pd.DataFrame, columns: dict[str, str]) -> Figure:
    """Bars for the best models: one panel for each column of a table that is sorted best first, with its title."""
    table = table.head(_MOST_BARS)[::-1]
    figure = Figure(figsize=(WIDTH_INCHES, 0.7 + 0.26 * len(table)), layout="constrained")
    for axes, (column, title) in zip(
        np.ravel(figure.subplots(1, len(columns), sharey=True)), columns.items(), strict=True
    ):
        axes.barh(range(len(table)), table[column], color=_NEGATIVE, tick_label=[*map(shortened, table["model"])])
        axes.set(xlabel=title, **({"xlim": (0, 1)} if table[column].between(0, 1).all() else {}))
        axes.spines[["top", "right"]].set_visible(False)
    return figure
