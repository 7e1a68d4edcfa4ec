"""Design matrices from events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
import pandas as pd
from scipy.fft import dct, idct
from scipy.special import gammainc, gammaln, xlogy

from bidsbayes.glm.basis import DERIVATIVES
from bidsbayes.glm.estimability import check_size
from bidsbayes.inference.covariates import redundant_columns
from bidsbayes.inputs.choices import RESPONSES, EventUnits, HrfName, RepeatedEvents
from bidsbayes.inputs.errors import InputError, listing
from bidsbayes.inputs.events import EventsTable
from bidsbayes.inputs.model import EventRules

RESPONSE_SECONDS = 32.0
# A finite impulse response has a lag every 2 s, or every scan if those are slower, up to this many seconds.
_LAG_STEP = 2.0
_LAST_LAG = 17.0
# The undershoot's delay in seconds and its size, and the dispersion of both gamma densities.
_SHAPES = {"spm": (16, 1 / 6, 1.0), "glover": (12, 0.48, 0.9)}


@dataclass(frozen=True, eq=False)
class Design:
    """A run's ``(T, P)`` design, the columns that are effects, and what was adjusted in building it."""

    matrix: pd.DataFrame
    effects: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Design | {listing(self.effects, 3)}; {len(self.matrix):,} scans, {self.matrix.shape[1]} columns>"


def response(
    onsets: np.ndarray,
    durations: np.ndarray,
    times: np.ndarray,
    amplitudes: np.ndarray | None = None,
    *,
    shape: str = "spm",
    widening: float = 0.0,
) -> np.ndarray:
    """The canonical double-gamma response (Friston et al. 1998, NeuroImage 7:30) to events, at ``times``.

    A long block has a plateau of one. An event of zero duration has the area of a 1 s block, and peaks at
    0.21. The convolution is in closed form, so it depends on no sampling grid. All times are in seconds.
    The other ``shape`` is ``"glover"`` (Glover 1999, NeuroImage 9:416); ``widening`` adds to the peak's dispersion.
    """
    undershoot, depth, dispersion = _SHAPES[shape]

    def double_gamma(law: Callable[[float, np.ndarray, float], np.ndarray], lag: np.ndarray) -> np.ndarray:
        peak = law(6 / (dispersion + widening), lag, dispersion + widening)
        return peak - depth * law(undershoot / dispersion, lag, dispersion)

    def density(shape: float, lag: np.ndarray, scale: float) -> np.ndarray:
        return np.exp(xlogy(shape - 1, lag / scale) - lag / scale - gammaln(shape)) / scale

    def integral(shape: float, lag: np.ndarray, scale: float) -> np.ndarray:
        return gammainc(shape, np.clip(lag, 0, RESPONSE_SECONDS) / scale)

    first = np.searchsorted(times, onsets)
    counts = np.searchsorted(times, onsets + durations + RESPONSE_SECONDS) - first
    event = np.repeat(np.arange(len(onsets)), counts)
    scan = np.arange(counts.sum()) + np.repeat(first - np.cumsum(counts) + counts, counts)
    lag = times[scan] - onsets[event]
    block = double_gamma(integral, lag) - double_gamma(integral, lag - durations[event])
    values = np.where(durations[event] > 0, block, double_gamma(density, lag))
    if amplitudes is not None:
        values *= amplitudes[event]
    return np.bincount(scan, values, len(times)) / double_gamma(integral, np.array(RESPONSE_SECONDS))


def scan_times(n_scans: int, repetition_time: float, start_time: float | None = None) -> np.ndarray:
    """When each scan is taken to be acquired. By default, that is its middle."""
    return (repetition_time / 2 if start_time is None else start_time) + repetition_time * np.arange(n_scans)


def boxcars(
    onsets: np.ndarray, durations: np.ndarray, amplitudes: np.ndarray, times: np.ndarray, width: float | None = None
) -> np.ndarray:
    """Events averaged over the ``width`` (default: the step) round each of some times. An impulse counts as 1 s."""
    width = width or times[1] - times[0]
    edges = np.array([times - width / 2, times + width / 2])
    total = np.zeros(edges.shape)
    for onset, duration, amplitude in zip(onsets, durations, amplitudes, strict=True):
        total += amplitude * (np.clip(edges - onset, 0, duration) if duration else edges > onset)
    return (total[1] - total[0]) / width


