"""The small anatomical image that figures draw maps on."""

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.processing import resample_from_to
from scipy import ndimage

from bidsbayes.anat.template import bundled_map
from bidsbayes.geometry import Domain, MaskedGrid
from bidsbayes.geometry.labels import is_adult_mni

_COARSEST_MM = 2.01


def make_underlay(anatomy: Nifti1Image, domain: Domain) -> Nifti1Image:
    """An 8-bit image on a subdivision of the grid. It shows only the brain, so results hold no face."""
    mask = domain.mask_image()
    grid = MaskedGrid.from_image(mask, mask)
    factors = np.where(np.array(grid.mask.shape) > 1, np.ceil(voxel_sizes(grid.affine) / _COARSEST_MM), 1)
    factors = np.minimum(factors, 2).astype(int)
    fine = MaskedGrid(
        np.kron(ndimage.binary_fill_holes(grid.mask), np.ones(factors, bool)),
        grid.affine @ from_matvec(np.diag(1 / factors), (1 / factors - 1) / 2),
        grid.space_code,
    )
    resampled = resample_from_to(anatomy, (fine.mask.shape, fine.affine), order=1, mode="nearest")
    values = np.nan_to_num(np.asarray(resampled.dataobj)[fine.mask].astype(float))
    return fine.image(np.clip(255 * values / (np.percentile(values, 99.5) or 1), 0, 255), np.uint8)


def group_underlay(space: str, count: Nifti1Image, domain: Domain) -> Nifti1Image:
    """The bundled template in spaces that are like it, and otherwise the count of subjects."""
    return make_underlay(bundled_map("t1") if is_adult_mni(space) else count, domain)
