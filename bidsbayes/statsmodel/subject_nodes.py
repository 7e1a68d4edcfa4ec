"""The Run, Session and Subject nodes' contrasts, for the runs of one fit."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bidsbayes.glm.estimability import independent_rows
from bidsbayes.glm.estimates import Estimate
from bidsbayes.inference.covariates import redundant_columns
from bidsbayes.inputs.errors import InputError, error_context, listing, suggest
from bidsbayes.inputs.tables import column_key
from bidsbayes.statsmodel.schema import LEVELS, Node, NodeContrast, StatsModel
from bidsbayes.statsmodel.upper_design import SHORT_ENTITIES, combined, design_of, output_name, passes, rows_of
from bidsbayes.statsmodel.variables import INTERCEPT

_OF_RUNS = (*SHORT_ENTITIES, "run", "task")
# Runs that differ in one of these are never in one fit.
_OF_FITS = ("reconstruction", "ceagent", "echo", "part", "space", "res", "cohort", "desc", "datatype", "suffix")


@dataclass(frozen=True)
class Output:
    """A map to make. ``nodes`` gives, for each node whose result it is, the names by which edges can filter it."""

    name: str
    estimate: Estimate
    runs: tuple[int, ...]
    nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class SubjectOutputs:
    """The maps of one fit. ``skipped`` gives, for each contrast that it cannot make, a condition that it lacks."""

    outputs: list[Output]
    notes: list[str]
    skipped: dict[str, str]


@dataclass(frozen=True)
class RunFacts:
    """A fit's runs: their entities, their effects, and a reader of each run's value in any of the ``known`` columns."""

    entities: Sequence[Mapping[str, str]]
    effects: Sequence[Sequence[str]]
    known: Callable[[], Sequence[str]]
    column: Callable[[str], Sequence[object]]

    def check_keys(self, keys: Collection[str]) -> None:
        """Refuse to group runs by what they do not have, which would pool them all."""
        usual = [*_OF_RUNS, "contrast", *_OF_FITS, *(key for entities in self.entities for key in entities)]
        for key in keys:
            if key not in usual and column_key(key) not in map(column_key, self.known()):
                raise InputError(
                    f"its GroupBy names '{key}', which is no entity, and no column of the scans or the participants. "
                    f"{suggest(key, [*_OF_RUNS, 'contrast', *self.known()])}"
                )

    def value(self, name: str, output: Output) -> object:
        """What all of an output's runs share, or ``None``."""
        key = SHORT_ENTITIES.get(name, name)
        if name == "contrast":
            return output.name
        if name in _OF_RUNS or any(key in entities for entities in self.entities):
            values: Sequence[object] = [entities.get(key) for entities in self.entities]
        else:
            values = self.column(name)
        shared = {values[run] for run in output.runs}
        return shared.pop() if len(shared) == 1 else None


def spans(model: StatsModel, entity: str) -> bool:
    """Whether some node pools over a subject's ``session`` or ``task``. Grouping by run keeps both apart."""
    return any(not {entity, "run"} & set(node.GroupBy) for node in model.nodes(*LEVELS[:3]))


def check_grouping(model: StatsModel) -> None:
    """Refuse a node between the runs and the data set that would pool people."""
    for node in model.nodes(*LEVELS[1:3]):
        if "subject" not in node.GroupBy:
            raise InputError(
                f"The {node.Level} node '{node.Name}' would pool different people, as only a Dataset node can. Add "
                "'subject' to its GroupBy."
            )


def subject_outputs(model: StatsModel, facts: RunFacts, only: Collection[str] | None = None) -> SubjectOutputs:
    """Each run contrast, pooled over all runs; and what each node makes that no other node of the subject takes.

    ``only`` names the run contrasts to start from (default: all).
    """
    for node in model.nodes(*LEVELS[:3]):
        with error_context(f"The node '{node.Name}'"):
            facts.check_keys(node.GroupBy)
    of_runs = _of_runs(model, facts, only)
    made = {model.run.Name: of_runs.outputs}
    for node in model.nodes(*LEVELS[1:3]):
        groups = _grouped(_inputs_of(node, model, made, facts), node.GroupBy, facts)
        with error_context(f"The node '{node.Name}'"):
            made[node.Name] = [output for group in groups for output in _of_node(node, group, facts)]
    return replace(of_runs, outputs=_mapped(model, made, facts))


