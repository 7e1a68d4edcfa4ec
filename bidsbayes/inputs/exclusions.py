"""Subjects and runs that the user leaves out."""

import re
from collections.abc import Iterable
from pathlib import Path

from bidsbayes.inputs.errors import MissingInputError
from bidsbayes.inputs.tables import column_key
from bidsbayes.inputs.text import read_text

BY_THE_USER = "excluded by the user"


def excluded_names(items: Iterable[str]) -> list[str]:
    """The names in ``--exclude``. An item is some names, or a file with one name at the start of each line."""
    return [name for item in items for name in _names_in(item)]


def _names_in(item: str) -> list[str]:
    path = Path(item)
    if not path.is_file():
        if path.suffix.lower() in (".txt", ".tsv", ".csv") and not path.name.startswith("sub-"):
            raise MissingInputError(f"--exclude names the file {path}, which does not exist. Check the path.")
        return item.replace(",", " ").split()
    firsts = (re.split(r"[\s,;]", line.strip())[0].strip('"') for line in read_text(path).splitlines())
    names = (first for first in firsts if first and not first.startswith("#"))
    return [name for name in names if column_key(name) not in ("participantid", "subject")]
