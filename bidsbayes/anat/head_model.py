"""Fitting the generative model of a head: its pose, mixture, bias fields and warp, in turn.

The fit works on single voxels, picked by an upright grid in the space where the head is affinely aligned to the
template. They are not interpolated, which would blend tissues and hide the noise.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any

import numpy as np

from bidsbayes.anat.bias import BiasField
from bidsbayes.anat.coverage import Coverage, find_cut, is_cut, measure_coverage
from bidsbayes.anat.mixture import Mixture, bins_of
from bidsbayes.anat.pose import (
    FEWEST_SAMPLES,
    NO_BRAIN,
    AlignmentError,
    brain_centre,
    find_pose,
    head_centre,
    is_turned,
    levelled,
    tilted_starts,
)
from bidsbayes.anat.registration import SquaredError, deform
from bidsbayes.anat.template import CSF, GM, N_CLASSES, WM, Template, brain_grid
from bidsbayes.anat.volume import Volume, grid_points, transformed
from bidsbayes.anat.warp import Warp
from bidsbayes.compute.jit import kernel
from bidsbayes.compute.threads import thread_map
from bidsbayes.inputs.errors import InputError

Array = np.ndarray

# Spacing of the samples in mm, rounds, and the warp's fluid and elastic smoothing in mm.
_LEVELS = ((4.0, 14, 8.0, 3.0), (3.0, 16, 4.0, 1.4))
_MARGIN_MM = 16.0
# The templates are larger than most heads.
_USUAL_ZOOM = 1.06
_ZOOM_LIMITS = (0.75, 1.7)
_MOST_STRETCH = 1.35
LEAST_AGREEMENT = 0.85
_LARGEST_LESION = 0.2
_REMEDY = "Check that this is a T1w of a brain, and that its header has the right orientation and voxel sizes."


@dataclass(frozen=True, eq=False)
class HeadModel:
    """A fitted head.

    Attributes
    ----------
    log_gain : Volume
        What each channel is multiplied by to correct it and put WM near one, in the aligned space.
    agreement : float
        The correlation, in the brain, of the corrected T1w with what the warped prior predicts.
    converged : bool
        Whether the last rounds changed the log likelihood by under 0.005 nats for each sample.
    coverage : Coverage
        How much of the brain the T1w lacks.
    failures : tuple of str
        The checks that failed, and were overridden.
    """

    warp: Warp
    log_gain: Volume
    mixture: Mixture
    agreement: float
    converged: bool
    coverage: Coverage
    failures: tuple[str, ...]

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<HeadModel | agreement {self.agreement:.2f}, {state}>"


def fit_head(
    channels: Sequence[Volume], template: Template, n_threads: int | None, *, strict: bool = True
) -> HeadModel:
    """Fit images that are aligned with each other, of which the first is the T1w.

    If it is not ``strict``, a check that fails is listed in the result, and raises no error.
    """
    failures = []

    def fail(reason: str) -> None:
        if strict:
            raise AlignmentError(f"The alignment to the template failed: {reason}. {_REMEDY}")
        failures.append(f"The alignment to the template failed: {reason}.")

    even = levelled(channels[0])
    matrix, cut = _place(even, template.prior, n_threads)
    if is_turned(even, template.prior, matrix, cut, n_threads):
        fail("the head fits better back to front or upside down than as its header says")
    least, most = _zooms(matrix)
    if least < _ZOOM_LIMITS[0] / 2 or most > 2 * _ZOOM_LIMITS[1]:
        raise InputError(NO_BRAIN)
    if not _is_plausible(matrix):
        fail(f"it scales the head by {least:.2f} to {most:.2f}")

    shape, affine = brain_grid(template.prior, _LEVELS[0][0], _MARGIN_MM)
    displacement = Volume(np.zeros((*shape, 3)), affine)
    fields = [BiasField(*displacement.corners[[0, -1]]) for _ in channels]
    mixture = None
    energies = []
    for spacing, rounds, fluid, elastic in _LEVELS:
        shape, affine = brain_grid(template.prior, spacing, _MARGIN_MM)
        displacement = Volume(displacement.at(grid_points(shape, affine)).reshape(*shape, 3), affine)
        voxels, inside = channels[0].nearest(transformed(np.linalg.inv(matrix), displacement.points))
        inside &= ~is_cut(cut, voxels)
        raw = np.hstack([channel.at(voxels) for channel in channels])[inside]
        # Rounding must not turn a masked voxel into a faint one.
        raw[raw < 1e-4 * raw.mean(axis=0)] = 0
        brain = template.prior.like(template.prior.flat[:, :CSF])
        for _ in range(rounds):
            prior = template.prior.at(displacement.points + displacement.flat, n_threads)
            targets = prior[:, :CSF].copy()
            prior = prior[inside]
            if mixture is None:
                mixture = _start(raw, prior, fields)
            corrected = raw * np.exp(np.column_stack([field.on(shape, affine)[inside] for field in fields]))
            bins = bins_of(corrected)
            for _ in range(3):
                posterior, counts, energy = classify(mixture.table, bins, prior)
                for _ in range(4 if len(channels) == 1 else 1):
                    mixture = mixture.refitted(counts)
            energies.append(energy / len(bins))
            targets[inside] = posterior[:, :CSF]
            steps: list[Callable[[], Any]] = [
                # The warp waits until the mixture and the fields are roughly right.
                partial(deform, brain, displacement, SquaredError(targets), fluid=fluid, elastic=elastic)
                if len(energies) > 3
                else partial(Volume, displacement.values, affine),
                partial(_update_fields, fields, mixture, bins, posterior, inside.reshape(shape), affine),
            ]
            displacement = thread_map(call, steps, n_threads)[0]

    assert mixture is not None
    expected = brain.at(displacement.points + displacement.flat).sum(axis=1)
    coverage, lesion = measure_coverage(displacement, matrix, expected, targets.sum(axis=1), inside)
    # A lesion says nothing against the alignment, unless it takes so much of the brain that it is more likely none.
    healthy = ~lesion[inside] | (coverage.lesion_ml > _LARGEST_LESION * coverage.expected_ml)
    tissues = prior[:, : CSF + 1] * healthy[:, None]
    agreement = _agreement(displacement, inside, corrected[:, 0], tissues, mixture.means[: CSF + 1, 0])
    if not agreement > LEAST_AGREEMENT:
        fail(f"the image's correlation with the warped prior is only {agreement:.2f}")
    if not mixture.means[CSF, 0] < mixture.means[GM, 0] < mixture.means[WM, 0]:
        fail("white matter is not the brightest tissue, or CSF not the darkest")
    log_gain = displacement.like(np.column_stack([field.on(shape, affine) for field in fields]))
    converged = bool(np.ptp(energies[-3:]) < 0.005)
    return HeadModel(
        Warp(matrix, displacement).unfolded(), log_gain, mixture, agreement, converged, coverage, tuple(failures)
    )


def _place(image: Volume, prior: Volume, n_threads: int | None) -> tuple[Array, Volume | None]:
    """The affine matrix from a head to the template, and the part of the head that was cut away, if any."""
    centre = head_centre(image)
    starts = tilted_starts(centre, brain_centre(prior), _USUAL_ZOOM)
    search = partial(find_pose, image, prior, centre=centre, n_threads=n_threads)
    free = None
    with suppress(InputError):
        free = search(starts, rigid=False)[0]
        if _is_plausible(free) and find_cut(image, prior, free) is None:
            return free, None
    # A free template shrinks away from a cut and hides it, so it stays rigid until most of the cut is found.
    matrix = search(starts, rigid=True)[0]
    cut = find_cut(image, prior, matrix)
    if cut is None and free is not None:
        return free, find_cut(image, prior, free)
    for rigid in (True, False, False):
        matrix = search([matrix], rigid=rigid, cut=cut)[0]
        cut = find_cut(image, prior, matrix)
    return matrix, cut


def _zooms(matrix: Array) -> tuple[float, float]:
    """The least and the most that a matrix stretches in any direction."""
    zooms = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    return zooms[-1], zooms[0]


def _is_plausible(matrix: Array) -> bool:
    least, most = _zooms(matrix)
    return bool(least > _ZOOM_LIMITS[0] and most < min(_ZOOM_LIMITS[1], _MOST_STRETCH * least))


def _update_fields(
    fields: Sequence[BiasField], mixture: Mixture, bins: Array, posterior: Array, inside: Array, affine: Array
) -> None:
    for field, *tables in zip(fields, *mixture.gain_tables(), strict=True):
        slope, curvature = derivatives = np.zeros((2, *inside.shape), np.float32)
        for values, table in zip(derivatives, tables, strict=True):
            values[inside] = np.einsum("nk,nk->n", table.take(bins, axis=0), posterior)
        field.update(slope, curvature, affine)


def _agreement(grid: Volume, inside: Array, intensities: Array, prior: Array, means: Array) -> float:
    """Both sides are averaged within the brain over a few mm, so that noise does not lower their correlation."""
    within = prior.sum(axis=1) > 0.9
    sums = np.zeros((len(inside), 3), np.float32)
    sums[inside] = np.column_stack([intensities, prior @ means, np.ones(len(prior))]) * within[:, None]
    observed, predicted, weight = grid.like(sums).smoothed(3).flat[inside][within].T
    return float(np.corrcoef(observed / weight, predicted / weight)[0, 1])


def _start(raw: Array, prior: Array, fields: Sequence[BiasField]) -> Mixture:
    """Scale each channel by its brain, and guess the mixture."""
    brain = (prior[:, GM] + prior[:, WM] > 0.8) & (raw.min(axis=1) > 0)
    if brain.sum() < FEWEST_SAMPLES:
        raise InputError(NO_BRAIN)
    scales = np.percentile(raw[brain], 85, axis=0)
    for field, scale in zip(fields, scales, strict=True):
        field.weights[0, 0, 0] = -np.log(scale)
    return Mixture.guess(raw / scales, prior)


@kernel
def classify(table: Array, bins: Array, prior: Array) -> tuple[Array, Array, float]:
    """Each voxel's posterior ``(N, 6)``, each bin's expected counts, and the log likelihood."""
    posterior, counts = np.empty_like(prior), np.zeros(table.shape)
    energy, product = 0.0, 1.0
    for n in range(len(bins)):
        evidence = np.float32(1e-37)
        for k in range(N_CLASSES):
            evidence += table[bins[n], k] * prior[n, k]
        for k in range(N_CLASSES):
            posterior[n, k] = table[bins[n], k] * prior[n, k] / evidence
            counts[bins[n], k] += posterior[n, k]
        product *= float(evidence)
        if product < 1e-200:
            energy, product = energy + np.log(product), 1.0
    return posterior, counts, energy + np.log(product)
