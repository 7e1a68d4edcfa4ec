"""Which runs are fitted together. A pool that cannot be fitted stops none of its subject's others."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.inputs.errors import Faults, SubjectFaults, without_paths
from bidsbayes.io.names import POOLED_ENTITIES, stem_of
from bidsbayes.io.run_files import is_stub
from bidsbayes.io.runs import Omission, RunFiles, Selection
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.subject_nodes import spans


def analysable_runs(
    runs: Sequence[RunFiles], selection: Selection, omitted: list[Omission], dcm: DcmPlan | None = None
) -> list[RunFiles]:
    """The runs without the tasks that have no events, unless those were asked for. They join ``omitted``.

    For models with no inputs, those tasks are kept, as rest.
    """
    with_events = set()
    for run in runs:
        files = [run.events] if run.events else run.other_events
        if run.entities.get("task") not in with_events and not all(map(is_stub, files)):
            with_events.add(run.entities.get("task"))
    if dcm and not dcm.conditions:
        return [replace(run, at_rest=run.entities.get("task") not in with_events - {"rest"}) for run in runs]
    if selection.task_lists or not with_events:
        return list(runs)
    for run in runs:
        if (task := run.entities.get("task")) not in with_events:
            omitted.append(Omission(run.entities, f"task-{task} has no events, and is skipped"))
    return [run for run in runs if run.entities.get("task") in with_events]


def pools_of(runs: Iterable[RunFiles], model: StatsModel) -> list[list[RunFiles]]:
    """The runs of each of a model's fits."""
    pooled = [*POOLED_ENTITIES, *(key for key, name in (("ses", "session"), ("task", "task")) if spans(model, name))]
    pools: dict[tuple[str, str | None], list[RunFiles]] = {}
    for run in runs:
        resting_task = run.entities.get("task") if run.at_rest else None
        pools.setdefault((stem_without(run.entities, pooled), resting_task), []).append(run)
    return list(pools.values())


def stem_without(entities: Mapping[str, str], keys: Collection[str]) -> str:
    """What runs share if they differ only in some entities."""
    return stem_of({key: value for key, value in entities.items() if key not in keys})


def shared_entities(runs: Sequence[RunFiles], tasks: Collection[str] = ()) -> dict[str, str]:
    """Those of a fit. If it is of several ``tasks``, their labels are joined, whichever of them its subject did."""
    named = [run.entities | {"task": "+".join(sorted(tasks))} if tasks else run.entities for run in runs]
    return {
        key: value for key, value in named[0].items() if key != "run" and all(one.get(key) == value for one in named)
    }


class FailedPools:
    """The runs of the pools that have a fault. The fault joins ``faults``, and the runs ``omitted``."""

    def __init__(self, sources: Mapping[str, Path], faults: SubjectFaults, omitted: list[Omission]) -> None:
        self._roots = sorted(map(str, sources.values()), key=len, reverse=True)
        self._faults = faults
        self._omitted = omitted
        self._images: set[Path] = set()

    def __contains__(self, run: RunFiles) -> bool:
        return run.bold in self._images

    @contextmanager
    def of(self, runs: Sequence[RunFiles]) -> Iterator[None]:
        """Keep any fault that is raised inside as that of these runs' pool, and go on."""
        found = Faults()
        with found.collected():
            yield
        if found:
            reason = self._add(runs[0].entities["sub"], found)
            self._omitted += [Omission(run.entities, reason, is_fault=True) for run in runs if run not in self]
            self._images |= {run.bold for run in runs}

    @contextmanager
    def of_contrasts(self, entities: Mapping[str, str], names: Iterable[str]) -> Iterator[None]:
        """Likewise, for a fault that costs only some contrasts."""
        found = Faults()
        with found.collected():
            yield
        if found:
            reason = self._add(entities["sub"], found)
            self._omitted += [Omission(entities, reason, name, is_fault=True) for name in names]

    def _add(self, subject: str, found: Faults) -> str:
        """Returns the reason for records, which hold none of the user's folders."""
        self._faults.setdefault(subject, Faults()).extend(found)
        cause = str(found[0]).removesuffix(".")
        for root in self._roots:
            cause = cause.replace(f"{root}/", "")
        return f"its fit failed a check: {without_paths(cause)}"
