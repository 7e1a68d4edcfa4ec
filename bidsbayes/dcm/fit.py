"""A fitted model of any kind, and comparisons between fits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri

from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.runs import Recording
from bidsbayes.inference import Gaussian, bayes_factor, model_probabilities, probability_above
from bidsbayes.inference.chains import some_draws
from bidsbayes.inference.laplace import LaplaceFit, Sampling
from bidsbayes.inference.mixtures import Mixture
from bidsbayes.inputs.choices import Conventions
from bidsbayes.inputs.errors import InputError, UsageError, suggest

INTERVAL = 0.9
_NEGLIGIBLE_PERCENT = 2.0
_FLAT_PERCENT = 10.0
_FLAT_CHANCE = 0.001
_OF_INVERSION = ("prior", "posterior", "accuracy", "complexity", "iterations", "converged", "sampling")
CRITERIA = ("free_energy", "aic", "bic")


@dataclass(frozen=True, eq=False)
class DcmFit:
    """A posterior over named parameters, with the evidence for its model. Higher criteria are better.

    Attributes
    ----------
    model : str
        The model's name.
    kind : {"fmri", "spectral", "evoked"}
        Its family.
    conventions : {"default", "spm"}
        Those under which it was fitted.
    free_parameters : tuple of Parameter
        What each entry of ``prior`` and ``posterior`` is.
    accuracy, complexity, aic, bic : float
        In nats.
    axis : ndarray
        ``(T,)`` times in seconds, or frequencies in Hz.
    observed, predicted : ndarray
        ``(T, channels)``, without the confounds. Under SPM's conventions both keep the prediction's offset and drift.
    explained_variance : float
        The percentage of the data's variance, without the confounds, that the prediction removes.
    data_scale : float
        What the data were multiplied by.
    data_digest : str
        Equal for fits to the same data.
    conditions : tuple of str
        Those of an evoked fit, whose T rows hold them in turn.
    sources : ndarray
        An evoked fit's ``(T, regions)`` activity in mV.
    peaks : Mixture or None
        The Gaussians that an evoked fit's posterior mixes, best first. ``posterior`` has their moments.
    sampling : Sampling or None
        With ``inference="mcmc"``, the chains. ``posterior`` then has their moments.
    recording : Recording or None
        What PEB needs to fit an fMRI model again.
    """

    model: str
    kind: str
    conventions: str
    regions: tuple[str, ...]
    free_parameters: tuple[Parameter, ...]
    prior: Gaussian
    posterior: Gaussian
    accuracy: float
    complexity: float
    aic: float
    bic: float
    axis: np.ndarray
    observed: np.ndarray
    predicted: np.ndarray
    explained_variance: float
    iterations: int
    converged: bool
    data_digest: str
    data_scale: float = 1.0
    notes: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    sources: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    sampling: Sampling | None = None
    peaks: Mixture | None = None
    recording: Recording | None = None

    def __repr__(self) -> str:
        state = "" if self.converged else ", not converged"
        return (
            f"<DcmFit | {self.model!r}, {self.kind}, {len(self.regions)} regions, free energy {self.free_energy:.1f}, "
            f"{self.explained_variance:.0f}% explained{state}>"
        )

    @classmethod
    def from_inversion(
        cls, model: Network, parameters: Sequence[Parameter], found: LaplaceFit, n_observations: int, **rest: Any
    ) -> DcmFit:
        """AIC and BIC are log evidences (Penny et al. 2004, NeuroImage 22:1157)."""
        observed = rest["observed"]
        derived: dict[str, Any] = {
            "conventions": "default",
            "explained_variance": explained_percent(observed, observed - rest["predicted"]),
            "notes": model.notes,
        }
        return cls(
            model=model.name,
            regions=model.regions,
            free_parameters=tuple(parameters),
            aic=found.log_likelihood - len(parameters),
            bic=found.log_likelihood - len(parameters) * float(np.log(n_observations)) / 2,
            **{name: getattr(found, name) for name in _OF_INVERSION},
            **derived | rest,
        )

    @property
    def free_energy(self) -> float:
        """The log evidence, variational or sampled: accuracy less complexity."""
        return self.accuracy - self.complexity

    @property
    def flatlined(self) -> bool:
        """Whether the fit explains next to nothing; or under 10%, with no more than noise could do to its prior."""
        share = self.explained_variance
        shift = self.posterior.mean - self.prior.mean
        determined = max(len(shift) - np.sum(self.prior.precision * self.posterior.covariance), 1)
        moved = shift @ self.posterior.precision @ shift > chdtri(determined, _FLAT_CHANCE)
        return bool(share < _NEGLIGIBLE_PERCENT or (share < _FLAT_PERCENT and not moved))

    @property
    def parameters(self) -> pd.DataFrame:
        """One row for each parameter, with its 90% interval, and the probability that it has its mean's sign."""
        table = parameter_table(self.free_parameters, self.posterior)
        if self.peaks:
            lower, upper = (self.peaks.quantile((1 + side * INTERVAL) / 2) for side in (-1, 1))
            negative = self.peaks.below(0.0)
            signed = np.where(self.posterior.mean < 0, negative, 1 - negative)
            return table.assign(lower=lower, upper=upper, probability=signed)
        if (sampling := self.sampling) is None:
            return table.assign(probability=probability_above(np.abs(self.posterior.mean), self.posterior.sd))
        draws = some_draws(sampling.draws, None)
        lower, upper = np.quantile(draws, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], axis=0)
        return table.assign(
            lower=lower,
            upper=upper,
            probability=np.mean(draws * self.posterior.mean > 0, axis=0),
            r_hat=sampling.mixing.r_hat[: len(table)],
            effective_draws=sampling.mixing.effective_draws[: len(table)],
            laplace_mean=sampling.laplace.mean,
            laplace_sd=sampling.laplace.sd,
        )

    def beliefs(self, parameters: Sequence[Parameter]) -> tuple[Gaussian, Gaussian]:
        """The prior and the posterior of some of the parameters, in the order given."""
        places = np.array([self.free_parameters.index(parameter) for parameter in parameters])
        return self.prior.marginal(places), self.posterior.marginal(places)

    def draws(self, count: int = 1000, seed: int = 0) -> pd.DataFrame:
        """Draws from the chains, the peaks or the Gaussian posterior, with a column for each parameter."""
        if self.sampling:
            values = some_draws(self.sampling.draws, count)
        elif self.peaks:
            values = self.peaks.draws(count, np.random.default_rng(seed))
        else:
            values = np.random.default_rng(seed).multivariate_normal(
                self.posterior.mean, self.posterior.covariance, count
            )
        return pd.DataFrame(values, columns=[parameter.name for parameter in self.free_parameters])


