"""What the data say about one map, before any prior."""

from dataclasses import dataclass

import numpy as np

from bidsbayes.compute.lanes import WIDTH
from bidsbayes.spatial.bundles import bundle_of, random_signs
from bidsbayes.spatial.graph import VoxelGraph


@dataclass(frozen=True, eq=False)
class MapLikelihood:
    """A Gaussian likelihood at each of N voxels.

    Attributes
    ----------
    estimate, precision : (N,)
    null_maps : (S, N) or None
        Independent draws of the estimate's error, times ``sqrt(precision)``. They carry the noise's
        spatial covariance. ``None`` says that voxels have independent noise.
    """

    estimate: np.ndarray
    precision: np.ndarray
    null_maps: np.ndarray | None = None

    def in_units_of(self, unit: float) -> "MapLikelihood":
        """The likelihood of the map divided by ``unit``, in single precision."""
        return MapLikelihood(
            (self.estimate / unit).astype(np.float32),
            (self.precision * unit**2).astype(np.float32),
            None if self.null_maps is None else np.asarray(self.null_maps, np.float32),
        )

    def redundancy(self, graph: VoxelGraph) -> float:
        """One plus the summed correlation of a voxel's noise with its neighbours', and at least one."""
        if self.null_maps is None:
            return 1.0
        bundle = bundle_of(self.null_maps[:WIDTH])
        pairs = sum(np.vdot(bundle[:-1], bundle.take(following, axis=0)) for following in graph.neighbours.T[3:])
        return max(1.0, 1 + 2 * float(pairs / np.vdot(bundle, bundle)))

    def null_bundle(self, index: int, rng: np.random.Generator) -> np.ndarray:
        """Bundle number ``index`` of the null maps, which repeat once they run out; or else white noise."""
        if self.null_maps is None:
            return random_signs(len(self.estimate), rng)
        return bundle_of(self.null_maps[np.arange(index * WIDTH, (index + 1) * WIDTH) % len(self.null_maps)])

    def noise_draws(self, rng: np.random.Generator, count: int = WIDTH) -> np.ndarray:
        """A bundle of ``count`` Gaussian maps with the null maps' covariance."""
        if (nulls := self.null_maps) is None:
            return bundle_of(rng.standard_normal((count, len(self.estimate)), np.float32))
        return bundle_of(rng.normal(0, len(nulls) ** -0.5, (count, len(nulls))).astype(np.float32) @ nulls)
