"""Checking one run, from its headers and tables alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from nibabel import Nifti1Image

from bidsbayes.analyses.subject.designs import RunDesign, build_design
from bidsbayes.analyses.subject.timing import Timing, run_timing
from bidsbayes.anat.nuisance import confounds_table
from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm.series import check_bold_shape
from bidsbayes.inputs.confounds import ConfoundsTable
from bidsbayes.inputs.errors import Faults, MissingInputError, naming
from bidsbayes.inputs.events import EventsTable
from bidsbayes.inputs.images import read_header
from bidsbayes.inputs.tables import Table
from bidsbayes.io.runs import RunFiles, require
from bidsbayes.statsmodel import StatsModel

# A generous brain mask, in a template's space.
_BRAIN_MM3 = 2e6


@dataclass(frozen=True)
class RunPlan:
    """A run whose files exist and whose design can be fitted. ``n_voxels`` is an estimate.

    ``effects`` holds what the fit's record will say of each.
    """

    files: RunFiles
    timing: Timing
    conditions: tuple[str, ...]
    n_scans: int
    n_voxels: int
    censored: tuple[int, ...]
    notes: tuple[str, ...]
    absent: frozenset[tuple[str, str]]
    nuisance: frozenset[str]
    displacement: float | None
    effects: Mapping[str, Mapping[str, Any]]


def plan_run(run: RunFiles, model: StatsModel) -> RunPlan:
    """One error lists all of a preprocessed run's faults."""
    faults = Faults()
    with faults.collected():
        timing, built = plan_design(run, model)
    with faults.collected():
        image, mask = read_header(run.bold), read_header(require(run, "mask", "Restore its *_desc-brain_mask.nii.gz."))
        MaskedGrid.of(mask).require_same(image.shape, image.affine, f"{run.mask} and its BOLD image")
    for path in filter(None, (run.anatomy, *run.tissues)):
        with faults.collected():
            read_header(path)
    if model.settings.prior == "tissue" and not run.tissues:
        faults.append(
            MissingInputError(
                f"{run.bold} has no tissue maps in its space (anat/*_label-GM_probseg.nii.gz, and WM and CSF), which "
                "'--prior tissue' needs. Use another prior."
            )
        )
    faults.check()
    nuisance = frozenset(built.design.matrix) - set(built.regressors)
    n_voxels = int(min(np.prod(image.shape[:3]), _BRAIN_MM3 / abs(np.linalg.det(image.affine))))
    notes = (*timing.notes, *_placement_notes(image), *built.summary["Notes"])
    return RunPlan(
        run,
        timing,
        built.design.effects,
        image.shape[3],
        n_voxels,
        tuple(built.censored),
        notes,
        built.absent,
        nuisance,
        built.summary["MeanFramewiseDisplacement"],
        built.summary["Conditions"],
    )


def plan_design(run: RunFiles, model: StatsModel, *, raw: bool = False) -> tuple[Timing, RunDesign]:
    """A run's timing and design. If its image cannot be used, its events are still checked."""
    faults = Faults()
    with faults.collected():
        image = read_header(run.bold)
        with naming(run.bold):
            check_bold_shape(image.shape)
            timing = run_timing(run.metadata, image, model.settings.repetition_time)
    with faults.collected():
        events = (
            None
            if run.at_rest
            else require(run, "events", "Add its *_events.tsv, or give the raw data set as BIDS_DIR.")
        )
        if faults and events:
            EventsTable.read(events)
    faults.check()
    confounds = _stand_in(run, image.shape[3]) if raw else run.confounds
    return timing, build_design(
        image.shape[3],
        events,
        confounds,
        timing.repetition_time,
        timing.start_time,
        model,
        header_time=timing.header_time,
    )


def _stand_in(run: RunFiles, n_scans: int) -> ConfoundsTable:
    """Noise, under the names of the confounds that preprocessing will write."""
    rng = np.random.default_rng(0)
    tissues = np.eye(3).repeat(4, axis=0) if run.anatomy else None
    table = confounds_table(rng.normal(0, 1e-6, (n_scans, 6)), rng.normal(size=(n_scans, 12)), tissues, 0)
    rows = table.fillna(0).to_numpy().astype(str).tolist()
    return ConfoundsTable(Table(run.bold, list(table.columns), rows, table.index, "\t"))


def _placement_notes(image: Nifti1Image) -> list[str]:
    sform, has_sform = image.header.get_sform(coded=True)
    qform, has_qform = image.header.get_qform(coded=True)
    differ = has_sform and has_qform and not np.allclose(sform, qform, atol=0.05)
    return ["The header's qform and sform disagree; the sform is used."] if differ else []