def check_conventions(conventions: str) -> None:
    """Refuse conventions that do not exist."""
    if conventions not in get_args(Conventions):
        raise UsageError(
            f"There are no conventions '{conventions}'. {suggest(str(conventions), get_args(Conventions))}"
        )


def parameter_table(parameters: Iterable[Parameter], belief: Gaussian) -> pd.DataFrame:
    """Names, units, means, standard deviations and 90% intervals."""
    rows = [{"parameter": p.name, **{key: value or None for key, value in p._asdict().items()}} for p in parameters]
    reach = ndtri((1 + INTERVAL) / 2) * belief.sd
    return pd.DataFrame(rows).assign(
        mean=belief.mean, sd=belief.sd, lower=belief.mean - reach, upper=belief.mean + reach
    )


def explained_percent(observed: np.ndarray, residual: np.ndarray) -> float:
    """The percentage of the data's sum of squares that a prediction removes, or zero if it adds to it.

    Both arrays must be without their confounds, so that no offset or drift counts as explained.
    """
    return max(0.0, float(100 * (1 - np.sum(np.abs(residual) ** 2) / np.sum(np.abs(observed) ** 2))))


def comparable(fits: Iterable[DcmFit] | Mapping[str, DcmFit]) -> list[DcmFit]:
    """The fits as a list. Refuses those whose evidences are not of the same thing."""
    listed = list(fits.values() if isinstance(fits, Mapping) else fits)
    for fit in listed[1:]:
        for attribute, cause in (("conventions", "under different conventions"), ("data_digest", "to different data")):
            if (getattr(fit, attribute), fit.kind) != (getattr(listed[0], attribute), listed[0].kind):
                raise InputError(
                    f"The models '{listed[0].model}' and '{fit.model}' were fitted {cause}, so their evidences cannot "
                    "be compared. Fit both to the same series and confounds, in the same way."
                )
    return listed


def compare_fits(fits: Iterable[DcmFit] | Mapping[str, DcmFit]) -> pd.DataFrame:
    """Compare models of one data set by their free energies.

    Parameters
    ----------
    fits : iterable or dict of DcmFit
        Fits to the same data, under the same conventions.

    Returns
    -------
    DataFrame
        One row for each model, with its posterior probability when all are equally likely beforehand.

    Examples
    --------
    >>> compare_fits([forward, backward])[["model", "free_energy", "probability"]]
    """
    listed = comparable(fits)
    columns = (
        "model",
        *CRITERIA,
        "explained_variance",
        "converged",
        "flatlined",
        "accuracy",
        "complexity",
        "iterations",
    )
    table = pd.DataFrame({column: [getattr(fit, column) for fit in listed] for column in columns})
    table.insert(2, "probability", model_probabilities(table["free_energy"]))
    if any(fit.sampling for fit in listed):
        for column in ("evidence_error", "laplace_free_energy", "divergences"):
            table[column] = [getattr(fit.sampling, column, np.nan) for fit in listed]
    return table


def bayes_factors(fits: Iterable[DcmFit] | Mapping[str, DcmFit]) -> pd.DataFrame:
    """The Bayes factor of each model against each later one, by free energy, AIC and BIC."""
    listed = comparable(fits)
    rows = [
        (fit.model, other.model, *(float(bayes_factor(getattr(fit, name), getattr(other, name))) for name in CRITERIA))
        for index, fit in enumerate(listed)
        for other in listed[index + 1 :]
    ]
    return pd.DataFrame(rows, columns=["model", "against", *CRITERIA])
