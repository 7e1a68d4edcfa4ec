import numpy as np
import pandas as pd
import pytest
from helpers import box
from scipy import stats

from bidsbayes.group import fit_group
from bidsbayes.group.regional import surest_first
from bidsbayes.inputs.errors import InputError
from bidsbayes.simulate.group import random_atlas, regional_subjects

GRID = box(12, 12, 12)
COVARIANCE = 0.5 * (0.7 * np.kron(np.eye(3), np.ones((2, 2))) + 0.3 * np.eye(6))


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(0)
    labels = random_atlas(GRID, 6, rng)
    effect = 0.3 * labels + rng.normal(0, 0.3, len(labels))
    images = regional_subjects(GRID, labels, effect, COVARIANCE, 80, rng)
    fit = fit_group(images, None, pd.DataFrame({"mean": np.ones(80)}), robust=False)
    values = np.array([image.get_fdata().ravel() for image in images])
    return fit, fit.regional("mean", GRID.image(labels), {1: "first"}), labels, effect, values


def test_a_planted_covariance_is_recovered(planted):
    _, found, *_ = planted
    assert found.converged and found.names[:2] == ("first", "2")
    assert np.abs(found.covariance.to_numpy() - COVARIANCE).max() < 0.2
    pairs = found.pairs.assign(planted=COVARIANCE[np.triu_indices(6)] > 0)
    assert (
        pairs.query("planted")["probability"].min() > 0.99 and pairs.query("~planted")["correlation"].abs().max() < 0.3
    )
    np.testing.assert_allclose(found.regions()["within_correlation"], 1 / 3, atol=0.1)


def test_a_regions_effect_is_near_the_t_posterior_of_its_means(planted):
    _, found, labels, _, values = planted
    means = np.column_stack([values[:, labels == label].mean(axis=1) for label in range(1, 7)])
    table, error = found.regions(0.6), stats.sem(means)
    assert np.abs((table["effect"] - means.mean(axis=0)) / error).max() < 0.15
    np.testing.assert_allclose(table["sd"], error, rtol=0.08)
    np.testing.assert_allclose(table["probability"], stats.t.cdf((means.mean(axis=0) - 0.6) / error, 79), atol=0.05)


def test_voxels_cover_the_truth_and_agree_with_their_draws(planted):
    _, found, _, effect, _ = planted
    mean, sd, ppm = (image.get_fdata().ravel() for image in (found.mean, found.sd, found.ppm(1)))
    assert 0.9 < np.mean(np.abs(mean - effect) < 1.96 * sd) < 0.99
    assert np.abs(np.mean(found.draws(2000) > 1, axis=0) - ppm).max() < 0.07


@pytest.mark.parametrize(("values", "message"), [(0.5, "whole numbers"), (0, "0 of the atlas's regions")])
def test_bad_atlases(planted, values, message):
    with pytest.raises(InputError, match=message):
        planted[0].regional("mean", GRID.image(np.full(12**3, values)))


@pytest.fixture(scope="module")
def one_negative_region():
    grid, rng = box(14, 14, 14), np.random.default_rng(5)
    labels = random_atlas(grid, 14, rng)
    effects = regional_subjects(grid, labels, -1.0 * (labels == 9), 0.05 * np.eye(14), 20, rng)
    fit = fit_group(effects, None, pd.DataFrame({"mean": np.ones(20)}))
    return fit.regional("mean", grid.image(labels), n_draws=400)


def test_null_regions_and_voxels_exceed_a_negative_threshold(one_negative_region):
    found = one_negative_region
    table = found.regions(-0.05).set_index("label")
    assert table["probability"].drop(9).median() > 0.99 and table.loc[9, "probability"] < 0.01
    np.testing.assert_allclose(table["probability"], 1 - found.regions(0.05)["probability_below"])
    drawn = np.mean(found.draws(400) > -0.5, axis=0)
    np.testing.assert_allclose(found.ppm(-0.5).get_fdata().ravel(), drawn, atol=0.11)


def test_the_regional_model_reuses_the_sites_of_its_own_contrast_only(planted, monkeypatch):
    fit, _, labels, *_ = planted
    by_site = fit.contrast("2 * mean").by_site
    np.testing.assert_allclose(by_site.estimates, 2 * fit.contrast("mean").by_site.estimates, rtol=1e-5)
    monkeypatch.setattr("bidsbayes.group.fit.site_effects", None)
    assert fit.regional("mean", GRID.image(labels), n_draws=200).zeros


def test_a_sure_negative_region_is_found_and_listed_first(one_negative_region):
    first = surest_first(one_negative_region.regions(0.1), 0.1).iloc[0]
    assert first["label"] == 9 and first["probability_below"] > 0.99 > 0.01 > first["probability"]
