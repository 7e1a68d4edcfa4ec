"""The cross-periodograms of a resting run, inside the band that its filters left."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bidsbayes.dcm.runs import Run, without_confounds
from bidsbayes.inputs.errors import InputError

Array = np.ndarray

BAND_HZ = (1 / 128, 0.1)
_MOST_BANDS = 48
_FEWEST_FREQUENCIES = 8
# Below this share of the usual power, a frequency holds mostly what leaks from others.
_STOPPED = 0.03
# A Hann window spreads a frequency over this many of its neighbours on each side.
_SPREAD = 2


@dataclass(frozen=True, eq=False)
class Periodograms:
    """``spectra`` (F, n, n) at ``frequencies`` (F,) in Hz, each the mean of ``counts`` (F,) independent ones."""

    frequencies: Array
    spectra: Array
    counts: Array
    notes: tuple[str, ...]


# Fitting asks for each run's several times.
@lru_cache(maxsize=16)
def periodograms(run: Run) -> Periodograms:
    """In at most 48 bands."""
    frequencies = np.fft.rfftfreq(len(run.series), run.tr)
    usual = (frequencies > BAND_HZ[0]) & (frequencies < min(BAND_HZ[1], 0.49 / run.tr))
    if usual.sum() < _FEWEST_FREQUENCIES:
        raise InputError(
            f"A run of {len(run.series) * run.tr:g} s is too short for a spectral model. It needs about 100 s."
        )
    residual = without_confounds(run.series, run.nuisance)
    # The confounds may be a filter themselves, or put back what a filter took out.
    inside = np.flatnonzero(usual & _passed(run.series, usual) & _passed(residual, usual))
    if len(inside) < _FEWEST_FREQUENCIES:
        raise InputError(
            f"A filter has left the series {len(inside)} frequencies between {BAND_HZ[0]:.3f} and {BAND_HZ[1]} Hz, "
            f"and a spectral model needs {_FEWEST_FREQUENCIES}. Give series with a wider band, or with no filter."
        )
    notes = []
    if len(inside) < usual.sum():
        lowest, highest = frequencies[inside[[0, -1]]]
        notes.append(f"The series have little power outside {lowest:.3f} to {highest:.3f} Hz, so that was fitted.")
    waves = np.fft.rfft(residual, axis=0) / np.sqrt(len(run.series))
    waves *= np.exp(-2j * np.pi * np.outer(frequencies, run.delays))
    bands = np.array_split(inside, min(len(inside), _MOST_BANDS))
    return Periodograms(
        np.array([frequencies[band].mean() for band in bands]),
        np.array([run.tr * waves[band].T @ waves[band].conj() / len(band) for band in bands]),
        np.array([*map(len, bands)]),
        tuple(notes),
    )


def _passed(series: Array, usual: Array) -> Array:
    """Which Fourier frequencies of ``(T, n)`` series lie between the stop bands of a filter, if there was one."""
    standard = (series - series.mean(axis=0)) / series.std(axis=0)
    # Without a window, the jump between the series' ends would fill a stop band.
    power = np.mean(np.abs(np.fft.rfft(standard * np.hanning(len(series))[:, None], axis=0)) ** 2, axis=1)
    strong = np.flatnonzero(power > _STOPPED * np.quantile(power[usual], 0.75))
    places = np.arange(len(power))
    highest = strong[-1] - _SPREAD if strong[-1] < places[-1] else places[-1]
    return (places >= strong[0] + _SPREAD) & (places <= highest)
