"""The time series inside a mask, taken from a 4D image without holding the whole image."""

import numpy as np
from nibabel.arrayproxy import ArrayProxy

from bidsbayes.compute.threads import blocks, thread_map
from bidsbayes.inputs.choices import MAX_GRID_VOXELS, MAX_SCANS, MAX_SERIES_VALUES
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import Image, count_maps, map_shape

_VALUES_PER_READ = 2**22
_PLACES_PER_COPY = 256


def count_scans(bold: Image) -> int:
    """Refuse an image that is no time series, or is past the limits."""
    shape = bold.shape
    if len(shape) != 4 and not isinstance(bold, DenseImage):
        raise InputError(f"BOLD data must be a 4D image, but this one has shape {shape}.")
    if count_maps(bold) > MAX_SCANS or np.prod(map_shape(bold), dtype=float) > MAX_GRID_VOXELS:
        raise InputError(
            f"The image's shape, {shape}, is past the limit of {MAX_GRID_VOXELS:,} voxels and {MAX_SCANS:,} scans."
        )
    return count_maps(bold)


def masked_series(bold: Image, mask: np.ndarray, n_threads: int | None = 1) -> np.ndarray:
    """The scaled values inside a domain's mask, as ``(T, N)`` float32."""
    n_scans = count_maps(bold)
    n_voxels = int(mask.sum())
    if n_scans * n_voxels > MAX_SERIES_VALUES:
        raise InputError(
            f"{n_voxels:,} voxels by {n_scans:,} scans is past the limit of {MAX_SERIES_VALUES:,} values. "
            "Use a tighter mask."
        )
    data = bold.dataobj
    if isinstance(bold, DenseImage):
        return _dense_series(np.asarray(data), np.flatnonzero(mask), n_threads)
    if type(data) is ArrayProxy:
        # Otherwise each read would decompress the file from its start.
        layout = (data.shape, data.dtype, data.offset, data.slope, data.inter)
        data = ArrayProxy(data.file_like, layout, mmap=False, keep_file_open=True)
    series = np.empty((n_scans, n_voxels), np.float32)
    positions = np.ravel_multi_index(np.nonzero(mask), mask.shape, order="F")

    def read(scans: slice) -> None:
        volumes = np.asarray(data[..., scans])
        if volumes.flags.f_contiguous:
            for row, volume in zip(series[scans], volumes.T.reshape(-1, mask.size), strict=True):
                row[:] = volume.take(positions)
        else:
            series[scans] = volumes[mask].T

    # A file is read once, in order.
    thread_map(
        read, blocks(n_scans, max(1, _VALUES_PER_READ // mask.size)), n_threads if isinstance(data, np.ndarray) else 1
    )
    return series


def _dense_series(values: np.ndarray, columns: np.ndarray, n_threads: int | None) -> np.ndarray:
    series = np.empty((len(values), len(columns)), np.float32)

    def copy(block: slice) -> None:
        series[:, block] = values.T[columns[block]].T

    # CIFTI keeps each place's scans together. Small blocks are transposed within the cache.
    thread_map(copy, blocks(len(columns), _PLACES_PER_COPY), n_threads)
    return series


def percent_signal_change(series: np.ndarray, kept: np.ndarray, *, per_voxel: bool) -> np.ndarray:
    """Rescale ``(T, N)`` series in place to percent of the mean over the ``kept`` scans, and return that mean.

    Voxels with no positive baseline become zero, and so leave the analysis. Scans that are not kept may
    hold anything, NaN included: they are set to the baseline.
    """
    series[~kept] = 0
    with np.errstate(invalid="ignore"):
        baseline = series.sum(axis=0, dtype=float) / kept.sum()
        squares = np.einsum("tn,tn->n", series, series, dtype=float) / kept.sum()
        usable = (baseline > 0) & (2 * baseline**2 > squares)
    if 2 * usable.sum() <= np.count_nonzero(squares > 0):
        raise InputError(
            "Most voxels have no positive baseline, so percent signal change is undefined. Use BOLD data from "
            "which the mean was not removed."
        )
    baseline = np.where(usable, baseline, 0)
    reference = baseline[usable] if per_voxel else baseline[usable].mean()
    factor = np.zeros(len(baseline), np.float32)
    factor[usable] = 100 / reference
    series[:, ~usable] = 0
    series[~kept] = baseline
    series *= factor
    return baseline
