"""DCM for evoked responses in EEG and MEG (David et al. 2006; Kiebel et al. 2006, NeuroImage 30:1273)."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import helmert, toeplitz

from bidsbayes.compute.threads import serial_blas, thread_map
from bidsbayes.dcm.evoked_model import EvokedModel
from bidsbayes.dcm.fit import DcmFit
from bidsbayes.dcm.network import Network
from bidsbayes.inference.laplace import DampedSearch, LaplaceFit, finite_differences, variational_laplace
from bidsbayes.inference.serial_noise import SerialNoise
from bidsbayes.inputs.errors import InputError, suggest

Array = np.ndarray

WINDOW, ONSET = (0.0, 0.25), 0.06
_SPACING, _MODES, _LONGEST, _MOST_CONDITIONS = 0.004, 8, 2.0, 16
# The noise's correlation between samples that are 4 ms apart.
_CORRELATION = 0.5
_SCOUTING, _FINISHERS = 22, 4


@dataclass(frozen=True, eq=False)
class EvokedData:
    """Each condition's ``(T, channels)`` average at ``times`` in seconds, and a lead field ``(sources, channels, 3)``.

    The lead field's sources are in the model's order, and it has the data's reference. The units of both are moot.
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


def _reduced(data: EvokedData, window: tuple[float, float]) -> tuple[Array, Array, Array]:
    """Times about 4 ms apart, centred ``(conditions, T, modes)`` spatial modes, and their lead field."""
    times = np.asarray(data.times, float)
    inside, step = (
        np.flatnonzero((times >= window[0] - 1e-9) & (times <= window[1] + 1e-9)),
        float(np.median(np.diff(times))),
    )
    count = max(1, round(_SPACING / step))
    if len(inside) < 16 * count or step > 3 * _SPACING or window[1] - window[0] > _LONGEST:
        raise InputError(
            f"The data run from {times[0]:g} to {times[-1]:g} s, and have {len(inside)} samples in the window "
            f"{window}. Give times in seconds, and a window from 64 ms to {_LONGEST:g} s long."
        )
    bins = inside[: len(inside) // count * count].reshape(-1, count)
    gains = np.hstack([*data.lead_field])
    power, modes = np.linalg.eigh(gains @ gains.T)
    kept = np.flatnonzero(power**2 > np.exp(-8) * np.mean(power**2))[-max(_MODES, len(data.lead_field)) :]
    features = np.array([*data.responses.values()], float)[:, bins].mean(axis=2) @ modes[:, kept]
    lead_field = np.einsum("cm,scx->smx", modes[:, kept], data.lead_field) / np.sqrt(power[kept].mean())
    return times[bins].mean(axis=1), features - features.mean(axis=1, keepdims=True), lead_field


def fit_evoked(
    model: Network,
    data: EvokedData,
    *,
    window: tuple[float, float] = WINDOW,
    onset: float = ONSET,
    n_starts: int = 24,
    starts: Iterable[DcmFit] = (),
    seed: int = 0,
    n_threads: int | None = None,
) -> DcmFit:
    """Fit by variational Laplace from several starts, since delays give the free energy many peaks.

    Parameters
    ----------
    window, onset : what is fitted, and when the input is expected to peak, in seconds
    n_starts : the prior mean, and then draws from the prior
    starts : fits of other models to these data, whose estimates are tried too
    """
    if len(data.lead_field) != len(model.regions):
        raise InputError(f"The lead field has {len(data.lead_field)} sources, but the model has {len(model.regions)}.")
    with serial_blas():
        times, features, lead_field = _reduced(data, window)
        features, scale = features / features.std(), float(1 / features.std())
        forward = EvokedModel(model, list(data.responses), times - window[0], onset - window[0], lead_field)
        # Each series loses its mean, and is whitened.
        contrasts = helmert(len(times))
        covariance = contrasts @ toeplitz(_CORRELATION ** (np.abs(times - times[0]) / _SPACING)) @ contrasts.T
        whitener = np.linalg.solve(np.linalg.cholesky(covariance), contrasts)

        def whitened(values: Array) -> Array:
            return (whitener @ values).reshape(len(values), -1, 1)

        target, prior = whitened(features[None])[0], forward.prior
        linearise, noise = (
            finite_differences(lambda values: whitened(forward(values)), 1e-6),
            SerialNoise([target], [target[:, :0]], 0, 3.0),
        )

        def with_moments(values: Array) -> Array:
            """The dipoles that best explain the data, given the sources' activity."""
            first = forward.n_neural + 2
            trials = np.tile(values, (len(values) - first, 1))
            trials[:, first:] = np.eye(len(trials))
            columns = whitened(forward(trials))[..., 0]
            return np.append(
                values[:first], np.linalg.solve(columns @ columns.T + np.eye(len(trials)) / 8, columns @ target[:, 0])
            )

        def climb(start: Array, iterations: int) -> LaplaceFit:
            return variational_laplace(linearise, noise, prior, start=start, search=DampedSearch(iterations, 0.01))

        draws = (
            np.random.default_rng(seed).normal(0, 0.5, (n_starts, len(prior.mean)))
            * prior.sd
            * (np.arange(n_starts) > 0)[:, None]
        )
        points = [
            *map(with_moments, draws),
            *(
                forward.values(dict(zip((p.name for p in fit.free_parameters), fit.posterior.mean, strict=True)))
                for fit in starts
            ),
        ]
        scouts = sorted(
            thread_map(partial(climb, iterations=_SCOUTING), points, n_threads), key=lambda fit: -fit.free_energy
        )
        finished = thread_map(lambda scout: climb(scout.posterior.mean, 400), scouts[:_FINISHERS], n_threads)
        found = max(finished, key=lambda fit: fit.free_energy)

    predicted = forward(found.posterior.mean[None])[0]
    predicted -= predicted.mean(axis=1, keepdims=True)
    return DcmFit.of(
        model,
        forward.parameters,
        replace(found, iterations=found.iterations + sum(scout.iterations for scout in scouts)),
        len(target),
        kind="evoked",
        axis=np.tile(times, len(features)),
        observed=np.vstack(features),
        predicted=np.vstack(predicted),
        data_digest=hashlib.sha256(np.abs(features).astype(np.float32).tobytes()).hexdigest(),
        data_scale=scale,
        conditions=tuple(data.responses),
        sources=np.vstack(forward.sources(found.posterior.mean[None])[0]),
    )


def simulate_evoked(
    model: Network,
    parameters: Mapping[str, float],
    conditions: Iterable[str],
    lead_field: Array,
    *,
    noise: float = 0.1,
    seed: int = 0,
) -> EvokedData:
    """250 ms of each condition, with AR(1) noise whose sd is this share of the signal's.

    ``parameters`` are by name, such as ``{"moment[A1<-z]": 1.0, "B[STG<-A1,deviant]": 0.5}``. The others are zero.
    """
    names, times = list(conditions), np.arange(0, WINDOW[1], _SPACING)
    forward = EvokedModel(model, names, times, ONSET, lead_field)
    for name in set(parameters) - set(known := [parameter.name for parameter in forward.parameters]):
        raise InputError(f"The model '{model.name}' has no parameter '{name}'. {suggest(name, known)}")
    signal = forward(forward.values(parameters)[None])[0]
    errors = np.linalg.cholesky(toeplitz(_CORRELATION ** np.arange(len(times)))) @ np.random.default_rng(seed).normal(
        size=signal.shape
    )
    return EvokedData(dict(zip(names, signal + noise * signal.std() * errors, strict=True)), times, lead_field)
