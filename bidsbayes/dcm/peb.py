"""Parametric empirical Bayes: group effects on fitted parameters (Friston et al. 2016, NeuroImage 128:413)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.special import expit

from bidsbayes.compute.threads import serial_blas
from bidsbayes.dcm.families import FAMILIES
from bidsbayes.dcm.fit import DcmFit, check_conventions, parameter_table
from bidsbayes.dcm.network import Parameter
from bidsbayes.dcm.pooling import Group, pool
from bidsbayes.dcm.refit import Session
from bidsbayes.dcm.rounds import pool_with_refits
from bidsbayes.dcm.spm.peb import spm_hierarchy
from bidsbayes.inference import Gaussian
from bidsbayes.inference.covariates import check_covariates, check_within_sites, site_members
from bidsbayes.inference.hierarchy import Hierarchy
from bidsbayes.inference.reduction import Search, greedy_search
from bidsbayes.inputs.choices import MAX_PEB_EFFECTS, Conventions
from bidsbayes.inputs.contrasts import ContrastLike, contrast_weights
from bidsbayes.inputs.errors import InputError, suggest

Array = np.ndarray

_MOST_CURVATURES = 2**26
_RISK = "That can make a group mean of zero look sure, most of all for self-connections and noisy subjects."


@dataclass(frozen=True, eq=False)
class PebFit:
    """Group effects, in each parameter's unit for one unit of a covariate.

    Attributes
    ----------
    posterior : Gaussian
        Over the ``(P, K)`` effects, flattened. The design's columns past the ``covariates`` code the sites.
    centres : ndarray
        What was taken from each covariate, so that the mean is that at their average.
    free_energy : float
        In nats, with the subjects' own.
    notes : tuple of str
        What the result risks, if any fit could not be fitted again, and how to mend that.
    whole : Hierarchy or None
        The model of all the parameters that were pooled, with those of ``model`` first.
    """

    free_parameters: tuple[Parameter, ...]
    covariates: tuple[str, ...]
    sites: tuple[str, ...]
    centres: Array
    model: Hierarchy
    posterior: Gaussian
    free_energy: float
    converged: bool
    notes: tuple[str, ...] = ()
    whole: Hierarchy | None = None

    def __repr__(self) -> str:
        state = "" if self.converged else ", not converged"
        return (
            f"<PebFit | {len(self.model.design)} subjects, {len(self.free_parameters)} parameters, "
            f"{len(self.covariates)} covariates, {len(self.sites)} sites{state}>"
        )

    @property
    def prior(self) -> Gaussian:
        """The prior of the effects in ``posterior``."""
        return Gaussian(self.model.prior_mean.ravel(), np.diag(self.model.prior_variance.ravel()))

    @cached_property
    def search(self) -> Search:
        """The greedy search over the covariates' effects. Sites' offsets stay."""
        optional = np.arange(len(self.posterior.mean)) < len(self.covariates) * len(self.free_parameters)
        with serial_blas():
            return greedy_search(self.posterior, self.prior, optional)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """One row for each covariate or site, and parameter. ``probability`` is that the effect is present.

        ``mean`` and ``sd`` are the full model's, and ``pruned_mean`` is that of the best model that the search found.
        """
        rows = np.eye(len(self.model.prior_mean))
        tables = []
        chances, pruned = (
            values.reshape(len(rows), -1) for values in (self.search.probability, self.search.posterior.mean)
        )
        for index, name in enumerate(self.covariates):
            tables.append(self._table(name, rows[index]).assign(probability=chances[index], pruned_mean=pruned[index]))
        for site, codes in zip(self.sites, helmert(len(self.sites)).T, strict=True) if len(self.sites) > 1 else ():
            row = codes @ rows[len(self.covariates) :]
            tables.append(self._table(f"site {site}", row).assign(pruned_mean=row @ pruned))
        return pd.concat(tables, ignore_index=True)

    def contrast(self, contrast: ContrastLike, name: str = "contrast") -> pd.DataFrame:
        """Rows like those of ``parameters`` for a weighted sum of the design's columns, as they were given."""
        weights = contrast_weights(contrast, self.covariates)
        constant = np.ptp(self.model.design, axis=0) == 0
        weights = np.pad(
            weights - weights[constant[: len(weights)]].sum() * self.centres, (0, len(constant) - len(weights))
        )
        return self._table(name, weights)

    def _table(self, name: str, row: Array) -> pd.DataFrame:
        """Its probability is by the Savage-Dickey ratio in the full model."""
        picks = np.kron(row, np.eye(len(self.free_parameters)))
        after = Gaussian(picks @ self.posterior.mean, picks @ self.posterior.covariance @ picks.T)
        mean = row @ self.model.prior_mean
        variance = row**2 @ self.model.prior_variance
        odds = ((after.mean / after.sd) ** 2 - mean**2 / variance + np.log(after.sd**2 / variance)) / 2
        table = parameter_table(self.free_parameters, after).assign(probability=expit(odds))
        table.insert(0, "covariate", name)
        return table

    @property
    def between_subject_sd(self) -> pd.DataFrame:
        """One row for each subject, which has its site's values, and one column for each parameter."""
        return pd.DataFrame(np.sqrt(self.model.variances), columns=[p.name for p in self.free_parameters])

    @property
    def subjects(self) -> pd.DataFrame:
        """Each subject's parameters under the group's prior. ``subject`` counts the fits from 0."""
        means, variances = (part[:, : len(self.free_parameters)] for part in (self.whole or self.model).subjects())
        table = parameter_table(self.free_parameters, Gaussian(means[0], np.diag(variances[0]))).iloc[:, :-4]
        rows = table.loc[np.tile(table.index, len(means))].assign(mean=means.ravel(), sd=np.sqrt(variances).ravel())
        rows.insert(0, "subject", np.repeat(range(len(means)), len(table)))
        return rows.reset_index(drop=True)

    def predict(self, covariate: str) -> pd.DataFrame:
        """Each subject's ``actual`` value, and that ``predicted`` from its parameters and the others' effects."""
        varying = [name for name, column in zip(self.covariates, self.model.design.T, strict=False) if np.ptp(column)]
        if covariate not in varying:
            raise InputError(f"There is no covariate '{covariate}' to predict. {suggest(covariate, varying)}")
        with serial_blas():
            mean, sd = self.model.left_out(column := self.covariates.index(covariate))
        return pd.DataFrame(
            {
                "actual": self.model.design[:, column] + self.centres[column],
                "predicted": mean + self.centres[column],
                "sd": sd,
            }
        )


