"""Rows of brain slices, with the left of the brain on the left.

Voxels are drawn as they are, without interpolation, so a single slice or an oblique slab looks right too.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, voxel_sizes
from scipy.ndimage import uniform_filter

from bidsbayes.geometry import Domain
from bidsbayes.inputs.images import Image
from bidsbayes.plotting.style import NEGLIGIBLE, WIDTH_INCHES, drawing, hatched

N_SLICES = 7
_STRIP_SHARE = 0.9
_MARGIN_INCHES = 0.05
_BAR_INCHES = 0.1
_TITLE_INCHES = 0.26


@dataclass(frozen=True)
class Row:
    """One map. Voxels that are NaN show the anatomy, tinted where they are ``negligible``."""

    title: str
    image: Image
    colours: Colormap | str
    limits: tuple[float, float]
    ticks: dict[float, str] | None = None
    negligible: Nifti1Image | None = None
    quantity: str = ""


class Strips(ABC):
    """Draws maps that share a domain, each as a strip of views."""

    _tallest_inches = 3.0

    @abstractmethod
    def choose(self, peaks: Sequence[Sequence[float]] = ()) -> list[int]:
        """The slices that show these points (in mm), if there is a choice."""

    def through_peak(self, image: Image, least: float, *, smoothed: bool = False) -> list[int]:
        """The slices that show a map's highest value, if that is above ``least``."""
        return self.choose()

    @abstractmethod
    def _anatomy(self, slices: Sequence[int]) -> tuple[np.ndarray, float]:
        """A strip's greys, and its width over its height."""

    @abstractmethod
    def _pixels(self, image: Image, slices: Sequence[int]) -> np.ndarray:
        """A map's value at each pixel of a strip, or NaN."""

    @abstractmethod
    def _label(self, axes: Axes, slices: Sequence[int], width: float) -> None:
        """Say what the views are, below the last strip."""

    @drawing()
    def draw(self, rows: Sequence[Row], slices: Sequence[int]) -> Figure:
        """A figure with one strip of slices, and one colour bar, for each row."""
        anatomy, aspect = self._anatomy(slices)
        height = min(WIDTH_INCHES * _STRIP_SHARE / aspect, self._tallest_inches)
        width = height * aspect
        n_columns = 2 if width / WIDTH_INCHES < _STRIP_SHARE / 2 - 0.05 else 1
        total_height = ceil(len(rows) / n_columns) * (height + _TITLE_INCHES) + _TITLE_INCHES

        # Everything is placed in inches on one panel, since making panels and their ticks costs more than the slices.
        figure = Figure(figsize=(WIDTH_INCHES, total_height), facecolor="black")
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH_INCHES), ylim=(0, total_height))
        axes.set_axis_off()
        for number, row in enumerate(rows):
            line, column = divmod(number, n_columns)
            left = _MARGIN_INCHES + column * WIDTH_INCHES / 2
            bottom = total_height - (line + 1) * (height + _TITLE_INCHES)
            place: dict[str, Any] = {"extent": (left, left + width, bottom, bottom + height), "aspect": "auto"}
            axes.imshow(self._coloured(row, anatomy, slices), interpolation="nearest", label=row.title, **place)
            size = 10 if n_columns == 1 else 8.5
            axes.text(left + 0.03, bottom + height + 0.04, row.title, color="white", fontsize=size)
            _colour_bar(axes, row, left + width + 0.07, bottom + 0.06, height - 0.12)
        self._label(axes, slices, width)
        return figure

    def _coloured(self, row: Row, anatomy: np.ndarray, slices: Sequence[int]) -> np.ndarray:
        """A row's strip as RGBA bytes. One such image is drawn several times faster than layers of numbers."""
        pixels = np.dstack([anatomy, anatomy, anatomy, np.full_like(anatomy, 255)])
        if row.negligible is not None:
            tinted = self._pixels(row.negligible, slices) > 0
            pixels[tinted] += hatched(tinted)[tinted, None] * (255 * np.array(to_rgba(NEGLIGIBLE)) - pixels[tinted])
        values = self._pixels(row.image, slices)
        shown = ~np.isnan(values)
        pixels[shown] = colormaps.get_cmap(row.colours)(Normalize(*row.limits)(values[shown]), bytes=True)
        return pixels.astype(np.uint8)


