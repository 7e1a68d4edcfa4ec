"""The part of a subject's report that is about the shape of the response."""

from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.derivatives.records import FitRecord
from bidsbayes.io.files import load_table
from bidsbayes.plotting.responses import plot_response_check, plot_response_curves
from bidsbayes.reports.canvas import to_picture

_MOST_PANELS = 4
# A delay is worth a warning if it is surely more than this many seconds, which cost a brief event a sixth of its score.
_WORRYING_DELAY = 1.0


def response_section(fit: FitFolder, record: FitRecord) -> dict[str, Any] | None:
    """What the ``response`` macro shows: a finite impulse response's curves, or else the check of the model's."""
    listed = record.Files or {}
    if fit.file("curves").name in listed:
        curves = load_table(fit.file("curves"), text=["condition"])
        return {"is_fir": True, "picture": to_picture(plot_response_curves(curves)) if len(curves) else None}
    paths = [fit.run_file("response", run.Entities) for run in record.Runs]
    tables = [load_table(path, text=["condition"]) for path in paths if path.name in listed]
    if not tables:
        return None
    if not any(map(len, tables)):
        return {"is_fir": False, "picture": None}
    table = pd.concat([one.assign(run=number) for number, one in enumerate(tables) if len(one)], ignore_index=True)
    delays = [_pooled_delay(str(name), own) for name, own in table.groupby("condition", sort=False)]
    shown = [row["condition"] for row in sorted(delays, key=lambda row: row["sd"])[:_MOST_PANELS]]
    doubtful = [row for row in delays if abs(row["delay"]) - 2 * row["sd"] > _WORRYING_DELAY]
    return {
        "is_fir": False,
        "picture": to_picture(plot_response_check(_pooled_courses(table[table["condition"].isin(shown)], record))),
        "delays": delays,
        "doubtful": doubtful,
        "has_basis": record.SizesWholeResponse,
    }


def _pooled_delay(condition: str, table: pd.DataFrame) -> dict[str, Any]:
    runs = table.drop_duplicates("run")
    weights = runs["delay_sd"] ** -2
    return {
        "condition": condition,
        "runs": len(runs),
        "voxels": int(runs["voxels"].median()),
        "delay": float(np.average(runs["delay"], weights=weights)),
        "sd": float(weights.sum() ** -0.5),
    }


def _pooled_courses(table: pd.DataFrame, record: FitRecord) -> pd.DataFrame:
    width = max(1.0, *(run.RepetitionTime for run in record.Runs))
    bins = table.assign(bin=np.floor(table["time"] / width + 1e-4), sd=table["sd"] ** 2).groupby(["condition", "bin"])
    means = bins[["time", "observed", "modelled", "sd"]].mean()
    return means.assign(sd=np.sqrt(means["sd"] / bins.size())).reset_index()
