"""One map as a figure for a paper: slices in any plane, or a glass brain. It is drawn on white."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal, get_args

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, voxel_sizes
from scipy.ndimage import gaussian_filter

from bidsbayes.inputs.errors import UsageError, suggest
from bidsbayes.plotting.slices import Row, Slicer
from bidsbayes.plotting.style import NEGLIGIBLE, drawing, hatched

View = Literal["axial", "coronal", "sagittal", "ortho", "glass"]
MAX_CUTS = 60
_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}
# Two columns of a journal's page.
_WIDTH_INCHES = 7.2
_TALLEST_INCHES = 2.0
_PANELS_ACROSS = 7
# Along a voxel's side.
_HATCH_PIXELS = 3


@dataclass(frozen=True)
class _Panel:
    """Arrays are (across, up), and ``size`` is in mm. ``axis`` is the one that is looked along."""

    axis: int
    label: str
    size: np.ndarray
    anatomy: np.ndarray
    values: np.ndarray
    negligible: np.ndarray | None = None


@drawing()
def draw_view(
    row: Row,
    mask: Nifti1Image,
    underlay: Nifti1Image,
    view: View | None = None,
    *,
    peaks: Sequence[Sequence[float]] = (),
    cuts: Sequence[float] | None = None,
) -> Figure:
    """A map over an underlay on a subdivision of its grid, cut at ``cuts`` or else through the ``peaks``, in mm."""
    if view is not None and view not in get_args(View):
        raise UsageError(f"There is no view '{view}'. {suggest(str(view), get_args(View))}")
    brain = _Brain(row, mask, underlay)
    if view == "glass":
        if cuts is not None:
            raise UsageError("A glass brain has no cuts. Leave them out.")
        return _lay_out([brain.projection(axis) for axis in range(3)], row, is_glass=True)
    if view == "ortho":
        if cuts is not None and np.shape(cuts) != (3,):
            raise UsageError("The view 'ortho' takes one point as its cuts: x, y and z in mm.")
        point = cuts if cuts is not None else peaks[0] if len(peaks) else brain.centre
        return _lay_out([brain.cut(axis, brain.index(point, axis)) for axis in range(3)], row)
    slicer = Slicer(mask, underlay, _AXES[view] if view else None)
    axis = slicer.axis
    if cuts is None:
        indices = slicer.choose(peaks)
    elif np.ndim(cuts) != 1 or not 1 <= len(cuts) <= MAX_CUTS:
        raise UsageError(f"Give the cuts as a list of 1 to {MAX_CUTS} positions in mm.")
    else:
        indices = [brain.index(np.where(np.arange(3) == axis, cut, brain.centre), axis) for cut in cuts]
    return _lay_out([brain.cut(axis, index) for index in indices], row)


class _Brain:
    """A map and its underlay, with their axes towards the right, the front and the top."""

    def __init__(self, row: Row, mask: Nifti1Image, underlay: Nifti1Image) -> None:
        def canonical(image: Nifti1Image) -> np.ndarray:
            return np.asarray(nib.as_closest_canonical(image).dataobj)

        inside = canonical(mask) > 0
        voxels = np.argwhere(inside)
        self._start = voxels.min(axis=0)
        self._stop = voxels.max(axis=0) + 1
        self._affine = nib.as_closest_canonical(mask).affine
        self.centre = apply_affine(self._affine, (self._start + self._stop - 1) / 2)
        self._zoom = np.array(canonical(underlay).shape) // inside.shape
        self._size = (self._stop - self._start) * voxel_sizes(self._affine)
        box = tuple(map(slice, self._start, self._stop, strict=True))
        fine_box = tuple(map(slice, self._start * self._zoom, self._stop * self._zoom, strict=True))
        self._anatomy = canonical(underlay)[fine_box].astype(np.float32)
        self._fitted = np.kron(inside[box], np.ones(self._zoom, bool))
        self._values = np.where(inside, canonical(row.image), np.nan)[box]
        self._negligible = None if row.negligible is None else canonical(row.negligible)[box] > 0

    def index(self, point: Any, axis: int) -> int:
        """The slice that holds a point in mm."""
        index = np.rint(apply_affine(np.linalg.inv(self._affine), point)[axis])
        if not self._start[axis] <= index < self._stop[axis]:
            low, high = (self._position(axis, end) for end in (self._start[axis], self._stop[axis] - 1))
            raise UsageError(f"The map has no slice at {'xyz'[axis]} = {point[axis]:g}. Cut from {low} to {high} mm.")
        return int(index)

    def _position(self, axis: int, index: int) -> str:
        voxel = np.where(np.arange(3) == axis, index, (self._start + self._stop - 1) / 2)
        return f"{apply_affine(self._affine, voxel)[axis]:z.0f}".replace("-", "\N{MINUS SIGN}")

    def cut(self, axis: int, index: int) -> _Panel:
        """One slice."""
        offset = index - self._start[axis]
        anatomy, fitted = (fine.take(offset * self._zoom[axis], axis) for fine in (self._anatomy, self._fitted))
        return _Panel(
            axis,
            f"{'xyz'[axis]} = {self._position(axis, index)}",
            np.delete(self._size, axis),
            np.where(fitted | (anatomy > 0), anatomy, np.nan),
            self._values.take(offset, axis),
            None if self._negligible is None else self._negligible.take(offset, axis),
        )

    def projection(self, axis: int) -> _Panel:
        """The value that is furthest from zero along each line of sight, and the brain's thickness there."""
        strongest = np.nan_to_num(np.abs(self._values), nan=-1).argmax(axis, keepdims=True)
        values = np.take_along_axis(self._values, strongest, axis).squeeze(axis)
        thickness = np.where(self._fitted, np.maximum(self._anatomy, 1), 0).sum(axis)
        return _Panel(axis, "", np.delete(self._size, axis), thickness, values)


