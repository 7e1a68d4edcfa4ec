"""The records of analyses that are kept when another question takes their place: groups, and loose DCMs."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from bidsbayes.derivatives.fingerprint import Fingerprint as Digests
from bidsbayes.derivatives.records import Content, Record, Stored, without_folders
from bidsbayes.inputs.model import DatasetSettings


def _portable(settings: DatasetSettings) -> DatasetSettings:
    return DatasetSettings.model_validate(without_folders(settings.model_dump()))


GroupSettings = Annotated[DatasetSettings, AfterValidator(_portable)]


class Scale(Stored):
    """A covariate's mean and standard deviation."""

    Mean: float
    SD: float


class Answer(Record):
    """A result that is kept when a later one in its place asks something else."""

    @property
    def question(self) -> dict[str, Any]:
        """What was asked. A later analysis takes this one's place only if it asks all of this too."""
        raise NotImplementedError

    @property
    def topic(self) -> str:
        """A few words that tell it from other analyses of the same data."""
        raise NotImplementedError


class LooseDcmRecord(Answer):
    """The fits of ``bidsbayes-dcm fit``."""

    Description: str = "Dynamic causal models"
    Models: list[str]

    @property
    def question(self) -> dict[str, Any]:
        """The models' names."""
        return dict.fromkeys(self.Models, True)

    @property
    def topic(self) -> str:
        """The first of them."""
        return self.Models[0]


class CohortRecord(Answer):
    """A result of a group. ``Subjects`` has the fingerprint of each result that it pooled, by its name."""

    Subjects: dict[str, Digests] = {}
    CovariateNotes: list[str] = []


def _question_of(settings: DatasetSettings) -> dict[str, Any]:
    question: dict[str, Any] = {
        "formula": re.sub(r"[\s~]", "", settings.group_formula or "").casefold(),
        "site": settings.site_column,
    }
    question |= {f"contrast {name}": text for name, text in settings.group_contrasts.items()}
    question |= {f"visits {name}": text for name, text in settings.visit_contrasts.items()}
    if settings.atlas:
        question["atlas"] = Path(settings.atlas).name
    return question | {f"region {text}": True for text in settings.roi}


def _topic_of(settings: DatasetSettings) -> str:
    return (settings.group_formula or "").strip("~ 1") or "mean"


class GroupRecord(CohortRecord):
    """Group maps of one first-level contrast, which has the name ``Input``. ``Contrasts`` labels the t contrasts."""

    Description: str = "A multilevel model of subjects within sites"
    Input: str
    InputWeights: dict[str, float] | None = None
    FurtherInputWeights: list[dict[str, float]] = []
    Units: str
    HasVariances: bool
    Voxels: int
    DegreesOfFreedom: int
    Covariates: dict[str, Scale]
    Contrasts: list[str]
    Formula: str
    Group: GroupSettings
    Node: Content

    @property
    def unit(self) -> str:
        """The sign of the effects' unit, if it is known."""
        return "%" if self.Units.startswith("percent") else ""

    @property
    def question(self) -> dict[str, Any]:
        """The design, the contrasts and the atlas; not the thresholds, the prior or the people."""
        model = {key: value for key, value in self.Node["Model"].items() if key != "Software"}
        question = _question_of(self.Group) | {"node": self.Node | {"Model": model}, "mask": self.Group.mask}
        question |= {f"maps of {label}": True for label in self.Contrasts}
        if self.InputWeights:
            question["input"] = self.InputWeights
        if self.FurtherInputWeights:
            question["further inputs"] = self.FurtherInputWeights
        return question

    @property
    def topic(self) -> str:
        """Its formula, or else its node's name."""
        return _topic_of(self.Group) if self.Group.group_formula else self.Node["Name"]


class SelectionRecord(CohortRecord):
    """Maps of which model explains each voxel. ``Models`` has each one's label."""

    Description: str = "Random-effects Bayesian model selection at each voxel, by the exact posterior"
    Models: dict[str, str]
    Probability: float
    Voxels: int

    @property
    def question(self) -> dict[str, Any]:
        """The models that were compared."""
        return {"models": sorted(self.Models)}

    @property
    def topic(self) -> str:
        """The models' names."""
        return " vs ".join(self.Models)


class DcmGroupRecord(CohortRecord):
    """Selection and PEB. ``Model`` is ``None`` if only log evidences were given."""

    Description: str = "Model selection and parametric empirical Bayes over subjects' dynamic causal models"
    Tables: list[str]
    Group: GroupSettings | None = None
    Models: dict[str, list[str]] = {}
    Families: dict[str, list[str]] = {}
    Model: str | None = None
    Fields: list[str] = []
    Regions: list[str] = []
    Connections: list[tuple[str, str]] = []
    Conventions: str = "default"
    Covariates: dict[str, Scale] = {}
    FreeEnergy: float | None = None
    Converged: bool = True
    Refitted: int = 0
    Notes: list[str] = []

    @property
    def question(self) -> dict[str, Any]:
        """The models with their parameters, and the design. One that does not say its design is like no other."""
        question = _question_of(self.Group) if self.Group else {"formula": None}
        question |= {f"family {name}": members for name, members in self.Families.items()}
        return question | self.model_dump(include={"Models", "Model", "Fields", "Conventions"})

    @property
    def topic(self) -> str:
        """Its formula."""
        return _topic_of(self.Group) if self.Group else "earlier"
