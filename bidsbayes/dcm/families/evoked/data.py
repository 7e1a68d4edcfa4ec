"""Evoked responses, and the few spatial modes of them that are fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert, toeplitz

from bidsbayes.inputs.errors import InputError

Array = np.ndarray

# In seconds.
WINDOW = (0.0, 0.25)
ONSET = 0.06
SPACING = 0.004
_LONGEST_WINDOW = 2.0
# The noise's correlation between samples that are 4 ms apart.
CORRELATION = 0.5
_MODES = 8
_MOST_CONDITIONS = 16


@dataclass(frozen=True, eq=False)
class EvokedData:
    """Averaged responses, and how each source shows at the sensors. The units of both are moot.

    Attributes
    ----------
    responses : dict of str to ndarray
        Each condition's average, ``(T, channels)``.
    times : ndarray
        ``(T,)`` in seconds.
    lead_field : ndarray
        ``(sources, channels, 3)``, with the sources in the model's order and with the data's reference.
    """

    responses: Mapping[str, Array]
    times: Array
    lead_field: Array

    def __post_init__(self) -> None:
        shapes = {np.shape(response) for response in self.responses.values()}
        if (
            np.ndim(self.lead_field) != 3
            or shapes != {(len(self.times), np.shape(self.lead_field)[1])}
            or np.shape(self.lead_field)[2] != 3
        ):
            raise InputError("Each response must be (times, channels), and the lead field (sources, channels, 3).")
        arrays = (*self.responses.values(), self.times, self.lead_field)
        if (
            not all(np.isfinite(array).all() and np.ptp(array) > 0 for array in arrays)
            or (np.diff(self.times) <= 0).any()
        ):
            raise InputError("Responses and the lead field must be finite and not flat, and times must rise.")
        if len(self.responses) > _MOST_CONDITIONS:
            raise InputError(
                f"There are {len(self.responses)} conditions, and the limit is {_MOST_CONDITIONS}. Choose some."
            )

    def __repr__(self) -> str:
        n_sources, n_channels, _ = np.shape(self.lead_field)
        return (
            f"<EvokedData | {len(self.responses)} conditions, {self.times[0]:g} to {self.times[-1]:g} s, "
            f"{n_channels} channels, {n_sources} sources>"
        )


@dataclass(frozen=True, eq=False)
class Modes:
    """What an evoked model predicts.

    Attributes
    ----------
    conditions : tuple of str
        Their names.
    times : ndarray
        ``(T,)`` in seconds since the network was last at rest.
    onset : float
        When the input is expected to peak, on the same clock.
    lead_field : ndarray
        ``(sources, modes, 3)``.
    responses : ndarray
        ``(conditions, T, modes)``.
    scale : float
        What the responses were multiplied by.
    """

    conditions: tuple[str, ...]
    times: Array
    onset: float
    lead_field: Array
    responses: Array
    scale: float = 1.0

    @classmethod
    def from_data(cls, data: EvokedData, window: tuple[float, float], onset: float) -> Modes:
        """The lead field's main modes, about 4 ms apart, with no mean and an sd of one."""
        start, end = window
        times = np.asarray(data.times, float)
        inside = np.flatnonzero((times >= start - 1e-9) & (times <= end + 1e-9))
        step = float(np.median(np.diff(times)))
        count = max(1, round(SPACING / step))
        if len(inside) < 16 * count or step > 3 * SPACING or end - start > _LONGEST_WINDOW:
            raise InputError(
                f"The data run from {times[0]:g} to {times[-1]:g} s, and have {len(inside)} samples in the window "
                f"{window}. Give times in seconds, and a window from 64 ms to {_LONGEST_WINDOW:g} s long."
            )
        bins = inside[: len(inside) // count * count].reshape(-1, count)
        gains = np.hstack([*data.lead_field])
        power, modes = np.linalg.eigh(gains @ gains.T)
        kept = np.flatnonzero(power**2 > np.exp(-8) * np.mean(power**2))[-max(_MODES, len(data.lead_field)) :]
        lead_field = np.einsum("cm,scx->smx", modes[:, kept], data.lead_field) / np.sqrt(power[kept].mean())
        responses = np.array([*data.responses.values()], float)[:, bins].mean(axis=2) @ modes[:, kept]
        responses -= responses.mean(axis=1, keepdims=True)
        size = float(responses.std())
        clock = times[bins].mean(axis=1) - start
        return cls(tuple(data.responses), clock, onset - start, lead_field, responses / size, 1 / size)

    @cached_property
    def whitener(self) -> Array:
        """``(T - 1, T)``: takes a series' mean out, and makes its noise white."""
        contrasts = helmert(len(self.times))
        lags = (self.times - self.times[0]) / SPACING
        covariance = contrasts @ toeplitz(CORRELATION**lags) @ contrasts.T
        return np.linalg.solve(np.linalg.cholesky(covariance), contrasts)

    def whitened(self, responses: Array) -> Array:
        """``(B, conditions, T, modes)`` responses as ``(B, values, 1)``, with one level of white noise."""
        return (self.whitener @ responses).reshape(len(responses), -1, 1)
