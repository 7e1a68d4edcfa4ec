"""DCM for evoked responses in EEG and MEG (David et al. 2006; Kiebel et al. 2006, NeuroImage 30:1273)."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import helmert, toeplitz
from scipy.special import logsumexp, softmax

from bidsbayes.compute.threads import serial_blas
from bidsbayes.dcm.families.evoked.ascent import DIFFERENCE_STEP, EvokedLandscape
from bidsbayes.dcm.families.evoked.forward import EvokedModel
from bidsbayes.dcm.fit import DcmFit
from bidsbayes.dcm.network import Network
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import DampedSearch, LaplaceFit, finite_differences, variational_laplace
from bidsbayes.inference.marginals import marginal_moments
from bidsbayes.inference.mixtures import Mixture
from bidsbayes.inference.peaks import Peak, PeakSearch
from bidsbayes.inference.serial_noise import SerialNoise
from bidsbayes.inputs.errors import InputError, suggest

Array = np.ndarray

WINDOW, ONSET = (0.0, 0.25), 0.06
_SPACING, _MODES, _LONGEST, _MOST_CONDITIONS = 0.004, 8, 2.0, 16
# The noise's correlation between samples that are 4 ms apart.
_CORRELATION = 0.5
_LONGEST_SHIFT = 2.0
N_STARTS = 24
# The most steps for each start and parameter; the share of them before models swap peaks; and about how many they swap.
_STEPS, _SHARE_ALONE, _BORROWED = 12, 0.6, 24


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


class _Inversion:
    """One model's search, which can be paused to learn from the others'."""

    def __init__(
        self,
        model: Network,
        data: EvokedData,
        window: tuple[float, float],
        onset: float,
        seed: int,
        threads: int | None,
    ) -> None:
        if len(data.lead_field) != len(model.regions):
            raise InputError(
                f"The lead field has {len(data.lead_field)} sources, but the model has {len(model.regions)}."
            )
        self._model, self._conditions = model, tuple(data.responses)
        self._times, features, lead_field = _reduced(data, window)
        self._features, self._scale = features / features.std(), float(1 / features.std())
        self._forward = EvokedModel(model, self._conditions, self._times - window[0], onset - window[0], lead_field)
        # Each series loses its mean, and is whitened.
        contrasts, lags = helmert(len(self._times)), (self._times - self._times[0]) / _SPACING
        covariance = contrasts @ toeplitz(_CORRELATION**lags) @ contrasts.T
        self._whitener = np.linalg.solve(np.linalg.cholesky(covariance), contrasts)
        self._landscape = EvokedLandscape(self._forward, self._whitener, self._features)
        self._searched = self._forward.parameters[: self._landscape.size]
        self._sd = self._forward.prior.sd[: self._landscape.size]
        parts = np.array([[name in (p.source, p.target) for p in self._searched] for name in model.regions])
        self._search = PeakSearch(self._landscape, parts, np.random.default_rng(seed), threads)

    def begin(self, n_starts: int) -> None:
        self._search.climb_at_random(n_starts)

    def climb_from(self, estimates: Iterable[Mapping[str, float]]) -> None:
        self._search.climb_from([self._forward.values(named)[: len(self._sd)] / self._sd for named in estimates])

    def explore(self, n_starts: float) -> None:
        self._search.explore(int(n_starts * _STEPS * self._landscape.size))

    def estimates(self, count: int) -> list[dict[str, float]]:
        """The best peaks of some regions, by the parameters' names."""
        names = [parameter.name for parameter in self._searched]
        return [dict(zip(names, peak.place.position * self._sd, strict=True)) for peak in self._search.leaders(count)]

    def _laplace(self, peak: Peak) -> LaplaceFit:
        def whitened(values: Array) -> Array:
            return (self._whitener @ values).reshape(len(values), -1, 1)

        target = whitened(self._features[None])[0]
        return variational_laplace(
            finite_differences(lambda values: whitened(self._forward(values)), DIFFERENCE_STEP),
            SerialNoise([target], [target[:, :0]], 0, 3.0),
            self._forward.prior,
            start=self._landscape.values(peak.place.position),
            search=DampedSearch(100, 0.01),
        )

    def _corrected(self, laplace: Gaussian) -> Gaussian:
        """A peak's Gaussian. The modulations, which are what a study asks about, get their own marginals' moments."""
        size, skewed = self._landscape.size, self._allowing_for_skew(laplace)
        peak, covariance = laplace.mean[:size] / self._sd, laplace.covariance[:size, :size] / np.outer(*[self._sd] * 2)
        mean, sd = skewed.mean.copy(), skewed.sd
        for index, parameter in enumerate(self._searched):
            if parameter.field == "B":
                moments = marginal_moments(self._landscape, peak, index, covariance[index])
                mean[index], sd[index] = self._sd[index] * np.array(moments)
        return Gaussian(mean, skewed.covariance * np.outer(sd / skewed.sd, sd / skewed.sd))

    def _allowing_for_skew(self, laplace: Gaussian) -> Gaussian:
        """Move the mean towards where the posterior is wider. The move is rough, so it also counts as doubt."""
        size = self._landscape.size
        shift = laplace.covariance[:, :size] @ (self._landscape.widening(laplace.mean[:size] / self._sd) / self._sd)
        # The expansion says nothing of shifts beyond the posterior's own size.
        shift /= max(1, np.max(np.abs(shift) / laplace.sd) / _LONGEST_SHIFT)
        return Gaussian(laplace.mean + shift, laplace.covariance + np.outer(shift, shift))

    def fit(self) -> DcmFit:
        """The mixture of the peaks' Gaussians, with the prediction of the best."""
        if not self._search.peaks:
            raise InputError(f"The model '{self._model.name}' has no start to climb from. Raise 'n_starts'.")
        peaks, are_rivals = self._search.summits()
        fits = [*map(self._laplace, peaks)]
        energies = np.array([fit.free_energy for fit in fits])
        best, order = fits[energies.argmax()], np.argsort(-energies)
        laplaces = [fits[index].posterior for index in order]
        if are_rivals:
            # By the rule of succession, one share is left for peaks unlike any seen, of which only the prior is known.
            parts = (*map(self._allowing_for_skew, laplaces), self._forward.prior)
            mixture = Mixture(np.full(len(parts), 1 / len(parts)), parts)
        else:
            mixture = Mixture(softmax(energies[order]), tuple(map(self._corrected, laplaces)))
        found = replace(
            best,
            posterior=mixture.moments,
            complexity=best.accuracy - float(logsumexp(energies)),
            iterations=self._search.steps + sum(fit.iterations for fit in fits),
            converged=peaks[0].found_twice,
        )
        notes = self._model.notes
        if are_rivals:
            notes += (
                f"The search for '{self._model.name}' found its best peak only once, so higher ones may exist. Its "
                f"free energy may be too low, and its posterior gives equal weight to {len(fits)} distant peaks and "
                "the prior. Compare nested models by fitting each, not by reduction. Fewer sources give fewer peaks.",
            )
        predicted = self._forward(best.posterior.mean[None])[0]
        return DcmFit.of(
            self._model,
            self._forward.parameters,
            found,
            best.prediction.size,
            kind="evoked",
            axis=np.tile(self._times, len(self._features)),
            observed=np.vstack([*self._features]),
            predicted=np.vstack(predicted - predicted.mean(axis=1, keepdims=True)),
            data_digest=hashlib.sha256(np.abs(self._features).astype(np.float32).tobytes()).hexdigest(),
            data_scale=self._scale,
            notes=notes,
            conditions=self._conditions,
            sources=np.vstack(self._forward.sources(best.posterior.mean[None])[0]),
            peaks=mixture,
        )


