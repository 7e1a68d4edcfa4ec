"""Regional fMRI series from a model with known parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bidsbayes.dcm.families import family_of
from bidsbayes.dcm.families.spectral.family import SpectralFamily
from bidsbayes.dcm.family import FmriFamily
from bidsbayes.dcm.network import Network, as_network
from bidsbayes.dcm.runs import make_runs
from bidsbayes.inputs.errors import InputError


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated series, each with a column for each region and a row for each scan.

    Attributes
    ----------
    neural : DataFrame
        Neural activity.
    bold : DataFrame
        The signal, in percent.
    timeseries : DataFrame
        The signal with noise, in percent.
    """

    neural: pd.DataFrame
    bold: pd.DataFrame
    timeseries: pd.DataFrame

    def __repr__(self) -> str:
        return f"<Simulation | {self.bold.shape[1]} regions, {len(self.bold)} scans>"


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
    model : Network or networkx.Graph
        The regions and their couplings.
    parameters : dict or DataFrame
        Values by name, or a fit's table. The others are zero.
    events : DataFrame
        As for ``fit_dcm``.
    tr : float
        The repetition time in seconds.
    n_scans : int
        The length of the run.
    noise_sd : float or ndarray
        In percent, for all regions or for each.
    autocorrelation : float
        The noise's correlation from one scan to the next.
    seed : int
        Seeds the noise.
    **acquisition : Any
        ``delays``, ``echo_time`` and ``field_strength``, as for ``fit_dcm``.

    Returns
    -------
    Simulation
        The activity, and the signal without and with noise.

    Examples
    --------
    >>> series = simulate(model, {"C[V1<-Photic]": 1.0}, events, tr=2, n_scans=200, noise_sd=0.5).timeseries
    """
    model = as_network(model)
    family = family_of(model)
    if not isinstance(family, FmriFamily):
        raise InputError(f"'{model.name}' is a model of {family.title}, so it makes no fMRI series.")
    if isinstance(parameters, pd.DataFrame):
        parameters = dict(zip(parameters["parameter"], parameters["mean"], strict=True))
    runs = make_runs(model, np.zeros((n_scans, len(model.regions))), events, tr=tr, **acquisition)
    simulated = family.simulate(model, parameters, runs, noise_sd, autocorrelation, seed)
    return Simulation(*(pd.DataFrame(values, columns=list(model.regions)) for values in simulated))


def simulate_rest(
    model: Network | nx.Graph,
    parameters: Mapping[str, float],
    *,
    tr: float,
    n_scans: int,
    noise_sd: float | np.ndarray = 0.2,
    seed: int = 0,
) -> pd.DataFrame:
    """Resting series, from the full equations with an AR(1) drive of each region.

    Parameters
    ----------
    model : Network or networkx.Graph
        The regions and their connections.
    parameters : dict
        Values by name. The others are zero.
    tr : float
        The repetition time in seconds.
    n_scans : int
        The length of the run.
    noise_sd : float or ndarray
        The size of the white noise in percent, for all regions or for each.
    seed : int
        Seeds the drives and the noise.

    Returns
    -------
    DataFrame
        Percent signal change, with a column for each region and a row for each scan.

    Examples
    --------
    >>> series = simulate_rest(model, {"A[mPFC<-PCC]": 0.3}, tr=2, n_scans=300)
    """
    model = as_network(model)
    undriven = Network(model.name, model.regions, delays=model.delays)
    runs = make_runs(undriven, np.zeros((n_scans, len(model.regions))), None, tr=tr)
    simulated = SpectralFamily().simulate(model, parameters, runs, noise_sd, 0.0, seed)
    return pd.DataFrame(simulated.observed, columns=list(model.regions))
