"""Tissue priors, in a named space."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from nibabel import Nifti1Image
from scipy import ndimage

from bidsbayes.anat.volume import Volume, box_grid, grid_points
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import ImageLike, load_image

DEFAULT_SPACE = "MNI152NLin2009aSym"
# The NIfTI code of a standard space.
TEMPLATE_CODE = 4
TISSUES = ("GM", "WM", "CSF")
N_CLASSES = 6
GM, WM, CSF, BONE, SOFT, AIR = range(N_CLASSES)
_SPACING = 2.0
_MARGIN_MM = 36
_FLOOR = 1e-3
_BLUR_SD = 1.7
# How what is neither GM nor WM is shared between CSF, bone, soft tissue and air, by mm outside the brain.
_SHELLS = {
    0: (1, 0, 0, 0),
    2: (0.9, 0.08, 0.02, 0),
    4: (0.55, 0.35, 0.1, 0),
    7: (0.08, 0.72, 0.2, 0),
    11: (0, 0.45, 0.53, 0.02),
    15: (0, 0.12, 0.75, 0.13),
    21: (0, 0.02, 0.25, 0.73),
    28: (0, 0, 0.02, 0.98),
}
_BELOW_SKULL = (0, 0.15, 0.6, 0.25)


def bundled_map(kind: Literal["t1", "gm", "wm"]) -> Nifti1Image:
    """A 1 mm map of ICBM152 2009a, in the whole numbers from 0 to 255 that nilearn ships it in."""
    # Importing nilearn takes seconds, which only those who need its template should pay.
    from nilearn import datasets

    loaders = {
        "t1": datasets.load_mni152_template,
        "gm": datasets.load_mni152_gm_template,
        "wm": datasets.load_mni152_wm_template,
    }
    image = loaders[kind]()
    return Nifti1Image(np.rint(255 * np.asarray(image.dataobj)).astype(np.uint8), image.affine)


@dataclass(frozen=True, eq=False)
class Template:
    """A space's name, and its probabilities of GM, WM, CSF, bone, soft tissue and air on an upright 2 mm grid."""

    name: str
    prior: Volume

    def __repr__(self) -> str:
        return f"<Template | {self.name}>"

    @classmethod
    def default(cls) -> Template:
        """From the ICBM152 2009a maps that nilearn ships (Fonov et al. 2011, NeuroImage 54:313)."""
        return cls.from_maps(DEFAULT_SPACE, bundled_map("gm"), bundled_map("wm"))

    @classmethod
    def from_maps(cls, name: str, *maps: ImageLike) -> Template:
        """From maps of GM and WM, as 3D images or the volumes of a 4D one.

        If there are six maps, they are used as they are. Otherwise the other classes are made from the distance to the
        brain.
        """
        volumes = [Volume.from_image(load_image(image, "A tissue's map")).smoothed(0.6, _SPACING) for image in maps]
        brain = volumes[0].points[volumes[0].flat[:, 0] > 0.3 * volumes[0].flat[:, 0].max()]
        if (
            sum(volume.flat.shape[1] for volume in volumes) < 2
            or not len(brain)
            or not 30 < np.ptp(brain, axis=0).max() < 300
        ):
            raise InputError(
                "Tissue priors need maps of grey and of white matter, in that order, of a whole brain in mm."
            )
        shape, affine = box_grid(brain.min(axis=0) - _MARGIN_MM, brain.max(axis=0) + _MARGIN_MM, _SPACING)
        points = grid_points(shape, affine)
        given = np.hstack([volume.at(points) for volume in volumes]).clip(0)
        given /= given[:, :2].max()
        inside = volumes[0].nearest(points)[1]
        given[~inside, : len(TISSUES)] = 0
        prior = given if given.shape[1] == N_CLASSES else _six_classes(Volume(given[:, :2].reshape(*shape, 2), affine))
        prior += np.float32(_FLOOR) * (np.arange(N_CLASSES) > CSF) + np.float32(_FLOOR / 100)
        return cls(
            name, Volume((prior / (prior @ np.ones(N_CLASSES, np.float32))[:, None]).reshape(*shape, -1), affine)
        )


def brain_grid(prior: Volume, spacing: float, margin: float = 8.0) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape and affine of a grid that holds the brain, given a volume on a template's own grid."""
    return box_grid(prior.corners[0] + _MARGIN_MM - margin, prior.corners[-1] - _MARGIN_MM + margin, spacing)


def _six_classes(brain: Volume) -> np.ndarray:
    matter = brain.values.sum(axis=3)
    # Closing takes in the ventricles and the fissures.
    outside = ndimage.distance_transform_edt(matter < 0.4, _SPACING) > 6
    mask = ndimage.binary_fill_holes(ndimage.distance_transform_edt(~outside, _SPACING) > 6)
    distance = ndimage.distance_transform_edt(~mask, _SPACING).astype(np.float32)
    steps = np.rint(4 * distance).astype(np.intp).ravel()
    table = np.column_stack(
        [
            np.interp(np.arange(steps.max() + 1) / 4, list(_SHELLS), shares)
            for shares in zip(*_SHELLS.values(), strict=True)
        ]
    )
    shares = table.astype(np.float32).take(steps, axis=0)
    # The neck and the face lie where the brain is overhead.
    overhead = np.clip(-2 * np.gradient(distance, _SPACING, axis=2) - 0.6, 0, 1) * np.clip((distance - 8) / 7, 0, 1)
    shares += overhead.reshape(-1, 1) * (np.array(_BELOW_SKULL, np.float32) - shares)
    tissue = brain.smoothed(_BLUR_SD).flat
    rest = np.clip(1 - tissue[:, :1] - tissue[:, 1:], 0.01, 1)
    return np.hstack([tissue, rest * brain.like(shares).smoothed(_BLUR_SD).flat])
