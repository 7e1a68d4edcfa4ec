"""The joint posterior's mean, its variances, and its covariances between neighbours.

The posterior mean's error is ``Q^-1 (D e - P b)`` for noise e and a true map b drawn from the prior, so its
covariance is the sandwich ``Q^-1 (D cov(e) D + P) Q^-1``. If D is the noise's true precision this
is ``Q^-1``, the exact posterior covariance. No field fits real noise exactly, so the null maps stand for ``cov(e)``.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from bidsbayes.compute.lanes import WIDTH
from bidsbayes.compute.threads import blocks, thread_map
from bidsbayes.geometry import Graph
from bidsbayes.geometry.graph import N_COLOURS
from bidsbayes.spatial.bundles import Source, bundle_of, empty_bundle
from bidsbayes.spatial.kernels import neighbour_products
from bidsbayes.spatial.likelihood import MapLikelihood
from bidsbayes.spatial.solver import Solver

_REDUCTION = 0.02


def likelihood_covariances(likelihood: MapLikelihood, graph: Graph) -> np.ndarray:
    """The covariances of ``posterior_moments`` under a flat prior, which pools nothing."""
    covariances = np.zeros((1 + len(graph.following), graph.size))
    if (nulls := likelihood.null_maps) is not None:
        sums = reduce(
            np.add, (neighbour_products(graph.following, bundle_of(nulls[rows])) for rows in blocks(len(nulls), WIDTH))
        )
        scale = 1 / np.sqrt(np.maximum(sums[0], 1e-30) * likelihood.precision)
        covariances = sums * scale * np.vstack([scale, scale.take(graph.following, mode="clip")])
    covariances[0] = 1 / likelihood.precision
    return covariances


def posterior_moments(
    solver: Solver, likelihood: MapLikelihood, rng: np.random.Generator, n_threads: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean ``(N,)``, the covariances ``(1 + K, N)``, and the noise's part ``(N,)`` of the variance.

    The covariances are of each voxel with itself, and then with each of the graph's ``following``.

    White terms are found by probing (Tang and Saad 2012, Numer. Linear Algebra Appl. 19:485): each probe
    has random signs on voxels of one colour. Unlike random draws, these leave no error from near neighbours.
    """
    graph = solver.field.graph
    batch, lane = np.divmod(graph.colours(), WIDTH)
    signs = rng.choice(np.array([-1, 1], np.float32), graph.size)

    def probe(source: Source, index: int) -> np.ndarray:
        bundle = empty_bundle(graph.size)
        voxels = np.flatnonzero(batch == index)
        bundle[voxels, lane[voxels]] = signs[voxels]
        return source(bundle)

    def null_scores(maps: np.ndarray, total: int) -> np.ndarray:
        return solver.data.scores(bundle_of(maps * np.float32(total**-0.5)))

    def probes(sources: list[Source]) -> list[Callable[[], np.ndarray]]:
        return [partial(probe, source, index) for source in sources for index in range(N_COLOURS // WIDTH)]

    if (nulls := likelihood.null_maps) is None:
        of_noise = probes(solver.data.roots())
    else:
        of_noise = [partial(null_scores, nulls[rows], len(nulls)) for rows in blocks(len(nulls), WIDTH)]

    def solved(job: Callable[[], np.ndarray] | None) -> np.ndarray:
        if job is None:
            return solver.posterior_mean(likelihood.estimate)
        return neighbour_products(graph.following, solver.solve(job(), tolerance=0.0, reduction=_REDUCTION))

    mean, *products = thread_map(solved, [None, *of_noise, *probes(solver.field.roots())], n_threads)
    noise = reduce(np.add, products[: len(of_noise)])
    return mean, reduce(np.add, products[len(of_noise) :], noise), noise[0]
