"""The instructions of ``pybids-transforms-v1``.

pybids' own joins columns by onset, fails on ``n/a``, and runs queries as Python. Here rows keep their identity, and
``n/a`` means that a row has no part in a variable.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from bidsbayes.glm.observer import ideal_observer
from bidsbayes.inputs.description import Description
from bidsbayes.inputs.errors import InputError, error_context, suggest
from bidsbayes.inputs.events import check_spellings
from bidsbayes.inputs.tables import column_key, label_of
from bidsbayes.statsmodel.factorial import cell_name
from bidsbayes.statsmodel.query import selected_rows
from bidsbayes.statsmodel.variables import Namespace, Variable


def _as_names(given: Any) -> Any:
    names = given if isinstance(given, list | tuple) else [given]
    return [label_of(name) if isinstance(name, str | int | float) else name for name in names]


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Lower = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)
Delays = Annotated[tuple[Annotated[int, Field(ge=0, le=100)], ...], Field(max_length=100)]
_Attribute = Annotated[Literal["value", "amplitude", "onset", "duration"], Lower]


class Part(Description):
    """Any object of a model file may hold a comment."""

    Description: str | None = None


class Instruction(Part):
    """By default, each input is changed by itself, in place or under a new name."""

    Name: str
    Input: Names
    Output: Names = ()
    OutputPrefix: str = ""
    OutputSuffix: str = ""
    needs_output: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_output(self) -> Instruction:
        if self.needs_output and not (self.Output or self.OutputPrefix or self.OutputSuffix):
            raise ValueError(f"{self.Name} needs an Output.")
        return self

    def apply(self, space: Namespace) -> None:
        """Change the namespace."""
        names = space.expand(self.Input)
        if self.Output and len(self.Output) != len(names):
            raise InputError(f"it has {len(names)} inputs, but {len(self.Output)} outputs. Give one for each.")
        results: dict[str, Variable] = {}
        for name, output in zip(names, self.Output or names, strict=True):
            variable = space[name]
            with error_context(f"'{name}'"):
                results |= self.results(name, variable, f"{self.OutputPrefix}{output}{self.OutputSuffix}", space)
        for name, variable in results.items():
            space[name] = variable

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        """What one input becomes."""
        return {output: variable.holding(self.changed(variable, space))}

    def changed(self, variable: Variable, space: Namespace) -> pd.Series:
        """One input's new values."""
        raise NotImplementedError


class _Copy(Instruction):
    needs_output = True

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        return {output: variable}


class _DropNA(_Copy):
    needs_output = False


class _Rename(_Copy):
    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        space.hidden.add(name)
        return {output: variable}


class _Delete(Instruction):
    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        space.hidden.add(name)
        return {}


class _Select(Instruction):
    def apply(self, space: Namespace) -> None:
        kept = {name: space[name] for name in space.expand(self.Input)}
        space.made |= kept
        space.hidden |= {*space.made, *space.columns} - set(kept)


class _Factor(Instruction):
    Constraint: Annotated[Literal["none", "drop_one", "mean_zero"], Lower] = "none"
    RefLevel: str | float | None = None
    Sep: str = "."

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        levels = {output + key[len(name) :]: level for key, level in space.levels(name, self.Sep).items()}
        space.factored.add(name)
        if (self.Constraint == "none" and self.RefLevel is None) or not levels:
            return levels
        reference = next(iter(levels.values())).values if self.RefLevel is None else variable.equals(self.RefLevel)
        others = {key: level for key, level in levels.items() if not (level.values * reference).any()}
        share = 1 / max(len(others), 1) if self.Constraint == "mean_zero" else 0
        return {key: level.holding(level.values - share * reference) for key, level in others.items()}


class _Split(Instruction):
    By: Names

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        parts = {output: variable.numbers()}
        for by in self.By:
            space.families |= {f"{start}.{by}": variable.holding(variable.numbers() * np.nan) for start in parts}
            levels = space.levels(by, "[")
            parts = {f"{start}.{key}]": part * levels[key].values for start, part in parts.items() for key in levels}
            if len(parts) > 1000:
                raise InputError("it would be split into over 1000 variables.")
        return {key: variable.holding(part) for key, part in parts.items()}


class _Filter(Instruction):
    Query: str
    By: Names = ()

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        rows = selected_rows(self.Query, space)
        if not rows.index.equals(variable.values.index):
            raise InputError("a query can compare only variables of the same file.")
        return {output: replace(variable, values=variable.values.where(rows))}


class _Replace(Instruction):
    Replace: dict[str, str | float]
    Attribute: _Attribute = "value"

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        old = Variable(_attribute(variable, self.Attribute))
        new = old.values.astype(object)
        for before, after in self.Replace.items():
            new = new.mask(old.values.isna() if before == "n/a" else old.equals(before) == 1, after)
        return {output: _with_attribute(variable, self.Attribute, Variable(new.mask(new == "n/a")))}


