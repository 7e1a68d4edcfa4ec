"""Local averages within a mask, for pooling statistics over neighbours. Data are never smoothed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from bidsbayes.compute.jit import kernel

# One cycle gives a window with a flat top. Several give nearly a Gaussian.
_CYCLES = 3
_LARGEST_RATE = 1 / 6


class Window(ABC):
    """Weights round each place."""

    @abstractmethod
    def total(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum of ``(N,)`` values round each place. Weights sum to one away from any edge."""

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean of ``(N,)`` values round each place."""
        return self.total(values)


class DiffusionWindow(Window):
    """Diffusion along a sheet's edges, until a point has spread to an sd of ``width`` steps."""

    def __init__(self, neighbours: np.ndarray, weights: np.ndarray, degree: np.ndarray, width: float) -> None:
        # Each of n accelerated steps does the work of (n + 1) / 3 plain ones (Hafner et al. 2016, GCPR, p. 91).
        time = width**2 / 2 / _CYCLES
        self._steps = max(int(np.ceil(np.sqrt(0.25 + 3 * time / _LARGEST_RATE) - 0.5)), 1)
        rate = np.float32(3 * time / (self._steps * (self._steps + 1)))
        self._stencil = (neighbours, rate * weights, 1 - rate * degree)

    def total(self, values: np.ndarray) -> np.ndarray:
        spread = np.append(values, 0).astype(np.float32)
        for _ in range(_CYCLES):
            spread = _diffuse(*self._stencil, self._steps, spread)
        # Acceleration rings a little beside a sharp peak, which must not make a sum of squares negative.
        return np.clip(spread[:-1], values.min(), values.max(), dtype=np.float32)


@kernel
def _diffuse(
    neighbours: np.ndarray, weights: np.ndarray, kept: np.ndarray, steps: int, start: np.ndarray
) -> np.ndarray:
    earlier, latest = start.copy(), start.copy()
    for step in range(steps):
        push = np.float32((4 * step + 2) / (2 * step + 3))
        for n in range(len(neighbours)):
            value = kept[n] * latest[n]
            for side in range(6):
                value += weights[n, side] * latest[np.uint32(neighbours[n, side])]
            for side in range(6, neighbours.shape[1]):
                value += weights[n, side] * latest[np.uint32(neighbours[n, side])]
            earlier[n] += push * (value - earlier[n])
        earlier, latest = latest, earlier
    return latest


class BoxWindow(Window):
    """A Gaussian window over a mask's voxels, with a standard deviation in voxels for each axis."""

    def __init__(self, mask: np.ndarray, sds: Sequence[float]) -> None:
        coordinates = [index - index.min() for index in np.nonzero(mask)]
        self._shape = tuple(int(index.max()) + 1 for index in coordinates)
        self._positions = np.ravel_multi_index(coordinates, self._shape)
        # At these sizes a dense product along each axis is several times faster than a convolution.
        self._filters = [filter_matrix(length, sd) for length, sd in zip(self._shape, sds, strict=True)]
        self._coverage = self.total(np.ones(len(self._positions), np.float32))

    def total(self, values: np.ndarray) -> np.ndarray:
        box = np.zeros(self._shape, np.float32)
        box.reshape(-1)[self._positions] = values
        for matrix in self._filters:
            box = box.reshape(len(matrix), -1).T @ matrix
        return box.reshape(-1)[self._positions]

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.total(values) / self._coverage


def filter_matrix(length: int, sd: float) -> np.ndarray:
    """The matrix that convolves a line of voxels with a Gaussian of ``sd`` voxels."""
    if sd == 0:
        return np.eye(length, dtype=np.float32)
    reach = int(np.ceil(3 * sd))
    taps = np.exp(-((np.arange(reach + 1) / sd) ** 2) / 2)
    taps = np.append(taps / (2 * taps.sum() - 1), 0)
    distance = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    return taps[np.minimum(distance, reach + 1)].astype(np.float32)
