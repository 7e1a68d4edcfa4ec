"""Moving finished results into the output folder, with their provenance."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bidsbayes import __version__
from bidsbayes.anat.underlay import make_underlay
from bidsbayes.glm import VoxelClass
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.files import file_digest, staged, write_json
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.likelihoods import load_likelihood, save_likelihood
from bidsbayes.io.records import digest, provenance
from bidsbayes.io.results import CONTRAST_FILES, EVIDENCE_FILES, DcmFolder, FitFolder, sidecar_of
from bidsbayes.steps.contrasts import Contrast, read_tissues
from bidsbayes.steps.dcm import write_fits
from bidsbayes.steps.dcm_plan import DcmPlan
from bidsbayes.steps.plan import FitPlan
from bidsbayes.steps.resume import plan_fingerprint
from bidsbayes.steps.run_plan import RunPlan

_OF_LIKELIHOOD = ("Weights", "DegreesOfFreedom")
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
    summary: Mapping[str, Any]


def publish_fit(
    out_dir: Path,
    plan: FitPlan,
    *,
    likelihood: Path,
    run_likelihoods: Sequence[Path],
    mean_image: Path,
    designs: Sequence[Path],
    summaries: Sequence[Mapping[str, Any]],
    contrasts: Sequence[MappedContrast],
) -> Path:
    """Save a fit, and remove any maps of an earlier fit to other data or settings. Returns its record."""
    fit, grid = FitFolder(out_dir, plan.entities), load_likelihood(likelihood).grid
    runs = [_run_record(fit, run, summary, plan.sources) for run, summary in zip(plan.runs, summaries, strict=True)]
    fingerprint = {
        "Data": digest([[list(run["Sources"].values()), run["RepetitionTime"], run["StartTime"]] for run in runs]),
        "Settings": digest([plan.model.run_design(), plan.model.settings.random_seed, __version__]),
    }
    record = {
        "Description": "The likelihood of every condition's effect, pooled over these runs",
        **provenance(fingerprint),
        "Plan": plan_fingerprint(plan),
        "Model": plan.model.content(),
        "Design": plan.model.run_design(),
        "Settings": plan.model.settings.model_dump(),
        "Nodes": {contrast.name: contrast.nodes for contrast in plan.contrasts},
        "Conditions": plan.conditions,
        "ModulatorSDs": dict(plan.modulator_sds),
        "Voxels": grid.size,
        "Sources": list(dict.fromkeys(source for run in runs for source in run["Sources"])),
        "Runs": runs,
    }
    anatomy = plan.runs[0].files.anatomy
    with staged() as stage:
        for run, design in zip(runs, designs, strict=True):
            shutil.copyfile(design, stage(fit.folder / run["Design"]))
        for target, path in zip(
            fit.run_likelihood_files(record), run_likelihoods if len(runs) > 1 else [], strict=False
        ):
            # The group level can then leave a run out. It has no use for null maps.
            own = load_likelihood(path)
            save_likelihood(stage(target), replace(own, null_maps=own.null_maps[:0]))
        shutil.copyfile(likelihood, stage(fit.path("likelihood.npz")))
        write_image(stage(fit.path("desc-brain_mask.nii.gz")), grid.mask_image())
        write_json(stage(fit.path("desc-brain_mask.json")), {"Type": "Brain", "Sources": record["Sources"]})
        write_image(stage(fit.path("underlay.nii.gz")), make_underlay(read_volume(anatomy or mean_image), grid))
        if tissues := plan.runs[0].files.tissues:
            write_image(stage(fit.path("probseg.nii.gz")), grid.image(read_tissues(tissues, grid).T))
        for mapped in contrasts:
            stage_contrast(stage, fit, record, mapped)
        write_json(stage(fit.record_file), record)
        _remove_outdated(fit, record, [mapped.contrast.label for mapped in contrasts])
    return fit.record_file


def publish_dcm(
    out_dir: Path, plan: FitPlan, dcm: DcmPlan, *, fits: Path, regions: Path, timeseries: Sequence[Path]
) -> Path:
    """Save a model space's fits in place of earlier ones of the same runs. Returns their record."""
    saved, runs = DcmFolder(out_dir, plan.entities | {"desc": dcm.label}), [run.files.entities for run in plan.runs]
    space = dcm.space.model_dump(mode="json", exclude_unset=True)
    record = {
        "Description": "Dynamic causal models of these runs",
        **provenance(plan_fingerprint(plan, of_dcm=True)),
        "ModelSpace": space,
        "Design": plan.model.run_design(),
        "Runs": [{"Entities": run.files.entities, "MeanFramewiseDisplacement": run.displacement} for run in plan.runs],
    }
    with staged() as stage:
        for run, path in zip(plan.runs, timeseries, strict=True):
            target = saved.series_file(run.files.entities)
            shutil.copyfile(path, stage(target))
            sidecar = {
                "Description": "Each region's first eigenvariate, adjusted for confounds, in percent signal change",
                "RepetitionTime": run.timing.repetition_time,
                "StartTime": run.timing.start_time,
                **dict(zip(("EchoTime", "MagneticFieldStrength"), dcm.scanner_of(run.files), strict=True)),
            }
            write_json(stage(sidecar_of(target)), {key: value for key, value in sidecar.items() if value is not None})
        shutil.copyfile(regions, stage(saved.path("regions.tsv")))
        write_fits(list(load_fits(fits).values()), lambda name: stage(saved.path(name)))
        write_json(stage(saved.record_file), record)
        _remove_dcms(out_dir, runs, dcm.label)
    return saved.record_file


