"""Task fMRI under ``conventions="spm"``, for checking published results.

SPM rescales the data, puts inputs in bins, expands the equations about rest, holds the noise near a fixed level,
and climbs the free energy by its own rule. These follow its behaviour as of July 2026, not that of SPM12.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, expm

from bidsbayes.compute.jit import kernel
from bidsbayes.compute.threads import blocks
from bidsbayes.dcm.balloon import Scanner, linearised_balloon
from bidsbayes.dcm.families.bold.parameters import Layout, coupling_rates, fmri_prior
from bidsbayes.dcm.fit import DcmFit, explained_percent
from bidsbayes.dcm.inputs import event_heights, event_times, is_events, sampled_values
from bidsbayes.dcm.network import Network
from bidsbayes.dcm.runs import Run, data_digest, without_confounds
from bidsbayes.dcm.spm.search import SpmOptions, SpmSearch
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import finite_differences, variational_laplace
from bidsbayes.inputs.errors import InputError

STEP = float(np.exp(-8))
MAX_REGIONS = 8
_BINS_PER_SCAN = 16
_DATA_RANGE = 4.0
_CONFOUND_VARIANCE = 1e8


def binned_inputs(model: Network, run: Run) -> np.ndarray:
    """``(bins, m)``. An event also fills the bin in which it ends; if all are impulses, each has an area of one."""
    if not is_events(run.events):
        values = sampled_values(model, run.events, len(run.series))
    else:
        width = run.tr / _BINS_PER_SCAN
        n_bins = _BINS_PER_SCAN * len(run.series)
        values = np.zeros((n_bins + 1, len(model.inputs)))
        heights = event_heights(model, run.events)
        for column, times, own in zip(values.T, event_times(model, run.events), heights, strict=True):
            first, length = np.floor(times / width + 0.5).astype(int)
            height = own if times[1].any() else own / width
            np.add.at(column, np.clip(first, 0, n_bins), height)
            np.add.at(column, np.clip(first + length + 1, 0, n_bins), -height)
        values = np.cumsum(values[:-1], axis=0)
    return values - values.mean(axis=0) if model.centre_inputs else values


class ExpandedModel:
    """The equations to first order in the states and in the inputs, solved by matrix exponentials."""

    def __init__(self, model: Network, run: Run) -> None:
        self.layout = Layout(model)
        inputs = binned_inputs(model, run)
        n_scans = len(run.series)
        per_scan = len(inputs) // n_scans
        self._width = run.tr / per_scan
        # A scan is read one bin before its delay.
        offsets = np.maximum(np.floor(run.delays / self._width + 0.5).astype(int), 1) - 1
        samples = per_scan * np.arange(n_scans)[:, None] + offsets
        changes = np.flatnonzero(np.diff(inputs, axis=0).any(axis=1)) + 1
        stops = np.unique(np.concatenate([[0], changes, samples.ravel()]))
        self._patterns, pattern = np.unique(
            inputs[np.minimum(stops[:-1], len(inputs) - 1)], axis=0, return_inverse=True
        )
        self._moves, self._sequence = np.unique(np.column_stack([pattern, np.diff(stops)]), axis=0, return_inverse=True)
        self._sampled = np.searchsorted(stops, samples)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        size = 5 * self._sampled.shape[1] + 1
        batch = max(1, 2**23 // (len(self._moves) * size**2))
        return np.vstack([self._predict(values[rows]) for rows in blocks(len(values), batch)])

    def _predict(self, values: np.ndarray) -> np.ndarray:
        matrices = self.layout.matrices(values)
        n = self._sampled.shape[1]
        rates = coupling_rates(matrices.fixed)[:, None]
        own = np.arange(n)
        slopes = np.where(
            np.eye(n, dtype=bool), rates * np.expm1(STEP * matrices.modulation) / STEP, matrices.modulation
        )
        # The states are z, s, ln f, ln v and ln q, each for all regions, and then a constant one.
        system = np.zeros((len(self._patterns), len(values), 5 * n + 1, 5 * n + 1))
        system[..., :n, :n] = rates[:, 0] + np.tensordot(self._patterns, slopes, (1, 1))
        system[..., :n, -1] = np.tensordot(self._patterns, matrices.drive, (1, 1))
        places = own[:, None] + n * np.arange(5)
        system[..., places[:, 1:, None], places[:, None]] = linearised_balloon(matrices.decay, matrices.transit, STEP)
        single = expm(np.nan_to_num(system) * self._width)
        moves = np.array([np.linalg.matrix_power(single[pattern], length) for pattern, length in self._moves])
        states = _propagate(moves, self._sequence.ravel())
        volume, deoxyhaemoglobin = (np.exp(states[:, self._sampled, places[:, kind]]) for kind in (3, 4))
        return Scanner().bold(volume, deoxyhaemoglobin, matrices.epsilon)


@kernel
def _propagate(moves: np.ndarray, sequence: np.ndarray) -> np.ndarray:
    """The states ``(B, stops, size)``. Once a parameter set diverges, it stays at rest."""
    _, count, size, _ = moves.shape
    states = np.zeros((count, len(sequence) + 1, size))
    states[:, 0, -1] = 1
    for b in range(count):
        for stop in range(len(sequence)):
            move = moves[sequence[stop], b]
            before = states[b, stop]
            total = 0.0
            for i in range(size):
                value = 0.0
                for j in range(size):
                    value += move[i, j] * before[j]
                states[b, stop + 1, i] = value
                total += abs(value)
            if total > 1e6:
                states[b, stop + 1] = 0
                break
    return states


def fit_fmri(model: Network, runs: Sequence[Run], options: SpmOptions) -> DcmFit:
    """Fit a bilinear model to one run. The confounds' weights are searched for along with the parameters."""
    if len(runs) > 1 or model.gates or len(model.regions) > MAX_REGIONS or not model.drives:
        raise InputError(
            f"SPM's conventions cover one run of a driven model with no gating and up to {MAX_REGIONS} regions. "
            "Use the default conventions."
        )
    (run,) = runs
    forward = ExpandedModel(model, runs[0])
    data = run.series - run.series.mean(axis=0)
    scale = _DATA_RANGE / max(_DATA_RANGE, float(np.ptp(data)))
    data = scale * data
    confounds = run.confounds if run.confounds.shape[1] else run.nuisance
    n_scans, n = data.shape
    prior = fmri_prior(forward.layout.parameters)
    size = len(prior.mean)
    neural = finite_differences(forward, STEP)
    nuisance = np.einsum("ij,tc->ictj", np.eye(n), confounds).reshape(-1, n_scans, n)

    def linearise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prediction, jacobian = neural(values[:size])
        return prediction + confounds @ values[size:].reshape(n, -1).T, np.vstack([jacobian, nuisance])

    found = variational_laplace(
        linearise,
        options.noise(data, n_scans, 6.0),
        Gaussian(
            np.append(prior.mean, np.zeros(len(nuisance))),
            block_diag(prior.covariance, _CONFOUND_VARIANCE * np.eye(len(nuisance))),
        ),
        start=np.append(prior.mean, np.linalg.lstsq(confounds, data)[0].T),
        search=SpmSearch(options.max_iterations),
    )
    posterior = found.posterior.marginal(np.arange(size))
    (prediction,) = forward(posterior.mean[None])
    residual = without_confounds(data - prediction, confounds)
    fitness = float(np.sum(n_scans * found.noise - np.exp(found.noise) * np.square(residual).sum(axis=0)) / 2)
    return DcmFit.from_inversion(
        model,
        forward.layout.parameters,
        replace(found, prior=prior, posterior=posterior, log_likelihood=fitness),
        n_scans,
        kind="fmri",
        conventions="spm",
        axis=run.tr * np.arange(n_scans),
        observed=prediction + residual,
        predicted=prediction,
        explained_variance=explained_percent(*(without_confounds(one, run.nuisance) for one in (data, residual))),
        data_digest=data_digest(model, runs),
        data_scale=scale,
    )
