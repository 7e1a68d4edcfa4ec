"""Hamiltonian Monte Carlo (Neal 2011) and annealed importance sampling (Neal 2001), from a Gaussian first guess."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bidsbayes.compute.threads import thread_map
from bidsbayes.inference.chains import N_CHAINS, THINNINGS, Mixing, Sampler
from bidsbayes.inference.gaussian import Gaussian

Array = np.ndarray
# From a place (K,) to its log density, which is minus infinity where the model has no solution, and the gradient.
Density = Callable[[Array], tuple[float, Array]]

_ACCEPTANCE = 0.85
_MOST_STEPS = 48
_DIVERGENCE_NATS = 1000.0
_WARM_UP = (40, 80, 120)
_LAST_TUNING = 40
_PARTICLES = 64
_TEMPERATURES = 24


@dataclass(frozen=True, eq=False)
class Chains:
    """``(chains, draws, K)`` draws, and how many of the trajectories that made them diverged."""

    draws: Array
    mixing: Mixing
    divergences: int
    step_size: float

    def __repr__(self) -> str:
        n_chains, length, size = self.draws.shape
        return f"<Chains | {n_chains} of {length} draws, {size} variables, {self.divergences} divergences>"

    @property
    def moments(self) -> Gaussian:
        """The draws' mean and covariance."""
        return _moments(self.draws)


def _moments(draws: Array) -> Gaussian:
    pooled = draws.reshape(-1, draws.shape[-1])
    return Gaussian(pooled.mean(axis=0), np.cov(pooled.T))


class _Walker:
    """One chain. ``root`` is the Cholesky factor of the covariance that gives it its metric."""

    def __init__(self, density: Density, place: Array, rng: np.random.Generator, step_size: float) -> None:
        self.place = place
        self.rng = rng
        self.step_size = step_size
        self.divergences = 0
        self.value, self.gradient = density(place)

    def move(self, density: Density, root: Array, longest: float = np.pi) -> float:
        """One trajectory, whose random length keeps it from being periodic. Returns its chance of acceptance."""
        step = self.step_size * self.rng.uniform(0.6, 1.2)
        count = min(int(np.ceil(longest * self.rng.uniform(0.3, 1) / step)), _MOST_STEPS)
        place = self.place
        gradient = self.gradient
        momentum = self.rng.standard_normal(len(self.place))
        start = self.value - momentum @ momentum / 2
        for _ in range(count):
            momentum = momentum + step / 2 * gradient @ root
            place = place + step * root @ momentum
            value, gradient = density(place)
            momentum = momentum + step / 2 * gradient @ root
            gain = value - momentum @ momentum / 2 - start
            if not gain > -_DIVERGENCE_NATS:
                self.divergences += 1
                return 0.0
        chance = float(np.exp(min(gain, 0)))
        if self.rng.random() < chance:
            self.place = place
            self.value = value
            self.gradient = gradient
        return chance

    def run(self, density: Density, root: Array, count: int, thinning: int = 1, tuning: bool = False) -> Array:
        """``(count, K)`` draws. While ``tuning``, the step size is led to the wanted rate of acceptance."""
        draws = np.empty((count, len(self.place)))
        for index in range(count * thinning):
            chance = self.move(density, root)
            draws[index // thinning] = self.place
            if tuning:
                self.step_size = min(self.step_size * np.exp((chance - _ACCEPTANCE) * 2 / (index + 4) ** 0.6), 1.0)
        return draws


def sample_chains(density: Density, guess: Gaussian, sampler: Sampler) -> Chains:
    """Start from draws of the guess. Warm-up refines its covariance, which is the metric."""

    def started(rng: np.random.Generator) -> _Walker:
        offset = rng.multivariate_normal(0 * guess.mean, guess.covariance)
        walkers = (_Walker(density, guess.mean + share * offset, rng, 0.3) for share in (1, 0.3, 0.1, 0))
        return next(walker for walker in walkers if np.isfinite(walker.value))

    def run(covariance: Array, count: int, **options: Any) -> Array:
        job = partial(_Walker.run, density=density, root=np.linalg.cholesky(covariance), count=count, **options)
        return np.array(thread_map(job, walkers, sampler.n_threads))

    def refined(covariance: Array, draws: Array) -> Array:
        # A covariance needs several draws for each dimension, so the one before counts for that many.
        weight = draws[..., 0].size / (draws[..., 0].size + 4 * len(covariance))
        return weight * _moments(draws).covariance + (1 - weight) * covariance

    walkers = [*map(started, sampler.generators())]
    covariance = guess.covariance
    for count in _WARM_UP:
        covariance = refined(covariance, run(covariance, count, tuning=True)[:, count // 4 :])
    for thinning in THINNINGS:
        run(covariance, _LAST_TUNING, tuning=True)
        step_size = float(np.median([walker.step_size for walker in walkers]))
        for walker in walkers:
            walker.step_size = step_size
            walker.divergences = 0
        draws = run(covariance, sampler.length, thinning=thinning)
        if (mixing := Mixing.from_draws(draws)).mixed:
            break
        covariance = refined(covariance, draws)
    return Chains(draws, mixing, sum(walker.divergences for walker in walkers), step_size)


def annealed_evidence(density: Density, chains: Chains, sampler: Sampler) -> tuple[float, float]:
    """The log of the density's integral, and its Monte Carlo standard error.

    Particles travel to the density from a Gaussian with the chains' moments, which is far nearer to it than a prior is.
    """
    start = chains.moments
    root = np.linalg.cholesky(start.covariance)
    precision = start.precision
    constant = -np.log(np.diag(root)).sum() - len(root) * np.log(2 * np.pi) / 2
    # Where the Gaussian is a poor guess the first steps change the most, so they are the shortest.
    heats = np.linspace(0, 1, _TEMPERATURES + 1) ** 2

    def gaussian(place: Array) -> tuple[float, Array]:
        pull = precision @ (start.mean - place)
        return constant - pull @ (start.mean - place) / 2, pull

    def between(heat: float, place: Array) -> tuple[float, Array]:
        near, near_slope = gaussian(place)
        far, far_slope = density(place)
        return near + heat * (far - near), near_slope + heat * (far_slope - near_slope)

    def log_weight(rng: np.random.Generator) -> float:
        place = start.mean + root @ rng.standard_normal(len(root))
        total = 0.0
        for heat, rise in zip(heats[1:], np.diff(heats), strict=True):
            walker = _Walker(partial(between, heat), place, rng, chains.step_size)
            total += rise * (walker.value - gaussian(place)[0]) / heat
            if not np.isfinite(total):
                return -np.inf
            walker.move(partial(between, heat), root, np.pi / 2)
            place = walker.place
        return total

    weights = np.array(thread_map(log_weight, sampler.generators(N_CHAINS + _PARTICLES)[N_CHAINS:], sampler.n_threads))
    evidence = float(logsumexp(weights, b=1 / len(weights)))
    return evidence, float(np.exp(weights - evidence).std(ddof=1) / np.sqrt(len(weights)))
