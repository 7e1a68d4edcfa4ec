"""The JSON record of each kind of result. Fields have the files' own keys as their names.

A field that stored results may lack has a default.
"""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from bidsbayes import __version__
from bidsbayes.derivatives.fingerprint import Fingerprint as Digests
from bidsbayes.glm.bad_scans import BadScans as FoundScans
from bidsbayes.glm.estimates import Estimate as SavedEstimate
from bidsbayes.inputs.choices import FigureFormat, PpmName, PriorName
from bidsbayes.inputs.choices import Inference as InferenceName
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.model import DatasetSettings, MapSettings, RunSettings
from bidsbayes.inputs.text import read_json
from bidsbayes.io.arrays import FORMAT_VERSION, check_format
from bidsbayes.io.files import digest
from bidsbayes.io.names import run_name
from bidsbayes.statsmodel.modulators import ModulatorSds, unknown_sds

_KEYS_OF_PATHS = ("atlas", "mask", "labels", "exclude")


def without_folders(content: Any, key: str = "") -> Any:
    """Settings as JSON, in which a path outside the working folder is only the file's name."""
    if isinstance(content, dict):
        return {name: without_folders(value, name) for name, value in content.items()}
    if isinstance(content, list | tuple):
        return [without_folders(value, key) for value in content]
    if key in _KEYS_OF_PATHS and isinstance(content, str) and content.startswith(("/", "..")):
        return Path(content).name
    if key == "roi" and isinstance(content, str) and "/" in content.partition("=")[2]:
        return f"{content.partition('=')[0]}={Path(content).name}"
    return content


def _inside_its_folder(name: str) -> str:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise ValueError("a listed file is outside the result's folder")
    return name


def _portable(settings: DatasetSettings) -> DatasetSettings:
    return DatasetSettings.model_validate(without_folders(settings.model_dump()))


GroupSettings = Annotated[DatasetSettings, AfterValidator(_portable)]
Content = Annotated[dict[str, Any], AfterValidator(without_folders)]
OwnFile = Annotated[str, AfterValidator(_inside_its_folder)]


class Stored(BaseModel):
    """JSON that we write. Keys that a user or a later release added are kept."""

    model_config = ConfigDict(frozen=True, extra="allow")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and check a file."""
        content = read_json(path)
        check_format(content.get("FormatVersion", FORMAT_VERSION), path)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged: '{key}' is missing or wrong. Fit it again.") from None


class Record(Stored):
    """What every result says of itself.

    Attributes
    ----------
    Files : dict or None
        The digest of each of its other files, by its path from the record's folder.
    Checksum : str or None
        The digest of the rest of this record.
    """

    Description: str = ""
    FormatVersion: int = FORMAT_VERSION
    SoftwareVersion: str = __version__
    Fingerprint: Digests
    Files: dict[OwnFile, str] | None = None
    Checksum: str | None = None

    def sealed(self, files: Mapping[str, str]) -> dict[str, Any]:
        """The content to write, for a result with these files."""
        content = self.model_dump(mode="json", exclude={"Files", "Checksum"}) | {"Files": dict(sorted(files.items()))}
        return content | {"Checksum": digest(content)}


def was_edited(record_file: Path) -> bool:
    """Whether a record differs from what we wrote, as far as it can tell."""
    content = read_json(record_file)
    checksum = content.pop("Checksum", None)
    return checksum is not None and checksum != digest(content)


class BadScanList(Stored):
    """The bad scans that a run's images showed, counted from 1."""

    Blank: list[int] = []
    NotFinite: list[int] = []
    Outlying: list[int] = []

    @classmethod
    def from_found(cls, found: FoundScans) -> Self:
        """From what ``find_bad_scans`` returns."""
        kinds = {"Blank": found.blank, "NotFinite": found.non_finite, "Outlying": found.outlying}
        return cls(**{kind: [scan + 1 for scan in scans] for kind, scans in kinds.items()})

    @property
    def found(self) -> FoundScans:
        """The same scans, counted from 0."""
        kinds = (self.Blank, self.NotFinite, self.Outlying)
        return FoundScans(*(tuple(scan - 1 for scan in scans) for scans in kinds))


