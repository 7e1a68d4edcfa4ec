"""One typed configuration for each command. A field is a flag of the same name, and a flag with no field is refused."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, field_validator

from bidsbayes.inputs.choices import DEFAULT_DRAWS, FEWEST_DRAWS, MAX_DRAWS, Conventions, FigureFormat, Inference
from bidsbayes.inputs.contrasts import Expression, contrast_rows, named_expressions
from bidsbayes.inputs.description import Description, Several
from bidsbayes.inputs.errors import UsageError, listing
from bidsbayes.inputs.model import (
    NO_MASK,
    CohortSettings,
    EventRules,
    GroupMapSettings,
    MapSettings,
    RegionSettings,
    RunModel,
    RunSettings,
)
from bidsbayes.inputs.regions import regions_of_interest

_LONGEST_NAME = 64


def _plain_name(name: str) -> str:
    if not (name.isascii() and name[:1].isalnum() and name.replace("-", "").replace("_", "").isalnum()):
        raise ValueError(f"'{name}' cannot name a folder. Use letters, digits, hyphens and underscores.")
    return name


def _as_texts(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _as_expressions(given: Any) -> Any:
    given = _as_texts(given)
    return named_expressions(given) if isinstance(given, list | tuple) else given


def _as_names_or_expressions(given: Any) -> Any:
    given = _as_texts(given)
    if not isinstance(given, list | tuple):
        return given
    names = dict.fromkeys(text.strip() for text in given if "=" not in text)
    return names | named_expressions(text for text in given if "=" in text)


# Nipype runs each step in a folder of its own, where a relative path would mean something else.
Location = Annotated[Path, AfterValidator(Path.absolute)]
Folder = Annotated[Path, AfterValidator(Path.resolve)]
Count = Annotated[int, Field(ge=1)]
Name = Annotated[str, Field(max_length=_LONGEST_NAME), AfterValidator(_plain_name)]
Expressions = Annotated[dict[str, str], BeforeValidator(_as_expressions)]


def flag_of(field: str) -> str:
    """A field, as the command line spells it."""
    return f"--{field.replace('_', '-')}"


class Configuration(Description):
    """What a command was asked to do. A bad value, or an option that it would not use, raises ``UsageError``."""

    scope: ClassVar[str]
    """Ends the sentence "... is not used"."""

    def __init__(self, **values: Any) -> None:
        unused = [name for name in values if name not in type(self).model_fields]
        if unused:
            raise _unused(unused, self.scope)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise UsageError(next(self._faults(error, hyphens=True))) from None
        self._check()

    def _check(self) -> None:
        """Refuse options that others leave with no use."""

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Self:
        """From parsed arguments, where ``None``, ``False`` and an empty list mean that a flag was not given."""
        given = {
            name: value for name, value in flags.items() if value is not None and value is not False and value != []
        }
        return cls(**given)

    def given(self, kind: type[BaseModel]) -> dict[str, Any]:
        """The options of one kind that were given."""
        return {name: getattr(self, name) for name in kind.model_fields if name in self.model_fields_set}

    def refuse(self, names: Iterable[str], where: str) -> None:
        """Refuse any of these options that was given. ``where`` ends the sentence "... is not used"."""
        if given := [name for name in names if name in self.model_fields_set]:
            raise _unused(given, where)

    def check_draws(self, used: Iterable[MapSettings]) -> None:
        """Refuse a number of draws if none of the maps is sampled."""
        if not any(settings.inference == "mcmc" or getattr(settings, "atlas", None) for settings in used):
            self.refuse(["draws"], "without '--inference mcmc'")


def _unused(names: list[str], where: str) -> UsageError:
    verb, them = ("is", "it") if len(names) == 1 else ("are", "them")
    return UsageError(f"{listing(map(flag_of, names))} {verb} not used {where}. Leave {them} out.")


class Resources(Description):
    """What a job may use. ``None`` chooses from its allocation.

    Attributes
    ----------
    nprocs, omp_nthreads : int or None
        Cores in all, and threads for each step.
    mem_mb : int or None
        The memory that parallel steps may use together.
    work_dir : Path or None
        Where to keep intermediate files, for reuse.
    use_plugin : Path or None
        YAML with a Nipype ``plugin`` and its ``plugin_args``.
    """

    nprocs: Count | None = None
    omp_nthreads: Count | None = None
    mem_mb: Count | None = None
    work_dir: Folder | None = None
    use_plugin: Location | None = None


class ReportOptions(Description):
    """The format in which a report's figures are also saved as files."""

    figures: FigureFormat | None = None


