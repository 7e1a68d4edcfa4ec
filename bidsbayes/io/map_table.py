"""A user's table of other programs' images: ``participant_id``, ``effect``, and perhaps ``variance`` and ``volume``."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nibabel.affines import apply_affine

from bidsbayes.geometry import MaskedGrid
from bidsbayes.inputs.choices import MAX_SERIES_VALUES
from bidsbayes.inputs.errors import InputError, UsageError, error_context
from bidsbayes.inputs.images import open_image, read_header
from bidsbayes.inputs.tables import Table, read_table
from bidsbayes.io.images import read_volume
from bidsbayes.io.names import entities_of

_NIFTI_MNI_CODE = 4
# The lowest voxel centre of the boxes that SPM 12, SPM 8 and FSL write MNI space in, in mm.
_MNI_CORNERS = ((-78, -112, -70), (-78, -112, -50), (-90, -126, -72))

type Images = tuple[Nifti1Image, Nifti1Image | None]


@dataclass(frozen=True)
class ListedMap:
    """A person's files, which volume of them is meant (from 0), and what brings its effect to the common unit."""

    effect: Path
    variance: Path | None
    volume: int | None
    factor: float


@dataclass(frozen=True, eq=False)
class MapTable:
    """The row of each person, by label, and the name of the maps' space if it is known."""

    path: Path
    rows: dict[str, ListedMap]
    space: str | None

    @classmethod
    def read(cls, path: Path, space: str | None = None) -> Self:
        """Read a table and its images' headers. Its paths start from its own folder."""
        table = read_table(path, required=("participant_id", "effect"))
        if not len(table):
            raise table.error("it has no rows. Give each person one.")
        header = cache(read_header)
        effects = _files(table, "effect", header)
        has_variances = "variance" in table and table.labels("variance").notna().any()
        variances = _files(table, "variance", header) if has_variances else [None] * len(table)
        for line, effect, variance in zip(table.lines, effects, variances, strict=True):
            if variance == effect:
                raise table.error("the effect and its variance are one file. Correct one of them.", line)
            if variance and np.prod(header(effect).shape) != np.prod(header(variance).shape):
                raise table.error(
                    "the effect and its variance have different shapes. Check that they are a pair.", line
                )
        volumes = _volumes(table, pd.Series([np.prod(header(path).shape[3:]) for path in effects], table.lines))
        factors = table.complete_numbers("unit_factor") if "unit_factor" in table else pd.Series(1.0, table.lines)
        if (factors <= 0).any():
            raise table.error("a unit_factor must be above zero. Correct it.", factors <= 0)
        if (repeated := pd.Series(list(zip(effects, volumes, strict=True)), table.lines).duplicated()).any():
            raise table.error("this map is in an earlier row too. Give each person their own.", repeated)
        rows = map(ListedMap, effects, variances, volumes, factors, strict=True)
        space = _space(table, space, {path: header(path) for path in effects})
        return cls(path, dict(zip(_labels(table), rows, strict=True)), space)

    def readers(self, labels: Iterable[str]) -> list[Callable[[], Images]]:
        """What reads each of these people's images. A file of many volumes is read now, and only once."""
        rows = [self.rows[label] for label in labels]
        shared = {path for row in rows if row.volume is not None for path in (row.effect, row.variance) if path}
        uses = Counter(path for row in rows for path in (row.effect, row.variance))
        series = {path: _read_series(path) for path in shared if uses[path] > 1}
        return [partial(_read_row, row, series) for row in rows]


def _read_series(path: Path) -> Nifti1Image:
    with open_image(path) as image:
        if np.prod(image.shape, dtype=float) > MAX_SERIES_VALUES:
            raise InputError(f"it is past the limit of {MAX_SERIES_VALUES:,} values. Split it into several files.")
        values = np.asarray(image.dataobj, np.float32).reshape((*image.shape[:3], -1), order="F")
    return MaskedGrid.from_image(image).placed(values)


