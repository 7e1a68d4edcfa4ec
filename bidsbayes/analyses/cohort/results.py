"""The subjects' results that a group analysis may use."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bidsbayes.analyses.cohort.roster import Cohort, LeftOut, Person, Roster
from bidsbayes.analyses.cohort.study import Study
from bidsbayes.derivatives.subject_maps import SavedMaps
from bidsbayes.inputs.errors import InputError, NothingSelectedError, listing, suggest
from bidsbayes.io.dataset import passing
from bidsbayes.io.names import OWN_SPACES, POOLED_ENTITIES, stem_of
from bidsbayes.io.runs import Selection
from bidsbayes.statsmodel import StatsModel

logger = logging.getLogger(__name__)

Results = Sequence[tuple[Person, SavedMaps]]
_OF_FILES = ("datatype", "suffix", "extension", "desc")
_MOST_STALE_SHOWN = 10


def selected_results(
    roster: Roster, selection: Selection, found: Mapping[str, Sequence[SavedMaps]], studies: Mapping[str, Study]
) -> list[Results]:
    """The results that the filters allow, for each task and model. The roster learns who has left."""
    results = [(Person(name, saved.entities["sub"]), saved) for name in found for saved in found[name]]
    if not results:
        raise NothingSelectedError(
            f"There are no subjects' results in {listing(roster.folders.values())}. Run the participant level into "
            "this output folder first, or give --derivatives with files like *_contrast-*_stat-effect_statmap.nii.gz."
        )
    for person, saved in results:
        never_fitted = [run.Entities for run in saved.record.LeftOut] if saved.record else []
        # The roster notes each exclusion that matches something.
        for run in (*(run.entities for run in saved.runs), *never_fitted):
            roster.excludes(person, run)
    roster.check_rules(list(dict.fromkeys(person for person, _ in results)))
    departed = {Person(name, label) for name, study in studies.items() for label in study.departed(found[name])}
    roster.departed = {person for person in departed if roster.selects(person)}
    results = _filtered([(person, saved) for person, saved in results if person not in departed], selection)
    tasks: dict[tuple[str | None, ...], list[tuple[Person, SavedMaps]]] = {}
    for person, saved in results:
        if roster.selects(person, saved.entities):
            tasks.setdefault((saved.entities.get("task"), saved.entities.get("model")), []).append((person, saved))
    return list(tasks.values())


def _filtered(results: list[tuple[Person, SavedMaps]], selection: Selection) -> list[tuple[Person, SavedMaps]]:
    space, *grid = (selection.space or "").split(":")
    wanted = {"ses": selection.sessions, "task": selection.tasks, "space": [space] if space else []}
    wanted |= {part.partition("-")[0]: [part] for part in grid}
    for entity, given in wanted.items():
        labels = [label.removeprefix(f"{entity}-") for label in given]
        known = sorted({saved.entities[entity] for _, saved in results if entity in saved.entities})
        for label in labels:
            if label not in known:
                raise NothingSelectedError(f"No result has {entity}-{label}. {suggest(label, known)}")
        results = [pair for pair in results if not labels or pair[1].entities.get(entity) in labels]
    passed = [pair for pair in results if not all(is_filtered_out(run.entities, selection) for run in pair[1].runs)]
    if results and not passed:
        raise NothingSelectedError(f"No result passes {listing(selection.queries)}. Check the filter.")
    return [(person, _marking_filtered(saved, selection)) for person, saved in passed]


def is_filtered_out(run: Mapping[str, str], selection: Selection) -> bool:
    """Whether a filter file leaves out a run. What only its BOLD file's name held is not known, and passes."""
    queries = [{key: value for key, value in query.items() if key not in _OF_FILES} for query in selection.queries]
    return not passing([Path("func", f"{stem_of(run)}_bold.nii.gz")], queries)


def _marking_filtered(saved: SavedMaps, selection: Selection) -> SavedMaps:
    runs = tuple(replace(run, filtered_out=is_filtered_out(run.entities, selection)) for run in saved.runs)
    return replace(saved, runs=runs)


def check_current(roster: Roster, results: Results, studies: Mapping[str, Study]) -> None:
    """Refuse results whose study has changed since they were made."""
    stale: dict[Person, list[str]] = {}
    for person, saved in results:
        changes = studies[person.dataset].changes(saved, partial(roster.excludes, person))
        if changes:
            stale.setdefault(person, []).extend(changes)
    refuse_stale(stale)


