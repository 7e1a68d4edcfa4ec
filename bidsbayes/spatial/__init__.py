"""Gaussian Markov random field priors, and the solver that joins them with a likelihood."""

from bidsbayes.spatial.likelihood import MapLikelihood
from bidsbayes.spatial.posterior import MapPosterior, fit_map

__all__ = ["MapLikelihood", "MapPosterior", "fit_map"]
