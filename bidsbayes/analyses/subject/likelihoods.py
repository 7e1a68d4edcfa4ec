"""From BOLD files to likelihood files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nibabel import Nifti1Image

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm.likelihood import pool_likelihoods
from bidsbayes.glm.series import check_bold_shape, masked_series, percent_signal_change
from bidsbayes.glm.temporal import fit_run
from bidsbayes.inputs.errors import naming
from bidsbayes.inputs.images import open_image
from bidsbayes.inputs.model import RunSettings
from bidsbayes.io.designs import load_design
from bidsbayes.io.images import read_mask, write_image
from bidsbayes.io.likelihoods import load_likelihood, save_likelihood


def read_percent_series(
    bold: Path, mask: Nifti1Image, censored: Sequence[int], *, per_voxel: bool
) -> tuple[MaskedGrid, np.ndarray, np.ndarray]:
    """A run's grid, its ``(T, N)`` series in percent signal change, and each voxel's baseline."""
    with open_image(bold) as image:
        check_bold_shape(image.shape)
        grid = MaskedGrid.of(image, mask)
        series = masked_series(image, grid.mask)
    with naming(bold):
        baseline = percent_signal_change(series, ~np.isin(np.arange(len(series)), censored), per_voxel=per_voxel)
    return grid, series, baseline


def fit_run_file(
    bold: Path,
    mask: Path,
    design: Path,
    effects: Sequence[str],
    censored: Sequence[int],
    model: RunSettings,
    folder: Path,
    *,
    seed: int = 0,
    n_threads: int | None = None,
) -> tuple[Path, Path]:
    """Fit one run in percent signal change. Returns its likelihood and its mean image, written in ``folder``."""
    matrix = load_design(design)
    grid, series, baseline = read_percent_series(bold, read_mask(mask), censored, per_voxel=model.scaling == "voxel")
    with naming(bold):
        likelihood = fit_run(
            series, matrix, grid, effects=effects, ar_order=model.ar_order, seed=seed, n_threads=n_threads
        )
    likelihood_file, mean_file = folder / "likelihood.npz", folder / "mean.nii.gz"
    save_likelihood(likelihood_file, likelihood)
    write_image(mean_file, grid.image(baseline))
    return likelihood_file, mean_file


def pool_run_files(runs: Sequence[Path], folder: Path, *, n_threads: int | None = None) -> Path:
    """The likelihood file of several runs together."""
    if len(runs) == 1:
        return runs[0]
    pooled = folder / "likelihood.npz"
    save_likelihood(pooled, pool_likelihoods([load_likelihood(run) for run in runs], n_threads=n_threads))
    return pooled