def refuse_stale(changes: Mapping[Person, Sequence[str]]) -> None:
    """Raise one error for all people who have any changes."""
    if changes:
        lines = [f"- {person}: {listing(found, 3)}." for person, found in list(changes.items())[:_MOST_STALE_SHOWN]]
        raise InputError(
            f"The results of {listing(changes)} are older than their inputs. Run the participant level again, or leave "
            "these subjects out with --exclude.\n" + "\n".join(lines)
        )


def check_alike(results: Results, model: StatsModel | None = None, *, template: bool = True) -> None:
    """Refuse results in different templates, or whose designs differ from each other's or from the model's."""
    first, usual = results[0]
    others = [(str(person), saved.settings) for person, saved in results]
    if model and model.nodes("Run") and usual.settings is not None:
        others.append(
            (
                f"the model '{model.Name}'",
                {**usual.settings, **{key: value for key, value in model.run_design().items() if key[0].isupper()}},
            )
        )
    for person, saved in results if template else ():
        spaces = [(one.entities.get("space"), one.entities.get("cohort")) for one in (usual, saved)]
        if spaces[0] != spaces[1]:
            raise InputError(
                f"{first} is in the space {spaces[0][0] or 'of its own scans'}, but {person} is in "
                f"{spaces[1][0] or 'that of its own scans'}. A group needs one template: choose it with --space."
            )
        if saved.settings is not None and spaces[1][0] in OWN_SPACES:
            raise InputError(f"{person} is in its own space, not in a template. Fit the subjects with --space.")
    for name, settings in others:
        both = [dict(one or {}) for one in (usual.settings, settings)]
        # These only bring a site's files to seconds, so sites may differ in them.
        keys = [key for key in both[0] | both[1] if key not in ("event_units", "repetition_time")]
        if keys := [key for key in keys if both[0].get(key) != both[1].get(key)]:
            raise InputError(
                f"{first} and {name} have different settings ({listing(keys)}), so they cannot be pooled. Run the "
                "participant level again with the same options for everyone."
            )


def kept_runs(roster: Roster, person: Person, saved: SavedMaps, left_out: list[LeftOut]) -> list[int]:
    """The runs that no rule excludes. The others join ``left_out``, as do those that were never fitted."""
    reasons = [roster.reason_against(person, run) for run in saved.runs]
    omitted = [(run.entities, reason) for run, reason in zip(saved.runs, reasons, strict=True) if reason]
    if saved.record:
        omitted += [(run.Entities, run.Reason) for run in saved.record.LeftOut]
    for entities, reason in omitted:
        part = stem_of({key: value for key, value in entities.items() if key in ("ses", *POOLED_ENTITIES)})
        left_out.append((person, part or "all", reason))
    return [index for index, reason in enumerate(reasons) if not reason]


def in_cohort(results: Results, cohort: Cohort) -> Results:
    """The results of a cohort's people and visits."""
    return [
        (person, saved) for person, saved in results if saved.entities.get("ses", "") in cohort.visits.get(person, ())
    ]


def whole_results(
    roster: Roster, results: Results, *, mean: bool = False
) -> tuple[Cohort, dict[Person, list[SavedMaps]]]:
    """The cohort, and each person's results, for results that cannot be split into their runs."""
    left_out: list[LeftOut] = []
    people: dict[Person, list[SavedMaps]] = {}
    for person, saved in results:
        kept = kept_runs(roster, person, saved, left_out)
        if len(kept) == len(saved.runs):
            people.setdefault(person, []).append(saved)
        elif kept:
            left_out.append((person, "all", "its result holds a run that is left out"))
    cohort = roster.cohorts(
        {p: [saved.entities.get("ses", "") for saved in own] for p, own in people.items()}, left_out, mean=mean
    )[""]
    return cohort, people


def log_left_out(cohorts: Iterable[Cohort]) -> None:
    """Who is not in a group analysis, and why, and what was adjusted in its covariates, each once."""
    cohorts = list(cohorts)
    for note in dict.fromkeys(note for cohort in cohorts for note in cohort.notes):
        logger.info(f"Note: {note}")
    rows = dict.fromkeys(row for cohort in cohorts for row in cohort.left_out.itertuples(index=False))
    for subject, part, reason in rows:
        logger.info(f"Left out: {subject}{'' if part == 'all' else f' ({part})'}: {reason}.")
