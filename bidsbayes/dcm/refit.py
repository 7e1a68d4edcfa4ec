"""A subject's likelihood where the group's prior puts it.

A fit's Gaussian describes the likelihood only near that fit's own estimate. Noise moves the estimate, and the
Gaussian's precision moves with it. The error is small for one subject, but it has the same sign for all of them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from bidsbayes.dcm.families import FAMILIES
from bidsbayes.dcm.family import FmriFamily
from bidsbayes.dcm.fit import DcmFit
from bidsbayes.dcm.network import Parameter
from bidsbayes.dcm.problem import Problem
from bidsbayes.dcm.skew import Skew
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import DampedSearch, LaplaceFit, variational_laplace
from bidsbayes.inference.mixtures import as_if_from_gaussian_data
from bidsbayes.inputs.errors import InputError

Array = np.ndarray

_MOST_STEPS = 30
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
        before = prior.precision
        after = posterior.precision
        constant = np.linalg.slogdet(after)[1] - posterior.mean @ after @ posterior.mean
        constant -= np.linalg.slogdet(before)[1] - prior.mean @ before @ prior.mean
        return cls(free_energy + constant / 2, after @ posterior.mean - before @ prior.mean, after - before)


class Session:
    """One fit's likelihood of the K pooled parameters. Its other parameters keep their own prior.

    Attributes
    ----------
    likelihood : Quadratic
        As it is near the latest estimate.
    estimate : ndarray
        ``(K,)`` the first fit's posterior mean.
    skew : ndarray
        ``(K,)`` what the likelihood's slope gains by being averaged over the posterior, and not taken at its peak.
    """

    def __init__(self, fit: DcmFit, pooled: Sequence[Parameter], seed: int) -> None:
        prior, posterior = fit.beliefs(pooled)
        if fit.peaks:
            # Several peaks may spread wider than the prior, which would leave a likelihood of negative curvature.
            posterior = as_if_from_gaussian_data(prior, posterior)
        self.likelihood = Quadratic.between(prior, posterior, fit.free_energy)
        self.estimate = posterior.mean
        self.skew = np.zeros(len(pooled))
        self._pooled = np.arange(len(pooled))
        self._last: LaplaceFit | None = None

        order = list(dict.fromkeys([*pooled, *fit.free_parameters]))
        self._problem = _problem(fit, order)
        if self._problem is None:
            return
        prior, posterior = fit.beliefs(order)
        whole = Quadratic.between(prior, posterior, 0)
        gains = (0, len(self._problem.parameters) - len(order))
        self._whole = Quadratic(0, np.pad(whole.slope, gains), np.pad(whole.curvature, gains))
        self._stable_point = np.pad(posterior.mean, gains)
        # From the data, so that neither the order of subjects nor the number of threads matters.
        self._skew = Skew(self._problem, np.random.default_rng([seed, int(fit.data_digest[:15], 16)]))

    def refit(self, expected: Gaussian, tolerance: float, thorough: bool) -> None:
        """Fit again, if the data are there, under a prior on the pooled parameters.

        ``tolerance`` is how near its peak the fit must end, in nats. ``thorough`` is as for ``Skew.measure``.
        """
        problem = self._problem
        if problem is None:
            return
        mean = problem.prior.mean.copy()
        mean[self._pooled] = expected.mean
        covariance = problem.prior.covariance.copy()
        covariance[np.ix_(self._pooled, self._pooled)] = expected.covariance
        prior = Gaussian(mean, covariance)

        found = self._last = self._climb(problem, prior, tolerance)
        self._stable_point = found.posterior.mean
        spread = found.posterior.covariance
        peak = Gaussian(found.posterior.mean + spread @ found.gradient, spread)
        energy = found.free_energy + found.gradient @ spread @ found.gradient / 2
        self._whole = Quadratic.between(prior, peak, energy)
        pooled_peak = peak.marginal(self._pooled)
        self.likelihood = Quadratic.between(expected, pooled_peak, energy)
        change = self._skew.measure(found, thorough)
        shift = spread @ change
        shift /= max(1, np.sqrt(shift @ change) / _FARTHEST_SHIFT)
        self.skew = pooled_peak.precision @ shift[self._pooled]

    def _climb(self, problem: Problem, prior: Gaussian, tolerance: float) -> LaplaceFit:
        """From where the last fit expects the peak. If that network is unstable, from that fit or the prior mean."""
        precision = prior.precision
        guess = np.linalg.solve(self._whole.curvature + precision, self._whole.slope + precision @ prior.mean)
        noise = self._last.noise if self._last else None
        climb = partial(variational_laplace, problem.linearise, problem.noise, prior, start_noise=noise)
        for start in (guess, self._stable_point):
            with suppress(InputError):
                return climb(start=start, search=DampedSearch(_MOST_STEPS, tolerance, damping=0.25))
        return climb(start=problem.prior.mean)


def _problem(fit: DcmFit, order: Sequence[Parameter]) -> Problem | None:
    """A reduced fit has fewer parameters than the model that it came from. Gains, which no fit shows, go last."""
    family = FAMILIES[fit.kind]
    if fit.recording is None or not isinstance(family, FmriFamily):
        return None
    problem = family.refit_problem(fit.recording.model, fit.recording.runs, fit.data_scale)
    gains = [parameter for parameter in problem.parameters if parameter.field == "gain"]
    return problem.keeping(np.array([problem.parameters.index(parameter) for parameter in (*order, *gains)]))


def refit_person(
    sessions: Sequence[Session], expected: Array, variances: Array, tolerance: float, thorough: bool
) -> None:
    """Refit each of a person's sessions, given the others and the group's ``(K,)`` means and variances."""
    for session in sessions:
        others = [other.likelihood for other in sessions if other is not session]
        covariance = np.linalg.inv(np.diag(1 / variances) + sum(other.curvature for other in others))
        mean = covariance @ (expected / variances + sum(other.slope for other in others))
        session.refit(Gaussian(mean, covariance), tolerance, thorough)
