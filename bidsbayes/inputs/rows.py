"""Splitting a table's text into rows of cells."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median_high

from bidsbayes.inputs.errors import InputError

ROWS_JUDGED = 40
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')

# A row's line in the file, and its cells.
NumberedRow = tuple[int, list[str]]


def split_rows(text: str, path: Path) -> tuple[str, list[NumberedRow]]:
    """The separator, and the rows that are not blank."""
    lines = [line for line in text.split("\n") if line.strip()]
    separator = next((mark for mark in "\t;, " if 2 * sum(mark in line for line in lines) > len(lines)), "\t")
    if separator == "\t" and '"' in text:
        rows = list(_rows_with_quotes(text.split("\n")))
    else:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, row) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotation marks.") from None
    return separator, [(line, row) for line, row in rows if any(map(str.strip, row))]


def _rows_with_quotes(lines: list[str]) -> Iterator[NumberedRow]:
    """Tab-separated rows. Quotation marks enclose a cell, as in R and Excel, unless that would swallow other cells."""
    sample = [line for line in lines if "\t" in line][:ROWS_JUDGED]
    # The header and rows without marks show the width, whichever way marks are read.
    plain = [line for line in sample if '"' not in line] or sample[:1] or [""]
    width = median_high(line.count("\t") + 1 for line in plain)
    start = 0
    while start < len(lines):
        cells = lines[start].split("\t")
        reader = csv.reader(_one_row(lines, start, width), delimiter="\t", skipinitialspace=True, strict=True)
        try:
            quoted = next(reader)
        except csv.Error:
            quoted = None
        if quoted is None or len(quoted) < width == len(cells):
            start += 1
            yield start, [_unquoted(cell) for cell in cells]
        else:
            start += reader.line_num
            yield start, quoted


def _one_row(lines: list[str], start: int, width: int) -> Iterator[str]:
    """The lines that a quoted cell may run over. Two lines that each have a cell for every column are two rows."""
    n_full = 0
    for index in range(start, len(lines)):
        n_full += lines[index].count("\t") + 1 >= width
        if n_full > 1:
            return
        yield lines[index] + "\n"


def _unquoted(cell: str) -> str:
    match = _QUOTED_CELL.fullmatch(cell.strip())
    return match[1].replace('""', '"') if match else cell
