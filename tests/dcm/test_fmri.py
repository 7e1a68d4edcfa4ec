import json
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from bidsbayes.dcm import Network, compare_fits, fit_dcm, load_models, simulate
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.spm_files import read_dcm

MODELS = load_models(Path(__file__).parents[2] / "dcm/attention/models.toml")
PAIR = Network("pair", ("a", "b"), (("a", "b"), ("b", "a")), (("u", "a"),), (("v", "a", "b"), ("v", "b", "b")))
TRUTH = {"C[a<-u]": 1.5, "A[b<-a]": 0.2, "A[a<-b]": -0.1, "B[b<-a,v]": 0.5, "B[b<-b,v]": 0.4, "transit[b]": 0.05}
EVENTS = pd.DataFrame(
    [(-3.3 + 29 * k, 13.7, "u") for k in range(14)] + [(-5 + 58 * k, 25.1, "v") for k in range(7)],
    columns=["onset", "duration", "trial_type"],
)


def simulated(seed=0, parameters=TRUTH, noise_sd=0.3, **options):
    return simulate(PAIR, parameters, EVENTS, tr=2, n_scans=200, noise_sd=noise_sd, seed=seed, **options).timeseries


@pytest.fixture(scope="module")
def attention(data):
    folder = data / "dcm-fmri/attention"
    tables = {name: pd.read_table(folder / f"{name}.tsv") for name in ("timeseries", "events", "confounds")}
    return folder, tables | {"tr": 3.22}


