"""The spatial-prior GLM, from images to contrasts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import numpy as np
import pandas as pd
from nibabel import Nifti1Image

from bidsbayes.compute.threads import blocks, serial_blas, thread_map
from bidsbayes.geometry.of_images import domain_of
from bidsbayes.glm.any_effect import AnyEffect, any_effect
from bidsbayes.glm.bad_scans import BadScans, fill_scans, find_bad_scans, with_censoring
from bidsbayes.glm.estimability import check_design, independent_rows
from bidsbayes.glm.fir import effect_weights, response_curves
from bidsbayes.glm.likelihood import Likelihood, pool_likelihoods
from bidsbayes.glm.ppm import ContrastMaps
from bidsbayes.glm.series import count_scans, masked_series
from bidsbayes.glm.temporal import fit_run
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.choices import DEFAULT_DRAWS, BadScanRule, Inference, PpmName, PriorName
from bidsbayes.inputs.contrasts import ContrastLike
from bidsbayes.inputs.errors import InputError, listing, suggest
from bidsbayes.inputs.images import ImageLike, load_image, opened, peek_image
from bidsbayes.inputs.regions import places_in
from bidsbayes.spatial import MapLikelihood
from bidsbayes.spatial.evidence import Evidence, Neighbourhoods, scores_of
from bidsbayes.spatial.model import check_prior
from bidsbayes.spatial.posterior import fit_map
from bidsbayes.spatial.protected import protect

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class GlmFit:
    """A fitted GLM. The spatial prior is put on each contrast as it is asked for.

    Priors on the separate effects would shrink a rare condition more than a common one, and so invent a
    difference between them.

    Attributes
    ----------
    bad_scans : tuple of BadScans
        For each run, the scans that ``fit_glm`` found to be bad, and censored.
    """

    likelihood: Likelihood
    prior: PriorName = "adaptive"
    seed: int = 0
    n_threads: int | None = None
    tissues: np.ndarray | None = None
    sampler: Sampler | None = None
    ppm: PpmName = "protected"
    bad_scans: tuple[BadScans, ...] = ()

    def __post_init__(self) -> None:
        check_prior(self.prior, self.ppm)

    def __repr__(self) -> str:
        return f"<GlmFit | {listing(self.effects, 3)}; {self.likelihood.grid.size:,} voxels, {self.prior} prior>"

    @property
    def effects(self) -> tuple[str, ...]:
        """The names that a contrast may use."""
        return self.likelihood.effects

    @property
    def mask(self) -> Nifti1Image:
        """The voxels that were fitted."""
        return self.likelihood.grid.mask_image()

    def contrast(self, contrast: ContrastLike) -> ContrastMaps:
        """The posterior of an expression such as ``"a - b"``, a mapping of names to weights, or weights.

        Returns
        -------
        ContrastMaps

        Examples
        --------
        >>> fit.contrast("face - house")
        >>> fit.contrast({"face": 1, "house": -1})
        """
        return self.maps_of(self.likelihood.of_contrast(effect_weights(contrast, self.effects)))

    def response_curves(self, mask: ImageLike) -> pd.DataFrame:
        """A finite impulse response's mean in a region named beforehand, for 1 s of each condition.

        Returns
        -------
        DataFrame
            ``condition``, ``time`` in seconds, ``effect``, and the ``lower`` and ``upper`` end of its 95% interval.

        Examples
        --------
        >>> plot_response_curves(fit.response_curves("fusiform.nii.gz"))
        """
        if not (inside := places_in(mask, self.likelihood.grid)).any():
            raise InputError("The region holds no voxel that was fitted. Check that its mask is in the data's space.")
        return response_curves(self.likelihood, inside)

    @cached_property
    def evidence(self) -> Evidence:
        """The log evidence at each voxel and in total, less that of the nuisance columns alone."""
        around = Neighbourhoods(self.likelihood.grid.graph, self.likelihood.null_maps, self.prior)
        return around.evidence(self._scores(np.eye(len(self.effects))))

    @property
    def log_evidence(self) -> Nifti1Image:
        """``evidence`` as an image. It compares fits that have the same data, mask and nuisance."""
        return self.likelihood.grid.image(self.evidence.voxels)

    def savage_dickey(self, *contrasts: ContrastLike) -> Nifti1Image:
        """The log Bayes factor for this model, against the one nested in it where all these contrasts are zero."""
        rows = independent_rows(np.array([effect_weights(contrast, self.effects) for contrast in contrasts]))
        around = Neighbourhoods(self.likelihood.grid.graph, self.likelihood.null_maps, self.prior)
        return self.likelihood.grid.image(around.any_effect(self._scores(rows)))

    def any_effect(self, *contrasts: ContrastLike) -> AnyEffect:
        """The F contrast of these rows: where any of them is not zero.

        Returns
        -------
        AnyEffect

        Examples
        --------
        >>> fit.any_effect("face", "house").ppm
        """
        rows = np.array([effect_weights(contrast, self.effects) for contrast in contrasts])
        least_precision = np.min([self.likelihood.of_canonical(row).precision for row in rows], axis=0)
        return self.any_effect_of(self._scores(independent_rows(rows), whole_basis=True), least_precision**-0.5)

    def _scores(self, rows: np.ndarray, *, whole_basis: bool = False) -> np.ndarray:
        likelihood = self.likelihood
        names = list(self.effects)
        if whole_basis:
            likelihood, names, rows = likelihood.spanning(rows)

        def of_block(block: slice) -> np.ndarray:
            return scores_of(*likelihood.of_rows(names, rows, block))

        with serial_blas():
            return np.hstack(thread_map(of_block, blocks(self.likelihood.estimate.shape[1], 2048), self.n_threads))

    def maps_of(self, likelihood: MapLikelihood) -> ContrastMaps:
        """Join one map's likelihood with the spatial prior."""
        grid = self.likelihood.grid
        posterior = fit_map(
            likelihood,
            grid.graph,
            prior=self.prior,
            tissues=self.tissues,
            sampler=self.sampler,
            seed=self.seed,
            n_threads=self.n_threads,
        )
        if self.ppm == "protected":
            posterior = protect(posterior, self.seed, self.n_threads)
        return ContrastMaps(grid, likelihood, posterior)

    def any_effect_of(self, scores: np.ndarray, largest_error: np.ndarray) -> AnyEffect:
        """An F contrast, from its ``(K, N)`` scores and the largest standard error ``(N,)`` of its rows."""
        grid = self.likelihood.grid
        nulls = self.likelihood.null_maps
        return any_effect(
            grid, scores, largest_error, nulls, prior=self.prior, ppm=self.ppm, seed=self.seed, n_threads=self.n_threads
        )