def _inputs_of(node: Node, model: StatsModel, made: Mapping[str, list[Output]], facts: RunFacts) -> list[Output]:
    edge = model.edge_to(node)
    assert edge
    return [
        output
        for output in made[edge.Source]
        if output.estimate.test == "t"
        and passes(edge, "contrast", *output.nodes[edge.Source])
        and all(passes(edge, key, facts.value(key, output)) for key in edge.Filter if key != "contrast")
    ]


def _mapped(model: StatsModel, made: Mapping[str, list[Output]], facts: RunFacts) -> list[Output]:
    levels = {node.Name: node.Level for node in model.Nodes}
    outputs: dict[tuple[str, tuple[int, ...]], Output] = {
        (group[0].name, ()): replace(_pooled(group), nodes={})
        for group in _grouped(made[model.run.Name], ["contrast"], facts)
    }
    for name, results in made.items():
        later = {levels[edge.Destination] for edge in model.edges if edge.Source == name}
        for group in _grouped(results, ["contrast"], facts):
            if later and "Dataset" not in later:
                group = [output for output in group if output.estimate.test == "F" and name != model.run.Name]
            elif later and name == model.run.Name:
                group = [_pooled(group)]
            for output in group:
                _add(outputs, output, facts)
    return [_finished(output, part, facts) for (_, part), output in outputs.items() if _estimable(output, facts)]


def _add(outputs: dict[tuple[str, tuple[int, ...]], Output], output: Output, facts: RunFacts) -> None:
    whole = outputs.get((output.name, ()))
    key = (
        output.name,
        () if output.runs == (whole.runs if whole else tuple(range(len(facts.effects)))) else output.runs,
    )
    if key in outputs and outputs[key].estimate != output.estimate:
        raise InputError(f"Two nodes make different contrasts called '{output.name}'. Rename one.")
    outputs[key] = replace(output, nodes=outputs.get(key, output).nodes | output.nodes)


def _finished(output: Output, part: tuple[int, ...], facts: RunFacts) -> Output:
    """A map of only some runs is named after what sets them apart. One of all runs uses their joint likelihood."""
    if not part:
        return replace(output, estimate=output.estimate.model_copy(update={"runs": None}))
    every = facts.entities
    first = every[part[0]]
    marks = [
        f"{key}-{value}"
        for key, value in first.items()
        if all(every[run].get(key) == value for run in part) and any(other.get(key) != value for other in every)
    ]
    return replace(output, name=f"{output.name}, {' '.join(marks) or 'runs ' + '+'.join(str(run + 1) for run in part)}")


def _grouped(outputs: Sequence[Output], keys: Sequence[str], facts: RunFacts) -> list[list[Output]]:
    if "run" in keys:
        keys = [*keys, "session", "task", "acq", "dir"]
    keys = [key for key in keys if key not in _OF_FITS]
    keys = [key for key in keys if key not in ("acq", "dir") or any(key in entities for entities in facts.entities)]
    groups: dict[tuple[object, ...], list[Output]] = {}
    for output in outputs:
        groups.setdefault(tuple(facts.value(key, output) for key in keys), []).append(output)
    return list(groups.values())


def _pooled(group: Sequence[Output]) -> Output:
    runs = tuple(sorted({run for output in group for run in output.runs}))
    return replace(group[0], estimate=group[0].estimate.model_copy(update={"runs": runs}), runs=runs)


def _made(node: Node, contrast: NodeContrast, source: str | None, runs: tuple[int, ...], estimate: Estimate) -> Output:
    name = output_name(source, contrast)
    test = "F" if contrast.Test == "F" else "t"
    return Output(name, estimate.model_copy(update={"test": test}), runs, {node.Name: (name, contrast.Name)})


def _of_conditions(weights: Mapping[str, np.ndarray], runs: tuple[int, ...]) -> Estimate:
    return Estimate(
        rows=independent_rows(np.transpose([*weights.values()])).tolist(), conditions=tuple(weights), runs=runs
    )


