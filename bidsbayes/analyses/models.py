"""From a configuration to BIDS Stats Models. Flags make a model, or change the settings of those given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bidsbayes.analyses.configuration import (
    DcmGroupConfiguration,
    GroupConfiguration,
    ParticipantConfiguration,
    StudyConfiguration,
)
from bidsbayes.inputs.errors import InputError, UsageError, listing, suggest
from bidsbayes.inputs.exclusions import excluded_names
from bidsbayes.inputs.model import DatasetSettings, RunModel, RunSettings
from bidsbayes.inputs.regions import RegionOfInterest, regions_of_interest
from bidsbayes.inputs.text import read_json
from bidsbayes.io.files import file_digest
from bidsbayes.io.names import NATIVE
from bidsbayes.io.runs import Selection
from bidsbayes.statsmodel import StatsModel, flag_model, read_stats_model
from bidsbayes.statsmodel.flags import group_flag_model

# The flags whose settings have other names in a model.
_GROUP_FLAGS = {
    "contrast": "inputs",
    "f_contrast": "f_inputs",
    "group_contrast": "group_contrasts",
    "visit_contrast": "visit_contrasts",
}
# The entries of fMRIPrep's filter files.
_FILTERED = ("bold", "t1w", "t2w", "flair", "fmap", "sbref", "roi", "pet", "asl", "dwi")


def _read(paths: Sequence[Path]) -> list[StatsModel]:
    models = [read_stats_model(path) for path in paths]
    if len({model.Name for model in models}) < len(models):
        raise InputError(f"{listing(paths)}: two of these models have the same Name. Rename one.")
    return models


def first_level_models(configuration: ParticipantConfiguration) -> list[StatsModel]:
    """The models to fit to each subject."""
    settings = configuration.given(RunSettings)
    if configuration.model:
        models = [model.replacing(model.run.with_settings(settings)) for model in _read(configuration.model)]
        if len(models) > 1 and any(model.settings.ppi for model in models):
            raise UsageError("Models with a seed cannot be compared. Give one --model, or no --ppi.")
        return [_with_seed_placed(model, configuration) for model in models]
    design = configuration.given(RunModel)
    if "confounds" in design:
        design["confounds"] = [name for item in design["confounds"] for name in item.replace(",", " ").split()]
    model = flag_model(RunModel.checked(**design), **settings).model_copy(update={"Input": _query(configuration)})
    return [_with_seed_placed(model, configuration)]


def ppi_seed(model: StatsModel, configuration: ParticipantConfiguration) -> RegionOfInterest | None:
    """The ``--roi`` that a model's psychophysiological interactions are of."""
    if model.settings.ppi is None:
        return None
    name = model.settings.ppi.partition("=")[0].strip()
    regions = {region.name: region for region in regions_of_interest(configuration.roi)}
    if name not in regions:
        raise UsageError(f"--ppi needs the name of a region. Add --roi '{name}=X,Y,Z,RADIUS' or --roi '{name}=IMAGE'.")
    return regions[name]


def _with_seed_placed(model: StatsModel, configuration: ParticipantConfiguration) -> StatsModel:
    """The seed's place is part of the design, so that results of different seeds are never taken for each other."""
    if (seed := ppi_seed(model, configuration)) is None:
        return model
    placed = f"{seed.name}=sha256:{file_digest(seed.image)[:16]}" if seed.image else str(seed)
    if "=" in (given := model.settings.ppi or "") and given != placed:
        raise UsageError(f"The seed '{given}' is not the --roi of that name, '{placed}'. Give --ppi only its name.")
    return model.replacing(model.run.with_settings({"ppi": placed}))


def _query(configuration: StudyConfiguration) -> dict[str, Any]:
    """The flags that choose runs, as a model's ``Input``."""
    query = dict(read_filters(configuration.bids_filter_file).get("bold", {}))
    if configuration.task:
        query["task"] = [label.removeprefix("task-") for label in configuration.task]
    if configuration.session_label:
        query["session"] = [label.removeprefix("ses-") for label in configuration.session_label]
    if configuration.space:
        space, *grid = configuration.space.split(":")
        query["space"] = [None if space == NATIVE else space]
        query |= {key: [label] for key, _, label in (part.partition("-") for part in grid)}
    return query


def group_settings(configuration: GroupConfiguration | DcmGroupConfiguration) -> dict[str, Any]:
    """The fields of ``DatasetSettings`` that were given. Files of exclusions are replaced by the names in them."""
    settings = configuration.given(DatasetSettings)
    for flag, name in _GROUP_FLAGS.items():
        if flag in configuration.model_fields_set:
            settings[name] = getattr(configuration, flag)
    if configuration.exclude:
        settings["exclude"] = excluded_names(configuration.exclude)
    return settings


def group_models(configuration: GroupConfiguration) -> list[StatsModel]:
    """The models whose Dataset nodes are to be fitted."""
    settings = group_settings(configuration)
    if not configuration.model:
        return [group_flag_model(settings)]
    models = []
    for model in _read(configuration.model):
        for node in model.nodes("Dataset"):
            model = model.replacing(node.with_settings(settings))
        models.append(model)
    return models


def selection_of(configuration: StudyConfiguration, models: Sequence[StatsModel] = ()) -> Selection:
    """The runs that the flags and the ``Input`` of the models that the user gave all allow."""
    inputs = [model.Input for model in models] if configuration.model else []
    if any(query != inputs[0] for query in inputs):
        raise InputError("Models that are compared must be fitted to the same runs. Give them all the same Input.")
    return Selection(
        subjects=configuration.participant_label,
        sessions=configuration.session_label,
        tasks=configuration.task,
        space=configuration.space,
        model_input=inputs[0] if inputs else {},
        filters=read_filters(configuration.bids_filter_file),
        excluded=excluded_names(configuration.exclude),
    )


def read_filters(path: Path | None) -> dict[str, dict[str, Any]]:
    """The query of ``--bids-filter-file`` for each kind of image. As for fMRIPrep, any kind may be missing."""
    entries = {kind.lower(): query for kind, query in read_json(path).items()} if path else {}
    for kind, query in entries.items():
        is_known = kind in _FILTERED
        if (is_known and not isinstance(query, dict)) or (not is_known and "bold" not in entries):
            raise InputError(
                f"{path}: '{kind}' is not a filter for a kind of image. Write the file like "
                f'{{"bold": {{"run": [1, 2]}}}}. {suggest(kind, _FILTERED)}'
            )
    return {kind: query for kind, query in entries.items() if kind in _FILTERED}
