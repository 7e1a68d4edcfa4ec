"""One simulation for each estimator: draw a truth from its prior, simulate data, fit, and return the truth's ranks.

A rank is the posterior probability below the truth, so it is uniform if the estimator is calibrated.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
from common import DATA
from scipy.special import ndtr
from scipy.stats import invwishart

from bidsbayes.anat import segment
from bidsbayes.dcm import DcmFit, Network, fit_dcm, fit_evoked, fit_peb, simulate, simulate_evoked
from bidsbayes.dcm.families.bold.family import AR_ORDER
from bidsbayes.dcm.families.bold.parameters import fmri_parameters, fmri_prior
from bidsbayes.dcm.families.evoked.forward import EvokedModel
from bidsbayes.dcm.families.spectral.forward import SpectralModel
from bidsbayes.dcm.runs import make_runs
from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm import fit_glm, make_design
from bidsbayes.group import fit_group
from bidsbayes.group.regional_gibbs import NOISE_SHAPE, RegionalData, sample_regions
from bidsbayes.inference import Gaussian, compare_models, fit_regression
from bidsbayes.inference.autoregression import autocorrelations
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.errors import InputError
from bidsbayes.simulate.fields import fmri_noise, prior_draw, smooth_noise
from bidsbayes.simulate.head import simulate_head
from bidsbayes.spatial import MapLikelihood
from bidsbayes.spatial.field import Field, LearntField
from bidsbayes.spatial.gibbs import sample_maps
from bidsbayes.spatial.hyperpriors import BLOCK_SIDE, STRENGTH_RATE, STRENGTH_SHAPE
from bidsbayes.spatial.model import LAPLACIAN_RIDGE, MapModel
from bidsbayes.spatial.noise import DataPrecision, NoiseField
from bidsbayes.spatial.tuning import RIDGE

Array, Generator = np.ndarray, np.random.Generator
FIELDS = {"global": (0, 0.0), "laplacian": (1, LAPLACIAN_RIDGE), "adaptive": (2, RIDGE)}


def cube(side: int) -> MaskedGrid:
    """Of 3 mm voxels."""
    return MaskedGrid(np.ones((side,) * 3, bool), np.diag([3.0, 3, 3, 1]))


def normal_ranks(truth: Array, mean: Array, sd: Array) -> Array:
    """Under a Gaussian posterior."""
    return ndtr((truth - mean) / sd)


def draw_ranks(truth: Array, draws: Array, rng: Generator) -> Array:
    """Among ``(chains, draws, K)`` values, spread evenly between neighbouring ones."""
    below = np.sum(draws < truth, axis=(0, 1))
    return (below + rng.random(below.shape)) / (draws[..., 0].size + 1)


def class_ranks(probabilities: Array, truth: Array, rng: Generator) -> Array:
    """For ``(N, classes)`` probabilities, from the likeliest class down, so that overconfidence shows near one."""
    own = np.take_along_axis(probabilities, truth[:, None], axis=1)
    return np.sum(probabilities * (probabilities > own), axis=1) + own[:, 0] * rng.random(len(own))


def sampler(rng: Generator, n_draws: int = 1000) -> Sampler:
    """On one thread, since simulations run side by side."""
    return Sampler(n_draws, int(rng.integers(2**31)), 1)


def regression(rng: Generator) -> Array:
    """Twenty weights from 100 observations, with both precisions learnt."""
    design, weights = rng.normal(size=(100, 20)), rng.normal(0, 0.3, 20)
    posterior = fit_regression(design, design @ weights + rng.normal(size=100)).posterior
    return normal_ranks(weights, posterior.mean, posterior.sd)


def model_selection(method: str, rng: Generator) -> Array:
    """Which of three models is the most frequent, from weak evidence in 16 subjects."""
    frequencies = rng.dirichlet(np.ones(3))
    signals = 1.5 * np.eye(3)[rng.choice(3, 16, p=frequencies)] + rng.normal(size=(16, 3))
    return class_ranks(compare_models(1.5 * signals, method).exceedance[None], frequencies.argmax()[None], rng)


def first_level(prior: str, rng: Generator) -> Array:
    """From series with smooth AR(1) noise to a map, with every hyperparameter learnt."""
    grid, events = cube(16), pd.DataFrame({"onset": 15.0 * np.arange(25) + rng.uniform(0, 8, 25), "duration": 4.0})
    design = make_design(events.assign(trial_type="a"), 200, 2.0).matrix
    truth = prior_draw(grid.mask.shape, *FIELDS.get(prior, FIELDS["global"]), 1.0, rng)
    series = np.outer(design["a"], truth) + fmri_noise(grid.mask, 200, rng, fwhm=1.5)
    fit = fit_glm(grid.image(series.T), design, effects=["a"], prior=prior, ppm="gaussian", n_threads=1)
    found = fit.contrast("a").posterior
    return normal_ranks(truth, found.mean, np.sqrt(found.variance))[::101]


def group_level(rng: Generator) -> Array:
    """The default prior, for 40 subjects at four sites whose variances differ."""
    grid, sites = cube(16), np.arange(40) % 4
    truth, own = prior_draw(grid.mask.shape, *FIELDS["adaptive"], 3.0, rng), rng.uniform(0.3, 1, (40, 1))
    values = (
        truth
        + (0.5 + sites[:, None] / 3) * smooth_noise(grid.mask, 40, 2, rng)
        + own * smooth_noise(grid.mask, 40, 1, rng)
    )
    images = [[*map(grid.image, maps)] for maps in (values, np.broadcast_to(own**2, values.shape))]
    fit = fit_group(*images, pd.DataFrame({"mean": np.ones(40)}), sites=sites, ppm="gaussian", n_threads=1)
    found = fit.contrast("mean").posterior
    return normal_ranks(truth, found.mean, np.sqrt(found.variance))[::101]


def map_sampler(prior: str, rng: Generator) -> Array:
    """The sampler's whole model by dense algebra, with a Markov field for noise. The last rank is the strength's."""
    graph, (order, ridge) = cube(6).graph, FIELDS[prior]
    voxels, eye = np.argwhere(graph.mask), np.eye(graph.size)
    adjacency = np.abs(voxels[:, None] - voxels).sum(axis=2) == 1
    laplacian = np.diag(adjacency.sum(axis=1)) - adjacency
    if order == 2:
        labels = graph.blocks(BLOCK_SIDE)
        start, strengths = 1.0, rng.exponential(size=labels.max() + 1)[labels].prod(axis=0)
        truth = np.linalg.solve(laplacian + ridge * eye, rng.normal(size=graph.size) / np.sqrt(strengths))
    else:
        start = strengths = rng.gamma(STRENGTH_SHAPE) / STRENGTH_RATE
        truth = dense_draws(strengths * (laplacian + ridge * eye if order else eye), 1, rng)[0]
    noise, precision = NoiseField(0.3, 0.15), rng.uniform(0.5, 2, graph.size)
    errors = dense_draws(noise.own * eye + noise.coupling * laplacian, 2001, rng)
    likelihood = MapLikelihood(truth + errors[0] / np.sqrt(precision), precision, errors[1:]).in_units_of(1)
    field = LearntField(Field(graph, order, ridge, start * rng.lognormal(0, 1 * (order < 2))), (), True)
    model = MapModel(1.0, likelihood, DataPrecision(graph, precision, noise), field)
    chains = sample_maps(model, sampler(rng), np.arange(0, graph.size, 43))
    draws = np.dstack([chains.draws[..., ::43], chains.log_strength])
    return draw_ranks(np.append(truth[::43], np.mean(np.log(strengths))), draws, rng)


def dense_draws(precision: Array, count: int, rng: Generator) -> Array:
    """``(count, N)``."""
    return np.linalg.solve(np.linalg.cholesky(precision).T, rng.normal(size=(len(precision), count))).T


def regional_sampler(rng: Generator) -> Array:
    """Four regions of 12 voxels, and 10 subjects. The centres' prior is flat, so any true value serves."""
    sizes, count, leverage = np.full(4, 12), 9, 0.1
    covariance = invwishart(4, np.eye(4)).rvs(random_state=rng)
    spread, noise = rng.normal(size=4) ** 2, NOISE_SHAPE / rng.gamma(NOISE_SHAPE, size=4)
    effects = rng.normal(0, np.sqrt(spread)[:, None], (4, 12))
    maps = rng.multivariate_normal(np.zeros(4), covariance, count + 1)[..., None]
    maps = maps + rng.normal(0, np.sqrt(noise)[:, None], (count + 1, 4, 12))
    estimate, means = (effects + np.sqrt(leverage) * maps[0]).ravel(), maps[1:].mean(axis=2)
    squares = np.square(maps[1:] - means[..., None]).sum(axis=(0, 2))
    found = sample_regions(
        RegionalData(sizes, estimate, np.ones(48), leverage, means, squares, np.ones(4)), sampler(rng)
    ).draws
    truth = [
        effects[0].mean(),
        spread[1],
        noise[2],
        covariance[3, 3],
        covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]),
    ]
    parts = (
        found.effect[..., 0],
        found.spread[..., 1],
        found.noise[..., 2],
        found.variance[..., 3],
        found.next_correlation[..., 0],
    )
    return draw_ranks(np.array(truth), np.dstack(parts), rng)


