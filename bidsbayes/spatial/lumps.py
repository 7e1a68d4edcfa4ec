"""Which of a map's lumps are real.

A lump is a peak of the smoothed unshrunk map, with every voxel that climbs to it. Noise has lumps too. The null maps
show how many of each height, and so how probable it is that one of the map's own is more than noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc, fdtri, ndtri

from bidsbayes.compute.lanes import WIDTH
from bidsbayes.compute.threads import blocks, thread_map
from bidsbayes.geometry import Graph
from bidsbayes.geometry.mesh_graph import MeshGraph
from bidsbayes.inference.false_discovery import probability_real
from bidsbayes.spatial import tuning
from bidsbayes.spatial.bundles import bundle_of, sum_of_squares
from bidsbayes.spatial.peaks import peak_heights, summits
from bidsbayes.spatial.smoothing import diffuse, smooth

Array = np.ndarray

_FEWEST_NULL_MAPS = 4
_WHITE_NULL_MAPS = 64
# The tail is fitted to this many of each null map's highest peaks, on average.
_PEAKS_IN_TAIL = 4
# A sum of several squared maps is rougher than one. At the heights that matter it has up to twice the peaks.
_MOST_EXTRA_PEAKS = 2
# Keeps a matched filter from resting on a tiny difference between two smoothings.
_FILTER_RIDGE = 0.01


@dataclass(frozen=True, eq=False)
class Lumps:
    """Each voxel's lump ``(N,)``, numbered from zero, and the probability ``(L,)`` that each lump is real."""

    labels: Array
    real: Array

    def __repr__(self) -> str:
        return f"<Lumps | {len(self.real):,} lumps, {np.sum(self.real > 0.95):,} real with probability 0.95>"

    @property
    def at_voxels(self) -> Array:
        """The probability ``(N,)`` that each voxel's lump is real."""
        return self.real[self.labels]

    def highest(self, values: Array) -> Array:
        """The largest of ``(N,)`` values in each voxel's lump, and at least zero."""
        peaks = np.zeros(len(self.real), values.dtype)
        np.maximum.at(peaks, self.labels, values)
        return peaks[self.labels]

    def all_real(self, order: Array) -> Array:
        """The probability ``(N,)`` that the lumps of a voxel, and of all before it in this order, are real."""
        lumps, first = np.unique(self.labels[order], return_index=True)
        factors = np.ones(len(order))
        joint = np.empty(len(order))
        factors[first] = self.real[lumps]
        joint[order] = np.cumprod(factors)
        return joint

    def draw(self, rng: np.random.Generator) -> Array:
        """Whether each voxel's lump is real, ``(N,)``, in one draw."""
        return (rng.random(len(self.real)) < self.real)[self.labels]