def fit_glm(
    bold: ImageLike | Sequence[ImageLike],
    design: pd.DataFrame | Sequence[pd.DataFrame],
    *,
    mask: ImageLike | None = None,
    meshes: Sequence[object] | Mapping[str, object] | None = None,
    effects: Sequence[str] | None = None,
    prior: PriorName = "adaptive",
    ppm: PpmName = "protected",
    tissues: Sequence[ImageLike] = (),
    ar_order: int = 3,
    bad_scans: BadScanRule = "censor",
    inference: Inference = "vb",
    n_draws: int = DEFAULT_DRAWS,
    seed: int = 0,
    n_threads: int | None = None,
) -> GlmFit:
    """Fit a GLM with AR noise and a spatial prior (Penny et al. 2005, NeuroImage 24:350).

    Data and design are used as given: nothing is scaled, filtered or smoothed. Only bad scans are censored.

    Parameters
    ----------
    bold : Nifti1Image, Cifti2Image, SurfaceImage or path, or a list of them
        A 4D image or a dense series, or a list of runs on one grid. Results are images of the same kind.
    design : DataFrame, or a list of them
        One row for each scan and one named column for each regressor, or a list with one for each run.
    mask : Nifti1Image or path or None
        One map on the same grid. Places that are constant or not finite are always left out.
    meshes : pair of path, GiftiImage or nilearn mesh, optional
        For CIFTI or GIFTI, the left and right midthickness. A ``SurfaceImage`` has its own.
    effects : sequence of str or None
        The columns that contrasts may name (default: all). The others are each run's own nuisance, except
        that ``<effect>_derivative`` and ``<effect>_dispersion`` let an effect's response have another shape.
    prior : str
        ``"adaptive"``, ``"tissue"``, ``"laplacian"``, ``"global"`` or ``"flat"``.
    ppm : str
        ``"protected"`` lets an effect be exactly zero; ``"gaussian"`` assumes that none is.
    tissues : list of Nifti1Image or path
        For the tissue prior, probability maps of GM, WM and CSF in the data's space, on any grid.
    ar_order : int
        The order of the noise's autoregression; 0 is ordinary least squares.
    bad_scans : str
        ``"censor"`` leaves out blank, non-finite and grossly outlying scans, and lists them in the log and in the
        fit's ``bad_scans``. ``"keep-outliers"`` leaves out only the first two kinds, and ``"keep"`` none.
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
    GlmFit
        The runs' pooled likelihood. Ask it for contrasts.

    Examples
    --------
    >>> fit = fit_glm("bold.nii.gz", design.matrix, mask="mask.nii.gz", effects=design.effects)
    >>> fit.contrast("face - house").ppm(0.1).to_filename("ppm.nii.gz")
    """
    check_prior(prior, ppm)
    sampler = Sampler.from_options(inference, n_draws, seed, n_threads)
    images = list(bold) if isinstance(bold, Sequence) and not isinstance(bold, str) else [bold]
    designs: list[pd.DataFrame] = list(design) if isinstance(design, list | tuple) else [design]
    headers = [peek_image(image, "BOLD data", dense=True) for image in images]
    mask_image = None if mask is None else load_image(mask, "The mask", dense=True)
    if isinstance(tissues, str):
        raise TypeError("Give the tissues as a list, even if one image holds them all.")
    tissue_images = [load_image(tissue, "A tissue's map") for tissue in tissues]
    if not all(isinstance(table, pd.DataFrame) for table in designs):
        raise TypeError("A design must be a pandas data frame, with a name for each column.")
    if len(images) != len(designs) or not images:
        raise InputError(f"There are {len(images)} runs and {len(designs)} designs. Give one design for each run.")

    designs = [table.rename(columns=str) for table in designs]
    columns = list(dict.fromkeys(name for table in designs for name in table.columns))
    if isinstance(effects, str):
        effects = [effects]
    wanted = columns if effects is None else list(effects)
    for name in wanted:
        if name not in columns:
            raise InputError(f"The design has no column '{name}'. {suggest(name, columns)}")
    if effects is None and len(images) > 1:
        raise InputError("With several runs, name the effects that they share; other columns are each run's own.")

    runs = []
    found: list[BadScans] = []
    for source, header, table in zip(images, headers, designs, strict=True):
        present = [name for name in wanted if name in table.columns]
        with opened(source if isinstance(source, str | PathLike) else header, "BOLD data", dense=True) as image:
            check_design(table, present, count_scans(header), ar_order)
            grid = domain_of(image, mask_image, meshes)
            series = masked_series(image, grid.mask, n_threads)
        bad = find_bad_scans(series, table, present, rule=bad_scans)
        found.append(bad)
        if bad:
            logger.warning(f"Run {len(found)} has bad scans, which are censored (counting from 1, {bad.describe()}).")
        fill_scans(series, bad.scans)
        matrix = with_censoring(table, bad, present, ar_order)
        runs.append(fit_run(series, matrix, grid, effects=present, ar_order=ar_order, seed=seed, n_threads=n_threads))
    pooled = pool_likelihoods(runs, effects=wanted, n_threads=n_threads)
    shares = np.vstack([pooled.grid.sample(image) for image in tissue_images]) if tissue_images else None
    return GlmFit(pooled, prior, seed, n_threads, shares, sampler, ppm, tuple(found))
