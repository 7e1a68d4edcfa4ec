"""From BOLD files to likelihood files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.analyses.subject.run_extras import RunTrials, seeded_design, write_run_extras
from bidsbayes.geometry import Domain
from bidsbayes.glm.bad_scans import BadScans, find_bad_scans, with_censoring
from bidsbayes.glm.likelihood import pool_likelihoods
from bidsbayes.glm.series import count_scans, masked_series, percent_signal_change
from bidsbayes.glm.temporal import fit_run
from bidsbayes.inputs.choices import BadScanRule
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.images import open_image
from bidsbayes.inputs.model import RunSettings
from bidsbayes.inputs.regions import RegionOfInterest
from bidsbayes.io.designs import load_design, save_design
from bidsbayes.io.images import image_name, run_domain, write_image
from bidsbayes.io.likelihoods import load_likelihood, save_likelihood


@dataclass(frozen=True, eq=False)
class RunSeries:
    """A run's ``(T, N)`` series in percent signal change, each voxel's baseline, and the bad scans that were found."""

    grid: Domain
    series: np.ndarray
    baseline: np.ndarray
    bad: BadScans


def read_percent_series(
    bold: Path,
    mask: Path,
    censored: Sequence[int],
    *,
    per_voxel: bool,
    rule: BadScanRule,
    design: pd.DataFrame | None = None,
    effects: Sequence[str] = (),
) -> RunSeries:
    """Read a run, and look for bad scans as ``find_bad_scans`` does. They and the censored are set to the baseline."""
    grid = run_domain(bold, mask)
    with open_image(bold, dense=True) as image:
        count_scans(image)
        series = masked_series(image, grid.mask)
    with error_context(bold):
        bad = find_bad_scans(series, design, effects, censored=censored, rule=rule)
        kept = ~np.isin(np.arange(len(series)), [*censored, *bad.scans])
        baseline = percent_signal_change(series, kept, per_voxel=per_voxel)
    return RunSeries(grid, series, baseline, bad)


def censored_design(design: pd.DataFrame, bad: BadScans, effects: Sequence[str], ar_order: int) -> pd.DataFrame:
    """``with_censoring``, whose refusal names the flags that help."""
    try:
        return with_censoring(design, bad, effects, ar_order)
    except InputError as error:
        override = ", and '--bad-scans keep-outliers' keeps the outlying scans" if bad.outlying else ""
        raise InputError(f"{error} --exclude leaves a run out{override}.") from error


@dataclass(frozen=True)
class FittedFiles:
    """A run's likelihood, mean image and design as it was fitted, with the bad scans that this censors."""

    likelihood: Path
    mean: Path
    design: Path
    bad: BadScans
    extras: dict[str, Path]


def fit_run_file(
    bold: Path,
    mask: Path,
    design: Path,
    effects: Sequence[str],
    censored: Sequence[int],
    model: RunSettings,
    folder: Path,
    *,
    trials: RunTrials | None = None,
    ppi_seed: RegionOfInterest | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> FittedFiles:
    """Fit one run in percent signal change, and write the results in ``folder``.

    Its ``trials`` are needed for the check of the response, for single trials, and for a seed's interactions.
    """
    if bool(model.ppi) != bool(trials and ppi_seed):
        raise InputError("Psychophysiological interactions need the setting 'ppi', its region, and the run's trials.")
    matrix = load_design(design)
    # A fit of several tasks names its effects itself, a seed's among them.
    unseeded = [name for name in effects if name in matrix or not ppi_seed]
    run = read_percent_series(
        bold, mask, censored, per_voxel=model.scaling == "voxel", rule=model.bad_scans, design=matrix, effects=unseeded
    )
    with error_context(bold):
        matrix = censored_design(matrix, run.bad, unseeded, model.ar_order)
        if trials and ppi_seed:
            seeded = seeded_design(matrix, unseeded, trials, ppi_seed, run.grid, run.series)
            matrix, effects = seeded.matrix, seeded.effects if len(unseeded) == len(effects) else effects
        likelihood = fit_run(
            run.series, matrix, run.grid, effects=effects, ar_order=model.ar_order, seed=seed, n_threads=n_threads
        )
        extras = {}
        if trials:
            extras = write_run_extras(run.series, run.grid, matrix, likelihood, trials, model, folder, n_threads)
    files = FittedFiles(
        folder / "likelihood.npz",
        folder / image_name("mean.nii.gz", run.grid),
        folder / "fitted_design.tsv",
        run.bad,
        extras,
    )
    save_likelihood(files.likelihood, likelihood)
    write_image(files.mean, run.grid.image(run.baseline))
    save_design(files.design, matrix)
    return files


def pool_run_files(runs: Sequence[Path], folder: Path, *, n_threads: int | None = None) -> Path:
    """The likelihood file of several runs together."""
    if len(runs) == 1:
        return runs[0]
    pooled = folder / "likelihood.npz"
    save_likelihood(pooled, pool_likelihoods([load_likelihood(run) for run in runs], n_threads=n_threads))
    return pooled
