"""What is known of participants: ``participants.tsv``, ``sessions.tsv`` and ``phenotype/``, joined by ID.

A fault stops an analysis only if it is in a table, a column and a row that the analysis uses.
"""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pandas as pd

from bidsbayes.inputs.errors import Faults, InputError, MissingInputError, UsageError, listing, suggest
from bidsbayes.inputs.recoding import Recoding, recoded
from bidsbayes.inputs.slips import (
    ColumnDescription,
    Slip,
    doubtful_labels,
    doubtful_numbers,
    is_age,
    is_range,
    range_slip,
    with_one_spelling_of_sex,
)
from bidsbayes.inputs.tables import Table, column_key, label_of, read_table
from bidsbayes.inputs.text import read_json

DATASET = "dataset"
_ID = "participant_id"
_SESSION = "session_id"
_NO_VALUE = ("na", "nan", "#n/a")
_LIKE_NUMBER = r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE].*)?"
_HEADER_BYTES = 2**16

# The sessions that are used of each subject, by its label.
Visits = Mapping[str, Sequence[str]]


class People:
    """The tables of one data set.

    Parameters
    ----------
    root : Path
        The data set, or its table of participants.
    dataset : str, optional
        Only the rows that have this name in their column ``dataset``, if there is one, are used.
    recode, trusted : sequence of str
        The settings ``recode`` and ``trust_column``.
    """

    def __init__(
        self, root: Path, dataset: str | None = None, *, recode: Sequence[str] = (), trusted: Sequence[str] = ()
    ) -> None:
        self._main = root if root.is_file() else root / "participants.tsv"
        self.root = self._main.parent
        self.notes: list[str] = []
        self._dataset = dataset
        self._recode = [Recoding.from_text(text) for text in recode]
        self._trusted = {column_key(name) for name in trusted}
        self._recoded: set[Recoding] = set()
        self._unreadable: dict[Path, InputError] = {}
        self._subjects = {path.name.removeprefix("sub-") for path in self.root.glob("sub-*/")}

    def recognise(self, labels: Iterable[str]) -> None:
        """Name subjects that have no folder here, so that IDs which lost their zeros are joined to them too."""
        self._subjects.update(labels)

    @property
    def listed(self) -> list[str]:
        """The labels in ``participants.tsv``."""
        return [label for table in self._participants for label in self._ids(table)]

    @property
    def columns(self) -> list[str]:
        """The names of all tables' columns."""
        return list(dict.fromkeys(name for table in self._all_tables for name in table.columns))

    def has_datasets(self, name: str) -> bool:
        """Whether the tables of a column say which folder of results each row is for."""
        return all(DATASET in table for table in self._tables_with(name)[0])

    def has_row(self, label: str, name: str) -> bool:
        """Whether a subject is in any table that has a column."""
        return any(label in set(self._ids(table)) for table in self._tables_with(name)[0])

    def applies(self, rule: Recoding) -> bool:
        """Whether any table has the value that a recoding changes."""
        return bool(self._all_tables) and rule in self._recoded

    def column(self, name: str, visits: Visits, *, as_text: bool = False) -> pd.Series:
        """A column's value for each subject, or NaN. Over a subject's visits numbers are averaged, and labels agree.

        ``table.column`` names the column of one table, such as ``demographics.age``.
        """
        self.recognise(visits)
        tables, column = self._tables_with(name)
        if _source_of(tables[0]) == "sessions":
            for path, fault in self._unreadable.items():
                if path.parent.name.removeprefix("sub-") in visits and path.name.endswith("_sessions.tsv"):
                    raise fault
        trusted = bool({column_key(name), column_key(column)} & self._trusted)
        sources = dict.fromkeys(map(_source_of, tables))
        if len(sources) > 1 and not self._agree(tables, column, visits):
            choices = listing(f"{source}.{column}" for source in sources)
            if tables[0].path != self._main:
                raise InputError(f"Several tables in {self.root} differ on '{column}'. Name one of them: {choices}.")
            self._note(f"Several tables differ on '{column}', so {self._main.name} is used. To choose, name {choices}.")
            tables = tables[:1]

        description = self._description(tables, column)
        tables = [self._with_capped_ages(table, column) for table in tables]
        labels = pd.concat([_labels(table, column) for table in tables]).dropna()
        numeric = _is_numeric(labels) and not as_text and not description.makes_factor(labels)
        if trusted and labels.map(is_range).any():
            numeric = False
        rows = pd.concat([self._rows(table, column, visits, numeric) for table in tables], ignore_index=True)
        rows = rows.dropna(subset="value")
        if not numeric:
            rows["value"] = with_one_spelling_of_sex(rows["value"], column)
        if not trusted:
            _check_values(rows, column, description, numeric)

        by_subject = rows[rows["used"]].groupby("id")["value"]
        if numeric:
            return by_subject.mean().reindex(list(visits))
        for label, values in by_subject:
            if values.nunique() > 1:
                raise InputError(
                    f"sub-{label} has a '{column}' of {listing(values.unique())} at different visits, and a person "
                    "needs one. Choose a visit with --session-label, or leave the subject out with --exclude."
                )
        return by_subject.first().reindex(list(visits))

    @cached_property
    def _participants(self) -> list[Table]:
        return self._read([self._main], _ID)

    @cached_property
    def _others(self) -> list[Table]:
        return self._read([self.root / "sessions.tsv", *sorted(self.root.glob("phenotype/*.tsv"))], _ID)

    @cached_property
    def _sessions(self) -> list[Table]:
        return self._read(sorted(self.root.glob("sub-*/sub-*_sessions.tsv")), _SESSION)

    @property
    def _all_tables(self) -> list[Table]:
        return [*self._participants, *self._others, *self._sessions]

    def _read(self, paths: Iterable[Path], key: str) -> list[Table]:
        tables = []
        for path in paths:
            if not (path.is_file() or path.is_symlink()):
                continue
            with (faults := Faults()).collected():
                table, changes = recoded(read_table(path, [key], allow_ragged=True), self._recode)
                tables.append(table)
                self._recoded.update(changes)
            if faults:
                self._unreadable[path] = faults[0]
        return tables

    def _tables_with(self, name: str) -> tuple[list[Table], str]:
        """The tables that have a column, ``participants.tsv`` first, and the column's name in them."""
        tables = [table for table in (*self._participants, *self._others) if name in table]
        if tables and tables[0].path == self._main:
            return tables, name
        tables = tables or [table for table in self._sessions if name in table]
        column = name
        if not tables and "." in name:
            source, _, column = name.partition(".")
            tables = [table for table in self._all_tables if _source_of(table) == source and column in table]
        for path, fault in self._unreadable.items():
            # One subject's table of sessions matters only if that subject is used.
            if may_have(path, column) and not (tables and path.parent.name.startswith("sub-")):
                raise fault
        if tables:
            return tables, column
        unread = f" These could not be read: {listing(self._unreadable, 3)}." if self._unreadable else ""
        if self._main in self._unreadable:
            raise self._unreadable[self._main]
        if not (known := self.columns):
            raise MissingInputError(f"{self.root} has no participants.tsv, which must give '{name}'.{unread}")
        raise InputError(
            f"No table of participants in {self.root} has a column '{name}'. {suggest(name, known)}{unread}"
        )

    def _agree(self, tables: Sequence[Table], column: str, visits: Visits) -> bool:
        """Whether tables code a column alike, so that each may fill the gaps of the others."""
        parts = []
        kinds = set()
        for table in tables:
            labels = _labels(table, column).dropna()
            if labels.empty:
                continue
            kinds.add(numeric := _is_numeric(labels))
            values = table.numbers(column, used=()) if numeric else labels
            part = pd.DataFrame({"id": self._ids(table), "value": values, "source": _source_of(table)}).dropna()
            parts.append(part[part["id"].isin(list(visits))])
        if not parts or len(kinds) > 1:
            return not parts
        distinct = pd.concat(parts).groupby("id").nunique()
        return not ((distinct["source"] > 1) & (distinct["value"] > 1)).any()

    def _description(self, tables: Sequence[Table], column: str) -> ColumnDescription:
        sidecars = dict.fromkeys(table.path.with_suffix(".json") for table in tables)
        if _source_of(tables[0]) == "sessions":
            sidecars[self.root / "sessions.json"] = None
        for path in filter(Path.is_file, sidecars):
            if may_have(path, column, n_bytes=-1):
                description = ColumnDescription.from_sidecar(read_json(path), column)
                if description != ColumnDescription():
                    return description
        return ColumnDescription()

    def _with_capped_ages(self, table: Table, column: str) -> Table:
        """BIDS allows ``89+`` for the oldest people, and now asks for 89 in its place."""
        if not is_age(column) or not _is_numeric(_labels(table, column).dropna().replace("89+", "89")):
            return table
        table, changes = recoded(table, [Recoding(column, "89+", "89")])
        if changes:
            self._note(f"The {column} '89+' is taken as 89.")
        return table

    def _ids(self, table: Table) -> pd.Series:
        if _ID not in table:
            return pd.Series(table.path.parent.name.removeprefix("sub-"), table.lines)
        ids = table.labels(_ID).dropna().str.replace(r"(?i)^sub-", "", regex=True)
        if self._dataset and DATASET in table:
            ids = ids[table.labels(DATASET)[ids.index] == self._dataset]
        joined = _matching_labels(set(ids), self._subjects)
        if joined:
            written = min(joined)
            self._note(
                f"IDs in {table.path.name} are joined despite their spelling, as {written} to sub-{joined[written]}."
            )
        return ids.map(lambda label: joined.get(label, label))

    def _rows(self, table: Table, column: str, visits: Visits, numeric: bool) -> pd.DataFrame:
        """Each row's ``id``, ``value``, ``file`` and ``line``, and whether it is ``used``."""
        ids = self._ids(table)
        sessions = pd.Series("", ids.index)
        if _SESSION in table:
            sessions = table.labels(_SESSION)[ids.index].fillna("").str.removeprefix("ses-")
            joined = _matching_labels(set(sessions), {session for own in visits.values() for session in own})
            sessions = sessions.map(lambda label: joined.get(label, label))
        rows = pd.DataFrame({"id": ids, "session": sessions, "file": str(table.path), "line": ids.index})
        used = [
            label in visits and session in ("", *visits[label]) for label, session in zip(ids, sessions, strict=True)
        ]
        rows["used"] = pd.Series(used, ids.index, bool)
        lines = rows.index[rows["used"]]
        table.check_widths(lines)

        labels = _labels(table, column)
        rows["value"] = labels[ids.index]
        if numeric:
            rows["value"] = table.numbers(column, used=())[ids.index]
            _check_numbers(table, column, rows[rows["used"] & rows["value"].isna()], labels)
        rows = rows.drop_duplicates(["id", "session", "value"])
        repeated = rows["used"] & rows.duplicated(["id", "session"])
        if repeated.any():
            label = rows["id"][repeated].iloc[0]
            raise table.error(
                f"sub-{label} is listed twice, with two values of '{column}'. Keep one row, or leave the subject out "
                f"with --exclude sub-{label}.",
                repeated.idxmax(),
            )
        return rows

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _source_of(table: Table) -> str:
    """A table's name in ``table.column``. Every subject's table of sessions has the same one."""
    return "sessions" if table.path.name.endswith("_sessions.tsv") else table.path.stem


