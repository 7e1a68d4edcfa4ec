"""What all figures share."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

BLUE = "#2166ac"
RED = "#c0392b"
GREY = "#9aa1a9"
# Maps use the hues of Okabe and Ito, which stay apart with every kind of colour blindness, and brighten with size.
ORANGE = "#d55e00"
WARM = LinearSegmentedColormap.from_list("warm", [ORANGE, "#f5a800", "#fff04d"])
COOL = LinearSegmentedColormap.from_list("cool", ["#0050c8", "#3d9df0", "#9be0ff"])
# Green looks grey to some readers, so it is also hatched: its opacity takes these values along successive diagonals.
NEGLIGIBLE = "#006b4e"
HATCHING = (0.85, 0.2, 0.2, 0.2)
WIDTH_INCHES = 10.0
# An estimate is drawn in colour from this posterior probability.
SURE = 0.95


@contextmanager
def drawing() -> Iterator[None]:
    """Figures made inside take users' labels as plain text. It also serves as a decorator."""
    with warnings.catch_warnings(), rc_context({"text.parse_math": False, "font.size": 9}):
        # A label in a script that the figures' font lacks is still right in the page's own text.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def hatched(selected: np.ndarray) -> np.ndarray:
    """The opacity of the negligible class's colour, for a 2D mask of pixels."""
    return selected * np.array(HATCHING)[np.indices(selected.shape).sum(axis=0) % len(HATCHING)]


def shortened(name: str, longest: int = 30) -> str:
    """A label that fits in a figure."""
    return name if len(name) <= longest else f"{name[: longest - 1]}…"


def despine(axes: Axes) -> None:
    """Hide the top and right of a panel's frame."""
    axes.spines[["top", "right"]].set_visible(False)


def colour_of(mean: float, probability: float) -> str:
    """Red or blue, by its sign, for an estimate that is sure, and otherwise grey."""
    if probability < SURE:
        return GREY
    return RED if mean > 0 else BLUE


def intervals_figure(labels: Sequence[str], table: pd.DataFrame, title: str) -> Figure:
    """One line for each row of a table with ``mean``, ``lower``, ``upper`` and ``probability``."""
    figure = Figure(figsize=(WIDTH_INCHES, 0.6 + 0.2 * len(table)), layout="constrained")
    axes = figure.subplots()
    heights = np.arange(len(table))
    colours = [colour_of(*row) for row in zip(table["mean"], table["probability"], strict=True)]
    axes.hlines(heights, table["lower"], table["upper"], colors=colours)
    axes.scatter(table["mean"], heights, c=colours, s=18)
    axes.axvline(0, color="grey", lw=0.7)
    axes.set_yticks(heights, [shortened(label, 36) for label in labels])
    axes.set(ylim=(len(table) - 0.5, -0.5), xlabel=title)
    despine(axes)
    return figure
