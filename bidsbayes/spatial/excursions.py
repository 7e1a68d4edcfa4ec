"""Sets of voxels that all exceed a threshold, with a given probability (Bolin and Lindgren 2015, JRSS B 77:85).

Voxels join the set in the order of their own certainty. Each gets the probability that it and all before it exceed the
threshold, so the voxels above any level are the largest such set at that level.
"""

import numpy as np
from scipy.special import ndtr, ndtri, owens_t, stdtr

from bidsbayes.geometry import Graph
from bidsbayes.spatial.lumps import Lumps

Array = np.ndarray

# However alike its voxels are, a set is hopeless once their risks sum to this.
_HOPELESS = 20.0


def joint_by_draws(draws: Array, threshold: Array | float, order: Array) -> Array:
    """The probabilities ``(N,)``, from ``(S, N)`` draws and the voxels' order, surest first."""
    first_failures = [np.argmax(np.append((values <= threshold)[order], True)) for values in draws]
    joint = np.empty(len(order))
    joint[order] = 1 - np.cumsum(np.bincount(first_failures, minlength=len(order)))[: len(order)] / len(draws)
    return joint


def joint_by_bound(
    excess: Array,
    variance: Array,
    covariance: Array,
    order: Array,
    graph: Graph,
    freedom: float,
    lumps: Lumps | None = None,
) -> Array:
    """A lower bound on the probabilities ``(N,)`` for a Gaussian, which needs no draws.

    The bound is Hunter's (1976, J. Appl. Prob. 13:597): a voxel adds only the chance that it fails where its most alike
    surer neighbour does not.

    Parameters
    ----------
    excess, variance : ndarray
        ``(N,)`` the mean less the threshold, and the variance.
    covariance : ndarray
        ``(K, N)`` of each voxel with each of the graph's ``following``.
    order : ndarray
        ``(N,)`` the voxels, surest first.
    freedom : float
        How many null maps the variances rest on. Far tails feel that, so they are a Student's t.
    lumps : Lumps or None
        If given, a voxel can fail only if its lump is real.
    """
    sd = np.sqrt(variance, dtype=float)
    scores = excess / sd
    if lumps is None:
        order = order[: np.argmax(np.append(scores[order] <= 0, True))]
        lumps = Lumps(np.zeros(graph.size, int), np.ones(1))
    real = lumps.at_voxels
    if np.isfinite(freedom):
        scores[order] = -ndtri(np.maximum(stdtr(freedom, -scores[order]), 1e-300))
    risks = real[order] * ndtr(-scores[order])
    order = order[: np.searchsorted(np.cumsum(risks), _HOPELESS) + 1]
    rank = np.full(graph.size + 1, -1)
    overlap = np.zeros(len(order))
    rank[order] = np.arange(len(order))
    # Owen's formula needs positive scores. Leaving out an overlap only lowers the bound.
    rank[:-1][scores <= 0] = -1
    for following, products in zip(graph.following, covariance, strict=True):
        first = order[(rank[order] >= 0) & (rank[following[order]] >= 0)]
        second = following[first]
        correlation = np.clip(products[first] / sd[first] / sd[second], -0.99, 0.99)
        both_real = real[first] * np.where(lumps.labels[first] == lumps.labels[second], 1, real[second])
        both_fail = both_real * _both_fail(scores[first], scores[second], correlation)
        np.maximum.at(overlap, np.maximum(rank[first], rank[second]), both_fail)
    joint = np.zeros(graph.size)
    joint[order] = np.maximum(1 - np.cumsum(risks[: len(order)] - overlap), 0)
    return joint


def _both_fail(first: Array, second: Array, correlation: Array) -> Array:
    """The chance that two correlated standard normals both exceed these positive values (Owen 1956)."""
    slant = np.sqrt(1 - correlation**2)
    wedges = (owens_t(one, (other / one - correlation) / slant) for one, other in ((first, second), (second, first)))
    return np.clip((ndtr(-first) + ndtr(-second)) / 2 - sum(wedges), 0, ndtr(-np.maximum(first, second)))
