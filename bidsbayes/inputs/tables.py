"""The one reader of users' tables.

It accepts what spreadsheets and editors save: tabs, semicolons, commas or spaces; any line ends; a
byte-order mark; blank rows; padded cells; a title above the header; decimal commas. Columns are found
whatever their letter case, spaces and underscores.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path
from statistics import median_high

import numpy as np
import pandas as pd

from bidsbayes.inputs.errors import InputError, listing, suggest
from bidsbayes.inputs.rows import ROWS_JUDGED, split_rows
from bidsbayes.inputs.text import read_text

_NO_LABEL = ("", "n/a")
_NO_NUMBER = (*_NO_LABEL, "na", "nan", "#n/a")
_COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_POINT_NUMBER = re.compile(r"[+-]?\d*\.\d+([eE][+-]?\d+)?")
# Most columns hold nothing else, and are read far faster for it.
_PLAIN_NUMBERS = re.compile(r"(?:[-+.\deE\n]++|n/a)*+")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
_WORD_BREAK = re.compile(r"[\s_-]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)")


@lru_cache(4096)
def column_key(name: str) -> str:
    """What two spellings of a column's name have in common. A hyphen that joins no words is a sign, and is kept."""
    return re.sub(r"\s-\s|(?<=[^\W_])-+(?=[^\W_])|[\s_]", "", name).casefold()


def matches(pattern: str, name: str) -> bool:
    """Whether a name fits a glob pattern. Brackets may also stand for themselves, since names may hold them."""
    return fnmatchcase(name, pattern.replace("[", "[[]")) or fnmatchcase(name, pattern)


def column_matches(pattern: str, name: str) -> bool:
    """Whether a column fits a glob pattern, word for word: ``rot_?`` takes ``RotX``, but ``a_b*`` not ``ab``."""
    return matches(pattern, name) or ("[" not in pattern and matches(_snake_case(pattern), _snake_case(name)))


@lru_cache(4096)
def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).casefold()


def label_of(value: object) -> str:
    """A cell, or a value from a model file, as a level's name."""
    return f"{value:.15g}" if isinstance(value, float) else unicodedata.normalize("NFC", str(value))


