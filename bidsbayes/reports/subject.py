"""One subject's report, made from saved results alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bidsbayes.derivatives.folders import (
    AnatomyFolder,
    ContrastsFolder,
    DcmFolder,
    EvidenceFolder,
    FitFolder,
    PreprocessedFolder,
    report_file,
)
from bidsbayes.derivatives.output_folder import top_folder
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.inputs.errors import without_paths
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.designs import load_design
from bidsbayes.io.displays import RunExcerpt, load_display
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_map
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.names import acquisition_of, run_name, stem_of
from bidsbayes.plotting.cortex import CortexViews
from bidsbayes.plotting.design import plot_convergence, plot_design
from bidsbayes.plotting.maps import plot_any_effect, plot_contrast, plot_noise
from bidsbayes.plotting.slices import Strips
from bidsbayes.plotting.time_courses import plot_carpet, plot_responses
from bidsbayes.reports.anatomy import anatomy_section, preprocessing_section, verdict_section
from bidsbayes.reports.canvas import to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.comparison import evidence_section
from bidsbayes.reports.dcm import dcm_section
from bidsbayes.reports.methods import expression_of, first_level_methods, surface_methods
from bidsbayes.reports.page import write_page
from bidsbayes.reports.paper import paper_figures
from bidsbayes.reports.peaks import peak_section
from bidsbayes.reports.regional import region_section
from bidsbayes.reports.responses import response_section
from bidsbayes.reports.strips import strips_of
from bidsbayes.reports.verdict import subject_verdict
from bidsbayes.reports.viewer import PAGE_BYTES, viewer_section

_CLUSTERS_SHOWN = 8


def write_subject_report(
    out_dir: Path, subject: str, figures: FigureFormat | None = None, *, failure: str = ""
) -> Path:
    """Write ``sub-<label>.html``, which needs no other file. ``failure`` is why a fit has just failed."""
    top = top_folder(out_dir)
    heads = AnatomyFolder.finished(top, subject)
    runs = PreprocessedFolder.finished(top, subject)
    fits = FitFolder.finished(out_dir, subject)
    dcms = DcmFolder.finished(out_dir, subject)
    sections = {
        "failure": without_paths(failure),
        "checks": verdict_section(heads, runs),
        "left_out": _left_out(fits, dcms),
        "fits": [_fit_section(fit, PAGE_BYTES / len(fits)) for fit in fits],
        "comparisons": [evidence_section(saved) for saved in EvidenceFolder.finished(out_dir, subject)],
        "dcms": [_dcm_section(saved) for saved in dcms],
        "heads": [anatomy_section(head) for head in heads],
        "runs": [preprocessing_section(saved, heads) for saved in runs],
    }
    path = report_file(out_dir, subject)
    return write_page(path, "subject.html", figures, subject=subject, summary=subject_verdict(sections), **sections)


def _fit_section(fit: FitFolder, viewer_bytes: float) -> dict[str, Any]:
    record = fit.record()
    likelihood = load_likelihood(fit.file("likelihood"))
    slicer = strips_of(fit)
    # The user's own contrasts come before those of single conditions.
    summaries = dict(sorted(fit.contrasts().items(), key=lambda item: item[1].Contrast in record.Conditions))
    contrasts = [contrast_section(fit, slicer, label, summary) for label, summary in summaries.items()]
    evidence = evidence_sections(fit, slicer)
    changes = {summary.Contrast: summary.StrengthChanges for summary in summaries.values() if summary.StrengthChanges}
    runs: list[dict[str, Any]] = []
    notes: dict[str, list[str]] = {}
    for run in record.Runs:
        name = stem_of({key: value for key, value in run.Entities.items() if fit.entities.get(key) != value}) or "run"
        design = load_design(fit.folder / run.Design)
        runs.append(
            dict(run)
            | {"name": name, "design": to_picture(plot_design(design))}
            | _excerpt(fit, run.Entities, is_first=not runs)
        )
        for note in run.Notes:
            notes.setdefault(note, []).append(name)
    methods = first_level_methods(record, [*summaries.values(), *fit.contrasts("F").values()]) + surface_methods(
        fit.entities
    )
    return {
        "id": fit.stem,
        "title": ", ".join(f"{key} {value}" for key, value in fit.entities.items() if key != "sub"),
        "record": record,
        "on_surface": isinstance(slicer, CortexViews),
        "contrasts": contrasts,
        "evidence": evidence,
        "viewer": viewer_section(fit, slicer, contrasts + evidence, "%", viewer_bytes),
        "runs": runs,
        "response": response_section(fit, record),
        "notes": notes,
        "extras": paper_figures(fit, slicer, "%"),
        "noise": to_picture(plot_noise(slicer, likelihood)),
        "convergence": to_picture(plot_convergence(changes)) if changes else None,
        "methods": methods,
        "references": references(methods),
    }


def _excerpt(fit: FitFolder, run: Mapping[str, str], *, is_first: bool) -> dict[str, Any]:
    """Each run's carpet, and the first one's responses."""
    if not fit.has(path := fit.run_file("excerpt", run)):
        return {"carpet": None, "responses": None}
    saved = load_display(path, RunExcerpt)
    motion = saved.displacement if len(saved.displacement) else None
    peaks = saved.peaks.tolist()
    return {
        "carpet": to_picture(
            plot_carpet(pd.DataFrame(saved.carpet, saved.groups, dtype=float), motion, saved.censored.tolist())
        ),
        "responses": to_picture(plot_responses(peaks, saved.adjusted, saved.fitted)) if peaks and is_first else None,
    }


def _left_out(fits: Sequence[FitFolder], dcms: Sequence[DcmFolder]) -> list[dict[str, str]]:
    """What any record leaves out, unless another command has since made it. The newest record gives the reason."""
    results: list[FitFolder | DcmFolder] = [*fits, *dcms]
    results.sort(key=lambda saved: saved.record_file.stat().st_mtime_ns)
    records = [saved.record() for saved in results]
    fitted = [acquisition_of(run.Entities) for record in records for run in record.Runs]
    mapped = [(acquisition_of(fit.entities), one.Contrast) for fit in fits for one in fit.contrasts(None).values()]
    reasons = {}
    for one in (one for record in records for one in record.LeftOut):
        if one.Contrast and (acquisition_of(one.Entities), one.Contrast) not in mapped:
            reasons[f"'{one.Contrast}' of {run_name(one.Entities)}"] = one.Reason
        elif not one.Contrast and acquisition_of(one.Entities) not in fitted:
            reasons[run_name(one.Entities)] = one.Reason
    return [{"part": part, "reason": reason} for part, reason in sorted(reasons.items())]


def _dcm_section(saved: DcmFolder) -> dict[str, Any]:
    return dcm_section(list(load_fits(saved.file("fits")).values())) | {
        "title": ", ".join(f"{key} {value}" for key, value in saved.entities.items() if key != "sub"),
        "regions": load_table(saved.file("regions"), text=["region"]).to_dict("records"),
        "sources": saved.record().Runs,
    }


def contrast_section(
    fit: ContrastsFolder[Any], slicer: Strips, label: str, summary: MapSummary, unit: str = "%"
) -> dict[str, Any]:
    """What the ``maps`` macro shows, for a subject or a group."""
    clusters = load_table(fit.contrast_file(label, "clusters"), text=["class"])
    largest = clusters.groupby("class", sort=False).head(_CLUSTERS_SHOWN)
    slices = slicer.choose(largest[["x", "y", "z"]].to_numpy(float).tolist())
    kinds = ["effect", "variance", "t", "classes"]
    if summary.JointVoxels:
        kinds.append("joint_ppm")
    figure = plot_contrast(
        slicer,
        {kind: read_map(fit.contrast_file(label, kind)) for kind in kinds},
        slices,
        unit=unit,
        threshold=summary.applied_threshold,
        probability=summary.Probability,
        degrees_of_freedom=summary.DegreesOfFreedom or fit.record().DegreesOfFreedom,
    )
    return {
        "summary": summary,
        "id": f"{fit.stem}_contrast-{label}",
        "expression": expression_of(summary.Weights) or summary.Contrast,
        "picture": to_picture(figure),
        "slices": slices,
        "clusters": largest.to_dict("records"),
        "n_clusters": len(clusters),
        "peaks": peak_section(fit, label),
        "joint_peaks": peak_section(fit, label, "joint_peak_table"),
        "region_table": region_section(fit, label),
    }


def evidence_sections(fit: ContrastsFolder[Any], slicer: Strips) -> list[dict[str, Any]]:
    """What the ``evidence`` macro shows: each F contrast of a subject or a group."""
    sections = []
    for label, summary in fit.contrasts("F").items():
        figure = plot_any_effect(slicer, read_map(fit.contrast_file(label, "ppm")), summary.Probability)
        section = {"summary": summary, "picture": to_picture(figure), "peaks": peak_section(fit, label)}
        sections.append(section | {"id": f"{fit.stem}_contrast-{label}"})
    return sections
