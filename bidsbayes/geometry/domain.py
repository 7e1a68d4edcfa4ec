"""What the statistics may ask of the places that they are computed at."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from nibabel import Nifti1Image
from numpy.typing import ArrayLike, DTypeLike

from bidsbayes.geometry.graph import Graph


class Domain(ABC):
    """N places in a fixed order, such as the voxels of a mask. A map is a vector with one value for each.

    Every result has one as its ``grid``. It links such vectors to images, and says which places are neighbours.

    Examples
    --------
    >>> sphere = faces.grid.image(faces.grid.distances((40, -52, -19)) < 10)
    """

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of places, N."""

    @property
    @abstractmethod
    def graph(self) -> Graph:
        """The places and their neighbours. It also gives windows for local averages."""

    @property
    @abstractmethod
    def positions(self) -> np.ndarray:
        """The centre of each place in mm, ``(N, 3)``."""

    def distances(self, point: ArrayLike) -> np.ndarray:
        """Each place's straight distance ``(N,)`` from a point, in mm."""
        return np.linalg.norm(self.positions - point, axis=1)

    @abstractmethod
    def clusters(self, selected: np.ndarray) -> np.ndarray:
        """Number the connected sets of the ``(N,)`` selected places from one. The other places get zero."""

    @abstractmethod
    def cluster_sizes(self, clusters: np.ndarray) -> dict[str, np.ndarray]:
        """The sizes of the numbered clusters, as a table's columns whose names give their units."""

    @abstractmethod
    def restricted(self, keep: np.ndarray) -> Self:
        """The domain with only those of its N places where ``keep`` is true."""

    @abstractmethod
    def shared_with(self, other: Self) -> np.ndarray:
        """Which ``(N,)`` of these places another part of the same grid also has."""

    @abstractmethod
    def require_aligned(self, other: Self, subject: str) -> None:
        """Refuse a domain that is not part of the same grid. ``subject`` starts the message, and names both."""

    @abstractmethod
    def image(self, values: np.ndarray, dtype: DTypeLike = np.float32) -> Nifti1Image:
        """``(N, ...)`` values as an image, which is zero elsewhere."""

    def mask_image(self) -> Nifti1Image:
        """An image that is one at the places, and zero elsewhere."""
        return self.image(np.ones(self.size), np.uint8)

    @abstractmethod
    def nearest(self, image: Nifti1Image) -> np.ndarray:
        """The nearest values ``(N,)`` of an image on any grid of this space. They are zero outside it."""

    @abstractmethod
    def sample(self, image: Nifti1Image) -> np.ndarray:
        """An image on any grid of this space, averaged over each place: ``(N,)``, or ``(C, N)`` if it holds C maps."""

    @abstractmethod
    def interpolate(self, source: Nifti1Image, maps: Sequence[np.ndarray], known: np.ndarray) -> list[np.ndarray]:
        """Maps that have gaps, each as ``(N,)`` values that are NaN in the gaps.

        Parameters
        ----------
        source : Nifti1Image
            An image on the grid of the maps, which may be any of this space.
        maps : sequence of ndarray
            Each has the shape of one map of that image.
        known : ndarray
            Of the same shape, and false in the gaps.
        """
