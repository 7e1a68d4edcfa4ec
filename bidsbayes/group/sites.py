"""A contrast at each site, how much it differs between sites, and its mean over them."""

from dataclasses import dataclass

import numpy as np

from bidsbayes.geometry import Graph
from bidsbayes.group.residuals import GroupNoise, widening
from bidsbayes.group.subjects import WINDOW_VOXELS, BlockFit, SubjectModel
from bidsbayes.inference.batched import packed_index
from bidsbayes.spatial import MapLikelihood

Array = np.ndarray

# A site whose variance is this many times the best one's has no data on a contrast.
_NO_DATA = 1e5
# Differences between sites count as real once they exceed chance by this many standard errors.
_SURE = 2.0
# Windows in voxels, each with the standard errors that a difference within it needs.
_LOCAL_WINDOWS = ((WINDOW_VOXELS, 3.0), (1.0, 5.0))


@dataclass(frozen=True, eq=False)
class SiteEffects:
    """One contrast, with site effects ~ N(their mean, heterogeneity).

    Attributes
    ----------
    estimates, precisions : ndarray
        ``(S, N)`` from each site's own subjects; the precision is zero where a site has no data.
    dependence : ndarray
        ``(N,)`` how much the covariates that sites share change the variance of the estimates' mean.
    heterogeneity : ndarray
        ``(N,)`` a variance.
    local : ndarray
        ``(N,)`` the part of it that is not brain-wide. It is as smooth as the effect, so no spatial prior reduces it.
    freedom : int
        How many independent residual maps the subjects give.
    subject_nulls, site_nulls : ndarray or None
        ``(maps, N)`` noise with the spatial covariance of the two levels.
    """

    estimates: Array
    precisions: Array
    dependence: Array
    heterogeneity: Array
    local: Array
    freedom: int
    subject_nulls: Array | None
    site_nulls: Array | None = None

    def __repr__(self) -> str:
        return f"<SiteEffects | {len(self.estimates)} sites, {len(self.heterogeneity):,} voxels>"

    def likelihood(self, without: int | None = None) -> tuple[MapLikelihood, Array]:
        """The likelihood of the mean over sites, with or without one, and the variance that ``local`` adds to it."""
        precisions = self.precisions.copy()
        if without is not None:
            precisions[without] = 0
        shares = precisions / (1 + precisions * self.heterogeneity)
        covered = shares.sum(axis=0) > 0
        shares /= np.where(covered, shares.sum(axis=0), 1)
        sampling = self.dependence * np.sum(shares**2 / np.where(precisions > 0, precisions, 1), axis=0)
        variance = sampling + (self.heterogeneity - self.local) * np.sum(shares**2, axis=0)
        variance = np.where(covered, variance, _NO_DATA * np.median(variance[covered]))
        nulls = self.subject_nulls
        if nulls is not None and self.site_nulls is not None:
            share = np.where(covered, sampling / variance, 1).astype(np.float32)
            nulls = np.sqrt(share) * nulls
            rest = np.sqrt(1 - share)
            for mixed, of_sites in zip(nulls, self.site_nulls, strict=True):
                mixed += rest * of_sites
        likelihood = MapLikelihood(np.sum(shares * self.estimates, axis=0), 1 / variance, nulls, freedom=self.freedom)
        return likelihood, self.local * np.sum(shares**2, axis=0)


