"""Planning a study: which runs are pooled, with which contrasts. Every table is checked before any fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.subject.contrasts import Contrast
from bidsbayes.analyses.subject.run_plan import RunPlan, plan_run
from bidsbayes.analyses.subject.study_tables import StudyTables
from bidsbayes.compute.threads import process_map
from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm.estimability import check_size
from bidsbayes.inputs.choices import MAX_COMPARED
from bidsbayes.inputs.errors import Faults, InputError, SubjectFaults, UsageError, listing, naming
from bidsbayes.inputs.events import check_spellings
from bidsbayes.inputs.images import read_header
from bidsbayes.inputs.model import RegionSettings
from bidsbayes.io.names import POOLED_ENTITIES, describes, file_labels, stem_of
from bidsbayes.io.runs import Omission, RunFiles, Selection, is_preprocessed
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.flags import with_contrasts
from bidsbayes.statsmodel.modulators import ModulatorSds
from bidsbayes.statsmodel.subject_nodes import spans_sessions, subject_outputs

_RUNS_WORTH_PROCESSES = 200


@dataclass(frozen=True)
class FitPlan:
    """The runs of one subject and task that a model pools, and the contrasts to map from them.

    ``sources`` names the input data sets, for provenance. ``omitted`` are the runs of its task that it does not pool.
    """

    sources: Mapping[str, Path]
    model: StatsModel
    entities: dict[str, str]
    runs: tuple[RunPlan, ...]
    contrasts: tuple[Contrast, ...] = ()
    dcm: DcmPlan | None = None
    notes: tuple[str, ...] = ()
    modulator_sds: ModulatorSds = field(default_factory=dict)
    omitted: tuple[Omission, ...] = ()
    regions: RegionSettings = field(default_factory=RegionSettings)

    def __repr__(self) -> str:
        return f"<FitPlan | {stem_of(self.entities)}, {len(self.runs)} runs, {len(self.contrasts)} contrasts>"

    @property
    def conditions(self) -> list[str]:
        """The conditions that any run holds."""
        return list(dict.fromkeys(name for run in self.runs for name in run.conditions))

    @property
    def timings(self) -> list[tuple[float, float]]:
        """Each run's repetition time and start time, in seconds."""
        return [(run.timing.repetition_time, run.timing.start_time) for run in self.runs]

    @property
    def memory_gb(self) -> float:
        """The peak of its hungriest step: a run's series and residuals, or all runs' likelihoods."""
        likelihood = len(self.conditions) * (len(self.conditions) + 3) / 2 + 66
        values = max(
            max(run.n_voxels * (2 * run.n_scans + 3 * likelihood) for run in self.runs),
            (sum(run.n_voxels for run in self.runs) + 2 * self.runs[0].n_voxels) * likelihood,
        )
        values = max(values, self.runs[0].n_voxels * (3 * likelihood + self._draws))
        return 0.7 + 4 * values / 2**30

    @property
    def cpu_seconds(self) -> float:
        """Roughly, on the benchmarks' machine, with its part of the report."""
        reading = sum(run.n_voxels * run.n_scans for run in self.runs) * 1e-7
        return 2 + reading + len(self.contrasts) * (0.4 + self.runs[0].n_voxels * (1e-5 + self._draws * 7e-7))

    @property
    def _draws(self) -> int:
        return self.model.settings.draws if self.model.settings.inference == "mcmc" else 0


@dataclass(frozen=True)
class StudyPlan:
    """Everything that the participant level will do. ``models`` hold the contrasts that flags added."""

    fits: tuple[FitPlan, ...]
    notes: tuple[str, ...]
    models: tuple[StatsModel, ...]

    @property
    def subjects(self) -> dict[str, list[FitPlan]]:
        """The fits of each subject."""
        subjects: dict[str, list[FitPlan]] = {}
        for fit in self.fits:
            subjects.setdefault(fit.entities["sub"], []).append(fit)
        return subjects


def input_datasets(bids_dir: Path, derivatives: Path | None) -> dict[str, Path]:
    """The input data sets, by the names that provenance uses. The more specific comes first."""
    if derivatives is None:
        return {"preprocessed" if is_preprocessed(bids_dir) else "raw": bids_dir.resolve()}
    return {"preprocessed": derivatives.resolve(), "raw": bids_dir.resolve()}


