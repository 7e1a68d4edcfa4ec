"""How well the modelled response fits a run, in the voxels that answer each condition most."""

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.linalg import orth

from bidsbayes.glm.basis import derivative_columns
from bidsbayes.glm.likelihood import Likelihood

ALL_CONDITIONS = "all conditions"
COLUMNS = ["condition", "voxels", "delay", "delay_sd", "time", "observed", "sd", "modelled"]
# Voxels are chosen at the best of these delays, in seconds, so that the choice does not favour the model.
_CHOOSING_DELAYS = (-4.0, -2.0, 0.0, 2.0, 4.0)
_DELAYS = np.arange(-8.0, 8.01, 0.25)
_LEAST_SCORE = 5.0
_FEWEST_VOXELS = 5
_MOST_VOXELS = 50
_MOST_CONDITIONS = 4
_SECONDS_AFTER = 18.0


def check_response(
    series: np.ndarray, design: pd.DataFrame, likelihood: Likelihood, trials: pd.DataFrame, times: np.ndarray
) -> pd.DataFrame:
    """The delay and the course of up to four clear responses, to one condition or to all, beside the model's.

    Parameters
    ----------
    series : ndarray
        ``(T, N)`` at the likelihood's places.
    trials : DataFrame
        ``onset``, ``duration`` and ``trial_type``, whose values are the names of effects.
    """
    effects = list(likelihood.effects)
    conditions = [name for name in effects if (trials["trial_type"] == name).any()]
    if not conditions:
        return pd.DataFrame(columns=COLUMNS)
    fixed = design.drop(columns=[*effects, *derivative_columns(effects, design.columns)]).to_numpy(float)
    kept = ~fixed[:, np.count_nonzero(fixed, axis=0) == 1].any(axis=1)
    model = _DelayedModel(design[effects].to_numpy(float), fixed, times, float(np.median(likelihood.autocorrelation)))
    sets = {name: [name] for name in conditions} | ({ALL_CONDITIONS: conditions} if conditions[1:] else {})
    rows = np.array([np.isin(effects, members) for members in sets.values()], float)
    weights = np.vstack([model.score_weights(rows, delay) for delay in _CHOOSING_DELAYS]).astype(np.float32)
    scores = (weights @ series).reshape(len(_CHOOSING_DELAYS), len(rows), -1).max(axis=0)
    # A score's error is the fit's own, which knows each voxel's noise.
    scores *= np.sqrt([likelihood.of_canonical(row).precision for row in rows])
    tables = []
    for place in np.argsort(-np.sum(scores > _LEAST_SCORE, axis=1), kind="stable")[:_MOST_CONDITIONS]:
        if not len(voxels := clearest_voxels(scores[place])):
            continue
        name = list(sets)[place]
        mean = series[:, voxels].mean(axis=1, dtype=float)
        delay, delay_sd = model.delay_of(mean)
        observed, modelled = model.adjusted(mean, rows[place], delay)
        course = _course(observed, modelled, times, kept, trials[trials["trial_type"].isin(sets[name])])
        tables.append(course.assign(condition=name, voxels=len(voxels), delay=delay, delay_sd=delay_sd))
    return pd.concat(tables, ignore_index=True)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)


def clearest_voxels(scores: np.ndarray) -> np.ndarray:
    """The places of the highest ``(N,)`` scores that noise would not reach. There are several, or none."""
    clear = np.flatnonzero(scores > _LEAST_SCORE)
    return clear[np.argsort(-scores[clear])[: _MOST_VOXELS if len(clear) >= _FEWEST_VOXELS else 0]]