def site_effects(model: SubjectModel, noise: GroupNoise, weights: Array, rng: np.random.Generator) -> SiteEffects:
    """Split a contrast of the user's columns by site."""
    design = model.design
    on_mean, on_covariates = np.split(design.to_model @ weights, [1])
    on_mean[np.abs(on_mean) < 1e-9 * np.abs(on_covariates).max(initial=0)] = 0
    size = design.matrix.shape[1]
    members = design.members.astype(np.float32)
    square = packed_index(*np.indices((size, size)))

    def of_means(_: slice, fit: BlockFit) -> list[Array]:
        """Each site has its own mean, and shares the covariates' effects."""
        rows = np.hstack([on_mean * np.eye(design.n_means), np.tile(on_covariates, (design.n_means, 1))])
        covariance = np.einsum("si,ijn,tj->stn", rows, fit.inverse[square], rows, optimize=True)
        precisions = 1 / np.einsum("ssn->sn", covariance) * (members @ fit.weights > 0)
        dependence = np.einsum("sn,stn,tn->n", precisions, covariance, precisions) / precisions.sum(axis=0)
        return [rows @ fit.coefficients, precisions, dependence]

    def of_covariates(_: slice, fit: BlockFit) -> list[Array]:
        """Each site's estimate is the common one, plus what that site's residuals add along the tested direction."""
        row = np.append(np.zeros(design.n_means), on_covariates)
        solved = np.tensordot(row, fit.inverse[square], 1)
        tested = (design.matrix @ (solved / (row @ solved))).astype(np.float32)
        precisions = members @ (fit.weights * tested**2)
        own = members @ (fit.weights * tested * fit.residuals) / np.maximum(precisions, 1e-30)
        return [row @ fit.coefficients + own, precisions, np.ones(len(own[0]))]

    estimates, precisions, dependence = model.over_blocks(of_means if on_mean.any() else of_covariates)
    precisions = precisions / noise.scale
    precisions[precisions * _NO_DATA < np.maximum(precisions.max(axis=0), np.median(precisions.max(axis=0)))] = 0
    estimates = np.where(precisions > 0, estimates, 0)
    heterogeneity, local, nulls = _heterogeneity(
        estimates, precisions, noise, model.stack.grid.graph, rng, model.n_threads
    )
    return SiteEffects(estimates, precisions, dependence, heterogeneity, local, noise.freedom, noise.null_maps, nulls)


def _heterogeneity(
    estimates: Array,
    precisions: Array,
    noise: GroupNoise,
    graph: Graph,
    rng: np.random.Generator,
    n_threads: int | None,
) -> tuple[Array, Array, Array | None]:
    """The variance between sites, by the moments of DerSimonian and Laird (1986); its local part; null maps.

    A few sites say little at one voxel. Over the brain they show how large their differences are at each spatial
    scale; those at the largest scales rest on few numbers, and are widened to match.
    """
    total = precisions.sum(axis=0) + 1e-30
    freedom = np.maximum((precisions > 0).sum(axis=0) - 1, 0)
    if not freedom.any():
        return np.zeros(graph.size), np.zeros(graph.size), None
    deviations = np.sqrt(precisions) * (estimates - (precisions * estimates).sum(axis=0) / total)
    excess = np.sum(deviations**2, axis=0) - freedom
    slope = total - np.sum(precisions**2, axis=0) / total
    if noise.power is None or noise.null_maps is None:
        return np.maximum(excess, 0) / np.maximum(slope, 1e-30) * widening(freedom), np.zeros(graph.size), None

    spectra = graph.spectra()
    bands = spectra.bands.ravel()
    n_maps = float(freedom.mean())
    observed = spectra.power(deviations) * len(deviations) / n_maps
    seen, expected, squared = (np.bincount(bands, part.ravel()) for part in (observed, noise.power, noise.power**2))
    modes = np.maximum(spectra.share_of_box * expected**2 / np.maximum(squared, 1e-30), 1) * n_maps
    ratio = seen / np.maximum(expected, 1e-30)
    beyond = np.where(ratio - 1 > _SURE * np.sqrt(2 / modes), (ratio - 1) * widening(modes), 0)
    extra = (beyond * expected / np.maximum(np.bincount(bands), 1))[spectra.bands]
    everywhere = spectra.variance(extra) * n_maps

    # Sites may also differ in one place only, as they do where the effect is.
    least_slope = 1e-3 * np.median(slope[freedom > 0])
    wide = np.full(graph.size, np.nan)
    local = np.zeros(graph.size)
    for width, needed in _LOCAL_WINDOWS:
        window = graph.window(width)
        more, local_slope = (window.mean(part.astype(np.float32)) for part in (excess - everywhere, slope))
        local_slope[local_slope <= least_slope] = np.nan
        chance = np.mean([np.var(window.mean(np.square(null))) for null in noise.null_maps[:4]]) * n_maps
        # Neighbours share their sites' differences, so a local estimate rests on few numbers.
        local = np.fmax(local, (more > needed * np.sqrt(chance)) * more / local_slope * widening(freedom + 2))
        wide = np.where(np.isnan(wide), everywhere / local_slope, wide)
    wide = np.nan_to_num(wide, nan=float(np.nanmedian(wide)))
    return wide + local, local, spectra.draw(extra, len(noise.null_maps), rng, n_threads) if extra.any() else None
