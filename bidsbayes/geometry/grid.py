"""The domain of a volume: the voxels of a mask in world space."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from numpy.typing import DTypeLike
from scipy import ndimage

from bidsbayes.geometry.domain import Domain
from bidsbayes.geometry.graph import VoxelGraph
from bidsbayes.inputs.choices import MAX_GRID_VOXELS
from bidsbayes.inputs.errors import InputError


@dataclass(frozen=True, eq=False)
class MaskedGrid(Domain):
    """The voxels of a mask, in the order of ``volume[mask]``.

    Attributes
    ----------
    mask : ndarray
        ``(X, Y, Z)`` bool.
    affine : ndarray
        ``(4, 4)``, from voxels to mm.
    space_code : int
        The NIfTI code of that space.
    """

    mask: np.ndarray
    affine: np.ndarray
    space_code: int = 2

    def __repr__(self) -> str:
        sizes = " x ".join(f"{size:.3g}" for size in voxel_sizes(self.affine))
        return f"<MaskedGrid | {self.size:,} voxels of {sizes} mm>"

    @classmethod
    def from_image(cls, image: Nifti1Image, mask: Nifti1Image | None = None) -> MaskedGrid:
        """The grid of an image, with the positive voxels of ``mask`` (default: every voxel)."""
        code = int(image.header.get("sform_code", 0) or image.header.get("qform_code", 0) or 2)
        grid = cls(np.ones(image.shape[:3], bool), np.asarray(image.affine, float), code)
        if mask is None:
            return grid
        if np.prod(mask.shape[3:]) != 1:
            raise InputError(f"The mask must be one volume, but its shape is {mask.shape}.")
        grid.require_same(mask.shape, mask.affine, "The mask and the image")
        inside = np.asanyarray(mask.dataobj).reshape(grid.mask.shape) > 0
        if not inside.any():
            raise InputError("The mask is empty. It needs positive values in the brain.")
        return cls(inside, grid.affine, code)

    def require_same(self, shape: tuple[int, ...], affine: np.ndarray, subject: str) -> None:
        """Refuse another grid. ``subject`` starts the message, and names both sides."""
        if tuple(shape[:3]) != self.mask.shape:
            fault = f"shapes {tuple(shape[:3])} and {self.mask.shape}"
        elif not np.allclose(affine, self.affine, atol=1e-3, rtol=0):
            fault = f"affines that differ by up to {np.abs(affine - self.affine).max():.3g} mm"
        else:
            return
        raise InputError(f"{subject} are on different grids, with {fault}. Resample one to the other.")

    def require_aligned(self, other: Domain, subject: str) -> None:
        if not isinstance(other, MaskedGrid):
            raise InputError(f"{subject} are a surface and a volume. Give them all in one space.")
        self.require_same(other.mask.shape, other.affine, subject)

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.mask))

    @cached_property
    def graph(self) -> VoxelGraph:
        return VoxelGraph.from_mask(self.mask, voxel_sizes(self.affine))

    @cached_property
    def positions(self) -> np.ndarray:
        return apply_affine(self.affine, np.argwhere(self.mask))

    def clusters(self, selected: np.ndarray) -> np.ndarray:
        """Voxels are connected by their faces."""
        return ndimage.label(self.volume(selected))[0][self.mask]

    def cluster_sizes(self, clusters: np.ndarray) -> dict[str, np.ndarray]:
        counts = np.bincount(clusters)[1:]
        return {"voxels": counts, "volume_mm3": counts * abs(np.linalg.det(self.affine))}

    def sample(self, image: Nifti1Image) -> np.ndarray:
        values = np.nan_to_num(np.asarray(image.dataobj, np.float32))
        widths = np.sqrt(np.maximum(voxel_sizes(self.affine).min() ** 2 / voxel_sizes(image.affine) ** 2 - 1, 0) / 12)
        voxels = apply_affine(np.linalg.inv(image.affine), self.positions).T
        volumes = np.moveaxis(values.reshape(*values.shape[:3], -1), 3, 0)
        sampled = [
            ndimage.map_coordinates(ndimage.gaussian_filter(v, widths), voxels, order=1, mode="nearest")
            for v in volumes
        ]
        return np.reshape(sampled, (*values.shape[3:], -1))

    def interpolate(self, source: Nifti1Image, maps: Sequence[np.ndarray], known: np.ndarray) -> list[np.ndarray]:
        """Values are trilinear. A voxel is in a gap if half of its weight falls there."""
        if known.shape == self.mask.shape and np.allclose(source.affine, self.affine, atol=1e-3, rtol=0):
            return [self._inside(np.where(known, values, np.nan)) for values in maps]
        to_source = np.linalg.inv(source.affine) @ self.affine

        def resampled(values: np.ndarray) -> np.ndarray:
            filled = np.where(known, values, np.float32(0))
            return self._inside(
                ndimage.affine_transform(filled, to_source, output_shape=self.mask.shape, order=1, mode="grid-constant")
            )

        cover = resampled(np.ones(1, np.float32))
        return [resampled(values) / np.where(cover > 0.5, cover, np.nan) for values in maps]

    def _inside(self, volume: np.ndarray) -> np.ndarray:
        return volume.ravel() if self.mask.all() else volume[self.mask]

    def shared_with(self, other: MaskedGrid) -> np.ndarray:
        return other.mask[self.mask]

    def restricted(self, keep: np.ndarray) -> MaskedGrid:
        return MaskedGrid(self.volume(keep), self.affine, self.space_code)

    def volume(self, values: np.ndarray) -> np.ndarray:
        """Place ``(N, ...)`` values in an ``(X, Y, Z, ...)`` array that is zero outside the mask."""
        volume = np.zeros(self.mask.shape + values.shape[1:], values.dtype)
        volume[self.mask] = values
        return volume

    def image(self, values: np.ndarray, dtype: DTypeLike = np.float32) -> Nifti1Image:
        return self.placed(self.volume(values.astype(dtype)))

    def placed(self, volume: np.ndarray) -> Nifti1Image:
        """An ``(X, Y, Z, ...)`` array as an image on this grid."""
        image = Nifti1Image(volume, self.affine)
        image.set_sform(self.affine, self.space_code)
        image.set_qform(self.affine, self.space_code)
        image.header.set_xyzt_units("mm")
        return image

    def series_image(self, series: np.ndarray, repetition_time: float, dtype: DTypeLike = np.float32) -> Nifti1Image:
        """``(T, N)`` series as a 4D image."""
        volumes = np.zeros((*self.mask.shape, len(series)), dtype, order="F")
        inside = np.ravel_multi_index(np.nonzero(self.mask), self.mask.shape, order="F")
        volumes.T.reshape(len(series), -1)[:, inside] = series
        image = self.placed(volumes)
        image.header.set_zooms((*image.header.get_zooms()[:3], repetition_time))
        image.header.set_xyzt_units("mm", "sec")
        return image


def common_grid(images: Sequence[Nifti1Image]) -> MaskedGrid:
    """The images' commonest grid (or the coarsest of those), extended to hold all the others."""
    keys = [(image.shape[:3], np.round(image.affine, 3).tobytes()) for image in images]
    counts = Counter(keys)
    examples = dict(zip(keys, images, strict=True))
    commonest = max(counts, key=lambda key: (counts[key], abs(np.linalg.det(examples[key].affine))))
    chosen = MaskedGrid.from_image(examples[commonest])

    corners = []
    for image in examples.values():
        own_corners = np.argwhere(np.ones((2, 2, 2))) * np.subtract(image.shape[:3], 1)
        corners.extend(apply_affine(np.linalg.inv(chosen.affine) @ image.affine, own_corners))
    low = np.rint(np.min(corners, axis=0))
    shape = np.rint(np.max(corners, axis=0)) - low + 1
    if np.prod(shape) > MAX_GRID_VOXELS:
        raise InputError("The subjects' images lie far apart. They must all be in one template.")
    return MaskedGrid(np.ones(shape.astype(int), bool), chosen.affine @ from_matvec(np.eye(3), low), chosen.space_code)
