"""DCM for task fMRI (Friston et al. 2003, NeuroImage 19:1273; gating: Stephan et al. 2008, NeuroImage 42:649)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bidsbayes.compute.threads import serial_blas
from bidsbayes.dcm.families.bold.integration import Timeline, integrate
from bidsbayes.dcm.families.bold.parameters import Layout, fmri_parameters, fmri_prior
from bidsbayes.dcm.families.bold.search import highest_peak
from bidsbayes.dcm.families.spectral import family as spectral
from bidsbayes.dcm.fit import DcmFit, check_conventions, explained_percent
from bidsbayes.dcm.inputs import IMPULSE_SECONDS, event_times, exact_inputs, is_events
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.problem import Problem
from bidsbayes.dcm.runs import Recording, Run, data_digest, make_runs, require_signal, without_confounds
from bidsbayes.dcm.spm import bold as spm
from bidsbayes.dcm.spm import spectral as spm_spectral
from bidsbayes.dcm.spm.search import SpmOptions
from bidsbayes.inference.chains import Sampler
from bidsbayes.inference.laplace import LaplaceFit
from bidsbayes.inference.sampled import sample_posterior
from bidsbayes.inference.serial_noise import SerialNoise, confound_basis
from bidsbayes.inputs.choices import DEFAULT_DRAWS, Conventions, Inference
from bidsbayes.inputs.errors import InputError, UsageError

AR_ORDER = 2
# Past this mean a series is in a scanner's units.
_LARGEST_MEAN = 150.0
# Series whose sd is outside this range are not in percent. They are scaled to the usual sd, and get a gain.
_PERCENT_SD, _USUAL_SD, _GAIN_VARIANCE = (0.05, 3.0), 0.8, 1.0
# Inside it, these are the prior's log odds that they are in percent.
_AGAINST_PERCENT = 3.0
# A gain is tried if it promises those odds, and the few nats that learning it costs.
_WORTH_A_FIT = _AGAINST_PERCENT + 4
# A fit that leaves more than these shares of the variance, of all regions or of one, may be at a lower peak.
_WELL_LEFT, _WELL_LEFT_IN_A_REGION = 0.5, 0.75


class ForwardModel:
    """The accurate solution of a model's equations over its runs."""

    def __init__(self, model: Network, runs: Sequence[Run]) -> None:
        if not model.drives:
            raise InputError(f"No input drives the model '{model.name}'. Add one, like drives = {{ Photic = ['V1'] }}.")
        self.layout = Layout(model)
        self._runs = [
            (Timeline.of(exact_inputs(model, run.events, len(run.series), run.tr), run.sample_times), run.scanner)
            for run in runs
        ]

    def states(self, values: np.ndarray) -> list[np.ndarray]:
        """Activity, blood volume and percent signal change, each ``(B, scans, regions)``, for ``(B, K)`` values."""
        matrices, runs = self.layout.matrices(values), []
        for timeline, scanner in self._runs:
            neural, volume, deoxyhaemoglobin = integrate(matrices, timeline)
            runs.append((neural, volume, scanner.bold(volume, deoxyhaemoglobin, matrices.epsilon)))
        return [np.hstack(parts) for parts in zip(*runs, strict=True)]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.states(values)[2]


def as_network(model: Network | nx.Graph) -> Network:
    """A model, from itself or from a networkx graph."""
    return Network.from_graph(model) if isinstance(model, nx.Graph) else model


def fit_dcm(
    model: Network | nx.Graph,
    timeseries: pd.DataFrame | Sequence[pd.DataFrame],
    events: pd.DataFrame | Sequence[pd.DataFrame] | None = None,
    *,
    tr: float | Sequence[float],
    confounds: pd.DataFrame | Sequence[pd.DataFrame] | None = None,
    delays: Any = None,
    echo_time: float | Sequence[float | None] | None = None,
    field_strength: float | Sequence[float | None] | None = None,
    conventions: Conventions = "default",
    spm_options: SpmOptions | None = None,
    inference: Inference = "vb",
    n_draws: int = DEFAULT_DRAWS,
    seed: int = 0,
    n_threads: int | None = None,
) -> DcmFit:
    """Fit a model by variational Laplace. One with no inputs is a spectral model of resting state.

    Parameters
    ----------
    timeseries : percent signal change, with one named column for each region. With a list of runs, which share
        their parameters, the other arguments may be lists too.
    events : ``onset``, ``duration`` and ``trial_type``; or sampled inputs, as named columns with the same number of
        rows for each scan
    tr : the repetition time in seconds
    confounds : one row for each scan; each series' mean is always removed
    delays : when in a scan regions are acquired, in seconds: one number, or one for each region (default: TR / 2)
    echo_time, field_strength : in seconds and tesla (default: 0.04 and 1.5, with a note)
    conventions : ``"spm"`` reproduces SPM's approximations, priors and scaling
    spm_options : under those conventions, what a file of SPM's sets
    inference : ``"mcmc"`` goes on from the Laplace fit to ``n_draws`` draws of the exact posterior, and its evidence
    seed : of the sampler, of the further starts of a fit in doubt, and of the draws that set a resting fit's width
    n_threads : of the sampler
    """
    check_conventions(conventions)
    model, sampler = as_network(model), Sampler.of(inference, n_draws, seed, n_threads)
    if sampler and conventions == "spm":
        raise UsageError(
            "SPM's conventions reproduce its approximations, so they cannot be sampled. Use the default ones."
        )
    if spm_options and conventions != "spm":
        raise UsageError("'spm_options' apply only under SPM's conventions. Leave them out, or choose those.")
    if model.kinds:
        raise InputError(
            f"The model '{model.name}' has forward, backward or lateral connections, so it needs evoked data."
        )
    settings = {"confounds": confounds, "delays": delays, "echo_time": echo_time, "field_strength": field_strength}
    runs = make_runs(model, timeseries, events, tr=tr, **settings)
    require_signal(model, runs)
    with serial_blas():
        at_rest = not model.inputs and not model.gates
        if conventions == "spm":
            return (spm_spectral.fit_spectra if at_rest else spm.fit_fmri)(model, runs, spm_options or SpmOptions())
        return spectral.fit_spectra(model, runs, sampler, seed) if at_rest else _fit(model, runs, sampler, seed)


