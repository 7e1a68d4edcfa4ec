"""Settings, which flags give, or a BIDS Stats Model under ``Model.Software.bidsbayes``."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field
from pydantic.alias_generators import to_pascal

from bidsbayes.inputs.choices import (
    DEFAULT_DRAWS,
    FEWEST_DRAWS,
    MAX_AR_ORDER,
    MAX_DRAWS,
    BadScanRule,
    EventUnits,
    HrfName,
    Inference,
    PpmName,
    PriorName,
    RepeatedEvents,
    Scaling,
)
from bidsbayes.inputs.description import Description, Several
from bidsbayes.inputs.recoding import Recoding
from bidsbayes.inputs.regions import regions_of_interest
from bidsbayes.inputs.tables import column_key

NO_MASK = "none"


def _checked_recoding(text: str) -> str:
    Recoding.from_text(text)
    return text


def _checked_modulator(text: str) -> str:
    condition, _, column = (part.strip() for part in text.rpartition("="))
    if not condition or not column:
        raise ValueError(f"write '{text}' as CONDITION=COLUMN, such as 'go=response_time'.")
    return f"{condition}={column}"


def _checked_factors(columns: tuple[str, ...]) -> tuple[str, ...]:
    if len(columns) == 1 or len(set(map(column_key, columns))) < len(columns):
        raise ValueError("name two or more different columns. For one, use --condition-column.")
    return columns


class TableRules(Description):
    """How the values of events and of covariates are read.

    Attributes
    ----------
    recode : tuple of str
        ``COLUMN:OLD=NEW``, for each value that is to be read as another.
    trust_column : tuple of str
        Columns whose values are right, however much they look like codes or slips.
    """

    recode: Several[Annotated[str, AfterValidator(_checked_recoding)]] = ()
    trust_column: Several[str] = ()


class EventRules(TableRules):
    """How a run's events are read. Where one of these is ``None``, events that leave it in doubt are refused.

    Attributes
    ----------
    event_units : str or None
        Of onsets and durations. Scans count from 0.
    missing_duration : float, "drop" or None
        The seconds that an event with no duration lasts. Any value also drops the events with no onset.
    repeated_events : {"once", "drop", "keep"} or None
        Repeats count once, or add up with ``"keep"``. ``"drop"`` also leaves out placeholders.
    ignore_modulation : bool
        A column ``modulation`` does not give the events' heights.
    """

    event_units: EventUnits | None = None
    missing_duration: Annotated[float, Field(ge=0)] | Literal["drop"] | None = None
    repeated_events: RepeatedEvents | None = None
    ignore_modulation: bool = False

    @property
    def event_changes(self) -> dict[str, Any]:
        """The rules that can change a design. Those that only confirm what the default assumes are not among them."""
        names = set(EventRules.model_fields) - {"trust_column"}
        if self.event_units == "seconds":
            names.remove("event_units")
        return self.model_dump(mode="json", include=names, exclude_defaults=True)


class RunModel(Description):
    """The flags that describe a run's design.

    Attributes
    ----------
    hrf : the canonical response, that with its derivatives, or a finite impulse response
    confounds : column names, wildcards or the sets in ``bidsbayes.inputs.confounds``
    high_pass : the longest period, in seconds, that is not removed as drift; 0 removes no drift
    condition_column : the column of the events that holds the conditions, if it is not ``trial_type``
    factors : columns of the events that are crossed, so that their cells are the conditions
    modulator : ``CONDITION=COLUMN``, for each number that a condition's response may vary with
    """

    hrf: HrfName = "canonical"
    confounds: Several[str] = ("motion",)
    high_pass: Annotated[float, Field(ge=0)] = 128.0
    condition_column: str | None = None
    factors: Annotated[Several[str], AfterValidator(_checked_factors)] = ()
    modulator: Several[Annotated[str, AfterValidator(_checked_modulator)]] = ()


class MapSettings(Description):
    """What turns a likelihood into a posterior probability map. The threshold is in percent signal change."""

    prior: PriorName = "adaptive"
    ppm: PpmName = "protected"
    effect_threshold: Annotated[float, Field(ge=0)] = 0.1
    probability: Annotated[float, Field(gt=0.5, lt=1)] = 0.95
    inference: Inference = "vb"
    draws: Annotated[int, Field(ge=FEWEST_DRAWS, le=MAX_DRAWS)] = DEFAULT_DRAWS

    @property
    def maps(self) -> dict[str, Any]:
        """These settings alone."""
        return self.model_dump(include=set(MapSettings.model_fields))

    @property
    def sidecar(self) -> dict[str, Any]:
        """These settings, under the keys that a map's sidecar has."""
        return {to_pascal(name): value for name, value in self.maps.items()}

    def for_modulator(self, sd: float | None) -> tuple[Self, dict[str, Any]]:
        """The settings in the unit of an effect whose threshold is for this sd, and what its sidecar says of that."""
        if sd == 1:
            return self, {}
        threshold = float(f"{self.effect_threshold / sd:.6g}") if sd else 0.0
        sidecar = {"EffectThreshold": self.effect_threshold, "ModulatorSD": sd, "ThresholdPerUnit": threshold}
        return self.model_copy(update={"effect_threshold": threshold}), sidecar