def _labels(table: Table, column: str) -> pd.Series:
    return table.labels(column).map(lambda text: None if text.casefold() in _NO_VALUE else label_of(text), "ignore")


def _is_numeric(labels: pd.Series) -> bool:
    return 2 * sum(bool(re.fullmatch(_LIKE_NUMBER, label)) for label in labels) > len(labels)


def may_have(path: Path, column: str, n_bytes: int = _HEADER_BYTES) -> bool:
    """Whether the start of a file, which may be unreadable as a whole, holds a column's name."""
    with suppress(OSError), path.open("rb") as file:
        text = file.read(n_bytes).decode(errors="ignore").replace("\0", "")
        return column_key(column) in map(column_key, re.split(r'[\t\r\n,;"\ufeff]', text))
    return False


def _matching_labels(written: Collection[str], known: Collection[str]) -> dict[str, str]:
    """The label that each unknown ID stands for, if only zeros or letter case differ and no other could be meant."""

    def key(label: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)|\.0$", "", label).casefold()

    unknown = [label for label in written if label not in known]
    unlisted = {key(label): label for label in known if label not in written}
    if not unknown or not unlisted:
        return {}
    n_written = Counter(map(key, written))
    n_known = Counter(map(key, known))
    return {
        label: unlisted[key(label)]
        for label in unknown
        if key(label) in unlisted and n_written[key(label)] == n_known[key(label)] == 1
    }


