"""A place's series beside what the design makes of it."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd


def adjusted_and_fitted(
    series: np.ndarray, design: pd.DataFrame, of_interest: Collection[str], censored: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """``(T, K)`` series less their nuisance, and the response of the columns of interest, both by least squares.

    Each is in percent of its series' mean. The ``censored`` scans take no part, and are NaN in the first.
    """
    kept = np.isfinite(series).all(axis=1)
    kept[list(censored)] = False
    baseline = series[kept].mean(axis=0, dtype=float)
    percent = np.divide(100 * series, baseline, out=np.zeros(series.shape), where=baseline > 0)
    matrix = design.to_numpy(float)
    is_of_interest = design.columns.isin(of_interest)
    # Columns of unlike sizes would otherwise look collinear.
    matrix = matrix / np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    weights = np.linalg.lstsq(matrix[kept], percent[kept])[0]
    adjusted = percent - matrix[:, ~is_of_interest] @ weights[~is_of_interest]
    adjusted[~kept] = np.nan
    return adjusted, matrix[:, is_of_interest] @ weights[is_of_interest]
