"""One hemisphere's triangles."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from bidsbayes.inputs.dense import SIDES
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import reading

_ALIGNMENT_ROUNDS = 40
_ALIGNED_VERTICES = 2000


@dataclass(frozen=True, eq=False)
class Mesh:
    """V vertices and F triangles, in mm.

    Attributes
    ----------
    coordinates, faces : ndarray
        ``(V, 3)`` and ``(F, 3)``: the shape, which sets the weights of the edges.
    areas : ndarray
        ``(V,)`` in mm². For a template they are its people's mean, since an average of shapes is too smooth.
    positions : ndarray
        ``(V, 3)``: where tables say that each vertex is. For a person's own mesh in a standard space, that is in MNI.
    """

    coordinates: np.ndarray
    faces: np.ndarray
    areas: np.ndarray
    positions: np.ndarray

    def __repr__(self) -> str:
        return f"<Mesh | {len(self.areas):,} vertices, {self.areas.sum() / 100:,.0f} cm²>"

    @classmethod
    def from_arrays(cls, coordinates: np.ndarray, faces: np.ndarray) -> Self:
        """Each vertex gets a third of the area of its triangles."""
        coordinates, faces = np.asarray(coordinates, np.float32), np.asarray(faces, np.int32)
        is_valid = coordinates.shape[1:] == faces.shape[1:] == (3,) and faces.size and np.isfinite(coordinates).all()
        if not (is_valid and 0 <= faces.min() <= faces.max() < len(coordinates)):
            raise InputError("A mesh needs finite coordinates, and triangles of its own vertices. Give a *.surf.gii.")
        sizes = np.linalg.norm(face_normals(coordinates, faces), axis=1) / 2
        areas = np.bincount(faces.ravel(), np.repeat(sizes / 3, 3), len(coordinates))
        return cls(coordinates, faces, areas.astype(np.float32), coordinates)

    @classmethod
    def from_source(cls, source: Any) -> Mesh:
        """From a ``.surf.gii`` file or image, a nilearn mesh, or a pair of coordinates and faces."""
        if isinstance(source, Mesh):
            return source
        if isinstance(source, str | PathLike):
            with reading(Path(source), "GIFTI"):
                return cls.from_source(nib.GiftiImage.from_filename(source))
        if isinstance(source, nib.GiftiImage):
            return cls.from_arrays(*source.agg_data(("pointset", "triangle")))
        if hasattr(source, "faces"):
            return cls.from_arrays(source.coordinates, source.faces)
        return cls.from_arrays(*source)

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each edge's lower and higher vertex, and its weight in the Laplacian, which is never negative.

        That is half the sum of the cotangents of the angles that face it (Pinkall and Polthier 1993, Exp. Math. 2:15).
        """
        corners = self.coordinates[self.faces].astype(float)
        twice_areas = np.maximum(np.linalg.norm(face_normals(self.coordinates, self.faces), axis=1), 1e-9)
        onward, backward = (np.roll(corners, shift, axis=1) - corners for shift in (-1, 1))
        cotangents = np.einsum("fck,fck->fc", onward, backward) / twice_areas[:, None]
        ends = np.sort([np.roll(self.faces, shift, axis=1).ravel() for shift in (-1, 1)], axis=0)
        summed = sparse.coo_array((cotangents.ravel() / 2, tuple(ends)), (len(self.areas),) * 2).tocsr().tocoo()
        is_edge = summed.row != summed.col
        return summed.row[is_edge], summed.col[is_edge], np.maximum(summed.data[is_edge], 0)

    def aligned_with(self, template: Mesh) -> Self:
        """The mesh with its positions moved near to a template's, which may have other vertices.

        The map is affine, and is found by iterated closest points (Besl and McKay 1992, IEEE PAMI 14:239).
        """
        own = np.column_stack([self.coordinates, np.ones(len(self.areas))])
        some, wanted = (points[:: 1 + len(points) // _ALIGNED_VERTICES] for points in (own, template.positions))
        (low, high), (start, stop) = (np.percentile(points[:, :3], [1, 99], axis=0) for points in (some, wanted))
        scale = (stop - start) / (high - low)
        affine = np.vstack([np.diag(scale), start - scale * low])
        tree = KDTree(template.positions)
        for _ in range(_ALIGNMENT_ROUNDS):
            # Pairs are found in both directions, or else the mesh would shrink.
            partners = KDTree(own @ affine).query(wanted)[1]
            targets = np.vstack([template.positions[tree.query(some @ affine)[1]], wanted])
            affine = np.linalg.lstsq(np.vstack([some, own[partners]]), targets)[0]
        return replace(self, positions=(own @ affine).astype(np.float32))


def face_normals(coordinates: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """``(F, 3)``, each as long as twice its triangle's area."""
    first, second, third = coordinates[faces.T].astype(float)
    return np.cross(second - first, third - first)


@cache
def fsaverage5_mesh(side: str) -> Mesh:
    """The midthickness of ``"L"`` or ``"R"`` that nilearn ships (Fischl et al. 1999, Hum Brain Mapp 8:272)."""
    from nilearn.datasets import load_fsaverage

    surfaces = load_fsaverage("fsaverage5")
    white, pial = (surfaces[kind].parts[SIDES[side]] for kind in ("white_matter", "pial"))
    return Mesh.from_arrays((white.coordinates + pial.coordinates) / 2, white.faces)
