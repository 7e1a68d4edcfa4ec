"""Sets of voxels that all exceed a threshold, with a given probability (Bolin and Lindgren 2015, JRSS B 77:85).

Voxels join the set in the order of their own certainty. Each gets the probability that it and all before it exceed the
threshold, so the voxels above any level are the largest such set at that level.
"""

import numpy as np
from scipy.special import ndtr, ndtri, owens_t, stdtr

from bidsbayes.geometry import Graph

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
    excess: Array, variance: Array, covariance: Array, order: Array, graph: Graph, freedom: float
) -> Array:
    """A lower bound on the probabilities ``(N,)`` for a Gaussian, which needs no draws.

    The bound is Hunter's (1976, J. Appl. Prob. 13:597): a voxel adds only the chance that it fails where its most alike
    surer neighbour does not.

    Parameters
    ----------
    excess, variance : (N,) the mean less the threshold, and the variance
    covariance : (3, N) of each voxel with the next one along each axis
    order : (N,) the voxels, surest first
    freedom : how many null maps the variances rest on. Far tails feel that, so they are a Student's t.
    """
    sd = np.sqrt(variance, dtype=float)
    scores = excess / sd
    order = order[: np.argmax(np.append(scores[order] <= 0, True))]
    if np.isfinite(freedom):
        scores[order] = -ndtri(np.maximum(stdtr(freedom, -scores[order]), 1e-300))
    risks = ndtr(-scores[order])
    order = order[: np.searchsorted(np.cumsum(risks), _HOPELESS) + 1]
    rank, overlap = np.full(graph.size + 1, -1), np.zeros(len(order))
    rank[order] = np.arange(len(order))
    for following, products in zip(graph.following, covariance, strict=True):
        first = order[rank[following[order]] >= 0]
        second = following[first]
        correlation = np.clip(products[first] / sd[first] / sd[second], -0.99, 0.99)
        np.maximum.at(
            overlap, np.maximum(rank[first], rank[second]), _both_fail(scores[first], scores[second], correlation)
        )
    joint = np.zeros(graph.size)
    joint[order] = np.maximum(1 - np.cumsum(risks[: len(order)] - overlap), 0)
    return joint


def _both_fail(first: Array, second: Array, correlation: Array) -> Array:
    """The chance that two correlated standard normals both exceed these positive values (Owen 1956)."""
    slant = np.sqrt(1 - correlation**2)
    wedges = (owens_t(one, (other / one - correlation) / slant) for one, other in ((first, second), (second, first)))
    return np.clip((ndtr(-first) + ndtr(-second)) / 2 - sum(wedges), 0, ndtr(-np.maximum(first, second)))
