"""What a log likelihood's slope gains by being averaged over a Gaussian posterior, and not taken at its peak.

To second order that is half the sum of the slope's second derivatives along the posterior's axes, each an sd long.
"""

from contextlib import suppress

import numpy as np

from bidsbayes.dcm.problem import Problem, Slopes
from bidsbayes.inference.laplace import LaplaceFit

Array = np.ndarray

# The differences' steps, in posterior sds.
_STEP = 0.1
_SHORT_STEP = 0.01
# An axis is probed alone if the data give it more than this share of its precision.
_INFORMED = 0.1
_MOST_PROBES = 12


class Skew:
    """Measures one problem's skew, round after round.

    A problem with quick ``slopes`` is probed along every axis. Any other costs a Jacobian for each probe, so it gets
    one probe, along a fixed random direction. That probe's error changes slowly, and a thorough measure takes it out.
    Its noise must have a ``gradient``, as ``SerialNoise`` has.
    """

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem = problem
        self._signs = rng.choice([-1.0, 1.0], len(problem.parameters))
        self._error = np.zeros(len(self._signs))

    def measure(self, found: LaplaceFit, thorough: bool) -> Array:
        """``(K,)`` at a fit. It is zero where the differences meet an unstable network."""
        root = np.linalg.cholesky(found.posterior.covariance)
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            if self._problem.slopes:
                change = _along_every_axis(self._problem.slopes, found.posterior.mean, root.T)
            else:
                rough = self._along(found, root @ self._signs)
                if thorough:
                    self._error = np.nan_to_num(rough - sum(self._along(found, probe) for probe in self._probes(found)))
                change = rough - self._error
            if np.isfinite(change).all():
                return change
        return np.zeros(len(root))

    def _along(self, found: LaplaceFit, probe: Array) -> Array:
        """The prediction is taken to be quadratic, so that its Jacobian on one side gives that on the other."""
        problem = self._problem
        step = _STEP * probe
        bend = problem.linearise(found.posterior.mean + step)[1] - found.jacobian
        even = found.prediction + np.tensordot(step, bend, 1) / 2
        odd = np.tensordot(step, found.jacobian, 1)
        sides = [
            problem.noise.gradient(even + sign * odd, found.jacobian + sign * bend, found.noise) for sign in (1, -1)
        ]
        centre = found.gradient + found.prior.precision @ (found.posterior.mean - found.prior.mean)
        return (np.mean(sides, axis=0) - centre) / _STEP**2

    def _probes(self, found: LaplaceFit) -> Array:
        """A few directions ``(probes, K)``, whose outer products sum to the posterior covariance on average.

        Nearly all of the skew lies along the few axes that the data inform, so each of those gets a probe of its own.
        Axes that must share a probe are added with random signs.
        """
        root = np.linalg.cholesky(found.prior.covariance)
        inverse = np.linalg.inv(root)
        variances, axes = np.linalg.eigh(inverse @ found.posterior.covariance @ inverse.T)
        places = np.arange(len(variances))
        # An eigenvector's sign is arbitrary, and rounding must not change it.
        axes *= np.sign(axes[np.abs(axes).argmax(axis=0), places])
        steps = (root @ axes * np.sqrt(variances) * self._signs).T
        n_informed = int(np.sum(variances < 1 - _INFORMED))
        count = min(_MOST_PROBES, n_informed + 1, len(places))
        owners = np.where(places < n_informed, places % count, count - 1)
        return (owners == np.arange(count)[:, None]) @ steps


def _along_every_axis(slopes: Slopes, peak: Array, axes: Array) -> Array:
    """One step along each axis. One central difference along their sum takes out the first derivatives of them all."""
    total = _SHORT_STEP * axes.sum(axis=0)
    centre, ahead, behind, *moved = slopes(peak + np.vstack([0 * total, total, -total, _STEP * axes]))
    linear = _STEP * (ahead - behind) / (2 * _SHORT_STEP)
    return (np.sum(moved - centre, axis=0) - linear) / _STEP**2
