"""Spectral DCM for resting state (Friston et al. 2014, NeuroImage 94:396), with Whittle's likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

import numpy as np

from bidsbayes.dcm.balloon import Scanner
from bidsbayes.dcm.families.bold.parameters import Layout, fmri_prior
from bidsbayes.dcm.families.spectral.periodograms import Periodograms
from bidsbayes.dcm.families.spectral.transfer import transfer
from bidsbayes.dcm.families.spectral.whittle import WhittleNoise, widened
from bidsbayes.dcm.fit import DcmFit, explained_percent
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.problem import Problem
from bidsbayes.dcm.runs import Recording, Run, data_digest
from bidsbayes.inference import Gaussian
from bidsbayes.inference.chains import Sampler
from bidsbayes.inference.laplace import LaplaceFit, variational_laplace
from bidsbayes.inference.sampled import sample_posterior

Array = np.ndarray

_PIVOT_HZ = 0.03
# The fluctuations that give a lone region a density near one, at the pivot.
_USUAL_FLUCTUATION = 0.25
# Prior means and variances. Levels are logs of densities, of which the data give only the ratios.
_SPECTRA = {"fluctuation": (0, 4), "fluctuation_slope": (-0.5, 1), "shared_noise": (-3, 4), "noise_slope": (-0.5, 1)}
_REGIONAL = {"noise": (-2, 4), "own_fluctuation": (0, 1 / 16)}
SPECTRAL_FIELDS = (*_SPECTRA, *_REGIONAL)
# Of the log of a region's sd, which z scores have lost.
_GAIN_VARIANCE = 1 / 16


class SpectralModel:
    """A network at rest, driven by fluctuations with a power law, and seen through noise with another."""

    def __init__(self, model: Network, scanners: Sequence[Scanner] = (Scanner(),)) -> None:
        self._layout = Layout(model)
        extra = [
            *map(Parameter, _SPECTRA),
            *(Parameter(field, target=name) for field in _REGIONAL for name in model.regions),
        ]
        usual = fmri_prior(self._layout.parameters, scanners)
        means, variances = np.transpose([(_SPECTRA | _REGIONAL)[parameter.field] for parameter in extra])
        self.parameters = (*self._layout.parameters, *extra)
        self.prior = Gaussian(np.append(usual.mean, means), np.diag(np.append(usual.sd**2, variances)))

    def spectra(self, values: Array, scanner: Scanner, frequencies: Array) -> Array:
        """Cross-spectra ``(B, F, n, n)`` for ``(B, K)`` values."""
        gains, size = transfer(self._layout.matrices(values), scanner, frequencies), len(self._layout.parameters)
        n = gains.shape[-1]
        strength, slope, shared, noise_slope = np.exp(values[:, size : size + 4].T)[..., None, None, None]
        noise, own = np.exp(values[:, size + 4 :]).reshape(-1, 2, 1, 1, n).swapaxes(0, 1)
        octaves = (frequencies / _PIVOT_HZ)[:, None, None]
        neural = _USUAL_FLUCTUATION * strength * octaves**-slope * ((gains * own) @ gains.conj().mT)
        return neural + octaves**-noise_slope * (shared + noise * np.eye(n))


def rest_problem(model: Network, runs: Sequence[Run]) -> Problem:
    """A model with no inputs, and the cross-periodograms of its runs, one after another."""
    return _problem(model, runs, [*map(Periodograms.from_run, runs)])


def _problem(model: Network, runs: Sequence[Run], parts: Sequence[Periodograms]) -> Problem:
    forward = SpectralModel(model, [run.scanner for run in runs])

    def predict(values: Array) -> Array:
        return np.hstack(
            [forward.spectra(values, run.scanner, part.frequencies) for run, part in zip(runs, parts, strict=True)]
        )

    spectra = np.concatenate([part.spectra for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    problem = Problem(forward.parameters, forward.prior, predict, WhittleNoise(spectra, counts))
    if not any(run.is_standardised for run in runs):
        return problem
    gains = [Parameter("gain", target=name) for name in model.regions]
    return problem.with_gains(gains, _GAIN_VARIANCE, lambda units: units[:, None, :, None] * units[:, None, None])


def fit_spectra(model: Network, runs: Sequence[Run], sampler: Sampler | None, seed: int) -> DcmFit:
    """Fit a model with no inputs. The data's scale is moot, and so is a filter that all regions share."""
    parts = [*map(Periodograms.from_run, runs)]
    problem = _problem(model, runs, parts)
    whittle = problem.noise
    found = variational_laplace(problem.linearise, whittle, problem.prior)
    found = replace(found, posterior=widened(problem, found.posterior, seed))
    found = sample_posterior(problem.linearise, whittle, found, sampler) if sampler else found

    frequencies = np.concatenate([part.frequencies for part in parts])
    level = float(np.exp(np.log(np.einsum("fii->f", whittle.spectra).real / len(model.regions)).mean()))
    # Single periodograms scatter as widely as their mean, so the fit is shown against their local averages.
    nearness = whittle.counts * np.exp(-0.5 * (np.subtract.outer(frequencies, frequencies) / 0.006) ** 2)
    order = np.argsort(frequencies)
    shown = [
        np.tensordot(nearness / nearness.sum(axis=1, keepdims=True), one / level, 1)[order]
        for one in (whittle.spectra, whittle.gains(found.prediction) * found.prediction)
    ]
    notes = [note for run, part in zip(runs, parts, strict=True) for note in (*run.notes, *part.notes)]
    if any(len(run.events) for run in runs):
        notes.append("The model has no inputs, so it is fitted as rest, and the events are not used.")
    if len(model.regions) == 1:
        notes.append("One region's spectrum cannot tell its self-connection from its fluctuations. This is the prior.")
    parameters = tuple(parameter for parameter in problem.parameters if parameter.field != "gain")
    if len(parameters) < len(problem.parameters):
        notes.append("The series are z scores, so each region's size was fitted too. Series in percent say more.")
    spectra = (frequencies[order], *shown)
    fit = spectral_fit(model, runs, parameters, found.of_first(len(parameters)), spectra, "default", level**-0.5)
    # Evidences are of the same thing only within the same band.
    digest = sha256(fit.data_digest.encode() + frequencies.astype(np.float32).tobytes()).hexdigest()
    return replace(fit, notes=tuple(dict.fromkeys(notes)), data_digest=digest, recording=Recording(model, tuple(runs)))


def spectral_fit(
    model: Network,
    runs: Sequence[Run],
    parameters: tuple[Parameter, ...],
    found: LaplaceFit,
    spectra: Sequence[Array],
    conventions: str,
    scale: float,
) -> DcmFit:
    """The result, given frequencies and the observed and predicted cross-spectra. It keeps each region's own."""
    frequencies, observed, predicted = spectra
    return DcmFit.of(
        model,
        parameters,
        found,
        sum(len(run.series) for run in runs),
        kind="spectral",
        conventions=conventions,
        axis=frequencies,
        observed=np.einsum("fii->fi", observed).real,
        predicted=np.einsum("fii->fi", predicted).real,
        explained_variance=explained_percent(predicted, observed - predicted),
        data_digest=data_digest(model, runs),
        data_scale=scale,
        notes=(),
    )
