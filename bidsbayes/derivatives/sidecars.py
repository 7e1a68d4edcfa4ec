"""What BIDS asks the sidecar of a derived image to say of its grid."""

from collections.abc import Mapping

import numpy as np
from nibabel.affines import voxel_sizes


def grid_keys(entities: Mapping[str, str], affine: np.ndarray | None, reference: str) -> dict[str, str]:
    """``SpatialReference``, the address of an image in the same space, and ``Resolution`` if it has a label."""
    keys = {"SpatialReference": reference if "space" in entities else "orig"}
    if "res" in entities and affine is not None:
        keys["Resolution"] = " x ".join(f"{size:.3g}" for size in voxel_sizes(affine)) + " mm"
    return keys
