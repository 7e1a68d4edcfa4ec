"""A quick way up an evoked model's posterior, for a search that needs thousands of climbs.

The responses are linear in the dipoles' moments, so those are solved for at every place (variable projection), as is
the noise's level. What is left has wider and straighter valleys.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dposv

from bidsbayes.compute.lanes import WIDTH
from bidsbayes.dcm.families.evoked.forward import EvokedModel
from bidsbayes.inference.peaks import Place

Array = np.ndarray

DIFFERENCE_STEP = 1e-6
_VOLUME_STEP = 1e-3
# Four trials of each step: how much of it and of the last one they take, and what each does to the damping if it wins.
_TRIALS = np.array([[1.7, 0.0], [1.0, 0.0], [0.4, 0.0], [1.0, 0.6]])
_DAMPING_CHANGES = (1 / 4, 1 / 2, 3.0, 1 / 2)
_FIRST_DAMPING = 8.0
_LEAST_DAMPING = 0.02
_RETRIES = 4
_FIRST_PRECISION = 20.0


class EvokedLandscape:
    """The posterior of the parameters that shape activity, which are measured in their prior's standard deviations.

    Parameters
    ----------
    whitener : ndarray
        ``(T - 1, T)``.
    responses : ndarray
        ``(conditions, T, modes)``, not yet whitened.
    """

    def __init__(self, forward: EvokedModel, whitener: Array, responses: Array) -> None:
        self._forward = forward
        self._whitener = whitener
        self.size = forward.n_activity
        self._sd = forward.prior.sd
        self._lead_field = forward.lead_field * forward.prior.sd[-1]
        # From here on, time and condition are one axis, and a moment too is in its prior's sd.
        self._data = (whitener @ responses).transpose(2, 1, 0).reshape(responses.shape[2], -1)
        self._fields = np.hstack([*self._lead_field]).T
        self._owners = np.repeat(np.arange(len(self._lead_field)), 3)
        self._overlaps = self._fields @ self._fields.T
        self._seen = self._fields @ self._data
        # The excess keeps rounding from making the residual of data without noise negative.
        self._power = (1 + 1e-8) * np.sum(self._data**2)
        # The data determine about half of the parameters, and each of those takes a degree of freedom from the noise.
        self._free = max(self._data.size - len(self._sd) / 2, self._data.size / 2)
        spare = -(self.size + 1) % (WIDTH // np.gcd(WIDTH, len(responses)))
        self._nudges = DIFFERENCE_STEP * np.eye(self.size + 1 + spare, self.size, -1)
        self._damped = np.diag(1.0 * (np.arange(len(self._sd)) < self.size))

    def values(self, position: Array) -> Array:
        """Every parameter ``(K,)`` in its own units, with the best moments for a position."""
        _, (precision,), _ = self._heights(position[None], _FIRST_PRECISION)
        return np.append(position, self._heights(position[None], precision)[2]) * self._sd

    def widening(self, position: Array) -> Array:
        """The slope ``(size,)`` of the log of the posterior's volume, which draws its mean away from a peak."""
        _, (precision,), _ = self._heights(position[None], _FIRST_PRECISION)
        _, (precision,), _ = self._heights(position[None], precision)
        places = position + _VOLUME_STEP * np.eye(self.size + 1, self.size, -1)
        pairs = zip(places, self._heights(places, precision)[2], strict=True)
        volumes = -np.array([np.linalg.slogdet(self._slopes(*pair, precision)[1])[1] for pair in pairs]) / 2
        return (volumes[1:] - volumes[0]) / _VOLUME_STEP

    def ascend(self, position: Array, held: int | None = None) -> Iterator[Place]:
        """Damped Gauss-Newton steps, for as long as any gains. Floating-point errors must be ignored meanwhile."""
        height, precision, moments = (part[0] for part in self._heights(position[None], _FIRST_PRECISION))
        damping = _FIRST_DAMPING
        last = np.zeros(self.size)
        while np.isfinite(height):
            gradient, curvature = self._slopes(position, moments, precision)
            if held is not None:
                gradient[held] = curvature[held] = curvature[:, held] = 0
                curvature[held, held] = 1
            factor, full_step, failed = dposv(curvature, gradient, lower=1)
            if failed or not np.isfinite(remaining := gradient @ full_step / 2):
                return
            # The volume accounts for the degrees of freedom that the height has already given up.
            volume = (self._data.size - self._free) / 2 * np.log(precision) - np.log(factor.diagonal()).sum()
            yield Place(position, height, height + volume, remaining, factor)
            for _ in range(_RETRIES):
                step = dposv(curvature + damping * self._damped, gradient, lower=1)[1][: self.size]
                steps = _TRIALS @ [step, last]
                heights, precisions, all_moments = self._heights(position + steps, precision)
                best = heights.argmax()
                if heights[best] > height:
                    break
                damping *= 20
            else:
                return
            height = heights[best]
            precision = precisions[best]
            moments = all_moments[best]
            last = steps[best]
            position = position + last
            damping = max(damping * _DAMPING_CHANGES[best], _LEAST_DAMPING)

    def _activity(self, positions: Array) -> Array:
        """Whitened, ``(n, samples, B)``."""
        found = self._forward.activity(positions * self._sd[: self.size])
        return (self._whitener @ found.reshape(*found.shape[:2], -1)).reshape(len(found), -1, len(positions))

    def _heights(self, positions: Array, precision: float) -> tuple[Array, Array, Array]:
        """For ``(B, size)`` positions: the log joint density less a constant, the noise's precision, the moments."""
        courses = self._activity(positions).transpose(2, 0, 1)[:, self._owners]
        pulls = np.vecdot(courses, self._seen)
        gram = courses @ courses.mT * self._overlaps + np.eye(len(self._owners)) / precision
        moments = np.array([dposv(*system)[1] for system in zip(gram, pulls, strict=True)])
        squares = self._power - np.vecdot(moments, pulls + moments / precision)
        heights = -(self._free * np.log(squares) + np.vecdot(positions, positions) + np.vecdot(moments, moments)) / 2
        return np.where(np.isfinite(heights), heights, -np.inf), self._free / squares, moments

    def _slopes(self, position: Array, moments: Array, precision: float) -> tuple[Array, Array]:
        """The gradient ``(K,)`` and curvature ``(K, K)`` of the log joint density.

        A response is a sum of each source's course times its pattern over the sensors, so every product of two
        derivatives splits into one over time and one over sensors.
        """
        changes = self._activity(position + self._nudges)
        size = self.size
        courses = changes[..., 0].copy()
        used = slice(1, size + 1)
        changes -= courses[..., None]
        patterns = np.matvec(self._lead_field, moments.reshape(-1, 3))
        residual = self._data - patterns.T @ courses
        scaled = patterns / DIFFERENCE_STEP
        flat = changes.reshape(-1, changes.shape[2])
        mixed = (scaled @ scaled.T @ changes.reshape(len(changes), -1)).reshape(flat.shape)
        with_courses = (courses @ changes).swapaxes(0, 1)[..., used]

        curvature = np.empty((len(self._sd), len(self._sd)))
        curvature[:size, :size] = (flat.T @ mixed)[used, used]
        curvature[size:, :size] = ((scaled @ self._lead_field).mT @ with_courses).reshape(-1, size)
        curvature[:size, size:] = curvature[size:, :size].T
        courses = courses[self._owners]
        curvature[size:, size:] = courses @ courses.T * self._overlaps
        of_activity = ((scaled @ residual).ravel() @ flat)[used] * precision - position
        of_moments = np.vecdot(courses, self._fields @ residual) * precision - moments
        return np.concatenate([of_activity, of_moments]), precision * curvature + np.eye(len(curvature))
