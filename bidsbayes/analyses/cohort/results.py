"""The subjects' results that a group analysis may use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bidsbayes.analyses.cohort.roster import Cohort, LeftOut, Person, Roster
from bidsbayes.derivatives.subject_maps import SavedMaps
from bidsbayes.inputs.errors import InputError, NothingSelectedError, listing, suggest
from bidsbayes.io.names import POOLED_ENTITIES, stem_of
from bidsbayes.io.runs import Selection
from bidsbayes.statsmodel import StatsModel

Results = Sequence[tuple[Person, SavedMaps]]
_OWN_SPACES = (None, "T1w", "anat")


def selected_results(roster: Roster, selection: Selection, found: Mapping[str, Sequence[SavedMaps]]) -> list[Results]:
    """The results that the filters allow, for each task and model."""
    results = [(Person(name, saved.entities["sub"]), saved) for name in found for saved in found[name]]
    if not results:
        raise NothingSelectedError(
            f"There are no subjects' results in {listing(roster.folders.values())}. Run the participant level into "
            "this output folder first, or give --derivatives with files like *_contrast-*_stat-effect_statmap.nii.gz."
        )
    for person, saved in results:
        for run in saved.runs:
            roster.reason_against(person, replace(run, motion=0))
    roster.check_rules(list(dict.fromkeys(person for person, _ in results)))
    wanted = {"ses": selection.sessions, "task": selection.tasks, "space": (selection.space or "").split(":")[:1]}
    for entity, labels in wanted.items():
        labels = [label.removeprefix(f"{entity}-") for label in labels if label]
        known = {saved.entities.get(entity) for _, saved in results}
        for label in set(labels) - known:
            raise NothingSelectedError(f"No result has {entity}-{label}. {suggest(label, sorted(filter(None, known)))}")
        results = [pair for pair in results if not labels or pair[1].entities.get(entity) in labels]
    tasks: dict[tuple[str | None, ...], list[tuple[Person, SavedMaps]]] = {}
    for person, saved in results:
        if roster.selects(person, saved.entities):
            tasks.setdefault((saved.entities.get("task"), saved.entities.get("model")), []).append((person, saved))
    return list(tasks.values())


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
        if saved.settings is not None and spaces[1][0] in _OWN_SPACES:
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
    """The runs that no rule excludes. The others join ``left_out``."""
    reasons = [roster.reason_against(person, run) for run in saved.runs]
    for run, reason in zip(saved.runs, reasons, strict=True):
        part = stem_of({key: value for key, value in run.entities.items() if key in ("ses", *POOLED_ENTITIES)})
        left_out += [(person, part or "all", reason)] if reason else []
    return [index for index, reason in enumerate(reasons) if not reason]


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
