"""What a plan still needs, and what a killed job has left behind."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.derivatives.folders import (
    CONTRAST_FILES,
    DCM_ENDINGS,
    EVIDENCE_FILES,
    DcmFolder,
    EvidenceFolder,
    FitFolder,
    report_file,
    sidecar_of,
)
from bidsbayes.derivatives.records import fingerprint, is_current
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.model import MapSettings
from bidsbayes.inputs.text import read_json
from bidsbayes.io.files import TEMPORARY_NAMES
from bidsbayes.io.names import entities_of

_OWNERS = "owners.txt"


def plan_fingerprint(plan: FitPlan, *, of_dcm: bool = False) -> dict[str, str]:
    """Everything that a fit's files, or those of its DCM, depend on."""
    files = [
        path for run in plan.runs for path in (run.files.bold, run.files.mask, run.files.events, run.files.confounds)
    ]
    files += [plan.runs[0].files.anatomy, *plan.runs[0].files.tissues]
    settings: list[object] = [
        plan.model.model_dump(mode="json", include={"Nodes", "Edges"}),
        [(one.name, one.label, one.estimate.model_dump()) for one in plan.contrasts],
        [(run.timing.repetition_time, run.timing.start_time) for run in plan.runs],
    ]
    if of_dcm and (dcm := plan.dcm):
        files += [dcm.file.parent / image for one in dcm.space.regions.values() if (image := one.mask or one.atlas)]
        settings += [dcm.space.model_dump(mode="json"), [dcm.scanner_of(run.files) for run in plan.runs]]
    return fingerprint(filter(None, files), settings)


def is_finished(plan: FitPlan, out_dir: Path) -> bool:
    """Whether all of a fit's results are whole, and came from these inputs and settings."""
    with suppress(InputError):
        if plan.dcm:
            saved = DcmFolder(out_dir, plan.entities | {"desc": plan.dcm.label})
            files = [*map(saved.path, DCM_ENDINGS[:-1]), *(saved.series_file(run.files.entities) for run in plan.runs)]
            if not (
                saved.record_file.exists() and is_current(saved.record_file, plan_fingerprint(plan, of_dcm=True), files)
            ):
                return False
        return not plan.conditions or _has_maps(plan, FitFolder(out_dir, plan.entities))
    return False


def _has_maps(plan: FitPlan, fit: FitFolder) -> bool:
    record, settings = fit.record(), plan.model.settings
    files = [*map(fit.path, ("likelihood.npz", "underlay.nii.gz")), *fit.run_likelihood_files(record)]
    files += [fit.folder / run["Design"] for run in record["Runs"]]
    for contrast in plan.contrasts:
        files += [
            fit.contrast_file(contrast.label, kind)
            for kind in (CONTRAST_FILES if contrast.estimate.test == "t" else EVIDENCE_FILES)
        ]
        sidecar = read_json(sidecar_of(fit.contrast_file(contrast.label, "ppm")))
        if MapSettings.of_sidecar(sidecar).maps != settings.maps:
            return False
    return all(path.is_file() for path in files) and record["Plan"] == plan_fingerprint(plan)


def has_report(subject: str, out_dir: Path) -> bool:
    """Whether a subject's report is newer than all of its records."""
    report, kinds = report_file(out_dir, subject), (FitFolder, DcmFolder, EvidenceFolder)
    records = [saved.record_file for kind in kinds for saved in kind.finished(out_dir, subject)]
    return report.is_file() and all(path.stat().st_mtime_ns <= report.stat().st_mtime_ns for path in records)


def clear_leftovers(out_dir: Path, owners: Iterable[str]) -> None:
    """Remove the work and the temporary files of killed jobs. An owner is a subject's and a task's part of a name.

    Other jobs may be running in this folder, so nothing else is touched.
    """
    owners = set(owners)
    for path in out_dir.glob(f".work-*/{_OWNERS}"):
        with suppress(OSError):
            if owners & set(path.read_text().split()):
                shutil.rmtree(path.parent)
    for subject in {entities_of(owner)["sub"] for owner in owners}:
        for path in (
            *out_dir.glob(f"{TEMPORARY_NAMES}sub-{subject}.html"),
            *out_dir.glob(f"sub-{subject}/**/{TEMPORARY_NAMES}*"),
        ):
            task = entities_of(path.name.split(".", 2)[2]).get("task")
            if task is None or f"sub-{subject}_task-{task}" in owners:
                path.unlink(missing_ok=True)


@contextmanager
def work_folder(out_dir: Path, owners: Sequence[str]) -> Iterator[Path]:
    """A folder that is removed on leaving or, after a kill, by the next job that has one of its owners."""
    with TemporaryDirectory(prefix=".work-", dir=out_dir, ignore_cleanup_errors=True) as folder:
        Path(folder, _OWNERS).write_text("\n".join(owners))
        yield Path(folder)
