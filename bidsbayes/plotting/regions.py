"""The figures of regions: their subjects' values, and a regional model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.special import stdtrit

from bidsbayes.group import RegionalMaps
from bidsbayes.group.regional import surest_first
from bidsbayes.inputs.errors import UsageError, suggest
from bidsbayes.plotting.style import BLUE, WIDTH_INCHES, despine, drawing, intervals_figure, shortened

_MOST_LABELS = 50
MOST_PANELS = 12
_PANELS_ACROSS = 4
# Okabe and Ito's colours, and shapes that tell sites apart in grey too.
_SITE_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777")
_SITE_MARKERS = "os^Dv"
_MOST_SITES_NAMED = 14


@drawing()
def plot_region_values(values: pd.DataFrame, regions: Sequence[str] | None = None, *, unit: str = "%") -> Figure:
    """Each subject's value in some regions, by group and site, beside its group's plain mean and 95% interval.

    Parameters
    ----------
    values : DataFrame
        A group's ``regionValues.tsv``, or any table with ``value`` and perhaps ``region``, ``group`` and ``site``. If
        it has ``response_value``, the peak of the response to one event, that is drawn.
    regions : sequence of str, optional
        A panel is drawn for each. The default is all, of which there may be twelve.
    unit : str
        Of the values.

    Returns
    -------
    Figure

    Examples
    --------
    >>> plot_region_values(pd.read_table("regionValues.tsv"), ["FFA", "PPA"]).savefig("regions.pdf")
    """
    if not isinstance(values, pd.DataFrame) or "value" not in values:
        raise TypeError("Give a data frame with a column 'value', such as a group's regionValues.tsv.")
    column, quantity = ("response_value", "Peak response") if "response_value" in values else ("value", "Effect")
    keys = {key: values[key].astype(str) if key in values else "all" for key in ("region", "group", "site")}
    values = values.assign(**keys, value=values[column]).dropna(subset="value")
    known = list(values["region"].unique())
    names = known if regions is None else [regions] if isinstance(regions, str) else list(regions)
    for name in names:
        if name not in known:
            raise UsageError(f"No subject has a value in the region '{name}'. {suggest(name, known)}")
    if not 0 < len(names) <= MOST_PANELS:
        raise UsageError(f"A figure shows from 1 to {MOST_PANELS} regions, not {len(names)}. Choose some.")

    groups, sites = (sorted(values[key].unique()) for key in ("group", "site"))
    across = min(len(names), _PANELS_ACROSS)
    down = -(-len(names) // across)
    figure = Figure(
        figsize=(min(1.4 + across * (1 + 0.5 * len(groups)), WIDTH_INCHES), 0.3 + 2.4 * down), layout="constrained"
    )
    panels = [figure.add_subplot(down, across, number + 1) for number in range(len(names))]
    for axes, name in zip(panels, names, strict=True):
        _draw_subjects(axes, values[values["region"] == name], groups, sites)
        axes.set_title(shortened(name, 24))
    for axes in panels[::across]:
        axes.set_ylabel(f"{quantity} ({unit})" if unit else quantity)
    if 1 < len(sites) <= _MOST_SITES_NAMED:
        points = panels[0].collections[: len(sites)]
        figure.legend(
            points, [shortened(site, 16) for site in sites], title="Site", loc="outside right upper", frameon=False
        )
    return figure


def _draw_subjects(axes: Axes, values: pd.DataFrame, groups: Sequence[str], sites: Sequence[str]) -> None:
    width = 0.5 / len(sites)
    size = 16 if len(values) < 100 else 6
    for number, site in enumerate(sites):
        own = values[values["site"] == site]
        # Steps of the golden ratio spread points evenly, and the same way each time.
        scatter = (own.groupby("group").cumcount() * 0.618 + 0.5) % 1 - 0.5
        across = own["group"].map(groups.index).astype(float) - 0.35 + width * (number + 0.5 + 0.7 * scatter)
        colour = _SITE_COLOURS[number % len(_SITE_COLOURS)]
        marker = _SITE_MARKERS[number % len(_SITE_MARKERS)]
        axes.scatter(across, own["value"], s=size, color=colour, marker=marker, alpha=0.85, linewidths=0)
    for group, own in values.groupby("group")["value"]:
        reach = stdtrit(len(own) - 1, 0.975) * own.sem() if len(own) > 1 else 0
        axes.errorbar(groups.index(group) + 0.27, own.mean(), reach, fmt="o", color="black", ms=4, lw=1.2)
    axes.axhline(0, color="grey", lw=0.7, zorder=0)
    labels = [shortened(group, 18) if len(groups) > 1 else "" for group in groups]
    is_crowded = max(map(len, labels)) > 9 or len(groups) > 3
    axes.set_xticks(range(len(groups)), labels, rotation=35 * is_crowded, ha="right" if is_crowded else "center")
    axes.tick_params(bottom=len(groups) > 1)
    axes.set_xlim(-0.55, len(groups) - 0.45)
    despine(axes)


@drawing()
def plot_regions(result: RegionalMaps, threshold: float = 0.0, *, n_regions: int = 30) -> Figure:
    """Each region's mean effect with its 90% interval, largest first.

    A region is red if it is above the threshold with probability 0.95, and blue if it is below minus the threshold.

    Parameters
    ----------
    result : RegionalMaps
        From ``GroupFit.regional``.
    threshold : float
        The size of effect that matters, in the data's units. Dotted lines mark it.
    n_regions : int
        Of more regions than this, only the surest are drawn, and the axis says so.

    Returns
    -------
    Figure

    Examples
    --------
    >>> plot_regions(fit.regional("patients", "atlas.nii.gz"), threshold=0.1).savefig("regions.pdf")
    """
    if not isinstance(result, RegionalMaps):
        raise TypeError(f"Give the result of GroupFit.regional, not {type(result).__name__}.")
    if not (threshold >= 0 and n_regions >= 1):
        raise UsageError("Regions are drawn with a threshold of zero or more, and at least one of them.")
    regions = result.regions(threshold)
    shown = surest_first(regions, threshold).head(n_regions).sort_values("effect", ascending=False)
    shown = shown.assign(mean=shown["effect"], probability=shown[["probability", "probability_below"]].max(axis=1))
    title = "Mean effect, with its 90% interval"
    if len(shown) < len(regions):
        title += f": the surest {len(shown)} of {len(regions)} regions"
    figure = intervals_figure(list(shown["region"]), shown, title)
    if threshold:
        for limit in (-threshold, threshold):
            figure.axes[0].axvline(limit, color="grey", lw=0.7, linestyle=":")
    return figure


@drawing()
def plot_correlations(regions: pd.DataFrame, pairs: pd.DataFrame) -> Figure:
    """Correlations between regions, with like ones side by side, and the correlation within each."""
    size = len(regions)
    matrix, sure = np.zeros((2, size, size))
    upper = np.triu_indices(size)
    matrix[upper] = matrix.T[upper] = pairs["correlation"]
    sure[upper] = np.abs(pairs["probability"] - 0.5) > 0.475
    order = leaves_list(linkage(matrix, "average")) if size > 2 else np.arange(size)
    shown = np.where(np.triu(np.ones((size, size), bool)), matrix[np.ix_(order, order)], np.nan)
    shown = np.where(np.tril((sure + sure.T)[np.ix_(order, order)] > 0), matrix[np.ix_(order, order)], shown)
    figure = Figure(figsize=(WIDTH_INCHES, 7), layout="constrained")
    between, within = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    drawn = between.imshow(shown, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    figure.colorbar(drawn, ax=between, shrink=0.5)
    ticks = np.arange(0, size, -(-size // _MOST_LABELS))
    between.set_yticks(ticks, [shortened(name, 24) for name in regions["region"].iloc[order[ticks]]], fontsize=7)
    between.set(title="Between regions. Below the diagonal: only where the 95% interval excludes zero", xticks=[])
    ordered = regions.iloc[order]
    within.errorbar(
        ordered["within_correlation"], range(size), xerr=ordered["within_correlation_sd"], fmt=".", lw=0.6, color=BLUE
    )
    within.set(title="Within, ± sd", xlim=(0, 1))
    return figure
