"""The domain of dense data: each hemisphere's vertices, and any subcortical voxels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bidsbayes.geometry.domain import Domain
from bidsbayes.geometry.graph import VoxelGraph
from bidsbayes.geometry.mesh import Mesh
from bidsbayes.geometry.mesh_graph import MeshGraph
from bidsbayes.inputs.dense import SIDES, DenseImage, Layout
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import Image

# No vertex counts for less than this share of the usual area, lest a sliver set the scale of its edges.
_LEAST_AREA = 0.2
# In mm², as on fs_LR, so that the subcortex is treated alike with and without the cortex.
_AREA_WITHOUT_CORTEX = 2.8


@dataclass(frozen=True, eq=False)
class SurfaceGrid(Domain):
    """Some of a layout's L places, in its order. No edge joins two structures, or crosses a place that is left out.

    Attributes
    ----------
    meshes : dict
        The ``Mesh`` of ``"L"``, of ``"R"`` or of both.
    mask : ndarray
        ``(1, L)`` bool.
    """

    layout: Layout
    meshes: Mapping[str, Mesh]
    mask: np.ndarray

    def __repr__(self) -> str:
        return f"<SurfaceGrid | {self.size:,} places, of {self.layout}>"

    @classmethod
    def from_layout(cls, layout: Layout, meshes: Mapping[str, Any] | Sequence[Any] | None) -> Self:
        """Every place. ``meshes`` are by ``"L"`` and ``"R"``, or in that order, as ``Mesh.from_source`` takes them."""
        if meshes is not None and not isinstance(meshes, Mapping):
            if isinstance(meshes, str) or not isinstance(meshes, Sequence):
                meshes = [meshes]
            meshes = dict(zip(SIDES if len(meshes) == len(SIDES) else layout.mesh_sizes, meshes, strict=False))
        found = {}
        for side, size in layout.mesh_sizes.items():
            if (source := (meshes or {}).get(side)) is None:
                raise InputError(
                    f"These data need the {SIDES[side]} hemisphere's midthickness mesh. Give meshes=(left, right)."
                )
            found[side] = Mesh.from_source(source)
            if len(found[side].areas) != size:
                raise InputError(
                    f"The {SIDES[side]} mesh has {len(found[side].areas):,} vertices, but the data are on one of "
                    f"{size:,}. Give the mesh of their space and density."
                )
        return cls(layout, found, np.ones((1, layout.size), bool))

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.mask))

    @cached_property
    def is_vertex(self) -> np.ndarray:
        """Which ``(N,)`` places are on the cortex."""
        return self.layout.axis.vertex[self.mask[0]] >= 0

    @cached_property
    def numbers(self) -> np.ndarray:
        """The place ``(L,)`` of each of the layout's rows, or -1."""
        return np.where(self.mask[0], np.cumsum(self.mask[0]) - 1, -1)

    def places_of(self, side: str) -> np.ndarray:
        """The place ``(V,)`` of each vertex of a hemisphere's mesh, or -1."""
        rows, vertices = self.layout.cortex(side)
        places = np.full(self.layout.mesh_sizes[side], -1)
        places[vertices] = self.numbers[rows]
        return places

    def _from_vertices(self, attribute: str, out: np.ndarray) -> np.ndarray:
        for side, mesh in self.meshes.items():
            places = self.places_of(side)
            out[places[places >= 0]] = getattr(mesh, attribute)[places >= 0]
        return out

    @cached_property
    def positions(self) -> np.ndarray:
        positions = self._from_vertices("positions", np.zeros((self.size, 3)))
        if not self.is_vertex.all():
            axis = self.layout.axis
            positions[~self.is_vertex] = apply_affine(axis.affine, axis.voxel[self.mask[0]][~self.is_vertex])
        return positions

    @cached_property
    def areas(self) -> np.ndarray:
        """``(N,)`` in mm², and zero for a voxel."""
        return self._from_vertices("areas", np.zeros(self.size))

    @cached_property
    def graph(self) -> MeshGraph:
        areas = [mesh.areas for mesh in self.meshes.values()]
        usual = float(np.median(np.concatenate(areas))) if areas else _AREA_WITHOUT_CORTEX
        step = usual**0.5
        parts = []
        for side, mesh in self.meshes.items():
            first, second, weights = mesh.edges
            # Dividing by the areas makes the Laplacian the same in mm, however close the vertices are.
            sizes = np.sqrt(np.maximum(mesh.areas / usual, _LEAST_AREA))
            places = self.places_of(side)
            parts.append((places[first], places[second], weights / sizes[first] / sizes[second]))
        axis = self.layout.axis
        for name, rows in self.layout.structures.items():
            if name not in axis.nvertices:
                parts.append(_voxel_edges(axis.voxel[rows], self.numbers[rows], (step / voxel_sizes(axis.affine)) ** 2))
        first, second, weights = map(np.concatenate, zip(*parts, strict=True))
        kept = (first >= 0) & (second >= 0)
        return MeshGraph.from_edges(first[kept], second[kept], weights[kept], step, 1 - self.is_vertex)

    def clusters(self, selected: np.ndarray) -> np.ndarray:
        """Vertices are connected by their edges, and a structure's voxels by their faces."""
        chosen = np.flatnonzero(selected)
        numbers = np.full(self.size + 1, -1)
        numbers[chosen] = np.arange(len(chosen))
        others = numbers[self.graph.neighbours[chosen]]
        ends = (np.nonzero(others >= 0)[0], others[others >= 0])
        links = sparse.coo_array((np.ones(len(ends[0]), bool), ends), (len(chosen),) * 2)
        clusters = np.zeros(self.size, int)
        clusters[chosen] = connected_components(links, directed=False)[1] + 1
        return clusters

    def cluster_sizes(self, clusters: np.ndarray) -> dict[str, np.ndarray]:
        vertices, voxels = (np.bincount(clusters, kind)[1:].astype(int) for kind in (self.is_vertex, ~self.is_vertex))
        volume = 0.0 if self.is_vertex.all() else abs(np.linalg.det(self.layout.axis.affine))
        areas = np.bincount(clusters, self.areas)[1:]
        return {"vertices": vertices, "area_mm2": areas, "voxels": voxels, "volume_mm3": voxels * volume}

    def restricted(self, keep: np.ndarray) -> Self:
        return replace(self, mask=self._spread(keep))

    def shared_with(self, other: SurfaceGrid) -> np.ndarray:
        return other.mask[self.mask]

    def require_aligned(self, other: Domain, subject: str) -> None:
        if not isinstance(other, SurfaceGrid):
            raise InputError(f"{subject} are a volume and a surface. Give them all in one space.")
        require_same_layout(self.layout, other.layout, subject)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        maps = values.reshape(self.size, -1).T
        spread = np.zeros((len(maps), self.layout.size), values.dtype)
        spread[:, self.mask[0]] = maps
        return spread

    def image(self, values: np.ndarray, dtype: DTypeLike = np.float32) -> Image:
        """A CIFTI image; or a nilearn ``SurfaceImage``, if the data were one."""
        maps = self._spread(values.astype(dtype))
        if self.layout.form != "nilearn":
            return DenseImage(maps, self.layout, meshes=self.meshes)
        from nilearn.surface import InMemoryMesh, SurfaceImage

        meshes = {SIDES[side]: InMemoryMesh(mesh.coordinates, mesh.faces) for side, mesh in self.meshes.items()}
        columns = maps.T.reshape(-1, *values.shape[1:])
        return SurfaceImage(meshes, {SIDES[side]: columns[self.layout.cortex(side)[0]] for side in self.meshes})

    def as_cifti(self) -> Self:
        """The same places, whose images are CIFTI."""
        return replace(self, layout=replace(self.layout, form="gifti")) if self.layout.form == "nilearn" else self

    def _taken(self, source: DenseImage, maps: np.ndarray, missing: float) -> np.ndarray:
        rows = self.layout.rows_in(source.layout)[self.mask[0]]
        return np.where(rows >= 0, maps[..., rows], missing)

    def nearest(self, image: Image) -> np.ndarray:
        """Dense data are matched vertex by vertex, and a volume is read at the places' positions."""
        if isinstance(image, DenseImage):
            return self._taken(image, np.asarray(image.dataobj, float)[0], 0)
        return super().nearest(image)

    def sample(self, image: Image) -> np.ndarray:
        raise InputError("Maps of tissues are for volumes: a surface is all grey matter. Leave them out.")

    def interpolate(self, source: Image, maps: Sequence[np.ndarray], known: np.ndarray) -> list[np.ndarray]:
        """Places are matched one by one, since no map is resampled."""
        if not isinstance(source, DenseImage):
            raise InputError("this is a volume, but the other maps are on a surface. Give them all in one space.")
        return [self._taken(source, np.where(known, values, np.nan)[0], np.nan) for values in maps]


