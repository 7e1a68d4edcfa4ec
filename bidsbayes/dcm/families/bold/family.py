"""DCM for task fMRI (Friston et al. 2003, NeuroImage 19:1273; gating: Stephan et al. 2008, NeuroImage 42:649)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from bidsbayes.dcm.families.bold.forward import BoldModel
from bidsbayes.dcm.families.bold.search import highest_peak
from bidsbayes.dcm.family import FmriFamily, Simulated, values_by_name
from bidsbayes.dcm.fit import DcmFit
from bidsbayes.dcm.inputs import IMPULSE_SECONDS, event_times, is_events
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.problem import Problem
from bidsbayes.dcm.runs import Recording, Run, data_digest, without_confounds
from bidsbayes.inference.chains import Sampler
from bidsbayes.inference.laplace import LaplaceFit
from bidsbayes.inference.sampled import sample_posterior
from bidsbayes.inference.serial_noise import SerialNoise, confound_basis
from bidsbayes.inputs.errors import InputError

AR_ORDER = 2
# Past this mean a series is in a scanner's units.
_LARGEST_MEAN = 150.0
# Series whose sd is outside this range are not in percent. They are scaled to the usual sd, and get a gain.
_PERCENT_SD = (0.05, 3.0)
_USUAL_SD = 0.8
_GAIN_VARIANCE = 1.0
# Inside it, these are the prior's log odds that they are in percent.
_AGAINST_PERCENT = 3.0
# A gain is tried if it promises those odds, and the few nats that learning it costs.
_WORTH_A_FIT = _AGAINST_PERCENT + 4
# A fit that leaves more than these shares of the variance, of all regions or of one, may be at a lower peak.
_WELL_LEFT = 0.5
_WELL_LEFT_IN_A_REGION = 0.75
# The volume at a flow of 6% of rest. As the flow nears zero, the balloon model ceases to have a solution.
_COLLAPSED_VOLUME = 0.4


class _Solution(NamedTuple):
    """A fit to the series times ``scale``."""

    problem: Problem
    found: LaplaceFit
    scale: float


class BoldFamily(FmriFamily):
    """One neural state in each region, driven by inputs. See ``Family`` for the methods.

    Other neural equations need only a subclass with its own ``kind``, ``claims`` and ``forward``.
    """

    kind = "fmri"

    def claims(self, model: Network) -> bool:
        return True

    def forward(self, model: Network, data: Sequence[Run]) -> BoldModel:
        return BoldModel(model, data)

    def noise(self, data: Sequence[Run]) -> SerialNoise:
        return _noise(data, 1.0, AR_ORDER)

    def refit_problem(self, model: Network, runs: Sequence[Run], data_scale: float) -> Problem:
        problem = self._scaled_problem(model, runs, data_scale)
        return replace(problem, noise=problem.noise.hurried())

    def _scaled_problem(self, model: Network, runs: Sequence[Run], data_scale: float) -> Problem:
        """Unless the scale is one, the series' unit is left to a gain."""
        problem = self.problem(model, runs)
        if data_scale == 1:
            return problem
        return _with_gain(replace(problem, noise=_noise(runs, data_scale, AR_ORDER)))

    def simulate(
        self,
        model: Network,
        parameters: Mapping[str, float],
        like: Sequence[Run],
        noise: float | np.ndarray,
        correlation: float,
        seed: int,
    ) -> Simulated:
        """``noise`` is an sd in percent."""
        forward = self.forward(model, like)
        values = values_by_name(model, forward.parameters, parameters)
        with np.errstate(all="ignore"):
            (neural,), (volume,), (bold,) = forward.states(values[None])
        if not np.isfinite(bold).all():
            raise InputError("With these parameters the network is unstable. Weaken its connections or its inputs.")
        if volume.min() < _COLLAPSED_VOLUME:
            region = model.regions[int(volume.min(axis=0).argmin())]
            raise InputError(f"With these parameters inhibition stops the blood flow in '{region}'. Weaken it.")
        innovations = np.random.default_rng(seed).standard_normal(bold.shape)
        innovations[1:] *= np.sqrt(1 - correlation**2)
        return Simulated(neural, bold, bold + noise * lfilter([1], [1, -correlation], innovations, axis=0))

    def fit(self, model: Network, runs: Sequence[Run], sampler: Sampler | None, seed: int) -> DcmFit:
        notes = [*model.notes, *(note for run in runs for note in (*run.notes, *_check_run(model, run)))]
        observed = _adjusted(np.vstack([run.series for run in runs]), runs)
        problem, found, scale = self._solve_in_any_unit(model, runs, observed, seed)
        if sampler:
            found = sample_posterior(problem.linearise, problem.noise, found, sampler)
        parameters = problem.parameters
        predicted = _adjusted(found.prediction, runs) / scale
        to_percent = 1.0
        if scale != 1:
            parameters = parameters[:-1]
            to_percent = scale / float(np.exp(found.posterior.mean[-1]))
            found = _as_given(found, runs, scale).of_first(len(parameters))
            notes.append(
                f"The series do not look like percent signal change, so a common factor was fitted too, of about "
                f"{to_percent:.2g}. That leaves C less sure, and assumes that all regions have one unit."
            )
        return DcmFit.from_inversion(
            model,
            parameters,
            found,
            len(observed),
            kind=self.kind,
            axis=np.cumsum(np.concatenate([np.full(len(run.series), run.tr) for run in runs])) - runs[0].tr,
            observed=to_percent * observed,
            predicted=to_percent * predicted,
            data_digest=data_digest(model, runs),
            data_scale=to_percent,
            notes=tuple(dict.fromkeys(notes)),
            recording=Recording(model, tuple(runs)),
        )

    def _solve_in_any_unit(self, model: Network, runs: Sequence[Run], observed: np.ndarray, seed: int) -> _Solution:
        """The fit in percent or, if the series speak against that, with a free gain.

        The balloon saturates, so a response of the wrong size has the wrong shape, which couplings would make up for.
        """

        def solve(scale: float) -> _Solution:
            def fits_well(found: LaplaceFit) -> bool:
                left = np.square(observed - _adjusted(found.prediction, runs) / scale).sum(axis=0)
                whole = np.square(observed).sum(axis=0)
                return bool(left.sum() < _WELL_LEFT * whole.sum() and (left < _WELL_LEFT_IN_A_REGION * whole).all())

            problem = self._scaled_problem(model, runs, scale)
            return _Solution(problem, highest_peak(problem, _noise(runs, scale, 0), fits_well, seed), scale)

        spread = float(np.sqrt(np.mean(observed**2)))
        if not _PERCENT_SD[0] < spread < _PERCENT_SD[1]:
            return solve(_USUAL_SD / spread)
        in_percent = solve(1.0)
        found = in_percent.found
        if _with_gain(in_percent.problem).promise(np.append(found.posterior.mean, 0), found.noise) < _WORTH_A_FIT:
            return in_percent
        with_gain = solve(_USUAL_SD / spread)
        if _as_given(with_gain.found, runs, with_gain.scale).free_energy > found.free_energy:
            return with_gain
        return in_percent


