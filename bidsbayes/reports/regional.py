"""The part of a group's report that shows the regional model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bidsbayes.group.regional import surest_first
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_volume
from bidsbayes.io.results import GroupFolder
from bidsbayes.plotting.maps import plot_probabilities
from bidsbayes.plotting.regions import plot_correlations
from bidsbayes.plotting.slices import Slicer
from bidsbayes.reports.canvas import to_picture
from bidsbayes.reports.methods import applied_threshold

_REGIONS_LISTED = 10


def regional_section(saved: GroupFolder, slicer: Slicer, label: str, contrast: Mapping[str, Any]) -> dict[str, Any]:
    """What the ``regional`` macro shows, for one contrast's section."""
    files = {kind: saved.path(ending.format(label)) for kind, ending in saved.REGIONAL_FILES.items()}
    regions = load_table(files["regions"], text=["region"]).astype({"voxels": int})
    threshold = applied_threshold(contrast)
    # A stored table may lack this column.
    listed = surest_first(regions, threshold).assign(probability_below=regions.get("probability_below", np.nan))
    titles = {"voxel_ppm": "voxel's effect", "region_ppm": "region's mean effect"}
    maps = {
        f"Probability that the {title} exceeds {threshold:g}": read_volume(files[kind])
        for kind, title in titles.items()
    }
    return {
        "maps": to_picture(plot_probabilities(slicer, maps, contrast["slices"])),
        "correlations": to_picture(plot_correlations(regions, load_table(files["pairs"], text=["first", "second"]))),
        "regions": listed.head(_REGIONS_LISTED).to_dict("records"),
        "n_regions": len(regions),
    }