class TemplateOptions(Description):
    """What a head is normalised to: a TemplateFlow folder, or maps of GM and WM; and whether that may fail."""

    template: Several[Location] = ()
    keep_failed_alignment: bool = False


class RegionOptions(RegionSettings):
    """Masks, regions and names, whose files are found from the folder that the command was given in."""

    @field_validator("mask", "atlas", "labels", mode="before")
    @classmethod
    def _file_from_here(cls, given: Any) -> Any:
        if isinstance(given, str) and given.casefold() == NO_MASK:
            return NO_MASK
        return str(Path(given).absolute()) if isinstance(given, str | Path) else given

    @field_validator("roi")
    @classmethod
    def _regions_from_here(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(str, regions_of_interest(texts)))


class StudyConfiguration(Configuration, ReportOptions, Resources):
    """What both levels of the app take."""

    bids_dir: Folder
    out_dir: Folder
    name: Name | None = None
    derivatives: Several[Folder] = ()
    participant_label: Several[str] = ()
    session_label: Several[str] = ()
    task: Several[str] = ()
    space: str | None = None
    bids_filter_file: Location | None = None
    exclude: Several[str] = ()
    model: Several[Location] = ()
    dcm: Location | None = None
    dry_run: bool = False

    @field_validator("exclude", mode="before")
    @classmethod
    def _files_from_here(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [cls._files_from_here(item) for item in given]
        is_file = isinstance(given, Path) or (isinstance(given, str) and Path(given).is_file())
        return str(Path(given).absolute()) if is_file else given


class ContrastOptions(Description):
    """A subject's contrasts. The expressions of an F contrast have semicolons between them."""

    contrast: Expressions = Field(default_factory=dict)
    f_contrast: Expressions = Field(default_factory=dict)

    @property
    def expressions(self) -> dict[str, Expression]:
        """Both kinds, by name."""
        _check_names_differ(self.contrast, self.f_contrast)
        return {**self.contrast, **{name: contrast_rows(text) for name, text in self.f_contrast.items()}}


def _check_names_differ(contrasts: Iterable[str], f_contrasts: Iterable[str]) -> None:
    if shared := set(contrasts) & set(f_contrasts):
        raise UsageError(f"Two contrasts are called '{min(shared)}'. Rename one.")


class ParticipantConfiguration(
    StudyConfiguration, ContrastOptions, TemplateOptions, RunModel, RunSettings, RegionOptions
):
    """The participant level. Each field is the flag of the same name, which ``bidsbayes --help`` describes.

    Examples
    --------
    >>> ParticipantConfiguration(bids_dir="bids", out_dir="out", derivatives="fmriprep", contrast="faces=face-house")
    """

    scope = "at the participant level"

    use_t2w: bool = False

    def _check(self) -> None:
        if len(self.derivatives) > 1:
            raise UsageError("The participant level takes one --derivatives folder.")
        if self.model:
            self.refuse(RunModel.model_fields, "with --model, whose file says what the design is")
        if self.hrf == "fir":
            self.refuse(["dcm", "ppi"], "with '--hrf fir'")


class PebOptions(Description):
    """What a group's DCM analysis is of."""

    peb_model: str | None = None
    peb_fields: Several[str] = ()


class GroupMapOptions(GroupMapSettings, RegionOptions):
    """What only a group's maps take. ``contrast`` gives each first-level one's expression, if it is new."""

    contrast: Annotated[dict[str, str | None], BeforeValidator(_as_names_or_expressions)] = Field(default_factory=dict)
    f_contrast: Annotated[dict[str, str | None], BeforeValidator(_as_names_or_expressions)] = Field(
        default_factory=dict
    )
    visit_contrast: Expressions = Field(default_factory=dict)


class CohortOptions(CohortSettings):
    """Who is in a group analysis, its design, and its contrasts."""

    group_contrast: Expressions = Field(default_factory=dict)


class GroupConfiguration(StudyConfiguration, CohortOptions, GroupMapOptions, PebOptions):
    """The group level. Each field is the flag of the same name, which ``bidsbayes --help`` describes.

    Examples
    --------
    >>> GroupConfiguration(bids_dir="bids", out_dir="out", contrast="faces", group_formula="~ diagnosis + age")
    """

    scope = "at the group level"

    max_fd: Annotated[float, Field(gt=0)] | None = None

    def _check(self) -> None:
        _check_names_differ(self.contrast, self.f_contrast)
        if self.dcm:
            self.refuse([*GroupMapOptions.model_fields, "model"], "with --dcm, which pools DCMs and no maps")
        else:
            self.refuse(PebOptions.model_fields, "without --dcm")
        if self.model:
            self.refuse(
                ["group_formula", "group_contrast", "f_contrast"], "with --model, whose file says what the design is"
            )


class PpmConfiguration(Configuration, ContrastOptions, ReportOptions, MapSettings, RegionOptions):
    """``bidsbayes-ppm``. Settings that are not given stay as they were saved."""

    scope = "by bidsbayes-ppm"

    out_dir: Folder
    name: Name | None = None
    participant_label: Several[str] = ()
    level: Literal["participant", "group"] | None = None
    nprocs: Count | None = None

    def _check(self) -> None:
        if self.level == "group":
            self.refuse(["participant_label", *ContrastOptions.model_fields], "with '--level group'")


class SegmentConfiguration(Configuration, ReportOptions, TemplateOptions):
    """``bidsbayes-segment``."""

    scope = "by bidsbayes-segment"

    t1w: Location
    out_dir: Folder
    t2w: Location | None = None
    space: str | None = None
    nprocs: Count | None = None


class ShareConfiguration(Configuration):
    """``bidsbayes-share``."""

    scope = "by bidsbayes-share"

    out_dir: Folder
    new_dir: Folder
    name: Name | None = None
    exclude: Several[str] = ()


class Acquisition(Description):
    """How fMRI series were acquired, in seconds and tesla. ``delay`` is when in a scan the regions were."""

    tr: float | None = None
    echo_time: float | None = None
    field_strength: float | None = None
    delay: float | None = None


class FmriOptions(Acquisition, EventRules):
    """What only DCMs of fMRI take. There is one file of each kind for each run."""

    timeseries: Several[Location] = ()
    events: Several[Location] = ()
    confounds: Several[Location] = ()
    draws: Annotated[int, Field(ge=FEWEST_DRAWS, le=MAX_DRAWS)] = DEFAULT_DRAWS


class DcmFitConfiguration(Configuration, ReportOptions, FmriOptions):
    """``bidsbayes-dcm fit``."""

    scope = "by bidsbayes-dcm fit"

    models: Several[Location]
    out_dir: Folder
    evoked: Location | None = None
    forward: Location | None = None
    inference: Inference = "vb"
    conventions: Conventions = "default"
    random_seed: Annotated[int, Field(ge=0)] = 0
    nprocs: Count | None = None

    def _check(self) -> None:
        if self.inference != "mcmc":
            self.refuse(["draws"], "without '--inference mcmc'")
        if not self.events or any(path.suffix.lower() == ".mat" for path in self.events):
            self.refuse(EventRules.model_fields, "without tables of --events")
        if not self.evoked:
            self.refuse(["forward"], "without --evoked")
            return
        self.refuse(FmriOptions.model_fields, "with --evoked")
        if len(self.models) > 1 or self.conventions == "spm" or self.inference == "mcmc":
            raise UsageError("Evoked responses take one TOML file, and neither SPM's conventions nor a sampler.")


class DcmGroupConfiguration(Configuration, ReportOptions, CohortOptions, PebOptions):
    """``bidsbayes-dcm group``. Each of ``family`` is the names of its models, with commas between them."""

    scope = "by bidsbayes-dcm group"

    fits: Several[Location]
    out_dir: Folder
    participants: Location | None = None
    family: Expressions = Field(default_factory=dict)
    conventions: Conventions = "default"

    @property
    def is_of_evidence(self) -> bool:
        """Whether it is given only a table of log evidences."""
        return len(self.fits) == 1 and self.fits[0].suffix.lower() in (".tsv", ".csv", ".txt")

    def _check(self) -> None:
        if self.is_of_evidence:
            of_peb = [*PebOptions.model_fields, "group_formula", "group_contrast", "conventions"]
            self.refuse(of_peb, "with a table of log evidences, which holds no parameters")
