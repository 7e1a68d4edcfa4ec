"""Transforms in ITK's formats, which ANTs and nitransforms read.

A file called ``from-A_to-B_mode-image`` takes an image from A to B, so it maps points of B to points of A. ITK's x and
y axes point the other way from NIfTI's.
"""

from pathlib import Path

import numpy as np

from bidsbayes.anat.volume import Volume
from bidsbayes.geometry import MaskedGrid
from bidsbayes.inputs.images import open_image
from bidsbayes.io.images import write_image

_TO_ITK = np.array([-1, -1, 1], np.float32)


def write_field(path: Path, targets: Volume) -> None:
    """Write a displacement field, given the point that each voxel of a grid maps to."""
    shifts = ((targets.flat - targets.points) * _TO_ITK).reshape(*targets.shape, 1, 3)
    image = MaskedGrid(np.ones(targets.shape, bool), targets.affine, 1).placed(shifts)
    image.header.set_intent("vector")
    write_image(path, image)


def read_field(path: Path) -> Volume:
    """The point that each voxel of a displacement field maps to."""
    with open_image(path) as image:
        shifts = Volume.from_image(image)
    return shifts.like(shifts.points + shifts.flat * _TO_ITK)


def write_matrix(path: Path, matrix: np.ndarray) -> None:
    """Write a 4 by 4 matrix between points in mm."""
    flip = np.diag([*_TO_ITK, 1])
    itk = flip @ matrix @ flip
    numbers = " ".join(f"{value:.9g}" for value in (*itk[:3, :3].ravel(), *itk[:3, 3]))
    lines = ["#Insight Transform File V1.0", "#Transform 0", "Transform: AffineTransform_double_3_3"]
    path.write_text("\n".join([*lines, f"Parameters: {numbers}", "FixedParameters: 0 0 0", ""]))
