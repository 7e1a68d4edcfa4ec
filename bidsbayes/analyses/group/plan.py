"""Planning group maps: a Dataset node's analyses, and which saved maps make up each person's one estimate."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.analyses.cohort.results import Results, check_alike, in_cohort, kept_runs
from bidsbayes.analyses.cohort.selector import FEWEST_PEOPLE, Cohort, CohortSelector, LeftOut, Person, TooFewError
from bidsbayes.analyses.cohort.shortfalls import Shortfalls, task_name
from bidsbayes.analyses.group.f_contrasts import first_level_f_contrasts, group_contrasts
from bidsbayes.analyses.subject.contrasts import named_weights
from bidsbayes.glm.estimability import independent_rows
from bidsbayes.group.design import SiteDesign
from bidsbayes.inputs.errors import InputError, NothingSelectedError, UsageError, error_context, listing, suggest
from bidsbayes.io.atlases import Atlas
from bidsbayes.io.map_table import MapTable
from bidsbayes.io.names import file_labels, run_name, stem_of
from bidsbayes.statsmodel import StatsModel
from bidsbayes.statsmodel.modulators import contrast_sd
from bidsbayes.statsmodel.upper_design import combined, passes


@dataclass(frozen=True)
class Visit:
    """A session's share of a person's estimate.

    It is the pooled ``files``, or else the contrast ``weights`` of the pooled ``likelihoods``.
    """

    share: float
    files: tuple[tuple[Path, Path | None], ...] = ()
    likelihoods: tuple[Path, ...] = ()
    weights: Mapping[str, float] | None = None
    motion: float | None = None


@dataclass(frozen=True, eq=False)
class GroupPlan:
    """One first-level contrast of one task, over a cohort.

    Attributes
    ----------
    contrasts : a vector of weights for a t contrast, and a matrix for an F contrast
    results, weights : the saved results that the visits come from, and the first-level contrast's weights
    input : the first-level contrast's name
    atlas : that of the regional model, if one was asked for
    ours : whether the maps are in percent signal change
    modulator_sd : what the threshold is for; one, for plain conditions, and ``None`` if it is not known
    further : if the analysis is an F contrast of several first-level ones, the plans of the others
    default_mask : what other programs' maps are limited to, unless the settings give a mask
    command, changes : the options that made the plan, and the settings that ``bidsbayes-ppm`` has given it since
    table : the user's table of maps, if they come from one
    """

    entities: dict[str, str]
    name: str
    selector: CohortSelector
    cohort: Cohort
    design: SiteDesign
    visits: list[list[Visit]]
    contrasts: dict[str, np.ndarray]
    ours: bool
    modulator_sd: float | None = 1.0
    further: tuple[GroupPlan, ...] = ()
    results: Results = ()
    weights: Mapping[str, float] | None = None
    atlas: Atlas | None = None
    input: str = ""
    default_mask: str | None = None
    command: Mapping[str, Any] = field(default_factory=dict)
    changes: Mapping[str, Any] = field(default_factory=dict)
    table: MapTable | None = None

    def __repr__(self) -> str:
        return f"<GroupPlan | {self.summary}>"

    @property
    def summary(self) -> str:
        """One line, for a dry run."""
        sizes = f"{len(self.visits)} subjects, {len(self.design.sites)} sites"
        return f"{stem_of(self.entities)}: {sizes}; contrasts: {listing(self.contrasts)}"


def plan_groups(
    model: StatsModel, selector: CohortSelector, tasks: Sequence[Results], *, named: bool
) -> list[GroupPlan]:
    """The analyses of the selector's node, for each task. If ``named``, their entities hold the node's name."""
    _check_chosen(selector, tasks)
    _check_tasks_apart(model, selector, tasks)
    marks = {"node": file_labels([one.Name for one in model.Nodes])[selector.node.Name]} if named else {}
    conditions = _conditions(tasks)
    shortfalls = Shortfalls()
    plans: list[GroupPlan] = []
    for results in tasks:
        with shortfalls.of(task_name(results), (person for person, _ in results)):
            plans += _plan_task(model, selector, results, conditions, marks, shortfalls)
    for name, expression in selector.settings.inputs.items():
        if not selector.node.combines(list(selector.settings.inputs)) and all(plan.input != name for plan in plans):
            shortfalls.raise_any(_part_of("", name))
            if not plans:
                shortfalls.raise_any()
            raise NothingSelectedError(
                f"No task has all conditions of the contrast '{name}'. Give --contrast '{name}={expression}' to the "
                f"participant level, which fits those tasks together, and then --contrast '{name}' here."
            )
    for name in selector.settings.f_inputs:
        if all(plan.input != name for plan in plans):
            shortfalls.raise_any(_part_of("", name))
            known = dict.fromkeys(one for results in tasks for _, saved in results for one in saved.f_contrasts)
            raise NothingSelectedError(
                f"No subject has the F contrast '{name}', or all of its conditions. {suggest(name, known)}"
            )
    plans = shortfalls.settle(plans)
    _check_edge(model, selector, [pair for results in tasks for pair in results])
    if not plans:
        raise NothingSelectedError(
            f"No result reaches the node '{selector.node.Name}'. Check the model's Input, and the edge's Filter."
        )
    return plans


def _conditions(tasks: Sequence[Results]) -> list[str]:
    return list(dict.fromkeys(name for results in tasks for _, saved in results for name in saved.conditions))


def _part_of(task: str, contrast: str) -> str:
    return f"{task}, contrast {contrast}".removeprefix("all, ") if task else f"contrast {contrast}"


def _check_chosen(selector: CohortSelector, tasks: Sequence[Results]) -> None:
    known = dict.fromkeys(name for results in tasks for _, saved in results for name in saved.maps)
    for name, expression in selector.settings.inputs.items():
        if name not in known and not (expression and _conditions(tasks)):
            raise NothingSelectedError(f"No subject has the contrast '{name}'. {suggest(name, known)}")
        if expression and _conditions(tasks):
            named_weights(expression, _conditions(tasks))


def _check_tasks_apart(model: StatsModel, selector: CohortSelector, tasks: Sequence[Results]) -> None:
    """Each task has its own analyses, so refuse a node that says to pool a contrast over tasks."""
    if selector.settings.group_formula is not None or "task" in selector.node.GroupBy or len(tasks) < 2:
        return
    seen = set()
    for results in tasks:
        entities = results[0][1].entities
        names = selector.settings.inputs or _on_edge(model, selector, results)[0]
        for name in dict.fromkeys(names):
            if len(_having(results, name, None)) < FEWEST_PEOPLE:
                continue
            if (entities.get("model"), name) in seen:
                raise InputError(
                    f"The node '{selector.node.Name}' would pool the contrast '{name}' over tasks, and count people "
                    "twice. Add 'task' to its GroupBy, pool the tasks in a Subject node, or choose one, as with "
                    f"--task {entities.get('task')}."
                )
            seen.add((entities.get("model"), name))


def _plan_task(
    model: StatsModel,
    selector: CohortSelector,
    results: Results,
    conditions: Sequence[str],
    marks: Mapping[str, str],
    shortfalls: Shortfalls,
) -> list[GroupPlan]:
    node = selector.node
    kept = [(one, saved) for one, saved in results if not all(selector.reason_against(one, run) for run in saved.runs)]
    kept = kept or list(results)
    check_alike(kept, model)
    shared = {key: value for key, value in kept[0][1].entities.items() if key in ("task", "space", "den", "model")} | {
        **marks
    }
    chosen = selector.settings.inputs
    if not chosen and not selector.settings.f_inputs:
        brought = _on_edge(model, selector, kept)[0]
        chosen = dict.fromkeys(_common(brought, kept))
        for name in dict.fromkeys(name for name in brought if name not in chosen):
            with shortfalls.of(_part_of(task_name(results), name), _having(kept, name, None)):
                raise TooFewError(f"No contrast that {FEWEST_PEOPLE} subjects share reaches the node '{node.Name}'.")
    inputs = {
        name: named_weights(expression, conditions) if expression and conditions else _saved_weights(kept, name)
        for name, expression in chosen.items()
    }
    if node.combines(list(inputs)):
        return list(_plan_combinations(selector, results, inputs, shared))
    if len(inputs) > 1 and "contrast" not in node.GroupBy:
        raise InputError(
            f"The node '{node.Name}' would count each person once for each contrast. Add 'contrast' to its GroupBy."
        )
    plans = []
    for name, label in file_labels(inputs).items():
        if people := _having(results, name, inputs[name]):
            with shortfalls.of(_part_of(task_name(results), name), people):
                plans += _plan_contrast(selector, results, name, inputs[name], shared | {"input": label})
    f_contrasts = first_level_f_contrasts(selector.settings, kept, conditions)
    for name, label in file_labels(f_contrasts, taken=file_labels(inputs)).items():
        if name in f_contrasts and (people := _having(results, "", f_contrasts[name].weights)):
            with shortfalls.of(_part_of(task_name(results), name), people):
                plans += _plan_any(selector, results, name, f_contrasts[name].weight_rows, shared | {"input": label})
    return plans


def _plan_any(
    selector: CohortSelector, results: Results, name: str, rows: Sequence[Mapping[str, float]], entities: dict[str, str]
) -> Iterator[GroupPlan]:
    """Each of the group's contrasts is asked of all rows of a first-level F contrast at once."""
    by_row = [_plan_contrast(selector, results, name, weights, entities) for weights in rows]
    for first, *further in zip(*by_row, strict=True):
        contrasts = {key: np.atleast_2d(weights) for key, weights in first.contrasts.items()}
        yield replace(first, contrasts=contrasts, further=tuple(further))


