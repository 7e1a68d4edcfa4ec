"""Text, JSON and TOML files, read with errors that name the file."""

import json
import tomllib
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bidsbayes.inputs.errors import InputError, MissingInputError

MAX_TEXT_BYTES = 200 * 2**20


def require_file(path: Path) -> None:
    """Refuse a file that is absent, or is a link whose content was never fetched."""
    if path.is_symlink() and not path.exists():
        raise MissingInputError(f"{path} is a link to nothing. In a DataLad data set, run 'datalad get' on it.")
    if not path.is_file():
        raise MissingInputError(f"{path} does not exist, or is not a file. Check the path.")


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with plain line ends and no byte-order mark."""
    require_file(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit for text files, {MAX_TEXT_BYTES >> 20} MB.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_json(path: Path, *, unique_keys: bool = False) -> dict[str, Any]:
    """A JSON file that holds one object. With ``unique_keys``, a key may not silently replace its twin."""

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise InputError(f"{path}: the key '{repeated[0]}' is given twice in one object. Remove one.")
        return dict(pairs)

    try:
        content = _parse(path, partial(json.loads, object_pairs_hook=checked if unique_keys else None))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}. Correct the JSON there.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold one JSON object, in curly braces.")
    return content


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file."""
    try:
        return dict(_parse(path, tomllib.loads))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path}: {error}. Correct the TOML there; text needs "plain quotation marks".') from None


def _parse(path: Path, loads: Callable[[str], Any]) -> Any:
    try:
        return loads(read_text(path))
    except RecursionError:
        raise InputError(f"{path} is nested hundreds of levels deep. Is it the right file?") from None
