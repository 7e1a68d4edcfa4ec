"""AR(p) noise: its estimation from residuals, and its exact inverse covariance.

A process is held as its partial autocorrelations, ``(p, N)``: any values inside (-1, 1) are stationary,
so maps of them can be smoothed freely. Voxels are always the last axis.
"""

from itertools import combinations_with_replacement

import numpy as np

from bidsbayes.compute.jit import kernel

# Autocorrelations beyond this lag are taken as zero when correcting the bias and scaling null maps.
LAGS = 32
LARGEST_CORRELATION = 0.97


def _extend_order(coefficients: np.ndarray, partial: np.ndarray) -> np.ndarray:
    """One step of the Durbin-Levinson recursion."""
    return np.vstack([coefficients - partial * coefficients[::-1], partial])


def partial_autocorrelations(correlations: np.ndarray) -> np.ndarray:
    """Partial autocorrelations ``(p, N)``, clipped to be stationary, from those at lags 1 to p."""
    partials = np.empty_like(correlations)
    coefficients = correlations[:0]
    variance = 1.0
    for lag in range(len(correlations)):
        unexplained = correlations[lag] - (coefficients * correlations[:lag][::-1]).sum(axis=0)
        partials[lag] = np.clip(unexplained / variance, -LARGEST_CORRELATION, LARGEST_CORRELATION)
        coefficients = _extend_order(coefficients, partials[lag])
        variance = variance * (1 - partials[lag] ** 2)
    return partials


def ar_coefficients(partials: np.ndarray) -> np.ndarray:
    """The coefficients ``a`` of ``e[t] = sum_k a[k] e[t - 1 - k] + innovation``, as ``(p, N)``."""
    coefficients = partials[:0]
    for partial in partials:
        coefficients = _extend_order(coefficients, partial)
    return coefficients


def whitening_filters(partials: np.ndarray) -> np.ndarray:
    """The filters ``(1, -a)`` that turn the process into its innovations, as ``(p + 1, N)``."""
    return np.vstack([np.ones((1, partials.shape[1]), partials.dtype), -ar_coefficients(partials)])


@kernel
def autocorrelations(partials: np.ndarray, n_lags: int) -> np.ndarray:
    """The process's autocorrelation at lags 0 to ``n_lags - 1``, as ``(n_lags, N)``."""
    order, size = partials.shape
    result = np.zeros((n_lags, size), partials.dtype)
    coefficients = partials.copy()
    result[0] = 1
    for lag in range(1, n_lags):
        if lag <= order:
            before = coefficients.copy()
            for k in range(lag - 1):
                for n in range(size):
                    coefficients[k, n] -= partials[lag - 1, n] * before[lag - 2 - k, n]
        for k in range(min(lag, order)):
            target = result[lag]
            weights = coefficients[k]
            source = result[lag - 1 - k]
            for n in range(size):
                target[n] += weights[n] * source[n]
    return result


def lagged_products(series: np.ndarray, n_lags: int) -> np.ndarray:
    """``sum_t series[t] series[t + lag]`` for each column of ``(T, N)``, as ``(n_lags, N)``."""
    return np.array([np.einsum("tn,tn->n", series[: len(series) - k], series[k:]) for k in range(n_lags)])


def residual_bias(basis: np.ndarray, order: int) -> np.ndarray:
    """The matrix from the noise's autocovariance to the expected lagged products of its residuals.

    Fitting a design removes noise too, mostly slow noise (Worsley et al. 2002, NeuroImage 15:1, appendix).

    Parameters
    ----------
    basis : ndarray
        ``(T, P)`` orthonormal columns that span the design.

    Returns
    -------
    (order + 1, min(LAGS, T))
    """
    n_scans = len(basis)
    rows = []
    for lag in range(order + 1):
        # Diagonal sums of R S R, for R = I - BB' and the symmetric shift S, without T-by-T matrices.
        shifted = np.zeros_like(basis)
        shifted[lag:] += basis[: n_scans - lag] / 2
        shifted[: n_scans - lag] += basis[lag:] / 2
        left = shifted - basis @ (basis.T @ shifted) / 2
        row = np.zeros(min(LAGS, n_scans))
        for k in range(len(row)):
            both_ways = np.vdot(left[: n_scans - k], basis[k:]) + np.vdot(basis[: n_scans - k], left[k:])
            row[k] = -both_ways * (2 if k else 1)
        row[lag] += n_scans - lag
        rows.append(row)
    return np.array(rows)