class Slicer(Strips):
    """Draws maps that share a mask, over an underlay on a subdivision of its grid."""

    _tallest_inches = 2.2

    def __init__(self, mask: Nifti1Image, underlay: Nifti1Image, axis: int | None = None) -> None:
        mask = nib.as_closest_canonical(mask)
        self._affine = mask.affine
        self._mask = np.asarray(mask.dataobj) > 0
        self._underlay = np.asarray(nib.as_closest_canonical(underlay).dataobj)
        self._zoom = np.array(self._underlay.shape) // self._mask.shape
        voxels = np.argwhere(self._mask)
        self._start = voxels.min(axis=0)
        self._stop = voxels.max(axis=0) + 1
        extent = self._stop - self._start
        thinnest = int(np.argmin(extent)) if extent[:2].min() < min(3, extent[2]) else 2
        self.axis = thinnest if axis is None else axis

    def choose(self, peaks: Sequence[Sequence[float]] = ()) -> list[int]:
        """Slices through the first peaks (in mm), then through the widest gaps between those."""
        first, last = (int(end) for end in np.percentile(np.nonzero(self._mask)[self.axis], [2, 98]).round())
        chosen: list[int] = []
        for peak in peaks:
            index = round(apply_affine(np.linalg.inv(self._affine), peak)[self.axis])
            if len(chosen) < N_SLICES - 2 and all(abs(index - other) > 1 for other in chosen):
                chosen.append(index)
        if not chosen:
            return sorted({round(value) for value in np.linspace(first - 0.5, last + 0.5, N_SLICES + 2)[1:-1]})
        while len(chosen) < min(N_SLICES, last - first + 1):
            edges = sorted({min(first, *chosen) - 1, max(last, *chosen) + 1, *chosen})
            widest = int(np.argmax(np.diff(edges)))
            chosen.append((edges[widest] + edges[widest + 1]) // 2)
        return sorted(chosen)

    def through_peak(self, image: Image, least: float, *, smoothed: bool = False) -> list[int]:
        values = image.get_fdata()
        highest = (uniform_filter(values) if smoothed else values).argmax()
        peak = apply_affine(image.affine, np.unravel_index(highest, values.shape))
        return self.choose([peak] if values.max() > least else [])

    def _anatomy(self, slices: Sequence[int]) -> tuple[np.ndarray, float]:
        across_mm, up_mm = np.delete((self._stop - self._start + 2) * voxel_sizes(self._affine), self.axis)
        greys = self._strip(self._underlay, slices, self._zoom, 0) * np.float32(255 / 300)
        return greys, across_mm * len(slices) / up_mm

    def _pixels(self, image: Image, slices: Sequence[int]) -> np.ndarray:
        values = np.where(self._mask, np.asarray(nib.as_closest_canonical(image).dataobj), np.nan)
        across, up = np.delete(self._zoom, self.axis)
        return self._strip(values, slices, np.ones(3, int), np.nan).repeat(up, axis=0).repeat(across, axis=1)

    def _label(self, axes: Axes, slices: Sequence[int], width: float) -> None:
        """Each slice's coordinate, and which side is which."""
        small = {"color": "white", "fontsize": 8}
        centre = (self._start + self._stop - 1) / 2
        for number, index in enumerate(slices):
            centre[self.axis] = index
            label = f"{'xyz'[self.axis]} = {apply_affine(self._affine, centre)[self.axis]:z.0f}"
            axes.text(_MARGIN_INCHES + width * (number + 0.5) / len(slices), 0.08, label, small, ha="center")
        for edge, side in zip((0.08, width - 0.08), "LR" if self.axis else "PA", strict=True):
            axes.text(edge, 0.08, side, small)

    def _strip(self, volume: np.ndarray, slices: Sequence[int], zoom: np.ndarray, blank: float) -> np.ndarray:
        box = volume[tuple(slice(*ends) for ends in zip(self._start * zoom, self._stop * zoom, strict=True))]
        margins = [(step, step) for step in np.delete(zoom, self.axis)]
        offsets = (np.array(slices) - self._start[self.axis]) * zoom[self.axis]
        tiles = [np.pad(box.take(offset, self.axis), margins, constant_values=blank) for offset in offsets]
        return np.concatenate(tiles).T[::-1]


def _colour_bar(axes: Axes, row: Row, left: float, bottom: float, height: float) -> None:
    low, high = row.limits
    right = left + _BAR_INCHES
    ramp = np.linspace(1, 0, 256)[:, None]
    axes.imshow(
        ramp, row.colours, extent=(left, right, bottom, bottom + height), aspect="auto", interpolation="nearest"
    )
    ticks = row.ticks
    if ticks is None:
        round_values = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = {value: f"{value:z.4g}".replace("-", "\N{MINUS SIGN}") for value in round_values}
    for value, label in ticks.items():
        share = (value - low) / ((high - low) or 1)
        if -1e-6 < share < 1 + 1e-6:
            level = bottom + share * height
            axes.add_artist(Line2D([right, right + 0.04], [level, level], color="white", lw=0.8))
            axes.text(right + 0.08, level, label, color="white", fontsize=7.5, va="center_baseline")


def cluster_centres(domain: Domain, selected: np.ndarray) -> list[list[float]]:
    """The centres in mm of the largest clusters of ``(N,)`` selected places, largest first."""
    clusters = domain.clusters(selected)
    largest = np.argsort(-np.bincount(clusters)[1:], kind="stable")[:N_SLICES] + 1
    return [domain.positions[clusters == number].mean(axis=0).tolist() for number in largest]