def dcm_ranks(fit: DcmFit, truth: Array, rng: Generator) -> Array:
    """Of every parameter."""
    if fit.sampling:
        return draw_ranks(truth, fit.sampling.draws, rng)
    if fit.peaks:
        return fit.peaks.below(truth)
    return normal_ranks(truth, fit.posterior.mean, fit.posterior.sd)


TASK = Network("task", ("a", "b"), (("a", "b"), ("b", "a")), (("u", "a"),), (("v", "a", "b"),))
EVENTS = pd.DataFrame(
    {"onset": [*range(0, 240, 40), 0, 120], "duration": [20] * 6 + [80] * 2, "trial_type": [*"u" * 6, *"vv"]}
)


def task_dcm(inference: str, rng: Generator) -> Array:
    """Two regions and 120 scans. Truths that are unstable, or that stop the blood flow, are drawn again."""
    parameters = fmri_parameters(TASK)
    prior = fmri_prior(parameters)
    while True:
        truth = rng.normal(prior.mean, prior.sd)
        with suppress(InputError):
            bold = simulate(
                TASK, {p.name: x for p, x in zip(parameters, truth, strict=True)}, EVENTS, tr=2, n_scans=120
            ).bold
            break
    lags = np.abs(np.subtract.outer(*[np.arange(120)] * 2))
    for name, column in zip(bold, autocorrelations(rng.uniform(-0.2, 0.6, (AR_ORDER, 2)), 120).T, strict=True):
        bold[name] += 0.2 * np.linalg.cholesky(column[lags]) @ rng.normal(size=120)
    return dcm_ranks(fit_dcm(TASK, bold, EVENTS, tr=2, inference=inference, **vars(sampler(rng, 600))), truth, rng)


