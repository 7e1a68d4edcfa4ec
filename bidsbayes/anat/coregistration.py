"""Registering an image of any contrast to the same head's tissues, and judging whether that worked.

The information that the search maximises comes mostly from the outline of the brain, which fits nearly as well in a
wrong place, or on another head. So the judge is the fine detail inside the brain, which matches only in one place.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bidsbayes.anat.pose import (
    FEWEST_SAMPLES,
    NO_BRAIN,
    AlignmentError,
    brain_centre,
    find_pose,
    head_centre,
    levelled,
    tilted_starts,
)
from bidsbayes.anat.template import CSF
from bidsbayes.anat.volume import Volume, transformed
from bidsbayes.inputs.errors import InputError

Array = np.ndarray
Verdict = Literal["passed", "doubtful", "failed"]

_DETAIL_MM = 5.0
_DISPLACEMENT_MM = 8.0
# Aligned images reach 0.2 to 0.8, and over 1.5 times the displaced match. Wrong ones stay under 0.15, with no peak.
_GOOD_MATCH = 0.2
_CLEAR_PEAK = 1.25
# An image with no detail matches nothing anywhere, which is no evidence against its place.
_NO_DETAIL = 0.04
# Even a misplaced brain shares 0.3 nats or more with the tissues, so an image under this shows none.
_LEAST_INFORMATION = 0.1
_RETRY_MM = 25.0
_RETRY_DEGREES = (50, 90)


@dataclass(frozen=True, eq=False)
class Coregistration:
    """Where an image lies on a head, and how well.

    Attributes
    ----------
    matrix : ndarray, shape (4, 4)
        From the image's points to the head's, in mm.
    information : float
        What the image and the tissues share, in nats.
    match : float
        The multiple correlation of the image's fine detail with that of grey and white matter, inside the brain.
    displaced_match : float
        The best such correlation when the image is moved by 8 mm along any axis.
    coverage : float
        The share of the grey and white matter that is inside the image's field of view.
    """

    matrix: Array
    information: float
    match: float
    displaced_match: float
    coverage: float

    @property
    def verdict(self) -> Verdict:
        """``"passed"`` if the match is both good and peaks here, ``"failed"`` if neither, or else ``"doubtful"``."""
        if self.information < _LEAST_INFORMATION:
            return "failed"
        good = self.match >= _GOOD_MATCH
        peaks = self.match > _CLEAR_PEAK * self.displaced_match
        if good and peaks:
            return "passed"
        return "doubtful" if good or peaks or self.displaced_match < _NO_DETAIL else "failed"

    def describe(self, name: str) -> str:
        """The verdict and its grounds, as a sentence about the image with this name."""
        outcome = "is doubtful" if self.verdict == "doubtful" else self.verdict
        return (
            f"The alignment of the {name} to the T1w {outcome}: their fine detail correlates at {self.match:.2f}, "
            f"and at {self.displaced_match:.2f} when one is moved by {_DISPLACEMENT_MM:.0f} mm."
        )

    def check(self, name: str) -> None:
        """Raise an ``AlignmentError`` if this failed."""
        if self.verdict == "failed":
            raise AlignmentError(
                f"{self.describe(name)} No other start did better. Check that they show the same head, and that "
                "their headers have the right orientations."
            )


def coregister(image: Volume, tissues: Volume) -> Coregistration:
    """Rigidly register an image to the probabilities of GM, WM, CSF and the rest in the same head.

    The search starts from the images' headers and from their centres. Unless the result passes, it starts again from
    other places, and the best match is returned, whatever its verdict.
    """
    best = None
    for matrix, cost in _attempts(image, tissues):
        found = judge(image, tissues, matrix, -cost)
        if found.verdict == "passed":
            return found
        if best is None or found.match > best.match:
            best = found
    if best is None:
        raise InputError(NO_BRAIN)
    return best


def _attempts(image: Volume, tissues: Volume) -> Iterator[tuple[Array, float]]:
    """The ends of searches from ever less likely starts, with their costs."""
    centre = head_centre(image)
    target = brain_centre(tissues)
    starts = [np.eye(4), *tilted_starts(centre, target)]
    with suppress(InputError):
        yield find_pose(image, tissues, starts, centre, rigid=True)

    # A coil's bias can outweigh the tissues' contrast, so later attempts go without it.
    even = levelled(image)
    centre = head_centre(even)
    axes = np.vstack([np.eye(3), -np.eye(3)])
    turns = Rotation.from_rotvec(np.vstack([angle * axes for angle in _RETRY_DEGREES]), degrees=True).as_matrix()
    groups = [
        [*tilted_starts(centre, target), *(from_matvec(turn, target - turn @ centre) for turn in turns)],
        # The start that looks best at first need not end best, so each of these is followed to its end.
        [np.eye(4)],
        *([from_matvec(np.eye(3), target + _RETRY_MM * axis - centre)] for axis in axes),
    ]
    for group in groups:
        with suppress(InputError):
            yield find_pose(even, tissues, group, centre, rigid=True)


def judge(image: Volume, tissues: Volume, matrix: Array, information: float) -> Coregistration:
    """Measure how well a matrix places an image on a head's tissues, with which it shares this information."""
    samples = image.smoothed(1, 3)
    coarse = tissues.smoothed(1.2, 3)
    matter = coarse.like(coarse.flat[:, :CSF])
    brain = coarse.like(1 - coarse.flat[:, -1]).smoothed(3)
    in_view = image.nearest(transformed(np.linalg.inv(matrix), matter.points))[1]
    coverage = float(matter.flat[in_view].sum(dtype=float) / matter.flat.sum(dtype=float))

    points = transformed(matrix, samples.points)
    shifts = _DISPLACEMENT_MM * np.vstack([np.eye(3), -np.eye(3)])
    displaced = max(_match(samples, points + shift, matter, brain) for shift in shifts)
    return Coregistration(matrix, information, _match(samples, points, matter, brain), displaced, coverage)


def _match(image: Volume, points: Array, matter: Volume, brain: Volume) -> float:
    """The multiple correlation of an image's detail with the tissues', if its voxels lie at these points."""
    inside = (brain.at(points)[:, 0] > 0.9) & (image.flat[:, 0] > 0)
    if inside.sum() < FEWEST_SAMPLES:
        return 0.0
    values = np.column_stack([image.flat[inside], matter.at(points[inside]), np.ones(inside.sum())])
    spread = np.zeros((len(inside), values.shape[1]), np.float32)
    spread[inside] = values
    sums = image.like(spread).smoothed(_DETAIL_MM).flat[inside]
    local_means = sums / sums[:, -1:]
    # As a ratio, the detail is free of bias. Vessels and dropout are clipped.
    detail = values[:, 0] / local_means[:, 0]
    detail = detail.clip(*np.percentile(detail, [1, 99]))
    detail -= detail.mean()
    edges = (values - local_means)[:, 1:-1]
    explained = edges @ np.linalg.lstsq(edges, detail)[0]
    return float(np.linalg.norm(explained) / max(np.linalg.norm(detail), 1e-3))
