"""A run's design, from its events and confounds files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.glm.design import Design, peak_height
from bidsbayes.glm.estimability import check_design, variance_inflation
from bidsbayes.glm.ppi import interaction_name
from bidsbayes.glm.single_trials import check_trial_count
from bidsbayes.inputs.confounds import ConfoundsTable
from bidsbayes.inputs.errors import Faults, InputError, MissingInputError, error_context
from bidsbayes.inputs.events import MODULATION, EventsTable
from bidsbayes.inputs.tables import Table, column_key
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.modulators import amplitude_moments
from bidsbayes.statsmodel.run_design import ModelledRun, design_run
from bidsbayes.statsmodel.schema import TRIAL_TYPE

_WORRYING_INFLATION = 10
_LAG = re.compile(r"_(lag_[\d.]+s|delay_\d+)$")


@dataclass(frozen=True, eq=False)
class RunDesign:
    """A design, the scans that it censors (counted from 0), and a summary for the fit's record.

    ``absent`` holds each column and level that the model names, and the events do not have. ``regressors`` are
    the effects and their derivatives. ``events`` has each condition's, after the model's transformations, and
    ``trials`` has each convolved event once. ``seeded`` are the effects that a seed will add, once its series is read.
    """

    design: Design
    censored: list[int]
    summary: dict[str, Any]
    absent: frozenset[tuple[str, str]]
    regressors: list[str]
    events: pd.DataFrame
    trials: pd.DataFrame
    seeded: tuple[str, ...]

    @property
    def conditions(self) -> tuple[str, ...]:
        """The effects that the run's fit will have."""
        return (*self.design.effects, *self.seeded)


def build_design(
    n_scans: int,
    events: Path | None,
    confounds: Path | ConfoundsTable | None,
    repetition_time: float,
    start_time: float | None,
    model: StatsModel,
    *,
    header_time: float | None = None,
) -> RunDesign:
    """Build and check a design. With no events it is only nuisance.

    One error lists the faults of both tables, but confounds that the model does without may be unreadable.
    ``header_time`` is the repetition time in the image's header, if that is another.
    """
    nuisance = confounds if isinstance(confounds, ConfoundsTable) else None
    unreadable = Faults()
    with unreadable.collected():
        if isinstance(confounds, Path) and not (confounds.is_file() and confounds.stat().st_size == 0):
            nuisance = ConfoundsTable.read(confounds, n_scans)

    start_time = repetition_time / 2 if start_time is None else start_time
    times = start_time + repetition_time * np.arange(n_scans)
    try:
        trials = EventsTable.read(events) if events else EventsTable.none()
        with error_context(events or "A resting run"):
            run = design_run(model, trials, nuisance, times, header_time=header_time)
            design = run.design
            inflations: Any = []
            if events:
                matrix = check_design(design.matrix, design.effects, n_scans, model.settings.ar_order)
                inflations = variance_inflation(matrix, len(design.effects))
    except InputError as error:
        if not unreadable:
            raise
        # That the confounds' columns are missing is no fault of its own.
        others = [part for part in error.parts or [error] if not isinstance(part, MissingInputError)]
        Faults([*others, *unreadable]).check()
        raise
    if run.unmatched:
        unreadable.check()

    conditions = {}
    notes = list(design.notes)
    if unreadable:
        notes.append("The confounds file cannot be used. The model names none, but no scan is censored by it either.")
    for name, inflation in zip(design.effects, inflations, strict=True):
        conditions[name] = _of_events(run.events[name]) | {"VarianceInflation": round(float(inflation), 3)}
        conditions[name] |= amplitude_moments(run.amplitudes[name])
        if inflation > _WORRYING_INFLATION and not _LAG.search(name):
            notes.append(f"Other columns explain {1 - 1 / inflation:.0%} of '{name}', so its own effect is uncertain.")
    with error_context(events or "A resting run"):
        listed = _trials(run, trials.table if model.settings.single_trials and events else None)
        seeded = _seeded_effects(design, listed, model.settings.ppi)
    conditions |= {name: _of_events(None) | {"VarianceInflation": None} for name in seeded}
    regressors = [name for name in design.matrix if name in design.effects or run.events.get(name) is not None]
    moved = nuisance.displacement if nuisance else None
    summary = {
        "Scans": n_scans,
        "RepetitionTime": repetition_time,
        "StartTime": start_time,
        "Conditions": conditions,
        "Confounds": run.confounds,
        "HighPass": run.high_pass,
        "CensoredScans": int(run.censored.sum()),
        "MeanFramewiseDisplacement": None if moved is None else round(float(moved[1:].mean()), 5),
        "MaxFramewiseDisplacement": None if moved is None else round(float(moved.max()), 5),
        "Notes": notes,
    }
    censored = np.flatnonzero(run.censored).tolist()
    return RunDesign(
        design, censored, summary, frozenset(run.absent), regressors, _modelled_events(run), listed, seeded
    )


def _trials(run: ModelledRun, source: Table | None) -> pd.DataFrame:
    """Each event under its condition, and not again under a modulator or a lag.

    For single trials, they also have their ``line`` in their ``source``, and its other columns.
    """
    names = [name for name in run.design.effects if name in run.convolved]
    tables = [
        events[["onset", "duration"]].assign(trial_type=_LAG.sub("", name))
        for name in sorted(names, key=lambda name: bool(amplitude_moments(run.amplitudes[name])))
        if (events := run.events[name]) is not None
    ]
    trials = pd.concat(tables) if tables else pd.DataFrame(columns=["onset", "duration", "trial_type"])
    trials = trials[~trials.index.duplicated()].sort_index().sort_values("onset", kind="stable")
    if source is None:
        return trials
    if trials.empty:
        raise InputError("single trials need events that are convolved with a response, and the model has none.")
    check_trial_count(len(trials))
    trials["line"] = trials.index
    for name in source.columns:
        if column_key(name) not in map(column_key, trials.columns):
            labels = source.labels(name)
            numbers = source.numbers(name, used=())
            trials[name] = labels if labels.count() > numbers.count() else numbers
    return trials


def _seeded_effects(design: Design, trials: pd.DataFrame, ppi: str | None) -> tuple[str, ...]:
    if not ppi or not design.effects:
        return ()
    seed = ppi.partition("=")[0]
    conditions = [name for name in design.effects if name in set(trials["trial_type"])]
    if not conditions:
        raise InputError("--ppi needs conditions that are convolved with a response of fixed shape.")
    names = (seed, *(interaction_name(condition, seed) for condition in conditions))
    if taken := [name for name in names if name in design.matrix]:
        raise InputError(f"the design already has a column '{taken[0]}'. Give the seed of --ppi another name.")
    return names


def _modelled_events(run: ModelledRun) -> pd.DataFrame:
    tables = [
        events.assign(trial_type=name.removeprefix(TRIAL_TYPE))
        for name in run.design.effects
        if (events := run.events[name]) is not None
    ]
    if not tables:
        return pd.DataFrame(columns=["onset", "duration", "trial_type"])
    joined = pd.concat(tables)
    return joined.drop(columns=MODULATION) if (joined[MODULATION] == 1).all() else joined


def _of_events(events: pd.DataFrame | None) -> dict[str, Any]:
    if events is None or events.empty:
        return {"Events": 0, "MedianDuration": None, "EventPeak": None}
    duration = float(np.median(events.to_numpy()[:, 1]))
    return {"Events": len(events), "MedianDuration": duration, "EventPeak": round(peak_height(duration), 4)}
