"""Whether a design can be fitted, and if not, which columns are to blame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsbayes.inference.covariates import OWN_SHARE, numbers_of, redundant_columns
from bidsbayes.inputs.choices import MAX_AR_ORDER, MAX_COLUMNS, MAX_CONDITIONS
from bidsbayes.inputs.errors import InputError, listing, suggest

MIN_DEGREES_OF_FREEDOM = 8
# Effects need more of their length to be their own, because their covariance is stored in single precision.
_OWN_SHARE_OF_EFFECT = 2e-3


def independent_rows(rows: np.ndarray) -> np.ndarray:
    """An F contrast's rows, without those that the others imply."""
    if not rows.any():
        raise InputError("the weights of a contrast cancel, or there are none. Correct them.")
    return np.delete(rows, redundant_columns(rows.T), axis=0)


def check_design(design: pd.DataFrame, effects: Sequence[str], n_scans: int, ar_order: int) -> np.ndarray:
    """Refuse a design that cannot be fitted. Returns its ``(T, P)`` matrix, with the effects last."""
    names = [str(name) for name in design.columns]
    for name in effects:
        if name not in names:
            raise InputError(f"The design has no column '{name}'. {suggest(name, names)}")
    if not effects or len(set(effects)) < len(effects) or len(set(names)) < len(names):
        raise InputError("Name at least one effect, and give each effect and design column its own name.")
    if len(design) != n_scans:
        raise InputError(f"The design has {len(design)} rows, but the image has {n_scans} scans.")
    if not 0 <= ar_order <= MAX_AR_ORDER:
        raise InputError(f"The AR order must be from 0 to {MAX_AR_ORDER}, not {ar_order}.")
    check_size(n_scans, len(names), len(effects), ar_order)

    order = [index for index, name in enumerate(names) if name not in effects] + [*map(names.index, effects)]
    names = [names[index] for index in order]
    matrix = numbers_of(design)[:, order]
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"Column '{names[column]}' of the design has no number in row {row + 1}. Fill it in.")
    _check_rank(matrix, names, len(effects))
    return matrix


def check_size(n_scans: float, n_columns: int, n_effects: int, ar_order: int) -> None:
    """Refuse a design that is past the limits, or leaves too few scans to learn the noise from."""
    if n_effects > MAX_CONDITIONS or n_columns > MAX_COLUMNS:
        raise InputError(
            f"The design has {n_effects} effects among {n_columns} columns; the limits are {MAX_CONDITIONS} and "
            f"{MAX_COLUMNS}. Merge conditions, or use fewer confounds."
        )
    needed = n_columns + MIN_DEGREES_OF_FREEDOM + 2 * ar_order
    if n_scans < needed:
        raise InputError(
            f"{n_scans} scans are too few for {n_columns} design columns and AR({ar_order}) noise, which need "
            f"{needed}. Use fewer confounds, censor fewer scans, or leave this run out."
        )


def _check_rank(matrix: np.ndarray, names: Sequence[str], n_effects: int) -> None:
    lengths = np.linalg.norm(matrix, axis=0)
    if not lengths.all():
        index = int(np.argmin(lengths))
        raise InputError(f"The design is singular: column '{names[index]}' is zero at every scan. Remove it.")
    unit = matrix / lengths
    own = np.abs(np.diag(np.linalg.qr(unit, mode="r")))
    limits = np.where(np.arange(len(names)) < len(names) - n_effects, OWN_SHARE, _OWN_SHARE_OF_EFFECT)
    if (own <= limits).any():
        index = int(np.argmax(own <= limits))
        weights = np.abs(np.linalg.lstsq(unit[:, :index], unit[:, index])[0])
        others = [f"'{names[other]}'" for other in np.flatnonzero(weights > 0.02 * weights.max()).tolist()]
        raise InputError(
            f"The design is singular: '{names[index]}' is a combination of {listing(others, 8)}, so their effects "
            "cannot be told apart. Remove or merge one of them."
        )


def variance_inflation(matrix: np.ndarray, n_effects: int) -> np.ndarray:
    """By what factor the other columns inflate the variance of each of the last ``n_effects`` columns."""
    inverse = np.linalg.inv(np.asarray(np.linalg.qr(matrix, mode="r"))[-n_effects:, -n_effects:])
    return np.square(inverse).sum(axis=1) * matrix[:, -n_effects:].var(axis=0) * len(matrix)