class _Assign(Instruction):
    Target: str
    InputAttr: _Attribute = "value"
    TargetAttr: _Attribute = "value"

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        target = space[self.Target]
        if target.timing is None or variable.timing is None:
            raise InputError("only events can be assigned to each other.")
        given = Variable(variable.timing[self.InputAttr]) if self.InputAttr in variable.timing else variable
        return {self.Target if output == name else output: _with_attribute(target, self.TargetAttr, given)}


def _attribute(variable: Variable, attribute: str) -> pd.Series:
    if attribute in ("value", "amplitude"):
        return variable.values
    if variable.timing is None:
        raise InputError(f"it is not made of events, so it has no {attribute}.")
    return variable.timing[attribute]


def _with_attribute(variable: Variable, attribute: str, given: Variable) -> Variable:
    if variable.timing is not None and attribute in variable.timing:
        return replace(variable, timing=variable.timing.assign(**{attribute: given.numbers()}))
    return replace(variable, values=given.values, parse=given.parse)


class _Demean(Instruction):
    GroupBy: Names = ()

    def changed(self, variable: Variable, space: Namespace) -> pd.Series:
        return self._by_group(variable.numbers(), space, _centred)

    def _by_group(self, values: pd.Series, space: Namespace, change: Callable[[pd.Series], pd.Series]) -> pd.Series:
        keys = [space[name].labels() for name in self.GroupBy]
        return values.groupby(keys).transform(change) if keys else change(values)


def _centred(values: pd.Series) -> pd.Series:
    """Rounding must not turn a constant into a regressor."""
    return values - values.mean() if values.nunique() > 1 else 0 * values


class _Scale(_Demean):
    Demean: bool = True
    Rescale: bool = True
    ReplaceNa: Annotated[Literal["off", "before", "after"], Lower] | None = None

    def changed(self, variable: Variable, space: Namespace) -> pd.Series:
        def scaled(values: pd.Series) -> pd.Series:
            sd = values.std() if self.Rescale and values.nunique() > 1 else 1
            return (_centred(values) if self.Demean else values) / sd

        values = variable.numbers().fillna(0) if self.ReplaceNa == "before" else variable.numbers()
        values = self._by_group(values, space, scaled)
        return values.fillna(0) if self.ReplaceNa == "after" else values


class _Threshold(Instruction):
    Threshold: float = 0.0
    Binarize: bool = False
    Above: bool = True
    Signed: bool = True

    def changed(self, variable: Variable, space: Namespace) -> pd.Series:
        values = variable.numbers() if self.Signed else variable.numbers().abs()
        limit = self.Threshold if self.Signed else abs(self.Threshold)
        kept = values >= limit if self.Above else values <= limit
        return kept * (0 * values + 1 if self.Binarize else values)


class _Not(Instruction):
    def changed(self, variable: Variable, space: Namespace) -> pd.Series:
        return 1 - _truth(variable.numbers())


def _truth(values: Any) -> Any:
    return np.sign(values.abs())


class _Power(Instruction):
    Value: Annotated[int, Field(ge=1, le=10)]

    def changed(self, variable: Variable, space: Namespace) -> pd.Series:
        return variable.numbers() ** self.Value


class _Lag(Instruction):
    Shift: int = 1
    Mode: Annotated[Literal["nearest", "constant"], Lower] = "nearest"
    Constant: float = 0.0
    Difference: bool = False

    def changed(self, variable: Variable, space: Namespace) -> pd.Series:
        values = variable.numbers().dropna()
        shifted = values.shift(self.Shift)
        shifted = shifted.ffill().bfill() if self.Mode == "nearest" else shifted.fillna(self.Constant)
        result = np.sign(self.Shift) * (values - shifted) if self.Difference else shifted
        return result.reindex(variable.values.index)


class _Orthogonalize(Instruction):
    Other: Names

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        variable, *others = space.aligned([name, *space.expand(self.Other)])
        values = variable.numbers().dropna()
        matrix = np.column_stack([np.ones(len(values)), *(one.numbers()[values.index].fillna(0) for one in others)])
        rest = values - matrix[:, 1:] @ np.linalg.lstsq(matrix, values)[0][1:]
        return {output: variable.holding(rest.reindex(variable.values.index))}


class _ToDense(Instruction):
    SamplingRate: float | None = None

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        return {output: space.sampled(name)}


class _Convolve(Instruction):
    Model: Annotated[Literal["spm", "glover", "fir"], Lower] = "spm"
    Derivative: bool = False
    Dispersion: bool = False
    FirDelays: Delays = ()

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        response: str = self.Model
        if self.Derivative:
            response += " + derivative"
        if self.Dispersion:
            response += " + dispersion"
        return {output + ending: made for ending, made in space.convolve(name, response, self.FirDelays).items()}


class _IdealObserver(Instruction):
    """Our own: it makes ``<output>_entropy``, and so on."""

    HalfLife: Annotated[float, Field(gt=0)] | None = None
    Levels: Names | None = None

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        if variable.timing is None:
            raise InputError("an observer needs events.")
        check_spellings(variable.labels().dropna(), "Its levels", name)
        sequence = variable.labels()[variable.timing["onset"].sort_values(kind="stable").index].dropna()
        measures = ideal_observer(sequence.tolist(), self.HalfLife or np.inf, self.Levels).set_axis(sequence.index)
        return {
            f"{output}_{key}": variable.holding(values)
            for key, values in measures.reindex(variable.values.index).items()
        }


