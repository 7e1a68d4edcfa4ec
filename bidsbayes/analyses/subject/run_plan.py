"""Checking one run, from its headers and tables alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.analyses.subject.designs import RunDesign, build_design
from bidsbayes.analyses.subject.timing import Timing, run_timing
from bidsbayes.anat.nuisance import confounds_table
from bidsbayes.geometry import MaskedGrid
from bidsbayes.geometry.of_images import require_same_places
from bidsbayes.glm.series import count_scans
from bidsbayes.inputs.confounds import ConfoundsTable
from bidsbayes.inputs.dense import SIDES, DenseImage, is_dense_file
from bidsbayes.inputs.errors import (
    Faults,
    InputError,
    MissingInputError,
    UsageError,
    error_context,
    listing,
    raise_together,
)
from bidsbayes.inputs.events import EventsTable
from bidsbayes.inputs.images import Image, read_header
from bidsbayes.inputs.tables import Table
from bidsbayes.io.meshes import check_meshes, find_meshes
from bidsbayes.io.names import run_name
from bidsbayes.io.runs import RunFiles, require
from bidsbayes.statsmodel import StatsModel

# A generous brain mask, in a template's space.
_BRAIN_MM3 = 2e6
_LEAVE_OUT = "leave this run out"


@dataclass(frozen=True)
class RunPlan:
    """A run whose files exist and whose design can be fitted. ``n_voxels`` is an estimate.

    ``effects`` holds what the fit's record will say of each. ``n_regressors`` counts their derivatives too.
    """

    files: RunFiles
    timing: Timing
    conditions: tuple[str, ...]
    n_scans: int
    n_voxels: int
    n_regressors: int
    censored: tuple[int, ...]
    notes: tuple[str, ...]
    absent: frozenset[tuple[str, str]]
    nuisance: frozenset[str]
    displacement: float | None
    effects: Mapping[str, Mapping[str, Any]]


def plan_runs(model: StatsModel, runs: Sequence[RunFiles]) -> tuple[tuple[RunPlan, ...], Faults]:
    """The runs of one fit, and all of their faults."""
    faults = Faults()
    planned = []
    for run in runs:
        with faults.collected(), naming_exclusion(run):
            planned.append(plan_run(run, model))
    with faults.collected():
        check_one_grid([run.files for run in planned])
    return tuple(planned), faults


def check_one_grid(runs: Sequence[RunFiles]) -> None:
    """Refuse runs that cannot be pooled voxel by voxel."""
    if len(runs) < 2:
        return
    first = read_header(runs[0].bold, dense=True)
    for run in runs[1:]:
        image = read_header(run.bold, dense=True)
        try:
            require_same_places(first, image, f"{run.bold} and {runs[0].bold.name}")
        except InputError as error:
            raise InputError(f"{error} Or {_LEAVE_OUT} with --exclude {run_name(run.entities)}.") from None


@contextmanager
def naming_exclusion(run: RunFiles) -> Iterator[None]:
    """Complete each message that says to leave this run out, with the flag that does so."""
    try:
        yield
    except InputError as error:
        for part in (error, *error.parts):
            remedy = f"{_LEAVE_OUT} with --exclude {run_name(run.entities)}."
            part.args = (re.sub(rf"{_LEAVE_OUT}( with --exclude)?\.", remedy, str(part)),)
        raise


def plan_run(run: RunFiles, model: StatsModel) -> RunPlan:
    """One error lists all of a preprocessed run's faults."""
    raise_together(run.faults)
    faults = Faults()
    with faults.collected():
        timing, built = plan_design(run, model)
    with faults.collected():
        image = read_header(run.bold, dense=True)
        n_places = _count_places(run, image)
    with faults.collected():
        run, anatomy_notes = _with_usable_anatomy(run, model)
    faults.check()
    return RunPlan(
        files=run,
        timing=timing,
        conditions=built.conditions,
        n_scans=count_scans(image),
        n_voxels=n_places,
        censored=tuple(built.censored),
        notes=(*timing.notes, *_image_notes(run, image), *anatomy_notes, *built.summary["Notes"]),
        absent=built.absent,
        n_regressors=len(built.regressors),
        nuisance=frozenset(built.design.matrix) - set(built.regressors),
        displacement=built.summary["MeanFramewiseDisplacement"],
        effects=built.summary["Conditions"],
    )


def _count_places(run: RunFiles, image: Image) -> int:
    """About how many will be fitted. The run's mask or meshes must fit it."""
    if isinstance(image, DenseImage):
        check_meshes(run.bold, image.layout, run.mask)
        return image.layout.size
    mask = read_header(require(run, "mask", "Fetch its *_desc-brain_mask.nii.gz"))
    MaskedGrid.from_image(mask).require_same(image.shape, image.affine, f"{run.mask} and its BOLD image")
    return int(min(np.prod(image.shape[:3]), _BRAIN_MM3 / abs(np.linalg.det(image.affine))))


