"""What a subject's inputs held when its fit began, and whether saved results were made from just that."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.analyses.subject.run_plan import RunPlan
from bidsbayes.derivatives.fingerprint import Fingerprint, sample_digest
from bidsbayes.derivatives.folders import DcmFolder, EvidenceFolder, FiguresFolder, FitFolder, report_file
from bidsbayes.derivatives.links import address_of, nearby_files, parse_address
from bidsbayes.derivatives.records import BadScanList, LeftOutRun, SourceRun, SubjectRecord, without_folders
from bidsbayes.derivatives.store import SavedResult
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.inputs.dense import is_dense_file
from bidsbayes.inputs.images import read_header
from bidsbayes.io.dataset import Dataset, listed_subjects
from bidsbayes.io.files import digest, file_digest
from bidsbayes.io.meshes import find_meshes
from bidsbayes.io.names import sidecar_of
from bidsbayes.io.places import region_files
from bidsbayes.io.runs import RunFiles


class Snapshot(BaseModel):
    """A fit's inputs. It is taken before they are used, so that a later change can never pass as fitted.

    Attributes
    ----------
    anatomy : list of str
        The digests of the T1w, the tissue maps, the meshes, and the user's masks and atlases.
    region_images : dict
        The digest of each DCM region's mask or atlas.
    """

    runs: list[SourceRun]
    left_out: list[LeftOutRun]
    nearby: list[str]
    listed: bool
    anatomy: list[str]
    region_images: dict[str, str]

    @property
    def data(self) -> list[Any]:
        """All of the runs that their likelihoods depend on."""
        return [[list(run.Sources.values()), list(run.Samples.values()), run.Timing] for run in self.runs]

    @property
    def digest(self) -> str:
        """Of every input's content."""
        return digest([self.data, self.anatomy, self.region_images])

    @property
    def record_keys(self) -> dict[str, Any]:
        """What every record of a subject takes from it, besides its runs."""
        return {"LeftOut": self.left_out, "Nearby": self.nearby, "Listed": self.listed}

    def with_bad_scans(self, found: Iterable[BadScanList]) -> Self:
        """The snapshot, with what reading each run has since shown."""
        runs = [run.model_copy(update={"BadScans": bad}) for run, bad in zip(self.runs, found, strict=True)]
        return self.model_copy(update={"runs": runs})

    def is_known_to(self, record: SubjectRecord[Any]) -> bool:
        """Whether a record has accounted for every run that the study now has."""
        return set(self.nearby) <= set(record.Nearby or ())


def take_snapshot(plan: FitPlan) -> Snapshot:
    """Read every input once."""
    first = plan.runs[0].files
    return Snapshot(
        runs=[_source_run(run, plan.sources) for run in plan.runs],
        left_out=[
            LeftOutRun(Entities=dict(one.entities), Reason=one.reason, Contrast=one.contrast) for one in plan.omitted
        ],
        nearby=nearby_files(plan.sources, plan.entities),
        listed=plan.entities["sub"] in listed_subjects(list(plan.sources.values())[-1]),
        anatomy=[
            file_digest(path)
            for path in (first.anatomy, *first.tissues, *_mesh_files(first), *region_files(plan.regions))
            if path
        ],
        region_images=plan.dcm.region_digests() if plan.dcm else {},
    )


def _mesh_files(run: RunFiles) -> list[Path]:
    if not is_dense_file(run.bold):
        return []
    found = find_meshes(run.bold, read_header(run.bold, dense=True).layout, run.mask)
    return [path for files in found.values() for path in files.paths]


def _source_run(run: RunPlan, sources: Mapping[str, Path]) -> SourceRun:
    files = run.files
    images = files.images
    tables = [path for path in (files.events, files.confounds) if path]
    if files.confounds and sidecar_of(files.confounds).is_file():
        tables.append(sidecar_of(files.confounds))
    bold = parse_address(address_of(files.bold, sources))[1]
    return SourceRun(
        Entities=files.entities,
        MeanFramewiseDisplacement=run.displacement,
        Sources={address_of(path, sources): file_digest(path) for path in (*images, *tables)},
        Samples={address_of(path, sources): sample_digest(path) for path in (*images, files.acquired) if path},
        Timing={name: Dataset(root, []).timing(bold) for name, root in sources.items()},
    )


def likelihood_fingerprint(plan: FitPlan, snapshot: Snapshot) -> Fingerprint:
    """All that a fit's likelihood depends on."""
    settings: list[object] = [plan.model.run_design(), plan.timings, plan.model.settings.random_seed]
    if is_dense_file(plan.runs[0].files.bold):
        settings.append([*map(file_digest, _mesh_files(plan.runs[0].files))])
    if plan.across_tasks:
        settings.append(plan.conditions)
    return Fingerprint.from_contents(snapshot.data, settings)


def plan_fingerprint(plan: FitPlan, snapshot: Snapshot, *, of_dcm: bool = False) -> Fingerprint:
    """All that a fit's files, or those of its DCM, depend on."""
    settings: list[object] = [
        plan.model.model_dump(mode="json", include={"Nodes", "Edges"}),
        [(one.name, one.label, one.estimate.model_dump()) for one in plan.contrasts],
        plan.timings,
        dict(plan.modulator_sds),
    ]
    if regions := plan.regions.model_dump(exclude_defaults=True):
        settings.append(without_folders(regions))
    if of_dcm and (dcm := plan.dcm):
        settings += [dcm.content(), snapshot.region_images, [dcm.scanner_of(run.files) for run in plan.runs]]
    return Fingerprint.from_contents([snapshot.data, snapshot.anatomy], settings)


def is_finished(plan: FitPlan, out_dir: Path) -> bool:
    """Whether all of a fit's results are whole, and came from these inputs and settings."""
    fit = FitFolder(out_dir, plan.entities) if plan.conditions else None
    dcm = DcmFolder(out_dir, plan.entities | {"desc": plan.dcm.label}) if plan.dcm else None
    results: list[SavedResult[Any]] = [saved for saved in (fit, dcm) if saved]
    if not all(saved.is_whole() for saved in results):
        return False
    snapshot = take_snapshot(plan)
    if not all(snapshot.is_known_to(saved.record()) for saved in results):
        return False
    if dcm and not dcm.is_current(plan_fingerprint(plan, snapshot, of_dcm=True)):
        return False
    # Maps stay as ``bidsbayes-ppm`` left them for as long as the command that first made them is the same.
    return fit is None or fit.record().Plan == plan_fingerprint(plan, snapshot)


def has_report(subject: str, out_dir: Path, figures: FigureFormat | None = None) -> bool:
    """Whether a subject's report is newer than all of its records, and has its figures if any are wanted."""
    report = report_file(out_dir, subject)
    saved = FiguresFolder.from_report(report)
    if figures and not (report.is_file() and saved.is_current(saved.fingerprint(figures))):
        return False
    kinds = (FitFolder, DcmFolder, EvidenceFolder)
    records = [saved.record_file for kind in kinds for saved in kind.finished(out_dir, subject)]
    return report.is_file() and all(path.stat().st_mtime_ns <= report.stat().st_mtime_ns for path in records)
