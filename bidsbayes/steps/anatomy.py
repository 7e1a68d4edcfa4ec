"""Segmenting a T1w file into BIDS derivatives."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from bidsbayes.anat import segment
from bidsbayes.anat.template import WM
from bidsbayes.anat.volume import Volume, box_grid, grid_points
from bidsbayes.compute.threads import serial_blas, thread_map
from bidsbayes.geometry import MaskedGrid
from bidsbayes.inputs.errors import naming
from bidsbayes.io.files import staged, write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.records import fingerprint, is_current, provenance
from bidsbayes.io.results import AnatomyFolder, sidecar_of
from bidsbayes.io.templates import TemplateFiles
from bidsbayes.io.transforms import write_field


@dataclass(frozen=True)
class AnatomyPlan:
    """A head to segment."""

    t1w: Path
    t2w: Path | None = None
    template: TemplateFiles = field(default_factory=TemplateFiles)


def segment_files(plan: AnatomyPlan, saved: AnatomyFolder, *, n_threads: int | None = None) -> None:
    """Write a head's results, unless those that are there came from the same files."""
    inputs = [path for path in (plan.t1w, plan.t2w, *plan.template.maps) if path]
    made_from = fingerprint(inputs, plan.template.name)
    if is_current(saved.record_file, made_from, saved.files(plan.template.name).values()):
        return
    images = [read_volume(path) for path in (plan.t1w, plan.t2w) if path]
    template = plan.template.load()
    with naming(plan.t1w):
        found = segment(*images, template=template, n_threads=n_threads)

    files = saved.files(template.name)
    with staged() as stage, serial_blas():
        native = {"T1w": found.corrected, **found.probabilities}
        results = native | {"labels": found.labels, "mask": found.brain_mask, "bias": found.bias_field}
        results |= zip(
            (f"template_{name}" for name in native),
            thread_map(found.normalised, native.values(), n_threads),
            strict=True,
        )
        white = (template.prior.values[..., WM] > 0.5).astype("uint8")
        results["prior_WM"] = MaskedGrid.of(results["template_WM"]).placed(white)
        thread_map(
            lambda pair: write_image(*pair), [(stage(files[name]), results[name]) for name in results], n_threads
        )

        shape, affine = box_grid(found.t1w.corners.min(axis=0) - 3, found.t1w.corners.max(axis=0) + 3, 2.5)
        targets = found.warp.to_template(grid_points(shape, affine))
        write_field(stage(files["from_template"]), Volume(targets.reshape(*shape, 3), affine))
        write_field(stage(files["to_template"]), found.sources)
        write_table(stage(files["volumes"]), pd.DataFrame(found.volumes.items(), columns=["tissue", "volume_ml"]))
        for name in ("T1w", "template_T1w"):
            write_json(stage(sidecar_of(files[name])), {"SkullStripped": False})
        record = {
            "Description": "The likeliest class of each voxel: 0 other, 1 GM, 2 WM, 3 CSF",
            **provenance(made_from),
            "Inputs": [path.name for path in inputs],
            "Template": template.name,
            "UsedT2w": plan.t2w is not None,
            "Agreement": round(found.head.agreement, 3),
            "LeastVolumeRatio": round(float(found.warp.volume_ratios.min()), 3),
            "Converged": found.converged,
        }
        write_json(stage(saved.record_file), record)
        saved.remove()
