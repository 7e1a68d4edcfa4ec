"""The search for a task model's highest peak.

From the prior mean, a search stops at the first peak on its way. Higher ones lie where strong loops shape the
response, many prior sds out. A widened prior lets a search get there, and the true one then judges what it found.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from bidsbayes.dcm.problem import Problem
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import DampedSearch, LaplaceFit, Noise, variational_laplace
from bidsbayes.inputs.errors import InputError

# Factors on the prior's variances. The first serves the check for doubt, and the random starts.
_WIDENINGS = (16.0, 4.0, 64.0)
_RANDOM_STARTS = 6
# Free energies that differ by less than this, in nats, are taken for one peak's.
_SAME_PEAK = 0.5
# The prior holds a fit back if widening it promises more nats than noise usually would.
_HELD_BACK = 4.0
# An estimate this many prior sds out is in doubt however well it fits.
_STRAINED = 4.0


def highest_peak(problem: Problem, white: Noise, fits_well: Callable[[LaplaceFit], bool], seed: int) -> LaplaceFit:
    """One search; three more if it leaves doubt; and six from random starts if one of those has beaten it.

    ``white`` is the problem's noise without serial correlation. The result's ``iterations`` are those of all searches.
    """
    prior = problem.prior
    iterations = 0

    def widened(factor: float) -> Gaussian:
        return Gaussian(prior.mean, factor * prior.covariance)

    def climb(widening: float, start: np.ndarray | None = None) -> LaplaceFit:
        nonlocal iterations
        # Serial noise would explain away a response that the model has yet to find, so a search starts without it.
        search = DampedSearch(30, tolerance=0.5)
        rough = variational_laplace(problem.linearise, white, widened(widening), start=start, search=search)
        found = variational_laplace(problem.linearise, problem.noise, prior, start=rough.posterior.mean)
        iterations += rough.iterations + found.iterations
        return found

    def is_held_back(found: LaplaceFit) -> bool:
        loose = replace(problem, prior=widened(_WIDENINGS[0]))
        return loose.promise(found.posterior.mean, found.noise) > _HELD_BACK

    first = climb(1)
    peaks = [first]
    strained = np.abs((first.posterior.mean - prior.mean) / prior.sd).max() > _STRAINED
    if strained or not first.converged or (not fits_well(first) and is_held_back(first)):
        peaks += map(climb, _WIDENINGS)
    if max(peak.free_energy for peak in peaks) > first.free_energy + _SAME_PEAK:
        for start in _random_starts(problem, first.posterior.mean, seed):
            try:
                peaks.append(climb(_WIDENINGS[0], start))
            except InputError:
                continue  # The start is an unstable network.
    highest = max(peak.free_energy for peak in peaks)
    # The earliest search that reached the peak stands, so that the seed matters only where it finds a higher one.
    alike = [peak for peak in peaks if peak.free_energy > highest - _SAME_PEAK]
    return replace(next((peak for peak in alike if peak.converged), alike[0]), iterations=iterations)


def _random_starts(problem: Problem, estimate: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Connections from the prior, and drives of the size that was found. Each set of signs is also tried reversed."""
    rng = np.random.default_rng(seed)
    fields = np.array([parameter.field for parameter in problem.parameters])
    for _ in range(_RANDOM_STARTS // 2):
        drives = estimate * rng.choice([-1, 1], len(estimate))
        for sign in (1, -1):
            connections = rng.normal(problem.prior.mean, problem.prior.sd)
            yield np.select([fields == "C", fields == "A"], [sign * drives, connections], problem.prior.mean)
