import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from bidsbayes.cli.dcm import main
from bidsbayes.dcm import Network, fit_dcm, simulate
from bidsbayes.dcm.spm.search import SpmOptions
from bidsbayes.inputs.errors import InputError, UsageError
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.spm_files import read_dcm, read_fit

SCANS = 120
BINS = np.arange(16 * SCANS)
INPUTS = pd.DataFrame({"drive": 1.0 * (BINS // 160 % 2), "context": 1.0 * (BINS // 480 % 2)})
PAIR = Network("pair", ("X", "Y"), (("X", "Y"),), (("drive", "X"),), (("context", "X", "Y"),))
NOISE = np.random.default_rng(0).normal(size=(SCANS, 2))


def cell(*parts):
    held = np.empty(len(parts), object)
    for index, part in enumerate(parts):
        held[index] = part
    return held


@pytest.fixture(scope="module")
def series():
    truth = {"C[X<-drive]": 1.0, "A[Y<-X]": 0.0, "B[Y<-X,context]": 0.4}
    return simulate(PAIR, truth, INPUTS, n_scans=SCANS, tr=2, noise_sd=0.1).timeseries.to_numpy()


@pytest.fixture
def task(series):
    b = np.zeros((2, 2, 2))
    b[1, 0, 1] = 1
    return {
        "a": np.array([[1, 0], [1, 1]]),
        "b": b,
        "c": np.array([[1, 0], [0, 0]]),
        "Y": {"y": series, "dt": 2.0, "name": cell("X", "Y")},
        "U": {"u": INPUTS.to_numpy(), "dt": 0.125, "name": cell(*INPUTS)},
    }


@pytest.fixture
def rest():
    return {"a": np.ones((2, 2)), "Y": {"y": NOISE, "dt": 2.0}, "options": {"induced": 1, "analysis": "CSD"}}


@pytest.fixture
def saved(tmp_path):
    def saved(dcm, **options):
        savemat(tmp_path / "DCM_m.mat", {"DCM": dcm | ({"options": options} if options else {})})
        return tmp_path / "DCM_m.mat"

    return saved


def fitted(path, conventions="default"):
    model, arguments = read_dcm(path, conventions)
    return fit_dcm(model, **arguments, conventions=conventions)


def test_a_firm_noise_prior_gives_the_likelihood_at_that_level(task, saved):
    levels = np.array([3.0, 4.5])
    fit = fitted(saved(task, hE=levels, hC=1e-9), "spm")
    squares = np.square(fit.observed - fit.predicted).sum(axis=0)
    expected = np.sum(SCANS * levels - np.exp(levels) * squares) / 2
    assert fit.aic + len(fit.free_parameters) == pytest.approx(expected, abs=0.01)


def test_a_loose_noise_prior_forgets_its_mean(task, saved):
    def sd(**options):
        return fitted(saved(task, **options), "spm").posterior.sd

    np.testing.assert_allclose(sd(hE=2, hC=16 * np.eye(2)), sd(hE=7, hC=16), rtol=0.02)
    assert np.max(sd(hE=2) / sd(hE=7)) > 2
    np.testing.assert_array_equal(sd(hE=6, hC=1 / 128, hidden=[]), sd())


def test_cross_spectra_take_the_noise_prior_and_the_limit_of_iterations(rest, saved):
    usual, noisy = (fitted(saved(rest, hE=level, maxit=3), "spm") for level in (8, 2))
    assert usual.iterations == 3 and usual.free_energy == fitted(saved(rest, maxit=3), "spm").free_energy
    assert np.linalg.det(noisy.posterior.covariance) > 2 * np.linalg.det(usual.posterior.covariance)


def test_the_default_conventions_name_the_settings_that_they_replace(task, saved):
    assert any("sets hC, hE" in note for note in fitted(saved(task, hE=3, hC=1)).notes)
    assert not read_dcm(saved(task, hE=6, hC=1 / 128))[0].notes
    with pytest.raises(UsageError, match="spm_options"):
        fit_dcm(PAIR, NOISE, INPUTS, tr=2, spm_options=SpmOptions(3.0))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"induced": 1}, "cross spectra"),
        ({"analysis": "CSD"}, "cross spectra"),
        ({"hidden": 2}, "options.hidden"),
        ({"pC": {"A": np.eye(2)}}, "options.pC"),
        ({"hC": 0}, "options.hC"),
        ({"hE": [1, 2, 3]}, "options.hE"),
        ({"maxnodes": 1}, "options.maxnodes"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(task, saved, options, named):
    with pytest.raises(InputError, match=named):
        read_dcm(saved(task, **options), "spm")


@pytest.mark.parametrize("reader", [read_dcm, read_fit])
def test_other_kinds_of_model_are_named(task, saved, reader):
    evoked = {"A": cell(np.eye(2), np.eye(2)), "Sname": cell("X", "Y"), "xY": {"y": cell(NOISE, NOISE)}}
    with pytest.raises(InputError, match="EEG or MEG"):
        reader(saved(evoked, analysis="ERP", model="CMC"))
    with pytest.raises(InputError, match="neural-mass"):
        reader(saved(task | {"a": cell(np.eye(2), np.eye(2))}))


@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"U": [], "b": np.zeros((2, 2, 0)), "c": np.zeros((2, 0))},
        {"b": np.zeros((2, 2)), "c": np.zeros((2, 1))},
        {"U": {"u": np.zeros((SCANS, 1)), "name": cell("null")}, "c": np.zeros((2, 1))},
    ],
)
def test_rest_needs_no_inputs_and_no_names(rest, saved, extra):
    model, arguments = read_dcm(saved(rest | extra))
    assert model.regions == ("R1", "R2") and not model.inputs and len(model.connections) == 4
    np.testing.assert_array_equal(arguments["timeseries"], NOISE)


