"""A posterior with several peaks, as a mixture of Gaussians."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from bidsbayes.inference.gaussian import Gaussian
from bidsbayes.inference.reduction import mixture

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class Mixture:
    """Gaussians over the same K variables, with ``weights`` (P,) that sum to one."""

    weights: Array
    parts: tuple[Gaussian, ...]

    def __repr__(self) -> str:
        return f"<Mixture | {len(self.parts)} Gaussians over {len(self.parts[0].mean)} variables>"

    @property
    def moments(self) -> Gaussian:
        """The Gaussian with its mean and covariance."""
        return mixture(self.parts, self.weights)

    def below(self, values: Array | float) -> Array:
        """The probability ``(K,)`` that each variable is below its value."""
        return self.weights @ [ndtr((values - part.mean) / part.sd) for part in self.parts]

    def quantile(self, level: float) -> Array:
        """``(K,)``, by bisection."""
        low = np.min([part.mean - 9 * part.sd for part in self.parts], axis=0)
        high = np.max([part.mean + 9 * part.sd for part in self.parts], axis=0)
        for _ in range(48):
            middle = (low + high) / 2
            short = self.below(middle) < level
            low = np.where(short, middle, low)
            high = np.where(short, high, middle)
        return (low + high) / 2

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """``(count, K)``."""
        sizes = zip(self.parts, rng.multinomial(count, self.weights), strict=True)
        return rng.permutation(np.vstack([rng.multivariate_normal(p.mean, p.covariance, size) for p, size in sizes]))


def as_if_from_gaussian_data(prior: Gaussian, moments: Gaussian) -> Gaussian:
    """A mixture's moments, less what no Gaussian likelihood could give, so that the prior can be divided out.

    In a direction where the peaks spread wider than the prior, the data count for nothing. In one that is nearly as
    wide, the likelihood's peak is kept within three of its own prior predictive sds of the mean.
    """
    root = np.linalg.cholesky(prior.covariance)
    inverse = np.linalg.inv(root)
    variances, axes = np.linalg.eigh(inverse @ moments.covariance @ inverse.T)
    means = axes.T @ inverse @ (moments.mean - prior.mean)
    curvatures = np.maximum(1 / variances - 1, 0)
    steepest = curvatures * np.abs(means) + 3 * np.sqrt(curvatures * (1 + curvatures))
    slopes = np.clip(means / variances, -steepest, steepest)
    back = root @ axes
    return Gaussian(prior.mean + back @ (slopes / (1 + curvatures)), back / (1 + curvatures) @ back.T)
