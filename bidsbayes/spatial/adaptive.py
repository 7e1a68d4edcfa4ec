"""Empirical Bayes for a prior whose strength varies over the brain.

Activation is sparse, so any single strength flattens peaks or leaves noise. Here the strength relaxes
wherever the posterior mean's innovations, summed over a window, are larger than those of data simulated
from the current prior and the null maps.
"""

from functools import partial

import numpy as np

from bidsbayes.compute.lanes import WIDTH
from bidsbayes.compute.threads import thread_map
from bidsbayes.geometry import Graph
from bidsbayes.spatial import tuning
from bidsbayes.spatial.bundles import bundle_of, empty_bundle, random_signs, sum_of_squares
from bidsbayes.spatial.field import Field, LearntField
from bidsbayes.spatial.likelihood import MapLikelihood
from bidsbayes.spatial.noise import DataPrecision
from bidsbayes.spatial.solver import Solver

_BUNDLES = 2
_OVERSHOOT = 1.5
_FEWEST_ROUNDS = 5
_MAX_ROUNDS = 60
_TOLERANCE = 0.05


def learn_adaptive(
    graph: Graph,
    likelihood: MapLikelihood,
    data: DataPrecision,
    redundancy: float,
    rng: np.random.Generator,
    n_threads: int | None,
) -> LearntField:
    """Learn an order-2 field with a strength for each voxel, by MacKay's fixed point within windows.

    The likelihood is in units that make its median precision about one.
    """
    zoom = graph.zoom
    strongest = tuning.QUIET_STRENGTH * zoom**4
    # In smooth noise a window holds fewer independent values, and chance would relax the prior.
    window = graph.window(tuning.STRENGTH_WINDOW * zoom * redundancy**0.2)
    pseudo_count = tuning.PSEUDO_COUNT / (tuning.STRENGTH_WINDOW_SIDE * zoom) ** graph.n_dimensions / redundancy

    # The first map is the data. Each other is a simulation: true innovations, and noise.
    scores = [data.scores(likelihood.null_bundle(index, rng)) for index in range(_BUNDLES)]
    truths = [random_signs(graph.size, rng) for _ in scores]
    scores[0][:, 0] = data.apply(bundle_of(likelihood.estimate[None]))[:, 0]
    truths[0][:, 0] = 0
    errors = [empty_bundle(graph.size) for _ in scores]

    def estimated_innovations(solver: Solver, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Their squares: for the bundle's first map, and summed over all of its maps."""
        rhs = solver.field.from_innovations(truths[index])
        rhs += scores[index]
        innovations = solver.field.innovations(solver.solve(rhs, errors[index], tolerance=1e-3, reduction=0.15))
        innovations -= truths[index]
        first = np.square(innovations[:-1, 0])
        if index == 0:
            innovations[:, 0] = 0
        return first, sum_of_squares(innovations)

    field = Field(graph, 2, tuning.RIDGE / zoom**2, strongest)
    typical = strongest
    changes: list[float] = []
    for _ in range(_MAX_ROUNDS):
        solver = Solver(field, data)
        firsts, sums = zip(*thread_map(partial(estimated_innovations, solver), range(_BUNDLES), n_threads), strict=True)
        observed = window.total(firsts[0])
        expected = window.total(np.sum(sums, axis=0)) / (_BUNDLES * WIDTH - 1) + pseudo_count

        # The typical strength follows widespread signal; the limit keeps a few strong peaks from moving it.
        wanted = np.log(field.strengths / typical * expected / (observed + pseudo_count))
        centre = np.median(wanted[::7])
        drift = centre + np.clip(wanted - centre, -tuning.ROBUST_LIMIT, tuning.ROBUST_LIMIT).mean()
        typical = min(strongest, typical * float(np.exp(drift)))
        step = _OVERSHOOT * np.log(expected / (observed + pseudo_count * field.strengths / typical))
        # A quiet window is weak evidence of a flat map, so no voxel is held tighter than the typical one.
        step = np.minimum(np.clip(step, -3, 2), np.log(typical / field.strengths))
        field = field.with_strength(field.strengths * np.exp(step))
        changes.append(float(np.sqrt(np.mean(step**2))))
        if changes[-1] < _TOLERANCE and len(changes) >= _FEWEST_ROUNDS:
            break
    return LearntField(field, tuple(changes), changes[-1] < _TOLERANCE)
