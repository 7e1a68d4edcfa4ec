"""The participant level of the app: plan, preprocess if the study is raw, then fit."""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any

from bidsbayes.analyses.anatomy.plan import RawSubject, plan_raw
from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.subject.plan import StudyPlan, analysable_runs, input_datasets, plan_fits
from bidsbayes.analyses.subject.resume import clear_leftovers, has_report, is_finished, work_folder
from bidsbayes.cli.console import announce_failures, announce_reports, log, log_notes, progress
from bidsbayes.cli.models import first_level_models, selection_of
from bidsbayes.compute.allocation import available_cores
from bidsbayes.compute.threads import thread_map
from bidsbayes.derivatives.output_folder import (
    check_output_folder,
    check_outside_inputs,
    describe_output_folder,
    save_log,
    save_model,
)
from bidsbayes.inputs.contrasts import named_expressions
from bidsbayes.inputs.errors import Failure, SubjectFaults, UsageError, listing
from bidsbayes.io.names import stem_of
from bidsbayes.io.runs import find_runs
from bidsbayes.io.templates import TemplateFiles


def participant_level(arguments: argparse.Namespace) -> int:
    """Returns the exit code."""
    derivatives, *others = arguments.derivatives or [None]
    if others:
        raise UsageError("The participant level takes one --derivatives folder.")
    models, expressions = first_level_models(arguments), named_expressions(arguments.contrast)
    selection, dcm = selection_of(arguments, models), arguments.dcm and DcmPlan.read(arguments.dcm)
    out_dir, sources = arguments.out_dir.resolve(), input_datasets(arguments.bids_dir, derivatives)
    check_output_folder(out_dir, sources)
    if arguments.work_dir:
        check_outside_inputs(arguments.work_dir, sources)

    faults, failures = SubjectFaults(), dict[str, Failure]()
    subjects: list[RawSubject] = []
    if "preprocessed" in sources:
        if arguments.template or arguments.use_t2w:
            raise UsageError("--template and --use-t2w are for raw studies, but this one is preprocessed.")
        runs, notes = analysable_runs(find_runs(arguments.bids_dir, derivatives, selection, faults), selection, dcm)
    else:
        template = TemplateFiles.find(arguments.space, arguments.template)
        subjects, notes = plan_raw(
            arguments.bids_dir, selection, models, expressions, template, faults, use_t2w=arguments.use_t2w, dcm=dcm
        )
        log(f"The study is raw, so it is preprocessed here, with no distortion correction. Subjects: {len(subjects)}.")
        if arguments.dry_run or not subjects:
            log_notes(("", note) for note in notes)
            _estimate(arguments, [(raw.cpu_seconds, raw.memory_gb) for raw in subjects])
            return announce_failures(faults.failures(), len(subjects), dry_run=arguments.dry_run)
        describe_output_folder(out_dir, sources)
        owners = [
            f"sub-{raw.label}_task-{task}"
            for raw in subjects
            for task in {"", *(run.entities.get("task") for run in raw.runs)}
        ]
        failures = _run(arguments, "init_preprocess_wf", {raw.label: {"subject": raw} for raw in subjects}, owners)
        runs = [files for raw in subjects if raw.label not in failures for files in raw.finished_runs(out_dir)]

    found_in = sources if "preprocessed" in sources else {"": out_dir, **sources}
    plan = plan_fits(runs, found_in, models, faults, expressions=expressions, dcm=dcm, n_processes=arguments.nprocs)
    _describe(plan, notes)
    if arguments.dry_run:
        _list_plan(plan)
        _estimate(
            arguments,
            [(sum(f.cpu_seconds for f in fits), max(f.memory_gb for f in fits)) for fits in plan.subjects.values()],
        )
        return announce_failures(faults.failures(), len(plan.subjects), dry_run=True)
    if plan.fits:
        for label, failure in faults.failures().items():
            log(
                f"Warning: sub-{label} cannot be fitted, for the reason that follows. The others go "
                f"on.\n{failure.message}"
            )
        describe_output_folder(out_dir, sources)
        for model in plan.models:
            save_model(out_dir, model)
        failures |= _fit(arguments, plan)
    failures |= faults.failures()
    finished = sorted({*plan.subjects, *(raw.label for raw in subjects)} - failures.keys())
    announce_reports(out_dir, finished)
    return announce_failures(failures, len(finished))


