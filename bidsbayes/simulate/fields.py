"""Simulated effect maps and noise."""

import numpy as np
from scipy import ndimage, signal
from scipy.fft import idctn

from bidsbayes.geometry import Domain, MaskedGrid

_FWHM_PER_SD = np.sqrt(8 * np.log(2))


def smooth_noise(mask: np.ndarray, count: int, fwhm: float, rng: np.random.Generator) -> np.ndarray:
    """``(count, N)`` independent maps of unit variance, smoothed by ``fwhm`` voxels."""
    margin = int(np.ceil(fwhm))
    inside = np.pad(mask, margin)
    maps = np.empty((count, int(mask.sum())), np.float32)
    impulse = np.zeros(inside.shape)
    impulse[0, 0, 0] = 1
    gain = np.linalg.norm(ndimage.gaussian_filter(impulse, fwhm / _FWHM_PER_SD, mode="wrap"))
    for row in maps:
        white = rng.standard_normal(inside.shape, np.float32)
        row[:] = ndimage.gaussian_filter(white, fwhm / _FWHM_PER_SD, mode="wrap")[inside] / gain
    return maps


def fmri_noise(
    mask: np.ndarray, n_scans: int, rng: np.random.Generator, *, fwhm: float = 0.0, autocorrelation: float = 0.3
) -> np.ndarray:
    """``(T, N)`` stationary AR(1) noise of unit variance."""
    innovations = smooth_noise(mask, n_scans, fwhm, rng)
    innovations[1:] *= np.sqrt(1 - autocorrelation**2)
    return signal.lfilter(*np.array([[1, 0], [1, -autocorrelation]], np.float32), innovations, axis=0)


def blob(grid: Domain, centre: np.ndarray | tuple[float, float, float], sd: float) -> np.ndarray:
    """A Gaussian bump of height one and ``sd`` mm, exactly zero beyond three sds."""
    scaled = grid.distances(centre) / sd
    return np.exp(-(scaled**2) / 2) * (scaled < 3)


def sparse_effect(grid: MaskedGrid, count: int, rng: np.random.Generator, *, sharp: bool = False) -> np.ndarray:
    """Gaussian bumps, or spheres if ``sharp``, of random place, size and height (0.6 to 2)."""
    effect = np.zeros(int(grid.mask.sum()))
    for centre in rng.choice(grid.positions, count):
        shape = grid.distances(centre) < rng.uniform(4, 10) if sharp else blob(grid, centre, rng.uniform(3.5, 8))
        effect = np.maximum(effect, rng.uniform(0.6, 1.6 if sharp else 2) * shape)
    return effect


def prior_draw(
    shape: tuple[int, int, int], order: int, ridge: float, strength: float, rng: np.random.Generator
) -> np.ndarray:
    """An exact draw, ``(N,)``, from a field of one strength on a full box of cubic voxels.

    The cosine transform diagonalises a box's Laplacian, so this shares no code with the solver.
    """
    eigenvalues = sum(np.ix_(*(2 - 2 * np.cos(np.pi * np.arange(length) / length) for length in shape)))
    precisions = strength * (eigenvalues + ridge) ** order
    return idctn(rng.standard_normal(shape) / np.sqrt(precisions), norm="ortho").ravel()
