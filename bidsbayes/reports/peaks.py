"""The part of a report that lists a contrast's peaks."""

from typing import Any

from bidsbayes.derivatives.folders import ContrastsFolder
from bidsbayes.io.files import load_table

_CLUSTERS_SHOWN = 10
_NAMED_PEAKS_SHOWN = 12
_UNNAMED_PEAKS_SHOWN = 5


def peak_section(saved: ContrastsFolder[Any], label: str, key: str = "peak_table") -> dict[str, Any] | None:
    """What the ``peak_table`` macro shows: for the largest clusters of each sign, the best peak in each region."""
    path = saved.contrast_file(label, key)
    if not saved.has(path) or (peaks := load_table(path, text=["class", "region"])).empty:
        return None
    is_named = peaks["region"].notna()
    shown = peaks[~(is_named & peaks.duplicated(["cluster", "region"]))]
    shown = shown[shown.groupby("class")["cluster"].rank(method="dense") <= _CLUSTERS_SHOWN]
    shown = shown.groupby("cluster").head(_NAMED_PEAKS_SHOWN if is_named.any() else _UNNAMED_PEAKS_SHOWN)
    return {
        "rows": shown.assign(is_first=~shown.duplicated("cluster")).to_dict("records"),
        "columns": set(peaks.columns) - (set() if is_named.any() else {"region"}),
        "total": len(peaks),
        "file": path.name,
    }
