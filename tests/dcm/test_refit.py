from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bidsbayes.dcm import Network, fit_dcm, fit_peb, load_models, reduce_fit, rounds, simulate, simulate_rest
from bidsbayes.dcm.families import family_of
from bidsbayes.dcm.skew import Skew
from bidsbayes.inference import Gaussian
from bidsbayes.inference.hierarchy import Hierarchy, Likelihoods, VariancePrior
from bidsbayes.inference.laplace import variational_laplace
from bidsbayes.io.dcm_fits import load_fits, save_fits

DESIGN = Path(__file__).parents[2] / "benchmarks/two_regions"
(PAIR,) = load_models(DESIGN / "pair.toml").values()
EVENTS = pd.read_table(DESIGN / "events.tsv").assign(answer="private")
TRUTH = {"A[Y<-X]": 0.2, "C[X<-blocks]": 0.4}


def fitted(seed, unit=1):
    series = simulate(PAIR, TRUTH, EVENTS, tr=2, n_scans=190, noise_sd=1, seed=seed).timeseries
    return fit_dcm(PAIR, unit * series, EVENTS, tr=2)


def errors(peb, truth):
    """Of the group means, in posterior sds."""
    table = peb.parameters.set_index("parameter")
    return (table["mean"] - pd.Series(truth).reindex(table.index, fill_value=0)) / table["sd"]


@pytest.fixture(scope="module")
def fits():
    return [*map(fitted, range(40))]


def test_refits_remove_the_means_that_pooling_invents(fits):
    peb = fit_peb(fits, fields=["A", "B", "C"], n_threads=1)
    sure = peb.parameters.query("probability > 0.95")["parameter"]
    assert peb.converged and not peb.notes and set(sure) == set(TRUTH) and errors(peb, TRUTH).abs().max() < 2.5
    assert abs(errors(peb, TRUTH).drop(list(TRUTH)).mean()) < 0.7

    unfitted = fit_peb([replace(fit, recording=None) for fit in fits], fields=["A", "B", "C"])
    assert errors(unfitted, TRUTH).drop(list(TRUTH)).mean() < -1.2
    assert "40 of the 40 fits" in unfitted.notes[0] and "Fit those subjects again" in unfitted.notes[0]


def test_self_connections_at_rest_stay_at_zero():
    model = Network("rest", ("a", "b"), (("a", "b"), ("b", "a")))
    fits = [fit_dcm(model, simulate_rest(model, {}, tr=2, n_scans=150, seed=2 * seed), tr=2) for seed in range(30)]
    assert errors(fit_peb(fits, fields="A", n_threads=1), {"A[b<-a]": 0}).abs().max() < 2
    assert errors(fit_peb([replace(fit, recording=None) for fit in fits], fields="A"), {"A[b<-a]": 0}).min() < -2


def test_the_seed_of_the_probes_hardly_moves_a_group(fits):
    one, other = (fit_peb(fits[:12], fields=["A", "B"], seed=seed, n_threads=1).posterior for seed in (0, 1))
    assert np.abs((one.mean - other.mean) / one.sd).max() < 0.25


def test_a_real_resting_group_settles_where_more_rounds_would_leave_it(data, monkeypatch):
    regions = ("PCC", "mPFC", "lIPC")
    model = Network("default", regions, tuple(permutations(regions, 2)))
    fits = []
    for site in ("NYU", "UM1"):
        table = pd.read_table(data / f"group-timeseries/abide/site-{site}_timeseries.tsv.gz", nrows=3000)
        fits += [fit_dcm(model, series, tr=2) for _, series in list(table.groupby("participant_id", sort=False))[:10]]
    options = {"fields": "A", "sites": np.repeat(["NYU", "UM"], 10), "n_threads": 1}
    usual = fit_peb(fits, **options)
    monkeypatch.setattr(rounds, "_SETTLED", 0)
    monkeypatch.setattr(rounds, "_MOST_ROUNDS", 14)
    longer = fit_peb(fits, **options)
    assert usual.converged and not longer.converged
    assert np.abs((usual.posterior.mean - longer.posterior.mean) / usual.posterior.sd).max() < 0.3
    assert np.abs(usual.whole.posterior.mean - usual.whole.prior_mean.ravel()).max() < 4, "no level has run away"


