"""The group level of the app. It reads only saved results and the tables of participants."""

import argparse
from functools import partial
from pathlib import Path

from bidsbayes.analyses.cohort.results import selected_results
from bidsbayes.analyses.cohort.roster import Roster
from bidsbayes.analyses.dcm.group import analyse_group, write_group
from bidsbayes.analyses.dcm.group_plan import plan_dcm_group
from bidsbayes.analyses.group.fit import atlas_of, run_group
from bidsbayes.analyses.group.plan import plan_groups
from bidsbayes.analyses.group.selection import plan_selection, run_selection
from bidsbayes.cli.console import log, log_left_out, log_notes, warn_of_group
from bidsbayes.cli.models import group_models, group_settings
from bidsbayes.dcm.model_space import models_of
from bidsbayes.derivatives.folders import DcmGroupFolder
from bidsbayes.derivatives.output_folder import (
    check_output_folder,
    describe_output_folder,
    holds_our_results,
    save_log,
    save_model,
)
from bidsbayes.derivatives.subject_maps import find_dcms, find_evidence, find_maps
from bidsbayes.inputs.dcm_file import read_model_file
from bidsbayes.inputs.errors import InputError, MissingInputError, NothingSelectedError, UsageError, listing
from bidsbayes.io.files import staged
from bidsbayes.io.names import file_labels, stem_of
from bidsbayes.io.runs import Selection
from bidsbayes.statsmodel.flags import group_flag_model


def result_folders(arguments: argparse.Namespace) -> dict[str, Path]:
    """The output folder if it has subjects; or else ``--derivatives``; or else the data set itself."""
    out_dir, given = arguments.out_dir.resolve(), [folder.resolve() for folder in arguments.derivatives]
    for folder in (arguments.bids_dir, *given):
        if not folder.is_dir():
            raise MissingInputError(f"{folder} does not exist, or is not a folder. Check the path.")
    if holds_our_results(out_dir) and any(out_dir.glob("sub-*/")) and not any(map(holds_our_results, given)):
        return {"": out_dir}
    if len(given) < 2:
        return {"": given[0] if given else arguments.bids_dir.resolve()}
    for depth in range(1, 4):
        if len(names := {"-".join(folder.parts[-depth:]): folder for folder in given}) == len(given):
            return names
    raise UsageError("Two of the --derivatives folders are the same, or have the same name. Give each once.")


