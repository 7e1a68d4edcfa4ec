"""Single maps from files, and images to them."""

from pathlib import Path

import numpy as np
from isal import igzip
from nibabel import Nifti1Image

from bidsbayes.anat.realignment import head_mask
from bidsbayes.geometry import Domain, MaskedGrid, SurfaceGrid
from bidsbayes.inputs.dense import DenseImage, is_dense_file
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.images import Image, count_maps, load_image, open_image, read_header
from bidsbayes.io.dense_files import write_cifti
from bidsbayes.io.meshes import surface_of
from bidsbayes.io.names import dense_name


def read_volume(path: Path) -> Nifti1Image:
    """One volume, in memory, as scaled float32."""
    with open_image(path) as image:
        if np.prod(image.shape[3:]) != 1:
            raise InputError(f"this must be one volume, but its shape is {image.shape}.")
        values = np.asarray(image.dataobj, np.float32).reshape(image.shape[:3])
    return MaskedGrid.from_image(image).placed(values)


def read_map(path: Path, *, both_sides: bool = False) -> Image:
    """As ``read_volume``, for a volume or a dense map."""
    if not is_dense_file(path):
        return read_volume(path)
    image = load_image(path, "A map", dense=True, both_sides=both_sides)
    if count_maps(image) != 1:
        raise InputError(f"{path} must be one map, but holds {count_maps(image)}.")
    return image


def run_domain(bold: Path, mask: Path) -> Domain:
    """The places of a run: those of its mask or, on a surface, all on the meshes that ``find_meshes`` gives."""
    image = read_header(bold, dense=True)
    if isinstance(image, DenseImage):
        return surface_of(bold, image.layout, mask)
    mask_image = read_mask(mask)
    with error_context(bold):
        return MaskedGrid.from_image(image, mask_image)


def image_name(name: str, domain: Domain) -> str:
    """A file's name, with the extension that this domain's images have."""
    return dense_name(name) if isinstance(domain, SurfaceGrid) else name


def read_mask(path: Path) -> Nifti1Image:
    """A run's mask. Given the run itself, it is the voxels that have signal in the middle scan."""
    if np.prod(read_header(path).shape[3:]) == 1:
        return read_volume(path)
    with open_image(path) as image:
        scan = np.nan_to_num(np.asarray(image.dataobj[..., image.shape[3] // 2], np.float32))
    return MaskedGrid.from_image(image).placed(head_mask(scan).astype(np.float32))


def write_image(path: Path, image: Image) -> None:
    """Write a ``.nii.gz`` or CIFTI file, several times faster than nibabel does. It holds no time stamp."""
    if isinstance(image, DenseImage):
        write_cifti(path, image)
        return
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        image.to_stream(stream)


def write_volumes(path: Path, grid: Domain, maps: np.ndarray) -> None:
    """Write ``(M, N)`` maps as one 4D ``.nii.gz`` file, without ever holding more than one whole volume."""
    if isinstance(grid, SurfaceGrid):
        write_image(path, grid.image(maps.T))
        return
    first = grid.image(maps[0])
    header = first.header.copy()
    header.set_data_shape((*first.shape, len(maps)))
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        header.write_to(stream)
        for values in maps:
            stream.write(np.asarray(grid.image(values).dataobj).tobytes("F"))
