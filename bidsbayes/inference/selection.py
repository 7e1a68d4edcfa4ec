"""Group Bayesian model selection (Stephan et al. 2009, NeuroImage 46:1004; Rigoux et al. 2014, NeuroImage 84:971)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, expit, gammaln, softmax, xlogy

from bidsbayes.compute.threads import blocks, serial_blas, thread_map
from bidsbayes.inference.frequencies import can_sum, exceedance, lattice, sampled, summed
from bidsbayes.inputs.choices import MAX_MODELS
from bidsbayes.inputs.errors import InputError, UsageError

Array = np.ndarray
Method = Literal["exact", "variational"]

# Particles times models for one table, and the fewest particles for each of many.
_PARTICLE_VALUES = 2_000_000
_FEWEST_PARTICLES = 2000
# SPM stops here, a little short of the fixed point.
_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class ModelComparison:
    """Arrays are ``(..., models)``, or ``(..., families)`` in the order in which those first appear.

    Attributes
    ----------
    expected : ndarray
        Each model's expected frequency in the population.
    exceedance : ndarray
        The probability that it is the most frequent.
    fixed_effects : ndarray
        Its probability, if all subjects have the same model.
    log_marginal : ndarray
        ``(...)`` the log evidence for random effects, less that for equal frequencies.
    same_frequencies : ndarray or None
        ``(...)`` the probability, from even odds, that the groups share their frequencies.
    """

    expected: Array
    exceedance: Array
    fixed_effects: Array
    log_marginal: Array
    same_frequencies: Array | None
    _of_subjects: Callable[[], Array]

    def __repr__(self) -> str:
        *tables, size = self.expected.shape
        if tables:
            return f"<ModelComparison | {size} models or families, {self.log_marginal.size} tables>"
        return f"<ModelComparison | {size} models or families, omnibus risk {self.omnibus_risk:.2g}>"

    @property
    def omnibus_risk(self) -> Array:
        """``(...)`` the probability that all models are equally frequent."""
        return expit(-self.log_marginal)

    @property
    def protected_exceedance(self) -> Array:
        """The exceedance probability, allowing that the frequencies may not differ at all."""
        risk = self.omnibus_risk[..., None]
        return (1 - risk) * self.exceedance + risk / self.exceedance.shape[-1]

    @cached_property
    def subjects(self) -> Array:
        """The posterior probability that each subject has each model, ``(..., subjects, models)``."""
        return self._of_subjects()


def compare_models(
    log_evidence: ArrayLike,
    method: Method = "exact",
    *,
    families: Sequence[object] | None = None,
    groups: Sequence[object] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> ModelComparison:
    """Fixed- and random-effects selection, for one table or for many at once. A table with a NaN gives NaN.

    Parameters
    ----------
    log_evidence : array_like
        ``(..., subjects, models)`` in nats.
    method : {"exact", "variational"}
        ``"variational"`` gives SPM's numbers, which are overconfident when the evidence is weak.
    families : sequence, optional
        Each model's family. Families are then compared, and are equally likely beforehand (Penny et al. 2010).
    groups : sequence, optional
        Each subject's group or site, for ``same_frequencies``.
    seed : int
        Used only where there are too many subjects and models to sum over.
    n_threads : int, optional
        The default is one for each core.

    Returns
    -------
    ModelComparison
        Frequencies and probabilities for each model or family.

    Examples
    --------
    >>> compare_models([[0, 3], [0, 5], [1, 0]]).protected_exceedance
    """
    given = np.asarray(log_evidence, float)
    if method not in ("exact", "variational"):
        raise UsageError(f"There is no method '{method}'. Use 'exact' or 'variational'.")
    if given.ndim < 2 or not given.shape[-2] or not 2 <= given.shape[-1] <= MAX_MODELS:
        raise InputError(
            f"Log evidences must be (..., subjects, models), with 2 to {MAX_MODELS} models, not {given.shape}."
        )
    *shape, n, n_models = given.shape
    members = _members(range(n_models) if families is None else families, n_models, "model")
    prior = members @ (1 / members.sum(axis=0))
    tables = given.reshape(-1, n, n_models)
    usable = np.isfinite(tables.max(axis=2)).all(axis=1)
    tables = tables[usable] - tables[usable].max(axis=2, keepdims=True)
    solver = _Solver(
        prior, members, seed, max(_FEWEST_PARTICLES, _PARTICLE_VALUES // max(n_models, 20) // max(len(tables), 1))
    )

    def each(function: Callable[[Array], Array], *tail: int) -> Array:
        found = np.full((len(usable), *tail), np.nan)
        with serial_blas():
            parts = thread_map(
                lambda block: function(tables[block]), blocks(len(tables), 64 if method == "exact" else 2048), n_threads
            )
        found[usable] = np.concatenate(parts) if parts else np.nan
        return found.reshape((*shape, *tail))

    solve = solver.exact if method == "exact" else solver.variational
    size = members.shape[1]
    found = each(solve, 2 * size + 1)
    same = None
    if groups is not None:
        parts = _members(groups, n, "subject").T > 0
        same = expit(
            found[..., -1] - each(lambda some: np.sum([solve(some[:, part])[:, -1] for part in parts], axis=0))
        )
    fixed = each(lambda some: softmax(some.sum(axis=1) + np.log(prior), axis=1) @ members, size)
    of_subjects = partial(each, partial(solver.subjects, method), n, size)
    return ModelComparison(found[..., :size], found[..., size:-1], fixed, found[..., -1], same, of_subjects)


def _members(labels: Sequence[object], count: int, kind: str) -> Array:
    labels = list(labels)
    names = list(dict.fromkeys(labels))
    if len(labels) != count or len(names) < 2:
        raise InputError(f"Give a label for each of the {count} {kind}s, and at least two that differ.")
    return np.eye(len(names))[[names.index(label) for label in labels]]


@dataclass(frozen=True, eq=False)
class _Solver:
    """Both methods turn ``(V, n, K)`` tables into expected, exceedance and log marginal, side by side."""

    prior: Array
    members: Array
    seed: int
    n_particles: int

    def _joined(self, tables: Array, summaries: Array, log_marginal: Array) -> Array:
        equal = np.log(np.exp(tables) @ (self.prior / self.prior.sum())).sum(axis=1)
        return np.column_stack([summaries, log_marginal - equal])

    def _summaries(self, alpha: Array) -> Array:
        alpha = alpha @ self.members
        return np.hstack([alpha / alpha.sum(axis=1, keepdims=True), exceedance(alpha)])

    @cached_property
    def _by_count(self) -> dict[int, Array]:
        return {}

    def exact(self, tables: Array) -> Array:
        _, n, n_models = tables.shape
        if not can_sum(n, n_models):
            summaries, log_marginals = zip(*map(self._from_particles, tables), strict=True)
            return self._joined(tables, np.array(summaries), np.array(log_marginals))
        counts, fewer = lattice(n, n_models)
        if n not in self._by_count:
            self._by_count[n] = self._summaries(self.prior + counts)
        weights, log_marginal = summed(np.exp(tables).transpose(1, 2, 0).copy(), self.prior, counts, fewer)
        return self._joined(tables, weights.T @ self._by_count[n], log_marginal)

    def _draws(self, table: Array) -> tuple[Array, float]:
        return sampled(np.exp(table), self.prior, self.n_particles, np.random.default_rng(self.seed))

    def _from_particles(self, table: Array) -> tuple[Array, float]:
        draws, log_marginal = self._draws(table)
        shares = draws @ self.members
        wins = np.bincount(shares.argmax(axis=1), minlength=shares.shape[1]) / len(shares)
        return np.append(shares.mean(axis=0), wins), log_marginal

    def _mean_field(self, tables: Array) -> tuple[Array, Array]:
        likelihoods = np.exp(tables)
        alpha = np.tile(self.prior, (len(tables), 1))
        shares = np.empty_like(tables)
        moving = np.arange(len(tables))
        while len(moving):
            weighted = likelihoods[moving] * np.exp(digamma(alpha[moving]))[:, None] + 1e-300 * likelihoods[moving]
            shares[moving] = weighted = weighted / (weighted @ np.ones(len(self.prior)))[..., None]
            updated = self.prior + weighted.sum(axis=1)
            changes = np.linalg.norm(updated - alpha[moving], axis=1)
            alpha[moving] = updated
            moving = moving[changes > _TOLERANCE]
        return alpha, shares

    def variational(self, tables: Array) -> Array:
        alpha, shares = self._mean_field(tables)
        accuracy = np.sum(xlogy(shares, np.exp(tables)) - xlogy(shares, shares), axis=(1, 2))
        volume = (
            gammaln(alpha).sum(axis=1)
            - gammaln(alpha.sum(axis=1))
            - gammaln(self.prior).sum()
            + gammaln(self.prior.sum())
        )
        return self._joined(tables, self._summaries(alpha), accuracy + volume)

    def subjects(self, method: Method, tables: Array) -> Array:
        if method == "variational":
            return self._mean_field(tables)[1] @ self.members
        found = []
        for table in tables:
            draws = self._draws(table)[0][:: max(1, self.n_particles // 20_000)]
            likelihoods = np.exp(table)
            found.append(likelihoods * (1 / (likelihoods @ draws.T + 1e-300) @ draws) / len(draws))
        return np.array(found) @ self.members
