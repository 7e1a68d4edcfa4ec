"""One subject's report, made from saved results alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.designs import load_design
from bidsbayes.io.files import load_table
from bidsbayes.io.images import read_volume
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.names import stem_of
from bidsbayes.io.results import AnatomyFolder, DcmFolder, EvidenceFolder, FitFolder, report_file
from bidsbayes.plotting.design import plot_convergence, plot_design
from bidsbayes.plotting.maps import plot_any_effect, plot_contrast, plot_noise
from bidsbayes.plotting.slices import Slicer
from bidsbayes.reports.anatomy import anatomy_section, preprocessing_sections
from bidsbayes.reports.canvas import to_picture
from bidsbayes.reports.citations import references
from bidsbayes.reports.comparison import evidence_section
from bidsbayes.reports.dcm import dcm_section
from bidsbayes.reports.methods import applied_threshold, first_level_methods
from bidsbayes.reports.page import write_page

_CLUSTERS_SHOWN = 8


def write_subject_report(out_dir: Path, subject: str) -> Path:
    """Write ``sub-<label>.html``, which needs no other file and no network."""
    heads = AnatomyFolder.finished(out_dir, subject)
    sections = {
        "fits": [_fit_section(fit) for fit in FitFolder.finished(out_dir, subject)],
        "comparisons": [*map(evidence_section, EvidenceFolder.finished(out_dir, subject))],
        "dcms": [*map(_dcm_section, DcmFolder.finished(out_dir, subject))],
        "heads": [anatomy_section(head) for head in heads],
        "runs": preprocessing_sections(out_dir / f"sub-{subject}", heads),
    }
    return write_page(report_file(out_dir, subject), "subject.html", subject=subject, **sections)


def _fit_section(fit: FitFolder) -> dict[str, Any]:
    record, likelihood = fit.record(), load_likelihood(fit.path("likelihood.npz"))
    slicer = Slicer(likelihood.grid.mask_image(), read_volume(fit.path("underlay.nii.gz")))
    # The user's own contrasts come before those of single conditions.
    sidecars = sorted(fit.contrasts().items(), key=lambda item: item[1]["Contrast"] in record["Conditions"])
    contrasts = [contrast_section(fit, slicer, label, sidecar) for label, sidecar in sidecars]
    changes = {
        contrast["Contrast"]: contrast["StrengthChanges"] for contrast in contrasts if contrast["StrengthChanges"]
    }
    runs = []
    notes: dict[str, list[str]] = {}
    for run in record["Runs"]:
        name = stem_of({key: value for key, value in run["Entities"].items() if key not in fit.entities}) or "run"
        design = load_design(fit.folder / run["Design"])
        runs.append(run | {"name": name, "picture": to_picture(plot_design(design))})
        for note in run["Notes"]:
            notes.setdefault(note, []).append(name)
    methods = first_level_methods(record, contrasts)
    return {
        "id": fit.stem,
        "title": ", ".join(f"{key} {value}" for key, value in fit.entities.items() if key != "sub"),
        "record": record,
        "contrasts": contrasts,
        "evidence": evidence_sections(fit, slicer),
        "runs": runs,
        "notes": notes,
        "noise": to_picture(plot_noise(slicer, likelihood)),
        "convergence": to_picture(plot_convergence(changes)) if changes else None,
        "methods": methods,
        "references": references(methods),
    }


def _dcm_section(saved: DcmFolder) -> dict[str, Any]:
    return dcm_section(list(load_fits(saved.path("dcm.npz")).values())) | {
        "title": ", ".join(f"{key} {value}" for key, value in saved.entities.items() if key != "sub"),
        "regions": load_table(saved.path("regions.tsv"), text=["region"]).to_dict("records"),
    }


def contrast_section(
    fit: FitFolder, slicer: Slicer, label: str, sidecar: Mapping[str, Any], unit: str = "%"
) -> dict[str, Any]:
    """What the ``maps`` macro shows, for a subject or a group."""
    clusters = load_table(fit.contrast_file(label, "clusters"), text=["class"])
    largest = clusters.groupby("class", sort=False).head(_CLUSTERS_SHOWN)
    slices = slicer.choose(largest[["x", "y", "z"]].to_numpy(float).tolist())
    kinds = ["effect", "variance", "t", "classes"] + ["joint_ppm"] * bool(sidecar.get("JointVoxels"))
    figure = plot_contrast(
        slicer,
        {kind: read_volume(fit.contrast_file(label, kind)) for kind in kinds},
        slices,
        unit=unit,
        threshold=applied_threshold(sidecar),
        probability=sidecar["Probability"],
        degrees_of_freedom=sidecar["DegreesOfFreedom"],
    )
    return {
        **sidecar,
        "id": f"{fit.stem}_{label}",
        "expression": _expression(sidecar["Weights"]) or sidecar["Contrast"],
        "picture": to_picture(figure),
        "slices": slices,
        "clusters": largest.to_dict("records"),
        "n_clusters": len(clusters),
    }


def evidence_sections(fit: FitFolder, slicer: Slicer) -> list[dict[str, Any]]:
    """What the ``evidence`` macro shows: each F contrast of a subject or a group."""
    sections = []
    for label, sidecar in fit.contrasts("F").items():
        figure = plot_any_effect(slicer, read_volume(fit.contrast_file(label, "ppm")), sidecar["Probability"])
        sections.append(sidecar | {"picture": to_picture(figure)})
    return sections


def _expression(weights: Mapping[str, float]) -> str:
    terms = [
        f"{'+' if weight > 0 else '-'} {'' if abs(weight) == 1 else f'{abs(weight):.3g} '}{name}"
        for name, weight in sorted(weights.items(), key=lambda item: item[1] < 0)
        if abs(weight) > 1e-12
    ]
    return " ".join(terms).removeprefix("+ ")