def _having(results: Results, name: str, weights: Mapping[str, float] | None) -> list[Person]:
    """The people who have a contrast, or all of its conditions."""
    people = (
        one for one, saved in results if name in saved.maps or (weights and set(weights) <= set(saved.conditions))
    )
    return list(dict.fromkeys(people))


def _common(names: Sequence[str], results: Results) -> list[str]:
    """A contrast that under three people have is someone's own addition."""
    return [name for name in dict.fromkeys(names) if names.count(name) >= min(FEWEST_PEOPLE, len(results))]


def _on_edge(model: StatsModel, selector: CohortSelector, results: Results) -> tuple[list[str], list[str]]:
    """Each result's contrasts that the edge to the node brings, and all names that its source has for any."""
    edge = model.edge_to(selector.node)
    names: list[str] = []
    known: list[str] = []
    for _, saved in results:
        for name in saved.maps:
            aliases = saved.nodes.get(name, {}).get(edge.Source, ()) if edge and saved.nodes else (name,)
            known += aliases
            if aliases and passes(edge, "contrast", *aliases):
                names.append(name)
    return names, known


def _check_edge(model: StatsModel, selector: CohortSelector, results: Results) -> None:
    """Refuse an edge whose source or contrasts no result of any task has."""
    edge = model.edge_to(selector.node)
    if edge is None or selector.settings.inputs or not results:
        return
    known = _on_edge(model, selector, results)[1]
    if not known:
        raise InputError(
            f"No subject has results of the node '{edge.Source}'. Run the participant level with this model."
        )
    for wanted in edge.Filter.get("contrast", ()):
        if not passes(edge.model_copy(update={"Filter": {"contrast": (wanted,)}}), "contrast", *known):
            raise InputError(
                f"The edge to '{edge.Destination}' names no contrast '{wanted}'. "
                f"{suggest(wanted, dict.fromkeys(known))}"
            )


