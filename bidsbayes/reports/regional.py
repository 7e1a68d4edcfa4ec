"""The parts of reports that show regions: their effects, their subjects' values, and the regional model."""

from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.derivatives.folders import ContrastsFolder, GroupFolder
from bidsbayes.derivatives.outputs import REGIONAL
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.group.regional import surest_first
from bidsbayes.inputs.tables import read_table
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_map
from bidsbayes.plotting.maps import plot_probabilities
from bidsbayes.plotting.regions import MOST_PANELS, plot_correlations, plot_region_values
from bidsbayes.plotting.slices import Strips
from bidsbayes.reports.canvas import Picture, to_picture

_REGIONS_LISTED = 10
_PARCELS_DRAWN = 8


def _chosen_regions(saved: ContrastsFolder[Any], label: str, n_parcels: int) -> tuple[pd.DataFrame, int]:
    """The regions that were named one by one, then the surest of an atlas; and how many there are in all."""
    regions = load_table(saved.contrast_file(label, "region_table"), text=["region", "source"])
    sureness = regions[["probability_above", "probability_below"]].max(axis=1)
    ranked = regions.assign(sureness=sureness, score=regions["effect"].abs() / regions["sd"])
    parcels = ranked[regions["source"] == "atlas"].sort_values(["sureness", "score"], ascending=False).head(n_parcels)
    return pd.concat([regions[regions["source"] == "roi"], parcels[regions.columns]]), len(regions)


def region_section(saved: ContrastsFolder[Any], label: str) -> dict[str, Any] | None:
    """What the ``region_table`` macro shows, for one contrast of a subject or a group."""
    if not saved.has(path := saved.contrast_file(label, "region_table")):
        return None
    shown, total = _chosen_regions(saved, label, _REGIONS_LISTED)
    return {"rows": shown.to_dict("records"), "columns": set(shown.columns), "total": total, "file": path.name}


def region_values_picture(saved: GroupFolder) -> Picture | None:
    """The subjects' values in a group's named regions or, if it has none, in the surest of its atlas."""
    record = saved.record()
    if not (saved.has(saved.file("region_values")) and record.Contrasts):
        return None
    table = read_table(saved.file("region_values"))
    # Its covariates may be text or numbers, and are not drawn.
    values = load_table(table.path, text=[name for name in table.columns if name not in ("value", "response_value")])
    regions = _chosen_regions(saved, record.Contrasts[0], _PARCELS_DRAWN)[0].query("voxels > 0")
    if regions.empty:
        return None
    source = regions["source"].iloc[0]
    names = list(regions.loc[regions["source"] == source, "region"].head(MOST_PANELS))
    return to_picture(plot_region_values(values[values["source"] == source], names, unit=record.unit))


def regional_section(
    saved: GroupFolder, slicer: Strips, label: str, summary: MapSummary, slices: Any
) -> dict[str, Any]:
    """What the ``regional`` macro shows, for one contrast's section."""
    files = {key: saved.contrast_file(label, key) for key in REGIONAL}
    regions = load_table(files["regions"], text=["region"]).astype({"voxels": int})
    threshold = summary.applied_threshold
    # A stored table may lack this column.
    listed = surest_first(regions, threshold).assign(probability_below=regions.get("probability_below", np.nan))
    titles = {"voxel_ppm": "voxel's effect", "region_ppm": "region's mean effect"}
    maps = {
        f"Probability that the {title} exceeds {threshold:g}": read_map(files[kind]) for kind, title in titles.items()
    }
    return {
        "maps": to_picture(plot_probabilities(slicer, maps, slices)),
        "correlations": to_picture(plot_correlations(regions, load_table(files["pairs"], text=["first", "second"]))),
        "regions": listed.head(_REGIONS_LISTED).to_dict("records"),
        "n_regions": len(regions),
    }
