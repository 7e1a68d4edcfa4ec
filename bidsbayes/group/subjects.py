"""Weighted least squares across subjects at each voxel, and the between-subject variances that give its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from bidsbayes.compute.threads import blocks, thread_map
from bidsbayes.geometry.window import Window
from bidsbayes.group.design import SiteDesign
from bidsbayes.group.stack import Stack
from bidsbayes.inference.batched import solve_packed

Array = np.ndarray

WINDOW_VOXELS = 2.5
_ROUNDS = 3
_VALUES_PER_BLOCK = 2**18
# A site with this many subjects takes half of its variance's spatial pattern from its own data.
_OWN_PATTERN_SUBJECTS = 30
# A subject is down-weighted if its residual variance over the brain is this many times its site's usual one.
_WILD_RATIO = 3.0
# So is a value that the other subjects at its voxel would reach only with this chance.
_WILD_CHANCE = 1e-4


@dataclass(frozen=True, eq=False)
class BlockFit:
    """A block of B voxels. ``weights``, ``residuals`` and ``freedom`` (one less the leverage) are ``(n, B)``."""

    weights: Array
    residuals: Array
    freedom: Array
    coefficients: Array
    inverse: Array

    @cached_property
    def squares(self) -> Array:
        """Each weighted squared residual, whose expectation is its ``freedom``."""
        return self.weights * np.square(self.residuals)


@dataclass(frozen=True, eq=False)
class SubjectModel:
    """A subject's estimate has the variance ``inflation * (its own variance + its site's between)``.

    Attributes
    ----------
    between : ndarray
        ``(S, N)``.
    inflation : ndarray
        ``(n,)`` above one for outliers.
    robust : bool
        Whether single wild values are down-weighted.
    """

    stack: Stack
    design: SiteDesign
    between: Array
    inflation: Array
    robust: bool
    n_threads: int | None

    def __repr__(self) -> str:
        return f"<SubjectModel | {len(self.inflation):,} subjects, {np.sum(self.inflation > 1)} down-weighted>"

    def over_blocks(self, summarise: Callable[[slice, BlockFit], Sequence[Array]]) -> list[Array]:
        """Fit every block of voxels, and join what ``summarise`` makes of each along the last axis."""
        n, size = self.stack.effects.shape
        width = int(np.clip(_VALUES_PER_BLOCK // max(n, self.design.matrix.shape[1] ** 2), 64, 4096))
        parts = thread_map(lambda block: summarise(block, self._fit(block)), blocks(size, width), self.n_threads)
        return [np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)]

    def own_variance(self, block: slice) -> Array | float:
        """The first-level variances ``(n, B)``: zero if they are not known, or where a subject has no data."""
        return 0.0 if self.stack.variances is None else np.fmax(self.stack.variances[:, block], 0)

    def site_variance(self, block: slice) -> Array:
        """The between-subject variance of each subject's site, ``(n, B)``."""
        return self.between[:, block].take(self.design.members.argmax(axis=0), axis=0)

    @cached_property
    def subject_weights(self) -> Array:
        """The precision ``(n,)`` of each subject's estimate at a typical voxel."""
        sample = slice(0, None, 97)
        return 1 / (self.inflation * np.mean(self.own_variance(sample) + self.site_variance(sample), axis=1))

    @cached_property
    def _products(self) -> Array:
        rows, columns = np.tril_indices(self.design.matrix.shape[1])
        return self.design.matrix[:, rows] * self.design.matrix[:, columns]

    @cached_property
    def _wild_limits(self) -> Array:
        """The square of the studentised residual that is wild, by its degrees of freedom."""
        return np.append(np.inf, stdtrit(np.arange(1, len(self.inflation) + 1), _WILD_CHANCE) ** 2).astype(np.float32)

    def _fit(self, block: slice) -> BlockFit:
        values = self.stack.effects[:, block]
        known = np.isfinite(values)
        values = np.where(known, values, np.float32(0))
        weights = known / (self.inflation[:, None] * (self.own_variance(block) + self.site_variance(block)))
        fit = self._solve(values, weights.astype(np.float32))
        if not self.robust:
            return fit
        others = np.rint(fit.freedom.sum(axis=0) - 1).astype(int).clip(0)
        own = fit.squares / np.maximum(fit.freedom, 1e-3)
        total = fit.squares.sum(axis=0)
        ratio = (
            own
            * (others / self._wild_limits[others]).astype(np.float32)
            / np.maximum(total - own, 1e-6 * total + 1e-30)
        )
        wild = np.flatnonzero(ratio.max(axis=0) > 1)
        if len(wild):
            again = self._solve(values[:, wild], fit.weights[:, wild] / np.maximum(ratio[:, wild], 1) ** 2)
            for name in ("weights", "residuals", "freedom", "coefficients", "inverse", "squares"):
                getattr(fit, name)[:, wild] = getattr(again, name)
        return fit

    def _solve(self, values: Array, weights: Array) -> BlockFit:
        matrix = self.design.matrix
        precise = weights.astype(float)
        rows, columns = np.tril_indices(matrix.shape[1])
        gram = self._products.T @ precise
        # A site or a group that a voxel lacks gets a vast variance there, and not a singular system.
        gram[rows == columns] += 1e-11 * precise.sum(axis=0)
        coefficients, inverse, _ = solve_packed(gram, matrix.T @ (precise * values), matrix.shape[1])
        leverage = precise * (self._products @ (inverse * np.where(rows == columns, 1, 2)[:, None]))
        freedom = np.maximum((weights > 0) - leverage, 0).astype(np.float32)
        return BlockFit(weights, values - (matrix @ coefficients).astype(np.float32), freedom, coefficients, inverse)


