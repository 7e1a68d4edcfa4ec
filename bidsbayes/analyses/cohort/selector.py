"""Who is in a group analysis, with which covariates, and who is left out and why."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsbayes.derivatives.subject_maps import SavedRun
from bidsbayes.inputs.errors import InputError, NothingSelectedError, UsageError, error_context, listing, suggest
from bidsbayes.inputs.exclusions import BY_THE_USER, excluded_names
from bidsbayes.inputs.formula import FormulaDesign, formula_design, parse_formula
from bidsbayes.inputs.model import DatasetSettings
from bidsbayes.inputs.people import DATASET, People, check_options, check_pooled_labels
from bidsbayes.inputs.tables import column_key, same_label
from bidsbayes.io.finder import FILTERED_OUT, NOT_IN_INPUT
from bidsbayes.io.names import LONG_ENTITIES, describes, excluded_entities
from bidsbayes.statsmodel.schema import US, Node, StatsModel
from bidsbayes.statsmodel.upper_design import design_of, node_design


class Person(NamedTuple):
    """A subject. ``dataset`` names its folder of results, if there are several."""

    dataset: str
    label: str

    def __str__(self) -> str:
        return f"{self.dataset}/sub-{self.label}".removeprefix("/")


# A person, the part of its data that is left out, and why.
LeftOut = tuple[Person, str, str]
Visits = Mapping[Person, Sequence[str]]
# What a node may filter or group by, other than columns of the tables of participants.
_ENTITIES = {"subject": "sub", "session": "ses", "task": "task", "space": "space"}
_OF_RUNS = {name: key for key, name in LONG_ENTITIES.items() if name not in ("subject", "space")}
_NOT_ON_EDGE = "the edge's filter does not pass it"
FEWEST_PEOPLE = 3


class TooFewError(NothingSelectedError):
    """A group has too few people."""


@dataclass(frozen=True, eq=False)
class Cohort:
    """Who is in an analysis.

    Attributes
    ----------
    visits : dict
        The sessions of each person, in the order of the design's rows. A study with no sessions has the one ``""``.
    sites : list of str or None
        Each person's site.
    left_out : DataFrame
        Each subject, or part of one, that is not in it, with the reason.
    notes : tuple of str
        What was adjusted in reading the covariates.
    covariates : DataFrame
        Each person's values of the design's variables.
    """

    visits: Visits
    design: FormulaDesign
    sites: list[str] | None
    left_out: pd.DataFrame
    notes: tuple[str, ...] = ()
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def from_design(cls, matrix: pd.DataFrame, sites: Sequence[str] | None = None) -> Cohort:
        """People who are known only by their row in a design, which is used as given."""
        columns = dict(zip(matrix.columns, np.eye(matrix.shape[1]), strict=True))
        visits = {Person("", str(row + 1)): [""] for row in range(len(matrix))}
        return cls(visits, FormulaDesign(matrix, columns, columns, {}), list(sites) if sites else None, _as_table([]))

    def __repr__(self) -> str:
        return f"<Cohort | {len(self.visits)} people, {len(self.table)} visits, {len(set(self.sites or ['']))} sites>"

    def leaving_out(self, rows: Sequence[LeftOut]) -> Cohort:
        """The cohort, with more in its table of who is left out."""
        return replace(self, left_out=_as_table([*self.left_out.itertuples(index=False), *rows]))

    @property
    def people(self) -> list[Person]:
        """In the order of the design's rows."""
        return list(self.visits)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each visit of each person."""
        sites = self.sites or ["all"] * len(self.visits)
        rows = [
            (str(person), f"ses-{session}" if session else None, site)
            for (person, sessions), site in zip(self.visits.items(), sites, strict=True)
            for session in sessions
        ]
        return pd.DataFrame(rows, columns=["subject", "session", "site"])


def _as_table(left_out: Sequence[LeftOut]) -> pd.DataFrame:
    rows = dict.fromkeys((str(person), *rest) for person, *rest in left_out)
    return pd.DataFrame(list(rows), columns=["subject", "part", "reason"])


class CohortSelector:
    """The rules by which a Dataset node chooses people and runs, and its design for them.

    Parameters
    ----------
    folders : each folder of results, by its name if there are several and by ``""`` if there is one

    Attributes
    ----------
    departed : those who have results, and have left the study
    passed_over : why none of a person's results is selected, for those who have some
    """

    def __init__(
        self, bids_dir: Path, folders: Mapping[str, Path], model: StatsModel, node: Node, subjects: Sequence[str] = ()
    ) -> None:
        self.folders = folders
        self.node = node
        self.departed: set[Person] = set()
        self.passed_over: dict[Person, str] = {}
        edge = model.edge_to(node)
        settings = DatasetSettings.model_validate(node.Model.Software.get(US, {}))
        self.settings = settings
        self._terms = None if settings.group_formula is None else parse_formula(settings.group_formula)
        self._filter = {key: labels for key, labels in (edge.Filter if edge else {}).items() if key != "contrast"}
        self._inputs = {key: np.ravel(labels).tolist() for key, labels in model.Input.items()}
        if keys := {"run", "subject"} & set(node.GroupBy) | {"run"} & set(self._filter):
            raise InputError(
                f"The Dataset node '{node.Name}' pools people, so it cannot choose or group by {min(keys)}. Do that in "
                "a Subject node."
            )
        self._subjects = {label.removeprefix("sub-") for label in subjects}
        self._tables = {}
        for name, folder in folders.items():
            own = (folder / "participants.tsv").is_file() and (
                bool(name) or not (bids_dir.is_file() or (bids_dir / "participants.tsv").is_file())
            )
            self._tables[name] = People(
                folder if own else bids_dir,
                None if own else name,
                recode=settings.recode,
                trusted=settings.trust_column,
            )
        check_options(self._tables.values(), settings.recode, settings.trust_column)
        self._rules = {name: _parse_rule(name) for name in excluded_names(settings.exclude)}
        if bids_dir.is_file():
            # The IDs in a table of maps are no BIDS names, and may hold underscores.
            self._rules = {name: ("", {"sub": name.removeprefix("sub-")}) for name in self._rules}
        self._used: set[str] = set()

    def selects(self, person: Person, entities: Mapping[str, str] | None = None) -> bool:
        """Whether ``--participant-label``, the model's ``Input`` and the node's edge allow a person, or a result."""
        return self._is_asked_for(person) and not self.reason_to_pass_over(entities or {"sub": person.label})

    def _is_asked_for(self, person: Person) -> bool:
        return not self._subjects or person.label in self._subjects

    def reason_to_pass_over(self, entities: Mapping[str, str]) -> str | None:
        """Why the model does not take a result, if it does not."""
        if not _matches(self._inputs, entities, _ENTITIES):
            return NOT_IN_INPUT
        return None if _matches(self._filter, entities, _ENTITIES) else _NOT_ON_EDGE

    def excludes(self, person: Person, run: Mapping[str, str]) -> bool:
        """Whether ``--exclude`` names a run."""
        return self.reason_against(person, SavedRun(run, motion=0)) is not None

    def reason_against(self, person: Person, run: SavedRun) -> str | None:
        """Why a run is left out, if it is."""
        matching = [
            text
            for text, (dataset, rule) in self._rules.items()
            if dataset in ("", person.dataset) and describes(rule, run.entities)
        ]
        for text in matching:
            if (
                not self._rules[text][0]
                and sum((folder / f"sub-{person.label}").is_dir() for folder in self.folders.values()) > 1
            ):
                raise UsageError(f"Several folders have a sub-{person.label}. Exclude it as '{person.dataset}/{text}'.")
        self._used.update(matching)
        if matching:
            return BY_THE_USER
        if run.filtered_out:
            return FILTERED_OUT
        if not _matches(self._inputs, run.entities, _OF_RUNS):
            return NOT_IN_INPUT
        if (limit := self.settings.max_fd) is not None and run.motion is None:
            raise InputError(f"{person} has no saved motion, so --max-fd cannot be applied. Leave that flag out.")
        if limit is not None and run.motion is not None and run.motion > limit:
            return f"mean framewise displacement {run.motion:.3g} mm is above {limit:g} mm"
        return None

    def check_rules(self, known: Sequence[Person]) -> None:
        """Refuse an exclusion or a label that names nothing, since it is probably misspelt."""
        for table in self._tables.values():
            table.recognise(person.label for person in known)
        listed = {
            *(person.label for person in known),
            *(label for table in self._tables.values() for label in table.listed),
        }
        for text, (_, rule) in self._rules.items():
            if text not in self._used and not (
                rule["sub"] in listed and (len(rule) == 1 or Person("", rule["sub"]) not in known)
            ):
                raise UsageError(f"--exclude names '{text}', which matches no result. {suggest(text, map(str, known))}")
        if unknown := sorted(self._subjects - listed):
            raise NothingSelectedError(
                f"There are no results for sub-{unknown[0]}. {suggest(unknown[0], sorted(listed))}"
            )

    def cohorts(self, visits: Visits, left_out: Sequence[LeftOut], *, mean: bool = False) -> dict[str, Cohort]:
        """A cohort for each of the node's subgroups, by name. With ``mean``, the design is only a constant.

        A subgroup that is too small is left out, if any other is not.
        """
        left_out = [*left_out, *((person, "all", "it has left the study") for person in sorted(self.departed))]
        left_out += self._absent({*visits, *(person for person, *_ in left_out)})
        groups = self._subgroups(visits, left_out)
        large = {name: group for name, group in groups.items() if len(group) >= FEWEST_PEOPLE} or groups
        for name in sorted(groups.keys() - large.keys()):
            left_out += [(person, "all", f"too few subjects have {name} for a group") for person in groups[name]]
        return {name: self._cohort(group, list(left_out), mean) for name, group in large.items()}

    def _subgroups(self, visits: Visits, left_out: list[LeftOut]) -> dict[str, Visits]:
        """The people whom the node's edge passes, by the columns in its ``GroupBy``."""
        named = dict.fromkeys([*self.node.GroupBy, *self._filter])
        keys = [key for key in named if key not in (*_ENTITIES, "contrast")]
        table = self._complete(self._table(keys, visits, as_text=keys), visits, left_out)
        people = list(visits)
        groups: dict[str, dict[Person, Sequence[str]]] = {}
        for index, row in zip(table.index, table.to_numpy(), strict=True):
            person = people[index]
            values = dict(zip(keys, row, strict=True))
            if _matches(self._filter, values, dict(zip(keys, keys, strict=True))):
                name = ", ".join(f"{key} {values[key]}" for key in keys if key in self.node.GroupBy)
                groups.setdefault(name, {})[person] = visits[person]
            else:
                left_out.append((person, "all", _NOT_ON_EDGE))
        return dict(groups) or {"": {}}

    def _absent(self, seen: set[Person]) -> list[LeftOut]:
        """Those who are listed as participants, or have a folder or results, and are not among the ``seen``."""
        people = list(self.passed_over)
        labels = {person.label for person in seen}
        for name, table in self._tables.items():
            roots = [self.folders[name]] if len(self.folders) > 1 else [self.folders[name], table.root]
            folders = [path.name.removeprefix("sub-") for root in roots for path in sorted(root.glob("sub-*/"))]
            # A table that several folders share lists everyone, whichever folder has them.
            is_shared = len(self.folders) > 1 and table.root != self.folders[name]
            people += [Person(name, one) for one in (*table.listed, *folders) if not (is_shared and one in labels)]
        absent = (person for person in dict.fromkeys(people) if person not in seen and self._is_asked_for(person))
        return [(person, "all", self._why_absent(person)) for person in absent]

    def _why_absent(self, person: Person) -> str:
        if any(
            folder in ("", person.dataset) and rule == {"sub": person.label} for folder, rule in self._rules.values()
        ):
            return BY_THE_USER
        if reason := self.reason_to_pass_over({"sub": person.label}) or self.passed_over.get(person):
            return reason
        is_started = any((self.folders[person.dataset] / f"sub-{person.label}").glob("**/*.*"))
        return "its results are unfinished, or of another task" if is_started else "it has no results"

    def _table(self, names: Iterable[str], visits: Visits, as_text: Sequence[str | None]) -> pd.DataFrame:
        columns = {name: self._column(name, visits, name in as_text) for name in names}
        return pd.DataFrame(columns, index=range(len(visits)))

    def _complete(self, table: pd.DataFrame, visits: Visits, left_out: list[LeftOut]) -> pd.DataFrame:
        """The rows that have every value. The others stop the run, or join ``left_out``."""
        rows = zip(visits, table.isna().to_numpy(bool), strict=True)
        gaps = {person: self._gap(person, table.columns[row]) for person, row in rows if row.any()}
        if gaps and self.settings.missing == "stop":
            named = listing((f"{person} {gap}" for person, gap in gaps.items()), 10)
            raise InputError(
                f"Values are missing from the tables of participants: {named}. Fill them in, or pass "
                "'--missing drop' to leave those subjects out."
            )
        left_out += [(person, "all", f"it {gap}") for person, gap in gaps.items()]
        return table.dropna()

    def _gap(self, person: Person, names: Sequence[str]) -> str:
        table = self._tables[person.dataset]
        if names[0] in table.columns and not table.has_row(person.label, names[0]):
            return f"has no row with its ID in the table that gives {names[0]}"
        return f"has no {listing(names)}"

    def _cohort(self, visits: Visits, left_out: list[LeftOut], mean: bool) -> Cohort:
        site = self.settings.site_column or (DATASET if len(self.folders) > 1 else None)
        terms = [] if mean else self._terms
        names = list(dict.fromkeys(name for term in terms or () for name in term))
        if site and column_key(site) in map(column_key, names):
            raise UsageError(
                f"'{site}' is the site, which has its own means and variances. Remove it from the formula."
            )
        table = self._table(filter(None, [*names, site]), visits, [site])
        if terms is None and visits:
            table = pd.concat([table, self._node_matrix(visits)], axis=1)
        table = self._complete(table, visits, left_out)
        visits = {person: own for index, (person, own) in enumerate(visits.items()) if index in table.index}
        if len(table) < FEWEST_PEOPLE:
            reasons = listing(dict.fromkeys(f"{person}: {reason}" for person, _, reason in left_out), 5)
            raise TooFewError(
                f"A group needs at least {FEWEST_PEOPLE} subjects, but {len(table)} have results. Left out: {reasons}."
            )
        if terms is None:
            # Means and spreads must be those of the people who remain.
            design = node_design(self.node, self._node_matrix(visits))
        else:
            design = formula_design(terms, table.reset_index(drop=True))
        return Cohort(
            visits,
            design,
            [*map(str, self._column(site, visits, True))] if site else None,
            _as_table(left_out),
            tuple(dict.fromkeys(note for table in self._tables.values() for note in table.notes)),
            table.drop(columns=[site] if site else []).rename(columns=str),
        )

    def _node_matrix(self, visits: Visits) -> pd.DataFrame:
        known = [name for table in self._tables.values() for name in table.columns]
        with error_context(f"The node '{self.node.Name}'"):
            return design_of(self.node, known, lambda name: self._column(name, visits, False), len(visits))

    def _column(self, name: str, visits: Visits, as_text: bool) -> list[object]:
        if name == DATASET and len(self.folders) > 1:
            return [person.dataset for person in visits]
        values: dict[Person, object] = {}
        owners: dict[tuple[Path, str], str] = {}
        for dataset, table in self._tables.items():
            own = {person.label: sessions for person, sessions in visits.items() if person.dataset == dataset}
            for label in own:
                if owners.setdefault((table.root, label), dataset) != dataset and not table.has_datasets(name):
                    raise InputError(
                        f"Several folders have a sub-{label}. Give each its own participants.tsv, or add a column "
                        f"'{DATASET}' with the folders' names to the one in {table.root}."
                    )
            if own:
                values |= {
                    Person(dataset, label): value for label, value in table.column(name, own, as_text=as_text).items()
                }
        if len({isinstance(value, str) for value in values.values() if pd.notna(value)}) > 1:
            raise InputError(f"'{name}' holds numbers in some folders' tables and labels in others. Code it alike.")
        if len(self.folders) > 1 and any(isinstance(value, str) for value in values.values()):
            labels = pd.Series([values[person] for person in visits], [*map(str, visits)], object)
            return check_pooled_labels(labels, name, self.settings.trust_column).tolist()
        return [values[person] for person in visits]


def _matches(query: Mapping[str, Sequence[object]], entities: Mapping[str, str], keys: Mapping[str, str]) -> bool:
    """Whether a query allows those of some entities that are known. ``keys`` gives the short form of each."""
    return all(
        _allows(query[name], key, entities[key]) for name, key in keys.items() if name in query and key in entities
    )


def _allows(labels: Sequence[object], key: str, value: str) -> bool:
    """A result of several tasks needs each of them, and a template stands for all of its cohorts."""
    parts = {"task": value.split("+"), "space": value.split("+")[:1]}.get(key, [value])
    return "*" in labels or any(
        all(any(same_label(label, part) for label in labels) for part in whole) for whole in ([value], parts)
    )


def _parse_rule(name: str) -> tuple[str, dict[str, str]]:
    """The folder of results that an exclusion names, if any, and its entities."""
    return name.rstrip("/").rpartition("/")[0], excluded_entities(name)
