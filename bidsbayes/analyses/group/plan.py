"""Planning group maps: a Dataset node's analyses, and which saved maps make up each person's one estimate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.analyses.cohort.results import Results, check_alike, in_cohort, kept_runs
from bidsbayes.analyses.cohort.roster import Cohort, LeftOut, Person, Roster
from bidsbayes.analyses.subject.contrasts import named_weights
from bidsbayes.glm.estimability import independent_rows
from bidsbayes.group.design import SiteDesign
from bidsbayes.inputs.errors import InputError, NothingSelectedError, listing, naming, suggest
from bidsbayes.io.atlases import Atlas
from bidsbayes.io.map_table import MapTable
from bidsbayes.io.names import file_labels, stem_of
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
    roster: Roster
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


def plan_groups(model: StatsModel, roster: Roster, tasks: Sequence[Results], *, named: bool) -> list[GroupPlan]:
    """The analyses of the roster's node, for each task. If ``named``, their entities hold the node's name."""
    node = roster.node
    chosen = roster.settings.inputs
    plans: list[GroupPlan] = []
    known = dict.fromkeys(name for results in tasks for _, saved in results for name in saved.maps)
    conditions = list(dict.fromkeys(name for results in tasks for _, saved in results for name in saved.conditions))
    for name, expression in chosen.items():
        if name not in known and not (expression and conditions):
            raise NothingSelectedError(f"No subject has the contrast '{name}'. {suggest(name, known)}")
    for results in tasks:
        kept = [
            (p, saved) for p, saved in results if any(not roster.reason_against(p, run) for run in saved.runs)
        ] or results
        check_alike(kept, model)
        shared = {key: value for key, value in kept[0][1].entities.items() if key in ("task", "space", "model")}
        shared |= {"node": file_labels([one.Name for one in model.Nodes])[node.Name]} if named else {}
        inputs = {
            name: named_weights(expression, conditions) if expression and conditions else _saved_weights(kept, name)
            for name, expression in (chosen or dict.fromkeys(_inputs(model, roster, kept))).items()
        }
        if node.combines(list(inputs)):
            plans += _plan_combinations(roster, results, inputs, shared)
            continue
        if len(inputs) > 1 and "contrast" not in node.GroupBy:
            raise InputError(
                f"The node '{node.Name}' would count each person once for each contrast. Add 'contrast' to its GroupBy."
            )
        for name, label in file_labels(inputs).items():
            weights = inputs[name]
            if any(name in saved.maps or (weights and set(weights) <= set(saved.conditions)) for _, saved in results):
                plans += _plan_contrast(roster, results, name, weights, shared | {"input": label})
    if not plans:
        raise NothingSelectedError(f"No contrast that three subjects share reaches the node '{node.Name}'.")
    return plans


def _inputs(model: StatsModel, roster: Roster, results: Results) -> list[str]:
    """The saved contrasts that the edge to the roster's node brings."""
    edge = model.edge_to(roster.node)
    names: list[str] = []
    known: list[str] = []
    for _, saved in results:
        for name in saved.maps:
            aliases = saved.nodes.get(name, {}).get(edge.Source, ()) if edge and saved.nodes else (name,)
            known += aliases
            if aliases and passes(edge, "contrast", *aliases):
                names.append(name)
    if edge and not known:
        raise InputError(
            f"No subject has results of the node '{edge.Source}'. Run the participant level with this model."
        )
    for wanted in edge.Filter.get("contrast", ()) if edge else ():
        if edge and not passes(edge.model_copy(update={"Filter": {"contrast": (wanted,)}}), "contrast", *known):
            raise InputError(
                f"The edge to '{edge.Destination}' names no contrast '{wanted}'. "
                f"{suggest(wanted, dict.fromkeys(known))}"
            )
    # A contrast that under three people have is someone's own addition.
    return [name for name in dict.fromkeys(names) if names.count(name) >= min(3, len(results))]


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
    roster: Roster, results: Results, inputs: Mapping[str, Mapping[str, float] | None], entities: dict[str, str]
) -> Iterator[GroupPlan]:
    """Contrasts between a person's own contrasts are taken within each person, and their mean is then tested."""
    known = {name: weights for name, weights in inputs.items() if weights}
    if not set(roster.node.Model.X) <= set(known):
        raise InputError(
            f"The node '{roster.node.Name}' can combine only contrasts of conditions, as bidsbayes saves them."
        )
    contrasts = roster.node.contrasts(list(roster.node.Model.X))
    for contrast, label in zip(contrasts, file_labels(one.Name for one in contrasts).values(), strict=True):
        columns = combined(contrast, known)
        by_row = [
            _plan_contrast(
                roster,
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
    roster: Roster, results: Results, name: str, weights: Mapping[str, float] | None, left_out: list[LeftOut]
) -> dict[Person, dict[str, Visit]]:
    sessions: dict[Person, dict[str, Visit]] = {}
    for person, saved in results:
        if weights is None and name not in saved.maps:
            continue
        kept = kept_runs(roster, person, saved, left_out)
        whole = len(kept) == len(saved.runs)
        session = saved.entities.get("ses", "")
        motions = [motion for index in kept if (motion := saved.runs[index].motion) is not None]
        visit = Visit(1, weights=weights, motion=float(np.mean(motions)) if motions else None)
        if not kept:
            continue
        if weights and not set(weights) <= {name for index in kept for name in saved.runs[index].conditions}:
            left_out.append((person, stem_of(saved.entities), "it lacks a condition of the contrast"))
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
            raise InputError(
                f"{person} has several results for one session, such as {stem_of(saved.entities)}. Keep one."
            )
    return sessions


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
    roster: Roster,
    results: Results,
    name: str,
    weights: Mapping[str, float] | None,
    entities: dict[str, str],
    *,
    mean: bool = False,
) -> list[GroupPlan]:
    left_out: list[LeftOut] = []
    plans = []
    with naming(f"The group's contrast '{name}'"):
        sessions = _visits(roster, results, name, weights, left_out)
        known = sorted({session for own in sessions.values() for session in own})
        parts = {
            part: named_weights(expression.replace("ses-", ""), known)
            for part, expression in roster.settings.visit_contrasts.items()
        }
        parts |= {f"ses-{session}": {session: 1.0} for session in known if session and "session" in roster.node.GroupBy}
        part_labels = file_labels(parts)
        for part, shares in (parts or {"": {}}).items():
            missing = {person: set(shares) - set(own) for person, own in sessions.items()}
            lacking = [(person, "all", f"it has no ses-{min(gap)}") for person, gap in missing.items() if gap]
            used = {p: shares or dict.fromkeys(own, 1 / len(own)) for p, own in sessions.items() if not missing[p]}
            cohorts = roster.cohorts(
                {person: list(own) for person, own in used.items()}, [*left_out, *lacking], mean=mean
            )
            for subgroup, label in file_labels(cohorts).items():
                cohort = cohorts[subgroup]
                plans.append(
                    GroupPlan(
                        entities
                        | ({"visits": part_labels[part]} if part else {})
                        | ({"of": label} if subgroup else {}),
                        ", ".join(filter(None, (name, part, subgroup))),
                        roster,
                        cohort,
                        SiteDesign.of(cohort.design.matrix, cohort.sites),
                        [
                            [replace(sessions[p][key], share=share) for key, share in used[p].items()]
                            for p in cohort.people
                        ],
                        cohort.design.contrasts(roster.settings.group_contrasts),
                        results[0][1].settings is not None,
                        _modulator_sd(results, name, weights),
                        results=in_cohort(results, cohort),
                        weights=weights,
                    )
                )
    return plans
