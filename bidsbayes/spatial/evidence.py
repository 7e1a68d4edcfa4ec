"""Evidence for effects at each voxel, from averages over its neighbourhood whose noise the null maps measure.

Every quantity here starts from *scores*: ``(K, N)`` maps that are independent standard normals at a voxel with no
effect. docs/comparison.md has the model.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from bidsbayes.geometry import Graph
from bidsbayes.inputs.choices import PriorName
from bidsbayes.inputs.errors import UsageError
from bidsbayes.spatial import tuning
from bidsbayes.spatial.shared_noise import ridge_weights, shows_patterns

Array = np.ndarray

_FOLDS = 8


@dataclass(frozen=True, eq=False)
class Evidence:
    """Log evidence in nats, less that of a model without these effects.

    Attributes
    ----------
    voxels : ndarray
        ``(N,)`` for each voxel's neighbourhood.
    total : float
        For the whole volume, without the patterns of noise that it shares; ``redundancy`` voxels count as one.
    replicates : ndarray
        The total again, without each of several parts of the null maps.
    """

    voxels: Array
    total: float
    replicates: Array
    redundancy: float

    def __repr__(self) -> str:
        return f"<Evidence | {self.total:.1f} nats, {len(self.voxels):,} voxels>"

    def __add__(self, other: Evidence) -> Evidence:
        return Evidence(
            self.voxels + other.voxels, self.total + other.total, self.replicates + other.replicates, self.redundancy
        )

    @property
    def error(self) -> float:
        """The Monte Carlo standard error of ``total``."""
        return jackknife_error(self.replicates)


def jackknife_error(replicates: Array) -> float:
    """The standard error of an estimate, from its values without each part of the draws."""
    return float(np.std(replicates) * np.sqrt(len(replicates) - 1))


class Neighbourhoods:
    """Averages over a Gaussian window, and their noise. The ``"global"`` prior takes each voxel alone."""

    def __init__(self, graph: Graph, null_maps: Array | None, prior: PriorName = "adaptive") -> None:
        if prior == "flat":
            raise UsageError("A flat prior has no evidence. Use a proper one, such as the default.")
        alone = prior == "global" or null_maps is None or len(null_maps) < 4
        self._window = None if alone else graph.window(tuning.EVIDENCE_WINDOW_MM / graph.step)
        self._wider = graph.window(tuning.EVIDENCE_NOISE_WINDOW)
        self._nulls = np.zeros((0, graph.size), np.float32) if null_maps is None else self._summed(null_maps)

    def _summed(self, maps: Array) -> Array:
        return maps if self._window is None else np.array([*map(self._window.total, maps)]).reshape(maps.shape)

    def _noise_sd(self, nulls: Array, cleaned: bool = False) -> Array | float:
        if self._window is None:
            return float(np.sqrt(np.mean(np.square(nulls)))) if cleaned else 1.0
        # The sum of weights falls at the mask's edge, and sharply, so it is taken out before variances are averaged.
        edge = self._window.total(np.ones(nulls.shape[1], np.float32))
        return np.sqrt(self._wider.mean(np.mean(np.square(nulls), axis=0) / edge) * edge)

    def standardised(self, scores: Array) -> Array:
        """Each score's weighted sum round each voxel, divided by its noise."""
        return self._summed(scores) / self._noise_sd(self._nulls)

    def any_effect(self, scores: Array) -> Array:
        """The log Bayes factor ``(N,)`` for all K effects against none: their Savage-Dickey ratio."""
        return log_bayes_factor(self.squares(scores), len(scores))

    def squares(self, scores: Array) -> Array:
        """The sum ``(N,)`` of the squared standardised scores."""
        return np.sum(np.square(self.standardised(scores), dtype=float), axis=0)

    @property
    def noise_kept(self) -> Array | float:
        """The sd of a local mean's noise, as a share of a voxel's own."""
        return self._noise_sd(self._nulls) / self._summed(np.ones((1, self._nulls.shape[1]), np.float32))[0]

    def evidence(self, scores: Array) -> Evidence:
        """Each effect is present at a share of the voxels, which is learnt, and is exactly zero at the others."""
        k = len(scores)
        folds = np.arange(len(self._nulls)) % _FOLDS
        sums = np.vstack([self._summed(scores), self._nulls])
        maps = sums / self._noise_sd(self._nulls)
        gram = (maps @ maps.T).astype(float)
        cleaned = shows_patterns(self._nulls)

        def by_extent(kept: Array) -> tuple[Array, float]:
            """Each effect's log evidence for each extent, and the redundancy, from some of the null maps."""
            rows = np.append(np.arange(k), k + np.flatnonzero(kept))
            weights = (
                ridge_weights(gram[np.ix_(rows, rows)], k, tuning.EVIDENCE_RIDGE)
                if cleaned
                else np.zeros((len(rows), len(rows)))
            )
            some = sums[rows] - weights.T.astype(np.float32) @ sums[rows]
            some /= self._noise_sd(some[k:], cleaned)
            redundancy = _redundancy(some[k:], weights[k:, k:])
            found = [_sparse(score, tuning.EXTENTS[:, None]).sum(axis=1) for score in some[:k]]
            return np.reshape(found, (k, len(tuning.EXTENTS))) / redundancy, redundancy

        whole, redundancy = by_extent(folds >= 0)
        parts = [by_extent(folds != fold)[0] for fold in np.unique(folds)] if len(folds) > 4 else [whole]
        total, *replicates = (
            float(np.sum(logsumexp(part, axis=1, b=1 / len(tuning.EXTENTS)))) for part in (whole, *parts)
        )
        voxels = np.zeros(sums.shape[1])
        # Taking the shared patterns out would leave ghosts of a strong effect elsewhere, so the map keeps them.
        for score, extent in zip(maps[:k], softmax(whole, axis=1) @ tuning.EXTENTS, strict=True):
            voxels += _sparse(score, extent)
        return Evidence(voxels, total, np.array(replicates), redundancy)


