"""Figures of a run over time."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from nibabel.spatialimages import SpatialImage
from numpy.typing import ArrayLike

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm.basis import DERIVATIVES
from bidsbayes.glm.design import Design
from bidsbayes.glm.series import count_scans, masked_series
from bidsbayes.glm.time_course import adjusted_and_fitted
from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.inputs.images import ImageLike, load_image, opened
from bidsbayes.plotting.style import GREY, ORANGE, WIDTH_INCHES, despine, drawing, shortened

MAX_PLACES = 12


def plot_time_course(bold: ImageLike, design: Design, places: Mapping[str, ArrayLike | ImageLike]) -> Figure:
    """A run's signal at each place, less drifts and confounds, with the response that least squares fits to it.

    Parameters
    ----------
    bold : Nifti1Image or path
        One run.
    design : Design
        From ``make_design``. Its effects and their derivatives make the response.
    places : dict
        By name, a point in mm or a mask whose voxels are averaged. There may be up to 12.

    Returns
    -------
    Figure
        In percent signal change. Scans that the design censors are left out.

    Examples
    --------
    >>> plot_time_course("bold.nii.gz", design, {"Right fusiform": (40, -52, -19)}).savefig("course.pdf")
    """
    if not isinstance(design, Design):
        raise TypeError(f"Give the design from make_design, not {type(design).__name__}.")
    if not (isinstance(places, Mapping) and 1 <= len(places) <= MAX_PLACES):
        raise UsageError(f"Give 1 to {MAX_PLACES} places by name, such as {{'V1': (0, -85, 0)}}.")
    matrix = design.matrix
    with opened(bold, "The BOLD data") as image:
        if count_scans(image) != len(matrix):
            raise InputError(f"The run has {image.shape[3]} scans, but the design has {len(matrix)} rows.")
        grid = MaskedGrid.from_image(image)
        masks = np.array([_voxels_of(name, place, grid) for name, place in places.items()])
        used = masks.any(axis=0)
        series = masked_series(image, grid.volume(used))
    means = np.column_stack([series[:, mask[used]].mean(axis=1) for mask in masks])
    for name, mean in zip(places, means.T, strict=True):
        if not np.nansum(mean) > 0:
            raise InputError(f"The run has no signal at '{name}'. Choose a place in the brain.")
    of_interest = [*design.effects, *(f"{effect}_{kind}" for effect in design.effects for kind in DERIVATIVES)]
    spikes = matrix.loc[:, (matrix != 0).sum() == 1].drop(columns=of_interest, errors="ignore")
    censored = np.flatnonzero((spikes != 0).any(axis=1)).tolist()
    return plot_responses(list(places), *adjusted_and_fitted(means, matrix, of_interest, censored))


def _voxels_of(name: str, place: ArrayLike | ImageLike, grid: MaskedGrid) -> np.ndarray:
    if isinstance(place, SpatialImage) or np.ndim(place) == 0:  # type: ignore[arg-type]
        inside = grid.nearest(load_image(place, f"The mask of '{name}'")) > 0  # type: ignore[arg-type]
    else:
        point = np.asarray(place, float)
        if point.shape != (3,):
            raise UsageError(f"The place '{name}' must be a mask, or x, y and z in mm.")
        voxel = np.rint(np.linalg.solve(grid.affine, [*point, 1])[:3])
        inside = (np.argwhere(grid.mask) == voxel).all(axis=1)
    if not inside.any():
        raise InputError(f"The place '{name}' is outside the run. Check that it is in the data's space.")
    return inside


@drawing()
def plot_responses(names: Sequence[str], adjusted: np.ndarray, fitted: np.ndarray) -> Figure:
    """One panel for each column of ``(T, K)`` adjusted series and fitted responses, in percent."""
    height = 0.45 + 1.05 * len(names)
    figure = Figure(figsize=(WIDTH_INCHES, height))
    layout = {"left": 0.06, "right": 0.99, "bottom": 0.42 / height, "top": 1 - 0.25 / height, "hspace": 0.35}
    panels = figure.subplots(len(names), squeeze=False, gridspec_kw=layout)[:, 0]
    scans = np.arange(1, len(fitted) + 1)
    for axes, name, observed, response in zip(panels, names, adjusted.T, fitted.T, strict=True):
        axes.plot(scans, observed, color=GREY, lw=0.8, marker=".", ms=3, label="Data, less nuisance")
        axes.plot(scans, response, color=ORANGE, lw=1.5, label="Fitted response")
        axes.text(0, 1.04, shortened(name, 80), transform=axes.transAxes)
        axes.set_xlim(0.5, len(scans) + 0.5)
        axes.locator_params("y", nbins=3)
        if axes is not panels[-1]:
            axes.set_xticks([])
        despine(axes)
    panels[-1].set_xlabel("Scan", labelpad=1)
    figure.supylabel("Signal (%)", x=0.005, fontsize=9)
    figure.legend(handles=list(panels[0].lines), loc="upper right", ncols=2, frameon=False, fontsize=8, borderaxespad=0)
    return figure


@drawing()
def plot_carpet(carpet: pd.DataFrame, displacement: np.ndarray | None, censored: Sequence[int]) -> Figure:
    """Voxels' standardised series, below the head's motion in mm (Power 2017, NeuroImage 154:150).

    ``carpet`` has a row for each voxel, and its index names the groups that they come in.
    """
    figure = Figure(figsize=(WIDTH_INCHES, 3.2))
    limits = (0.5, carpet.shape[1] + 0.5)
    motion = figure.add_axes((0.06, 0.76, 0.93, 0.17), xlim=limits, xticks=[])
    if displacement is None:
        motion.set_yticks([])
    else:
        motion.plot(np.arange(1, len(displacement) + 1), displacement, color="black", lw=0.9)
        motion.set_ylim(0, max(0.5, 1.05 * displacement.max()))
        motion.locator_params("y", nbins=2)
    title = "Motion is not known" if displacement is None else "Framewise displacement (mm)"
    motion.text(0, 1.1, title, transform=motion.transAxes)
    motion.text(1, 1.1, f"Censored scans: {len(censored)}", transform=motion.transAxes, ha="right", color=ORANGE)
    bands = [(scan + 0.5, 1) for scan in censored]
    motion.broken_barh(bands, (0, 1), transform=motion.get_xaxis_transform(), color=ORANGE, alpha=0.6, lw=0.5)
    despine(motion)

    axes = figure.add_axes((0.06, 0.13, 0.93, 0.61), yticks=[])
    extent = (*limits, len(carpet), 0)
    axes.imshow(carpet, "gray", vmin=-2.5, vmax=2.5, aspect="auto", interpolation="nearest", extent=extent)
    axes.set_xlabel("Scan", labelpad=1)
    for name in carpet.index.unique():
        rows = np.flatnonzero(carpet.index == name)
        axes.text(-0.008, rows.mean(), name, transform=axes.get_yaxis_transform(), ha="right", va="center", fontsize=8)
        if rows[0]:
            axes.axhline(rows[0], color="white", lw=1.2)
    return figure
