import json
import runpy
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bidsbayes.analyses.dcm.evoked import fit_evoked_models
from bidsbayes.cli.dcm import main
from bidsbayes.dcm import Network, fit_evoked, fit_peb, load_models, reduce_fit, simulate_evoked
from bidsbayes.dcm.families.evoked.ascent import EvokedLandscape
from bidsbayes.dcm.families.evoked.forward import EvokedModel
from bidsbayes.dcm.families.evoked.neural_mass import Circuit, potentials
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import finite_differences
from bidsbayes.inference.mixtures import Mixture
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.dcm_fits import load_fits, save_fits
from bidsbayes.io.evoked import read_evoked

STUDY = Path(__file__).parents[2] / "dcm/mismatch"
KINDS = (("forward", "a", "b"), ("backward", "b", "a"))
PAIR = Network("none", ("a", "b"), (("a", "b"), ("b", "a")), (("tone", "a"),), kinds=KINDS)
MODELS = [replace(PAIR, name=kind, modulates=(("odd", *link),)) for kind, *link in KINDS]


def simulated(model, seed, noise=0.1):
    truth = {"moment[a<-x]": 1, "moment[b<-y]": 1} | {p.name: 0.6 for p in model.couplings if p.field == "B"}
    return simulate_evoked(
        model, truth, ["usual", "odd"], np.random.default_rng(0).normal(size=(2, 12, 3)), noise=noise, seed=seed
    )


def populations(ascending, descending, delays, *rest, times):
    """``(T, n, 3)`` for one network, whose matrices are indexed ``[target, source]``."""
    links = np.argwhere(np.ones_like(delays))
    parts = [*(np.transpose(matrix).ravel() for matrix in (ascending, descending, delays)), *map(np.transpose, rest)]
    circuit = Circuit(*(np.stack([part] * 3, axis=-1) for part in parts), readout=np.eye(3))
    return potentials(circuit.table(), links, len(delays), times).swapaxes(0, 1)


@pytest.mark.parametrize("case", [f"{net}_p{number}" for net in ("two", "five") for number in (1, 2, 3)])
def test_the_delay_equations_are_solved_within_half_a_percent(data, case):
    given, stored = (
        json.loads((data / f"dcm-erp/forward/{case}.json").read_text()),
        np.load(data / f"dcm-erp/forward/{case}.npz"),
    )
    p = {name: np.array(value) for name, value in given["P"].items()}
    for condition, expected in enumerate(stored["x_dde_synaptic"]):
        forward, backward, lateral = (
            usual * np.exp(p[f"A{k}"] + condition * p["B"]) for k, usual in ((1, 32), (2, 16), (3, 4))
        )
        parts = (
            *(forward + lateral, backward + lateral, 0.016 * np.exp(p["D"]), np.exp(p["C"])),
            [4, 32] * np.exp(p["G"] + np.outer(np.diag(p["B"]), [condition, 0])),
            *([0.008, 0.016] * np.exp(p["T"]), [128, 102.4, 32, 32] * np.exp(p["H"]), [2 / 3, 1 / 3] * np.exp(p["S"])),
            np.array([0.06 + 0.128 * p["R"][0], 0.016 * np.exp(p["R"][1])]),
        )
        error = populations(*parts, times=stored["t"]) - expected[..., [0, 8, 6]]
        assert np.all(np.linalg.norm(error, axis=0) < 0.005 * np.linalg.norm(expected[..., [0, 8, 6]], axis=0))


def test_nothing_reaches_a_source_before_its_delay():
    def second_source(delay):
        link, both = np.array([[0, 0], [32.0, 0]]), np.ones((2, 1))
        parts = ([1, 0], both * [4, 32], both * [0.008, 0.016], [128, 102.4, 32, 32], [2 / 3, 1 / 3], [0.06, 0.01])
        return populations(link, 0 * link, np.full((2, 2), delay), *parts, times=np.arange(200) / 1000)[:, 1]

    np.testing.assert_allclose(second_source(0.0302)[20:], second_source(0.0102)[:-20], atol=1e-6)


