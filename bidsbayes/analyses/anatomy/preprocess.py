"""From a raw BOLD file to one that is realigned and in the template, with its mask and confounds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes
from scipy import ndimage

from bidsbayes.analyses.anatomy.segmentation import offering_override
from bidsbayes.analyses.subject.timing import run_timing, slice_times
from bidsbayes.anat import realignment
from bidsbayes.anat.coregistration import Coregistration, coregister
from bidsbayes.anat.nuisance import confounds_table
from bidsbayes.anat.segmentation import with_remainder
from bidsbayes.anat.template import TEMPLATE_CODE, TISSUES, brain_grid
from bidsbayes.anat.volume import Volume, grid_points, transformed
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import AnatomyFolder, PreprocessedFolder
from bidsbayes.derivatives.links import address_of
from bidsbayes.derivatives.records import BadScanList, PreprocessedRecord
from bidsbayes.derivatives.sidecars import grid_keys
from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm.bad_scans import BadScans, fill_scans, find_bad_scans
from bidsbayes.glm.series import masked_series
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.images import open_image, read_header
from bidsbayes.inputs.text import read_json
from bidsbayes.io.files import file_digest, write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.names import sidecar_of
from bidsbayes.io.runs import RunFiles
from bidsbayes.io.transforms import read_field, write_matrix

_KEPT_METADATA = ("TaskName", "EchoTime", "MagneticFieldStrength", "DelayTime")
# Voxels with less than this share of the brain's median signal have dropped out.
_LEAST_SIGNAL = 0.15
# Runs often leave out the lower cerebellum, which is about a tenth of the brain.
_LEAST_COVERAGE = 0.8


def _folders(run: RunFiles, out_dir: Path) -> tuple[PreprocessedFolder, AnatomyFolder | None]:
    if run.anatomy is None:
        return PreprocessedFolder(out_dir, run.entities), None
    anatomy = AnatomyFolder.from_t1w(out_dir, run.anatomy)
    return PreprocessedFolder(out_dir, run.entities | {"space": anatomy.record().Template}), anatomy


def preprocessed(run: RunFiles, out_dir: Path) -> RunFiles:
    """The files that preprocessing has made of a raw run."""
    saved, anatomy = _folders(run, out_dir)
    head = anatomy.files(saved.entities["space"]) if anatomy else {}
    return replace(
        run,
        bold=saved.file("bold"),
        acquired=run.bold,
        entities=dict(saved.entities),
        metadata=read_json(saved.record_file),
        mask=saved.file("mask"),
        confounds=saved.run_file("confounds", run.entities),
        anatomy=head.get("template_T1w"),
        tissues=tuple(head[f"template_{tissue}"] for tissue in TISSUES) if head else (),
    )


def preprocess_run(run: RunFiles, out_dir: Path, *, strict: bool = True, n_threads: int | None = None) -> RunFiles:
    """Realign, correct slice timing, coregister, and resample once. Results that are up to date are kept.

    If it is ``strict``, a failed coregistration is refused, even one that an earlier command kept.
    """
    saved, anatomy = _folders(run, out_dir)
    head = anatomy.record().Fingerprint.model_dump() if anatomy else None
    fingerprint = Fingerprint.from_contents([file_digest(run.bold), head], run.metadata)
    if saved.is_current(fingerprint) and not (strict and saved.record().Failures):
        return preprocessed(run, out_dir)

    with open_image(run.bold) as image:
        grid = MaskedGrid.from_image(image)
        series = masked_series(image, grid.mask).reshape(-1, *image.shape[:3])
    with error_context(run.bold), offering_override():
        bad = _mend_missing_scans(series)
        n_unsteady = realignment.count_unsteady(series)
        matrices = realignment.realign(series, grid.affine, bad=bad.scans, n_threads=n_threads)
        with _set_aside(series, bad.outlying):
            sidecar = _correct_timing(series, run.metadata, read_header(run.bold))
        sidecar |= {"Checked": True, "BadScans": BadScanList.from_found(bad)}
        good = np.setdiff1d(np.arange(n_unsteady, len(series)), bad.scans)
        mean = _mean_scan(series, grid.affine, matrices, good)
        motion = realignment.motion_parameters(matrices, mean.points.mean(axis=0, dtype=float))

        if anatomy is None:
            grid = MaskedGrid(realignment.head_mask(mean.values[..., 0]), grid.affine, grid.space_code)
            points = grid.positions
            tissues = None
            reference = "orig"
        else:
            files = anatomy.files(saved.entities["space"])
            grid, points, tissues, placed = _place_in_template(mean, files)
            if strict:
                placed.check("run")
            reference = address_of(files["template_T1w"], {"": out_dir})
            sidecar |= {"Anatomy": anatomy.stem, **_coregistration_keys(placed)}

        values, seen = realignment.resample_series(
            series, mean.affine, matrices, points, bad=bad.scans, n_threads=n_threads
        )
        level = values[good].mean(axis=0)
        if not seen.any():
            raise InputError("no voxel stays in view throughout. Check the run for a corrupt scan or large motion.")
        kept = seen & (level > _LEAST_SIGNAL * np.median(level[seen]))
        grid = grid.restricted(kept)
        values = values[:, kept]
        with _set_aside(values, bad.outlying):
            table = confounds_table(motion, values, None if tissues is None else tissues[kept], n_unsteady)
        # The stand-ins are no data. As blanks, they are censored by the GLM and plain to any other program.
        values[[*bad.blank, *bad.non_finite]] = 0

    placement = grid_keys(saved.entities, grid.affine, reference)
    record = PreprocessedRecord.model_validate({"Fingerprint": fingerprint, **sidecar, **placement})
    # The versions in other spaces share its confounds.
    finished = PreprocessedFolder.finished(out_dir, run.entities["sub"])
    with saved.saving(record, replacing=[other for other in finished if other.raw_entities == run.entities]) as stage:
        write_image(stage(saved.file("bold")), grid.series_image(values, record.RepetitionTime))
        write_image(stage(saved.file("mask")), grid.mask_image())
        write_json(stage(sidecar_of(saved.file("mask"))), {"Type": "Brain", **placement})
        write_image(stage(saved.file("reference")), grid.image(level[kept]))
        write_table(stage(saved.run_file("confounds", run.entities)), table, digits=9)
        if anatomy:
            write_matrix(stage(saved.run_file("to_T1w", run.entities)), np.linalg.inv(placed.matrix))
    return preprocessed(run, out_dir)


def _mend_missing_scans(series: np.ndarray) -> BadScans:
    """Find a raw run's bad scans, and replace the blank and non-finite ones, in place, by their neighbours."""
    typical = realignment.typical_scan(series)
    if not np.ptp(typical) > 0 or typical.mean() <= 0:
        raise InputError("its scans are blank, or have no positive baseline. Use the images as they were acquired.")
    head = realignment.head_mask(typical)
    # Before realignment, any movement takes the head's edge into the air.
    inner = ndimage.binary_erosion(head, iterations=2, border_value=1)
    bad = find_bad_scans(series[:, inner if inner.any() else head])
    outliers = series[list(bad.outlying)]
    fill_scans(series, bad.scans)
    series[list(bad.outlying)] = outliers
    # A voxel that still lacks a value has no signal at all, which keeps it out of the mask.
    series[:, ~np.isfinite(series.sum(axis=0))] = 0
    return bad


