"""Values of a covariate that cannot be meant: codes for a missing value, misspelt levels, and what a sidecar rules out.

Each function takes the values of a whole column, and returns those that it doubts.
"""

import re
import shlex
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsbayes.inputs.choices import MAX_GROUP_COLUMNS
from bidsbayes.inputs.recoding import Recoding
from bidsbayes.inputs.tables import Table, column_key, label_of, same_label

_CODE = re.compile(r"-?(99+\d?|88+|77+|666+)(\.9+)?|-[789]")
_MEANS_MISSING = re.compile(
    r"(?i)\b(missing|unknown|refused|declined|n/a|not (known|applicable|available|asked|answered|collected))\b"
)
_NUMBER = r"\d+(?:\.\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*(?:-|\N{{EN DASH}}|to)\s*({_NUMBER})")
_OPEN_RANGE = re.compile(rf"[<>≤≥]=?\s*{_NUMBER}|{_NUMBER}\s*\+")
# What tells the members of a series apart: site2, siteB, type II, APOE4+.
_SERIAL_ENDING = re.compile(r"([\s_-]*\d+|[\s_-]+([A-Za-z]|[IVX]+)|(?<=[a-z])[A-Z]+|\s*[+-])$")
# The spellings that BIDS allows for each sex.
_SEXES = {"m": "male", "male": "male", "f": "female", "female": "female", "o": "other", "other": "other"}


class Slip(NamedTuple):
    """A doubtful value, why it is doubted, and what was probably meant."""

    value: str | float
    reason: str
    meant: str = "n/a"


@dataclass(frozen=True)
class ColumnDescription:
    """What a JSON sidecar says of a column. ``codes`` are those of its levels that stand for a missing number."""

    levels: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    limits: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def from_sidecar(cls, sidecar: Mapping[str, Any], column: str) -> ColumnDescription:
        """Whatever is not in the form that BIDS gives it says nothing."""
        entry = next((value for key, value in sidecar.items() if column_key(key) == column_key(column)), None)
        if not isinstance(entry, dict):
            return cls()
        given = entry.get("Levels")
        meanings = dict.fromkeys(map(str, given), "") if isinstance(given, list) else given
        meanings = meanings if isinstance(meanings, dict) else {}
        codes = [key for key, text in meanings.items() if is_number(key) and _MEANS_MISSING.search(str(text))]
        levels = [key for key in meanings if key not in codes and key != "n/a"]
        lowest = next((entry[key] for key in ("Minimum", "MinValue") if is_number(entry.get(key))), -np.inf)
        highest = next((entry[key] for key in ("Maximum", "MaxValue") if is_number(entry.get(key))), np.inf)
        return cls(tuple(levels), tuple(codes), (float(lowest), float(highest)))

    def lists(self, value: object) -> bool:
        """Whether a value is one of the levels."""
        return any(same_label(label_of(value).casefold(), level.casefold()) for level in self.levels)

    def makes_factor(self, labels: pd.Series) -> bool:
        """Whether a column's numbers are levels. They are not if the levels only name some points along a scale."""
        if len(self.levels) < 2:
            return False
        if not all(map(is_number, self.levels)):
            return True
        points = [float(level) for level in self.levels]
        unlisted = [float(label) for label in labels.unique() if is_number(label) and not self.lists(label)]
        return sum(min(points) < value < max(points) for value in unlisted) < 3


def is_number(value: object) -> bool:
    """Whether a cell, or a sidecar's value, is a finite number."""
    try:
        return bool(np.isfinite(float(str(value))))
    except ValueError:
        return False


def is_age(column: str) -> bool:
    """Whether a column's name holds the word."""
    return bool(re.search(r"(?<![A-Za-z])(age|Age|AGE)(?![a-z])|[a-z]Age(?![a-z])", column))


def with_one_spelling_of_sex(labels: pd.Series, column: str) -> pd.Series:
    """Labels in which ``M``, ``m`` and ``male``, which BIDS all allows, have become the commonest of them."""
    if column_key(column) not in ("sex", "gender"):
        return labels
    usual: dict[str, str] = {}
    spellings = {}
    for label in labels.value_counts().index:
        if sex := _SEXES.get(str(label).casefold()):
            spellings[label] = usual.setdefault(sex, label)
    return labels.replace(spellings)


