"""What every JSON record has, and those of a subject's results. Fields have the files' own keys as their names.

A field that stored results may lack has a default.
"""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from bidsbayes import __version__
from bidsbayes.derivatives.fingerprint import Fingerprint as Digests
from bidsbayes.glm.bad_scans import BadScans as FoundScans
from bidsbayes.inputs.choices import FigureFormat, PriorName
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.model import RunSettings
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
    """A GLM of pooled runs. ``Fingerprint`` is that of the likelihood alone, and ``Plan`` that of all its files.

    With ``SizesWholeResponse``, an effect is the size of the response over a basis set, not its canonical column's.
    """

    Description: str = "The likelihood of every condition's effect, pooled over these runs"
    Plan: Digests
    Model: Content
    Design: dict[str, Any]
    Settings: RunSettings
    Nodes: dict[str, dict[str, list[str]]]
    Conditions: list[str]
    ModulatorSDs: dict[str, float | None] | None = None
    SizesWholeResponse: bool = False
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


class FiguresRecord(Record):
    """A report's figures as files. Its fingerprint is of that report."""

    Description: str = "The figures of a report, and the thresholded images that they show"
    Format: FigureFormat
