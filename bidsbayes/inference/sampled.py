"""The exact posterior of a model that variational Laplace has fitted."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from scipy.linalg import block_diag

from bidsbayes.inference.chains import Sampler, some_draws
from bidsbayes.inference.gaussian import Gaussian
from bidsbayes.inference.hamiltonian import annealed_evidence, sample_chains
from bidsbayes.inference.laplace import LaplaceFit, Linearise, Sampling

_DRAWS_FOR_ACCURACY = 200


class SampledNoise(Protocol):
    """A ``Noise`` whose own parameters, as a vector of M unbounded values, can be sampled."""

    def beliefs(self, noise: Any) -> tuple[Gaussian, Gaussian]:
        """That vector's prior, and a rough posterior about the learnt ``noise``."""

    def slopes(self, prediction: np.ndarray, jacobian: np.ndarray, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The log likelihood, and its gradient ``(K + M,)`` in the model's parameters and then the noise's."""


def sample_posterior(linearise: Linearise, noise: SampledNoise, found: LaplaceFit, sampler: Sampler) -> LaplaceFit:
    """The fit again, with the draws' moments as its posterior and the sampled log evidence as its free energy.

    The free energy of an exact posterior is the log evidence, so accuracy and complexity keep their meanings.
    """
    size = len(found.prior.mean)
    prior, guess = (
        Gaussian(np.append(model.mean, own.mean), block_diag(model.covariance, own.covariance))
        for model, own in zip((found.prior, found.posterior), noise.beliefs(found.noise), strict=True)
    )
    precision = prior.precision
    constant = np.linalg.slogdet(precision / (2 * np.pi))[1] / 2

    def likelihood(values: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            try:
                value, gradient = noise.slopes(*linearise(values[:size]), values[size:])
            except np.linalg.LinAlgError:
                value = np.nan
        return (value, gradient) if np.isfinite(value) and np.isfinite(gradient).all() else (-np.inf, 0 * values)

    def density(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = likelihood(values)
        pull = precision @ (prior.mean - values)
        return value + constant - pull @ (prior.mean - values) / 2, gradient + pull

    chains = sample_chains(density, guess, sampler)
    mixing = chains.mixing
    evidence, error = annealed_evidence(density, chains, sampler) if mixing.mixed else (np.nan, np.nan)
    accuracy = float(np.mean([likelihood(values)[0] for values in some_draws(chains.draws, _DRAWS_FOR_ACCURACY)]))
    return replace(
        found,
        posterior=chains.moments.marginal(np.arange(size)),
        accuracy=accuracy,
        complexity=accuracy - evidence,
        converged=mixing.mixed,
        sampling=Sampling(
            chains.draws[..., :size], mixing, chains.divergences, error, found.posterior, found.free_energy
        ),
    )