@pytest.mark.parametrize("true", [0, 1])
def test_the_true_direction_wins(true):
    fits = fit_evoked_models(MODELS, simulated(MODELS[true], true, noise=0.02))
    assert fits[true].converged and fits[true].free_energy > fits[1 - true].free_energy + 3
    assert reduce_fit(fits[true], PAIR).free_energy < fits[true].free_energy - 3


@pytest.fixture(scope="module")
def forward_fit():
    return fit_evoked(MODELS[0], simulated(MODELS[0], 0), n_threads=1)


def test_seeds_agree_on_a_simulation_and_threads_change_nothing():
    data = simulated(MODELS[0], 5)
    fits = [fit_evoked(MODELS[0], data, seed=seed, n_threads=1) for seed in range(3)]
    assert all(fit.converged for fit in fits) and np.ptp([fit.free_energy for fit in fits]) < 0.5
    assert np.all(np.ptp([fit.posterior.mean for fit in fits], axis=0) < 0.2 * fits[0].posterior.sd)
    np.testing.assert_array_equal(fit_evoked(MODELS[0], data, n_threads=3).posterior.mean, fits[0].posterior.mean)


def test_data_without_noise_give_the_true_modulation():
    table = fit_evoked(MODELS[0], simulated(MODELS[0], 0, noise=0), n_starts=2).parameters
    assert table.query("field == 'B'")["mean"].item() == pytest.approx(0.6, abs=0.01)


def test_a_peak_that_one_start_found_has_not_converged(forward_fit):
    data = simulated(MODELS[0], 0)
    fit = forward_fit
    again = fit_evoked(MODELS[0], data, n_starts=0, starts=[fit])
    assert again.free_energy == pytest.approx(fit.free_energy, abs=0.5) and not again.converged
    with pytest.raises(InputError, match="n_starts"):
        fit_evoked(MODELS[0], data, n_starts=0)


def test_the_quick_climb_has_the_naive_curvature_and_peak():
    rng, data = np.random.default_rng(0), simulated(MODELS[0], 0)
    forward = EvokedModel(MODELS[0], list(data.responses), data.times, 0.06, data.lead_field)
    whitener, responses = rng.normal(size=(62, 63)) / 8, np.array([*data.responses.values()])
    landscape, sd = EvokedLandscape(forward, whitener, responses), forward.prior.sd
    *_, top = islice(landscape.ascend(np.zeros(landscape.size)), 60)
    values = landscape.values(top.position)
    prediction, jacobian = finite_differences(lambda batch: whitener @ forward(batch), 1e-6 * sd)(values)
    residual, columns = (whitener @ responses - prediction).ravel(), jacobian.reshape(len(sd), -1) * sd[:, None]
    precision = (residual.size - len(sd) / 2) / (residual @ residual)
    curvature, gradient = (
        precision * columns @ columns.T + np.eye(len(sd)),
        precision * columns @ residual - values / sd,
    )
    np.testing.assert_allclose(np.tril(top.factor), np.linalg.cholesky(curvature), rtol=1e-3, atol=1e-3)
    assert gradient @ np.linalg.solve(curvature, gradient) < 1e-3


def test_intervals_cover_parameters_that_are_drawn_from_the_prior():
    lead_field, inside = np.random.default_rng(0).normal(size=(2, 4, 3)), []
    forward = EvokedModel(MODELS[0], ["usual", "odd"], np.arange(63) * 0.004, 0.06, lead_field)
    for seed in range(20):
        truth = np.random.default_rng([1, seed]).normal(0, forward.prior.sd)
        named = {p.name: value for p, value in zip(forward.parameters, truth, strict=True)}
        data = simulate_evoked(MODELS[0], named, ["usual", "odd"], lead_field, seed=seed)
        table = fit_evoked(MODELS[0], data, n_starts=8, n_threads=1).parameters
        inside.append(((table["lower"] < truth) & (truth < table["upper"]))[: forward.n_activity])
    assert 0.86 < np.mean(inside) < 0.95


