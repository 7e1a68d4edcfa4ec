"""Compiled stencils and conjugate gradients, on eight maps at once.

Maps come in bundles (see ``bundles``). ``L`` is the matrix with ``diagonal`` on its diagonal and
minus the edge's weight between neighbours.
"""

from typing import Any

import numpy as np

from bidsbayes.compute.jit import kernel
from bidsbayes.compute.lanes import WIDTH, fill, load, store, total
from bidsbayes.compute.stencil import Weights, across, apply_stencil, around, edge_weight, is_mesh, n_sides

Array = np.ndarray

# The share of dropped fill-in that the incomplete factor returns to its diagonal (Gustafsson 1978).
_RELAXATION = 0.7
_TINY = 1e-30


@kernel
def incomplete_pivots(neighbours: Array, weights: Weights, diagonal: Array) -> Array:
    """Inverse pivots of the relaxed incomplete Cholesky factor of ``L``."""
    size = len(neighbours)
    inverse = np.zeros(size + 1, np.float32)
    onward = np.zeros(size + 1, np.float32)
    for n in range(size):
        pivot = diagonal[n]
        for side in range(n_sides(neighbours)):
            weight, other = edge_weight(weights, n, side - side % 3, side % 3), neighbours[n, side]
            if other < n:
                pivot -= weight * inverse[other] * (weight + _RELAXATION * (onward[other] - weight))
            elif other < size:
                onward[n] += weight
        inverse[n] = 1 / max(pivot, 1e-3 * diagonal[n])
    return inverse


@kernel
def _substitute(neighbours: Array, weights: Weights, pivots: Array, scale: Array, x: Array, out: Array) -> None:
    """``out = M^-1 diag(scale) x``, for the incomplete factorisation M. ``out`` may be ``x``.

    A voxel waits for its neighbour along the last axis, which is therefore kept in a register, and added last.
    """
    size, last = len(neighbours), fill(0)
    if is_mesh(neighbours):
        for n in range(size):
            value = load(x, n) * scale[n]
            for side in range(n_sides(neighbours)):
                if neighbours[n, side] > n:
                    break
                value = value + load(out, neighbours[n, side]) * edge_weight(weights, n, side, 0)
            store(out, n, value * pivots[n])
        for n in range(size - 1, -1, -1):
            value = fill(0)
            for side in range(n_sides(neighbours) - 1, -1, -1):
                if neighbours[n, side] < n:
                    break
                value = value + load(out, neighbours[n, side]) * edge_weight(weights, n, side, 0)
            store(out, n, load(out, n) + value * pivots[n])
        return
    for n in range(size):
        link = edge_weight(weights, n, 0, 2) * pivots[n] * np.float32(neighbours[n, 2] < size)
        last = last * link + (load(x, n) * scale[n] + across(out, neighbours, n, 0, weights)) * pivots[n]
        store(out, n, last)
    for back in range(size):
        m: Any = np.uint32(size - 1 - back)
        link = edge_weight(weights, m, 3, 2) * pivots[m] * np.float32(neighbours[m, 5] < size)
        last = last * link + (load(out, m) + across(out, neighbours, m, 3, weights) * pivots[m])
        store(out, m, last)