def regressors(
    onsets: np.ndarray,
    durations: np.ndarray,
    amplitudes: np.ndarray,
    times: np.ndarray,
    model: str,
    delays: Sequence[int] = (),
    kept: np.ndarray | slice = slice(None),
) -> dict[str, np.ndarray]:
    """The columns of a response such as ``"spm + derivative"`` or ``"fir"``, by the endings of their names.

    They are zero if the ``kept`` scans see no response. ``delays`` are a finite impulse response's, in scans.
    Without them it has lags in seconds, which runs of different repetition times share.
    """
    shape, *derivatives = model.split(" + ")
    if shape == "fir":
        step = times[1] - times[0]
        if not delays:
            width = max(_LAG_STEP, round(float(step), 1))
            lags = np.arange(0, _LAST_LAG, width).round(1)
            return {f"_lag_{lag:g}s": boxcars(onsets + lag, durations, amplitudes, times, width) for lag in lags}
        return {f"_delay_{delay}": boxcars(onsets + delay * step, durations, amplitudes, times) for delay in delays}
    columns = {"": response(onsets, durations, times, amplitudes, shape=shape)}
    # A response that only starts as the run ends cannot be told from a blip in its last scan.
    if (
        not len(onsets)
        or np.abs(columns[""][kept]).max(initial=0) < 0.05 * peak_height(durations.min()) * np.abs(amplitudes).min()
    ):
        return dict.fromkeys(["", *(f"_{kind}" for kind in derivatives)], np.zeros(len(times)))
    for kind in derivatives:
        shift = 0.1 if kind == "derivative" else 0.0
        widening = 0.01 if kind == "dispersion" else 0.0
        variant = response(onsets + shift, durations, times, amplitudes, shape=shape, widening=widening)
        slope = (columns[""] - variant) / (shift + widening)
        # Orthogonal to the response, so that the effect keeps its meaning.
        own = np.column_stack([*columns.values()])
        columns[f"_{kind}"] = slope - own @ np.linalg.lstsq(own, slope)[0]
    return columns


def cosine_drifts(n_scans: int, repetition_time: float, high_pass: float) -> dict[str, np.ndarray]:
    """Discrete cosines with periods of ``high_pass`` seconds or more; none if that is zero."""
    count = min(int(2 * n_scans * repetition_time / high_pass), n_scans) if high_pass else 0
    phase = np.pi * (np.arange(n_scans) + 0.5) / n_scans
    return {f"drift_{order}": np.cos(order * phase) for order in range(1, count + 1)}


def low_passed(column: np.ndarray, repetition_time: float, cutoff: float) -> np.ndarray:
    """A ``(T,)`` regressor without the discrete cosines that are faster than ``cutoff`` Hz."""
    cosines = dct(column)
    cosines[int(2 * len(column) * repetition_time * cutoff) + 1 :] = 0
    return idct(cosines)


