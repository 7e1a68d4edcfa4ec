"""The group report, made from saved results alone."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import (
    DcmFolder,
    DcmGroupFolder,
    EvidenceFolder,
    FitFolder,
    GroupFolder,
    SelectionFolder,
    group_results,
)
from bidsbayes.derivatives.output_folder import ANALYSES, top_folder
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.io.designs import load_design
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_map
from bidsbayes.plotting.cortex import CortexViews
from bidsbayes.plotting.design import plot_design
from bidsbayes.plotting.group import plot_coverage, plot_heterogeneity, plot_quality, plot_site_effects
from bidsbayes.plotting.slices import Strips
from bidsbayes.reports.canvas import to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.comparison import selection_section
from bidsbayes.reports.dcm_group import dcm_group_section
from bidsbayes.reports.methods import group_methods, surface_methods
from bidsbayes.reports.page import write_page
from bidsbayes.reports.paper import paper_figures
from bidsbayes.reports.regional import region_values_picture, regional_section
from bidsbayes.reports.strips import strips_of
from bidsbayes.reports.subject import contrast_section, evidence_sections
from bidsbayes.reports.verdict import group_verdict
from bidsbayes.reports.viewer import PAGE_BYTES, viewer_section

GROUP_REPORT = "group.html"


def write_group_reports(out_dir: Path, latest: Collection[Path], figures: FigureFormat | None = None) -> Path:
    """Write an output folder's ``group.html``, and that of any earlier analysis which has just got a name.

    ``latest`` are the records of the analyses that were just made.
    """
    for folder in top_folder(out_dir).glob(f"{ANALYSES}/*/"):
        records = [saved.record_file for saved in group_results(folder)]
        report = folder / GROUP_REPORT
        written = report.stat().st_mtime_ns if report.exists() else 0
        if folder != out_dir and any(path.stat().st_mtime_ns > written for path in records):
            _write_report(folder, latest=())
    return _write_report(out_dir, latest, figures)


def _write_report(out_dir: Path, latest: Collection[Path], figures: FigureFormat | None = None) -> Path:
    analyses = sorted(group_results(out_dir), key=lambda saved: saved.record_file not in latest)
    subjects = _subjects_now(out_dir) if len(analyses) > len(latest) else {}
    sections = []
    for saved in analyses:
        is_earlier = saved.record_file not in latest
        changed = [name for name, then in saved.record().Subjects.items() if subjects.get(name, then) != then]
        section = _SECTIONS[type(saved)](saved)
        if isinstance(saved, GroupFolder):
            shown = section["contrasts"] + section["evidence"]
            section["viewer"] = viewer_section(
                saved, section["slicer"], shown, section["unit"], PAGE_BYTES / len(analyses)
            )
        sections.append(
            section | {"id": saved.stem, "is_earlier": is_earlier, "n_changed": len(changed) if is_earlier else 0}
        )
    named = [path.parent.name for path in sorted(out_dir.glob(f"{ANALYSES}/*/{GROUP_REPORT}"))]
    return write_page(
        out_dir / GROUP_REPORT, "group.html", figures, sections=sections, named=named, summary=group_verdict(sections)
    )


def _subjects_now(out_dir: Path) -> dict[str, Fingerprint]:
    """The fingerprint of each subject's result that an analysis here would pool, by its record's name."""
    folder = out_dir if any(out_dir.glob("sub-*/")) else top_folder(out_dir)
    results = (saved for kind in (FitFolder, EvidenceFolder, DcmFolder) for saved in kind.finished(folder))
    return {saved.record_file.name: record.Fingerprint for saved in results if (record := saved.readable_record())}


def _group_section(saved: GroupFolder) -> dict[str, Any]:
    record = saved.record()
    summaries = saved.contrasts()
    slicer = strips_of(saved)
    subjects = load_table(saved.file("subjects"), text=["subject", "site"])
    contrasts = []
    for label in record.Contrasts:
        summary = summaries[label]
        section = contrast_section(saved, slicer, label, summary, record.unit)
        section["regional"] = summary.Regional and regional_section(saved, slicer, label, summary, section["slices"])
        contrasts.append(section | _site_section(saved, slicer, label, section))
    sites = subjects.groupby("site").agg(
        subjects=("subject", "size"),
        voxels=("voxels", lambda voxels: int(voxels.median())),
        mean_displacement=("mean_displacement", "mean"),
        outliers=("weight", lambda weights: int((weights < 1).sum())),
    )
    design = load_design(saved.file("design")).iloc[np.argsort(subjects["site"], kind="stable")]
    methods = group_methods(
        record, [*(summaries[label] for label in record.Contrasts), *saved.contrasts("F").values()], subjects
    ) + surface_methods(saved.entities)
    return {
        "kind": "maps",
        "formula": record.Formula,
        "title": ", ".join(filter(None, [*map(saved.entities.get, ("task", "model", "node")), record.Input])),
        "record": record,
        "slicer": slicer,
        "on_surface": isinstance(slicer, CortexViews),
        "unit": record.unit,
        "extras": paper_figures(saved, slicer, record.unit),
        "contrasts": contrasts,
        "evidence": evidence_sections(saved, slicer),
        "regions": region_values_picture(saved),
        "sites": sites.reset_index().to_dict("records"),
        "outliers": subjects[subjects["weight"] < 1].to_dict("records"),
        "left_out": load_table(saved.file("excluded"), text=["subject", "part", "reason"]).to_dict("records"),
        "design": to_picture(plot_design(design, "Subject, in order of site")),
        "quality": to_picture(
            plot_quality(
                subjects,
                {
                    "residual_ratio": "Residual variance, against the site's",
                    "mean_displacement": "Mean displacement (mm)",
                    "voxels": "Voxels",
                },
            )
        ),
        "count": to_picture(plot_coverage(slicer, read_map(saved.file("count")), len(subjects))),
        "methods": methods,
        "references": references(methods),
    }


def _site_section(saved: GroupFolder, slicer: Strips, label: str, section: Mapping[str, Any]) -> dict[str, Any]:
    path = partial(saved.contrast_file, label)
    if not path("site_check").exists():
        return {"check": None}
    spread, new, without = (read_map(path(key)) for key in ("heterogeneity", "new_site", "without_any_site"))
    peaks = load_table(path("peaks"), text=["site"])
    pooled = [read_map(saved.contrast_file(label, kind)) for kind in ("effect", "variance")]
    return {
        "check": load_table(path("site_check"), text=["without_site"]).to_dict("records"),
        "spread": to_picture(plot_heterogeneity(slicer, spread, new, without, section["slices"])),
        "forest": to_picture(plot_site_effects(peaks, saved.domain(), *pooled)) if len(peaks) else None,
    }


_SECTIONS: dict[type, Callable[[Any], dict[str, Any]]] = {
    GroupFolder: _group_section,
    SelectionFolder: selection_section,
    DcmGroupFolder: dcm_group_section,
}