@pytest.mark.parametrize("at_rest", [False, True])
def test_the_skew_is_the_naive_sum_of_second_differences(fits, at_rest):
    rest = Network("rest", ("a", "b"), (("a", "b"),))
    fit = fit_dcm(rest, simulate_rest(rest, {"A[b<-a]": 0.3}, tr=2, n_scans=200), tr=2) if at_rest else fits[0]
    problem = family_of(fit.recording.model).problem(fit.recording.model, fit.recording.runs)
    found = variational_laplace(
        problem.linearise, problem.noise, Gaussian(fit.posterior.mean, fit.prior.covariance / 8)
    )
    peak, covariance = found.posterior.mean, found.posterior.covariance

    def slope(values):
        return problem.noise.slopes(*problem.linearise(values), problem.noise.beliefs(found.noise)[1].mean)[1]

    steps = 0.2 * np.linalg.cholesky(covariance).T
    naive = sum(slope(peak + step) + slope(peak - step) - 2 * slope(peak) for step in steps)[: len(peak)] / 0.08
    error = Skew(problem, np.random.default_rng(0)).measure(found, thorough=True) - naive
    assert error @ covariance @ error < 0.2**2 * (naive @ covariance @ naive)


def test_the_scores_gradient_is_that_of_the_evidence():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(6, 3, 3))
    likelihoods = Likelihoods(rng.normal(size=(6, 3)), roots @ roots.mT)
    prior = VariancePrior(
        np.ones(3), np.full(3, np.inf), np.repeat(np.eye(2), 3, axis=1), np.array([False, True, False])
    )

    def model(scores):
        return Hierarchy(likelihoods, np.ones((6, 1)), np.zeros((1, 3)), np.ones((1, 3)), prior.variances(scores))

    scores, step = rng.normal(size=(2, 5)) * [[0.5], [1e-6]]
    change = model(scores + step).log_evidence - model(scores).log_evidence - scores @ step
    assert change == pytest.approx(prior.gradient(model(scores), scores) @ step, rel=1e-4)
    assert np.ptp(prior.variances(scores), axis=0)[1] == 0, "a confined variance has no site's factor"


def test_saved_and_reordered_fits_pool_as_they_did(fits, tmp_path):
    nested = replace(PAIR, name="nested", modulates=PAIR.modulates[:1])
    few, loaded = [*fits[:4], fitted(50, unit=10)], []
    for fit in few:
        save_fits(tmp_path / "dcm.npz", [fit, reduce_fit(fit, nested)])
        loaded.append(load_fits(tmp_path / "dcm.npz"))
    with np.load(tmp_path / "dcm.npz") as stored:
        assert sum(array.shape == (190, 2) for array in stored.values()) == 5, "two fits' four, and one recording"
        assert not any("private" in str(array) for array in stored.values())
    for name, own in (("pair", few), ("nested", [reduce_fit(fit, nested) for fit in few])):
        again = fit_peb([saved[name] for saved in reversed(loaded)])
        np.testing.assert_allclose(again.posterior.mean, fit_peb(own, n_threads=1).posterior.mean, atol=1e-3)


def test_sessions_pool_like_runs_and_old_fits_join_new_ones(fits):
    pairs = [fits[first : first + 2] for first in range(0, 12, 2)]
    joined = [fit_dcm(PAIR, [fit.recording.runs[0].series for fit in own], EVENTS, tr=2) for own in pairs]
    sessions, runs = (fit_peb(people, n_threads=1).posterior for people in (pairs, joined))
    assert np.abs((sessions.mean - runs.mean) / runs.sd).max() < 0.3
    np.testing.assert_allclose(sessions.sd, runs.sd, rtol=0.15)
    mixed = fit_peb([replace(fits[0], recording=None), *fits[1:5]], n_threads=1)
    assert mixed.converged and "1 of the 5 fits" in mixed.notes[0]


def test_the_variances_gradient_allows_for_random_corrections():
    rng = np.random.default_rng(0)
    roots, (slopes, corrections) = rng.normal(size=(6, 3, 3)), rng.normal(size=(2, 6, 3))
    likelihoods, variances = Likelihoods(slopes, roots @ roots.mT), rng.uniform(0.2, 1, (6, 3))
    model = Hierarchy(likelihoods, np.ones((6, 1)), np.zeros((1, 3)), np.ones((1, 3)), variances, corrections)
    step = 1e-6 * rng.normal(size=(6, 3))
    change = replace(model, variances=variances * np.exp(step)).log_evidence - model.log_evidence
    assert change == pytest.approx(np.sum(model.variance_gradient() * step), rel=1e-4)
