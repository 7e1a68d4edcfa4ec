import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln

from bidsbayes.inference import Gaussian, fit_regression
from bidsbayes.inference.chains import Mixing, Sampler
from bidsbayes.inference.hamiltonian import annealed_evidence, sample_chains
from bidsbayes.inference.serial_noise import SerialNoise
from bidsbayes.inputs.errors import NotMixedError, UsageError


def test_a_conjugate_regression_is_recovered_from_a_poor_guess():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(30, 4)) + rng.normal(size=(30, 1))
    response = design @ rng.normal(size=4) + rng.normal(size=30)
    exact = fit_regression(design, response, noise_precision=1, prior_precision=1)

    def density(weights):
        residual = response - design @ weights
        return -(residual @ residual + weights @ weights + 34 * np.log(2 * np.pi)) / 2, design.T @ residual - weights

    sampler = Sampler(n_threads=1)
    chains = sample_chains(density, Gaussian(np.zeros(4), np.eye(4)), sampler)
    error = exact.posterior.sd / np.sqrt(chains.mixing.effective_draws)
    assert chains.mixing.mixed and (np.abs(chains.moments.mean - exact.posterior.mean) < 4 * error).all()
    np.testing.assert_allclose(chains.moments.sd, exact.posterior.sd, rtol=0.1)
    evidence, error = annealed_evidence(density, chains, sampler)
    assert abs(evidence - exact.log_evidence) < 4 * error < 0.1


def test_a_skewed_density_and_its_integral():
    shapes, sampler = np.array([1.0, 3.0]), Sampler(n_threads=1)

    def density(logs):
        return float(shapes @ logs - np.exp(logs).sum()), shapes - np.exp(logs)

    chains = sample_chains(density, Gaussian(np.log(shapes), np.diag(1 / shapes)), sampler)
    assert stats.kstest(np.exp(chains.draws[:, ::5, 0]).ravel(), "expon").pvalue > 0.01
    evidence, error = annealed_evidence(density, chains, sampler)
    assert abs(evidence - gammaln(shapes).sum()) < 4 * error < 0.25
    threaded = sample_chains(density, Gaussian(np.log(shapes), np.diag(1 / shapes)), Sampler(n_threads=2))
    np.testing.assert_array_equal(threaded.draws, chains.draws)


def test_chains_that_disagree_or_stand_still_are_refused():
    draws = np.random.default_rng(1).normal(size=(4, 500, 2))
    Mixing.from_draws(draws).require("it")
    for bad in (draws + np.arange(4)[:, None, None], np.cumsum(draws, axis=1), 0 * draws + np.arange(4)[:, None, None]):
        with pytest.raises(NotMixedError, match=r"of it have not mixed.*--draws"):
            Mixing.from_draws(bad).require("it")


@pytest.mark.parametrize(("inference", "count"), [("MCMC!", 2000), ("mcmc", 3), ("mcmc", 10**7)])
def test_bad_settings(inference, count):
    with pytest.raises(UsageError):
        Sampler.from_options(inference, count, 0, None)


def test_the_noises_gradient_is_that_of_its_likelihood():
    rng = np.random.default_rng(2)
    runs, jacobian = [rng.normal(size=(40, 2)), rng.normal(size=(30, 2))], rng.normal(size=(3, 70, 2))
    noise = SerialNoise(runs, [rng.normal(size=(40, 3)), np.ones((30, 1))], 2)

    def slopes(values):
        return noise.slopes(np.tensordot(values[:3], jacobian, 1), jacobian, values[3:])

    values = rng.normal(0, 0.4, 15)
    differences = [(slopes(values + step)[0] - slopes(values - step)[0]) / 2e-5 for step in 1e-5 * np.eye(15)]
    np.testing.assert_allclose(slopes(values)[1], differences, rtol=1e-5, atol=1e-5)
