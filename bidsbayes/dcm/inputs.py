"""Experimental inputs as functions of time that are constant between their changes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsbayes.dcm.network import Network
from bidsbayes.inputs.errors import InputError, suggest
from bidsbayes.inputs.events import MODULATION

# As in the GLM, an event of no duration counts as much as one of a second.
IMPULSE_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class Inputs:
    """From ``times[i]`` (seconds, rising) until the next time, the m inputs have ``values[i]``."""

    times: np.ndarray
    values: np.ndarray

    @classmethod
    def from_samples(cls, samples: np.ndarray, seconds: float) -> Inputs:
        """``(bins, m)`` values that evenly cover a run of this length."""
        changes = np.flatnonzero(np.append(True, np.diff(samples, axis=0).any(axis=1)))
        return cls(changes * seconds / len(samples), samples[changes])

    def centred(self, seconds: float) -> Inputs:
        """With each input's mean over a run of this length removed."""
        shares = np.diff(np.clip(self.times, 0, seconds), append=seconds) / seconds
        return Inputs(self.times, self.values - shares @ self.values)


def is_events(table: pd.DataFrame) -> bool:
    """Whether a table lists events, and not sampled inputs."""
    return "onset" in table.columns


def input_names(table: pd.DataFrame) -> list[str]:
    """The trial types, or the sampled columns, that a table offers."""
    if not is_events(table):
        return [str(name) for name in table.columns]
    for column in ("duration", "trial_type"):
        if column not in table.columns:
            raise InputError(f"The events have no column '{column}'. {suggest(column, map(str, table.columns))}")
    return list(table["trial_type"].dropna().astype(str).unique())


def conditions_of(model: Network) -> list[tuple[str, ...]]:
    """The trial types that make up each of the model's inputs."""
    return [tuple(model.conditions.get(name, (name,))) for name in model.inputs]


def require_conditions(model: Network, available: list[str]) -> None:
    """Refuse a model that names a condition which no run holds."""
    for name in (name for names in conditions_of(model) for name in names):
        if name not in available:
            raise InputError(
                f"The model '{model.name}' needs the input '{name}', which no event has. {suggest(name, available)}"
            )


def event_times(model: Network, events: pd.DataFrame) -> list[np.ndarray]:
    """Each input's onsets and durations, ``(2, events)``."""
    labels = events["trial_type"].astype(str)
    times = [events[labels.isin(names)][["onset", "duration"]].to_numpy(float).T for names in conditions_of(model)]
    for name, pair in zip(model.inputs, times, strict=True):
        if not np.isfinite(pair).all() or (pair[1] < 0).any():
            raise InputError(f"An event of '{name}' has no onset, or a missing or negative duration. Correct it.")
    return times


def event_heights(model: Network, events: pd.DataFrame) -> list[np.ndarray]:
    """The heights of each input's events, ``(events,)``: their ``modulation``, or else one."""
    labels = events["trial_type"].astype(str)
    heights = events[MODULATION].to_numpy(float) if MODULATION in events else np.ones(len(events))
    return [heights[labels.isin(names)] for names in conditions_of(model)]


def sampled_values(model: Network, table: pd.DataFrame, n_scans: int) -> np.ndarray:
    """``(bins, m)`` inputs from a table with one column for each condition."""
    if not len(table) or len(table) % n_scans:
        raise InputError(
            f"Sampled inputs need the same number of rows for each of the {n_scans} scans, but there are "
            f"{len(table)}. Events need the columns onset, duration and trial_type."
        )
    table = table.rename(columns=str)
    columns = [table.filter(items=names).to_numpy(float).sum(axis=1) for names in conditions_of(model)]
    for name, column in zip(model.inputs, columns, strict=True):
        if not np.isfinite(column).all():
            raise InputError(f"The input '{name}' has no number in row {np.argmin(np.isfinite(column)) + 1}.")
    return np.column_stack(columns)


def exact_inputs(model: Network, table: pd.DataFrame, n_scans: int, tr: float) -> Inputs:
    """Inputs that last exactly as long as their events. Overlapping events add."""
    if is_events(table):
        spans = [
            # Rounding joins blocks that meet, whose times differ only by floating-point error.
            np.round([onsets, onsets + np.where(durations > 0, durations, IMPULSE_SECONDS)], 6)
            for onsets, durations in event_times(model, table)
        ]
        times = np.unique(np.concatenate([[0], *(span.ravel() for span in spans)]))
        changes = np.zeros((len(times), len(spans)))
        for column, (starts, ends), heights in zip(changes.T, spans, event_heights(model, table), strict=True):
            np.add.at(column, np.searchsorted(times, starts), heights)
            np.add.at(column, np.searchsorted(times, ends), -heights)
        inputs = Inputs(times, np.cumsum(changes, axis=0).round(12))
    else:
        inputs = Inputs.from_samples(sampled_values(model, table, n_scans), n_scans * tr)
    return inputs.centred(n_scans * tr) if model.centre_inputs else inputs
