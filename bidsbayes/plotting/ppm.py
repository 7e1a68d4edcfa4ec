"""One map of where the posterior decides, from a result in memory or from its files."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from nibabel import Nifti1Image

from bidsbayes.anat.template import TEMPLATE_CODE, bundled_map
from bidsbayes.anat.underlay import make_underlay
from bidsbayes.derivatives.outputs import FIT
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.geometry import Domain, MaskedGrid, SurfaceGrid
from bidsbayes.glm import AnyEffect, ContrastMaps, VoxelClass
from bidsbayes.group import RegionalMaps
from bidsbayes.inputs.dense import DenseImage, as_dense, is_dense_file
from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.inputs.images import Image, ImageLike, count_maps, load_image, opened
from bidsbayes.io.geometry import surface_beside
from bidsbayes.io.images import read_map, read_volume
from bidsbayes.io.names import dense_name
from bidsbayes.plotting.cortex import CortexViews
from bidsbayes.plotting.maps import decided_row
from bidsbayes.plotting.slices import N_SLICES, Row, cluster_centres
from bidsbayes.plotting.style import WARM, drawing
from bidsbayes.plotting.views import View, draw_view

_EFFECT_ENDING = "_stat-effect_statmap.nii.gz"


@drawing()
def plot_ppm(
    result: ContrastMaps | RegionalMaps | AnyEffect | ImageLike,
    threshold: float | None = None,
    probability: float | None = None,
    *,
    view: View | None = None,
    cuts: Sequence[float] | None = None,
    negligible: bool = True,
    underlay: ImageLike | None = None,
    title: str | None = None,
) -> Figure:
    """A posterior probability map as slices, a glass brain or views of the cortex. The brain's left is on the left.

    Parameters
    ----------
    result : ContrastMaps, RegionalMaps, AnyEffect, Nifti1Image or path
        A subject's or a group's contrast, or the path of its saved ``stat-effect`` map, shows its effect where it is
        activated (orange) or deactivated (blue), and where it is negligible (hatched). A regional result, an F
        contrast or a saved ``stat-ppm`` map shows the probability where that passes.
    threshold : float, optional
        The size of effect that matters, in the data's units (default: zero). An F contrast has none, and a saved map
        has its own.
    probability : float, optional
        How sure a voxel must be (default: 0.95). A saved ``stat-effect`` map has its own.
    view : {"axial", "coronal", "sagittal", "ortho", "glass"}, optional
        Slices in one plane; three planes through a point; or the strongest value along each line of sight. The
        default is axial slices, or the plane of a thin slab.
    cuts : sequence of float, optional
        The slices' positions in mm, or the point of ``"ortho"``. By default they pass through the largest clusters.
    negligible : bool
        Whether slices show the negligible voxels. A glass brain never does, since they would hide each other.
    underlay : Nifti1Image or path, optional
        Anatomy in the same space, on any grid. The default is the ICBM152 template if the map's header says that it
        is in MNI space, and otherwise plain grey.
    title : str, optional
        Replaces the line that says what is shown.

    Returns
    -------
    Figure

    Examples
    --------
    >>> plot_ppm(fit.contrast("face - house"), threshold=0.1, view="coronal", cuts=[-70, -50]).savefig("faces.pdf")
    """
    is_saved_effect = isinstance(result, str | PathLike) and str(result).endswith(
        (_EFFECT_ENDING, dense_name(_EFFECT_ENDING))
    )
    if is_saved_effect and probability is not None:
        raise UsageError("A saved effect map has its own probability. Leave it out, or change it with bidsbayes-ppm.")
    probability = 0.95 if probability is None else probability
    if not 0.5 < probability < 1:
        raise UsageError(f"The probability must be between 0.5 and 1, such as 0.95, not {probability}.")
    if threshold is not None and not isinstance(result, ContrastMaps | RegionalMaps):
        raise UsageError("An F contrast has no threshold, and a saved map has its own. Leave the threshold out.")
    threshold = threshold or 0.0

    if on_surface := _on_surface(result, threshold, probability, negligible):
        if view or cuts is not None or underlay is not None:
            raise UsageError("A map on a surface has fixed views. Leave out view, cuts and underlay.")
        surface, row = on_surface
        return CortexViews(surface).for_paper(row if title is None else replace(row, title=title))
    if isinstance(result, ContrastMaps):
        grid = result.grid
        anatomy = _anatomy(underlay, grid.mask_image())
        row = _effect_row(result, threshold, probability, negligible)
        peaks = strongest_centres(grid, np.nan_to_num(grid.nearest(row.image)))
    elif is_saved_effect:
        path = Path(str(result))
        row = saved_effect_row(path, negligible=negligible)
        fitted = read_volume(_beside(path, "classes"))
        grid = MaskedGrid.from_image(fitted, fitted)
        anatomy = _anatomy(underlay, fitted)
        peaks = strongest_centres(grid, np.nan_to_num(grid.nearest(row.image)))
    else:
        ppm, event = _probabilities(result, threshold)
        anatomy = _anatomy(underlay, ppm)
        grid = result.grid if isinstance(result, RegionalMaps | AnyEffect) else _brain_of(ppm, anatomy)
        row = _probability_row(grid, ppm, event, probability)
        peaks = cluster_centres(grid, grid.nearest(ppm) > probability)

    mask = grid.mask_image()
    background = grid.image(np.full(grid.size, 128)) if anatomy is None else make_underlay(anatomy, grid)
    return draw_view(
        row if title is None else replace(row, title=title), mask, background, view, peaks=peaks, cuts=cuts
    )


def _effect_row(maps: ContrastMaps, threshold: float, probability: float, negligible: bool) -> Row:
    classes = maps.classes(threshold, probability).get_fdata()
    if not negligible:
        classes[classes == VoxelClass.NEGLIGIBLE] = VoxelClass.UNDECIDED
    return decided_row(maps.mean, classes, threshold, probability)


def _probability_row(grid: Domain, ppm: Image, event: str, probability: float) -> Row:
    values = grid.nearest(ppm)
    shown = grid.image(np.where(values > probability, values, np.nan))
    heading = f"Posterior probability{event}, where it is above {probability:g}"
    return Row(heading, shown, WARM, (probability, 1), quantity="Probability")


def _on_surface(result: Any, threshold: float, probability: float, negligible: bool) -> tuple[SurfaceGrid, Row] | None:
    """A result's surface and what to draw on it, unless it is a volume's."""
    if isinstance(result, str | PathLike) and is_dense_file(result):
        path = Path(result)
        grid = surface_beside(path)
        if path.name.endswith(dense_name(_EFFECT_ENDING)):
            return grid, saved_effect_row(path, negligible=negligible)
    elif isinstance(getattr(result, "grid", None), SurfaceGrid):
        grid = result.grid.as_cifti()
        if isinstance(result, ContrastMaps):
            return grid, _effect_row(replace(result, grid=grid), threshold, probability, negligible)
    elif (dense := as_dense(result)) is not None:
        grid = SurfaceGrid.from_layout(dense.layout, dense.meshes).as_cifti()
    else:
        return None
    ppm, event = _probabilities(result, threshold)
    return grid, _probability_row(grid, as_dense(ppm), event, probability)


def saved_effect_row(effect: Path, unit: str | None = None, *, negligible: bool = True) -> Row:
    """A saved effect map, by the classes and the summary that are beside it. Only a subject's says its unit."""
    image = read_map(effect)
    if not all(_beside(effect, key).is_file() for key in ("summary", "classes")):
        raise InputError(f"{effect} has no classes and summary beside it. Give an effect map that bidsbayes saved.")
    summary = MapSummary.read(_beside(effect, "summary"))
    classes = read_map(_beside(effect, "classes")).get_fdata()
    if not negligible:
        classes[classes == VoxelClass.NEGLIGIBLE] = VoxelClass.UNDECIDED
    if unit is None:
        unit = "%" if "PercentOf" in summary.content() else ""
    return decided_row(image, classes, summary.applied_threshold, summary.Probability, unit)


