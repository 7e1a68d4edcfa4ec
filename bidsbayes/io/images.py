"""Single volumes from NIfTI files, and images to them."""

from pathlib import Path

import numpy as np
from isal import igzip
from nibabel import Nifti1Image

from bidsbayes.geometry import MaskedGrid
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import open_image


def read_volume(path: Path) -> Nifti1Image:
    """One volume, in memory, as scaled float32."""
    with open_image(path) as image:
        if np.prod(image.shape[3:]) != 1:
            raise InputError(f"this must be one volume, but its shape is {image.shape}.")
        values = np.asarray(image.dataobj, np.float32).reshape(image.shape[:3])
    return MaskedGrid.of(image).placed(values)


def write_image(path: Path, image: Nifti1Image) -> None:
    """Write a ``.nii.gz`` file, several times faster than nibabel does. It holds no time stamp."""
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        image.to_stream(stream)