def _saved_weights(results: Results, name: str) -> Mapping[str, float] | None:
    having = [(person, saved.weights[name]) for person, saved in results if name in saved.weights]
    for person, weights in having:
        if weights != having[0][1]:
            raise InputError(
                f"The contrast '{name}' has other weights in {person} than in {having[0][0]}. Say which is meant, with "
                f"--contrast '{name}=EXPRESSION'."
            )
    return having[0][1] if having else None


def _plan_combinations(
    selector: CohortSelector,
    results: Results,
    inputs: Mapping[str, Mapping[str, float] | None],
    entities: dict[str, str],
) -> Iterator[GroupPlan]:
    """Contrasts between a person's own contrasts are taken within each person, and their mean is then tested."""
    known = {name: weights for name, weights in inputs.items() if weights}
    if not set(selector.node.Model.X) <= set(known):
        raise InputError(
            f"The node '{selector.node.Name}' can combine only contrasts of conditions, as bidsbayes saves them."
        )
    contrasts = selector.node.contrasts(list(selector.node.Model.X))
    for contrast, label in zip(contrasts, file_labels(one.Name for one in contrasts).values(), strict=True):
        columns = combined(contrast, known)
        by_row = [
            _plan_contrast(
                selector,
                results,
                contrast.Name,
                dict(zip(columns, row.tolist(), strict=True)),
                entities | {"input": label},
                mean=True,
            )
            for row in independent_rows(np.transpose([*columns.values()]))
        ]
        for first, *further in zip(*by_row, strict=True):
            yield replace(
                first, contrasts={contrast.Name: np.ones((1, 1) if contrast.Test == "F" else 1)}, further=tuple(further)
            )