def _sparse(score: Array, extent: Array | float) -> Array:
    """The log Bayes factor for an effect that is present with this probability."""
    factor = log_bayes_factor(np.square(score, dtype=float), 1)
    # Past this, a voxel has an effect whatever the extent, and exponentials would overflow.
    capped = np.minimum(factor, 50)
    return np.log1p(extent * np.expm1(capped)) + (factor - capped)


def log_bayes_factor(squares: Array, count: int) -> Array:
    """The log Bayes factor for ``count`` effects, given the sum of their squared scores."""
    variances = tuning.SLAB_VARIANCES * min(1, tuning.EFFECTS_AT_FULL_SIZE / count)
    exponents = squares * (variances / (1 + variances))[:, None] / 2
    heights = (1 + variances) ** (-count / 2)
    return exponents[-1] + np.log(heights @ np.exp(exponents - exponents[-1]) / len(heights))


def _redundancy(nulls: Array, weights: Array) -> float:
    """The sum of a voxel's squared correlations with all others, by which a sum over voxels overstates the evidence.

    This is the magnitude adjustment of a composite likelihood (Pauli et al. 2011, Statistica Sinica 21:149).
    Null maps that were regressed on each other are too unlike, so each pair's ``weights`` on each other are undone.
    """
    if len(nulls) < 4:
        return 1.0
    gram = (nulls @ nulls.T).astype(float)
    both = weights * weights.T
    own = weights * np.diag(gram)[:, None]
    products = ((gram * (1 + both) + own + own.T) / (1 - both) ** 2)[np.triu_indices(len(nulls), 1)]
    return max(1.0, float(np.mean(np.square(products, dtype=float))) / nulls.shape[1])


def scores_of(estimates: Array, covariances: Array) -> Array:
    """``(K, N)`` scores from estimates ``(N, K)`` and covariances ``(N, K, K)``."""
    precisions = np.linalg.inv(covariances.astype(float))
    return scores_from_information(precisions, np.einsum("njk,nk->nj", precisions, estimates))


def scores_from_information(precisions: Array, information: Array) -> Array:
    """The same, from precisions and their products with the estimates.

    The regressors are scaled alike and made orthogonal symmetrically (Lowdin 1950), so their order and units are moot.
    """
    lengths = np.sqrt(np.einsum("nkk->nk", precisions))
    values, vectors = np.linalg.eigh(precisions / lengths[:, :, None] / lengths[:, None])
    rotated = np.einsum("nkj,nk->nj", vectors, information / lengths) / np.sqrt(values.clip(1e-12))
    return np.einsum("nkj,nj->kn", vectors, rotated).astype(np.float32)
