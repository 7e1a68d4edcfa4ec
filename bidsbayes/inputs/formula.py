"""Group designs from formulas that hold only column names and operators. Nothing is evaluated as Python."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsbayes.inputs.choices import MAX_GROUP_COLUMNS
from bidsbayes.inputs.contrasts import check_length, contrast_weights
from bidsbayes.inputs.errors import InputError, UsageError, listing
from bidsbayes.inputs.tables import column_key, label_of

MEAN = "mean"
# A hyphen between two words may be part of a name.
_NAME = r"`([^`]+)`|([^\s`~+*:()-]+(?:-[^\s`~+*:()-]+)*)"
_MOST_NAMES = 12
Term = tuple[str, ...]


def _terms(formula: str, known: Collection[str] | None = None) -> list[Term]:
    """Each term as the names that it multiplies. The constant has none.

    ``age-T2`` is one name, unless the ``known`` columns are given and it is not among them.
    """
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    check_length(formula)
    left, _, text = formula.rpartition("~")
    names: list[str] = []

    def symbol(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if match[2] in ("0", "1"):
            return name
        if match[2] and "-" in name and known is not None and column_key(name) not in map(column_key, known):
            return " - ".join(re.sub(_NAME, symbol, part) for part in name.split("-"))
        if name not in names:
            names.append(name)
        return f" x{names.index(name)} "

    symbolic = re.sub(_NAME, symbol, text.strip() or "1")
    try:
        if left.strip() or re.search(r"[\w)]\s*\(|`|\*\*", symbolic) or symbolic.count("*") > _MOST_NAMES:
            raise FormulaicError
        terms = [[str(factor) for factor in term.factors] for term in Formula(symbolic)]
    except FormulaicError:
        raise UsageError(
            f"The formula '{formula}' may hold only column names joined by + * : and brackets, like "
            "'~ diagnosis * age + sex'. Put `backticks` around a name with spaces or hyphens; for a transformed "
            "covariate, add a column to participants.tsv."
        ) from None
    named = [tuple(names[int(factor[1:])] for factor in term if factor != "1") for term in terms]
    for name in names:
        if not any(name in term for term in named):
            raise UsageError(
                f"The formula '{formula}' subtracts '{name}', and so does not fit it. A minus sign takes no difference "
                "between columns. If it is part of a column's name, put `backticks` around that name."
            )
    return named


def formula_columns(
    formula: str, column: Callable[[str], pd.Series], index: pd.Index, known: Collection[str] = ()
) -> pd.DataFrame:
    """A formula's columns as formulaic codes them, uncentred, with NaN in incomplete rows. ``C(name)`` is a factor."""
    from formulaic import model_matrix

    terms = _terms(re.sub(r"\bC\(([^()`]+)\)", r"`C(\1)`", formula), known)
    names = list(dict.fromkeys(name for term in terms for name in term))
    table = pd.DataFrame(index=index)
    for number, name in enumerate(names):
        values = column(name[2:-1] if name.startswith("C(") else name)
        if name.startswith("C(") or not pd.api.types.is_numeric_dtype(values):
            values = values.map(label_of, "ignore").astype("category")
        table[f"x{number}"] = values
    widths = {
        name: values.nunique() if values.dtype == "category" else 1
        for name, (_, values) in zip(names, table.items(), strict=True)
    }
    if sum(np.prod([widths[name] for name in term], dtype=float) for term in terms) > 4 * MAX_GROUP_COLUMNS:
        raise InputError(f"The formula makes more than {MAX_GROUP_COLUMNS} columns. Use fewer interactions.")
    symbolic = " + ".join(["0", *(":".join(f"x{names.index(name)}" for name in term) or "1" for term in terms)])
    matrix = pd.DataFrame(model_matrix(symbolic, table.dropna(), context={})).astype(float).reindex(index)
    spelt = [re.sub(r"(?<![^:])x(\d+)", lambda match: names[int(match[1])], name) for name in matrix.columns]
    return matrix.set_axis(["1" if name == "Intercept" else name for name in spelt], axis=1)


def parse_formula(formula: str) -> list[Term]:
    """The terms of a formula such as ``~ diagnosis * age + sex``, each as the columns that it multiplies."""
    terms = _terms(formula)
    if () not in terms:
        raise UsageError(
            f"The formula '{formula}' removes the mean, which is always modelled. Name levels in a contrast."
        )
    found = [term for term in terms if term]
    for term in found:
        for part in combinations(term, len(term) - 1):
            if part and set(part) not in map(set, found):
                raise UsageError(
                    f"The formula has '{':'.join(term)}' without '{':'.join(part)}'. Join them with * instead."
                )
    return found


@dataclass(frozen=True, eq=False)
class FormulaDesign:
    """A design whose first column is the mean over levels, at the mean of each continuous covariate.

    Attributes
    ----------
    matrix : levels are coded to sum to zero, and continuous covariates are in standard deviations from their mean
    named : the weights of everything that a contrast may name
    defaults : the mean, each continuous covariate, and each level less the first one
    scales : the mean and sd of each continuous covariate
    """

    matrix: pd.DataFrame
    named: dict[str, np.ndarray]
    defaults: dict[str, np.ndarray]
    scales: dict[str, tuple[float, float]]

    def contrasts(self, expressions: Mapping[str, str]) -> dict[str, np.ndarray]:
        """The weights of named expressions and of the mean or, if there are none, the defaults."""
        if not expressions:
            return self.defaults
        rows = np.array(list(self.named.values()))
        found = {MEAN: self.named[MEAN]}
        for name, expression in expressions.items():
            found[name] = contrast_weights(expression, list(self.named)) @ rows
            if not np.abs(found[name]).max() > 1e-12:
                raise InputError(f"The group contrast '{expression}' is zero in this model. Add its interaction.")
        return found


