"""Variational Laplace: a Gaussian posterior and a free energy for a nonlinear model.

The model is linearised about its posterior mode (Friston et al. 2007, NeuroImage 34:220). What the data are, and
how their noise is learnt, is left to a ``Noise``; how far to step is left to a ``Search``.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from bidsbayes.inference.chains import Mixing
from bidsbayes.inference.gaussian import Gaussian
from bidsbayes.inputs.errors import InputError

# From parameters (K,) to the prediction (...) and its derivatives (K, ...).
Linearise = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Assessment:
    """What the data say of a prediction, once the noise has been learnt from its residuals.

    Attributes
    ----------
    log_likelihood : float
        In nats.
    gradient, curvature : ndarray
        Its slope ``(K,)`` and Fisher information ``(K, K)`` in the parameters.
    noise : Any
        The noise's parameters.
    noise_complexity : float
        The price in nats of having learnt them.
    """

    log_likelihood: float
    gradient: np.ndarray
    curvature: np.ndarray
    noise: Any
    noise_complexity: float


class Noise(Protocol):
    """The data, and a model of their errors."""

    def assess(
        self, prediction: np.ndarray, jacobian: np.ndarray, prior_precision: np.ndarray, noise: Any
    ) -> Assessment:
        """Learn the noise's parameters, starting from ``noise`` (``None`` at first)."""

    def log_likelihood(self, prediction: np.ndarray, noise: Any) -> float:
        """The log density of the data, at fixed noise parameters."""


@dataclass(frozen=True, eq=False)
class Point:
    """A place in the search. ``gradient`` and ``precision`` are those of the log joint density."""

    parameters: np.ndarray
    prediction: np.ndarray
    jacobian: np.ndarray
    assessment: Assessment
    log_prior: float
    gradient: np.ndarray
    precision: np.ndarray
    free_energy: float


class Search(Protocol):
    """A rule for climbing. An instance serves one fit."""

    max_iterations: int

    def accepts(self, candidate: Point, best: Point, noise: Noise) -> bool:
        """Whether to move to the candidate."""

    def step(self, best: Point, accepted: bool, prior_precision: np.ndarray) -> np.ndarray | None:
        """The next step from the best point, or ``None`` if the search has converged."""


class DampedSearch:
    """Gauss-Newton steps to the mode, damped in the prior's metric (Levenberg-Marquardt, with Nielsen's updates)."""

    def __init__(self, max_iterations: int = 200, tolerance: float = 1e-3, damping: float = 64.0) -> None:
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self._damping = damping
        self._growth = 2.0
        self._expected = self._gain = np.inf

    def accepts(self, candidate: Point, best: Point, noise: Noise) -> bool:
        """Whether the log joint density rose, at the best point's noise."""
        likelihood = noise.log_likelihood(candidate.prediction, best.assessment.noise)
        self._gain = likelihood + candidate.log_prior - best.assessment.log_likelihood - best.log_prior
        return self._gain > 0

    def step(self, best: Point, accepted: bool, prior_precision: np.ndarray) -> np.ndarray | None:
        """It has converged when a full step would gain less than the tolerance, in nats."""
        if not accepted:
            self._damping = min(max(self._damping, 0.25) * self._growth, 1e12)
            self._growth = 2 * self._growth
        elif np.isfinite(self._expected):
            self._damping *= max(1 / 4, 1 - (2 * min(self._gain / self._expected, 1) - 1) ** 3)
            self._growth = 2.0
        remaining = best.gradient @ np.linalg.solve(best.precision, best.gradient) / 2
        # A forward model's rounding can hide the last hundredths of a nat, so that no step is accepted.
        if remaining < self.tolerance or (self._growth > 32 and remaining < 100 * self.tolerance):
            return None
        step = np.linalg.solve(best.precision + self._damping * prior_precision, best.gradient)
        self._expected = best.gradient @ step - step @ best.precision @ step / 2
        return step


@dataclass(frozen=True, eq=False)
class Sampling:
    """What a sampler adds to a fit.

    Attributes
    ----------
    draws : ndarray
        ``(chains, draws, K)``.
    mixing : Mixing
        Of the K parameters, and then of the noise's.
    divergences : int
        Trajectories that left the posterior. Many mean that a part of it may have been missed.
    evidence_error : float
        The Monte Carlo standard error of the log evidence, in nats.
    laplace : Gaussian
        The variational posterior that the chains started from.
    laplace_free_energy : float
        Its free energy.
    """

    draws: np.ndarray
    mixing: Mixing
    divergences: int
    evidence_error: float
    laplace: Gaussian
    laplace_free_energy: float

    def __repr__(self) -> str:
        n_chains, length, _ = self.draws.shape
        return f"<Sampling | {n_chains} chains of {length} draws, {self.divergences} divergences>"


