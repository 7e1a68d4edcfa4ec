"""Fitting a model to regional fMRI series."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import pandas as pd

from bidsbayes.compute.threads import serial_blas
from bidsbayes.dcm.families import family_of
from bidsbayes.dcm.family import FmriFamily
from bidsbayes.dcm.fit import DcmFit, check_conventions
from bidsbayes.dcm.network import Network, as_network
from bidsbayes.dcm.runs import make_runs, require_signal
from bidsbayes.dcm.spm import SPM_FITS
from bidsbayes.dcm.spm.search import SpmOptions
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.choices import DEFAULT_DRAWS, Conventions, Inference
from bidsbayes.inputs.errors import InputError, UsageError


def fit_dcm(
    model: Network | nx.Graph,
    timeseries: pd.DataFrame | Sequence[pd.DataFrame],
    events: pd.DataFrame | Sequence[pd.DataFrame] | None = None,
    *,
    tr: float | Sequence[float],
    confounds: pd.DataFrame | Sequence[pd.DataFrame] | None = None,
    delays: Any = None,
    echo_time: float | Sequence[float | None] | None = None,
    field_strength: float | Sequence[float | None] | None = None,
    conventions: Conventions = "default",
    spm_options: SpmOptions | None = None,
    inference: Inference = "vb",
    n_draws: int = DEFAULT_DRAWS,
    seed: int = 0,
    n_threads: int | None = None,
) -> DcmFit:
    """Fit a model by variational Laplace. One with no inputs is a spectral model of resting state.

    Parameters
    ----------
    model : Network or networkx.Graph
        The regions and their couplings.
    timeseries : DataFrame or list of DataFrame
        Percent signal change, with one named column for each region. With a list of runs, which share their
        parameters, the other arguments may be lists too.
    events : DataFrame, optional
        The columns ``onset``, ``duration`` and ``trial_type``; or sampled inputs, as named columns with the same
        number of rows for each scan.
    tr : float
        The repetition time in seconds.
    confounds : DataFrame, optional
        One row for each scan. Each series' mean is always removed.
    delays : float or sequence of float or dict, optional
        When in a scan the regions are acquired, in seconds. The default is half of ``tr``.
    echo_time : float, optional
        In seconds. The default is 0.04, with a note.
    field_strength : float, optional
        In tesla. The default is 1.5, with a note.
    conventions : {"default", "spm"}
        ``"spm"`` reproduces SPM's approximations, priors and scaling.
    spm_options : SpmOptions, optional
        Under SPM's conventions, what a file of SPM's sets.
    inference : {"vb", "mcmc"}
        ``"mcmc"`` goes on from the Laplace fit to draws of the exact posterior, and its evidence.
    n_draws : int
        How many draws the sampler keeps.
    seed : int
        Seeds the sampler, the further starts of a fit in doubt, and the draws that set a resting fit's width.
    n_threads : int, optional
        The sampler's threads. The default is one for each core.

    Returns
    -------
    DcmFit
        The posterior, the free energy and the prediction.

    Examples
    --------
    >>> model = load_models("models.toml")["forward"]
    >>> fit = fit_dcm(model, series, events, tr=3.22)
    >>> fit.parameters[["parameter", "mean", "lower", "upper"]]
    """
    check_conventions(conventions)
    model = as_network(model)
    sampler = Sampler.from_options(inference, n_draws, seed, n_threads)
    if sampler and conventions == "spm":
        raise UsageError(
            "SPM's conventions reproduce its approximations, so they cannot be sampled. Use the default ones."
        )
    if spm_options and conventions != "spm":
        raise UsageError("'spm_options' apply only under SPM's conventions. Leave them out, or choose those.")
    family = family_of(model)
    if not isinstance(family, FmriFamily):
        raise InputError(
            f"The model '{model.name}' has the connections of a model of {family.title}, so it needs those."
        )
    settings = {"confounds": confounds, "delays": delays, "echo_time": echo_time, "field_strength": field_strength}
    runs = make_runs(model, timeseries, events, tr=tr, **settings)
    require_signal(model, runs)
    with serial_blas():
        if conventions == "spm":
            return SPM_FITS[family.kind](model, runs, spm_options or SpmOptions())
        return family.fit(model, runs, sampler, seed)
