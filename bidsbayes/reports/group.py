"""The group report, made from saved results alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.io.designs import load_design
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_volume
from bidsbayes.io.results import DcmGroupFolder, GroupFolder, SelectionFolder
from bidsbayes.plotting.design import plot_design
from bidsbayes.plotting.group import plot_coverage, plot_heterogeneity, plot_quality, plot_site_effects
from bidsbayes.plotting.slices import Slicer
from bidsbayes.reports.canvas import to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.comparison import selection_section
from bidsbayes.reports.dcm_group import dcm_group_section
from bidsbayes.reports.methods import group_methods
from bidsbayes.reports.page import write_page
from bidsbayes.reports.regional import regional_section
from bidsbayes.reports.subject import contrast_section, evidence_sections


def write_group_report(out_dir: Path) -> Path:
    """Write ``group.html``, with every group analysis in the folder."""
    groups = [_group_section(saved) for saved in GroupFolder.all_in(out_dir)]
    selections = [*map(selection_section, SelectionFolder.all_in(out_dir))]
    dcms = [dcm_group_section(saved.path, saved.entities["dcm"]) for saved in DcmGroupFolder.all_in(out_dir)]
    return write_page(out_dir / "group.html", "group.html", groups=groups, selections=selections, dcms=dcms)


def _group_section(saved: GroupFolder) -> dict[str, Any]:
    record, sidecars = saved.record(), saved.contrasts()
    file = {name: saved.path(ending) for name, ending in saved.FILES.items()}
    slicer, count = Slicer(read_volume(file["mask"]), read_volume(file["underlay"])), read_volume(file["count"])
    subjects, unit = (
        load_table(file["subjects"], text=["subject", "site"]),
        "%" if record["Units"].startswith("percent") else "",
    )
    contrasts = []
    for label in record["Contrasts"]:
        section = contrast_section(
            saved, slicer, label, sidecars[label] | {"DegreesOfFreedom": record["DegreesOfFreedom"]}, unit
        )
        section["regional"] = "Regional" in section and regional_section(saved, slicer, label, section)
        contrasts.append(section | _site_section(saved, slicer, label, section))
    sites = subjects.groupby("site").agg(
        subjects=("subject", "size"),
        voxels=("voxels", lambda voxels: int(voxels.median())),
        mean_displacement=("mean_displacement", "mean"),
        outliers=("weight", lambda weights: int((weights < 1).sum())),
    )
    design = load_design(file["design"]).iloc[np.argsort(subjects["site"], kind="stable")]
    methods = group_methods(record, contrasts, len(subjects), len(sites))
    return {
        "id": saved.stem,
        "title": ", ".join(filter(None, [*map(saved.entities.get, ("task", "model", "node")), record["Input"]])),
        "record": record,
        "unit": unit,
        "contrasts": contrasts,
        "evidence": evidence_sections(saved, slicer),
        "sites": sites.reset_index().to_dict("records"),
        "outliers": subjects[subjects["weight"] < 1].to_dict("records"),
        "left_out": load_table(file["left_out"], text=["subject", "part", "reason"]).to_dict("records"),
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
        "count": to_picture(plot_coverage(slicer, count, len(subjects))),
        "methods": methods,
        "references": references(methods),
    }


def _site_section(saved: GroupFolder, slicer: Slicer, label: str, section: Mapping[str, Any]) -> dict[str, Any]:
    def path(ending: str) -> Path:
        return saved.path(f"contrast-{label}_{ending}")

    if not path("siteCheck.tsv").exists():
        return {"check": None}
    spread, new, without = (
        read_volume(path(f"{name}_statmap.nii.gz"))
        for name in ("stat-heterogeneity", "desc-newSite_stat-probability", "desc-withoutAnySite_stat-probability")
    )
    peaks = load_table(path("peaks.tsv"), text=["site"])
    pooled = [read_volume(saved.contrast_file(label, kind)) for kind in ("effect", "variance")]
    return {
        "check": load_table(path("siteCheck.tsv"), text=["without_site"]).to_dict("records"),
        "spread": to_picture(plot_heterogeneity(slicer, spread, new, without, section["slices"])),
        "forest": to_picture(plot_site_effects(peaks, *pooled)) if len(peaks) else None,
    }
