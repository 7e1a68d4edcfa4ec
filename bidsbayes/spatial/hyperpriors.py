"""Priors on a field's strength, and the draws of it given a map.

Each has a *tilt*: how much rougher real noise makes the posterior mean than the likelihood's own noise would. Counting
that as so many more voxels centres the strength's score again (McCullagh and Tibshirani 1990, JRSS B 52:325), so smooth
noise is not taken for signal. It is zero if the likelihood is right.
"""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import gammaln

from bidsbayes.compute.jit import kernel
from bidsbayes.spatial.bundles import bundle_of
from bidsbayes.spatial.field import Field
from bidsbayes.spatial.noise import DataPrecision

Array = np.ndarray
# From a field to each voxel's share of the tilt, (N,).
Tilt = Callable[[Field], Array]

# The gamma prior on one strength, for a likelihood whose median precision is one.
STRENGTH_SHAPE = 0.5
STRENGTH_RATE = 0.02
_LOG_STRENGTH_BEYOND_BELIEF = 7.0
BLOCK_SIDE = 4


class OneStrength:
    """For the Laplacian and global priors. A state is the strength."""

    def __init__(self, field: Field, tilt: Tilt) -> None:
        self._learnt = float(field.strengths[0])
        self._shape = STRENGTH_SHAPE + field.graph.size / 2
        knots = np.arange(np.log(self._learnt) - 4, _LOG_STRENGTH_BEYOND_BELIEF + 1)
        halves = [tilt(field.with_strength(np.exp(knot))).sum() / 2 for knot in knots]
        # It fades to nothing at both ends, where the data or the prior decide everything.
        self._slope = PchipInterpolator([-99, knots[0] - 2, *knots, knots[-1] + 2, 99], [0, 0, *halves, 0, 0])
        self._log_tilt = self._slope.antiderivative()

    def start(self, rng: np.random.Generator) -> float:
        """Scattered about the learnt strength."""
        return self._learnt * rng.lognormal(0, 0.3)

    def strength(self, state: float) -> float:
        """The strength in a state."""
        return state

    def update(self, state: float, energies: Array, rng: np.random.Generator) -> float:
        """Given each voxel's term of the roughness at unit strength. It is conjugate but for the tilt's curvature."""
        rate = STRENGTH_RATE + energies.sum(dtype=float) / 2
        proposed = rng.gamma(self._shape + self._slope(np.log(state))) / rate
        logs = np.log([state, proposed])
        slopes = self._slope(logs)
        ends = self._log_tilt(logs) + slopes * (logs[::-1] + np.log(rate)) - gammaln(self._shape + slopes)
        return proposed if ends[1] - ends[0] > -rng.exponential() else state

    def rescale(
        self, state: float, values: Array, estimate: Array, data: DataPrecision, rng: np.random.Generator
    ) -> float:
        """Draw the strength again, scaling the map with the prior's sd (Yu and Meng 2011, JCGS 20:531).

        Where the data are weak, a map all but fixes the strength, and only this step moves it.
        """
        weighted = data.apply(bundle_of(values[None]))[:-1, 0].astype(float)
        precision = weighted @ values
        factor = rng.normal(weighted @ estimate / precision, precision**-0.5)
        strengths = np.array([state, state / factor**2])
        ends = (
            (STRENGTH_SHAPE + 0.5) * np.log(strengths) + self._log_tilt(np.log(strengths)) - STRENGTH_RATE * strengths
        )
        return float(strengths[1]) if ends[1] - ends[0] > -rng.exponential() else state


class LocalStrengths:
    """For the adaptive prior: the learnt quiet strength, times a factor for each of a voxel's two cubes.

    A state holds the factors, which are exponential with a mean of one.
    """

    def __init__(self, field: Field, tilt: Tilt) -> None:
        self._labels = field.graph.blocks(BLOCK_SIDE)
        self._quiet = field.strengths.max()
        sizes, tilts, logs = (
            np.bincount(self._labels.ravel(), np.tile(values, 2))
            for values in (np.ones(field.graph.size), tilt(field), np.log(field.strengths / self._quiet))
        )
        self._shapes = 1 + np.maximum(sizes + tilts, 0) / 2
        self._learnt = logs / sizes / 2

    def start(self, rng: np.random.Generator) -> Array:
        """Scattered about the learnt strengths."""
        return rng.lognormal(self._learnt, 0.5)

    def strength(self, state: Array) -> Array:
        """``(N,)``."""
        return _product(self._labels, state, self._quiet)

    def update(self, state: Array, energies: Array, rng: np.random.Generator) -> Array:
        """Given each voxel's squared innovation at unit strength. The factors of one partition are conjugate."""
        gammas = rng.gamma(self._shapes)
        for own, other in (self._labels, self._labels[::-1]):
            sums = _block_sums(own, other, state, energies)
            state = np.where(sums > 0, gammas / (1 + self._quiet * sums / 2), state)
        return state

    def rescale(self, state: Array, *_: object) -> Array:
        """The quiet strength is fixed, so there is no common scale to move."""
        return state


@kernel
def _product(labels: Array, factors: Array, scale: float) -> Array:
    out = np.empty(labels.shape[1], np.float32)
    for n in range(len(out)):
        out[n] = scale * factors[labels[0, n]] * factors[labels[1, n]]
    return out


@kernel
def _block_sums(own: Array, other: Array, factors: Array, energies: Array) -> Array:
    sums = np.zeros(len(factors))
    for n in range(len(own)):
        sums[own[n]] += energies[n] * factors[other[n]]
    return sums
