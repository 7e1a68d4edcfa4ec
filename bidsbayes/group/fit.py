"""The multilevel, multi-site model, from subjects' maps to group contrasts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from nibabel import Nifti1Image

from bidsbayes.compute.threads import serial_blas
from bidsbayes.geometry import Domain, Parcels
from bidsbayes.geometry.of_images import common_domain
from bidsbayes.glm import ContrastMaps, RegionEffect
from bidsbayes.glm.any_effect import AnyEffect, any_effect
from bidsbayes.glm.estimability import independent_rows
from bidsbayes.group.design import FEWEST_DEGREES_OF_FREEDOM, SiteDesign
from bidsbayes.group.region_values import subject_means
from bidsbayes.group.regional import RegionalMaps, fit_regions
from bidsbayes.group.residuals import GroupNoise, measure_noise
from bidsbayes.group.sites import SiteEffects, site_effects
from bidsbayes.group.stack import Stack, read_on_grid, stack_maps
from bidsbayes.group.subjects import SubjectModel, learn_variances
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.choices import DEFAULT_DRAWS, Inference, PpmName, PriorName
from bidsbayes.inputs.contrasts import ContrastLike, contrast_weights
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import ImageLike, load_image, peek_image
from bidsbayes.inputs.regions import places_in
from bidsbayes.spatial import MapLikelihood
from bidsbayes.spatial.model import check_prior
from bidsbayes.spatial.posterior import fit_map
from bidsbayes.spatial.protected import protect


@dataclass(frozen=True, eq=False)
class GroupMaps(ContrastMaps):
    """A contrast's mean over sites, as at the first level, and how it differs between them."""

    fit: GroupFit
    by_site: SiteEffects

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<GroupMaps | {self.grid.size:,} voxels, {len(self.sites)} sites, {state}>"

    @property
    def sites(self) -> dict[str, int]:
        """The sites that have data on this contrast, each with its row in ``by_site``."""
        return {name: row for row, name in enumerate(self.fit.sites) if self.by_site.precisions[row].any()}

    @property
    def heterogeneity(self) -> Nifti1Image:
        """The standard deviation of the effect between sites."""
        return self.grid.image(np.sqrt(self.by_site.heterogeneity))

    def site_effect(self, site: str) -> tuple[Nifti1Image, Nifti1Image]:
        """The posterior mean and sd at one site: its own estimate, partially pooled with the others'."""
        row = self.fit.sites.index(site)
        spread = self.by_site.heterogeneity
        pooled = 1 / (1 + self.by_site.precisions[row] * spread)
        mean = pooled * self.posterior.mean + (1 - pooled) * self.by_site.estimates[row]
        return self.grid.image(mean), self.grid.image(
            np.sqrt(pooled * spread + pooled**2 * self.posterior.interval_variance)
        )

    def region_at(self, places: np.ndarray) -> RegionEffect:
        """As ``region``, for some of ``grid``'s places: their indices, or ``(N,)`` booleans."""
        found = super().region_at(places)
        # The region's own t allows for the doubt about its variance, which the voxels' errors hold already.
        return replace(found, sd=found.sd / self.fit.noise.doubt**0.5)

    def new_site_ppm(self, threshold: float = 0.0) -> Nifti1Image:
        """P(the effect at a site that was not studied > threshold)."""
        return self.grid.image(self.posterior.tails(threshold, self.by_site.heterogeneity)[0])

    def without_site(self, site: str) -> ContrastMaps:
        """Variational maps from the other sites, with variances and covariates' effects as all sites gave them."""
        return replace(self.fit, sampler=None).maps_of(*self.by_site.likelihood(without=self.fit.sites.index(site)))


