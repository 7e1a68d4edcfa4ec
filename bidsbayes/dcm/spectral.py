"""Spectral DCM for resting state (Friston et al. 2014, NeuroImage 94:396), with Whittle's likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidsbayes.dcm.balloon import Scanner
from bidsbayes.dcm.fit import DcmFit, explained_percent
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.parameters import Layout, fmri_prior
from bidsbayes.dcm.runs import Run, data_digest, without_confounds
from bidsbayes.dcm.transfer import transfer
from bidsbayes.inference import Gaussian
from bidsbayes.inference.chains import Sampler
from bidsbayes.inference.laplace import Assessment, LaplaceFit, finite_differences, variational_laplace
from bidsbayes.inference.sampled import sample_posterior
from bidsbayes.inputs.errors import InputError

Array = np.ndarray

BAND_HZ = (1 / 128, 0.1)
_MOST_BANDS = 48
_FEWEST_FREQUENCIES = 8
_PIVOT_HZ = 0.03
# The fluctuations that give a lone region a density near one, at the pivot.
_USUAL_FLUCTUATION = 0.25
# Prior means and variances. Levels are logs of densities, for data whose density is about one.
_SPECTRA = {"fluctuation": (0, 4), "fluctuation_slope": (-0.5, 1), "shared_noise": (-3, 4), "noise_slope": (-0.5, 1)}
_REGIONAL = {"noise": (-2, 4), "own_fluctuation": (0, 1 / 16)}


@dataclass(frozen=True, eq=False)
class WhittleNoise:
    """Cross-periodograms ``(F, n, n)``, each the mean of ``counts`` independent ones. Nothing is left to learn."""

    spectra: Array
    counts: Array

    def log_likelihood(self, prediction: Array, noise: None) -> float:
        """See ``Noise``."""
        misfit = np.einsum("fii->f", np.linalg.solve(prediction, self.spectra)).real
        return -float(self.counts @ (np.linalg.slogdet(np.pi * prediction)[1] + misfit))

    def assess(self, prediction: Array, jacobian: Array, prior_precision: Array, noise: None) -> Assessment:
        """See ``Noise``."""
        whitener, roots = np.linalg.inv(np.linalg.cholesky(prediction)), np.sqrt(self.counts)[:, None, None]

        def whitened(values: Array) -> Array:
            return (
                np.ascontiguousarray(roots * (whitener @ values @ whitener.conj().mT))
                .view(float)
                .reshape(len(values), -1)
            )

        slopes = whitened(jacobian)
        gradient = slopes @ whitened((self.spectra - prediction)[None])[0]
        return Assessment(self.log_likelihood(prediction, None), gradient, slopes @ slopes.T, None, 0.0)

    def beliefs(self, noise: None) -> tuple[Gaussian, Gaussian]:
        """See ``SampledNoise``."""
        return (Gaussian(np.zeros(0), np.zeros((0, 0))),) * 2

    def slopes(self, prediction: Array, jacobian: Array, values: Array) -> tuple[float, Array]:
        """See ``SampledNoise``."""
        inverse = np.linalg.inv(prediction)
        pull = self.counts[:, None, None] * inverse @ (self.spectra - prediction) @ inverse
        return self.log_likelihood(prediction, None), (jacobian.reshape(len(jacobian), -1) @ pull.mT.ravel()).real


def periodograms(run: Run) -> tuple[Array, Array, Array]:
    """Frequencies, cross-periodograms and counts, in at most 48 bands."""
    frequencies = np.fft.rfftfreq(len(run.series), run.tr)
    inside = np.flatnonzero((frequencies > BAND_HZ[0]) & (frequencies < min(BAND_HZ[1], 0.49 / run.tr)))
    if len(inside) < _FEWEST_FREQUENCIES:
        raise InputError(
            f"A run of {len(run.series) * run.tr:g} s is too short for a spectral model. It needs about 100 s."
        )
    waves = np.fft.rfft(without_confounds(run.series, run.nuisance), axis=0) / np.sqrt(len(run.series))
    waves *= np.exp(-2j * np.pi * np.outer(frequencies, run.delays))
    bands = np.array_split(inside, min(len(inside), _MOST_BANDS))
    spectra = [run.tr * waves[band].T @ waves[band].conj() / len(band) for band in bands]
    return np.array([frequencies[band].mean() for band in bands]), np.array(spectra), np.array([*map(len, bands)])


class SpectralModel:
    """A network at rest, driven by fluctuations with a power law, and seen through noise with another."""

    def __init__(self, model: Network) -> None:
        self._layout = Layout(model)
        extra = [
            *map(Parameter, _SPECTRA),
            *(Parameter(field, target=name) for field in _REGIONAL for name in model.regions),
        ]
        usual = fmri_prior(self._layout.parameters)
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


def fit_spectra(model: Network, runs: Sequence[Run], sampler: Sampler | None) -> DcmFit:
    """Fit a model with no inputs. The data's scale is moot, since the fluctuations' size is unknown."""
    forward, parts = SpectralModel(model), [*map(periodograms, runs)]
    frequencies, spectra, counts = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    level = float(np.exp(np.log(np.einsum("fii->f", spectra).real / len(model.regions)).mean()))

    def predict(values: Array) -> Array:
        return np.hstack([forward.spectra(values, run.scanner, part[0]) for run, part in zip(runs, parts, strict=True)])

    linearise, whittle = finite_differences(predict, 1e-6), WhittleNoise(spectra / level, counts)
    found = variational_laplace(linearise, whittle, forward.prior)
    found = sample_posterior(linearise, whittle, found, sampler) if sampler else found
    # Single periodograms scatter as widely as their mean, so the fit is shown against their local averages.
    nearness = counts * np.exp(-0.5 * (np.subtract.outer(frequencies, frequencies) / 0.006) ** 2)
    order = np.argsort(frequencies)
    shown = [
        np.tensordot(nearness / nearness.sum(axis=1, keepdims=True), one, 1)[order]
        for one in (spectra / level, found.prediction)
    ]
    notes = tuple(dict.fromkeys(note for run in runs for note in run.notes))
    notes += ("The model has no inputs, so it is fitted as rest, and the events are not used.",) * any(
        len(run.events) for run in runs
    )
    return spectral_fit(
        model, runs, forward.parameters, found, (frequencies[order], *shown), "default", level**-0.5, notes
    )


def spectral_fit(
    model: Network,
    runs: Sequence[Run],
    parameters: tuple[Parameter, ...],
    found: LaplaceFit,
    spectra: Sequence[Array],
    conventions: str,
    scale: float,
    notes: tuple[str, ...] = (),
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
        notes=notes,
    )
