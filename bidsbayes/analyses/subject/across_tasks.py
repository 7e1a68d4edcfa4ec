"""Contrasts of conditions that were scanned under different task labels. Each set of tasks gets a fit of its own."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from bidsbayes.analyses.subject.pools import shared_entities, stem_without
from bidsbayes.analyses.subject.run_plan import RunPlan
from bidsbayes.analyses.subject.study_tables import StudyTables
from bidsbayes.io.names import POOLED_ENTITIES
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.subject_nodes import spans


@dataclass(frozen=True)
class Crossing:
    """Some tasks, and the conditions of each contrast that needs them together."""

    tasks: tuple[str, ...]
    contrasts: Mapping[str, set[str]]

    def pools(self, runs: Sequence[RunPlan], model: StatsModel) -> list[tuple[dict[str, str], list[RunPlan]]]:
        """The entities and the runs of each fit. Sessions stay apart, unless none of them has a whole contrast.

        A run keeps only the contrasts' conditions. Its others become nuisance, so that a label which two tasks share
        is not forced to have one effect in both.
        """
        needed = set().union(*self.contrasts.values())
        subjects: dict[str, list[RunPlan]] = {}
        for run in runs:
            conditions = tuple(name for name in run.conditions if name in needed)
            if conditions and run.files.entities.get("task") in self.tasks:
                key = stem_without(run.files.entities, (*POOLED_ENTITIES, "ses", "task"))
                subjects.setdefault(key, []).append(replace(run, conditions=conditions))
        pools = []
        for own in subjects.values():
            sessions: dict[str | None, list[RunPlan]] = {}
            for run in own:
                sessions.setdefault(run.files.entities.get("ses"), []).append(run)
            is_apart = not spans(model, "session") and any(map(self.has_contrast, sessions.values()))
            pools += list(sessions.values()) if is_apart else [own]
        return [(shared_entities([run.files for run in pool], self.tasks), pool) for pool in pools]

    def has_contrast(self, runs: Sequence[RunPlan]) -> bool:
        """Whether some runs hold all conditions of any of the contrasts."""
        held = {name for run in runs for name in run.conditions}
        return any(conditions <= held for conditions in self.contrasts.values())


def contrast_conditions(model: StatsModel) -> dict[str, set[str]]:
    """The conditions of each contrast that the Run node spells out."""
    return {contrast.Name: set(map(model.effect_name, contrast.used)) for contrast in model.run.Contrasts}


def find_crossings(model: StatsModel, runs: Sequence[RunPlan], tables: StudyTables) -> list[Crossing]:
    """The contrasts whose conditions no one task has, in any subject's events."""
    if len(tables.tasks) < 2 or spans(model, "task"):
        return []
    held: dict[str, set[str]] = {}
    for run in runs:
        held.setdefault(run.files.entities.get("task", ""), set()).update(run.conditions)
    crossings: dict[tuple[str, ...], dict[str, set[str]]] = {}
    for name, conditions in contrast_conditions(model).items():
        if _is_within_one(conditions, held.values()):
            continue
        for task, labels in tables.conditions(model).items():
            held.setdefault(task, set()).update(labels)
        if not _is_within_one(conditions, held.values()) and conditions <= set().union(*held.values()):
            tasks = tuple(sorted(task for task, labels in held.items() if labels & conditions))
            crossings.setdefault(tasks, {})[name] = conditions
    return [Crossing(tasks, contrasts) for tasks, contrasts in crossings.items()]


def _is_within_one(conditions: set[str], tasks: Collection[set[str]]) -> bool:
    return any(conditions <= labels for labels in tasks)
