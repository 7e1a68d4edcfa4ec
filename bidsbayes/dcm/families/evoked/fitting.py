"""The search for an evoked model's peaks, and the posterior that mixes them."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from bidsbayes.compute.threads import serial_blas
from bidsbayes.dcm.families.evoked.ascent import EvokedLandscape
from bidsbayes.dcm.families.evoked.data import CORRELATION, ONSET, SPACING, WINDOW, EvokedData, Modes
from bidsbayes.dcm.families.evoked.family import EvokedFamily
from bidsbayes.dcm.fit import DcmFit
from bidsbayes.dcm.network import Network
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import DampedSearch, LaplaceFit, variational_laplace
from bidsbayes.inference.marginals import marginal_moments
from bidsbayes.inference.mixtures import Mixture
from bidsbayes.inference.peaks import Peak, PeakSearch
from bidsbayes.inputs.errors import InputError

Array = np.ndarray

N_STARTS = 24
# The most steps for each start and parameter.
_STEPS = 12
# The share of those before models swap peaks, and about how many they swap.
_SHARE_ALONE = 0.6
_BORROWED = 24
# Of a correction for skew, in posterior sds.
_LONGEST_SHIFT = 2.0


class _Inversion:
    """One model's search, which can be paused to learn from the others'."""

    def __init__(self, model: Network, modes: Modes, seed: int, threads: int | None) -> None:
        family = EvokedFamily()
        self._model = model
        self._modes = modes
        self._forward = family.forward(model, modes)
        self._problem = family.problem(model, modes)
        self._landscape = EvokedLandscape(self._forward, modes.whitener, modes.responses)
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
        return variational_laplace(
            self._problem.linearise,
            self._problem.noise,
            self._problem.prior,
            start=self._landscape.values(peak.place.position),
            search=DampedSearch(100, 0.01),
        )

    def _corrected(self, laplace: Gaussian) -> Gaussian:
        """A peak's Gaussian. The modulations, which are what a study asks about, get their own marginals' moments."""
        size = self._landscape.size
        peak = laplace.mean[:size] / self._sd
        covariance = laplace.covariance[:size, :size] / np.outer(self._sd, self._sd)
        skewed = self._allowing_for_skew(laplace)
        mean = skewed.mean.copy()
        sd = skewed.sd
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

    def fit(self, start: float) -> DcmFit:
        """The mixture of the peaks' Gaussians, with the prediction of the best, for a window from this time on."""
        if not self._search.peaks:
            raise InputError(f"The model '{self._model.name}' has no start to climb from. Raise 'n_starts'.")
        peaks, are_rivals = self._search.summits()
        fits = [*map(self._laplace, peaks)]
        energies = np.array([fit.free_energy for fit in fits])
        order = np.argsort(-energies)
        best = fits[order[0]]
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
        return DcmFit.from_inversion(
            self._model,
            self._forward.parameters,
            found,
            best.prediction.size,
            kind=EvokedFamily.kind,
            axis=np.tile(start + self._modes.times, len(self._modes.responses)),
            observed=np.vstack([*self._modes.responses]),
            predicted=np.vstack(predicted - predicted.mean(axis=1, keepdims=True)),
            data_digest=hashlib.sha256(np.abs(self._modes.responses).astype(np.float32).tobytes()).hexdigest(),
            data_scale=self._modes.scale,
            notes=notes,
            conditions=self._modes.conditions,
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
    model : Network
        The sources, with forward, backward and lateral connections.
    data : EvokedData
        The responses and the lead field.
    window : tuple of float
        What is fitted, in seconds.
    onset : float
        When the input is expected to peak, in seconds.
    n_starts : int
        The random starts that open the search. The most work that it may do after them is in proportion.
    starts : iterable of DcmFit
        Other fits to these data, whose best peaks are tried too.
    seed : int
        Seeds the search.
    n_threads : int, optional
        The default is one for each core. The number changes no result.

    Returns
    -------
    DcmFit
        Its ``peaks`` hold the mixture, and its ``sources`` the activity at the best peak.

    Examples
    --------
    >>> data = EvokedData({"standard": standard, "deviant": deviant}, times, lead_field)
    >>> fit_evoked(load_models("models.toml")["forward"], data).parameters.query("field == 'B'")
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
        modes = Modes.from_data(data, window, onset)
        inversions = [_Inversion(model, modes, seed, n_threads) for model in models]
        for inversion in inversions:
            inversion.begin(n_starts)
            inversion.climb_from(given)
            inversion.explore(_SHARE_ALONE * n_starts)
        offered = [inversion.estimates(max(1, _BORROWED // len(models))) for inversion in inversions]
        for inversion, own in zip(inversions, offered, strict=True):
            inversion.climb_from(named for estimates in offered if estimates is not own for named in estimates)
            inversion.explore(n_starts)
        return [inversion.fit(window[0]) for inversion in inversions]


def simulate_evoked(
    model: Network,
    parameters: Mapping[str, float],
    conditions: Iterable[str],
    lead_field: Array,
    *,
    noise: float = 0.1,
    seed: int = 0,
) -> EvokedData:
    """Simulate 250 ms of each condition, with AR(1) noise.

    Parameters
    ----------
    model : Network
        The sources and their connections.
    parameters : dict
        Values by name. The others are zero.
    conditions : iterable of str
        The conditions' names.
    lead_field : ndarray
        ``(sources, channels, 3)``.
    noise : float
        The noise's sd, as a share of the signal's.
    seed : int
        Seeds the noise.

    Returns
    -------
    EvokedData
        Responses at every 4 ms.

    Examples
    --------
    >>> truth = {"moment[A1<-z]": 1.0, "B[STG<-A1,deviant]": 0.5}
    >>> data = simulate_evoked(model, truth, ["standard", "deviant"], lead_field)
    """
    names = tuple(conditions)
    times = np.arange(*WINDOW, SPACING)
    blank = Modes(names, times, ONSET, lead_field, np.zeros((len(names), len(times), np.shape(lead_field)[1])))
    simulated = EvokedFamily().simulate(model, parameters, blank, noise, CORRELATION, seed)
    return EvokedData(dict(zip(names, simulated.observed, strict=True)), times, lead_field)
