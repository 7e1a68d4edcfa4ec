"""Where an effect is exactly zero.

A Gaussian prior gives "nothing is here" no weight, so the surest of many null voxels passes for an effect. Here its
smooth field is the effect only inside real lumps, and above their floors. Everywhere else the effect is zero.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bidsbayes.geometry import Graph
from bidsbayes.spatial import tuning
from bidsbayes.spatial.likelihood import MapLikelihood
from bidsbayes.spatial.lumps import Lumps, SmoothedNoise
from bidsbayes.spatial.smoothing import local_variance

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class ExactZeros:
    """The effect is a field where that exceeds ``floor`` in a real rise, or is below minus it in a real dip.

    Attributes
    ----------
    floor : ndarray
        ``(N,)`` in the map's units.
    local_mean, local_sd : ndarray
        ``(N,)`` the unshrunk estimate after a little smoothing, and its error as a voxel's own effect.
    """

    rises: Lumps
    dips: Lumps
    floor: Array
    local_mean: Array
    local_sd: Array

    def __repr__(self) -> str:
        return f"<ExactZeros | {len(self.rises.real):,} rises, {len(self.dips.real):,} dips>"

    def field_limit(self, threshold: float) -> Array:
        """The value ``(N,)`` above which the field makes an effect, if it is not zero, exceed the threshold."""
        return np.maximum(threshold, self.floor) if threshold >= 0 else np.minimum(threshold, -self.floor)

    def probability_above(self, threshold: float, field_above: Array) -> Array:
        """P(effect > threshold), from P(field > ``field_limit``)."""
        return exceedance(threshold, field_above, self.rises.at_voxels, self.dips.at_voxels)

    def probability_below(self, threshold: float, field_below: Array) -> Array:
        """P(effect < -threshold), from P(field < -``field_limit``)."""
        return exceedance(threshold, field_below, self.dips.at_voxels, self.rises.at_voxels)

    def imposed(self, field: Array, rng: np.random.Generator) -> Array:
        """A draw of the effect ``(N,)``, given one of the field."""
        rising = (field > self.floor) & self.rises.draw(rng)
        dipping = (field < -self.floor) & self.dips.draw(rng)
        return np.where(rising | dipping, field, 0)


def exceedance(threshold: float, field_above: Array, rise_is_real: Array, dip_is_real: Array) -> Array:
    """P(effect > threshold) for an effect that is zero unless its rise or dip is real.

    Only a real rise exceeds a threshold of zero or more. Zero exceeds a negative one, so only a real dip fails to.
    """
    if threshold >= 0:
        return field_above * rise_is_real
    return 1 - (1 - field_above) * dip_is_real


def learn_zeros(
    likelihood: MapLikelihood,
    graph: Graph,
    mean: Array,
    unit: float,
    noise_kept: float,
    seed: int = 0,
    n_threads: int | None = None,
) -> ExactZeros:
    """Learn which lumps are real from the unshrunk data, and put floors under them.

    Parameters
    ----------
    likelihood : MapLikelihood
        Of the map divided by ``unit``, after the discount of shared noise.
    mean : ndarray
        ``(N,)`` the field's posterior mean.
    noise_kept : float
        The sd of the noise in that mean, as a share of the unshrunk estimate's.
    """
    errors = likelihood.precision**-0.5
    scores = likelihood.estimate / errors
    noise = SmoothedNoise(graph, likelihood.null_maps, errors, likelihood.freedom, seed, n_threads)
    smoothed = noise.smooth_scores(scores)
    rises, dips = noise.rises_and_dips(smoothed)
    (near, broad), (near_sd, broad_sd) = noise.local_means(smoothed)

    unshrunk_sd = likelihood.null_sd * errors
    peak = np.where(mean > 0, rises.highest(mean), dips.highest(-mean)) / unit
    of_noise = np.maximum(tuning.FLOOR_IN_BROAD_NOISE * broad_sd, tuning.FLOOR_IN_OWN_NOISE * noise_kept * unshrunk_sd)
    floor = np.maximum(of_noise, np.minimum(tuning.FLOOR_SHARE_OF_PEAK * peak, tuning.LARGEST_SPREAD * unshrunk_sd))
    floor *= _lowering(broad / broad_sd)
    near_sd = np.sqrt(np.square(near_sd) + local_variance(graph, near))
    return ExactZeros(rises, dips, *(unit * values.astype(float) for values in (floor, near, near_sd)))


def _lowering(scores: Array) -> float:
    """The fewer voxels are null, the lower a floor can be and still let no more of them pass."""
    null_share = 2 * np.mean(np.abs(scores) < ndtri(0.75))
    return float(np.sqrt(np.clip(1 + 2 * np.log(max(null_share, 1e-9)) / tuning.FLOOR_IN_BROAD_NOISE**2, 0, 1)))
