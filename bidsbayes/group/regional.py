"""A group contrast under the spatial hierarchical model of Bowman et al. (2008), given an atlas."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy.linalg import null_space
from scipy.special import stdtr

from bidsbayes.compute.threads import serial_blas
from bidsbayes.geometry import Domain, Parcels
from bidsbayes.group.regional_gibbs import RegionalChains, RegionalData, sample_regions
from bidsbayes.group.residuals import moderated
from bidsbayes.group.subjects import SubjectModel
from bidsbayes.inference import probability_above
from bidsbayes.inference.chains import Sampler, some_draws
from bidsbayes.inference.false_discovery import probability_real
from bidsbayes.inputs.choices import MAX_ATLAS_REGIONS
from bidsbayes.inputs.errors import InputError
from bidsbayes.spatial import MapLikelihood
from bidsbayes.spatial.draws import check_draws
from bidsbayes.spatial.shared_noise import discount_shared_noise
from bidsbayes.spatial.zeros import ExactZeros, exceedance, learn_zeros

Array = np.ndarray

_FEWEST_VOXELS = 5
_DRAWS_FOR_MAPS = 1000


@dataclass(frozen=True, eq=False)
class RegionalMaps:
    """One contrast's posterior, at the voxels that every subject has and that are in a region.

    Attributes
    ----------
    parcels : Parcels
        The G regions that have at least five such voxels.
    zeros : ExactZeros or None
        Where voxels have no effect, unless the PPM is Gaussian. Regions' means may then be zero too.
    """

    parcels: Parcels
    data: RegionalData
    chains: RegionalChains
    zeros: ExactZeros | None = None

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<RegionalMaps | {len(self.labels):,} regions, {self.grid.size:,} voxels, {state}>"

    @property
    def grid(self) -> Domain:
        """The voxels."""
        return self.parcels.domain

    @property
    def labels(self) -> tuple[int, ...]:
        """The regions' labels in the atlas."""
        return self.parcels.labels

    @property
    def names(self) -> tuple[str, ...]:
        """The regions' names."""
        return self.parcels.names

    @property
    def order(self) -> Array:
        """The indices ``(N,)`` of the grid's voxels, in order of region."""
        return self.parcels.order

    def protected(self, likelihood: MapLikelihood, seed: int, n_threads: int | None) -> RegionalMaps:
        """These maps with exact zeros, which are learnt from the contrast's likelihood at the grid's voxels."""
        mean, variance = (part[np.argsort(self.order)] for part in self._moments)
        unit = np.median(likelihood.precision) ** -0.5
        noise_kept = np.median(variance * likelihood.precision) ** 0.5
        with serial_blas():
            discounted, _ = discount_shared_noise(likelihood.in_units_of(unit), n_threads)
            zeros = learn_zeros(discounted, self.grid.graph, mean, unit, min(noise_kept, 1), seed, n_threads)
        return replace(self, zeros=zeros)

    @property
    def converged(self) -> bool:
        """Whether the chains mixed."""
        return self.chains.mixing.mixed

    @property
    def mean(self) -> Nifti1Image:
        """Each voxel's posterior mean."""
        return self._image(self._moments[0])

    @property
    def variance(self) -> Nifti1Image:
        """Each voxel's posterior variance."""
        return self._image(self._moments[1])

    @property
    def sd(self) -> Nifti1Image:
        """Each voxel's posterior standard deviation."""
        return self._image(np.sqrt(self._moments[1]))

    def ppm(self, threshold: float = 0.0) -> Nifti1Image:
        """P(a voxel's effect > threshold)."""
        count = min(_DRAWS_FOR_MAPS, self.chains.draws.effect[..., 0].size)
        limit = self.zeros.field_limit(threshold)[self.order] if self.zeros else threshold
        chances = (probability_above(mean - limit, sd, 0) for mean, sd in self._conditionals(count))
        field_above = (reduce(np.add, chances) / count)[np.argsort(self.order)]
        return self.grid.image(self.zeros.probability_above(threshold, field_above) if self.zeros else field_above)

    def region_ppm(self, threshold: float = 0.0) -> Nifti1Image:
        """P(the mean effect of the voxel's region > threshold)."""
        return self.parcels.image(self.regions(threshold)["probability"].to_numpy())

    def draws(self, count: int = 1000, seed: int = 0) -> Array:
        """``(count, N)`` draws of the whole map, at the voxels of ``grid.mask``."""
        check_draws(count, len(self.order))
        rng = np.random.default_rng(seed)
        maps = np.empty((count, len(self.order)), np.float32)
        for values, pair in zip(maps, self._conditionals(count), strict=True):
            values[self.order] = rng.normal(*pair)
            if self.zeros:
                values[:] = self.zeros.imposed(values, rng)
        return maps

    def regions(self, threshold: float = 0.0) -> pd.DataFrame:
        """One row for each region: its mean effect with a 90% interval, and the correlation between its voxels.

        ``probability`` is that its mean exceeds the threshold, and ``probability_below`` that it is below minus it.
        """
        draws = self.chains.draws
        effect, within = (
            some_draws(part, None) for part in (draws.effect, draws.variance / (draws.variance + draws.noise))
        )
        table = {
            "label": self.labels,
            "region": self.names,
            "voxels": self.data.sizes,
            "effect": effect.mean(axis=0),
            "sd": effect.std(axis=0),
            **dict(zip(("lower", "upper"), np.quantile(effect, [0.05, 0.95], axis=0), strict=True)),
            "probability": self._exceeds(effect, threshold),
            "probability_below": self._exceeds(-effect, threshold),
            "within_correlation": within.mean(axis=0),
            "within_correlation_sd": within.std(axis=0),
        }
        return pd.DataFrame(table)

    @property
    def covariance(self) -> pd.DataFrame:
        """The posterior mean of the covariance, over subjects, between regions' effects."""
        return pd.DataFrame(self.chains.covariance, index=list(self.names), columns=list(self.names))

    @property
    def pairs(self) -> pd.DataFrame:
        """One row for each pair of regions: covariance, correlation, and the probability that they are positive."""
        chains = self.chains
        pairs = np.triu_indices(len(self.names))
        table = {name: getattr(chains, name)[pairs] for name in ("covariance", "correlation", "correlation_sd")}
        first, second = (np.array(self.names)[index] for index in pairs)
        return pd.DataFrame({"first": first, "second": second, **table, "probability": chains.positive[pairs]})

    def _exceeds(self, draws: Array, threshold: float) -> Array:
        """From ``(S, G)`` draws. Regions' means are as many findings, whose scores show how many of them are real."""
        share = (np.sum(draws > threshold, axis=0) + 0.5) / (len(draws) + 1)
        if self.zeros is None:
            return share
        scores = draws.mean(axis=0) / draws.std(axis=0)
        rise_is_real = probability_real(len(scores) * stdtr(len(self.data.means), -scores))
        dip_is_real = probability_real(len(scores) * stdtr(len(self.data.means), scores))
        return exceedance(threshold, share, rise_is_real, dip_is_real)

    def _conditionals(self, count: int) -> Iterator[tuple[Array, Array]]:
        """The voxels' Gaussian means and sds, given each of ``count`` draws of everything else."""
        data = self.data
        draws = self.chains.draws
        for row in zip(
            *(some_draws(part, count) for part in (draws.level, draws.offset, draws.spread, draws.noise)), strict=True
        ):
            level, offset, spread, noise = data.at_voxels(np.array(row))
            kept = spread / (spread + data.leverage * noise / data.weights)
            yield level - offset + kept * (data.estimate - level), np.sqrt(spread * (1 - kept))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        count = min(_DRAWS_FOR_MAPS, self.chains.draws.effect[..., 0].size)
        sums = np.zeros((2, len(self.order)))
        for mean, sd in self._conditionals(count):
            sums += mean, mean**2 + sd**2
        return sums[0] / count, sums[1] / count - (sums[0] / count) ** 2

    def _image(self, values: Array) -> Nifti1Image:
        return self.grid.image(values[np.argsort(self.order)])


