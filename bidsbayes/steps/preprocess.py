"""From a raw BOLD file to one that is realigned and in the template, with its mask and confounds."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes

from bidsbayes.anat import realignment
from bidsbayes.anat.nuisance import confounds_table
from bidsbayes.anat.pose import coregister
from bidsbayes.anat.segmentation import with_remainder
from bidsbayes.anat.template import TEMPLATE_CODE, TISSUES, brain_grid
from bidsbayes.anat.volume import Volume, grid_points, transformed
from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm.series import masked_series
from bidsbayes.inputs.errors import InputError, naming
from bidsbayes.inputs.images import open_image, read_header
from bidsbayes.inputs.text import read_json
from bidsbayes.io.files import staged, write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.names import stem_of
from bidsbayes.io.records import fingerprint, is_current, provenance
from bidsbayes.io.results import AnatomyFolder, FitFolder, sidecar_of
from bidsbayes.io.runs import RunFiles
from bidsbayes.io.transforms import read_field, write_matrix
from bidsbayes.steps.timing import run_timing, slice_times

_KEPT_METADATA = ("TaskName", "EchoTime", "MagneticFieldStrength", "DelayTime")
# Voxels with less than this share of the brain's median signal have dropped out.
_LEAST_SIGNAL = 0.15


def preprocessed(run: RunFiles, out_dir: Path) -> RunFiles:
    """The files that preprocessing makes of a raw run, once its anatomy is segmented."""
    anatomy = AnatomyFolder.of(out_dir, run.anatomy) if run.anatomy else None
    name = anatomy.record()["Template"] if anatomy else None
    native, head = FitFolder(out_dir, run.entities), anatomy.files(name) if anatomy and name else {}
    placed = FitFolder(out_dir, run.entities | ({"space": name} if name else {}))
    bold = placed.path("desc-preproc_bold.nii.gz")
    return replace(
        run,
        bold=bold,
        entities=dict(placed.entities),
        metadata=read_json(sidecar_of(bold)) if sidecar_of(bold).is_file() else {},
        mask=placed.path("desc-preproc_mask.nii.gz"),
        confounds=native.path("desc-confounds_timeseries.tsv"),
        anatomy=head.get("template_T1w"),
        tissues=tuple(head[f"template_{tissue}"] for tissue in TISSUES) if head else (),
    )


def preprocess_run(run: RunFiles, out_dir: Path, *, n_threads: int | None = None) -> RunFiles:
    """Realign, correct slice timing, coregister, and resample once. Results that are up to date are kept."""
    anatomy = AnatomyFolder.of(out_dir, run.anatomy) if run.anatomy else None
    done, head = preprocessed(run, out_dir), anatomy.record() if anatomy else {}
    assert done.mask and done.confounds
    made_from = fingerprint([run.bold], [run.metadata, head.get("Fingerprint")])
    reference = done.bold.with_name(f"{stem_of(done.entities)}_boldref.nii.gz")
    if is_current(sidecar_of(done.bold), made_from, [done.bold, done.mask, done.confounds, reference]):
        return done

    with open_image(run.bold) as image:
        grid = MaskedGrid.of(image)
        series = np.nan_to_num(masked_series(image, grid.mask), copy=False, posinf=0, neginf=0).reshape(
            -1, *image.shape[:3]
        )
    with naming(run.bold), staged() as stage:
        if not np.ptp(series[len(series) // 2]) > 0 or series[len(series) // 2].mean() <= 0:
            raise InputError(
                "its middle scan is blank, or has no positive baseline. Use the images as they were acquired."
            )
        n_unsteady, matrices = (
            realignment.count_unsteady(series),
            realignment.realign(series, grid.affine, n_threads=n_threads),
        )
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
        else:
            grid, points, tissues, matrix, information = _place_in_template(mean, anatomy.files(head["Template"]))
            write_matrix(
                stage(FitFolder(out_dir, run.entities).path("from-boldref_to-T1w_mode-image_xfm.txt")),
                np.linalg.inv(matrix),
            )
            sidecar |= {"Anatomy": anatomy.stem, "CoregistrationInformation": round(information, 3)}

        values, seen = realignment.resample_series(series, mean.affine, matrices, points, n_threads=n_threads)
        level = values[n_unsteady:].mean(axis=0)
        if not seen.any():
            raise InputError("no voxel stays in view throughout. Check the run for a corrupt scan or large motion.")
        kept = seen & (level > _LEAST_SIGNAL * np.median(level[seen]))
        grid, values = grid.restricted(kept), values[:, kept]
        table = confounds_table(motion, values, None if tissues is None else tissues[kept], n_unsteady)

        write_image(stage(done.bold), grid.series_image(values, sidecar["RepetitionTime"]))
        write_image(stage(done.mask), grid.mask_image())
        write_image(stage(reference), grid.image(level[kept]))
        write_table(stage(done.confounds), table, digits=9)
        write_json(stage(sidecar_of(done.bold)), sidecar | {"SkullStripped": True, **provenance(made_from)})
        for stale in done.bold.parent.glob(f"{stem_of(run.entities)}_*desc-preproc_bold.json"):
            stale.unlink()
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