class RunSettings(MapSettings, EventRules):
    """A Run node's settings.

    Attributes
    ----------
    censor_fd : scans with a larger framewise displacement, in mm, are left out
    bad_scans : which of the scans that the images show to be bad are left out
    repetition_time : the seconds, or whether the ``"sidecar"`` or the ``"header"`` has the right ones
    scaling : effects are in percent of each voxel's mean, or of the whole brain's
    single_trials : whether each trial also gets an estimate of its own
    ppi : the region that is the seed of psychophysiological interactions; results add ``=`` and its place to its name
    short_names : results call ``trial_type.face`` just ``face``, and events with no ``trial_type`` are one condition
    """

    censor_fd: Annotated[float, Field(gt=0)] | None = None
    bad_scans: BadScanRule = "censor"
    repetition_time: Annotated[float, Field(gt=0, le=30)] | Literal["sidecar", "header"] | None = None
    scaling: Scaling = "voxel"
    ar_order: Annotated[int, Field(ge=0, le=MAX_AR_ORDER)] = 3
    single_trials: bool = False
    ppi: str | None = None
    short_names: bool = False
    random_seed: Annotated[int, Field(ge=0)] = 0


class CohortSettings(TableRules):
    """Who is in a group analysis, and its design.

    Attributes
    ----------
    group_formula : str or None
        Replaces the node's ``X``, and centres it.
    site_column : str or None
        The column of the tables of participants that holds each one's site.
    exclude : tuple of str
        Subjects or runs, such as ``sub-01`` and ``sub-02_run-2``, or files that list them.
    missing : {"stop", "drop"}
        What a missing covariate does to the run.
    """

    group_formula: str | None = None
    site_column: str | None = None
    exclude: Several[str] = ()
    missing: Literal["stop", "drop"] = "stop"
    random_seed: Annotated[int, Field(ge=0)] = 0


def _checked_regions(texts: tuple[str, ...]) -> tuple[str, ...]:
    regions_of_interest(texts)
    return texts


class RegionSettings(Description):
    """Where a contrast is mapped, the regions that it is averaged over, and what its peaks are called.

    Attributes
    ----------
    mask : str or None
        An image that limits the maps, or ``"none"``.
    roi : tuple of str
        ``NAME=X,Y,Z,RADIUS`` or ``NAME=IMAGE``, for each region.
    atlas, labels : str or None
        Images of labels: for more regions, and for anatomical names.
    """

    mask: str | None = None
    roi: Annotated[Several[str], AfterValidator(_checked_regions)] = ()
    atlas: str | None = None
    labels: str | None = None

    @property
    def regions(self) -> RegionSettings:
        """These settings alone."""
        return RegionSettings(**{name: getattr(self, name) for name in RegionSettings.model_fields})


class GroupMapSettings(MapSettings, RegionSettings):
    """What only a group's maps use. Here ``atlas`` also adds the regional model."""

    keep_outliers: bool = False


class DatasetSettings(GroupMapSettings, CohortSettings):
    """A Dataset node's settings.

    Attributes
    ----------
    inputs : dict
        The subjects' contrasts to pool, each with its expression if it is new (default: all).
    f_inputs : dict
        The subjects' F contrasts to test, each with its expressions if it is new.
    group_contrasts, visit_contrasts : dict
        Named expressions of levels and covariates, and of sessions.
    max_fd : float or None
        Runs with a larger mean framewise displacement, in mm, are left out.
    """

    inputs: dict[str, str | None] = Field(default_factory=dict)
    f_inputs: dict[str, str | None] = Field(default_factory=dict)
    group_contrasts: dict[str, str] = Field(default_factory=dict)
    visit_contrasts: dict[str, str] = Field(default_factory=dict)
    max_fd: Annotated[float, Field(gt=0)] | None = None