def fit_peb(
    fits: Sequence[DcmFit | Sequence[DcmFit]],
    design: pd.DataFrame | None = None,
    fields: Sequence[str] = ("B",),
    *,
    sites: Sequence[object] | None = None,
    conventions: Conventions = "default",
    variances: Literal["each", "one"] = "each",
    seed: int = 0,
    n_threads: int | None = None,
) -> PebFit:
    """Fit a linear model to subjects' parameters, with all of their uncertainty.

    Under the default conventions, fMRI fits are fitted again under the group's prior until the two levels agree.

    Parameters
    ----------
    fits : sequence of DcmFit
        One for each person, of one model; or for each a list of its sessions, which share their parameters.
    design : DataFrame, optional
        One row for each person. A constant is added if there is none, and the other columns are centred.
    fields : sequence of str
        Such as ``"A"`` and ``"B"``, or parameters' full names.
    sites : sequence, optional
        Each person's site. Sites get their own means, and their own factor on the between-subject variances.
    conventions : {"default", "spm"}
        ``"spm"`` takes the first column as the mean, centres nothing, and has SPM's priors and search.
    variances : {"each", "one"}
        Under SPM's conventions, whether each parameter has its own between-subject variance.
    seed : int
        Seeds the refits' probes for skew.
    n_threads : int, optional
        The refits' threads. The default is one for each core.

    Returns
    -------
    PebFit
        The group's effects.

    Examples
    --------
    >>> peb = fit_peb(fits, participants[["age"]], fields=["B"], sites=participants["site"])
    >>> peb.parameters.query("probability > 0.95")
    """
    check_conventions(conventions)
    people = [[own] if isinstance(own, DcmFit) else list(own) for own in fits]
    parameters = _chosen(people, [fields] if isinstance(fields, str) else fields)
    design = pd.DataFrame({"mean": np.ones(len(people))}) if design is None else design
    if len(design) != len(people):
        raise InputError(f"The design has {len(design)} rows, but there are fits of {len(people)} subjects.")
    if conventions == "default" and np.ptp(check_covariates(design), axis=0).all():
        design = pd.concat([pd.Series(1.0, design.index, name="mean"), design], axis=1)
    matrix = check_covariates(design)
    labels, members = site_members(sites, len(people))
    check_within_sites(design, members)
    size = matrix.shape[1] + len(labels) - 1
    if len(people) < size + 2 or size * len(parameters) > MAX_PEB_EFFECTS:
        raise InputError(
            f"There are {len(people)} subjects for {size} covariates and sites, of {len(parameters)} parameters. The "
            f"model needs two more subjects than covariates and sites, and is limited to {MAX_PEB_EFFECTS} effects."
        )
    names = tuple(map(str, design.columns))
    with serial_blas():
        if conventions == "spm":
            if len(labels) > 1 or any(len(own) > 1 for own in people):
                raise InputError("SPM's conventions have no sites and no sessions. Use the default ones.")
            return _spm_peb([own[0] for own in people], parameters, names, labels, matrix, variances == "one")
        centres = matrix.mean(axis=0) * (np.ptp(matrix, axis=0) > 0)
        every = [fit for own in people for fit in own]
        can_refit = any(fit.recording for fit in every)
        pooled = _with_the_others(parameters, every, size) if can_refit else parameters
        sessions = [[Session(fit, pooled, seed) for fit in own] for own in people]
        confined = np.array([parameter.field in FAMILIES[every[0].kind].confined_fields for parameter in pooled])
        group = Group(sessions, every[0].beliefs(pooled)[0], confined, matrix - centres, members, can_refit)
        found = pool_with_refits(group, len(parameters), n_threads) if can_refit else pool(group)
        places = np.arange(size * len(pooled)).reshape(size, -1)[:, : len(parameters)]
        return PebFit(
            parameters,
            names,
            labels,
            centres,
            found.model.of_first(len(parameters)),
            found.model.posterior.marginal(places.ravel()),
            found.free_energy,
            found.converged,
            _risks(every),
            found.model,
        )