def doubtful_numbers(numbers: pd.Series, column: str, description: ColumnDescription) -> list[Slip]:
    """Numbers that the sidecar rules out, and those that stand far apart from the rest as codes do."""
    lowest, highest = description.limits
    slips = []
    for value in numbers.dropna().unique().tolist():
        if any(same_label(value, code) for code in description.codes):
            slips.append(Slip(value, "which its sidecar gives as a code for a missing value"))
        elif not lowest <= value <= highest:
            slips.append(Slip(value, f"outside its sidecar's range, {lowest:g} to {highest:g}"))
    rest = numbers.dropna()
    rest = rest[~rest.isin([slip.value for slip in slips]) & ~rest.map(description.lists).astype(bool)]
    if np.isfinite(description.limits).all():
        return slips
    return slips + (_codes(rest, column) or _strays(rest, column))


def numbers_without_codes(table: Table, column: str, used: Collection[int], trusted: Collection[str]) -> pd.Series:
    """A column of events or of scans as floats. Codes such as -999 are refused in the ``used`` lines."""
    numbers = table.numbers(column, used)
    if column_key(column) in map(column_key, trusted) or not (numbers.abs() >= 99).any():
        return numbers
    for slip in _codes(numbers.dropna(), column):
        lines = (numbers == slip.value) & numbers.index.isin(used)
        if abs(float(slip.value)) >= 99 and lines.any():
            value = label_of(slip.value)
            raise table.error(
                f"the {column} is {value}, {slip.reason}.",
                lines,
                remedy=f"If it is one, use {Recoding(column, value, 'n/a').flag}. If the column is right as it is, use "
                f"--trust-column {shlex.quote(column)}.",
            )
    return numbers


def _codes(numbers: pd.Series, column: str) -> list[Slip]:
    distinct = numbers.unique().tolist()
    candidates = [value for value in distinct if _CODE.fullmatch(label_of(value))]
    negatives = [value for value in distinct if value < 0 and value not in candidates]
    if negatives == [-1]:
        candidates.append(-1.0)
    if is_age(column) and 0 in distinct:
        candidates.append(0.0)
    others = numbers[~numbers.isin(candidates)]
    if others.empty:
        return []
    # Each that proves to be no code joins the others, so 99 is judged against an 88 that is a real score.
    slips = []
    for value in sorted(candidates, key=lambda value: abs(value - others.median())):
        gap = max(others.min() - value, value - others.max())
        if others.nunique() < 2:
            is_code = gap > 90 and abs(value) >= 99
        elif value < 0 <= others.min():
            is_code = gap > max(2, others.std())
        else:
            # Few values say little of their spread.
            is_code = gap > max(3, (3 if len(others) >= 10 else 6) * others.std())
            is_code = is_code and not (is_age(column) and 0 < value < 90)
        if is_code:
            reason = f"which looks like a code for a missing value, among {others.min():g} to {others.max():g}"
            slips.append(Slip(value, reason))
        else:
            others = pd.concat([others, numbers[numbers == value]])
    return slips


def _strays(numbers: pd.Series, column: str) -> list[Slip]:
    """A lone value at either end, which lies many times the others' range beyond them."""
    counts = numbers.value_counts().sort_index()
    if len(counts) < 3 or len(numbers) < 10:
        return []
    slips = []
    for value in counts.index[[0, -1]]:
        others = counts.drop(value)
        lowest = others.index[0]
        highest = others.index[-1]
        if len(others) == 2 and others.min() >= 4:
            # It would turn two groups into a continuous covariate.
            limit = 1
        elif is_age(column) and (value < 0 <= lowest or value > 120):
            limit = 2
        else:
            limit = 20
        if counts[value] == 1 and max(lowest - value, value - highest) > limit * (highest - lowest):
            slips.append(Slip(float(value), f"far from all the others, which are {lowest:g} to {highest:g}"))
    return slips