class SourceRun(Stored):
    """A run that a result was made from.

    Attributes
    ----------
    Sources, Samples : dict
        The SHA-256 of each of its files, and the ``sample_digest`` of each image, by their BIDS addresses.
    Timing : dict
        What each data set's sidecars said of when its scans were acquired.
    BadScans : BadScanList or None
        Those that were censored. Earlier releases did not look for any.
    """

    Entities: dict[str, str]
    MeanFramewiseDisplacement: float | None
    Sources: dict[str, str] = {}
    Samples: dict[str, str] = {}
    Timing: dict[str, dict[str, Any]] = {}
    BadScans: BadScanList | None = None

    @property
    def name(self) -> str:
        """As the log calls it."""
        return run_name(self.Entities)

    @property
    def bad_scans(self) -> FoundScans:
        """The bad scans that were censored, if any."""
        return self.BadScans.found if self.BadScans else FoundScans()


class LeftOutRun(Stored):
    """A run of the subject that was not fitted, or a ``Contrast`` that could not be made."""

    Entities: dict[str, str]
    Reason: str
    Contrast: str | None = None


class SubjectRecord[Run: SourceRun](Record):
    """A result of one subject.

    Attributes
    ----------
    Nearby : list or None
        The addresses of all images and events of this task that the study had, used or not.
    Listed : bool
        Whether ``participants.tsv`` had the subject.
    """

    Runs: list[Run]
    LeftOut: list[LeftOutRun] = []
    Nearby: list[str] | None = None
    Listed: bool = False


class FittedRun(SourceRun):
    """A run of a GLM. ``Design`` is its table's name, and times are in seconds."""

    Design: OwnFile
    Scans: int
    RepetitionTime: float
    StartTime: float
    Conditions: dict[str, dict[str, Any]]
    Confounds: list[str]
    HighPass: float
    CensoredScans: int
    MaxFramewiseDisplacement: float | None
    Notes: list[str]


class FitRecord(SubjectRecord[FittedRun]):
    """A GLM of pooled runs. ``Fingerprint`` is that of the likelihood alone, and ``Plan`` that of all its files."""

    Description: str = "The likelihood of every condition's effect, pooled over these runs"
    Plan: Digests
    Model: Content
    Design: dict[str, Any]
    Settings: RunSettings
    Nodes: dict[str, dict[str, list[str]]]
    Conditions: list[str]
    ModulatorSDs: dict[str, float | None] | None = None
    Voxels: int
    Sources: list[str]

    @property
    def modulator_sds(self) -> ModulatorSds:
        """The recorded ones. Without them, the design shows which effects are modulators, and no sd is known."""
        return unknown_sds(self.Conditions, self.Design) if self.ModulatorSDs is None else self.ModulatorSDs


class ComparedModel(Stored):
    """One of several models of the same runs, with its log evidence in nats."""

    Label: str
    Design: dict[str, Any]
    Total: float


class EvidenceRecord(SubjectRecord[SourceRun]):
    """Several models of the same runs. ``Nested`` pairs a model with one that it holds."""

    Description: str = "Log evidences in nats, less that of the nuisance alone, on the same voxels, scans and nuisance"
    Models: dict[str, ComparedModel]
    Nested: list[tuple[str, str]]
    Prior: PriorName
    Probability: float
    Redundancy: float


class DcmRecord(SubjectRecord[SourceRun]):
    """The fits of a model file. ``RegionImages`` holds the digest of each region's mask or atlas."""

    Description: str = "Dynamic causal models of these runs"
    ModelSpace: Content
    RegionImages: dict[str, str] = {}
    Design: dict[str, Any]


