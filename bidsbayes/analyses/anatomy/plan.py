"""Planning the preprocessing of a raw study. What can be checked of the later GLM is checked first."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bidsbayes.analyses.anatomy.preprocess import preprocessed
from bidsbayes.analyses.anatomy.segmentation import AnatomyPlan
from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.subject.plan import analysable_runs
from bidsbayes.analyses.subject.run_plan import plan_design
from bidsbayes.analyses.subject.study_tables import StudyTables
from bidsbayes.analyses.subject.timing import repetition_time_of, slice_times
from bidsbayes.inputs.errors import InputError, NothingSelectedError, SubjectFaults, naming
from bidsbayes.inputs.images import read_header
from bidsbayes.io.runs import Omission, RunFiles, Selection, by_subject, find_raw
from bidsbayes.io.templates import TemplateFiles
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.flags import with_contrasts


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
    expressions: Mapping[str, str],
    template: TemplateFiles,
    faults: SubjectFaults,
    omitted: list[Omission],
    *,
    use_t2w: bool = False,
    dcm: DcmPlan | None = None,
) -> tuple[list[RawSubject], list[str]]:
    """The subjects that have no faults, and notes on what they lack."""
    runs, images = find_raw(bids_dir, selection, faults, omitted)
    runs, notes = analysable_runs(runs, selection, dcm)
    runs = [_with_chosen_repetition_time(run, models[0]) for run in runs]
    for model in models:
        _check_runs(runs, model, expressions, StudyTables({"raw": bids_dir}, runs), faults)
    subjects = []
    heads_of = by_subject(images["T1w"])
    for label in sorted({*heads_of, *(run.entities["sub"] for run in runs)}):
        own = tuple(run for run in runs if run.entities["sub"] == label)
        firsts = {path.parent: path for path in reversed(heads_of.get(label, []))}
        heads = []
        for t1w in sorted({run.anatomy for run in own if run.anatomy} if own else firsts.values()):
            t2w = next((path for path in images["T2w"] if use_t2w and path.parent == t1w.parent), None)
            for path in filter(None, (t1w, t2w)):
                with faults.of(label):
                    read_header(path)
            heads.append(AnatomyPlan(t1w, t2w, template))
            if sum(path.parent == t1w.parent for path in heads_of[label]) > 1:
                notes.append(f"sub-{label} has several T1w images in one session. {t1w.name} is used.")
            if use_t2w and not t2w:
                notes.append(f"There is no T2w beside {t1w.name}, which is segmented alone.")
        if not heads:
            notes.append(f"sub-{label} has no T1w, so its maps stay in its own space and cannot join a group.")
        if not own:
            notes.append(f"sub-{label} has no selected BOLD run, so it is only segmented.")
        subjects.append(RawSubject(label, tuple(heads), own))
    if not subjects and not faults and not omitted:
        raise NothingSelectedError(f"{bids_dir} has no selected T1w or BOLD image. Check the path and the filters.")
    return [subject for subject in subjects if subject.label not in faults], notes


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
    expressions: Mapping[str, str],
    tables: StudyTables,
    faults: SubjectFaults,
) -> None:
    """Designs are built with stand-ins for the confounds that preprocessing will write."""
    designs = []
    for run in runs:
        with faults.of(run.entities["sub"]):
            designs.append(plan_design(run, model, raw=True)[1])
            with naming(run.bold):
                slice_times(run.metadata, read_header(run.bold))
    if designs := [design for design in designs if design.conditions]:
        tables.check_names(with_contrasts(model, tables.resolve(expressions, model, designs)), designs)