def with_two_peaks(fit, shift):
    """As if a second peak, a ninth as high, had this much less modulation."""
    best = fit.peaks.parts[0]
    moved = best.mean - shift * np.array([p.field == "B" for p in fit.free_parameters])
    peaks = Mixture(np.array([0.9, 0.1]), (best, Gaussian(moved, best.covariance)))
    return replace(fit, peaks=peaks, posterior=peaks.moments)


def test_a_saved_fit_claims_no_sign_that_a_peak_denies(forward_fit, tmp_path):
    save_fits(tmp_path / "dcm.npz", [with_two_peaks(forward_fit, 0.9)])
    fit = load_fits(tmp_path / "dcm.npz")["forward"]
    row = fit.parameters.set_index("parameter").loc["B[b<-a,odd]"]
    assert row["probability"] == pytest.approx(0.9, abs=0.005) and row["lower"] < 0 < row["upper"]
    assert (fit.draws(4000)["B[b<-a,odd]"] > 0).mean() == pytest.approx(0.9, abs=0.02)


def test_peaks_that_spread_wider_than_the_prior_tell_the_group_nothing(forward_fit):
    fit = with_two_peaks(forward_fit, 2.0)
    row = fit_peb([fit] * 20).parameters.iloc[0]
    assert row["mean"] == pytest.approx(0, abs=1e-6) and row["sd"] == pytest.approx(8**-0.5)


def test_the_group_level_takes_evoked_fits():
    fits = [fit_evoked(MODELS[0], simulated(MODELS[0], seed), n_starts=1) for seed in range(3)]
    assert fit_peb(fits).parameters["mean"].item() == pytest.approx(0.6, abs=0.15)


def test_the_sphere_model_is_near_the_reference_lead_field(data):
    stored = json.loads((data / "dcm-erp/leadfield.json").read_text())
    ours = read_evoked(data / "dcm-erp/real_mmn/mmn-ave.fif", stored["source_mni_mm"]).lead_field
    assert np.corrcoef(ours.ravel(), np.ravel(stored["G"]))[0, 1] > 0.95


@pytest.mark.slow
def test_the_real_mismatch_negativity(data):
    models, stored = load_models(STUDY / "models.toml"), json.loads((data / "dcm-erp/leadfield.json").read_text())
    evoked = read_evoked(data / "dcm-erp/real_mmn/mmn-ave.fif", stored["source_mni_mm"])
    # A quarter of the usual search, which leaves seeds on different peaks. They must not claim opposite signs.
    fits = [fit_evoked(models["all"], evoked, n_starts=6, seed=seed) for seed in (0, 1)]
    null = fit_evoked(models["none"], evoked, n_starts=1)
    assert all(fit.explained_variance >= 95 and fit.free_energy > null.free_energy + 100 for fit in fits)
    assert max(fit.free_energy for fit in fits) > 420
    tables = [fit.parameters.query("field == 'B'") for fit in fits]
    first, second = (np.sign(table["mean"]) * (table["probability"] > 0.95) for table in tables)
    assert (first * second >= 0).all()


def test_the_worked_study_on_a_simulation(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["run.py", str(tmp_path)])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(STUDY / "run.py", run_name="__main__")
    assert pd.read_table(tmp_path / "models.tsv", index_col=0)["probability"].idxmax() == "forward"
    assert load_fits(tmp_path / "dcm.npz")["all"].sources.shape == (126, 5)
    (tmp_path / "bad-ave.fif").write_text("not a file of MNE's")
    code, message = run(
        main, "fit", STUDY / "models.toml", "--evoked", tmp_path / "bad-ave.fif", "-o", tmp_path / "out"
    )
    assert code == 65 and "damaged" in message
