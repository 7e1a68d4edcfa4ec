"""A model with its data, as variational Laplace takes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from bidsbayes.dcm.network import Parameter
from bidsbayes.inference import Gaussian
from bidsbayes.inference.laplace import Linearise, finite_differences

Array = np.ndarray

# From parameters (B, K) to the log likelihood's gradients (B, K).
Slopes = Callable[[Array], Array]

DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Problem:
    """K named parameters and their prior, predictions ``(B, ...)`` for ``(B, K)`` values, and the data's ``Noise``.

    ``slopes`` is for a family that can give gradients for much less than the cost of a Jacobian.
    """

    parameters: tuple[Parameter, ...]
    prior: Gaussian
    predict: Callable[[Array], Array]
    noise: Any
    slopes: Slopes | None = None

    @property
    def linearise(self) -> Linearise:
        """The prediction and its derivatives."""
        return finite_differences(self.predict, DIFFERENCE_STEP)

    def promise(self, point: Array, noise: Any) -> float:
        """The nats by which a Gauss-Newton step from a point, with this learnt noise, would raise the log density."""
        precision = self.prior.precision
        seen = self.noise.assess(*self.linearise(point), precision, noise)
        slope = seen.gradient - precision @ (point - self.prior.mean)
        return float(slope @ np.linalg.solve(seen.curvature + precision, slope)) / 2

    def with_gains(self, gains: Sequence[Parameter], variance: float, factors: Callable[[Array], Array]) -> Problem:
        """With G last parameters, the logs of unknown units. ``factors`` of ``(B, G)`` units scale the predictions."""
        size = len(self.parameters)
        covariance = block_diag(self.prior.covariance, variance * np.eye(len(gains)))
        return replace(
            self,
            parameters=(*self.parameters, *gains),
            prior=Gaussian(np.pad(self.prior.mean, (0, len(gains))), covariance),
            predict=lambda values: self.predict(values[:, :size]) * factors(np.exp(values[:, size:])),
            slopes=None,
        )

    def keeping(self, places: Array) -> Problem:
        """With only the parameters at these places, in this order. The others are zero."""
        embedding = np.eye(len(self.parameters))[places]
        slopes = self.slopes
        return replace(
            self,
            parameters=tuple(self.parameters[place] for place in places),
            prior=self.prior.marginal(places),
            predict=lambda values: self.predict(values @ embedding),
            slopes=(lambda values: slopes(values @ embedding)[:, places]) if slopes else None,
        )