def _voxel_edges(
    voxels: np.ndarray, places: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The edges within one structure, as ``MeshGraph.from_edges`` takes them."""
    corner = voxels - voxels.min(axis=0)
    mask = np.zeros(corner.max(axis=0) + 1, bool)
    mask[tuple(corner.T)] = True
    in_order = places[np.lexsort(corner.T[::-1])]
    following = VoxelGraph.from_mask(mask).following
    axes, first = np.nonzero(following < len(voxels))
    return in_order[first], in_order[following[axes, first]], weights[axes]


def require_same_layout(first: Layout, second: Layout, subject: str) -> None:
    """Refuse data that cannot be pooled place by place. ``subject`` starts the message, and names both sides."""
    if first.is_same_as(second):
        return
    remedy = "Resample one to the other."
    if first.mesh_sizes.keys() != second.mesh_sizes.keys():
        remedy = "Fetch the hemisphere that one of them lacks."
    raise InputError(f"{subject} do not have the same places: one has {second}, and the other {first}. {remedy}")


def mean_surface(grids: Iterable[tuple[str, SurfaceGrid]]) -> SurfaceGrid:
    """Every place of the fullest of some named grids, on the mean of their meshes."""
    layout = None
    sums: dict[str, list[Any]] = {}
    firsts: dict[str, tuple[str, Mesh]] = {}
    for name, grid in grids:
        if layout is None or grid.layout.size > layout.size:
            layout = grid.layout
        for side, mesh in grid.meshes.items():
            other, first = firsts.setdefault(side, (name, mesh))
            if not np.array_equal(mesh.faces, first.faces):
                raise InputError(
                    f"{name} and {other} are on different meshes, of {len(mesh.areas):,} and {len(first.areas):,} "
                    "vertices. A group needs one standard space and density: resample them, or leave some out."
                )
            parts = (mesh.coordinates, mesh.areas, mesh.positions, 1)
            sums[side] = [total + part for total, part in zip(sums.get(side, [np.float64(0)] * 4), parts, strict=True)]
    assert layout
    meshes = {}
    for side, (*totals, count) in sums.items():
        coordinates, areas, positions = ((total / count).astype(np.float32) for total in totals)
        meshes[side] = Mesh(coordinates, firsts[side][1].faces, areas, positions)
    return SurfaceGrid.from_layout(layout, meshes)
