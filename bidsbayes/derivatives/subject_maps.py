"""Finding subjects' effect and variance maps: our own, or those of FitLins, nilearn and the like."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import DcmFolder, EvidenceFolder, FitFolder
from bidsbayes.derivatives.output_folder import holds_our_results
from bidsbayes.derivatives.records import SubjectRecord
from bidsbayes.derivatives.store import SavedResult
from bidsbayes.glm.estimates import Estimate
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.map_table import MapTable
from bidsbayes.io.names import POOLED_ENTITIES, describes, entities_of, stem_of
from bidsbayes.statsmodel.modulators import ModulatorSds

_COUNTED = "its map is of the same scans as others, which are used"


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
    f_contrasts : the F contrasts of its conditions
    totals : if the maps are models' log evidences, those of the whole volume
    left_out : the entities of each run or map of this task that is not in it, and why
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
    f_contrasts: Mapping[str, Estimate] = field(default_factory=dict)
    totals: Mapping[str, float] = field(default_factory=dict)
    left_out: tuple[tuple[Mapping[str, str], str], ...] = ()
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
                raise _versions_error(first, path)
    return _each_scan_once(
        [SavedMaps(entities_of(stem), (SavedRun(entities_of(stem)),), maps) for stem, maps in found.items()]
    )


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
    settings = record.Design | {"Nodes": [node for node in nodes if node["Model"]["X"] != [1]]}
    if record.SizesWholeResponse:
        settings["the meaning of an effect with derivatives"] = "the whole response"
    return SavedMaps(
        fit.entities,
        runs,
        maps,
        weights=weights,
        settings=settings,
        conditions=tuple(record.Conditions),
        nodes=record.Nodes,
        modulator_sds=record.modulator_sds,
        effects={summary.Contrast: summary.estimate.effects for summary in summaries.values()},
        f_contrasts={
            summary.Contrast: summary.estimate
            for summary in fit.contrasts("F").values()
            if summary.estimate.runs is None and not summary.estimate.parts
        },
        result=fit,
        record=record,
    )


def _foreign_maps(root: Path) -> list[SavedMaps]:
    """The maps of one session, task and contrast are the parts of one result."""
    singles: dict[str, SavedMaps] = {}
    volumes = sorted(root.rglob("sub-*_stat-effect_*statmap.nii*"))
    for path in volumes or sorted(root.rglob("sub-*_stat-effect_*statmap.dscalar.nii")):
        named = entities_of(path)
        if "contrast" not in named or "derivatives" in path.relative_to(root).parts:
            continue
        entities = {key: value for key, value in named.items() if key not in ("stat", "desc")}
        variance = path.with_name(path.name.replace("_stat-effect_", "_stat-variance_"))
        maps = {named["contrast"]: [(path, variance if variance.exists(follow_symlinks=False) else None)]}
        single = SavedMaps(entities, (SavedRun(named),), maps)
        if (first := singles.setdefault(stem_of(entities), single)) is not single:
            raise _versions_error(first.maps[named["contrast"]][0][0], path)
    results: dict[tuple[str, str], list[SavedMaps]] = {}
    for single in _each_scan_once(list(singles.values())):
        shared = {key: value for key, value in single.entities.items() if key not in (*POOLED_ENTITIES, "contrast")}
        results.setdefault((stem_of(shared), single.entities["contrast"]), []).append(single)
    return [
        SavedMaps(
            entities_of(stem),
            tuple(part.runs[0] for part in parts),
            {contrast: [part.maps[contrast][0] for part in parts]},
            left_out=tuple(omission for part in parts for omission in part.left_out),
        )
        for (stem, contrast), parts in results.items()
    ]


def _versions_error(first: Path, second: Path) -> InputError:
    """FitLins gives each node a folder, in which a subject's only run or session has the same name."""
    tops = [Path(*takewhile(lambda part: not part.startswith("sub-"), path.parts)) for path in (first, second)]
    remedy = "Move one of them to another folder."
    if tops[0] != tops[1]:
        remedy = f"Choose one folder, as with --derivatives {max(tops)}"
    return InputError(f"{first} and {second} are versions of one map. {remedy}")


def _each_scan_once(found: Sequence[SavedMaps]) -> list[SavedMaps]:
    """FitLins saves the same scans' maps for each run, each session and the subject. Only one level may count.

    Sessions' maps are used rather than their pool, since visits can then be chosen and contrasted. Within a session,
    the pool of its runs is used rather than the runs.
    """
    families: dict[str, list[SavedMaps]] = {}
    for saved in found:
        shared = {key: value for key, value in saved.entities.items() if key not in (*POOLED_ENTITIES, "ses")}
        families.setdefault(stem_of(shared), []).append(saved)
    used = []
    for family in families.values():
        sessions = [saved for saved in family if "ses" in saved.entities] or family
        pools = [saved.entities for saved in sessions if "run" not in saved.entities]
        kept = [
            saved
            for saved in sessions
            if not any(pool != saved.entities and describes(pool, saved.entities) for pool in pools)
        ]
        twice = [saved.entities for saved in family if saved not in kept]
        used += [replace(kept[0], left_out=tuple((entities, _COUNTED) for entities in twice)), *kept[1:]]
    return used
