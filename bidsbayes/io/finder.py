"""Finding the selected runs of a study, and accounting for all of its others."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bidsbayes.inputs.dense import is_dense_file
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
from bidsbayes.io.dataset import (
    DENSE_RUNS,
    PREPROCESSED_RUNS,
    Dataset,
    Query,
    list_subjects,
    listed_subjects,
    passing,
    read_description,
)
from bidsbayes.io.names import (
    GRID_ENTITIES,
    acquisition_of,
    describes,
    entities_of,
    excluded_entities,
    is_in_space,
    is_on_surface,
    run_name,
    space_of,
    stem_of,
    suffix_of,
)
from bidsbayes.io.run_files import gather_runs
from bidsbayes.io.runs import Omission, RunFiles, Selection

NOT_IN_INPUT = "the model's Input does not match it"
FILTERED_OUT = "the filter file does not pass it"
_NOT_PREPROCESSED = "it was not preprocessed"


def is_preprocessed(root: Path) -> bool:
    """Whether a data set holds derivatives. The answer is the same for all of its subjects."""
    derived = str(read_description(root).get("DatasetType")).lower() == "derivative"
    patterns = (f"sub-*/{level}func/*_{ending}" for level in ("", "ses-*/") for ending in PREPROCESSED_RUNS)
    return derived or any(path for pattern in patterns for path in root.glob(pattern))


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
    versions = _magnitudes(prepared.images("bold"))
    acquired = _magnitudes(raw.images("bold")) if derivatives else []
    has_any = any((root / f"sub-{label}").is_dir() for label in subjects)
    if dense := _dense_versions(prepared, versions, selection):
        images = _chosen_of(dense, selection, root)
        versions += dense
    else:
        images = _chosen_of(_usable_volumes(versions, selection, root), selection, root) if has_any else []

    others = _other_runs(images, [*acquired, *versions], raw.events())
    reasons = _reasons_against(others, selection)
    wanted = {entities_of(path)["sub"] for path in set(acquired) & set(others) - set(reasons)}
    made = {stem_of(acquisition_of(entities_of(path))) for path in versions if not _is_raw(path)}
    for path in others:
        is_made = stem_of(acquisition_of(entities_of(path))) in made
        reasons.setdefault(path, f"{_NOT_PREPROCESSED} in the chosen space" if is_made else _NOT_PREPROCESSED)
    by_label = by_subject(others)
    for label in sorted(set(subjects) - set(by_subject(images))):
        causes = listing(dict.fromkeys(reasons[path] for path in by_label.get(label, ())) or ["it has no BOLD run"])
        if selection.subjects or label in wanted:
            problem = f"has no run to fit in {root}: {causes}"
            if causes == _NOT_PREPROCESSED:
                problem = f"was not preprocessed: {root} has no BOLD image of it"
            with faults.of(label):
                raise MissingInputError(f"sub-{label} {problem}. Go on without it, with --exclude sub-{label}.")
        else:
            omitted.append(Omission({"sub": label}, causes))
        by_label.pop(label, None)
    omitted += [_omission(path, reasons[path]) for paths in by_label.values() for path in paths]
    return gather_runs(_not_excluded(images, selection, omitted), prepared, raw, selection.filters.get("t1w", {}))


def find_raw(
    bids_dir: Path, selection: Selection, faults: SubjectFaults, omitted: list[Omission]
) -> tuple[list[RunFiles], dict[str, list[Path]]]:
    """The selected raw runs, each with the T1w of its session or else the first; and the T1w and T2w images."""
    subjects = _subjects([bids_dir], selection, omitted)
    raw = Dataset(bids_dir, subjects)
    anatomical = _anatomical_images(raw, selection, faults)
    acquired = _magnitudes(raw.images("bold"))
    images = passing(acquired, [*map(_for_raw, selection.queries)])
    if images:
        images = _of_sessions_and_tasks(images, selection, "run")
    elif selection.queries:
        raise NothingSelectedError(f"No BOLD image of {bids_dir} passes {_as_written(selection.queries)}.")
    else:
        anatomical["T1w"] = _of_sessions_and_tasks(anatomical["T1w"], selection, "run")

    others = _other_runs(images, acquired, raw.events())
    reasons = _reasons_against(others, selection)
    omitted += [_omission(path, reasons.get(path, "it has events, but no BOLD image")) for path in others]
    heads = by_subject(anatomical["T1w"])
    empty = set(subjects) - {*heads, *by_subject(acquired), *faults}
    omitted += [Omission({"sub": label}, "it has no T1w or BOLD image") for label in sorted(empty)]
    runs = []
    for run in gather_runs(_not_excluded(images, selection, omitted), raw, raw, {}):
        own = heads.get(run.entities["sub"], [])
        runs.append(replace(run, anatomy=min(own, key=lambda t1w: t1w.parents[1] != run.bold.parents[1], default=None)))
    return runs, anatomical


def by_subject(images: Iterable[Path]) -> dict[str, list[Path]]:
    """Files, by their subject's label."""
    subjects: dict[str, list[Path]] = {}
    for path in images:
        subjects.setdefault(entities_of(path)["sub"], []).append(path)
    return subjects


