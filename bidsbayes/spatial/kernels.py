"""Compiled stencils and conjugate gradients, on eight maps at once.

Maps come in bundles (see ``bundles``). ``L`` is the matrix with ``diagonal`` on its diagonal and
minus the edge's weight between neighbours.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from bidsbayes.compute.jit import inlined, kernel
from bidsbayes.compute.lanes import WIDTH, fill, load, store, total

Array = np.ndarray
# One weight for each axis, or an (N, 6) array with one for each edge. Kernels are compiled apart for the two.
Weights = tuple[np.float32, ...] | np.ndarray

# The share of dropped fill-in that the incomplete factor returns to its diagonal (Gustafsson 1978).
_RELAXATION = 0.7
_TINY = 1e-30


def _weight(weights: Weights, n: int, first: int, axis: int) -> Any:
    raise NotImplementedError("Only kernels call this.")


@overload(_weight, inline="always")
def _weight_by_type(weights: Any, n: Any, first: Any, axis: Any) -> Any:
    def of_edge(weights: Any, n: Any, first: Any, axis: Any) -> Any:
        return weights[n, first + axis]

    def of_axis(weights: Any, n: Any, first: Any, axis: Any) -> Any:
        return weights[axis]

    return of_edge if isinstance(weights, types.Array) else of_axis


@inlined
def _across(x: Array, neighbours: Array, n: int, first: int, weights: Weights) -> Any:
    """The weighted sum of the preceding (``first=0``) or following (``first=3``) neighbours along two axes."""
    far = load(x, neighbours[n, first]) * _weight(weights, n, first, 0)
    return far + load(x, neighbours[n, first + 1]) * _weight(weights, n, first, 1)


@inlined
def _around(x: Array, neighbours: Array, n: int, weights: Weights) -> Any:
    before = _across(x, neighbours, n, 0, weights) + load(x, neighbours[n, 2]) * _weight(weights, n, 0, 2)
    return before + (_across(x, neighbours, n, 3, weights) + load(x, neighbours[n, 5]) * _weight(weights, n, 3, 2))


@kernel
def apply_stencil(neighbours: Array, weights: Weights, diagonal: Array, scale: Array, x: Array, out: Array) -> None:
    """``out = diag(scale) L x``."""
    for n in range(len(neighbours)):
        store(out, n, (load(x, n) * diagonal[n] - _around(x, neighbours, n, weights)) * scale[n])


@kernel
def incomplete_pivots(neighbours: Array, weights: Weights, diagonal: Array) -> Array:
    """Inverse pivots of the relaxed incomplete Cholesky factor of ``L``."""
    size = len(neighbours)
    inverse = np.zeros(size + 1, np.float32)
    onward = np.zeros(size + 1, np.float32)
    for n in range(size):
        pivot = diagonal[n]
        for axis in range(3):
            weight, before = _weight(weights, n, 0, axis), neighbours[n, axis]
            pivot -= weight * inverse[before] * (weight + _RELAXATION * (onward[before] - weight))
            if neighbours[n, axis + 3] < size:
                onward[n] += _weight(weights, n, 3, axis)
        inverse[n] = 1 / max(pivot, 1e-3 * diagonal[n])
    return inverse


@kernel
def _substitute(neighbours: Array, weights: Weights, pivots: Array, scale: Array, x: Array, out: Array) -> None:
    """``out = M^-1 diag(scale) x``, for the incomplete factorisation M. ``out`` may be ``x``.

    Each voxel waits for its neighbour along the last axis, which is therefore kept in a register, and added last.
    """
    size, last = len(neighbours), fill(0)
    for n in range(size):
        link = _weight(weights, n, 0, 2) * pivots[n] * np.float32(neighbours[n, 2] < size)
        last = last * link + (load(x, n) * scale[n] + _across(out, neighbours, n, 0, weights)) * pivots[n]
        store(out, n, last)
    for back in range(size):
        m: Any = np.uint32(size - 1 - back)
        link = _weight(weights, m, 3, 2) * pivots[m] * np.float32(neighbours[m, 5] < size)
        last = last * link + (load(out, m) + _across(out, neighbours, m, 3, weights) * pivots[m])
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
            prior = (load(inner, n) * diagonal[n] - _around(inner, neighbours, n, weights)) * outer[n]
            value = prior + load(direction, n) * data_diagonal[n]
            if coupled:
                value = value - _around(direction, neighbours, n, data_edges)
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
def edge_differences(neighbours: Array, axis: int, scale: float, values: Array) -> Array:
    """Give ``scale * values`` to the voxel before each edge along an axis, and take it from the one after."""
    size = len(neighbours)
    out = np.zeros(values.shape, np.float32)
    for n in range(size):
        leaving = load(values, n) * (neighbours[n, axis + 3] < size)
        store(out, n, (leaving - load(values, neighbours[n, axis])) * scale)
    return out


@kernel
def weighted_edges(neighbours: Array, weights: Array, reach: Array, root: Array) -> tuple[Array, Array]:
    """The diagonal and edges of ``diag(root) G diag(root)``, where G's edges are scaled by ``reach`` at both ends."""
    size = len(neighbours)
    diagonal, edges = np.zeros(size, np.float32), np.zeros((size, 6), np.float32)
    for n in range(size):
        for side in range(6):
            other = neighbours[n, side]
            if other < size:
                weight = weights[side % 3] * reach[n] * reach[other] * root[n]
                diagonal[n] += weight * root[n]
                edges[n, side] = weight * root[other]
    return diagonal, edges


@kernel
def neighbour_products(neighbours: Array, bundle: Array) -> Array:
    """``(4, N)`` sums over the maps: of each voxel's square, and of its product with the next voxel along each axis."""
    sums = np.empty((4, len(neighbours)), np.float32)
    for n in range(len(neighbours)):
        own = load(bundle, n)
        sums[0, n] = total(own * own)
        for axis in range(3):
            sums[1 + axis, n] = total(own * load(bundle, neighbours[n, axis + 3]))
    return sums
