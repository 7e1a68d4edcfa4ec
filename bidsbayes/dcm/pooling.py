"""The default group model: its priors, and the rounds in which it and its subjects' fits are brought to agree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import helmert

from bidsbayes.compute.threads import thread_map
from bidsbayes.dcm.families.spectral.family import SPECTRAL_FIELDS
from bidsbayes.dcm.network import Parameter
from bidsbayes.dcm.refit import Session, refit_person
from bidsbayes.inference import Gaussian
from bidsbayes.inference.hierarchy import Hierarchy, Likelihoods, learn_hierarchy

Array = np.ndarray

# Subjects are expected to vary by about this share of a parameter's prior variance.
_USUAL_SHARE = 1 / 16
# The prior sd of the effect of one sd of a covariate, as a share of the sd of subjects' estimates within sites.
_EFFECT_SHARE = 0.5
# The log of a noise that is nearly absent has a likelihood far from any quadratic, so its spread is held tighter.
_SPECTRAL_FREEDOM = 0.25
_MOST_ROUNDS = 16
# Fits that still swing after this many rounds are averaged over the rest, so that no one swing decides the result.
_FULL_ROUNDS = 8
# Each time that the effects turn back, the steps are halved, down to this share.
_SLOWEST_PACE = 1 / 16
# The rounds end when no effect of interest moves by more than this many of its posterior sds.
_SETTLED = 0.25
# Each round's effects are held to the last one's with this multiple of their prior precision. Along a ridge, where
# the data say little, a full step would leave the ground that the subjects' quadratics describe.
_DAMPING = 8.0
# Along such a ridge the subjects' spread pulls one way and their skew the other, and the small errors of both would
# add up over rounds. So the ground is chosen under this multiple of the prior precision. The result has the true one.
_CAUTION = 4.0


@dataclass(frozen=True, eq=False)
class Pooled:
    """A group model, its free energy in nats with the subjects' own, and whether its searches converged."""

    model: Hierarchy
    free_energy: float
    converged: bool


@dataclass(frozen=True, eq=False)
class Group:
    """Each person's sessions, K pooled parameters with their first-level prior, and the design.

    Attributes
    ----------
    centred : (n, P) covariates, among them a constant
    members : (S, n) of the sites
    """

    people: Sequence[Sequence[Session]]
    parameters: Sequence[Parameter]
    prior: Gaussian
    centred: Array
    members: Array


def pool_with_refits(group: Group, n_of_interest: int, n_threads: int | None) -> Pooled:
    """As ``pool``, in turn with refits under the group's prior, until the first parameters' effects settle."""
    pooled = pool(group)
    effects, variances, pace = pooled.model.prior_mean, pooled.model.variances, 1.0
    last_change = np.zeros((len(effects), n_of_interest))
    for turn in range(_MOST_ROUNDS):
        model = pooled.model
        held = replace(
            model,
            prior_mean=(_CAUTION * model.prior_mean + _DAMPING * effects) / (_CAUTION + _DAMPING),
            prior_variance=model.prior_variance / (_CAUTION + _DAMPING),
        )
        effects = effects + pace * (held.posterior.mean.reshape(effects.shape) - effects)
        variances = variances * (model.variances / variances) ** pace
        weight = 1 / max(1, turn + 2 - _FULL_ROUNDS)
        # The first round only brings the subjects near the group, so their skew would be out of date.
        jobs = [
            (*person, turn > 0, weight) for person in zip(group.people, model.design @ effects, variances, strict=True)
        ]
        thread_map(lambda job: refit_person(*job), jobs, n_threads)
        pooled = pool(group, variances.mean(axis=0))

        after = pooled.model.posterior
        change = ((after.mean - model.posterior.mean) / after.sd).reshape(effects.shape)[:, :n_of_interest]
        if turn > 0 and np.abs(change).max() < weight * _SETTLED:
            return pooled
        if np.sum(change * last_change) < 0:
            pace = max(pace / 2, _SLOWEST_PACE)
        last_change = change
    return replace(pooled, converged=False)


def pool(group: Group, start: Array | None = None) -> Pooled:
    """Pool the likelihoods as they stand. The search for the ``(K,)`` variances begins at ``start``.

    A first fit, with no covariates, measures the spread that sets the scale of their effects' prior.
    """
    people, centred, members = group.people, group.centred, group.members
    skews = np.array([sum(session.skew for session in own) for own in people])
    likelihoods = Likelihoods(
        np.array([sum(session.likelihood.slope for session in own) for own in people]) + skews,
        np.array([sum(session.likelihood.curvature for session in own) for own in people]),
    )
    design, variance = np.hstack([centred, members.T @ helmert(len(members)).T]), group.prior.sd**2
    is_constant = np.ptp(design, axis=0) == 0
    varies = ~is_constant & (np.arange(design.shape[1]) < centred.shape[1])
    sizes = np.where(is_constant, design[0], np.where(varies, design.std(axis=0), 1))[:, None]
    means, variances = np.outer(is_constant, group.prior.mean) / sizes, variance / sizes**2
    learn = partial(
        learn_hierarchy,
        likelihoods,
        usual=_USUAL_SHARE * variance,
        members=members,
        corrections=skews,
        freedom=np.array([_SPECTRAL_FREEDOM if p.field in SPECTRAL_FIELDS else 1.0 for p in group.parameters]),
    )
    model, cost, converged = learn(design[:, ~varies], means[~varies], variances[~varies], start=start)
    if varies.any():
        spread = model.variances.mean(axis=0)
        # Where subjects are noisy their true spread is barely known, and a prior on its scale would flatten an effect.
        with_errors = 1 / (np.einsum("nii->i", model.blurred[0].curvatures) / len(people) + 1 / variance)
        variances[varies] = _EFFECT_SHARE**2 * np.maximum(spread, with_errors) / sizes[varies] ** 2
        model, cost, converged = learn(design, means, variances, start=spread)
    energy = model.log_evidence + cost + sum(session.likelihood.constant for own in people for session in own)
    return Pooled(model, energy, converged)
