"""Planning the preprocessing of a raw study. What can be checked of the later GLM is checked first."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bidsbayes.analyses.anatomy.preprocess import preprocessed
from bidsbayes.analyses.anatomy.segmentation import AnatomyPlan
from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.subject.pools import FailedPools, analysable_runs, pools_of
from bidsbayes.analyses.subject.run_plan import naming_exclusion, plan_design
from bidsbayes.analyses.subject.study_tables import StudyTables
from bidsbayes.analyses.subject.timing import repetition_time_of, slice_times
from bidsbayes.inputs.contrasts import Expression
from bidsbayes.inputs.errors import InputError, NothingSelectedError, SubjectFaults, error_context, listing
from bidsbayes.inputs.images import read_header
from bidsbayes.io.finder import by_subject, find_raw
from bidsbayes.io.runs import Omission, RunFiles, Selection
from bidsbayes.io.templates import TemplateFiles
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.flags import with_contrasts
from bidsbayes.statsmodel.subject_nodes import check_grouping


@dataclass(frozen=True)
class RawSubject:
    """A subject's heads to segment, and raw runs. Each run's ``anatomy`` is the T1w of one of those heads."""

    label: str
    heads: tuple[AnatomyPlan, ...]
    runs: tuple[RunFiles, ...]

    @property
    def memory_gb(self) -> float:
        """The peak of its hungriest step."""
        return max(
            [*(head_memory_gb(head.t1w) for head in self.heads), *(run_memory_gb(run.bold) for run in self.runs)]
        )

    @property
    def cpu_seconds(self) -> float:
        """Roughly, on the benchmarks' machine, with the GLM."""
        return 14 * len(self.heads) + sum(5 + 5e-7 * _size(run.bold) for run in self.runs)

    def finished_runs(self, out_dir: Path) -> list[RunFiles]:
        """The runs as preprocessing has left them."""
        return [preprocessed(run, out_dir) for run in self.runs]


def _size(path: Path) -> float:
    return float(np.prod(read_header(path).shape, dtype=float))


def head_memory_gb(t1w: Path) -> float:
    """What segmenting a head needs."""
    return 0.6 + 90 * _size(t1w) / 2**30


def run_memory_gb(bold: Path) -> float:
    """What preprocessing a run needs."""
    return 1 + 14 * _size(bold) / 2**30


def plan_raw(
    bids_dir: Path,
    selection: Selection,
    models: Sequence[StatsModel],
    expressions: Mapping[str, Expression],
    template: TemplateFiles,
    faults: SubjectFaults,
    omitted: list[Omission],
    *,
    use_t2w: bool = False,
    dcm: DcmPlan | None = None,
) -> tuple[list[RawSubject], list[str]]:
    """The subjects, with the runs that have no faults, and notes on what they lack."""
    runs, images = find_raw(bids_dir, selection, faults, omitted)
    runs = [run for run in analysable_runs(runs, selection, omitted, dcm) if run.entities["sub"] not in faults]
    runs = [_with_chosen_repetition_time(run, models[0]) for run in runs]
    headless = set(faults)
    sources = {"raw": bids_dir}
    failed = FailedPools(sources, faults, omitted)
    tables = StudyTables(sources, runs, selection)
    for model in models:
        _check_runs(runs, model, expressions, tables, failed)
    subjects = []
    notes: list[tuple[str, str]] = []
    t1ws = by_subject(images["T1w"])
    t2ws = images["T2w"] if use_t2w else []
    for label in sorted({*t1ws, *(run.entities["sub"] for run in runs)} - headless):
        usable = tuple(run for run in runs if run.entities["sub"] == label and run not in failed)
        with faults.of(label):
            subject = RawSubject(label, _heads(usable, t1ws.get(label, []), t2ws, template), usable)
            if usable or label not in faults:
                subjects.append(subject)
                notes += _notes_on(subject, t1ws.get(label, []), use_t2w)
    if not subjects and not faults and not selection.excluded:
        raise NothingSelectedError(f"{bids_dir} has no selected T1w or BOLD image. Check the path and the filters.")
    return subjects, _each_once(notes)


def _heads(
    runs: Sequence[RunFiles], t1ws: Sequence[Path], t2ws: Sequence[Path], template: TemplateFiles
) -> tuple[AnatomyPlan, ...]:
    """The heads of a subject's runs or, if it has no runs, the first of each session."""
    firsts = {path.parent: path for path in reversed(t1ws)}
    heads = []
    for t1w in sorted({run.anatomy for run in runs if run.anatomy} if runs else firsts.values()):
        t2w = next((path for path in t2ws if path.parent == t1w.parent), None)
        for path in filter(None, (t1w, t2w)):
            read_header(path)
        heads.append(AnatomyPlan(t1w, t2w, template))
    return tuple(heads)


def _notes_on(subject: RawSubject, t1ws: Sequence[Path], use_t2w: bool) -> Iterator[tuple[str, str]]:
    """Each note, after the name of what it is about."""
    for head in subject.heads:
        if sum(path.parent == head.t1w.parent for path in t1ws) > 1:
            yield head.t1w.name, 'the first of several T1w images is used. A filter file\'s "t1w" entry can choose.'
        if use_t2w and not head.t2w:
            yield head.t1w.name, "there is no T2w beside it, so it is segmented alone."
    if not subject.heads:
        yield f"sub-{subject.label}", "it has no T1w, so its maps stay in its own space and cannot join a group."
    if not subject.runs:
        yield f"sub-{subject.label}", "it has no selected BOLD run, so it is only segmented."


def _each_once(notes: Sequence[tuple[str, str]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, note in notes:
        names.setdefault(note, []).append(name)
    return [f"{listing(own)}: {note}" for note, own in names.items()]


def _with_chosen_repetition_time(run: RunFiles, model: StatsModel) -> RunFiles:
    """Preprocessing reads it from the metadata. A run that has none is refused when its design is checked."""
    if (choice := model.settings.repetition_time) is not None:
        with suppress(InputError, IndexError):
            chosen = repetition_time_of(run.metadata, read_header(run.bold), choice)
            return replace(run, metadata=run.metadata | {"RepetitionTime": chosen})
    return run


def _check_runs(
    runs: Sequence[RunFiles],
    model: StatsModel,
    expressions: Mapping[str, Expression],
    tables: StudyTables,
    failed: FailedPools,
) -> None:
    """Designs are built with stand-ins for the confounds that preprocessing will write."""
    check_grouping(model)
    designs = []
    for pool in pools_of(runs, model):
        for run in pool:
            with failed.of(pool), naming_exclusion(run):
                designs.append(plan_design(run, model, raw=True)[1])
                with error_context(run.bold):
                    slice_times(run.metadata, read_header(run.bold))
    if designs := [design for design in designs if design.conditions]:
        tables.check_names(with_contrasts(model, tables.resolve(expressions, model, designs)), designs)
