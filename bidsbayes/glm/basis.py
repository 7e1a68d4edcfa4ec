"""Effects under a basis set: the size of a response whose shape is learnt. docs/designs.md has the method.

The size is that of Calhoun et al. (2004, NeuroImage 22:252). Theirs takes a shape from each voxel's own noise, and so
is never near zero. Here a shape comes from a whole lump that is known to be real, and all else keeps a linear estimate.
"""

from collections.abc import Collection, Sequence

import numpy as np

from bidsbayes.geometry import Graph
from bidsbayes.spatial.lumps import SmoothedNoise

DERIVATIVES = ("derivative", "dispersion")
# A lump has a say in the shape from this probability of being real.
_REAL = 0.9
# The least cosine with the canonical response, which a response 3 s late still has. Past it, the sign is in doubt.
_LEAST_LIKENESS = 0.4
# How much the shape of all real lumps together counts in that of each, as the square of a score.
_SHARED_SHAPE_WEIGHT = 10.0


def derivative_columns(effects: Sequence[str], columns: Collection[str]) -> list[str]:
    """The columns that are derivatives of effects, and are not effects in their own right."""
    names = (f"{effect}_{kind}" for effect in effects for kind in DERIVATIVES)
    return [name for name in names if name in columns and name not in effects]


def ordered_scores(estimates: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Independent scores ``(B, N)`` of ``(N, B)`` estimates, and the first's error ``(N,)`` if the others are zero.

    A canonical response then moves only the first score, and by its height over that error.
    """
    roots = np.linalg.cholesky(np.linalg.inv(covariances.astype(float)))
    return np.einsum("nji,nj->in", roots, estimates), 1 / roots[:, 0, 0]


def learn_shapes(graph: Graph, scores: np.ndarray, null_maps: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Unit vectors ``(B, N)`` of the response's shape at each place. With no real lump, all are canonical.

    Parameters
    ----------
    scores : ndarray
        ``(C, B, N)`` independent scores of C conditions, which share the shape, on B functions, the canonical first.
    null_maps : ndarray
        ``(S, N)`` scores of no effect.
    errors : ndarray
        ``(N,)`` standard errors.
    """
    _, n_functions, n_places = scores.shape
    noise = SmoothedNoise(graph, null_maps, errors)
    flat = scores.reshape(-1, n_places).astype(np.float32)
    lumps = noise.lumps_of_any(flat)
    is_real = lumps.real > _REAL
    if not is_real.any():
        return np.repeat(np.eye(n_functions)[:, :1], n_places, axis=1)

    local = np.array([np.divide(*noise.local_means(noise.smooth_scores(row)))[0] for row in flat]).reshape(scores.shape)
    # A lump reaches far down its slopes, where there is only noise, so places count by their own strength.
    strength = np.square(local).sum(axis=(0, 1))
    weights = strength / np.maximum(lumps.highest(strength), 1e-30)
    products = np.einsum("cin,cjn->nij", local, local) * weights[:, None, None]
    of_lumps = np.zeros((len(is_real), n_functions, n_functions))
    np.add.at(of_lumps, lumps.labels, products)
    of_lumps[~is_real] = 0
    of_lumps /= np.maximum(np.bincount(lumps.labels, weights), 1e-30)[:, None, None]
    shared = of_lumps.sum(axis=0)
    shapes = np.linalg.eigh(of_lumps + _SHARED_SHAPE_WEIGHT * shared / np.trace(shared))[1][..., -1]
    return _near_canonical(shapes)[lumps.labels].T


def _near_canonical(shapes: np.ndarray) -> np.ndarray:
    """``(L, B)`` unit vectors, with the canonical response's sign, and turned towards it if they are too far."""
    shapes = shapes * np.copysign(1, shapes[:, :1])
    far = shapes[:, 0] < _LEAST_LIKENESS
    shapes[far, 1:] *= np.sqrt((1 - _LEAST_LIKENESS**2) / (1 - shapes[far, :1] ** 2))
    shapes[far, 0] = _LEAST_LIKENESS
    return shapes
