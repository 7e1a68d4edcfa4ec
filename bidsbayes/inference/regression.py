"""Bayesian linear regression (Bishop 2006, Pattern Recognition and Machine Learning, sections 3.3-3.5)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bidsbayes.inference.gaussian import Gaussian, conjugate_update, kl_divergence

_MAX_ITERATIONS = 2000
_TOLERANCE = 1e-9
# A learnt precision stops at this multiple of its natural scale; on data with no effect it has no optimum.
_LARGEST_RATIO = 1e12


@dataclass(frozen=True, eq=False)
class RegressionFit:
    """The posterior over the weights, the precisions used, and the parts of the log evidence in nats."""

    posterior: Gaussian
    noise_precision: float
    prior_precision: float
    accuracy: float
    complexity: float
    iterations: int
    converged: bool

    def __repr__(self) -> str:
        return f"<RegressionFit | {len(self.posterior.mean)} weights, log evidence {self.log_evidence:.1f}>"

    @property
    def log_evidence(self) -> float:
        """ln p(y | precisions): the expected log likelihood, less the divergence from the prior."""
        return self.accuracy - self.complexity


def fit_regression(
    design: ArrayLike,
    response: ArrayLike,
    *,
    noise_precision: float | None = None,
    prior_precision: float | None = None,
) -> RegressionFit:
    """Fit ``y = X w + e``, with ``w ~ N(0, I / prior_precision)`` and ``e ~ N(0, I / noise_precision)``.

    A precision left as ``None`` is learnt by maximising the evidence (MacKay 1992).

    Parameters
    ----------
    design : array_like
        ``(T, K)``.
    response : array_like
        ``(T,)``.
    noise_precision, prior_precision : float, optional
        The inverse variances of the errors and of the weights.

    Returns
    -------
    RegressionFit
        The weights' posterior, the precisions and the log evidence.

    Examples
    --------
    >>> fit_regression([[1], [2], [3]], [2.1, 3.9, 6.0]).posterior.mean.round(1)
    array([2.])
    """
    x = np.asarray(design, float)
    y = np.asarray(response, float)
    if x.ndim != 2 or y.shape != x.shape[:1] or not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise ValueError("The design must be (T, K) and the response (T,), and both finite.")
    if any(value is not None and not value > 0 for value in (noise_precision, prior_precision)):
        raise ValueError("A precision must be positive, or None to learn it.")
    gram = x.T @ x
    estimate = np.linalg.lstsq(x, y)[0]
    noise_scale = 1 / (np.mean(y**2) or 1)
    prior_scale = noise_scale * (np.mean(x**2) or 1)
    noise = noise_precision or noise_scale
    strength = prior_precision or prior_scale

    for iteration in range(1, _MAX_ITERATIONS + 1):
        prior = Gaussian(np.zeros(len(gram)), np.eye(len(gram)) / strength)
        posterior = conjugate_update(prior, estimate, noise * gram)
        squared_error = np.sum((y - x @ posterior.mean) ** 2)
        determined = noise * np.sum(gram * posterior.covariance)
        new_noise = noise_precision or _capped(len(y) - determined, squared_error, noise_scale)
        new_strength = prior_precision or _capped(determined, posterior.mean @ posterior.mean, prior_scale)
        converged = abs(new_noise / noise - 1) + abs(new_strength / strength - 1) < _TOLERANCE
        if converged or iteration == _MAX_ITERATIONS:
            break
        noise = new_noise
        strength = new_strength

    accuracy = (len(y) * np.log(noise / (2 * np.pi)) - noise * squared_error - determined) / 2
    complexity = kl_divergence(posterior, prior)
    return RegressionFit(
        posterior, float(noise), float(strength), float(accuracy), complexity, iteration, bool(converged)
    )


def _capped(count: float, sum_of_squares: float, scale: float) -> float:
    largest = _LARGEST_RATIO * scale
    return count / sum_of_squares if count < largest * sum_of_squares else largest
