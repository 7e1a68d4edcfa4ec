"""What the app's two levels do: plan, run the graphs, and tell of the results."""

import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from bidsbayes.analyses.anatomy.plan import RawSubject
from bidsbayes.analyses.configuration import GroupConfiguration, ParticipantConfiguration, StudyConfiguration
from bidsbayes.analyses.doubts import warn_of_subject
from bidsbayes.analyses.progress import Progress, logged_progress
from bidsbayes.analyses.subject.level import ParticipantLevel
from bidsbayes.analyses.subject.plan import StudyPlan
from bidsbayes.analyses.subject.sources import has_report, is_finished
from bidsbayes.compute.threads import thread_map
from bidsbayes.derivatives.folders import FitFolder, report_file
from bidsbayes.derivatives.output_folder import save_log, save_model
from bidsbayes.derivatives.work import clear_leftovers, owner_of, work_folder
from bidsbayes.inputs.errors import Failure, InputError, NothingSelectedError, SubjectsFailedError, listing
from bidsbayes.io.names import stem_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What a level did.

    Attributes
    ----------
    reports : sequence of Path
        One for each finished subject, or the group's.
    plan : sequence of str
        After a dry run, a line for each thing that would be fitted.
    """

    reports: Sequence[Path] = ()
    plan: Sequence[str] = ()

    def __repr__(self) -> str:
        return (
            f"<Outcome | dry run, {len(self.plan)} lines>" if self.plan else f"<Outcome | {len(self.reports)} reports>"
        )

    @property
    def lines(self) -> list[str]:
        """What the command prints."""
        return [*self.plan, *map(str, self.reports)]


def run_participant(configuration: ParticipantConfiguration, *, progress: Progress = logged_progress) -> Outcome:
    """Do what ``bidsbayes BIDS_DIR OUT_DIR participant`` does. Its log goes to the logger ``bidsbayes``.

    Parameters
    ----------
    configuration : ParticipantConfiguration
        The command's options.
    progress : callable, optional
        Shows the stages as they finish. By default each is logged.

    Returns
    -------
    Outcome
        The subjects' reports.

    Raises
    ------
    SubjectsFailedError
        If some subjects could not be fitted, once all others have been.

    Examples
    --------
    >>> run_participant(ParticipantConfiguration(bids_dir="bids", out_dir="out", contrast="faces=face-house"))
    """
    _check_plugin(configuration)
    level = ParticipantLevel(configuration)
    failures: dict[str, Failure] = {}
    raw: list[RawSubject] = []
    if level.is_raw:
        raw = level.raw_subjects()
        if configuration.dry_run or not raw:
            estimate = level.estimate([(subject.cpu_seconds, subject.memory_gb) for subject in raw])
            return _concluded(level, Outcome(plan=estimate), [subject.label for subject in raw], {})
        level.describe_folders()
        failures = _preprocess(configuration, raw, progress)
        runs = [run for one in raw if one.label not in failures for run in one.finished_runs(configuration.out_dir)]
    else:
        runs = level.preprocessed_runs()

    plan = level.plan(runs)
    if configuration.dry_run:
        return _concluded(level, Outcome(plan=level.preview(plan)), plan.subjects, {})
    if plan.fits or raw:
        level.describe_folders()
        save_log(level.out_dir, "participant", configuration.model_dump(exclude_unset=True))
    if plan.fits:
        failures |= _fit(level, plan, progress)
    only_preprocessed = {subject.label for subject in raw} - set(level.faults)
    finished = sorted({*plan.subjects, *only_preprocessed} - set(failures))
    for label in finished:
        warn_of_subject(level.out_dir, label)
    reports = [
        report_file(level.out_dir if label in plan.subjects else configuration.out_dir, label) for label in finished
    ]
    return _concluded(level, Outcome(reports), finished, failures)


def _concluded(
    level: ParticipantLevel, outcome: Outcome, finished: Collection[str], failures: dict[str, Failure]
) -> Outcome:
    if failures := failures | level.faults.failures():
        verb = "would fail" if level.configuration.dry_run else "failed"
        if in_part := [f"sub-{label}" for label in finished if label in failures]:
            verb += f", but only in some tasks or sessions for {listing(in_part)}"
        raise SubjectsFailedError(failures, len(set(finished) - set(failures)), outcome.lines, verb)
    if not finished and not level.selection.excluded:
        raise NothingSelectedError("There is nothing to fit. Check the filters.")
    return outcome


def _check_plugin(configuration: StudyConfiguration) -> None:
    if configuration.use_plugin:
        from bidsbayes.workflows.plugins import chosen_plugin

        chosen_plugin(configuration)


def _preprocess(
    configuration: ParticipantConfiguration, subjects: Sequence[RawSubject], progress: Progress
) -> dict[str, Failure]:
    from bidsbayes.workflows.anat import init_preprocess_wf

    out_dir = configuration.out_dir
    owners = [owner_of({"sub": subject.label}) for subject in subjects]
    owners += [owner_of(run.entities) for subject in subjects for run in subject.runs]
    clear_leftovers(out_dir, owners)
    build = partial(init_preprocess_wf, out_dir=out_dir, keep_failed_alignment=configuration.keep_failed_alignment)
    builders = {subject.label: partial(build, subject=subject, figures=configuration.figures) for subject in subjects}
    return _run_subjects(builders, out_dir, owners, configuration, progress)


def _fit(level: ParticipantLevel, plan: StudyPlan, progress: Progress) -> dict[str, Failure]:
    """Run what is missing or out of date."""
    configuration = level.configuration
    out_dir = level.out_dir
    if level.faults:
        names = listing(f"sub-{label}" for label in sorted(level.faults))
        logger.warning(f"Some or all runs of {names} cannot be fitted. The rest goes on, and the reasons come last.")
    for model in plan.models:
        save_model(out_dir, model, configuration.model)
    pending = {}
    for label, fits in plan.subjects.items():
        done = thread_map(partial(is_finished, out_dir=out_dir), fits, configuration.nprocs)
        # A comparison of models checks for itself whether it is up to date.
        if not all(done) or not has_report(label, out_dir, configuration.figures) or len(plan.models) > 1:
            pending[label] = list(compress(fits, done))
    if len(pending) < len(plan.subjects):
        logger.info(f"Already finished, with these inputs and settings: {len(plan.subjects) - len(pending)} subjects.")
    owners = [owner_of(fit.entities) for fit in plan.fits]
    clear_leftovers(out_dir, owners)
    if not pending:
        return {}
    from bidsbayes.workflows.participant import init_subject_wf

    subjects = plan.subjects
    builders = {
        label: partial(
            init_subject_wf, fits=subjects[label], finished=finished, out_dir=out_dir, figures=configuration.figures
        )
        for label, finished in pending.items()
    }
    failures = _run_subjects(builders, out_dir, owners, configuration, progress)
    for label, failure in failures.items():
        _report_what_finished(configuration, out_dir, label, failure)
    return failures


def _report_what_finished(configuration: StudyConfiguration, out_dir: Path, label: str, failure: Failure) -> None:
    """A fit that fails stops its subject's graph before the report, but the other fits are saved."""
    from bidsbayes.reports.subject import write_subject_report

    if failure.exit_code == InputError.exit_code and FitFolder.finished(out_dir, label):
        report = write_subject_report(out_dir, label, configuration.figures, failure=failure.message.splitlines()[0])
        # Dated before its records, so that the next command writes it again.
        os.utime(report, (0, 0))
        logger.info(f"What sub-{label} has so far is in {report}.")


