"""What a map claims, against a known truth that is exactly zero in most places."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm import ContrastMaps, VoxelClass


@dataclass(frozen=True)
class Claims:
    """Shares, from zero to one, at a probability of 0.95. One of no voxels is NaN.

    Attributes
    ----------
    any_activated, any_deactivated : bool
        Whether the map has such a voxel.
    false, expected_false : float
        Of the activated voxels, those that do not exceed the threshold, and those said not to.
    joint_false : bool
        Whether the joint set holds such a voxel.
    middling_true : float
        Of the voxels with a PPM of 0.5 to 0.8, those that do exceed it.
    cores_found : float
        Of the voxels above half of the highest effect, those that are activated.
    covered, called_negligible : float
        Of the voxels that exceed it, those in their 95% intervals, and those so classed.
    """

    any_activated: bool
    any_deactivated: bool
    false: float
    expected_false: float
    joint_false: bool
    middling_true: float
    cores_found: float
    covered: float
    called_negligible: float

    @classmethod
    def from_maps(cls, maps: ContrastMaps, truth: np.ndarray, threshold: float) -> Claims:
        """``truth`` is ``(N,)``, at the maps' voxels."""
        images = (maps.classes(threshold), maps.ppm(threshold), maps.joint_ppm(threshold), maps.mean, maps.sd)
        classes, ppm, joint, mean, sd = (maps.grid.nearest(image) for image in images)
        activated = classes == VoxelClass.ACTIVATED
        true = truth > threshold
        count = max(activated.sum(), 1)
        return cls(
            any_activated=activated.any(),
            any_deactivated=(classes == VoxelClass.DEACTIVATED).any(),
            false=np.sum(activated & ~true) / count,
            expected_false=maps.expected_false_voxels(threshold) / count,
            joint_false=bool((joint[~true] > 0.95).any()),
            middling_true=_share(true, (ppm > 0.5) & (ppm < 0.8)),
            cores_found=_share(activated, truth > truth.max() / 2),
            covered=_share(np.abs(mean - truth) < 1.96 * sd, true),
            called_negligible=_share(classes == VoxelClass.NEGLIGIBLE, true),
        )


def _share(events: np.ndarray, among: np.ndarray) -> float:
    return float(events[among].mean()) if among.any() else np.nan


def bounded_blobs(
    grid: MaskedGrid, count: int, radius: float, rng: np.random.Generator, *, sharp: bool = False
) -> np.ndarray:
    """``(N,)`` parabolic blobs of height one, or balls if ``sharp``, that are exactly zero beyond ``radius`` voxels."""
    voxels = np.argwhere(grid.mask)
    effect = np.zeros(grid.graph.size)
    for centre in rng.choice(np.argwhere(ndimage.binary_erosion(grid.mask, iterations=3)), count):
        height = 1 - np.sum(np.square(voxels - centre), axis=1) / radius**2
        effect = np.maximum(effect, height >= 0 if sharp else height)
    return effect
