"""Products and inverses of thousands of small complex matrices, for which a call to LAPACK costs more than the work."""

import numpy as np

from bidsbayes.compute.jit import kernel

Array = np.ndarray

_LARGEST = 8


def product(left: Array, right: Array) -> Array:
    """``left @ right`` for ``(..., n, n)`` stacks of one shape."""
    if left.shape[-1] > _LARGEST:
        return left @ right
    return _products(_stack(left), _stack(right)).reshape(left.shape)


def inverse(matrices: Array) -> Array:
    """Of ``(..., n, n)`` matrices."""
    if matrices.shape[-1] > _LARGEST:
        return np.linalg.inv(matrices)
    return _inverses(_stack(matrices)).reshape(matrices.shape)


def _stack(matrices: Array) -> Array:
    return np.ascontiguousarray(matrices, complex).reshape(-1, *matrices.shape[-2:])


@kernel
def _products(left: Array, right: Array) -> Array:
    count, n, _ = left.shape
    found = np.empty_like(left)
    for index in range(count):
        for i in range(n):
            for k in range(n):
                total = 0j
                for j in range(n):
                    total += left[index, i, j] * right[index, j, k]
                found[index, i, k] = total
    return found


@kernel
def _inverses(matrices: Array) -> Array:
    """Gauss-Jordan elimination in place, with the largest pivot of each column. A singular matrix gives NaN."""
    count, n, _ = matrices.shape
    found = matrices.copy()
    swapped = np.empty(n, np.int64)
    for index in range(count):
        for k in range(n):
            best = k
            largest = 0.0
            for i in range(k, n):
                size = found[index, i, k].real ** 2 + found[index, i, k].imag ** 2
                if size > largest:
                    best = i
                    largest = size
            swapped[k] = best
            scale = found[index, best, k].conjugate() * (1 / largest)
            for j in range(n):
                found[index, k, j], found[index, best, j] = found[index, best, j], found[index, k, j]
            found[index, k, k] = 1
            for j in range(n):
                found[index, k, j] *= scale
            for i in range(n):
                if i != k:
                    factor = found[index, i, k]
                    found[index, i, k] = 0
                    for j in range(n):
                        found[index, i, j] -= factor * found[index, k, j]
        for k in range(n - 1, -1, -1):
            for i in range(n):
                found[index, i, k], found[index, i, swapped[k]] = found[index, i, swapped[k]], found[index, i, k]
    return found
