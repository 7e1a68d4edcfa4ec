"""Whittle's likelihood of cross-periodograms, with the overall power at each frequency left free.

A filter that all regions share multiplies a frequency's whole matrix by one number, and so does any departure of the
fluctuations from their assumed spectrum. What is left is the regions' coherence, phase and relative power.
"""

from dataclasses import dataclass

import numpy as np

from bidsbayes.compute.threads import blocks
from bidsbayes.dcm.families.spectral.matrices import inverse, product
from bidsbayes.dcm.problem import Problem
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import Assessment

Array = np.ndarray

_FEWEST_PAIRS = 256
_PAIRS_PER_PARAMETER = 3
_BATCH = 128


@dataclass(frozen=True, eq=False)
class WhittleNoise:
    """Cross-periodograms ``(F, n, n)``, each the mean of ``counts`` independent ones. Nothing is left to learn."""

    spectra: Array
    counts: Array

    def gains(self, prediction: Array) -> Array:
        """The likeliest factor ``(F, 1, 1)`` on each frequency's prediction."""
        return _mean_diagonal(np.linalg.solve(prediction, self.spectra))

    def log_likelihood(self, prediction: Array, noise: None) -> float:
        """See ``Noise``."""
        volumes = np.linalg.slogdet(np.pi * self.gains(prediction) * prediction)[1]
        return -float(self.counts @ (volumes + prediction.shape[-1]))

    def assess(self, prediction: Array, jacobian: Array, prior_precision: Array, noise: None) -> Assessment:
        """See ``Noise``."""
        slopes = self.whitened(prediction, jacobian)
        gradient = slopes @ self.whitened(prediction, self.spectra[None], relative=True)[0]
        curvature = (slopes * self.kept_information) @ slopes.T
        return Assessment(self.log_likelihood(prediction, None), gradient, curvature, None, 0.0)

    @property
    def kept_information(self) -> Array:
        """The share of each ``whitened`` value's Fisher information that is not spent on the free gain."""
        n = self.spectra.shape[-1]
        return np.repeat(n * self.counts / (n * self.counts + 1), 2 * n * n)

    def whitened(self, prediction: Array, values: Array, *, relative: bool = False) -> Array:
        """``(B, F, n, n)`` values in units of the prediction's scatter, less a change of gain, as real rows.

        With ``relative``, they are spectra, each of which is first brought to the prediction's power.
        """
        whitener = np.broadcast_to(inverse(np.linalg.cholesky(prediction)), values.shape)
        white = product(product(whitener, values), whitener.conj().mT)
        if relative:
            white /= _mean_diagonal(white)
        white -= _mean_diagonal(white) * np.eye(prediction.shape[-1])
        return np.ascontiguousarray(np.sqrt(self.counts)[:, None, None] * white).view(float).reshape(len(values), -1)

    def beliefs(self, noise: None) -> tuple[Gaussian, Gaussian]:
        """See ``SampledNoise``."""
        return (Gaussian(np.zeros(0), np.zeros((0, 0))),) * 2

    def slopes(self, prediction: Array, jacobian: Array, values: Array) -> tuple[float, Array]:
        """See ``SampledNoise``."""
        pull = whittle_pull(prediction, self.spectra, self.counts)
        return self.log_likelihood(prediction, None), (jacobian.reshape(len(jacobian), -1) @ pull.mT.ravel()).real


def whittle_pull(prediction: Array, observed: Array, counts: Array) -> Array:
    """``(..., F, n, n)`` matrices ``p``. A small change ``d`` of the prediction gains ``trace(p @ d)`` nats."""
    precision = inverse(prediction)
    ratio = product(precision, np.broadcast_to(observed, prediction.shape))
    return counts[:, None, None] * (product(ratio, precision) / _mean_diagonal(ratio) - precision)


def _mean_diagonal(matrices: Array) -> Array:
    return np.einsum("...ii->...", matrices).real[..., None, None] / matrices.shape[-1]


def widened(problem: Problem, posterior: Gaussian, seed: int) -> Gaussian:
    """A Laplace posterior, with the model linearised across its whole width and not only at its mode.

    Spectra pin the connections to a curved ridge, whose tangent claims too much. So the score that each draw's spectra
    would give is regressed on the draws. The slope stands in for the tangent, and the residual counts as more noise.
    """
    noise = problem.noise
    size = len(posterior.mean)
    prediction, jacobian = problem.linearise(posterior.mean)
    root = np.linalg.cholesky(posterior.covariance)
    slopes = root.T @ noise.whitened(prediction, jacobian)
    weights = slopes * noise.kept_information

    half = np.random.default_rng(seed).standard_normal((max(_FEWEST_PAIRS, _PAIRS_PER_PARAMETER * size), size))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    draws = np.vstack([half, -half])

    def scores_of(rows: slice) -> Array:
        # The mode goes first, since a batch is judged stable by its first member.
        spectra = problem.predict(np.vstack([posterior.mean, posterior.mean + draws[rows] @ root.T]))[1:]
        return noise.whitened(prediction, spectra, relative=True) @ weights.T

    scores = np.vstack([*map(scores_of, blocks(len(draws), _BATCH))])
    slope = scores.T @ draws / len(draws)
    scatter = weights @ slopes.T + np.cov(scores - draws @ slope.T, rowvar=False) + 1e-8 * np.eye(size)
    precision = slope.T @ np.linalg.solve(scatter, slope) + root.T @ problem.prior.precision @ root
    covariance = root @ np.linalg.solve(precision, root.T)
    return Gaussian(posterior.mean, (covariance + covariance.T) / 2)
