import numpy as np
import pytest
from helpers import box, dense_data_precision, dense_precision
from scipy.special import softmax

from bidsbayes.inference.chains import Sampler
from bidsbayes.simulate.fields import blob, smooth_noise
from bidsbayes.spatial import MapLikelihood, fit_map
from bidsbayes.spatial.field import Field, LearntField
from bidsbayes.spatial.gibbs import sample_maps
from bidsbayes.spatial.hyperpriors import BLOCK_SIDE, STRENGTH_RATE, STRENGTH_SHAPE
from bidsbayes.spatial.model import MapModel
from bidsbayes.spatial.noise import DataPrecision, NoiseField


@pytest.mark.parametrize(("order", "shape"), [(0, (4, 4, 3)), (1, (4, 4, 3)), (2, (4, 2, 2))])
def test_chains_match_dense_algebra_integrated_over_the_strength(order, shape):
    graph, rng = box(*shape).graph, np.random.default_rng(order)
    precision, field = rng.uniform(0.5, 2, graph.size), Field(graph, order, 0.3, 1.0)
    data = dense_data_precision(graph, precision, 0.4, 0.2)
    errors = rng.multivariate_normal(np.zeros(graph.size), np.linalg.inv(data), 4001)
    estimate = errors[0] + rng.multivariate_normal(np.zeros(graph.size), np.linalg.inv(dense_precision(field)))
    if order == 2:
        strengths = rng.exponential(size=(4000, 3))[:, graph.blocks(BLOCK_SIDE)].prod(axis=1)
    else:
        strengths = np.geomspace(0.01, 500, 200)[:, None]
    logs, moments = [], []
    for strength in strengths:
        prior = dense_precision(field.with_strength(strength))
        covariance = np.linalg.inv(prior + data)
        mean = covariance @ data @ estimate
        hyperprior = 0 if order == 2 else STRENGTH_SHAPE * np.log(strength[0]) - STRENGTH_RATE * strength[0]
        logs.append(hyperprior + (np.linalg.slogdet(prior @ covariance)[1] + mean @ data @ estimate) / 2)
        moments.append([*mean, np.log(strength).mean(), *(mean**2 + np.diag(covariance)), np.log(strength).mean() ** 2])
    mean, squares = np.split(softmax(logs) @ moments, 2)

    likelihood = MapLikelihood(estimate, precision, errors[1:] * np.sqrt(precision)).in_units_of(1)
    model = MapModel(
        1.0, likelihood, DataPrecision(graph, precision, NoiseField(0.4, 0.2)), LearntField(field, (), True)
    )
    chains = sample_maps(model, Sampler(n_threads=1), np.arange(graph.size))
    draws, sd = np.dstack([chains.draws, chains.log_strength]), np.sqrt(squares - mean**2)
    assert (np.abs(draws.mean(axis=(0, 1)) - mean) < 4.5 * sd / np.sqrt(chains.mixing.effective_draws)).all()
    np.testing.assert_allclose(draws.std(axis=(0, 1)), sd, rtol=0.12)


@pytest.mark.parametrize("prior", ["adaptive", "laplacian"])
def test_smooth_noise_is_not_taken_for_signal_and_a_peak_is_found(prior):
    grid = box(12, 12, 12)
    truth, noise = 6 * blob(grid, (9, 9, 9), 4), smooth_noise(grid.mask, 65, 1.5, np.random.default_rng(3))
    likelihood = MapLikelihood(truth + noise[0], np.ones(len(truth)), noise[1:])
    posterior = fit_map(likelihood, grid.graph, prior=prior, sampler=Sampler(1200, n_threads=1))
    above = posterior.tails(0)[0]
    assert posterior.converged and above[truth.argmax()] > 0.99 and np.mean(above[truth == 0] > 0.95) < 0.05
