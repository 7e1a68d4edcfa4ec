"""BIDS Stats Models 1.0, as far as they are implemented. Any other key is refused by name."""

from collections.abc import Mapping
from difflib import get_close_matches
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, SerializeAsAny, model_validator

from bidsbayes.glm.fir import ANY_LAG, lagged_effects, peak_weights
from bidsbayes.inputs.choices import MAX_COLUMNS, MAX_NODES
from bidsbayes.inputs.errors import InputError, listing, suggest
from bidsbayes.inputs.model import DatasetSettings, RunSettings
from bidsbayes.inputs.tables import matches
from bidsbayes.inputs.text import read_json
from bidsbayes.statsmodel.instructions import Delays, Instruction, Lower, Names, Part, parse_instruction
from bidsbayes.statsmodel.variables import INTERCEPT

LEVELS = ("Run", "Session", "Subject", "Dataset")
US = "bidsbayes"
TRIAL_TYPE = "trial_type."
_RESPONSES = [
    "fir",
    *(name + more for name in ("spm", "glover") for more in ("", " + derivative", " + derivative + dispersion")),
]


def _as_rows(given: Any) -> Any:
    """Weights may be one row or several, and fractions may be text."""

    def number(weight: Any) -> Any:
        try:
            return float(Fraction(weight)) if isinstance(weight, str) and "e" not in weight.lower() else weight
        except ValueError, ZeroDivisionError:
            return weight

    rows = given if isinstance(given, list | tuple) and given and isinstance(given[0], list | tuple) else [given]
    return [[*map(number, row)] if isinstance(row, list | tuple) else row for row in rows]


Variables = Annotated[
    Names,
    Field(max_length=MAX_COLUMNS),
    BeforeValidator(lambda names: [1 if n == "intercept" else n for n in names] if isinstance(names, list) else names),
    PlainSerializer(lambda names: [1 if name == INTERCEPT else name for name in names]),
]
TestName = Annotated[
    Literal["t", "F", "pass"], BeforeValidator(lambda test: "F" if test in "fF" else test.lower()), BeforeValidator(str)
]
Rows = Annotated[
    tuple[tuple[float, ...], ...], BeforeValidator(_as_rows), PlainSerializer(lambda r: r[0] if len(r) == 1 else r)
]


class NodeContrast(Part):
    """``t`` and ``pass`` contrasts go on to later nodes. An ``F`` contrast is the evidence that any row is not zero."""

    Name: Annotated[str, Field(min_length=1)]
    ConditionList: Variables
    Weights: Rows
    Test: TestName = "t"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(len(row) != len(self.ConditionList) for row in self.Weights):
            raise ValueError(f"'{self.Name}' needs one weight for each of its {len(self.ConditionList)} conditions.")
        if len(self.Weights) > 1 and self.Test != "F":
            raise ValueError(f"'{self.Name}' has several rows of weights, so its Test must be F.")
        if not np.any(self.Weights) or len(set(self.ConditionList)) < len(self.ConditionList):
            raise ValueError(f"'{self.Name}' needs a weight that is not zero, and each condition only once.")
        return self

    @property
    def used(self) -> dict[str, np.ndarray]:
        """The column of weights of each condition that has any."""
        columns = zip(self.ConditionList, np.transpose(self.Weights), strict=True)
        return {name: column for name, column in columns if column.any()}


class _Dummies(Part):
    Contrasts: Variables | None = None
    Conditions: Variables | None = None
    Test: TestName = "t"


class _Hrf(Part):
    Variables: Names
    Model: Annotated[str, Lower]
    Parameters: dict[Literal["fir_delays"], Delays] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.Model not in _RESPONSES:
            raise ValueError(f"the response '{self.Model}' is not implemented. {suggest(self.Model, _RESPONSES)}")
        return self


class _Options(Part):
    HighPassFilterCutoffHz: Annotated[float, Field(ge=0, le=1)] | None = None
    LowPassFilterCutoffHz: Annotated[float, Field(gt=0)] | None = None
    Aggregate: Literal["none"] | None = None
    Mask: (
        dict[Literal["desc", "suffix"], Annotated[tuple[Literal["brain", "mask"]], BeforeValidator(np.ravel)]] | None
    ) = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.LowPassFilterCutoffHz or np.inf) <= (self.HighPassFilterCutoffHz or 0):
            raise ValueError("LowPassFilterCutoffHz must be above HighPassFilterCutoffHz, or nothing would be left.")
        return self


class _NodeModel(Part):
    Type: Annotated[Literal["glm", "meta"], Lower] = "glm"
    X: Annotated[Variables, Field(min_length=1)]
    Formula: str | None = None
    HRF: _Hrf | None = None
    Options: _Options | None = None
    Software: dict[str, dict[str, Any]] = Field(default_factory=dict)


