"""Each trial's own response, by least squares separate (Mumford et al. 2012, NeuroImage 59:2636)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy.linalg import orth
from scipy.signal import lfilter

from bidsbayes.compute.threads import blocks, serial_blas, thread_map
from bidsbayes.geometry import Domain
from bidsbayes.geometry.of_images import domain_of
from bidsbayes.glm.bad_scans import fill_scans, find_bad_scans, with_censoring
from bidsbayes.glm.design import make_design, regressors, scan_times
from bidsbayes.glm.series import count_scans, masked_series
from bidsbayes.inputs.choices import MAX_TRIALS
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.events import MODULATION, checked_events
from bidsbayes.inputs.images import ImageLike, load_image, opened

# Voxels share their weights if their autocorrelations round to the same multiple of this.
_CORRELATION_STEP = 0.05
_VOXELS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class SingleTrials:
    """The ``(M, N)`` ``estimates`` of a run's M trials, in the data's units, and a table of the ``trials``."""

    grid: Domain
    estimates: np.ndarray
    trials: pd.DataFrame

    def __repr__(self) -> str:
        return f"<SingleTrials | {len(self.trials):,} trials, {self.grid.size:,} voxels>"

    @property
    def image(self) -> Nifti1Image:
        """One volume for each row of ``trials``."""
        return self.grid.image(self.estimates.T)


def separate_weights(
    columns: np.ndarray, conditions: np.ndarray, nuisance: np.ndarray, correlation: float
) -> np.ndarray:
    """The weights ``(M, T)`` that give each trial's estimate from a series with AR(1) noise.

    A trial's model has its own column of the ``(T, M)``, the sum of the other trials of each of the ``(M,)`` numbered
    conditions, and the ``(T, C)`` nuisance. That spans the same as the model of whole conditions and this one column,
    so one decomposition serves all trials.
    """

    def whitened(values: np.ndarray) -> np.ndarray:
        result = lfilter([1, -correlation], 1, values, axis=0)
        result[0] *= np.sqrt(1 - correlation**2)
        return result

    basis = orth(whitened(nuisance))
    own = whitened(columns)
    own -= basis @ (basis.T @ own)
    sums = own @ np.eye(conditions.max() + 1)[conditions]
    inverse = np.linalg.pinv(sums, rtol=1e-8)
    rest = own - sums @ (inverse @ own)
    of_condition = inverse[conditions]
    lengths = np.square(rest).sum(axis=0)
    # A condition's only trial leaves nothing over, and its estimate is the condition's.
    lengths[lengths < 1e-12 * np.square(own).sum(axis=0)] = np.inf
    weights = of_condition + ((1 - np.einsum("mt,tm->m", of_condition, own)) / lengths * rest).T
    weights[:, 0] *= np.sqrt(1 - correlation**2)
    weights[:, :-1] -= correlation * weights[:, 1:]
    return weights


def estimate_trials(
    series: np.ndarray,
    grid: Domain,
    trials: pd.DataFrame,
    nuisance: pd.DataFrame,
    times: np.ndarray,
    *,
    whiten: bool = True,
    n_threads: int | None = None,
) -> SingleTrials:
    """From ``(T, N)`` series at these times. Trials whose response no kept scan sees are left out."""
    check_trial_count(len(trials))
    fixed = nuisance.to_numpy(float)
    kept = ~fixed[:, np.count_nonzero(fixed, axis=0) == 1].any(axis=1)
    timings = trials[["onset", "duration"]].to_numpy(float)[..., None]
    columns = np.array(
        [regressors(onset, length, np.ones(1), times, "spm", kept=kept)[""] for onset, length in timings]
    )
    is_seen = columns.reshape(len(trials), len(times)).any(axis=1)
    if not is_seen.any():
        raise InputError("No trial has a response within the run. Single trials need events that are convolved.")
    trials, columns = trials[is_seen], columns[is_seen].T
    conditions = pd.factorize(trials["trial_type"])[0]
    estimates = np.empty((len(trials), grid.size), np.float32)
    with serial_blas():
        levels = np.zeros(grid.size)
        if whiten:
            basis = orth(np.hstack([fixed, columns @ np.eye(conditions.max() + 1)[conditions]])).astype(np.float32)
            parts = thread_map(lambda block: _levels(series[:, block], basis), blocks(grid.size, 2048), n_threads)
            levels = np.concatenate(parts)

        def estimate(level: float) -> None:
            weights = separate_weights(columns, conditions, fixed, level * _CORRELATION_STEP).astype(np.float32)
            voxels = np.flatnonzero(levels == level)
            for block in blocks(len(voxels), _VOXELS_AT_ONCE):
                values = series.take(voxels[block], axis=1)
                estimates[:, voxels[block]] = weights @ (values - values.mean(axis=0))

        thread_map(estimate, np.unique(levels).tolist(), n_threads)
    return SingleTrials(grid, estimates, trials)


def _levels(series: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The residuals' autocorrelation at lag one, in steps."""
    residuals = series - series.mean(axis=0)
    residuals -= basis @ (basis.T @ residuals)
    squares = np.maximum(np.einsum("tn,tn->n", residuals, residuals), 1e-30)
    correlations = np.nan_to_num(np.einsum("tn,tn->n", residuals[1:], residuals[:-1]) / squares)
    return np.round(correlations.clip(-0.5, 0.9).astype(float) / _CORRELATION_STEP)