def _spm_peb(
    fits: Sequence[DcmFit],
    parameters: tuple[Parameter, ...],
    names: tuple[str, ...],
    labels: tuple[str, ...],
    matrix: Array,
    one_variance: bool,
) -> PebFit:
    priors, posteriors = zip(*(fit.beliefs(parameters) for fit in fits), strict=True)
    model, posterior, gain, converged = spm_hierarchy(list(posteriors), priors[0], matrix, one_variance=one_variance)
    energy = gain + sum(fit.free_energy for fit in fits)
    note = f"SPM's conventions pool each fit as it stands. {_RISK} Use the default conventions at both levels."
    return PebFit(parameters, names, labels, np.zeros(len(names)), model, posterior, energy, converged, (note,))


def _chosen(people: Sequence[Sequence[DcmFit]], fields: Sequence[str]) -> tuple[Parameter, ...]:
    """The parameters of interest, once the fits are known to be of one model."""
    if not people or not all(people):
        raise InputError("Give at least one fit for each subject.")
    first = people[0][0]
    for field in fields:
        if not any(field in (p.field, p.name) for p in first.free_parameters):
            known = dict.fromkeys(p.field for p in first.free_parameters)
            raise InputError(f"The model '{first.model}' has no parameters '{field}'. {suggest(field, known)}")
    parameters = tuple(p for p in first.free_parameters if p.field in fields or p.name in fields)
    for number, own in enumerate(people, start=1):
        for fit in own:
            if (set(fit.free_parameters), fit.kind, fit.conventions) != (
                set(first.free_parameters),
                first.kind,
                first.conventions,
            ):
                raise InputError(
                    f"Subject {number} has other parameters or conventions than the first. Fit one model to all."
                )
    return parameters


def _with_the_others(parameters: tuple[Parameter, ...], fits: Sequence[DcmFit], size: int) -> tuple[Parameter, ...]:
    """Where they fit in memory, all parameters are pooled: a wide prior on one would bias those that it trades with."""
    others = [parameter for parameter in fits[0].free_parameters if parameter not in parameters]
    count = len(parameters) + len(others)
    fit_in = size * count <= MAX_PEB_EFFECTS and len(fits) * count**2 <= _MOST_CURVATURES
    return (*parameters, *others) if fit_in else parameters


def _risks(fits: Sequence[DcmFit]) -> tuple[str, ...]:
    """What follows from fits that could not be fitted again."""
    if not (count := sum(fit.recording is None for fit in fits)):
        return ()
    advice = FAMILIES[fits[0].kind].pooling_advice
    return (f"{count} of the {len(fits)} fits cannot be refitted, so they are pooled as they stand. {_RISK} {advice}",)
