"""How a network at rest turns neural fluctuations into BOLD signal, frequency by frequency."""

import numpy as np

from bidsbayes.dcm.balloon import Scanner, linearised_balloon
from bidsbayes.dcm.families.bold.parameters import DRIVE_UNIT_HZ, Matrices, coupling_rates
from bidsbayes.dcm.families.spectral.matrices import inverse

Array = np.ndarray


def haemodynamics(matrices: Matrices, scanner: Scanner, rates: Array) -> Array:
    """Each region's transfer function ``(B, S, n)`` at complex rates ``(B, S)``."""
    system = linearised_balloon(matrices.decay, matrices.transit, 1e-8)[:, None]
    at = rates[..., None]
    flow = 1 / (at**2 - system[..., 0, 1] * at - system[..., 0, 2])
    volume = system[..., 2, 2] * flow / (at - system[..., 2, 3])
    deoxyhaemoglobin = (system[..., 3, 2] * flow + system[..., 3, 3] * volume) / (at - system[..., 3, 4])
    first, second, third = scanner.weights(matrices.epsilon)[..., None, None]
    return (second - third) * volume - (first + second) * deoxyhaemoglobin


def neural_transfer(rates: Array, frequencies: Array) -> Array:
    """``(B, F, n, n)`` from a drive of each region to each one's activity, for ``(B, n, n)`` couplings in Hz."""
    return inverse(2j * np.pi * frequencies[:, None, None] * np.eye(rates.shape[1]) - rates[:, None])


def transfer(matrices: Matrices, scanner: Scanner, frequencies: Array, slowest: float | None = None) -> Array:
    """``(B, F, n, n)`` from a drive of each region to each one's percent signal change. NaN if the first is unstable.

    With ``slowest``, in Hz, modes that decay more slowly than that are made to decay at it instead.
    """
    rates = coupling_rates(matrices.fixed)
    at = 2j * np.pi * frequencies
    found = haemodynamics(matrices, scanner, at[None])[..., None] * neural_transfer(rates, frequencies)
    fastest_growth = np.linalg.eigvals(rates[0]).real.max()
    if slowest is None:
        return DRIVE_UNIT_HZ * found * (1 if fastest_growth < 0 else np.nan)
    if fastest_growth > -2 * slowest:
        modes, vectors = np.linalg.eig(rates)
        capped = np.minimum(modes.real, -slowest) + 1j * modes.imag
        change = 1 / (at[:, None] - capped[:, None]) - 1 / (at[:, None] - modes[:, None])
        seen = haemodynamics(matrices, scanner, modes).mT * vectors
        found += seen[:, None] * change[:, :, None] @ np.linalg.inv(vectors)[:, None]
    return DRIVE_UNIT_HZ * found
