"""Spectral DCM under ``conventions="spm"``: spectra from autoregressions, with Gaussian errors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bidsbayes.dcm.balloon import Scanner
from bidsbayes.dcm.families.bold.parameters import Layout, fmri_prior
from bidsbayes.dcm.families.spectral.family import spectral_fit
from bidsbayes.dcm.families.spectral.transfer import transfer
from bidsbayes.dcm.fit import DcmFit
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.runs import Run, without_confounds
from bidsbayes.dcm.spm.bold import MAX_REGIONS, STEP
from bidsbayes.dcm.spm.search import SpmOptions, SpmSearch
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import finite_differences, variational_laplace
from bidsbayes.inputs.errors import InputError

Array = np.ndarray

_FREQUENCIES = 32
_DATA_ORDER = 8
_MODEL_ORDER = 7
_VAGUE = 1e-3
# SPM stops short of the fixed point, by a rule that is not published. This stops with it on the reference series.
_TOLERANCE = 4e-3
_SHAPES = ("fluctuation", "fluctuation_slope", "shared_noise", "noise_slope")


def _autoregression(series: Array) -> tuple[Array, Array]:
    """Coefficients ``(lags, n, n)`` by variational Bayes (Penny and Roberts 2002), and the least squares noise."""
    n = series.shape[1]
    now = series[_DATA_ORDER:]
    past = np.hstack([series[_DATA_ORDER - lag : -lag] for lag in range(1, _DATA_ORDER + 1)])
    gram = past.T @ past
    weights = np.linalg.lstsq(past, now)[0]
    ordinary = (now - past @ weights).T @ (now - past @ weights)
    covariance = np.kron(ordinary / len(now), np.linalg.inv(gram))
    for _ in range(64):
        shrinkage = (weights.size / 2 + _VAGUE) / ((np.sum(weights**2) + np.trace(covariance)) / 2 + _VAGUE)
        doubt = np.einsum("iajb,ab->ij", covariance.reshape(n, len(gram), n, len(gram)), gram)
        precision = len(series) * np.linalg.inv((now - past @ weights).T @ (now - past @ weights) + doubt)
        covariance = np.linalg.inv(np.kron(precision, gram) + shrinkage * np.eye(weights.size))
        before = weights
        weights = (covariance @ (precision @ now.T @ past).ravel()).reshape(n, -1).T
        if np.linalg.norm(weights - before) < _TOLERANCE * np.linalg.norm(weights):
            break
    return weights.reshape(_DATA_ORDER, n, n).mT, ordinary / len(series)


def _spectrum(coefficients: Array, noise: Array, frequencies: Array, step: float) -> Array:
    """``(..., F, n, n)`` for an autoregression whose samples are ``step`` seconds apart."""
    phases = np.exp(-2j * np.pi * step * np.outer(frequencies, np.arange(1, coefficients.shape[-3] + 1)))
    gain = np.linalg.inv(np.eye(noise.shape[-1]) - np.einsum("fk,...kij->...fij", phases, coefficients, optimize=True))
    return 2 * step * gain @ noise[..., None, :, :] @ gain.conj().mT


def _smoothed(spectra: Array, frequencies: Array) -> Array:
    """``(B, F, n, n)`` spectra, passed through an autoregression."""
    spacing = frequencies[1] - frequencies[0]
    n = spectra.shape[-1]
    length = int(np.ceil(frequencies[-1] / spacing))
    first = int(np.ceil(frequencies[0] / spacing))
    places = first + np.arange(len(frequencies))
    waves = np.exp(2j * np.pi * np.outer(np.arange(_MODEL_ORDER + 1), places) / (2 * length + 1))
    lagged = 2 * np.einsum("kf,bfij->bkij", waves, spectra, optimize=True).real + (first == 1) * spectra[:, :1].real
    lagged *= length * spacing / (2 * length + 1)
    lags = np.subtract.outer(*[np.arange(_MODEL_ORDER)] * 2)
    pairs = np.where((lags >= 0)[..., None, None], lagged[:, np.abs(lags)], lagged[:, np.abs(lags)].mT)
    targets = lagged[:, 1:].reshape(len(spectra), -1, n)
    solved = np.linalg.solve(pairs.swapaxes(2, 3).reshape(len(spectra), targets.shape[1], -1), targets)
    noise = lagged[:, 0] - targets.mT @ solved
    return _spectrum(solved.reshape(len(spectra), -1, n, n), noise, frequencies, 1 / (2 * frequencies[-1]))


def fit_spectra(model: Network, runs: Sequence[Run], options: SpmOptions) -> DcmFit:
    """Fit a model with no inputs to one run."""
    run = runs[0]
    n = len(model.regions)
    if len(runs) > 1 or n > MAX_REGIONS or len(run.series) < (_DATA_ORDER + 2) * (n + 1):
        raise InputError(
            f"SPM's conventions cover one run of up to {MAX_REGIONS} regions, with ten scans for each. Use the default "
            f"ones."
        )
    series = without_confounds(run.series, run.nuisance)
    scale = 1 / (4 * float(series.std(ddof=1)))
    frequencies = np.linspace(1 / min(128, len(series) * run.tr), 1 / max(8, 2 * run.tr), _FREQUENCIES)
    observed = _spectrum(*_autoregression(scale * series), frequencies, run.tr)
    links = np.einsum("fik,fjl->fijkl", observed, observed).reshape(_FREQUENCIES, n * n, -1)
    whitener = np.linalg.inv(np.linalg.cholesky(links + np.abs(links).sum(axis=1).max() / 32 * np.eye(n * n)))

    layout = Layout(model)
    extra = [*map(Parameter, _SHAPES), *(Parameter("noise", target=name) for name in model.regions)]
    usual = fmri_prior(layout.parameters)
    size = len(layout.parameters)
    prior = Gaussian(np.pad(usual.mean, (0, len(extra))), np.diag(np.append(usual.sd**2, np.full(len(extra), 1 / 64))))

    def predict(values: Array) -> Array:
        gains = transfer(layout.matrices(values), Scanner(), frequencies, slowest=1 / 32)
        strength, slope, shared, noise_slope = np.exp(values[:, size : size + 4].T)[..., None, None, None]
        neural, noise = (frequencies[:, None, None] ** -power for power in (slope, noise_slope / 2))
        spectra = strength * neural / neural.sum(axis=1, keepdims=True) * (gains @ gains.conj().mT)
        levels = shared + np.exp(values[:, None, None, size + 4 :]) * np.eye(n)
        return _smoothed(spectra + noise / noise.sum(axis=1, keepdims=True) * levels, frequencies)

    def whitened(spectra: Array) -> Array:
        values = whitener @ spectra.reshape(len(spectra), _FREQUENCIES, -1).transpose(1, 2, 0)
        return values.transpose(2, 0, 1).copy().view(float).reshape(len(spectra), -1, 1)

    linearise = finite_differences(lambda values: whitened(predict(values)), STEP)
    errors = options.noise(whitened(observed[None])[0], observed.size, 8.0)
    found = variational_laplace(linearise, errors, prior, search=SpmSearch(options.max_iterations))
    volume = float(np.log(np.einsum("fii->fi", whitener).real).sum())
    found = replace(found, accuracy=found.accuracy + volume, log_likelihood=found.log_likelihood + volume)
    spectra = (frequencies, observed, predict(found.posterior.mean[None])[0])
    return spectral_fit(model, runs, (*layout.parameters, *extra), found, spectra, "spm", scale)