@contextmanager
def _set_aside(series: np.ndarray, scans: Sequence[int]) -> Iterator[None]:
    """Let neighbours stand in for outlying scans for a while, so that what is wrong with them spreads to nothing else.

    They then get it back, since realignment may mend them, and the GLM, which knows the design, has the last word.
    """
    scans = list(scans)
    departures = series[scans]
    fill_scans(series, scans)
    departures -= series[scans]
    yield
    series[scans] += departures


def _mean_scan(series: np.ndarray, affine: np.ndarray, matrices: np.ndarray, scans: np.ndarray) -> Volume:
    """The mean of a few of these scans, realigned, which is enough to register."""
    some = scans[np.unique(np.linspace(0, len(scans) - 1, 8).astype(int))]
    points = grid_points(series.shape[1:], affine)
    values = [Volume(series[scan], affine).at(transformed(matrices[scan], points)) for scan in some]
    return Volume(np.mean(values, axis=0).reshape(series.shape[1:]), affine)


def _coregistration_keys(placed: Coregistration) -> dict[str, Any]:
    """What a run's record says of its coregistration."""
    warnings = [placed.describe("run")] if placed.verdict == "doubtful" else []
    if placed.coverage < _LEAST_COVERAGE and placed.verdict != "failed":
        warnings.append(f"The run covers only {placed.coverage:.0%} of the brain.")
    return {
        "CoregistrationInformation": round(placed.information, 3),
        "CoregistrationMatch": round(placed.match, 3),
        "CoregistrationDisplacedMatch": round(placed.displaced_match, 3),
        "BrainCoverage": round(placed.coverage, 3),
        "Warnings": warnings,
        "Failures": [placed.describe("run")] if placed.verdict == "failed" else [],
    }


def _correct_timing(series: np.ndarray, metadata: Mapping[str, Any], image: Nifti1Image) -> dict[str, Any]:
    """Shift the slices in place, if their times are known. Returns the start of the new sidecar."""
    timing = run_timing(metadata, image)
    slices = slice_times(metadata, image)
    sidecar = {key: metadata[key] for key in _KEPT_METADATA if key in metadata}
    sidecar |= {"RepetitionTime": timing.repetition_time, "SliceTimingCorrected": slices is not None}
    if slices is None:
        return sidecar | {"StartTime": timing.start_time}
    axis, times = slices
    middle = (min(times) + max(times)) / 2
    realignment.shift_slices(series, [(middle - time) / timing.repetition_time for time in times], axis)
    return sidecar | {"StartTime": middle}


def _place_in_template(
    mean: Volume, head: Mapping[str, Path]
) -> tuple[MaskedGrid, np.ndarray, np.ndarray, Coregistration]:
    """The brain on a grid of the template, its voxels' points in the run, their tissues, and the coregistration."""
    maps = [read_volume(head[name]) for name in TISSUES]
    tissues = with_remainder(Volume(np.stack([image.dataobj for image in maps], axis=3), maps[0].affine))
    placed = coregister(mean, tissues)
    sources = read_field(head["to_template"])
    spacing = max(1.0, round(2 * voxel_sizes(mean.affine).min()) / 2)
    shape, affine = brain_grid(sources, spacing)
    points = sources.at(grid_points(shape, affine))
    inside = Volume.from_image(read_volume(head["mask"])).smoothed(spacing / 2, 2).at(points)[:, 0] > 0.25
    shares = tissues.smoothed(spacing / 2).at(points[inside])[:, : len(TISSUES)]
    grid = MaskedGrid(inside.reshape(shape), affine, TEMPLATE_CODE)
    return grid, transformed(np.linalg.inv(placed.matrix), points[inside]), shares, placed
