from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from helpers import box
from hypothesis import given, settings
from hypothesis import strategies as st

from bidsbayes.glm import ContrastMaps, VoxelClass
from bidsbayes.inference.chains import Sampler
from bidsbayes.simulate.claims import Claims, bounded_blobs
from bidsbayes.simulate.fields import smooth_noise
from bidsbayes.spatial import MapLikelihood, fit_map
from bidsbayes.spatial.protected import protect

GRID = box(18, 18, 18)


def likelihood_of(truth, rng, grid=GRID, fwhm=1.5):
    noise = smooth_noise(grid.mask, 65, fwhm, rng)
    return MapLikelihood(truth + noise[0], np.ones(grid.graph.size), noise[1:])


def maps_of(likelihood, grid=GRID, **options):
    return ContrastMaps(grid, likelihood, protect(fit_map(likelihood, grid.graph, n_threads=1, **options), n_threads=1))


@pytest.mark.parametrize("prior", ["adaptive", "laplacian", "global", "flat"])
def test_under_every_prior_noise_shows_nothing_and_blobs_show_little_that_is_false(prior):
    null, blobs = [], []
    for rng in np.random.default_rng(0).spawn(8):
        truth = 7 * bounded_blobs(GRID, 2, 3.5, rng)
        likelihood = likelihood_of(0, rng)
        null.append(asdict(Claims.from_maps(maps_of(likelihood, prior=prior), 0 * truth, 0)))
        likelihood = replace(likelihood, estimate=likelihood.estimate + truth)
        blobs.append(asdict(Claims.from_maps(maps_of(likelihood, prior=prior), truth, 0)))
    assert pd.DataFrame(null)[["any_activated", "any_deactivated", "joint_false"]].sum().max() <= 1
    found = pd.DataFrame(blobs).mean()
    assert found["false"] < found["expected_false"] + 0.02 and found["joint_false"] <= 1 / 8
    assert found["cores_found"] > (0.3 if prior == "global" else 0.6)  # with no spatial model, peaks shrink far more
    assert found["covered"] > 0.87 and found["called_negligible"] == 0


@pytest.mark.parametrize("sampler", [None, Sampler(1200, n_threads=1)])
def test_draws_hold_exact_zeros_and_give_the_ppm_and_the_joint_ppm(sampler):
    grid = box(11, 11, 11)
    truth = 4 * bounded_blobs(grid, 1, 3.5, rng := np.random.default_rng(1))
    posterior = maps_of(likelihood_of(truth, rng, grid), grid, sampler=sampler).posterior
    draws = posterior.draws(1200)
    assert np.mean(draws[:, truth == 0] == 0) > 0.8
    for threshold in (-0.5, 0, 2):
        above, below = posterior.tails(threshold)
        np.testing.assert_allclose(np.mean(draws > threshold, axis=0), above, atol=0.06)
        np.testing.assert_allclose(np.mean(draws < -threshold, axis=0), below, atol=0.06)
    joint = posterior.joint_probability(0)
    assert (joint <= posterior.tails(0)[0] + 1e-3).all() and np.sum(joint > 0.9) > 10
    assert 0.87 < np.mean((draws[:, joint > 0.9] > 0).all(axis=1)) < 0.99


@pytest.mark.parametrize("sampler", [None, Sampler(400, n_threads=1)])
def test_the_joint_ppm_at_a_negative_threshold_agrees_with_draws(sampler):
    grid, rng = box(11, 11, 11), np.random.default_rng(1)
    truth = -4 * bounded_blobs(grid, 1, 3.5, rng)
    posterior = maps_of(likelihood_of(truth, rng, grid), grid, sampler=sampler).posterior
    inside = posterior.joint_probability(-0.5) > 0.9
    assert inside.sum() > 100 and not inside[truth < -3].any()
    assert 0.86 < np.mean((posterior.draws(400, seed=1)[:, inside] > -0.5).all(axis=1)) < 0.99


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([-1e-4, -1.0, 1e5]))
def test_probabilities_do_not_depend_on_the_unit_or_the_sign(seed, unit):
    grid = box(10, 10, 10)
    likelihood = likelihood_of(4 * bounded_blobs(grid, 1, 3, rng := np.random.default_rng(seed)), rng, grid)
    other = replace(likelihood, estimate=unit * likelihood.estimate, precision=likelihood.precision / unit**2)
    plain, scaled = (maps_of(one, grid, prior="flat").posterior for one in (likelihood, other))
    np.testing.assert_allclose(scaled.tails(abs(unit))[:: int(np.sign(unit))], plain.tails(1), atol=1e-3)


def test_a_brain_wide_effect_is_found():
    maps = maps_of(likelihood_of(2, np.random.default_rng(2)))
    assert np.mean(maps.classes().get_fdata() == VoxelClass.ACTIVATED) > 0.95


def test_negligible_is_earned_by_the_data():
    rng, small = np.random.default_rng(3), []
    for _ in range(6):
        truth = 2 * bounded_blobs(GRID, 3, 2.1, rng, sharp=True)
        maps = maps_of(likelihood_of(truth, rng, fwhm=1.2))
        negligible = maps.classes(1).get_fdata().ravel() == VoxelClass.NEGLIGIBLE
        small.append([negligible[truth > 0].mean(), negligible[truth == 0].mean()])
        assert VoxelClass.NEGLIGIBLE not in maps.classes(0).get_fdata()
        assert VoxelClass.NEGLIGIBLE not in maps.classes(0.3).get_fdata()
    of_effects, of_zeros = np.mean(small, axis=0)
    assert of_effects < 0.03 and of_zeros > 0.25


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 1), (9, 9, 1), (3, 3, 3)])
@pytest.mark.parametrize("n_null_maps", [None, 2, 64])
def test_tiny_masks_and_few_null_maps_still_show_a_clear_effect(shape, n_null_maps):
    grid, rng = box(*shape), np.random.default_rng(4)
    nulls = n_null_maps and rng.normal(size=(n_null_maps, grid.graph.size))
    likelihood = MapLikelihood(rng.normal(12, 1, grid.graph.size), np.ones(grid.graph.size), nulls)
    assert (maps_of(likelihood, grid, prior="flat").ppm().get_fdata() > 0.99).all()
