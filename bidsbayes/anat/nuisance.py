"""Confounds of a preprocessed run, under fMRIPrep's names."""

import numpy as np
import pandas as pd

from bidsbayes.anat.template import CSF, WM
from bidsbayes.inputs.confounds import MOTION, framewise_displacement

_COMPONENTS = 6
_PURE = 0.9


def confounds_table(
    motion: np.ndarray, series: np.ndarray, tissues: np.ndarray | None, n_unsteady: int
) -> pd.DataFrame:
    """Motion with its expansions, mean signals, and aCompCor (Behzadi et al. 2007, NeuroImage 37:90).

    Parameters
    ----------
    motion : ndarray
        ``(T, 6)``.
    series : ndarray
        ``(T, N)`` the brain's voxels.
    tissues : ndarray or None
        ``(N, 3)`` their probabilities of GM, WM and CSF, if these are known.
    """
    table = pd.DataFrame(motion, columns=list(MOTION))
    table = table.join(table.diff().add_suffix("_derivative1"))
    table = table.join((table**2).add_suffix("_power2"))
    table["framewise_displacement"] = np.append(np.nan, framewise_displacement(motion))
    table["global_signal"] = series.mean(axis=1, dtype=float)
    if tissues is not None:
        for name, tissue in (("white_matter", WM), ("csf", CSF)):
            if (pure := tissues[:, tissue] > _PURE).any():
                table[name] = series[:, pure].mean(axis=1, dtype=float)
        noise = series[n_unsteady:, tissues[:, [WM, CSF]].max(axis=1) > _PURE].astype(float)
        trends = np.vander(np.linspace(-1, 1, len(noise)), 3)
        noise -= trends @ np.linalg.lstsq(trends, noise)[0]
        noise /= noise.std(axis=0) + 1e-12
        components = np.linalg.eigh(noise @ noise.T)[1][:, ::-1]
        for index in range(min(_COMPONENTS, *noise.shape)):
            table[f"a_comp_cor_{index:02}"] = np.pad(components[:, index], (n_unsteady, 0))
    for scan in range(n_unsteady):
        table[f"non_steady_state_outlier{scan:02}"] = 1 * (table.index == scan)
    return table
