"""Parametric empirical Bayes under ``conventions="spm"``, for checking published results."""

import numpy as np

from bidsbayes.dcm.spm.search import flow_step
from bidsbayes.inference import Gaussian
from bidsbayes.inference.hierarchy import Hierarchy, Likelihoods

Array = np.ndarray

# Subjects are expected to vary by this fraction of the prior variance. It also weighs the log precisions' prior.
_TIGHTNESS = 16.0


def spm_hierarchy(
    posteriors: list[Gaussian], prior: Gaussian, design: Array, *, one_variance: bool
) -> tuple[Hierarchy, Gaussian, float, bool]:
    """The model at its learnt variances, the effects' posterior, the gain in free energy, and whether it converged.

    The first column is taken to be the mean. Effects and log precisions are climbed together.
    """
    n, p = design.shape
    k = len(prior.mean)
    own = 1 / prior.sd**2
    precisions = np.array([posterior.precision for posterior in posteriors]) + np.diag(own) / _TIGHTNESS
    means = np.array([posterior.mean for posterior in posteriors])
    likelihoods = Likelihoods(np.einsum("nij,nj->ni", precisions, means) - own * prior.mean, precisions - np.diag(own))
    at_full = np.sum(np.einsum("ni,nij,nj->n", means, precisions, means) - np.linalg.slogdet(precisions)[1]) / 2
    at_full += n * np.sum(np.log(own) - own * prior.mean**2) / 2
    start = np.outer(np.arange(p) == 0, prior.mean)
    weight = np.outer(np.mean(design**2, axis=0), own)
    components = np.ones((1, k)) if one_variance else np.eye(k)
    size = p * k

    def hierarchy(logs: Array) -> tuple[Hierarchy, Array]:
        parts = _TIGHTNESS * own * components * np.exp(logs)[:, None]
        variances = 1 / (parts.sum(axis=0) + np.exp(-8) * _TIGHTNESS * own)
        return Hierarchy(likelihoods, design, start, 1 / weight, np.tile(variances, (n, 1))), parts

    def visit(point: Array) -> tuple[float, Array, Array]:
        effects = point[:size].reshape(p, k)
        logs = point[size:]
        model, parts = hierarchy(logs)
        seen, constants = model.blurred
        variances = model.variances[0]
        expected = design @ effects
        pulls = seen.slopes - np.einsum("nij,nj->ni", seen.curvatures, expected)
        shifts = variances * pulls
        kept = variances[:, None] * seen.curvatures
        covariances = (np.eye(k) - kept) * variances
        slopes = parts @ np.sum(variances - np.einsum("nii->ni", covariances) - shifts**2, axis=0) / 2
        cross = np.einsum("np,nij->pij", design, kept.mT * shifts[:, None]).reshape(size, k) @ parts.T
        inner = (n * np.diag(variances**2) - np.sum(covariances**2, axis=0)) / 2
        inner -= np.sum(covariances * shifts[:, None] * shifts[..., None], axis=0)
        curvature = np.block(
            [[model.information[1], -cross], [-cross.T, parts @ inner @ parts.T + np.diag(_TIGHTNESS - slopes)]]
        )
        energy = constants.sum() + np.sum(expected * (seen.slopes + pulls)) / 2 - at_full
        energy -= (np.sum(weight * effects**2) + _TIGHTNESS * logs @ logs) / 2
        energy += (np.log(weight).sum() + len(logs) * np.log(_TIGHTNESS) - np.linalg.slogdet(curvature)[1]) / 2
        return energy, np.append(design.T @ pulls - weight * (effects - start), slopes - _TIGHTNESS * logs), curvature

    point = np.append(start, np.zeros(len(components)))
    rate = -4.0
    gain = np.inf
    converged = False
    best = point
    energy, gradient, curvature = visit(point)
    for iteration in range(1, 65 if one_variance else 257):
        found = visit(point)
        if found[0] >= energy:
            gain = found[0] - energy
            best = point
            energy, gradient, curvature = found
            rate = min(rate + 1 / 4, 2)
        else:
            rate = max(rate - 1, -4)
        step = flow_step(curvature, gradient, rate)
        if np.abs(step).sum() >= 8:
            apart = curvature.copy()
            apart[:size, size:] = apart[size:, :size] = 0
            step = flow_step(apart, gradient, rate)
        point = best + np.append(step[:size], np.tanh(step[size:]))
        if converged := iteration > 4 and (rate <= -4 or gain < 1e-4):
            break
    return (
        hierarchy(point[size:])[0],
        Gaussian(point[:size], np.linalg.inv(curvature[:size, :size])),
        energy,
        bool(converged),
    )