def _anatomical_images(raw: Dataset, selection: Selection, faults: SubjectFaults) -> dict[str, list[Path]]:
    every = {suffix: _magnitudes(raw.images(suffix)) for suffix in ("T1w", "T2w")}
    chosen = {suffix: passing(paths, [selection.filters.get(suffix.lower(), {})]) for suffix, paths in every.items()}
    for label in sorted(set(by_subject(every["T1w"])) - set(by_subject(chosen["T1w"]))):
        with faults.of(label):
            raise NothingSelectedError(
                f'No T1w of sub-{label} passes the filter file\'s "t1w" entry. Widen that, or go on without the '
                f"subject, with --exclude sub-{label}."
            )
    return chosen


def _subjects(roots: Sequence[Path], selection: Selection, omitted: list[Omission]) -> list[str]:
    read_description(roots[0])
    available = sorted({label for root in roots for label in list_subjects(root)})
    subjects = list(dict.fromkeys(label.removeprefix("sub-") for label in selection.subjects)) or available
    for label in subjects:
        if label not in available:
            raise NothingSelectedError(f"sub-{label} is not in {roots[0]}. {suggest(label, available)}")
    if not list_subjects(roots[-1]):
        inner = sorted({path.parent for path in roots[-1].glob("*/sub-*/")})
        remedy = f"Give the folder that holds them: {' or '.join(map(str, inner))}" if inner else "Check the path"
        raise NothingSelectedError(f"{roots[-1]} has no sub-* folders. {remedy}.")
    _check_exclusions(roots, selection, available)
    if not selection.subjects:
        absent = sorted(listed_subjects(roots[0]) - set(available))
        omitted += [Omission({"sub": label}, "it is in participants.tsv, but has no folder") for label in absent]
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
            datasets = [Dataset(root, [rule["sub"]]) for root in roots]
            runs = [entities_of(path) for dataset in datasets for path in (*dataset.images("bold"), *dataset.events())]
            if any(describes(rule, run) for run in runs):
                continue
            known = list(dict.fromkeys(map(run_name, runs)))
        raise UsageError(f"--exclude names '{name}', which matches nothing in the study. {suggest(name, known)}")


def _dense_versions(prepared: Dataset, volumes: Sequence[Path], selection: Selection) -> list[Path]:
    """The runs on surfaces, if a surface is asked for or there are no others. CIFTI comes before GIFTI."""
    is_asked = is_on_surface({"space": (selection.space or "").partition(":")[0]})
    if not is_asked and not all(map(_is_raw, volumes)):
        return []
    dense = _magnitudes(prepared.dense_runs())
    if not any("desc" in query for query in selection.queries):
        dense = [path for path in dense if entities_of(path).get("desc", "preproc") == "preproc"]
    wanted = [path for path in passing(dense, selection.queries) if is_in_space(entities_of(path), selection.space)]
    kind = next((kind for kind in DENSE_RUNS if any(suffix_of(path) == kind for path in wanted)), None)
    return [path for path in dense if kind in (None, suffix_of(path))]


def _usable_volumes(versions: Sequence[Path], selection: Selection, root: Path) -> list[Path]:
    usable = list(versions)
    if not any("desc" in query for query in selection.queries):
        usable = [path for path in versions if entities_of(path).get("desc") == "preproc"]
    unusual = [path for path in set(versions) - set(usable) if is_in_space(entities_of(path), selection.space)]
    kinds = sorted({entities_of(path).get("desc", "") for path in unusual} - {""})
    if kinds and not any(is_in_space(entities_of(path), selection.space) for path in usable):
        raise NothingSelectedError(
            f"{root} has no *_desc-preproc_bold image in the chosen space, only {listing(kinds)}. To fit those, give "
            f'--bids-filter-file a file that holds {{"bold": {{"desc": "{kinds[0]}"}}}}.'
        )
    if not usable:
        raise NothingSelectedError(
            f"{root} has no preprocessed BOLD volume (*_desc-preproc_bold.nii.gz) or surface. Give fMRIPrep's output "
            "folder with --derivatives; after '--level minimal', rerun it with '--level full'."
        )
    return usable


def _chosen_of(usable: Sequence[Path], selection: Selection, root: Path) -> list[Path]:
    """The preprocessed images of the selected runs, in one space."""
    images = passing(usable, selection.queries)
    if not images:
        raise NothingSelectedError(
            f"No preprocessed run of {root} passes {_as_written(selection.queries)}. Correct the model's Input or the "
            f"filter file. The runs have names like {usable[0].name}."
        )
    return _in_one_space(_of_sessions_and_tasks(images, selection, "preprocessed run"), selection.space)


