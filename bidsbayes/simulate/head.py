"""A simulated head, made by sharpening and deforming the template, and a moving BOLD run of it."""

from dataclasses import dataclass

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsbayes.anat.template import CSF, Template, brain_grid, bundled_map
from bidsbayes.anat.volume import Volume, grid_points, transformed

# GM, WM, CSF, bone, soft tissue and air.
CONTRASTS = {"T1w": (72, 100, 28, 10, 88, 0), "T2w": (62, 42, 100, 6, 50, 0), "bold": (80, 62, 100, 3, 8, 0)}


@dataclass(frozen=True, eq=False)
class Head:
    """The share of each of six classes in every voxel, and the point of the template that the voxel came from."""

    shares: Volume
    origins: Volume

    @property
    def labels(self) -> np.ndarray:
        """1 GM, 2 WM, 3 CSF and 0 for the rest."""
        likeliest = self.shares.values.argmax(axis=3)
        return np.where(likeliest > CSF, 0, likeliest + 1)

    def render(self, kind: str, rng: np.random.Generator, *, noise: float = 3.0, bias: float = 0.2) -> Nifti1Image:
        """One of the ``CONTRASTS``, with Rician noise in percent, and a field of about ``bias`` in the brain."""
        clean = self.shares.values @ np.array(CONTRASTS[kind], np.float32) * coil_field(self.shares, bias, rng)
        return Nifti1Image(with_rician_noise(clean, noise, rng), self.shares.affine)


def coil_field(volume: Volume, span: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth gain ``(X, Y, Z)``, whose log spans about ``span`` over 160 mm."""
    arms = (volume.points - volume.points.mean(axis=0, dtype=float).astype(np.float32)) / 80
    direction = Rotation.random(random_state=rng).as_matrix()[0].astype(np.float32)
    return np.exp(span * (0.4 * arms @ direction - 0.3 * np.einsum("ni,ni->n", arms, arms))).reshape(volume.shape)


def with_rician_noise(values: np.ndarray, sd: float, rng: np.random.Generator) -> np.ndarray:
    """The magnitude of values with complex noise."""
    real, imaginary = sd * rng.standard_normal((2, *values.shape), np.float32)
    return np.hypot(values + real, imaginary)


def simulate_head(rng: np.random.Generator, *, voxel_size: float = 1.5, deformation: float = 2.0) -> Head:
    """A head near the template's place, deformed by a smooth field with this sd in mm."""
    prior = Template.default().prior
    shape, affine = brain_grid(prior, voxel_size, margin=20)
    points = grid_points(shape, affine)
    field = prior.smoothed(0, 8)
    field = field.like(rng.standard_normal((*field.shape, 3))).smoothed(14)
    origins = points + deformation / field.values[4:-4, 4:-4, 4:-4].std() * field.at(points)
    shares = prior.at(origins)
    grey = Volume.from_image(bundled_map("gm"))
    matter = np.hstack([grey.at(origins), Volume.from_image(bundled_map("wm")).at(origins)]) / 255
    matter[origins[:, 2] < grey.affine[2, 3]] = 0
    shares[:, CSF:] *= np.clip(1 - matter.sum(axis=1, keepdims=True), 0.01, 1) / shares[:, CSF:].sum(
        axis=1, keepdims=True
    )
    shares[:, :CSF] = matter
    shares **= 6
    shares /= shares.sum(axis=1, keepdims=True)
    return Head(Volume(shares.reshape(*shape, -1), affine), Volume(origins.reshape(*shape, 3), affine))


def moving_run(image: Volume, motion: np.ndarray, voxel_size: float = 3.0) -> tuple[np.ndarray, np.ndarray]:
    """Scans ``(T, X, Y, Z)`` of a finer image that moves about their centre, with their affine.

    ``motion`` is ``(T, 6)``: translations in mm, then rotations in radians.
    """
    coarse = image.smoothed(0, voxel_size)
    fine = image.smoothed(0.4 * voxel_size).values[..., 0]
    centre = coarse.points.mean(axis=0, dtype=float)
    splines = ndimage.spline_filter(fine)
    scans = []
    for shift, turn in zip(motion[:, :3], Rotation.from_euler("xyz", motion[:, 3:]).as_matrix(), strict=True):
        moved = from_matvec(turn, centre + shift - turn @ centre)
        voxels = transformed(np.linalg.inv(moved @ image.affine), coarse.points).T
        scans.append(ndimage.map_coordinates(splines, voxels, prefilter=False, mode="nearest").reshape(coarse.shape))
    return np.array(scans, np.float32), coarse.affine