def analysable_runs(
    runs: list[RunFiles], selection: Selection, dcm: DcmPlan | None = None
) -> tuple[list[RunFiles], list[str]]:
    """The runs without the tasks that have no events, unless those were asked for, and notes on those.

    For models with no inputs, those tasks are kept, as rest.
    """
    tasks = {str(run.entities.get("task")) for run in runs}
    with_events = {str(run.entities.get("task")) for run in runs if run.events}
    if dcm and not dcm.conditions:
        resting = tasks - with_events | {"rest"}
        return [replace(run, at_rest=str(run.entities.get("task")) in resting) for run in runs], []
    asked = selection.tasks or any("task" in query for query in selection.queries)
    skipped = tasks - with_events if with_events and not asked else set()
    notes = [f"task-{task} has no events, and is skipped." for task in sorted(skipped)]
    return [run for run in runs if str(run.entities.get("task")) not in skipped], notes


def plan_fits(
    runs: Sequence[RunFiles],
    sources: Mapping[str, Path],
    models: Sequence[StatsModel],
    faults: SubjectFaults,
    *,
    expressions: Mapping[str, str] | None = None,
    dcm: DcmPlan | None = None,
    omitted: Sequence[Omission] = (),
    n_processes: int | None = 1,
) -> StudyPlan:
    """Build every design of preprocessed runs. A subject with any fault joins ``faults``, and gets no fit.

    A fault of a model itself, which no subject could be fitted with, is raised.
    """
    tables = StudyTables(sources, runs)
    fits: list[FitPlan] = []
    finished: list[StatsModel] = []
    notes: list[str] = []
    labels = file_labels(model.Name for model in models)
    _check_rivals(models, dcm)
    for model in models:
        marks = {"model": labels[model.Name]} if len(models) > 1 else {}
        own = _fits_of(runs, model, sources, marks, faults, n_processes)
        if planned := [run for fit in own for run in fit.runs if run.conditions]:
            model = with_contrasts(model, tables.resolve(expressions or {}, model, planned))
            tables.check_names(model, planned)
        sds = {
            task: tables.modulator_sds(model, [run for run in planned if run.files.entities.get("task") == task])
            for task in {fit.entities.get("task") for fit in own}
        }
        own = [replace(fit, model=model, modulator_sds=sds[fit.entities.get("task")]) for fit in own]
        fits += _with_contrasts(own, tables, faults)
        finished.append(model)
        notes += model.remarks()
    for rivals in comparisons(fits):
        with faults.of(rivals[0].entities["sub"]):
            _check_comparable(rivals)
    if dcm is not None and fits:
        fits = _with_dcm(fits, dcm, notes, faults)
    fits = [replace(fit, omitted=_omitted_from(fit, omitted)) for fit in fits if fit.entities["sub"] not in faults]
    return StudyPlan(tuple(fits), tuple(notes), tuple(finished))


def _omitted_from(fit: FitPlan, omitted: Sequence[Omission]) -> tuple[Omission, ...]:
    own = {key: value for key, value in fit.entities.items() if key in ("sub", "ses", "task")}
    return tuple(run for run in omitted if describes(own, run.entities))


def comparisons(fits: Sequence[FitPlan]) -> list[list[FitPlan]]:
    """The fits of different models to the same runs."""
    rivals: dict[Path, list[FitPlan]] = {}
    for fit in fits:
        rivals.setdefault(fit.runs[0].files.bold, []).append(fit)
    return [group for group in rivals.values() if len(group) > 1]


def _check_rivals(models: Sequence[StatsModel], dcm: DcmPlan | None) -> None:
    if len(models) < 2:
        return
    if dcm is not None or len(models) > MAX_COMPARED:
        raise UsageError(f"At most {MAX_COMPARED} models can be compared, and --dcm takes only one.")
    shared = [
        model.settings.model_dump(include={"censor_fd", "bad_scans", "scaling", "ar_order", "prior", "random_seed"})
        | {"pooling of sessions": spans_sessions(model)}
        for model in models
    ]
    for key in shared[0]:
        if any(settings[key] != shared[0][key] for settings in shared):
            raise InputError(f"Models that are compared must have the same {key}. Change one of them.")
    if shared[0]["prior"] == "flat":
        raise UsageError("A flat prior has no evidence, so models cannot be compared under it. Use another --prior.")


