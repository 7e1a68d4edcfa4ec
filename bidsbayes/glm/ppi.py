"""Psychophysiological interactions, in the generalised form: one for each condition (McLaren et al. 2012)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsbayes.glm.basis import derivative_columns
from bidsbayes.glm.design import Design
from bidsbayes.inputs.errors import InputError


def interaction_name(condition: str, seed: str) -> str:
    """The effect that is the change in a seed's slope during a condition."""
    return f"{condition}_x_{seed}"


def seed_columns(
    design: pd.DataFrame, effects: Sequence[str], conditions: Sequence[str], series: np.ndarray, name: str
) -> dict[str, np.ndarray]:
    """A seed's ``(T,)`` series without its nuisance, and its product with each condition's regressor."""
    whole = design.drop(columns=derivative_columns(effects, design.columns))
    is_nuisance = ~whole.columns.isin(effects)
    matrix = whole.to_numpy(float)
    seed = series - matrix[:, is_nuisance] @ np.linalg.lstsq(matrix, series)[0][is_nuisance]
    seed -= seed.mean()
    return {name: seed} | {interaction_name(one, name): design[one].to_numpy() * seed for one in conditions}


def with_ppi(design: Design, series: np.ndarray, name: str = "seed", conditions: Sequence[str] = ()) -> Design:
    """Add a seed's series, and its interaction with each condition, as effects.

    Parameters
    ----------
    design : Design
        From ``make_design``.
    series : ndarray
        ``(T,)`` the seed's mean signal, in the units of the data to be fitted.
    name : str
        The seed's effect, which is a slope at rest. ``<condition>_x_<name>`` is what a condition adds to that slope.
    conditions : sequence of str
        By default, all effects.

    Returns
    -------
    Design

    Examples
    --------
    >>> design = with_ppi(make_design(events, 110, 2.0), amygdala, "amygdala")
    >>> fit_glm(bold, design.matrix, effects=design.effects).contrast("face_x_amygdala - house_x_amygdala")
    """
    series = np.asarray(series, float)
    if series.shape != (len(design.matrix),) or not np.isfinite(series).all():
        raise InputError(f"The seed's series needs one number for each of the {len(design.matrix)} scans.")
    added = seed_columns(design.matrix, design.effects, conditions or design.effects, series, name)
    if taken := [column for column in added if column in design.matrix]:
        raise InputError(f"The design already has a column '{taken[0]}'. Give the seed another name.")
    effects = (*design.effects, *added)
    order = list(dict.fromkeys([*effects, *design.matrix.columns]))
    return Design(design.matrix.assign(**added)[order], effects, design.notes)
