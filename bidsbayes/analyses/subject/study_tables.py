"""What a model needs to know of the whole study, beyond the runs that are being fitted."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np

from bidsbayes.analyses.subject.contrasts import named_weights
from bidsbayes.analyses.subject.designs import RunDesign
from bidsbayes.analyses.subject.run_plan import RunPlan
from bidsbayes.inputs.errors import InputError, UsageError, suggest
from bidsbayes.inputs.events import EventsTable
from bidsbayes.inputs.people import People
from bidsbayes.inputs.tables import Table, column_key, read_table
from bidsbayes.io.names import describes, entities_of, tasks_in
from bidsbayes.io.run_files import is_stub
from bidsbayes.io.runs import RunFiles, Selection
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.flags import condition_column
from bidsbayes.statsmodel.modulators import ModulatorSds, amplitude_moments, pooled_sds
from bidsbayes.statsmodel.run_design import event_amplitudes
from bidsbayes.statsmodel.subject_nodes import RunFacts
from bidsbayes.statsmodel.variables import same_label


class StudyTables:
    """Other subjects' events, and the tables of scans, sessions and participants. All are read only when needed."""

    def __init__(self, sources: Mapping[str, Path], runs: Sequence[RunFiles], selection: Selection) -> None:
        self._root = list(sources.values())[-1]
        self._runs = runs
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

    def check_renamed(self, model: StatsModel, labels: Collection[str]) -> None:
        """Refuse to rename a label that no events have, since it is probably misspelt."""
        column = condition_column(model)
        for label in labels:
            if not any(same_label(known, label) for known in self._labels(column)):
                raise UsageError(
                    f"--rename-condition names '{label}', which no events file has. "
                    f"{suggest(label, dict.fromkeys(self._labels(column)))}"
                )

    def _all_conditions(self, model: StatsModel) -> list[str]:
        return sorted(set().union(*self.conditions(model).values()))

    def resolve(
        self, expressions: Mapping[str, str], model: StatsModel, runs: Sequence[RunPlan | RunDesign]
    ) -> dict[str, dict[str, float]]:
        """The weights of expressions of conditions."""
        known = list(dict.fromkeys(name for run in runs for name in run.conditions))
        try:
            return {name: named_weights(text, known) for name, text in expressions.items()}
        except InputError:
            known = list(dict.fromkeys([*known, *self._all_conditions(model)]))
            return {name: named_weights(text, known) for name, text in expressions.items()}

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

    @cached_property
    def _people(self) -> People:
        return People(self._root)

    def facts(self, runs: Sequence[RunPlan]) -> RunFacts:
        """One fit's runs, as the nodes above them see them."""
        entities = [run.files.entities for run in runs]
        return RunFacts(
            entities, [run.conditions for run in runs], partial(self._known, entities), partial(self._column, entities)
        )

    def _scans(self, subject: str) -> list[Table]:
        paths = (path for level in ("", "ses-*/") for path in self._root.glob(f"sub-{subject}/{level}*_scans.tsv"))
        return [read_table(path, ["filename"]) for path in paths]

    def _known(self, runs: Sequence[Mapping[str, str]]) -> list[str]:
        return [*(name for table in self._scans(runs[0]["sub"]) for name in table.columns), *self._people.columns]

    def _column(self, runs: Sequence[Mapping[str, str]], name: str) -> list[object]:
        """Each run's value, from ``scans.tsv`` or else from the tables of its session or subject."""
        subject = runs[0]["sub"]
        rows = [
            (entities_of(file), value)
            for table in self._scans(subject)
            if name in table
            for file, value in zip(table.labels("filename").fillna(""), table.labels(name), strict=True)
            if "_bold." in file and isinstance(value, str)
        ]
        if rows or column_key(name) not in map(column_key, self._people.columns):
            return [next((value for file, value in rows if describes(file, run)), None) for run in runs]
        found = (self._people.column(name, {subject: [run.get("ses", "")]}).dropna() for run in runs)
        return [values.iloc[0] if len(values) else None for values in found]
