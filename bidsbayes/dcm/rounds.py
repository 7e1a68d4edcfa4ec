"""The rounds in which a group model and its subjects' fits are brought to agree.

Under a group's effects and variances, the refitted subjects give the slope of the evidence there. Their quadratics
say little of places further off, where they can promise unbounded evidence. So each round takes one limited step up
that slope, by Fisher scoring, and the rounds end where it vanishes.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bidsbayes.compute.threads import thread_map
from bidsbayes.dcm.pooling import Group, Pooled
from bidsbayes.dcm.refit import refit_person
from bidsbayes.inference.hierarchy import Hierarchy

Array = np.ndarray

_MOST_ROUNDS = 40
# The longest step: of subjects' expected parameters in the first level's prior sds, and of a log variance.
_REACH = 0.75
_VARIANCE_REACH = 1.0
# In posterior sds: the steps that end the rounds, for the effects of interest, and for all else.
_SETTLED = 0.25
_OTHERS_SETTLED = 0.35
# Skews are measured thoroughly once steps are shorter than this, in posterior sds, and again after each such distance.
_NEAR = 1.0
# A refit that stops short errs the same way in all, so its tolerance in nats is this over the root of their number.
_TOLERANCE = 0.3
# Rounds that go on for longer than this may be following those errors, so the tolerance then falls.
_USUAL_ROUNDS = 4
# After this many rounds, steps are halved, which ends the swings of a curvature that is too low.
_FULL_STEPS = 8
_REMEMBERED_STEPS = 4
# The expected curvature is too low for confined parameters, so their steps are damped by this many prior precisions.
_CONFINED_DAMPING = 3.0


class _Secant(NamedTuple):
    """A step of the effects and the variances' scores, and how far the evidence's slope fell over it."""

    step: Array
    fall: Array


def pool_with_refits(group: Group, n_of_interest: int, n_threads: int | None) -> Pooled:
    """Find the effects and variances under which the refitted subjects ask for no change.

    The effects of the first ``n_of_interest`` parameters are found more exactly than the rest.
    """
    prior = group.variance_prior
    effects = group.effects_for(np.mean([session.estimate for own in group.people for session in own], axis=0))
    scores = np.zeros(len(prior.sds))
    secants: list[_Secant] = []
    last_point = last_gradient = np.zeros(0)
    probed_at: Array | None = None
    thorough = False
    for turn in range(_MOST_ROUNDS):
        tolerance = _TOLERANCE / np.sqrt(len(group.people)) / max(1, turn / _USUAL_ROUNDS) ** 2
        _refit(group, effects, scores, tolerance, thorough, n_threads)
        model = group.with_scaled_priors(group.model(scores), effects)
        slope, precision = model.information
        point = np.append(effects, scores)
        gradient = np.append(slope - precision @ effects.ravel(), prior.gradient(model, scores, effects))
        # A thorough measure changes the slope for another reason than the step.
        if turn > 0 and not thorough:
            secants = [*secants, _Secant(point - last_point, last_gradient - gradient)][-_REMEMBERED_STEPS:]
        last_point = point
        last_gradient = gradient

        scoring = _Scoring(group, model, scores, gradient)
        effects_left, scores_left = scoring.remaining()
        is_settled = (
            probed_at is not None
            and effects_left[:, :n_of_interest].max() < _SETTLED
            and max(_distance(effects_left), scores_left.max()) < _OTHERS_SETTLED
        )
        pooled = group.result(model, scores, bool(is_settled))
        if is_settled:
            break
        effects, scores = scoring.step(effects, secants, 1.0 if turn < _FULL_STEPS else 0.5)
        if probed_at is None:
            thorough = _distance(effects_left) < _NEAR
        else:
            thorough = _distance((effects - probed_at) / model.posterior.sd.reshape(effects.shape)) > _NEAR
        if thorough:
            probed_at = effects
    return pooled


def _refit(
    group: Group, effects: Array, scores: Array, tolerance: float, thorough: bool, n_threads: int | None
) -> None:
    refit = partial(refit_person, tolerance=tolerance, thorough=thorough)
    jobs = zip(group.people, group.design @ effects, group.variance_prior.variances(scores), strict=True)
    thread_map(lambda job: refit(*job), jobs, n_threads)


def _distance(changes: Array) -> float:
    """The root mean square of ``(columns, K)`` changes, in the design's column where it is greatest."""
    return float(np.sqrt(np.mean(changes**2, axis=1)).max())


class _Scoring:
    """The evidence's slope and expected curvature in the effects, and in the scores that no bound holds."""

    def __init__(self, group: Group, model: Hierarchy, scores: Array, gradient: Array) -> None:
        self._group = group
        self._model = model
        self._scores = scores
        lower, upper = group.variance_prior.bounds
        pull = gradient[-len(scores) :]
        self._free_scores = ~(((scores >= upper) & (pull > 0)) | ((scores <= lower) & (pull < 0)))
        self._free = np.append(np.ones(model.prior_mean.size, bool), self._free_scores)
        self._gradient = gradient[self._free]
        of_scores = group.variance_prior.precision(model)[np.ix_(self._free_scores, self._free_scores)]
        self._precision = block_diag(model.information[1], of_scores)
        self._covariance = block_diag(model.posterior.covariance, np.linalg.inv(of_scores))

    def _split(self, values: Array) -> tuple[Array, Array]:
        of_effects, of_scores = np.split(values, [self._model.prior_mean.size])
        return of_effects.reshape(self._model.prior_mean.shape), of_scores

    def remaining(self) -> tuple[Array, Array]:
        """How far the ``(columns, K)`` effects and the free scores are from the peak, in posterior sds."""
        return self._split(np.abs(self._covariance @ self._gradient) / np.sqrt(self._covariance.diagonal()))

    def step(self, effects: Array, secants: Sequence[_Secant], pace: float) -> tuple[Array, Array]:
        """The next effects and scores, with the least damping that keeps them within reach."""
        group = self._group
        precision = self._stiffened(secants)
        prior_precision = np.pad(1 / self._model.prior_variance.ravel(), (0, int(self._free_scores.sum())))
        confined = np.tile(group.confined, len(effects))
        least = np.pad(_CONFINED_DAMPING * confined, (0, int(self._free_scores.sum())))
        for damping in (0, *2.0 ** np.arange(20)):
            step = pace * np.linalg.solve(precision + np.diag((damping + least) * prior_precision), self._gradient)
            of_effects, of_free_scores = self._split(step)
            if np.all(np.sqrt(np.mean((group.design @ of_effects) ** 2, axis=0)) < _REACH * group.prior.sd):
                break
        of_scores = np.zeros(len(self._scores))
        of_scores[self._free_scores] = of_free_scores
        of_scores /= np.maximum(1, np.abs(group.variance_prior.sds * of_scores) / _VARIANCE_REACH)
        return effects + of_effects, np.clip(self._scores + of_scores, *group.variance_prior.bounds)

    def _stiffened(self, secants: Sequence[_Secant]) -> Array:
        """Where earlier steps overshot, the curvature that they met: a symmetric update of rank one for each.

        It is never lowered, since that could only lengthen steps beyond what has been seen.
        """
        precision = self._precision
        for secant in secants:
            step = secant.step[self._free]
            excess = secant.fall[self._free] - precision @ step
            along = excess @ step
            if along > 0:
                # An excess that is nearly at right angles to its step would give an unbounded update.
                if_parallel = np.sqrt((excess @ self._covariance @ excess) * (step @ self._precision @ step))
                precision = precision + np.outer(excess, excess) * along / max(along, if_parallel / 2) ** 2
        return precision
