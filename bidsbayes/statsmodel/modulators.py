"""Which effects are slopes on a number, and how much that number varies.

A modulator's effect is for one of its units. A threshold is for one of its standard deviations, so that it means the
same in any unit.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bidsbayes.inputs.tables import matches

# Each effect that is not a plain condition, with the sd of its amplitudes, or None if that is not known.
ModulatorSds = Mapping[str, float | None]

_MAKE_CONDITIONS = ("and", "or", "not")
_CHANGE_NUMBERS = ("assign", "demean", "lag", "orthogonalize", "power", "product", "scale", "sum")


def amplitude_moments(amplitudes: np.ndarray | None) -> dict[str, Any]:
    """What a run's record says of an effect's amplitudes. A condition's are all zero or one, and need no entry."""
    if amplitudes is None:
        return {"Amplitudes": None}
    if np.isin(amplitudes, (0, 1)).all():
        return {}
    moments = {"Count": len(amplitudes), "Mean": float(amplitudes.mean()), "Variance": float(amplitudes.var())}
    return {"Amplitudes": moments}


def pooled_sds(runs: Iterable[Mapping[str, Mapping[str, Any]]]) -> dict[str, float | None]:
    """Each modulator's sd over all events, from each run's ``amplitude_moments`` by effect."""
    moments: dict[str, list[Any]] = {}
    for name, effect in (pair for run in runs for pair in run.items() if "Amplitudes" in pair[1]):
        moments.setdefault(name, []).append(effect["Amplitudes"])
    return {name: None if None in parts else _pooled_sd(parts) for name, parts in moments.items()}


def _pooled_sd(parts: Sequence[Mapping[str, float]]) -> float:
    """An amplitude that never varies only changes a condition's unit, and so stands in for the sd."""
    counts, means, variances = (np.array([part[key] for part in parts]) for key in ("Count", "Mean", "Variance"))
    mean = np.average(means, weights=counts)
    sd = np.sqrt(np.average(variances + (means - mean) ** 2, weights=counts))
    return float(f"{sd if sd > 1e-9 * abs(mean) else abs(mean):.6g}")


def unknown_sds(effects: Iterable[str], design: Mapping[str, Any]) -> ModulatorSds:
    """``None`` for each effect that a saved design does not show to be a plain condition."""
    return {name: None for name in effects if not _is_condition(name, design["Transformations"], design)}


def _is_condition(name: str, steps: Sequence[Mapping[str, Any]], design: Mapping[str, Any]) -> bool:
    """Follow a variable back through the transformations, to a level of a column or to a logical operation."""
    for number, step in reversed(list(enumerate(steps))):
        kind = step["Name"].lower()
        inputs = step["Input"]
        outputs = step.get("Output") or inputs
        if not any(matches(output, name) for output in outputs):
            continue
        if kind in _MAKE_CONDITIONS or (kind == "threshold" and step["Binarize"]):
            return True
        if kind == "product":
            return all(_is_condition(one, steps[:number], design) for one in inputs)
        if kind in _CHANGE_NUMBERS:
            return False
        if name in outputs and len(inputs) == len(outputs):
            name = inputs[outputs.index(name)]
    return "." in name or "==" in name or (design["short_names"] and name not in design["X"])


def contrast_sd(effects: Iterable[str], sds: ModulatorSds) -> float | None:
    """What a contrast of these effects is multiplied by before it meets the threshold: one, for plain conditions."""
    own = [sds.get(name, 1.0) for name in effects]
    return None if None in own else max(filter(None, own), default=1.0)