@dataclass(frozen=True, eq=False)
class GroupFit:
    """A fitted group. As at the first level, the spatial prior is put on each contrast as it is asked for.

    Attributes
    ----------
    subjects : DataFrame
        One row for each: its site, voxels, residual variance against its site's usual one, and its weight.
    """

    model: SubjectModel
    noise: GroupNoise
    subjects: pd.DataFrame
    prior: PriorName = "adaptive"
    seed: int = 0
    sampler: Sampler | None = None
    ppm: PpmName = "protected"
    _latest_by_site: dict[tuple[float, ...], SiteEffects] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        people = f"{len(self.subjects):,} subjects at {len(self.sites)} sites"
        return f"<GroupFit | {people}, {self.grid.size:,} voxels, {self.prior} prior>"

    @property
    def grid(self) -> Domain:
        """The voxels that enough subjects have."""
        return self.model.stack.grid

    @property
    def sites(self) -> tuple[str, ...]:
        """The sites' names."""
        return self.model.design.sites

    @cached_property
    def count(self) -> Nifti1Image:
        """How many subjects each voxel has."""
        return self.grid.image(np.isfinite(self.model.stack.effects).sum(axis=0), np.int32)

    @property
    def between_subject_sd(self) -> dict[str, Nifti1Image]:
        """At each site. Without first-level variances it includes the first level's noise."""
        return {name: self.grid.image(np.sqrt(row)) for name, row in zip(self.sites, self.model.between, strict=True)}

    def region_values(self, mask: ImageLike) -> pd.DataFrame:
        """One row for each subject: its ``site``, and the mean ``value`` of its map over its ``voxels`` in a mask."""
        return self.subjects[["site"]].join(subject_means(self.model.stack, places_in(mask, self.grid)))

    def shrunk_subjects(self) -> Iterator[Nifti1Image]:
        """Each subject's posterior mean, drawn towards what the group predicts for it: the noisier, the more."""
        model = self.model
        with serial_blas():
            (coefficients,) = model.over_blocks(lambda _, fit: [fit.coefficients.astype(np.float32)])
        for index, site in enumerate(model.design.members.argmax(axis=0)):
            expected = model.design.matrix[index].astype(np.float32) @ coefficients
            own = model.stack.effects[index]
            noise = 0 if model.stack.variances is None else model.stack.variances[index]
            kept = model.between[site] / (model.between[site] + noise)
            yield self.grid.image(np.nan_to_num(expected + kept * (own - expected)))

    def contrast(self, contrast: ContrastLike) -> GroupMaps:
        """The posterior of an expression of the design's columns, a mapping of those to weights, or weights.

        Returns
        -------
        GroupMaps

        Examples
        --------
        >>> fit.contrast("patients").new_site_ppm(0.1)
        """
        weights = contrast_weights(contrast, self.model.design.columns)
        by_site = self._by_site(weights)
        (loading,) = self._loadings(weights[None])
        likelihood, added = by_site.likelihood()
        maps = self.maps_of(replace(likelihood, loading=tuple(loading)), added)
        return GroupMaps(maps.grid, maps.likelihood, maps.posterior, self, by_site)

    def regional(
        self,
        contrast: ContrastLike,
        atlas: ImageLike,
        names: Mapping[int, str] | None = None,
        *,
        n_draws: int = DEFAULT_DRAWS,
    ) -> RegionalMaps:
        """The contrast under the model of Bowman et al. (2008), in which an atlas's regions replace the spatial prior.

        Parameters
        ----------
        contrast : str, mapping or sequence of float
            As for ``contrast``.
        atlas : Nifti1Image or path
            Whole numbers on any grid of the subjects' template, with zero for no region.
        names : mapping of int to str, optional
            What the numbers stand for.
        n_draws : int
            How many draws the sampler keeps.

        Returns
        -------
        RegionalMaps

        Examples
        --------
        >>> fit.regional("patients", "atlas.nii.gz").regions(0.1)
        """
        weights = contrast_weights(contrast, self.model.design.columns)
        (row,) = self.model.design.recast(weights[None])
        parcels = Parcels.from_atlas(self.grid, atlas, names)
        found = fit_regions(self.model, row, parcels, Sampler(n_draws, self.seed, self.model.n_threads))
        if self.ppm == "gaussian":
            return found
        likelihood = self._by_site(weights).likelihood()[0].within(self.grid.shared_with(found.grid))
        return found.protected(likelihood, self.seed, self.model.n_threads)

    def _loadings(self, rows: np.ndarray) -> np.ndarray:
        """``(Q, columns)``, whose products are the covariances of the rows' estimates at a typical voxel."""
        design = self.model.design
        root = np.linalg.cholesky(design.matrix.T * self.model.subject_weights @ design.matrix)
        return np.linalg.solve(root, design.recast(rows).T).T

    def _by_site(self, weights: np.ndarray) -> SiteEffects:
        """The latest is kept, since a contrast's regional model needs the same as its maps."""
        key = tuple(weights.tolist())
        found = self._latest_by_site.get(key)
        if found is None:
            self._latest_by_site.clear()
            with serial_blas():
                found = site_effects(self.model, self.noise, weights, np.random.default_rng([self.seed, 1]))
            self._latest_by_site[key] = found
        return found

    def any_effect(self, *contrasts: ContrastLike) -> AnyEffect:
        """The F contrast of these rows: where any of them is not zero."""
        rows = np.array([contrast_weights(contrast, self.model.design.columns) for contrast in contrasts])
        return self.any_effect_of(*self.scores(independent_rows(rows)))

    def any_effect_of(self, scores: np.ndarray, largest_error: np.ndarray, noise: MapLikelihood) -> AnyEffect:
        """An F contrast, from what ``scores`` returns."""
        return any_effect(
            self.grid,
            scores,
            largest_error,
            noise.null_maps,
            prior=self.prior,
            ppm=self.ppm,
            freedom=noise.freedom,
            seed=self.seed,
            n_threads=self.model.n_threads,
        )

    def scores(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, MapLikelihood]:
        """Independent standardised estimates ``(Q, N)`` that span an F contrast's rows.

        With them come the rows' largest standard error ``(N,)``, and a likelihood that has their noise.
        """
        loadings = self._loadings(rows)
        found = [
            self._by_site(row).likelihood() for row in np.linalg.solve(np.linalg.cholesky(loadings @ loadings.T), rows)
        ]
        errors = np.array([np.sqrt(1 / one.precision + added) for one, added in found])
        scores = np.array([one.estimate for one, _ in found]) / errors
        return scores, errors.max(axis=0) * np.linalg.norm(loadings, axis=1).max(), found[0][0]

    def maps_of(self, likelihood: MapLikelihood, added: np.ndarray) -> ContrastMaps:
        """Join a likelihood with the spatial prior, then add a variance that the prior cannot reduce."""
        posterior = fit_map(
            likelihood,
            self.grid.graph,
            prior=self.prior,
            unpooled_variance=added,
            sampler=self.sampler,
            seed=self.seed,
            n_threads=self.model.n_threads,
        )
        if self.ppm == "protected":
            posterior = protect(posterior, self.seed, self.model.n_threads)
        likelihood = replace(likelihood, precision=1 / (1 / likelihood.precision + added))
        return ContrastMaps(self.grid, likelihood, posterior)


