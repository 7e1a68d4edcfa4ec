"""The group level of a study: its analyses, checked before any of them runs. It reads no time series."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bidsbayes.analyses.cohort.results import Results, check_current, log_left_out, refuse_stale, selected_results
from bidsbayes.analyses.cohort.selector import CohortSelector
from bidsbayes.analyses.cohort.shortfalls import plan_tasks
from bidsbayes.analyses.cohort.study import Study, model_changes
from bidsbayes.analyses.configuration import GroupConfiguration, Resources, flag_of
from bidsbayes.analyses.dcm.group import pool_dcms
from bidsbayes.analyses.dcm.group_plan import DcmGroupPlan, check_model_file, plan_dcm_group
from bidsbayes.analyses.group.fit import map_group, settings_of
from bidsbayes.analyses.group.plan import GroupPlan, plan_groups
from bidsbayes.analyses.group.regions import default_mask
from bidsbayes.analyses.group.selection import SelectionPlan, plan_selection, select_models
from bidsbayes.analyses.models import group_models, group_settings, selection_of
from bidsbayes.derivatives.commands import saved_command
from bidsbayes.derivatives.folders import CohortFolder, DcmGroupFolder, GroupFolder, SelectionFolder, group_results
from bidsbayes.derivatives.output_folder import (
    check_output_folder,
    check_outside_inputs,
    describe_output_folder,
    holds_our_results,
    named_folder,
    save_model,
)
from bidsbayes.derivatives.subject_maps import SavedMaps, find_dcms, find_evidence, find_maps, listed_maps
from bidsbayes.inputs.dcm_file import read_model_file
from bidsbayes.inputs.errors import MissingInputError, NothingSelectedError, UsageError, listing
from bidsbayes.inputs.model import RegionSettings
from bidsbayes.io.atlases import read_atlas
from bidsbayes.io.map_table import MapTable
from bidsbayes.io.names import file_labels, tasks_in
from bidsbayes.io.places import check_regions
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.flags import group_flag_model
from bidsbayes.statsmodel.schema import Node

logger = logging.getLogger(__name__)

type Analysis = GroupPlan | SelectionPlan | DcmGroupPlan
Found = Mapping[str, Sequence[SavedMaps]]
# What maps of model selection have no use for.
_OF_EFFECTS = (
    *("contrast", "f_contrast", "visit_contrast", "group_formula", "group_contrast", "keep_outliers"),
    *RegionSettings.model_fields,
    *("prior", "ppm", "effect_threshold", "inference", "draws"),
)


class GroupLevel:
    """A configuration's analyses.

    Attributes
    ----------
    folders : dict
        Each folder of subjects' results, by its name if there are several and by ``""`` if there is one.
    """

    def __init__(self, configuration: GroupConfiguration) -> None:
        self.configuration = configuration
        self.out_dir = named_folder(configuration.out_dir, configuration.name)
        self.models = group_models(configuration)
        self.table = _map_table(configuration)
        self.folders = {"": self.table.path.parent} if self.table else _result_folders(configuration, self.out_dir)
        others = [folder for folder in self.folders.values() if folder != self.out_dir]
        self.sources = {f"results{number}": folder for number, folder in enumerate(others, start=1)}
        inputs = {name: folder for name, folder in self.sources.items() if folder != configuration.out_dir}
        inputs["raw"] = configuration.bids_dir
        if self.table and not (self.table.path.parent / "dataset_description.json").exists():
            # The table may be in any folder, such as the user's home, which is then no data set to protect.
            inputs = {}
        for folder in (configuration.out_dir, self.out_dir):
            check_output_folder(folder, inputs)
        if configuration.work_dir:
            check_outside_inputs(configuration.work_dir, inputs)
        self._selection = selection_of(configuration)
        self._studies = {"": Study(self.out_dir)} if self.table else _studies(configuration, self.folders)

    def plan(self) -> list[Analysis]:
        """Choose and check the subjects' results of each analysis, and log who is left out."""
        analyses = self._dcm_plans(self.configuration.dcm) if self.configuration.dcm else self._map_plans()
        log_left_out(analysis.cohort for analysis in analyses)
        made = {task for analysis in analyses for task in tasks_in(analysis.entities.get("task", ""))}
        if lacking := [label for label in self.configuration.task if label.removeprefix("task-") not in made]:
            raise NothingSelectedError(
                f"--task names {listing(lacking)}, which has too few subjects or none of the contrasts. Leave it out."
            )
        return analyses

    def preview(self, analyses: Sequence[Analysis]) -> list[str]:
        """What a dry run prints. DCM fits are read, and so checked."""
        for analysis in analyses:
            if isinstance(analysis, DcmGroupPlan):
                analysis.read_fits()
        return [analysis.summary for analysis in analyses]

    def record_times(self) -> dict[Path, int]:
        """When the record of each group analysis in the output folder was written."""
        return {saved.record_file: saved.record_file.stat().st_mtime_ns for saved in group_results(self.out_dir)}

    def describe_folders(self) -> None:
        """Start the output folder and the named one in it, and save the models."""
        if self.configuration.name:
            describe_output_folder(self.configuration.out_dir, {})
        describe_output_folder(self.out_dir, self.sources)
        if not self.configuration.dcm:
            for model in self.models:
                save_model(self.out_dir, model, self.configuration.model)

    def _selector(self, model: StatsModel, node: Node) -> CohortSelector:
        return CohortSelector(
            self.configuration.bids_dir, self.folders, model, node, self.configuration.participant_label
        )

    def _tasks(self, selector: CohortSelector, found: Found) -> list[Results]:
        return selected_results(selector, self._selection, found, self._studies)

    def _check_current(self, selector: CohortSelector, analyses: Sequence[Analysis]) -> None:
        used = {(person, id(saved)): (person, saved) for analysis in analyses for person, saved in analysis.results}
        check_current(selector, list(used.values()), self._studies)

    def _map_plans(self) -> list[Analysis]:
        configuration = self.configuration
        if self.table:
            found = {"": listed_maps(self.table)}
            tabled = [
                plan
                for model in self.models
                for node in model.nodes("Dataset")
                for plan in self._node_plans(model, node, found, "")
            ]
            if not tabled:
                raise UsageError(f"The model '{self.models[0].Name}' has no Dataset node. Add one.")
            configuration.check_draws(plan.selector.settings for plan in tabled)
            return [*tabled]
        maps = {name: find_maps(folder) for name, folder in self.folders.items()}
        evidence = {name: find_evidence(folder) for name, folder in self.folders.items()}
        is_plain = not configuration.model and not configuration.contrast and not configuration.f_contrast
        selections = (
            self._selection_plans(evidence) if len(self.models) > 1 or (is_plain and any(evidence.values())) else []
        )
        plans: list[GroupPlan] = []
        labels = file_labels(model.Name for model in self.models)
        for model in self.models:
            if any(maps.values()) or not selections:
                plans += [
                    plan
                    for node in model.nodes("Dataset")
                    for plan in self._node_plans(model, node, maps, labels[model.Name])
                ]
            for note in model.remarks():
                logger.info(f"Note: {note}")
        if not plans and not selections:
            raise UsageError(
                f"The model '{self.models[0].Name}' has no Dataset node. Add one, or use --group-formula "
                "without --model."
            )
        if not plans:
            configuration.refuse(_OF_EFFECTS, "where models are only compared")
        configuration.check_draws(plan.selector.settings for plan in plans)
        return [*selections, *plans]

    def _selection_plans(self, evidence: Found) -> list[SelectionPlan]:
        if not any(evidence.values()):
            raise NothingSelectedError(
                "No subject has evidence maps. Run the participant level with all of these models at once."
            )
        everyone = group_flag_model(group_settings(self.configuration)).model_copy(
            update={"Input": self.models[0].Input}
        )
        selector = self._selector(everyone, everyone.Nodes[0])
        wanted = self.models if self.configuration.model else []
        plans = plan_tasks(self._tasks(selector, evidence), partial(plan_selection, selector, wanted=wanted))
        self._check_current(selector, plans)
        return plans

    def _node_plans(self, model: StatsModel, node: Node, maps: Found, label: str) -> list[GroupPlan]:
        selector = self._selector(model, node)
        settings = selector.settings
        if settings.prior == "tissue":
            raise UsageError("The tissue prior is for single subjects. Use another at the group level.")
        tasks = self._tasks(selector, maps)
        if model.nodes("Run"):
            own = [results for results in tasks if results[0][1].entities.get("model") == label]
            tasks = own or [results for results in tasks if "model" not in results[0][1].entities]
        plans = plan_groups(model, selector, tasks, named=settings.group_formula is None)
        self._check_current(selector, plans)
        changes = {person: model_changes(model, saved) for plan in plans for person, saved in plan.results}
        refuse_stale({person: found for person, found in changes.items() if found})
        return [self._completed(plan) for plan in plans]

    def _completed(self, plan: GroupPlan) -> GroupPlan:
        """A plan with its mask and its atlas, and with what ``bidsbayes-ppm`` changed after this same command."""
        command = command_of(self.configuration)
        earlier = saved_command(GroupFolder(self.out_dir, plan.entities))
        changes = earlier.Changes if earlier and earlier.Arguments == command else {}
        if changes:
            logger.info(f"Note: '{plan.name}' keeps what bidsbayes-ppm gave it: {listing(map(flag_of, changes))}.")
        needs_mask = not (plan.ours or plan.selector.settings.mask or changes.get("mask"))
        mask = default_mask(self.folders.values(), plan.entities) if needs_mask else None
        return with_changes(replace(plan, command=command, default_mask=mask, table=self.table), changes)

    def _dcm_plans(self, model_file: Path) -> list[Analysis]:
        configuration = self.configuration
        label = file_labels([model_file.stem])[model_file.stem]
        space = read_model_file(model_file)
        found = {name: find_dcms(folder, label) for name, folder in self.folders.items()}
        if not any(found.values()):
            raise NothingSelectedError(
                f"No subject has fits of {model_file.name}. Run the participant level with --dcm first."
            )
        selector = self._selector(self.models[0], self.models[0].Nodes[0])

        def plan_task(results: Results) -> Analysis:
            plan = plan_dcm_group(
                selector,
                results,
                entities={"task": results[0][1].entities.get("task", ""), "dcm": label},
                families=space.families,
                model=configuration.peb_model,
                fields=configuration.peb_fields,
            )
            check_model_file(plan, space, model_file)
            return plan

        plans = plan_tasks(self._tasks(selector, found), plan_task)
        self._check_current(selector, plans)
        return plans


