"""A run's design, from the Run node and the run's tables."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.glm.basis import DERIVATIVES
from bidsbayes.glm.design import Design, assemble_design, boxcars, low_passed, regressors
from bidsbayes.inputs.confounds import ConfoundsTable, is_spike
from bidsbayes.inputs.errors import Faults, InputError, MissingInputError, listing, suggest
from bidsbayes.inputs.events import MODULATION, EventsTable
from bidsbayes.inputs.tables import column_key, matches
from bidsbayes.statsmodel.instructions import transform
from bidsbayes.statsmodel.schema import TRIAL_TYPE, StatsModel
from bidsbayes.statsmodel.variables import INTERCEPT, Namespace, Variable

_Trials = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class ModelledRun:
    """A design, with the events and amplitudes of each effect, and the levels and wildcards that the run lacks."""

    design: Design
    censored: np.ndarray
    events: dict[str, pd.DataFrame | None]
    confounds: list[str]
    high_pass: float
    absent: set[tuple[str, str]]
    amplitudes: dict[str, np.ndarray | None]
    unmatched: list[str]
    convolved: set[str]


@dataclass(eq=False, kw_only=True)
class _RunSpace(Namespace):
    """Events, which are convolved or sampled when they must meet scans, and confounds.

    If it is ``modulated``, the events' ``modulation`` column gives the heights of their conditions.
    """

    events: EventsTable
    confounds: ConfoundsTable | None
    times: np.ndarray
    step: float
    kept: np.ndarray
    modulated: bool
    used: list[pd.DataFrame] = field(default_factory=list)

    def __getitem__(self, name: str) -> Variable:
        if self.confounds is None and self.find(name) is None:
            raise MissingInputError.with_remedy(
                f"the events have no '{name}'. {suggest(name, self.names())}",
                "The run has no confounds file (*_desc-confounds_timeseries.tsv), or an empty one. Restore it, or "
                "leave confounds out, as '--confounds none' does.",
            )
        return super().__getitem__(name)

    def find(self, name: str) -> Variable | None:
        old = self.confounds and name not in self.made and self.confounds.old_name(name)
        return super().find(old or name)

    def matching(self, pattern: str) -> list[str]:
        """A wildcard that is meant for confounds must not catch the events' own columns."""
        names = super().matching(pattern)
        if self.confounds:
            names += self.confounds.renamed_matching(pattern)
        raw = [name for name in names if name not in self.made and name in self.events.table]
        return names if all(name in raw or name in self.made for name in names) else [n for n in names if n not in raw]

    def aligned(self, names: Sequence[str]) -> list[Variable]:
        variables = super().aligned(names)
        return variables if all(one.timing is not None for one in variables) else [*map(self.sampled, names)]

    def _with_heights(self, name: str) -> Variable:
        variable = self[name]
        if not (self.modulated and name.startswith(TRIAL_TYPE) and variable.timing is not None):
            return variable
        numbers = variable.numbers()
        own = numbers.index[numbers.fillna(0) != 0]
        return variable.holding(numbers * self.events.heights(own, name.removeprefix(TRIAL_TYPE)))

    def _trials(self, name: str, variable: Variable) -> tuple[pd.DataFrame, _Trials]:
        """The events that a variable has, and their onsets, durations and amplitudes."""
        assert variable.timing is not None
        numbers = variable.numbers()
        active = np.nan_to_num(numbers.to_numpy()) != 0
        timing, amplitudes = self.events.trials(variable.timing[active], numbers, name.removeprefix(TRIAL_TYPE))
        self.used.append(timing)
        onsets, durations = timing.to_numpy().T
        return timing.assign(**{MODULATION: amplitudes}), (onsets, durations, amplitudes)

    def _amplitudes(self, variable: Variable) -> np.ndarray | None:
        """Of the events that a variable is about: it is zero throughout the trial types that it leaves alone."""
        if variable.timing is None:
            return variable.amplitudes
        numbers = variable.numbers().dropna()
        if "trial_type" not in self.events.table or numbers.isin((0, 1)).all():
            return numbers.to_numpy()
        types = self.events.table.labels("trial_type").reindex(numbers.index)
        return numbers[types.isin(types[numbers != 0])].to_numpy()

    def convolve(self, name: str, response: str, delays: Sequence[int]) -> dict[str, Variable]:
        variable = self._with_heights(name)
        if variable.convolved:
            raise InputError("it would be convolved twice. Use Convolve or Model.HRF, not both.")
        trials: _Trials
        if variable.timing is None:
            events = variable.events
            heights = variable.numbers().fillna(0).to_numpy()
            trials = (self.times - self.step / 2, np.full(len(heights), self.step), heights)
        else:
            events, trials = self._trials(name, variable)
        made = regressors(*trials, self.times, response, delays, self.kept)
        amplitudes = self._amplitudes(variable)
        return {
            ending: Variable(
                pd.Series(column),
                events=events,
                effect=variable.effect and ending[1:] not in DERIVATIVES,
                convolved=True,
                amplitudes=amplitudes,
            )
            for ending, column in made.items()
        }

    def sampled(self, name: str) -> Variable:
        variable = self._with_heights(name)
        if variable.timing is None:
            return variable
        events, trials = self._trials(name, variable)
        return Variable(pd.Series(boxcars(*trials, self.times)), events=events, amplitudes=self._amplitudes(variable))