REST = Network("rest", ("a", "b", "c"), tuple(permutations("abc", 2)))


def resting_dcm(inference: str, rng: Generator) -> Array:
    """Three regions and 300 scans, with the cross-spectra of a draw from the prior. Ranks are of the connections."""
    model, frequencies = SpectralModel(REST), np.fft.rfftfreq(300, 2.0)[1:]
    scanner, spectra = make_runs(REST, np.zeros((300, 3)), None, tr=2)[0].scanner, np.array(np.nan)
    while not np.isfinite(spectra).all():
        truth = rng.normal(model.prior.mean, model.prior.sd)
        spectra = model.spectra(truth[None], scanner, frequencies.clip(1 / 200, 0.11))[0]
    waves = np.linalg.cholesky(spectra) @ rng.normal(size=(len(frequencies), 3, 2)).view(complex)
    series = np.fft.irfft(np.vstack([np.zeros(3), waves[..., 0]]), axis=0)
    fit = fit_dcm(REST, series, tr=2, inference=inference, **vars(sampler(rng, 600)))
    return dcm_ranks(fit, truth, rng)[: len(REST.couplings)]


def evoked_dcm(rng: Generator) -> Array:
    """Two sources with 10% noise, and parameters from the prior. Ranks are of the connections and their modulation."""
    links, kinds = (("a", "b"), ("b", "a")), (("forward", "a", "b"), ("backward", "b", "a"))
    model = Network("pair", ("a", "b"), links, (("tone", "a"),), (("odd", "a", "b"),), kinds=kinds)
    lead_field = np.array(json.loads((DATA / "dcm-erp/leadfield.json").read_text())["G"])[[1, 3]]
    forward = EvokedModel(model, ["usual", "odd"], np.arange(0, 0.25, 0.008), 0.06, lead_field)
    truth = rng.normal(forward.prior.mean, forward.prior.sd)
    named = {p.name: x for p, x in zip(forward.parameters, truth, strict=True)}
    fit = fit_evoked(
        model, simulate_evoked(model, named, ["usual", "odd"], lead_field, seed=int(rng.integers(2**31))), n_threads=1
    )
    return dcm_ranks(fit, truth, rng)[[p.field in ("forward", "backward", "B") for p in forward.parameters]]