def surest_first(regions: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Either sign counts. Scores give the order, since the sampled probabilities of sure regions are all alike."""
    return regions.iloc[np.argsort((threshold - regions["effect"].abs()) / regions["sd"], kind="stable")]


def fit_regions(model: SubjectModel, row: Array, parcels: Parcels, sampler: Sampler) -> RegionalMaps:
    """Sample one weighted sum of the columns of the model's design, whose other effects have flat priors."""
    stack = model.stack
    parcels = parcels.restricted(np.isfinite(stack.effects).all(axis=0), _FEWEST_VOXELS)
    if not 0 < len(parcels.labels) <= MAX_ATLAS_REGIONS:
        raise InputError(
            f"{len(parcels.labels):,} of the atlas's regions have {_FEWEST_VOXELS} voxels that every subject has, and "
            f"from 1 to {MAX_ATLAS_REGIONS:,} must. Check that it is in the subjects' template, and exclude subjects "
            "who lack much."
        )
    voxels = np.flatnonzero(stack.grid.shared_with(parcels.domain))[parcels.order]
    with serial_blas():
        data = regional_data(stack.effects[:, voxels], model.design.matrix, row, model.subject_weights, parcels.sizes)
        chains = sample_regions(data, sampler)
    return RegionalMaps(parcels, data, chains)


def regional_data(effects: Array, design: Array, row: Array, subject_weights: Array, sizes: Array) -> RegionalData:
    """Reduce ``(n, V)`` effects, whose voxels are in order of region.

    The paper gives a region's voxels one variance. Real ones differ several times over, so each gets a weight.
    """
    roots = np.sqrt(subject_weights / subject_weights.mean())
    starts = np.cumsum(sizes) - sizes
    whitened = roots[:, None] * design
    estimator = row @ np.linalg.pinv(whitened)
    maps = (np.vstack([estimator, null_space(whitened.T).T]) * roots).astype(np.float32) @ effects
    estimate = maps[0].astype(float)
    residuals = maps[1:]
    weights = np.ones(effects.shape[1])

    def about_means() -> tuple[Array, Array]:
        means = np.array([np.add.reduceat(weights * one, starts) for one in residuals]) / np.add.reduceat(
            weights, starts
        )
        return means, reduce(
            np.add, (np.square(one - np.repeat(mean, sizes)) for one, mean in zip(residuals, means, strict=True))
        )

    squares = about_means()[1]
    if not (typical := np.add.reduceat(squares, starts) / sizes).all():
        raise InputError("In some region the subjects' maps do not differ from voxel to voxel. Give unaveraged maps.")
    freedom = np.full(len(squares), len(residuals))
    weights = 1 / moderated(np.maximum(squares / np.repeat(typical, sizes), 1e-6), freedom)[0]
    means, squares = about_means()
    squares = np.add.reduceat(weights * squares, starts)
    scales = np.mean(means**2, axis=0)
    return RegionalData(sizes, estimate, weights, float(estimator @ estimator), means, squares, scales)
