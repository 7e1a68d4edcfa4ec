"""Segmenting a T1w file into BIDS derivatives."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import pandas as pd

from bidsbayes.analyses.configuration import SegmentConfiguration
from bidsbayes.analyses.doubts import warn_of_checks
from bidsbayes.anat import segment
from bidsbayes.anat.pose import AlignmentError
from bidsbayes.anat.template import WM
from bidsbayes.anat.volume import Volume, box_grid, grid_points
from bidsbayes.compute.threads import serial_blas, thread_map
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import AnatomyFolder
from bidsbayes.derivatives.links import address_of
from bidsbayes.derivatives.output_folder import check_output_folder, describe_output_folder
from bidsbayes.derivatives.records import AnatomyRecord
from bidsbayes.derivatives.sidecars import grid_keys
from bidsbayes.geometry import MaskedGrid
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.images import read_header
from bidsbayes.io.files import digest, file_digest, write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.names import entities_of, file_labels, sidecar_of
from bidsbayes.io.templates import TemplateFiles
from bidsbayes.io.transforms import write_field

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnatomyPlan:
    """A head to segment."""

    t1w: Path
    t2w: Path | None = None
    template: TemplateFiles = field(default_factory=TemplateFiles)

    @property
    def files(self) -> list[Path]:
        """All that it reads."""
        return [path for path in (self.t1w, self.t2w, *self.template.maps) if path]

    def fingerprint(self) -> Fingerprint:
        """Of those files' contents."""
        return Fingerprint.from_contents([file_digest(path) for path in self.files], self.template.name)


def run_segmentation(configuration: SegmentConfiguration) -> Path:
    """Do what ``bidsbayes-segment`` does. Returns the report."""
    from bidsbayes.reports.anatomy import write_anatomy_report

    template = TemplateFiles.find(configuration.space, list(configuration.template))
    plan = AnatomyPlan(configuration.t1w, configuration.t2w, template)
    check_output_folder(configuration.out_dir, {})
    read_header(plan.t1w)
    describe_output_folder(configuration.out_dir, {})
    saved = folder_for_head(plan, configuration.out_dir)
    logger.info(f"Segmenting {plan.t1w}, as {saved.stem}")
    segment_files(plan, saved, strict=not configuration.keep_failed_alignment, n_threads=configuration.nprocs)
    warn_of_checks(saved.stem, saved.record())
    return write_anatomy_report(saved, configuration.figures)


def folder_for_head(plan: AnatomyPlan, out_dir: Path) -> AnatomyFolder:
    """Where a file that is not part of a study goes. Files of one name in different folders are different heads."""
    origin = digest(str(plan.t1w.parent.resolve() / plan.t1w.name))
    return next(saved for saved in _names_for(plan.t1w, out_dir) if _claim(saved, plan, origin))


def _names_for(t1w: Path, out_dir: Path) -> Iterator[AnatomyFolder]:
    own = AnatomyFolder.from_t1w(out_dir, t1w)
    yield own
    longer = f"{t1w.parent.resolve().name} {own.entities['sub']}"
    label = file_labels([longer])[longer]
    for number in count(1):
        yield replace(own, entities={**own.entities, "sub": label if number == 1 else f"{label}x{number}"})


def _claim(saved: AnatomyFolder, plan: AnatomyPlan, origin: str) -> bool:
    """Take a name for a file, unless another has it. A mark made at the start also keeps parallel jobs apart."""
    mark = saved.folder / f".{saved.stem}.origin"
    record = saved.readable_record()
    if record and record.Fingerprint.Data == plan.fingerprint().Data:
        return True
    if record and not mark.exists():
        return False
    mark.parent.mkdir(parents=True, exist_ok=True)
    try:
        with mark.open("x") as file:
            file.write(origin)
    except FileExistsError:
        return mark.read_text() == origin
    return True


@contextmanager
def offering_override() -> Iterator[None]:
    """Name the flag that overrides a check of an alignment, since that rests on a guess."""
    try:
        yield
    except AlignmentError as error:
        raise InputError(f"{error} To go on anyway, and see it in the report, add --keep-failed-alignment.") from error


def segment_files(
    plan: AnatomyPlan, saved: AnatomyFolder, *, strict: bool = True, n_threads: int | None = None
) -> None:
    """Write a head's results, unless those that are there came from the same files.

    If it is ``strict``, a failed alignment is refused, even one that an earlier command kept.
    """
    fingerprint = plan.fingerprint()
    if saved.is_current(fingerprint) and not (strict and saved.record().Failures):
        return
    images = [read_volume(path) for path in (plan.t1w, plan.t2w) if path]
    template = plan.template.load()
    with error_context(plan.t1w), offering_override():
        found = segment(*images, template=template, strict=strict, n_threads=n_threads)

    files = saved.files(template.name)
    record = AnatomyRecord(
        Fingerprint=fingerprint,
        Inputs=[path.name for path in plan.files],
        Template=template.name,
        UsedT2w=plan.t2w is not None,
        Agreement=round(found.head.agreement, 3),
        LeastVolumeRatio=round(float(found.warp.volume_ratios.min()), 3),
        Converged=found.converged,
        Checked=True,
        Warnings=found.warnings,
        Failures=found.failures,
        Partial=found.coverage.partial,
        UnseenMillilitres=round(found.coverage.unseen_ml, 1),
        LesionMillilitres=round(found.coverage.lesion_ml, 1),
    )
    with saved.saving(record) as stage, serial_blas():
        native = {"T1w": found.corrected, **found.probabilities}
        results = native | {"labels": found.labels, "mask": found.brain_mask, "bias": found.bias_field}
        results |= zip(
            (f"template_{name}" for name in native),
            thread_map(found.normalised, native.values(), n_threads),
            strict=True,
        )
        white = (template.prior.values[..., WM] > 0.5).astype("uint8")
        results["prior_WM"] = MaskedGrid.from_image(results["template_WM"]).placed(white)
        thread_map(
            lambda pair: write_image(*pair), [(stage(files[name]), results[name]) for name in results], n_threads
        )

        shape, affine = box_grid(found.t1w.corners.min(axis=0) - 3, found.t1w.corners.max(axis=0) + 3, 2.5)
        targets = found.warp.to_template(grid_points(shape, affine))
        write_field(stage(files["from_template"]), Volume(targets.reshape(*shape, 3), affine))
        write_field(stage(files["to_template"]), found.sources)
        volumes = pd.DataFrame(found.volumes.items(), columns=["tissue", "volume_ml"])
        write_table(stage(files["volumes"]), volumes.assign(partial="true" if record.Partial else "false"))
        reference = address_of(files["template_T1w"], {"": saved.out_dir})
        for name, image in results.items():
            output = saved.outputs[name]
            if output.sidecar or output.grid_sidecar:
                sidecar: dict[str, object] = {"SkullStripped": False} if output.sidecar else {}
                sidecar |= grid_keys(entities_of(files[name]), image.affine, reference)
                write_json(stage(sidecar_of(files[name])), sidecar)