def _lay_out(panels: Sequence[_Panel], row: Row, *, is_glass: bool = False) -> Figure:
    """Panels share one scale, in lines of equal length, between the title and the key. Places are in inches."""
    gap = 0.06 if len(panels) > 3 else 0.25
    caption = 0.2
    key = 0.5
    title = 0.28
    n_across = ceil(len(panels) / ceil(len(panels) / _PANELS_ACROSS))
    across_mm = sum(panel.size[0] for panel in panels[:n_across])
    up_mm = max(panel.size[1] for panel in panels)
    scale = min((_WIDTH_INCHES - gap * (n_across + 1)) / across_mm, _TALLEST_INCHES / up_mm)
    line_height = up_mm * scale + caption
    height = ceil(len(panels) / n_across) * line_height + key + title
    figure = Figure(figsize=(_WIDTH_INCHES, height), facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, _WIDTH_INCHES), ylim=(0, height))
    axes.set_axis_off()
    axes.set_autoscale_on(False)
    axes.text(_WIDTH_INCHES / 2, height - 0.17, row.title, ha="center", fontsize=8.5)
    for number, panel in enumerate(panels):
        line, column = divmod(number, n_across)
        if column == 0:
            left = (_WIDTH_INCHES - across_mm * scale - gap * (n_across - 1)) / 2
        base = height - title - (line + 1) * line_height + caption
        width, tall = panel.size * scale
        bottom = base + (up_mm * scale - tall) / 2
        _draw_panel(axes, panel, row, (left, left + width, bottom, bottom + tall), is_glass)
        axes.text(left + width / 2, base - 0.13, panel.label, ha="center", fontsize=7.5)
        if number == 0 or panel.axis != panels[number - 1].axis:
            sides = "LR" if panel.axis else "PA"
            axes.text(left, base - 0.13, sides[0], fontsize=7.5, color="dimgrey")
            axes.text(left + width, base - 0.13, sides[1], fontsize=7.5, color="dimgrey", ha="right")
        left += width + gap

    bar = figure.add_axes((0.33, 0.36 / height, 0.34, 0.09 / height))
    figure.colorbar(ScalarMappable(Normalize(*row.limits), row.colours), cax=bar, orientation="horizontal")
    bar.tick_params(labelsize=7.5, length=2, pad=1)
    bar.set_xlabel(row.quantity, fontsize=7.5, labelpad=1)
    if any(panel.negligible is not None and panel.negligible.any() for panel in panels):
        swatch = Patch(facecolor=(NEGLIGIBLE, 0.2), hatch="//////", edgecolor=NEGLIGIBLE, label="Negligible")
        figure.legend(
            handles=[swatch], loc="center left", bbox_to_anchor=(0.7, 0.4 / height), frameon=False, fontsize=7.5
        )
    return figure


def _draw_panel(axes: Axes, panel: _Panel, row: Row, extent: tuple[float, ...], is_glass: bool) -> None:
    place: dict[str, Any] = {"extent": extent, "aspect": "auto", "origin": "lower"}
    if is_glass:
        axes.imshow(panel.anatomy.T, "Greys", vmin=0, vmax=4 * panel.anatomy.max(), interpolation="bilinear", **place)
        outline = gaussian_filter(np.pad(panel.anatomy > 0, 2).astype(float), 1)
        across, up = (
            low + (high - low) * (np.arange(size + 4) - 1.5) / size
            for low, high, size in zip(extent[::2], extent[1::2], panel.anatomy.shape, strict=True)
        )
        axes.contour(across, up, outline.T, [0.4 * outline.max()], colors="black", linewidths=0.7, zorder=2)
    else:
        axes.imshow(panel.anatomy.T, "gray", vmin=0, vmax=330, interpolation="bilinear", **place)
    axes.imshow(panel.values.T, row.colours, Normalize(*row.limits), interpolation="none", label=row.title, **place)
    if panel.negligible is not None:
        opacity = hatched(np.kron(panel.negligible.T, np.ones((_HATCH_PIXELS,) * 2))[::-1])[::-1]
        tint = np.dstack([np.broadcast_to(to_rgb(NEGLIGIBLE), (*opacity.shape, 3)), opacity])
        axes.imshow(tint, interpolation="none", label="Negligible", **place)
