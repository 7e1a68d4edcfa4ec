"""The series that a report shows: a carpet of voxels, and those at the top peaks.

Peaks are known only once the maps are, so each run is read again. That takes less than keeping it on disk would.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import binary_erosion, binary_fill_holes

from bidsbayes.analyses.subject.run_plan import RunPlan
from bidsbayes.geometry import Domain, SurfaceGrid
from bidsbayes.geometry.labels import Labels
from bidsbayes.glm.peaks import count_places, with_names
from bidsbayes.glm.series import masked_series
from bidsbayes.glm.time_course import adjusted_and_fitted
from bidsbayes.inputs.confounds import ConfoundsTable
from bidsbayes.inputs.images import open_image
from bidsbayes.io.displays import RunExcerpt
from bidsbayes.io.files import load_table

_CARPET_VOXELS = 400
_PEAKS = 3


def top_peaks(tables: Mapping[str, Path], grid: Domain, labels: Labels | None) -> dict[str, int]:
    """The places of the first contrasts' best peaks, one for each of the largest clusters, by their titles."""
    found: dict[int, str] = {}
    for name, path in tables.items():
        peaks = load_table(path, text=["class", "region"]).drop_duplicates("cluster")
        peaks = peaks.loc[count_places(peaks).nlargest(_PEAKS).index]
        for peak in with_names(peaks, labels).to_dict("records"):
            point = [peak[axis] for axis in "xyz"]
            region = f"{peak['region']} " if isinstance(peak.get("region"), str) else ""
            title = f"{region}({', '.join(f'{mm:z.0f}' for mm in point)}): {peak['class']} in {name}"
            found.setdefault(int(grid.distances(point).argmin()), title)
        if len(found) >= _PEAKS:
            break
    return {title: place for place, title in list(found.items())[:_PEAKS]}


def carpet_places(grid: Domain, tissues: np.ndarray | None) -> pd.Series:
    """Evenly spread places, by the names of their groups: ``(3, N)`` tissues, or else how deep they are."""
    if isinstance(grid, SurfaceGrid):
        names = np.array(["Left", "Right", "Deep"])
        groups = np.where(grid.is_vertex, 0, 2)
        if "R" in grid.meshes:
            groups[np.isin(np.arange(grid.size), grid.places_of("R"))] = 1
    elif tissues is None:
        inside = np.asarray(grid.mask_image().dataobj) > 0
        # The edge of a slab is not that of the brain.
        deep = binary_erosion(binary_fill_holes(inside), iterations=3, border_value=1)
        names = np.array(["Outer", "Deep"])
        groups = deep[inside].astype(int)
    else:
        names = np.array(["GM", "WM", "CSF"])
        groups = tissues.argmax(axis=0)
    chosen = np.linspace(0, grid.size - 1, min(_CARPET_VOXELS, grid.size)).astype(int)
    places = np.argsort(groups, kind="stable")[chosen]
    return pd.Series(places, names[groups[places]])


def read_excerpt(
    run: RunPlan,
    design: pd.DataFrame,
    bad_scans: Sequence[int],
    grid: Domain,
    carpet: pd.Series,
    peaks: Mapping[str, int],
) -> RunExcerpt:
    """The carpet keeps its censored scans, so that a reader sees what was wrong with them."""
    places, columns = np.unique([*carpet, *peaks.values()], return_inverse=True)
    with open_image(run.files.bold, dense=True) as image:
        series = masked_series(image, grid.restricted(np.isin(np.arange(grid.size), places)).mask)
    series = np.nan_to_num(series[:, columns].astype(float), posinf=0, neginf=0)
    censored = sorted({*run.censored, *bad_scans})
    of_interest = [name for name in design if name not in run.nuisance and design[name].drop(index=censored).any()]
    adjusted, fitted = adjusted_and_fitted(series[:, len(carpet) :], design, of_interest, censored)
    confounds = run.files.confounds if run.displacement is not None else None
    moved = ConfoundsTable.read(confounds, len(series)).displacement if confounds else None
    return RunExcerpt(
        _standardised(series[:, : len(carpet)], censored).T.astype(np.float16),
        np.array(list(carpet.index)),
        np.empty(0) if moved is None else moved,
        np.array(censored, int),
        np.array(list(peaks), str),
        adjusted,
        fitted,
    )


def _standardised(series: np.ndarray, censored: Sequence[int]) -> np.ndarray:
    """``(T, V)`` series less their quadratic trends, in standard deviations of the scans that were kept."""
    kept = ~np.isin(np.arange(len(series)), censored)
    trends = np.vander(np.linspace(-1, 1, len(series)), 3)
    residuals = series - trends @ np.linalg.lstsq(trends[kept], series[kept])[0]
    return np.clip(residuals / np.maximum(residuals[kept].std(axis=0), 1e-12), -10, 10)