class SmoothedNoise:
    """What noise alone looks like after smoothing, learnt from null maps.

    Maps come as scores, which are estimates over their standard errors.

    Parameters
    ----------
    null_maps : ndarray or None
        ``(S, N)`` scores of no effect, or ``None`` for white noise.
    errors : ndarray
        ``(N,)`` the standard errors.
    freedom : float
        For a group, how many residual maps its variances rest on.
    """

    def __init__(
        self,
        graph: Graph,
        null_maps: Array | None,
        errors: Array,
        freedom: float = np.inf,
        seed: int = 0,
        n_threads: int | None = 1,
    ) -> None:
        if null_maps is None or len(null_maps) < _FEWEST_NULL_MAPS:
            null_maps = np.random.default_rng(seed).standard_normal((_WHITE_NULL_MAPS, graph.size), np.float32)
        self.graph = graph
        self._errors = errors
        self._count = len(null_maps)
        # Noisy voxels count for less. Quiet ones do not count for more, lest one of them make a lump alone.
        self._weights = np.square(np.minimum(np.median(errors) / errors, 1)).astype(np.float32)
        self._freedom = 1 / (1 / self._count + 1 / (tuning.VOXELS_OF_FREEDOM * freedom))
        self._extra_noise = 1.0 if np.isfinite(freedom) else tuning.LARGEST_EXTRA_NOISE
        self._steps = _steps_on(graph)

        sizes = np.sqrt(np.einsum("sn,sn->n", null_maps, null_maps, dtype=np.float32)) + np.float32(1e-20)
        scale = self._weights * np.maximum(tuning.LEAST_NULL_SD * np.median(sizes) / sizes, 1)
        smoothed = thread_map(
            lambda rows: diffuse(graph, bundle_of(null_maps[rows] * scale), self._steps),
            blocks(self._count, WIDTH),
            n_threads,
        )
        self._filters = _matched_filters([part[1:] for part in smoothed[:2]], self._steps[1:], graph.n_dimensions)

        def filter_in_place(bundles: Array) -> Array:
            bundles[1:] = np.tensordot(self._filters, bundles[1:], 1)
            return np.array([*map(sum_of_squares, bundles)])

        # The support's smoothing and the most, which is the last filter, stay plain.
        sds = np.sqrt(sum(thread_map(filter_in_place, smoothed, n_threads)) / self._count + np.float32(1e-30))
        self._plain_sds = sds[[0, -1]]
        self._sds = sds[1:]
        self._null_peaks = self._peaks_of([part[1:] for part in smoothed], n_threads)

    def smooth_scores(self, scores: Array) -> Array:
        """``(widths, 2, N)``: at each width, the weighted sums of ``(N,)`` scores, and of their precisions' roots."""
        return smooth(self.graph, self._weights * np.array([scores, 1 / self._errors]), self._steps)

    def local_means(self, smoothed: Array) -> tuple[Array, Array]:
        """From ``smooth_scores``: the support's and the widest local means, and their sds, each ``(2, N)``."""
        sums, totals = smoothed[[0, -1]].swapaxes(0, 1)
        return sums / totals, self._plain_sds / totals

    def rises_and_dips(self, smoothed: Array) -> tuple[Lumps, Lumps]:
        """From ``smooth_scores``: the lumps of the scores, and those of their negative."""
        filtered = self._filtered(smoothed[:, :1])[:, 0]
        signed = np.copysign(self._without_extra_noise(np.square(filtered), 1), filtered)
        return self._lumps(signed.max(axis=0), 1, sides=1), self._lumps(-signed.min(axis=0), 1, sides=1)

    def lumps_of_any(self, scores: Array) -> Lumps:
        """The lumps of the mean square of ``(K, N)`` independent scores."""
        sums = []
        for rows in blocks(len(scores), WIDTH):
            smoothed = smooth(self.graph, scores[rows] * self._weights, self._steps)
            sums.append(np.square(self._filtered(smoothed)).sum(axis=1))
        heights = self._without_extra_noise(np.sum(sums, axis=0) / len(scores), len(scores)).max(axis=0)
        return self._lumps(heights, len(scores), sides=2)

    def _filtered(self, smoothed: Array) -> Array:
        """``(filters, K, N)`` in sds of the noise, from K maps at each width."""
        return np.tensordot(self._filters, smoothed[1:], 1) / self._sds[:, None]

    def _without_extra_noise(self, squares: Array, count: int) -> Array:
        """Most voxels have no effect, so their median shows a map's own level of noise (Efron 2004, JASA 99:96)."""
        levels = np.median(squares[:, :: 1 + self.graph.size // 8000], axis=1) / fdtri(count, self._count, 0.5)
        return squares / levels.clip(1, self._extra_noise**2)[:, None]

    def _peaks_of(self, filtered: list[Array], n_threads: int | None) -> Array:
        """The null maps' peaks and troughs, as rising squared normal scores."""
        scales = 1 / (self._sds * np.float32(np.sqrt(self._count)))

        def of_both_signs(bundles: Array) -> Array:
            return np.concatenate([peak_heights(self.graph.neighbours, bundles, one) for one in (scales, -scales)])

        shares = np.square(np.concatenate(thread_map(of_both_signs, filtered, n_threads)), dtype=float)
        # Against the other maps alone, a peak is a Student's t. This makes it normal (Wallace 1959, Ann. Math. Stat.).
        return np.sort(-(self._count - 1.5) * np.log1p(-shares.clip(max=1 - 1e-6)))

    def _lumps(self, heights: Array, count: int, sides: int) -> Lumps:
        """``heights`` are mean squares of ``count`` scores, and are negative where a one-sided test has no interest."""
        peaks, labels = np.unique(summits(self.graph.neighbours, heights.astype(np.float32)), return_inverse=True)
        positive = heights[peaks] > 0
        freedom = 1 / (1 / self._freedom + (1 - 1 / count) / tuning.SHARED_ERROR_FREEDOM)
        chances = fdtrc(count, freedom, heights[peaks[positive]].astype(float))
        expected = self._expected(np.square(ndtri(np.maximum(chances, 1e-300) / 2)))
        real = np.zeros(len(peaks))
        real[positive] = probability_real(expected * sides * min(count, _MOST_EXTRA_PEAKS))
        return Lumps(labels, real)

    def _expected(self, squares: Array) -> Array:
        """How many peaks of one sign a null map has above these squared normal scores."""
        nulls = self._null_peaks
        in_tail = min(_PEAKS_IN_TAIL * self._count, len(nulls) // 2)
        start = nulls[-in_tail - 1]
        # A normal score's square falls off with a scale of two, so a few peaks cannot show a much thinner tail.
        scale = max(float(np.mean(nulls[-in_tail:] - start)), 2.0)
        in_tails = in_tail * np.exp(-np.maximum(squares - start, 0) / scale)
        return np.where(squares > start, in_tails, len(nulls) - np.searchsorted(nulls, squares)) / (2 * self._count)


def _steps_on(graph: Graph) -> list[int]:
    """The numbers of steps of smoothing on this grid, no two alike: that of the support, then the lumps'."""
    factor = (graph.zoom * min(tuning.COARSEST_VOXEL_MM / graph.step, 1)) ** 2
    usual = (tuning.MESH_SUPPORT_STEPS if isinstance(graph, MeshGraph) else tuning.SUPPORT_STEPS, *tuning.LUMP_STEPS)
    steps: dict[int, int] = {}
    for count in sorted(usual):
        steps[count] = max(round(count * factor), max(steps.values(), default=0) + 1)
    return [steps[count] for count in usual]


def _matched_filters(smoothed: list[Array], steps: list[int], n_dimensions: int) -> Array:
    """Mixtures of the smoothings that best show a bump of each width in this noise. The last is the widest alone."""
    sample = np.hstack([bundles[:, :: 1 + bundles.shape[1] // 8000].reshape(len(steps), -1) for bundles in smoothed])
    noise = (sample @ sample.T).astype(float)
    responses = np.add.outer(steps, steps) ** (-n_dimensions / 2)
    filters = np.linalg.solve(noise + _FILTER_RIDGE * np.diag(np.diag(noise)), responses).T
    filters[-1] = np.eye(len(steps))[-1]
    return (filters / np.abs(filters).max(axis=1, keepdims=True)).astype(np.float32)