def learn_variances(
    stack: Stack, design: SiteDesign, *, robust: bool, n_threads: int | None
) -> tuple[SubjectModel, Array]:
    """Learn each site's between-subject variance by moments that are pooled over space.

    Also returns each subject's residual variance, as a multiple of the usual one at its site.
    """
    members = design.members.astype(np.float32)
    window = stack.grid.graph.window(WINDOW_VOXELS)
    size = stack.effects.shape[1]
    sample = stack.effects[:, :: max(1, stack.effects.shape[1] // 2000)]
    start = float(np.nanmedian(np.nanvar(sample, axis=0))) or float(np.nanmean(sample**2)) * 1e-6 or 1.0
    between = np.full((len(members), size), start, np.float32)
    model = SubjectModel(stack, design, between, np.ones(len(sample), np.float32), robust, n_threads)

    def moments(block: slice, fit: BlockFit) -> list[Array]:
        # Fisher scoring for a site's variance, in which noisy subjects count for less.
        total = model.own_variance(block) + model.site_variance(block)
        inverse = 1 / total / model.inflation[:, None]
        score = (fit.squares - fit.freedom) * inverse
        information = fit.freedom * inverse / total
        by_subject = [
            part.sum(axis=1, keepdims=True)
            for part in (np.square(fit.residuals) / total * (fit.weights > 0), fit.freedom)
        ]
        return [
            members @ score,
            members @ information,
            members @ (fit.freedom * total),
            members @ fit.freedom,
            *by_subject,
        ]

    n_rounds = _ROUNDS + 1 if robust else _ROUNDS
    for _ in range(n_rounds):
        score, information, totals, freedom, squares, counts = model.over_blocks(moments)
        estimate = model.between + score / np.maximum(information, 1e-30)
        typical = totals.sum(axis=0) / np.maximum(freedom.sum(axis=0), 1e-3)
        ratios = _relative_to_site(squares.sum(axis=1), counts.sum(axis=1), members)
        # An outlier is cut back only to the limit: without it, people would seem more alike than they are.
        inflation = np.maximum(ratios / _WILD_RATIO, 1).astype(np.float32) if robust else model.inflation
        if np.abs(np.log(inflation / model.inflation)).max() > 1:
            # The estimate holds outliers that were not yet down-weighted.
            model = replace(model, inflation=inflation)
            score, information, totals, freedom, *_ = model.over_blocks(moments)
            estimate = model.between + score / np.maximum(information, 1e-30)
        between = _pool(estimate, freedom, window)
        model = replace(
            model, between=np.maximum(between, 0.01 * typical + 1e-12 * start).astype(np.float32), inflation=inflation
        )
    return model, ratios


def _relative_to_site(squares: Array, freedom: Array, members: Array) -> Array:
    """A site of fewer than four cannot say what is usual, so the whole group does."""
    variances = np.where(freedom > 0.02 * freedom.max(), squares / np.maximum(freedom, 1e-9), np.nan)
    overall = np.nanmedian(variances)
    usual = np.array(
        [
            np.nanmedian(own) if np.isfinite(own).sum() > 3 else 3 * overall
            for own in (variances[site > 0] for site in members)
        ]
    )
    return np.nan_to_num(variances / np.maximum(usual @ members, 1e-30), nan=1.0)


def _pool(estimate: Array, freedom: Array, window: Window) -> Array:
    """Each site's local mean, shrunk towards the sites' common pattern at that site's level."""
    weighted = estimate * freedom
    overall = max(weighted.sum() / freedom.sum(), 1e-30)
    # One voxel's worth of the overall level stands in for a site that has nothing to say.
    levels = np.maximum((weighted.sum(axis=1) + overall) / (freedom.sum(axis=1) + 1), 0.05 * overall)[:, None]
    pattern = window.total((weighted / levels).sum(axis=0)) / (window.total(freedom.sum(axis=0)) + 1e-9)
    shared = levels * pattern
    prior = _OWN_PATTERN_SUBJECTS * window.total(np.ones(len(pattern), np.float32))
    own, counts = (np.array([window.total(row) for row in part]) for part in (weighted, freedom))
    return (own + prior * shared) / (counts + prior)
