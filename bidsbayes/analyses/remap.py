"""What ``bidsbayes-ppm`` does: other contrasts, thresholds, masks and regions for saved subjects and groups."""

import logging
from pathlib import Path

from bidsbayes.analyses.configuration import PpmConfiguration
from bidsbayes.analyses.doubts import warn_of_subject
from bidsbayes.analyses.group.fit import map_group, settings_of
from bidsbayes.analyses.group.plan import GroupPlan
from bidsbayes.analyses.group.remap import plan_group_remaps
from bidsbayes.analyses.progress import Progress, logged_progress
from bidsbayes.analyses.subject.remap import Remap, plan_remaps, remap_fit
from bidsbayes.derivatives.folders import FitFolder, GroupFolder
from bidsbayes.derivatives.output_folder import named_folder, require_results, saved_fits
from bidsbayes.derivatives.work import work_folder
from bidsbayes.inputs.errors import NothingSelectedError
from bidsbayes.inputs.model import MapSettings, RegionSettings
from bidsbayes.io.names import stem_of
from bidsbayes.io.places import check_regions

logger = logging.getLogger(__name__)


def run_remaps(configuration: PpmConfiguration, progress: Progress = logged_progress) -> list[Path]:
    """Do what ``bidsbayes-ppm`` does. Returns the reports."""
    from bidsbayes.reports.group import write_group_reports
    from bidsbayes.reports.subject import write_subject_report

    out_dir = named_folder(configuration.out_dir, configuration.name)
    remaps, groups = _plan(configuration, out_dir)
    subjects: dict[str, list[Remap]] = {}
    for remap in remaps:
        subjects.setdefault(remap.fit.entities["sub"], []).append(remap)
    reports = []
    with progress(len(remaps) + len(subjects) + len(groups)) as on_stage:
        for subject, own in subjects.items():
            for remap in own:
                remap_fit(remap, configuration.regions, configuration.nprocs)
                on_stage(f"sub-{subject}", "contrasts mapped")
            reports.append(write_subject_report(out_dir, subject, configuration.figures))
            on_stage(f"sub-{subject}", "report written")
            warn_of_subject(out_dir, subject)
        records = []
        try:
            for plan in groups:
                with work_folder(out_dir, [stem_of(plan.entities)]):
                    records.append(map_group(plan, out_dir, configuration.nprocs).record_file)
                on_stage("group", "contrasts mapped")
        finally:
            if records:
                reports.append(write_group_reports(out_dir, records, configuration.figures))
    return reports


def _plan(configuration: PpmConfiguration, out_dir: Path) -> tuple[list[Remap], list[GroupPlan]]:
    require_results(out_dir)
    is_of_subjects = (
        configuration.level == "participant" or configuration.expressions or configuration.participant_label
    )
    saved = [] if is_of_subjects else GroupFolder.all_in(out_dir)
    if configuration.level == "group" and not saved:
        raise NothingSelectedError(f"{out_dir} holds no group maps. Run the group level first.")
    is_of_groups = configuration.level == "group" or bool(saved and not FitFolder.finished(out_dir))
    fits = [] if is_of_groups else saved_fits(out_dir, configuration.participant_label)
    for space in {fit.entities.get("space") for fit in fits}:
        check_regions(configuration.regions, space)
    changes = configuration.given(MapSettings)
    remaps = plan_remaps(fits, configuration.expressions, changes)
    groups = plan_group_remaps(configuration, saved, changes | configuration.given(RegionSettings), needed=is_of_groups)
    configuration.check_draws(
        [*(settings for one in remaps for _, settings in one.contrasts), *map(settings_of, groups)]
    )
    return remaps, groups