def _estimable(output: Output, facts: RunFacts) -> bool:
    return set(output.estimate.conditions) <= {name for run in output.runs for name in facts.effects[run]}


def _of_runs(model: StatsModel, facts: RunFacts, only: Collection[str] | None) -> SubjectOutputs:
    node = model.run
    effects = list(dict.fromkeys(name for names in facts.effects for name in names))
    singles = [Output("", Estimate(rows=()), (run,)) for run in range(len(facts.effects))]
    groups = [_pooled(group).runs for group in _grouped(singles, node.GroupBy, facts)]
    outputs: dict[str, list[Output]] = {}
    notes = []
    skipped = {}
    for contrast in node.contrasts(effects):
        if only is not None and contrast.Name not in only:
            continue
        weights = {model.effect_name(name): column for name, column in contrast.used.items()}
        if absent := [name for name in weights if name not in effects]:
            skipped[contrast.Name] = absent[0]
            continue
        if any(name not in names for name in weights for names in facts.effects):
            notes.append(f"Some runs lack a condition of '{contrast.Name}', which comes from the runs that have it.")
        made = [_made(node, contrast, None, runs, _of_conditions(weights, runs)) for runs in groups]
        if outputs.setdefault(contrast.Name, made) != made:
            raise InputError(f"The contrast '{contrast.Name}' has the name of a condition. Rename it.")
    return SubjectOutputs([output for made in outputs.values() for output in made], notes, skipped)


def _of_node(node: Node, group: list[Output], facts: RunFacts) -> list[Output]:
    """Within a subject, inputs are always weighted by their precisions, as fixed effects."""
    by_name = {same[0].name: same for same in _grouped(group, ["contrast"], facts)}
    runs = _pooled(group).runs
    plain = not any(output.estimate.parts for output in group)
    if plain and node.combines(list(by_name)):
        inputs = {name: same[0].estimate.weights for name, same in by_name.items()}
        contrasts = node.contrasts(list(node.Model.X))
        return [_made(node, one, None, runs, _of_conditions(combined(one, inputs), runs)) for one in contrasts]
    if len(by_name) > 1:
        raise InputError(f"its inputs ({listing(by_name, 4)}) come from the same scans. Add 'contrast' to its GroupBy.")
    (source,) = by_name
    if plain and node.is_mean:
        weights = {name: np.array([weight]) for name, weight in group[0].estimate.weights.items()}
        scaled = [
            (one, {k: rows_of(one, [INTERCEPT])[:, 0] * w for k, w in weights.items()})
            for one in node.contrasts([INTERCEPT])
        ]
        return [_made(node, one, source, runs, _of_conditions(rows, runs)) for one, rows in scaled]
    return _of_design(node, [output for output in group if _estimable(output, facts)], source, runs, facts)


def _of_design(node: Node, group: list[Output], source: str, runs: tuple[int, ...], facts: RunFacts) -> list[Output]:
    """The contrasts of a node whose design has a row for each of its inputs."""
    known = [*_OF_RUNS, "contrast", *facts.known()]
    design = design_of(node, known, lambda name: [facts.value(name, output) for output in group], len(group))
    if incomplete := list(design.columns[design.isna().any()]):
        raise InputError(
            f"'{incomplete[0]}' has no single value for one of its inputs. Fill it in, in scans.tsv or sessions.tsv."
        )
    design = design.loc[:, design.any()]
    if redundant := list(redundant_columns(design.to_numpy())):
        name = design.columns[redundant[0]]
        raise InputError(f"its design is singular: '{name}' is a combination of the other columns.")
    outputs = []
    for contrast in node.contrasts(list(design.columns)):
        with error_context(f"for {source}, its runs cannot estimate this"):
            rows = independent_rows(rows_of(contrast, list(design.columns))).tolist()
        estimate = Estimate(rows=rows, parts=tuple(one.estimate for one in group), design=design.to_numpy().tolist())
        outputs.append(_made(node, contrast, source, runs, estimate))
    return outputs
