"""Finding preprocessed runs, and the files that belong to each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bidsbayes.inputs.errors import (
    InputError,
    MissingInputError,
    NothingSelectedError,
    SubjectFaults,
    UsageError,
    listing,
    suggest,
)
from bidsbayes.inputs.exclusions import BY_THE_USER
from bidsbayes.inputs.text import read_json
from bidsbayes.io.dataset import IMAGE_EXTENSIONS, Dataset, list_subjects, listed_subjects
from bidsbayes.io.names import GRID_ENTITIES, describes, entities_of, excluded_entities, run_name, stem_of

NATIVE = "native"


@dataclass(frozen=True)
class Selection:
    """Which runs to analyse. Anything left empty selects all.

    BOLD files must pass all of the pybids ``queries``, and be none of the ``excluded`` subjects and runs.
    """

    subjects: Sequence[str] = ()
    sessions: Sequence[str] = ()
    tasks: Sequence[str] = ()
    space: str | None = None
    queries: Sequence[Mapping[str, Any]] = ()
    excluded: Sequence[str] = ()

    def excludes(self, entities: Mapping[str, str]) -> bool:
        """Whether the user has left out this run, or its subject."""
        return any(describes(excluded_entities(name), entities) for name in self.excluded)


@dataclass(frozen=True)
class Omission:
    """A subject or a run that the study has, and that is not fitted."""

    entities: Mapping[str, str]
    reason: str


@dataclass(frozen=True)
class RunFiles:
    """A run. ``metadata`` is its sidecars' content, over the raw run's. ``tissues`` are maps of GM, WM and CSF.

    A run that is ``at_rest`` needs no events, and gets no GLM. ``acquired`` is its raw image, if we made it.
    """

    bold: Path
    entities: dict[str, str]
    metadata: dict[str, Any]
    mask: Path | None
    events: Path | None
    confounds: Path | None
    anatomy: Path | None
    tissues: tuple[Path, ...] = ()
    at_rest: bool = False
    acquired: Path | None = None


def is_preprocessed(root: Path) -> bool:
    """Whether a data set holds derivatives. The answer is the same for all of its subjects."""
    list_subjects(root)
    derived = str(read_json(root / "dataset_description.json").get("DatasetType")).lower() == "derivative"
    return derived or any(
        path for level in ("", "ses-*/") for path in root.glob(f"sub-*/{level}func/*_desc-preproc_bold.*")
    )


def find_runs(
    bids_dir: Path, derivatives: Path | None, selection: Selection, faults: SubjectFaults, omitted: list[Omission]
) -> list[RunFiles]:
    """The selected runs of ``derivatives``, or of ``bids_dir`` if that is itself preprocessed.

    What is left out joins ``omitted``.
    """
    root = derivatives or bids_dir
    subjects = _subjects([bids_dir, root], selection, omitted)
    prepared = Dataset(root, subjects)
    raw = Dataset(bids_dir, subjects) if derivatives else prepared
    images = _magnitudes(prepared.images("bold", selection.queries))
    if not any("desc" in query for query in selection.queries):
        images = [path for path in images if entities_of(path).get("desc") == "preproc"]
    if not images and any((root / f"sub-{label}").is_dir() for label in subjects):
        raise NothingSelectedError(
            f"{root} has no preprocessed BOLD volume (*_desc-preproc_bold.nii.gz)"
            f"{f' that passes {listing(selection.queries)}' if selection.queries else ''}. Give fMRIPrep's output "
            f"folder with --derivatives. Surface data cannot be used; after '--level minimal', rerun it with '--level "
            f"full'."
        )
    images = images and _in_one_space(_of_sessions_and_tasks(images, selection), selection.space)
    wanted = subjects
    if not selection.subjects:
        acquired = (path for path in raw.images("bold", _for_raw(selection)) if _is_selected(path, selection))
        wanted = [entities_of(path).get("sub", "") for path in acquired] if derivatives else []
    for label in sorted(set(wanted) - {entities_of(path)["sub"] for path in images} - {""}):
        with faults.of(label):
            raise MissingInputError(
                f"sub-{label} was not preprocessed, or has none of the selected runs: {root} has no such BOLD image of "
                f"it. Preprocess it, or leave it out with --participant-label."
            )
    return _gather_all(_not_excluded(images, selection, omitted), prepared, raw, faults)


def find_raw(
    bids_dir: Path, selection: Selection, faults: SubjectFaults, omitted: list[Omission]
) -> tuple[list[RunFiles], dict[str, list[Path]]]:
    """The selected raw runs, each with the T1w of its session or else the first; and all T1w and T2w images."""
    raw = Dataset(bids_dir, _subjects([bids_dir], selection, omitted))
    anatomical = {suffix: _magnitudes(raw.images(suffix)) for suffix in ("T1w", "T2w")}
    images = _magnitudes(raw.images("bold", _for_raw(selection)))
    if not images:
        if selection.queries:
            raise NothingSelectedError(f"No BOLD image of {bids_dir} passes {listing(selection.queries)}.")
        anatomical["T1w"] = _of_sessions_and_tasks(anatomical["T1w"], selection)
    else:
        images = _not_excluded(_of_sessions_and_tasks(images, selection), selection, omitted)
    heads = by_subject(anatomical["T1w"])
    runs = []
    for run in _gather_all(images, raw, raw, faults):
        own = heads.get(run.entities["sub"], [])
        runs.append(replace(run, anatomy=min(own, key=lambda t1w: t1w.parents[1] != run.bold.parents[1], default=None)))
    return runs, anatomical


def _for_raw(selection: Selection) -> list[dict[str, Any]]:
    derived = (*GRID_ENTITIES, "desc")
    return [{key: value for key, value in query.items() if key not in derived} for query in selection.queries]


def _is_selected(path: Path, selection: Selection) -> bool:
    entities = entities_of(path)
    return all(
        not labels or entities.get(key) in [label.removeprefix(f"{key}-") for label in labels]
        for key, labels in (("ses", selection.sessions), ("task", selection.tasks))
    )


def _subjects(roots: Sequence[Path], selection: Selection, omitted: list[Omission]) -> list[str]:
    available = sorted({label for root in roots for label in list_subjects(root)})
    subjects = list(dict.fromkeys(label.removeprefix("sub-") for label in selection.subjects)) or available
    for label in subjects:
        if label not in available:
            raise NothingSelectedError(f"sub-{label} is not in {roots[0]}. {suggest(label, available)}")
    if not subjects:
        raise NothingSelectedError(f"{roots[-1]} has no sub-* folders. Check the path.")
    _check_exclusions(roots, selection, available)
    excluded = [label for label in subjects if selection.excludes({"sub": label})]
    omitted += [Omission({"sub": label}, BY_THE_USER) for label in excluded]
    return [label for label in subjects if label not in excluded]


def _check_exclusions(roots: Sequence[Path], selection: Selection, available: Sequence[str]) -> None:
    """Refuse an exclusion that names nothing in the whole study, since it is probably misspelt."""
    for name in selection.excluded:
        rule = excluded_entities(name)
        if rule["sub"] not in available:
            if rule["sub"] in listed_subjects(roots[0]):
                continue
            known = [f"sub-{label}" for label in available]
        elif len(rule) == 1:
            continue
        else:
            runs = [entities_of(path) for root in roots for path in Dataset(root, [rule["sub"]]).images("bold")]
            if any(describes(rule, run) for run in runs):
                continue
            known = list(dict.fromkeys(map(run_name, runs)))
        raise UsageError(f"--exclude names '{name}', which matches nothing in the study. {suggest(name, known)}")


def _not_excluded(images: Sequence[Path], selection: Selection, omitted: list[Omission]) -> list[Path]:
    excluded = [path for path in images if selection.excludes(entities_of(path))]
    for path in excluded:
        omitted.append(Omission({key: value for key, value in entities_of(path).items() if key != "desc"}, BY_THE_USER))
    return [path for path in images if path not in excluded]


def by_subject(images: Sequence[Path]) -> dict[str, list[Path]]:
    """Files, by their subject's label."""
    subjects: dict[str, list[Path]] = {}
    for path in images:
        subjects.setdefault(entities_of(path)["sub"], []).append(path)
    return subjects


