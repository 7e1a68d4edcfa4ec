"""Finding subjects' effect and variance maps: our own, or those of FitLins, nilearn and the like."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import DcmFolder, EvidenceFolder, FitFolder
from bidsbayes.derivatives.output_folder import holds_our_results
from bidsbayes.derivatives.records import SubjectRecord
from bidsbayes.derivatives.store import SavedResult
from bidsbayes.inputs.errors import InputError, listing
from bidsbayes.io.map_table import MapTable
from bidsbayes.io.names import POOLED_ENTITIES, entities_of, stem_of
from bidsbayes.statsmodel.modulators import ModulatorSds


@dataclass(frozen=True)
class SavedRun:
    """A run that can be left out: its entities, its mean framewise displacement in mm, and its own results."""

    entities: Mapping[str, str]
    motion: float | None = None
    likelihood: Path | None = None
    conditions: tuple[str, ...] = ()
    filtered_out: bool = False


@dataclass(frozen=True)
class SavedMaps:
    """One subject's results for one session and task.

    Attributes
    ----------
    maps : for each contrast's name, the effect and variance files of its independent parts (one, if runs were pooled)
    weights : each contrast's weights, and ``settings`` the model, for our own results
    nodes : for each contrast, the nodes whose result it is, with the names that it has there
    modulator_sds, effects : the modulators' sds; the conditions and modulators that each contrast is of
    totals : if the maps are models' log evidences, those of the whole volume
    result, record : where our own results are, and what they were made from
    """

    entities: Mapping[str, str]
    runs: tuple[SavedRun, ...]
    maps: Mapping[str, Sequence[tuple[Path, Path | None]]]
    weights: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    settings: Mapping[str, Any] | None = None
    conditions: tuple[str, ...] = ()
    nodes: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    modulator_sds: ModulatorSds = field(default_factory=dict)
    effects: Mapping[str, set[str]] = field(default_factory=dict)
    totals: Mapping[str, float] = field(default_factory=dict)
    result: SavedResult[Any] | None = None
    record: SubjectRecord[Any] | None = field(default=None, repr=False)


def fingerprints(results: Iterable[SavedMaps]) -> dict[str, Fingerprint]:
    """That of each of our own results, by its record's name."""
    return {
        saved.result.record_file.name: saved.record.Fingerprint for saved in results if saved.result and saved.record
    }


def find_maps(root: Path) -> list[SavedMaps]:
    """Every subject's maps in a folder."""
    if not holds_our_results(root):
        return _foreign_maps(root)
    return [saved_maps(fit) for fit in FitFolder.finished(root)]


def listed_maps(table: MapTable) -> list[SavedMaps]:
    """The maps that a user's table lists. They are of a contrast that has the table's name."""
    space = {"space": table.space} if table.space else {}
    return [
        SavedMaps({"sub": label, **space}, (SavedRun({"sub": label}),), {table.path.stem: [(row.effect, row.variance)]})
        for label, row in table.rows.items()
    ]


def find_evidence(root: Path) -> list[SavedMaps]:
    """Every subject's maps of log evidence, by the models' names."""
    if not holds_our_results(root):
        return _foreign_evidence(root)
    return [_saved_evidence(saved) for saved in EvidenceFolder.finished(root)]


def _saved_evidence(saved: EvidenceFolder) -> SavedMaps:
    record = saved.record()
    models = record.Models
    return SavedMaps(
        saved.entities,
        _runs_of(record),
        {name: [(saved.file("evidence", model=model.Label), None)] for name, model in models.items()},
        settings={name: model.Design for name, model in models.items()} | {"--prior": record.Prior},
        totals={name: model.Total for name, model in models.items()},
        result=saved,
        record=record,
    )


def find_dcms(root: Path, label: str | None = None) -> list[SavedMaps]:
    """Every subject's fits of one model file (default: of any)."""
    return [_saved_dcm(saved) for saved in DcmFolder.finished(root) if label in (None, saved.entities["desc"])]


def _saved_dcm(saved: DcmFolder) -> SavedMaps:
    record = saved.record()
    space = {key: value for key, value in record.ModelSpace.items() if key != "families"}
    return SavedMaps(
        saved.entities,
        _runs_of(record),
        {saved.entities["desc"]: [(saved.file("fits"), None)]},
        settings=record.Design | {"the DCM model file": space},
        result=saved,
        record=record,
    )


