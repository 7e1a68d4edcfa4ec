"""The files that only a group's contrast has: its sites', and its regional model's."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.glm import VoxelClass
from bidsbayes.group import GroupFit, GroupMaps
from bidsbayes.inputs.errors import naming
from bidsbayes.inputs.model import MapSettings
from bidsbayes.io.atlases import Atlas
from bidsbayes.io.files import write_table
from bidsbayes.io.images import write_image
from bidsbayes.io.names import file_labels

_PEAKS = 6


def write_regional(
    name: str, fit: GroupFit, weights: np.ndarray, atlas: Atlas, settings: MapSettings, files: Mapping[str, Path]
) -> dict[str, Any]:
    """Write the ``REGIONAL_FILES``. Returns a summary."""
    with naming(atlas.file):
        found = fit.regional(weights, atlas.image, atlas.names, n_draws=settings.draws)
    found.chains.mixing.require(f"the regional model of '{name}'")
    threshold = settings.effect_threshold
    images = {
        "mean": found.mean,
        "sd": found.sd,
        "voxel_ppm": found.ppm(threshold),
        "region_ppm": found.region_ppm(threshold),
    }
    for kind, image in images.items():
        write_image(files[kind], image)
    write_table(files["regions"], found.regions(threshold))
    write_table(files["pairs"], found.pairs)
    return {"Atlas": atlas.file.name, "Voxels": len(found.order), **found.chains.mixing.summary}


def write_sites(found: GroupMaps, settings: MapSettings, path_of: Callable[[str], Path]) -> None:
    """Each site's effect, their spread, the forest plots' numbers, and what is left without each site."""
    rule, grid, by_site = (settings.effect_threshold, settings.probability), found.grid, found.by_site
    labels = file_labels(found.fit.sites)
    peaks = found.clusters(*rule).nlargest(_PEAKS, "voxels")[["x", "y", "z"]].to_numpy()
    places = [int(grid.distances(peak).argmin()) for peak in peaks]
    rows = [
        (number, *peak, site, by_site.estimates[row, place], by_site.precisions[row, place] ** -0.5)
        for number, (peak, place) in enumerate(zip(peaks, places, strict=True), start=1)
        for site, row in found.sites.items()
        if by_site.precisions[row, place]
    ]
    write_table(path_of("peaks.tsv"), pd.DataFrame(rows, columns=["peak", "x", "y", "z", "site", "estimate", "sd"]))
    if len(found.sites) < 2:
        return
    images = {"stat-heterogeneity": found.heterogeneity, "desc-newSite_stat-probability": found.new_site_ppm(rule[0])}
    classes, lowest, checks = np.asarray(found.classes(*rule).dataobj), found.posterior.tails(rule[0])[0], []
    shown = np.isin(classes, [VoxelClass.ACTIVATED, VoxelClass.DEACTIVATED])
    for site in found.sites:
        images |= dict(
            zip((f"site-{labels[site]}_stat-{stat}" for stat in ("mean", "sd")), found.site_effect(site), strict=True)
        )
        rest = found.without_site(site)
        lowest = np.minimum(lowest, rest.posterior.tails(rule[0])[0])
        kept = np.mean(np.asarray(rest.classes(*rule).dataobj)[shown] == classes[shown]) if shown.any() else np.nan
        checks.append((site, 100 * kept, np.corrcoef(rest.posterior.mean, found.posterior.mean)[0, 1]))
    write_table(
        path_of("siteCheck.tsv"), pd.DataFrame(checks, columns=["without_site", "findings_kept_percent", "correlation"])
    )
    for name, image in (images | {"desc-withoutAnySite_stat-probability": grid.image(lowest)}).items():
        write_image(path_of(f"{name}_statmap.nii.gz"), image)
