"""When a run's scans were acquired, according to its sidecars."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from nibabel import Nifti1Image

from bidsbayes.glm.series import check_bold_shape
from bidsbayes.inputs.errors import InputError

_LONGEST_REPETITION = 30.0


@dataclass(frozen=True)
class Timing:
    """Scan k is taken to be acquired at ``start_time + k * repetition_time`` seconds."""

    repetition_time: float
    start_time: float
    notes: tuple[str, ...] = ()


def run_timing(metadata: Mapping[str, Any], image: Nifti1Image) -> Timing:
    """``StartTime`` if the sidecar gives it, and otherwise the middle of a scan's acquisition."""
    check_bold_shape(image.shape)
    if "RepetitionTime" not in metadata:
        cause = "VolumeTiming is not supported" if "VolumeTiming" in metadata else "Add it to the JSON file, in seconds"
        raise InputError(f"no sidecar gives a RepetitionTime. {cause}.")
    repetition_time = sidecar_number(metadata["RepetitionTime"], "RepetitionTime")
    if not 0 < repetition_time <= _LONGEST_REPETITION:
        raise InputError(f"its sidecar's RepetitionTime is {repetition_time:g}. Give it in seconds, not milliseconds.")
    notes = []
    in_header = float(image.header.get_zooms()[3]) / (1000 if image.header.get_xyzt_units()[1] == "msec" else 1)
    if abs(in_header - repetition_time) > 1e-3:
        notes.append(f"The header's repetition time is {in_header:g} s; the sidecar's {repetition_time:g} s is used.")

    if "StartTime" in metadata:
        start_time = sidecar_number(metadata["StartTime"], "StartTime")
        if abs(start_time) > 10 * repetition_time:
            raise InputError(f"its sidecar's StartTime is {start_time:g}. Give it in seconds, not milliseconds.")
        return Timing(repetition_time, start_time, tuple(notes))
    slices = metadata.get("SliceTiming")
    times = [sidecar_number(time, "SliceTiming") for time in slices] if isinstance(slices, list) else []
    if times and max(times) < repetition_time:
        start_time = (min(times) + max(times)) / 2
    else:
        start_time = (repetition_time - sidecar_number(metadata.get("DelayTime", 0), "DelayTime")) / 2
    notes.append(
        f"No sidecar gives a StartTime, so scans are timed at the middle of their acquisition, {start_time:g} s."
    )
    return Timing(repetition_time, start_time, tuple(notes))


def slice_times(metadata: Mapping[str, Any], image: Nifti1Image) -> tuple[int, list[float]] | None:
    """The axis of a raw run's slices, and the time of each along it; ``None`` if its sidecar gives none."""
    if not metadata.get("SliceTiming"):
        return None
    in_header = image.header.get_dim_info()[2]
    direction = metadata.get("SliceEncodingDirection", "ijk"[2 if in_header is None else in_header])
    if direction not in ("i", "j", "k", "i-", "j-", "k-") or not isinstance(metadata["SliceTiming"], list):
        raise InputError("its sidecar needs SliceTiming as a list, and SliceEncodingDirection as i, j or k, or none.")
    axis, times = "ijk".index(direction[0]), [sidecar_number(time, "SliceTiming") for time in metadata["SliceTiming"]]
    if len(times) != image.shape[axis] or not 0 <= min(times) <= max(times) <= metadata["RepetitionTime"]:
        raise InputError(
            f"its sidecar's SliceTiming has {len(times)} times up to {max(times):g}, but the image has "
            f"{image.shape[axis]} slices. Give one for each, in seconds within the repetition time."
        )
    return axis, times[::-1] if direction.endswith("-") else times


def sidecar_number(value: object, key: str, source: Path | None = None) -> float:
    """A sidecar's value, which must be a plain number."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not isfinite(value):
        fault = f"its sidecar's {key} is {value!r}. Write it as a number, without quotes or units."
        raise InputError(f"{source}: {fault}" if source else fault)
    return float(value)
