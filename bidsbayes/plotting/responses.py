"""Responses over the time since an onset."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bidsbayes.plotting.style import BLUE, WIDTH_INCHES, despine, drawing, shortened

_ACROSS = 4


def _panels(count: int, unit: str) -> tuple[Figure, list[Axes]]:
    """Margins are fixed, since a layout engine would take longer than all the drawing."""
    across = min(count, _ACROSS)
    down = -(-count // _ACROSS)
    width = min(1.0 + 3.0 * across, WIDTH_INCHES)
    height = 0.1 + 2.2 * down
    figure = Figure(figsize=(width, height))
    margins = {"left": 0.75 / width, "right": 1 - 0.1 / width, "bottom": 0.5 / height, "top": 1 - 0.3 / height}
    grid = figure.add_gridspec(down, across, wspace=0.25, hspace=0.55, **margins)
    panels = [figure.add_subplot(grid[place]) for place in range(count)]
    for place, axes in enumerate(panels):
        axes.axhline(0, color="grey", lw=0.7)
        axes.set(xlabel="Seconds from onset", ylabel="" if place % across else unit)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        despine(axes)
    return figure, panels


@drawing()
def plot_response_curves(curves: pd.DataFrame, unit: str = "Signal change (%)") -> Figure:
    """A finite impulse response for each condition, with its 95% intervals.

    Parameters
    ----------
    curves : DataFrame
        From ``GlmFit.response_curves``, or a fit's ``curves.tsv``.
    unit : str
        The label of the vertical axis.

    Returns
    -------
    Figure
    """
    figure, panels = _panels(curves["condition"].nunique(), unit)
    limits = np.array([min(curves["lower"].min(), 0), max(curves["upper"].max(), 0)])
    for axes, (condition, curve) in zip(panels, curves.groupby("condition", sort=False), strict=True):
        axes.fill_between(curve["time"], curve["lower"], curve["upper"], color=BLUE, alpha=0.2, lw=0)
        axes.plot(curve["time"], curve["effect"], color=BLUE, marker="o", ms=3)
        axes.set_ylim(*(limits + 0.05 * np.ptp(limits) * np.array([-1, 1])))
        axes.set_title(shortened(str(condition)), y=1)
    return figure


@drawing()
def plot_response_check(courses: pd.DataFrame) -> Figure:
    """For each ``condition``, the ``observed`` signal with its ``sd`` and the ``modelled`` one, by ``time``."""
    figure, panels = _panels(courses["condition"].nunique(), "Signal change (%)")
    for axes, (condition, course) in zip(panels, courses.groupby("condition", sort=False), strict=True):
        reach = 2 * course["sd"].fillna(0)
        axes.vlines(course["time"], course["observed"] - reach, course["observed"] + reach, color=BLUE, lw=0.8)
        axes.plot(course["time"], course["observed"], "o", color=BLUE, ms=3)
        axes.plot(course["time"], course["modelled"], color="black", lw=1.2)
        axes.set_title(shortened(str(condition)), y=1)
    return figure