def _check_numbers(table: Table, column: str, unread: pd.DataFrame, labels: pd.Series) -> None:
    """Refuse text in rows that have no number, though their column is one of numbers."""
    rows = unread.assign(value=labels[unread.index]).dropna(subset="value")
    # The table's own message explains a doubtful decimal mark.
    table.numbers(column, used=[line for line, text in rows["value"].items() if re.fullmatch(_LIKE_NUMBER, text)])
    slips = [
        range_slip(text) if is_range(text) else Slip(text, "which is no number") for text in rows["value"].unique()
    ]
    _refuse(slips, rows, column, can_trust=all(map(is_range, rows["value"])))


def _check_values(rows: pd.DataFrame, column: str, description: ColumnDescription, numeric: bool) -> None:
    """All rows show what is usual, but only a slip in a row that is used is refused."""
    if numeric:
        _refuse(doubtful_numbers(rows["value"], column, description), rows, column)
    else:
        _refuse(doubtful_labels(rows["value"], description), rows, column)


def _refuse(slips: Iterable[Slip], rows: pd.DataFrame, column: str, *, can_trust: bool = True) -> None:
    """Raise one error for all the slips that are in ``used`` rows."""
    problems = []
    flags = []
    for slip in slips:
        own = rows[rows["used"] & (rows["value"] == slip.value)]
        if own.empty:
            continue
        first = own.iloc[0]
        people = listing((f"sub-{label}" for label in own["id"].unique()), 5)
        value = label_of(slip.value)
        problems.append(f"{first['file']}, line {first['line']}: the {column} of {people} is '{value}', {slip.reason}.")
        flags.append(Recoding(column, value, slip.meant))
    if not problems:
        return
    remedy = "To read another value there, use " + " ".join(rule.flag for rule in flags)
    if any(rule.new == "n/a" for rule in flags):
        remedy += " (a group then needs --missing drop)"
    remedy += "."
    if can_trust:
        remedy += f" If the column is right as it is, use --trust-column {shlex.quote(column)}."
    error = InputError("\n".join([*problems[:20], remedy]))
    error.names_file = True
    raise error


