"""A linear model of subjects' parameters, of which each subject's data give only a Gaussian likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import softmax

from bidsbayes.inference.gaussian import Gaussian

Array = np.ndarray

# The prior sds of a parameter's log variance between subjects, and of a site's log factor on those.
_VARIANCE_SD = 2.0
_SITE_SD = 0.7
# The first of those for a confined parameter.
_CONFINED_SD = 1.0
_FARTHEST_SCORE = 6.0
_CANDIDATES = 40


@dataclass(frozen=True, eq=False)
class Likelihoods:
    """Subject i's log likelihood of K parameters is ``slopes[i] @ x - x @ curvatures[i] @ x / 2``."""

    slopes: Array
    curvatures: Array

    def blurred(self, covariances: Array) -> tuple[Likelihoods, Array]:
        """Those of the means of Gaussians with ``(n, K, K)`` covariances, and the constants ``(n,)`` that they gain."""
        spread = np.eye(self.slopes.shape[1]) + self.curvatures @ covariances
        solved = np.linalg.solve(spread, np.concatenate([self.curvatures, self.slopes[..., None]], axis=2))
        constants = np.einsum("ni,nij,nj->n", self.slopes, covariances, solved[..., -1]) - np.linalg.slogdet(spread)[1]
        return Likelihoods(solved[..., -1], solved[..., :-1]), constants / 2


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Parameters ~ N(design @ effects, diagonal variances), with independent Gaussian priors on the effects.

    Attributes
    ----------
    design : ndarray
        ``(n, P)``.
    prior_mean, prior_variance : ndarray
        ``(P, K)``. ``posterior`` has the effects flattened.
    variances : ndarray
        ``(n, K)`` between subjects.
    corrections : ndarray or None
        ``(n, K)``, the part of the likelihoods' slopes that corrects them for skew. The evidence leaves out its square,
        which would pass for differences between subjects.
    """

    likelihoods: Likelihoods
    design: Array
    prior_mean: Array
    prior_variance: Array
    variances: Array
    corrections: Array | None = None

    def __repr__(self) -> str:
        n_subjects, n_columns = self.design.shape
        return f"<Hierarchy | {n_subjects} subjects, {n_columns} columns, {self.variances.shape[1]} parameters>"

    @cached_property
    def blurred(self) -> tuple[Likelihoods, Array]:
        return self.likelihoods.blurred(self.variances[:, None] * np.eye(self.variances.shape[1]))

    @cached_property
    def information(self) -> tuple[Array, Array]:
        n, p = self.design.shape
        k = self.variances.shape[1]
        seen = self.blurred[0]
        pairs = (self.design[:, :, None] * self.design[:, None]).reshape(n, -1)
        precision = (pairs.T @ seen.curvatures.reshape(n, -1)).reshape(p, p, k, k).swapaxes(1, 2).reshape(p * k, -1)
        slope = self.design.T @ seen.slopes + self.prior_mean / self.prior_variance
        return slope.ravel(), precision + np.diag(1 / self.prior_variance.ravel())

    @cached_property
    def posterior(self) -> Gaussian:
        """Of the effects."""
        return _moments(*self.information)

    @property
    def log_evidence(self) -> float:
        """Up to the subjects' own constants."""
        slope, precision = self.information
        prior = np.sum(self.prior_mean**2 / self.prior_variance + np.log(self.prior_variance))
        effects = slope @ self.posterior.mean - np.linalg.slogdet(precision)[1] - prior
        return float(self.blurred[1].sum() + (effects - self._squared_corrections[0]) / 2)

    @cached_property
    def _squared_corrections(self) -> tuple[float, Array | float]:
        """Twice what they add to the evidence on their own, and the slope of that in each variance."""
        if self.corrections is None:
            return 0.0, 0.0
        moved = self.variances * self.corrections
        seen = self.corrections - np.einsum("nij,nj->ni", self.blurred[0].curvatures, moved)
        return float(np.sum(moved * seen)), seen**2

    @cached_property
    def _scores(self) -> tuple[Array, Array, Array]:
        """Each subject's expected parameters, the slope of its likelihood there, and their covariance."""
        seen = self.blurred[0]
        expected, covariances = _predictions(self.design, self.posterior)
        slopes = seen.slopes - np.einsum("nij,nj->ni", seen.curvatures, expected)
        return expected, slopes, covariances

    def subjects(self) -> tuple[Array, Array]:
        """Each subject's posterior means and variances ``(n, K)``, under the group's prior."""
        expected, slopes, covariances = self._scores
        curvatures = self.blurred[0].curvatures
        shrinkage = np.eye(slopes.shape[1]) - self.variances[..., None] * curvatures
        inherited = np.einsum("nij,nij->ni", shrinkage @ covariances, shrinkage)
        return expected + self.variances * slopes, np.einsum("nii->ni", shrinkage) * self.variances + inherited

    def of_first(self, count: int) -> Hierarchy:
        """The model of the first parameters. The others are integrated out, over their spread in the whole group."""
        if count == self.variances.shape[1]:
            return self
        expected, _, covariances = self._scores
        mean = expected.mean(axis=0)[count:]
        spread = self.variances[:, count:] + expected.var(axis=0)[count:]
        precisions = np.linalg.inv(covariances[:, count:, count:] + spread[:, None] * np.eye(len(mean)))
        slopes = self.likelihoods.slopes
        curvatures = self.likelihoods.curvatures
        through = np.linalg.solve(curvatures[:, count:, count:] + precisions, curvatures[:, count:, :count]).mT
        likelihoods = Likelihoods(
            slopes[:, :count] - np.einsum("nij,nj->ni", through, slopes[:, count:] + precisions @ mean),
            curvatures[:, :count, :count] - through @ curvatures[:, count:, :count],
        )
        parts = (self.prior_mean, self.prior_variance, self.variances)
        return Hierarchy(likelihoods, self.design, *(part[:, :count] for part in parts))

    def variance_gradient(self, effects: Array | None = None) -> Array:
        """The slope of the log evidence in the log of each of the ``variances``.

        Given ``(P, K)`` effects, it is the slope as if their posterior were centred there.
        """
        _, slopes, covariances = self._scores
        seen = self.blurred[0]
        if effects is not None:
            slopes = seen.slopes - np.matvec(seen.curvatures, self.design @ effects)
        doubt = np.einsum("nij,nij->ni", seen.curvatures @ covariances, seen.curvatures)
        excess = slopes**2 - self._squared_corrections[1] + doubt - np.einsum("nii->ni", seen.curvatures)
        return self.variances * excess / 2

    def left_out(self, column: int) -> tuple[Array, Array]:
        """The posterior mean and sd ``(n,)`` of each subject's value in a column, given the others' effects."""
        slope, precision = self.information
        seen = self.blurred[0]
        found = []
        for subject, row in enumerate(self.design):
            own = Likelihoods(seen.slopes[[subject]], seen.curvatures[[subject]])
            rest = _moments(
                slope - np.kron(row, own.slopes[0]), precision - np.kron(np.outer(row, row), own.curvatures[0])
            )
            others = np.delete(self.design[:, column], subject)
            values, counts = np.unique(
                np.quantile(others, (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES, method="nearest"), return_counts=True
            )
            means, covariances = _predictions(np.where(np.arange(len(row)) == column, values[:, None], row), rest)
            wide, constants = Likelihoods(
                *(part.repeat(len(values), 0) for part in (own.slopes, own.curvatures))
            ).blurred(covariances)
            logs = constants + np.einsum(
                "ni,ni->n", means, wide.slopes - np.einsum("nij,nj->ni", wide.curvatures, means) / 2
            )
            chances = softmax(logs + np.log(counts))
            found.append((chances @ values, np.sqrt(chances @ (values - chances @ values) ** 2)))
        return np.array(found)[:, 0], np.array(found)[:, 1]


def _moments(slope: Array, precision: Array) -> Gaussian:
    covariance = np.linalg.inv(precision)
    return Gaussian(covariance @ slope, (covariance + covariance.T) / 2)


def _predictions(design: Array, effects: Gaussian) -> tuple[Array, Array]:
    """The mean ``(n, K)`` and covariance ``(n, K, K)`` of the parameters that each row of a design expects."""
    n, p = design.shape
    k = len(effects.mean) // design.shape[1]
    blocks = effects.covariance.reshape(p, k, p, k).swapaxes(1, 2).reshape(p * p, -1)
    return design @ effects.mean.reshape(p, k), (
        (design[:, :, None] * design[:, None]).reshape(n, -1) @ blocks
    ).reshape(n, k, k)


@dataclass(frozen=True, eq=False)
class VariancePrior:
    """A log-normal prior on K parameters' variances between subjects, and on S sites' factors on those.

    Its ``(K + S,)`` scores are the logs of both, in prior sds from the prior mean.

    Attributes
    ----------
    usual, ceiling : ndarray
        ``(K,)`` the variances' prior medians, and the most that they may be before a site's factor.
    members : ndarray
        ``(S, n)``, one where a subject is at a site.
    confined : ndarray
        ``(K,)`` whether a variance stays near the usual one: with a tighter prior, and no site's factor.
    """

    usual: Array
    ceiling: Array
    members: Array
    confined: Array

    @cached_property
    def sds(self) -> Array:
        """Of the logs."""
        of_sites = np.full(len(self.members), _SITE_SD)
        return np.append(np.where(self.confined, _CONFINED_SD, _VARIANCE_SD), of_sites)

    @cached_property
    def _loadings(self) -> Array:
        """Sites' factors have a geometric mean of one, or together they could lift a variance past its ceiling."""
        return self.members - 1 / len(self.members)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The least and the greatest scores."""
        upper = np.minimum(np.log(self.ceiling / self.usual) / self.sds[: len(self.usual)], _FARTHEST_SCORE)
        upper = np.append(upper, np.full(len(self.members), _FARTHEST_SCORE))
        return np.full(len(upper), -_FARTHEST_SCORE), upper

    def variances(self, scores: Array) -> Array:
        """``(n, K)``."""
        of_parameters, of_sites = np.split(self.sds * scores, [len(self.usual)])
        return self.usual * np.exp(of_parameters + np.outer(of_sites @ self._loadings, ~self.confined))

    def gradient(self, model: Hierarchy, scores: Array, effects: Array | None = None) -> Array:
        """The slope of the scores' log posterior, for the model that has their variances."""
        slopes = model.variance_gradient(effects)
        return self.sds * np.append(slopes.sum(axis=0), self._loadings @ slopes @ ~self.confined) - scores

    def precision(self, model: Hierarchy) -> Array:
        """The expected curvature of that log posterior."""
        variances = model.variances
        information = model.blurred[0].curvatures ** 2 * variances[:, None] * variances[..., None] / 2
        with_scaled = information @ ~self.confined
        with_sites = self._loadings @ with_scaled
        among_sites = self._loadings * (with_scaled @ ~self.confined) @ self._loadings.T
        of_logs = np.block([[information.sum(axis=0), with_sites.T], [with_sites, among_sites]])
        return of_logs * np.outer(self.sds, self.sds) + np.eye(len(self.sds))


def learn_variances(model: Hierarchy, prior: VariancePrior, start: Array) -> tuple[Hierarchy, Array, bool]:
    """The model with its most probable variances, their scores, and whether the search from ``start`` converged."""

    def at(scores: Array) -> Hierarchy:
        return replace(model, variances=prior.variances(scores))

    def cost(scores: Array) -> tuple[float, Array]:
        trial = at(scores)
        return float(scores @ scores / 2 - (trial.log_evidence - baseline)), -prior.gradient(trial, scores)

    baseline = at(start).log_evidence
    found = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=Bounds(*prior.bounds), options={"ftol": 1e-8})
    return at(found.x), found.x, bool(found.success or np.abs(found.jac).max() < 0.01)