def _fit(arguments: argparse.Namespace, plan: StudyPlan) -> dict[str, Failure]:
    """Run what is missing or out of date."""
    out_dir, pending = arguments.out_dir.resolve(), {}
    for label, fits in plan.subjects.items():
        done = thread_map(partial(is_finished, out_dir=out_dir), fits, arguments.nprocs)
        # A comparison of models checks for itself whether it is up to date.
        if not all(done) or not has_report(label, out_dir) or len(plan.models) > 1:
            pending[label] = {"fits": fits, "finished": list(compress(fits, done))}
    if len(pending) < len(plan.subjects):
        log(f"Already finished, with these inputs and settings: {len(plan.subjects) - len(pending)} subjects.")
    owners = [f"sub-{fit.entities['sub']}_task-{fit.entities.get('task')}" for fit in plan.fits]
    return _run(arguments, "init_subject_wf", pending, owners)


def _run(
    arguments: argparse.Namespace, builder: str, subjects: Mapping[str, Mapping[str, Any]], owners: Sequence[str]
) -> dict[str, Failure]:
    """Nipype takes a second to import, which a dry run or a finished one does without."""
    clear_leftovers(out_dir := arguments.out_dir.resolve(), owners)
    save_log(out_dir, vars(arguments))
    if not subjects:
        return {}
    from bidsbayes import workflows
    from bidsbayes.workflows.runner import PluginFile, Resources, run_subjects

    build, plugin = (
        partial(getattr(workflows, builder), out_dir=out_dir),
        arguments.use_plugin and PluginFile.read(arguments.use_plugin),
    )
    resources = Resources(arguments.nprocs, arguments.omp_nthreads, arguments.mem_mb, arguments.work_dir, plugin)
    with work_folder(out_dir, owners) as folder:
        return run_subjects(
            {label: partial(build, **given) for label, given in subjects.items()}, folder, resources, progress
        )


def _describe(plan: StudyPlan, notes: Sequence[str]) -> None:
    runs = [run for fit in plan.fits for run in fit.runs]
    if runs:
        contrasts = sum(len(fit.contrasts) for fit in plan.fits)
        log(f"Subjects: {len(plan.subjects)}. Runs: {len({run.files.bold for run in runs})}. Contrasts: {contrasts}.")
    log_notes(("", note) for note in (*notes, *plan.notes))
    log_notes((stem_of(fit.entities), note) for fit in plan.fits for note in fit.notes)
    log_notes((stem_of(run.files.entities), note) for run in runs for note in run.notes)


def _list_plan(plan: StudyPlan) -> None:
    for fit in plan.fits:
        scans, names = sum(run.n_scans for run in fit.runs), listing((one.name for one in fit.contrasts), 12)
        print(
            f"{stem_of(fit.entities)}: {len(fit.runs)} runs, {scans} scans{', DCM' * bool(fit.dcm)}; contrasts: {names}"
        )


def _estimate(arguments: argparse.Namespace, costs: Sequence[tuple[float, float]]) -> None:
    """Print the time and memory of subjects, given each one's CPU seconds and GB."""
    if costs:
        cores, (seconds, memory) = arguments.nprocs or available_cores(), zip(*costs, strict=True)
        parallel = min(cores, len(costs))
        print(
            f"Estimate: about {max(sum(seconds) / parallel / 60, 1):.0f} min and {parallel * max(memory):.1f} GB of "
            f"memory on {cores} cores. The largest subject takes {max(seconds):.0f} CPU seconds and {max(memory):.1f} "
            f"GB."
        )
