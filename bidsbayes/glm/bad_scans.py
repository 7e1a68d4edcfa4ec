"""Finding the scans of a run that are blank, not finite or grossly outlying, and censoring them.

A scan is outlying only if all of these hold, so that no response to the task is taken for one:

1. It is far from the running median of the scans around it, for the noise of this run.
2. It is reached and left abruptly, which a haemodynamic response is not.
3. The design does not predict it, even allowing for a response of quite another shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
from scipy import ndimage

from bidsbayes.glm.estimability import check_design
from bidsbayes.inference.covariates import numbers_of, redundant_columns
from bidsbayes.inputs.choices import BadScanRule
from bidsbayes.inputs.errors import InputError, listing

Array = np.ndarray

# Single voxels show noise bursts and bad slices. Sums over patches show faint changes that many voxels share.
_SAMPLED_VOXELS = 1024
_PATCHES = 128
_HALF_WINDOW = 10
# How many times the usual mean square a scan must have, in voxels or in patches. Censoring pays from about two.
_GROSS_RATIOS = (4.0, 9.0)
# With few voxels, or noise that they share, mean squares scatter widely: a scan must also be this many sds out.
_GROSS_SDS = 6.0
# No single voxel makes an outlier of a large image.
_LARGEST_Z = 25.0
_SD_PER_MAD = 1.4826
# At a repetition time of 2 s, the canonical response falls by at most 0.4 of its peak from one scan to the next.
_ABRUPT_SHARE = 0.5
# The share of a fitted response that counts as noise, since the true one may have another shape or delay.
_MISFIT = 0.5
_LONE_SHARE = 0.8
_BLANK_SHARE = 0.1
# Losing 1% of the voxels is taken to be as bad as losing 4% of the scans.
_VOXEL_WORTH = 4.0
# So few missing values are the fault of their voxels, not of the scan.
_STRAY_VOXELS = 3


@dataclass(frozen=True)
class BadScans:
    """The bad scans of one run, counted from 0. A scan may be blank or not finite in only some slices."""

    blank: tuple[int, ...] = ()
    non_finite: tuple[int, ...] = ()
    outlying: tuple[int, ...] = ()

    @property
    def scans(self) -> list[int]:
        """All of them, in order."""
        return sorted(self.blank + self.non_finite + self.outlying)

    def __bool__(self) -> bool:
        return bool(self.scans)

    def describe(self) -> str:
        """A phrase such as ``"blank: 51; outlying: 7, 90"``, which counts scans from 1, as a design's columns do."""
        kinds = {"blank": self.blank, "not finite": self.non_finite, "outlying": self.outlying}
        return "; ".join(
            f"{kind}: {listing([str(scan + 1) for scan in scans], 20)}" for kind, scans in kinds.items() if scans
        )


def find_bad_scans(
    series: Array,
    design: pd.DataFrame | None = None,
    effects: Sequence[str] = (),
    *,
    censored: Sequence[int] = (),
    rule: BadScanRule = "censor",
) -> BadScans:
    """Find a run's bad scans. Voxels that are often not finite blame no scan: they are for the fit to leave out.

    Parameters
    ----------
    series : ndarray, shape (T, N)
        The run's voxels, in any unit.
    design : DataFrame, shape (T, P), optional
        What it predicts is not outlying.
    effects : sequence of str
        The design's columns that are responses to the task.
    censored : sequence of int
        Scans that are already left out, counted from 0. They are not looked at.
    rule : {"censor", "keep-outliers", "keep"}
        The second finds only blank and non-finite scans, and the third finds none.

    Returns
    -------
    BadScans

    Examples
    --------
    >>> series = np.random.default_rng(0).normal(100, 1, (60, 500))
    >>> series[20] = 0
    >>> find_bad_scans(series)
    BadScans(blank=(20,), non_finite=(), outlying=())
    """
    if rule not in get_args(BadScanRule):
        raise InputError(f"The rule for bad scans must be one of {listing(get_args(BadScanRule))}, not '{rule}'.")
    if design is not None and len(design) != len(series):
        raise InputError(f"The design has {len(design)} rows, but the image has {len(series)} scans.")
    kept = ~np.isin(np.arange(len(series)), censored)
    if rule == "keep" or not kept.any() or not series.size:
        return BadScans()

    patches = _patch_sums(series)
    non_finite = np.zeros(len(series), bool)
    if not np.isfinite(patches[kept]).all():
        non_finite[kept] = _worth_censoring(~np.isfinite(series)[kept])
        kept &= ~non_finite
        series = series[:, np.isfinite(series)[kept].all(axis=0)]
        if not series.size:
            return BadScans()
        patches = _patch_sums(series)

    voxels = series[:, _spread_sample(series.shape[1])].astype(float)
    blank = np.zeros(len(series), bool)
    blank[kept] = _worth_censoring(_without_signal(voxels[kept]))
    kept &= ~blank

    outlying = np.zeros(len(series), bool)
    if rule == "censor" and kept.sum() > _HALF_WINDOW:
        matrix = np.empty((len(series), 0)) if design is None else np.nan_to_num(numbers_of(design))
        is_effect = np.isin([] if design is None else design.columns, effects)
        for values, ratio in zip((voxels, patches), _GROSS_RATIOS, strict=True):
            rest = kept & ~outlying
            outlying[rest] = _outliers(np.nan_to_num(values[rest]).astype(float), ratio, matrix[rest], is_effect)
    return BadScans(*(tuple(np.flatnonzero(found).tolist()) for found in (blank, non_finite, outlying)))


