"""Posterior probability maps and their summaries (Friston and Penny 2003, NeuroImage 19:1240)."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy.special import ndtri

from bidsbayes.geometry import Domain
from bidsbayes.geometry.labels import Labels
from bidsbayes.glm.peaks import PEAK_DISTANCE_MM, labels_for, peak_table, with_names
from bidsbayes.glm.region import RegionEffect, region_effect
from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.inputs.images import ImageLike, load_image
from bidsbayes.spatial import MapLikelihood, MapPosterior


class VoxelClass(IntEnum):
    """What the posterior says of a voxel, at a threshold and a probability. Zero is outside the mask."""

    ACTIVATED = 1
    DEACTIVATED = 2
    NEGLIGIBLE = 3
    UNDECIDED = 4


@dataclass(frozen=True, eq=False)
class ContrastMaps:
    """One contrast's posterior. Images are in the data's units, and are zero outside the mask."""

    grid: Domain
    likelihood: MapLikelihood
    posterior: MapPosterior

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<ContrastMaps | {self.grid.size:,} voxels, {state}>"

    @property
    def converged(self) -> bool:
        """Whether the prior's strength settled, and the solver reached its tolerance; or the chains mixed."""
        return self.posterior.converged

    @property
    def mean(self) -> Nifti1Image:
        """The effect's size, if it is not zero: the posterior mean of the smooth field."""
        return self.grid.image(self.posterior.mean)

    @property
    def variance(self) -> Nifti1Image:
        """The variance about ``mean``. Unless the PPM is Gaussian, it allows for what the prior has shrunk."""
        return self.grid.image(self.posterior.interval_variance)

    @property
    def sd(self) -> Nifti1Image:
        """The square root of ``variance``."""
        return self.grid.image(np.sqrt(self.posterior.interval_variance))

    @property
    def unshrunk_mean(self) -> Nifti1Image:
        """The generalised least squares estimate, which no spatial prior has touched."""
        return self.grid.image(self.likelihood.estimate)

    @property
    def unshrunk_variance(self) -> Nifti1Image:
        """The variance of ``unshrunk_mean``."""
        return self.grid.image(1 / self.likelihood.precision)

    @property
    def t(self) -> Nifti1Image:
        """The classical t statistic of the unsmoothed data."""
        return self.grid.image(self.likelihood.estimate * np.sqrt(self.likelihood.precision))

    def ppm(self, threshold: float = 0.0) -> Nifti1Image:
        """P(contrast > threshold)."""
        return self.grid.image(self.posterior.tails(threshold)[0])

    def joint_ppm(self, threshold: float = 0.0) -> Nifti1Image:
        """P(this voxel and every surer one > threshold). Those above 0.95 *all* exceed it, with that probability."""
        return self.grid.image(self.posterior.joint_probability(threshold))

    def draws(self, count: int = 1000, seed: int = 0) -> np.ndarray:
        """``(count, N)`` draws of the whole map, at the voxels of ``grid.mask``: the chains', or else new ones."""
        return self.posterior.draws(count, seed)

    def region(self, mask: ImageLike) -> RegionEffect:
        """The mean effect in a region named beforehand: a mask's positive voxels, on any grid of this space.

        Parameters
        ----------
        mask : Nifti1Image or path
            One volume.

        Returns
        -------
        RegionEffect

        Examples
        --------
        >>> faces.region("fusiform.nii.gz").interval(0.95)
        """
        mask = load_image(mask, "A region's mask")
        if np.prod(mask.shape[3:]) != 1:
            raise InputError(f"A region's mask must be one volume, but its shape is {mask.shape}.")
        if not (inside := self.grid.nearest(mask) > 0).any():
            raise InputError("The region holds no voxel that was fitted. Check that its mask is in the data's space.")
        return region_effect(self.likelihood, self.posterior.unpooled_sd, inside)

    def classes(self, threshold: float = 0.0, probability: float = 0.95) -> Nifti1Image:
        """Each voxel's ``VoxelClass``: above the threshold, below minus it, between them, or none of these."""
        return self.grid.image(self._classes(threshold, probability), np.uint8)

    def expected_false_voxels(self, threshold: float = 0.0, probability: float = 0.95) -> float:
        """How many of the activated voxels are expected not to exceed the threshold."""
        activated = self._classes(threshold, probability) == VoxelClass.ACTIVATED
        return float(np.sum(1 - self.posterior.tails(threshold)[0][activated]))

    def clusters(self, threshold: float = 0.0, probability: float = 0.95) -> pd.DataFrame:
        """Face-connected clusters of activated, then deactivated voxels, largest first.

        A cluster's peak is its voxel with the highest posterior odds; ``x``, ``y`` and ``z`` are in mm.

        Parameters
        ----------
        threshold : float
            The size of effect that matters, in the data's units.
        probability : float
            How sure each voxel must be.

        Returns
        -------
        DataFrame
            One row for each cluster: its class and size, and its peak's position, effect, sd and probability.
        """
        mean = self.posterior.mean
        classes = self._classes(threshold, probability)
        above, below = self.posterior.tails(threshold)
        tables = []
        for kind, sign, tail in ((VoxelClass.ACTIVATED, 1, above), (VoxelClass.DEACTIVATED, -1, below)):
            labels = self.grid.clusters(classes == kind)
            ranked = self._surest_first(labels > 0, sign, tail, threshold)
            peaks = ranked[np.unique(labels[ranked], return_index=True)[1]]
            table = {
                "class": np.full(len(peaks), kind.name.lower()),
                **self.grid.cluster_sizes(labels),
                **dict(zip("xyz", self.grid.positions[peaks].T, strict=True)),
                "effect": mean[peaks],
                "sd": np.sqrt(self.posterior.interval_variance[peaks]),
                "probability": tail[peaks],
                "expected_false_voxels": np.bincount(labels, 1 - tail)[1:],
            }
            largest_first = np.argsort(-np.bincount(labels)[1:], kind="stable")
            tables.append(pd.DataFrame(table).iloc[largest_first])
        return pd.concat(tables, ignore_index=True)

    def peaks(
        self,
        threshold: float = 0.0,
        probability: float = 0.95,
        *,
        joint: bool = False,
        distance: float = PEAK_DISTANCE_MM,
        space: str | None = None,
        labels: Labels | ImageLike | None = None,
    ) -> pd.DataFrame:
        """The local peaks of the activated clusters and then of the deactivated ones, with anatomical names.

        Parameters
        ----------
        threshold : float
            The size of effect that matters, in the data's units.
        probability : float
            How sure each voxel must be.
        joint : bool
            List the peaks of the set whose voxels *all* exceed the threshold, with ``joint_ppm`` as the probability.
        distance : float
            A cluster's peaks are at least this many mm apart.
        space : str or None
            Such as ``"MNI"``, where names come from AAL3. By default, the images' header must say that they are in it.
        labels : Nifti1Image or path or None
            Your own atlas. A file's names are in the ``.tsv`` beside it.

        Returns
        -------
        DataFrame
            One row for each peak: its class, its cluster's number and size, ``x``, ``y`` and ``z``, the ``region`` that
            it is in or nearest to, the ``effect`` with its 95% interval, and the ``probability``.

        Examples
        --------
        >>> faces.peaks(threshold=0.1, space="MNI")
        """
        classes = self._classes(threshold, probability)
        above, below = self.posterior.tails(threshold)
        if joint:
            together = self.posterior.joint_probability(threshold)
            sets = [(VoxelClass.ACTIVATED, 1, together > probability, above, together)]
        else:
            signs = ((VoxelClass.ACTIVATED, 1, above), (VoxelClass.DEACTIVATED, -1, below))
            sets = [(kind, sign, classes == kind, tail, tail) for kind, sign, tail in signs]
        mean = self.posterior.mean
        reach = ndtri(0.975) * np.sqrt(self.posterior.interval_variance)
        effects = {"effect": mean, "lower_95": mean - reach, "upper_95": mean + reach}
        tables: list[pd.DataFrame] = []
        for kind, sign, selected, tail, shown in sets:
            ranked = self._surest_first(selected, sign, tail, threshold)
            table = peak_table(self.grid, kind.name.lower(), ranked, effects | {"probability": shown}, distance)
            table["cluster"] += sum(earlier["cluster"].nunique() for earlier in tables)
            tables.append(table)
        return with_names(pd.concat(tables, ignore_index=True), labels_for(self.grid, space, labels))

    def _surest_first(self, selected: np.ndarray, sign: int, tail: np.ndarray, threshold: float) -> np.ndarray:
        places = np.flatnonzero(selected)
        # Sure voxels' probabilities round to one, and a lump's voxels share its doubt, so scores break ties.
        shortfall = (threshold - sign * self.posterior.mean[places]) / np.sqrt(self.posterior.variance[places])
        return places[np.lexsort((shortfall, -tail[places].round(4)))]

    def _classes(self, threshold: float, probability: float) -> np.ndarray:
        if not (threshold >= 0 and 0.5 < probability < 1):
            raise UsageError("Classes need a threshold of zero or more, and a probability between 0.5 and 1.")
        chances = (*self.posterior.tails(threshold), self.posterior.negligible(threshold))
        decided = [chance > probability for chance in chances]
        return np.select(decided, list(VoxelClass)[:3], VoxelClass.UNDECIDED)