def _check_comparable(rivals: Sequence[FitPlan]) -> None:
    for fit in rivals[1:]:
        for run, first in zip(fit.runs, rivals[0].runs, strict=True):
            if different := sorted(run.nuisance ^ first.nuisance):
                raise InputError(
                    f"{run.files.bold}: the models '{rivals[0].model.Name}' and '{fit.model.Name}' differ in their "
                    f"nuisance ({listing(different, 6)}), so their evidences cannot be compared. Give them the same "
                    f"confounds and filter."
                )


def _fits_of(
    runs: Sequence[RunFiles],
    model: StatsModel,
    sources: Mapping[str, Path],
    marks: dict[str, str],
    faults: SubjectFaults,
    n_processes: int | None,
) -> list[FitPlan]:
    pooled = (*POOLED_ENTITIES, "ses") if spans_sessions(model) else POOLED_ENTITIES
    fits = []
    groups: dict[str, list[RunFiles]] = {}
    for run in runs:
        groups.setdefault(stem_of({k: v for k, v in run.entities.items() if k not in pooled}), []).append(run)
    workers = n_processes if len(runs) > _RUNS_WORTH_PROCESSES else 1
    checked = process_map(partial(_plan_runs, model), list(groups.values()), workers)
    for group, (planned, found) in zip(groups.values(), checked, strict=True):
        shared = {
            key: value
            for key, value in group[0].entities.items()
            if key != "run" and all(run.entities.get(key) == value for run in group)
        }
        with faults.of(shared["sub"]):
            found.check()
            fit = FitPlan(sources, model, shared | marks, planned)
            check_spellings(fit.conditions, f"The events of {stem_of(shared)}")
            with naming(stem_of(shared)):
                check_size(float("inf"), len(fit.conditions), len(fit.conditions), 0)
            fits.append(fit)
    return fits


def _plan_runs(model: StatsModel, runs: Sequence[RunFiles]) -> tuple[tuple[RunPlan, ...], Faults]:
    faults = Faults()
    planned = []
    grid = None
    for run in runs:
        with faults.collected():
            planned.append(plan_run(run, model))
            image = read_header(run.bold)
            grid = grid or MaskedGrid.of(image)
            grid.require_same(image.shape, image.affine, f"{run.bold} and {planned[0].files.bold.name}")
    return tuple(planned), faults


def _with_contrasts(fits: Sequence[FitPlan], tables: StudyTables, faults: SubjectFaults) -> list[FitPlan]:
    mapped = []
    for fit in fits:
        with faults.of(fit.entities["sub"]), naming(stem_of(fit.entities)):
            outputs, notes = (
                subject_outputs(fit.model, tables.facts(fit.runs, fit.model.settings)) if fit.conditions else ([], [])
            )
            if not outputs and fit.conditions:
                raise InputError("it has the conditions of none of the model's contrasts. Check its events.")
            mapped.append((replace(fit, notes=tuple(notes)), outputs))
    labels = file_labels(output.name for _, outputs in mapped for output in outputs)
    return [
        replace(fit, contrasts=tuple(Contrast(one.name, labels[one.name], one.estimate, one.nodes) for one in outputs))
        for fit, outputs in mapped
    ]


def _with_dcm(fits: list[FitPlan], dcm: DcmPlan, notes: list[str], faults: SubjectFaults) -> list[FitPlan]:
    """Give the models to every fit that has all of their conditions or, if they have none, to the resting fits."""
    held = [[name.removeprefix("trial_type.") for name in fit.conditions] for fit in fits]
    able = [dcm.conditions <= set(names) for names in held]
    if not dcm.conditions and not all(held):
        able = [not names for names in held]
    if not any(able):
        dcm.check_conditions(max(held, key=lambda names: len(dcm.conditions & set(names))))
    for fit, chosen in zip(fits, able, strict=True):
        if chosen:
            with faults.of(fit.entities["sub"]):
                names = [contrast.name for contrast in fit.contrasts if contrast.estimate.test == "t"]
                dcm.check_fit([run.files for run in fit.runs], names)
        elif dcm.conditions:
            notes.append(f"{stem_of(fit.entities)} lacks a condition of {dcm.file.name}, so it has no DCM.")
    return [replace(fit, dcm=dcm) if chosen else fit for fit, chosen in zip(fits, able, strict=True)]