def _other_runs(chosen: Sequence[Path], images: Sequence[Path], events: Sequence[Path]) -> list[Path]:
    """An image for each acquisition that is not chosen. One that has only events gets the name that it would have."""
    chosen_of = by_subject(chosen)
    images_of = by_subject(images)
    events_of = by_subject(events)
    others = []
    for label in sorted({*images_of, *events_of}):
        own = [(path, acquisition_of(entities_of(path))) for path in images_of.get(label, ())]
        seen = [acquisition_of(entities_of(path)) for path in chosen_of.get(label, ())]
        # Some versions of fMRIPrep drop an entity. What they made then has no raw image of just its name.
        shortened = [run for run in seen if not any(run == known for path, known in own if _is_raw(path))]
        for path, run in own:
            if run not in seen and not (_is_raw(path) and _is_only_source(run, shortened, own)):
                others.append(path)
                seen.append(run)
        for path in events_of.get(label, ()):
            run = acquisition_of(entities_of(path))
            if not any(describes(run, known) for known in (*seen, *(known for _, known in own))):
                others.append(path.with_name(path.name.replace("_events.tsv", "_bold.nii.gz")))
                seen.append(run)
    return others


def _is_raw(path: Path) -> bool:
    return "desc" not in entities_of(path) and not is_dense_file(path)


def _is_only_source(
    run: Mapping[str, str], made: Sequence[Mapping[str, str]], images: Sequence[tuple[Path, Mapping[str, str]]]
) -> bool:
    """Whether some preprocessed run can only have come from this raw one."""
    raw = [known for path, known in images if _is_raw(path)]
    return any({stem_of(known) for known in raw if describes(one, known)} == {stem_of(run)} for one in made)


def _reasons_against(images: Sequence[Path], selection: Selection) -> dict[Path, str]:
    """Why the selection leaves out each of these runs that it does, in whatever space."""
    reasons = {path: BY_THE_USER for path in images if selection.excludes(entities_of(path))}
    for key, flag, given in (("task", "--task", selection.tasks), ("ses", "--session-label", selection.sessions)):
        labels = [label.removeprefix(f"{key}-") for label in given]
        for path in images:
            if labels and entities_of(path).get(key) not in labels:
                reasons.setdefault(path, f"{flag} does not name it")
    for query, reason in ((selection.model_input, NOT_IN_INPUT), (selection.filters.get("bold", {}), FILTERED_OUT)):
        for path in set(images) - set(passing(images, [_for_raw(query)])):
            reasons.setdefault(path, reason)
    return reasons


def _omission(image: Path, reason: str) -> Omission:
    of_version = (*GRID_ENTITIES, "desc", "echo", "part")
    return Omission({key: value for key, value in entities_of(image).items() if key not in of_version}, reason)


def _not_excluded(images: Sequence[Path], selection: Selection, omitted: list[Omission]) -> list[Path]:
    kept = []
    for path in images:
        entities = {key: value for key, value in entities_of(path).items() if key not in ("desc", "hemi")}
        if selection.excludes(entities_of(path)):
            omitted.append(Omission(entities, BY_THE_USER))
        else:
            kept.append(path)
    return kept


def _for_raw(query: Query) -> Query:
    return {key: value for key, value in query.items() if key not in (*GRID_ENTITIES, "desc")}


def _as_written(queries: Sequence[Query]) -> str:
    return " and ".join(json.dumps(query) for query in queries)


def _magnitudes(images: list[Path]) -> list[Path]:
    return [path for path in images if entities_of(path).get("part", "mag") == "mag"]


def _of_sessions_and_tasks(images: list[Path], selection: Selection, kind: str) -> list[Path]:
    for entity, given in (("ses", selection.sessions), ("task", selection.tasks)):
        labels = [label.removeprefix(f"{entity}-") for label in given]
        known = sorted({entities_of(path).get(entity, "") for path in images} - {""})
        for label in labels:
            if label not in known:
                raise NothingSelectedError(f"No {kind} has {entity}-{label}. {suggest(label, known)}")
        images = [path for path in images if not labels or entities_of(path).get(entity) in labels]
    return images


def _in_one_space(images: list[Path], space: str | None) -> list[Path]:
    """Spaces are named as in fMRIPrep's ``--output-spaces``, such as ``MNI152NLin2009cAsym:res-2``."""
    spaces = {path: space_of(entities_of(path)) for path in images}
    matching = sorted({spaces[path] for path in images if is_in_space(entities_of(path), space)})
    if not matching:
        known = sorted(set(spaces.values()))
        raise NothingSelectedError(f"No preprocessed run is in the space '{space}'. {suggest(str(space), known)}")
    exact = (space or "").replace("+", ":cohort-")
    if len(matching) > 1 and exact not in matching:
        raise InputError(
            f"The runs come in several spaces: {listing(matching)}. Choose one, as with --space {matching[0]}."
        )
    chosen = exact if exact in matching else matching[0]
    return [path for path in images if spaces[path] == chosen]