def check_trial_count(count: int) -> None:
    """Refuse a run that is past the limit."""
    if count > MAX_TRIALS:
        raise InputError(f"{count:,} trials in one run are past the limit of {MAX_TRIALS:,} for single trials.")


def fit_single_trials(
    bold: ImageLike,
    events: pd.DataFrame,
    repetition_time: float,
    *,
    mask: ImageLike | None = None,
    meshes: Sequence[object] | None = None,
    start_time: float | None = None,
    high_pass: float = 128.0,
    confounds: pd.DataFrame | None = None,
    whiten: bool = True,
    n_threads: int | None = None,
) -> SingleTrials:
    """Estimate each trial's canonical response in a model of its own, with no spatial prior. Bad scans are censored.

    Parameters
    ----------
    bold : Nifti1Image or path
        One run. It is not scaled.
    events : DataFrame
        ``onset`` and ``duration`` in seconds, and ``trial_type``. Other columns go on to the table of trials.
    repetition_time, start_time, high_pass, confounds
        As for ``make_design``.
    mask : Nifti1Image or path or None
        A 3D image on the same grid.
    meshes : pair, optional
        As for ``fit_glm``.
    whiten : bool
        Whether each voxel's noise is AR(1). If not, estimates are ordinary least squares.
    n_threads : int or None
        The default is every core that the process may use.

    Returns
    -------
    SingleTrials
        Its ``trials`` are the rows of ``events`` that have an estimate, with their index.

    Examples
    --------
    >>> found = fit_single_trials("bold.nii.gz", events, 2.0, mask="mask.nii.gz")
    >>> classifier.fit(found.estimates, found.trials["trial_type"])
    """
    check_trial_count(len(events))
    mask_image = None if mask is None else load_image(mask, "The mask", dense=True)
    with opened(bold, "BOLD data", dense=True) as image:
        count_scans(image)
        grid = domain_of(image, mask_image, meshes)
        series = masked_series(image, grid.mask, n_threads)
    n_scans = len(series)
    plain = events.drop(columns=MODULATION, errors="ignore")
    design = make_design(
        plain, n_scans, repetition_time, start_time=start_time, high_pass=high_pass, confounds=confounds
    )
    bad = find_bad_scans(series, design.matrix, design.effects, rule="censor")
    fill_scans(series, bad.scans)
    nuisance = with_censoring(design.matrix, bad, design.effects, 0).drop(columns=list(design.effects))
    trials = events.iloc[checked_events(plain, n_scans * repetition_time, repetition_time, design.effects)[0].index]
    times = scan_times(n_scans, repetition_time, start_time)
    return estimate_trials(series, grid, trials, nuisance, times, whiten=whiten, n_threads=n_threads)
