"""The files that only a group has: its coverage, its sites', and its regional model's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel import Nifti1Image

from bidsbayes.analyses.paper_tables import region_table
from bidsbayes.anat.underlay import group_underlay
from bidsbayes.derivatives.folders import CohortFolder
from bidsbayes.derivatives.store import Stage
from bidsbayes.geometry import Domain, MaskedGrid
from bidsbayes.geometry.selection import ChosenPlaces
from bidsbayes.glm import VoxelClass
from bidsbayes.glm.peaks import count_places
from bidsbayes.group import GroupFit, GroupMaps
from bidsbayes.inputs.contrasts import ContrastLike
from bidsbayes.inputs.errors import error_context
from bidsbayes.inputs.model import MapSettings
from bidsbayes.io.atlases import Atlas
from bidsbayes.io.files import write_table
from bidsbayes.io.images import write_image
from bidsbayes.io.names import file_labels

_PEAKS = 6


def write_coverage(stage: Stage, saved: CohortFolder[Any], count: Nifti1Image, grid: Domain) -> None:
    """The subjects at each voxel, the voxels that were fitted, and the image that reports draw on."""
    write_image(stage(saved.file("count")), count)
    write_image(stage(saved.file("mask")), grid.mask_image())
    saved.stage_domain(stage, grid)
    if isinstance(grid, MaskedGrid):
        write_image(stage(saved.file("underlay")), group_underlay(saved.entities.get("space", ""), count, grid))


def write_regional(
    name: str,
    fit: GroupFit,
    weights: ContrastLike,
    atlas: Atlas,
    settings: MapSettings,
    path_of: Callable[..., Path],
    maps: GroupMaps,
) -> dict[str, Any]:
    """Write the ``REGIONAL`` outputs to the paths given for their keys. Returns a summary.

    Its table of regions also has each one's unshrunk mean, from the contrast's ``maps``.
    """
    with error_context(atlas.file):
        found = fit.regional(weights, atlas.image, atlas.names, n_draws=settings.draws)
    found.chains.mixing.require(f"the regional model of '{name}'")
    threshold = settings.effect_threshold
    images = {
        "regional_mean": found.mean,
        "regional_sd": found.sd,
        "voxel_ppm": found.ppm(threshold),
        "region_ppm": found.region_ppm(threshold),
    }
    for kind, image in images.items():
        write_image(path_of(kind), image)
    labels = maps.grid.nearest(atlas.image)
    places = ChosenPlaces(parcels={str(label): np.flatnonzero(labels == label) for label in found.labels})
    unshrunk = region_table(maps, places, threshold).drop(columns=["region", "source", "voxels"])
    write_table(path_of("regions"), found.regions(threshold).join(unshrunk.add_prefix("unshrunk_")))
    write_table(path_of("pairs"), found.pairs)
    return {"Atlas": atlas.file.name, "Voxels": len(found.order), **found.chains.mixing.summary}


def write_sites(found: GroupMaps, settings: MapSettings, path_of: Callable[..., Path]) -> None:
    """Each site's effect, their spread, the forest plots' numbers, and what is left without each site."""
    rule = (settings.effect_threshold, settings.probability)
    grid = found.grid
    by_site = found.by_site
    labels = file_labels(found.fit.sites)
    clusters = found.clusters(*rule)
    peaks = clusters.loc[count_places(clusters).nlargest(_PEAKS).index, ["x", "y", "z"]].to_numpy()
    places = [int(grid.distances(peak).argmin()) for peak in peaks]
    rows = [
        (number, *peak, site, by_site.estimates[row, place], by_site.precisions[row, place] ** -0.5)
        for number, (peak, place) in enumerate(zip(peaks, places, strict=True), start=1)
        for site, row in found.sites.items()
        if by_site.precisions[row, place]
    ]
    write_table(path_of("peaks"), pd.DataFrame(rows, columns=["peak", "x", "y", "z", "site", "estimate", "sd"]))
    if len(found.sites) < 2:
        return
    write_image(path_of("heterogeneity"), found.heterogeneity)
    write_image(path_of("new_site"), found.new_site_ppm(settings.effect_threshold))
    classes = np.asarray(found.classes(*rule).dataobj)
    shown = np.isin(classes, [VoxelClass.ACTIVATED, VoxelClass.DEACTIVATED])
    lowest = found.posterior.tails(settings.effect_threshold)[0]
    checks = []
    for site in found.sites:
        mean, sd = found.site_effect(site)
        write_image(path_of("site_mean", site=labels[site]), mean)
        write_image(path_of("site_sd", site=labels[site]), sd)
        rest = found.without_site(site)
        lowest = np.minimum(lowest, rest.posterior.tails(settings.effect_threshold)[0])
        kept = np.mean(np.asarray(rest.classes(*rule).dataobj)[shown] == classes[shown]) if shown.any() else np.nan
        checks.append((site, 100 * kept, np.corrcoef(rest.posterior.mean, found.posterior.mean)[0, 1]))
    columns = ["without_site", "findings_kept_percent", "correlation"]
    write_table(path_of("site_check"), pd.DataFrame(checks, columns=columns))
    write_image(path_of("without_any_site"), grid.image(lowest))
