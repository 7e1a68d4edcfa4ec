"""From a resting model's parameters to its cross-spectra."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bidsbayes.dcm.balloon import Scanner
from bidsbayes.dcm.families.bold.parameters import DRIVE_UNIT_HZ, Layout, coupling_rates, fmri_prior
from bidsbayes.dcm.families.spectral.matrices import product
from bidsbayes.dcm.families.spectral.periodograms import Periodograms, periodograms
from bidsbayes.dcm.families.spectral.transfer import haemodynamics, neural_transfer, transfer
from bidsbayes.dcm.families.spectral.whittle import whittle_pull
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.problem import DIFFERENCE_STEP
from bidsbayes.dcm.runs import Run
from bidsbayes.inference import Gaussian

Array = np.ndarray

_PIVOT_HZ = 0.03
# The fluctuations that give a lone region a density near one, at the pivot.
_USUAL_FLUCTUATION = 0.25
# Prior means and variances. Levels are logs of densities, of which the data give only the ratios.
_SPECTRA = {"fluctuation": (0, 4), "fluctuation_slope": (-0.5, 1), "shared_noise": (-3, 4), "noise_slope": (-0.5, 1)}
_REGIONAL = {"noise": (-2, 4), "own_fluctuation": (0, 1 / 16)}
SPECTRAL_FIELDS = (*_SPECTRA, *_REGIONAL)


class _Levels(NamedTuple):
    """Spectral densities, and the logs of their power laws.

    Attributes
    ----------
    neural, regional : ndarray
        ``(B, F, n)`` of each region's fluctuations, and of its own noise.
    shared, neural_exponent, noise_exponent : ndarray
        ``(B, F)`` of the noise that all regions share, and the logs of the two power laws.
    """

    neural: Array
    shared: Array
    regional: Array
    neural_exponent: Array
    noise_exponent: Array

    def spectra(self, gains: Array) -> Array:
        """Cross-spectra, given a transfer function ``(B, F, n, n)``."""
        spectra = product(gains * self.neural[:, :, None], gains.conj().mT)
        spectra += self.shared[..., None, None]
        np.einsum("bfii->bfi", spectra)[:] += self.regional
        return spectra


class SpectralModel:
    """A network at rest, driven by fluctuations with a power law, and seen through noise with another."""

    def __init__(self, model: Network, runs: Sequence[Run] = ()) -> None:
        self._runs = [(run.scanner, periodograms(run)) for run in runs]
        self._layout = Layout(model)
        extra = [
            *map(Parameter, _SPECTRA),
            *(Parameter(field, target=name) for field in _REGIONAL for name in model.regions),
        ]
        usual = fmri_prior(self._layout.parameters, [run.scanner for run in runs] or [Scanner()])
        means, variances = np.transpose([(_SPECTRA | _REGIONAL)[parameter.field] for parameter in extra])
        self.parameters = (*self._layout.parameters, *extra)
        self.prior = Gaussian(np.append(usual.mean, means), np.diag(np.append(usual.sd**2, variances)))

    def _levels(self, values: Array, frequencies: Array) -> _Levels:
        size = len(self._layout.parameters)
        strength, slope, shared, noise_slope = np.exp(values[:, size : size + len(_SPECTRA)].T)[..., None]
        noise, own = np.split(np.exp(values[:, None, size + len(_SPECTRA) :]), 2, axis=2)
        log_frequencies = np.log(frequencies / _PIVOT_HZ)
        neural_exponent = -slope * log_frequencies
        noise_exponent = -noise_slope * log_frequencies
        return _Levels(
            (_USUAL_FLUCTUATION * strength * np.exp(neural_exponent))[..., None] * own,
            shared * np.exp(noise_exponent),
            noise * np.exp(noise_exponent)[..., None],
            neural_exponent,
            noise_exponent,
        )

    def spectra(self, values: Array, scanner: Scanner, frequencies: Array) -> Array:
        """Cross-spectra ``(B, F, n, n)`` for ``(B, K)`` values."""
        gains = transfer(self._layout.matrices(values), scanner, frequencies)
        return self._levels(values, frequencies).spectra(gains)

    def __call__(self, values: Array) -> Array:
        """Those at the frequencies of each run in turn."""
        return np.hstack([self.spectra(values, scanner, part.frequencies) for scanner, part in self._runs])

    def slopes(self, values: Array) -> Array:
        """Gradients ``(B, K)`` of Whittle's log likelihood. Values past the model's own are the regions' log gains."""
        return np.sum([self._slopes_of_run(values, scanner, part) for scanner, part in self._runs], axis=0)

    def _slopes_of_run(self, values: Array, scanner: Scanner, part: Periodograms) -> Array:
        """The chain rule, from the spectra back to the parameters."""
        values, log_gains = np.split(values, [len(self.parameters)], axis=1)
        observed = part.spectra
        if log_gains.size:
            observed = observed * np.exp(-log_gains[:, None, :, None] - log_gains[:, None, None])
        matrices = self._layout.matrices(values)
        levels = self._levels(values, part.frequencies)
        rates = coupling_rates(matrices.fixed)
        at = 2j * np.pi * part.frequencies[None]
        vessels = haemodynamics(matrices, scanner, at)
        neural = neural_transfer(rates, part.frequencies)
        gains = DRIVE_UNIT_HZ * vessels[..., None] * neural
        spectra = levels.spectra(gains)

        pull = whittle_pull(spectra, observed, part.counts)
        through = product(pull, gains)
        at_drives = levels.neural[..., None] * product(gains.conj().mT, through)
        of_rates = 2 * product(neural, at_drives).real.sum(axis=1).mT
        of_vessels = 2 * np.vecdot(through, gains * levels.neural[:, :, None])
        of_neural = np.einsum("bfii->bfi", at_drives.real)
        of_shared = levels.shared * np.einsum("bfij->bf", pull.real)
        of_regional = levels.regional * np.einsum("bfii->bfi", pull.real)

        def of_haemodynamic(name: str) -> Array:
            moved = replace(matrices, **{name: getattr(matrices, name) + DIFFERENCE_STEP})
            change = haemodynamics(moved, scanner, at) / vessels - 1
            return (of_vessels * change).real.sum(axis=1) / DIFFERENCE_STEP

        of_couplings = np.where(np.eye(rates.shape[1], dtype=bool), rates, 1) * of_rates
        columns = [
            self._layout.fixed_entries(of_couplings),
            of_haemodynamic("transit"),
            of_haemodynamic("decay").sum(axis=1),
            of_haemodynamic("epsilon").sum(axis=1),
            of_neural.sum(axis=(1, 2)),
            np.vecdot(of_neural.sum(axis=2), levels.neural_exponent),
            of_shared.sum(axis=1),
            np.vecdot(of_shared + of_regional.sum(axis=2), levels.noise_exponent),
            of_regional.sum(axis=1),
            of_neural.sum(axis=1),
        ]
        if log_gains.size:
            columns.append(2 * np.vecdot(spectra, pull).real.sum(axis=1))
        return np.column_stack(columns)
