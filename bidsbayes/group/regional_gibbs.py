"""The Gibbs sampler of the spatial hierarchical model of Bowman et al. (2008, NeuroImage 39:146).

A subject's value at voxel v of region g is ``mu_v + alpha_g + error``, with ``mu_v ~ N(centre_g, spread_g)``,
``alpha ~ N(0, covariance)`` over the G regions, and errors of variance ``noise_g / weight_v``. The voxels' effects, and
the subjects' mean ``alpha``, are integrated out wherever they would slow the chain.
"""

from dataclasses import dataclass, fields

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from bidsbayes.compute.threads import thread_map
from bidsbayes.inference.chains import THINNINGS, Mixing, Sampler

Array = np.ndarray

_WARM_UP = 150
# The noise's prior is inverse gamma with this shape. The covariance's is inverse Wishart with G degrees of freedom.
NOISE_SHAPE = 1.0


@dataclass(frozen=True, eq=False)
class RegionalData:
    """What the model needs of the subjects' maps. The V voxels are in order of region.

    Attributes
    ----------
    sizes : ndarray
        ``(G,)`` each region's voxels.
    estimate, weights : ndarray
        ``(V,)`` the contrast's estimate, and the relative precision of each voxel's errors.
    leverage : float
        The estimate's variance, as a multiple of one subject's.
    means : ndarray
        ``(m, G)`` the weighted regional means of m independent residual maps.
    squares : ndarray
        ``(G,)`` those maps' weighted sum of squares about their regional means.
    scales : ndarray
        ``(G,)`` the variance that the weak priors on noise, spread and covariance expect.
    """

    sizes: Array
    estimate: Array
    weights: Array
    leverage: float
    means: Array
    squares: Array
    scales: Array

    def __repr__(self) -> str:
        return f"<RegionalData | {len(self.sizes):,} regions, {len(self.estimate):,} voxels>"

    def sums(self, values: Array) -> Array:
        """Each region's sum of ``(V,)`` values."""
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes)

    def at_voxels(self, values: Array) -> Array:
        """``(..., G)`` values as ``(..., V)``."""
        return np.repeat(values, self.sizes, axis=-1)


@dataclass(frozen=True, eq=False)
class RegionalDraws:
    """Each is ``(chains, draws, G)``.

    Attributes
    ----------
    effect : ndarray
        The mean of ``mu`` over the region's voxels.
    level, offset : ndarray
        ``centre + offset``; and the subjects' ``alpha``, as it enters the estimate.
    spread, noise, variance : ndarray
        Of ``mu``, of the errors and of ``alpha``.
    next_correlation : ndarray
        Of ``alpha`` with the next region's.
    """

    effect: Array
    level: Array
    offset: Array
    spread: Array
    noise: Array
    variance: Array
    next_correlation: Array

    def __repr__(self) -> str:
        chains, draws, regions = self.effect.shape
        return f"<RegionalDraws | {chains} chains of {draws:,} draws, {regions:,} regions>"


@dataclass(frozen=True, eq=False)
class RegionalChains:
    """The draws, and ``(G, G)`` summaries of ``alpha``'s covariance, whose draws would be too many to keep."""

    draws: RegionalDraws
    covariance: Array
    correlation: Array
    correlation_sd: Array
    positive: Array
    mixing: Mixing

    def __repr__(self) -> str:
        state = "mixed" if self.mixing.mixed else "not mixed"
        return f"<RegionalChains | {len(self.covariance):,} regions, {state}>"