def test_regions_may_be_named_by_their_volumes(rest, saved):
    assert read_dcm(saved(rest | {"xY": np.array([("PCC",), ("mPFC",)], [("name", object)])}))[0].regions == (
        "PCC",
        "mPFC",
    )


def test_a_cell_holds_regions_or_runs(task, rest, series, saved):
    for held in (cell(series), cell(*series.T)):
        np.testing.assert_array_equal(read_dcm(saved(task | {"Y": task["Y"] | {"y": held}}))[1]["timeseries"], series)
    runs, drifts = [NOISE, NOISE[:19:-1]], [np.arange(120.0)[:, None], np.arange(100.0)[:, None]]
    expected = fit_dcm(read_dcm(saved(rest))[0], runs, tr=2, confounds=drifts)
    for held in (cell(*drifts), np.vstack(drifts)):
        found = fitted(saved(rest | {"Y": {"y": cell(*runs), "X0": held, "dt": 2.0}}))
        assert found.kind == "spectral" and found.free_energy == pytest.approx(expected.free_energy)
    with pytest.raises(InputError, match="cell of 2 runs"):
        read_dcm(saved(task | {"Y": task["Y"] | {"y": cell(series, series)}}))


@pytest.mark.parametrize("conventions", ["default", "spm"])
def test_a_modulation_needs_no_fixed_connection(task, saved, run, tmp_path, conventions):
    path = saved(task | {"a": np.eye(2)})
    assert run(main, "fit", path, "--conventions", conventions, "-o", tmp_path / "out")[0] == 0
    fit = load_fits(tmp_path / "out/dcm.npz")["m"]
    means = fit.parameters.set_index("parameter")["mean"]
    assert "A[Y<-X]" not in means and means["B[Y<-X,context]"] == pytest.approx(0.4, abs=0.1)
    assert not any("reach" in note for note in fit.notes)


def test_an_estimate_of_rest_needs_no_inputs(rest, saved):
    means = {"A": np.array([[0.1, 0.2], [0.3, 0.4]]), "C": np.zeros((2, 0))}
    estimate = {"Ep": means, "Cp": np.eye(4) / 100, "M": {"pE": means, "pC": np.eye(4)}, "F": -5.0}
    fit = read_fit(saved(rest | estimate | {"Hc": np.ones((4, 2, 2)), "Rc": np.ones((4, 2, 2))}, induced=1))
    assert fit.kind == "spectral" and fit.parameters.set_index("parameter")["mean"]["A[R2<-R1]"] == 0.3
