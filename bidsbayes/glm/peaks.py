"""Tables of local peaks, for printing."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bidsbayes.geometry import Domain
from bidsbayes.geometry.labels import Labels, anatomical_labels
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.inputs.errors import UsageError
from bidsbayes.inputs.images import ImageLike

PEAK_DISTANCE_MM = 8.0
_NIFTI_MNI_CODE = 4
# A place and those that touch it, by a face, an edge or a corner.
_NEIGHBOURHOOD = 27


def peak_table(
    domain: Domain, kind: str, ranked: np.ndarray, columns: Mapping[str, np.ndarray], distance: float
) -> pd.DataFrame:
    """The local peaks of some places' clusters: the largest cluster first, and in each the best peak first.

    Parameters
    ----------
    kind : str
        What the column ``class`` says.
    ranked : ndarray
        The indices of the places, from best to worst.
    columns : dict
        ``(N,)`` values to give at each peak.
    distance : float
        A cluster's peaks are at least this many mm apart.
    """
    if not distance >= 0:
        raise UsageError(f"Peaks need a distance of zero or more mm, not {distance}.")
    selected = np.zeros(domain.size, bool)
    selected[ranked] = True
    clusters = domain.clusters(selected)
    peaks = ranked[_local_peaks(domain.positions[ranked], clusters[ranked], distance)]
    numbers = np.argsort(np.argsort(-np.bincount(clusters)[1:], kind="stable")) + 1
    own = clusters[peaks] - 1
    table = {
        "class": np.full(len(peaks), kind),
        "cluster": numbers[own],
        **{name: sizes[own] for name, sizes in domain.cluster_sizes(clusters).items()},
        **dict(zip("xyz", domain.positions[peaks].T, strict=True)),
        **{name: values[peaks] for name, values in columns.items()},
    }
    return pd.DataFrame(table).sort_values("cluster", kind="stable", ignore_index=True)


def _local_peaks(points: np.ndarray, clusters: np.ndarray, distance: float) -> np.ndarray:
    """Of points from best to worst, those that beat their neighbours, and are not near a better peak."""
    if len(points) < 2:
        return np.arange(len(points))
    tree = KDTree(points)
    gaps, near = tree.query(points, k=min(_NEIGHBOURHOOD, len(points)))
    is_rival = (gaps < 1.8 * gaps[:, 1:2]) & (clusters[near] == clusters[:, None])
    summits = np.flatnonzero(~np.any(is_rival & (near < np.arange(len(points))[:, None]), axis=1))
    is_free = np.ones(len(points), bool)
    peaks = []
    for summit in summits:
        if is_free[summit]:
            peaks.append(summit)
            close = np.array(tree.query_ball_point(points[summit], max(distance - 1e-6, 0)))
            is_free[close[clusters[close] == clusters[summit]]] = False
    return np.array(peaks)


def count_places(table: pd.DataFrame) -> pd.Series:
    """The size of each row's cluster: its voxels and any vertices."""
    return table["voxels"] + table.get("vertices", 0)


def labels_for(domain: Domain, space: str | None, labels: Labels | ImageLike | None) -> Labels | None:
    """As ``anatomical_labels``, but with no space's name, the images' header may say that they are in MNI space."""
    if space is None and getattr(domain, "space_code", None) == _NIFTI_MNI_CODE:
        space = "MNI"
    found = anatomical_labels(space, labels)
    return found.on(domain) if found and isinstance(found.image, DenseImage) else found


def with_names(peaks: pd.DataFrame, labels: Labels | None) -> pd.DataFrame:
    """The table with ``region`` and ``region_distance_mm`` after the position. They are missing without labels."""
    names, distances = labels.at(peaks[["x", "y", "z"]].to_numpy(float)) if labels else (None, np.nan)
    table = peaks.drop(columns=["region", "region_distance_mm"], errors="ignore")
    after = list(table.columns).index("z") + 1
    table.insert(after, "region", pd.Series(names, table.index, dtype=object))
    table.insert(after + 1, "region_distance_mm", distances)
    return table