def _runs_of(record: SubjectRecord[Any]) -> tuple[SavedRun, ...]:
    return tuple(SavedRun(run.Entities, run.MeanFramewiseDisplacement) for run in record.Runs)


def _foreign_evidence(root: Path) -> list[SavedMaps]:
    """Files named as ours are, or SPM's own in ``sub-<label>/<model>/LogEv.nii``."""
    named = [(entities_of(path), path) for path in root.rglob("sub-*_model-*_stat-logEvidence_*statmap.nii*")]
    named += [
        ({"sub": path.parts[-3][4:], "model": path.parent.name}, path) for path in root.glob("sub-*/*/LogEv.nii*")
    ]
    found: dict[str, dict[str, list[tuple[Path, Path | None]]]] = {}
    for entities, path in sorted(named, key=lambda pair: pair[1]):
        if "derivatives" not in path.relative_to(root).parts:
            maps = found.setdefault(
                stem_of({k: v for k, v in entities.items() if k not in ("model", "stat", "desc")}), {}
            )
            if (first := maps.setdefault(entities["model"], [(path, None)])[0][0]) != path:
                raise InputError(f"{first} and {path} are versions of one map. Keep one.")
    return [SavedMaps(entities_of(stem), (SavedRun(entities_of(stem)),), maps) for stem, maps in found.items()]


def saved_maps(fit: FitFolder) -> SavedMaps:
    """One of our own fits."""
    record = fit.record()
    summaries = fit.contrasts()
    runs = tuple(
        SavedRun(run.Entities, run.MeanFramewiseDisplacement, path, tuple(run.Conditions))
        for run, path in zip(record.Runs, fit.run_likelihood_files(record), strict=True)
    )
    weights = {summary.Contrast: summary.Weights for summary in summaries.values() if summary.Estimate is None}
    maps = {
        summary.Contrast: [(fit.contrast_file(label, "unshrunk_effect"), fit.contrast_file(label, "unshrunk_variance"))]
        for label, summary in summaries.items()
        if summary.Contrast in weights or summary.Contrast in record.Nodes
    }
    # Weights cannot vouch for what a node makes of some runs, so then the nodes themselves must be the same.
    nodes = [node for node in record.Model["Nodes"] if node["Level"] in ("Session", "Subject")]
    return SavedMaps(
        fit.entities,
        runs,
        maps,
        weights=weights,
        settings=record.Design | {"Nodes": [node for node in nodes if node["Model"]["X"] != [1]]},
        conditions=tuple(record.Conditions),
        nodes=record.Nodes,
        modulator_sds=record.modulator_sds,
        effects={summary.Contrast: summary.estimate.effects for summary in summaries.values()},
        result=fit,
        record=record,
    )


def _foreign_maps(root: Path) -> list[SavedMaps]:
    """A subject's pooled map is used if there is one, and otherwise those of its runs."""
    found: dict[tuple[str, str], list[Path]] = {}
    for path in sorted(root.rglob("sub-*_stat-effect_*statmap.nii*")):
        entities = entities_of(path)
        if "contrast" in entities and "derivatives" not in path.relative_to(root).parts:
            shared = {
                key: value
                for key, value in entities.items()
                if key not in (*POOLED_ENTITIES, "contrast", "stat", "desc")
            }
            found.setdefault((stem_of(shared), entities["contrast"]), []).append(path)
    saved = []
    for (stem, contrast), paths in found.items():
        paths = [path for path in paths if "run" not in entities_of(path)] or paths
        if len({tuple(entities_of(path).get(key) for key in POOLED_ENTITIES) for path in paths}) < len(paths):
            raise InputError(
                f"{listing(paths, 4)} are versions of one map. Give the folder that holds just one of them."
            )
        variances = [path.with_name(path.name.replace("_stat-effect_", "_stat-variance_")) for path in paths]
        parts = [(path, other if other.exists() else None) for path, other in zip(paths, variances, strict=True)]
        saved.append(
            SavedMaps(entities_of(stem), tuple(SavedRun(entities_of(path)) for path in paths), {contrast: parts})
        )
    return saved
