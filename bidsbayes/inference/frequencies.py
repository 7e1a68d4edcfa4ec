"""The exact posterior of model frequencies, which is a mixture of Dirichlets over the counts of subjects' models.

Where the counts are few enough they are summed over, subject by subject. Otherwise particles follow the same recursion.
"""

from functools import lru_cache
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import betainc, gammainc

from bidsbayes.compute.jit import kernel

Array = np.ndarray

_MOST_COUNTS = 50_000
_MOST_MODELS_SUMMED = 8
_STEPS = np.linspace(-4.5, 5.5, 41)


def exceedance(alpha: Array) -> Array:
    """The probability that each frequency is the largest, under Dirichlets ``(..., K)``, by quadrature."""
    if alpha.shape[-1] == 2:
        return betainc(alpha[..., ::-1], alpha, 0.5)
    # Frequencies are gamma variables over their sum. These points span the largest one, evenly in its quantiles' z.
    top = alpha.max(axis=-1, keepdims=True)
    points = top * np.maximum(1 - 1 / (9 * top) + _STEPS / (3 * np.sqrt(top)), 1e-3) ** 3
    logs = np.log(np.maximum(gammainc(alpha[..., None], points[..., None, :]), 1e-300))
    rises = np.diff(logs) + 1e-300
    found = np.sum(
        np.diff(np.exp(logs.sum(axis=-2)))[..., None, :] * rises / rises.sum(axis=-2, keepdims=True), axis=-1
    )
    return found / found.sum(axis=-1, keepdims=True)


def can_sum(n_subjects: int, n_models: int) -> bool:
    """Whether ``summed`` is quick."""
    return n_models <= _MOST_MODELS_SUMMED and comb(n_subjects + n_models - 1, n_subjects) <= _MOST_COUNTS


@lru_cache(8)
def lattice(n_subjects: int, n_models: int) -> tuple[Array, Array]:
    """Every count ``(S, K)`` of n subjects, by falling last count; and for each, the row with one fewer of a model."""
    choices = (combinations_with_replacement(range(n_models - 1), total) for total in range(n_subjects + 1))
    rows = [tuple(map(choice.count, range(n_models - 1))) for group in choices for choice in group]
    index = {row: place for place, row in enumerate(rows)}
    fewer = [[index.get((*row[:k], row[k] - 1, *row[k + 1 :]), 0) for k in range(n_models - 1)] for row in rows]
    counts = np.array(rows)
    return np.column_stack([counts, n_subjects - counts.sum(axis=1)]), np.array(fewer)


@kernel
def summed(likelihoods: Array, prior: Array, counts: Array, fewer: Array) -> tuple[Array, Array]:
    """Each count's posterior ``(S, V)`` and the log marginal likelihood ``(V,)``, from ``(n, K, V)`` likelihoods."""
    n, n_models, width = likelihoods.shape
    weights = np.zeros((len(counts), width))
    log_marginal = np.zeros(width)
    total = np.ones(width)
    weights[0] = 1
    last = n_models - 1
    reached = 0
    for subject in range(n):
        scaled = likelihoods[subject] / total / (prior.sum() + subject)
        total = np.zeros(width)
        while reached < len(counts) and n - counts[reached, last] <= subject + 1:
            reached += 1
        for row in range(reached - 1, -1, -1):
            target = weights[row]
            urn = prior[last] + max(subject - n + counts[row, last], 0)
            for v in range(width):
                target[v] *= urn * scaled[last, v]
            for k in range(last):
                if counts[row, k]:
                    source = weights[fewer[row, k]]
                    urn = prior[k] + counts[row, k] - 1
                    for v in range(width):
                        target[v] += urn * scaled[k, v] * source[v]
            for v in range(width):
                total[v] += target[v]
        log_marginal += np.log(total)
    return weights / total, log_marginal


@kernel
def sampled(likelihoods: Array, prior: Array, n_particles: int, rng: np.random.Generator) -> tuple[Array, float]:
    """Draws ``(J, K)`` of the frequencies, and the log marginal likelihood, from ``(n, K)`` likelihoods.

    Each particle is an urn. All ways to add the next subject to one are resampled systematically.
    """
    urns = np.ones((n_particles, 1)) * prior
    log_marginal = 0.0
    grown = np.empty_like(urns)
    for subject, likelihood in enumerate(likelihoods):
        total = np.sum(urns.sum(axis=0) * likelihood)
        log_marginal += np.log(total / n_particles / (prior.sum() + subject))
        spacing = total / n_particles
        filled = 0
        left = rng.random() * spacing
        for k in range(len(prior)):
            for j in range(n_particles):
                left -= urns[j, k] * likelihood[k]
                while left < 0 and filled < n_particles:
                    grown[filled] = urns[j]
                    grown[filled, k] += 1
                    left = left + spacing
                    filled = filled + 1
        grown[filled:] = grown[filled - 1]
        urns, grown = grown, urns
    for urn in urns:
        for k in range(len(urn)):
            urn[k] = rng.standard_gamma(urn[k])
        urn /= urn.sum()
    return urns, log_marginal