def make_design(
    events: pd.DataFrame,
    n_scans: int,
    repetition_time: float,
    *,
    start_time: float | None = None,
    hrf: HrfName = "canonical",
    high_pass: float = 128.0,
    confounds: pd.DataFrame | None = None,
    censored: np.ndarray | None = None,
    event_units: EventUnits | None = None,
    missing_duration: float | Literal["drop"] | None = None,
    repeated_events: RepeatedEvents | None = None,
) -> Design:
    """One regressor for each trial type, then derivatives, confounds, drifts, censored scans and a constant.

    Parameters
    ----------
    events : DataFrame
        ``onset`` and ``duration`` in seconds, ``trial_type``, and perhaps each event's height as ``modulation``.
    n_scans : int
        T, the length of the run.
    repetition_time : float
        In seconds.
    start_time : float or None
        When the first scan is taken to be acquired, in seconds (default: half a repetition time).
    hrf : str
        ``"derivative"`` adds the temporal derivative, and ``"dispersion"`` both derivatives. Effects then allow for a
        response of another shape. ``"fir"`` gives each condition an effect at each lag, such as ``face_lag_4s``.
    high_pass : float
        The longest period, in seconds, that is not removed as drift; 0 removes no drift.
    confounds : DataFrame or None
        ``(T, C)`` nuisance regressors. Any that the others already span are left out.
    censored : ndarray or None
        ``(T,)`` bool. Each such scan gets its own column, which removes it and keeps the time axis.
    event_units : str or None
        ``"seconds"``, ``"scans"``, ``"milliseconds"`` or ``"millisecond-durations"``. By default, times are seconds,
        and are refused if they do not fit the run.
    missing_duration : float or str or None
        The seconds that an event with no duration lasts, or ``"drop"``. By default it is refused.
    repeated_events : str or None
        Repeats count ``"once"``, or add up with ``"keep"``. By default they count once, but placeholders (many rows
        at one onset) are refused; ``"drop"`` leaves those out.

    Returns
    -------
    Design
        The ``matrix``, the names of its ``effects``, and ``notes`` on what was adjusted.

    Examples
    --------
    >>> design = make_design(pd.read_table("events.tsv"), n_scans=110, repetition_time=2.0)
    """
    times = scan_times(n_scans, repetition_time, start_time)
    censored = np.zeros(n_scans, bool) if censored is None else np.asarray(censored, bool)
    labels = events["trial_type"].reset_index(drop=True)
    check_size(np.inf, 0, labels.nunique(), 0)
    rules = EventRules.checked(
        event_units=event_units, missing_duration=missing_duration, repeated_events=repeated_events
    )
    table = EventsTable.from_frame(events).following(rules, repetition_time)
    conditions, notes = table.by_condition(labels, n_scans * repetition_time, repetition_time)

    effects: dict[str, np.ndarray] = {}
    nuisance: dict[str, np.ndarray] = {}
    for name, trials in conditions.items():
        onsets, durations, heights = trials.to_numpy(float).T
        columns = regressors(onsets, durations, heights, times, RESPONSES[hrf], kept=~censored)
        for ending, column in columns.items():
            (nuisance if ending[1:] in DERIVATIVES else effects)[name + ending] = column
    if confounds is not None:
        nuisance |= {str(name): column.to_numpy(float) for name, column in confounds.items()}
    design = assemble_design(effects, nuisance, repetition_time, high_pass, censored)
    return replace(design, notes=(*notes, *design.notes))


def assemble_design(
    effects: Mapping[str, np.ndarray],
    nuisance: Mapping[str, np.ndarray],
    repetition_time: float,
    high_pass: float,
    censored: np.ndarray,
    *,
    at_rest: bool = False,
) -> Design:
    """Add drifts, censored scans and a constant to ``(T,)`` columns, and leave out those that say nothing."""
    n_scans = len(censored)
    silent = [name for name, column in effects.items() if not column[~censored].any()]
    notes = [f"Condition '{name}' has no response within the kept scans, and is left out." for name in silent]
    effects = {name: column for name, column in effects.items() if name not in silent}
    if not effects and not at_rest:
        raise InputError("No modelled event has a response within the run. Check the onsets and the conditions' names.")
    fixed = {
        **cosine_drifts(n_scans, repetition_time, high_pass),
        **{f"censored_{scan + 1}": 1.0 * (np.arange(n_scans) == scan) for scan in np.flatnonzero(censored)},
        "constant": np.ones(n_scans),
    }
    optional = {name: column - column.mean() if np.ptp(column) > 0 else 0 * column for name, column in nuisance.items()}
    check_size(n_scans, len(effects) + len(optional) + len(fixed), len(effects), 0)
    candidates = [*fixed.items(), *optional.items()]
    redundant = set(redundant_columns(np.column_stack([column for _, column in candidates])))
    if spanned := [candidates[index][0] for index in sorted(redundant)]:
        notes.append(f"These nuisance columns add nothing to the others, and are left out: {listing(spanned)}.")
    columns = dict(effects)
    # By place and not by name, since a confound may be called "constant" too.
    for index in [*range(len(fixed), len(candidates)), *range(len(fixed))]:
        name, column = candidates[index]
        if index not in redundant:
            while name in columns:
                name = f"nuisance_{name}"
            columns[name] = column
    return Design(pd.DataFrame(columns), tuple(effects), tuple(notes))


@lru_cache(1024)
def peak_height(duration: float) -> float:
    """The peak of the response to one event of this many seconds, for an effect of one."""
    return float(response(np.zeros(1), np.array([duration]), np.arange(0, 20, 0.1)).max())