def _visits(
    selector: CohortSelector, results: Results, name: str, weights: Mapping[str, float] | None, left_out: list[LeftOut]
) -> dict[Person, dict[str, Visit]]:
    sessions: dict[Person, dict[str, Visit]] = {}
    for person, saved in results:
        if weights is None and name not in saved.maps:
            continue
        kept = kept_runs(selector, person, saved, left_out)
        whole = len(kept) == len(saved.runs)
        session = saved.entities.get("ses", "")
        motions = [motion for index in kept if (motion := saved.runs[index].motion) is not None]
        visit = Visit(1, weights=weights, motion=float(np.mean(motions)) if motions else None)
        if not kept:
            continue
        if weights and not set(weights) <= {name for index in kept for name in saved.runs[index].conditions}:
            reason = f"it lacks a condition of the contrast{_other_case(weights, saved.conditions)}"
            left_out.append((person, stem_of(saved.entities), reason))
            continue
        if weights is None and saved.settings is None:
            visit = replace(visit, files=tuple(saved.maps[name][index] for index in kept))
        elif whole and saved.weights.get(name) == weights:
            visit = replace(visit, files=tuple(saved.maps[name]))
        elif weights:
            visit = replace(visit, likelihoods=tuple(Path(str(saved.runs[index].likelihood)) for index in kept))
        else:
            left_out.append((person, stem_of(saved.entities), "its contrast needs a run that is left out"))
            continue
        if sessions.setdefault(person, {}).setdefault(session, visit) is not visit:
            raise UsageError(
                f"{person} has several results for one session, which earlier commands fitted apart. Run the "
                f"participant level again for all of its runs, or give --exclude {run_name(saved.entities)}."
            )
    return sessions


def _lacking(results: Results, name: str, weights: Mapping[str, float] | None) -> list[LeftOut]:
    """The visits that have results of the task, and none of a contrast that only its saved maps can give."""
    if weights is not None:
        return []
    visits: dict[tuple[Person, str | None], list[str]] = {}
    for person, saved in results:
        visits.setdefault((person, saved.entities.get("ses")), []).extend(saved.maps)
    return [
        (person, f"ses-{session}" if session else "all", f"it has no contrast '{name}'{_other_case([name], names)}")
        for (person, session), names in visits.items()
        if name not in names
    ]


def _other_case(wanted: Iterable[str], held: Sequence[str]) -> str:
    """The end of a reason, if one of the names that are missing is there in another letter case."""
    missing = {name.casefold() for name in wanted if name not in held}
    twin = next((name for name in held if name.casefold() in missing), None)
    return f", but has '{twin}', which differs only in letter case" if twin else ""


