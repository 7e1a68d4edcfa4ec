"""The data of an fMRI model, checked: regional series, their inputs, and how they were acquired."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.dcm.balloon import Scanner
from bidsbayes.dcm.inputs import conditions_of, input_names, is_events, require_conditions
from bidsbayes.dcm.network import Network
from bidsbayes.inference.serial_noise import confound_basis
from bidsbayes.inputs.choices import MAX_SCANS
from bidsbayes.inputs.errors import InputError, error_context, suggest
from bidsbayes.inputs.events import checked_events

Delays = float | Sequence[float] | Mapping[str, float] | None
_FEWEST_FREE_SCANS = 16
_LONGEST_REPETITION = 30.0
_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class Run:
    """Series ``(T, n)`` in the model's order of regions, confounds ``(T, C)``, and delays ``(n,)`` in seconds."""

    series: np.ndarray
    confounds: np.ndarray
    events: pd.DataFrame
    tr: float
    delays: np.ndarray
    scanner: Scanner
    notes: tuple[str, ...] = ()

    @property
    def sample_times(self) -> np.ndarray:
        """When each region's scans were acquired, ``(T, n)``."""
        return self.tr * np.arange(len(self.series))[:, None] + self.delays

    @property
    def nuisance(self) -> np.ndarray:
        """The confounds and a constant."""
        return np.column_stack([self.confounds, np.ones(len(self.series))])

    @property
    def is_standardised(self) -> bool:
        """Whether every series is in z scores, by either definition of the sd, to the rounding of a table."""
        centred = np.abs(self.series.mean(axis=0)).max() < _ROUNDING
        return bool(
            centred and any(np.abs(self.series.std(axis=0, ddof=lost) - 1).max() < _ROUNDING for lost in (0, 1))
        )


@dataclass(frozen=True, eq=False)
class Recording:
    """What fitting a model again needs: its network, and its runs as they were given."""

    model: Network
    runs: tuple[Run, ...]

    def __repr__(self) -> str:
        n_scans = sum(len(run.series) for run in self.runs)
        return f"<Recording | {self.model.name!r}, {len(self.runs)} runs, {n_scans} scans>"


def without_confounds(values: np.ndarray, confounds: np.ndarray) -> np.ndarray:
    """The part of ``(T, n)`` values that ``(T, C)`` confounds do not explain."""
    basis = confound_basis(confounds)
    return values - basis @ (basis.T @ values)


def make_runs(model: Network, timeseries: Any, events: Any, **settings: Any) -> list[Run]:
    """One run or, given a list of series, several. Every other argument may then be a list, or serve all runs."""
    if not isinstance(timeseries, list | tuple):
        runs = [make_run(model, timeseries, events, **settings)]
    else:
        given = {"timeseries": timeseries, "events": events, **settings}
        given = {
            name: value if isinstance(value, list | tuple) else [value] * len(timeseries)
            for name, value in given.items()
        }
        for name, values in given.items():
            if not len(values) == len(timeseries) > 0:
                raise InputError(f"There are {len(timeseries)} runs, but '{name}' lists {len(values)}.")
        runs = []
        for index in range(len(timeseries)):
            with error_context(f"run {index + 1}") if len(timeseries) > 1 else nullcontext():
                runs.append(make_run(model, **{name: values[index] for name, values in given.items()}))
    require_conditions(model, list(dict.fromkeys(name for run in runs for name in input_names(run.events))))
    return runs


def make_run(
    model: Network,
    timeseries: pd.DataFrame | np.ndarray,
    events: pd.DataFrame | None,
    *,
    tr: float,
    confounds: pd.DataFrame | np.ndarray | None = None,
    delays: Delays = None,
    echo_time: float | None = None,
    field_strength: float | None = None,
) -> Run:
    """Check one run's tables. An array of series has its columns in the model's order."""
    if not 0 < tr <= _LONGEST_REPETITION:
        raise InputError(f"The repetition time cannot be {tr:g}. Give it in seconds, not milliseconds.")
    if not isinstance(timeseries, pd.DataFrame):
        if np.shape(timeseries)[1:] != (len(model.regions),):
            raise InputError(f"The series need one column for each of the {len(model.regions)} regions.")
        timeseries = pd.DataFrame(timeseries, columns=list(model.regions))
    timeseries = timeseries.rename(columns=str)
    for name in model.regions:
        if list(timeseries.columns).count(name) != 1:
            raise InputError(f"The series need one column '{name}'. {suggest(name, timeseries.columns)}")
    series = _numbers(timeseries[list(model.regions)], "series")
    nuisance = np.zeros((len(series), 0)) if confounds is None else _numbers(pd.DataFrame(confounds), "confound")
    if len(nuisance) != len(series):
        raise InputError(f"The confounds have {len(nuisance)} rows, but the series have {len(series)}.")
    if not nuisance.shape[1] + _FEWEST_FREE_SCANS <= len(series) <= MAX_SCANS:
        raise InputError(
            f"There are {len(series)} scans and {nuisance.shape[1]} confounds. A run needs {_FEWEST_FREE_SCANS} more "
            f"scans than confounds, and at most {MAX_SCANS:,}."
        )
    if not isinstance(events, pd.DataFrame):
        events = pd.DataFrame(events)
    event_notes: list[str] = []
    if is_events(events) and input_names(events):
        conditions = {name for names in conditions_of(model) for name in names}
        events, event_notes = checked_events(events, len(series) * tr, tr, conditions)
    scanner, notes = Scanner.checked(echo_time, field_strength)
    return Run(series, nuisance, events, float(tr), _delays(model, delays, tr), scanner, (*notes, *event_notes))


def require_signal(model: Network, runs: Sequence[Run]) -> None:
    """Refuse series that are constant, or that the confounds explain wholly."""
    for run in runs:
        left = without_confounds(run.series, run.nuisance).std(axis=0)
        is_flat = left <= 1e-7 * np.abs(run.series).max(axis=0)
        if is_flat.any():
            index = int(is_flat.argmax())
            raise InputError(
                f"The series '{model.regions[index]}' is constant, or is a sum of the confounds. Check its extraction."
            )


def data_digest(model: Network, runs: Sequence[Run]) -> str:
    """What fits to the same series and confounds have in common, whatever their order of regions."""
    digest = hashlib.sha256()
    for run in runs:
        for array in (run.series[:, np.argsort(model.regions)], run.confounds, np.array(run.tr)):
            digest.update(np.ascontiguousarray(array, np.float32).tobytes())
    return digest.hexdigest()


def _numbers(table: pd.DataFrame, kind: str) -> np.ndarray:
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(f"The {kind} '{table.columns[column]}' has no finite number in row {row + 1}. Fill it in.")
    return values


def _delays(model: Network, delays: Delays, tr: float) -> np.ndarray:
    """A region's own delay, given here or else in the model, comes before one for the whole run."""
    if delays is None or isinstance(delays, Mapping) or np.ndim(delays) == 0:
        own = {**model.delays, **delays} if isinstance(delays, Mapping) else model.delays
        usual = tr / 2 if delays is None or isinstance(delays, Mapping) else delays
        for name in own:
            if name not in model.regions:
                raise InputError(f"The delays name no region '{name}'. {suggest(name, model.regions)}")
        values = np.array([own.get(name, usual) for name in model.regions], float)
    else:
        values = np.asarray(delays, float)
    if values.shape != (len(model.regions),) or not (np.abs(values) <= 10 * tr).all():
        raise InputError("Give one delay, or one for each region, in seconds from the start of a scan.")
    return values