def check_pooled_labels(labels: pd.Series, column: str, trusted: Sequence[str]) -> pd.Series:
    """The labels that several data sets give for a column, which must be spelt alike in all of them."""
    labels = with_one_spelling_of_sex(labels, column)
    if column_key(column) not in map(column_key, trusted):
        for slip in doubtful_labels(labels.dropna(), ColumnDescription()):
            if slip.meant != "n/a":
                raise InputError(
                    f"The {column} of {listing(labels.index[labels == slip.value], 5)} is '{slip.value}', "
                    f"{slip.reason}. If they are one thing, "
                    f"use {Recoding(column, str(slip.value), slip.meant).flag}, and if they are "
                    f"two, --trust-column {shlex.quote(column)}."
                )
    return labels


def check_options(tables: Collection[People], recode: Sequence[str], trusted: Sequence[str]) -> None:
    """Refuse a recoding or a trusted column that no table has, since it is probably misspelt."""
    if not recode and not trusted:
        return
    known = list(dict.fromkeys(name for people in tables for name in people.columns))
    keys = {column_key(name) for name in known}
    for name in trusted:
        if not {column_key(name), column_key(name.partition(".")[2])} & keys:
            raise UsageError(f"--trust-column names no column '{name}'. {suggest(name, known)}")
    for text in recode:
        rule = Recoding.from_text(text)
        if column_key(rule.column) not in keys:
            raise UsageError(f"--recode names no column '{rule.column}'. {suggest(rule.column, known)}")
        if not any(people.applies(rule) for people in tables):
            raise UsageError(f"--recode names the value '{rule.old}', which no '{rule.column}' has.")
