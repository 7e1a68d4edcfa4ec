"""Checks of the columns of a design, and of how they lie across sites."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsbayes.inputs.errors import InputError, listing

# A column is redundant if less than this share of its length is its own. Tables keep about six digits.
OWN_SHARE = 1e-5


def redundant_columns(matrix: np.ndarray) -> list[int]:
    """The columns of ``(T, P)`` that are zero, or a combination of the columns before them."""
    basis = np.zeros(matrix.shape[::-1])
    redundant = []
    for index, column in enumerate(matrix.T):
        own = column - (basis[:index] @ column) @ basis[:index]
        own -= (basis[:index] @ own) @ basis[:index]
        if np.linalg.norm(own) > OWN_SHARE * np.linalg.norm(column):
            basis[index] = own / np.linalg.norm(own)
        else:
            redundant.append(index)
    return redundant


def numbers_of(design: pd.DataFrame) -> np.ndarray:
    """A design's values, with NaN for any that is no number."""
    numeric = all(map(pd.api.types.is_numeric_dtype, design.dtypes))
    return (design if numeric else design.apply(pd.to_numeric, errors="coerce")).to_numpy(float)


def check_covariates(design: pd.DataFrame) -> np.ndarray:
    """A design's ``(n, P)`` numbers, which must be complete and of full rank."""
    if not isinstance(design, pd.DataFrame):
        raise TypeError("A design must be a pandas data frame, with a name for each column.")
    given = numbers_of(design)
    if not np.isfinite(given).all():
        row, column = np.argwhere(~np.isfinite(given))[0]
        raise InputError(
            f"Column '{design.columns[column]}' of the design has no number in row {row + 1}. Fill it in, code it as "
            "numbers, or leave that subject out."
        )
    if not given.size or design.columns.duplicated().any():
        raise InputError("The design needs at least one column, and each column its own name.")
    if redundant := redundant_columns(given):
        column = redundant[0]
        raise InputError(
            f"The design is singular: '{design.columns[column]}' is zero, or a combination of the columns before it. "
            "Remove one of them, or add subjects."
        )
    return given


def site_members(sites: Sequence[object] | None, n: int) -> tuple[tuple[str, ...], np.ndarray]:
    """The sites' names, and which subjects are at each, ``(S, n)``."""
    given = pd.Series(["all"] * n if sites is None else list(sites))
    if len(given) != n or given.isna().any():
        raise InputError(f"Give a site for each of the {n} subjects, or none at all.")
    labels, index = np.unique(given.astype(str).to_numpy(), return_inverse=True)
    return tuple(labels), np.eye(len(labels))[index].T


def check_within_sites(design: pd.DataFrame, members: np.ndarray) -> None:
    """Refuse covariates that vary only between sites."""
    given = design.to_numpy(float)
    centred = given - given.mean(axis=0)
    centred[:, np.linalg.norm(centred, axis=0) <= 1e-9 * np.linalg.norm(given, axis=0)] = 0
    with_sites = {column - len(members) for column in redundant_columns(np.hstack([members.T, centred]))}
    if confounded := sorted(with_sites - set(redundant_columns(centred))):
        raise InputError(
            f"{listing(f'{design.columns[column]!r}' for column in confounded)} is wholly confounded with site: it "
            "does not vary within any site, or only along with other covariates. Its effect cannot be told from the "
            "sites' offsets, so remove it from the model."
        )