def _run_subjects(
    builders: Mapping[str, Callable[..., Any]],
    out_dir: Path,
    owners: Sequence[str],
    configuration: StudyConfiguration,
    progress: Progress,
) -> dict[str, Failure]:
    from bidsbayes.workflows.runner import run_graphs

    with work_folder(out_dir, owners) as scratch:
        failures = run_graphs(
            {f"sub-{label}": build for label, build in builders.items()}, scratch, configuration, progress
        )
    return {name.removeprefix("sub-"): failure for name, failure in failures.items()}


def run_group(configuration: GroupConfiguration, *, progress: Progress = logged_progress) -> Outcome:
    """Do what ``bidsbayes BIDS_DIR OUT_DIR group`` does. Its log goes to the logger ``bidsbayes``.

    Parameters
    ----------
    configuration : GroupConfiguration
        The command's options.
    progress : callable, optional
        Shows the stages as they finish. By default each is logged.

    Returns
    -------
    Outcome
        The group's report.

    Examples
    --------
    >>> run_group(GroupConfiguration(bids_dir="bids", out_dir="out", group_formula="~ diagnosis", name="diagnosis"))
    """
    from bidsbayes.analyses.group.level import GroupLevel

    _check_plugin(configuration)
    level = GroupLevel(configuration)
    analyses = level.plan()
    if configuration.dry_run:
        return Outcome(plan=level.preview(analyses))

    from bidsbayes.reports.group import GROUP_REPORT, write_group_reports
    from bidsbayes.workflows.group import init_group_wf
    from bidsbayes.workflows.runner import run_graphs

    level.describe_folders()
    save_log(level.out_dir, "group", configuration.model_dump(exclude_unset=True))
    before = level.record_times()
    owners = [stem_of(analysis.entities) for analysis in analyses]
    clear_leftovers(level.out_dir, owners)
    with work_folder(level.out_dir, owners) as scratch:
        build = partial(init_group_wf, configuration, analyses=analyses)
        failures = run_graphs({"group": build}, scratch, configuration, progress)
    if failure := failures.get("group"):
        if saved := [path for path, time in level.record_times().items() if time != before.get(path)]:
            report = write_group_reports(level.out_dir, saved, configuration.figures)
            logger.info(f"The other analyses are in {report}.")
        error = InputError(failure.message)
        error.exit_code = failure.exit_code
        raise error
    return Outcome([level.out_dir / GROUP_REPORT])
