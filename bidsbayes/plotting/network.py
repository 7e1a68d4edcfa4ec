"""A dynamic causal model as a diagram, or as matrices if it is dense."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch

from bidsbayes.dcm import DcmFit, PebFit
from bidsbayes.inputs.errors import InputError
from bidsbayes.plotting.dcm import parameter_rows
from bidsbayes.plotting.style import SURE, WIDTH_INCHES, colour_of, drawing, shortened

_COUPLINGS = ("A", "B", "C", "D", "forward", "backward", "lateral")
_MOST_ARROWS = 14
_MOST_NODES = 8
_MOST_MATRICES = 6
_NODE_RADIUS = 0.2
_ARROW: dict[str, Any] = {
    "arrowstyle": "-|>",
    "connectionstyle": "arc3,rad=0.22",
    "mutation_scale": 16,
    "shrinkA": 23,
    "shrinkB": 23,
}


def plot_network(result: DcmFit | PebFit | pd.DataFrame, *, covariate: str | None = None) -> Figure:
    """The regions and their couplings: red or blue, by its sign, if a coupling's probability is 0.95, and else grey.

    A network of more than eight regions or fourteen arrows is drawn as matrices, with a dot on each sure entry.

    Parameters
    ----------
    result : DcmFit, PebFit or DataFrame
        A fit, or rows of its ``parameters`` or of ``PebFit.contrast``.
    covariate : str, optional
        For a group, whose effects to draw (default: the first covariate, which is the mean).

    Returns
    -------
    Figure

    Examples
    --------
    >>> plot_network(fit_dcm(model, timeseries, events, tr=2)).savefig("network.svg")
    """
    table = parameter_rows(result, covariate)
    if isinstance(result, DcmFit):
        return plot_connections(result.regions, table)
    couplings = table[table["field"].isin(_COUPLINGS)]
    if couplings.empty:
        raise InputError("None of these parameters is a coupling, so there is no network. Use plot_parameters.")
    return plot_connections(list(pd.concat([couplings["source"], couplings["target"]]).dropna().unique()), couplings)


@drawing()
def plot_connections(regions: Sequence[str], table: pd.DataFrame, connections: Sequence[Sequence[str]] = ()) -> Figure:
    """``plot_network`` for a table of parameters, over any further ``connections`` in pale grey."""
    table = table[table["field"].isin(_COUPLINGS)].astype({"source": object, "input": object})
    table = table.fillna({"source": "", "input": ""})
    between = table[(table["source"] != "") & (table["source"] != table["target"])]
    arrows = dict(iter(between.groupby(["source", "target"])))
    is_dense = len(arrows) > _MOST_ARROWS or len(regions) > _MOST_NODES
    if is_dense and (table["source"] != "").any():
        return _matrices(regions, table)

    height = 4.6 if len(regions) > 2 else 2.6
    figure = Figure(figsize=(WIDTH_INCHES, height))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(-3.5, 3.5), aspect="equal", ylim=np.array([-3.5, 3.5]) * height / WIDTH_INCHES)
    axes.set_axis_off()
    places = _ring(regions, [*zip(between["source"], between["target"], strict=True), *connections])
    for name, place in places.items():
        _draw_region(axes, name, place, table[(table["target"] == name) & table["source"].isin(["", name])])
    for source, target in connections:
        axes.add_patch(FancyArrowPatch(places[source], places[target], color="#d8dce0", **_ARROW))
    for (source, target), rows in arrows.items():
        _draw_arrow(axes, places[source], places[target], rows)
    return figure


def _ring(regions: Sequence[str], edges: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Going round in the order of a walk along the arrows keeps most of them from crossing."""
    first = np.pi * (1 + 1 / len(regions)) if len(regions) > 2 else np.pi
    angles = first - 2 * np.pi * np.arange(len(regions)) / len(regions)
    ring = np.column_stack([1.9 * np.cos(angles), 1.2 * np.sin(angles)])
    graph = nx.empty_graph(regions)
    graph.add_edges_from(edges)
    return dict(zip(nx.dfs_preorder_nodes(graph), ring - (ring.max(axis=0) + ring.min(axis=0)) / 2, strict=True))


def _draw_region(axes: Axes, name: str, place: np.ndarray, rows: pd.DataFrame) -> None:
    x, y = place
    axes.add_patch(Circle((x, y), _NODE_RADIUS, facecolor="#f3f4f6", edgecolor="#1c2128", zorder=3))
    axes.text(x, y, shortened(name, 12), ha="center", va="center", weight="bold", zorder=4)
    if abs(x) < 0.01:
        y += 0.1
    if x < -0.01:
        _label(axes, x - _NODE_RADIUS - 0.06, y, rows, "right")
    else:
        _label(axes, x + _NODE_RADIUS + 0.06, y, rows, "left")


def _draw_arrow(axes: Axes, start: Any, end: Any, rows: pd.DataFrame) -> None:
    mean, probability = rows.iloc[0][["mean", "probability"]]
    thickness = 1 + 3 * min(abs(mean), 1)
    axes.add_patch(FancyArrowPatch(start, end, color=colour_of(mean, probability), lw=thickness, **_ARROW))
    across, up = end - start
    # Labels sit before the middle, where those of crossing arrows do not meet.
    x, y = start + 0.42 * (end - start) + 0.107 * np.array([up, -across])
    # Beside a steep arrow they keep to its outer side, clear of the one that returns.
    if abs(up) <= abs(across):
        _label(axes, x, y, rows, "center")
    elif up > 0:
        _label(axes, x + 0.05, y, rows, "left")
    else:
        _label(axes, x - 0.05, y, rows, "right")


def _label(axes: Axes, x: float, y: float, rows: pd.DataFrame, align: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    for line, row in enumerate(rows.itertuples()):
        cause = shortened(row.input, 16)
        own = "self " if row.source == row.target else ""
        if row.field == "C":
            text = f"{cause} drives {row.mean:.2f}"
        elif row.field in ("B", "D"):
            text = f"{own}{row.mean:+.2f} with {cause}"
        else:
            text = f"{own}{row.mean:.2f}"
        height = y + 0.125 * ((len(rows) - 1) / 2 - line)
        axes.text(
            x, height, text, color=colour_of(row.mean, row.probability), ha=align, va="center", bbox=box, zorder=5
        )


def _matrices(regions: Sequence[str], table: pd.DataFrame) -> Figure:
    groups = list(table[table["source"] != ""].groupby("input", sort=False))[:_MOST_MATRICES]
    n_columns = min(len(groups), 3)
    n_rows = ceil(len(groups) / n_columns)
    panel_height = 5 if n_columns == 1 else 11 / n_columns - 0.5
    figure = Figure(figsize=(WIDTH_INCHES, panel_height * n_rows), layout="constrained")
    names = [shortened(name, 10) for name in regions]
    for index, (cause, rows) in enumerate(groups, start=1):
        axes = figure.add_subplot(n_rows, n_columns, index)
        matrix = rows.pivot_table("mean", "target", "source").reindex(index=regions, columns=regions).to_numpy()
        top = np.nanmax(np.abs(matrix)) or 1
        figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-top, vmax=top), shrink=0.7)
        sure = rows[rows["probability"] >= SURE]
        axes.scatter(sure["source"].map(regions.index), sure["target"].map(regions.index), s=8, color="black")
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        axes.set(title=f"Change with {shortened(cause)}" if cause else "Connections", xlabel="From", ylabel="To")
    return figure
