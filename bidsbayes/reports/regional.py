"""The part of a group's report that shows the regional model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage

from bidsbayes.derivatives.folders import GroupFolder
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_volume
from bidsbayes.reports.canvas import BLUE, WIDTH_INCHES, shortened, to_picture
from bidsbayes.reports.methods import applied_threshold
from bidsbayes.reports.slices import Row, Slicer

_REGIONS_LISTED = 10
_MOST_LABELS = 50


def regional_section(saved: GroupFolder, slicer: Slicer, label: str, contrast: Mapping[str, Any]) -> dict[str, Any]:
    """What the ``regional`` macro shows, for one contrast's section."""
    files = {kind: saved.path(ending.format(label)) for kind, ending in saved.REGIONAL_FILES.items()}
    regions = load_table(files["regions"], text=["region"]).astype({"voxels": int})
    threshold = applied_threshold(contrast)
    # A stored table may lack this column.
    listed = surest_first(regions, threshold).assign(probability_below=regions.get("probability_below", np.nan))
    titles = {"voxel_ppm": "voxel's effect", "region_ppm": "region's mean effect"}
    rows = [
        Row(f"Probability that the {title} exceeds {threshold:g}", read_volume(files[kind]), "inferno", (0, 1))
        for kind, title in titles.items()
    ]
    return {
        "maps": to_picture(slicer.draw(rows, contrast["slices"])),
        "correlations": to_picture(correlation_figure(regions, load_table(files["pairs"], text=["first", "second"]))),
        "regions": listed.head(_REGIONS_LISTED).to_dict("records"),
        "n_regions": len(regions),
    }


def surest_first(regions: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Either sign counts. Scores give the order, since the sampled probabilities of sure regions are all alike."""
    return regions.iloc[np.argsort((threshold - regions["effect"].abs()) / regions["sd"], kind="stable")]


def correlation_figure(regions: pd.DataFrame, pairs: pd.DataFrame) -> Figure:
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
