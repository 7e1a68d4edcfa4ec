"""Local averages within a mask, for pooling statistics over neighbours. Data are never smoothed."""

from collections.abc import Sequence

import numpy as np


class Window:
    """A Gaussian window over a mask's voxels, with a standard deviation in voxels for each axis."""

    def __init__(self, mask: np.ndarray, sds: Sequence[float]) -> None:
        coordinates = [index - index.min() for index in np.nonzero(mask)]
        self._shape = tuple(int(index.max()) + 1 for index in coordinates)
        self._positions = np.ravel_multi_index(coordinates, self._shape)
        # At these sizes a dense product along each axis is several times faster than a convolution.
        self._filters = [filter_matrix(length, sd) for length, sd in zip(self._shape, sds, strict=True)]
        self._coverage = self.total(np.ones(len(self._positions), np.float32))

    def total(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum of ``(N,)`` values round each voxel. Weights sum to one away from any edge."""
        box = np.zeros(self._shape, np.float32)
        box.reshape(-1)[self._positions] = values
        for matrix in self._filters:
            box = box.reshape(len(matrix), -1).T @ matrix
        return box.reshape(-1)[self._positions]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean of ``(N,)`` values round each voxel."""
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
