"""Autoregressive noise of unknown size, for variational Laplace."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from bidsbayes.inference import autoregression as ar
from bidsbayes.inference.gaussian import Gaussian
from bidsbayes.inference.laplace import Assessment

# Priors: on the log precision of the innovations, and on the inverse tanh of each partial autocorrelation.
LOG_PRECISION_VARIANCE = 16.0
PARTIAL_VARIANCE = 1.0
_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class NoiseLevels:
    """For each of one run's n channels: the innovations' log precision (n,), and partial autocorrelations (p, n)."""

    log_precision: np.ndarray
    partials: np.ndarray


def confound_basis(confounds: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span ``(T, C)`` confounds, whatever their units."""
    lengths = np.linalg.norm(confounds, axis=0)
    return orth(confounds[:, lengths > 0] / lengths[lengths > 0], rcond=1e-6) if lengths.any() else confounds[:, :0]


class SerialNoise:
    """Independent AR(p) noise in each channel of each run, with confounds integrated out under a flat prior.

    Parameters
    ----------
    runs : sequence of ndarray
        The data ``(T, n)`` of each run. Predictions hold the runs one after another.
    confounds : sequence of ndarray
        ``(T, C)`` for each run.
    order : int
        The p of AR(p).
    log_precision : float
        The mean of the weak prior on the innovations' log precision.
    """

    def __init__(
        self, runs: Sequence[np.ndarray], confounds: Sequence[np.ndarray], order: int, log_precision: float = 0.0
    ) -> None:
        self._data = np.vstack(runs)
        self._bases = [confound_basis(matrix) for matrix in confounds]
        self._basis_terms = [ar.precision_terms(basis, order) for basis in self._bases]
        self._ends = np.cumsum([len(run) for run in runs])[:-1]
        self._order = order
        self._expected = log_precision
        self._rounds = _ROUNDS
        self._pairs = np.triu_indices(order + 1)

    def hurried(self) -> SerialNoise:
        """The same, with one round of learning in each assessment that starts from known levels."""
        other = copy(self)
        other._rounds = 1
        return other

    def log_likelihood(self, prediction: np.ndarray, noise: Sequence[NoiseLevels]) -> float:
        """The log density of the data, at fixed noise levels."""
        terms = self._terms(prediction, np.zeros((0, *prediction.shape)))
        return sum(self._reduce(*run)[0] for run in zip(terms, self._bases, noise, strict=True))

    def assess(
        self,
        prediction: np.ndarray,
        jacobian: np.ndarray,
        prior_precision: np.ndarray,
        noise: Sequence[NoiseLevels] | None,
    ) -> Assessment:
        """A few rounds of expectation maximisation, in which the parameters' uncertainty counts as residual."""
        terms = self._terms(prediction, jacobian)
        size = len(jacobian)
        channels = prediction.shape[1]
        levels = list(noise or [NoiseLevels(np.zeros(channels), np.zeros((self._order, channels)))] * len(terms))
        for remaining in range(self._rounds if noise else 3 * _ROUNDS, -1, -1):
            reduced = [self._reduce(*run) for run in zip(terms, self._bases, levels, strict=True)]
            information = np.sum([run[1] for run in reduced], axis=0)
            if remaining:
                moment = np.eye(size + 1)
                moment[:size, :size] = np.linalg.inv(information[:size, :size] + prior_precision)
                levels = [
                    self._learn(products, len(basis), moment, *run[2:], before)
                    for products, basis, run, before in zip(terms, self._bases, reduced, levels, strict=True)
                ]
        complexity = sum(self._complexity(run, basis) for run, basis in zip(levels, self._bases, strict=True))
        log_likelihood = sum(run[0] for run in reduced)
        return Assessment(log_likelihood, information[:size, size], information[:size, :size], levels, complexity)

    def beliefs(self, noise: Sequence[NoiseLevels]) -> tuple[Gaussian, Gaussian]:
        """See ``SampledNoise``. Each run has its log precisions, then the inverse tanh of its partials."""
        values = np.array([np.vstack([run.log_precision, np.arctanh(run.partials)]) for run in noise])
        means = np.zeros_like(values)
        variances = np.full_like(values, PARTIAL_VARIANCE)
        means[:, 0] = self._expected
        variances[:, 0] = LOG_PRECISION_VARIANCE
        information = np.array([self._information(*run) for run in zip(noise, self._bases, strict=True)])
        return (
            Gaussian(means.ravel(), np.diag(variances.ravel())),
            Gaussian(values.ravel(), np.diag(1 / (1 / variances + information).ravel())),
        )

    def slopes(self, prediction: np.ndarray, jacobian: np.ndarray, values: np.ndarray) -> tuple[float, np.ndarray]:
        """See ``SampledNoise``."""
        total = 0.0
        pulls = []
        own = []
        residuals = np.split(self._data - prediction, self._ends)
        lags = np.arange(1, self._order + 1)[:, None]
        for residual, basis, fixed, rows in zip(
            residuals, self._bases, self._basis_terms, values.reshape(len(residuals), self._order + 1, -1), strict=True
        ):
            levels = NoiseLevels(rows[0], np.tanh(rows[1:]))
            terms = ar.bordered_terms(residual.T[..., None], basis, fixed, self._order)
            value, _, regression, covariance = self._reduce(terms, basis, levels)
            filters = ar.whitening_filters(levels.partials)
            precision = np.exp(levels.log_precision)
            products = precision[:, None, None] * self._products(terms, np.eye(1), regression, covariance)
            total += value
            pulls.append(_pull(residual, basis, regression, levels))
            own.append((len(basis) - _form(filters, products, filters)) / 2)
            changes = [_form(_filter_line(levels.partials, lag)[1], products, filters) for lag in range(self._order)]
            own.extend(-np.reshape(changes, rows[1:].shape) * (1 - levels.partials**2) - lags * levels.partials)
        return total, np.concatenate([jacobian.reshape(len(jacobian), -1) @ np.vstack(pulls).ravel(), *own])

    def gradient(self, prediction: np.ndarray, jacobian: np.ndarray, noise: Sequence[NoiseLevels]) -> np.ndarray:
        """The part ``(K,)`` of ``slopes`` that is the model's, at learnt noise levels."""
        pulls = []
        residuals = np.split(self._data - prediction, self._ends)
        for residual, basis, fixed, levels in zip(residuals, self._bases, self._basis_terms, noise, strict=True):
            terms = ar.bordered_terms(residual.T[..., None], basis, fixed, self._order)
            pulls.append(_pull(residual, basis, self._reduce(terms, basis, levels)[2], levels))
        return jacobian.reshape(len(jacobian), -1) @ np.vstack(pulls).ravel()

    def _terms(self, prediction: np.ndarray, jacobian: np.ndarray) -> list[np.ndarray]:
        """For each run, the lagged products ``(n, pairs, M, M)`` of derivatives, residual and confounds."""
        columns = np.concatenate([jacobian, (self._data - prediction)[None]]).T
        return [
            ar.bordered_terms(run, basis, fixed, self._order)
            for run, basis, fixed in zip(
                np.split(columns, self._ends, axis=1), self._bases, self._basis_terms, strict=True
            )
        ]

    def _reduce(
        self, terms: np.ndarray, basis: np.ndarray, levels: NoiseLevels
    ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """Integrate out the confounds.

        Returns the log likelihood, the whitened products of derivatives and residual summed over channels, and each
        channel's regression of those columns on the confounds with the covariance of its weights.
        """
        n_scans, n_confounds = basis.shape
        filters = ar.whitening_filters(levels.partials)
        kept = terms.shape[-1] - n_confounds
        weights = filters[self._pairs[0]] * filters[self._pairs[1]] * np.exp(levels.log_precision)
        gram = (weights.T[:, None] @ terms.reshape(*terms.shape[:2], -1)).reshape(len(terms), *terms.shape[2:])
        covariance = np.linalg.inv(gram[:, kept:, kept:])
        regression = covariance @ gram[:, kept:, :kept]
        information = (gram[:, :kept, :kept] - gram[:, :kept, kept:] @ regression).sum(axis=0)
        volume = (
            n_scans * levels.log_precision.sum()
            + np.sum(np.arange(1, self._order + 1) @ np.log1p(-(levels.partials**2)))
            + np.linalg.slogdet(covariance)[1].sum()
            - len(terms) * (n_scans - n_confounds) * np.log(2 * np.pi)
        )
        return float(volume - information[-1, -1]) / 2, information, regression, covariance

    def _products(
        self, terms: np.ndarray, moment: np.ndarray, regression: np.ndarray, covariance: np.ndarray
    ) -> np.ndarray:
        """The errors' expected lagged products ``(n, p + 1, p + 1)``, given the second moment of the weights."""
        channels = len(terms)
        kept = len(moment)
        mixing = np.concatenate([np.broadcast_to(np.eye(kept), (channels, kept, kept)), -regression], axis=1)
        joint = mixing @ moment @ mixing.mT
        joint[:, kept:, kept:] += covariance
        products = np.zeros((channels, self._order + 1, self._order + 1))
        products[:, *self._pairs] = (terms.reshape(*terms.shape[:2], -1) @ joint.reshape(channels, -1, 1))[..., 0]
        return (products + products.mT) / 2

    def _learn(
        self,
        terms: np.ndarray,
        n_scans: int,
        moment: np.ndarray,
        regression: np.ndarray,
        covariance: np.ndarray,
        levels: NoiseLevels,
    ) -> NoiseLevels:
        products = self._products(terms, moment, regression, covariance)
        partials = levels.partials.copy()
        for lag in range(self._order):
            partials[lag] = _best_partial(products, partials, lag, n_scans)
        filters = ar.whitening_filters(partials)
        estimate = np.log(n_scans / _form(filters, products, filters))
        weight = n_scans / 2 * LOG_PRECISION_VARIANCE
        return NoiseLevels((weight * estimate + self._expected) / (weight + 1), partials)

    def _information(self, levels: NoiseLevels, basis: np.ndarray) -> np.ndarray:
        """The data's Fisher information ``(p + 1, n)`` on log precisions, and on the inverse tanh of partials."""
        return (len(basis) - basis.shape[1]) * np.vstack(
            [np.full_like(levels.log_precision, 0.5), 1 - levels.partials**2]
        )

    def _complexity(self, levels: NoiseLevels, basis: np.ndarray) -> float:
        variances = np.array([LOG_PRECISION_VARIANCE, *[PARTIAL_VARIANCE] * self._order])[:, None]
        shifts = np.vstack([levels.log_precision - self._expected, np.arctanh(levels.partials)])
        return float(np.sum(shifts**2 / variances + np.log1p(variances * self._information(levels, basis)))) / 2


def _pull(residual: np.ndarray, basis: np.ndarray, regression: np.ndarray, levels: NoiseLevels) -> np.ndarray:
    """The log likelihood's slope in a run's ``(T, n)`` prediction."""
    errors = residual - basis @ regression[..., 0].T
    return np.exp(levels.log_precision) * ar.apply_precision(ar.whitening_filters(levels.partials), errors)


def _form(left: np.ndarray, products: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("in,nij,jn->n", left, products, right)


def _filter_line(partials: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """The whitening filters are linear in one lag's partial autocorrelation: their value at zero, and their slope."""
    at_zero, at_one = (
        ar.whitening_filters(np.where(np.arange(len(partials))[:, None] == lag, v, partials)) for v in (0, 1)
    )
    return at_zero, at_one - at_zero


def _best_partial(products: np.ndarray, partials: np.ndarray, lag: int, n_scans: int) -> np.ndarray:
    """Maximise over one lag's partial autocorrelation, in which the innovations' sum of squares is quadratic."""
    at_zero, slope = _filter_line(partials, lag)
    curvature = _form(slope, products, slope)
    estimate = -_form(slope, products, at_zero) / curvature
    value = np.clip(estimate, -ar.LARGEST_CORRELATION, ar.LARGEST_CORRELATION)
    best = at_zero + value * slope
    information = n_scans * curvature / _form(best, products, best)
    # Without the determinant and the prior, the unknown mean would draw the correlation to one.
    for _ in range(3):
        room = 1 - value**2
        pull = ((lag + 1) * value + np.arctanh(value) / PARTIAL_VARIANCE) / room
        stiffness = (lag + 1 + 1 / PARTIAL_VARIANCE) * (2 - room) / room**2
        value = value + (information * (estimate - value) - pull) / (information + stiffness)
        value = np.clip(value, -ar.LARGEST_CORRELATION, ar.LARGEST_CORRELATION)
    return value
