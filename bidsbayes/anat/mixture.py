"""Each tissue's distribution of intensities: a mixture of Gaussians, held as a table over bins of intensity.

Grey matter and CSF differ so much that voxels which hold both look like neither. So the brain's Gaussians are those of
the pure tissues and of blends of these two (Van Leemput et al. 2003, IEEE TMI 22:105), and a blend counts for the
tissue that fills most of it.
Intensities are in units that put white matter near one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bidsbayes.anat.template import AIR, BONE, CSF, GM, N_CLASSES, SOFT, WM

Array = np.ndarray

_BRIGHTEST = 2.5
_BINS = {1: 640, 2: 128}
_GREY_SHARES = np.arange(1, 6) / 6
_OUTSIDE = (BONE, BONE, SOFT, SOFT, SOFT, SOFT, AIR, AIR)
_LEAST_SD = 0.008
# The chances that a brain voxel is exactly zero, as masked voxels are, and that it fits none of its Gaussians.
_MASKED = 1e-8
_OUTLIER = 1e-6


def _recipes() -> tuple[Array, Array]:
    """Each Gaussian's class, and its mean as shares of the free means: three pure tissues, then those outside."""
    free = np.eye(3 + len(_OUTSIDE))
    rows = [(tissue, free[tissue]) for tissue in (GM, WM, CSF)]
    rows += [(GM if share >= 0.5 else CSF, share * free[GM] + (1 - share) * free[CSF]) for share in _GREY_SHARES]
    rows += zip(_OUTSIDE, free[3:], strict=True)
    return np.array([row[0] for row in rows]), np.array([row[1] for row in rows])


_CLASSES, _RECIPES = _recipes()
_MEMBERS = np.eye(N_CLASSES)[_CLASSES]


def bins_of(intensities: Array) -> Array:
    """The bin of each ``(N, C)`` intensity. Bin zero is for voxels that are zero in any channel."""
    count = _BINS[intensities.shape[1]]
    places = np.minimum(intensities * np.float32(count / _BRIGHTEST), count - 1).astype(np.intp)
    bins = places[:, 0] if places.shape[1] == 1 else places[:, 0] * count + places[:, 1]
    return np.where(intensities.min(axis=1) > 0, bins + 1, 0)


def _centres(channels: int) -> Array:
    count = _BINS[channels]
    return (np.indices((count,) * channels).reshape(channels, -1).T + 0.5) * _BRIGHTEST / count


@dataclass(frozen=True, eq=False)
class Mixture:
    """Free means (F, C) and covariances (F, C, C); Gaussians' weights in their classes; each class's share of zeros."""

    means: Array
    covariances: Array
    weights: Array
    masked: Array

    def __repr__(self) -> str:
        return f"<Mixture | {len(self.weights)} Gaussians, {self.means.shape[1]} channels>"

    @classmethod
    def guess(cls, intensities: Array, prior: Array) -> Mixture:
        """A start, from ``(N, C)`` intensities and their ``(N, 6)`` prior probabilities."""
        seen = intensities.min(axis=1) > 0
        values = intensities[seen]
        weights = prior[seen] ** 3 + 1e-9
        places = [(GM, 0.5), (WM, 0.6), (CSF, 0.3)]
        for kind in dict.fromkeys(_OUTSIDE):
            places += [(kind, (index + 0.5) / _OUTSIDE.count(kind)) for index in range(_OUTSIDE.count(kind))]
        order = np.argsort(values[:, 0])
        means = []
        for kind, quantile in places:
            ranks = np.cumsum(weights[order, kind], dtype=float)
            distances = np.abs(ranks / ranks[-1] - quantile)
            # In a tightly stripped head, one sample can hold most of the weight of a class outside the brain.
            near = order[distances <= max(0.15, distances.min())]
            means.append(np.average(values[near], axis=0, weights=weights[near, kind]))
        spread = np.where(np.arange(len(places)) < 3, 0.08, 0.15)[:, None, None] ** 2 * np.eye(values.shape[1])
        shares = np.where(_RECIPES.max(axis=1) == 1, 2.0, 1.0)
        masked = np.where(np.arange(N_CLASSES) > CSF, max(1 - seen.mean(), _MASKED), _MASKED)
        return cls(np.array(means), spread, shares / (_MEMBERS @ (shares @ _MEMBERS)), masked)

    @cached_property
    def _gaussians(self) -> tuple[Array, Array, Array]:
        """Each bin's offsets from the means (B, G, C), its weighted densities (B, G), and the precisions (G, C, C)."""
        offsets = _centres(self.means.shape[1])[:, None] - _RECIPES @ self.means
        precisions = np.linalg.inv(np.tensordot(_RECIPES, self.covariances, 1))
        densities = np.exp(-np.einsum("bgi,gij,bgj->bg", offsets, precisions, offsets, optimize=True) / 2) + 1e-30
        return offsets, self.weights * (densities / densities.sum(axis=0) + _OUTLIER / len(densities)), precisions

    @cached_property
    def table(self) -> Array:
        """The probability of each bin in each class, ``(bins, 6)``."""
        return np.vstack([self.masked, self._gaussians[1] @ _MEMBERS * (1 - self.masked)]).astype(np.float32)

    def refitted(self, counts: Array) -> Mixture:
        """A step of expectation maximisation, given each class's expected count in each bin."""
        offsets, densities, precisions = self._gaussians
        shares = densities * ((counts[1:] / (densities @ _MEMBERS)) @ _MEMBERS.T)
        totals = shares.sum(axis=0) + 1e-3
        channels = self.means.shape[1]
        weights = totals * np.einsum("gii->g", precisions)
        normal = _RECIPES.T @ (weights[:, None] * _RECIPES)
        shift = np.einsum("bg,bgi->gi", shares, offsets) / totals[:, None]
        means = self.means + np.linalg.solve(normal, _RECIPES.T @ (weights[:, None] * shift))
        scatter = np.einsum("bg,bgi,bgj->gij", shares, offsets, offsets, optimize=True)
        covariances = np.tensordot(_RECIPES.T, scatter, 1) / (totals @ _RECIPES)[:, None, None]
        least = max(_LEAST_SD, _BRIGHTEST / _BINS[channels] / 2) ** 2
        masked = np.where(np.arange(N_CLASSES) > CSF, counts[0] / (counts.sum(axis=0) + 1), 0).clip(_MASKED)
        return Mixture(means, covariances + least * np.eye(channels), totals / (_MEMBERS @ (totals @ _MEMBERS)), masked)

    def gain_tables(self) -> tuple[Array, Array]:
        """The slope and curvature of a voxel's log likelihood in the log of its gain, each ``(C, bins, 6)``."""
        offsets, densities, precisions = self._gaussians
        centres = _centres(self.means.shape[1])[:, None]
        shares = densities / (densities @ _MEMBERS @ _MEMBERS.T)
        slope = 1 - centres * np.einsum("gij,bgj->bgi", precisions, offsets)
        curvature = 1 + centres**2 * np.einsum("gii->gi", precisions)
        # Only the brain's tissues are uniform enough to show the field.
        tables = (
            np.einsum("bg,bgi,gk->ibk", shares, part, _MEMBERS * (np.arange(N_CLASSES) <= WM), optimize=True)
            for part in (slope, curvature)
        )
        slope, curvature = (np.pad(table, ((0, 0), (1, 0), (0, 0))).astype(np.float32) for table in tables)
        return slope, curvature
