"""The figures that check a segmentation, a registration and a run's motion."""

from collections.abc import Mapping

import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, voxel_sizes

from bidsbayes.anat.volume import Volume
from bidsbayes.inputs.confounds import MOTION
from bidsbayes.plotting.style import WIDTH_INCHES, despine, drawing

# The axis of each slice, and how far along the brain it is.
_CUTS = ((2, 0.3), (2, 0.55), (2, 0.78), (1, 0.42), (0, 0.56))
_MARGIN_MM = 6


@drawing()
def plot_outlines(
    image: Nifti1Image, brain: Nifti1Image, outlines: Mapping[str, Nifti1Image], *, is_gain: bool = False
) -> Figure:
    """Slices through the box that holds ``brain``, so that no face is shown, with each outline's 0.5 contour.

    The keys of ``outlines`` are their colours. A gain, such as a bias field, is drawn in colours about one.
    """
    image = nib.as_closest_canonical(image)
    volume = Volume.from_image(image).values[..., 0]
    sizes = voxel_sizes(image.affine)
    mask = np.asarray(nib.as_closest_canonical(brain).dataobj) > 0
    box = _box_round(mask, sizes)
    values = volume[box]
    inside = volume[mask][::7]
    if is_gain:
        reach = np.abs(inside - 1).max()
        colours = "RdBu_r"
        low = 1 - reach
        high = 1 + reach
    else:
        colours = "gray"
        low = 0
        high = 1.25 * np.percentile(inside, 99)
    contours = {colour: Volume.from_image(outline) for colour, outline in outlines.items()}
    spans = np.array([np.delete(values.shape * sizes, axis) for axis, _ in _CUTS])

    figure = Figure(figsize=(WIDTH_INCHES, WIDTH_INCHES * spans[:, 1].max() / spans[:, 0].sum()), facecolor="black")
    layout = {"left": 0, "right": 0.92 if is_gain else 1, "bottom": 0, "top": 1, "wspace": 0}
    panels = figure.subplots(1, len(_CUTS), width_ratios=spans[:, 0].tolist(), gridspec_kw=layout)
    for axes, (axis, share) in zip(panels, _CUTS, strict=True):
        index = int(share * values.shape[axis])
        across, up = np.delete(sizes, axis)
        plane = values.take(index, axis)
        drawn = axes.imshow(plane.T, colours, vmin=low, vmax=high, origin="lower", aspect=up / across)
        voxels = np.insert(np.argwhere(np.ones(plane.shape)), axis, index, axis=1) + [part.start for part in box]
        if min(plane.shape) > 1:
            for colour, contour in contours.items():
                levels = contour.at(apply_affine(image.affine, voxels)).reshape(plane.shape)
                axes.contour(levels.T, [0.5], colors=colour, linewidths=0.6)
        axes.set_axis_off()
    figure.text(0.004, 0.03, "L", color="white")
    if is_gain:
        figure.colorbar(drawn, cax=figure.add_axes((0.935, 0.1, 0.01, 0.8))).ax.tick_params(colors="white")
    return figure


def _box_round(mask: np.ndarray, sizes: np.ndarray) -> tuple[slice, ...]:
    box = []
    for axis, size in enumerate(sizes):
        first, last = np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))[[0, -1]]
        margin = int(_MARGIN_MM / size)
        box.append(slice(max(first - margin, 0), last + 1 + margin))
    return tuple(box)


@drawing()
def plot_motion(confounds: pd.DataFrame) -> Figure:
    """Translations, rotations and framewise displacement, scan by scan, from columns that have fMRIPrep's names."""
    curves = {
        "Translation (mm)": confounds[list(MOTION[:3])],
        "Rotation (degrees)": np.degrees(confounds[list(MOTION[3:])]),
        "Displacement (mm)": confounds[["framewise_displacement"]],
    }
    figure = Figure(figsize=(WIDTH_INCHES, 2))
    panels = figure.subplots(1, 3, gridspec_kw={"left": 0.06, "right": 0.99, "bottom": 0.2, "top": 0.86, "wspace": 0.2})
    for axes, (title, values) in zip(panels, curves.items(), strict=True):
        axes.plot(np.arange(1, len(values) + 1), values, lw=1)
        axes.set(title=title, xlabel="Scan")
        despine(axes)
    panels[0].legend(list("xyz"), ncols=3, frameon=False, fontsize=8)
    return figure
