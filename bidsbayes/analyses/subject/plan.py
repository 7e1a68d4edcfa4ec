"""Planning a study: which runs are pooled, with which contrasts. Every table is checked before any fit."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.subject.across_tasks import Crossing, contrast_conditions, find_crossings
from bidsbayes.analyses.subject.contrasts import Contrast
from bidsbayes.analyses.subject.pools import FailedPools, pools_of, shared_entities, stem_without
from bidsbayes.analyses.subject.run_plan import RunPlan, check_one_grid, plan_runs
from bidsbayes.analyses.subject.study_tables import StudyTables
from bidsbayes.compute.threads import process_map
from bidsbayes.glm.estimability import check_size
from bidsbayes.inputs.choices import MAX_COMPARED
from bidsbayes.inputs.contrasts import Expression
from bidsbayes.inputs.errors import InputError, SubjectFaults, UsageError, error_context, listing
from bidsbayes.inputs.events import check_spellings
from bidsbayes.inputs.model import RegionSettings
from bidsbayes.inputs.regions import RegionOfInterest
from bidsbayes.io.finder import is_preprocessed
from bidsbayes.io.names import file_labels, is_on_surface, run_name, stem_of
from bidsbayes.io.runs import Omission, RunFiles, Selection
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.flags import condition_column, with_contrasts
from bidsbayes.statsmodel.modulators import ModulatorSds
from bidsbayes.statsmodel.schema import TRIAL_TYPE
from bidsbayes.statsmodel.subject_nodes import check_grouping, spans, subject_outputs

_RUNS_WORTH_PROCESSES = 200


@dataclass(frozen=True)
class FitPlan:
    """The runs of one subject and task that a model pools, and the contrasts to map from them.

    Attributes
    ----------
    sources : dict
        The input data sets, by the names that provenance uses.
    omitted : tuple of Omission
        The contrasts that it cannot make, and its subject's runs that are in no fit.
    across_tasks : bool
        Whether it is only for contrasts between tasks, whose runs have their own fits too.
    beside : tuple of str
        The tasks of the other fits that share some of its runs.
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
    across_tasks: bool = False
    beside: tuple[str, ...] = ()
    regions: RegionSettings = field(default_factory=RegionSettings)
    ppi_seed: RegionOfInterest | None = None

    def __repr__(self) -> str:
        return f"<FitPlan | {stem_of(self.entities)}, {len(self.runs)} runs, {len(self.contrasts)} contrasts>"

    @property
    def conditions(self) -> list[str]:
        """The conditions that any run holds."""
        return list(dict.fromkeys(name for run in self.runs for name in run.conditions))

    @property
    def files(self) -> list[RunFiles]:
        """Those of each run."""
        return [run.files for run in self.runs]

    @property
    def timings(self) -> list[tuple[float, float]]:
        """Each run's repetition time and start time, in seconds."""
        return [(run.timing.repetition_time, run.timing.start_time) for run in self.runs]

    @property
    def memory_gb(self) -> float:
        """The peak of its hungriest step: a run's series and residuals, or all runs' likelihoods."""
        n_effects = max(len(self.conditions), *(run.n_regressors for run in self.runs))
        likelihood = n_effects * (n_effects + 3) / 2 + 66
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
        # A mesh's solver takes more iterations, and dearer ones.
        places = self.runs[0].n_voxels * (3 if is_on_surface(self.entities) else 1)
        return 2 + reading + len(self.contrasts) * (0.4 + places * (1e-5 + self._draws * 7e-7))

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


def plan_fits(
    runs: Sequence[RunFiles],
    sources: Mapping[str, Path],
    models: Sequence[StatsModel],
    faults: SubjectFaults,
    omitted: list[Omission],
    *,
    selection: Selection,
    expressions: Mapping[str, Expression],
    dcm: DcmPlan | None = None,
    n_processes: int | None = 1,
) -> StudyPlan:
    """Build every design of preprocessed runs. A fit with any fault joins ``faults`` and ``omitted``, and is not made.

    A fault of a model itself, which no subject could be fitted with, is raised.
    """
    _check_rivals(models, dcm)
    planner = _Planner(sources, StudyTables(sources, runs, selection), FailedPools(sources, faults, omitted), omitted)
    labels = file_labels(model.Name for model in models)
    fits: list[FitPlan] = []
    finished = []
    for model in models:
        check_grouping(model)
        own = planner.pooled_fits(runs, model, n_processes)
        if planned := [run for fit in own for run in fit.runs if run.conditions]:
            model = with_contrasts(model, planner.tables.resolve(expressions, model, planned))
            planner.tables.check_names(model, planned)
        marks = {"model": labels[model.Name]} if len(models) > 1 else {}
        fits += [replace(fit, entities=fit.entities | marks) for fit in planner.with_contrasts(own, model)]
        finished.append(model)
    for rivals in comparisons(fits):
        with planner.failed.of(rivals[0].files):
            _check_comparable(rivals)
    notes = [note for model in finished for note in model.remarks()]
    if dcm is not None and fits:
        own = [fit for fit in fits if not fit.across_tasks]
        fits = _with_dcm(own, dcm, notes, planner.failed) + [fit for fit in fits if fit.across_tasks]
    fits = [fit for fit in fits if not any(run in planner.failed for run in fit.files)]
    return StudyPlan(_with_neighbours(fits, omitted), tuple(notes), tuple(finished))


