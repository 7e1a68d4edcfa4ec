import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, sosfiltfilt

from bidsbayes.dcm import Network, fit_dcm, simulate, simulate_rest
from bidsbayes.dcm.balloon import Scanner
from bidsbayes.dcm.families.bold.parameters import Layout
from bidsbayes.dcm.families.spectral.family import SpectralFamily
from bidsbayes.dcm.families.spectral.matrices import inverse, product
from bidsbayes.dcm.families.spectral.transfer import transfer
from bidsbayes.dcm.runs import make_runs
from bidsbayes.inputs.errors import InputError

FULL = Network("full", ("a", "b", "c"), tuple(permutations("abc", 2)))
TRUTH = {"A[b<-a]": 0.4, "A[c<-b]": 0.3, "A[a<-b]": -0.2, "A[b<-c]": -0.1}


def test_the_transfer_function_is_the_full_equations_answer_to_a_faint_wave():
    driven, times = Network("m", FULL.regions, FULL.connections, (("u", "a"),)), (np.arange(6400) + 0.5) / 16
    inputs = pd.DataFrame({"u": 1e-3 * np.cos(2 * np.pi * 0.05 * times)})
    series = simulate(driven, TRUTH | {"C[a<-u]": 1}, inputs, tr=1, n_scans=400, delays=0).bold.to_numpy()[200:]
    layout = Layout(FULL)
    matrices = layout.matrices(np.array([[TRUTH.get(parameter.name, 0) for parameter in layout.parameters]], float))
    gains = transfer(matrices, Scanner(), np.array([0.05]))[0, 0, :, 0]
    np.testing.assert_allclose(np.fft.rfft(series, axis=0)[10] / 100 / 1e-3, gains, rtol=0.01)


@pytest.mark.parametrize("standardised", [False, True])
def test_the_quick_gradients_are_those_from_the_jacobian(standardised):
    model = Network("m", FULL.regions, FULL.connections[1:])
    series = [simulate_rest(FULL, TRUTH, tr=tr, n_scans=150) for tr in (2, 3)]
    series = [(one - one.mean()) / one.std() if standardised else one for one in series]
    problem = SpectralFamily().problem(model, make_runs(model, series, None, tr=[2, 3], field_strength=3))
    points = np.random.default_rng(0).normal(problem.prior.mean, problem.prior.sd / 2, (2, len(problem.parameters)))
    naive = [problem.noise.slopes(*problem.linearise(point), None)[1] for point in points]
    np.testing.assert_allclose(problem.slopes(points), naive, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("n", [1, 2, 5, 9])
def test_small_matrices_are_inverted_and_multiplied_as_numpy_does(n):
    left, right = np.random.default_rng(n).normal(size=(2, 3, 4, n, n, 2)) @ [1, 1j]
    left[..., 0, :-1] = 0
    np.testing.assert_allclose(inverse(left), np.linalg.inv(left), atol=1e-9)
    np.testing.assert_allclose(product(left, right.mT), left @ right.mT, atol=1e-12)


def test_networks_drawn_from_the_prior_are_recovered():
    names, tables = [parameter.name for parameter in FULL.couplings], []
    for seed in range(20):
        truth = dict(zip(names, np.random.default_rng(seed).normal(0, 1 / 8, 9), strict=True))
        table = fit_dcm(FULL, simulate_rest(FULL, truth, tr=2, n_scans=500, seed=seed), tr=2).parameters
        tables.append(table[:9].assign(truth=truth.values()).query("source != target"))
    found = pd.concat(tables)
    assert (
        found["truth"].corr(found["mean"]) > 0.7
        and found["truth"].between(found["lower"], found["upper"]).mean() > 0.85
    )


def test_the_datas_unit_is_moot():
    series = simulate_rest(FULL, TRUTH, tr=2, n_scans=200)
    np.testing.assert_allclose(*(fit_dcm(FULL, scale * series, tr=2).posterior.mean for scale in (1, 300)), atol=1e-4)


def band_passed(series, lowest, highest):
    """A sharp filter, which pads the series as AFNI's does."""
    frequencies = np.fft.rfftfreq(1024, 2)[:, None]
    waves = np.fft.rfft(series, 1024, axis=0) * ((frequencies >= lowest) & (frequencies <= highest))
    return pd.DataFrame(np.fft.irfft(waves, axis=0)[: len(series)], columns=series.columns)


def test_filters_leave_the_connections_where_they_were():
    series = simulate_rest(FULL, TRUTH, tr=2, n_scans=600)
    plain, sharp = (fit_dcm(FULL, one, tr=2) for one in (series, band_passed(series, 0.02, 0.08)))
    soft = fit_dcm(FULL, sosfiltfilt(butter(2, [0.01, 0.08], "band", fs=0.5, output="sos"), series, axis=0), tr=2)
    assert plain.axis.max() > 0.098 and not any("little power" in note for note in plain.notes)
    assert 0.02 <= sharp.axis.min() < 0.024 and 0.076 < sharp.axis.max() <= 0.08 and "little power" in sharp.notes[-1]
    for fit in (sharp, soft):
        assert np.abs((fit.posterior.mean - plain.posterior.mean) / fit.posterior.sd)[:9].max() < 1
    with pytest.raises(InputError, match="A filter has left"):
        fit_dcm(FULL, band_passed(series, 0.01, 0.05)[:90], tr=2)


def test_the_band_of_real_filtered_series_is_found(data):
    table = pd.read_table(data / "group-timeseries/abide/site-UM1_timeseries.tsv.gz", nrows=296)
    regions = tuple(table.columns[1:4])
    fit = fit_dcm(Network("m", regions, tuple(permutations(regions, 2))), table[list(regions)], tr=2)
    assert fit.converged and 0.01 <= fit.axis.min() < 0.016 and 0.094 < fit.axis.max() < 0.1


def test_z_scores_at_rest_widen_the_connections_that_they_rescale():
    series = simulate_rest(FULL, TRUTH, tr=2, n_scans=1500)
    plain, standard = (fit_dcm(FULL, one, tr=2) for one in (series, (series - series.mean()) / series.std()))
    found = standard.parameters.set_index("parameter").loc["A[b<-a]"]
    assert standard.free_parameters == plain.free_parameters and "z scores" in standard.notes[-1]
    assert found["lower"] < plain.posterior.mean[1] < found["upper"] and found["sd"] > plain.posterior.sd[1]


def test_spms_numbers(data):
    series, stored = (
        pd.read_table(data / "dcm-fmri/rest/timeseries.tsv"),
        json.loads((data / "dcm-fmri/rest/reference.json").read_text()),
    )
    fit = fit_dcm(Network("m", tuple(series), tuple(permutations(series, 2))), series, tr=1.89, conventions="spm")
    assert fit.free_energy == pytest.approx(stored["F"], abs=0.1)
    np.testing.assert_allclose(fit.posterior.mean, stored["posterior_mean"], atol=0.01)


def test_draws_are_named_and_have_the_posteriors_spread():
    fit = fit_dcm(FULL, simulate_rest(FULL, TRUTH, tr=2, n_scans=200), tr=2)
    np.testing.assert_allclose(fit.draws(4000).std()[fit.parameters["parameter"]], fit.parameters["sd"], rtol=0.05)
