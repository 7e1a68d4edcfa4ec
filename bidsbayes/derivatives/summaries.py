"""The summary of a contrast, which is its PPM's sidecar."""

from typing import Any, Literal, Self

from bidsbayes.derivatives.records import Stored
from bidsbayes.glm.estimates import Estimate as SavedEstimate
from bidsbayes.inputs.choices import Inference as InferenceName
from bidsbayes.inputs.choices import PpmName, PriorName
from bidsbayes.inputs.model import MapSettings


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
    HasRegions: bool = False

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
        return self.Estimate or SavedEstimate.from_weights(self.Weights)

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
