"""Finding where an image of any contrast lies on a map of tissues, from far away."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bidsbayes.anat.coverage import is_cut
from bidsbayes.anat.registration import TissueInformation, align
from bidsbayes.anat.template import GM, SOFT, WM
from bidsbayes.anat.volume import Volume, transformed
from bidsbayes.compute.threads import thread_map
from bidsbayes.inputs.errors import InputError

Array = np.ndarray

_TILT_DEGREES = 25
_REACH_MM = 110
_LEVEL_MM = 20
FEWEST_SAMPLES = 500
NO_BRAIN = "The alignment failed: the image holds too little of a brain. Check it, and its voxel sizes."


class AlignmentError(InputError):
    """An alignment was found, but fails a check. The user may know better, and override that."""


def levelled(image: Volume) -> Volume:
    """An image on a grid of about 2 mm, divided by the local brightness of its tissue, which a strong bias sets."""
    fine = image.smoothed(0.5, 2)
    coarse = fine.smoothed(1, 6)
    squares, sums = coarse.like(np.hstack([coarse.flat**2, coarse.flat])).smoothed(_LEVEL_MM).flat.T
    level = squares / (sums + 1e-30)
    # The floor keeps the noise of the air from growing.
    level = np.hypot(level, 0.25 * np.average(level, weights=coarse.flat[:, 0]))
    return fine.like(fine.flat / coarse.like(level).at(fine.points))


def head_centre(image: Volume) -> Array:
    """The middle of the largest solid part of an image, which necks and origins do not move."""
    coarse = image.smoothed(2, 4)
    values = coarse.values[..., 0]
    bright = values > 0.35 * np.median(values[values >= values.mean()])
    padded = Volume(np.pad(bright, 12), coarse.affine @ from_matvec(np.eye(3), [-12, -12, -12])).smoothed(30, 8)
    return padded.points[padded.flat[:, 0] >= 0.95 * padded.flat.max()].mean(axis=0)


def find_pose(
    image: Volume,
    tissues: Volume,
    starts: Sequence[Array],
    centre: Array,
    *,
    rigid: bool,
    cut: Volume | None = None,
    n_threads: int | None = 1,
) -> tuple[Array, float]:
    """The matrix from an image of any contrast to tissue probabilities, from the best of some starts, and its cost.

    What lies in the image's ``cut`` does not count.
    """
    coarse = tissues.smoothed(4, 4)
    sparse = image.smoothed(2, 9)
    halo = coarse.like(coarse.flat[:, GM] + coarse.flat[:, WM]).smoothed(7)

    def search(volume: Volume, samples: Volume, chosen: Array, start: Array, **options: Any) -> tuple[Array, float]:
        chosen = chosen & ~is_cut(cut, samples.points)
        return align(volume, samples.points[chosen], TissueInformation(samples.flat[chosen, 0]), start, **options)

    near = np.linalg.norm(sparse.points - centre, axis=1) < _REACH_MM
    found = thread_map(partial(search, coarse, sparse, near, rigid=True, iterations=8, tolerance=1), starts, n_threads)
    matrix, cost = min(found, key=lambda pair: pair[1])
    # Face and neck would stretch the brain towards them, so from here on only what lies near the brain counts.
    stages = [(coarse, image.smoothed(1.5, 6), only_rigid, 0.5) for only_rigid in (True, rigid)]
    for volume, samples, only_rigid, tolerance in [
        *stages,
        (tissues, image.smoothed(0.5, 3 if rigid else 5), rigid, 0.1),
    ]:
        near = halo.at(transformed(matrix, samples.points))[:, 0] > 0.01
        if near.sum() < FEWEST_SAMPLES:
            raise InputError(NO_BRAIN)
        matrix, cost = search(volume, samples, near, matrix, rigid=only_rigid, tolerance=tolerance)
    return matrix, cost


def is_turned(image: Volume, tissues: Volume, matrix: Array, cut: Volume | None, n_threads: int | None) -> bool:
    """Whether half a turn about some axis fits the tissues better. A brain is round enough to half fit either way."""
    coarse = tissues.smoothed(2, 4)
    samples = image.smoothed(1.5, 7)
    centre = brain_centre(tissues)
    near = coarse.at(transformed(matrix, samples.points))[:, SOFT:].sum(axis=1) < 0.5
    near &= ~is_cut(cut, samples.points)
    cost = TissueInformation(samples.flat[near, 0])
    turns = [np.ones(3), *(2 * np.eye(3) - 1)]
    starts = [from_matvec(np.diag(turn), centre - turn * centre) @ matrix for turn in turns]
    costs = [
        found[1]
        for found in thread_map(
            partial(align, coarse, samples.points[near], cost, rigid=True, tolerance=0.5), starts, n_threads
        )
    ]
    return min(costs[1:]) < costs[0]


def tilted_starts(centre: Array, target: Array, zoom: float = 1.0) -> list[Array]:
    """Matrices that take one centre to another: upright, tilted about each axis, and moved up and down."""
    turns = [np.zeros(3), *(_TILT_DEGREES * np.eye(3)), *(-_TILT_DEGREES * np.eye(3))]
    poses = [*((turn, 0) for turn in turns), (turns[0], 25), (turns[0], -25)]
    matrices = [(zoom * Rotation.from_rotvec(turn, degrees=True).as_matrix(), lift) for turn, lift in poses]
    return [from_matvec(matrix, target + lift * np.eye(3)[2] - matrix @ centre) for matrix, lift in matrices]


def brain_centre(tissues: Volume) -> Array:
    """The centre of mass of the grey and white matter."""
    matter = tissues.flat[:, GM] + tissues.flat[:, WM]
    return matter @ tissues.points / matter.sum()
