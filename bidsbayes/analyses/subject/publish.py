"""Moving a subject's finished results into the output folder, with their records."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bidsbayes.analyses.dcm.fit import write_fits
from bidsbayes.analyses.paper_tables import TableStyle, event_peak, stage_labels
from bidsbayes.analyses.subject.contrasts import Contrast, read_tissues
from bidsbayes.analyses.subject.excerpts import carpet_places, read_excerpt, top_peaks
from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.analyses.subject.sources import Snapshot, likelihood_fingerprint, plan_fingerprint
from bidsbayes.anat.underlay import make_underlay
from bidsbayes.derivatives.folders import DcmFolder, EvidenceFolder, FitFolder
from bidsbayes.derivatives.links import address_of
from bidsbayes.derivatives.records import DcmRecord, FitRecord, FittedRun, SourceRun
from bidsbayes.derivatives.sidecars import grid_keys
from bidsbayes.derivatives.store import SavedResult, Stage
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.geometry import MaskedGrid
from bidsbayes.geometry.labels import Labels, anatomical_labels
from bidsbayes.glm import VoxelClass
from bidsbayes.glm.fir import clearest_curves, lagged_effects
from bidsbayes.glm.likelihood import Likelihood
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.designs import load_design
from bidsbayes.io.displays import save_display
from bidsbayes.io.files import load_table, write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.likelihoods import load_likelihood, save_likelihood
from bidsbayes.io.names import sidecar_of
from bidsbayes.io.places import read_labels

_OF_LIKELIHOOD = ("Contrast", "Weights", "DegreesOfFreedom")
_PRINTED = ("peak_table", "joint_peak_table", "region_table")
_DESCRIPTIONS = {
    "effect": ("Posterior mean of the contrast, if it is not zero", "percent signal change"),
    "variance": ("Posterior variance of the contrast, if it is not zero", "percent signal change, squared"),
    "t": ("Classical t statistic of the unsmoothed data", None),
    "unshrunk_effect": ("Generalised least squares estimate, with no spatial prior", "percent signal change"),
    "unshrunk_variance": ("Variance of the generalised least squares estimate", "percent signal change, squared"),
    "log_bayes_factor": ("Log Bayes factor for any of the contrast's effects, against none", "nats"),
    "any_ppm": ("Posterior probability that any of the contrast's effects is present", None),
    "classes": ("The class of each voxel, at EffectThreshold and Probability", None),
    "joint_ppm": ("Posterior probability that this voxel and every surer one exceed EffectThreshold", None),
    "ppm": ("Posterior probability that the contrast exceeds EffectThreshold percent signal change", None),
}


@dataclass(frozen=True)
class MappedContrast:
    """A contrast, with the working files and the summary from ``map_contrast``."""

    contrast: Contrast
    files: Mapping[str, Path | str]
    summary: MapSummary


def publish_fit(
    out_dir: Path,
    plan: FitPlan,
    snapshot: Snapshot,
    *,
    likelihood: Path,
    run_likelihoods: Sequence[Path],
    mean_image: Path,
    designs: Sequence[Path],
    summaries: Sequence[Mapping[str, Any]],
    extras: Sequence[Mapping[str, str]],
    contrasts: Sequence[MappedContrast],
) -> Path:
    """Save a fit in place of earlier ones of its runs. Returns its record."""
    fit = FitFolder(out_dir, plan.entities)
    pooled = load_likelihood(likelihood)
    grid = pooled.grid
    record = _fit_record(fit, plan, snapshot, summaries, pooled)
    first = plan.runs[0].files
    mask = grid.mask_image()
    placement = grid_keys(
        plan.entities, getattr(grid, "affine", None), address_of(first.anatomy or first.bold, plan.sources)
    )
    with fit.saving(
        record, replacing=_outdated(fit, record, plan), keeping=_added_contrasts(fit, record, plan)
    ) as stage:
        for run, design in zip(record.Runs, designs, strict=True):
            shutil.copyfile(design, stage(fit.run_file("design", run.Entities)))
        if len(record.Runs) > 1:
            # The group level can then leave a run out. It needs null maps only to learn a response's shape.
            for target, path in zip(fit.run_likelihood_files(record), run_likelihoods, strict=True):
                own = load_likelihood(path)
                save_likelihood(stage(target), own if own.basis else replace(own, null_maps=own.null_maps[:0]))
        shutil.copyfile(likelihood, stage(fit.file("likelihood")))
        write_image(stage(fit.file("mask")), mask)
        write_json(stage(sidecar_of(fit.file("mask"))), {"Type": "Brain", "Sources": record.Sources, **placement})
        fit.stage_domain(stage, grid)
        if isinstance(grid, MaskedGrid):
            write_image(stage(fit.file("underlay")), make_underlay(read_volume(first.anatomy or mean_image), grid))
        tissues = read_tissues(first.tissues, grid) if first.tissues else None
        if tissues is not None:
            write_image(stage(fit.file("tissues")), grid.image(tissues.T))
            write_json(stage(sidecar_of(fit.file("tissues"))), {"LabelMap": ["GM", "WM", "CSF"], **placement})
        if not plan.across_tasks:
            _stage_extras(stage, fit, record, extras)
        if lagged_effects(pooled.effects):
            write_table(stage(fit.file("curves")), clearest_curves(pooled))
        if labels := read_labels(plan.regions, grid):
            stage_labels(stage, fit, labels)
        labels = labels or anatomical_labels(plan.entities.get("space"))
        for mapped in contrasts:
            stage_contrast(stage, fit, record, mapped, labels)
        # The user's own contrasts come before those of single conditions.
        ranked = sorted(contrasts, key=lambda mapped: mapped.contrast.name in record.Conditions)
        peaks = top_peaks({mapped.contrast.name: Path(mapped.files["peak_table"]) for mapped in ranked}, grid, labels)
        carpet = carpet_places(grid, tissues)
        for planned, run, design in zip(plan.runs, record.Runs, designs, strict=True):
            excerpt = read_excerpt(planned, load_design(design), run.bad_scans.scans, grid, carpet, peaks)
            save_display(stage(fit.run_file("excerpt", run.Entities)), excerpt)
    return fit.record_file


def _stage_extras(stage: Stage, fit: FitFolder, record: FitRecord, extras: Sequence[Mapping[str, str]]) -> None:
    for run, files in zip(record.Runs, extras, strict=True):
        for key, path in files.items():
            shutil.copyfile(path, stage(fit.run_file(key, run.Entities)))
        if "trial_estimates" in files:
            sidecar = {
                "Description": "Each trial's effect, by least squares separate, in the order of the table of this name",
                "Units": "percent signal change",
                "PercentOf": f"{record.Settings.scaling} mean",
                "Sources": list(run.Sources),
            }
            write_json(stage(sidecar_of(fit.run_file("trial_estimates", run.Entities))), sidecar)


def _fit_record(
    fit: FitFolder, plan: FitPlan, snapshot: Snapshot, summaries: Sequence[Mapping[str, Any]], pooled: Likelihood
) -> FitRecord:
    runs = []
    for source, run, summary in zip(snapshot.runs, plan.runs, summaries, strict=True):
        design = fit.run_file("design", source.Entities).name
        censored = summary["CensoredScans"] + len(source.bad_scans.scans)
        own = {"Design": design, "Notes": run.notes, "CensoredScans": censored}
        runs.append(FittedRun.model_validate({**dict(source), **summary, **own}))
    return FitRecord(
        Fingerprint=likelihood_fingerprint(plan, snapshot),
        Plan=plan_fingerprint(plan, snapshot),
        Model=plan.model.content(),
        Design=plan.model.run_design(),
        Settings=plan.model.settings,
        Nodes={one.name: {node: list(names) for node, names in one.nodes.items()} for one in plan.contrasts},
        Conditions=plan.conditions,
        ModulatorSDs=dict(plan.modulator_sds),
        SizesWholeResponse=bool(pooled.basis),
        Voxels=pooled.grid.size,
        Sources=list(dict.fromkeys(address for run in runs for address in run.Sources)),
        Runs=runs,
        **snapshot.record_keys,
    )


def sharing_a_run[Result: SavedResult[Any]](results: Iterable[Result], runs: Sequence[SourceRun]) -> list[Result]:
    """The results that were made from any of these runs, in the same space."""
    wanted = [run.Entities for run in runs]
    records = ((saved, saved.readable_record()) for saved in results)
    return [saved for saved, record in records if record and any(run.Entities in wanted for run in record.Runs)]


def _outdated(fit: FitFolder, record: FitRecord, plan: FitPlan) -> list[SavedResult[Any]]:
    """Earlier fits of its runs under its model's name, and whatever else was made from other data of those runs."""
    subject = fit.entities["sub"]
    earlier = sharing_a_run(FitFolder.finished(fit.out_dir, subject), record.Runs)
    earlier = [other for other in earlier if other.entities.get("model") == fit.entities.get("model")]
    # Fits of several tasks share runs with each task's own fit, and last for as long as its likelihood does.
    before = fit.readable_record()
    if before and (before.Fingerprint, before.Nearby) == (record.Fingerprint, record.Nearby):
        earlier = [other for other in earlier if other.entities.get("task") == fit.entities.get("task")]
    earlier = [other for other in earlier if other.entities.get("task") not in plan.beside]
    outdated: list[SavedResult[Any]] = [*earlier]
    if "model" in fit.entities or plan.across_tasks:
        return outdated
    others: list[SavedResult[Any]] = [
        *DcmFolder.finished(fit.out_dir, subject),
        *EvidenceFolder.finished(fit.out_dir, subject),
    ]
    # One that names no sources was made along with the earlier fit.
    of_earlier = _contents(earlier[0].record().Runs) if earlier else {}
    now = _contents(record.Runs)
    for saved in sharing_a_run(others, record.Runs):
        then = _contents(saved.record().Runs) or of_earlier
        if any(now.get(address, content) != content for address, content in then.items()):
            outdated.append(saved)
    return outdated