def _read_row(row: ListedMap, series: dict[Path, Nifti1Image]) -> Images:
    def read(path: Path, factor: float) -> Nifti1Image:
        image = read_volume(path) if row.volume is None else series.get(path) or _read_series(path)
        values = np.asarray(image.dataobj)
        return MaskedGrid.from_image(image).placed(
            np.float32(factor) * (values if row.volume is None else values[..., row.volume])
        )

    effect = read(row.effect, row.factor)
    if row.variance is None:
        return effect, None
    variance = read(row.variance, row.factor**2)
    with error_context(row.variance):
        MaskedGrid.from_image(effect).require_same(variance.shape, variance.affine, "An effect and its variance")
        values = np.asarray(variance.dataobj)
        if np.sum(values < 0) > 0.1 * np.sum(values > 0):
            raise InputError("many of its values are negative, so it is no variance. Check the table's columns.")
    return effect, variance


def _labels(table: Table) -> list[str]:
    labels = table.labels("participant_id").fillna("").str.replace(r"(?i)^sub-", "", regex=True)
    if (bad := ~labels.map(lambda label: bool(re.fullmatch(r"\w[\w .+-]{0,63}", label)))).any():
        raise table.error(
            "a participant_id must be a short name of letters, digits, '_', '-' and '.'. Correct it.", bad
        )
    if (repeated := labels.str.casefold().duplicated()).any():
        raise table.error(f"'{labels[repeated].iloc[0]}' has several rows. Give one map for each person.", repeated)
    return labels.tolist()


def _files(table: Table, column: str, header: Callable[[Path], Nifti1Image]) -> list[Path]:
    names = table.labels(column)
    if names.isna().any():
        raise table.error(f"column '{column}' has no file. Fill it in, or remove the row.", names.isna())
    paths = [(table.path.parent / Path(name.replace("\\", "/")).expanduser()).absolute() for name in names]
    if (absent := pd.Series([not path.is_file() for path in paths], table.lines)).any():
        raise table.error(f"there is no file '{names[absent].iloc[0]}'. Paths start from the table's folder.", absent)
    for path in paths:
        header(path)
    return paths


def _volumes(table: Table, counts: pd.Series) -> list[int | None]:
    """SPM counts from 1 and FSL from 0, so the table must show which it does: by a 0, or by a file's last volume."""
    given = table.numbers("volume") if "volume" in table else pd.Series(np.nan, table.lines)
    if (lacking := given.isna() & (counts > 1)).any():
        problem = f"this file has {counts[lacking].iloc[0]} volumes. Say which is meant, in a column 'volume'."
        raise table.error(problem, lacking)
    if not (counts > 1).any():
        if (given > 1).any():
            raise table.error("this file has one volume. If 'volume' is a covariate, rename that column.", given > 1)
        return [None] * len(table)
    first = 0 if (given == 0).any() else 1
    if (bad := given.notna() & ((given % 1 != 0) | (given < first) | (given - first >= counts))).any():
        problem = f"there is no volume {given[bad].iloc[0]:g} among {counts[bad].iloc[0]} that count from {first}."
        raise table.error(f"{problem} Correct it.", bad)
    if first and not (given == counts).any():
        raise table.error(
            "its volumes could count from 0 or from 1. List a file's first volume as 0, or its last one, and leave out "
            "people with --exclude."
        )
    return [int(volume) - first if count > 1 else None for volume, count in zip(given, counts, strict=True)]


def _space(table: Table, given: str | None, headers: dict[Path, Nifti1Image]) -> str | None:
    named = sorted({entities_of(path)["space"] for path in headers if "space" in entities_of(path)})
    if len(named) > 1:
        raise table.error(f"its maps are in the spaces {named[0]} and {named[1]}. A group needs one template.")
    if given and not (given.isascii() and given.isalnum()):
        raise UsageError(f"With a table of maps, --space names their space in letters and digits, not as '{given}'.")
    if given and named and given != named[0]:
        raise UsageError(f"The maps' names say that they are in {named[0]}, not {given}. Leave out --space.")
    return given or next(iter(named), None) or ("MNI" if all(map(_is_in_mni, headers.values())) else None)


def _is_in_mni(image: Nifti1Image) -> bool:
    corners = apply_affine(image.affine, np.argwhere(np.ones((2, 2, 2))) * np.subtract(image.shape[:3], 1))
    is_usual_box = any(np.allclose(corners.min(axis=0), corner, atol=0.01) for corner in _MNI_CORNERS)
    return is_usual_box or MaskedGrid.from_image(image).space_code == _NIFTI_MNI_CODE
