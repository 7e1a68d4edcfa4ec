"""Dynamic causal models: networks, their forward models, and their inversion."""

from bidsbayes.dcm.families.evoked.data import EvokedData
from bidsbayes.dcm.families.evoked.fitting import fit_evoked, simulate_evoked
from bidsbayes.dcm.fit import DcmFit, bayes_factors, compare_fits
from bidsbayes.dcm.fitting import fit_dcm
from bidsbayes.dcm.model_space import load_models
from bidsbayes.dcm.nested import average_fits, prune_fit, reduce_fit
from bidsbayes.dcm.network import Network
from bidsbayes.dcm.peb import PebFit, fit_peb
from bidsbayes.dcm.simulation import Simulation, simulate, simulate_rest

__all__ = [
    "DcmFit",
    "EvokedData",
    "Network",
    "PebFit",
    "Simulation",
    "average_fits",
    "bayes_factors",
    "compare_fits",
    "fit_dcm",
    "fit_evoked",
    "fit_peb",
    "load_models",
    "prune_fit",
    "reduce_fit",
    "simulate",
    "simulate_evoked",
    "simulate_rest",
]
