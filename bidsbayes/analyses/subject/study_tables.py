"""What a model needs to know of the whole study, beyond the runs that are being fitted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.analyses.subject.contrasts import estimate_of
from bidsbayes.analyses.subject.designs import RunDesign
from bidsbayes.analyses.subject.run_plan import RunPlan
from bidsbayes.glm.estimates import Estimate
from bidsbayes.inputs.contrasts import Expression
from bidsbayes.inputs.errors import InputError, suggest
from bidsbayes.inputs.events import EventsTable
from bidsbayes.inputs.model import RunSettings
from bidsbayes.inputs.people import People, may_have
from bidsbayes.inputs.recoding import Recoding, recoded
from bidsbayes.inputs.slips import is_number, numbers_without_codes
from bidsbayes.inputs.tables import Table, column_key, read_table, same_label
from bidsbayes.io.names import describes, entities_of, tasks_in
from bidsbayes.io.run_files import is_stub
from bidsbayes.io.runs import RunFiles, Selection
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.factorial import factorial_terms
from bidsbayes.statsmodel.modulators import ModulatorSds, amplitude_moments, pooled_sds
from bidsbayes.statsmodel.run_design import event_amplitudes
from bidsbayes.statsmodel.subject_nodes import RunFacts


class StudyTables:
    """Other subjects' events, and the tables of scans, sessions and participants. All are read only when needed."""

    def __init__(self, sources: Mapping[str, Path], runs: Sequence[RunFiles], selection: Selection) -> None:
        self._root = list(sources.values())[-1]
        self._runs = runs
        self._people: dict[RunSettings, People] = {}
        self._task_lists = selection.task_lists
        self._conditions: dict[str, dict[str, set[str]]] = {}

    @cached_property
    def _events(self) -> dict[str, list[Path]]:
        """The events files of each selected task.

        A subject who made no errors, or missed a task, must be fitted alike alone and with others, so all have a say.
        """
        found: dict[str, list[Path]] = {}
        for level in ("", "sub-*/", "sub-*/func/", "sub-*/ses-*/", "sub-*/ses-*/func/"):
            for path in sorted(self._root.glob(f"{level}[!.]*_events.tsv")):
                task = entities_of(path).get("task")
                if task and all(task in labels for labels in self._task_lists):
                    found.setdefault(task, []).append(path)
        return found

    @cached_property
    def tasks(self) -> set[str]:
        """The selected tasks of which any subject has events."""
        own = {run.entities["task"] for run in self._runs if "task" in run.entities and not run.at_rest}
        return own | {task for task, paths in self._events.items() if not all(map(is_stub, paths))}

    def _labels(self, column: str) -> Iterator[str]:
        for path in chain.from_iterable(self._events.values()):
            with suppress(InputError):
                yield from read_table(path, ["onset"]).labels(column).dropna().unique()

    def _amplitudes(self, model: StatsModel, task: str) -> Iterator[dict[str, np.ndarray | None]]:
        for path in self._events.get(task, ()):
            with suppress(InputError):
                yield event_amplitudes(model, EventsTable.read(path))

    def conditions(self, model: StatsModel) -> dict[str, set[str]]:
        """What a model makes of every subject's events, for each task."""
        if model.Name not in self._conditions:
            self._conditions[model.Name] = {
                task: {
                    name
                    for effects in self._amplitudes(model, task)
                    for name, amplitudes in effects.items()
                    if amplitudes is not None and amplitudes.any()
                }
                for task in self._events
            }
        return self._conditions[model.Name]

    def modulator_sds(self, model: StatsModel, task: str, runs: Sequence[RunPlan]) -> ModulatorSds:
        """The sds of the modulators of some runs of a fit's task, over every subject's events of that task."""
        own = pooled_sds(run.effects for run in runs)
        if not any(own.values()):
            return own
        whole = pooled_sds(
            {name: amplitude_moments(values) for name, values in effects.items()}
            for label in sorted(tasks_in(task))
            for effects in self._amplitudes(model, label)
        )
        return {name: sd and (whole.get(name) or sd) for name, sd in own.items()}

    def _all_conditions(self, model: StatsModel) -> list[str]:
        return sorted(set().union(*self.conditions(model).values()))

    def resolve(
        self, expressions: Mapping[str, Expression], model: StatsModel, runs: Sequence[RunPlan | RunDesign]
    ) -> dict[str, Estimate]:
        """Expressions of conditions, after the main effects and interactions of any crossed columns."""
        expressions = {**self._factorial_terms(model), **expressions}
        known = list(dict.fromkeys(name for run in runs for name in run.conditions))
        try:
            return {name: estimate_of(text, known) for name, text in expressions.items()}
        except InputError:
            known = list(dict.fromkeys([*known, *self._all_conditions(model)]))
            return {name: estimate_of(text, known) for name, text in expressions.items()}

    def _factorial_terms(self, model: StatsModel) -> dict[str, Expression]:
        """The levels are those of the whole study, so that a term means the same in everyone."""
        columns = next((step.Input for step in model.run.instructions if step.Name == "Cross"), ())
        if not columns or not model.settings.short_names:
            return {}
        cells = [pd.DataFrame(columns=list(columns))]
        for path in chain.from_iterable(self._events.values()):
            with suppress(InputError):
                table = EventsTable.read(path).following(model.settings, 1.0).table
                if all(name in table for name in columns):
                    cells.append(pd.DataFrame({name: table.labels(name) for name in columns}).dropna())
        named = {contrast.Name for contrast in model.run.Contrasts}
        terms = factorial_terms(pd.concat(cells))
        return {name: tuple(rows) if rows[1:] else rows[0] for name, rows in terms if name not in named}

    def check_names(self, model: StatsModel, runs: Sequence[RunPlan | RunDesign]) -> None:
        """Refuse a level or a condition that no run of the study has, since it is probably misspelt."""
        known = dict.fromkeys(name for run in runs for name in run.conditions)
        unseen = frozenset.intersection(*(run.absent for run in runs))
        for name in model.run.named:
            if model.effect_name(name) not in known and name not in model.run.Model.X:
                if model.effect_name(name) in self._all_conditions(model):
                    continue
                if "." not in name:
                    raise InputError(
                        f"The model '{model.Name}' has a contrast of '{name}', which is in no design. "
                        f"{suggest(name, known)}"
                    )
                column, _, level = name.partition(".")
                unseen |= {(column, level)}
        for column, level in sorted(unseen):
            is_written = any(same_label(label, level) for label in self._labels(column))
            if not is_written and model.effect_name(f"{column}.{level}") not in self._all_conditions(model):
                raise InputError(
                    f"The model '{model.Name}' names the level '{level}' of '{column}', which no events file has. "
                    f"{suggest(level, dict.fromkeys(self._labels(column)))}"
                )

    def facts(self, runs: Sequence[RunPlan], settings: RunSettings) -> RunFacts:
        """One fit's runs, as the nodes above them see them."""
        entities = [run.files.entities for run in runs]
        if settings not in self._people:
            self._people[settings] = People(self._root, recode=settings.recode, trusted=settings.trust_column)
        return RunFacts(
            entities,
            [run.conditions for run in runs],
            partial(self._known, entities, settings),
            partial(self._column, entities, settings),
        )

    def _scans(self, subject: str, column: str | None = None) -> list[Table]:
        """Those that can be read. One that cannot is a fault only if it has a column that is needed."""
        paths = (path for level in ("", "ses-*/") for path in self._root.glob(f"sub-{subject}/{level}*_scans.tsv"))
        tables = []
        for path in paths:
            try:
                tables.append(read_table(path, ["filename"]))
            except InputError:
                if column and may_have(path, column):
                    raise
        return tables

    def _known(self, runs: Sequence[Mapping[str, str]], settings: RunSettings) -> list[str]:
        in_scans = [name for table in self._scans(runs[0]["sub"]) for name in table.columns]
        return [*in_scans, *self._people[settings].columns]

    def _column(self, runs: Sequence[Mapping[str, str]], settings: RunSettings, name: str) -> list[object]:
        """Each run's value, from ``scans.tsv`` or else from the tables of its session or subject."""
        subject = runs[0]["sub"]
        people = self._people[settings]
        rows = []
        for written in self._scans(subject, name):
            if name in written:
                table, _ = recoded(written, [Recoding.from_text(text) for text in settings.recode])
                values = table.labels(name).dropna()
                files = table.labels("filename").fillna("")
                lines = [line for line in values.index if "_bold." in files[line]]
                numbers_without_codes(
                    table, name, [line for line in lines if is_number(values[line])], settings.trust_column
                )
                rows += [(entities_of(files[line]), values[line]) for line in lines]
        if rows or column_key(name) not in map(column_key, people.columns):
            return [next((value for file, value in rows if describes(file, run)), None) for run in runs]
        found = (people.column(name, {subject: [run.get("ses", "")]}).dropna() for run in runs)
        return [values.iloc[0] if len(values) else None for values in found]
