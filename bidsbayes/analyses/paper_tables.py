"""Tables that are fit to print: peaks with their names, regions' effects, and the height of an event's response."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsbayes.derivatives.folders import ContrastsFolder
from bidsbayes.derivatives.records import FittedRun
from bidsbayes.derivatives.store import Stage
from bidsbayes.geometry import MaskedGrid
from bidsbayes.geometry.labels import Labels
from bidsbayes.geometry.selection import ChosenPlaces
from bidsbayes.glm import ContrastMaps
from bidsbayes.glm.peaks import with_names
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.io.files import write_table
from bidsbayes.io.images import write_image

logger = logging.getLogger(__name__)

# Conditions whose events peak at heights farther apart than this have no common scale.
_MOST_PEAK_RATIO = 1.25
_SIZES = ("effect", "lower_95", "upper_95", "value")
_REGION_COLUMNS = (
    *("region", "source", "voxels", "effect", "sd", "lower_95", "upper_95"),
    *("probability_above", "probability_below", "probability_within"),
)


@dataclass(frozen=True)
class TableStyle:
    """The names that a contrast's tables use, and how high one event's response is for an effect of one."""

    labels: Labels | None = None
    event_peak: float | None = None

    @property
    def sidecar(self) -> dict[str, object]:
        """What a contrast's summary says of it."""
        keys = {"Labels": self.labels and self.labels.title, "EventPeak": self.event_peak}
        return {key: value for key, value in keys.items() if value}

    def applied(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table with the name of each position, and each effect also as the peak of a response."""
        if "z" in table and "cluster" in table:
            table = with_names(table, self.labels)
        if self.event_peak is None:
            return table
        return table.assign(**{f"response_{name}": self.event_peak * table[name] for name in _SIZES if name in table})


def event_peak(runs: Sequence[FittedRun], conditions: Iterable[str]) -> float | None:
    """The peak of the response to one event of the median duration, if all of these conditions have about the same."""
    peaks = []
    for name in conditions:
        own = [peak for run in runs if (peak := run.Conditions.get(name, {}).get("EventPeak"))]
        if not own:
            return None
        peaks.append(np.median(own))
    return round(float(np.mean(peaks)), 4) if peaks and max(peaks) <= _MOST_PEAK_RATIO * min(peaks) else None


def region_table(maps: ContrastMaps, chosen: ChosenPlaces, threshold: float) -> pd.DataFrame:
    """One row for each region. One that holds no fitted voxel has no values."""
    rows: list[tuple[object, ...]] = []
    for name, source, places in chosen.regions():
        if len(places):
            found = maps.region_at(places)
            rows.append(
                (name, source, found.voxels, found.mean, found.sd, *found.interval(), *found.classes(threshold))
            )
        elif source == "roi":
            logger.warning(f"the region '{name}' holds no voxel that was analysed. Check its place and its space.")
            rows.append((name, source, 0, *[np.nan] * (len(_REGION_COLUMNS) - 3)))
    return pd.DataFrame(rows, columns=_REGION_COLUMNS)


def stage_labels(stage: Stage, saved: ContrastsFolder, labels: Labels) -> None:
    """Keep a user's labels with a result, whose report and later tables use them."""
    image = labels.image
    if not isinstance(image, DenseImage):
        image = MaskedGrid.from_image(image).placed(np.asarray(image.dataobj).astype(np.int32))
    write_image(stage(saved.file("labels")), image)
    names = pd.DataFrame({"index": list(labels.names), "name": list(labels.names.values())})
    write_table(stage(saved.file("label_names")), names)