def test_matches_a_naive_solution_with_gating_and_delays_at_3_tesla():
    model = replace(PAIR, gates=(("a", "b", "a"), ("b", "a", "a")))

    def slopes(time, state):
        (za, zb), s, f, v, q = state.reshape(5, 2)
        u, m = (((rows.onset <= time) & (time < rows.onset + rows.duration)).sum() for _, rows in groups)
        z = [-0.5 * np.exp(0.6 * zb) * za + (-0.1 - 0.8 * za) * zb + 1.5 * u / 16]
        z += [(0.2 + 0.5 * m) * za - 0.5 * np.exp(0.4 * m) * zb]
        out, tau = v ** (1 / 0.32), 2 * np.exp([0, 0.05])
        vessel = [(f - out) / tau, (f * (1 - 0.6 ** (1 / f)) / 0.4 - out * q / v) / tau]
        return np.ravel([z, [za, zb] - 0.64 * s - 0.32 * (f - 1), s, *vessel])

    groups = list(EVENTS.head(15).groupby("trial_type"))
    path = solve_ivp(
        slopes, (-5, 50), np.repeat([0, 0, 1, 1, 1], 2), rtol=1e-6, atol=1e-8, max_step=0.5, dense_output=True
    ).sol
    v, q = (np.column_stack([path(2 * np.arange(24) + d)[k + i] for i, d in enumerate([0.3, 1.7])]) for k in (6, 8))
    expected = 4 * (4.3 * 28.265 * 3 * 0.012 * (1 - q) + 0.47 * 110 * 0.012 * (1 - q / v) + 0.53 * (1 - v))
    values = TRUTH | {"D[a<-b,a]": -0.8, "D[a<-a,b]": 0.6}
    scan = {"delays": [0.3, 1.7], "echo_time": 0.03, "field_strength": 2.89}
    found = simulate(model, values, EVENTS, tr=2, n_scans=200, **scan).bold[:24]
    np.testing.assert_allclose(found, expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("case", ["weak", "fitted", "strong", "nonlinear"])
def test_matches_the_reference_solutions(attention, case):
    check = json.loads((attention[0] / "reference/forward_checks.json").read_text())[case]
    model = replace(MODELS["forward"], drives=(("Photic", "V1"), ("Attention", "SPC")), gates=(("SPC", "V1", "V5"),))
    inputs = pd.read_table(attention[0] / "inputs.tsv")
    bold = simulate(model, check["parameters"], inputs, tr=3.22, n_scans=360, delays=3.22 * 7 / 16).bold
    assert np.linalg.norm(bold - np.array(check["y_ode"])) < 1e-3 * np.linalg.norm(check["y_ode"])


def assert_reproduces(fit, path):
    reference = json.loads(path.read_text())
    assert list(fit.parameters["parameter"]) == reference["parameters"]
    signal, residual = np.sum(fit.predicted**2), np.sum((fit.observed - fit.predicted) ** 2)
    found = [fit.free_energy, fit.aic, fit.bic, 100 * signal / (signal + residual)]
    np.testing.assert_allclose(
        found, [reference[k] for k in ("F", "AIC", "BIC", "explained_variance_percent")], atol=0.01
    )
    np.testing.assert_allclose(fit.posterior.mean, reference["posterior_mean"], atol=1e-4)
    np.testing.assert_allclose(fit.posterior.sd, reference["posterior_sd"], atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_spm_conventions_reproduce_the_attention_fits(attention, name):
    fit = fit_dcm(MODELS[name], **attention[1], conventions="spm")
    assert_reproduces(fit, attention[0] / f"reference/{name}.json")


@pytest.mark.parametrize("number", [1, 37])
def test_spm_conventions_reproduce_centred_sampled_inputs(data, number):
    stored = np.load(data / "dcm-fmri/peb/subjects.npz")
    graph = nx.cycle_graph(["lvF", "ldF", "rdF", "rvF"])
    graph.add_edges_from([(name, name) for name in graph], modulated_by=["Pictures", "Words"])
    nx.set_node_attributes(graph, "Task", "driven_by")
    model = replace(Network.from_graph(graph, centre_inputs=True), regions=tuple(stored["regions"]))
    inputs = pd.DataFrame(stored["inputs"][number - 1], columns=stored["input_names"])
    series, confounds = stored["timeseries"][number - 1], stored["confounds"][number - 1]
    fit = fit_dcm(model, series, inputs, tr=3.6, confounds=confounds, delays=3.6, conventions="spm")
    assert_reproduces(fit, data / f"dcm-fmri/peb/reference/sub-{number:02}.json")


def test_forward_beats_backward_on_the_real_data(attention):
    forward, backward = (fit_dcm(MODELS[name], **attention[1]) for name in ("forward", "backward"))
    assert forward.converged and not forward.flatlined
    assert forward.iterations < 25 and forward.data_scale == 1, "a fit that leaves no doubt takes one search"
    assert forward.free_energy > backward.free_energy + 3


@pytest.mark.parametrize("conventions", ["default", "spm"])
def test_explained_variance_is_the_share_of_the_adjusted_series(attention, conventions):
    tables = attention[1]
    fit = fit_dcm(MODELS["forward"], **tables, conventions=conventions)
    nuisance = np.column_stack([tables["confounds"], np.ones(360)])
    series = fit.data_scale * tables["timeseries"][list(fit.regions)].to_numpy()
    whole, left = (
        np.sum((one - nuisance @ np.linalg.lstsq(nuisance, one)[0]) ** 2) for one in (series, series - fit.predicted)
    )
    assert fit.explained_variance == pytest.approx(100 * (1 - left / whole), abs=0.01)
    assert fit.explained_variance == pytest.approx(72.5, abs=1)


def test_an_offset_is_not_explained_variance():
    events = pd.DataFrame({"onset": [0], "duration": 400, "trial_type": "u"})
    lone = Network("lone", ("a",), drives=(("u", "a"),))
    series = simulate(lone, {"C[a<-u]": 2}, events, tr=2, n_scans=200, noise_sd=0.5).timeseries
    for conventions in ("default", "spm"):
        assert fit_dcm(lone, series, events, tr=2, conventions=conventions).explained_variance < 50


@pytest.mark.slow
def test_the_higher_of_two_real_peaks_is_reached(data):
    model, series = read_dcm(data / "dcm-fmri/hard/DCM_two_optima.mat")
    fit = fit_dcm(model, **series)
    assert fit.converged and fit.free_energy > -831.7


def test_a_real_fit_with_no_response_is_flat_however_sure_its_parameters(data):
    model, series = read_dcm(data / "dcm-fmri/hard/DCM_weak_signal.mat")
    assert fit_dcm(model, **series).flatlined
    events = pd.DataFrame({"onset": np.arange(0, 12_000, 30), "duration": 15, "trial_type": "u"})
    lone = Network("lone", ("a",), drives=(("u", "a"),))
    faint = simulate(lone, {"C[a<-u]": 0.1}, events, tr=2, n_scans=6000, noise_sd=1, autocorrelation=0).timeseries
    fit = fit_dcm(lone, faint, events, tr=2)
    assert fit.flatlined and fit.posterior.mean[1] > 4 * fit.posterior.sd[1]


def test_couplings_do_not_depend_on_a_unit_that_all_regions_share():
    series = simulated() - simulated().mean()
    percent, *others = (fit_dcm(PAIR, unit * series, EVENTS, tr=2) for unit in (1, 0.01, 2, 8, 500))
    couplings = np.array([parameter.field in "AB" for parameter in percent.free_parameters])
    for fit, unit in zip(others, (0.01, 2, 8, 500), strict=True):
        assert np.abs((fit.posterior.mean - percent.posterior.mean) / percent.posterior.sd)[couplings].max() < 0.5
        np.testing.assert_allclose(fit.posterior.mean, others[0].posterior.mean, atol=1e-3)
        assert fit.data_scale * unit == pytest.approx(1, abs=0.25) and "common factor" in fit.notes[-1]
        # A density in another unit, of 199 free values in each of two regions.
        assert fit.free_energy + 398 * np.log(unit) == pytest.approx(percent.free_energy - 5, abs=2)


def test_the_signal_ratio_is_less_sure_at_higher_fields():
    fits = [fit_dcm(PAIR, simulated(), EVENTS, tr=2, field_strength=tesla) for tesla in (1.5, 3, 7)]
    np.testing.assert_allclose([fit.prior.sd[-1] for fit in fits], [1 / 16, 0.24, 0.83])


def test_gating_of_zero_is_the_bilinear_model():
    gated = replace(PAIR, gates=(("b", "a", "b"),))
    np.testing.assert_allclose(
        simulate(gated, TRUTH, EVENTS, tr=2, n_scans=200).bold, simulated(noise_sd=0), atol=1e-12
    )


def test_intervals_cover_a_truth_drawn_from_the_prior():
    start, covered = fit_dcm(PAIR, simulated(), EVENTS, tr=2), []
    for seed, rng in enumerate(np.random.default_rng(3).spawn(60)):
        truth = rng.normal(start.prior.mean, start.prior.sd)
        try:
            series = simulated(seed, dict(zip(start.parameters["parameter"], truth, strict=True)))
        except InputError:
            continue
        table = fit_dcm(PAIR, series, EVENTS, tr=2).parameters
        covered.append((table["lower"] < truth) & (truth < table["upper"]))
    assert len(covered) > 40 and 0.85 <= np.mean(covered) <= 0.95


def test_runs_pool_their_evidence_and_the_true_model_wins():
    rival = replace(PAIR, name="rival", modulates=(("v", "b", "a"),))
    short = simulate(PAIR, TRUTH, EVENTS, tr=1.1, n_scans=370, noise_sd=0.5, seed=1).timeseries
    fits = [fit_dcm(model, [simulated(), short], EVENTS, tr=[2, 1.1]) for model in (PAIR, rival)]
    assert compare_fits(fits)["probability"][0] > 0.99
    single = fit_dcm(PAIR, simulated(), EVENTS, tr=2)
    assert (fits[0].posterior.sd[4:7] < single.posterior.sd[4:7]).all()
    for other in (fits[1], fit_dcm(PAIR, simulated(), EVENTS, tr=2, conventions="spm")):
        with pytest.raises(InputError, match="cannot be compared"):
            compare_fits([single, other])


@settings(max_examples=5)
@given(st.floats(-100, 100), st.floats(1e-3, 1e3))
def test_confounds_and_the_order_of_regions_do_not_matter(offset, scale):
    drift = pd.DataFrame({"drift": np.linspace(0, 1, 200)})
    plain = fit_dcm(PAIR, simulated(), EVENTS, tr=2, confounds=drift)
    series = simulated() + offset * (1 + drift.to_numpy() / 4)
    other = fit_dcm(replace(PAIR, regions=("b", "a")), series, EVENTS, tr=2, confounds=scale * drift)
    assert other.free_energy == pytest.approx(plain.free_energy, abs=0.05)


def test_noise_flatlines_and_wild_data_stay_finite():
    assert fit_dcm(PAIR, simulated(parameters={}), EVENTS, tr=2).flatlined
    wild = fit_dcm(PAIR, -12 * simulated(), EVENTS, tr=2)
    assert np.isfinite([wild.free_energy, *wild.posterior.mean, *wild.posterior.sd]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"timeseries": lambda y: y.assign(b=3.0)}, "'b' is constant"),
        ({"timeseries": lambda y: y.assign(a=y["a"].mask(y.index == 6))}, "'a' has no finite number in row 7"),
        ({"timeseries": lambda y: 800 + 8 * y}, "not in percent"),
        ({"timeseries": lambda y: ((y - y.mean()) / y.std()).round(3)}, "are z scores"),
        ({"timeseries": lambda y: (y - y.mean()) / y.std(ddof=0)}, "are z scores"),
        ({"timeseries": lambda y: y.rename(columns={"b": "B"})}, "Did you mean 'B'"),
        ({"events": EVENTS.replace("v", "V")}, "needs the input 'v'"),
        ({"events": EVENTS.assign(onset=1000 * EVENTS["onset"])}, "in seconds"),
        ({"tr": 2000}, "milliseconds"),
        ({"echo_time": 30}, "milliseconds"),
        ({"field_strength": 4}, "not for 4 T"),
        ({"confounds": np.ones((199, 1))}, "199 rows"),
    ],
)
def test_bad_data_are_refused_by_name(change, message):
    arguments = (
        {"events": EVENTS, "tr": 2} | change | {"timeseries": change.get("timeseries", lambda y: y)(simulated())}
    )
    with pytest.raises(InputError, match=message):
        fit_dcm(PAIR, **arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('connections = ["V1 -> V6"]', "no region 'V6'. Available: V1, V5"),
        ('connections = ["v1 -> V5"]', "Did you mean 'V1'"),
        ('connections = ["V1 - V5"]', "not a connection"),
        ('modulates = { u = "V1 -> V5" }', "not a connection. Add it"),
        ("[models.a]\nmodulate = {}", "'models.a.modulate'.* Did you mean 'modulates'"),
        ("drives = { u = V1 }", "line 2"),
        ('connections = ["V1 -> V5"]\nonset = 0.1', "onset for evoked responses; connections for fMRI"),
        ('echo_time = 0.03\n[models.a]\nforward = ["V1 -> V5"]', "forward for evoked responses; echo_time for fMRI"),
    ],
)
def test_faults_of_a_model_file_are_named(tmp_path, text, message):
    (path := tmp_path / "models.toml").write_text(f'regions = ["V1", "V5"]\n{text}')
    with pytest.raises(InputError, match=message):
        load_models(path)


def test_a_region_that_no_input_reaches_is_reported():
    model = replace(PAIR, connections=(("b", "a"),), modulates=())
    assert any("no input can reach b" in note for note in fit_dcm(model, simulated(), EVENTS, tr=2).notes)