@dataclass(frozen=True)
class _Planner:
    """What the steps of planning share."""

    sources: Mapping[str, Path]
    tables: StudyTables
    failed: FailedPools
    omitted: list[Omission]

    def pooled_fits(self, runs: Sequence[RunFiles], model: StatsModel, n_processes: int | None) -> list[FitPlan]:
        """A fit, as yet with no contrasts, for each pool of runs whose designs can be built."""
        pools = pools_of(runs, model)
        workers = n_processes if len(runs) > _RUNS_WORTH_PROCESSES else 1
        fits = []
        for pool, (planned, faults) in zip(pools, process_map(partial(plan_runs, model), pools, workers), strict=True):
            is_joined = spans(model, "task") and not pool[0].at_rest
            entities = shared_entities(pool, self.tables.tasks if is_joined else ())
            with self.failed.of(pool):
                faults.check()
                fit = FitPlan(self.sources, model, entities, planned)
                with error_context(stem_of(entities)):
                    check_size(float("inf"), len(fit.conditions), len(fit.conditions), 0)
                fits.append(fit)
        return fits

    def with_contrasts(self, fits: Sequence[FitPlan], model: StatsModel) -> list[FitPlan]:
        """The fits with the model's contrasts, and those that contrasts between tasks need."""
        fits = self._spelt_alike([replace(fit, model=model) for fit in fits], model)
        planned = [run for fit in fits for run in fit.runs]
        crossings = find_crossings(model, planned, self.tables)
        joint = [fit for crossing in crossings for fit in self._joint_fits(crossing, planned, model)]
        crossing_names = {name for crossing in crossings for name in crossing.contrasts}
        in_joint = {run.bold for fit in joint for run in fit.files}
        mapped = []
        for fit in fits:
            with self.failed.of(fit.files), error_context(stem_of(fit.entities)):
                fit = self._mapped(fit, ignored=crossing_names)
                if fit.contrasts or not fit.conditions:
                    mapped.append(fit)
                elif not any(run.bold in in_joint for run in fit.files):
                    raise InputError(
                        "it has the conditions of none of the model's contrasts. Check its events, or leave it out "
                        f"with --exclude {run_name(fit.entities)}."
                    )
        _check_made([*mapped, *joint], model)
        return self._finished([*mapped, *joint])

    def _spelt_alike(self, fits: Sequence[FitPlan], model: StatsModel) -> list[FitPlan]:
        """Fail the fits that spell a condition otherwise than the contrasts do, or than most runs of their task."""
        held = {name for fit in fits for name in fit.conditions}
        counts = Counter(
            (fit.entities.get("task"), name) for fit in fits for run in fit.runs for name in run.conditions
        )
        usual = {(task, name.casefold()): name for (task, name), _ in reversed(counts.most_common())}
        asked = {name.casefold(): name for name in map(model.effect_name, model.run.named) if name not in held}
        for fit in fits:
            with self.failed.of(fit.files), error_context(stem_of(fit.entities)):
                for name in fit.conditions:
                    expected = asked.get(name.casefold(), usual[fit.entities.get("task"), name.casefold()])
                    labels = [label.removeprefix(TRIAL_TYPE) for label in (expected, name)]
                    check_spellings(labels, "in the study's events", condition_column(model))
        return [fit for fit in fits if fit.files[0] not in self.failed]

    def _joint_fits(self, crossing: Crossing, runs: Sequence[RunPlan], model: StatsModel) -> list[FitPlan]:
        fits = []
        for entities, pool in crossing.pools(runs, model):
            with self.failed.of_contrasts(entities, crossing.contrasts), error_context(stem_of(entities)):
                check_one_grid([run.files for run in pool])
                fit = FitPlan(self.sources, model, entities, tuple(pool), across_tasks=True)
                fit = self._mapped(fit, only=crossing.contrasts)
                if fit.contrasts:
                    names = listing(f"'{name}'" for name in crossing.contrasts)
                    fits.append(replace(fit, notes=(f"These tasks are also fitted together, for {names}.",)))
                else:
                    self.omitted.extend(fit.omitted)
        return fits

    def _mapped(self, fit: FitPlan, *, only: Collection[str] | None = None, ignored: Collection[str] = ()) -> FitPlan:
        """A fit with its contrasts, which have no labels yet. It does not miss those that are ``ignored``."""
        if not fit.conditions:
            return fit
        facts = self.tables.facts(fit.runs, fit.model.settings)
        if fit.across_tasks:
            # The nodes see the joined tasks as one, and likewise any joined sessions.
            joined = {key: fit.entities.get(key, "") for key in ("ses", "task")}
            facts = replace(facts, entities=[{**run, **joined} for run in facts.entities])
        made = subject_outputs(fit.model, facts, only)
        skipped = [
            Omission(fit.entities, f"there is no condition '{absent}', so the contrast '{name}' is skipped", name)
            for name, absent in made.skipped.items()
            if name not in ignored
        ]
        contrasts = [Contrast(output.name, "", output.estimate, output.nodes) for output in made.outputs]
        return replace(fit, contrasts=tuple(contrasts), notes=tuple(made.notes), omitted=tuple(skipped))

    def _finished(self, fits: Sequence[FitPlan]) -> list[FitPlan]:
        """The fits with what all subjects share: the contrasts' labels, and each task's sds of modulators."""
        labels = file_labels(contrast.name for fit in fits for contrast in fit.contrasts)
        runs: dict[str | None, list[RunPlan]] = {}
        for fit in fits:
            runs.setdefault(fit.entities.get("task"), []).extend(run for run in fit.runs if run.conditions)
        sds = {task: self.tables.modulator_sds(fits[0].model, task or "", own) for task, own in runs.items()}
        return [
            replace(
                fit,
                contrasts=tuple(replace(contrast, label=labels[contrast.name]) for contrast in fit.contrasts),
                modulator_sds=sds[fit.entities.get("task")],
            )
            for fit in fits
        ]


