"""A group's mask, and its tables of regions."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy import ndimage

from bidsbayes.analyses.cohort.selector import Cohort
from bidsbayes.anat.template import bundled_map
from bidsbayes.geometry import Domain
from bidsbayes.geometry.labels import is_adult_mni
from bidsbayes.geometry.selection import ChosenPlaces
from bidsbayes.group.region_values import subject_means
from bidsbayes.group.stack import Stack
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.model import NO_MASK
from bidsbayes.inputs.text import read_json
from bidsbayes.io.names import entities_of, sidecar_of
from bidsbayes.io.places import in_mask

logger = logging.getLogger(__name__)

# The MNI templates differ by a few mm, and so do the brains that are fitted to them.
TEMPLATE_MARGIN_MM = 6
TEMPLATE_BRAIN = f"the MNI template's brain with a margin of {TEMPLATE_MARGIN_MM} mm"


def default_mask(folders: Iterable[Path], entities: Mapping[str, str]) -> str | None:
    """For other programs' maps: the one brain mask at the top of their folder, or else ``TEMPLATE_BRAIN``."""
    found = [
        [path for path in sorted(folder.glob("*mask.nii*")) if _is_brain_mask(path, entities)] for folder in folders
    ]
    if len(found) == 1 and len(found[0]) == 1:
        mask = str(found[0][0])
    elif is_adult_mni(entities.get("space")):
        mask = TEMPLATE_BRAIN
    else:
        return None
    logger.info(f"Note: the maps are limited to {mask}. Choose another with --mask, or use '--mask {NO_MASK}'.")
    return mask


def _is_brain_mask(path: Path, entities: Mapping[str, str]) -> bool:
    own = entities_of(path)
    if (
        path.name.startswith(".")
        or "sub" in own
        or any(own.get(key, label) != label for key, label in entities.items())
    ):
        return False
    with suppress(InputError):
        return read_json(sidecar_of(path)).get("Type", "Brain" * ("brain" in path.name.casefold())) == "Brain"
    return "brain" in path.name.casefold() or path.name.startswith("mask.")


def masked_grid(grid: Domain, mask: str | None) -> Domain:
    """The voxels of a grid that a file of ``--mask``, or a default, keeps."""
    if mask in (None, NO_MASK):
        return grid
    return grid.restricted(grid.nearest(_template_brain()) > 0 if mask == TEMPLATE_BRAIN else in_mask(str(mask), grid))


def _template_brain() -> Nifti1Image:
    template = bundled_map("t1").slicer[::2, ::2, ::2]
    brain = ndimage.binary_fill_holes(np.asarray(template.dataobj) > 0)
    near = ndimage.distance_transform_edt(~brain, sampling=2) <= TEMPLATE_MARGIN_MM
    return Nifti1Image(near.astype(np.uint8), template.affine)


def subjects_in_regions(stack: Stack, cohort: Cohort, chosen: ChosenPlaces) -> pd.DataFrame:
    """A tidy table: one row for each region and subject, with the subject's site, group and covariates."""
    people = pd.DataFrame({"subject": [*map(str, cohort.people)], "site": cohort.sites or "all"})
    covariates = cohort.covariates.reset_index(drop=True)
    levels = covariates[[name for name in covariates if isinstance(covariates[name].iloc[0], str)]]
    people["group"] = levels.agg(", ".join, axis=1) if levels.size else "all"
    reserved = ["region", "source", "voxels", "value", *people]
    people = people.join(covariates.rename(columns=lambda name: f"{name}_covariate" if name in reserved else name))
    tables = [
        pd.DataFrame({"region": name, "source": source}, people.index).join([people, subject_means(stack, places)])
        for name, source, places in chosen.regions()
        if len(places)
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=reserved)
