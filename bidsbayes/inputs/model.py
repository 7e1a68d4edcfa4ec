"""Settings, which flags give, or a BIDS Stats Model under ``Model.Software.bidsbayes``."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field
from pydantic.alias_generators import to_pascal

from bidsbayes.inputs.choices import (
    DEFAULT_DRAWS,
    FEWEST_DRAWS,
    MAX_AR_ORDER,
    MAX_DRAWS,
    EventUnits,
    HrfName,
    Inference,
    PpmName,
    PriorName,
    RepeatedEvents,
    Scaling,
)
from bidsbayes.inputs.description import Description
from bidsbayes.inputs.recoding import Recoding


def _checked_recoding(text: str) -> str:
    Recoding.from_text(text)
    return text


Recodings = tuple[Annotated[str, AfterValidator(_checked_recoding)], ...]


class EventRules(Description):
    """How a run's events are read. Where one of these is ``None``, events that leave it in doubt are refused.

    Attributes
    ----------
    event_units : of onsets and durations; scans count from 0
    missing_duration : the seconds that an event with no duration lasts, or ``"drop"``; either drops one with no onset
    repeated_events : repeats count ``"once"``, or add up (``"keep"``); ``"drop"`` also leaves out placeholders
    ignore_modulation : a column ``modulation`` does not give the events' heights
    repetition_time : where it is to be read, or its seconds
    recode : ``COLUMN:OLD=NEW`` for values of the events that are to be read as others
    trust_column : modulators whose values are right, however much they look like codes
    """

    event_units: EventUnits | None = None
    missing_duration: Annotated[float, Field(ge=0)] | Literal["drop"] | None = None
    repeated_events: RepeatedEvents | None = None
    ignore_modulation: bool = False
    repetition_time: Annotated[float, Field(gt=0, le=30)] | Literal["sidecar", "header"] | None = None
    recode: Recodings = ()
    trust_column: tuple[str, ...] = ()

    @property
    def event_changes(self) -> dict[str, Any]:
        """The rules that can change a design. Those that only confirm what the default assumes are not among them."""
        given = self.model_dump(
            mode="json", include=set(EventRules.model_fields) - {"trust_column"}, exclude_defaults=True
        )
        return {name: value for name, value in given.items() if value not in ("seconds", "sidecar")}


class RunModel(Description):
    """The flags that describe a run's design.

    Attributes
    ----------
    hrf : the response, and the derivatives that join it as nuisance regressors
    confounds : column names, wildcards or the sets in ``bidsbayes.inputs.confounds``
    high_pass : the longest period, in seconds, that is not removed as drift; 0 removes no drift
    condition_column : the column of the events that holds the conditions, if it is not ``trial_type``
    """

    hrf: HrfName = "canonical"
    confounds: tuple[str, ...] = ("motion",)
    high_pass: Annotated[float, Field(ge=0)] = 128.0
    condition_column: str | None = None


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

    @classmethod
    def of_sidecar(cls, sidecar: Mapping[str, Any]) -> MapSettings:
        """The settings that a map was made with. One that names no kind of PPM is Gaussian."""
        saved = {"Ppm": "gaussian", **sidecar}
        return cls.checked(**{name: saved.get(to_pascal(name)) for name in cls.model_fields})


class RunSettings(MapSettings, EventRules):
    """A Run node's settings.

    Attributes
    ----------
    censor_fd : scans with a larger framewise displacement, in mm, are left out
    scaling : effects are in percent of each voxel's mean, or of the whole brain's
    short_names : results call ``trial_type.face`` just ``face``, and events with no ``trial_type`` are one condition
    """

    censor_fd: Annotated[float, Field(gt=0)] | None = None
    scaling: Scaling = "voxel"
    ar_order: Annotated[int, Field(ge=0, le=MAX_AR_ORDER)] = 3
    short_names: bool = False
    random_seed: Annotated[int, Field(ge=0)] = 0


class DatasetSettings(MapSettings):
    """A Dataset node's settings.

    Attributes
    ----------
    inputs : the subjects' contrasts to pool, each with its expression if it is new (default: all)
    group_formula : replaces the node's ``X``, and centres it
    group_contrasts, visit_contrasts : named expressions of levels and covariates, and of sessions
    exclude : subjects or runs, such as ``sub-01`` and ``sub-02_run-2``, or files that list them
    max_fd : runs with a larger mean framewise displacement, in mm, are left out
    missing : what a missing covariate does to the run
    recode : ``COLUMN:OLD=NEW`` for values of the tables of participants that are to be read as others
    trust_column : covariates whose values are right, however much they look like codes or slips
    atlas : an image of labels, for the regional model
    """

    inputs: dict[str, str | None] = Field(default_factory=dict)
    group_formula: str | None = None
    group_contrasts: dict[str, str] = Field(default_factory=dict)
    visit_contrasts: dict[str, str] = Field(default_factory=dict)
    site_column: str | None = None
    exclude: tuple[str, ...] = ()
    max_fd: Annotated[float, Field(gt=0)] | None = None
    missing: Literal["stop", "drop"] = "stop"
    recode: Recodings = ()
    trust_column: tuple[str, ...] = ()
    keep_outliers: bool = False
    atlas: str | None = None
    random_seed: Annotated[int, Field(ge=0)] = 0