def formula_design(terms: Sequence[Term], covariates: pd.DataFrame) -> FormulaDesign:
    """The design for complete covariates. Columns of text, or with only two values, are factors."""
    codes: dict[str, pd.DataFrame] = {}
    levels: dict[str, pd.DataFrame] = {}
    scales = {}
    for name in dict.fromkeys(name for term in terms for name in term):
        values = covariates[name]
        if values.nunique() < 2:
            raise InputError(f"Every subject has the same '{name}', {values.iloc[0]}. Remove it from the formula.")
        if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
            scales[name] = (float(values.mean()), float(values.std()))
            codes[name] = ((values - values.mean()) / values.std()).to_frame(name)
        else:
            levels[name] = _factor_coding(name, [label_of(value) for value in values.sort_values().unique().tolist()])
            codes[name] = levels[name].loc[values.map(label_of)].set_axis(values.index)
    if sum(np.prod([codes[name].shape[1] for name in term], dtype=float) for term in terms) > MAX_GROUP_COLUMNS:
        raise InputError(f"The formula makes more than {MAX_GROUP_COLUMNS} columns. Use fewer interactions.")

    columns = [_Column(term, parts) for term in terms for parts in product(*(codes[name].columns for name in term))]
    matrix = {MEAN: pd.Series(1.0, covariates.index)}
    for term, parts in columns:
        factors = (codes[name][part] for name, part in zip(term, parts, strict=True))
        matrix[":".join(parts)] = reduce(np.multiply, factors)
    # A level can be named alone if nothing else has its name.
    n_named = Counter([MEAN, *codes, *(level for coding in levels.values() for level in coding.index)])
    unique = {name for name, count in n_named.items() if count == 1}

    named = _named_cells(terms, columns, levels, unique)
    defaults = {MEAN: named[MEAN]}
    for column, weights in zip(columns, np.eye(len(matrix))[1:], strict=True):
        if all(len(codes[name].columns) == 1 for name in column.term):
            named.setdefault(":".join(column.term), weights)
        defaults[_default_name(column, levels, unique)] = weights
    return FormulaDesign(pd.DataFrame(matrix), named, defaults, scales)


class _Column(NamedTuple):
    """A column of a design: the product of one coded column of each covariate in a term."""

    term: Term
    parts: tuple[str, ...]


def _factor_coding(name: str, levels: Sequence[str]) -> pd.DataFrame:
    """Treatment coding, centred over the levels. A column's weight is then its level less the first."""
    from formulaic.transforms.contrasts import TreatmentContrasts

    if len(levels) > MAX_GROUP_COLUMNS:
        raise InputError(f"'{name}' has {len(levels)} levels ({listing(levels, 4)}). Is it meant to hold numbers?")
    coding = TreatmentContrasts().get_coding_matrix(levels, reduced_rank=True)
    return (coding - coding.mean()).rename(columns=lambda level: f"{name}[{level}]")


def _named_cells(
    terms: Sequence[Term], columns: Sequence[_Column], levels: Mapping[str, pd.DataFrame], unique: set[str]
) -> dict[str, np.ndarray]:
    """The weights of the mean, and of each cell of each term, under every name that it has."""
    named = {MEAN: _cell_weights({}, set(), columns, levels)}
    for term in terms:
        slopes = set(term) - set(levels)
        for choice in product(*(levels[name].index if name in levels else [name] for name in term)):
            cell = dict(zip(term, choice, strict=True))
            spellings = []
            for name, level in cell.items():
                if name in slopes:
                    spellings.append([name])
                elif level in unique:
                    spellings.append([f"{name}[{level}]", level])
                else:
                    spellings.append([f"{name}[{level}]"])
            weights = _cell_weights(cell, slopes, columns, levels)
            for parts in product(*spellings):
                named[":".join(parts)] = weights
                named[":".join(reversed(parts))] = weights
    return named


def _cell_weights(
    cell: Mapping[str, str], slopes: set[str], columns: Sequence[_Column], levels: Mapping[str, pd.DataFrame]
) -> np.ndarray:
    """The mean of a cell of levels or, along the continuous covariates ``slopes``, its slope."""
    weights = [0.0 if slopes else 1.0]
    for term, parts in columns:
        factors = {name: part for name, part in zip(term, parts, strict=True) if name in levels}
        if set(term) - set(factors) == slopes and set(factors) <= set(cell):
            weights.append(float(np.prod([levels[name].at[cell[name], part] for name, part in factors.items()])))
        else:
            weights.append(0.0)
    return np.array(weights)


def _default_name(column: _Column, levels: Mapping[str, pd.DataFrame], unique: set[str]) -> str:
    """Such as ``patient vs control by age``. Factors are named too, unless all of their levels speak for themselves."""
    every_level = [level for name in column.term if name in levels for level in levels[name].index]
    plain = all(level in unique and not level[0].isdigit() for level in every_level)
    words = []
    for name, part in zip(column.term, column.parts, strict=True):
        if name in levels:
            compared = f"{part[len(name) + 1 : -1]} vs {levels[name].index[0]}"
            words.append(compared if plain else f"{name} {compared}")
        else:
            words.append(name)
    return " by ".join(words)