def estimate_partials(products: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Yule-Walker estimates ``(p, N)`` from residuals' lagged products ``(p + 1, N)``, without their bias.

    Worsley's correction assumes no correlation past lag p. Here later passes take that tail from the
    previous pass's process, which matters for the slow noise of short repetition times.
    """
    head = len(products)
    unbias = np.linalg.inv(bias[:, :head])
    truncated = (unbias @ products).astype(np.float32)
    leak = (unbias @ bias[:, head:]).astype(np.float32)
    partials = partial_autocorrelations(truncated[1:] / truncated[0])
    for _ in range(2):
        tail = leak @ autocorrelations(partials, bias.shape[1])[head:]
        variance = truncated[0] / np.maximum(1 + tail[0], 0.1)
        partials = partial_autocorrelations(truncated[1:] / variance - tail[1:])
    return partials


def precision_terms(basis: np.ndarray, order: int) -> np.ndarray:
    """Matrices ``G_ij`` such that ``B' V^-1 B = sum_{i <= j} c_i c_j G_ij`` for the filter ``c = (1, -a)``.

    ``V`` is the covariance of the stationary process with unit innovations, so no scan is dropped
    (Box and Jenkins 1976, appendix A7.5). Returns ``(pairs, P, P)``, in the order of ``np.triu_indices``.
    """
    return _cross_terms(basis, basis, order)


def _cross_terms(left: np.ndarray, right: np.ndarray, order: int) -> np.ndarray:
    """``precision_terms`` between ``(..., T, K)`` and ``(..., T, P)`` columns, as ``(..., pairs, K, P)``."""
    n_scans = left.shape[-2]
    left = left.mT
    terms = []
    for i, j in combinations_with_replacement(range(order + 1), 2):
        early = slice(i, n_scans - j)
        late = slice(j, n_scans - i)
        product = left[..., early] @ right[..., late, :]
        terms.append(product if i == j else product + left[..., late] @ right[..., early, :])
    return np.stack(terms, axis=-3)


def bordered_terms(columns: np.ndarray, basis: np.ndarray, basis_terms: np.ndarray, order: int) -> np.ndarray:
    """``precision_terms`` of each of n channels' ``(n, T, K)`` columns, followed by a basis whose own are given."""
    size = columns.shape[-1]
    joined = np.concatenate([columns, np.broadcast_to(basis, (len(columns), *basis.shape))], axis=-1)
    terms = np.empty((len(columns), len(basis_terms), joined.shape[-1], joined.shape[-1]))
    terms[..., :size, :] = border = _cross_terms(joined[..., :size], joined, order)
    terms[..., size:, :size] = border[..., size:].mT
    terms[..., size:, size:] = basis_terms
    return terms


@kernel
def apply_precision(filters: np.ndarray, series: np.ndarray) -> np.ndarray:
    """``V^-1 series`` for each voxel's own filter: ``(p + 1, N)`` and ``(T, N)`` give ``(T, N)``."""
    n_scans, n_voxels = series.shape
    result = np.zeros_like(series)
    for t in range(n_scans):
        target = result[t]
        for i in range(len(filters)):
            for j in range(len(filters)):
                if i <= t < n_scans - j:
                    first = filters[i]
                    second = filters[j]
                    source = series[t - i + j]
                    for n in range(n_voxels):
                        target[n] += first[n] * second[n] * source[n]
    return result