def command_of(configuration: GroupConfiguration) -> dict[str, Any]:
    """The options that decide a group's results, as JSON."""
    incidental = {"out_dir", "name", "dry_run", "figures", *Resources.model_fields}
    return configuration.model_dump(mode="json", exclude_unset=True, exclude=incidental)


def with_changes(plan: GroupPlan, changes: Mapping[str, Any]) -> GroupPlan:
    """A plan with other settings for its maps, whose files are checked. Regions join those that it has."""
    changes = dict(changes)
    if "roi" in changes:
        by_name = {text.partition("=")[0]: text for text in (*settings_of(plan).roi, *changes["roi"])}
        changes["roi"] = tuple(by_name.values())
    plan = replace(plan, changes={**plan.changes, **changes})
    settings = settings_of(plan)
    space = plan.entities.get("space")
    check_regions(settings, space)
    return replace(plan, atlas=read_atlas(Path(settings.atlas), space) if settings.atlas else None)


def run_analysis(analysis: Analysis, out_dir: Path, n_threads: int | None = None) -> CohortFolder[Any]:
    """Fit one analysis, and save its results."""
    match analysis:
        case GroupPlan():
            return map_group(analysis, out_dir, n_threads)
        case SelectionPlan():
            return select_models(analysis, SelectionFolder(out_dir, analysis.entities), n_threads)
        case DcmGroupPlan():
            return pool_dcms(analysis, DcmGroupFolder(out_dir, analysis.entities), n_threads)


