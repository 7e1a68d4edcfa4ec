"""Each voxel's class at several thresholds and probabilities, small enough to put in a page."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidsbayes.glm.ppm import ContrastMaps

RUNGS = (*(percent / 100 for percent in range(50, 100)), 0.995, 0.999)
CLASS_STEP = 64
_MULTIPLES = (1, 2, 5, 10)


@dataclass(frozen=True, eq=False)
class Ladder:
    """How sure each voxel's likeliest class is.

    Attributes
    ----------
    thresholds, probabilities : ndarray
        ``(T,)`` sizes of effect, and ``(R,)`` rungs of one half or more. Both rise.
    codes : ndarray
        ``(T, N)`` uint8: ``CLASS_STEP`` times the ``VoxelClass``, plus the number of rungs that its probability
        exceeds. It is zero where no class exceeds any.
    """

    thresholds: np.ndarray
    probabilities: np.ndarray
    codes: np.ndarray

    @classmethod
    def from_chances(
        cls, thresholds: Sequence[float], probability: float, chances: Sequence[Sequence[np.ndarray]]
    ) -> Ladder:
        """From each threshold's ``(N,)`` probabilities of the first classes. ``probability`` becomes a rung."""
        rungs = np.union1d(RUNGS, [probability])
        codes = np.zeros((len(thresholds), len(chances[0][0])), np.uint8)
        for row, by_class in zip(codes, chances, strict=True):
            for number, chance in enumerate(by_class, start=1):
                leads = np.flatnonzero(chance > 0.5)
                passed = np.searchsorted(rungs, chance[leads])
                row[leads] = np.where(passed > row[leads] % CLASS_STEP, CLASS_STEP * number + passed, row[leads])
        return cls(np.array(thresholds, float), rungs, codes)


def ladder_of(maps: ContrastMaps, threshold: float, probability: float) -> Ladder:
    """At zero, and at 1, 2, 5 and 10 times the threshold; or, if that is zero, times a round size of these effects."""
    posterior = maps.posterior
    step = threshold or 10 ** np.floor(np.log10(np.percentile(np.abs(posterior.mean), 99) / 3 or 1))
    thresholds = [0.0, *(float(step * multiple) for multiple in _MULTIPLES)]
    chances = [(*posterior.tails(size), *([posterior.negligible(size)] if size else [])) for size in thresholds]
    return Ladder.from_chances(thresholds, probability, chances)
