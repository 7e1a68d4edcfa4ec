"""What the statistics may ask of the places that they are computed at."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike, DTypeLike
from scipy import ndimage

from bidsbayes.geometry.graph import Graph
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import Image


class Domain(ABC):
    """N places in a fixed order, such as the voxels of a mask. A map is a vector with one value for each.

    Every result has one as its ``grid``. It links such vectors to images, and says which places are neighbours.

    Examples
    --------
    >>> sphere = faces.grid.image(faces.grid.distances((40, -52, -19)) < 10)
    """

    # Which values of one of its images are the places'.
    mask: np.ndarray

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
    def require_aligned(self, other: Domain, subject: str) -> None:
        """Refuse a domain that is not part of the same grid. ``subject`` starts the message, and names both."""

    @abstractmethod
    def image(self, values: np.ndarray, dtype: DTypeLike = np.float32) -> Image:
        """``(N, ...)`` values as an image, which is zero elsewhere."""

    def mask_image(self) -> Image:
        """An image that is one at the places, and zero elsewhere."""
        return self.image(np.ones(self.size), np.uint8)

    def nearest(self, image: Image) -> np.ndarray:
        """The nearest values ``(N,)`` of an image on any grid of this space. They are zero outside it."""
        if isinstance(image, DenseImage):
            raise InputError("it is on a surface, but the data are volumes. Give a NIfTI volume.")
        voxels = apply_affine(np.linalg.inv(image.affine), self.positions).T
        values = np.asarray(image.dataobj, float).reshape(image.shape[:3])
        return ndimage.map_coordinates(values, voxels, order=0, mode="grid-constant")

    @abstractmethod
    def sample(self, image: Image) -> np.ndarray:
        """An image on any grid of this space, averaged over each place: ``(N,)``, or ``(C, N)`` if it holds C maps."""

    @abstractmethod
    def interpolate(self, source: Image, maps: Sequence[np.ndarray], known: np.ndarray) -> list[np.ndarray]:
        """Maps that have gaps, each as ``(N,)`` values that are NaN in the gaps.

        Parameters
        ----------
        source : Image
            An image on the grid of the maps, which may be any of this space.
        maps : sequence of ndarray
            Each has the shape of one map of that image.
        known : ndarray
            Of the same shape, and false in the gaps.
        """