def group_level(arguments: argparse.Namespace) -> int:
    """Returns the exit code."""
    models, out_dir, folders = group_models(arguments), arguments.out_dir.resolve(), result_folders(arguments)
    sources = {
        f"results{number}": folder for number, folder in enumerate(folders.values(), start=1) if folder != out_dir
    }
    check_output_folder(out_dir, sources | {"raw": arguments.bids_dir.resolve()})
    selection = Selection(arguments.participant_label, arguments.session_label, arguments.task, arguments.space)
    if arguments.dcm:
        return _dcm_level(arguments, folders, sources, selection)
    found, evidence = ({name: find(folder) for name, folder in folders.items()} for find in (find_maps, find_evidence))
    roster_of = partial(Roster, arguments.bids_dir, folders, subjects=arguments.participant_label)
    selections = []
    if len(models) > 1 or (any(evidence.values()) and not arguments.model and not arguments.contrast):
        if not any(evidence.values()):
            raise NothingSelectedError(
                "No subject has evidence maps. Run the participant level with all of these models at once."
            )
        everyone = group_flag_model(group_settings(arguments)).model_copy(update={"Input": models[0].Input})
        roster, wanted = roster_of(everyone, everyone.Nodes[0]), models if arguments.model else []
        selections = [
            plan_selection(roster, results, wanted) for results in selected_results(roster, selection, evidence)
        ]
    plans = []
    for model, label in zip(models, file_labels(model.Name for model in models).values(), strict=True):
        for node in model.nodes("Dataset") if any(found.values()) or not selections else ():
            roster = roster_of(model, node)
            if roster.settings.prior == "tissue":
                raise UsageError("The tissue prior is for single subjects. Use another at the group level.")
            tasks = selected_results(roster, selection, found)
            if model.nodes("Run"):
                own = [results for results in tasks if results[0][1].entities.get("model") == label]
                tasks = own or [results for results in tasks if "model" not in results[0][1].entities]
            plans += plan_groups(model, roster, tasks, named=roster.settings.group_formula is None)
        log_notes(("", note) for note in model.remarks())
    if not plans and not selections:
        raise UsageError(
            f"The model '{models[0].Name}' has no Dataset node. Add one, or use --group-formula without --model."
        )

    for plan in plans:
        atlas_of(plan)
    log_left_out([*(plan.cohort for plan in plans), *(choice.cohort for choice in selections)])
    if arguments.dry_run:
        for plan in plans:
            sizes = f"{len(plan.visits)} subjects, {len(plan.design.sites)} sites"
            print(f"{stem_of(plan.entities)}: {sizes}; contrasts: {listing(plan.contrasts)}")
        for choice in selections:
            print(f"{stem_of(choice.entities)}: {len(choice.results)} subjects; models: {listing(choice.models)}")
        return 0
    describe_output_folder(out_dir, sources)
    for choice in selections:
        log(f"Comparing {listing(choice.models)}. Subjects: {len(choice.results)}.")
        run_selection(choice, out_dir, arguments.nprocs)
    for plan in plans:
        log(f"Fitting '{plan.name}'. Subjects: {len(plan.visits)}. Sites: {len(plan.design.sites)}.")
        for sidecar in run_group(plan, out_dir, arguments.nprocs).contrasts().values():
            if not sidecar["Converged"]:
                log(f"Warning: the group contrast '{sidecar['Contrast']}' did not converge.")
    for model in models:
        save_model(out_dir, model)
    return _report(arguments)


def _dcm_level(
    arguments: argparse.Namespace, folders: dict[str, Path], sources: dict[str, Path], selection: Selection
) -> int:
    label, space = file_labels([arguments.dcm.stem])[arguments.dcm.stem], read_model_file(arguments.dcm)
    found, out_dir = {name: find_dcms(folder, label) for name, folder in folders.items()}, arguments.out_dir.resolve()
    if not any(found.values()):
        raise NothingSelectedError(
            f"No subject has fits of {arguments.dcm.name}. Run the participant level with --dcm first."
        )
    model = group_flag_model(group_settings(arguments))
    roster = Roster(arguments.bids_dir, folders, model, model.Nodes[0], arguments.participant_label)
    options = {"families": space.families, "model": arguments.peb_model, "fields": arguments.peb_fields}
    for results in selected_results(roster, selection, found):
        group, task = (
            plan_dcm_group(roster, results, **options, n_threads=arguments.nprocs),
            results[0][1].entities.get("task", ""),
        )
        if set(group.names) != set(models_of(space, arguments.dcm)):
            raise InputError(
                f"The saved fits are of other models than {arguments.dcm} now has. Fit the subjects again."
            )
        log_left_out([group.cohort])
        log(f"Pooling the DCMs of task-{task}. Subjects: {len(group.people)}. Models: {len(group.names)}.")
        if not arguments.dry_run:
            saved, analysed = DcmGroupFolder(out_dir, {"task": task, "dcm": label}), analyse_group(group)
            warn_of_group(analysed[1])
            describe_output_folder(out_dir, sources)
            with staged() as stage:
                write_group(*analysed, lambda ending: stage(saved.path(ending)))  # noqa: B023
                saved.remove()
    return 0 if arguments.dry_run else _report(arguments)


def _report(arguments: argparse.Namespace) -> int:
    from bidsbayes.reports.group import write_group_report

    save_log(arguments.out_dir, vars(arguments))
    print(write_group_report(arguments.out_dir.resolve()))
    return 0
