"""Anatomy that a report may hold as a volume, or show from the side.

A saved underlay is cut to the fit's mask, but a mask can be a whole head. So something else must say where the face is.
"""

from typing import Any

import numpy as np
from nibabel import Nifti1Image
from scipy.ndimage import binary_fill_holes

from bidsbayes.derivatives.folders import CohortFolder
from bidsbayes.derivatives.store import SavedResult
from bidsbayes.geometry import MaskedGrid
from bidsbayes.inputs.images import load_image
from bidsbayes.io.images import read_volume

_PLAIN_GREY = 110


def faceless_underlay(saved: SavedResult[Any], *, for_slices: bool = False) -> Nifti1Image:
    """The underlay: in MNI spaces behind the face, elsewhere within the tissue maps, and without those plain grey.

    A few slices cannot be rendered as a face, so ``for_slices`` keeps the anatomy in that last case.
    """
    underlay = read_volume(saved.file("underlay"))
    values = np.asarray(underlay.dataobj)
    if isinstance(saved, CohortFolder):
        # A group's is a template, or a count of subjects.
        return underlay
    mask = read_volume(saved.file("mask"))
    zoom = np.ones(np.array(values.shape) // mask.shape, bool)
    fitted = np.asarray(mask.dataobj) > 0
    if saved.entities.get("space", "").startswith(("MNI152", "IXI549")):
        y, z = np.tensordot(mask.affine[1:3, :3], np.indices(fitted.shape), 1) + mask.affine[1:3, 3, None, None, None]
        # The plane passes just below the frontal and temporal poles, and above the eyes.
        brain = (y < 76) & (z > 0.9 * y - 80)
    elif saved.file("tissues").is_file():
        brain = binary_fill_holes(load_image(saved.file("tissues"), "Tissues").get_fdata().sum(axis=3) > 0.5)
    elif for_slices:
        return underlay
    else:
        brain = np.zeros(fitted.shape, bool)
    shown = np.where(np.kron(brain, zoom), values, np.kron(fitted, zoom) * _PLAIN_GREY)
    return MaskedGrid.from_image(underlay).placed(shown.astype(np.uint8))
