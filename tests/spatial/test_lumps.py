import numpy as np
import pytest
from helpers import box, dense_precision
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bidsbayes.geometry import VoxelGraph
from bidsbayes.inference.false_discovery import probability_real
from bidsbayes.simulate.fields import smooth_noise
from bidsbayes.spatial.bundles import bundle_of
from bidsbayes.spatial.field import Field
from bidsbayes.spatial.lumps import SmoothedNoise
from bidsbayes.spatial.peaks import peak_heights, summits
from bidsbayes.spatial.smoothing import smooth


def ragged_graph(rng):
    return VoxelGraph.from_mask(rng.random((6, 5, 4)) < 0.8, (2, 3, 4))


@given(st.integers(0, 10**6))
def test_smoothing_is_a_power_of_the_dense_averaging_matrix(seed):
    graph = ragged_graph(rng := np.random.default_rng(seed))
    step = np.eye(graph.size) - dense_precision(Field(graph, 1, 0.0, 1.0)) / (2 * graph.weights.sum() + 2)
    maps = rng.normal(size=(9, graph.size))
    expected = [maps @ np.linalg.matrix_power(step, count) for count in (1, 2, 7)]
    np.testing.assert_allclose(smooth(graph, maps, [1, 2, 7]), expected, atol=1e-5)


def test_wide_smoothing_keeps_the_sum_and_has_the_stated_width():
    grid, steps = box(41, 41, 41), [3, 5, 13, 30]
    distances = grid.distances((60, 60, 60)) / 3
    spread = smooth(grid.graph, (distances == 0)[None], steps)[:, 0]
    np.testing.assert_allclose(spread.sum(axis=1), 1, rtol=1e-4)
    np.testing.assert_allclose(spread @ distances**2 / 3, np.divide(steps, 4), rtol=1e-3)


@given(st.integers(0, 10**6))
def test_peaks_are_those_of_a_maximum_filter_and_every_voxel_climbs_to_one(seed):
    graph = ragged_graph(rng := np.random.default_rng(seed))
    heights = rng.normal(size=graph.size).astype(np.float32)
    volume = np.full(graph.mask.shape, -np.inf)
    volume[graph.mask] = heights
    around = ndimage.maximum_filter(volume, footprint=ndimage.generate_binary_structure(3, 1), mode="nearest")
    peaks, tops = np.flatnonzero(around[graph.mask] == heights), summits(graph.neighbours, heights)
    assert set(tops) == set(peaks) and (heights[tops] >= heights).all()
    found = peak_heights(graph.neighbours, bundle_of(heights[None])[None], np.ones((1, graph.size), np.float32))
    assert sorted(found) == sorted(heights[peaks][heights[peaks] > 0])


def test_findings_in_noise_pass_in_half_of_the_stated_share_of_studies():
    rng = np.random.default_rng(0)
    best = np.array([probability_real(200 * rng.random(200)).max() for _ in range(4000)])
    assert np.mean(best > 0.95) == pytest.approx(0.025, abs=0.008)


def test_many_findings_are_real_as_often_as_is_said():
    rng = np.random.default_rng(1)
    real = np.arange(40_000) < 2000
    stated = probability_real(40_000 * np.where(real, rng.beta(0.2, 30, len(real)), rng.random(len(real))))
    for low, high in ((0.3, 0.7), (0.7, 0.95), (0.95, 1)):
        chosen = (stated > low) & (stated <= high)
        assert real[chosen].mean() == pytest.approx(stated[chosen].mean(), abs=0.06)


@pytest.mark.parametrize("fwhm", [0, 2.5])
def test_the_best_lump_of_noise_is_seldom_thought_real(fwhm):
    grid, best = box(14, 14, 14), []
    for rng in np.random.default_rng(2).spawn(4):
        maps = smooth_noise(grid.mask, 64 + 50, fwhm, rng)
        noise = SmoothedNoise(grid.graph, maps[:64], np.ones(grid.graph.size))
        best += [
            lumps.real.max() for scores in maps[64:] for lumps in noise.rises_and_dips(noise.smooth_scores(scores))
        ]
    assert np.mean(np.array(best) > 0.95) < 0.05
    assert 0.1 < np.mean(np.array(best) > 0.5) < 0.5
