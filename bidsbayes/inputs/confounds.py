"""fMRIPrep's confounds tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from bidsbayes.inputs.errors import listing
from bidsbayes.inputs.tables import Table, column_key, column_matches, read_table
from bidsbayes.inputs.text import read_json

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
# fMRIPrep before 1.2 called the translations X, Y and Z. Its other old names differ only in case.
_OLD_NAMES = {"trans_x": "X", "trans_y": "Y", "trans_z": "Z"}
_COMPONENT = re.compile(r"([acw])_comp_cor_(\d+)")
_MASKS = {"a": "combined", "c": "CSF", "w": "WM"}
# A model that names more than the first ten components has chosen columns of its own table.
_MOST_LEADING = 10
_WHATEVER_MASK = "or take columns whatever their mask, as --confounds 'a_comp_cor_0[0-5]' does."
_HEAD_RADIUS_MM = 50
_DIFFERENCES = ("derivative", "displacement", "dvars", "rmsd")

CONFOUND_SETS = {
    "none": (),
    "motion": MOTION,
    "motion24": tuple(
        name + ending for ending in ("", "_derivative1", "_power2", "_derivative1_power2") for name in MOTION
    ),
    "acompcor": tuple(f"a_comp_cor_{index:02}" for index in range(6)),
}


@dataclass(frozen=True, eq=False)
class ConfoundsTable:
    """A table with one row for each scan. ``notes`` gains what was adjusted in reading its columns."""

    table: Table
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path | str, n_scans: int) -> ConfoundsTable:
        """Refuses a table of another length."""
        table = read_table(path)
        if len(table) != n_scans:
            raise table.error(
                f"it has {len(table)} rows, but the BOLD image has {n_scans} scans.",
                remedy="Use the table that was made for this image, or no confounds; rows are never trimmed.",
            )
        return cls(table)

    def old_name(self, name: str) -> str | None:
        """What an old fMRIPrep called a column, if this table is of that kind."""
        old = _OLD_NAMES.get(name)
        return old if old and name not in self.table and old in self.table.columns else None

    def renamed_matching(self, pattern: str) -> list[str]:
        """Today's names that match a wildcard, of the columns that this table has under old ones."""
        return [name for name in _OLD_NAMES if self.old_name(name) and column_matches(pattern, name)]

    def components_by_mask(self, names: Sequence[str]) -> dict[str, str]:
        """The columns that hold the first aCompCor components of a mask, where they are not those that are named.

        Since fMRIPrep 21, ``a_comp_cor`` is of the combined mask, ``c_comp_cor`` of CSF, and ``w_comp_cor`` of white
        matter. Before, all three were numbered in one series of ``a_comp_cor``, and only the sidecar tells them apart.
        """
        columns: dict[str, str] = {}
        for letter, mask in _MASKS.items():
            wanted = sorted(name for name in set(names) if _COMPONENT.fullmatch(name) and name[0] == letter)
            if (
                not wanted
                or wanted != [f"{letter}_comp_cor_{index:02}" for index in range(_MOST_LEADING)][: len(wanted)]
            ):
                continue
            if set(self._masks.values()) <= {"combined"}:
                continue
            found = [name for name, own in self._masks.items() if own == mask.casefold()][: len(wanted)]
            if len(found) < len(wanted):
                raise self.table.error(
                    f"its sidecar lists {len(found)} aCompCor components of the {mask} mask, and {len(wanted)} are "
                    "needed.",
                    remedy=f"Ask for fewer, {_WHATEVER_MASK}",
                )
            if found != wanted:
                self.notes.append(
                    f"The first aCompCor components of the {mask} mask are chosen by the confounds' sidecar, in place "
                    f"of the columns {listing(wanted)}."
                )
                columns |= dict(zip(wanted, found, strict=True))
        return columns

    @cached_property
    def _masks(self) -> dict[str, str]:
        """The mask of each ``a_comp_cor`` column, in their order."""
        sidecar = self.table.path.with_suffix(".json")
        if self.table.matching("w_comp_cor_*") or self.table.matching("c_comp_cor_*"):
            return {}
        if not (sidecar.is_file() or sidecar.is_symlink()):
            if "csf_wm" in self.table:
                raise self.table.error(
                    "it is of fMRIPrep 20.2, where only the JSON sidecar says which mask an aCompCor component is of.",
                    remedy=f"Restore the sidecar, {_WHATEVER_MASK}",
                )
            return {}
        described = read_json(sidecar)
        numbers = {name: int(match[2]) for name in self.table.columns if (match := _COMPONENT.fullmatch(name))}
        entries = {name: described.get(name) for name in sorted(numbers, key=numbers.__getitem__)}
        return {
            name: str(entry["Mask"]).casefold()
            for name, entry in entries.items()
            if isinstance(entry, dict) and "Mask" in entry
        }

    def column(self, name: str) -> np.ndarray:
        """A complete column ``(T,)``. Only a difference between scans may lack its first value."""
        values = self.table.numbers(self.old_name(name) or name)
        if np.isnan(values.to_numpy()).any():
            if np.isnan(values.iloc[0]) and any(word in column_key(name) for word in _DIFFERENCES):
                values.iloc[0] = 0
                self.notes.append("The first value of a difference between scans is undefined, and is taken as zero.")
            if values.isna().any():
                remedy = "Fill it in, or leave it out of the confounds."
                raise self.table.error(f"column '{name}' has no value.", values.isna(), remedy=remedy)
        return values.to_numpy()

    @cached_property
    def displacement(self) -> np.ndarray | None:
        """``(T,)`` in mm: the table's own column, or else that of its motion."""
        table = self.table
        motion = [self.old_name(name) or name for name in MOTION]
        if "framewise_displacement" in table:
            later = table.numbers("framewise_displacement", used=()).to_numpy()[1:]
        elif all(name in table for name in motion):
            later = framewise_displacement(np.column_stack([table.numbers(name, used=()) for name in motion]))
        else:
            return None
        return None if np.isnan(later).any() else np.append(0, later)

    def censored(self, censor_fd: float | None = None) -> np.ndarray:
        """``(T,)``: the scans before the steady state, and those that moved more than so many mm."""
        censored = np.zeros(len(self.table), bool)
        for name in self.table.matching("non_steady_state*"):
            censored |= self.column(name) != 0
        if censor_fd is None:
            return censored
        if self.displacement is None:
            raise self.table.error(
                "censoring needs a complete 'framewise_displacement', or the six motion columns.",
                remedy="Restore them, or give no --censor-fd.",
            )
        return censored | (self.displacement > censor_fd)


def is_spike(name: str, column: np.ndarray) -> bool:
    """Whether a confound only marks scans to leave out."""
    return column_key(name).startswith("nonsteadystate") or np.count_nonzero(column) == 1


def framewise_displacement(motion: np.ndarray) -> np.ndarray:
    """``(T - 1,)`` in mm, from ``(T, 6)`` translations and rotations (Power et al. 2012, NeuroImage 59:2142)."""
    return np.abs(np.diff(motion, axis=0)) @ np.repeat([1, _HEAD_RADIUS_MM], 3)