def fit_evoked(
    model: Network,
    data: EvokedData,
    *,
    window: tuple[float, float] = WINDOW,
    onset: float = ONSET,
    n_starts: int = N_STARTS,
    starts: Iterable[DcmFit] = (),
    seed: int = 0,
    n_threads: int | None = None,
) -> DcmFit:
    """Search for the free energy's highest peaks, of which delays give it many, and mix their Laplace posteriors.

    The fit has converged if its best peak was reached from two independent starts.

    Parameters
    ----------
    window, onset : what is fitted, and when the input is expected to peak, in seconds
    n_starts : the random starts that open the search. The most work that it may do after them is in proportion.
    starts : other fits to these data, whose best peaks are tried too
    """
    (fit,) = fit_evoked_together(
        [model], data, window=window, onset=onset, n_starts=n_starts, starts=starts, seed=seed, n_threads=n_threads
    )
    return fit


def fit_evoked_together(
    models: Sequence[Network],
    data: EvokedData,
    *,
    window: tuple[float, float] = WINDOW,
    onset: float = ONSET,
    n_starts: int = N_STARTS,
    starts: Iterable[DcmFit] = (),
    seed: int = 0,
    n_threads: int | None = None,
) -> list[DcmFit]:
    """``fit_evoked`` for rival models. Part way, each tries the others' best peaks, so that none loses by ill luck."""
    given = [
        dict(zip(fit.parameters["parameter"], (fit.peaks.parts[0] if fit.peaks else fit.posterior).mean, strict=True))
        for fit in starts
    ]
    with serial_blas():
        inversions = [_Inversion(model, data, window, onset, seed, n_threads) for model in models]
        for inversion in inversions:
            inversion.begin(n_starts)
            inversion.climb_from(given)
            inversion.explore(_SHARE_ALONE * n_starts)
        offered = [inversion.estimates(max(1, _BORROWED // len(models))) for inversion in inversions]
        for inversion, own in zip(inversions, offered, strict=True):
            inversion.climb_from(named for estimates in offered if estimates is not own for named in estimates)
            inversion.explore(n_starts)
        return [inversion.fit() for inversion in inversions]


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