def _noise(runs: Sequence[Run], scale: float, order: int) -> SerialNoise:
    return SerialNoise([scale * run.series for run in runs], [run.nuisance for run in runs], order)


def _with_gain(problem: Problem) -> Problem:
    return problem.with_gains([Parameter("gain")], _GAIN_VARIANCE, lambda gains: gains[..., None])


def _adjusted(values: np.ndarray, runs: Sequence[Run]) -> np.ndarray:
    """``(T, n)`` values of all the runs, without each one's confounds."""
    pieces = np.split(values, np.cumsum([len(run.series) for run in runs])[:-1])
    return np.vstack([without_confounds(piece, run.nuisance) for piece, run in zip(pieces, runs, strict=True)])


def _as_given(found: LaplaceFit, runs: Sequence[Run], scale: float) -> LaplaceFit:
    """With the evidence of the series before they were scaled, and the prior odds against another unit."""
    free_values = sum(run.series.shape[1] * (len(run.series) - confound_basis(run.nuisance).shape[1]) for run in runs)
    gain = free_values * float(np.log(scale)) - _AGAINST_PERCENT
    sampling = found.sampling and replace(found.sampling, laplace_free_energy=found.sampling.laplace_free_energy + gain)
    return replace(found, log_likelihood=found.log_likelihood + gain, accuracy=found.accuracy + gain, sampling=sampling)


def _check_run(model: Network, run: Run) -> list[str]:
    """Refuse series whose regions have units of their own, which would pass for connections."""
    for name, mean in zip(model.regions, run.series.mean(axis=0), strict=True):
        if abs(mean) > _LARGEST_MEAN:
            raise InputError(
                f"The series '{name}' has a mean of {mean:.3g}, so it is not in percent signal change. Multiply it by "
                "100 over its mean."
            )
    if run.is_standardised:
        raise InputError(
            "The series are z scores, not in percent signal change. Connections are measured by the regions' relative "
            "sizes, which z scores have lost. Extract the series again, in percent (in nilearn, standardize='psc')."
        )
    if is_events(run.events) and any((durations == 0).any() for _, durations in event_times(model, run.events)):
        return [f"Events of zero duration are taken to last {IMPULSE_SECONDS:g} s."]
    return []