def _run_space(
    model: StatsModel, events: EventsTable, confounds: ConfoundsTable | None, times: np.ndarray, kept: np.ndarray
) -> _RunSpace:
    step = float(times[1] - times[0])
    events = events.following(model.settings, step)
    named = [*model.run.Model.X, *(name for instruction in model.run.instructions for name in instruction.Input)]
    unnamed = events.is_modulated and MODULATION not in map(column_key, named)
    space = _RunSpace(
        {},
        pd.RangeIndex(len(times)),
        events=events,
        confounds=confounds,
        times=times,
        step=step,
        kept=kept,
        modulated=unnamed and model.settings.short_names,
    )
    if unnamed and not space.modulated:
        space.notes.append(f"The model does not name the events' column '{MODULATION}', so it is not used.")
    space.columns = _columns(model, space)
    return space


def design_run(
    model: StatsModel,
    events: EventsTable,
    confounds: ConfoundsTable | None,
    times: np.ndarray,
    *,
    header_time: float | None = None,
) -> ModelledRun:
    """Variables that come from events, or that a contrast names, are effects. The rest of ``X`` is nuisance.

    ``header_time`` is the repetition time in the image's header, if that is not the one of the scans' ``times``.
    """
    node = model.run
    censored = np.zeros(len(times), bool) if confounds is None else confounds.censored(model.settings.censor_fd)
    if confounds is None and model.settings.censor_fd is not None:
        raise MissingInputError.with_remedy(
            "censoring needs the run's confounds file.", "Restore it, or give no --censor-fd."
        )
    space = _run_space(model, events, confounds, times, ~censored)
    transform(node.instructions, space)
    variables = _predictors(model, space)
    step = space.step
    is_chosen = model.settings.repetition_time is not None
    space.events.check_times(space.used, len(times) * step, step, header_time, is_chosen=is_chosen)

    named = node.named
    effects = {}
    nuisance = {}
    for name, variable in variables.items():
        column = variable.numbers().fillna(0).to_numpy()
        if variable.effect or name in named:
            effects[model.effect_name(name)] = column
        elif is_spike(name, column):
            censored = censored | (column != 0)
        else:
            nuisance[model.effect_name(name)] = column
    rate = node.Model.Options and node.Model.Options.HighPassFilterCutoffHz
    high_pass = round(1 / rate, 9) if rate else 0
    notes = [note for note in space.notes if len(events.table) or TRIAL_TYPE not in note]
    if any(column_key(name).startswith("cosine") for name in nuisance):
        high_pass = 0
        notes.append("The confounds' own cosines remove the drift, so no others are added.")
    elif rate is None:
        notes.append("The model has no Options.HighPassFilterCutoffHz and no cosines, so no drift is removed.")
    notes += space.events.notes_on(space.used, len(times) * step)
    if confounds:
        notes += confounds.notes

    if model.low_pass and 2 * step * model.low_pass >= 1:
        notes.append(f"The scans hold nothing faster than {model.low_pass:g} Hz, so the low-pass filter does nothing.")
    elif model.low_pass:
        # Estimates then rest on slow frequencies alone, while the noise is still learnt from data that have all.
        effects, nuisance = (
            {
                name: low_passed(column, step, model.low_pass) if np.ptp(column) else column
                for name, column in columns.items()
            }
            for columns in (effects, nuisance)
        )

    design = assemble_design(effects, nuisance, step, high_pass, censored, at_rest=events.table.path == Path())
    return ModelledRun(
        replace(design, notes=tuple(dict.fromkeys([*notes, *design.notes]))),
        censored,
        {model.effect_name(name): variable.events for name, variable in variables.items()},
        [name for name, one in variables.items() if one.events is None and name in nuisance and name in design.matrix],
        high_pass,
        space.absent,
        _amplitudes_of(model, variables),
        space.unmatched,
        {model.effect_name(name) for name, variable in variables.items() if variable.convolved},
    )


