"""Basis sets, lags, single trials, seeds and the check of the response, through the library."""

import numpy as np
import pandas as pd
import pytest
from helpers import box
from scipy.linalg import toeplitz

from bidsbayes.glm import fit_glm, fit_single_trials, make_design, with_ppi
from bidsbayes.glm.design import response, scan_times
from bidsbayes.glm.likelihood import pool_likelihoods
from bidsbayes.glm.response_check import check_response
from bidsbayes.glm.single_trials import separate_weights
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.likelihoods import load_likelihood, save_likelihood
from bidsbayes.plotting import plot_response_curves

SCANS, GRID = 200, box(16, 16, 8)
TIMES = scan_times(SCANS, 2.0)
ONSETS = 6 + np.cumsum(np.random.default_rng(0).uniform(5, 13, 40))
EVENTS = pd.DataFrame({"onset": ONSETS, "duration": 1.0, "trial_type": ["a", "b"] * 20})
X, Y, Z = np.nonzero(GRID.mask)
NEAR, FAR = ((abs(X - at) < 2) & (abs(Y - at) < 2) & (abs(Z - 4) < 2) for at in (3, 12))


def signal(conditions, delay=0.0):
    events = EVENTS[EVENTS["trial_type"].isin(list(conditions))]
    return response(events["onset"].to_numpy() + delay, events["duration"].to_numpy(), TIMES)


def noisy(*parts, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.5, (SCANS, GRID.size))
    return noise + sum(np.outer(course, where) for course, where in parts)


def fitted(series, hrf="canonical", design=None):
    design = design or make_design(EVENTS, SCANS, 2.0, hrf=hrf)
    return fit_glm(GRID.series_image(series, 2), design.matrix, effects=design.effects, prior="flat", ppm="gaussian")


def estimate(fit, contrast):
    return fit.contrast(contrast).likelihood.estimate


@pytest.mark.parametrize("hrf", ["derivative", "dispersion"])
def test_a_basis_set_finds_the_size_of_early_and_late_responses(hrf):
    series = noisy((4 * signal("a", 2.0), NEAR), (-4 * signal("a", -1.0), FAR))
    assert estimate(fitted(series), "a")[NEAR].mean() < 3
    found = estimate(fitted(series, hrf), "a")
    assert [found[NEAR].mean(), found[FAR].mean()] == pytest.approx([4, -4], abs=0.4)
    assert abs(found[~NEAR & ~FAR].mean()) < 0.05


def test_a_basis_set_invents_no_effect_and_no_difference():
    fit = fitted(noisy((4 * signal("ab", 2.0), NEAR)), "derivative")
    difference = fit.contrast("a - b").likelihood
    scores = difference.estimate * np.sqrt(difference.precision)
    assert abs(scores[NEAR].mean()) < 0.6 and scores.std() == pytest.approx(1, abs=0.06)
    null = [estimate(fitted(noisy(seed=1), hrf), "a") for hrf in ("canonical", "derivative")]
    assert np.corrcoef(null)[0, 1] > 0.98 and null[1].std() == pytest.approx(null[0].std(), rel=0.03)


def test_an_f_contrast_spans_the_basis_set():
    design = make_design(EVENTS, SCANS, 2.0, hrf="derivative")
    fit = fitted(noisy((8 * design.matrix["a_derivative"], NEAR)), design=design)
    assert np.mean(fit.any_effect("a").probabilities[NEAR] > 0.95) > 0.9


def test_a_basis_set_survives_pooling_and_saving(tmp_path):
    runs = [fitted(noisy((4 * signal("a", 2.0), NEAR), seed=seed), "derivative").likelihood for seed in (0, 1)]
    save_likelihood(tmp_path / "fit.npz", pool_likelihoods(runs))
    saved = load_likelihood(tmp_path / "fit.npz").within(GRID.restricted(Z > 0))
    assert saved.effects == ("a", "b")
    assert saved.of_contrast(np.array([1.0, 0])).estimate[NEAR[Z > 0]].mean() == pytest.approx(4, abs=0.4)


