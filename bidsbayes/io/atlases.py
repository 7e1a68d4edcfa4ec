"""A user's atlas: an image of labels, and perhaps a table of their names."""

import re
from dataclasses import dataclass
from pathlib import Path

from bidsbayes.geometry.labels import is_adult_mni, is_standard_surface
from bidsbayes.geometry.parcels import check_atlas
from bidsbayes.inputs.dense import is_dense_file
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.images import Image
from bidsbayes.inputs.regions import label_names
from bidsbayes.io.images import read_map
from bidsbayes.io.names import entities_of


@dataclass(frozen=True, eq=False)
class Atlas:
    """``names`` may lack any label."""

    file: Path
    image: Image
    names: dict[int, str]


def read_atlas(path: Path, space: str | None) -> Atlas:
    """Read an atlas for maps in a space. As in BIDS, a ``.tsv`` of the same name may hold ``index`` and ``name``."""
    image = read_map(path, both_sides=True)
    require_space(path, space, "atlas")
    with error_context(path):
        check_atlas(image)
    return Atlas(path, image, getattr(image, "label_names", None) or label_names(path))


def require_space(path: Path, space: str | None, kind: str) -> None:
    """Refuse a file whose name gives another space than the maps'. Plain ``MNI`` stands for any adult MNI template."""
    entities = entities_of(path)
    drawn = entities.get("space", entities.get("tpl", space))
    if is_standard_surface(space) and not is_dense_file(path):
        # A volume is read at the vertices' positions in MNI space.
        space = "MNI" if drawn != space else space
    elif is_dense_file(path) and drawn and space and re.sub(r"\d", "", drawn) == re.sub(r"\d", "", space):
        # Another density of the same template shows in the number of vertices.
        return
    if space and drawn != space and not ("MNI" in (space, drawn) and is_adult_mni(space) and is_adult_mni(drawn)):
        raise InputError(f"{path} is in {drawn}, but the subjects' maps are in {space}. Use that template's {kind}.")