class _Modulate(Instruction):
    """Our own: a number, centred over the events ``Of`` one condition. A run with no such event gets no output."""

    Of: str
    needs_output = True

    def apply(self, space: Namespace) -> None:
        if (space[self.Of].numbers() == 1).any():
            super().apply(space)

    def results(self, name: str, variable: Variable, output: str, space: Namespace) -> dict[str, Variable]:
        if variable.timing is None:
            raise InputError("a modulator must be a column of the events.")
        if output in space.made:
            raise InputError(f"there is already a variable '{output}'. Rename it.")
        own = replace(variable, values=variable.values.where(space[self.Of].numbers() == 1))
        return {output: variable.holding(_centred(own.numbers()))}


class _Cross(Instruction):
    """Our own: the labels of several columns, joined. A row that lacks one keeps the label that the output has."""

    Output: Annotated[Names, Field(min_length=1, max_length=1)]

    def apply(self, space: Namespace) -> None:
        factors = [space[name] for name in self.Input]
        for name, factor in zip(self.Input, factors, strict=True):
            if factor.timing is None:
                raise InputError(f"the factor '{name}' must be a column of the events.")
            check_spellings(factor.labels().dropna(), f"The levels of '{name}'", name)
        labels = pd.concat([factor.labels() for factor in factors], axis=1)
        whole = labels.dropna()
        cells = pd.Series([*map(cell_name, whole.to_numpy())], whole.index, object).reindex(labels.index)
        if len(whole) < len(labels) and (earlier := space.find(self.Output[0])):
            cells = cells.where(cells.notna(), earlier.labels())
            space.notes.append(f"Events that lack a level of a factor are in no cell, and keep their {self.Output[0]}.")
        space[self.Output[0]] = factors[0].holding(cells)


class _Joining(Instruction):
    """Several inputs make one output."""

    Output: Annotated[Names, Field(min_length=1, max_length=1)]

    def apply(self, space: Namespace) -> None:
        variables = space.aligned(space.expand(self.Input))
        if not variables:
            raise InputError("none of its inputs exists.")
        columns = pd.concat([variable.numbers() for variable in variables], axis=1, ignore_index=True)
        first = max(variables, key=lambda variable: variable.effect)
        space[self.Output[0]] = first.holding(self.joined(columns, events=first.timing is not None))

    def joined(self, columns: pd.DataFrame, *, events: bool) -> pd.Series:
        raise NotImplementedError


class _Product(_Joining):
    def joined(self, columns: pd.DataFrame, *, events: bool) -> pd.Series:
        return reduce(np.multiply, (columns[name] for name in columns))


class _And(_Product):
    def joined(self, columns: pd.DataFrame, *, events: bool) -> pd.Series:
        return super().joined(_truth(columns), events=events)


class _Or(_Joining):
    def joined(self, columns: pd.DataFrame, *, events: bool) -> pd.Series:
        found = _truth(columns).max(axis=1)
        return found if events else found.where((found == 1) | columns.notna().all(axis=1))


class _Sum(_Joining):
    Weights: tuple[float, ...] = ()

    def joined(self, columns: pd.DataFrame, *, events: bool) -> pd.Series:
        if self.Weights and len(self.Weights) != columns.shape[1]:
            raise InputError(f"it has {columns.shape[1]} inputs, but {len(self.Weights)} weights.")
        return (columns * np.array(self.Weights or 1)).sum(axis=1, min_count=1 if events else columns.shape[1])


_KINDS: dict[str, type[Instruction]] = {
    kind.__name__[1:]: kind
    for kind in (
        _And,
        _Assign,
        _Convolve,
        _Copy,
        _Cross,
        _Delete,
        _Demean,
        _DropNA,
        _Factor,
        _Filter,
        _IdealObserver,
        _Lag,
        _Modulate,
        _Not,
        _Or,
        _Orthogonalize,
        _Power,
        _Product,
        _Rename,
        _Replace,
        _Scale,
        _Select,
        _Split,
        _Sum,
        _Threshold,
        _ToDense,
    )
}


def parse_instruction(content: Any) -> Any:
    """An instruction of the kind that its ``Name`` gives."""
    if not isinstance(content, dict):
        return content
    name = str(next((value for key, value in content.items() if key.lower() == "name"), ""))
    kind = next((kind for known, kind in _KINDS.items() if column_key(known) == column_key(name)), None)
    if kind is None:
        raise ValueError(f"the instruction '{name}' is not implemented. {suggest(name, _KINDS)}")
    for key in content:
        if column_key(key) not in map(column_key, kind.model_fields):
            raise ValueError(f"'{key}' is not implemented for {name}. {suggest(key, kind.model_fields)}")
    return kind.model_validate(content)


def transform(instructions: Sequence[Instruction], space: Namespace) -> None:
    """Apply instructions in turn."""
    for number, instruction in enumerate(instructions, start=1):
        with error_context(f"Instruction {number} ({instruction.Name})"):
            instruction.apply(space)
