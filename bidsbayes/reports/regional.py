"""The part of a group's report that shows the regional model."""

from typing import Any

import numpy as np

from bidsbayes.derivatives.folders import GroupFolder
from bidsbayes.derivatives.outputs import REGIONAL
from bidsbayes.derivatives.records import MapSummary
from bidsbayes.group.regional import surest_first
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_volume
from bidsbayes.plotting.maps import plot_probabilities
from bidsbayes.plotting.regions import plot_correlations
from bidsbayes.plotting.slices import Slicer
from bidsbayes.reports.canvas import to_picture

_REGIONS_LISTED = 10


def regional_section(
    saved: GroupFolder, slicer: Slicer, label: str, summary: MapSummary, slices: Any
) -> dict[str, Any]:
    """What the ``regional`` macro shows, for one contrast's section."""
    files = {key: saved.contrast_file(label, key) for key in REGIONAL}
    regions = load_table(files["regions"], text=["region"]).astype({"voxels": int})
    threshold = summary.applied_threshold
    # A stored table may lack this column.
    listed = surest_first(regions, threshold).assign(probability_below=regions.get("probability_below", np.nan))
    titles = {"voxel_ppm": "voxel's effect", "region_ppm": "region's mean effect"}
    maps = {
        f"Probability that the {title} exceeds {threshold:g}": read_volume(files[kind])
        for kind, title in titles.items()
    }
    return {
        "maps": to_picture(plot_probabilities(slicer, maps, slices)),
        "correlations": to_picture(plot_correlations(regions, load_table(files["pairs"], text=["first", "second"]))),
        "regions": listed.head(_REGIONS_LISTED).to_dict("records"),
        "n_regions": len(regions),
    }