def _beside(effect: Path, key: str) -> Path:
    name = effect.name.rpartition("_stat-effect")[0] + FIT[key].ending.partition("{contrast}")[2]
    return effect.with_name(dense_name(name) if is_dense_file(effect) else name)


def strongest_centres(grid: Domain, values: np.ndarray) -> list[list[float]]:
    """A point in mm in each of the largest clusters of ``(N,)`` thresholded values, the positive ones first.

    It is the cluster's place that is nearest to the centre of its strongest tenth.
    """
    points = []
    for signed in (values, -values):
        clusters = grid.clusters(signed > 0)
        for number in np.argsort(-np.bincount(clusters)[1:], kind="stable")[: N_SLICES // 2] + 1:
            own = np.flatnonzero(clusters == number)
            positions = grid.positions[own[signed[own] >= np.percentile(signed[own], 90)]]
            points.append(positions[np.linalg.norm(positions - positions.mean(axis=0), axis=1).argmin()].tolist())
    return points


def _probabilities(result: RegionalMaps | AnyEffect | ImageLike, threshold: float) -> tuple[Image, str]:
    """A map of probabilities, and the words that say of what."""
    if isinstance(result, RegionalMaps):
        return result.ppm(threshold), f" that the effect exceeds {threshold:g}"
    if isinstance(result, AnyEffect):
        return result.ppm, " that any of the effects is present"
    with opened(result, "What is not a contrast or a regional result", dense=True) as image:
        values = np.nan_to_num(np.asarray(image.dataobj, np.float32))
        if count_maps(image) != 1 or values.min() < 0 or values.max() > 1:
            raise InputError("A saved PPM must be one volume of probabilities. Give the map that is named 'stat-ppm'.")
    if isinstance(image, DenseImage):
        return image.with_values(values), ""
    return MaskedGrid.from_image(image).placed(values.reshape(image.shape[:3])), ""


def _anatomy(underlay: ImageLike | None, like: Nifti1Image) -> Nifti1Image | None:
    if underlay is not None:
        return load_image(underlay, "The underlay")
    return bundled_map("t1") if MaskedGrid.from_image(like).space_code == TEMPLATE_CODE else None


def _brain_of(ppm: Nifti1Image, anatomy: Nifti1Image | None) -> Domain:
    """A saved PPM may be zero inside its mask too, so the anatomy says where the brain is."""
    grid = MaskedGrid.from_image(ppm)
    if anatomy is None:
        return grid
    inside = (grid.nearest(anatomy) > 0) | (grid.nearest(ppm) > 0)
    return grid.restricted(inside) if inside.any() else grid
