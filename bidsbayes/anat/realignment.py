"""Head motion and slice timing in a BOLD run. Series are ``(T, X, Y, Z)`` arrays."""

from collections.abc import Sequence

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsbayes.anat.labels import filled
from bidsbayes.anat.registration import SquaredError, align
from bidsbayes.anat.volume import Volume, transformed
from bidsbayes.compute.threads import blocks, serial_blas, thread_map

Array = np.ndarray

_MOST_POINTS = 14_000
_EDGE_VOXELS = 2
_SINC_LOBES = 4
_MOST_UNSTEADY = 20
_HEAD_LEAP_MM = 15.0


def head_mask(volume: Array) -> Array:
    """Where a BOLD volume has signal."""
    return filled(volume > 0.4 * np.mean(volume[volume > volume.mean() / 2]))


def typical_scan(series: Array) -> Array:
    """The scan of middling brightness among those that have any, with zero where it is not finite."""
    levels = np.array([scan.sum(dtype=float, where=np.isfinite(scan)) for scan in series])
    ranked = np.argsort(levels)[np.count_nonzero(levels <= 0) :]
    return np.nan_to_num(series[ranked[len(ranked) // 2] if len(ranked) else 0], posinf=0, neginf=0)


def count_unsteady(series: Array) -> int:
    """How many of the first scans are far brighter than the rest, as they are before the steady state."""
    levels = series[: 3 * _MOST_UNSTEADY].mean(axis=(1, 2, 3), dtype=float)
    excess = levels - np.median(levels)
    limit = max(3.5 * 1.48 * np.median(np.abs(excess)), 0.01 * np.median(levels))
    return int(np.argmin(np.append(excess[:_MOST_UNSTEADY] > limit, False)))


def realign(series: Array, affine: Array, *, bad: Sequence[int] = (), n_threads: int | None = None) -> Array:
    """For each scan, the rigid matrix ``(T, 4, 4)`` from the head's points in the middle scan to those in that one.

    A ``bad`` scan is never the reference, nor the start for the next scan. If its own matrix is beyond any movement
    of a head, it takes that of the nearest good scan.
    """
    good = np.setdiff1d(np.arange(len(series)), bad)
    middle = good[np.argmin(np.abs(good - len(series) // 2))]
    blur = 0.8 * float(voxel_sizes(affine).mean())
    reference = Volume(series[middle], affine).smoothed(blur)
    margins = np.minimum(_EDGE_VOXELS, (np.array(reference.shape) - 1) // 3)
    inner = np.pad(np.ones(reference.shape - 2 * margins, bool), margins[:, None])
    voxels = np.argwhere(inner & ndimage.binary_dilation(head_mask(series[middle]), iterations=2))
    # Points between voxels keep interpolation from favouring no motion. A fixed sequence spreads them evenly.
    offsets = np.outer(np.arange(len(voxels)), 1.22074408 ** -np.arange(1, 4)) % 1 - 0.5
    points = transformed(affine, (voxels + offsets * (margins > 0)).astype(np.float32))
    steepness = np.linalg.norm(reference.slopes(points, np.ones((len(points), 1))), axis=1)
    points = points[np.sort(np.argsort(-steepness)[:_MOST_POINTS])]
    cost = SquaredError(reference.at(points))

    def place(scan: int, start: Array) -> Array:
        return align(Volume(series[scan], affine).smoothed(blur), points, cost, start, rigid=True, tolerance=0.01)[0]

    def follow(stretch: slice) -> list[Array]:
        found = [np.eye(4)]
        for scan in good[stretch]:
            found.append(place(scan, found[-1]))
        return found[1:]

    matrices = np.empty((len(series), 4, 4))
    with serial_blas():
        matrices[good] = np.concatenate(thread_map(follow, blocks(len(good), 32), n_threads))
        for scan in bad:
            nearest = matrices[good[np.argmin(np.abs(good - scan))]]
            own = place(scan, nearest)
            leap = np.linalg.norm(transformed(own, points) - transformed(nearest, points), axis=1).max()
            matrices[scan] = own if leap < _HEAD_LEAP_MM else nearest
    return matrices


def motion_parameters(matrices: Array, centre: Array) -> Array:
    """``(T, 6)``: how far a point moves along x, y and z in mm, then the turns about those axes in radians."""
    shifts = [apply_affine(matrix, centre) - centre for matrix in matrices]
    return np.hstack([shifts, Rotation.from_matrix(matrices[:, :3, :3]).as_euler("xyz")])


def shift_slices(series: Array, shifts: Sequence[float], axis: int) -> None:
    """Resample each slice along a spatial axis, in place, so many scans later (under one), by a Lanczos window."""
    lags = np.arange(-_SINC_LOBES, _SINC_LOBES + 1)
    for plane, shift in zip(np.moveaxis(series, axis + 1, 0), shifts, strict=True):
        taps = np.sinc(lags - shift) * np.sinc((lags - shift) / _SINC_LOBES) * (np.abs(lags - shift) < _SINC_LOBES)
        plane[:] = ndimage.correlate1d(plane, taps / taps.sum(), axis=0, mode="nearest")


def resample_series(
    series: Array,
    affine: Array,
    matrices: Array,
    points: Array,
    *,
    bad: Sequence[int] = (),
    n_threads: int | None = None,
) -> tuple[Array, Array]:
    """Cubic spline values ``(T, N)`` at the middle scan's points, and which of them every scan saw but the ``bad``."""
    to_voxels = np.linalg.inv(affine)
    ends = np.array(series.shape[1:])[:, None] - 0.5
    values = np.empty((len(series), len(points)), np.float32)
    seen = np.ones(len(points), bool)

    def resample(scan: int) -> None:
        voxels = transformed(to_voxels @ matrices[scan], points).T
        splines = ndimage.spline_filter(series[scan], output=np.float32, mode="mirror")
        ndimage.map_coordinates(splines, voxels, values[scan], mode="mirror", prefilter=False)
        if scan not in bad:
            seen[((voxels < -0.5) | (voxels > ends)).any(axis=0)] = False

    with serial_blas():
        thread_map(resample, range(len(series)), n_threads)
    return values, seen