def event_amplitudes(model: StatsModel, events: EventsTable) -> dict[str, np.ndarray | None]:
    """The amplitudes of the effects that a run's events alone give. Whatever needs its scans is left out."""
    space = _run_space(model, events, None, 2.0 * np.arange(2), np.ones(2, bool))
    variables: dict[str, Variable] = {}
    for instruction in model.run.instructions:
        with suppress(InputError):
            instruction.apply(space)
    for name in space.expand(model.run.Model.X):
        with suppress(InputError):
            variables |= _predictor(model, space, name)
    return _amplitudes_of(model, variables)


def _amplitudes_of(model: StatsModel, variables: dict[str, Variable]) -> dict[str, np.ndarray | None]:
    return {model.effect_name(name): variable.amplitudes for name, variable in variables.items()}


def _columns(model: StatsModel, space: _RunSpace) -> dict[str, partial[Variable]]:
    table = space.events.table
    timing = space.events.timing
    confounds = space.confounds

    def of_events(name: str) -> Variable:
        if confounds and name in confounds.table and name in model.run.Model.X:
            raise InputError.with_remedy(
                f"'{name}' is a column of both the events and the confounds.",
                "Take the events' one under a new name, with a Copy instruction.",
            )
        return Variable(table.labels(name), timing, parse=partial(space.events.numbers, name))

    def of_confounds(name: str) -> Variable:
        assert confounds
        return Variable(pd.Series(confounds.column(name)), effect=False)

    columns = {name: partial(of_confounds, name) for name in (confounds.table.columns if confounds else ())}
    columns |= {name: partial(of_events, name) for name in table.columns}
    if model.settings.short_names and "trial_type" not in table:
        columns["trial_type"] = partial(lambda: Variable(space.events.conditions(), timing))
    return columns


def _predictors(model: StatsModel, space: _RunSpace) -> dict[str, Variable]:
    """The columns of ``X``, at each scan. The faults of all of them are raised together."""
    names = model.run.Model.X
    if space.confounds:
        components = space.confounds.components_by_mask([name for name in names if name not in model.run.named])
        names = tuple(components.get(name, name) for name in names)
    variables: dict[str, Variable] = {}
    faults = Faults()
    for name in space.expand(names):
        with faults.collected():
            variables |= _predictor(model, space, name)
    faults.check()
    unused = [name for name, made in space.made.items() if made.events is not None and name not in variables]
    if derivatives := [name for name in unused if not space[name].effect]:
        space.notes.append(f"Model.X does not hold {listing(derivatives, 4)}, so they are not in the design.")
    return variables


def _predictor(model: StatsModel, space: _RunSpace, name: str) -> dict[str, Variable]:
    hrf = model.run.Model.HRF
    if hrf and any(matches(pattern, name) for pattern in hrf.Variables):
        made = space.convolve(name, hrf.Model, hrf.Parameters.get("fir_delays", ()))
        return {name + ending: variable for ending, variable in made.items()}
    if name == INTERCEPT:
        return {}
    if space[name].timing is not None:
        space.notes.append(f"'{name}' is not convolved with a response.")
    return {name: space.sampled(name)}
