import numpy as np
import pytest
from helpers import box, dense_precision
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from bidsbayes.geometry import VoxelGraph
from bidsbayes.simulate.fields import blob, prior_draw, smooth_noise
from bidsbayes.spatial import MapLikelihood, fit_map
from bidsbayes.spatial.tuning import RIDGE

PRIORS = ["adaptive", "laplacian", "global"]


def masks():
    ball = np.linalg.norm(np.indices((13, 13, 13)) - 6, axis=0) < 6.5
    pieces = ball.copy()
    pieces[6], pieces[0, 0, 0] = False, True
    return {
        "ball": (ball, (3, 3, 3)),
        "anisotropic": (ball, (2, 2, 5)),
        "pieces": (pieces, (3, 3, 3)),
        "slice": (np.ones((30, 30, 1), bool), (3, 3, 4)),
    }


def noisy_bump(graph, rng):
    voxels = np.argwhere(graph.mask)
    truth = 2 * np.exp(-np.sum((voxels - voxels.mean(axis=0)) ** 2, axis=1) / 12)
    precision = rng.uniform(2, 8, graph.size)
    return MapLikelihood(truth + rng.standard_normal(graph.size) / np.sqrt(precision), precision)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("geometry", masks())
def test_matches_dense_algebra(prior, geometry):
    graph = VoxelGraph.from_mask(*masks()[geometry])
    likelihood = noisy_bump(graph, np.random.default_rng(3))
    posterior = fit_map(likelihood, graph, prior=prior)
    covariance = np.linalg.inv(dense_precision(posterior.field) + np.diag(likelihood.precision))
    mean, sd = covariance @ (likelihood.precision * likelihood.estimate), np.sqrt(np.diag(covariance))
    assert posterior.converged
    assert np.abs((posterior.mean - mean) / sd).max() < 0.01
    assert np.sqrt(np.mean((np.sqrt(posterior.variance) / sd - 1) ** 2)) < 0.03


def test_laplacian_strength_maximises_the_dense_evidence():
    graph, rng = box(11, 11, 11).graph, np.random.default_rng(4)
    estimate = prior_draw((11, 11, 11), 1, 1e-3, 0.5, rng) + rng.normal(0, 0.5, graph.size)
    field = fit_map(MapLikelihood(estimate, np.full(graph.size, 4.0)), graph, prior="laplacian").field
    eigenvalues, vectors = np.linalg.eigh(dense_precision(field.with_strength(1.0)))

    def surprise(log_strength):
        variances = 1 / (np.exp(log_strength) * eigenvalues) + 0.25
        return np.sum(np.log(variances) + (vectors.T @ estimate) ** 2 / variances)

    assert field.strength == pytest.approx(np.exp(minimize_scalar(surprise).x), rel=0.05)


@pytest.mark.parametrize("fwhm", [0, 1.5])
@pytest.mark.parametrize(
    ("prior", "order", "ridge"), [("adaptive", 2, RIDGE), ("laplacian", 1, 1e-3), ("global", 0, 0)]
)
def test_intervals_cover_a_truth_drawn_from_the_prior(prior, order, ridge, fwhm):
    grid, covered = box(24, 24, 24), []
    for rng in np.random.default_rng(5).spawn(4):
        truth, noise = prior_draw((24, 24, 24), order, ridge, 0.2, rng), smooth_noise(grid.mask, 65, fwhm, rng)
        posterior = fit_map(MapLikelihood(truth + noise[0], np.ones(len(truth)), noise[1:]), grid.graph, prior=prior)
        covered.append(np.abs(posterior.mean - truth) < 1.96 * np.sqrt(posterior.variance))
    assert 0.94 <= np.mean(covered) <= 0.96


@pytest.mark.parametrize("prior", PRIORS)
def test_smooth_noise_is_not_taken_for_signal(prior):
    grid = box(24, 24, 24)
    noise = smooth_noise(grid.mask, 65, 2, np.random.default_rng(6))

    def sure(nulls):
        posterior = fit_map(MapLikelihood(noise[0], np.ones(noise.shape[1]), nulls), grid.graph, prior=prior)
        return np.mean(posterior.mean / np.sqrt(posterior.variance) > 3.09)

    assert sure(noise[1:]) <= 0.001
    if prior == "adaptive":
        assert sure(None) > 0.005


def test_the_adaptive_prior_keeps_a_peak_that_one_strength_flattens():
    grid, rng = box(24, 24, 24), np.random.default_rng(7)
    truth = 6 * blob(grid, (36, 36, 36), 4.5)
    likelihood = MapLikelihood(truth + rng.standard_normal(len(truth)), np.ones(len(truth)))
    adaptive, single = (fit_map(likelihood, grid.graph, prior=prior).mean.max() for prior in PRIORS[:2])
    assert adaptive > 4.5 > single


@settings(max_examples=10)
@given(st.sampled_from(PRIORS), st.integers(-20, 20), st.sampled_from([-1, 1]))
def test_units_and_sign_do_not_matter(prior, power, sign):
    graph, scale = box(8, 8, 8).graph, sign * 2.0**power
    likelihood = noisy_bump(graph, np.random.default_rng(8))
    plain = fit_map(likelihood, graph, prior=prior)
    scaled = fit_map(MapLikelihood(likelihood.estimate * scale, likelihood.precision / scale**2), graph, prior=prior)
    np.testing.assert_allclose(scaled.mean / scale, plain.mean, atol=1e-3)
    np.testing.assert_allclose(scaled.variance / scale**2, plain.variance, rtol=1e-2)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 1), (1, 9, 1)])
def test_tiny_masks_give_finite_maps(prior, shape):
    graph = box(*shape).graph
    posterior = fit_map(noisy_bump(graph, np.random.default_rng(9)), graph, prior=prior)
    assert np.isfinite(posterior.mean).all() and (posterior.variance > 0).all()
