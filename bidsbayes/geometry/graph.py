"""Places and their neighbours, and the graph of a mask's voxels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bidsbayes.compute.stencil import Weights
from bidsbayes.geometry.mesh_spectra import MeshSpectra
from bidsbayes.geometry.spectra import Spectra
from bidsbayes.geometry.window import BoxWindow, Window

N_COLOURS = 48
# Voxels with equal (x + 17 y + 21 z) mod 48 are at least 3.7 steps apart, the most that 48 colours allow.
_COLOUR_STEPS = (1, 17, 21)
# In a single slice correlations reach further, and these steps put equal colours 7 apart.
_SLICE_COLOUR_STEPS = (1, 7)
_WEAKEST_EDGE = 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Graph(ABC):
    """N places, each joined to its neighbours, in the layout that the solver's kernels take.

    Attributes
    ----------
    neighbours : ndarray
        ``(N, 6)`` uint32: the preceding place along each axis, then the following one. ``N`` stands for "none": arrays
        that kernels index with it end in one extra row of zeros. A mesh's is laid out as ``compute.stencil`` says.
    weights : ndarray
        ``(3,)`` float32: the edge weight along each axis, ``(step / length)^2``; zero along an axis without edges.
    degree : ndarray
        ``(N,)`` float32: the summed weight of each place's edges.
    step : float
        The geometric mean, in mm, of the edges' lengths along the axes that have any.
    edge_weights : ndarray or None
        float32: the weight of the edge to each neighbour, if edges along an axis differ.
    """

    neighbours: np.ndarray
    weights: np.ndarray
    degree: np.ndarray
    step: float
    edge_weights: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} | {self.size:,} places, {self.step:.3g} mm apart>"

    @property
    def size(self) -> int:
        """The number of places, N."""
        return len(self.neighbours)

    @property
    def following(self) -> np.ndarray:
        """``(K, N)``: each place's later neighbours, or ``N``. This lists every edge once. On a lattice, K is 3."""
        return self.neighbours.T[3:]

    @property
    def following_weights(self) -> np.ndarray:
        """The weights of those edges, as ``(K, N)``, or as ``(K,)`` if each row has just one."""
        return self.weights if self.edge_weights is None else self.edge_weights.T[3:]

    def kernel_weights(self, factor: float | np.float32 = 1) -> Weights:
        """The edges' weights times a factor, as the kernels take them."""
        if self.edge_weights is None:
            return tuple(np.float32(factor) * self.weights)
        return self.edge_weights if factor == 1 else np.float32(factor) * self.edge_weights

    @property
    def zoom(self) -> float:
        """The factor on lengths in steps. Finer grids show finer detail, so it is halfway between fixed and in mm."""
        return float(np.sqrt(np.clip(3 / self.step, 1, 2)))

    @property
    def n_dimensions(self) -> int:
        """The number of axes that have edges: two for a single slice."""
        return int(np.count_nonzero(self.weights))

    def divided(self, tissues: np.ndarray) -> Self:
        """The graph with weaker edges between places whose ``(C, N)`` tissue probabilities differ."""
        padded = np.pad(tissues, ((0, 0), (0, 1)))
        change = np.column_stack([np.abs(padded[:, side] - tissues).max(axis=0) for side in self.neighbours.T])
        edges = np.tile(self.weights, 2) * (self.neighbours < self.size) * np.maximum(1 - change, _WEAKEST_EDGE) ** 2
        edges = np.ascontiguousarray(edges, np.float32)
        return replace(self, degree=edges.sum(axis=1), edge_weights=edges)

    @property
    def strided(self) -> Self | None:
        """The graph that joins each place to those two steps away along an axis, if it has axes."""
        return None

    @abstractmethod
    def window(self, width: float) -> Window:
        """A Gaussian window for local averages, whose standard deviation is ``width`` steps."""

    @abstractmethod
    def spectra(self) -> Spectra | MeshSpectra:
        """What measures the spatial spectrum of maps, and draws new maps that have it."""

    @abstractmethod
    def colours(self) -> np.ndarray:
        """One of ``N_COLOURS`` for each place, ``(N,)``, such that places of one colour lie far apart."""

    @abstractmethod
    def blocks(self, side: int) -> np.ndarray:
        """``(2, N)``: each place's block, ``side`` steps wide, in two staggered partitions with one numbering."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VoxelGraph(Graph):
    """The voxels of an ``(X, Y, Z)`` mask in the order of ``volume[mask]``, joined to their face neighbours."""

    mask: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray, spacing: Sequence[float] | np.ndarray = (1, 1, 1)) -> VoxelGraph:
        """Build the graph of a 3D mask, which may be in pieces or a single slice."""
        mask = np.asarray(mask, bool)
        sizes = np.asarray(spacing, float)
        count = int(mask.sum())
        padded = np.pad(mask, 1)
        positions = np.flatnonzero(padded)
        index = np.full(padded.size, count, np.uint32)
        index[positions] = np.arange(count)
        strides = np.array([padded.shape[1] * padded.shape[2], padded.shape[2], 1])
        neighbours = index[positions[:, None] + np.concatenate([-strides, strides])]
        present = neighbours < count
        used = present[:, :3].any(axis=0)
        step = float(np.exp(np.log(sizes[used] if used.any() else sizes).mean()))
        weights = np.where(used, (step / sizes) ** 2, 0).astype(np.float32)
        return cls(neighbours, weights, present @ np.tile(weights, 2), step, mask=mask)

    @cached_property
    def strided(self) -> Self:
        padded = np.vstack([self.neighbours, np.full(6, self.size, np.uint32)])
        neighbours = np.take_along_axis(padded, self.neighbours, axis=0)
        degree = (neighbours < self.size) @ np.tile(self.weights, 2)
        return replace(self, neighbours=neighbours, degree=degree, step=2 * self.step, edge_weights=None)

    def window(self, width: float) -> Window:
        return BoxWindow(self.mask, [width * np.sqrt(weight) for weight in self.weights])

    def spectra(self) -> Spectra:
        return Spectra(self.mask, self.weights)

    def colours(self) -> np.ndarray:
        steps = (_COLOUR_STEPS if self.n_dimensions == 3 else _SLICE_COLOUR_STEPS)[: self.n_dimensions]
        return np.argwhere(self.mask)[:, self.weights > 0] @ np.array(steps, int) % N_COLOURS

    def blocks(self, side: int) -> np.ndarray:
        voxels = np.argwhere(self.mask)
        corners = np.array([(voxels - voxels.min(axis=0) + shift) // side for shift in (0, side // 2)])
        keys = np.ravel_multi_index(tuple(np.moveaxis(corners, -1, 0)), corners.max(axis=(0, 1)) + 1)
        return np.unique(2 * keys + [[0], [1]], return_inverse=True)[1].reshape(2, -1).astype(np.uint32)
