"""How SPM climbs the free energy and learns the noise, for every kind of model under ``conventions="spm"``."""

from dataclasses import dataclass

import numpy as np

from bidsbayes.inference.laplace import Assessment, Noise, Point


@dataclass(frozen=True, eq=False)
class SpmOptions:
    """What a file of SPM's may set.

    Attributes
    ----------
    noise_mean, noise_variance : float or ndarray
        ``hE`` and ``hC``, the prior of the noise's log precision, for all regions or for each. The mean defaults to 6
        for time series and 8 for cross spectra.
    max_iterations : int
        ``maxit``.
    """

    noise_mean: float | np.ndarray | None = None
    noise_variance: float | np.ndarray = 1 / 128
    max_iterations: int = 128

    def noise(self, data: np.ndarray, count: int, usual_mean: float) -> SpmNoise:
        """The noise of ``data`` under this prior."""
        mean = usual_mean if self.noise_mean is None else self.noise_mean
        return SpmNoise(data, count, mean, 1 / self.noise_variance)


def flow_step(precision: np.ndarray, gradient: np.ndarray, rate: float) -> np.ndarray:
    """Follow the gradient of a quadratic for ``exp(rate)`` typical time constants."""
    values, vectors = np.linalg.eigh(precision)
    duration = np.exp(rate - np.log(np.abs(values)).mean())
    return vectors @ (-np.expm1(-duration * values) / values * (gradient @ vectors))


class SpmSearch:
    """Steps lengthen while the free energy rises, and stop after four that promise little."""

    def __init__(self, max_iterations: int) -> None:
        self.max_iterations = max_iterations
        self._rate = -4.0
        self._steps = 0
        self._small = 0

    def accepts(self, candidate: Point, best: Point, noise: Noise) -> bool:
        """The first step is always taken."""
        return self._steps < 2 or candidate.free_energy > best.free_energy

    def step(self, best: Point, accepted: bool, prior_precision: np.ndarray) -> np.ndarray | None:
        """See ``Search``."""
        self._rate = min(self._rate + 0.5, 4) if accepted else min(self._rate - 2, -4)
        step = flow_step(best.precision, best.gradient, self._rate)
        self._steps = self._steps + 1
        self._small = self._small + 1 if best.gradient @ step < 0.1 else 0
        return None if self._small == 4 else step


@dataclass(frozen=True, eq=False)
class SpmNoise:
    """White noise in each column of ``data``, which counts as ``count`` values, under a Gaussian prior on its level."""

    data: np.ndarray
    count: int
    expected: float | np.ndarray
    level_precision: float | np.ndarray

    def log_likelihood(self, prediction: np.ndarray, noise: np.ndarray) -> float:
        """See ``Noise``."""
        squares = np.square(self.data - prediction).sum(axis=0)
        return float(np.sum(self.count * (noise - np.log(2 * np.pi)) - np.exp(noise) * squares) / 2)

    def assess(
        self, prediction: np.ndarray, jacobian: np.ndarray, prior_precision: np.ndarray, noise: np.ndarray | None
    ) -> Assessment:
        """The free energy is that from before the last update of the noise."""
        residual = self.data - prediction
        columns = np.ascontiguousarray(jacobian.transpose(2, 0, 1))
        grams = columns @ columns.mT
        squares = np.square(residual).sum(axis=0)
        updated = np.full(len(grams), self.expected, float) if noise is None else noise
        for _ in range(8):
            levels = updated
            weights = np.exp(updated)
            curvature = np.tensordot(weights, grams, 1)
            spread = np.tensordot(grams, np.linalg.inv(curvature + prior_precision), 2)
            slope = (self.count - weights * (squares + spread)) / 2
            gradient = slope - self.level_precision * (levels - self.expected)
            precision = self.count / 2 + self.level_precision - slope
            change = np.clip(flow_step(np.diag(precision), gradient, 4), -1, 1)
            updated = levels + change
            if gradient @ change < 0.01:
                break
        complexity = np.log(precision / self.level_precision) + self.level_precision * (levels - self.expected) ** 2
        gradient = np.einsum("i,ikt,ti->k", weights, columns, residual)
        return Assessment(self.log_likelihood(prediction, levels), gradient, curvature, updated, complexity.sum() / 2)