def task_problem(model: Network, runs: Sequence[Run], scale: float = 1.0) -> Problem:
    """A driven model, and its series times ``scale``. Unless that is one, their unit is left to a gain."""
    forward = ForwardModel(model, runs)
    parameters = forward.layout.parameters
    prior = fmri_prior(parameters, [run.scanner for run in runs])
    problem = Problem(parameters, prior, forward, _noise(runs, scale, AR_ORDER))
    return problem if scale == 1 else _with_gain(problem)


def _noise(runs: Sequence[Run], scale: float, order: int) -> SerialNoise:
    return SerialNoise([scale * run.series for run in runs], [run.nuisance for run in runs], order)


def _with_gain(problem: Problem) -> Problem:
    return problem.with_gains([Parameter("gain")], _GAIN_VARIANCE, lambda gains: gains[..., None])


def _adjusted(values: np.ndarray, runs: Sequence[Run]) -> np.ndarray:
    """``(T, n)`` values of all the runs, without each one's confounds."""
    pieces = np.split(values, np.cumsum([len(run.series) for run in runs])[:-1])
    return np.vstack([without_confounds(piece, run.nuisance) for piece, run in zip(pieces, runs, strict=True)])


def _fit(model: Network, runs: Sequence[Run], sampler: Sampler | None, seed: int) -> DcmFit:
    notes = [*model.notes, *(note for run in runs for note in (*run.notes, *_check_run(model, run)))]
    observed = _adjusted(np.vstack([run.series for run in runs]), runs)
    problem, found, scale = _fit_in_any_unit(model, runs, observed, seed)
    found = sample_posterior(problem.linearise, problem.noise, found, sampler) if sampler else found
    parameters, prediction, to_percent = fmri_parameters(model), found.prediction / scale, 1.0
    if scale != 1:
        to_percent = scale / float(np.exp(found.posterior.mean[-1]))
        found = _as_given(found, runs, scale).of_first(len(parameters))
        notes.append(
            f"The series do not look like percent signal change, so a common factor was fitted too, of about "
            f"{to_percent:.2g}. That leaves C less sure, and assumes that all regions have one unit."
        )
    predicted = _adjusted(prediction, runs)
    return DcmFit.of(
        model,
        parameters,
        found,
        len(observed),
        kind="fmri",
        axis=np.cumsum(np.concatenate([np.full(len(run.series), run.tr) for run in runs])) - runs[0].tr,
        observed=to_percent * observed,
        predicted=to_percent * predicted,
        explained_variance=explained_percent(prediction, observed - predicted),
        data_digest=data_digest(model, runs),
        data_scale=to_percent,
        notes=tuple(dict.fromkeys(notes)),
        recording=Recording(model, tuple(runs)),
    )


def _fit_in_any_unit(
    model: Network, runs: Sequence[Run], observed: np.ndarray, seed: int
) -> tuple[Problem, LaplaceFit, float]:
    """The fit in percent or, if the series speak against that, with a free gain; and the factor on its series.

    The balloon saturates, so a response of the wrong size has the wrong shape, which the couplings would make up for.
    """

    def fitted(scale: float) -> tuple[Problem, LaplaceFit, float]:
        def fits_well(found: LaplaceFit) -> bool:
            left = np.square(observed - _adjusted(found.prediction, runs) / scale).sum(axis=0)
            whole = np.square(observed).sum(axis=0)
            return bool(left.sum() < _WELL_LEFT * whole.sum() and (left < _WELL_LEFT_IN_A_REGION * whole).all())

        problem = task_problem(model, runs, scale)
        return problem, highest_peak(problem, _noise(runs, scale, 0), fits_well, seed), scale

    spread = float(np.sqrt(np.mean(observed**2)))
    if not _PERCENT_SD[0] < spread < _PERCENT_SD[1]:
        return fitted(_USUAL_SD / spread)
    in_percent = problem, found, _ = fitted(1.0)
    if _with_gain(problem).promise(np.append(found.posterior.mean, 0), found.noise) < _WORTH_A_FIT:
        return in_percent
    with_gain = _, other, scale = fitted(_USUAL_SD / spread)
    return with_gain if _as_given(other, runs, scale).free_energy > found.free_energy else in_percent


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
