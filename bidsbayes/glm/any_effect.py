"""F contrasts: whether any of several effects is present at a voxel. docs/comparison.md has the model."""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, ndtri

from bidsbayes.compute.threads import serial_blas
from bidsbayes.geometry import Domain
from bidsbayes.geometry.labels import Labels
from bidsbayes.glm.peaks import PEAK_DISTANCE_MM, labels_for, peak_table, with_names
from bidsbayes.inputs.choices import PpmName, PriorName
from bidsbayes.inputs.images import ImageLike
from bidsbayes.spatial.evidence import Neighbourhoods, log_bayes_factor
from bidsbayes.spatial.lumps import SmoothedNoise

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class AnyEffect:
    """An F contrast's posterior at each of N voxels.

    Attributes
    ----------
    log_bayes_factors, probabilities : ndarray
        ``(N,)`` for any of its effects, against none.
    lengths : ndarray
        ``(N,)`` of the vector of its standardised local estimates.
    largest_sd : ndarray
        ``(N,)`` the largest standard error of the local estimate of any of its rows, in the data's units.
    """

    grid: Domain
    log_bayes_factors: Array
    probabilities: Array
    lengths: Array
    largest_sd: Array

    def __repr__(self) -> str:
        return f"<AnyEffect | {self.grid.size:,} voxels, {np.sum(self.probabilities > 0.95):,} above 0.95>"

    @property
    def log_bayes_factor(self) -> nib.Nifti1Image:
        """In nats, for any effect against none."""
        return self.grid.image(self.log_bayes_factors)

    @property
    def ppm(self) -> nib.Nifti1Image:
        """P(any of the effects is present)."""
        return self.grid.image(self.probabilities)

    def peaks(
        self,
        probability: float = 0.95,
        *,
        distance: float = PEAK_DISTANCE_MM,
        space: str | None = None,
        labels: Labels | ImageLike | None = None,
    ) -> pd.DataFrame:
        """As ``ContrastMaps.peaks``, where any effect is present, with the log Bayes factor in place of an effect."""
        places = np.flatnonzero(self.probabilities > probability)
        ranked = places[np.argsort(-self.log_bayes_factors[places], kind="stable")]
        columns = {"log_bayes_factor": self.log_bayes_factors, "probability": self.probabilities}
        table = peak_table(self.grid, "present", ranked, columns, distance)
        return with_names(table, labels_for(self.grid, space, labels))

    def negligible(self, threshold: float, probability: float = 0.95) -> Array:
        """Where ``(N,)`` the unshrunk data show that every row is smaller than the threshold, and none is present.

        The true vector is seldom longer than the estimated one by more than a normal's quantile, and it bounds every
        row (Scheffe 1953, Biometrika 40:87).
        """
        small = (self.lengths + ndtri(probability)) * self.largest_sd < threshold
        return small & (self.probabilities <= probability)


def any_effect(
    grid: Domain,
    scores: Array,
    largest_error: Array,
    null_maps: Array | None,
    *,
    prior: PriorName = "adaptive",
    ppm: PpmName = "protected",
    freedom: float = np.inf,
    seed: int = 0,
    n_threads: int | None = None,
) -> AnyEffect:
    """An F contrast has a proper prior of its own, so ``flat`` only means that neighbours are not pooled.

    Parameters
    ----------
    scores : ndarray
        ``(K, N)`` independent standard normals where there is no effect.
    largest_error : ndarray
        ``(N,)`` the largest standard error of the contrast's rows.
    """
    with serial_blas():
        around = Neighbourhoods(grid.graph, null_maps, "global" if prior == "flat" else prior)
        squares = around.squares(scores)
        factors = log_bayes_factor(squares, len(scores))
        if ppm == "gaussian":
            probabilities = expit(factors)
        else:
            noise = SmoothedNoise(grid.graph, null_maps, largest_error, freedom, seed, n_threads)
            real = noise.lumps_of_any(scores).at_voxels
            probabilities = real * expit(factors + logit(_share_present(factors, real)))
        return AnyEffect(grid, factors, probabilities, np.sqrt(squares), largest_error * around.noise_kept)


def _share_present(log_factors: Array, weights: Array) -> float:
    """The likeliest share of the voxels of real lumps that have an effect, with one more voxel of each kind."""
    log_factors = log_factors[weights > 0]
    weights = weights[weights > 0]

    def cost(share: float) -> float:
        present = np.log(share)
        absent = np.log1p(-share)
        return -(weights @ np.logaddexp(present + log_factors, absent) + present + absent)

    return float(minimize_scalar(cost, bounds=(1e-6, 1 - 1e-6)).x)
