"""Regions that users name: spheres, masks, and the names of an atlas's labels."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from bidsbayes.inputs.errors import InputError, UsageError, error_context
from bidsbayes.inputs.images import Image, ImageLike, count_maps, load_image
from bidsbayes.inputs.tables import read_table

_FORMS = "Write 'NAME=X,Y,Z,RADIUS' in mm, or 'NAME=IMAGE' with a mask."


class Places(Protocol):
    """What a region needs of a ``Domain``."""

    def distances(self, point: ArrayLike) -> np.ndarray: ...

    def nearest(self, image: Image) -> np.ndarray: ...


@dataclass(frozen=True)
class RegionOfInterest:
    """A named sphere, whose ``centre`` and ``radius`` are in mm, or the positive voxels of an ``image``."""

    name: str
    centre: tuple[float, ...] = ()
    radius: float = 0.0
    image: Path | None = None

    @classmethod
    def from_text(cls, text: str) -> Self:
        """From ``NAME=X,Y,Z,RADIUS`` or ``NAME=IMAGE``. The image is not read yet."""
        name, _, where = (part.strip() for part in text.partition("="))
        if not name or not where:
            raise UsageError(f"The region '{text}' needs a name and a place. {_FORMS}")
        if where.lower().endswith((".nii", ".nii.gz", ".gii")):
            return cls(name, image=Path(where).expanduser().absolute())
        try:
            # Coordinates that are copied from a paper have its minus sign.
            numbers = [
                float(part) for part in re.split(r"[,;\s]+", where.replace("\N{MINUS SIGN}", "-").strip("()[] "))
            ]
        except ValueError:
            numbers = []
        if len(numbers) != 4 or not all(map(math.isfinite, numbers)) or numbers[3] <= 0:
            raise UsageError(f"The region '{text}' is neither a sphere with a positive radius nor an image. {_FORMS}")
        return cls(name, tuple(numbers[:3]), numbers[3])

    def __str__(self) -> str:
        return f"{self.name}={self.image or ','.join(f'{number:.10g}' for number in (*self.centre, self.radius))}"

    def places(self, domain: Places) -> np.ndarray:
        """Which ``(N,)`` of a domain's places are in the region. There may be none."""
        return places_in(self.image, domain) if self.image else domain.distances(self.centre) <= self.radius + 1e-6


def regions_of_interest(texts: Iterable[str]) -> list[RegionOfInterest]:
    """The regions of ``--roi``, whose names must differ."""
    regions: dict[str, RegionOfInterest] = {}
    for region in map(RegionOfInterest.from_text, texts):
        if regions.setdefault(region.name, region) != region:
            raise UsageError(f"Two regions have the name '{region.name}'. Rename one.")
    return list(regions.values())


def places_in(mask: ImageLike, domain: Places) -> np.ndarray:
    """Which ``(N,)`` places are in a mask on any grid of their space: those whose nearest voxel is positive."""
    image = load_image(mask, "A mask", dense=True)
    if count_maps(image) != 1:
        subject = "A mask" if not isinstance(mask, str | Path) else f"The mask {mask}"
        raise InputError(f"{subject} must be one volume, but its shape is {image.shape}.")
    with error_context(mask if isinstance(mask, str | Path) else "The mask"):
        return domain.nearest(image) > 0


def names_file(atlas: Path) -> Path:
    """Where BIDS keeps the names of an atlas's labels."""
    return atlas.with_name(atlas.name.removesuffix(".gz")).with_suffix(".tsv")


def label_names(atlas: Path) -> dict[int, str]:
    """The ``name`` of each ``index`` in the table beside an atlas, if it has one."""
    if not names_file(atlas).is_file():
        return {}
    table = read_table(names_file(atlas), required=("index", "name"))
    labels = table.complete_numbers("index")
    names = table.labels("name")
    if (bad := labels.duplicated() | (labels % 1 != 0)).any():
        raise table.error("each index must be a whole number, and appear once. Correct it.", bad)
    return dict(zip(labels[names.notna()].astype(int), names.dropna(), strict=True))
