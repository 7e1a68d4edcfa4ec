"""The product of a graph's sparse matrix with eight maps at once.

Each row of ``neighbours`` lists a place's, with N for none. On a lattice it is unsigned, and holds the preceding place
along each of three axes, then the following one. On a mesh it is signed, of any width, and in rising order. Kernels are
compiled apart for the two.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from bidsbayes.compute.jit import inlined, kernel
from bidsbayes.compute.lanes import fill, load, store

Array = np.ndarray
# One weight for each axis of a lattice, or an array with one for each entry of ``neighbours``.
Weights = tuple[np.float32, ...] | np.ndarray


def edge_weight(weights: Weights, n: int, first: int, axis: int) -> Any:
    """The weight of the edge to ``neighbours[n, first + axis]``."""
    raise NotImplementedError("Only kernels call this.")


@overload(edge_weight, inline="always")
def _weight_by_type(weights: Any, n: Any, first: Any, axis: Any) -> Any:
    def of_edge(weights: Any, n: Any, first: Any, axis: Any) -> Any:
        return weights[n, first + axis]

    def of_axis(weights: Any, n: Any, first: Any, axis: Any) -> Any:
        return weights[axis]

    return of_edge if isinstance(weights, types.Array) else of_axis


def is_mesh(neighbours: Array) -> bool:
    """Whether the table is a mesh's. It is known when a kernel is compiled."""
    raise NotImplementedError("Only kernels call this.")


@overload(is_mesh, inline="always")
def _is_mesh_by_type(neighbours: Any) -> Any:
    signed = neighbours.dtype.signed

    def answer(neighbours: Any) -> bool:
        return signed

    return answer


@inlined
def n_sides(neighbours: Array) -> int:
    """The table's width."""
    return neighbours.shape[1] if is_mesh(neighbours) else 6


@inlined
def across(x: Array, neighbours: Array, n: int, first: int, weights: Weights) -> Any:
    """On a lattice, the weighted sum of the preceding (``first=0``) or following (3) neighbours along two axes."""
    far = load(x, neighbours[n, first]) * edge_weight(weights, n, first, 0)
    return far + load(x, neighbours[n, first + 1]) * edge_weight(weights, n, first, 1)


@inlined
def around(x: Array, neighbours: Array, n: int, weights: Weights) -> Any:
    """The weighted sum of all of a place's neighbours."""
    before = across(x, neighbours, n, 0, weights) + load(x, neighbours[n, 2]) * edge_weight(weights, n, 0, 2)
    six = before + (across(x, neighbours, n, 3, weights) + load(x, neighbours[n, 5]) * edge_weight(weights, n, 3, 2))
    rest = fill(0)
    for side in range(6, n_sides(neighbours)):
        if neighbours[n, side] == len(neighbours):
            break
        rest = rest + load(x, neighbours[n, side]) * edge_weight(weights, n, side, 0)
    return six + rest if is_mesh(neighbours) else six


@kernel
def apply_stencil(neighbours: Array, weights: Weights, diagonal: Array, scale: Array, x: Array, out: Array) -> None:
    """``out = diag(scale) L x``, where L has this diagonal, and minus the edge's weight between neighbours."""
    for n in range(len(neighbours)):
        store(out, n, (load(x, n) * diagonal[n] - around(x, neighbours, n, weights)) * scale[n])
