"""Arrays placed in world space, and their values between voxels."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec, voxel_sizes

from bidsbayes.compute.jit import inlined, kernel
from bidsbayes.compute.threads import blocks, thread_map
from bidsbayes.geometry.window import filter_matrix

Array = np.ndarray

_BAND = 48
_POINTS = 2**15


def transformed(matrix: Array, points: Array) -> Array:
    """``(..., 3)`` points through a 4 by 4 matrix, in single precision."""
    matrix = matrix.astype(np.float32)
    return (points.reshape(-1, 3) @ matrix[:3, :3].T + matrix[:3, 3]).reshape(points.shape)


def grid_points(shape: tuple[int, ...], affine: Array) -> Array:
    """The centres of all voxels in mm, ``(N, 3)``, in C order."""
    steps = [np.outer(np.arange(n), affine[:3, axis]).astype(np.float32) for axis, n in enumerate(shape[:3])]
    plane = steps[0][:, None] + steps[1] + affine[:3, 3].astype(np.float32)
    # Whole lines at a time, since numpy is slow over a last axis of three.
    points = np.tile(plane, shape[2])
    points += steps[2].ravel()
    return points.reshape(-1, 3)


def box_grid(low: Array, high: Array, spacing: float) -> tuple[tuple[int, ...], Array]:
    """The shape and affine of an upright grid that covers a box, with voxel centres at multiples of the spacing."""
    first = np.floor(np.asarray(low) / spacing)
    shape = np.ceil(np.asarray(high) / spacing) - first + 1
    return tuple(int(length) for length in shape), from_matvec(spacing * np.eye(3), spacing * first)


@dataclass(frozen=True, eq=False)
class Volume:
    """``(X, Y, Z, C)`` float32 values with a voxel-to-mm affine. Past its faces it keeps the values on them."""

    values: Array
    affine: Array

    def __post_init__(self) -> None:
        values = np.ascontiguousarray(self.values, np.float32)
        object.__setattr__(self, "values", values.reshape(*values.shape[:3], -1))

    def __repr__(self) -> str:
        return f"<Volume | {self.shape} voxels, {self.values.shape[3]} channels>"

    @classmethod
    def from_image(cls, image: Nifti1Image) -> Volume:
        """An image's values, with zero where they are not finite."""
        values = np.array(np.asanyarray(image.dataobj), np.float32, order="C")
        if not np.isfinite(values).all():
            values[~np.isfinite(values)] = 0
        return cls(values, np.asarray(image.affine, float))

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid's three lengths."""
        return self.values.shape[:3]

    @property
    def flat(self) -> Array:
        """The values as ``(N, C)``, in the order of ``points``."""
        return self.values.reshape(-1, self.values.shape[3])

    @cached_property
    def points(self) -> Array:
        """The voxels' centres in mm, ``(N, 3)``."""
        return grid_points(self.shape, self.affine)

    @property
    def corners(self) -> Array:
        """The centres of the eight corner voxels in mm."""
        return grid_points((2, 2, 2), self.affine @ np.diag([*np.subtract(self.shape, 1), 1]))

    def like(self, values: Array) -> Volume:
        """Other values, ``(N, ...)`` or ``(X, Y, Z, ...)``, on this grid."""
        return Volume(values.reshape(*self.shape, -1), self.affine)

    def at(self, points: Array, n_threads: int | None = 1) -> Array:
        """Trilinear values ``(N, C)`` at points in mm."""
        points = np.ascontiguousarray(points, np.float32)
        out = np.empty((len(points), self.values.shape[3]), np.float32)
        fill = partial(_interpolate, self.values, self._to_voxels)
        thread_map(lambda rows: fill(points[rows], out[rows]), blocks(len(points), _POINTS), n_threads)
        return out

    def slopes(self, points: Array, mixture: Array) -> Array:
        """The gradient ``(N, 3)``, per mm, of the channels summed with each point's ``(N, C)`` weights."""
        return _slopes(self.values, self._to_voxels, np.asarray(points, np.float32), np.asarray(mixture, np.float32))

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """The centres of the voxels that hold the points, and whether each point is on the grid at all."""
        voxels = np.rint(transformed(self._to_voxels, points))
        inside = ((voxels >= 0) & (voxels < np.array(self.shape, np.float32))) @ np.ones(3, np.float32) == 3
        return transformed(self.affine, voxels), inside

    def smoothed(self, sd: float, spacing: float = 0.0) -> Volume:
        """Blurred by a Gaussian of ``sd`` mm, keeping only voxels that are about ``spacing`` mm apart."""
        sizes = voxel_sizes(self.affine)
        values = self.values
        strides = np.maximum(np.floor(spacing / sizes + 0.25), 1).astype(int)
        for length, size, stride in zip(self.shape, sizes, strides, strict=True):
            # Each product takes the first axis and makes it the last.
            values = _banded_product(values.reshape(length, -1), _taps(length, float(sd / size), int(stride)))
        values = values.reshape(self.values.shape[3], *(-(-np.array(self.shape) // strides)))
        return Volume(np.moveaxis(values, 0, 3), self.affine @ np.diag([*strides, 1]))

    @cached_property
    def _to_voxels(self) -> Array:
        return np.linalg.inv(self.affine).astype(np.float32)


@lru_cache(256)
def _taps(length: int, sd: float, stride: int) -> Array:
    taps = filter_matrix(length, sd)[::stride]
    return taps.T / taps.sum(axis=1)


def _banded_product(values: Array, taps: Array) -> Array:
    """``values.T @ taps``, for a few columns at a time, which skips most of the zeros of a long narrow filter."""
    out = np.empty((values.shape[1], taps.shape[1]), np.float32)
    for columns in blocks(taps.shape[1], _BAND if len(taps) > 3 * _BAND else len(taps)):
        first, last = np.flatnonzero(taps[:, columns].any(axis=1))[[0, -1]]
        np.matmul(values[first : last + 1].T, taps[first : last + 1, columns], out=out[:, columns])
    return out


@inlined
def _cell(to_voxels: Array, axis: int, x: float, y: float, z: float, length: int) -> tuple[Any, Any, Any]:
    """The voxels either side of a point along an axis, and the share of the second. Unsigned indices need no check."""
    place = to_voxels[axis, 0] * x + to_voxels[axis, 1] * y + to_voxels[axis, 2] * z + to_voxels[axis, 3]
    last = np.float32(length - 1)
    inside = place > 0
    place = min(place, last) if inside else np.float32(0)
    below = np.floor(place)
    return np.uint32(below), np.uint32(min(below + np.float32(inside), last)), place - below


@kernel
def _interpolate(values: Array, to_voxels: Array, points: Array, out: Array) -> None:
    for n in range(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        i, i1, a = _cell(to_voxels, 0, x, y, z, values.shape[0])
        j, j1, b = _cell(to_voxels, 1, x, y, z, values.shape[1])
        k, k1, c = _cell(to_voxels, 2, x, y, z, values.shape[2])
        for m in range(values.shape[3]):
            v00 = values[i, j, k, m] + c * (values[i, j, k1, m] - values[i, j, k, m])
            v01 = values[i, j1, k, m] + c * (values[i, j1, k1, m] - values[i, j1, k, m])
            v10 = values[i1, j, k, m] + c * (values[i1, j, k1, m] - values[i1, j, k, m])
            v11 = values[i1, j1, k, m] + c * (values[i1, j1, k1, m] - values[i1, j1, k, m])
            v0, v1 = v00 + b * (v01 - v00), v10 + b * (v11 - v10)
            out[n, m] = v0 + a * (v1 - v0)


@kernel
def _slopes(values: Array, to_voxels: Array, points: Array, mixture: Array) -> Array:
    out = np.empty((len(points), 3), np.float32)
    for n in range(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        i, i1, a = _cell(to_voxels, 0, x, y, z, values.shape[0])
        j, j1, b = _cell(to_voxels, 1, x, y, z, values.shape[1])
        k, k1, c = _cell(to_voxels, 2, x, y, z, values.shape[2])
        di = dj = dk = np.float32(0)
        for m in range(values.shape[3]):
            d00, d01 = values[i, j, k1, m] - values[i, j, k, m], values[i, j1, k1, m] - values[i, j1, k, m]
            d10, d11 = values[i1, j, k1, m] - values[i1, j, k, m], values[i1, j1, k1, m] - values[i1, j1, k, m]
            v00, v10 = values[i, j, k, m] + c * d00, values[i1, j, k, m] + c * d10
            e0, e1 = values[i, j1, k, m] + c * d01 - v00, values[i1, j1, k, m] + c * d11 - v10
            d0, d1 = d00 + b * (d01 - d00), d10 + b * (d11 - d10)
            di += mixture[n, m] * (v10 + b * e1 - v00 - b * e0)
            dj += mixture[n, m] * (e0 + a * (e1 - e0))
            dk += mixture[n, m] * (d0 + a * (d1 - d0))
        for axis in range(3):
            out[n, axis] = di * to_voxels[0, axis] + dj * to_voxels[1, axis] + dk * to_voxels[2, axis]
    return out
