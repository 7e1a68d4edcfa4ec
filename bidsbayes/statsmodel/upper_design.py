"""The design and the contrasts of a node above the runs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from bidsbayes.glm.estimability import independent_rows
from bidsbayes.inputs.errors import InputError, error_context, suggest
from bidsbayes.inputs.formula import MEAN, FormulaDesign, formula_columns
from bidsbayes.inputs.tables import column_key, same_label
from bidsbayes.statsmodel.instructions import transform
from bidsbayes.statsmodel.schema import Edge, Node, NodeContrast
from bidsbayes.statsmodel.variables import INTERCEPT, Namespace, Variable

# The names that models give to entities, where file names have others.
SHORT_ENTITIES = {"subject": "sub", "session": "ses", "acquisition": "acq", "direction": "dir"}


def design_of(node: Node, known: Sequence[str], column: Callable[[str], Sequence[object]], n_rows: int) -> pd.DataFrame:
    """``X``, or its formula's columns, with NaN where a value is missing. ``column`` reads one of the ``known``."""

    def variable(name: str) -> Variable:
        return Variable(pd.Series(column(name), dtype=object).infer_objects())

    space = Namespace({name: partial(variable, name) for name in known}, pd.RangeIndex(n_rows))
    transform(node.instructions, space)
    if node.Model.Formula:
        return formula_columns(node.Model.Formula, lambda name: space[name].values, space.index, space.names())
    columns = {}
    for name in space.expand(node.Model.X):
        found = space[name]
        with error_context(f"'{name}'"):
            columns[name] = found.numbers()
    return pd.DataFrame(columns, space.index)


def node_design(node: Node, matrix: pd.DataFrame) -> FormulaDesign:
    """A Dataset node's complete design, with a vector for each of its t contrasts and a matrix for each F contrast."""
    contrasts = {}
    for contrast in node.contrasts(list(matrix.columns)):
        rows = independent_rows(rows_of(contrast, list(matrix.columns)))
        contrasts[MEAN if contrast.Name == INTERCEPT else contrast.Name] = rows if contrast.Test == "F" else rows[0]
    return FormulaDesign(matrix.rename(columns={INTERCEPT: "intercept"}), {}, contrasts, {})


def rows_of(contrast: NodeContrast, columns: Sequence[str]) -> np.ndarray:
    """A contrast's ``(Q, P)`` weights on a design's columns."""
    plain = [name.replace("[T.", "[") for name in columns]
    rows = np.zeros((len(contrast.Weights), len(columns)))
    for name, weights in contrast.used.items():
        if (key := name.replace("[T.", "[")) not in plain:
            raise InputError(f"the contrast '{contrast.Name}' names no column '{name}'. {suggest(name, columns)}")
        rows[:, plain.index(key)] = weights
    return rows


def output_name(source: str | None, contrast: NodeContrast) -> str:
    """A contrast of one input is named after both, except that the input's plain mean keeps its name."""
    if source is None:
        return contrast.Name
    return source if contrast.Name == INTERCEPT else f"{source}_{contrast.Name}"


def passes(edge: Edge | None, key: str, *values: object) -> bool:
    """Whether an edge's filter on one key, if it has one, allows any of the values."""
    wanted = edge.Filter.get(key) if edge else None
    return wanted is None or any(
        same_label(value, label) or (key == "contrast" and _bare(str(value)) == _bare(label))
        for value in values
        for label in wanted
    )


def _bare(name: str) -> str:
    """Other programs' file names keep only a contrast's letters and digits."""
    return column_key(name).replace(".", "") if name.isascii() else name


def combined(contrast: NodeContrast, inputs: Mapping[str, Mapping[str, float]]) -> dict[str, np.ndarray]:
    """A contrast of other contrasts, as a column of weights for each of their conditions."""
    weights: dict[str, np.ndarray] = {}
    for name, column in contrast.used.items():
        if name not in inputs:
            raise InputError(f"the contrast '{contrast.Name}' names no input '{name}'. {suggest(name, inputs)}")
        for condition, weight in inputs[name].items():
            weights[condition] = weights.get(condition, 0) + weight * column
    return weights