def same_label(first: object, second: object) -> bool:
    """Whether two labels are one, as ``1``, ``01`` and ``1.0`` are."""
    try:
        return label_of(first) == label_of(second) or float(label_of(first)) == float(label_of(second))
    except ValueError:
        return False


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells as text. Its columns are indexed by each row's line in the file.

    ``ragged`` holds the line and the number of cells of each row that does not fit the header.
    """

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: pd.Index
    separator: str
    ragged: tuple[tuple[int, int], ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, column: str) -> bool:
        return column_key(column) in self._names

    @property
    def columns(self) -> list[str]:
        """The names in the header, as written."""
        return [name for name in self.header if name]

    def matching(self, pattern: str) -> list[str]:
        """The columns that match a glob pattern."""
        return [name for name in self.columns if column_matches(pattern, name)]

    def without(self, unwanted: pd.Series) -> Table:
        """The table without the rows where a series is true."""
        kept = ~unwanted.to_numpy(bool)
        return replace(self, rows=list(compress(self.rows, kept)), lines=self.lines[kept])

    def error(self, problem: str, line: int | pd.Series | None = None, *, remedy: str = "") -> InputError:
        """An error that names this file and, if given, a line, or those where a series is true.

        Errors with the same ``remedy`` have one cause, and are reported once for all files.
        """
        place = str(self.path)
        if line is not None:
            first, *others = line.index[line] if isinstance(line, pd.Series) else [line]
            place += f", line {first}"
            if others:
                place += f" (and {listing(others, 10)})"
        error = InputError.with_remedy(f"{place}: {problem}", remedy)
        error.names_file = True
        return error

    def check_widths(self, used: Collection[int] | None = None) -> None:
        """Refuse a row that has too few or too many cells, if its line is ``used`` (default: all are)."""
        for line, n_cells in self.ragged:
            if used is None or line in used:
                raise self.error(
                    f"this row has {n_cells} cells, but the header has {len(self.header)}. Give every row one cell "
                    "for each column, with n/a for missing values.",
                    line,
                )

    def labels(self, column: str) -> pd.Series:
        """A column as text. Only ``n/a`` and empty cells are missing, so ``None`` and ``1`` are labels."""
        text = self._column(column)
        return pd.Series(
            [np.nan if cell.casefold() in _NO_LABEL else cell for cell in text.tolist()], text.index, object
        )

    def numbers(self, column: str, used: Collection[int] | None = None) -> pd.Series:
        """A column as floats, or NaN. Text that is no number is an error in the ``used`` lines (default: all)."""
        text = self._column(column)
        if self.separator != ";" and _PLAIN_NUMBERS.fullmatch("\n".join(cells := text.tolist())):
            with suppress(ValueError):
                values = np.array([np.nan if cell == "n/a" else float(cell) for cell in cells])
                if not np.isinf(values).any():
                    return pd.Series(values, text.index)
        checked = True if used is None else text.index.isin(used)
        plain = text.str.replace("\N{MINUS SIGN}", "-")
        commas = plain.str.fullmatch(_COMMA_NUMBER)
        if commas.any() or self.separator == ";":
            marked = commas | plain.str.fullmatch(_POINT_NUMBER)
            doubtful = marked & (commas != self._decimal_comma)
            if (refused := doubtful & checked).any():
                raise self.error(
                    f"'{text[refused].iloc[0]}' in column '{column}' could hold a decimal mark or a thousands "
                    "separator. Write all numbers with a decimal point and no separator.",
                    refused,
                )
            plain = plain.str.replace(",", ".").mask(doubtful)
        numbers = pd.to_numeric(plain, errors="coerce").astype(float)
        bad = ~np.isfinite(numbers) & ~text.str.casefold().isin(_NO_NUMBER) & checked
        if bad.any():
            problem = f"'{text[bad].iloc[0]}' in column '{column}' is not a number. Write a plain number or n/a."
            raise self.error(problem, bad)
        return numbers.where(np.isfinite(numbers))

    def complete_numbers(self, column: str) -> pd.Series:
        """A column as floats, of which none may be missing."""
        values = self.numbers(column)
        if values.isna().any():
            raise self.error(f"column '{column}' has no value. Fill it in.", values.isna())
        return values

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(column_key(name), []).append(name)
        return names

    @cached_property
    def _decimal_comma(self) -> bool:
        """Whether the table as a whole shows that its commas are decimal marks."""
        cells = (cell.strip() for row in self.rows for cell in row)
        commas = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
        if self.separator == ";":
            return bool(commas)
        return not all(_MAYBE_THOUSANDS.fullmatch(cell) for cell in commas)

    def _column(self, column: str) -> pd.Series:
        found = self._names.get(column_key(column), [])
        if found.count(column) == 1:
            found = [column]
        if len(found) > 1:
            raise self.error(f"several columns are called '{column}' ({listing(found)}). Rename or remove one.")
        if not found:
            raise self.error(f"there is no column '{column}'. {suggest(column, self.columns)}")
        place = self.header.index(found[0])
        return pd.Series([row[place].strip() for row in self.rows], self.lines, object)


def read_table(path: Path | str, required: Sequence[str] = (), *, allow_ragged: bool = False) -> Table:
    """Read a UTF-8 table, whose header must hold the ``required`` columns.

    With ``allow_ragged``, it is for the caller to ``check_widths`` of the rows that it uses.
    """
    path = Path(path)
    separator, rows = split_rows(read_text(path), path)
    if not rows:
        raise InputError(f"{path} is empty. It needs a header, then one row for each entry.")

    start = _header_index([row for _, row in rows], required)
    header = [cell.strip() for cell in rows[start][1]]
    body = rows[start + 1 :]
    width = max(index for index, name in enumerate(header) if name) + 1
    ragged = [(line, len(row)) for line, row in body if len(row) < width or any(map(str.strip, row[len(header) :]))]
    cells = [row + [""] * (width - len(row)) for _, row in body]
    table = Table(path, header[:width], cells, pd.Index([line for line, _ in body]), separator, tuple(ragged))
    if not allow_ragged:
        table.check_widths()
    for column in required:
        table.labels(column)
    return table


def _header_index(rows: list[list[str]], required: Sequence[str]) -> int:
    """The first row that names the required columns or, failing that, is as full as a usual row."""
    wanted = {column_key(name) for name in required}
    for index, row in enumerate(rows if wanted else ()):
        if wanted <= {column_key(cell) for cell in row}:
            return index
    filled = [sum(map(bool, map(str.strip, row))) for row in rows[:ROWS_JUDGED]]
    usual = median_high(filled)
    return next(index for index, count in enumerate(filled) if count >= usual)