def with_censoring(design: pd.DataFrame, bad: BadScans, effects: Sequence[str], ar_order: int) -> pd.DataFrame:
    """The design with a column for each bad scan, such as ``censored_51``, unless its nuisance removes that one.

    Raises
    ------
    InputError
        If the scans that remain cannot be fitted.
    """
    if not bad:
        return design
    columns = {}
    for scan in bad.scans:
        name = f"censored_{scan + 1}"
        while name in design.columns:
            name = f"nuisance_{name}"
        columns[name] = 1.0 * (np.arange(len(design)) == scan)
    added = pd.DataFrame(columns, index=design.index)
    nuisance = pd.concat([design.drop(columns=list(effects), errors="ignore"), added], axis=1)
    spanned = nuisance.columns[redundant_columns(numbers_of(nuisance))]
    design = pd.concat([design, added.drop(columns=spanned, errors="ignore")], axis=1)
    if effects:
        try:
            check_design(design, effects, len(design), ar_order)
        except InputError as error:
            raise InputError(
                f"{len(bad.scans)} of its {len(design)} scans are bad ({bad.describe()}), and the rest cannot be "
                f"fitted. {error}"
            ) from error
    return design


def fill_scans(series: Array, scans: Sequence[int]) -> None:
    """Replace some scans of a ``(T, ...)`` series, in place, by a line between the nearest of the others."""
    others = np.setdiff1d(np.arange(len(series)), scans)
    for scan in scans:
        place = np.interp(scan, others, np.arange(len(others)))
        before = series[others[int(place)]]
        after = series[others[int(np.ceil(place))]]
        with np.errstate(invalid="ignore"):
            series[scan] = before + place % 1 * (after - before)