def doubtful_labels(labels: pd.Series, description: ColumnDescription) -> list[Slip]:
    """Labels that the sidecar does not list, codes and ranges among others, and near-spellings of other labels."""
    counts = labels.value_counts()
    slips = {slip.value: slip for slip in [*_mixed_ranges(labels), *_near_spellings(counts, description)]}
    # A sidecar that lists none of the labels describes another coding, and says nothing of this one.
    listed = [label for label in counts.index if description.lists(label)]
    for label in counts.index:
        if label in listed:
            continue
        is_code = _CODE.fullmatch(label) and (float(label) <= -9 or (float(label) >= 99 and _is_lone(label, counts)))
        if is_code or any(same_label(label, code) for code in description.codes):
            slips[label] = Slip(label, "which looks like a code for a missing value")
        elif listed and len(description.levels) > 1 and label not in slips:
            slips[label] = Slip(label, f"which is not among its sidecar's Levels ({', '.join(description.levels)})")
    return list(slips.values())


def _is_lone(code: str, counts: pd.Series) -> bool:
    """Whether a number is a rare label, and far above any other."""
    others = [float(label) for label in counts.index if is_number(label) and label != code]
    return _is_rare(counts[code], counts.max()) and float(code) > 2 * max(others, default=0)


def _is_rare(count: int, other_count: int) -> bool:
    return count <= max(2, 0.1 * other_count) and other_count >= 2 * count


def is_range(label: str) -> bool:
    """Whether a cell is like ``20-25``, ``<5`` or ``60+``."""
    return bool(_RANGE.fullmatch(label) or _OPEN_RANGE.fullmatch(label))


def range_slip(label: str) -> Slip:
    """A range that stands among numbers, with its middle or its one bound."""
    bounds = [float(bound) for bound in re.findall(_NUMBER, label)]
    return Slip(label, "which is a range among numbers", f"{np.mean(bounds):g}")


def _mixed_ranges(labels: pd.Series) -> list[Slip]:
    """Levels such as 0, 1-2 and 3+ do not overlap. A number inside a range shows that two codings are mixed."""
    distinct = labels.unique()
    numbers = [float(label) for label in distinct if is_number(label)]
    ranges = [match for label in distinct if (match := _RANGE.fullmatch(label))]
    if len(numbers) > 4 or any(float(one[1]) <= number <= float(one[2]) for one in ranges for number in numbers):
        return [range_slip(label) for label in distinct if is_range(label)]
    return []


def _near_spellings(counts: pd.Series, description: ColumnDescription) -> list[Slip]:
    if len(counts) > 4 * MAX_GROUP_COLUMNS:
        return []
    slips: dict[str, Slip] = {}
    for (usual, usual_count), (label, count) in permutations(counts.items(), 2):
        if count > usual_count or usual in slips or label in slips or label in description.levels:
            continue
        if _plain(label) == _plain(usual) or same_label(label, usual):
            slips[label] = Slip(label, f"which differs from '{usual}' only in letter case or punctuation", usual)
        elif _is_rare(count, usual_count) and _is_misspelling(label, usual):
            slips[label] = Slip(label, f"which is rare, and much like '{usual}'", usual)
    return list(slips.values())


def _plain(label: str) -> str:
    """A label without its case and separators. Signs, and whatever parts two digits, can change its meaning."""
    return (
        label if is_number(label) or is_range(label) else column_key(unicodedata.normalize("NFKC", label)).rstrip(".")
    )


def _is_misspelling(label: str, usual: str) -> bool:
    if not re.search(r"[^\W\d]", label) or re.sub(r"[\d+-]", "", label) == re.sub(r"[\d+-]", "", usual):
        return False
    stems = [_SERIAL_ENDING.sub("", text) for text in (label, usual)]
    if stems[0] == stems[1] and label != stems[0] and usual != stems[1]:
        return False
    short, long = sorted((_plain(label), _plain(usual)), key=len)
    if long.endswith(short) and len(long) - len(short) > 1:
        # A prefix makes another word, as in female and unaffected.
        return False
    if len(short) < 3:
        return False
    if sorted(short) == sorted(long) or (long.startswith(short) and len(_plain(label)) < len(long)):
        return True
    n_shared = sum(block.size for block in SequenceMatcher(None, short, long).get_matching_blocks())
    n_changed = len(long) - n_shared
    return n_changed <= (2 if len(long) >= 8 else 1) and len(long) > 3
