"""The subjects' results that a group analysis may use."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bidsbayes.analyses.cohort.selector import Cohort, CohortSelector, LeftOut, Person
from bidsbayes.analyses.cohort.study import Study
from bidsbayes.derivatives.subject_maps import SavedMaps
from bidsbayes.inputs.errors import InputError, NothingSelectedError, UsageError, listing, suggest
from bidsbayes.io.dataset import passing, way_to_choose
from bidsbayes.io.names import (
    OWN_SPACES,
    POOLED_ENTITIES,
    acquisition_of,
    is_in_space,
    run_name,
    space_of,
    stem_of,
    tasks_in,
    template_of,
)
from bidsbayes.io.runs import Selection
from bidsbayes.statsmodel import StatsModel

logger = logging.getLogger(__name__)

Results = Sequence[tuple[Person, SavedMaps]]
_OF_FILES = ("datatype", "suffix", "extension", "desc")
_MOST_STALE_SHOWN = 10


def selected_results(
    selector: CohortSelector,
    selection: Selection,
    found: Mapping[str, Sequence[SavedMaps]],
    studies: Mapping[str, Study],
) -> list[Results]:
    """The results that the filters allow, for each task and model. The selector learns who has left."""
    results = [(Person(name, saved.entities["sub"]), saved) for name in found for saved in found[name]]
    if not results:
        raise NothingSelectedError(
            f"There are no subjects' results in {listing(selector.folders.values())}. Run the participant level into "
            "this output folder first, or give --derivatives with files like *_contrast-*_stat-effect_statmap.nii.gz."
        )
    _check_rules(selector, results)
    departed = {Person(name, label) for name, study in studies.items() for label in study.departed(found[name])}
    selector.departed = {person for person in departed if selector.selects(person)}
    present = _with_omissions([(person, saved) for person, saved in results if person not in departed])
    filtered = _filtered(present, selection)
    tasks: dict[tuple[str | None, ...], list[tuple[Person, SavedMaps]]] = {}
    reasons = dict.fromkeys((person for person, _ in present), "the filters pass none of its results")
    for person, saved in filtered:
        if selector.selects(person, saved.entities):
            tasks.setdefault((saved.entities.get("task"), saved.entities.get("model")), []).append((person, saved))
        elif reason := selector.reason_to_pass_over(saved.entities):
            reasons[person] = reason
    selected = {person for own in tasks.values() for person, _ in own}
    selector.passed_over = {person: reason for person, reason in reasons.items() if person not in selected}
    return list(tasks.values())


def _check_rules(selector: CohortSelector, results: Results) -> None:
    for person, saved in results:
        never_fitted = [run.Entities for run in saved.record.LeftOut] if saved.record else []
        # The selector notes each exclusion that matches something.
        for run in (*(run.entities for run in saved.runs), *never_fitted):
            selector.excludes(person, run)
    selector.check_rules(list(dict.fromkeys(person for person, _ in results)))


def _with_omissions(results: Results) -> Results:
    """Each result learns the runs of its task that the participant level left out, and has not fitted since."""
    fitted = {(person, stem_of(acquisition_of(run.entities))) for person, saved in results for run in saved.runs}
    known = []
    for person, saved in results:
        omitted = [
            (run.Entities, run.Reason)
            for run in (saved.record.LeftOut if saved.record else ())
            if run.Contrast is None
            and run.Entities.get("task", "") in tasks_in(saved.entities.get("task", ""))
            and (person, stem_of(acquisition_of(run.Entities))) not in fitted
        ]
        known.append((person, replace(saved, left_out=(*saved.left_out, *omitted))))
    return known


def _filtered(results: Results, selection: Selection) -> Results:
    for entity, given in (("ses", selection.sessions), ("task", selection.tasks)):
        if given:
            results = _with_labels(results, entity, {label.removeprefix(f"{entity}-") for label in given})
    in_space = [(person, saved) for person, saved in results if is_in_space(saved.entities, selection.space)]
    if results and not in_space:
        known = sorted({space_of(saved.entities) for _, saved in results})
        raise NothingSelectedError(
            f"No result is in the space '{selection.space}'. {suggest(str(selection.space), known)}"
        )
    marked = [(person, _marking_filtered(saved, selection)) for person, saved in in_space]
    passed = [(person, saved) for person, saved in marked if not all(run.filtered_out for run in saved.runs)]
    if marked and not passed:
        raise NothingSelectedError(
            f"No result passes {listing(map(json.dumps, selection.queries))}. Correct the filter file. The results "
            f"are of runs like {run_name(marked[0][1].runs[0].entities)}."
        )
    return passed


def _with_labels(results: Results, entity: str, labels: set[str]) -> Results:
    """A result of several tasks is chosen by its own label, or by all of theirs."""
    values = {saved.entities[entity] for _, saved in results if entity in saved.entities}
    chosen = {value for value in values if value in labels or set(value.split("+")) <= labels}
    if unknown := sorted(labels.difference(*map(tasks_in, chosen))):
        raise NothingSelectedError(f"No result has {entity}-{unknown[0]}. {suggest(unknown[0], sorted(values))}")
    return [(person, saved) for person, saved in results if saved.entities.get(entity) in chosen]


def is_filtered_out(run: Mapping[str, str], selection: Selection) -> bool:
    """Whether a filter file leaves out a run. What only its BOLD file's name held is not known, and passes."""
    queries = [{key: value for key, value in query.items() if key not in _OF_FILES} for query in selection.queries]
    return not passing([Path("func", f"{stem_of(run)}_bold.nii.gz")], queries)


def _marking_filtered(saved: SavedMaps, selection: Selection) -> SavedMaps:
    runs = tuple(replace(run, filtered_out=is_filtered_out(run.entities, selection)) for run in saved.runs)
    return replace(saved, runs=runs)