class _Transformations(Part):
    Transformer: Literal["pybids-transforms-v1"] = "pybids-transforms-v1"
    Instructions: Annotated[
        tuple[Annotated[SerializeAsAny[Instruction], BeforeValidator(parse_instruction)], ...], Field(max_length=2000)
    ]


class Node(Part):
    """One level's design and contrasts."""

    Level: Annotated[Literal["Run", "Session", "Subject", "Dataset"], BeforeValidator(lambda text: str(text).title())]
    Name: str
    GroupBy: Names
    Transformations: _Transformations | None = None
    Model: _NodeModel
    Contrasts: Annotated[tuple[NodeContrast, ...], Field(max_length=MAX_COLUMNS)] = ()
    DummyContrasts: _Dummies | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        model = self.Model
        run = self.Level == "Run"
        misplaced = {
            "Formula": run and model.Formula,
            "HRF": not run and model.HRF,
            "Options": not run and model.Options,
            f"Software.{US}": self.Level in LEVELS[1:3] and US in model.Software,
        }
        if keys := [f"Model.{key}" for key, found in misplaced.items() if found]:
            raise ValueError(f"{listing(keys)} is not implemented for a {self.Level} node. Remove it.")
        for name in model.Software:
            if name != US and get_close_matches(name.lower(), [US]):
                raise ValueError(f"Model.Software has a section '{name}'. Did you mean '{US}'?")
        (RunSettings if run else DatasetSettings).from_file(model.Software.get(US, {}), f"Model.Software.{US}")
        names = [contrast.Name for contrast in self.contrasts([])]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two contrasts are called '{name}'. Rename one.")
        if run:
            starts = [*model.X, *(f"{name}_*" for name in (model.HRF.Variables if model.HRF else ()))]
            for name in (*self.named, *(model.HRF.Variables if model.HRF else ())):
                if name == INTERCEPT:
                    raise ValueError("a run's constant is its baseline, and cannot be in a contrast.")
                if not any(matches(pattern, name) or matches(name, pattern) for pattern in starts):
                    raise ValueError(f"'{name}' is not in Model.X. {suggest(name, model.X)}")
        return self

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        """Its transformations."""
        return self.Transformations.Instructions if self.Transformations else ()

    @property
    def named(self) -> list[str]:
        """The variables that its contrasts name."""
        return list(dict.fromkeys(name for contrast in self.contrasts([]) for name in contrast.used))

    @property
    def is_mean(self) -> bool:
        """Whether its design is only a constant."""
        return self.Model.X == (INTERCEPT,) and not self.Model.Formula

    def combines(self, inputs: list[str]) -> bool:
        """Whether its columns are contrasts that come to it, which it weighs against each other."""
        return "contrast" not in self.GroupBy and not self.instructions and set(self.Model.X) <= set(inputs)

    def contrasts(self, variables: list[str]) -> list[NodeContrast]:
        """Its dummy contrasts, which are by default of all these variables, and then its others.

        A finite impulse response's lags give one t contrast of their peak, and one F contrast.
        """
        dummies = self.DummyContrasts or _Dummies(Contrasts=() if self.Contrasts else None)
        names = []
        given = dummies.Conditions if dummies.Contrasts is None else dummies.Contrasts
        for name in ["*"] if given is None else given:
            names += [known for known in variables if matches(name, known)] if "*" in name else [name]
        lagged = lagged_effects(names) if self.Level == "Run" else {}
        names = [name for name in names if not any(name in lags for lags in lagged.values())]
        made = [NodeContrast(Name=name, ConditionList=(name,), Weights=((1,),), Test=dummies.Test) for name in names]
        for name, lags in lagged.items():
            peak = peak_weights(lags)
            rows = tuple(map(tuple, np.eye(len(lags)).tolist()))
            made.append(NodeContrast(Name=name, ConditionList=tuple(peak), Weights=(tuple(peak.values()),)))
            made.append(NodeContrast(Name=name + ANY_LAG, ConditionList=tuple(lags), Weights=rows, Test="F"))
        return [*made, *self.Contrasts]

    def with_settings(self, changes: Mapping[str, Any]) -> Node:
        """The node, with more under ``Software.bidsbayes``."""
        kind = RunSettings if self.Level == "Run" else DatasetSettings
        own = kind.model_validate(self.Model.Software.get(US, {})).model_dump(exclude_unset=True)
        merged = kind.checked(**own | dict(changes)).model_dump(mode="json", exclude_unset=True)
        model = self.Model.model_copy(update={"Software": self.Model.Software | {US: merged}})
        return self.model_copy(update={"Model": model})


class Edge(Part):
    """The contrasts of one node that pass a filter are the inputs of another."""

    Source: str
    Destination: str
    Filter: dict[str, Names] = Field(default_factory=dict)


