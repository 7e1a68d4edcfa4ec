"""Named regions that divide some of a domain's places between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bidsbayes.geometry.domain import Domain
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import Image, ImageLike, count_maps, load_image


@dataclass(frozen=True, eq=False)
class Parcels:
    """G regions, in rising order of label. Each has at least one of the domain's N places, and none overlap.

    Attributes
    ----------
    domain : Domain
        The places.
    place_labels : ndarray
        ``(N,)`` the label of each place's region, or zero if it is in none.
    labels : tuple of int
        Each region's label.
    names : tuple of str
        Each region's name.

    Examples
    --------
    >>> parcels = Parcels.from_atlas(faces.grid, "atlas.nii.gz", {1: "V1"})
    >>> dict(zip(parcels.names, parcels.means(faces.draws())[0]))
    """

    domain: Domain
    place_labels: np.ndarray
    labels: tuple[int, ...]
    names: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Parcels | {len(self.labels):,} regions, {self.sizes.sum():,} of {self.domain.size:,} places>"

    @classmethod
    def from_labels(cls, domain: Domain, place_labels: np.ndarray, names: Mapping[int, str] | None = None) -> Parcels:
        """From ``(N,)`` whole numbers. A label that ``names`` lacks is its own name."""
        labels = tuple(np.unique(place_labels[place_labels > 0]).tolist())
        return cls(domain, place_labels, labels, tuple((names or {}).get(label, str(label)) for label in labels))

    @classmethod
    def from_atlas(cls, domain: Domain, atlas: ImageLike, names: Mapping[int, str] | None = None) -> Parcels:
        """From an image of whole numbers on any grid of the domain's space. Each place takes the nearest one."""
        image = load_image(atlas, "An atlas", dense=True, both_sides=True)
        check_atlas(image)
        names = names or getattr(image, "label_names", None)
        return cls.from_labels(domain, domain.nearest(image).astype(int), names)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many places each region has, ``(G,)``."""
        return np.unique(self.place_labels[self.place_labels > 0], return_counts=True)[1]

    @cached_property
    def order(self) -> np.ndarray:
        """The indices of the places that are in a region, one region after another."""
        inside = np.flatnonzero(self.place_labels)
        return inside[np.argsort(self.place_labels[inside], kind="stable")]

    def restricted(self, keep: np.ndarray, fewest: int = 1) -> Parcels:
        """The regions that have ``fewest`` of the ``(N,)`` places to keep, on a domain of just their kept places."""
        labels, counts = np.unique(self.place_labels[keep & (self.place_labels > 0)], return_counts=True)
        kept = keep & np.isin(self.place_labels, labels[counts >= fewest])
        names = dict(zip(self.labels, self.names, strict=True))
        return self.from_labels(self.domain.restricted(kept), self.place_labels[kept], names)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each region's mean ``(..., G)`` of ``(..., N)`` values."""
        starts = np.cumsum(self.sizes) - self.sizes
        return np.add.reduceat(values[..., self.order], starts, axis=-1, dtype=float) / self.sizes

    def image(self, values: np.ndarray) -> Image:
        """An image in which each place has its region's entry of ``(G,)`` values. It is zero elsewhere."""
        at_places = np.zeros(self.domain.size)
        at_places[self.order] = np.repeat(values, self.sizes)
        return self.domain.image(at_places)


def check_atlas(atlas: Image) -> None:
    """Refuse an image that does not hold labels."""
    values = np.asarray(atlas.dataobj)
    if count_maps(atlas) != 1 or not np.array_equal(values, np.rint(values)) or values.min() < 0:
        raise InputError(
            "An atlas must be one volume of whole numbers, with zero for no region. Give its labels, not probabilities."
        )