def _check_made(fits: Sequence[FitPlan], model: StatsModel) -> None:
    """Refuse a contrast that nobody gets, because its conditions are in different sessions."""
    held: dict[str, set[str]] = {}
    for fit in fits:
        held.setdefault(stem_without(fit.entities, ("ses", "acq", "dir")), set()).update(fit.conditions)
    for name, conditions in contrast_conditions(model).items():
        is_made = any(conditions <= set(fit.conditions) for fit in fits)
        if not is_made and any(conditions <= own for own in held.values()):
            raise InputError(
                f"The conditions of the contrast '{name}' are in different sessions, which are fitted apart. Give "
                "--model a BIDS Stats Model with a Subject node whose GroupBy has no 'session'."
            )


def _with_neighbours(fits: Sequence[FitPlan], omitted: Sequence[Omission]) -> tuple[FitPlan, ...]:
    """Tell each fit what else of its subject is left out, and which other fits have its runs."""
    of_subject: dict[str, list[Omission]] = {}
    for omission in omitted:
        of_subject.setdefault(omission.entities["sub"], []).append(omission)
    tasks: dict[Path, set[str]] = {}
    for fit in fits:
        for run in fit.files:
            tasks.setdefault(run.bold, set()).add(fit.entities.get("task", ""))
    return tuple(
        replace(
            fit,
            omitted=(*fit.omitted, *of_subject.get(fit.entities["sub"], ())),
            beside=tuple(
                sorted({task for run in fit.files for task in tasks[run.bold]} - {fit.entities.get("task", "")})
            ),
        )
        for fit in fits
    )


def comparisons(fits: Sequence[FitPlan]) -> list[list[FitPlan]]:
    """The fits of different models to the same runs."""
    rivals: dict[Path, list[FitPlan]] = {}
    for fit in fits:
        if not fit.across_tasks:
            rivals.setdefault(fit.runs[0].files.bold, []).append(fit)
    return [group for group in rivals.values() if len(group) > 1]


def _check_rivals(models: Sequence[StatsModel], dcm: DcmPlan | None) -> None:
    if len(models) < 2:
        return
    if dcm is not None or len(models) > MAX_COMPARED:
        raise UsageError(f"At most {MAX_COMPARED} models can be compared, and --dcm takes only one.")
    shared = [
        model.settings.model_dump(include={"censor_fd", "bad_scans", "scaling", "ar_order", "prior", "random_seed"})
        | {"low-pass filter": model.low_pass}
        | {"pooling of sessions": spans(model, "session"), "pooling of tasks": spans(model, "task")}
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


def _with_dcm(fits: list[FitPlan], dcm: DcmPlan, notes: list[str], failed: FailedPools) -> list[FitPlan]:
    """Give the models to every fit that has all of their conditions or, if they have none, to the resting fits."""
    held = [[name.removeprefix("trial_type.") for name in fit.conditions] for fit in fits]
    able = [dcm.conditions <= set(names) for names in held]
    if not dcm.conditions and not all(held):
        able = [not names for names in held]
    if fits and not any(able):
        dcm.check_conditions(max(held, key=lambda names: len(dcm.conditions & set(names))))
    for fit, chosen in zip(fits, able, strict=True):
        if chosen:
            with failed.of(fit.files):
                names = [contrast.name for contrast in fit.contrasts if contrast.estimate.test == "t"]
                dcm.check_fit(fit.files, names)
        elif dcm.conditions:
            notes.append(f"{stem_of(fit.entities)} lacks a condition of {dcm.file.name}, so it has no DCM.")
    return [replace(fit, dcm=dcm) if chosen else fit for fit, chosen in zip(fits, able, strict=True)]
