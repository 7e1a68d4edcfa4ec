"""Sham regressors, whose estimates show what the noise alone does to a map."""

import numpy as np
from scipy.linalg import matmul_toeplitz

from bidsbayes.inference.autoregression import LAGS, lagged_products

MOST_NULL_MAPS = 64


def sham_regressors(
    basis: np.ndarray, estimator: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Random time courses that are orthogonal to the design, and whose estimates are uncorrelated.

    Slow noise is smoother in space than fast noise, so they are given the spectrum of the real estimator.

    Parameters
    ----------
    basis : ndarray
        ``(T, P)`` orthonormal columns that span the design.
    estimator : ndarray
        ``(T, K)`` the weights that give each effect's estimate from a typical voxel's series.
    noise : ndarray
        ``(T,)`` that voxel's autocorrelation.

    Returns
    -------
    ndarray
        ``(T, S)``, where S is at most 64, and at most half of the residual degrees of freedom
    """
    n_scans, n_columns = basis.shape
    count = min(MOST_NULL_MAPS, (n_scans - n_columns) // 2)
    n_lags = min(LAGS, n_scans)
    correlation = lagged_products(estimator / np.linalg.norm(estimator, axis=0), n_lags).mean(axis=1)
    taper = np.cos(np.pi / 2 * np.arange(n_lags) / n_lags) ** 2
    spectrum = np.maximum(2 * np.fft.rfft(correlation * taper, 2 * n_scans).real - 1, 1e-4)
    white = np.fft.rfft(rng.standard_normal((2 * n_scans, count)), axis=0)
    shams = np.fft.irfft(white * np.sqrt(spectrum)[:, None], axis=0)[:n_scans]
    shams = np.linalg.qr(shams - basis @ (basis.T @ shams))[0]
    # Null maps that were correlated through time would pass for a pattern that the brain shares.
    return np.linalg.solve(np.linalg.cholesky(shams.T @ matmul_toeplitz(noise, shams)), shams.T).T
