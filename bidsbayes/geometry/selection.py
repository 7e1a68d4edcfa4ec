"""The places that a user has singled out: a mask, and named regions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class ChosenPlaces:
    """Each set of places is their indices in one domain.

    Attributes
    ----------
    mask : ndarray or None
        Those that an analysis is limited to, and ``mask_name`` what to call them.
    rois, parcels : dict
        The regions that were named one by one, and those of an atlas. They may overlap, or be empty.
    """

    mask: np.ndarray | None = None
    mask_name: str = ""
    rois: Mapping[str, np.ndarray] = field(default_factory=dict)
    parcels: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.mask is not None or self.has_regions

    @property
    def has_regions(self) -> bool:
        """Whether any region's mean effect is wanted."""
        return bool(self.rois or self.parcels)

    def in_mask(self, size: int) -> np.ndarray:
        """Which of the domain's places are analysed, ``(size,)``."""
        return np.ones(size, bool) if self.mask is None else np.isin(np.arange(size), self.mask)

    def regions(self) -> list[tuple[str, str, np.ndarray]]:
        """Each region's name, its source (``"roi"`` or ``"atlas"``), and its indices among the mask's places."""
        named = [("roi", self.rois), ("atlas", self.parcels)]
        return [(name, source, self._within(own)) for source, regions in named for name, own in regions.items()]

    def _within(self, places: np.ndarray) -> np.ndarray:
        return places if self.mask is None else np.searchsorted(self.mask, places[np.isin(places, self.mask)])
