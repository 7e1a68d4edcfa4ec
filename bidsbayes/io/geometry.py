"""Saved domains, and the domains of saved maps. docs/outputs.md describes the arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.geometry import Domain, MaskedGrid, SurfaceGrid, common_grid
from bidsbayes.geometry.mesh import Mesh
from bidsbayes.geometry.surface import mean_surface
from bidsbayes.inputs.dense import Layout, is_dense_file
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import read_header
from bidsbayes.io.arrays import open_arrays, save_arrays
from bidsbayes.io.meshes import surface_of
from bidsbayes.io.names import describes, entities_of

GEOMETRY = "geometry.npz"


def domain_arrays(domain: Domain) -> dict[str, Any]:
    """All that ``stored_domain`` needs."""
    if not isinstance(domain, SurfaceGrid):
        return {name: getattr(domain, name) for name in ("mask", "affine", "space_code")}
    arrays = {"mask": domain.mask, "cifti_header": np.frombuffer(domain.as_cifti().layout.xml, np.uint8)}
    for side, mesh in domain.meshes.items():
        arrays |= {f"{side}_{field.name}": getattr(mesh, field.name) for field in fields(mesh)}
    return arrays


def stored_domain(stored: Mapping[str, np.ndarray]) -> Domain:
    """The domain in an ``.npz`` file."""
    if "cifti_header" not in stored:
        return MaskedGrid(stored["mask"], stored["affine"], int(stored["space_code"]))
    layout = Layout.from_xml(stored["cifti_header"].tobytes())
    meshes = {side: Mesh(*(stored[f"{side}_{field.name}"] for field in fields(Mesh))) for side in layout.mesh_sizes}
    return SurfaceGrid(layout, meshes, stored["mask"])


def save_domain(path: Path, domain: Domain) -> None:
    """Write an ``.npz`` file."""
    save_arrays(path, domain_arrays(domain))


def load_domain(path: Path) -> Domain:
    """That of a saved geometry or likelihood."""
    with open_arrays(path, "a saved geometry") as stored:
        return stored_domain(stored)


def surface_beside(path: Path) -> SurfaceGrid:
    """The geometry that was saved with a dense map, or else the meshes that its name implies."""
    if path.suffix == ".npz":
        domain = load_domain(path)
    elif saved := [one for one in path.parent.glob(f"*{GEOMETRY}") if describes(entities_of(one), entities_of(path))]:
        domain = load_domain(max(saved, key=lambda one: len(one.name)))
    else:
        domain = surface_of(path, read_header(path, dense=True).layout)
    assert isinstance(domain, SurfaceGrid)
    return domain


def group_domain(paths: Sequence[Path]) -> Domain:
    """Where the maps or the saved likelihoods in these files are pooled: their commonest grid, or their mean mesh."""

    def is_dense(path: Path) -> bool:
        return isinstance(load_domain(path), SurfaceGrid) if path.suffix == ".npz" else is_dense_file(path)

    dense = [path for path in paths if is_dense(path)]
    if not dense:
        return common_grid(
            [load_domain(one).mask_image() if one.suffix == ".npz" else read_header(one) for one in paths]
        )
    if len(dense) < len(paths):
        raise InputError(f"{dense[0]} is on a surface, but other subjects' maps are volumes. Choose one, with --space.")
    return mean_surface((str(path), surface_beside(path)) for path in paths)