def _contents(runs: Sequence[SourceRun]) -> dict[str, str]:
    return {address: content for run in runs for address, content in run.Sources.items()}


def _added_contrasts(fit: FitFolder, record: FitRecord, plan: FitPlan) -> set[Path]:
    """Contrasts that are not in the plan stay for as long as the likelihood that they came from."""
    earlier = fit.readable_record()
    if earlier is None or earlier.Fingerprint != record.Fingerprint or not fit.is_whole():
        return set()
    planned = {contrast.label for contrast in plan.contrasts}
    return fit.files_of_contrasts([label for label in fit.contrasts(None) if label not in planned])


def stage_contrast(
    stage: Stage, fit: FitFolder, record: FitRecord, mapped: MappedContrast, labels: Labels | None
) -> None:
    """Stage a contrast's files and their sidecars."""
    is_sized = mapped.summary.Test == "t"
    style = TableStyle(labels, event_peak(record.Runs, mapped.contrast.estimate.effects) if is_sized else None)
    summary = mapped.summary.adding(Contrast=mapped.contrast.name, **style.sidecar)
    common = {
        "PercentOf": f"{record.Settings.scaling} mean",
        "Sources": [address_of(fit.file("likelihood"), {"": fit.out_dir})],
        "Fingerprint": record.Fingerprint.model_dump(),
    }
    for key, path in mapped.files.items():
        target = fit.contrast_file(mapped.contrast.label, key)
        if key in _PRINTED:
            write_table(stage(target), style.applied(load_table(Path(path), text=["class", "region", "source"])))
        else:
            shutil.copyfile(path, stage(target))
        if not fit.outputs[key].sidecar:
            continue
        description, units = _DESCRIPTIONS["any_ppm" if key == "ppm" and summary.Test == "F" else key]
        sidecar: dict[str, Any] = {"Description": description}
        if units:
            sidecar["Units"] = units
        is_classical = key == "t" or key.startswith("unshrunk")
        sidecar |= {
            name: value for name, value in summary.content().items() if name in _OF_LIKELIHOOD or not is_classical
        }
        if key == "classes":
            sidecar["Classes"] = {str(member.value): member.name.lower() for member in VoxelClass}
        write_json(stage(sidecar_of(target)), sidecar | common)


