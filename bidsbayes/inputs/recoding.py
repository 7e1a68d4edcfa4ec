"""``--recode COLUMN:OLD=NEW``, which changes a table's values as they are read, and never its file."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bidsbayes.inputs.tables import Table, column_key, same_label


class Recoding(NamedTuple):
    """Cells of a column that hold ``old`` are read as ``new``. Either may be ``n/a``."""

    column: str
    old: str
    new: str

    @classmethod
    def from_text(cls, text: str) -> Recoding:
        """Split ``COLUMN:OLD=NEW``."""
        column, _, change = text.partition(":")
        old, _, new = change.rpartition("=")
        parts = [part.strip() for part in (column, old, new)]
        if not all(parts):
            raise ValueError(f"write '{text}' as COLUMN:OLD=NEW, such as 'age:-999=n/a'.")
        return cls(*parts)

    @property
    def flag(self) -> str:
        """As it is typed in a shell."""
        return "--recode " + shlex.quote(f"{self.column}:{self.old}={self.new}")


def recoded(table: Table, rules: Sequence[Recoding]) -> tuple[Table, list[Recoding]]:
    """A table with new values, and the rules that changed any. Each cell changes once, so two values can be swapped."""
    if not rules:
        return table, []
    rows = [list(row) for row in table.rows]
    used = []
    for rule in rules:
        places = [place for place, name in enumerate(table.header) if column_key(name) == column_key(rule.column)]
        for place in places:
            for before, after in zip(table.rows, rows, strict=True):
                if same_label(before[place].strip() or "n/a", rule.old):
                    after[place] = rule.new
                    used.append(rule)
    return replace(table, rows=rows), list(dict.fromkeys(used))
