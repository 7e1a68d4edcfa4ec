import numpy as np
import pandas as pd
import pytest

from bidsbayes.dcm import Network, families, fit_dcm, fit_peb, simulate, simulate_evoked
from bidsbayes.dcm.families.bold.family import BoldFamily
from bidsbayes.dcm.families.bold.forward import BoldModel
from bidsbayes.inference import compare_models, fit_regression

EVENTS = pd.DataFrame({"onset": np.arange(0, 200, 40), "duration": 20, "trial_type": "u"})
LONE = Network("lone", ("a",), drives=(("u", "a"),))


class UpsideDownModel(BoldModel):
    def states(self, values):
        neural, volume, bold = super().states(values)
        return [neural, volume, -bold]


class UpsideDownFamily(BoldFamily):
    kind = "upside down"

    def claims(self, model):
        return model.name == "upside down"

    def forward(self, model, data):
        return UpsideDownModel(model, data)


def test_a_new_family_is_simulated_fitted_and_pooled_with_no_other_change(monkeypatch):
    monkeypatch.setitem(families.FAMILIES, UpsideDownFamily.kind, UpsideDownFamily())
    monkeypatch.setattr(BoldFamily, "claims", lambda self, model: False)
    model = Network("upside down", LONE.regions, drives=LONE.drives)
    runs = [simulate(model, {"C[a<-u]": 0.8}, EVENTS, tr=2, n_scans=100, noise_sd=0.2, seed=seed) for seed in range(3)]
    assert runs[0].bold["a"].mean() < 0
    fits = [fit_dcm(model, run.timeseries, EVENTS, tr=2) for run in runs]
    peb = fit_peb(fits, fields="C", n_threads=1)
    assert fits[0].kind == "upside down" and not peb.notes
    assert peb.posterior.mean == pytest.approx(0.8, abs=0.2)


def test_results_print_as_one_short_line():
    runs = [simulate(LONE, {"C[a<-u]": 1}, EVENTS, tr=2, n_scans=100, noise_sd=0.2, seed=seed) for seed in range(3)]
    fits = [fit_dcm(LONE, run.timeseries, EVENTS, tr=2) for run in runs]
    peb = fit_peb(fits, fields="C", n_threads=1)
    rng = np.random.default_rng(0)
    results = [
        LONE,
        runs[0],
        fits[0],
        fits[0].posterior,
        fits[0].recording,
        peb,
        peb.search,
        peb.model,
        simulate_evoked(LONE, {"moment[a<-x]": 1}, ["tone"], rng.normal(size=(1, 4, 3))),
        compare_models(rng.normal(size=(5, 2))),
        fit_regression(rng.normal(size=(30, 2)), rng.normal(size=30)),
    ]
    for result in results:
        text = repr(result)
        assert text.startswith(f"<{type(result).__name__} | ") and len(text) < 120 and "\n" not in text
