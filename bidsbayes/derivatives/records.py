"""What a result was made from, so that work which is up to date need not be done again."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bidsbayes import __version__
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.text import read_json, require_file
from bidsbayes.io.arrays import FORMAT_VERSION, check_format
from bidsbayes.io.files import digest, file_digest


def fingerprint(files: Iterable[Path], settings: object) -> dict[str, str]:
    """Digests of some files' content, and of the settings and the release that they were used with."""
    files = list(files)
    for path in files:
        require_file(path)
    return {"Data": digest([*map(file_digest, files)]), "Settings": digest([settings, __version__])}


def provenance(made_from: dict[str, str]) -> dict[str, Any]:
    """The keys that every record has."""
    return {"FormatVersion": FORMAT_VERSION, "SoftwareVersion": __version__, "Fingerprint": made_from}


def read_record(path: Path) -> dict[str, Any]:
    """A record, which must be of a format that this release reads."""
    record = read_json(path)
    check_format(record.get("FormatVersion"), path)
    return record


def is_current(record_file: Path, made_from: dict[str, str], files: Iterable[Path]) -> bool:
    """Whether a result is finished and whole, and has this fingerprint."""
    try:
        return read_json(record_file).get("Fingerprint") == made_from and all(path.is_file() for path in files)
    except InputError:
        return False
