"""Dense data, which have a value at each vertex and subcortical voxel: CIFTI, GIFTI and nilearn's surface images."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import reshape_dataobj
from nibabel.cifti2 import BrainModelAxis, Cifti2Header, Cifti2Image, LabelAxis, ScalarAxis, SeriesAxis
from nibabel.cifti2.parse_cifti2 import Cifti2Extension
from nibabel.dataobj_images import DataobjImage

from bidsbayes.inputs.choices import MAX_VERTICES
from bidsbayes.inputs.errors import InputError

# BIDS's label for each hemisphere, and CIFTI's.
CORTEX = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}
SIDES = {"L": "left", "R": "right"}
SURFACE_SPACES = re.compile(r"fsLR|fsnative|fsaverage\d*|onavg")
_ENDINGS = re.compile(r"\.(gii|[dp](tseries|scalar|label|conn)\.nii)$", re.IGNORECASE)
_TOO_LARGE = f"its mesh is past the limit of {MAX_VERTICES:,} vertices. Resample it."
_GIFTI_MARK = "WrittenAsGifti"

# How data came, and so how their results go back.
type Form = Literal["cifti", "gifti", "nilearn"]


@dataclass(frozen=True, eq=False)
class Layout:
    """The L vertices and voxels that dense data have, in their order."""

    axis: BrainModelAxis
    form: Form = "cifti"

    def __post_init__(self) -> None:
        if len(self.mesh_sizes) < len(self.axis.nvertices):
            raise InputError("its only surfaces must be the left and right cortex. Separate the others from it.")
        if max(self.mesh_sizes.values(), default=0) > MAX_VERTICES:
            raise InputError(_TOO_LARGE)

    def __repr__(self) -> str:
        return f"<Layout | {self}>"

    def __str__(self) -> str:
        parts = [f"{count:,} {SIDES[side]} vertices" for side, count in self.mesh_sizes.items()]
        voxels = np.count_nonzero(self.axis.vertex < 0)
        return ", ".join([*parts, f"{voxels:,} voxels"] if voxels else parts)

    @classmethod
    def from_sizes(cls, sizes: Mapping[str, int], form: Form) -> Self:
        """Every vertex of the meshes of some hemispheres, ``"L"`` and ``"R"``."""
        if max(sizes.values()) > MAX_VERTICES:
            raise InputError(_TOO_LARGE)
        parts = [BrainModelAxis.from_surface(np.arange(count), count, CORTEX[side]) for side, count in sizes.items()]
        return cls(sum(parts[1:], parts[0]), form)

    @property
    def size(self) -> int:
        """L."""
        return len(self.axis)

    @cached_property
    def structures(self) -> dict[str, np.ndarray]:
        """The rows of each structure, by CIFTI's name."""
        names = self.axis.name
        starts = np.flatnonzero(np.append(True, names[1:] != names[:-1]))
        return {str(name): np.flatnonzero(names == name) for name in dict.fromkeys(names[starts])}

    @cached_property
    def mesh_sizes(self) -> dict[str, int]:
        """How many vertices each hemisphere's whole mesh has."""
        return {side: int(self.axis.nvertices[name]) for side, name in CORTEX.items() if name in self.axis.nvertices}

    def cortex(self, side: str) -> tuple[np.ndarray, np.ndarray]:
        """A hemisphere's rows, and their vertices."""
        rows = self.structures[CORTEX[side]]
        return rows, self.axis.vertex[rows]

    def is_same_as(self, other: Layout) -> bool:
        """Whether both have the same places, in the same order."""
        return self is other or (
            self.mesh_sizes == other.mesh_sizes
            and np.array_equal(self.axis.vertex, other.axis.vertex)
            and np.array_equal(self.axis.voxel, other.axis.voxel)
        )

    def rows_in(self, other: Layout) -> np.ndarray:
        """For each of these places, its row in another layout of the same meshes, or -1 if that lacks it."""
        if self.is_same_as(other):
            return np.arange(self.size)
        rows = np.full(self.size, -1)
        for side in self.mesh_sizes.keys() & other.mesh_sizes.keys():
            if self.mesh_sizes[side] != other.mesh_sizes[side]:
                raise InputError(
                    f"it is on a mesh of {other.mesh_sizes[side]:,} vertices, but the other data are on one of "
                    f"{self.mesh_sizes[side]:,}. Resample it to their density."
                )
            by_vertex = np.full(self.mesh_sizes[side], -1)
            by_vertex[other.cortex(side)[1]] = other.cortex(side)[0]
            own, vertices = self.cortex(side)
            rows[own] = by_vertex[vertices]
        own, others = (np.flatnonzero(one.axis.vertex < 0) for one in (self, other))
        if len(own) and len(others):
            if not np.allclose(self.axis.affine, other.axis.affine, atol=1e-3):
                raise InputError("its subcortical voxels are on another grid than the other data's. Resample it.")
            by_voxel = dict(zip(map(tuple, other.axis.voxel[others].tolist()), others, strict=True))
            rows[own] = [by_voxel.get(voxel, -1) for voxel in map(tuple, self.axis.voxel[own].tolist())]
        return rows

    def header(self, rows: int | SeriesAxis) -> Cifti2Header:
        """That of so many maps, or of a series."""
        first = ScalarAxis([f"{number + 1}" for number in range(rows)]) if isinstance(rows, int) else rows
        header = Cifti2Header.from_axes((first, self.axis))
        if self.form == "gifti":
            header.matrix.metadata = nib.cifti2.Cifti2MetaData({_GIFTI_MARK: "true"})
        return header

    @cached_property
    def xml(self) -> bytes:
        """The header of one map. Making it takes far longer than writing a map does."""
        return self.header(1).to_xml()

    @classmethod
    def from_xml(cls, xml: bytes) -> Layout:
        """That of a CIFTI header."""
        return _parsed(xml)[0]


