"""Where a T1w shows no brain although the template has some: past its edges, cut away, or in a lesion."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import voxel_sizes
from scipy import ndimage

from bidsbayes.anat.labels import filled, largest_part
from bidsbayes.anat.template import CSF, WM
from bidsbayes.anat.volume import Volume

Array = np.ndarray

# Whole, healthy heads have gaps of under 1 ml once they are warped, and of under 5 ml before.
_LEAST_GAP_ML = 8.0
_LEAST_CUT_ML = 12.0
# Whole heads expose none, and skull-stripped ones up to 3, at the brain stem.
_LEAST_EXPOSED_CM2 = 7.0
_DARK_SHARE = 0.2
_CUT_MARGIN_MM = 24.0


@dataclass(frozen=True)
class Coverage:
    """How much of the expected grey and white matter a T1w lacks.

    Attributes
    ----------
    expected_ml : float
        The template's grey and white matter, at the size of this head.
    unseen_ml : float
        The part that is past the image's edges, or was cut away.
    lesion_ml : float
        The part that lies in solid regions of something else, such as the fluid of an old stroke.
    exposed_cm2 : float
        The area of white matter that borders on the air around the head. It shows a cut too thin to measure.
    """

    expected_ml: float
    unseen_ml: float
    lesion_ml: float
    exposed_cm2: float = 0.0

    @property
    def partial(self) -> bool:
        """Whether tissue volumes are those of less than a whole brain."""
        return bool(self.warnings)

    @property
    def warnings(self) -> list[str]:
        """A sentence for each kind of gap that is too large for a whole, healthy brain."""
        found = []
        if self.unseen_ml >= _LEAST_GAP_ML:
            found.append(
                f"About {self.unseen_ml:.0f} ml of the brain ({self.unseen_ml / self.expected_ml:.0%}) is outside "
                "the T1w, or was cut away."
            )
        elif self.exposed_cm2 >= _LEAST_EXPOSED_CM2:
            found.append(
                f"About {self.exposed_cm2:.0f} cm² of white matter has no cortex over it, so part of the brain was cut "
                "away, as by a tight mask or by defacing."
            )
        if self.lesion_ml >= _LEAST_GAP_ML:
            found.append(
                f"At least {self.lesion_ml:.0f} ml has no grey or white matter where the template has some, as with a "
                "lesion, a resection or very large ventricles."
            )
        return found


def voxel_ml(grid: Volume, matrix: Array) -> float:
    """The volume in the subject of one voxel of a grid, given the matrix from the subject to that grid's space."""
    return float(abs(np.linalg.det(grid.affine) / np.linalg.det(matrix))) / 1000


def solid_parts(mask: Array, least_voxels: float) -> Array:
    """The parts of a mask that are three voxels thick, and large. Sulci and misplaced edges are thinner."""
    parts = ndimage.label(ndimage.binary_opening(mask))[0]
    return (parts > 0) & (np.bincount(parts.ravel()) >= least_voxels)[parts]


def find_cut(image: Volume, prior: Volume, matrix: Array) -> Volume | None:
    """One where an image is as dark as air in and around a piece of the brain's surface; None if it is whole.

    ``image`` has an even brightness, and ``matrix`` takes it to the template. The result is in the image's space.
    """
    coarse = prior.smoothed(0, 4)
    grid = Volume(coarse.values[..., :CSF].sum(axis=3), np.linalg.inv(matrix) @ coarse.affine)
    expected = grid.values[..., 0] > 0.5
    values = image.at(grid.points).reshape(grid.shape)
    seen = image.nearest(grid.points)[1].reshape(grid.shape)
    if not (expected & seen).any():
        return None
    dark = seen & (values < _DARK_SHARE * np.percentile(values[expected & seen], 75))
    gaps = solid_parts(dark & expected, _LEAST_CUT_ML / voxel_ml(coarse, matrix))
    if not gaps.any():
        return None
    # Large ventricles are as dark, but lie inside, and the warp must follow them.
    surface = ~ndimage.binary_erosion(filled(ndimage.binary_closing(expected, iterations=3)), iterations=2)
    gaps = ndimage.binary_propagation(gaps & surface, mask=gaps)
    if not gaps.any():
        return None
    return grid.like(dark & (ndimage.distance_transform_edt(~gaps, 4.0) < _CUT_MARGIN_MM))


def is_cut(cut: Volume | None, points: Array) -> Array:
    """Which of ``(N, 3)`` points of the image lie in a cut, or on its blurred edge."""
    return np.zeros(len(points), bool) if cut is None else cut.at(points)[:, 0] > 0.1


def measure_coverage(grid: Volume, matrix: Array, expected: Array, found: Array, seen: Array) -> tuple[Coverage, Array]:
    """A head's coverage, and which voxels ``(N,)`` of the grid are in or beside a lesion.

    ``expected`` and ``found`` are the prior and posterior probabilities of grey or white matter at those voxels, and
    ``seen`` says which of them the image shows.
    """
    size = voxel_ml(grid, matrix)
    lacking = (expected > 0.5) & seen & (grid.like(found).smoothed(2).flat[:, 0] < 0.3)
    lesion = solid_parts(lacking.reshape(grid.shape), _LEAST_GAP_ML / size)
    coverage = Coverage(*(size * float(part.sum()) for part in (expected, expected[~seen], lesion)))
    return coverage, ndimage.binary_dilation(lesion, iterations=3).ravel()


def exposed_white_matter(t1w: Volume, tissues: Volume) -> float:
    """The area, in cm², where white matter meets the air around the head. Zero if voxels are thicker than cortex."""
    sizes = voxel_sizes(t1w.affine)
    strides = np.maximum(np.floor(2.1 / sizes), 1).astype(int)
    sparse = tuple(slice(None, None, stride) for stride in strides)
    values = t1w.values[..., 0][sparse]
    white = tissues.values[..., WM][sparse] > 0.5
    if sizes.max() > 2.1 or not white.any():
        return 0.0
    # The padding joins all the air outside, and so tells it from ventricles that are as dark.
    dark = ndimage.binary_opening(values < 0.1 * np.median(values[white]), iterations=2, border_value=1)
    air = largest_part(np.pad(dark, 1, constant_values=True))[1:-1, 1:-1, 1:-1]
    return float(np.sum(white & ndimage.binary_dilation(air)) * np.prod(sizes * strides) ** (2 / 3) / 100)