def publish_dcm(
    out_dir: Path, plan: FitPlan, snapshot: Snapshot, *, fits: Path, regions: Path, timeseries: Sequence[Path]
) -> Path:
    """Save a model file's fits in place of its earlier ones of the same runs. Returns their record."""
    dcm = plan.dcm
    assert dcm
    saved = DcmFolder(out_dir, plan.entities | {"desc": dcm.label})
    record = DcmRecord(
        Fingerprint=plan_fingerprint(plan, snapshot, of_dcm=True),
        ModelSpace=dcm.content(),
        RegionImages=snapshot.region_images,
        Design=plan.model.run_design(),
        Runs=snapshot.runs,
        **snapshot.record_keys,
    )
    earlier = [
        other for other in DcmFolder.finished(out_dir, plan.entities["sub"]) if other.entities["desc"] == dcm.label
    ]
    with saved.saving(record, replacing=sharing_a_run(earlier, record.Runs)) as stage:
        for run, path in zip(plan.runs, timeseries, strict=True):
            target = saved.run_file("series", run.files.entities)
            shutil.copyfile(path, stage(target))
            echo_time, field_strength = dcm.scanner_of(run.files)
            sidecar = {
                "Description": "Each region's first eigenvariate, adjusted for confounds, in percent signal change",
                "RepetitionTime": run.timing.repetition_time,
                "StartTime": run.timing.start_time,
                "EchoTime": echo_time,
                "MagneticFieldStrength": field_strength,
            }
            write_json(stage(sidecar_of(target)), {key: value for key, value in sidecar.items() if value is not None})
        shutil.copyfile(regions, stage(saved.file("regions")))
        write_fits(list(load_fits(fits).values()), lambda key: stage(saved.file(key)))
    return saved.record_file