def test_lags_trace_the_response_and_their_peak_has_the_canonical_unit():
    fit = fitted(noisy((4 * signal("a"), NEAR), (20 * signal("b", 2.0), FAR)), "fir")
    curves = fit.response_curves(GRID.image(NEAR))
    own = curves[curves["condition"] == "a"]
    truth = 4 * response(np.array([-1.0]), np.array([2.0]), own["time"].to_numpy()) / 2
    np.testing.assert_allclose(own["effect"], truth, atol=0.12)
    assert [estimate(fit, "a")[NEAR].mean(), estimate(fit, "b")[FAR].mean()] == pytest.approx([4, 20], rel=0.15)
    assert len(plot_response_curves(curves).axes) == 2
    with pytest.raises(InputError, match="no finite impulse response"):
        fitted(noisy()).response_curves(GRID.image(NEAR))


@pytest.mark.parametrize("delay", [0.0, 2.0, -1.5])
def test_the_check_finds_the_delay_and_only_of_clear_responses(delay):
    series = noisy((5 * signal("a", delay), NEAR))
    design = make_design(EVENTS, SCANS, 2.0)
    found = check_response(series, design.matrix, fitted(series).likelihood, EVENTS, TIMES)
    assert "b" not in set(found["condition"])
    found = found[found["condition"] == "a"].reset_index()
    assert found["delay"][0] == pytest.approx(delay, abs=0.25)
    assert (np.abs(found["observed"] - found["modelled"]).max() < 0.1) == (delay == 0)


@pytest.mark.parametrize("correlation", [0.0, 0.4])
def test_trials_weights_are_those_of_a_loop_of_generalised_least_squares(correlation):
    columns = np.column_stack([response(np.array([onset]), np.ones(1), TIMES) for onset in ONSETS])
    conditions = np.array([2, *[0, 1] * 19, 0])
    nuisance = np.column_stack([np.ones(SCANS), TIMES])
    precision = np.linalg.inv(toeplitz(correlation ** np.arange(SCANS)))
    for trial, weights in enumerate(separate_weights(columns, conditions, nuisance, correlation)):
        others = np.delete(columns, trial, axis=1) @ np.eye(3)[np.delete(conditions, trial)]
        design = np.column_stack([columns[:, trial], others[:, others.any(axis=0)], nuisance])
        expected = np.linalg.solve(design.T @ precision @ design, design.T @ precision)[0]
        np.testing.assert_allclose(weights, expected, atol=1e-8)


def test_a_thousand_trials_keep_their_rows_and_their_heights():
    rng, grid = np.random.default_rng(0), box(3, 3, 3)
    events = pd.DataFrame({"onset": 6.0 * np.arange(1001), "duration": 1.0, "trial_type": rng.choice(["a", "b"], 1001)})
    events = events.assign(height=rng.normal(3, 3, 1001)).sample(frac=1, random_state=0)
    course = response(*events[["onset", "duration"]].to_numpy().T, scan_times(2000, 3.0), events["height"].to_numpy())
    series = 1000 + course[:, None] + rng.normal(0, 0.1, (2000, grid.size))
    found = fit_single_trials(grid.series_image(series, 3), events, 3.0, high_pass=0)
    assert found.image.shape == (3, 3, 3, 1000) and 1000 not in found.trials.index
    assert np.corrcoef(found.estimates.mean(axis=1), found.trials["height"])[0, 1] > 0.85


def test_an_interaction_is_the_change_in_a_seeds_slope():
    seed = np.random.default_rng(5).normal(size=SCANS)
    design = with_ppi(make_design(EVENTS, SCANS, 2.0, high_pass=0), 100 + seed, "s")
    fit = fitted(noisy((0.5 * seed + 3 * seed * signal("a"), NEAR)), design=design)
    found = [estimate(fit, name)[NEAR].mean() for name in ("s", "a_x_s", "b_x_s")]
    assert found == pytest.approx([0.5, 3, 0], abs=0.3)
    with pytest.raises(InputError, match="already has a column 'a'"):
        with_ppi(design, seed, "a")