def _with_usable_anatomy(run: RunFiles, model: StatsModel) -> tuple[RunFiles, list[str]]:
    """The T1w is only a backdrop, and only the tissue prior needs the tissue maps. Returns notes too."""
    notes = []
    if run.anatomy and not _is_readable(run.anatomy):
        run = replace(run, anatomy=None)
        notes.append("The T1w was not fetched or cannot be read, so maps are drawn on the mean BOLD image.")
    if model.settings.prior == "tissue":
        if is_dense_file(run.bold):
            raise UsageError("The tissue prior is for volumes. On a surface use another, such as --prior adaptive.")
        if not run.tissues:
            raise MissingInputError(
                f"{run.bold} has no tissue maps in its space (anat/*_label-GM_probseg.nii.gz, and WM and CSF), which "
                "'--prior tissue' needs. Use another, such as --prior adaptive."
            )
        for path in run.tissues:
            read_header(path)
    elif not all(map(_is_readable, run.tissues)):
        run = replace(run, tissues=())
        notes.append("The tissue maps were not fetched or cannot be read. Only '--prior tissue' needs them.")
    return run, notes


def _is_readable(image: Path) -> bool:
    with suppress(InputError, OSError):
        read_header(image)
        return True
    return False


def plan_design(run: RunFiles, model: StatsModel, *, raw: bool = False) -> tuple[Timing, RunDesign]:
    """A run's timing and design. If its image cannot be used, its events are still checked."""
    raise_together(run.faults)
    faults = Faults()
    with faults.collected():
        image = read_header(run.bold, dense=not raw)
        with error_context(run.bold):
            n_scans = count_scans(image)
            if model.settings.repetition_time is None:
                _check_sidecars_agree(run)
            timing = run_timing(run.metadata, image, model.settings.repetition_time)
    with faults.collected():
        events = None if run.at_rest else _events_of(run)
        if faults and events:
            EventsTable.read(events)
    faults.check()
    confounds = _stand_in(run, n_scans) if raw else run.confounds
    return timing, build_design(
        n_scans, events, confounds, timing.repetition_time, timing.start_time, model, header_time=timing.header_time
    )


def _check_sidecars_agree(run: RunFiles) -> None:
    before = run.raw_repetition_time
    after = run.metadata.get("RepetitionTime")
    if isinstance(before, int | float) and isinstance(after, int | float) and abs(before - after) > 1e-3:
        raise InputError(
            f"its sidecar gives a RepetitionTime of {after}, but the raw run's gives {before}. Give the right one, as "
            f"with --repetition-time {after}, or {_LEAVE_OUT}."
        )


def _events_of(run: RunFiles) -> Path:
    remedy = "Add its *_events.tsv, give the raw data set as BIDS_DIR"
    if run.other_events:
        names = listing((path.name for path in run.other_events), 3)
        remedy = f"Its folder has {names}, named for other runs. Add {run_name(run.entities)}_events.tsv"
    return require(run, "events", remedy)


def _stand_in(run: RunFiles, n_scans: int) -> ConfoundsTable:
    """Noise, under the names of the confounds that preprocessing will write."""
    rng = np.random.default_rng(0)
    tissues = np.eye(3).repeat(4, axis=0) if run.anatomy else None
    table = confounds_table(rng.normal(0, 1e-6, (n_scans, 6)), rng.normal(size=(n_scans, 12)), tissues, 0)
    rows = table.fillna(0).to_numpy().astype(str).tolist()
    return ConfoundsTable(Table(run.bold, list(table.columns), rows, table.index, "\t"))


def _image_notes(run: RunFiles, image: Image) -> list[str]:
    if isinstance(image, DenseImage):
        sides = [SIDES[side] for side in image.layout.mesh_sizes]
        notes = [f"It has only the {sides[0]} hemisphere."] if len(sides) == 1 else []
        if not all(files.own for files in find_meshes(run.bold, image.layout, run.mask).values()):
            notes.append("The subject has no midthickness mesh of its own in this space, so the template's is used.")
        return notes
    notes = []
    sform, has_sform = image.header.get_sform(coded=True)
    qform, has_qform = image.header.get_qform(coded=True)
    if has_sform and has_qform and not np.allclose(sform, qform, atol=0.05):
        notes.append("The header's qform and sform disagree; the sform is used.")
    if run.mask == run.bold:
        notes.append(
            "An ICA-AROMA series has no mask, so the voxels with signal are used. It is already smoothed and "
            "denoised, and confounds from before that may bring noise back: consider --confounds none."
        )
    return notes
