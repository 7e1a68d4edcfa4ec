"""From a raw BOLD file to one that is realigned and in the template, with its mask and confounds."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes

from bidsbayes.analyses.subject.timing import run_timing, slice_times
from bidsbayes.anat import realignment
from bidsbayes.anat.nuisance import confounds_table
from bidsbayes.anat.pose import coregister
from bidsbayes.anat.segmentation import with_remainder
from bidsbayes.anat.template import TEMPLATE_CODE, TISSUES, brain_grid
from bidsbayes.anat.volume import Volume, grid_points, transformed
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import AnatomyFolder, PreprocessedFolder
from bidsbayes.derivatives.links import address_of
from bidsbayes.derivatives.records import PreprocessedRecord
from bidsbayes.derivatives.sidecars import grid_keys
from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm.series import masked_series
from bidsbayes.inputs.errors import InputError, naming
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


def preprocess_run(run: RunFiles, out_dir: Path, *, n_threads: int | None = None) -> RunFiles:
    """Realign, correct slice timing, coregister, and resample once. Results that are up to date are kept."""
    saved, anatomy = _folders(run, out_dir)
    head = anatomy.record().Fingerprint.model_dump() if anatomy else None
    fingerprint = Fingerprint.from_contents([file_digest(run.bold), head], run.metadata)
    if saved.is_current(fingerprint):
        return preprocessed(run, out_dir)

    with open_image(run.bold) as image:
        grid = MaskedGrid.of(image)
        series = np.nan_to_num(masked_series(image, grid.mask), copy=False, posinf=0, neginf=0).reshape(
            -1, *image.shape[:3]
        )
    with naming(run.bold):
        if not np.ptp(series[len(series) // 2]) > 0 or series[len(series) // 2].mean() <= 0:
            raise InputError(
                "its middle scan is blank, or has no positive baseline. Use the images as they were acquired."
            )
        n_unsteady = realignment.count_unsteady(series)
        matrices = realignment.realign(series, grid.affine, n_threads=n_threads)
        sidecar = _correct_timing(series, run.metadata, read_header(run.bold))
        # A few realigned scans are enough to register.
        some = np.unique(np.linspace(n_unsteady, len(series) - 1, 8).astype(int))
        points = grid_points(grid.mask.shape, grid.affine)
        mean = Volume(np.zeros(grid.mask.shape), grid.affine).like(
            np.mean(
                [Volume(series[scan], grid.affine).at(transformed(matrices[scan], points)) for scan in some], axis=0
            )
        )
        motion = realignment.motion_parameters(matrices, points.mean(axis=0, dtype=float))

        if anatomy is None:
            grid, tissues = MaskedGrid(realignment.head_mask(mean.values[..., 0]), grid.affine, grid.space_code), None
            points = grid.positions
            reference = "orig"
        else:
            files = anatomy.files(saved.entities["space"])
            grid, points, tissues, matrix, information = _place_in_template(mean, files)
            reference = address_of(files["template_T1w"], {"": out_dir})
            sidecar |= {"Anatomy": anatomy.stem, "CoregistrationInformation": round(information, 3)}

        values, seen = realignment.resample_series(series, mean.affine, matrices, points, n_threads=n_threads)
        level = values[n_unsteady:].mean(axis=0)
        if not seen.any():
            raise InputError("no voxel stays in view throughout. Check the run for a corrupt scan or large motion.")
        kept = seen & (level > _LEAST_SIGNAL * np.median(level[seen]))
        grid, values = grid.restricted(kept), values[:, kept]
        table = confounds_table(motion, values, None if tissues is None else tissues[kept], n_unsteady)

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
            write_matrix(stage(saved.run_file("to_T1w", run.entities)), np.linalg.inv(matrix))
    return preprocessed(run, out_dir)


def _correct_timing(series: np.ndarray, metadata: Mapping[str, Any], image: Nifti1Image) -> dict[str, Any]:
    """Shift the slices in place, if their times are known. Returns the start of the new sidecar."""
    timing, slices = run_timing(metadata, image), slice_times(metadata, image)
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
) -> tuple[MaskedGrid, np.ndarray, np.ndarray, np.ndarray, float]:
    """The brain on a grid of the template, with its voxels' points in the run and their tissues.

    Also the matrix from the run to the T1w, and how much information the two share.
    """
    maps = [read_volume(head[name]) for name in TISSUES]
    tissues = with_remainder(Volume(np.stack([image.dataobj for image in maps], axis=3), maps[0].affine))
    matrix, information = coregister(mean, tissues)
    sources, spacing = read_field(head["to_template"]), max(1.0, round(2 * voxel_sizes(mean.affine).min()) / 2)
    shape, affine = brain_grid(sources, spacing)
    points = sources.at(grid_points(shape, affine))
    inside = Volume.of(read_volume(head["mask"])).smoothed(spacing / 2, 2).at(points)[:, 0] > 0.25
    shares = tissues.smoothed(spacing / 2).at(points[inside])[:, : len(TISSUES)]
    grid = MaskedGrid(inside.reshape(shape), affine, TEMPLATE_CODE)
    return grid, transformed(np.linalg.inv(matrix), points[inside]), shares, matrix, information
