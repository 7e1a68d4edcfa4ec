"""The default group model: its design and priors, and its fit to subjects' likelihoods as they stand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import helmert

from bidsbayes.dcm.refit import Session
from bidsbayes.inference import Gaussian
from bidsbayes.inference.hierarchy import Hierarchy, Likelihoods, VariancePrior, learn_variances

Array = np.ndarray

# Subjects are expected to vary by about this share of a parameter's prior variance.
_USUAL_SHARE = 1 / 16
# The data say little of a confined parameter's spread unless it is large, and a spread that is not there biases others.
_CONFINED_SHARE = 1 / 128
# With refits, the greatest shares. Past them Laplace's method fails a subject, and the spread then feeds on its errors.
_LARGEST_SHARE = 4.0
_LARGEST_CONFINED_SHARE = 1 / 4
# The prior sd of the effect of one sd of a covariate, as a share of the sd of subjects' estimates within sites.
_EFFECT_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Pooled:
    """A group model, its free energy in nats with the subjects' own, and whether its search converged."""

    model: Hierarchy
    free_energy: float
    converged: bool


@dataclass(frozen=True, eq=False)
class Group:
    """The data and the design of a model of K parameters in n people.

    Attributes
    ----------
    people : sequence of sequence of Session
        Each person's sessions.
    prior : Gaussian
        The first level's.
    confined : ndarray
        ``(K,)`` as in ``VariancePrior``.
    centred : ndarray
        ``(n, P)`` covariates, among them a constant.
    members : ndarray
        ``(S, n)``, one where a person is at a site.
    can_refit : bool
        Whether any session can be fitted again.
    """

    people: Sequence[Sequence[Session]]
    prior: Gaussian
    confined: Array
    centred: Array
    members: Array
    can_refit: bool

    @cached_property
    def design(self) -> Array:
        """The covariates, and then contrasts of the sites."""
        return np.hstack([self.centred, self.members.T @ helmert(len(self.members)).T])

    @cached_property
    def variance_prior(self) -> VariancePrior:
        """Of the variances between subjects."""
        shares = np.where(self.confined, _CONFINED_SHARE, _USUAL_SHARE)
        largest = np.where(self.confined, _LARGEST_CONFINED_SHARE, _LARGEST_SHARE if self.can_refit else np.inf)
        return VariancePrior(shares * self.prior.sd**2, largest * self.prior.sd**2, self.members, self.confined)

    @cached_property
    def _is_constant(self) -> Array:
        return np.ptp(self.design, axis=0) == 0

    @cached_property
    def _is_covariate(self) -> Array:
        return ~self._is_constant & (np.arange(self.design.shape[1]) < self.centred.shape[1])

    @cached_property
    def _units(self) -> Array:
        """``(columns, 1)`` the size of each column of the design."""
        of_varying = np.where(self._is_covariate, self.design.std(axis=0), 1)
        return np.where(self._is_constant, self.design[0], of_varying)[:, None]

    def effects_for(self, mean: Array) -> Array:
        """The ``(columns, K)`` effects that give everyone the same ``(K,)`` mean."""
        return np.outer(self._is_constant, mean) / self._units

    def model(self, scores: Array) -> Hierarchy:
        """With the sessions' present likelihoods, these scores of the variances, and the first level's prior."""
        skews = np.array([sum(session.skew for session in own) for own in self.people])
        slopes = np.array([sum(session.likelihood.slope for session in own) for own in self.people])
        curvatures = np.array([sum(session.likelihood.curvature for session in own) for own in self.people])
        return Hierarchy(
            Likelihoods(slopes + skews, curvatures),
            self.design,
            self.effects_for(self.prior.mean),
            (self.prior.sd / self._units) ** 2,
            self.variance_prior.variances(scores),
            skews,
        )

    def with_scaled_priors(self, model: Hierarchy, effects: Array) -> Hierarchy:
        """With a prior on covariates' effects that follows the spread within sites, given these effects."""
        covariates = self._is_covariate
        if not covariates.any():
            return model
        explained = self.design[:, covariates] @ effects[covariates]
        explained -= self.members.T @ (self.members @ explained / self.members.sum(axis=1, keepdims=True))
        between = np.mean(explained**2, axis=0)
        # Where subjects are noisy their true spread is barely known, and a prior on its scale would flatten an effect.
        with_errors = 1 / (np.einsum("nii->i", model.blurred[0].curvatures) / len(self.people) + 1 / self.prior.sd**2)
        spread = between + np.maximum(model.variances.mean(axis=0), with_errors)
        variances = model.prior_variance.copy()
        variances[covariates] = _EFFECT_SHARE**2 * spread / self._units[covariates] ** 2
        return replace(model, prior_variance=variances)

    def result(self, model: Hierarchy, scores: Array, converged: bool) -> Pooled:
        """A model with its free energy."""
        constant = sum(session.likelihood.constant for own in self.people for session in own)
        return Pooled(model, model.log_evidence - float(scores @ scores) / 2 + constant, converged)


def pool(group: Group) -> Pooled:
    """Pool the likelihoods as they stand. A first fit measures the spread that scales the covariates' priors."""
    prior = group.variance_prior
    scores = np.zeros(len(prior.sds))
    model, scores, converged = learn_variances(group.model(scores), prior, scores)
    scaled = group.with_scaled_priors(model, model.posterior.mean.reshape(model.prior_mean.shape))
    if scaled is not model:
        model, scores, converged = learn_variances(scaled, prior, scores)
    return group.result(model, scores, converged)
