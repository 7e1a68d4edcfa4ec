"""The part of a ``dcm.npz`` file that lets a fit be made again. docs/outputs.md describes it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.dcm import Network
from bidsbayes.dcm.balloon import Scanner
from bidsbayes.dcm.inputs import is_events
from bidsbayes.dcm.runs import Recording, Run

_LIST = "recordings"


def recording_arrays(recordings: Sequence[Recording | None]) -> dict[str, np.ndarray]:
    """The arrays of each fit's recording. What several fits share is stored once."""
    arrays: dict[str, np.ndarray] = {}

    def stored(values: np.ndarray) -> str:
        name = f"data_{sha256(repr(values.shape).encode() + values.tobytes()).hexdigest()[:16]}"
        arrays[name] = values
        return name

    def described(run: Run) -> dict[str, Any]:
        return {
            "series": stored(run.series),
            "confounds": stored(run.confounds),
            "events": [[name, stored(column)] for name, column in _columns(run.events).items()],
            "tr": run.tr,
            "delays": run.delays.tolist(),
            "scanner": asdict(run.scanner),
        }

    # Models that are reduced from one fit share its recording, and there may be a thousand of them.
    distinct = {
        recording: {"model": vars(recording.model), "runs": [*map(described, recording.runs)]}
        for recording in dict.fromkeys(filter(None, recordings))
    }
    if not distinct:
        return {}
    listing = [distinct[recording] if recording else None for recording in recordings]
    return arrays | {_LIST: np.array(json.dumps(listing, default=_plain))}


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value.tolist()


def _columns(events: pd.DataFrame) -> dict[str, np.ndarray]:
    """Only what a model can read, so that responses and other columns of the events stay where they were."""
    names = events.filter(["onset", "duration", "modulation"]).columns if is_events(events) else events.columns
    columns = {str(name): pd.to_numeric(events[name], errors="coerce").to_numpy(float) for name in names}
    if is_events(events):
        columns["trial_type"] = np.array([*map(str, events["trial_type"])], str)
    return columns


def read_recordings(stored: Mapping[str, np.ndarray]) -> dict[int, Recording]:
    """The recordings in an open file, by the places of the fits that have one."""
    if _LIST not in stored:
        return {}

    def run_of(entry: Mapping[str, Any]) -> Run:
        return Run(
            stored[entry["series"]],
            stored[entry["confounds"]],
            pd.DataFrame({name: stored[column] for name, column in entry["events"]}),
            entry["tr"],
            np.array(entry["delays"], float),
            Scanner(**entry["scanner"]),
        )

    runs: dict[str, tuple[Run, ...]] = {}
    recordings = {}
    for index, entry in enumerate(json.loads(str(stored[_LIST]))):
        if entry:
            if (key := json.dumps(entry["runs"])) not in runs:
                runs[key] = tuple(map(run_of, entry["runs"]))
            recordings[index] = Recording(Network(**_with_tuples(entry["model"])), runs[key])
    return recordings


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
