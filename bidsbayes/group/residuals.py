"""What the residuals across subjects say of the noise: its size at each voxel, and its covariance over space."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, ndtri, polygamma, stdtrit

from bidsbayes.glm.null_maps import MOST_NULL_MAPS
from bidsbayes.group.subjects import BlockFit, SubjectModel

Array = np.ndarray

_FEWEST_VOXELS = 50
# The local variance is itself estimated, so it is worth at most this many voxels' data.
_MOST_VOXELS_WORTH = 10
_MAPS_FOR_SPECTRUM = 16


@dataclass(frozen=True, eq=False)
class GroupNoise:
    """The noise of a group's estimates.

    Attributes
    ----------
    scale : ndarray
        ``(N,)`` what the model's variances are multiplied by, their own uncertainty included.
    doubt : float
        The factor of ``scale`` that stands for that uncertainty, at the median voxel.
    freedom : int
        How many independent residual maps there are.
    null_maps : ndarray or None
        ``(S, N)`` of unit variance, or ``None`` for a mask that is too small to show their covariance.
    power : ndarray or None
        Their spectrum.
    """

    scale: Array
    doubt: float
    freedom: int
    null_maps: Array | None = None
    power: Array | None = None

    def __repr__(self) -> str:
        return f"<GroupNoise | {len(self.scale):,} voxels, {self.freedom} residual maps>"


def widening(degrees_of_freedom: Array) -> Array:
    """The factor on a normal's variance that gives it the 95% interval of a Student's t."""
    steps = np.geomspace(1, 1e5, 200)
    return np.interp(degrees_of_freedom, steps, (stdtrit(steps, 0.975) / ndtri(0.975)) ** 2)


def measure_noise(model: SubjectModel, rng: np.random.Generator) -> GroupNoise:
    """Null maps are independent mixtures of the residuals and, if those are few, draws from their spectrum."""
    graph = model.stack.grid.graph
    spanned = np.sqrt(model.subject_weights)[:, None] * model.design.matrix
    n_residuals = max(len(spanned) - int(np.linalg.matrix_rank(spanned)), 1)
    count = min(n_residuals, MOST_NULL_MAPS)
    mixing = rng.standard_normal((len(spanned), count))
    mixing = np.linalg.qr(mixing - spanned @ np.linalg.lstsq(spanned, mixing)[0])[0].T.astype(np.float32)

    def summarise(_: slice, fit: BlockFit) -> list[Array]:
        present = np.square(mixing) @ (fit.weights > 0)
        maps = mixing @ (np.sqrt(fit.weights) * fit.residuals) / np.sqrt(np.maximum(present, 0.05))
        return [fit.squares.sum(axis=0), fit.freedom.sum(axis=0), maps]

    squares, freedom, maps = model.over_blocks(summarise)
    freedom = np.maximum(freedom, 1)
    variance, prior_freedom = moderated(np.maximum(squares / freedom, 1e-12), freedom)
    doubts = widening(freedom + prior_freedom)
    scale = variance * doubts
    doubt = float(np.median(doubts))
    if graph.size < _FEWEST_VOXELS:
        return GroupNoise(scale, doubt, n_residuals)
    maps /= np.sqrt(variance, dtype=np.float32)
    maps /= np.sqrt(np.mean(np.square(maps))) + 1e-30
    spectra = graph.spectra()
    power = spectra.power(maps[:_MAPS_FOR_SPECTRUM], model.n_threads) + 1e-6
    simulated = spectra.draw(power, MOST_NULL_MAPS - count, rng, model.n_threads)
    return GroupNoise(scale, doubt, n_residuals, np.vstack([maps, simulated]), power)


def moderated(variances: Array, freedom: Array) -> tuple[Array, float]:
    """Shrink voxels' variances to their common value, by as much as they are alike (Smyth 2004, SAGMB 3:3).

    Returns them, and the degrees of freedom that the common value is worth.
    """
    if len(variances) < _FEWEST_VOXELS:
        return variances, 0.0
    counts, index = np.unique(np.rint(freedom), return_inverse=True)
    logs = np.log(variances) - (digamma(counts / 2) - np.log(counts / 2))[index]
    excess = logs.var() - polygamma(1, counts / 2)[index].mean()
    most = _MOST_VOXELS_WORTH * float(np.median(freedom))
    worth = (
        most if excess <= polygamma(1, most / 2) else 2 * brentq(lambda half: polygamma(1, half) - excess, 1e-3, most)
    )
    common = np.exp(logs.mean() + digamma(worth / 2) - np.log(worth / 2))
    return (worth * common + freedom * variances) / (worth + freedom), worth