class DenseImage(Cifti2Image):
    """A CIFTI image of ``(M, L)`` values, whose header is made only if it is asked for.

    Attributes
    ----------
    rows : Axis or None
        What a file says of its M rows, such as their times or labels.
    meshes : dict or None
        Each hemisphere's ``Mesh``, if they are known.
    """

    def __init__(self, values: Any, layout: Layout, rows: Any = None, meshes: Mapping[str, Any] | None = None) -> None:
        DataobjImage.__init__(self, values)
        self.layout = layout
        self.rows = rows
        self.meshes = meshes
        self._nifti_header = nib.Nifti2Header()
        self._nifti_header.set_data_dtype(np.float32)
        self._nifti_header.set_intent("ConnDenseSeries" if isinstance(rows, SeriesAxis) else "ConnDenseScalar")

    def __repr__(self) -> str:
        return f"<DenseImage | {self.shape[0]:,} maps of {self.layout}>"

    @cached_property
    def header(self) -> Cifti2Header:  # type: ignore[override]
        """The CIFTI header."""
        return self.layout.header(self.rows if isinstance(self.rows, SeriesAxis) else int(self.shape[0]))

    @property
    def label_names(self) -> dict[int, str]:
        """The names of an atlas's labels."""
        table = self.rows.label[0] if isinstance(self.rows, LabelAxis) else {}
        return {int(label): str(name) for label, (name, _) in table.items() if label}

    def with_values(self, values: np.ndarray) -> DenseImage:
        """Other maps of the same places."""
        return DenseImage(np.reshape(values, (-1, self.layout.size)), self.layout, meshes=self.meshes)


def is_dense_file(path: str | PathLike[str]) -> bool:
    """Whether a name is that of a CIFTI or GIFTI file."""
    return bool(_ENDINGS.search(str(path)))


def read_dense(path: Path, *, both_sides: bool) -> DenseImage:
    """A file whose values are not read yet. With ``both_sides``, a GIFTI file is joined by its other hemisphere's."""
    if path.suffix.lower() == ".gii":
        return _read_gifti(hemisphere_files(path) if both_sides else {hemisphere_of(path): path})
    image = nib.Nifti2Image.from_filename(path)
    headers = [part.content for part in image.header.extensions if isinstance(part, Cifti2Extension)]
    if not headers:
        raise ValueError("it has no CIFTI header")
    layout, rows = _parsed(headers[0])
    return DenseImage(reshape_dataobj(image.dataobj, (len(rows), layout.size)), layout, rows)


@lru_cache(maxsize=8)
def _parsed(xml: bytes) -> tuple[Layout, Any]:
    return _layout_of(Cifti2Extension.from_bytes(xml).get_object())


def _layout_of(header: Cifti2Header) -> tuple[Layout, Any]:
    places = header.get_axis(1)
    if not isinstance(places, BrainModelAxis):
        raise InputError(
            "these data are parcellated, and maps need a value at each vertex. Give the dense file, such as the "
            "*.dtseries.nii. A DCM can take parcels' series as a table, with bidsbayes-dcm."
        )
    layout = Layout(places, "gifti" if _GIFTI_MARK in (header.matrix.metadata or {}) else "cifti")
    return layout, header.get_axis(0)


