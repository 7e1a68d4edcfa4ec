"""One map of where the posterior decides, from a result in memory or from its files."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from nibabel import Nifti1Image

from bidsbayes.anat.template import TEMPLATE_CODE, bundled_map
from bidsbayes.anat.underlay import make_underlay
from bidsbayes.geometry import Domain, MaskedGrid
from bidsbayes.glm import AnyEffect, ContrastMaps, VoxelClass
from bidsbayes.group import RegionalMaps
from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.inputs.images import ImageLike, load_image, opened
from bidsbayes.plotting.maps import decided_row
from bidsbayes.plotting.slices import Row, Slicer, cluster_centres
from bidsbayes.plotting.style import drawing


@drawing()
def plot_ppm(
    result: ContrastMaps | RegionalMaps | AnyEffect | ImageLike,
    threshold: float | None = None,
    probability: float = 0.95,
    *,
    underlay: ImageLike | None = None,
    title: str | None = None,
) -> Figure:
    """Slices through the largest clusters of a posterior probability map, with the left of the brain on the left.

    Parameters
    ----------
    result : ContrastMaps, RegionalMaps, AnyEffect, Nifti1Image or path
        A subject's or a group's contrast shows its effect where it is activated or deactivated. A regional result, an
        F contrast or a saved ``stat-ppm`` map shows the probability where that passes.
    threshold : float, optional
        The size of effect that matters, in the data's units (default: zero). An F contrast has none, and a saved map
        has its own.
    probability : float
        How sure a voxel must be.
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
    >>> plot_ppm(fit.contrast("face - house"), threshold=0.1).savefig("faces.pdf")
    """
    if not 0.5 < probability < 1:
        raise UsageError(f"The probability must be between 0.5 and 1, such as 0.95, not {probability}.")
    if threshold is not None and not isinstance(result, ContrastMaps | RegionalMaps):
        raise UsageError("An F contrast has no threshold, and a saved map has its own. Leave the threshold out.")
    threshold = threshold or 0.0

    if isinstance(result, ContrastMaps):
        grid = result.grid
        anatomy = _anatomy(underlay, grid.mask_image())
        classes = result.classes(threshold, probability).get_fdata()
        decided = np.isin(classes, [VoxelClass.ACTIVATED, VoxelClass.DEACTIVATED])
        row = decided_row(result.mean, decided, threshold, probability)
        peaks = result.clusters(threshold, probability)[["x", "y", "z"]].to_numpy().tolist()
    else:
        ppm, event = _probabilities(result, threshold)
        anatomy = _anatomy(underlay, ppm)
        grid = result.grid if isinstance(result, RegionalMaps | AnyEffect) else _brain_of(ppm, anatomy)
        values = grid.nearest(ppm)
        passed = values > probability
        shown = grid.image(np.where(passed, values, np.nan))
        row = Row(f"Posterior probability{event}, where it is above {probability:g}", shown, "autumn", (probability, 1))
        peaks = cluster_centres(grid, passed)

    mask = grid.mask_image()
    background = grid.image(np.full(grid.size, 128)) if anatomy is None else make_underlay(anatomy, grid)
    slicer = Slicer(mask, background)
    return slicer.draw([row if title is None else replace(row, title=title)], slicer.choose(peaks))


def _probabilities(result: RegionalMaps | AnyEffect | ImageLike, threshold: float) -> tuple[Nifti1Image, str]:
    """A map of probabilities, and the words that say of what."""
    if isinstance(result, RegionalMaps):
        return result.ppm(threshold), f" that the effect exceeds {threshold:g}"
    if isinstance(result, AnyEffect):
        return result.ppm, " that any of the effects is present"
    with opened(result, "What is not a contrast or a regional result") as image:
        values = np.nan_to_num(np.asarray(image.dataobj, np.float32))
        if np.prod(image.shape[3:]) != 1 or values.min() < 0 or values.max() > 1:
            raise InputError("A saved PPM must be one volume of probabilities. Give the map that is named 'stat-ppm'.")
    return MaskedGrid.of(image).placed(values.reshape(image.shape[:3])), ""


def _anatomy(underlay: ImageLike | None, like: Nifti1Image) -> Nifti1Image | None:
    if underlay is not None:
        return load_image(underlay, "The underlay")
    return bundled_map("t1") if MaskedGrid.of(like).space_code == TEMPLATE_CODE else None


def _brain_of(ppm: Nifti1Image, anatomy: Nifti1Image | None) -> Domain:
    """A saved PPM may be zero inside its mask too, so the anatomy says where the brain is."""
    grid = MaskedGrid.of(ppm)
    if anatomy is None:
        return grid
    inside = (grid.nearest(anatomy) > 0) | (grid.nearest(ppm) > 0)
    return grid.restricted(inside) if inside.any() else grid