def _gather_all(images: Sequence[Path], prepared: Dataset, raw: Dataset, faults: SubjectFaults) -> list[RunFiles]:
    runs = []
    for label, own in by_subject(images).items():
        with faults.of(label):
            for path in _without_single_echoes(own):
                with faults.of(label):
                    runs.append(_gather(path, prepared, raw))
    return runs


def _magnitudes(images: list[Path]) -> list[Path]:
    return [path for path in images if entities_of(path).get("part", "mag") == "mag" and "sub" in entities_of(path)]


def _of_sessions_and_tasks(images: list[Path], selection: Selection) -> list[Path]:
    images = _with_labels(images, "ses", [label.removeprefix("ses-") for label in selection.sessions])
    return _with_labels(images, "task", [label.removeprefix("task-") for label in selection.tasks])


def _with_labels(images: list[Path], entity: str, labels: Sequence[str]) -> list[Path]:
    known = sorted({entities_of(path).get(entity, "") for path in images} - {""})
    for label in labels:
        if label not in known:
            raise NothingSelectedError(f"No run has {entity}-{label}. {suggest(label, known)}")
    return [path for path in images if not labels or entities_of(path).get(entity) in labels]


def _in_one_space(images: list[Path], space: str | None) -> list[Path]:
    """Spaces are named as in fMRIPrep's ``--output-spaces``, such as ``MNI152NLin2009cAsym:res-2``."""

    def parts(path: Path) -> list[str]:
        entities = entities_of(path)
        return [
            entities.get("space", NATIVE),
            *(f"{key}-{entities[key]}" for key in GRID_ENTITIES[1:] if key in entities),
        ]

    known = sorted({":".join(parts(path)) for path in images})
    matching = [name for name in known if not space or set(space.split(":")) <= set(name.split(":"))]
    if not matching:
        raise NothingSelectedError(f"No preprocessed run is in the space '{space}'. {suggest(str(space), known)}")
    if len(matching) > 1 and space not in matching:
        raise InputError(f"The runs come in several spaces: {listing(matching)}. Choose one with --space.")
    chosen = space if space in matching else matching[0]
    return [path for path in images if ":".join(parts(path)) == chosen]


