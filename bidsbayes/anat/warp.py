"""An invertible map between a subject and a template."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bidsbayes.anat.volume import Volume, transformed

_LEAST_VOLUME_RATIO = 0.15
_INVERSION_ROUNDS = 60
_INVERSION_MM = 0.01


@dataclass(frozen=True, eq=False)
class Warp:
    """A subject's point x, in mm, lies in the template at ``y + displacement(y)``, for ``y = matrix x``."""

    matrix: np.ndarray
    displacement: Volume

    def __repr__(self) -> str:
        return f"<Warp | affine, and displacements on {self.displacement.shape} voxels>"

    def to_template(self, points: np.ndarray) -> np.ndarray:
        """The template's points for ``(N, 3)`` of the subject's."""
        aligned = transformed(self.matrix, points)
        return aligned + self.displacement.at(aligned)

    def to_subject(self, points: np.ndarray) -> np.ndarray:
        """The subject's points for ``(N, 3)`` of the template's, by damped fixed-point iteration."""
        aligned = points - self.displacement.at(points)
        pending = np.arange(len(points))
        for _ in range(_INVERSION_ROUNDS):
            guess = aligned.take(pending, axis=0)
            miss = points.take(pending, axis=0) - guess - self.displacement.at(guess)
            aligned[pending] = guess + np.float32(0.8) * miss
            pending = pending[np.einsum("ni,ni->n", miss, miss) > _INVERSION_MM**2]
        return transformed(np.linalg.inv(self.matrix), aligned)

    @cached_property
    def volume_ratios(self) -> np.ndarray:
        """The Jacobian determinant of the nonlinear part at each voxel of its upright grid. Below zero it folds."""
        field = self.displacement
        moved = np.moveaxis((field.points + field.flat).reshape(field.values.shape), 3, 0).copy()
        x, y, z = (np.diff(moved, axis=axis) for axis in (1, 2, 3))
        x, y, z = x[:, :, :-1, :-1], y[:, :-1, :, :-1], z[:, :-1, :-1]
        volumes = sum(x[i] * (y[i - 2] * z[i - 1] - y[i - 1] * z[i - 2]) for i in range(3))
        return np.pad(volumes, (0, 1), "edge") / np.linalg.det(field.affine)

    def unfolded(self) -> Warp:
        """The warp, smoothed where it comes near to folding."""
        warp = self
        spacing = self.displacement.affine[0, 0]
        while (tight := warp.volume_ratios < _LEAST_VOLUME_RATIO).any():
            field = warp.displacement
            share = np.minimum(40 * field.like(tight).smoothed(1.2 * spacing).flat, 1)
            warp = Warp(self.matrix, field.like(field.flat + share * (field.smoothed(spacing).flat - field.flat)))
        return warp
