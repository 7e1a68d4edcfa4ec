"""The graph of places that lie on no lattice, such as a cortex's vertices and the voxels below it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from bidsbayes.compute.jit import kernel
from bidsbayes.geometry.graph import N_COLOURS, Graph
from bidsbayes.geometry.mesh_spectra import MeshSpectra
from bidsbayes.geometry.window import DiffusionWindow
from bidsbayes.inputs.errors import UsageError

# A step of diffusion on a sheet moves a sixth of each weighted difference, so a larger degree would overshoot.
_LARGEST_DEGREE = 6.0
_FARTHEST_SEARCH = 100


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MeshGraph(Graph):
    """Places with any neighbours, listed in rising order. Its ``weights`` are those of the flat sheet that it is like.

    Attributes
    ----------
    tissue : ndarray
        ``(N,)`` zero for vertices and one for voxels, whose noise differs.
    """

    edge_weights: np.ndarray
    tissue: np.ndarray

    @classmethod
    def from_edges(
        cls, first: np.ndarray, second: np.ndarray, weights: np.ndarray, step: float, tissue: np.ndarray
    ) -> Self:
        """From each edge's two places, and its weight in a Laplacian whose unit of length is ``step`` mm."""
        size = len(tissue)
        places, others = np.concatenate([first, second]), np.concatenate([second, first])
        weights = np.tile(weights, 2)
        excess = np.maximum(np.bincount(places, weights, size) / _LARGEST_DEGREE, 1)
        weights = weights / np.maximum(excess[places], excess[others])
        order = np.argsort(places.astype(np.int64) * size + others)
        counts = np.bincount(places, minlength=size)
        is_listed = np.arange(counts.max(initial=6)) < counts[:, None]
        neighbours = np.full(is_listed.shape, size, np.int32)
        table = np.zeros(is_listed.shape, np.float32)
        neighbours[is_listed], table[is_listed] = others[order], weights[order]
        sheet = np.array([1, 1, 0], np.float32)
        return cls(neighbours, sheet, table.sum(axis=1), step, edge_weights=table, tissue=tissue)

    @cached_property
    def _onward(self) -> tuple[np.ndarray, np.ndarray]:
        is_later = (self.neighbours > np.arange(self.size)[:, None]) & (self.neighbours < self.size)
        counts = is_later.sum(axis=1)
        is_listed = np.arange(counts.max(initial=1)) < counts[:, None]
        places = np.full(is_listed.shape, self.size, np.uint32)
        weights = np.zeros(is_listed.shape, np.float32)
        places[is_listed], weights[is_listed] = self.neighbours[is_later], self.edge_weights[is_later]
        return np.ascontiguousarray(places.T), np.ascontiguousarray(weights.T)

    @property
    def following(self) -> np.ndarray:
        return self._onward[0]

    @property
    def following_weights(self) -> np.ndarray:
        return self._onward[1]

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The weights as an ``(N, N)`` matrix."""
        is_listed = self.neighbours < self.size
        starts = np.append(0, np.cumsum(is_listed.sum(axis=1))).astype(np.int32)
        return sparse.csr_array((self.edge_weights[is_listed], self.neighbours[is_listed], starts), (self.size,) * 2)

    def divided(self, tissues: np.ndarray) -> Self:
        raise UsageError("The tissue prior is for volumes: a surface is all grey matter. Use another prior.")

    def window(self, width: float) -> DiffusionWindow:
        return DiffusionWindow(self.neighbours, self.edge_weights, self.degree, width)

    @cached_property
    def _spectra(self) -> MeshSpectra:
        return MeshSpectra(self.neighbours, self.edge_weights, self.degree, self.tissue)

    def spectra(self) -> MeshSpectra:
        return self._spectra

    @cached_property
    def _colours(self) -> np.ndarray:
        return _distant_colours(self.neighbours)

    def colours(self) -> np.ndarray:
        return self._colours

    def blocks(self, side: int) -> np.ndarray:
        partitions = []
        for shift in range(2):
            centres = np.flatnonzero(self.colours() % side**2 == shift * side**2 // 2)
            nearest = np.full(self.size, -1)
            if len(centres):
                search = {"unweighted": True, "min_only": True, "return_predecessors": True}
                nearest = dijkstra(self.adjacency, indices=centres, **search)[2]
            partitions.append(2 * np.maximum(nearest, -1) + shift)
        return np.unique(partitions, return_inverse=True)[1].reshape(2, -1).astype(np.uint32)


@kernel
def _distant_colours(neighbours: np.ndarray) -> np.ndarray:
    """Each place takes a colour that a search outwards from it meets last, or not at all."""
    size = len(neighbours)
    colours = np.full(size, -1, np.int64)
    last_visitor = np.full(size + 1, -1, np.int32)
    queue = np.empty(_FARTHEST_SEARCH + neighbours.shape[1], np.int32)
    is_taken = np.empty(N_COLOURS, np.bool_)
    for n in range(size):
        is_taken[:] = False
        last_visitor[n] = last_visitor[size] = n
        queue[0] = n
        head, tail, n_taken = 0, 1, 0
        while head < tail < _FARTHEST_SEARCH and n_taken < N_COLOURS - 1:
            for side in range(neighbours.shape[1]):
                other = neighbours[queue[head], side]
                if last_visitor[other] != n:
                    last_visitor[other] = n
                    queue[tail] = other
                    tail += 1
                    if other < n and not is_taken[colours[other]] and n_taken < N_COLOURS - 1:
                        is_taken[colours[other]] = True
                        n_taken += 1
            head += 1
        colour = n % N_COLOURS
        while is_taken[colour]:
            colour = (colour + 1) % N_COLOURS
        colours[n] = colour
    return colours