def fit_group(
    effects: Sequence[ImageLike],
    variances: Sequence[ImageLike] | None,
    design: pd.DataFrame,
    *,
    mask: ImageLike | None = None,
    meshes: Sequence[object] | Mapping[str, object] | None = None,
    sites: Sequence[object] | None = None,
    prior: PriorName = "adaptive",
    ppm: PpmName = "protected",
    robust: bool = True,
    between_variance: float | Mapping[str, float] | None = None,
    inference: Inference = "vb",
    n_draws: int = DEFAULT_DRAWS,
    seed: int = 0,
    n_threads: int | None = None,
) -> GroupFit:
    """Fit subjects within sites (after Woolrich et al. 2004, NeuroImage 21:1732), with a spatial prior on contrasts.

    Parameters
    ----------
    effects, variances : list of Nifti1Image or path
        One unsmoothed 3D image for each person, in one template but on any grids. Voxels with NaN, no positive
        variance or (without variances) an effect of zero are missing. The variances may be ``None``.
    design : DataFrame
        One row for each person, used as given. Do not put sites in it.
    mask : Nifti1Image or path or None
        Gives the grid (default: the subjects' commonest), and limits the voxels.
    meshes : pair, optional
        For maps on a surface, as for ``fit_glm``. The default is the mean of the meshes that the maps hold.
    sites : sequence or None
        Each person's site. Sites get their own mean and variance, and covariates are estimated within them.
    prior : str
        ``"adaptive"``, ``"laplacian"``, ``"global"`` or ``"flat"``.
    ppm : str
        ``"protected"`` lets an effect be exactly zero; ``"gaussian"`` assumes that none is.
    robust : bool
        Down-weight wild subjects, and wild values.
    between_variance : float or Mapping[str, float] or None
        The between-subject variance, or each site's, if it is known and not to be learnt.
    inference : str
        ``"mcmc"`` samples each contrast's map, with the prior's strength unknown; ``"vb"`` learns that strength.
    n_draws : int
        How many draws ``"mcmc"`` takes.
    seed : int
        The same seed gives the same maps, with any number of threads.
    n_threads : int or None
        The default is every core that the process may use.

    Returns
    -------
    GroupFit
        The variances within and between sites. Ask it for contrasts.

    Examples
    --------
    >>> design = pd.DataFrame({"mean": 1, "age": people["age"]})
    >>> fit = fit_group(effect_files, variance_files, design, sites=people["site"])
    >>> fit.contrast("age").ppm(0.01)
    """
    check_prior(prior, ppm)
    planned = SiteDesign.from_table(design, sites)
    sampler = Sampler.from_options(inference, n_draws, seed, n_threads)
    if isinstance(effects, str) or isinstance(variances, str):
        raise TypeError("Give the effects as a list, with an image or a path for each person, and the variances too.")
    if len(effects) != len(design) or (variances is not None and len(variances) != len(design)):
        raise InputError(f"The design has {len(design)} rows. Give that many effects, and that many variances or None.")
    mask = None if mask is None else load_image(mask, "The mask", dense=True)
    grid = common_domain([peek_image(effect, "An effect", dense=True) for effect in effects], mask, meshes)
    pairs = zip(effects, [None] * len(effects) if variances is None else variances, strict=True)
    readers = [partial(read_on_grid, grid, effect, variance) for effect, variance in pairs]
    stack = stack_maps(grid, readers, fewest_subjects(planned), n_threads)
    return fit_stack(
        stack,
        planned,
        prior=prior,
        ppm=ppm,
        robust=robust,
        between_variance=between_variance,
        sampler=sampler,
        seed=seed,
        n_threads=n_threads,
    )


