"""The variables that a node's transformations and design can name."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bidsbayes.inputs.errors import InputError, suggest
from bidsbayes.inputs.events import check_spellings
from bidsbayes.inputs.tables import column_key, column_matches, label_of, matches, same_label

INTERCEPT = "1"
MAX_VARIABLES = 5000


@dataclass(frozen=True, eq=False)
class Variable:
    """A value, or NaN, for each row: an event, a scan, or an input of a higher node.

    Attributes
    ----------
    values : numbers or labels. For events, the index is the line of their file.
    timing : each row's ``onset`` and ``duration``, if the rows are events
    events : the timing and the ``modulation`` of the events that a regressor was made from
    amplitudes : of those events, while the regressor is still in their unit
    parse : reads a file's labels as numbers, with errors for the given lines
    effect : whether a contrast may be wanted of it, unlike a confound or a derivative
    """

    values: pd.Series
    timing: pd.DataFrame | None = None
    events: pd.DataFrame | None = None
    parse: Callable[[pd.Index], pd.Series] | None = None
    effect: bool = True
    convolved: bool = False
    amplitudes: np.ndarray | None = None

    def numbers(self) -> pd.Series:
        """The values, which must be numbers or missing."""
        if self.values.dtype == float:
            return self.values
        if self.parse:
            return self.parse(self.values.dropna().index).where(self.values.notna())
        numbers = pd.to_numeric(self.values, errors="coerce").astype(float)
        labels = self.values[numbers.isna() & self.values.notna()]
        if len(labels):
            raise InputError(
                f"it holds labels such as '{labels.iloc[0]}', not numbers. Use Factor, or name one of its levels."
            )
        return numbers

    def labels(self) -> pd.Series:
        """The values as text."""
        return self.values.map(label_of, na_action="ignore").astype(object)

    def holding(self, values: pd.Series) -> Variable:
        """Other values for the same rows."""
        return replace(self, values=values, parse=None, amplitudes=None)

    def equals(self, level: object, column: str = "COLUMN") -> pd.Series:
        """One where the value is this label or number, and zero where it is another."""
        labels = self.labels()
        wanted = label_of(level)
        present = labels.dropna().unique()
        alike = [label for label in present if label.casefold() == wanted.casefold()]
        check_spellings([wanted, *alike], "Its levels", column)
        same = [wanted] if wanted in present else [label for label in present if same_label(label, wanted)]
        return labels.isin(same).astype(float).where(labels.notna())


def is_pattern(name: str) -> bool:
    """Whether a name holds wildcards."""
    return "*" in name or "?" in name


@dataclass(eq=False)
class Namespace:
    """Columns, which are read when they are first named, and the variables made from them.

    Attributes
    ----------
    columns : a reader for each column's name
    absent : the variables and levels that were named, and that these rows do not have
    unmatched : the wildcards that matched nothing
    """

    columns: Mapping[str, Callable[[], Variable]]
    index: pd.Index
    made: dict[str, Variable] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)
    families: dict[str, Variable] = field(default_factory=dict)
    absent: set[tuple[str, str]] = field(default_factory=set)
    unmatched: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    factored: set[str] = field(default_factory=set)

    def __getitem__(self, name: str) -> Variable:
        if (found := self.find(name)) is None:
            raise InputError(f"there is no variable '{name}'. {suggest(name, self.names())}")
        return found

    def __setitem__(self, name: str, variable: Variable) -> None:
        self.made[name] = variable
        self.hidden.discard(name)
        if len(self.made) > MAX_VARIABLES:
            raise InputError(f"the model makes more than the limit of {MAX_VARIABLES} variables.")

    def names(self) -> list[str]:
        """All that wildcards can match."""
        made = {column_key(name) for name in self.made}
        names = [*self.made, *(name for name in self.columns if column_key(name) not in made)]
        return [name for name in names if name not in self.hidden and name not in self.factored]

    def find(self, name: str) -> Variable | None:
        """A variable, a column in any spelling, or a level of either: ``column.level`` or ``column==level``."""
        if name == INTERCEPT:
            return Variable(pd.Series(1.0, self.index))
        if name in self.hidden:
            return None
        if name in self.made:
            return self.made[name]
        if name in self.columns:
            return self.columns[name]()
        for known in (self.made, self.columns):
            for other in known:
                if column_key(other) == column_key(name) and "." not in other:
                    return self.find(other)
        for mark in reversed(list(re.finditer(r"\.|\s*==\s*|\[", name))):
            start = name[: mark.start()]
            level = name[mark.end() :]
            if mark[0] == "[":
                level = level.removesuffix("]")
            if start in self.families:
                return self.families[start]
            plain = not re.search(r"\.|==|\[", start) or start in self.made or start in self.columns
            if plain and (whole := self.find(start)):
                values = whole.equals(level, start)
                if not values.any():
                    self.absent.add((start, level))
                return whole.holding(values)
        return None

    def expand(self, names: Iterable[str]) -> list[str]:
        """Names, with wildcards spelt out. A wildcard may match nothing."""
        found: list[str] = []
        for name in names:
            if "[" in name and not is_pattern(name) and self.find(name) is None:
                found += self.matching(name) or [name]
                continue
            if not is_pattern(name) or name in self.made:
                found.append(name)
                continue
            column = name.partition(".")[0]
            if "." in name and column not in self.factored and not is_pattern(column) and self.find(column):
                self.made |= {key: value for key, value in self.levels(column).items() if key not in self.made}
                self.factored.add(column)
            matched = self.matching(name)
            if not matched:
                self.unmatched.append(name)
                self.notes.append(f"No variable matches '{name}'.")
            found += matched
        return list(dict.fromkeys(found))

    def matching(self, pattern: str) -> list[str]:
        """The variables that match a wildcard. Files' columns match however they are spelt."""
        return [
            name
            for name in self.names()
            if matches(pattern, name) or (name not in self.made and column_matches(pattern, name))
        ]

    def levels(self, name: str, separator: str = ".") -> dict[str, Variable]:
        """An indicator of each of a variable's labels."""
        variable = self[name]
        labels = variable.labels()
        levels = sorted(labels.dropna().unique())
        text = labels.to_numpy()
        check_spellings(levels, f"The levels of '{name}'", name)
        if len(levels) > MAX_VARIABLES:
            raise InputError(f"'{name}' has more levels than the limit of {MAX_VARIABLES}.")
        missing = np.where(labels.isna(), np.nan, 0.0)
        return {
            f"{name}{separator}{level}": variable.holding(pd.Series((text == level) + missing, labels.index))
            for level in levels
        }

    def aligned(self, names: Sequence[str]) -> list[Variable]:
        """Variables with the same rows."""
        return [self[name] for name in names]

    def convolve(self, name: str, response: str, delays: Sequence[int]) -> dict[str, Variable]:
        """A variable's regressors, by the endings of their names."""
        raise InputError("only a Run node has times to convolve.")

    def sampled(self, name: str) -> Variable:
        """A variable at each scan."""
        return self[name]
