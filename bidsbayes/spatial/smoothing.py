"""Maps and their null maps, smoothed alike at several widths. Smoothing is linear, so their null law stays known."""

from collections.abc import Sequence

import numpy as np

from bidsbayes.compute.lanes import WIDTH
from bidsbayes.compute.stencil import apply_stencil
from bidsbayes.compute.threads import blocks
from bidsbayes.geometry import Graph
from bidsbayes.spatial.bundles import bundle_of, empty_bundle

Array = np.ndarray

# After this many steps a map is smooth enough for strides of two voxels, each of which does the work of four steps.
_SINGLE_STEPS = 5


def diffuse(graph: Graph, bundle: Array, steps: Sequence[int]) -> Array:
    """A bundle after each of these different numbers of steps of diffusion, ``(len(steps), N + 1, 8)``.

    A step averages each voxel with its neighbours. In a volume, ``k`` steps have an sd of ``sqrt(k) / 2`` voxels.
    """
    rate = np.float32(1 / (2 * graph.weights.sum() + 2))
    weights = graph.kernel_weights(-rate)
    ones = np.ones(graph.size, np.float32)
    kept = np.zeros((len(steps), *bundle.shape), np.float32)
    spare = [empty_bundle(graph.size), empty_bundle(graph.size)]
    done = 0
    for goal, index in sorted(zip(steps, range(len(steps)), strict=True)):
        while done < goal:
            strided = graph.strided if _SINGLE_STEPS <= done <= goal - 4 else None
            done += 4 if strided else 1
            following = kept[index] if done == goal else spare[0]
            edges = strided or graph
            apply_stencil(edges.neighbours, weights, 1 - rate * edges.degree, ones, bundle, following)
            bundle = following
            spare = spare[::-1]
    return kept


def smooth(graph: Graph, maps: Array, steps: Sequence[int]) -> Array:
    """``(K, N)`` maps after each number of steps, ``(len(steps), K, N)``."""
    parts = [
        diffuse(graph, bundle_of(maps[rows]), steps)[:, :-1, : rows.stop - rows.start]
        for rows in blocks(len(maps), WIDTH)
    ]
    return np.ascontiguousarray(np.concatenate(parts, axis=2).swapaxes(1, 2))


def local_variance(graph: Graph, values: Array) -> Array:
    """The variance ``(N,)`` of a map over each voxel and its neighbours. It is large on a blurred edge."""
    ((mean, square),) = smooth(graph, np.array([values, np.square(values)]), [1])
    return np.maximum(square - np.square(mean), 0)