@dataclass(frozen=True, eq=False)
class LaplaceFit:
    """The posterior, the prediction at its mode, and the free energy's parts in nats.

    ``accuracy`` is the expected log likelihood. ``complexity`` is the divergence of the posterior from the prior,
    for the parameters and the noise. ``log_likelihood`` is that of the posterior mode, and ``gradient`` is the slope
    of the log joint density that was left there. ``jacobian`` holds the prediction's derivatives.
    """

    prior: Gaussian
    posterior: Gaussian
    prediction: np.ndarray
    noise: Any
    log_likelihood: float
    accuracy: float
    complexity: float
    iterations: int
    converged: bool
    sampling: Sampling | None = None
    gradient: np.ndarray = field(default_factory=lambda: np.zeros(0))
    jacobian: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __repr__(self) -> str:
        state = "" if self.converged else ", not converged"
        return f"<LaplaceFit | {len(self.prior.mean)} parameters, free energy {self.free_energy:.1f}{state}>"

    @property
    def free_energy(self) -> float:
        """The approximate log evidence."""
        return self.accuracy - self.complexity

    def of_first(self, count: int) -> LaplaceFit:
        """The same fit, with the later parameters integrated out."""
        kept = np.arange(count)
        sampling = self.sampling
        if sampling:
            sampling = replace(sampling, draws=sampling.draws[..., kept], laplace=sampling.laplace.marginal(kept))
        prior = self.prior.marginal(kept)
        posterior = self.posterior.marginal(kept)
        return replace(self, prior=prior, posterior=posterior, sampling=sampling, gradient=self.gradient[:count])


def finite_differences(predict: Callable[[np.ndarray], np.ndarray], step: float | np.ndarray) -> Linearise:
    """Linearise a model that maps a batch of parameters ``(B, K)`` to predictions ``(B, ...)``."""

    def linearise(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = np.broadcast_to(step, parameters.shape)
        predictions = predict(np.vstack([parameters, parameters + np.diag(steps)]))
        return predictions[0], ((predictions[1:] - predictions[0]).T / steps).T

    return linearise


def variational_laplace(
    linearise: Linearise,
    noise: Noise,
    prior: Gaussian,
    *,
    start: np.ndarray | None = None,
    search: Search | None = None,
    start_noise: Any = None,
) -> LaplaceFit:
    """Climb from ``start`` (default: the prior mean). It backs away from predictions that are not finite."""
    search = search or DampedSearch()
    prior_precision = prior.precision
    prior_volume = np.linalg.slogdet(prior_precision)[1]

    def visit(parameters: np.ndarray, previous: Any) -> Point | None:
        with np.errstate(all="ignore"):
            try:
                prediction, jacobian = linearise(parameters)
                if not (np.isfinite(prediction).all() and np.isfinite(jacobian).all()):
                    return None
                found = noise.assess(prediction, jacobian, prior_precision, previous)
                precision = found.curvature + prior_precision
                volume = 2 * np.log(np.diag(np.linalg.cholesky(precision))).sum()
            except np.linalg.LinAlgError:
                return None
        pull = prior_precision @ (parameters - prior.mean)
        log_prior = -(parameters - prior.mean) @ pull / 2
        energy = found.log_likelihood + log_prior + (prior_volume - volume) / 2 - found.noise_complexity
        point = Point(parameters, prediction, jacobian, found, log_prior, found.gradient - pull, precision, energy)
        return point if np.isfinite(energy) else None

    best = visit(prior.mean if start is None else start, start_noise)
    if best is None:
        raise InputError("The model is unstable where its search starts. Check the sizes of its inputs and data.")
    iterations = 1
    step = search.step(best, True, prior_precision)
    while step is not None and iterations < search.max_iterations:
        candidate = visit(best.parameters + step, best.assessment.noise)
        accepted = False
        if candidate is not None and search.accepts(candidate, best, noise):
            best = candidate
            accepted = True
        iterations = iterations + 1
        step = search.step(best, accepted, prior_precision)

    found = best.assessment
    covariance = np.linalg.inv(best.precision)
    accuracy = float(found.log_likelihood - np.sum(covariance * found.curvature) / 2)
    return LaplaceFit(
        prior,
        Gaussian(best.parameters, (covariance + covariance.T) / 2),
        best.prediction,
        found.noise,
        float(found.log_likelihood),
        accuracy,
        accuracy - float(best.free_energy),
        iterations,
        step is None,
        gradient=best.gradient,
        jacobian=best.jacobian,
    )
