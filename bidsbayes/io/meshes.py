"""Finding the meshes that dense data lie on: the person's own, or else a template's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np

from bidsbayes.geometry import SurfaceGrid
from bidsbayes.geometry.mesh import Mesh, fsaverage5_mesh
from bidsbayes.inputs.dense import Layout, hemisphere_files
from bidsbayes.inputs.errors import InputError, MissingInputError
from bidsbayes.inputs.images import reading
from bidsbayes.io.names import entities_of
from bidsbayes.io.templates import is_fetched, templateflow_home

MESH_ENDING = "_midthickness.surf.gii"
_FSAVERAGE5_VERTICES = 10_242
# People's mean area of cortex over that of their averaged mesh: 889 and 654 cm² on the left of fs_LR.
_AREA_OF_PEOPLE = 1.36


@dataclass(frozen=True)
class MeshFiles:
    """What was found for one hemisphere. With neither mesh, nilearn's fsaverage5 serves."""

    own: Path | None
    template: Path | None
    areas: Path | None
    cortex: Path | None

    @property
    def paths(self) -> list[Path]:
        """Those that exist."""
        return [path for path in (self.own, self.template, self.areas, self.cortex) if path]


def find_meshes(data: Path, layout: Layout, given: Path | None = None) -> dict[str, MeshFiles]:
    """Each hemisphere's files, for data with fMRIPrep's name and place.

    ``given`` is a mesh to use, with the other hemisphere's beside it, or else a TemplateFlow folder.
    """
    space = entities_of(data).get("space", "fsLR")
    family = "fsaverage" if space.startswith("fsaverage") else space
    named = hemisphere_files(given) if given and given.name.endswith(".surf.gii") else {}
    home = given if given and given.is_dir() else templateflow_home()
    found = {}
    for side, size in layout.mesh_sizes.items():
        wanted = {"hemi": side, "den": f"{round(size / 1000)}k"}
        of_template = _matching([home, home / f"tpl-{family}"], wanted | {"tpl": family, "space": None})
        files = found[side] = MeshFiles(
            named.get(side) or _own_mesh(data, space, wanted),
            *(
                min((path for path in of_template if path.name.endswith(ending)), key=_plainest, default=None)
                for ending in (MESH_ENDING, "vaavg_midthickness.shape.gii", "nomedialwall_dparc.label.gii")
            ),
        )
        if files.own or files.template or (family, size) == ("fsaverage", _FSAVERAGE5_VERTICES):
            continue
        if space == "fsnative":
            raise MissingInputError(
                f"{data} needs its subject's own mesh, anat/*_hemi-{side}{MESH_ENDING}. Fetch that from fMRIPrep."
            )
        raise MissingInputError(
            f"{data} needs a mesh: its subject's anat/*_hemi-{side}_space-{space}_den-{wanted['den']}{MESH_ENDING}, or "
            f"tpl-{family}_hemi-{side}_den-{wanted['den']}{MESH_ENDING} in {home}. Where there is a network, run "
            f"templateflow.api.get('{family}', density='{wanted['den']}') in Python, and give its folder with "
            "--template or TEMPLATEFLOW_HOME."
        )
    return found


def _plainest(path: Path) -> tuple[int, str]:
    return len(entities_of(path)), path.name


def _matching(folders: Iterable[Path], wanted: dict) -> list[Path]:
    paths = (path for folder in folders for path in sorted(folder.glob("[!.]*.gii")))
    named = (path for path in paths if all(entities_of(path).get(key) == value for key, value in wanted.items()))
    return [path for path in named if is_fetched(path)]


def _own_mesh(data: Path, space: str, wanted: dict[str, str]) -> Path | None:
    """That of the run's session or subject, or else that of the only session that has one."""
    subject = next((folder for folder in data.parents[:3] if folder.name.startswith("sub-")), None)
    if subject is None:
        return None
    query = {"hemi": wanted["hemi"]}
    spaces = (None, space) if space == "fsnative" else (space,)
    levels: Sequence[Iterable[Path]] = ([data.parents[1] / "anat"], [subject / "anat"], subject.glob("ses-*/anat"))
    for folders in levels:
        named = ((path, entities_of(path)) for path in _matching(folders, query) if path.name.endswith(MESH_ENDING))
        found = [
            path for path, own in named if own.get("space") in spaces and own.get("den", wanted["den"]) == wanted["den"]
        ]
        if len({path.parent for path in found}) == 1:
            return min(found, key=_plainest)
    return None


def check_meshes(data: Path, layout: Layout, given: Path | None = None) -> None:
    """Refuse data whose meshes are missing, damaged or of another size."""
    for side, files in find_meshes(data, layout, given).items():
        if path := files.own or files.template:
            _read_mesh(path, layout.mesh_sizes[side])


def surface_of(data: Path, layout: Layout, given: Path | None = None) -> SurfaceGrid:
    """The data's places on their meshes, without any medial wall that the template marks."""
    meshes = {}
    inside = np.ones(layout.size, bool)
    for side, files in find_meshes(data, layout, given).items():
        size = layout.mesh_sizes[side]
        template = _read_mesh(files.template, size) if files.template else None
        if files.own is None:
            mesh = template or fsaverage5_mesh(side)
            areas = _read_values(files.areas, size) if files.areas else mesh.areas * np.float32(_AREA_OF_PEOPLE)
            meshes[side] = replace(mesh, areas=areas)
        elif entities_of(data).get("space") == "fsnative":
            meshes[side] = _read_mesh(files.own, size)
        elif template or entities_of(data).get("space") == "fsaverage5":
            meshes[side] = replace(_read_mesh(files.own, size), positions=(template or fsaverage5_mesh(side)).positions)
        else:
            meshes[side] = _read_mesh(files.own, size).aligned_with(fsaverage5_mesh(side))
        if files.cortex and layout.form == "gifti":
            rows, vertices = layout.cortex(side)
            inside[rows] = _read_values(files.cortex, size)[vertices] > 0
    return SurfaceGrid.from_layout(layout, meshes).restricted(inside)


def _read_mesh(path: Path, size: int) -> Mesh:
    mesh = Mesh.from_source(path)
    _require_size(path, len(mesh.areas), size)
    return mesh


def _read_values(path: Path, size: int) -> np.ndarray:
    with reading(path, "GIFTI"):
        values = np.ravel(nib.GiftiImage.from_filename(path).darrays[0].data).astype(np.float32)
    _require_size(path, len(values), size)
    return values


def _require_size(path: Path, count: int, size: int) -> None:
    if count != size:
        raise InputError(
            f"{path} has {count:,} vertices, but the data are on a mesh of {size:,}. Replace it with the one of their "
            "space and density."
        )