def check_current(selector: CohortSelector, results: Results, studies: Mapping[str, Study]) -> None:
    """Refuse results whose study has changed since they were made."""
    stale: dict[Person, list[str]] = {}
    for person, saved in results:
        changes = studies[person.dataset].changes(saved, partial(selector.excludes, person))
        if changes:
            stale.setdefault(person, []).extend(changes)
    refuse_stale(stale)


def refuse_stale(changes: Mapping[Person, Sequence[str]]) -> None:
    """Raise one error for all people who have any changes."""
    if changes:
        lines = [f"- {person}: {listing(found, 3)}." for person, found in list(changes.items())[:_MOST_STALE_SHOWN]]
        raise InputError(
            f"The results of {listing(changes)} are older than their inputs. Run the participant level again, or leave "
            f"these subjects out, as with --exclude {next(iter(changes))}.\n" + "\n".join(lines)
        )


def check_alike(results: Results, model: StatsModel | None = None, *, template: bool = True) -> None:
    """Refuse results in different templates, or whose designs differ from each other's or from the model's."""
    _check_one_version(results)
    if template:
        _check_template(results)
    first, usual = results[0]
    others = [(str(person), saved.settings) for person, saved in results]
    if model and model.nodes("Run") and usual.settings is not None:
        design = {key: value for key, value in model.run_design().items() if key[0].isupper()}
        others.append((f"the model '{model.Name}'", {**usual.settings, **design}))
    for name, settings in others:
        both = [dict(one or {}) for one in (usual.settings, settings)]
        # These only bring a site's files to seconds, so sites may differ in them.
        keys = [key for key in both[0] | both[1] if key not in ("event_units", "repetition_time")]
        if keys := [key for key in keys if both[0].get(key) != both[1].get(key)]:
            raise InputError(
                f"{first} and {name} have different settings ({listing(keys)}), so they cannot be pooled. Run the "
                "participant level again with the same options for everyone."
            )


def _check_one_version(results: Results) -> None:
    """Two reconstructions or resolutions of one visit's scans would count them twice."""
    versions: dict[tuple[Person, str | None], dict[str, str]] = {}
    for person, saved in results:
        own = {key: value for key, value in saved.entities.items() if key not in POOLED_ENTITIES}
        other = versions.setdefault((person, own.get("ses")), own)
        if other != own:
            raise UsageError(
                f"{person} has several results for one session: {stem_of(other)} and {stem_of(own)}. "
                f"{way_to_choose([other, own])}"
            )


def _check_template(results: Results) -> None:
    first, usual = results[0]
    expected = template_of(usual.entities)
    for person, saved in results:
        template = template_of(saved.entities)
        if template != expected:
            raise InputError(
                f"{first} is in the space {expected or 'of its own scans'}, but {person} is in "
                f"{template or 'that of its own scans'}. A group needs one template: choose it, as with --space "
                f"{template if expected in OWN_SPACES else expected}."
            )
        if saved.settings is not None and template in OWN_SPACES:
            raise InputError(f"{person} is in its own space, not in a template. Fit the subjects with --space.")


def kept_runs(selector: CohortSelector, person: Person, saved: SavedMaps, left_out: list[LeftOut]) -> list[int]:
    """The runs that no rule excludes. The others join ``left_out``, as do those that were never fitted."""
    reasons = [selector.reason_against(person, run) for run in saved.runs]
    omitted = [(run.entities, reason) for run, reason in zip(saved.runs, reasons, strict=True) if reason]
    for entities, reason in (*omitted, *saved.left_out):
        part = {key: value for key, value in entities.items() if key in ("ses", "task", *POOLED_ENTITIES)}
        if part.get("task") == saved.entities.get("task"):
            part.pop("task", None)
        whole = "all" if reason in reasons or saved.record else "its pooled map"
        left_out.append((person, stem_of(part) or whole, reason))
    return [index for index, reason in enumerate(reasons) if not reason]


def in_cohort(results: Results, cohort: Cohort) -> Results:
    """The results of a cohort's people and visits."""
    return [
        (person, saved) for person, saved in results if saved.entities.get("ses", "") in cohort.visits.get(person, ())
    ]


def whole_results(
    selector: CohortSelector, results: Results, *, mean: bool = False
) -> tuple[Cohort, dict[Person, list[SavedMaps]]]:
    """The cohort, and each person's results, for results that cannot be split into their runs."""
    left_out: list[LeftOut] = []
    people: dict[Person, list[SavedMaps]] = {}
    for person, saved in results:
        kept = kept_runs(selector, person, saved, left_out)
        if len(kept) == len(saved.runs):
            people.setdefault(person, []).append(saved)
        elif kept:
            left_out.append((person, "all", "its result holds a run that is left out"))
    _check_one_version([(person, saved) for person, own in people.items() for saved in own])
    visits = {person: [saved.entities.get("ses", "") for saved in own] for person, own in people.items()}
    return selector.cohorts(visits, left_out, mean=mean)[""], people


def log_left_out(cohorts: Iterable[Cohort]) -> None:
    """Who is not in a group analysis, and what was adjusted in its covariates, with each reason once."""
    cohorts = list(cohorts)
    for note in dict.fromkeys(note for cohort in cohorts for note in cohort.notes):
        logger.info(f"Note: {note}")
    names: dict[str, dict[str, None]] = {}
    for cohort in cohorts:
        for subject, part, reason in cohort.left_out.itertuples(index=False):
            names.setdefault(reason, {})[subject if part == "all" else f"{subject} ({part})"] = None
    for reason, own in names.items():
        logger.info(f"Left out: {listing(own)}: {reason}.")
