"""Writing CIFTI and GIFTI files."""

from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.cifti2.parse_cifti2 import Cifti2Extension
from nibabel.gifti import GiftiDataArray, GiftiMetaData

from bidsbayes.inputs.dense import SIDES, DenseImage


def write_cifti(path: Path, image: DenseImage) -> None:
    """Write a dense file in single precision, without building its header again for every map."""
    values = np.asarray(image.dataobj, np.float32)
    header = image.nifti_header.copy()
    xml = image.layout.xml if len(values) == 1 else image.header.to_xml()
    header.extensions.append(Cifti2Extension.from_bytes(xml))
    with path.open("wb") as file:
        nib.Nifti2Image(values.reshape(1, 1, 1, 1, *values.shape), None, header).to_stream(file)


def write_gifti(path: Path, image: DenseImage, side: str) -> None:
    """Write one hemisphere's ``.func.gii`` file, with an array for each map."""
    rows, vertices = image.layout.cortex(side)
    maps = np.zeros((image.shape[0], image.layout.mesh_sizes[side]), np.float32)
    maps[:, vertices] = np.asarray(image.dataobj)[:, rows]
    meta = GiftiMetaData(AnatomicalStructurePrimary=f"Cortex{SIDES[side].title()}")
    path.write_bytes(nib.GiftiImage(meta=meta, darrays=[*map(GiftiDataArray, maps)]).to_xml())
