"""The keys of a DCM model file. docs/dcm.md describes them."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from bidsbayes.inputs.choices import MAX_MODELS, MAX_REGIONS
from bidsbayes.inputs.description import Description, Several
from bidsbayes.inputs.errors import listing
from bidsbayes.inputs.text import read_toml

# The kinds of connection in a model of evoked responses.
KINDS = ("forward", "backward", "lateral")
Millimetres = Annotated[float, Field(gt=0, le=100)]


class Region(Description):
    """Where a region is: a sphere, a mask, or labels of an atlas. A bare name needs its series from a table.

    Attributes
    ----------
    sphere, radius : a centre and a radius in mm
    peak, within : a contrast whose peak, at most this many mm from ``sphere`` (or in the mask), becomes the centre
    active : a contrast whose activated voxels alone are used
    """

    sphere: tuple[float, float, float] | None = None
    radius: Millimetres = 8.0
    mask: Path | None = None
    atlas: Path | None = None
    label: Several[int] = ()
    peak: str | None = None
    within: Millimetres = 10.0
    active: str | None = None

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        given = self.model_fields_set
        if given and len(given & {"sphere", "mask", "atlas"}) != 1:
            raise ValueError("give exactly one of 'sphere', 'mask' and 'atlas'.")
        if ("atlas" in given) != bool(self.label):
            raise ValueError("'atlas' and 'label' go together.")
        if "within" in given and not {"sphere", "peak"} <= given:
            raise ValueError("'within' says how far a 'sphere' may move to its 'peak'. Give both, or remove it.")
        if "radius" in given and not given & {"sphere", "peak"}:
            raise ValueError("'radius' needs a 'sphere' or a 'peak'.")
        return self


class Links(Description):
    """The arrows of a diagram. Each model adds its own to those at the top of the file."""

    connections: Several[str] = ()
    forward: Several[str] = ()
    backward: Several[str] = ()
    lateral: Several[str] = ()
    drives: dict[str, Several[str]] = Field(default_factory=dict)
    modulates: dict[str, Several[str]] = Field(default_factory=dict)
    gates: dict[str, Several[str]] = Field(default_factory=dict)
    centre_inputs: bool | None = None


class ModelFile(Links):
    """A model space."""

    regions: Annotated[dict[str, Region], Field(min_length=1, max_length=MAX_REGIONS)]
    space: str | None = None
    echo_time: float | None = None
    field_strength: float | None = None
    inputs: dict[str, Several[str]] = Field(default_factory=dict)
    delays: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)
    models: Annotated[dict[str, Links], Field(max_length=MAX_MODELS)] = Field(default_factory=dict)
    conditions: Several[str] = ()
    window: tuple[float, float] = (0.0, 0.25)
    onset: float = 0.06
    optional: Links | None = None
    families: dict[str, Several[str]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        if self.optional and (self.models or self.families):
            raise ValueError("[optional] makes the models, so it cannot stand beside [models] or families.")
        if self.optional and any(getattr(self.optional, kind) for kind in KINDS):
            raise ValueError("in an evoked model only modulations can be optional.")
        members = [name for names in self.families.values() for name in names]
        if self.families and (sorted(members) != sorted(self.models) or len(self.families) < 2):
            raise ValueError(
                f"each of the models ({listing(self.models)}) must be in exactly one of two or more families."
            )
        return self

    @field_validator("regions", mode="before")
    @classmethod
    def _bare_names(cls, regions: Any) -> Any:
        if not isinstance(regions, list):
            return regions
        if not all(isinstance(name, str) for name in regions) or len(set(regions)) < len(regions):
            raise ValueError("list each region's name once, in quotation marks.")
        return {name: {} for name in regions}


def read_model_file(path: Path | str) -> ModelFile:
    """Read and validate a model file."""
    return ModelFile.from_file(read_toml(Path(path)), path)
