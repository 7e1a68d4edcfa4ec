import numpy as np
import pytest
from helpers import box, dense_data_precision

from bidsbayes.geometry import VoxelGraph
from bidsbayes.simulate.fields import prior_draw, smooth_noise
from bidsbayes.spatial import MapLikelihood, fit_map
from bidsbayes.spatial.bundles import bundle_of
from bidsbayes.spatial.noise import DataPrecision, NoiseField
from bidsbayes.spatial.tuning import RIDGE


def as_matrix(operator, size):
    return np.hstack(
        [operator(bundle_of(rows))[:-1, : len(rows)] for rows in np.split(np.eye(size), range(8, size, 8))]
    )


def test_the_precision_and_its_roots_match_dense_algebra():
    rng = np.random.default_rng(0)
    graph = VoxelGraph.from_mask(rng.random((5, 4, 3)) < 0.8, (2, 2, 4))
    precision, noise = rng.uniform(0.5, 2, graph.size), NoiseField(0.2, 0.4)
    whole = as_matrix(DataPrecision(graph, precision, noise).apply, graph.size)
    np.testing.assert_allclose(whole, dense_data_precision(graph, precision, 0.2, 0.4), atol=1e-5)
    partly = DataPrecision(graph, precision, noise, rng.random(graph.size))
    roots = np.hstack([as_matrix(root, graph.size) for root in partly.roots()])
    np.testing.assert_allclose(roots @ roots.T, as_matrix(partly.apply, graph.size), atol=1e-5)


def test_a_field_is_recovered_from_its_own_draws():
    rng = np.random.default_rng(1)
    maps = np.array([prior_draw((32, 32, 32), 1, 0.5, 0.3, rng) for _ in range(8)])
    found = NoiseField.from_null_maps(maps, box(32, 32, 32).graph)
    assert (found.own, found.coupling) == pytest.approx((0.15, 0.3), rel=0.2)


@pytest.mark.parametrize(("prior", "order", "ridge"), [("adaptive", 2, RIDGE), ("laplacian", 1, 1e-3)])
def test_sure_voxels_are_false_about_as_often_as_the_model_says(prior, order, ridge):
    grid, risks, false = box(24, 24, 24), [], []
    for rng in np.random.default_rng(2).spawn(5):
        truth, noise = prior_draw((24, 24, 24), order, ridge, 0.7, rng), smooth_noise(grid.mask, 65, 1.5, rng)
        posterior = fit_map(MapLikelihood(truth + noise[0], np.ones(len(truth)), noise[1:]), grid.graph, prior=prior)
        for sign, chance in zip((1, -1), posterior.tails(0), strict=True):
            risks.extend(1 - chance[chance > 0.95])
            false.extend(sign * truth[chance > 0.95] < 0)
    assert len(false) > 1000 and np.mean(false) < 1.5 * np.mean(risks)
