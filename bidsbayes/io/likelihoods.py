"""Saved likelihoods. docs/outputs.md describes the format."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bidsbayes.glm.likelihood import Likelihood
from bidsbayes.io.arrays import open_arrays, save_arrays
from bidsbayes.io.geometry import domain_arrays, stored_domain

_MAPS = ("estimate", "covariance", "null_maps", "noise_sd", "autocorrelation")


def save_likelihood(path: Path, likelihood: Likelihood) -> None:
    """Write a likelihood. Null maps have unit variance, so half precision is ample for them."""
    arrays = {name: getattr(likelihood, name) for name in (*_MAPS, "effects", "degrees_of_freedom")}
    if likelihood.basis:
        arrays |= {f"basis_{name}": getattr(likelihood.basis, name) for name in ("effects", "estimate", "covariance")}
    arrays["null_maps"] = likelihood.null_maps.astype(np.float16)
    save_arrays(path, arrays | domain_arrays(likelihood.grid))


def load_likelihood(path: Path | str) -> Likelihood:
    """Read a likelihood. ``GlmFit(load_likelihood(path))`` gives new contrasts in Python."""
    with open_arrays(path, "a saved likelihood") as stored:
        likelihood = Likelihood(
            grid=stored_domain(stored),
            effects=tuple(stored["effects"].tolist()),
            degrees_of_freedom=int(stored["degrees_of_freedom"]),
            basis=None,
            **{name: stored[name].astype(np.float32, copy=False) for name in _MAPS},
        )
        if "basis_effects" not in stored:
            return likelihood
        basis = replace(
            likelihood,
            effects=tuple(stored["basis_effects"].tolist()),
            estimate=stored["basis_estimate"],
            covariance=stored["basis_covariance"],
        )
        return basis.with_derivatives_aside(likelihood.effects)
