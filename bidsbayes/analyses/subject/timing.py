"""When a run's scans were acquired, according to its sidecars."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from nibabel import Nifti1Image

from bidsbayes.glm.series import count_scans
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.inputs.errors import InputError

_SHORTEST_REPETITION = 0.02
_LONGEST_REPETITION = 30.0


@dataclass(frozen=True)
class Timing:
    """Scan k is taken to be acquired at ``start_time + k * repetition_time`` seconds.

    ``header_time`` is the repetition time in the image's header, if that is another and could be right.
    """

    repetition_time: float
    start_time: float
    notes: tuple[str, ...] = ()
    header_time: float | None = None


def repetition_time_of(metadata: Mapping[str, Any], image: Nifti1Image, choice: float | str | None = None) -> float:
    """In seconds: the sidecar's, unless ``choice`` is ``"header"`` or a number."""
    if isinstance(choice, float | int):
        return float(choice)
    if choice == "header":
        if (in_header := _header_time(image)) is None:
            raise InputError("its header has no repetition time. Give the seconds with --repetition-time.")
        return in_header
    if "VolumeTiming" in metadata and "RepetitionTime" not in metadata:
        raise InputError("no sidecar gives a RepetitionTime. VolumeTiming is not supported.")
    remedy = "Give the seconds with --repetition-time."
    if in_header := _header_time(image):
        remedy = (
            f"If the header's {in_header:g} s is right, use --repetition-time header, or else give the seconds there."
        )
    if "RepetitionTime" not in metadata:
        raise InputError.with_remedy("no sidecar gives a RepetitionTime.", remedy)
    given = metadata["RepetitionTime"]
    if isinstance(given, bool) or not isinstance(given, int | float):
        raise InputError.with_remedy(f"its sidecar's RepetitionTime is {given!r}, which is not a plain number.", remedy)
    if not 0 < given <= _LONGEST_REPETITION:
        raise InputError.with_remedy(
            f"its sidecar's RepetitionTime is {given:g}, but must be seconds, not milliseconds.", remedy
        )
    return float(given)


def _header_time(image: Nifti1Image) -> float | None:
    """In seconds. Headers often hold milliseconds, whatever unit they name."""
    if isinstance(image, DenseImage):
        step = getattr(image.rows, "step", 0)
        return float(f"{step:.6g}") if _SHORTEST_REPETITION <= step <= _LONGEST_REPETITION else None
    value = float(f"{image.header.get_zooms()[3]:.6g}")
    if image.header.get_xyzt_units()[1] == "msec" or value > _LONGEST_REPETITION:
        value /= 1000
    return value if _SHORTEST_REPETITION <= value <= _LONGEST_REPETITION else None


def other_header_time(image: Nifti1Image, repetition_time: float) -> float | None:
    """The repetition time in the header, if it could be right and is not the one given."""
    header_time = _header_time(image)
    return header_time if header_time and abs(header_time - repetition_time) > 1e-3 else None


def run_timing(metadata: Mapping[str, Any], image: Nifti1Image, choice: float | str | None = None) -> Timing:
    """``StartTime`` if the sidecar gives it, and otherwise the middle of a scan's acquisition.

    ``choice`` is the setting ``repetition_time``.
    """
    count_scans(image)
    repetition_time = repetition_time_of(metadata, image, choice)
    notes = []
    if repetition_time != metadata.get("RepetitionTime"):
        notes.append(f"A repetition time of {repetition_time:g} s is used, as asked, and not the sidecar's.")
    if header_time := other_header_time(image, repetition_time):
        notes.append(f"The header's repetition time is {header_time:g} s; {repetition_time:g} s is used.")

    if "StartTime" in metadata:
        start_time = sidecar_number(metadata["StartTime"], "StartTime")
        if abs(start_time) > 10 * repetition_time:
            raise InputError(f"its sidecar's StartTime is {start_time:g}. Give it in seconds, not milliseconds.")
        return Timing(repetition_time, start_time, tuple(notes), header_time)
    slices = metadata.get("SliceTiming")
    times = [sidecar_number(time, "SliceTiming") for time in slices] if isinstance(slices, list) else []
    if times and max(times) < repetition_time:
        start_time = (min(times) + max(times)) / 2
    else:
        start_time = (repetition_time - sidecar_number(metadata.get("DelayTime", 0), "DelayTime")) / 2
    notes.append(
        f"No sidecar gives a StartTime, so scans are timed at the middle of their acquisition, {start_time:g} s."
    )
    return Timing(repetition_time, start_time, tuple(notes), header_time)


def slice_times(metadata: Mapping[str, Any], image: Nifti1Image) -> tuple[int, list[float]] | None:
    """The axis of a raw run's slices, and the time of each along it; ``None`` if its sidecar gives none."""
    if not metadata.get("SliceTiming"):
        return None
    in_header = image.header.get_dim_info()[2]
    direction = metadata.get("SliceEncodingDirection", "ijk"[2 if in_header is None else in_header])
    if direction not in ("i", "j", "k", "i-", "j-", "k-") or not isinstance(metadata["SliceTiming"], list):
        raise InputError("its sidecar needs SliceTiming as a list, and SliceEncodingDirection as i, j or k, or none.")
    axis = "ijk".index(direction[0])
    times = [sidecar_number(time, "SliceTiming") for time in metadata["SliceTiming"]]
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
