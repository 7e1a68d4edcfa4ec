"""Empirical Bayes for a prior with one strength.

At the optimum of the evidence, the posterior mean is as rough as the model expects it to be. The noise's
part of that expectation is taken from null maps, so that smooth noise is not mistaken for signal.
"""

from functools import partial

import numpy as np

from bidsbayes.compute.threads import thread_map
from bidsbayes.spatial.bundles import bundle_of, empty_bundle, gaussian_draws
from bidsbayes.spatial.field import Field, LearntField
from bidsbayes.spatial.likelihood import MapLikelihood
from bidsbayes.spatial.noise import DataPrecision
from bidsbayes.spatial.solver import Solver

_MAX_ROUNDS = 60
_TOLERANCE = 0.01
_NOISE_BUNDLES = 4
# On data with no effect the evidence can rise for ever with the strength.
_STRONGEST = 100.0


def learn_stationary(
    field: Field, likelihood: MapLikelihood, data: DataPrecision, rng: np.random.Generator, n_threads: int | None
) -> LearntField:
    """Learn the field's strength by Fisher scoring on fixed probes, with secant steps inside a bracket.

    The likelihood is in units that make its median precision about one.
    """
    # The first map is the data, the next seven are the likelihood's own noise, and the rest are the real noise.
    scores = [gaussian_draws(data.roots(), field.graph.size, rng)]
    scores += [data.scores(likelihood.null_bundle(index, rng)) for index in range(_NOISE_BUNDLES)]
    scores[0][:, 0] = data.apply(bundle_of(likelihood.estimate[None]))[:, 0]
    solutions = [empty_bundle(field.graph.size) for _ in scores]

    def energies(solver: Solver, index: int) -> tuple[np.ndarray, np.ndarray]:
        solution = solver.solve(scores[index], solutions[index], tolerance=1e-4, reduction=0.01)
        return solver.field.energies(solution).sum(axis=0, dtype=float), np.sum(
            solution * data.apply(solution), axis=0, dtype=float
        )

    def log_excess(log_strength: float) -> float:
        """The data's roughness beyond the noise's, over what a map drawn from the prior would add."""
        solver = Solver(field.with_strength(np.exp(log_strength)), data)
        rough, fitted = np.array(thread_map(partial(energies, solver), range(len(scores)), n_threads)).swapaxes(0, 1)
        observed = rough[0, 0]
        noise = rough[1:]
        excess = observed - noise.mean()
        error = noise.std() * max(1, observed / noise.mean())
        # A poorly determined variance is kept away from zero, which would make the posterior overconfident
        # (Chung et al. 2013, Psychometrika 78:685).
        signal = (excess + np.hypot(excess, 2 * error)) / 2
        return float(np.log(max(signal / fitted[0, 1:].mean(), 0.01)))

    low = -np.inf
    high = np.inf
    current = float(np.log(field.strength))
    previous = None
    changes: list[float] = []
    for _ in range(_MAX_ROUNDS):
        value = log_excess(current)
        low, high = (low, current) if value > 0 else (current, high)
        slope = 1.0 if previous is None else np.clip((value - previous[1]) / (current - previous[0]), 0.25, 2)
        proposal = current - value / slope
        proposal = min(proposal if low <= proposal <= high else (low + high) / 2, np.log(_STRONGEST))
        changes.append(abs(float(proposal - current)))
        previous = (current, value)
        current = proposal
        if changes[-1] < _TOLERANCE:
            break
    return LearntField(field.with_strength(float(np.exp(current))), tuple(changes), changes[-1] < _TOLERANCE)