def _remove_dcms(out_dir: Path, runs: Sequence[Mapping[str, str]], label: str | None = None) -> None:
    for saved in DcmFolder.finished(out_dir, runs[0]["sub"]) if runs else ():
        if label in (None, saved.entities["desc"]) and any(run["Entities"] in runs for run in saved.record()["Runs"]):
            saved.remove()


def stage_contrast(
    stage: Callable[[Path], Path], fit: FitFolder, record: Mapping[str, Any], mapped: MappedContrast
) -> None:
    """Stage a contrast's files and their sidecars."""
    common = {
        "Contrast": mapped.contrast.name,
        "PercentOf": f"{record['Settings']['scaling']} mean",
        "Sources": [f"bids::{fit.path('likelihood.npz').relative_to(fit.out_dir).as_posix()}"],
        "Fingerprint": record["Fingerprint"],
    }
    for kind in mapped.files:
        target = fit.contrast_file(mapped.contrast.label, kind)
        shutil.copyfile(mapped.files[kind], stage(target))
        if kind not in _DESCRIPTIONS:
            continue
        description, units = _DESCRIPTIONS["any_ppm" if kind == "ppm" and mapped.summary["Test"] == "F" else kind]
        classical = kind == "t" or kind.startswith("unshrunk")
        sidecar = {"Description": description, **({"Units": units} if units else {}), **common}
        sidecar |= {key: value for key, value in mapped.summary.items() if not classical or key in _OF_LIKELIHOOD}
        if kind == "classes":
            sidecar["Classes"] = {str(member.value): member.name.lower() for member in VoxelClass}
        write_json(stage(sidecar_of(target)), sidecar)


def _remove_outdated(fit: FitFolder, record: Mapping[str, Any], labels: Sequence[str]) -> None:
    """Remove what the fit replaces: earlier fits of any of its runs, in its space and under its model's name.

    Contrasts added by ``bidsbayes-ppm`` stay for as long as the likelihood that they came from.
    """
    runs = [run["Entities"] for run in record["Runs"]]
    if not fit.record_file.exists():
        _remove_contrasts(fit, ["*"])
    for other in FitFolder.finished(fit.out_dir, fit.entities["sub"]):
        try:
            earlier = other.record()
        except InputError:
            earlier = {"Runs": []}
        if other.stem == fit.stem and earlier.get("Fingerprint") == record["Fingerprint"]:
            fit.record_file.unlink()
            _remove_contrasts(fit, labels)
        elif other.stem == fit.stem or (
            other.entities.get("model") == fit.entities.get("model")
            and any(run["Entities"] in runs for run in earlier["Runs"])
        ):
            _remove_fit(other, [run["Entities"] for run in earlier["Runs"]])


def _remove_fit(fit: FitFolder, runs: Sequence[Mapping[str, str]]) -> None:
    endings = (
        "likelihood.json",
        "likelihood.npz",
        "probseg.nii.gz",
        "underlay.nii.gz",
        "desc-brain_mask.nii.gz",
        "desc-brain_mask.json",
    )
    outdated = [*map(fit.path, endings)]
    outdated += [fit.run_file(run, ending) for run in runs for ending in ("design.tsv", "desc-run_likelihood.npz")]
    if "model" not in fit.entities:
        _remove_dcms(fit.out_dir, runs)
    for path in outdated:
        path.unlink(missing_ok=True)
    _remove_contrasts(fit, ["*"])


def _remove_contrasts(fit: FitFolder, labels: Sequence[str]) -> None:
    for pattern in (fit.contrast_file(label, kind) for label in labels for kind in CONTRAST_FILES | EVIDENCE_FILES):
        for path in (*fit.folder.glob(pattern.name), *fit.folder.glob(sidecar_of(pattern).name)):
            path.unlink()


def _run_record(
    fit: FitFolder, run: RunPlan, summary: Mapping[str, Any], sources: Mapping[str, Path]
) -> dict[str, Any]:
    def address(path: Path) -> str:
        name = next(name for name, root in sources.items() if path.is_relative_to(root))
        return f"bids:{name}:{path.relative_to(sources[name]).as_posix()}"

    files = run.files
    return {
        "Entities": files.entities,
        "Sources": {
            address(path): file_digest(path) for path in (files.bold, files.mask, files.events, files.confounds) if path
        },
        "Design": fit.run_file(files.entities, "design.tsv").name,
        **summary,
        "Notes": list(run.notes),
    }
