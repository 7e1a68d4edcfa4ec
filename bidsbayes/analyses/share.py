"""Gathering just what a site must send for the group level."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from bidsbayes.analyses.cohort.results import refuse_stale
from bidsbayes.analyses.cohort.selector import Person
from bidsbayes.analyses.cohort.study import Study
from bidsbayes.analyses.configuration import ShareConfiguration
from bidsbayes.derivatives.folders import DcmFolder, EvidenceFolder, FitFolder
from bidsbayes.derivatives.links import input_places
from bidsbayes.derivatives.output_folder import describe_output_folder, named_folder, require_results
from bidsbayes.derivatives.subject_maps import SavedMaps, find_dcms, find_evidence, find_maps
from bidsbayes.inputs.errors import MissingInputError, NothingSelectedError, OutputError, UsageError, listing, suggest
from bidsbayes.inputs.exclusions import BY_THE_USER, excluded_names
from bidsbayes.io.names import OWN_SPACES, excluded_entities, is_on_surface

logger = logging.getLogger(__name__)

_CONTENTS: dict[type, str] = {
    FitFolder: "GLM fits: each voxel's estimates and their variances, inside the brain mask",
    EvidenceFolder: "comparisons of models: each voxel's log evidence",
    DcmFolder: "DCM fits, with their regions' mean time series, confounds and events",
}


def share_results(configuration: ShareConfiguration) -> str:
    """Copy what a group analysis reads into a new folder, whole or not at all. Returns what its README says."""
    source = named_folder(configuration.out_dir, configuration.name)
    target = configuration.new_dir
    require_results(source)
    if target.is_relative_to(configuration.out_dir) or (
        target.exists() and (target.is_file() or any(target.iterdir()))
    ):
        raise OutputError(f"{target} is not empty, or is inside the results. Choose a new folder.")
    results = _to_share(source, excluded_names(configuration.exclude))
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".work-", dir=target.parent) as work:
        draft = Path(work, "shared")
        describe_output_folder(draft, {})
        for saved in results:
            _copy(saved, draft)
        contents = _contents(results, sum(path.stat().st_size for path in draft.rglob("*") if path.is_file()))
        (draft / "README").write_text(contents, encoding="utf-8")
        draft.replace(target)
    return contents


def _to_share(source: Path, excluded: Sequence[str]) -> list[SavedMaps]:
    """The results of those who are still in the study. The centre cannot check them against it, so this does."""
    results = [*find_maps(source), *find_evidence(source), *find_dcms(source)]
    labels = sorted({saved.entities["sub"] for saved in results})
    reasons = {}
    for name in excluded:
        rule = excluded_entities(name)
        if len(rule) > 1 or rule["sub"] not in labels:
            raise UsageError(
                f"--exclude names '{name}', but here it takes whole subjects. {suggest(rule['sub'], labels)}"
            )
        reasons[rule["sub"]] = BY_THE_USER
    places = input_places(source)
    roots = (place for name in ("raw", "preprocessed") for place in places.get(name, ()) if place.is_dir())
    study = Study(source, next(roots, None))
    reasons |= dict.fromkeys(study.departed(results), "it has left the study")
    for label, reason in sorted(reasons.items()):
        logger.info(f"Left out: sub-{label}: {reason}.")

    kept = []
    for saved in results:
        if saved.entities["sub"] in reasons:
            continue
        # The mask of a run that is in no template may be the whole head.
        if saved.entities.get("space") in OWN_SPACES and not isinstance(saved.result, DcmFolder):
            logger.info(f"Left out: the maps of sub-{saved.entities['sub']}, which are in its own space.")
        else:
            kept.append(saved)
    if not kept:
        raise NothingSelectedError(f"{source} has no results that a group could use. Run the participant level first.")
    changes = ((saved.entities["sub"], study.changes(saved)) for saved in kept)
    refuse_stale({Person("", label): found for label, found in changes if found})
    return kept


def _copy(saved: SavedMaps, out_dir: Path) -> None:
    result = saved.result
    assert result and saved.record
    copy = type(result)(out_dir, result.entities)
    shared = set(result.named_files(output for output in result.outputs.values() if output.shared))
    with copy.saving(saved.record) as stage:
        for path in sorted(shared & result.own_files().keys()):
            if not path.is_file():
                raise MissingInputError(f"{path} is missing. Run the participant level again.")
            shutil.copyfile(path, stage(copy.folder / path.name))


def _contents(results: Sequence[SavedMaps], n_bytes: int) -> str:
    subjects = sorted({f"sub-{saved.entities['sub']}" for saved in results})
    kinds = Counter(type(saved.result) for saved in results)
    lines = [
        f"Results for a bidsbayes group analysis, {n_bytes / 2**20:.1f} MB in all.",
        f"Subjects ({len(subjects)}): {listing(subjects, len(subjects))}.",
        "",
        "It holds:",
        *(f"- {_CONTENTS[kind]} ({count})" for kind, count in kinds.items()),
        *(
            ["- the cortical meshes that they lie on"]
            if any(is_on_surface(saved.entities) for saved in results)
            else []
        ),
        "- their records: labels, the names and digests of input files, models, counts of events, and head motion",
        "",
        "It holds no anatomical image, no face, no voxel's time series, no report, no log and no covariate.",
        "If the group's model needs covariates, add a participants.tsv with just those columns.",
    ]
    return "\n".join(lines) + "\n"