@kernel
def conjugate_gradients(
    neighbours: Array,
    weights: Weights,
    diagonal: Array,
    second_order: bool,
    strength: Array,
    weakness: Array,
    data_diagonal: Array,
    data_edges: Array,
    pivots: Array,
    rhs: Array,
    x: Array,
    tolerance: float,
    reduction: float,
    max_iterations: int,
) -> int:
    """Improve the bundle ``x`` towards the solution of ``(D + P) x = rhs``.

    D is like L, with its own diagonal and edges, of which there may be none. ``weakness`` scales the preconditioner.
    ``P`` is ``L diag(strength) L`` if ``second_order``, else ``diag(strength) L`` with a constant strength.
    A map is done when its preconditioned residual norm is below
    ``tolerance`` per voxel, or ``reduction`` times its first value. Returns the iterations taken, or -1
    if ``max_iterations`` were too few.
    """
    size = len(neighbours)
    # Memory traffic sets the pace, so the product shares its place with the preconditioned residual.
    work = np.empty((4, size + 1, WIDTH), np.float32)
    work[:, size] = 0
    residual, direction, product, scratch = work[0], work[1], work[2], work[3]
    ones = np.ones(size, np.float32)
    coupled = len(data_edges) > 0
    outer = ones if second_order else strength
    norms = np.zeros((2, WIDTH), np.float32)
    previous = fill(1)
    # The first pass takes the starting point as its direction, which yields the first residual.
    for n in range(size):
        store(direction, n, load(x, n))
        store(residual, n, load(rhs, n))
    for iteration in range(max_iterations + 1):
        inner = direction
        if second_order:
            apply_stencil(neighbours, weights, diagonal, strength, direction, scratch)
            inner = scratch
        curvature = fill(_TINY)
        for n in range(size):
            prior = (load(inner, n) * diagonal[n] - around(inner, neighbours, n, weights)) * outer[n]
            value = prior + load(direction, n) * data_diagonal[n]
            if coupled:
                value = value - around(direction, neighbours, n, data_edges)
            store(product, n, value)
            curvature = curvature + value * load(direction, n)
        step = previous / curvature if iteration else fill(1)
        advance = step if iteration else fill(0)
        for n in range(size):
            store(residual, n, load(residual, n) - step * load(product, n))

        if second_order:
            _substitute(neighbours, weights, pivots, ones, residual, product)
        _substitute(neighbours, weights, pivots, weakness, product if second_order else residual, product)
        current = fill(0)
        for n in range(size):
            current = current + load(residual, n) * load(product, n)
        store(norms, 0, current)
        if iteration == 0:
            store(norms, 1, current * reduction**2)
        pending = 0
        for lane in range(WIDTH):
            pending += not norms[0, lane] <= max(norms[1, lane], tolerance**2 * size)
        memory = current / (previous + _TINY) if iteration else fill(0)
        previous = current
        for n in range(size):
            store(x, n, load(x, n) + advance * load(direction, n))
            store(direction, n, load(product, n) + memory * load(direction, n))
        if pending == 0:
            return iteration
    return -1


@kernel
def edge_differences(following: Array, values: Array) -> Array:
    """Give each place's values to it, and take them from the one that follows it, if any does."""
    size = len(following)
    out = np.zeros(values.shape, np.float32)
    for n in range(size):
        if following[n] < size:
            store(out, n, load(out, n) + load(values, n))
            store(out, following[n], load(out, following[n]) - load(values, n))
    return out


@kernel
def weighted_edges(neighbours: Array, weights: Weights, reach: Array, root: Array) -> tuple[Array, Array]:
    """The diagonal and edges of ``diag(root) G diag(root)``, where G's edges are scaled by ``reach`` at both ends."""
    size = len(neighbours)
    diagonal, edges = np.zeros(size, np.float32), np.zeros(neighbours.shape, np.float32)
    for n in range(size):
        for side in range(n_sides(neighbours)):
            other = neighbours[n, side]
            if other < size:
                weight = edge_weight(weights, n, side - side % 3, side % 3) * reach[n] * reach[other] * root[n]
                diagonal[n] += weight * root[n]
                edges[n, side] = weight * root[other]
    return diagonal, edges


@kernel
def neighbour_products(following: Array, bundle: Array) -> Array:
    """``(1 + K, N)`` sums over the maps: of each place's square, and of its product with each that follows it."""
    sums = np.empty((1 + len(following), following.shape[1]), np.float32)
    for n in range(following.shape[1]):
        own = load(bundle, n)
        sums[0, n] = total(own * own)
        for row in range(len(following)):
            sums[1 + row, n] = total(own * load(bundle, following[row, n]))
    return sums
