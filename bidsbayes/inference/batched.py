"""Many small positive definite systems at once, one for each voxel."""

import numpy as np

from bidsbayes.compute.jit import inlined, kernel

_TILE = 64


def packed_index(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Where entries of a symmetric matrix lie in its packed lower triangle."""
    larger = np.maximum(rows, columns)
    return larger * (larger + 1) // 2 + np.minimum(rows, columns)


@inlined
def _subtract_product(work: np.ndarray, target: int, first: int, second: int) -> None:
    out = work[target]
    left = work[first]
    right = work[second]
    for n in range(work.shape[1]):
        out[n] -= left[n] * right[n]


@inlined
def _multiply(work: np.ndarray, target: int, factor: int) -> None:
    out = work[target]
    by = work[factor]
    for n in range(work.shape[1]):
        out[n] *= by[n]


@inlined
def _at(row: int, column: int) -> int:
    return row * (row + 1) // 2 + column


@kernel
def solve_packed(matrices: np.ndarray, rhs: np.ndarray, kept: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Solve ``A x = b`` at each of N voxels for the last ``kept`` unknowns, marginalising the others.

    Parameters
    ----------
    matrices : ndarray
        ``(P (P + 1) / 2, N)`` the lower triangles of A, in the order of ``np.tril_indices``.
    rhs : ndarray
        ``(P, N)``.

    Returns
    -------
    solution : ndarray
        ``(kept, N)``.
    inverse : ndarray
        ``(kept (kept + 1) / 2, N)`` that block of ``A^-1``, packed in the same way.
    explained : ndarray
        ``(N,)`` the values of ``b' A^-1 b``.
    """
    size, n_voxels = rhs.shape
    skipped = size - kept
    solution = np.zeros((kept, n_voxels))
    inverse = np.zeros((_at(kept, 0), n_voxels))
    explained = np.zeros(n_voxels)
    # Rows: the Cholesky factor with reciprocal pivots, b as its last row, then its kept block's inverse.
    b = _at(size, 0)
    spare = _at(size + 1, 0)
    work = np.zeros((spare + _at(kept, 0), _TILE))
    for start in range(0, n_voxels, _TILE):
        width = min(_TILE, n_voxels - start)
        for row in range(b + size):
            source = matrices[row, start:] if row < b else rhs[row - b, start:]
            for n in range(width):
                work[row, n] = source[n]
        for i in range(size + 1):
            for j in range(min(i + 1, size)):
                for k in range(j):
                    _subtract_product(work, _at(i, j), _at(i, k), _at(j, k))
                if j < i:
                    _multiply(work, _at(i, j), _at(j, j))
                else:
                    for n in range(width):
                        work[_at(i, i), n] = 1 / np.sqrt(work[_at(i, i), n])
        for i in range(kept):
            for j in range(i + 1):
                for n in range(_TILE):
                    work[spare + _at(i, j), n] = i == j
                for k in range(j, i):
                    _subtract_product(work, spare + _at(i, j), _at(skipped + i, skipped + k), spare + _at(k, j))
                _multiply(work, spare + _at(i, j), _at(skipped + i, skipped + i))
        for k in range(size):
            for n in range(width):
                explained[start + n] += work[b + k, n] ** 2
        for i in range(kept):
            for k in range(i, kept):
                left = work[spare + _at(k, i)]
                for j in range(-1, i + 1):
                    out = solution[i, start:] if j < 0 else inverse[_at(i, j), start:]
                    right = work[b + skipped + k] if j < 0 else work[spare + _at(k, j)]
                    for n in range(width):
                        out[n] += left[n] * right[n]
    return solution, inverse, explained