def _modulator_sd(results: Results, name: str, weights: Mapping[str, float] | None) -> float | None:
    """Subjects agree on it, unless the study grew between their fits, or they come from several data sets."""
    effects = [key for key, weight in (weights or {}).items() if weight]
    sds = [
        contrast_sd(effects or saved.effects.get(name, ()), saved.modulator_sds)
        for _, saved in results
        if (set(effects) <= set(saved.conditions) if effects else name in saved.maps)
    ]
    known = [sd for sd in sds if sd]
    return float(np.median(known)) if known else None if sds else 1.0


def _plan_contrast(
    selector: CohortSelector,
    results: Results,
    name: str,
    weights: Mapping[str, float] | None,
    entities: dict[str, str],
    *,
    mean: bool = False,
) -> list[GroupPlan]:
    left_out = _lacking(results, name, weights)
    plans = []
    with error_context(f"The group's contrast '{name}'"):
        sessions = _visits(selector, results, name, weights, left_out)
        _check_sessions_apart(selector, results, name)
        parts = _visit_parts(selector, sessions, left_out)
        for part, part_label in file_labels(parts).items():
            shares, lacking = _shares(sessions, parts[part])
            cohorts = selector.cohorts(
                {one: list(own) for one, own in shares.items()}, [*left_out, *lacking], mean=mean
            )
            for subgroup, label in file_labels(cohorts).items():
                cohort = cohorts[subgroup]
                marks = ({"visits": part_label} if part else {}) | ({"of": label} if subgroup else {})
                plan = GroupPlan(
                    entities=entities | marks,
                    name=", ".join(filter(None, (name, part, subgroup))),
                    selector=selector,
                    cohort=cohort,
                    design=SiteDesign.from_table(cohort.design.matrix, cohort.sites),
                    visits=[
                        [replace(sessions[person][session], share=share) for session, share in shares[person].items()]
                        for person in cohort.people
                    ],
                    contrasts=group_contrasts(cohort.design, selector.settings.group_contrasts),
                    ours=results[0][1].settings is not None,
                    modulator_sd=_modulator_sd(results, name, weights),
                    results=in_cohort(results, cohort),
                    weights=weights,
                    input=name,
                )
                plans.append(plan)
    return plans


def _check_sessions_apart(selector: CohortSelector, results: Results, name: str) -> None:
    """Refuse to group by session a contrast that has already pooled them."""
    if "session" not in selector.node.GroupBy or "ses-" in name:
        return
    for person, saved in results:
        if name in saved.maps and len({run.entities.get("ses") for run in saved.runs}) > 1:
            raise InputError(
                f"the node '{selector.node.Name}' groups by session, but an earlier node has pooled those of {person}. "
                "Add 'session' to the GroupBy of every node before it, or remove it here."
            )


def _visit_parts(
    selector: CohortSelector, sessions: Mapping[Person, Mapping[str, Visit]], left_out: list[LeftOut]
) -> dict[str, dict[str, float]]:
    """The weights of the sessions in each analysis, by its name. With no name and no weights, it is their mean."""
    known = sorted({session for own in sessions.values() for session in own})
    parts = {
        part: named_weights(expression.replace("ses-", ""), known)
        for part, expression in selector.settings.visit_contrasts.items()
    }
    if "session" in selector.node.GroupBy:
        people = {session: [one for one, own in sessions.items() if session in own] for session in known if session}
        large = [session for session, own in people.items() if len(own) >= FEWEST_PEOPLE] or list(people)
        parts |= {f"ses-{session}": {session: 1.0} for session in large}
        for session in sorted(set(people) - set(large)):
            left_out += [(one, f"ses-{session}", "too few subjects have it for a group") for one in people[session]]
    return parts or {"": {}}


def _shares(
    sessions: Mapping[Person, Mapping[str, Visit]], weights: Mapping[str, float]
) -> tuple[dict[Person, Mapping[str, float]], list[LeftOut]]:
    """Each person's weight for each session, and those who lack one that has a weight."""
    shares = {}
    lacking: list[LeftOut] = []
    for person, own in sessions.items():
        if missing := set(weights) - set(own):
            lacking.append((person, "all", f"it has no ses-{min(missing)}"))
        else:
            shares[person] = weights or dict.fromkeys(own, 1 / len(own))
    return shares, lacking
