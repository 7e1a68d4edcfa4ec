"""The figures of a regional model."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage

from bidsbayes.group import RegionalMaps
from bidsbayes.group.regional import surest_first
from bidsbayes.inputs.errors import UsageError
from bidsbayes.plotting.style import BLUE, WIDTH_INCHES, drawing, intervals_figure, shortened

_MOST_LABELS = 50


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