def fewest_subjects(design: SiteDesign) -> int:
    """How many subjects a voxel needs: enough for the covariates and a variance, and a tenth of all."""
    n_coefficients = len(design.to_model) if design.n_means else len(design.to_model) - 1
    return max(n_coefficients + FEWEST_DEGREES_OF_FREEDOM, len(design.matrix) // 10)


def fit_stack(
    stack: Stack,
    design: SiteDesign,
    *,
    prior: PriorName = "adaptive",
    ppm: PpmName = "protected",
    robust: bool = True,
    between_variance: float | Mapping[str, float] | None = None,
    sampler: Sampler | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> GroupFit:
    """``fit_group``, for maps that are already on one grid."""
    n, size = stack.effects.shape
    with serial_blas():
        if between_variance is None:
            model, ratios = learn_variances(stack, design, robust=robust, n_threads=n_threads)
            noise = measure_noise(model, np.random.default_rng(seed))
        else:
            known = (
                between_variance
                if isinstance(between_variance, Mapping)
                else dict.fromkeys(design.sites, between_variance)
            )
            between = np.repeat([[max(known[site], 1e-30)] for site in design.sites], size, axis=1).astype(np.float32)
            model = SubjectModel(stack, design, between, np.ones(n, np.float32), False, n_threads)
            ratios = np.ones(n)
            noise = replace(measure_noise(model, np.random.default_rng(seed)), scale=np.ones(size), doubt=1.0)
    subjects = {
        "site": np.array(design.sites)[design.members.argmax(axis=0)],
        "voxels": [int(np.isfinite(row).sum()) for row in stack.effects],
        "residual_ratio": ratios,
        "weight": 1 / model.inflation,
    }
    return GroupFit(model, noise, pd.DataFrame(subjects), prior, seed, sampler, ppm)
