from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from bidsbayes.dcm import Network, compare_fits, fit_dcm, reduce_fit, simulate, simulate_rest
from bidsbayes.dcm.families.spectral.whittle import WhittleNoise
from bidsbayes.inputs.errors import UsageError
from bidsbayes.io.dcm_fits import load_fits, save_fits

EVENTS = pd.DataFrame({"onset": np.arange(0, 160, 40), "duration": 20, "trial_type": "u"})


def test_a_nearly_linear_model_agrees_with_laplace_and_is_saved_whole(tmp_path):
    model = Network("one", ("a",), (), (("u", "a"),))
    series = simulate(model, {"C[a<-u]": 1.0}, EVENTS, tr=2, n_scans=80, noise_sd=0.5).timeseries
    laplace, fit = (
        fit_dcm(model, series, EVENTS, tr=2, inference=way, n_draws=600, n_threads=1) for way in ("vb", "mcmc")
    )
    assert fit.converged and fit.sampling.laplace_free_energy == laplace.free_energy
    assert abs(fit.free_energy - laplace.free_energy) < 0.5 and fit.sampling.evidence_error < 0.1
    assert np.abs((fit.posterior.mean - laplace.posterior.mean) / laplace.posterior.sd).max() < 0.4
    np.testing.assert_allclose(fit.posterior.sd, laplace.posterior.sd, rtol=0.2)
    np.testing.assert_allclose(fit.draws(600).mean(), fit.posterior.mean)
    assert reduce_fit(fit, model).sampling is None

    save_fits(tmp_path / "dcm.npz", [fit])
    (again,) = load_fits(tmp_path / "dcm.npz").values()
    pd.testing.assert_frame_equal(again.parameters, fit.parameters)
    pd.testing.assert_frame_equal(compare_fits([again]), compare_fits([fit]))


def test_whittles_gradient_for_the_sampler_is_that_of_the_search():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(6, 5, 3, 3, 2)).view(complex)[..., 0]
    observed, predicted, *jacobian = roots @ roots.conj().mT
    noise = WhittleNoise(observed, np.arange(1, 6))
    searched = noise.assess(predicted, np.array(jacobian), np.eye(4), None)
    value, gradient = noise.slopes(predicted, np.array(jacobian), np.zeros(0))
    np.testing.assert_allclose([value, *gradient], [searched.log_likelihood, *searched.gradient])


def test_spms_conventions_are_not_sampled():
    model = Network("rest", ("a", "b"), tuple(permutations("ab")))
    with pytest.raises(UsageError, match="cannot be sampled"):
        fit_dcm(model, simulate_rest(model, {}, tr=2, n_scans=100), tr=2, conventions="spm", inference="mcmc")
