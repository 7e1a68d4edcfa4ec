"""The models that the command line's flags imply."""

from collections.abc import Mapping
from typing import Any

from bidsbayes.glm.estimates import Estimate
from bidsbayes.inputs.choices import RESPONSES
from bidsbayes.inputs.confounds import CONFOUND_SETS
from bidsbayes.inputs.model import RunModel
from bidsbayes.statsmodel.schema import TRIAL_TYPE, US, NodeContrast, StatsModel


def flag_model(flags: RunModel | None = None, **settings: Any) -> StatsModel:
    """Each trial type is a regressor and a contrast, and the runs of a session are pooled.

    ``settings`` are fields of ``RunSettings``, such as ``prior`` and ``censor_fd``.
    """
    flags = flags or RunModel()
    conditions = f"{TRIAL_TYPE}*"
    confounds = [name for item in flags.confounds for name in CONFOUND_SETS.get(item.casefold(), (item,))]
    run = {
        "Level": "Run",
        "Name": "run",
        "GroupBy": ["run", "task", "session", "subject"],
        "Transformations": {"Transformer": "pybids-transforms-v1", "Instructions": _instructions(flags)},
        "Model": {
            "Type": "glm",
            "X": [conditions, *dict.fromkeys(confounds), 1],
            "HRF": {"Variables": [conditions], "Model": RESPONSES[flags.hrf]},
            "Options": {"HighPassFilterCutoffHz": flags.high_pass and 1 / flags.high_pass},
        },
        "DummyContrasts": {"Test": "t"},
    }
    session = {
        "Level": "Session",
        "Name": "session",
        "GroupBy": ["task", "session", "subject", "contrast"],
        "Model": {"Type": "meta", "X": [1]},
        "DummyContrasts": {"Test": "t"},
    }
    model = StatsModel.model_validate({"Name": "default", "BIDSModelVersion": "1.0.0", "Nodes": [run, session]})
    return model.replacing(model.run.with_settings({"short_names": True, **settings}))


def _instructions(flags: RunModel) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = []
    if flags.condition_column:
        steps.append({"Name": "Copy", "Input": flags.condition_column, "Output": "trial_type"})
    if flags.factors:
        steps.append({"Name": "Cross", "Input": list(flags.factors), "Output": "trial_type"})
    steps.append({"Name": "Factor", "Input": "trial_type"})
    for text in dict.fromkeys(flags.modulator):
        condition, _, column = text.rpartition("=")
        variable = TRIAL_TYPE + condition
        steps.append({"Name": "Modulate", "Input": column, "Of": variable, "Output": f"{variable}_x_{column}"})
    return steps


def with_contrasts(model: StatsModel, contrasts: Mapping[str, Estimate]) -> StatsModel:
    """Add contrasts to the Run node. Their conditions have the names that results use."""
    prefix = TRIAL_TYPE if model.settings.short_names else ""
    added = [
        NodeContrast(
            Name=name,
            ConditionList=tuple(prefix + key for key in estimate.conditions),
            Weights=estimate.rows,
            Test=estimate.test,
        )
        for name, estimate in contrasts.items()
    ]
    kept = [contrast for contrast in model.run.Contrasts if contrast.Name not in contrasts]
    return model.replacing(model.run.model_copy(update={"Contrasts": (*kept, *added)})) if added else model


def condition_column(model: StatsModel) -> str:
    """The column of the events that the Run node starts by reading as ``trial_type``."""
    for step in model.run.instructions[:1]:
        if step.Name == "Copy" and step.Output == ("trial_type",):
            return step.Input[0]
    return "trial_type"


def group_flag_model(settings: Mapping[str, Any]) -> StatsModel:
    """One Dataset node, whose design is the formula in its settings."""
    node = {
        "Level": "Dataset",
        "Name": "group",
        "GroupBy": ["contrast"],
        "Model": {"Type": "glm", "X": [1], "Software": {US: {"group_formula": "~ 1"}}},
    }
    model = StatsModel.model_validate({"Name": "group", "BIDSModelVersion": "1.0.0", "Nodes": [node]})
    return model.replacing(model.Nodes[0].with_settings(settings))
