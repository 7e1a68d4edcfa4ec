"""Gaussian Markov random fields on a graph (Siden et al. 2017, NeuroImage 146:211)."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from bidsbayes.compute.stencil import Weights, apply_stencil
from bidsbayes.geometry import Graph
from bidsbayes.spatial import kernels
from bidsbayes.spatial.bundles import Source, empty_bundle, scaled


@dataclass(frozen=True, eq=False)
class Field:
    """A zero-mean prior on a map, given by its precision matrix P.

    With G the graph's Laplacian and ``L = G + ridge I``:

    - order 0: ``P = strength I``
    - order 1: ``P = strength L``
    - order 2: ``P = L diag(strength) L``, the only order whose strength may vary over the N voxels
    """

    graph: Graph
    order: Literal[0, 1, 2]
    ridge: float
    strength: float | np.ndarray

    def __repr__(self) -> str:
        return (
            f"<Field | order {self.order}, {self.graph.size:,} voxels, median strength {np.median(self.strength):.3g}>"
        )

    def with_strength(self, strength: float | np.ndarray) -> Field:
        """The same kind of field, with another strength."""
        return replace(self, strength=strength)

    @cached_property
    def strengths(self) -> np.ndarray:
        """The strength at every voxel, ``(N,)``."""
        return np.full(self.graph.size, self.strength, np.float32)

    @cached_property
    def stencil(self) -> tuple[np.ndarray, Weights, np.ndarray]:
        """L as the kernels take it: neighbours, weights, and its diagonal."""
        graph = self.graph
        if self.order == 0:
            return graph.neighbours, graph.kernel_weights(0), np.ones(graph.size, np.float32)
        return graph.neighbours, graph.kernel_weights(), graph.degree + np.float32(self.ridge)

    def energies(self, bundle: np.ndarray) -> np.ndarray:
        """Each voxel's term of ``x' P x`` for each map of a bundle, ``(N + 1, 8)``."""
        if self.order == 2:
            return np.square(self.innovations(bundle))
        return bundle * self.apply_stencil(bundle, self.strengths)

    def apply_stencil(self, bundle: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """``diag(scale) L bundle``."""
        out = empty_bundle(self.graph.size)
        apply_stencil(*self.stencil, scale, bundle, out)
        return out

    def innovations(self, bundle: np.ndarray) -> np.ndarray:
        """``sqrt(strength) L bundle``: under an order-2 field, these are independent with unit variance."""
        return self.apply_stencil(bundle, np.sqrt(self.strengths))

    def from_innovations(self, innovations: np.ndarray) -> np.ndarray:
        """The transpose of ``innovations``: it gives a white bundle the covariance P of an order-2 field."""
        return self.apply_stencil(scaled(innovations, np.sqrt(self.strengths)), np.ones_like(self.strengths))

    def roots(self) -> list[Source]:
        """Linear maps R of bundles whose ``R R'`` sum to P. Fed white noise, they sum to a draw of N(0, P)."""
        if self.order == 2:
            return [self.from_innovations]
        own = partial(scaled, scale=np.sqrt(self.strengths * (self.ridge if self.order else 1)))
        rows = zip(self.graph.following, self.graph.following_weights, strict=True) if self.order else ()
        edges = [edge_root(following, self.strengths * weights) for following, weights in rows if weights.any()]
        return [own, *edges]


def edge_root(following: np.ndarray, weights: np.ndarray) -> Source:
    """The linear map R whose ``R R'`` is the Laplacian of one edge from each place, with these ``(N,)`` weights."""
    roots = np.sqrt(weights)
    return lambda bundle: kernels.edge_differences(following, scaled(bundle, roots))


@dataclass(frozen=True, eq=False)
class LearntField:
    """A field at its learnt strength, with each round's change in log strength (root mean square)."""

    field: Field
    changes: tuple[float, ...]
    converged: bool

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<LearntField | order {self.field.order}, {len(self.changes)} rounds, {state}>"
