"""Noise that is correlated over space, as a first-order Markov field.

At the scales of activation, the power of real fMRI noise falls about as the inverse square of spatial frequency, as
such a field's does. A likelihood that knows this does not take a smooth patch of noise for many independent witnesses.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import nnls

from bidsbayes.compute.stencil import apply_stencil
from bidsbayes.geometry import Graph
from bidsbayes.spatial import kernels, tuning
from bidsbayes.spatial.bundles import Source, empty_bundle, scaled
from bidsbayes.spatial.field import edge_root

_MAPS = 8
_FEWEST_VOXELS = 100
# Bands of the Laplacian's eigenvalue. Anything finer than the last is never trusted against a prior.
_BAND_EDGES = np.geomspace(0.2, 8, 7)


@dataclass(frozen=True)
class NoiseField:
    """The precision ``own I + coupling G`` of standardised noise, for a graph's Laplacian G. The default is white."""

    own: float = 1.0
    coupling: float = 0.0

    @classmethod
    def from_null_maps(cls, null_maps: np.ndarray | None, graph: Graph, n_threads: int | None = 1) -> NoiseField:
        """The field whose spectrum is nearest in ratio to that of ``(S, N)`` maps, with every band counting alike."""
        if null_maps is None or graph.size < _FEWEST_VOXELS or not graph.n_dimensions:
            return cls()
        spectra = graph.spectra()
        power = spectra.power(null_maps[:_MAPS], n_threads).ravel()
        eigenvalues = spectra.eigenvalues.ravel()
        bands = np.digitize(eigenvalues, _BAND_EDGES)
        counts, *sums = (np.bincount(bands, part)[: len(_BAND_EDGES)] for part in (None, power, power * eigenvalues))
        used = counts > 0
        own, coupling = nnls(np.transpose(sums)[used] / counts[used, None], np.ones(used.sum()))[0]
        return cls(max(float(own), tuning.LEAST_WHITE_PRECISION), float(coupling))


class DataPrecision:
    """The precision matrix of an estimate's errors, ``D = sqrt(H) W sqrt(H)``, for ``(N,)`` voxelwise precisions H.

    W is a noise field's precision where ``share`` is one, and the identity where it is zero.
    """

    def __init__(
        self, graph: Graph, precision: np.ndarray, noise: NoiseField | None = None, share: float | np.ndarray = 1.0
    ) -> None:
        noise = noise or NoiseField()
        shares = np.full(graph.size, share, np.float32)
        self.graph = graph
        self.coupled = bool(noise.coupling)
        self.root = np.sqrt(precision, dtype=np.float32)
        self.own = np.square(self.root) * (1 + shares * np.float32(noise.own - 1))
        self._reach = np.sqrt(shares * np.float32(noise.coupling))
        # What multiplies the Laplacian, roughly, at each voxel.
        self.stiffness = np.square(self.root * self._reach)
        self.diagonal = self.own
        self.edges = np.zeros((0, 6), np.float32)
        if self.coupled:
            degree, self.edges = kernels.weighted_edges(
                graph.neighbours, graph.kernel_weights(), self._reach, self.root
            )
            self.diagonal = self.own + degree

    def apply(self, bundle: np.ndarray) -> np.ndarray:
        """``D bundle``."""
        if not self.coupled:
            return scaled(bundle, self.diagonal)
        out = empty_bundle(self.graph.size)
        apply_stencil(self.graph.neighbours, self.edges, self.diagonal, np.ones_like(self.root), bundle, out)
        return out

    def scores(self, standardised: np.ndarray) -> np.ndarray:
        """``D errors``, for a bundle of errors times ``sqrt(H)``."""
        return self.apply(scaled(standardised, 1 / self.root))

    def roots(self) -> list[Source]:
        """Linear maps R of bundles whose ``R R'`` sum to D."""

        def along(following: np.ndarray, weights: np.ndarray) -> Source:
            differences = edge_root(following, weights * self._reach * self._reach.take(following, mode="clip"))
            return lambda values: scaled(differences(values), self.root)

        rows = zip(self.graph.following, self.graph.following_weights, strict=True) if self.coupled else ()
        return [partial(scaled, scale=np.sqrt(self.own)), *(along(*row) for row in rows if row[1].any())]
