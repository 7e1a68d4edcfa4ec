"""Rows of brain slices, with the left of the brain on the left.

Voxels are drawn as they are, without interpolation, so a single slice or an oblique slab looks right too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import nibabel as nib
import numpy as np
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, voxel_sizes

from bidsbayes.reports.canvas import WIDTH_INCHES

N_SLICES = 7
_STRIP_SHARE = 0.9
_TITLE_INCHES = 0.26
_TALLEST_INCHES = 2.2


@dataclass(frozen=True)
class Row:
    """One map. Voxels that are NaN show the anatomy."""

    title: str
    image: Nifti1Image
    colours: Colormap | str
    limits: tuple[float, float]
    ticks: dict[float, str] | None = None


class Slicer:
    """Draws maps that share a mask, over an underlay on a subdivision of its grid."""

    def __init__(self, mask: Nifti1Image, underlay: Nifti1Image) -> None:
        mask = nib.as_closest_canonical(mask)
        self._affine, self._mask = mask.affine, np.asarray(mask.dataobj) > 0
        self._underlay = np.asarray(nib.as_closest_canonical(underlay).dataobj)
        self._zoom = np.array(self._underlay.shape) // self._mask.shape
        voxels = np.argwhere(self._mask)
        self._start, self._stop = voxels.min(axis=0), voxels.max(axis=0) + 1
        extent = self._stop - self._start
        self._axis = int(np.argmin(extent)) if extent[:2].min() < min(3, extent[2]) else 2

    def choose(self, peaks: Sequence[Sequence[float]] = ()) -> list[int]:
        """Slices through the first peaks (in mm), then through the widest gaps between those."""
        first, last = (int(end) for end in np.percentile(np.nonzero(self._mask)[self._axis], [2, 98]).round())
        chosen: list[int] = []
        for peak in peaks:
            index = round(apply_affine(np.linalg.inv(self._affine), peak)[self._axis])
            if len(chosen) < N_SLICES - 2 and all(abs(index - other) > 1 for other in chosen):
                chosen.append(index)
        if not chosen:
            return sorted({round(value) for value in np.linspace(first - 0.5, last + 0.5, N_SLICES + 2)[1:-1]})
        while len(chosen) < min(N_SLICES, last - first + 1):
            edges = sorted({min(first, *chosen) - 1, max(last, *chosen) + 1, *chosen})
            widest = int(np.argmax(np.diff(edges)))
            chosen.append((edges[widest] + edges[widest + 1]) // 2)
        return sorted(chosen)

    def draw(self, rows: Sequence[Row], slices: Sequence[int]) -> Figure:
        """A figure with one strip of slices, and one colour bar, for each row."""
        in_plane = np.delete((self._stop - self._start + 2) * voxel_sizes(self._affine), self._axis)
        width, height = in_plane[0] * len(slices), in_plane[1]
        strip = min(WIDTH_INCHES * _STRIP_SHARE * height / width, _TALLEST_INCHES)
        share = strip * width / height / WIDTH_INCHES
        across = 2 if share < _STRIP_SHARE / 2 - 0.05 else 1
        total = -(-len(rows) // across) * (strip + _TITLE_INCHES) + _TITLE_INCHES
        figure = Figure(figsize=(WIDTH_INCHES, total), facecolor="black")
        anatomy = self._strip(self._underlay, slices, self._zoom, 0)
        extent, small = (0, width, 0, height), {"color": "white", "fontsize": 8}
        for number, row in enumerate(rows):
            left, bottom = number % across / 2 + 0.005, 1 - (number // across + 1) * (strip + _TITLE_INCHES) / total
            axes = figure.add_axes((left, bottom, share, strip / total))
            axes.set_axis_off()
            axes.imshow(anatomy, cmap="gray", vmin=0, vmax=300, extent=extent, interpolation="bilinear")
            values = np.where(self._mask, np.asarray(nib.as_closest_canonical(row.image).dataobj), np.nan)
            overlay = self._strip(values, slices, np.ones(3, int), np.nan)
            low, high = row.limits
            drawn = axes.imshow(overlay, cmap=row.colours, vmin=low, vmax=high, extent=extent, interpolation="nearest")
            title = small | {"fontsize": 10 if across == 1 else 8.5}
            figure.text(left + 0.003, bottom + (strip + 0.04) / total, row.title, title)
            place = (left + share + 0.007, bottom + 0.06 / total, 0.01, (strip - 0.12) / total)
            bar = figure.colorbar(drawn, cax=figure.add_axes(place))
            bar.ax.tick_params(colors="white", labelsize=7.5)
            if row.ticks:
                bar.set_ticks(list(row.ticks), labels=list(row.ticks.values()))
        for number, index in enumerate(slices):
            centre = np.insert(np.delete((self._start + self._stop - 1) / 2, self._axis), self._axis, index)
            label = f"{'xyz'[self._axis]} = {apply_affine(self._affine, centre)[self._axis]:.0f}"
            figure.text(0.005 + share * (number + 0.5) / len(slices), 0.08 / total, label, small, ha="center")
        for edge, side in zip((0.008, share - 0.008), "LR" if self._axis else "PA", strict=True):
            figure.text(edge, 0.08 / total, side, small)
        return figure

    def _strip(self, volume: np.ndarray, slices: Sequence[int], zoom: np.ndarray, blank: float) -> np.ndarray:
        box = volume[tuple(slice(*ends) for ends in zip(self._start * zoom, self._stop * zoom, strict=True))]
        margins = [(step, step) for step in np.delete(zoom, self._axis)]
        offsets = (np.array(slices) - self._start[self._axis]) * zoom[self._axis]
        tiles = [np.pad(box.take(offset, self._axis), margins, constant_values=blank) for offset in offsets]
        return np.concatenate(tiles).T[::-1]