class CheckedRecord(Record):
    """A step of preprocessing.

    Attributes
    ----------
    Checked : bool
        Earlier releases did not make these checks.
    Warnings, Failures : list of str
        Reasons to look at a valid result, and the checks that failed and were overridden.
    """

    Checked: bool = False
    Warnings: list[str] = []
    Failures: list[str] = []


class AnatomyRecord(CheckedRecord):
    """A segmented head. If it is ``Partial``, some of the brain is unseen or lost to a lesion."""

    Description: str = "The likeliest class of each voxel: 0 other, 1 GM, 2 WM, 3 CSF"
    SpatialReference: str = "orig"
    Inputs: list[str]
    Template: str
    UsedT2w: bool
    Agreement: float
    LeastVolumeRatio: float
    Converged: bool
    Partial: bool = False
    UnseenMillilitres: float | None = None
    LesionMillilitres: float | None = None


class PreprocessedRecord(CheckedRecord):
    """A preprocessed run. It is the image's BIDS sidecar too."""

    Description: str = "A realigned run"
    RepetitionTime: float
    StartTime: float
    SliceTimingCorrected: bool
    SkullStripped: bool = True
    Anatomy: str | None = None
    CoregistrationInformation: float | None = None
    CoregistrationMatch: float | None = None
    CoregistrationDisplacedMatch: float | None = None
    BrainCoverage: float | None = None
    BadScans: BadScanList | None = None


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


class FiguresRecord(Record):
    """A report's figures as files. Its fingerprint is of that report."""

    Description: str = "The figures of a report, and the thresholded images that they show"
    Format: FigureFormat


class MapSummary(Stored):
    """The sidecar of a contrast's PPM. Only the keys that were given are written."""

    Contrast: str = ""
    Test: Literal["t", "F"]
    Weights: dict[str, Any] = {}
    Estimate: SavedEstimate | None = None
    DegreesOfFreedom: int | None = None
    RandomSeed: int | None = None
    Prior: PriorName
    # Maps that name no kind of PPM were made before effects could be exactly zero.
    Ppm: PpmName = "gaussian"
    EffectThreshold: float
    Probability: float
    Inference: InferenceName
    Draws: int
    ModulatorSD: float | None = None
    ThresholdPerUnit: float | None = None
    VoxelCounts: dict[str, int]
    JointVoxels: int | None = None
    ExpectedFalseVoxels: float | None = None
    MedianPriorStrength: float | None = None
    NoiseRedundancy: float | None = None
    SharedNoiseRemoved: float | None = None
    StrengthChanges: list[float] = []
    Converged: bool = True
    Sampling: dict[str, Any] | None = None
    Regional: dict[str, Any] | None = None
    Labels: str | None = None
    EventPeak: float | None = None
    Mask: str | None = None

    def content(self) -> dict[str, Any]:
        """What its file holds."""
        return self.model_dump(mode="json", exclude_unset=True)

    def adding(self, **keys: Any) -> Self:
        """The summary, with more keys."""
        return self.model_validate(self.content() | keys)

    @property
    def names_its_ppm(self) -> bool:
        """Whether its kind of PPM was a choice."""
        return "Ppm" in self.model_fields_set

    @property
    def is_of_modulator(self) -> bool:
        """Whether its effect is a slope on a number, with a threshold for one sd of that."""
        return self.ThresholdPerUnit is not None

    @property
    def applied_threshold(self) -> float:
        """The threshold in the effect's own unit."""
        return self.EffectThreshold if self.ThresholdPerUnit is None else self.ThresholdPerUnit

    @property
    def estimate(self) -> SavedEstimate:
        """What a subject's contrast estimates."""
        return self.Estimate or SavedEstimate.of(self.Weights)

    @property
    def settings(self) -> MapSettings:
        """The settings that the map was made with."""
        return MapSettings(
            prior=self.Prior,
            ppm=self.Ppm,
            effect_threshold=self.EffectThreshold,
            probability=self.Probability,
            inference=self.Inference,
            draws=self.Draws,
        )
