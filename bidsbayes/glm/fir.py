"""Finite impulse responses, whose effects have their lags in their names, as ``face_lag_4s`` has."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bidsbayes.glm.design import response
from bidsbayes.glm.likelihood import Likelihood
from bidsbayes.glm.region import region_effect
from bidsbayes.glm.response_check import clearest_voxels
from bidsbayes.inputs.contrasts import ContrastLike, contrast_weights
from bidsbayes.inputs.errors import InputError

# Ends the name of the F contrast of all of a condition's lags.
ANY_LAG = "_any_lag"
_COLUMNS = ["condition", "time", "effect", "lower", "upper", "voxels"]
_LAGGED = re.compile(r"(.+)_lag_(\d+(?:\.\d)?)s")
# A condition's effect sums the lags between these seconds, which hold the peak of an early response and of a late one.
_PEAK_SECONDS = (1.0, 11.0)


def lagged_effects(effects: Iterable[str]) -> dict[str, dict[str, float]]:
    """For each condition that has a finite impulse response, the lag in seconds of each of its effects."""
    names = list(effects)
    conditions: dict[str, dict[str, float]] = {}
    for name in names:
        if match := _LAGGED.fullmatch(name):
            conditions.setdefault(match[1], {})[name] = float(match[2])
    return {
        condition: dict(sorted(lags.items(), key=lambda pair: pair[1]))
        for condition, lags in conditions.items()
        if f"{condition}_lag_0s" in lags and len(lags) > 1 and condition not in names
    }


def peak_weights(lags: dict[str, float]) -> dict[str, float]:
    """The weights on one condition's lags that give a canonical response the effect that it has in a canonical fit."""
    steps = np.diff(list(lags.values()))
    width = steps.min()
    if not np.allclose(steps / width, np.round(steps / width)):
        raise InputError(
            f"Runs whose repetition times differ, and are over 2 s, have different lags, such as '{list(lags)[1]}' and "
            f"'{list(lags)[2]}'. Analyse them apart, or use '--hrf derivative'."
        )
    chosen = {name: lag for name, lag in lags.items() if _PEAK_SECONDS[0] < lag < _PEAK_SECONDS[1]} or lags
    times = np.array(list(chosen.values())) + width / 2
    return dict.fromkeys(chosen, 1 / float(response(np.zeros(1), np.array([width]), times).sum()))


def effect_weights(contrast: ContrastLike, effects: Sequence[str]) -> np.ndarray:
    """``contrast_weights``, where a contrast may also name a condition that has lags, and then means its peak."""
    lagged = lagged_effects(effects)
    if not lagged or isinstance(contrast, np.ndarray | list | tuple):
        return contrast_weights(contrast, effects)
    weights, of_conditions = np.split(contrast_weights(contrast, [*effects, *lagged]), [len(effects)])
    for lags, weight in zip(lagged.values(), of_conditions, strict=True):
        if weight:
            weights = weights + weight * contrast_weights(peak_weights(lags), effects)
    return weights


def response_curves(likelihood: Likelihood, inside: np.ndarray, conditions: Sequence[str] = ()) -> pd.DataFrame:
    """The mean response over the ``(N,)`` places inside, to 1 s of each condition, with 95% intervals."""
    lagged = lagged_effects(likelihood.effects)
    if not lagged:
        raise InputError("This fit has no finite impulse response. Make its design with hrf='fir'.")
    within = likelihood.within(likelihood.grid.restricted(inside))
    everywhere = np.ones(within.grid.size, bool)
    rows = []
    for condition in conditions or lagged:
        width = np.diff(list(lagged[condition].values())).min()
        for name, lag in lagged[condition].items():
            of_lag = within.of_contrast(contrast_weights({name: 1 / width}, within.effects))
            mean = region_effect(of_lag, np.zeros(within.grid.size), everywhere)
            rows.append((condition, lag, mean.mean, *mean.interval(), mean.voxels))
    return pd.DataFrame(rows, columns=_COLUMNS)


def clearest_curves(likelihood: Likelihood) -> pd.DataFrame:
    """Each condition's ``response_curves`` in the voxels that answer it most, if any does so clearly."""
    curves = []
    for condition in lagged_effects(likelihood.effects):
        peak = likelihood.of_contrast(effect_weights({condition: 1}, likelihood.effects))
        if len(voxels := clearest_voxels(peak.estimate * np.sqrt(peak.precision))):
            curves.append(response_curves(likelihood, np.isin(np.arange(likelihood.grid.size), voxels), [condition]))
    return pd.concat(curves) if curves else pd.DataFrame(columns=_COLUMNS)
