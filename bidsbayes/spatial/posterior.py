"""The posterior of one map under a spatial prior."""

from dataclasses import dataclass, replace

import numpy as np

from bidsbayes.compute.threads import serial_blas
from bidsbayes.geometry import Graph
from bidsbayes.inference import probability_above
from bidsbayes.inference.chains import Sampler, some_draws
from bidsbayes.inputs.choices import PriorName
from bidsbayes.spatial.draws import check_draws, draw_errors
from bidsbayes.spatial.excursions import joint_by_bound, joint_by_draws
from bidsbayes.spatial.field import Field
from bidsbayes.spatial.gibbs import MapChains, sample_maps
from bidsbayes.spatial.likelihood import MapLikelihood
from bidsbayes.spatial.lumps import Lumps
from bidsbayes.spatial.model import MapModel, learn_model
from bidsbayes.spatial.solver import Solver
from bidsbayes.spatial.variance import likelihood_covariances, posterior_moments


@dataclass(frozen=True, eq=False)
class MapPosterior:
    """The joint posterior over N voxels: a Gaussian at the prior's learnt strength, or else the ``chains``' draws.

    Attributes
    ----------
    mean, variance : ndarray
        ``(N,)`` each voxel's marginal moments.
    neighbour_covariance : ndarray
        ``(K, N)`` the Gaussian's, of each voxel with each of the graph's ``following``.
    unpooled_sd : ndarray
        ``(N,)`` of an error that neighbours share wholly, and that no prior reduces.
    noise_kept : float
        The sd of the noise in the mean, as a share of the unshrunk estimate's, at the median voxel.
    variational : MapPosterior or None
        Beside chains, the Gaussian that they check.
    """

    mean: np.ndarray
    variance: np.ndarray
    neighbour_covariance: np.ndarray
    unpooled_sd: np.ndarray
    model: MapModel
    converged: bool
    noise_kept: float
    chains: MapChains | None = None
    variational: MapPosterior | None = None

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<{type(self).__name__} | {len(self.mean):,} voxels, {state}>"

    @property
    def field(self) -> Field | None:
        """The learnt prior, in the map's units; ``None`` for the flat prior."""
        prior = self.model.prior
        return prior.field.with_strength(prior.field.strength / self.model.unit**2) if prior else None

    @property
    def interval_variance(self) -> np.ndarray:
        """The variance ``(N,)`` that intervals are made from."""
        return self.variance

    def tails(self, threshold: float, added_variance: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """P(map > threshold) and P(map < -threshold), each ``(N,)``, after any further error of this variance."""
        return self._beyond(threshold, -threshold, added_variance)

    def negligible(self, threshold: float) -> np.ndarray:
        """P(-threshold < map < threshold), ``(N,)``."""
        return 1 - np.add(*self.tails(threshold))

    def joint_probability(self, threshold: float) -> np.ndarray:
        """For each voxel, the probability that it and every surer voxel exceed the threshold."""
        return self._all_exceed(threshold, np.argsort((threshold - self.mean) / np.sqrt(self.variance), kind="stable"))

    def _beyond(
        self, upper: np.ndarray | float, lower: np.ndarray | float, added_variance: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.chains and added_variance is None:
            return self.chains.beyond(upper, lower)
        mean = self.mean.astype(float)
        sd = np.sqrt(self.variance + (0 if added_variance is None else added_variance))
        return probability_above(mean - upper, sd, 0), probability_above(lower - mean, sd, 0)

    def _all_exceed(self, limit: np.ndarray | float, order: np.ndarray) -> np.ndarray:
        if self.chains:
            return joint_by_draws(self.chains.pooled, limit, order)
        return self._bound_all_exceed(limit, order)

    def _bound_all_exceed(self, limit: np.ndarray | float, order: np.ndarray, lumps: Lumps | None = None) -> np.ndarray:
        nulls = self.model.likelihood.null_maps
        return joint_by_bound(
            self.mean - limit,
            self.variance,
            self.neighbour_covariance,
            order,
            self.model.data.graph,
            np.inf if nulls is None or self.model.prior is None else len(nulls),
            lumps,
        )

    def draws(self, count: int, seed: int = 0, n_threads: int | None = None) -> np.ndarray:
        """``(count, N)`` whole maps."""
        if self.chains:
            return some_draws(self.chains.draws, count)
        check_draws(count, len(self.mean))
        with serial_blas():
            maps = draw_errors(self.model, count, seed, n_threads)
        maps += self.mean
        return _with_unpooled(maps, self.unpooled_sd, self.model.likelihood.own_seed(seed))


def _with_unpooled(maps: np.ndarray, sd: np.ndarray, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if sd.any():
        for values in maps.reshape(-1, len(sd)):
            values += rng.standard_normal() * sd
    return maps


def fit_map(
    likelihood: MapLikelihood,
    graph: Graph,
    *,
    prior: PriorName = "adaptive",
    tissues: np.ndarray | None = None,
    unpooled_variance: np.ndarray | float = 0.0,
    sampler: Sampler | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> MapPosterior:
    """Learn the prior's strength from the data, and return the posterior under it, or sample the two together.

    The ``"tissue"`` prior needs ``(C, N)`` tissue probabilities. The flat prior has nothing to sample. The result
    depends on the seed, but not on the number of threads.
    """
    rng = np.random.default_rng(seed)
    unpooled = np.full(graph.size, np.sqrt(unpooled_variance), np.float32)
    if sampler:
        check_draws(sampler.n_draws, graph.size)
    with serial_blas():
        model = learn_model(likelihood, graph, prior, tissues, rng, n_threads)
        if model.prior is None:
            mean = likelihood.estimate
            covariances = likelihood_covariances(likelihood, graph)
            converged = True
            noise_kept = 1.0
        else:
            solver = Solver(model.prior.field, model.data)
            mean, covariances, noise = posterior_moments(solver, model.likelihood, rng, n_threads)
            noise_kept = float(np.sqrt(np.median(noise * model.likelihood.precision))) / model.likelihood.null_sd
            mean = mean * model.unit
            covariances = covariances * model.unit**2
            converged = model.prior.converged and solver.converged
        if unpooled.any():
            covariances += unpooled * np.vstack([unpooled, unpooled.take(graph.following, mode="clip")])
        posterior = MapPosterior(mean, covariances[0], covariances[1:], unpooled, model, converged, noise_kept)
        if sampler is None or model.prior is None:
            return posterior
        chains = sample_maps(model, sampler, watched=np.argsort(-np.abs(mean) / np.sqrt(covariances[0])))
    _with_unpooled(chains.draws, unpooled, likelihood.own_seed(seed))
    mean, variance = chains.moments
    return replace(
        posterior, mean=mean, variance=variance, converged=chains.mixing.mixed, chains=chains, variational=posterior
    )