def hemisphere_of(path: Path) -> str:
    """``"L"`` or ``"R"``, from a GIFTI file's name or else its metadata."""
    if named := re.search(r"hemi-([LR])|\.([LR])\.|^([lr])h\.", path.name):
        return named[named.lastindex or 0].upper()
    image = nib.GiftiImage.from_filename(path)
    for meta in (image.meta, *(array.meta for array in image.darrays[:1])):
        if meta.get("AnatomicalStructurePrimary") in ("CortexLeft", "CortexRight"):
            return meta["AnatomicalStructurePrimary"].removeprefix("Cortex")[0]
    raise InputError("it does not say which hemisphere it is of. Put hemi-L or hemi-R in its name.")


def hemisphere_files(path: Path) -> dict[str, Path]:
    """A GIFTI file and any that is named for the other hemisphere, the left first."""
    if not re.search("hemi-[LR]", path.name):
        return {hemisphere_of(path): path}
    named = {side: path.with_name(re.sub("hemi-[LR]", f"hemi-{side}", path.name)) for side in CORTEX}
    return {side: file for side, file in named.items() if file == path or file.exists(follow_symlinks=False)}


class _GiftiValues:
    """The ``(M, L)`` values of some hemispheres' files, which are read when they are asked for."""

    def __init__(self, files: Mapping[str, Path], shape: tuple[int, int]) -> None:
        self._files = files
        self.shape = shape
        self.ndim = 2

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        images = (nib.GiftiImage.from_filename(path) for path in self._files.values())
        return np.hstack([np.vstack([array.data.T for array in image.darrays]) for image in images], dtype=dtype)


def _gifti_shape(path: Path) -> tuple[int, int, bool]:
    """Its maps and vertices, and whether it holds labels. Only the start of the file is parsed."""
    count = 1
    with path.open("rb") as file:
        for _, element in ElementTree.iterparse(file, ["start"]):
            if element.tag == "GIFTI":
                count = int(element.attrib["NumberOfDataArrays"])
            elif element.tag == "DataArray":
                intent = element.attrib["Intent"]
                if intent == "NIFTI_INTENT_POINTSET":
                    raise InputError("this is a mesh, and holds no values. Give a *.func.gii or *.label.gii file.")
                return count * int(element.get("Dim1", 1)), int(element.attrib["Dim0"]), intent == "NIFTI_INTENT_LABEL"
    raise ValueError("it holds no array")


def _read_gifti(files: Mapping[str, Path]) -> DenseImage:
    counts, sizes, are_labels = zip(*map(_gifti_shape, files.values()), strict=True)
    if len(set(counts)) > 1:
        raise InputError(f"its hemispheres have {counts[0]} and {counts[1]} scans or maps. Copy both again.")
    layout = Layout.from_sizes(dict(zip(files, sizes, strict=True)), "gifti")
    if not (all(are_labels) and counts[0] == 1):
        return DenseImage(_GiftiValues(files, (counts[0], layout.size)), layout)
    # The two sides' files use the same numbers, so the right's continue after the left's.
    parts = []
    names: dict[int, tuple[str, tuple[int, ...]]] = {}
    last = 0
    for side, path in files.items():
        image = nib.GiftiImage.from_filename(path)
        labels = np.maximum(image.darrays[0].data.ravel(), 0)
        table = image.labeltable.get_labels_as_dict()
        parts.append(np.where(labels > 0, labels + last, 0))
        names |= {last + key: (f"{name}_{side}", (0, 0, 0, 1)) for key, name in table.items() if key > 0}
        last += max(labels.max(), *table, 0)
    return DenseImage(np.concatenate(parts)[None], layout, LabelAxis(["labels"], [names]))


def as_dense(image: object) -> DenseImage | None:
    """A CIFTI image or a nilearn surface image as ours, and ``None`` for anything else."""
    if isinstance(image, DenseImage):
        return image
    if isinstance(image, Cifti2Image):
        return DenseImage(image.dataobj, *_layout_of(image.header))
    # Nobody can hold one unless nilearn has been imported, which is slow.
    surface: Any = sys.modules.get("nilearn.surface")
    if not (surface and isinstance(image, surface.SurfaceImage)):
        return None
    parts = {side: image.data.parts[name] for side, name in SIDES.items() if name in image.data.parts}
    layout = Layout.from_sizes({side: len(values) for side, values in parts.items()}, "nilearn")
    values = np.concatenate(list(parts.values())).reshape(layout.size, -1).T
    return DenseImage(values, layout, meshes={side: image.mesh.parts[SIDES[side]] for side in parts})
