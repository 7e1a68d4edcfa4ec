"""NIfTI files, read with errors that name the file."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel import Nifti1Image
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from bidsbayes.inputs.choices import MAX_GRID_VOXELS
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.text import require_file

# An image, or the path of a NIfTI file.
type ImageLike = Nifti1Image | str | PathLike[str]

_DAMAGE: tuple[Any, ...] = (ImageFileError, HeaderDataError, EOFError, OSError, ValueError, zlib.error, isal_zlib.error)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    require_file(path)
    with error_context(path):
        try:
            yield
        except InputError, PermissionError:
            raise
        except _DAMAGE as error:
            cause = str(error).splitlines()[0].replace(f" {path}", "") if str(error) else type(error).__name__
            raise InputError(f"this image is damaged, incomplete or not NIfTI ({cause}). Copy it again.") from None


def read_header(path: Path) -> Nifti1Image:
    """An image whose values have not been read. It must say where it lies in space."""
    with _reading(path):
        image = nib.load(path)
        if not isinstance(image, Nifti1Image) or image.ndim < 3:
            raise InputError("this is not a NIfTI volume.")
        if np.prod(image.shape[:3], dtype=float) > MAX_GRID_VOXELS:
            raise InputError(f"its shape, {image.shape}, is past the limit of {MAX_GRID_VOXELS:,} voxels.")
        placed = image.header["sform_code"] or image.header["qform_code"]
        if not placed or not np.isfinite(image.affine).all() or np.linalg.det(image.affine) == 0:
            raise InputError("its header has no valid sform or qform, so left and right are unknown. Set one.")
        return image


@contextmanager
def open_image(path: Path) -> Iterator[Nifti1Image]:
    """An image to read once, from start to end. A compressed file's checksum is verified on leaving."""
    kind = type(read_header(path))
    with _reading(path), (igzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
        yield kind.from_stream(stream)
        while stream.read(2**24):
            pass


def peek_image(source: ImageLike, subject: str) -> Nifti1Image:
    """An image as it was given, or a file's with its values unread. ``subject`` starts the message for other things."""
    if isinstance(source, str | PathLike):
        return read_header(Path(source))
    if not isinstance(source, SpatialImage):
        raise TypeError(f"{subject} must be a nibabel image or the path of a NIfTI file, not {type(source).__name__}.")
    return source


@contextmanager
def opened(source: ImageLike, subject: str) -> Iterator[Nifti1Image]:
    """An image as it was given, or a file's to read once. Errors that are raised inside then name the file."""
    if isinstance(source, str | PathLike):
        with open_image(Path(source)) as image:
            yield image
    else:
        yield peek_image(source, subject)


def load_image(source: ImageLike, subject: str) -> Nifti1Image:
    """An image as it was given, or a file's in memory."""
    with opened(source, subject) as image:
        return image if image is source else type(image)(np.asarray(image.dataobj), image.affine, image.header)
