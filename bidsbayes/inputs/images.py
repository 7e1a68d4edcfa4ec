"""Images, read with errors that name the file. Only those who ask for ``dense`` data get CIFTI and GIFTI too."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel import Nifti1Image
from nibabel.cifti2 import Cifti2HeaderError
from nibabel.dataobj_images import DataobjImage
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.wrapstruct import WrapStructError

from bidsbayes.inputs.choices import MAX_GRID_VOXELS
from bidsbayes.inputs.dense import DenseImage, as_dense, is_dense_file, read_dense
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.text import require_file

# A volume, a ``DenseImage`` or a nilearn ``SurfaceImage``. They have no useful class in common.
type Image = Any
# An image, or the path of its file.
type ImageLike = Nifti1Image | DataobjImage | str | PathLike[str]

_DAMAGE: tuple[Any, ...] = (
    *(ImageFileError, HeaderDataError, WrapStructError, Cifti2HeaderError, ExpatError, ParseError),
    *(EOFError, OSError, ValueError, zlib.error, isal_zlib.error),
)
# The ends of the names of GIFTI files that are one half of a whole.
_IN_PAIRS = ("_bold.func.gii", "_statmap.func.gii")


@contextmanager
def reading(path: Path, kind: str = "NIfTI") -> Iterator[None]:
    """Report any damage that shows inside as that of this file."""
    require_file(path)
    with error_context(path):
        try:
            yield
        except InputError, PermissionError:
            raise
        except _DAMAGE as error:
            cause = str(error).splitlines()[0].replace(f" {path}", "") if str(error) else type(error).__name__
            raise InputError(f"this image is damaged, incomplete or not {kind} ({cause}). Copy it again.") from None


def read_header(path: Path, *, dense: bool = False, both_sides: bool = False) -> Image:
    """An image whose values have not been read. It must say where it lies in space.

    A GIFTI run or statistical map is joined by the other hemisphere's. Other GIFTI files are only with ``both_sides``.
    """
    if dense and is_dense_file(path):
        with reading(path, "CIFTI or GIFTI"):
            return read_dense(path, both_sides=both_sides or path.name.endswith(_IN_PAIRS))
    with reading(path):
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
def open_image(path: Path, *, dense: bool = False, both_sides: bool = False) -> Iterator[Image]:
    """An image to read once, from start to end. A compressed file's checksum is verified on leaving."""
    header = read_header(path, dense=dense, both_sides=both_sides)
    if isinstance(header, DenseImage):
        with reading(path, "CIFTI or GIFTI"):
            yield header
        return
    with reading(path), (igzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
        yield type(header).from_stream(stream)
        while stream.read(2**24):
            pass


def peek_image(source: ImageLike, subject: str, *, dense: bool = False) -> Image:
    """An image as it was given, or a file's with its values unread. ``subject`` starts the message for other things."""
    if isinstance(source, str | PathLike):
        return read_header(Path(source), dense=dense)
    if dense and (image := as_dense(source)) is not None:
        return image
    if not isinstance(source, SpatialImage):
        raise TypeError(f"{subject} must be a nibabel image or the path of a NIfTI file, not {type(source).__name__}.")
    return source


@contextmanager
def opened(source: ImageLike, subject: str, *, dense: bool = False, both_sides: bool = False) -> Iterator[Image]:
    """An image as it was given, or a file's to read once. Errors that are raised inside then name the file."""
    if isinstance(source, str | PathLike):
        with open_image(Path(source), dense=dense, both_sides=both_sides) as image:
            yield image
    else:
        yield peek_image(source, subject, dense=dense)


def load_image(source: ImageLike, subject: str, *, dense: bool = False, both_sides: bool = False) -> Image:
    """An image as it was given, or a file's in memory."""
    with opened(source, subject, dense=dense, both_sides=both_sides) as image:
        if isinstance(image, DenseImage):
            return DenseImage(np.array(np.asarray(image.dataobj)), image.layout, image.rows, image.meshes)
        return image if image is source else type(image)(np.asarray(image.dataobj), image.affine, image.header)


def map_shape(image: Image) -> tuple[int, ...]:
    """The shape of one of an image's maps."""
    return (1, image.shape[1]) if isinstance(image, DenseImage) else image.shape[:3]


def count_maps(image: Image) -> int:
    """How many maps or scans an image holds."""
    return int(image.shape[0] if isinstance(image, DenseImage) else np.prod(image.shape[3:]))


def image_like(image: Image, values: np.ndarray) -> Image:
    """Other values on the same grid or meshes."""
    return image.with_values(values) if isinstance(image, DenseImage) else Nifti1Image(values, image.affine)
