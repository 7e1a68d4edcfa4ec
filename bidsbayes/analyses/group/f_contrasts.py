"""A group's F contrasts: of several first-level contrasts, or of several of its own."""

from collections.abc import Mapping, Sequence

import numpy as np

from bidsbayes.analyses.cohort.results import Results
from bidsbayes.analyses.subject.contrasts import estimate_of
from bidsbayes.glm.estimability import independent_rows
from bidsbayes.glm.estimates import Estimate
from bidsbayes.glm.fir import ANY_LAG
from bidsbayes.inputs.contrasts import contrast_rows
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.formula import FormulaDesign
from bidsbayes.inputs.model import DatasetSettings


def first_level_f_contrasts(
    settings: DatasetSettings, results: Results, conditions: Sequence[str]
) -> dict[str, Estimate]:
    """Those that were asked for. If flags choose no contrast, they are the subjects' own, but for those of lags."""
    chosen = settings.f_inputs
    if not chosen and not settings.inputs and settings.group_formula is not None:
        names = [name for _, saved in results for name in saved.f_contrasts if not name.endswith(ANY_LAG)]
        chosen = dict.fromkeys(names)
    if chosen and not conditions:
        raise InputError("--f-contrast needs subjects that bidsbayes fitted, whose conditions it can name.")
    found = {}
    for name, text in chosen.items():
        saved = {one.f_contrasts[name] for _, one in results if name in one.f_contrasts}
        if text:
            found[name] = estimate_of(contrast_rows(text), conditions)
        elif len(saved) > 1:
            raise InputError(
                f"The F contrast '{name}' has other rows in some subjects than in others. Say which are meant, with "
                f"--f-contrast '{name}=EXPRESSION; EXPRESSION'."
            )
        elif saved:
            found[name] = saved.pop()
    return found


def group_contrasts(design: FormulaDesign, expressions: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The design's contrasts, in which expressions with semicolons between them are the rows of an F contrast."""
    rows = {name: contrast_rows(text) for name, text in expressions.items()}
    found = design.contrasts({name: own[0] for name, own in rows.items()})
    for name, own in rows.items():
        if len(own) > 1:
            found[name] = independent_rows(np.array([design.contrasts({name: text})[name] for text in own]))
    return found
