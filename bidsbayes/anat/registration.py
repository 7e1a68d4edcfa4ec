"""Rigid, affine and nonlinear registration.

Each moves a set of points over a volume, to lower a cost of the values found there. A cost answers with a residual for
each point, and the mixture of channels whose increase would explain it. From those, ``align`` takes Gauss-Newton steps
in a matrix, and ``deform`` takes one in a field.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy.linalg import expm
from scipy.sparse import csr_array

from bidsbayes.anat.volume import Volume, transformed

Array = np.ndarray
# From sampled values (N, C) to the cost, the residuals (N,) and the mixtures (N, C).
Cost = Callable[[Array], tuple[float, Array, Array]]

_AFFINE = np.eye(16)[:12].reshape(12, 4, 4)
_RIGID = np.array([*_AFFINE[3::4], *(_AFFINE[4 * i + j] - _AFFINE[4 * j + i] for i, j in ((2, 1), (0, 2), (1, 0)))])
_HEAD_RADIUS_MM = 70.0
_BINS = 48
# Where a probability changes by less than this for each mm, it says little about where to move.
_FLAT_SLOPE = 0.04


@dataclass(frozen=True, eq=False)
class SquaredError:
    """The mean squared distance from ``(N, C)`` target values. A single channel may differ by a free gain."""

    target: Array

    def __call__(self, sampled: Array) -> tuple[float, Array, Array]:
        gain = 1.0
        if sampled.shape[1] == 1:
            gain = float(np.vdot(sampled, self.target) / max(np.vdot(sampled, sampled), 1e-30))
        difference = self.target - gain * sampled
        distance = np.sqrt(np.einsum("nc,nc->n", difference, difference)) + np.float32(1e-12)
        return float(np.mean(distance**2)), distance, difference * (gain / distance)[:, None]


class TissueInformation:
    """Minus the information, in nats, that tissue probabilities give about intensities of any contrast.

    Each tissue's histogram is learnt afresh at every pose (D'Agostino et al. 2004, MICCAI, 745).
    """

    def __init__(self, intensities: Array) -> None:
        top = np.percentile(intensities[intensities > 0], 98) if (intensities > 0).any() else 1
        self._bins = np.clip(np.ceil(intensities * (_BINS - 8) / top), 0, _BINS - 1).astype(np.intp)
        count = len(self._bins)
        self._members = csr_array((np.ones(count, np.float32), (self._bins, np.arange(count))), (_BINS, count))
        self._entropy = -np.log(np.bincount(self._bins)[self._bins] / count).mean()

    def __call__(self, sampled: Array) -> tuple[float, Array, Array]:
        posterior = sampled
        for _ in range(3):
            histograms = self._members @ posterior + np.float32(0.1)
            mixture = (histograms / histograms.sum(axis=0)).take(self._bins, axis=0)
            evidence = np.einsum("nc,nc->n", mixture, sampled)
            mixture /= evidence[:, None]
            posterior = mixture * sampled
        return float(-np.log(evidence).mean(dtype=float) - self._entropy), np.ones(len(sampled), np.float32), mixture


def align(
    volume: Volume,
    points: Array,
    cost: Cost,
    start: Array,
    *,
    rigid: bool,
    iterations: int = 30,
    tolerance: float = 0.02,
) -> tuple[Array, float]:
    """The matrix that takes the points to their best places on the volume, and its cost.

    It stops when a step moves the head's surface by less than ``tolerance`` mm.
    """
    generators = _RIGID if rigid else _AFFINE
    centre = from_matvec(np.eye(3), transformed(start, points).mean(axis=0))

    def visit(matrix: Array) -> tuple[float, Array, Array, Array, Array]:
        moved = transformed(matrix, points)
        return *cost(volume.at(moved)), moved, matrix

    best = visit(start)
    stride = 1.0
    for _ in range(iterations):
        value, residual, mixture, moved, matrix = best
        arms = np.column_stack([transformed(np.linalg.inv(centre), moved), np.ones(len(moved), np.float32)])
        jacobian = (volume.slopes(moved, mixture)[:, :, None] * arms[:, None]).reshape(-1, 12)
        basis = generators[:, :3].reshape(-1, 12)
        curvature = basis @ (jacobian.T @ jacobian) @ basis.T
        step = np.tensordot(np.linalg.lstsq(curvature, basis @ (residual @ jacobian), 1e-10)[0], generators, 1)
        reach = np.linalg.norm(step[:3, 3]) + _HEAD_RADIUS_MM * np.linalg.norm(step[:3, :3], 2)
        while best[0] == value and stride * reach > tolerance / 4:
            trial = visit(centre @ expm(min(stride, 30 / reach) * step) @ np.linalg.inv(centre) @ matrix)
            best, stride = (trial, stride) if trial[0] < value else (best, stride / 2)
        if stride * reach < tolerance:
            break
        # The information's curvature is overestimated far from its optimum, so longer strides are tried.
        stride = min(2 * stride, 1.0 if isinstance(cost, SquaredError) else 4.0)
    return best[4], best[0]


def deform(volume: Volume, displacement: Volume, cost: Cost, *, fluid: float, elastic: float) -> Volume:
    """One step of a field that takes its own voxels onto the volume (Thirion 1998, Med. Image Anal. 2:243).

    The step is smoothed by ``fluid`` mm, and the whole field by ``elastic`` mm.
    """
    moved = displacement.points + displacement.flat
    _, residual, mixture = cost(volume.at(moved))
    slopes = volume.slopes(moved, mixture)
    forces = np.column_stack([slopes * residual[:, None], np.einsum("ni,ni->n", slopes, slopes)])
    pooled = displacement.like(forces).smoothed(fluid).flat
    step = pooled[:, :3] * (1 / (pooled[:, 3:] + np.float32(_FLAT_SLOPE**2)))
    return displacement.like(displacement.flat + step).smoothed(elastic)