def _map_table(configuration: GroupConfiguration) -> MapTable | None:
    """The table of other programs' maps, if one stands in the place of BIDS_DIR."""
    if not configuration.bids_dir.is_file():
        return None
    unused = ["derivatives", "session_label", "task", "bids_filter_file", "dcm", "max_fd"]
    unused += ["contrast", "f_contrast", "visit_contrast"]
    configuration.refuse(unused, "with a table of maps")
    table = MapTable.read(configuration.bids_dir, configuration.space)
    if not table.space:
        logger.info(
            "Note: the maps' space is not known. With '--space MNI' they get a brain mask and anatomical names."
        )
    return table


def _result_folders(configuration: GroupConfiguration, out_dir: Path) -> dict[str, Path]:
    """Our own results in ``--derivatives``; or else the subjects in the output folder; or else other programs' maps."""
    given = configuration.derivatives
    for folder in (configuration.bids_dir, *given):
        if not folder.is_dir():
            raise MissingInputError(f"{folder} does not exist, or is not a folder. Check the path.")
    if not any(map(holds_our_results, given)):
        for folder in (out_dir, configuration.out_dir):
            if holds_our_results(folder) and any(folder.glob("sub-*/**/func/")):
                _check_not_maps(given, folder)
                if folder != out_dir:
                    logger.info(
                        f"No subjects were fitted under the name '{configuration.name}'. Those with no name are used."
                    )
                return {"": folder}
    if len(given) < 2:
        return {"": given[0] if given else configuration.bids_dir}
    for depth in range(1, 4):
        if len(names := {"-".join(folder.parts[-depth:]): folder for folder in given}) == len(given):
            return names
    raise UsageError("Two of the --derivatives folders are the same, or have the same name. Give each once.")


def _check_not_maps(given: Sequence[Path], used: Path) -> None:
    """Beside subjects of our own, ``--derivatives`` only says where their preprocessed runs are."""
    for folder in given:
        if any(folder.glob("sub-*/**/sub-*_stat-effect_*statmap.nii*")):
            raise UsageError(
                f"{used} has subjects of its own, so the maps in {folder} would not be used. Leave out --derivatives, "
                "or choose a new output folder."
            )


def _studies(configuration: GroupConfiguration, folders: Mapping[str, Path]) -> dict[str, Study]:
    """Sites may repeat each other's labels, so with several folders each knows only its own inputs."""
    if len(folders) > 1:
        return {name: Study(folder) for name, folder in folders.items()}
    preprocessed = [folder for folder in configuration.derivatives if folder != folders[""]]
    return {"": Study(folders[""], configuration.bids_dir, preprocessed)}
