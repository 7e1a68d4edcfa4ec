"""Tissue probabilities at every voxel, under a Markov random field."""

import numpy as np
from scipy import ndimage

from bidsbayes.anat.template import CSF, GM, WM
from bidsbayes.compute.jit import kernel
from bidsbayes.compute.threads import blocks, thread_map

Array = np.ndarray

OTHER = CSF + 1
# In nats for each neighbour at 1 mm: a reward for the same class, and a price for brain beside no brain.
_SAME = 0.7
_APART = 0.5
_SWEEPS = 5
_SLAB = 8


def smooth_labels(local: Array, sizes: Array, n_threads: int | None) -> Array:
    """Mean-field posteriors ``(X, Y, Z, 4)`` of GM, WM, CSF and the rest, from those of each voxel alone."""
    coupling = _SAME * np.eye(OTHER + 1, dtype=np.float32)
    for pair in ((WM, OTHER), (GM, OTHER), (WM, CSF)):
        coupling[pair] = coupling[pair[::-1]] = -_APART * (1 if pair[1] == OTHER else 0.3)
    posterior = local.copy()
    weights = np.minimum(1 / sizes, 1).astype(np.float32)
    # Every other slab at a time, so that no thread reads what another is writing.
    slabs = [slice(rows.start, rows.stop + 2) for rows in blocks(len(local) - 2, _SLAB)]
    for half in range(2 * _SWEEPS):
        thread_map(
            lambda rows: _sweep(local[rows], coupling, weights, posterior[rows]), slabs[half % 2 :: 2], n_threads
        )
    return posterior


@kernel
def _sweep(local: Array, coupling: Array, weights: Array, posterior: Array) -> None:
    around, odds = np.empty(OTHER + 1, np.float32), np.empty(OTHER + 1, np.float32)
    for i in range(1, local.shape[0] - 1):
        for j in range(1, local.shape[1] - 1):
            for k in range(1, local.shape[2] - 1):
                if max(local[i, j, k, WM], local[i, j, k, OTHER]) > 0.9999:
                    continue
                for c in range(OTHER + 1):
                    around[c] = (
                        weights[0] * (posterior[i - 1, j, k, c] + posterior[i + 1, j, k, c])
                        + weights[1] * (posterior[i, j - 1, k, c] + posterior[i, j + 1, k, c])
                        + weights[2] * (posterior[i, j, k - 1, c] + posterior[i, j, k + 1, c])
                    )
                total = np.float32(1e-30)
                for c in range(OTHER + 1):
                    energy = np.float32(0)
                    for d in range(OTHER + 1):
                        energy += coupling[c, d] * around[d]
                    odds[c] = local[i, j, k, c] * np.exp(energy)
                    total += odds[c]
                for c in range(OTHER + 1):
                    posterior[i, j, k, c] = odds[c] / total


def largest_part(mask: Array) -> Array:
    """The largest face-connected part of a mask."""
    parts = ndimage.label(mask)[0]
    return mask & (parts == np.argmax(np.bincount(parts[mask], minlength=1)))


def filled(mask: Array) -> Array:
    """The largest part of a mask, without its holes."""
    return ~largest_part(np.pad(~largest_part(mask), 1, constant_values=True))[1:-1, 1:-1, 1:-1]


def likeliest(tissues: Array) -> Array:
    """Labels from ``(X, Y, Z, 3)`` probabilities: one more than the likeliest tissue's index, or zero for the rest."""
    grey, white, fluid = np.moveaxis(tissues, 3, 0)
    best = 1 - grey - white - fluid
    labels = np.zeros(grey.shape, np.uint8)
    for label, probability in enumerate((grey, white, fluid), start=1):
        labels[probability > best] = label
        best = np.maximum(best, probability)
    return labels