class StatsModel(Part):
    """A tree of nodes, from runs to the data set."""

    Name: str
    BIDSModelVersion: Annotated[str, Field(pattern=r"^1(\.|$)")] = "1.0.0"
    Input: dict[str, Any] = Field(default_factory=dict)
    Nodes: Annotated[tuple[Node, ...], Field(min_length=1, max_length=MAX_NODES)]
    Edges: tuple[Edge, ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        levels = {node.Name: LEVELS.index(node.Level) for node in self.Nodes}
        if len(levels) < len(self.Nodes):
            raise ValueError("two nodes have the same Name. Rename one.")
        for edge in self.edges:
            for name in (edge.Source, edge.Destination):
                if name not in levels:
                    raise ValueError(f"an edge names no node '{name}'. {suggest(name, levels)}")
            if levels[edge.Source] >= levels[edge.Destination]:
                raise ValueError(f"the edge from '{edge.Source}' to '{edge.Destination}' must go to a higher level.")
        ends = [edge.Destination for edge in self.edges]
        if len(ends) != len(set(ends)) or len(ends) != len(levels) - 1:
            raise ValueError("every node but the first needs exactly one edge that leads to it.")
        if min(levels.values()) and len(levels) > 1:
            raise ValueError("the first node must be a Run node.")
        return self

    @property
    def edges(self) -> tuple[Edge, ...]:
        """Without ``Edges``, each node leads to the next."""
        pairs = zip(self.Nodes, self.Nodes[1:], strict=False)
        return self.Edges or tuple(Edge(Source=source.Name, Destination=end.Name) for source, end in pairs)

    def edge_to(self, node: Node) -> Edge | None:
        """The edge that leads to a node."""
        return next((edge for edge in self.edges if edge.Destination == node.Name), None)

    def nodes(self, *levels: str) -> list[Node]:
        """The nodes of these levels, lowest first."""
        return [node for level in levels for node in self.Nodes if node.Level == level]

    @property
    def run(self) -> Node:
        """The Run node."""
        if not self.nodes("Run"):
            raise InputError(f"The model '{self.Name}' has no Run node, so it is only for the group level.")
        return self.nodes("Run")[0]

    @cached_property
    def settings(self) -> RunSettings:
        """Our own settings of the Run node."""
        return RunSettings.model_validate(self.run.Model.Software.get(US, {}))

    @property
    def low_pass(self) -> float | None:
        """The Run node's cutoff, in Hz."""
        return self.run.Model.Options.LowPassFilterCutoffHz if self.run.Model.Options else None

    def effect_name(self, variable: str) -> str:
        """What a variable of the Run node is called in designs and results."""
        return variable.removeprefix(TRIAL_TYPE) if self.settings.short_names else variable

    def replacing(self, node: Node) -> StatsModel:
        """The model, with a new version of one node."""
        nodes = [node if old.Name == node.Name else old for old in self.Nodes]
        return StatsModel.from_file(self.content() | {"Nodes": nodes}, f"The model '{self.Name}'")

    def remarks(self) -> list[str]:
        """Where it is not fitted quite as its words say."""
        others = dict.fromkeys(name for node in self.Nodes for name in node.Model.Software if name != US)
        notes = [f"The model's settings for {name} are for that program, and are not used." for name in others]
        for node in self.nodes(*LEVELS[1:]):
            if (node.Model.Type == "meta") == (node.Level == "Dataset"):
                kind = "random" if node.Level == "Dataset" else "fixed"
                notes.append(f"The node '{node.Name}' is fitted with {kind} effects, as every {node.Level} node is.")
        return notes

    def content(self) -> dict[str, Any]:
        """The model as its file holds it."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def run_design(self) -> dict[str, Any]:
        """All that decides a run's likelihood. Results can be pooled only if they share it."""
        model = self.run.Model.model_dump(mode="json", include={"X": True, "HRF": {"Variables", "Model", "Parameters"}})
        model["HighPassFilterCutoffHz"] = self.run.Model.Options and self.run.Model.Options.HighPassFilterCutoffHz
        if self.low_pass:
            model["LowPassFilterCutoffHz"] = self.low_pass
        steps = [step.model_dump(mode="json", exclude={"Description"}) for step in self.run.instructions]
        own = self.settings.model_dump(include={"censor_fd", "scaling", "ar_order", "short_names"})
        # Later settings count only if they are changed, so that earlier results still pool with new ones.
        own |= self.settings.model_dump(include={"bad_scans", "ppi"}, exclude_defaults=True)
        if self.settings.repetition_time not in (None, "sidecar"):
            own["repetition_time"] = self.settings.repetition_time
        return {"Transformations": steps, **model, **own, **self.settings.event_changes}


def read_stats_model(path: Path) -> StatsModel:
    """Read and check a model file."""
    content = read_json(path, unique_keys=True)
    if "Steps" in content:
        raise InputError(
            f"{path}: 'Steps' belongs to a draft of BIDS Stats Models, and is not implemented. Write version 1.0, "
            f"whose 'Nodes' each have a Name, a GroupBy, and their Transformations under 'Instructions'."
        )
    return StatsModel.from_file(content, path)
