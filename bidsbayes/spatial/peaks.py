"""Local maxima on a voxel graph, and the hills that they crown."""

import numpy as np

from bidsbayes.compute.jit import kernel
from bidsbayes.compute.lanes import WIDTH, fill, load, store, total
from bidsbayes.compute.stencil import n_sides

Array = np.ndarray


@kernel
def peak_heights(neighbours: Array, bundles: Array, scales: Array) -> Array:
    """The heights of the positive local maxima of eight maps, each the highest of ``bundles[i] * scales[i]`` over i."""
    size = len(neighbours)
    highest = np.zeros((size + 1, WIDTH), np.float32)
    for n in range(size):
        best = fill(0)
        for index in range(len(bundles)):
            best = max(best, load(bundles, index * (size + 1) + n) * scales[index, n])
        store(highest, n, best)
    around, heights, count = np.zeros((1, WIDTH), np.float32), np.empty(size * WIDTH + 1, np.float32), 0
    for n in range(size):
        best = fill(0)
        for side in range(n_sides(neighbours)):
            best = max(best, load(highest, neighbours[n, side]))
        if total(max(load(highest, n) - best, 0)) > 0:
            store(around, 0, best)
            for lane in range(WIDTH):
                heights[count] = highest[n, lane]
                count += highest[n, lane] > around[0, lane]
    return heights[:count].copy()


@kernel
def summits(neighbours: Array, heights: Array) -> Array:
    """For each of N voxels, the one that it reaches by always stepping to its highest neighbour."""
    size = len(neighbours)
    uphill = np.arange(size)
    for n in range(size):
        for other in neighbours[n]:
            if other < size and heights[other] > heights[uphill[n]]:
                uphill[n] = other
    for n in range(size):
        while uphill[n] != uphill[uphill[n]]:
            uphill[n] = uphill[uphill[n]]
    return uphill
