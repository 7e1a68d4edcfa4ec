"""The files that belong to a BOLD image."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bidsbayes.inputs.dense import is_dense_file
from bidsbayes.inputs.errors import Faults, InputError, listing
from bidsbayes.inputs.text import read_text
from bidsbayes.io.dataset import IMAGE_EXTENSIONS, Dataset, Query, passing, way_to_choose
from bidsbayes.io.names import (
    GRID_ENTITIES,
    OWN_SPACES,
    acquisition_of,
    describes,
    entities_of,
    is_on_surface,
    stem_of,
    template_of,
)
from bidsbayes.io.runs import RunFiles

_EVENTS = ("events.tsv",)
_CONFOUNDS = ("timeseries.tsv", "regressors.tsv", "confounds.tsv")
_MASKS = tuple(f"mask{extension}" for extension in IMAGE_EXTENSIONS)


def is_stub(events: Path) -> bool:
    """Whether an events file has no row with a number. Converters write such a file for every run, rest included."""
    with suppress(InputError, OSError):
        rows = read_text(events).strip().partition("\n")[2]
        return not any(character.isdigit() for character in rows)
    return False


def is_aroma(bold: Path) -> bool:
    """Whether it is fMRIPrep's ICA-AROMA series, which has no mask or sidecar of its own."""
    return "AROMA" in entities_of(bold).get("desc", "")


def gather_runs(images: Sequence[Path], prepared: Dataset, raw: Dataset, t1w_query: Query) -> list[RunFiles]:
    """One run for each acquisition: echoes or copies of one run must never be pooled as runs."""
    versions: dict[str, list[Path]] = {}
    for path in images:
        versions.setdefault(stem_of(acquisition_of(entities_of(path))), []).append(path)
    runs = []
    for paths in versions.values():
        combined = [path for path in paths if "echo" not in entities_of(path)] or paths
        run = _gather(combined[0], prepared, raw, t1w_query)
        if len(combined) > 1:
            names = [entities_of(path) | {"extension": "".join(path.suffixes)} for path in combined]
            fault = InputError(f"{listing(combined)} are echoes or copies of one run. {way_to_choose(names)}")
            run = replace(run, faults=(fault,))
        runs.append(run)
    return runs


def _gather(bold: Path, prepared: Dataset, raw: Dataset, t1w_query: Query) -> RunFiles:
    entities = entities_of(bold)
    folder = bold.parent.relative_to(prepared.root)
    source = {key: value for key, value in entities.items() if key not in (*GRID_ENTITIES, "desc")}
    events = raw.nearest(folder, entities, _EVENTS) or prepared.nearest(folder, entities, _EVENTS)
    confounds = prepared.nearest(folder, source | {"desc": "confounds"}, _CONFOUNDS)
    faults = Faults()
    metadata = {}
    raw_metadata = {}
    with faults.collected():
        metadata = _metadata(bold, prepared, source)
        raw_metadata = _acquisition(raw, folder, source)
    for tables in (events, confounds):
        with faults.collected():
            _check_same(tables)

    is_dense = is_dense_file(bold)
    implied = {"space": "fsLR"} if is_dense and "space" not in entities else {}
    if is_dense != is_on_surface(entities | implied):
        faults.append(
            InputError(
                f"{bold} is named as if it were {'a volume' if is_dense else 'on a surface'}. Correct its space."
            )
        )

    def anatomical(suffix: str, **wanted: str) -> Path | None:
        return None if is_dense else _anatomical(prepared, folder, entities, suffix, wanted, t1w_query)

    tissues = [path for name in ("GM", "WM", "CSF") if (path := anatomical("probseg", label=name))]
    return RunFiles(
        bold=bold,
        entities={key: value for key, value in entities.items() if key not in ("desc", "hemi")} | implied,
        metadata=raw_metadata | metadata,
        mask=bold if is_dense else _mask(bold, prepared),
        events=events[0] if events else None,
        confounds=confounds[0] if confounds else None,
        anatomy=anatomical("T1w", desc="preproc"),
        tissues=tuple(tissues) if len(tissues) == 3 else (),
        other_events=() if events else _events_of_task(raw, folder, entities.get("task", "")),
        raw_repetition_time=raw_metadata.get("RepetitionTime"),
        faults=tuple(faults),
    )


