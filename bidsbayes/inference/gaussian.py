"""Gaussian beliefs and their conjugate update."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A multivariate normal with ``mean`` (K,) and ``covariance`` (K, K)."""

    mean: np.ndarray
    covariance: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", np.atleast_1d(np.asarray(self.mean, float)))
        object.__setattr__(self, "covariance", np.atleast_2d(np.asarray(self.covariance, float)))
        if self.covariance.shape != self.mean.shape * 2:
            raise ValueError(f"A mean of shape {self.mean.shape} cannot have a {self.covariance.shape} covariance.")

    def __repr__(self) -> str:
        if len(self.mean) == 1:
            return f"<Gaussian | mean {self.mean[0]:.4g}, sd {self.sd[0]:.4g}>"
        return f"<Gaussian | {len(self.mean)} variables>"

    @property
    def sd(self) -> np.ndarray:
        """The marginal standard deviations, (K,)."""
        return np.sqrt(np.diag(self.covariance))

    @property
    def precision(self) -> np.ndarray:
        """The inverse covariance, (K, K)."""
        return np.linalg.inv(self.covariance)

    def marginal(self, indices: np.ndarray) -> Gaussian:
        """The distribution of some of the variables."""
        return Gaussian(self.mean[indices], self.covariance[np.ix_(indices, indices)])


def conjugate_update(prior: Gaussian, estimate: ArrayLike, precision: ArrayLike) -> Gaussian:
    """The posterior after a Gaussian likelihood: precisions add, and weight the means.

    Parameters
    ----------
    prior : Gaussian
        The belief beforehand.
    estimate : array_like
        ``(K,)`` where the likelihood peaks.
    precision : array_like
        ``(K, K)`` its curvature, which may be singular.

    Returns
    -------
    Gaussian
        The posterior.

    Examples
    --------
    >>> conjugate_update(Gaussian(0, 1), estimate=[2], precision=[[3]]).mean
    array([1.5])
    """
    curvature = np.atleast_2d(np.asarray(precision, float))
    covariance = np.linalg.inv(prior.precision + curvature)
    return Gaussian(prior.mean + covariance @ curvature @ (np.asarray(estimate) - prior.mean), covariance)


def kl_divergence(posterior: Gaussian, prior: Gaussian) -> float:
    """KL(posterior || prior) in nats: the complexity of a model."""
    shift = posterior.mean - prior.mean
    precision = prior.precision
    ratio = precision @ posterior.covariance
    return float(np.trace(ratio) + shift @ precision @ shift - len(shift) - np.linalg.slogdet(ratio)[1]) / 2


def probability_above(mean: ArrayLike, sd: ArrayLike, threshold: float = 0.0) -> np.ndarray:
    """P(x > threshold) for ``x ~ N(mean, sd^2)``, element by element."""
    return ndtr((np.asarray(mean) - threshold) / np.asarray(sd))