def _patch_sums(series: Array) -> Array:
    """Sums over stretches of voxels, which are neighbours since masks are read in order. They hold every voxel."""
    starts = np.arange(0, series.shape[1], -(-series.shape[1] // _PATCHES))
    with np.errstate(invalid="ignore", over="ignore"):
        return np.add.reduceat(series, starts, axis=1)


def _spread_sample(n_voxels: int) -> Array:
    """Voxels from all over the mask. Steps of the golden ratio, unlike even ones, cannot all land on one slice."""
    if n_voxels <= _SAMPLED_VOXELS:
        return np.arange(n_voxels)
    return np.unique((np.arange(_SAMPLED_VOXELS) * 0.6180339887 % 1 * n_voxels).astype(int))


def _without_signal(voxels: Array) -> Array:
    """Where the voxels that have a clear baseline are zero, or most of them nearly so, as ``(T, those voxels)``."""
    # Zeros take no part in the baseline, since most of a run that was stopped early may be blank.
    ordered = np.sort(np.where(voxels == 0, np.inf, voxels), axis=0)
    ranks = np.outer([0.25, 0.5, 0.75], np.count_nonzero(voxels, axis=0)).astype(int)
    low, level, high = np.nan_to_num(np.take_along_axis(ordered, ranks, axis=0), posinf=0)
    clear = level > 8 * (high - low)
    faint = np.abs(voxels[:, clear]) < _BLANK_SHARE * level[clear]
    # A few faint voxels are only the edge of a head that has moved.
    mostly_faint = 2 * faint.sum(axis=1, keepdims=True) > faint.shape[1]
    return (voxels[:, clear] == 0) | (faint & mostly_faint)


def _worth_censoring(missing: Array) -> Array:
    """The scans to give up, so that the least is lost in scans and in voxels with ``(T, N)`` missing values."""
    counts = missing.sum(axis=0)
    # A voxel that misses most of the scans that the best one has is outside the image, and is no loss.
    inside = counts < (len(missing) + counts.min(initial=len(missing))) / 2
    missing, counts = missing[:, inside], counts[inside]
    if not counts.any():
        return np.zeros(len(missing), bool)
    # The choice is a limit: voxels that miss more scans than that are given up, and the others' scans are.
    rarest = np.array([counts[row].min(initial=len(missing)) for row in missing])
    rarest[missing.sum(axis=1) <= min(_STRAY_VOXELS, len(counts) / 2)] = len(missing)
    limits = np.unique([0, *rarest[rarest < len(missing)]])
    losses = [_VOXEL_WORTH * np.mean(counts > limit) + np.mean(rarest <= limit) for limit in limits]
    return rarest <= limits[np.argmin(losses)]


def _outliers(values: Array, ratio: float, design: Array, is_effect: Array) -> Array:
    """Which rows of ``(T, M)`` voxels or patches pass the three tests of an outlier."""
    deviations = values - _running_median(values)
    noise = _SD_PER_MAD * np.median(np.abs(deviations), axis=0)
    if not (varying := noise > 0).any():
        return np.zeros(len(values), bool)
    noise = np.maximum(noise[varying], 0.25 * np.median(noise[varying]))
    scores = deviations[:, varying] / noise
    squares = _mean_square(scores)
    # The cube root of a mean square is nearly normal (Wilson and Hilferty 1931, PNAS 17:684).
    usual = np.median(np.cbrt(squares))
    spread = _SD_PER_MAD * np.median(np.abs(np.cbrt(squares) - usual))
    limit = max(ratio * usual**3, (usual + _GROSS_SDS * spread) ** 3)

    suspects = squares > limit
    if not suspects.any():
        return suspects
    values = values[:, varying] / noise
    suspects = _abrupt_stretches(suspects, values, scores)
    return _unpredicted(values, suspects, limit, design, is_effect) if is_effect.any() else suspects


def _running_median(values: Array) -> Array:
    """Each column's median over a window of scans. It follows drifts and lasting steps, but no short excursion."""
    half = min(_HALF_WINDOW, len(values) - 1)
    padded = np.pad(values.T, ((0, 0), (half, half)), mode="reflect")
    # As one long line, for which scipy has a much faster algorithm.
    return ndimage.median_filter(padded.ravel(), 2 * half + 1).reshape(padded.shape)[:, half:-half].T


def _mean_square(scores: Array) -> Array:
    return np.mean(np.minimum(np.abs(scores), _LARGEST_Z) ** 2, axis=-1)


def _abrupt_stretches(suspects: Array, values: Array, deviations: Array) -> Array:
    """The stretches of suspects in which one step on the way out, and one on the way back, are much of the distance."""

    def beyond_noise(differences: Array) -> Array:
        squares = np.square(differences).sum(axis=1)
        return squares - np.median(squares)

    steps = beyond_noise(np.diff(values, axis=0))
    distances = beyond_noise(deviations)
    abrupt = np.zeros_like(suspects)
    for (stretch,) in ndimage.find_objects(ndimage.label(suspects)[0]):
        peak = stretch.start + int(np.argmax(distances[stretch]))
        way_out = np.inf if stretch.start == 0 else steps[stretch.start - 1 : peak].max()
        way_back = np.inf if stretch.stop == len(values) else steps[peak : stretch.stop].max()
        abrupt[stretch] = min(way_out, way_back) > _ABRUPT_SHARE**2 * distances[peak]
    return abrupt


def _unpredicted(values: Array, suspects: Array, limit: float, design: Array, is_effect: Array) -> Array:
    """The suspects that a fit to the other scans does not predict. ``values`` are in units of their noise.

    The worst go first, since they spoil the prediction of the rest.
    """

    design = np.column_stack([design, np.ones(len(design))])
    design /= np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    task = design[:, :-1][:, is_effect]
    # If one scan holds nearly all of a condition's response, the others cannot say what it should be.
    suspects = suspects & (task**2 < _LONE_SHARE).all(axis=1)
    found = np.zeros(len(values), bool)
    while (pending := np.flatnonzero(suspects & ~found)).size:
        inverse = np.linalg.pinv(design * ~found[:, None], 1e-10)
        coefficients = inverse @ (values * ~found[:, None])
        squares, sizes = np.zeros((2, len(pending)))
        for index, scan in enumerate(pending):
            leverage = design[scan] @ inverse[:, scan]
            if leverage > 0.999:
                continue
            # The error and the effects of a fit without this scan (Cook and Weisberg 1982, section 2.2).
            error = (values[scan] - design[scan] @ coefficients) / (1 - leverage)
            effects = (coefficients - np.outer(inverse[:, scan], error))[:-1][is_effect]
            response = np.ptp(task[max(scan - _HALF_WINDOW, 0) : scan + _HALF_WINDOW + 1] @ effects, axis=0)
            scores = error / np.hypot(1, _MISFIT * response)
            squares[index] = _mean_square(scores)
            sizes[index] = np.linalg.norm(scores)
        if not (gross := squares > limit).any():
            break
        found[pending[gross & (sizes >= 0.5 * sizes[gross].max())]] = True
    return found