def peb(rng: Generator) -> Array:
    """The mean and the effect of age, on three parameters of 30 subjects that are measured with known errors."""
    parameters, prior = fmri_parameters(TASK)[:3], Gaussian(np.zeros(3), np.eye(3))
    design, spread = pd.DataFrame({"mean": 1.0, "age": np.linspace(-1.7, 1.7, 30)}), rng.lognormal(np.log(0.25), 0.3, 3)
    errors = rng.uniform(0.01, 0.2, (30, 3))
    with_errors = (np.mean(1 / (spread**2 + errors), axis=0) + 1) ** -0.5
    truth, fits = rng.normal(0, [np.ones(3), with_errors / 2]), []
    for own, variance in zip(rng.normal(design.to_numpy() @ truth, spread), errors, strict=True):
        posterior = Gaussian(rng.normal(own, np.sqrt(variance)) / (1 + variance), np.diag(variance / (1 + variance)))
        fits.append(
            DcmFit(
                "m", "fmri", "default", (), parameters, prior, posterior, *[0] * 4, *[np.zeros(0)] * 3, 50, 1, True, ""
            )
        )
    found = fit_peb(fits, design, fields=[p.name for p in parameters]).posterior
    return normal_ranks(truth.ravel(), found.mean, found.sd)


def segmentation(rng: Generator) -> Array:
    """The class of voxels in and round the brain of a simulated head."""
    head = simulate_head(rng, voxel_size=1.5)
    tissues = segment(head.render("T1w", rng, noise=5), n_threads=1).tissues.flat
    chosen = rng.choice(np.flatnonzero(tissues.sum(axis=1) > 0.01), 2000)
    return class_ranks(
        np.column_stack([1 - tissues[chosen].sum(axis=1), tissues[chosen]]), head.labels.ravel()[chosen], rng
    )


# Each case, with its number of simulations.
CASES: dict[str, tuple[Callable[[Generator], Array], int]] = {
    **{f"Map sampler, {prior}": (partial(map_sampler, prior), 100) for prior in FIELDS},
    "Regional sampler": (regional_sampler, 200),
    "Task DCM, sampler": (partial(task_dcm, "mcmc"), 32),
    "Resting DCM, sampler": (partial(resting_dcm, "mcmc"), 12),
    "Task DCM": (partial(task_dcm, "vb"), 300),
    "Resting DCM": (partial(resting_dcm, "vb"), 300),
    "Evoked DCM": (evoked_dcm, 300),
    "PEB": (peb, 300),
    **{f"GLM, {prior}": (partial(first_level, prior), 100) for prior in (*FIELDS, "flat")},
    "Group, adaptive": (group_level, 100),
    "Regression": (regression, 300),
    **{f"Model selection, {method}": (partial(model_selection, method), 2000) for method in ("exact", "variational")},
    "Segmentation": (segmentation, 6),
}
