"""Data from a model with known parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from bidsbayes.dcm.families.bold.family import ForwardModel, as_network
from bidsbayes.dcm.families.bold.parameters import Layout
from bidsbayes.dcm.network import Network
from bidsbayes.dcm.runs import make_runs
from bidsbayes.inputs.errors import InputError, suggest

# The volume at a flow of 6% of rest. As the flow nears zero, the balloon model ceases to have a solution.
_COLLAPSED_VOLUME = 0.4


@dataclass(frozen=True, eq=False)
class Simulation:
    """One column for each region and one row for each scan. ``timeseries`` is ``bold`` with noise, in percent."""

    neural: pd.DataFrame
    bold: pd.DataFrame
    timeseries: pd.DataFrame


def simulate(
    model: Network | nx.Graph,
    parameters: Mapping[str, float] | pd.DataFrame,
    events: pd.DataFrame,
    *,
    tr: float,
    n_scans: int,
    noise_sd: float | np.ndarray = 0.0,
    autocorrelation: float = 0.3,
    seed: int = 0,
    **acquisition: Any,
) -> Simulation:
    """Solve a model's equations, and add AR(1) noise.

    Parameters
    ----------
    parameters : values by name, such as ``{"C[V1<-Photic]": 1.0}``, or a fit's table. The others are zero.
    noise_sd : in percent, for all regions or for each
    acquisition : ``delays``, ``echo_time`` and ``field_strength``, as for ``fit_dcm``
    """
    model = as_network(model)
    forward = ForwardModel(
        model, make_runs(model, np.zeros((n_scans, len(model.regions))), events, tr=tr, **acquisition)
    )
    with np.errstate(all="ignore"):
        (neural,), (volume,), (bold,) = forward.states(_values(model, parameters))
    if not np.isfinite(bold).all():
        raise InputError("With these parameters the network is unstable. Weaken its connections or its inputs.")
    if volume.min() < _COLLAPSED_VOLUME:
        region = model.regions[int(volume.min(axis=0).argmin())]
        raise InputError(f"With these parameters inhibition stops the blood flow in '{region}'. Weaken it.")
    innovations = np.random.default_rng(seed).standard_normal(bold.shape)
    innovations[1:] *= np.sqrt(1 - autocorrelation**2)
    noise = noise_sd * lfilter([1], [1, -autocorrelation], innovations, axis=0)
    return Simulation(*(pd.DataFrame(values, columns=list(model.regions)) for values in (neural, bold, bold + noise)))


def _values(model: Network, parameters: Mapping[str, float] | pd.DataFrame) -> np.ndarray:
    if isinstance(parameters, pd.DataFrame):
        parameters = dict(zip(parameters["parameter"], parameters["mean"], strict=True))
    names = [parameter.name for parameter in Layout(model).parameters]
    for name in parameters:
        if name not in names:
            raise InputError(f"The model '{model.name}' has no parameter '{name}'. {suggest(name, names)}")
    return np.array([[parameters.get(name, 0.0) for name in names]], float)


def simulate_rest(
    model: Network | nx.Graph,
    parameters: Mapping[str, float],
    *,
    tr: float,
    n_scans: int,
    noise_sd: float = 0.2,
    seed: int = 0,
) -> pd.DataFrame:
    """Resting series, from the full equations with an AR(1) drive of each region, and with white noise in percent."""
    model, rng = as_network(model), np.random.default_rng(seed)
    drives = tuple((f"fluctuation of {name}", name) for name in model.regions)
    inputs = pd.DataFrame(
        lfilter([0.25], [1, -0.5], rng.normal(size=(n_scans, len(drives))), axis=0),
        columns=[cause for cause, _ in drives],
    )
    weights = {f"C[{name}<-{cause}]": 1.0 for cause, name in drives}
    options: dict[str, Any] = {
        "tr": tr,
        "n_scans": n_scans,
        "noise_sd": noise_sd,
        "autocorrelation": 0,
        "seed": seed + 1,
    }
    return simulate(replace(model, drives=drives), {**parameters, **weights}, inputs, **options).timeseries
