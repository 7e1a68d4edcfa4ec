"""Crossed columns: their cells, main effects and interactions."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, product

import numpy as np
import pandas as pd

from bidsbayes.inputs.choices import MAX_CONDITIONS
from bidsbayes.inputs.errors import InputError, listing
from bidsbayes.inputs.events import check_spellings
from bidsbayes.inputs.slips import is_number


def cell_name(levels: Iterable[str]) -> str:
    """The condition of the events that have these levels."""
    return "_".join(levels)


def factorial_terms(cells: pd.DataFrame) -> Iterator[tuple[str, list[str]]]:
    """Each main effect and interaction, with its rows as expressions. ``cells`` has a column of labels for each factor.

    A row is a later level less the first, or a difference of such differences, averaged over the other factors.
    """
    levels = {str(name): _in_order(column.unique()) for name, column in cells.items()}
    for name, own in levels.items():
        check_spellings(own, f"In the study's events, the levels of '{name}'", name)
        if len(own) < 2:
            raise InputError(f"The factor '{name}' needs two levels or more, but has {listing(own) or 'none'}.")
    if np.prod([len(own) for own in levels.values()], dtype=float) > MAX_CONDITIONS:
        raise InputError(f"The factors have over {MAX_CONDITIONS} cells. If one is a quantity, make it a --modulator.")
    seen = set(cells.itertuples(index=False, name=None))
    if empty := [cell_name(cell) for cell in product(*levels.values()) if cell not in seen]:
        raise InputError(
            f"The factors {listing(levels)} are not fully crossed: no event is {listing(empty)}. Choose other columns, "
            "or merge levels with --recode."
        )
    names = [cell_name(cell) for cell in product(*levels.values())]
    if len(set(names)) < len(names):
        raise InputError("Two cells of the factors would have one name. Take the underscores out, with --recode.")
    for size in range(1, len(levels) + 1):
        for term in combinations(levels, size):
            codes = [_code(len(own), is_compared=name in term) for name, own in levels.items()]
            yield "_x_".join(term), [_expression(row, names) for row in reduce(np.kron, codes)]


def _in_order(labels: Iterable[str]) -> list[str]:
    own = sorted(labels)
    return sorted(own, key=float) if all(map(is_number, own)) else own


def _code(count: int, *, is_compared: bool) -> np.ndarray:
    return np.eye(count)[1:] - np.eye(count)[0] if is_compared else np.full((1, count), 1 / count)


def _expression(weights: np.ndarray, names: Sequence[str]) -> str:
    terms = (f"{weight:+.17g} * `{name}`" for weight, name in zip(weights, names, strict=True) if weight)
    return " ".join(terms).removeprefix("+")
