"""Bayesian model reduction: many priors from one fit (Friston et al. 2016, NeuroImage 128:413)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bidsbayes.inference.gaussian import Gaussian

Array = np.ndarray


def _root(covariance: Array) -> Array:
    """``(K, R)`` with ``root root' = covariance``. Its rank does not depend on the parameters' units."""
    sd = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(*[np.where(sd > 0, sd, 1)] * 2))
    return sd[:, None] * vectors[:, values > 1e-10] * np.sqrt(values[values > 1e-10])


def reduce_model(posterior: Gaussian, prior: Gaussian, reduced: Gaussian) -> tuple[float, Gaussian]:
    """The gain in log evidence in nats, and the posterior, under a reduced prior. Any variance may be zero.

    It is exact for linear models. The reduced prior must allow nothing that the full one rules out.
    """
    root = _root(prior.covariance)
    inverse = np.linalg.pinv(root / np.linalg.norm(root, axis=0), 0) / np.linalg.norm(root, axis=0)[:, None]
    precision = np.linalg.inv(inverse @ posterior.covariance @ inverse.T)
    mean = inverse @ (posterior.mean - prior.mean)
    curvature = precision - np.eye(len(mean))
    slope = precision @ mean
    full = (slope @ mean - np.linalg.slogdet(precision)[1]) / 2

    centre = inverse @ (reduced.mean - prior.mean)
    spread = inverse @ _root(reduced.covariance)
    pull = spread.T @ (slope - curvature @ centre)
    inner = np.eye(spread.shape[1]) + spread.T @ curvature @ spread
    solved = np.linalg.inv(inner)
    outer = root @ spread
    gain = centre @ (slope - curvature @ centre / 2) + (pull @ solved @ pull - np.linalg.slogdet(inner)[1]) / 2 - full
    return float(gain), Gaussian(reduced.mean + outer @ solved @ pull, outer @ solved @ outer.T)


def switched_off(prior: Gaussian, kept: Array) -> Gaussian:
    """The prior that fixes at zero all but the ``(K,)`` kept parameters."""
    return Gaussian(prior.mean * kept, prior.covariance * np.outer(kept, kept))


@dataclass(frozen=True, eq=False)
class Search:
    """The best model found: which parameters it keeps, its gain in nats, and its posterior.

    ``probability`` is that each parameter is present, from even odds. One that is kept is weighed against the best
    model found without it, in which others may stand in for it.
    """

    kept: Array
    gain: float
    posterior: Gaussian
    probability: Array

    def __repr__(self) -> str:
        return f"<Search | keeps {self.kept.sum()} of {len(self.kept)} parameters, gains {self.gain:.1f} nats>"


def greedy_search(posterior: Gaussian, prior: Gaussian, optional: Array | None = None) -> Search:
    """Switch off, or back on, whichever of the ``optional`` independent parameters gains most, until none does."""
    size = len(prior.mean)
    sd = prior.sd
    optional = np.ones(size, bool) if optional is None else optional
    kept = np.ones(size, bool)
    # Sweeping the covariance on a parameter conditions the others on its being zero, and can be undone.
    swept = np.column_stack([posterior.covariance / np.outer(sd, sd), posterior.mean / sd])

    def odds(swept: Array, kept: Array) -> Array:
        pivots = np.abs(np.diag(swept))
        return (np.where(kept, 1, -1) * np.log(pivots) + swept[:, -1] ** 2 / pivots - (prior.mean / sd) ** 2) / 2

    def climb(swept: Array, kept: Array, free: Array) -> float:
        total = 0.0
        while (gains := np.where(kept, -1, 1) * odds(swept, kept) * free).max() > 1e-9:
            total += gains.max()
            _switch(swept, kept, int(gains.argmax()))
        return total

    climb(swept, kept, optional)
    for_presence = odds(swept, kept)
    for index in np.flatnonzero(kept & optional):
        _switch(without := swept.copy(), others := kept.copy(), int(index))
        for_presence[index] -= climb(without, others, optional & (np.arange(size) != index))
    gain, reduced = reduce_model(posterior, prior, switched_off(prior, kept))
    return Search(kept, gain, reduced, np.where(optional, expit(for_presence), 1))


def _switch(swept: Array, kept: Array, index: int) -> None:
    row = swept[index].copy()
    pivot = swept[index, index]
    sign = 1 if kept[index] else -1
    swept -= np.outer(row[:-1], row / pivot)
    swept[index] = sign * row / pivot
    swept[:, index] = sign * row[:-1] / pivot
    swept[index, index] = -1 / pivot
    kept[index] = not kept[index]


def mixture(beliefs: Sequence[Gaussian], weights: Array) -> Gaussian:
    """The exact mean and covariance of a mixture."""
    means = np.array([belief.mean for belief in beliefs])
    offsets = means - weights @ means
    within = sum(weight * belief.covariance for weight, belief in zip(weights, beliefs, strict=True))
    return Gaussian(weights @ means, within + offsets.T * weights @ offsets)