def _without_single_echoes(images: list[Path]) -> list[Path]:
    """One image for each acquisition: echoes or copies of one run must never be pooled as runs."""
    versions: dict[str, list[Path]] = {}
    for path in images:
        entities = entities_of(path)
        if "run" in entities:
            entities["run"] = entities["run"].lstrip("0")
        versions.setdefault(
            stem_of({k: v for k, v in entities.items() if k not in ("echo", "part", "desc")}), []
        ).append(path)
    chosen = [[path for path in paths if "echo" not in entities_of(path)] or paths for paths in versions.values()]
    for paths in chosen:
        if len(paths) > 1:
            raise InputError(
                f"{listing(paths)} are echoes or copies of one run. Keep one, or choose it with --bids-filter-file."
            )
    return [paths[0] for paths in chosen]


def _gather(bold: Path, prepared: Dataset, raw: Dataset) -> RunFiles:
    entities, folder = entities_of(bold), bold.parent.relative_to(prepared.root)
    source = {key: value for key, value in entities.items() if key not in (*GRID_ENTITIES, "desc")}
    metadata, raw_metadata = prepared.metadata(folder, entities), _acquisition(raw, folder, source)
    times = [sidecar.get("RepetitionTime") for sidecar in (raw_metadata, metadata)]
    if all(isinstance(time, int | float) for time in times) and abs(times[0] - times[1]) > 1e-3:  # type: ignore[operator]
        raise InputError(
            f"{bold}: its sidecar gives a RepetitionTime of {times[1]}, but the raw run's gives {times[0]}. "
            "Correct the wrong one."
        )
    space = {key: entities.get(key) for key in GRID_ENTITIES}
    masks = [
        path
        for path in prepared.in_folder(folder, [f"mask{extension}" for extension in IMAGE_EXTENSIONS])
        if describes(found := entities_of(path), entities | {"desc": "brain"})
        and {key: found.get(key) for key in space} == space
    ]
    tissues = [_anatomical(prepared, folder, entities, "probseg", {"label": name}) for name in ("GM", "WM", "CSF")]
    return RunFiles(
        bold=bold,
        entities={key: value for key, value in entities.items() if key != "desc"},
        metadata=raw_metadata | metadata,
        mask=max(masks, key=lambda path: len(entities_of(path)), default=None),
        events=raw.nearest(folder, entities, ["events.tsv"]) or prepared.nearest(folder, entities, ["events.tsv"]),
        confounds=prepared.nearest(
            folder, source | {"desc": "confounds"}, ["timeseries.tsv", "regressors.tsv", "confounds.tsv"]
        ),
        anatomy=_anatomical(prepared, folder, entities, "T1w", {"desc": "preproc"}),
        tissues=tuple(path for path in tissues if path) if all(tissues) else (),
    )


def _acquisition(raw: Dataset, folder: Path, entities: Mapping[str, str]) -> dict[str, Any]:
    """A raw run's metadata. For a combination of echoes, it is what they all share, and a list of their echo times."""
    if "echo" in entities:
        return raw.metadata(folder, entities)
    # The raw images may have been left behind, and their sidecars may be at any level.
    labels = {
        found["echo"]
        for level in (folder, *folder.parents)
        for path in raw.in_folder(level, ["bold.json"])
        if "echo" in (found := entities_of(path))
        and describes(found, {"part": "mag", **entities, "echo": found["echo"]})
    }
    echoes = [raw.metadata(folder, {"part": "mag", **entities, "echo": label}) for label in sorted(labels)]
    if not echoes:
        return raw.metadata(folder, entities)
    shared = {key: value for key, value in echoes[0].items() if all(echo.get(key) == value for echo in echoes)}
    if "EchoTime" not in shared and any("EchoTime" in echo for echo in echoes):
        shared["EchoTime"] = [echo.get("EchoTime") for echo in echoes]
    return shared


def _anatomical(
    prepared: Dataset, folder: Path, entities: Mapping[str, str], suffix: str, wanted: Mapping[str, str]
) -> Path | None:
    """An anatomical derivative in the run's space, from its own session if there is one."""
    if "space" not in entities:
        return None
    space = None if entities["space"] in ("T1w", "anat") else entities["space"]
    expected = {"desc": None, **wanted, "space": space, "cohort": entities.get("cohort")}
    for level in folder.parents:
        for path in prepared.in_folder(level / "anat", [suffix + extension for extension in IMAGE_EXTENSIONS]):
            if all(entities_of(path).get(key) == value for key, value in expected.items()):
                return path
    return None


def require(run: RunFiles, kind: str, remedy: str) -> Path:
    """One of a run's files, or an error that says what is missing."""
    path = getattr(run, kind)
    if path is None:
        raise MissingInputError(f"{run.bold} has no {kind} file. {remedy}")
    return path
