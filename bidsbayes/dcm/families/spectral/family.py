"""Spectral DCM for resting state (Friston et al. 2014, NeuroImage 94:396), with Whittle's likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from bidsbayes.dcm.families.bold.family import BoldFamily
from bidsbayes.dcm.families.spectral.forward import SPECTRAL_FIELDS, SpectralModel
from bidsbayes.dcm.families.spectral.periodograms import periodograms
from bidsbayes.dcm.families.spectral.whittle import WhittleNoise, widened
from bidsbayes.dcm.family import FmriFamily, Simulated
from bidsbayes.dcm.fit import DcmFit, explained_percent
from bidsbayes.dcm.inputs import require_conditions
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.problem import Problem
from bidsbayes.dcm.runs import Recording, Run, data_digest
from bidsbayes.inference.chains import Sampler
from bidsbayes.inference.laplace import LaplaceFit, variational_laplace
from bidsbayes.inference.sampled import sample_posterior

Array = np.ndarray

# Of the log of a region's sd, which z scores have lost.
_GAIN_VARIANCE = 1 / 16
_SHOWN_WIDTH_HZ = 0.006


class SpectralFamily(FmriFamily):
    """A network with no inputs, and the cross-periodograms of its runs. See ``Family`` for the methods."""

    kind = "spectral"
    # The likelihood of a log level is flat where that noise is nearly absent, and then falls ever more steeply.
    confined_fields = frozenset(SPECTRAL_FIELDS)

    def claims(self, model: Network) -> bool:
        return not model.inputs and not model.gates

    def forward(self, model: Network, data: Sequence[Run]) -> SpectralModel:
        return SpectralModel(model, data)

    def noise(self, data: Sequence[Run]) -> WhittleNoise:
        parts = [periodograms(run) for run in data]
        spectra = np.concatenate([part.spectra for part in parts])
        return WhittleNoise(spectra, np.concatenate([part.counts for part in parts]))

    def problem(self, model: Network, data: Sequence[Run]) -> Problem:
        """For z scores, each region gets a gain."""
        forward = self.forward(model, data)
        problem = Problem(forward.parameters, forward.prior, forward, self.noise(data))
        if any(run.is_standardised for run in data):
            gains = [Parameter("gain", target=name) for name in model.regions]
            problem = problem.with_gains(
                gains, _GAIN_VARIANCE, lambda unit: unit[:, None, :, None] * unit[:, None, None]
            )
        return replace(problem, slopes=forward.slopes)

    def simulate(
        self,
        model: Network,
        parameters: Mapping[str, float],
        like: Sequence[Run],
        noise: float | Array,
        correlation: float,
        seed: int,
    ) -> Simulated:
        """From the full equations, with an AR(1) drive of each region. ``noise`` is an sd in percent."""
        rng = np.random.default_rng(seed)
        drives = {f"fluctuation of {name}": name for name in model.regions}
        runs = []
        for run in like:
            fluctuations = lfilter([0.25], [1, -0.5], rng.normal(size=run.series.shape), axis=0)
            runs.append(replace(run, events=pd.DataFrame(fluctuations, columns=list(drives))))
        weights = {f"C[{name}<-{cause}]": 1.0 for cause, name in drives.items()}
        driven = replace(model, drives=tuple(drives.items()))
        require_conditions(driven, list(drives))
        return BoldFamily().simulate(driven, {**parameters, **weights}, runs, noise, correlation, seed + 1)

    def fit(self, model: Network, runs: Sequence[Run], sampler: Sampler | None, seed: int) -> DcmFit:
        """The data's scale is moot, and so is a filter that all regions share."""
        problem = self.problem(model, runs)
        whittle = problem.noise
        found = variational_laplace(problem.linearise, whittle, problem.prior)
        found = replace(found, posterior=widened(problem, found.posterior, seed))
        if sampler:
            found = sample_posterior(problem.linearise, whittle, found, sampler)

        parts = [periodograms(run) for run in runs]
        frequencies = np.concatenate([part.frequencies for part in parts])
        level = float(np.exp(np.log(np.einsum("fii->f", whittle.spectra).real / len(model.regions)).mean()))
        # Single periodograms scatter as widely as their mean, so the fit is shown against their local averages.
        nearness = whittle.counts * np.exp(-0.5 * (np.subtract.outer(frequencies, frequencies) / _SHOWN_WIDTH_HZ) ** 2)
        order = np.argsort(frequencies)
        shown = [
            np.tensordot(nearness / nearness.sum(axis=1, keepdims=True), one / level, 1)[order]
            for one in (whittle.spectra, whittle.gains(found.prediction) * found.prediction)
        ]
        notes = [note for run, part in zip(runs, parts, strict=True) for note in (*run.notes, *part.notes)]
        if any(len(run.events) for run in runs):
            notes.append("The model has no inputs, so it is fitted as rest, and the events are not used.")
        if len(model.regions) == 1:
            notes.append(
                "One region's spectrum cannot tell its self-connection from its fluctuations. This is the prior."
            )
        parameters = tuple(parameter for parameter in problem.parameters if parameter.field != "gain")
        if len(parameters) < len(problem.parameters):
            notes.append("The series are z scores, so each region's size was fitted too. Series in percent say more.")
        spectra = (frequencies[order], *shown)
        fit = spectral_fit(model, runs, parameters, found.of_first(len(parameters)), spectra, "default", level**-0.5)
        # Evidences are of the same thing only within the same band.
        digest = sha256(fit.data_digest.encode() + frequencies.astype(np.float32).tobytes()).hexdigest()
        recording = Recording(model, tuple(runs))
        return replace(fit, notes=tuple(dict.fromkeys(notes)), data_digest=digest, recording=recording)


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
    return DcmFit.from_inversion(
        model,
        parameters,
        found,
        sum(len(run.series) for run in runs),
        kind=SpectralFamily.kind,
        conventions=conventions,
        axis=frequencies,
        observed=np.einsum("fii->fi", observed).real,
        predicted=np.einsum("fii->fi", predicted).real,
        explained_variance=explained_percent(observed, observed - predicted),
        data_digest=data_digest(model, runs),
        data_scale=scale,
        notes=(),
    )
