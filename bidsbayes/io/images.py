"""Single volumes from NIfTI files, and images to them."""

from pathlib import Path

import numpy as np
from isal import igzip
from nibabel import Nifti1Image

from bidsbayes.anat.realignment import head_mask
from bidsbayes.geometry import Domain, MaskedGrid
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import open_image, read_header


def read_volume(path: Path) -> Nifti1Image:
    """One volume, in memory, as scaled float32."""
    with open_image(path) as image:
        if np.prod(image.shape[3:]) != 1:
            raise InputError(f"this must be one volume, but its shape is {image.shape}.")
        values = np.asarray(image.dataobj, np.float32).reshape(image.shape[:3])
    return MaskedGrid.from_image(image).placed(values)


def read_mask(path: Path) -> Nifti1Image:
    """A run's mask. Given the run itself, it is the voxels that have signal in the middle scan."""
    if np.prod(read_header(path).shape[3:]) == 1:
        return read_volume(path)
    with open_image(path) as image:
        scan = np.nan_to_num(np.asarray(image.dataobj[..., image.shape[3] // 2], np.float32))
    return MaskedGrid.from_image(image).placed(head_mask(scan).astype(np.float32))


def write_image(path: Path, image: Nifti1Image) -> None:
    """Write a ``.nii.gz`` file, several times faster than nibabel does. It holds no time stamp."""
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        image.to_stream(stream)


def write_volumes(path: Path, grid: Domain, maps: np.ndarray) -> None:
    """Write ``(M, N)`` maps as one 4D ``.nii.gz`` file, without ever holding more than one whole volume."""
    first = grid.image(maps[0])
    header = first.header.copy()
    header.set_data_shape((*first.shape, len(maps)))
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        header.write_to(stream)
        for values in maps:
            stream.write(np.asarray(grid.image(values).dataobj).tobytes("F"))
