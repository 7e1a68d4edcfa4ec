"""Contrasts as users write them: linear expressions of condition names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from bidsbayes.inputs.errors import InputError, UsageError, listing, suggest

ContrastLike = str | Mapping[str, float] | Sequence[float] | np.ndarray

# One expression is a t contrast, and a tuple of them holds the rows of an F contrast.
Expression = str | tuple[str, ...]

MAX_EXPRESSION_LENGTH = 4000
MAX_NESTING = 30
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_OPERATORS = r"-+*/()"


def contrast_weights(contrast: ContrastLike, names: Sequence[str]) -> np.ndarray:
    """One weight for each name, from an expression, a mapping of names to weights, or the weights.

    An expression such as ``face - (house + scene) / 2`` is parsed, never evaluated as Python. Names may
    hold spaces, dots or hyphens; backticks settle a name that reads like a number or an expression.
    """
    if isinstance(contrast, str):
        weights = _parse(contrast, names)
    elif isinstance(contrast, Mapping):
        for name in contrast:
            if name not in names:
                raise InputError(f"The contrast names an unknown condition, '{name}'. {suggest(name, names)}")
        weights = np.array([contrast.get(name, 0) for name in names], float)
    else:
        weights = np.asarray(contrast, float)
        if weights.shape != (len(names),):
            raise InputError(f"A contrast needs one weight for each of: {listing(names)}.")
    if not np.isfinite(weights).all() or not weights.any():
        raise InputError(f"The weights of the contrast '{contrast}' must be finite and not all zero.")
    return weights


def check_length(expression: str) -> None:
    """Refuse an expression that is past the limits."""
    depth = np.cumsum([0, *((mark == "(") - (mark == ")") for mark in expression)]).max()
    if len(expression) > MAX_EXPRESSION_LENGTH or depth > MAX_NESTING:
        raise InputError(
            f"An expression is limited to {MAX_EXPRESSION_LENGTH} characters and {MAX_NESTING} levels of brackets."
        )


def _parse(expression: str, names: Sequence[str]) -> np.ndarray:
    # The package comes first, since threads that began with different parts of it would meet half-made modules.
    import formulaic  # noqa: F401
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    check_length(expression)
    symbolic = _substitute_names(expression, names)
    try:
        parsed = LinearConstraints.from_spec(symbolic, [f"x{index}" for index in range(len(names))])
        linear = len(parsed.constraint_matrix) == 1 and not parsed.constraint_values.any()
    except FormulaicError, ArithmeticError, RuntimeError, TypeError, ValueError:
        linear = False
    if not linear:
        raise InputError(
            f"The contrast '{expression}' is not a weighted sum of conditions. Write it like 'a - (b + c) / 2', "
            "with no constant term, and put `backticks` around a name that is a number."
        )
    return np.asarray(parsed.constraint_matrix[0], float)


def _substitute_names(expression: str, names: Sequence[str]) -> str:
    """Replace each name by ``x<index>``, so that the parser meets only symbols, numbers and operators."""
    index = {unicodedata.normalize("NFC", name): position for position, name in enumerate(names)}
    text = unicodedata.normalize("NFC", expression)
    known = "|".join(map(re.escape, sorted(index, key=len, reverse=True)))
    token = rf"`([^`]*)`|({known})(?![^\s{_OPERATORS[1:]}-])|({_NUMBER})(?![\w.])|([^\s{_OPERATORS[1:]}-]+)"

    def replace(match: re.Match[str]) -> str:
        quoted, bare, number, other = match.groups()
        factor = text[: match.start()].rstrip().endswith(("*", "/")) or text[match.end() :].lstrip()[:1] == "*"
        if number or (bare and factor and re.fullmatch(_NUMBER, bare)):
            return f"{float(match[0]):.17f}"
        name = bare or other or quoted
        if name not in index:
            raise InputError(f"The contrast '{expression}' names no condition '{name}'. {suggest(name, names)}")
        parts = [part.strip() for part in re.split(r"[-+]", name)]
        if bare and len(parts) > 1 and all(part in index for part in parts):
            raise InputError(
                f"In the contrast '{expression}', '{name}' could be one condition or several. Put `backticks` "
                "around each name."
            )
        return f" x{index[name]} "

    return re.sub(token, replace, text)


def contrast_rows(text: str) -> tuple[str, ...]:
    """The expressions that semicolons separate. One between backticks is part of a name."""
    rows = tuple(filter(None, map(str.strip, re.findall(r"(?:`[^`]*`|[^;])+", text))))
    if not rows:
        raise UsageError(f"The contrast '{text}' has no expression. Write an F contrast like 'any=face; house'.")
    return rows


def named_expressions(arguments: Iterable[str]) -> dict[str, str]:
    """Split ``NAME=EXPRESSION`` arguments."""
    named: dict[str, str] = {}
    for argument in arguments:
        name, _, expression = (part.strip() for part in argument.partition("="))
        if not name or not expression:
            raise UsageError(f"Write the contrast '{argument}' as NAME=EXPRESSION, such as 'faces=face-house'.")
        if name in named:
            raise UsageError(f"Two contrasts are called '{name}'. Rename one.")
        named[name] = expression
    return named
