"""The sections of a report on segmentation and preprocessing, made from saved results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import Nifti1Image

from bidsbayes.derivatives.folders import AnatomyFolder, PreprocessedFolder
from bidsbayes.derivatives.records import CheckedRecord
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_volume
from bidsbayes.io.names import stem_of
from bidsbayes.plotting.anatomy import plot_motion, plot_outlines
from bidsbayes.reports.canvas import Picture, to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.page import write_page

_GREY = "#ff5c4d"
_WHITE = "#1f6fff"


def _outlines(image: Nifti1Image, brain: Nifti1Image, outlines: Mapping[str, Nifti1Image]) -> Picture:
    return to_picture(plot_outlines(image, brain, outlines))


def anatomy_section(saved: AnatomyFolder) -> dict[str, Any]:
    """What the ``anatomy`` macro shows."""
    record = saved.record()
    files = saved.files(record.Template)
    image = {
        name: read_volume(files[name])
        for name in ("T1w", "mask", "bias", "GM", "WM", "template_T1w", "template_GM", "prior_WM")
    }
    methods = (
        f"The T1w{' and T2w were' if record.UsedT2w else ' was'} segmented, corrected for bias and normalised to "
        f"{record.Template} (Fonov et al. 2011) with bidsbayes {record.SoftwareVersion}, by one generative model "
        "with a Markov random field on the labels (after Ashburner and Friston 2005)."
    )
    methods = methods if record.Template.startswith("MNI152NLin2009") else methods.replace(" (Fonov et al. 2011)", "")
    return {
        "title": saved.stem,
        "record": record,
        "volumes": load_table(files["volumes"], text=["tissue", "partial"]).to_dict("records"),
        "tissues": _outlines(image["T1w"], image["mask"], {_GREY: image["GM"], _WHITE: image["WM"]}),
        "bias": to_picture(plot_outlines(image["bias"], image["mask"], {"black": image["mask"]}, is_gain=True)),
        "normalised": _outlines(image["template_T1w"], _above_half(image["template_GM"]), {_WHITE: image["prior_WM"]}),
        "methods": methods,
        "references": references(methods),
    }


def preprocessing_section(saved: PreprocessedFolder, heads: Sequence[AnatomyFolder]) -> dict[str, Any]:
    """What the ``preprocessing`` macro shows of one run."""
    record = saved.record()
    mean = read_volume(saved.file("reference"))
    head = next((head for head in heads if head.stem == record.Anatomy), None)
    white = head and head.file("template_WM", space=saved.entities["space"])
    outlines = {_WHITE: read_volume(white)} if white and white.exists() else {}
    return {
        "title": stem_of(saved.raw_entities),
        "sidecar": record,
        "space": saved.entities.get("space"),
        "registration": _outlines(mean, mean, outlines),
        "motion": to_picture(plot_motion(load_table(saved.run_file("confounds", saved.raw_entities)))),
    }


def verdict_section(heads: Sequence[AnatomyFolder], runs: Sequence[PreprocessedFolder] = ()) -> dict[str, Any] | None:
    """What the ``verdict`` macro shows: the checks of all of a subject's preprocessing, if that was done here."""
    records: dict[str, CheckedRecord] = {head.stem: head.record() for head in heads}
    records |= {stem_of(run.raw_entities): run.record() for run in runs}
    if not records:
        return None
    return {
        "failures": [(name, text) for name, record in records.items() for text in record.Failures],
        "warnings": [(name, text) for name, record in records.items() for text in record.Warnings],
        "checked": all(record.Checked for record in records.values()),
        "has_head": bool(heads),
        "matches": [match for run in runs if (match := run.record().CoregistrationMatch) is not None],
    }


def _above_half(image: Nifti1Image) -> Nifti1Image:
    return Nifti1Image((np.asarray(image.dataobj) > 0.5).astype(np.uint8), image.affine)


def write_anatomy_report(saved: AnatomyFolder) -> Path:
    """A page for a head that was segmented on its own."""
    heads = [anatomy_section(saved)]
    path = saved.out_dir / f"{saved.stem}_T1w.html"
    return write_page(path, "anatomy.html", heading=saved.stem, heads=heads, checks=verdict_section([saved]))
