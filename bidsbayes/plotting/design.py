"""Figures of a design, and of the rounds in which a prior was learnt."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bidsbayes.plotting.style import WIDTH_INCHES, despine, drawing, shortened

_MOST_LABELS = 45


@drawing()
def plot_design(design: pd.DataFrame, across: str = "Scan") -> Figure:
    """The design with one line for each column, scaled to its own range, and its rows across."""
    values = design.to_numpy(float)
    labelled = min(len(design.columns), _MOST_LABELS)
    height = 0.6 + 0.15 * labelled
    figure = Figure(figsize=(WIDTH_INCHES, height))
    axes = figure.add_axes((0.2, 0.45 / height, 0.79, 1 - 0.5 / height))
    extent = (0.5, len(design) + 0.5, values.shape[1] - 0.5, -0.5)
    scaled = (values / np.abs(values).max(axis=0)).T
    axes.imshow(scaled, cmap="RdBu_r", vmin=-1.2, vmax=1.2, aspect="auto", interpolation="nearest", extent=extent)
    rows = np.unique(np.linspace(0, values.shape[1] - 1, labelled).round().astype(int))
    axes.set_yticks(rows, [shortened(name) for name in design.columns[rows]], fontsize=8)
    axes.tick_params(axis="x", labelsize=8)
    axes.set_xlabel(across, fontsize=9, labelpad=1)
    return figure


@drawing()
def plot_convergence(changes: Mapping[str, Sequence[float]]) -> Figure:
    """How much each contrast's prior changed in each round."""
    figure = Figure(figsize=(WIDTH_INCHES, 2.6))
    axes = figure.add_axes((0.07, 0.18, 0.66, 0.78))
    lines = [axes.plot(range(1, len(steps) + 1), steps, marker=".")[0] for steps in changes.values()]
    axes.set(xlabel="Round", ylabel="Change in log strength", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    despine(axes)
    if len(lines) <= 10:
        figure.legend(
            lines, [*map(shortened, changes)], loc="center left", bbox_to_anchor=(0.74, 0.55), fontsize=8, frameon=False
        )
    return figure
