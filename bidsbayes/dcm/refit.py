"""A subject's likelihood where the group's prior puts it.

A fit's Gaussian describes the likelihood only near that fit's own estimate. Noise moves the estimate, and the
Gaussian's precision moves with it. The error is small for one subject, but it has the same sign for all of them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bidsbayes.dcm.families.bold.family import task_problem
from bidsbayes.dcm.families.spectral.family import rest_problem
from bidsbayes.dcm.fit import DcmFit
from bidsbayes.dcm.network import Parameter
from bidsbayes.dcm.problem import Problem
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import DampedSearch, LaplaceFit, variational_laplace
from bidsbayes.inference.mixtures import as_if_from_gaussian_data
from bidsbayes.inputs.errors import InputError

Array = np.ndarray

_MOST_STEPS = 12
# Nearer its peak than this, in nats, a likelihood is close enough to its quadratic.
_NEAR = 1.0
# How far from the estimate the likelihood's skew is probed, in posterior sds.
_PROBE = 0.5
# A skew that moves the estimate further than this, in posterior sds, has probed an almost unstable network.
_FARTHEST_SHIFT = 3.0


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log likelihood ``constant + slope @ x - x @ curvature @ x / 2`` of K parameters."""

    constant: float
    slope: Array
    curvature: Array

    @classmethod
    def between(cls, prior: Gaussian, posterior: Gaussian, free_energy: float) -> Quadratic:
        """What turned a prior into a posterior. The prior is taken out, so that it does not count twice."""
        before, after = prior.precision, posterior.precision
        constant = np.linalg.slogdet(after)[1] - posterior.mean @ after @ posterior.mean
        constant -= np.linalg.slogdet(before)[1] - prior.mean @ before @ prior.mean
        return cls(free_energy + constant / 2, after @ posterior.mean - before @ prior.mean, after - before)

    def towards(self, other: Quadratic, weight: float) -> Quadratic:
        """The average with another, which has this weight."""
        return Quadratic(
            self.constant + weight * (other.constant - self.constant),
            self.slope + weight * (other.slope - self.slope),
            self.curvature + weight * (other.curvature - self.curvature),
        )


