"""What the data say about one map, before any prior."""

from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np

from bidsbayes.compute.lanes import WIDTH
from bidsbayes.geometry import Graph
from bidsbayes.spatial.bundles import bundle_of, random_signs


@dataclass(frozen=True, eq=False)
class MapLikelihood:
    """A Gaussian likelihood at each of N voxels.

    Attributes
    ----------
    estimate, precision : ndarray
        ``(N,)`` each voxel's estimate, and the inverse of its variance.
    null_maps : ndarray or None
        ``(S, N)``. Independent draws of the estimate's error, times ``sqrt(precision)``. They carry the noise's spatial
        covariance. ``None`` says that voxels have independent noise.
    loading : tuple of float
        ``(K,)``. The error, as a sum of K independent sources that all contrasts of one fit share. Their draws are then
        joint.
    freedom : float
        For a group, how many residual maps its variances rest on. Any null maps past that many are simulated.
    """

    estimate: np.ndarray
    precision: np.ndarray
    null_maps: np.ndarray | None = None
    loading: tuple[float, ...] = (1.0,)
    freedom: float = np.inf

    def __repr__(self) -> str:
        count = 0 if self.null_maps is None else len(self.null_maps)
        return f"<MapLikelihood | {len(self.estimate):,} voxels, {count} null maps>"

    def in_units_of(self, unit: float) -> MapLikelihood:
        """The likelihood of the map divided by ``unit``, in single precision."""
        return MapLikelihood(
            (self.estimate / unit).astype(np.float32),
            (self.precision * unit**2).astype(np.float32),
            None if self.null_maps is None else np.asarray(self.null_maps, np.float32),
            self.loading,
            self.freedom,
        )

    def within(self, kept: np.ndarray) -> MapLikelihood:
        """The likelihood at only the voxels where ``(N,)`` is true."""
        nulls = None if self.null_maps is None else self.null_maps[:, kept]
        return replace(self, estimate=self.estimate[kept], precision=self.precision[kept], null_maps=nulls)

    @property
    def null_sd(self) -> float:
        """The typical size of a null map's values: one, until shared noise is taken out of them."""
        if self.null_maps is None:
            return 1.0
        return float(np.std(self.null_maps[:, :: 1 + len(self.estimate) // 2000])) + 1e-30

    def redundancy(self, graph: Graph) -> float:
        """One plus the summed correlation of a voxel's noise with its neighbours', and at least one."""
        if self.null_maps is None:
            return 1.0
        bundle = bundle_of(self.null_maps[:WIDTH])
        pairs = sum(np.vdot(bundle[:-1], bundle.take(following, axis=0)) for following in graph.following)
        return max(1.0, 1 + 2 * float(pairs / np.vdot(bundle, bundle)))

    def null_bundle(self, index: int, rng: np.random.Generator) -> np.ndarray:
        """Bundle number ``index`` of the null maps, which repeat once they run out; or else white noise."""
        if self.null_maps is None:
            return random_signs(len(self.estimate), rng)
        return bundle_of(self.null_maps[np.arange(index * WIDTH, (index + 1) * WIDTH) % len(self.null_maps)])

    def noise_draws(self, shared: np.random.Generator, count: int = WIDTH) -> np.ndarray:
        """A bundle of ``count`` Gaussian maps with the null maps' covariance, from a stream that contrasts share."""
        nulls = self.null_maps
        loading = np.divide(self.loading, np.linalg.norm(self.loading))
        shape = (count, len(self.estimate if nulls is None else nulls), len(loading))
        weights = (shared.standard_normal(shape) @ loading).astype(np.float32)
        return bundle_of(weights if nulls is None else weights @ nulls / np.float32(np.sqrt(len(nulls))))

    def own_seed(self, seed: int) -> int:
        """A seed for what no other map shares, so that the draws of two are not alike by accident."""
        # The voxels' order, unlike their values, does not depend on units or on a processor's rounding.
        return seed << 32 | crc32(np.argsort(self.estimate[:: 1 + len(self.estimate) // 64], kind="stable").tobytes())