def _check_same(tables: Sequence[Path]) -> None:
    if len(tables) > 1 and len({read_text(path).strip() for path in tables}) > 1:
        raise InputError(
            f"{listing(tables)} all apply to one run, and differ. Remove the wrong one, or leave this run out."
        )


def _events_of_task(raw: Dataset, folder: Path, task: str) -> tuple[Path, ...]:
    paths = raw.in_folder(folder, _EVENTS)
    return tuple(path for path in paths if entities_of(path).get("task", "").casefold() == task.casefold())


def _mask(bold: Path, prepared: Dataset) -> Path | None:
    entities = entities_of(bold)
    masks = []
    for path in prepared.in_folder(bold.parent.relative_to(prepared.root), _MASKS):
        found = entities_of(path)
        same_grid = all(found.get(key) == entities.get(key) for key in GRID_ENTITIES)
        if same_grid and describes(found, entities | {"desc": "brain"}):
            masks.append(path)
    return max(masks, key=lambda path: len(entities_of(path)), default=bold if is_aroma(bold) else None)


def _metadata(bold: Path, prepared: Dataset, source: Mapping[str, str]) -> dict[str, Any]:
    folder = bold.parent.relative_to(prepared.root)
    own = prepared.metadata(folder, entities_of(bold))
    if is_aroma(bold):
        # It was made from the preprocessed series, so it has the timing that any of those has.
        siblings = (entities_of(path) for path in prepared.in_folder(folder, ["bold.json"]))
        sibling = next((names for names in siblings if acquisition_of(names) == acquisition_of(source)), source)
        own = prepared.metadata(folder, sibling) | own
    return own


def _acquisition(raw: Dataset, folder: Path, entities: Mapping[str, str]) -> dict[str, Any]:
    """A raw run's metadata. For a combination of echoes, it is what they all share, and a list of their echo times."""
    magnitude = {"part": "mag", **entities}
    if "echo" in entities:
        return raw.metadata(folder, magnitude)
    # The raw images may have been left behind, and their sidecars may be at any level.
    labels = {
        found["echo"]
        for level in (folder, *folder.parents)
        for path in raw.in_folder(level, ["bold.json"])
        if "echo" in (found := entities_of(path)) and describes(found, magnitude | {"echo": found["echo"]})
    }
    echoes = [raw.metadata(folder, magnitude | {"echo": label}) for label in sorted(labels)]
    if not echoes:
        return raw.metadata(folder, magnitude)
    shared = {key: value for key, value in echoes[0].items() if all(echo.get(key) == value for echo in echoes)}
    if "EchoTime" not in shared and any("EchoTime" in echo for echo in echoes):
        shared["EchoTime"] = [echo.get("EchoTime") for echo in echoes]
    return shared


def _anatomical(
    prepared: Dataset, folder: Path, entities: Mapping[str, str], suffix: str, wanted: Mapping[str, str], query: Query
) -> Path | None:
    """An anatomical derivative in the run's space: its session's, its subject's, or else another session's.

    fMRIPrep leaves the results of a subject's only T1w in that image's session.
    """
    if "space" not in entities:
        return None
    template = None if entities["space"] in OWN_SPACES else template_of(entities)

    def found_in(levels: Sequence[Path]) -> list[Path]:
        endings = [suffix + extension for extension in IMAGE_EXTENSIONS]
        named = ((path, entities_of(path)) for level in levels for path in prepared.in_folder(level / "anat", endings))
        return [
            path
            for path, names in named
            if template_of(names) == template
            and all(names.get(key) == value for key, value in {"desc": None, **wanted}.items())
        ]

    found = found_in(folder.parents)
    if not found:
        found = found_in(prepared.sessions(entities["sub"]))
        # Sessions that were preprocessed apart each have their own T1w space.
        if template is None and len({path.parent for path in found}) > 1:
            return None
    # The merger of several T1w images has none of their entities, so a filter only chooses among results.
    of_names = {key: value for key, value in query.items() if key not in ("suffix", "extension")}
    chosen = passing(found, [of_names]) if len(found) > 1 else found
    return next(iter(chosen or found), None)