class _DelayedModel:
    """A design whose ``(T, K)`` effects can be moved in time, fitted with one AR(1) coefficient."""

    def __init__(self, effects: np.ndarray, nuisance: np.ndarray, times: np.ndarray, correlation: float) -> None:
        self._spline = CubicSpline(times, effects)
        self._times = times
        self._nuisance = nuisance
        self._correlation = correlation
        self._basis = orth(self._whitened(nuisance))
        self._scanned = [self._cleaned(self._at(delay)) for delay in _DELAYS]

    def _at(self, delay: float) -> np.ndarray:
        return self._spline(np.clip(self._times - delay, self._times[0], self._times[-1]))

    def _whitened(self, values: np.ndarray) -> np.ndarray:
        return values[1:] - self._correlation * values[:-1]

    def _cleaned(self, values: np.ndarray) -> np.ndarray:
        white = self._whitened(values)
        return white - self._basis @ (self._basis.T @ white)

    def score_weights(self, rows: np.ndarray, delay: float) -> np.ndarray:
        """``(Q, T)`` that give ``(Q, K)`` sums of effects at a delay, scaled to have the errors of those at none."""
        weights, usual = (rows @ np.linalg.pinv(self._cleaned(self._at(shift))) for shift in (delay, 0.0))
        weights *= (np.linalg.norm(usual, axis=1) / np.maximum(np.linalg.norm(weights, axis=1), 1e-30))[:, None]
        return np.pad(weights, ((0, 0), (1, 0))) - self._correlation * np.pad(weights, ((0, 0), (0, 1)))

    def delay_of(self, series: np.ndarray) -> tuple[float, float]:
        """The posterior mean and sd of the delay of all effects, under a flat prior."""
        clean = self._cleaned(series)
        residuals = np.array([clean - columns @ np.linalg.lstsq(columns, clean)[0] for columns in self._scanned])
        squares = np.square(residuals).sum(axis=1)
        best = residuals[squares.argmin()]
        # The mean of many voxels has slower noise than one has, and so fewer independent scans.
        left = np.clip(best[1:] @ best[:-1] / (best @ best), 0, 0.9)
        freedom = (len(clean) - self._basis.shape[1] - self._scanned[0].shape[1]) * (1 - left) / (1 + left)
        chances = (squares / squares.min()) ** (-freedom / 2)
        mean = np.average(_DELAYS, weights=chances)
        variance = np.average((_DELAYS - mean) ** 2, weights=chances) + (_DELAYS[1] - _DELAYS[0]) ** 2 / 12
        return float(mean), float(np.sqrt(variance))

    def adjusted(self, series: np.ndarray, chosen: np.ndarray, delay: float) -> tuple[np.ndarray, np.ndarray]:
        """The series less all else that is fitted at a delay, and the ``(K,)`` chosen effects with no delay."""
        columns = np.hstack([self._at(delay), self._nuisance])
        coefficients = np.linalg.lstsq(columns, series)[0]
        heights = chosen * coefficients[: len(chosen)]
        return series - columns @ coefficients + self._at(delay) @ heights, self._at(0.0) @ heights


def _course(
    observed: np.ndarray, modelled: np.ndarray, times: np.ndarray, kept: np.ndarray, trials: pd.DataFrame
) -> pd.DataFrame:
    """Both series, averaged at each time after the onsets. Trials that follow within 2 s count as one block."""
    onsets, durations = trials.sort_values("onset")[["onset", "duration"]].to_numpy(float).T
    ends = np.maximum.accumulate(onsets + durations)
    starts = np.append(True, onsets[1:] > ends[:-1] + 2)
    length = np.median(ends[np.append(starts[1:], True)] - onsets[starts])
    width = max(times[1] - times[0], 1.0)
    lags = np.subtract.outer(times, onsets[starts])
    scans, events = np.nonzero((lags >= -width) & (lags < length + _SECONDS_AFTER) & kept[:, None])
    points = pd.DataFrame({"time": lags[scans, events], "observed": observed[scans], "modelled": modelled[scans]})
    bins = points.groupby(np.floor(points["time"] / width + 1e-6).to_numpy())
    return bins.mean().assign(sd=bins["observed"].sem())
