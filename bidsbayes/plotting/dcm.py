"""Figures of dynamic causal models: their parameters, their predictions and their evidence."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bidsbayes.dcm import DcmFit, PebFit
from bidsbayes.inputs.errors import InputError, UsageError, suggest
from bidsbayes.plotting.style import BLUE, GREY, RED, WIDTH_INCHES, despine, drawing, intervals_figure, shortened

_MOST_BARS = 20
_MOST_PARAMETERS = 500


@drawing()
def plot_parameters(
    result: DcmFit | PebFit | pd.DataFrame, *, covariate: str | None = None, fields: Sequence[str] | None = None
) -> Figure:
    """Each parameter's posterior mean with its 90% interval: red or blue if its probability is 0.95, and else grey.

    Parameters
    ----------
    result : DcmFit, PebFit or DataFrame
        A fit, or rows of its ``parameters`` or of ``PebFit.contrast``.
    covariate : str, optional
        For a group, whose effects to draw (default: the first covariate, which is the mean).
    fields : sequence of str, optional
        The kinds of parameter to draw, such as ``["A", "B"]`` (default: all). At most 500 parameters are drawn.

    Returns
    -------
    Figure

    Examples
    --------
    >>> plot_parameters(peb, covariate="age").savefig("age.pdf")
    """
    table = parameter_rows(result, covariate)
    if fields is not None:
        fields = [fields] if isinstance(fields, str) else fields
        known = list(table["field"].unique())
        for name in fields:
            if name not in known:
                raise InputError(f"There is no field '{name}'. {suggest(name, known)}")
        table = table[table["field"].isin(fields)]
    if not 0 < len(table) <= _MOST_PARAMETERS:
        raise InputError(f"From 1 to {_MOST_PARAMETERS} parameters can be drawn, not {len(table):,}. Choose fields.")
    subject = f"Effect of '{shortened(table['covariate'].iloc[0])}'" if "covariate" in table else "Posterior mean"
    return intervals_figure(list(table["parameter"]), table, f"{subject}, with its 90% interval")


def parameter_rows(result: DcmFit | PebFit | pd.DataFrame, covariate: str | None) -> pd.DataFrame:
    """One row for each parameter: a subject's, or those of one covariate of a group (default: the first)."""
    if not isinstance(result, DcmFit | PebFit | pd.DataFrame):
        raise TypeError(f"Give one DcmFit, a PebFit or a table of their parameters, not {type(result).__name__}.")
    table = result if isinstance(result, pd.DataFrame) else result.parameters
    if table.empty or not {"parameter", "field", "mean", "lower", "upper", "probability"} <= set(table.columns):
        raise InputError("The table must hold rows of a fit's parameters, with all of their columns.")
    if "covariate" not in table:
        if covariate is not None:
            raise UsageError("One subject's fit has no covariates. Leave the covariate out.")
        return table
    known = list(table["covariate"].unique())
    if covariate is not None and covariate not in known:
        raise InputError(f"There is no covariate '{covariate}'. {suggest(covariate, known)}")
    return table[table["covariate"] == (known[0] if covariate is None else covariate)]


@drawing()
def plot_series(fit: DcmFit) -> Figure:
    """Observed and predicted series or spectra, one panel for each region."""
    if fit.kind == "evoked":
        return _evoked_figure(fit)
    figure = Figure(figsize=(WIDTH_INCHES, 0.6 + 1.05 * len(fit.regions)))
    margins = {"left": 0.08, "right": 0.99, "bottom": 0.45 / figure.get_figheight(), "top": 0.99, "hspace": 0.08}
    panels = figure.subplots(len(fit.regions), sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]
    for axes, name, observed, predicted in zip(panels, fit.regions, fit.observed.T, fit.predicted.T, strict=True):
        axes.plot(fit.axis, observed, color=GREY, lw=0.8)
        axes.plot(fit.axis, predicted, color=RED, lw=1.3)
        axes.set(ylabel=shortened(name, 12), xlim=fit.axis[[0, -1]])
        despine(axes)
    panels[-1].set_xlabel("Hz" if fit.kind == "spectral" else "Seconds")
    return figure


def _evoked_figure(fit: DcmFit) -> Figure:
    """The sensors' strongest spatial modes in each condition, above the sources' activity."""
    rows = np.split(np.arange(len(fit.axis)), len(fit.conditions))
    sensor_lines = ceil(len(fit.conditions) / 2)
    source_lines = ceil(len(fit.regions) / 5)
    heights = [2.4 * sensor_lines, 1.9 * source_lines]
    figure = Figure(figsize=(WIDTH_INCHES, sum(heights)), layout="constrained")
    halves: Any = figure.subfigures(2, height_ratios=heights)
    panels = halves[0].subplots(sensor_lines, min(len(fit.conditions), 2), sharey=True, squeeze=False).ravel()
    for axes, name, own in zip(panels, fit.conditions, rows, strict=False):
        axes.plot(1000 * fit.axis[own], fit.observed[own], color=GREY, lw=1.6)
        axes.plot(1000 * fit.axis[own], fit.predicted[own], color=RED, lw=0.8)
        axes.set(title=f"Sensors' modes: {shortened(name)}", xlabel="ms")
    panels = halves[1].subplots(source_lines, min(len(fit.regions), 5), squeeze=False).ravel()
    for axes, name, activity in zip(panels, fit.regions, fit.sources.T, strict=False):
        lines = [axes.plot(1000 * fit.axis[own], activity[own])[0] for own in rows]
        axes.set(title=f"{shortened(name, 12)} (mV)", xlabel="ms")
    panels[0].legend(lines, [shortened(name, 12) for name in fit.conditions], fontsize=7, frameon=False)
    return figure


@drawing()
def plot_comparison(table: pd.DataFrame, columns: dict[str, str]) -> Figure:
    """Bars for the best models: one panel for each column of a table that is sorted best first, with its title."""
    table = table.head(_MOST_BARS)[::-1]
    figure = Figure(figsize=(WIDTH_INCHES, 0.7 + 0.26 * len(table)), layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, (column, title) in zip(panels, columns.items(), strict=True):
        axes.barh(range(len(table)), table[column], color=BLUE, tick_label=[*map(shortened, table["model"])])
        axes.set_xlabel(title)
        if table[column].between(0, 1).all():
            axes.set_xlim(0, 1)
        despine(axes)
    return figure
