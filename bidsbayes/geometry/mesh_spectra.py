"""Spatial spectra where there is no Fourier transform: by Chebyshev polynomials of the graph's Laplacian.

This is the kernel polynomial method (Weisse et al. 2006, Rev. Mod. Phys. 78:275).
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy.fft import dct

from bidsbayes.compute.jit import kernel
from bidsbayes.compute.lanes import WIDTH, fill, load, store, total
from bidsbayes.compute.stencil import around
from bidsbayes.compute.threads import blocks, thread_map

Array = np.ndarray

_NODES = 48
_BANDS = 6


class MeshSpectra:
    """As ``Spectra``, with one entry for each of the Laplacian's N eigenvectors. Each tissue has its own spectrum.

    The first entry of each tissue stands for what all of its places share, which no polynomial could single out.
    """

    share_of_box = 1.0

    def __init__(self, neighbours: Array, weights: Array, degree: Array, tissue: Array) -> None:
        # No eigenvalue exceeds the largest sum of two neighbours' degrees (Anderson and Morley 1985).
        largest = float(np.max(degree[:, None] + np.append(degree, 0)[neighbours])) or 1.0
        self._stencil = (neighbours, weights * np.float32(-2 / largest), 1 - degree * np.float32(2 / largest))
        self._tissue = np.unique(tissue, return_inverse=True)[1]
        self._sizes = np.bincount(self._tissue)
        orders = np.arange(_NODES)
        angle = np.pi / (_NODES + 1)
        # Jackson's taper keeps every density positive.
        self._taper = ((_NODES - orders + 1) * np.cos(angle * orders) + np.sin(angle * orders) / np.tan(angle)) / (
            _NODES + 1
        )
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (WIDTH, len(tissue)))
        self._white = np.maximum(self._density(signs) / WIDTH, 1e-6)

        shares = np.cumsum(self._white, axis=1) / self._white.sum(axis=1, keepdims=True)
        nodes = [np.searchsorted(own, (np.arange(n) + 0.5) / n) for own, n in zip(shares, self._sizes, strict=True)]
        self._nodes = np.concatenate(nodes)
        self._owners = np.repeat(np.arange(len(self._sizes)), self._sizes)
        self._shared = np.cumsum(self._sizes) - self._sizes
        self.eigenvalues = largest * np.sin(np.pi * (self._nodes + 0.5) / (2 * _NODES)) ** 2
        self.bands = np.clip(1.5 * np.log2(self._nodes + 1), 1, _BANDS).astype(int)
        self.eigenvalues[self._shared] = self.bands[self._shared] = 0

    def _polynomials(self, maps: Array, count: int) -> Iterator[tuple[Array, Array]]:
        """The polynomials of orders k - 1 and k, times up to eight maps, for k from 1. Each overwrites the last."""
        earlier, latest = np.zeros((2, maps.shape[1] + 1, WIDTH), np.float32)
        latest[:-1, : len(maps)] = maps.T
        for order in range(count):
            _next_polynomial(*self._stencil, np.float32(2 if order else 1), latest, earlier)
            earlier, latest = latest, earlier
            yield earlier, latest

    def _density(self, maps: Array) -> Array:
        """``(tissues, nodes)``: how the sum of squares of up to eight maps is spread over the eigenvalues."""
        products = [_products(self._tissue, len(self._sizes), *pair) for pair in self._polynomials(maps, _NODES // 2)]
        # Products of two polynomials give the moments of twice their order.
        moments = (2 * np.array(products) - products[0]).reshape(_NODES, -1).T
        return np.maximum(dct(moments * self._taper, 3) / _NODES, 0)

    def power(self, maps: Array, n_threads: int | None = 1) -> Array:
        """The mean spectrum of ``(S, N)`` maps. White noise of unit variance has a power of one."""
        means = np.array([np.bincount(self._tissue, values) for values in maps]) / self._sizes
        parts = thread_map(
            lambda rows: self._density(maps[rows] - means[rows][:, self._tissue]), blocks(len(maps), WIDTH), n_threads
        )
        power = (reduce(np.add, parts) / len(maps) / self._white)[self._owners, self._nodes]
        power[self._shared] = self._sizes * np.mean(np.square(means), axis=0)
        return power

    def variance(self, power: Array) -> float:
        """The variance of maps with this spectrum."""
        return float(power.mean())

    def draw(self, power: Array, count: int, rng: np.random.Generator, n_threads: int | None = 1) -> Array:
        """``(count, N)`` Gaussian maps with this spectrum, scaled to unit variance."""
        power = power / self.variance(power)
        gains = np.zeros(self._white.shape)
        for owner, (start, size) in enumerate(zip(self._shared, self._sizes, strict=True)):
            if size > 1:
                own = slice(start + 1, start + size)
                gains[owner] = np.sqrt(np.interp(np.arange(_NODES), self._nodes[own], power[own]))
        terms = (dct(gains, 2) / _NODES).astype(np.float32)
        terms[:, 0] /= 2
        shared_sd = np.sqrt(power[self._shared] / self._sizes)
        maps = np.empty((count, len(self._tissue)), np.float32)

        def fill_rows(job: tuple[slice, np.random.Generator]) -> None:
            rows, stream = job
            white = stream.standard_normal((WIDTH, len(self._tissue)), np.float32)
            sums = np.ascontiguousarray((white * terms[self._tissue, 0]).T)
            for order, (_, latest) in enumerate(self._polynomials(white, _NODES - 1), start=1):
                _add_scaled(self._tissue, terms[:, order].copy(), latest, sums)
            means = np.array([np.bincount(self._tissue, values) for values in sums.T]) / self._sizes
            shared = shared_sd * stream.standard_normal(means.shape) - means
            maps[rows] = (sums.T + shared[:, self._tissue])[: rows.stop - rows.start]

        pieces = blocks(count, WIDTH)
        thread_map(fill_rows, zip(pieces, rng.spawn(len(pieces)), strict=True), n_threads)
        return maps


@kernel
def _next_polynomial(
    neighbours: Array, weights: Array, diagonal: Array, factor: np.float32, latest: Array, earlier: Array
) -> None:
    for n in range(len(neighbours)):
        product = load(latest, n) * diagonal[n] - around(latest, neighbours, n, weights)
        store(earlier, n, product * factor - load(earlier, n))


@kernel
def _products(tissue: Array, n_tissues: int, first: Array, second: Array) -> Array:
    """``(2, tissues)``: the sums of the first's squares, and of its products with the second."""
    sums = np.zeros((2, n_tissues))
    squares, products = fill(0), fill(0)
    for n in range(len(tissue)):
        squares = squares + load(first, n) * load(first, n)
        products = products + load(first, n) * load(second, n)
        # Short stretches keep single precision exact enough.
        if n % 32 == 31 or n == len(tissue) - 1 or tissue[n + 1] != tissue[n]:
            sums[0, tissue[n]] += total(squares)
            sums[1, tissue[n]] += total(products)
            squares, products = fill(0), fill(0)
    return sums


@kernel
def _add_scaled(tissue: Array, factors: Array, bundle: Array, sums: Array) -> None:
    for n in range(len(tissue)):
        store(sums, n, load(sums, n) + load(bundle, n) * factors[tissue[n]])
