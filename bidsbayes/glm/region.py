"""The mean effect in a region that was named before the data were seen."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from bidsbayes.inputs.errors import UsageError
from bidsbayes.spatial import MapLikelihood


@dataclass(frozen=True)
class RegionEffect:
    """A Student's t posterior for a region's mean effect, in the data's units.

    No prior shrinks it, so its intervals hold whatever the true size. They do not hold for a region that was chosen
    from the same data.

    Attributes
    ----------
    mean, sd : float
        The average of the unshrunk estimate, and its standard error.
    voxels : int
        How many of the region's voxels were fitted.
    """

    mean: float
    sd: float
    degrees_of_freedom: float
    voxels: int

    def __repr__(self) -> str:
        return f"<RegionEffect | mean {self.mean:.3g}, sd {self.sd:.3g}, {self.voxels:,} voxels>"

    def interval(self, probability: float = 0.95) -> tuple[float, float]:
        """The central interval that holds the mean effect with this probability."""
        if not 0 < probability < 1:
            raise UsageError(f"An interval needs a probability between 0 and 1, such as 0.95, not {probability}.")
        reach = float(stdtrit(self.degrees_of_freedom, (1 + probability) / 2)) * self.sd
        return self.mean - reach, self.mean + reach

    def probability(self, threshold: float = 0.0) -> float:
        """P(the mean effect > threshold)."""
        return float(stdtr(self.degrees_of_freedom, (self.mean - threshold) / self.sd))

    def classes(self, threshold: float = 0.0) -> tuple[float, float, float]:
        """The probabilities that the mean effect is above the threshold, below minus it, and between the two."""
        if not threshold >= 0:
            raise UsageError(f"Classes need a threshold of zero or more, not {threshold}.")
        above = self.probability(threshold)
        below = float(stdtr(self.degrees_of_freedom, (-threshold - self.mean) / self.sd))
        return above, below, max(1 - above - below, 0.0) if threshold else 0.0


def region_effect(likelihood: MapLikelihood, unpooled_sd: np.ndarray, inside: np.ndarray) -> RegionEffect:
    """Average an estimate over the ``(N,)`` voxels inside. The null maps' averages give its error.

    ``unpooled_sd`` is the part of each voxel's error that the null maps lack, and that neighbours share wholly.
    """
    unpooled = unpooled_sd[inside].astype(float)
    freedom = likelihood.freedom
    errors = np.sqrt(np.maximum(1 / likelihood.precision[inside] - unpooled**2, 0))
    if likelihood.null_maps is None:
        variance = errors.mean() ** 2
    else:
        freedom = int(min(freedom, len(likelihood.null_maps)))
        variance = np.mean(np.square(likelihood.null_maps[:freedom, inside] @ errors / len(errors)))
    sd = float(np.sqrt(variance + unpooled.mean() ** 2))
    return RegionEffect(float(likelihood.estimate[inside].mean(dtype=float)), sd, freedom, len(errors))
