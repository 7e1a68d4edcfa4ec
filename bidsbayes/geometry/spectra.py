"""The spatial spectrum of noise maps, and new maps that share it."""

from functools import reduce
from typing import Any

import numpy as np
from scipy import fft

from bidsbayes.compute.threads import thread_map

_PADDING = 8
_BANDS = 9


class Spectra:
    """Fourier transforms over the box that holds a mask. The noise is taken to be alike everywhere in it."""

    def __init__(self, mask: np.ndarray, weights: np.ndarray) -> None:
        voxels = [index - index.min() for index in np.nonzero(mask)]
        self._shape = [
            fft.next_fast_len(int(index.max()) + 1 + _PADDING, True) if index.any() else 1 for index in voxels
        ]
        self._positions = np.ravel_multi_index(voxels, self._shape)
        # Fewer pairs of voxels lie far apart, which would make the noise seem rougher than it is.
        pairs = fft.irfftn(self._periodogram(np.ones(len(self._positions))), self._shape)
        self._pairs = np.maximum(pairs, pairs.max() / 2)
        waves = [fft.fftfreq(n) for n in self._shape[:2]] + [fft.rfftfreq(self._shape[2])]
        frequency = np.sqrt(sum(np.ix_(*(wave**2 for wave in waves))))
        # Of the graph's Laplacian, at each frequency.
        self.eigenvalues: Any = sum(
            np.ix_(*(weight * 4 * np.sin(np.pi * wave) ** 2 for weight, wave in zip(weights, waves, strict=True)))
        )
        # Octaves and half octaves, of which the first holds what the whole mask shares.
        self.bands = np.clip(1.5 * np.log2(frequency * max(self._shape) + 0.1), 0, _BANDS).astype(int)
        self.share_of_box = len(self._positions) / np.prod(self._shape)

    def _periodogram(self, values: np.ndarray) -> np.ndarray:
        box = np.zeros(self._shape, np.float32)
        box.reshape(-1)[self._positions] = values
        return np.square(np.abs(fft.rfftn(box)))

    def power(self, maps: np.ndarray, n_threads: int | None = 1) -> np.ndarray:
        """The mean spectrum of ``(S, N)`` maps. White noise of unit variance has a power of one."""
        products = fft.irfftn(reduce(np.add, thread_map(self._periodogram, maps, n_threads)) / len(maps), self._shape)
        return np.maximum(fft.rfftn(products / self._pairs).real, 0)

    def variance(self, power: np.ndarray) -> float:
        """The variance of maps with this spectrum."""
        return float(fft.irfftn(power, self._shape)[0, 0, 0])

    def draw(self, power: np.ndarray, count: int, rng: np.random.Generator, n_threads: int | None = 1) -> np.ndarray:
        """``(count, N)`` Gaussian maps with this spectrum, scaled to unit variance."""
        gain = np.sqrt(power / self.variance(power)).astype(np.float32)
        maps = np.empty((count, len(self._positions)), np.float32)
        streams = rng.spawn(count)

        def fill(row: int) -> None:
            waves = fft.rfftn(streams[row].standard_normal(self._shape, np.float32), overwrite_x=True)
            waves *= gain
            fft.irfftn(waves, self._shape, overwrite_x=True).take(self._positions, out=maps[row], mode="clip")

        thread_map(fill, range(count), n_threads)
        return maps