class Session:
    """One fit's ``likelihood`` of the pooled parameters. Its other parameters keep their own prior.

    ``skew`` (K,) is what the likelihood's slope gains by being averaged over the posterior, not taken at its peak.
    """

    def __init__(self, fit: DcmFit, pooled: Sequence[Parameter], seed: int) -> None:
        order = [*pooled, *(parameter for parameter in fit.free_parameters if parameter not in set(pooled))]
        places = np.array([*map(fit.free_parameters.index, order)])
        self._pooled = np.arange(len(pooled))
        prior, posterior = (belief.marginal(places[self._pooled]) for belief in (fit.prior, fit.posterior))
        # Several peaks may spread wider than the prior, which would leave a likelihood of negative curvature.
        posterior = as_if_from_gaussian_data(prior, posterior) if fit.peaks else posterior
        self.likelihood = Quadratic.between(prior, posterior, fit.free_energy)
        self.skew = np.zeros(len(pooled))
        self._problem = _problem(fit, order) if fit.recording else None
        self._noise: Any = None
        if self._problem:
            extra = len(self._problem.parameters) - len(order)
            whole = Quadratic.between(fit.prior.marginal(places), fit.posterior.marginal(places), 0)
            self._whole = Quadratic(0, np.pad(whole.slope, (0, extra)), np.pad(whole.curvature, (0, extra)))
            self._estimate = np.pad(fit.posterior.mean[places], (0, extra))
            # From the data, so that neither the order of subjects nor the number of threads matters.
            rng = np.random.default_rng([seed, int(fit.data_digest[:15], 16)])
            self._signs = rng.choice([-1.0, 1.0], len(self._estimate))

    def _of_pooled(self, prior: Gaussian, posterior: Gaussian, free_energy: float) -> Quadratic:
        return Quadratic.between(prior.marginal(self._pooled), posterior.marginal(self._pooled), free_energy)

    def refit(self, expected: Gaussian, probe: bool, weight: float) -> None:
        """Fit again, if the data are there, under a prior on the pooled parameters.

        ``probe`` renews ``skew``. What is found has this ``weight`` against what was known.
        """
        if (problem := self._problem) is None:
            return
        mean, covariance = problem.prior.mean.copy(), problem.prior.covariance.copy()
        mean[self._pooled], covariance[np.ix_(self._pooled, self._pooled)] = expected.mean, expected.covariance
        prior = Gaussian(mean, covariance)
        precision = prior.precision
        guess = np.linalg.solve(self._whole.curvature + precision, self._whole.slope + precision @ mean)
        found = self._climb(problem, prior, guess)
        self._estimate, self._noise, spread = found.posterior.mean, found.noise, found.posterior.covariance
        peak = Gaussian(self._estimate + spread @ found.gradient, spread)
        energy = found.free_energy + found.gradient @ spread @ found.gradient / 2
        self._whole = self._whole.towards(Quadratic.between(prior, peak, energy), weight)
        self.likelihood = self.likelihood.towards(self._of_pooled(prior, peak, energy), weight)
        if probe:
            change = self._mean_change_of_slope(problem, found, precision)
            shift = spread @ change
            shift /= max(1, np.sqrt(shift @ change) / _FARTHEST_SHIFT)
            self.skew += weight * (peak.marginal(self._pooled).precision @ shift[self._pooled] - self.skew)

    def _climb(self, problem: Problem, prior: Gaussian, guess: Array) -> LaplaceFit:
        """From the guess or, if that network is unstable, from the last estimate or the first level's prior mean."""
        climb = partial(variational_laplace, problem.linearise, problem.noise, prior, start_noise=self._noise)
        for start in (guess, self._estimate):
            with suppress(InputError):
                return climb(start=start, search=DampedSearch(_MOST_STEPS, _NEAR, damping=0.25))
        return climb(start=problem.prior.mean)

    def _mean_change_of_slope(self, problem: Problem, found: LaplaceFit, prior_precision: Array) -> Array:
        """A second difference along one random direction. Its scatter averages out over subjects."""
        estimate, noise = found.posterior.mean, problem.noise.beliefs(found.noise)[1].mean
        step = _PROBE * np.linalg.cholesky(found.posterior.covariance) @ self._signs
        with np.errstate(all="ignore"):
            try:
                sides = [problem.noise.slopes(*problem.linearise(estimate + way), noise)[1] for way in (step, -step)]
            except np.linalg.LinAlgError:
                return np.zeros(len(step))
        centre = found.gradient + prior_precision @ (estimate - found.prior.mean)
        change = (np.mean(sides, axis=0)[: len(step)] - centre) / _PROBE**2
        return change if np.isfinite(change).all() else np.zeros(len(step))


def _problem(fit: DcmFit, order: Sequence[Parameter]) -> Problem:
    """A reduced fit has fewer parameters than the model that it came from. Gains, which no fit shows, go last."""
    assert fit.recording
    model, runs, at_rest = fit.recording.model, fit.recording.runs, fit.kind == "spectral"
    problem = rest_problem(model, runs) if at_rest else task_problem(model, runs, fit.data_scale)
    gains = [parameter for parameter in problem.parameters if parameter.field == "gain"]
    return problem.keeping(np.array([*map(problem.parameters.index, [*order, *gains])]))


def refit_person(sessions: Sequence[Session], expected: Array, variances: Array, probe: bool, weight: float) -> None:
    """Refit each of a person's sessions, given the others and the group's ``(K,)`` means and variances."""
    for session in sessions:
        others = [other.likelihood for other in sessions if other is not session]
        covariance = np.linalg.inv(np.diag(1 / variances) + sum(other.curvature for other in others))
        mean = covariance @ (expected / variances + sum(other.slope for other in others))
        session.refit(Gaussian(mean, covariance), probe, weight)
