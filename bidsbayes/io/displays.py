"""The arrays that are saved only for a report to show."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.glm.ladder import Ladder
from bidsbayes.io.arrays import open_arrays, save_arrays


@dataclass(frozen=True, eq=False)
class RunExcerpt:
    """A few of a run's series, of T scans.

    Attributes
    ----------
    carpet, groups : ndarray
        ``(V, T)`` standardised series of voxels from all over the brain, and the ``(V,)`` names of their groups.
    displacement, censored : ndarray
        ``(T,)`` in mm, or empty if motion is not known; and the scans that were left out, counted from 0.
    peaks : ndarray
        ``(K,)`` the titles of some peaks.
    adjusted, fitted : ndarray
        ``(T, K)`` their series less the nuisance, and the fitted responses, in percent.
    """

    carpet: np.ndarray
    groups: np.ndarray
    displacement: np.ndarray
    censored: np.ndarray
    peaks: np.ndarray
    adjusted: np.ndarray
    fitted: np.ndarray


def save_display(path: Path, display: Ladder | RunExcerpt) -> None:
    """Write each field under its name."""
    save_arrays(path, asdict(display))


def load_display[Kind: (Ladder, RunExcerpt)](path: Path, kind: type[Kind]) -> Kind:
    """Read what ``save_display`` wrote."""
    with open_arrays(path, "the arrays of a report") as stored:
        arrays: dict[str, Any] = {field.name: stored[field.name] for field in fields(kind)}
    return kind(**arrays)