class _Chain:
    def __init__(self, data: RegionalData, rng: np.random.Generator) -> None:
        self.data = data
        self.rng = rng
        self.totals = data.sums(data.weights)
        scatter = rng.lognormal(0, 0.5, (3, len(data.sizes)))
        self.noise = data.scales * scatter[0]
        self.spread = data.scales * data.leverage * scatter[1]
        self.precision = np.diag(scatter[2] / data.scales)
        self.level = data.sums(data.weights * data.estimate) / self.totals
        # The random walk's step in log spread, which warm-up tunes.
        self.steps = 4 / np.sqrt(data.sizes)

    def advance(self, tuning: bool = False) -> tuple[list[Array], Array]:
        """One round. Returns the fields of ``RegionalDraws``, and the covariance."""
        data = self.data
        rng = self.rng
        count, n_regions = self.data.means.shape
        certainty = self.totals / self.noise
        factor = cho_factor(self.precision + np.diag(certainty), lower=True)
        alpha = cho_solve(factor, (data.means * certainty).T)
        alpha += solve_triangular(factor[0], rng.standard_normal(alpha.shape), lower=True, trans="T")
        root = self._draw_covariance(np.diag(data.scales) + alpha @ alpha.T, n_regions + count)
        offset = np.sqrt(data.leverage) * root @ rng.standard_normal(n_regions)

        errors = data.leverage * data.at_voxels(self.noise) / data.weights
        precisions = self._draw_spread(errors, tuning)
        total = data.sums(precisions)
        self.level = rng.normal(data.sums(precisions * data.estimate) / total, total**-0.5)
        doubt = errors * precisions
        voxels = data.estimate + doubt * (data.at_voxels(self.level) - data.estimate)
        voxels += np.sqrt(errors * (1 - doubt)) * rng.standard_normal(len(voxels))

        squares = data.squares + self.totals * np.square(data.means - alpha.T).sum(axis=0)
        squares += data.sums(data.weights * np.square(data.estimate - voxels)) / data.leverage
        self.noise = (NOISE_SHAPE * data.scales + squares / 2) / rng.gamma(NOISE_SHAPE + (count + 1) * data.sizes / 2)
        covariance = root @ root.T
        variance = np.diag(covariance)
        following = np.diag(np.roll(covariance, -1, axis=1)) / np.sqrt(variance * np.roll(variance, -1))
        effect = data.sums(voxels) / data.sizes - offset
        return [effect, self.level, offset, self.spread, self.noise, variance, following], covariance

    def _draw_covariance(self, scatter: Array, freedom: int) -> Array:
        """An inverse Wishart draw by Bartlett's decomposition. Keeps its inverse, and returns a square root."""
        size = len(scatter)
        outer = np.linalg.cholesky(scatter)
        inner = np.tril(self.rng.standard_normal((size, size)), -1)
        inner[np.diag_indices(size)] = np.sqrt(self.rng.chisquare(freedom - np.arange(size)))
        inverse_root = solve_triangular(outer, inner, lower=True, trans="T")
        self.precision = inverse_root @ inverse_root.T
        return solve_triangular(inner, outer.T, lower=True).T

    def _draw_spread(self, errors: Array, tuning: bool) -> Array:
        """A Metropolis step under a half-normal prior on the sd. Returns each estimate's precision about the level."""
        data = self.data
        squares = np.square(data.estimate - data.at_voxels(self.level))

        def log_density(spread: Array) -> Array:
            variances = errors + data.at_voxels(spread)
            return (np.log(spread) - spread / data.scales - data.sums(np.log(variances) + squares / variances)) / 2

        proposed = self.spread * self.rng.lognormal(0, self.steps)
        accepted = log_density(proposed) - log_density(self.spread) > -self.rng.exponential(size=len(proposed))
        self.spread = np.where(accepted, proposed, self.spread)
        if tuning:
            self.steps = np.minimum(self.steps * np.exp(0.2 * (accepted - 0.4)), 5)
        return 1 / (errors + data.at_voxels(self.spread))


def sample_regions(data: RegionalData, sampler: Sampler) -> RegionalChains:
    """Run the chains. The centres have flat priors."""
    chains = [_Chain(data, rng) for rng in sampler.generators()]
    size = len(data.sizes)

    def run(job: tuple[_Chain, int]) -> tuple[Array, Array]:
        chain, thinning = job
        for _ in range(_WARM_UP):
            chain.advance(tuning=True)
        draws = np.empty((len(fields(RegionalDraws)), sampler.length, size))
        sums = np.zeros((4, size, size))
        for index in range(sampler.length):
            for _ in range(thinning):
                draws[:, index], covariance = chain.advance()
            correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
            sums += covariance, correlation, correlation**2, covariance > 0
        return draws, sums / sampler.length

    for thinning in THINNINGS:
        parts, means = zip(*thread_map(run, [(chain, thinning) for chain in chains], sampler.n_threads), strict=True)
        draws = RegionalDraws(*np.stack(parts, axis=1))
        if (mixing := Mixing.from_draws(np.dstack([draws.effect, draws.spread, draws.noise, draws.variance]))).mixed:
            break
    covariance, correlation, squares, positive = np.mean(means, axis=0)
    return RegionalChains(
        draws, covariance, correlation, np.sqrt(np.maximum(squares - correlation**2, 0)), positive, mixing
    )
