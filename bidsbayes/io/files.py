"""Writing results so that no reader ever meets half a file."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from bidsbayes.inputs.tables import read_table
from bidsbayes.inputs.text import require_file

# How the names of files that are being written start, as a glob.
TEMPORARY_NAMES = "." + "[0-9a-f]" * 8 + "."
_FORMULA_START = re.compile(r"^(?='*[=+\-@])")
_TEXT_MARK = re.compile(r"^'(?='*[=+\-@])")


@contextmanager
def staged() -> Iterator[Callable[[Path], Path]]:
    """Yield a function from a final path to a temporary one.

    Only when every file has been written are they renamed, in order. A failure leaves the old files alone.
    """
    pending: list[tuple[Path, Path]] = []

    def stage(final: Path) -> Path:
        final.parent.mkdir(parents=True, exist_ok=True)
        pending.append((final.with_name(f".{secrets.token_hex(4)}.{final.name}"), final))
        return pending[-1][0]

    try:
        yield stage
        for temporary, final in pending:
            temporary.replace(final)
    finally:
        for temporary, _ in pending:
            temporary.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write strict JSON, which has no NaN."""
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


def write_table(path: Path, table: pd.DataFrame, digits: int = 6) -> None:
    """Write a TSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return _FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell

    safe = table.map(as_text).rename(columns=as_text)
    safe.to_csv(path, sep="\t", index=False, na_rep="n/a", float_format=f"%.{digits}g", lineterminator="\n")


def load_table(path: Path, text: Sequence[str] = ()) -> pd.DataFrame:
    """A table that ``write_table`` wrote. Columns other than ``text`` hold numbers."""
    table = read_table(path)
    columns = {
        name: table.labels(name).map(original_text, "ignore") if name in text else table.numbers(name)
        for name in table.columns
    }
    return pd.DataFrame(columns).reset_index(drop=True)


def original_text(cell: str) -> str:
    """Text as it was before ``write_table`` protected it."""
    return _TEXT_MARK.sub("", cell)


def digest(content: object) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    require_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
