"""The domain that an image lies on, whichever kind it is."""

from collections.abc import Sequence
from typing import Any

from bidsbayes.geometry.domain import Domain
from bidsbayes.geometry.grid import MaskedGrid, common_grid
from bidsbayes.geometry.surface import SurfaceGrid, mean_surface, require_same_layout
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.inputs.images import Image


def domain_of(image: Image, mask: Image | None = None, meshes: Any = None) -> Domain:
    """An image's places: those that are positive in a mask, or else all. Dense data need meshes, or hold them."""
    if not isinstance(image, DenseImage):
        if meshes is not None or isinstance(mask, DenseImage):
            raise UsageError("These data are a volume, so they take no meshes, and their mask must be a volume.")
        return MaskedGrid.from_image(image, mask)
    whole = SurfaceGrid.from_layout(image.layout, image.meshes if meshes is None else meshes)
    if mask is None:
        return whole
    if not (inside := whole.nearest(mask) > 0).any():
        raise InputError("The mask is empty. It needs positive values in the brain.")
    return whole.restricted(inside)


def common_domain(images: Sequence[Image], mask: Image | None = None, meshes: Any = None) -> Domain:
    """Where a group's images are pooled: a volume's mask or commonest grid, or the mean of their meshes."""
    first = images[0]
    if not isinstance(first, DenseImage):
        if any(isinstance(image, DenseImage) for image in images):
            raise InputError("Some maps are volumes and some are on a surface. Give them all in one space.")
        return common_grid(images) if mask is None and meshes is None else domain_of(mask or first, mask, meshes)
    if meshes is None:
        dense = [image for image in images if isinstance(image, DenseImage)]
        grids = (SurfaceGrid.from_layout(image.layout, image.meshes) for image in dense)
        whole = mean_surface((f"Map {number}", grid) for number, grid in enumerate(grids, start=1))
        return domain_of(DenseImage(whole.mask, whole.layout), mask, whole.meshes)
    return domain_of(first, mask, meshes)


def require_same_places(first: Image, second: Image, subject: str) -> None:
    """Refuse two images that differ in their grids or layouts. ``subject`` starts the message, and names both."""
    if isinstance(first, DenseImage) != isinstance(second, DenseImage):
        raise InputError(f"{subject} are a volume and a surface. Give them both in one space.")
    if isinstance(first, DenseImage):
        require_same_layout(first.layout, second.layout, subject)
    else:
        MaskedGrid.from_image(first).require_same(second.shape, second.affine, subject)
