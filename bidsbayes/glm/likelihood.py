"""What runs say about their effects, with nuisance marginalised and before any spatial prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bidsbayes.compute.threads import blocks, thread_map
from bidsbayes.geometry import Domain
from bidsbayes.glm.basis import DERIVATIVES, learn_shapes, ordered_scores
from bidsbayes.inference.batched import packed_index, solve_packed
from bidsbayes.inputs.errors import InputError, listing
from bidsbayes.spatial import MapLikelihood


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A Gaussian likelihood for K effects at each of the grid's N voxels.

    Attributes
    ----------
    estimate : ndarray
        ``(K, N)`` generalised least squares estimates.
    covariance : ndarray
        ``(K (K + 1) / 2, N)`` their covariance, as the lower triangle in ``np.tril_indices`` order.
    null_maps : ndarray
        ``(S, N)`` standardised estimates of regressors that have no effect.
    noise_sd, autocorrelation : ndarray
        ``(N,)`` the noise's standard deviation, and its correlation at lag one.
    degrees_of_freedom : int
        Scans less design columns, summed over runs.
    basis : Likelihood or None
        Under a basis set, that of the effects followed by their derivatives.
    """

    grid: Domain
    effects: tuple[str, ...]
    estimate: np.ndarray
    covariance: np.ndarray
    null_maps: np.ndarray
    noise_sd: np.ndarray
    autocorrelation: np.ndarray
    degrees_of_freedom: int
    basis: Likelihood | None = None

    def __repr__(self) -> str:
        return f"<Likelihood | {listing(self.effects, 3)}; {self.grid.size:,} voxels, {len(self.null_maps)} null maps>"

    def of_contrast(self, weights: np.ndarray) -> MapLikelihood:
        """The likelihood of one weighted sum of the effects, the others marginalised.

        Under a basis set it is the size of a response whose shape the contrast's conditions share.
        """
        canonical = self.of_canonical(weights)
        if self.basis is None or len(self.null_maps) == 0:
            return canonical
        used = np.flatnonzero(weights)
        functions = self._functions(used)
        if len(functions) == 1:
            return canonical
        basis = self.basis

        def scores(of_conditions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = np.kron(np.eye(len(functions)), of_conditions)
            return ordered_scores(*basis.of_rows(np.ravel(functions).tolist(), rows))

        root = self._typical_root[used] / np.linalg.norm(self._typical_root[used], axis=1, keepdims=True)
        of_each = np.array([scores(row)[0] for row in np.eye(len(used))])
        independent = np.tensordot(np.linalg.inv(np.linalg.cholesky(root @ root.T)), of_each, 1)
        of_contrast, errors = scores(weights[used])
        shapes = learn_shapes(self.grid.graph, independent, self.null_maps, errors)
        return replace(canonical, estimate=errors * np.einsum("bn,bn->n", shapes, of_contrast), precision=errors**-2)

    def _functions(self, used: np.ndarray) -> list[list[str]]:
        """The names of some effects, and then of each kind of derivative that all of them have."""
        names = [self.effects[index] for index in used]
        derivatives = set(self.basis.effects) - set(self.effects) if self.basis else set()
        kinds = ([f"{name}_{kind}" for name in names] for kind in DERIVATIVES)
        return [names, *(kind for kind in kinds if derivatives.issuperset(kind))]

    def spanning(self, rows: np.ndarray) -> tuple[Likelihood, list[str], np.ndarray]:
        """An F contrast's ``(Q, K)`` rows on every function of the basis set, as a likelihood, its effects and rows."""
        used = np.flatnonzero(rows.any(axis=0))
        functions = self._functions(used)
        return self.basis or self, np.ravel(functions).tolist(), np.kron(np.eye(len(functions)), rows[:, used])

    def with_derivatives_aside(self, effects: Sequence[str]) -> Likelihood:
        """The likelihood of the first effects, whose ``basis`` also holds the others, which are their derivatives."""
        size = len(effects)
        if size == len(self.effects):
            return self
        covariance = self.covariance[: size * (size + 1) // 2]
        return replace(self, effects=tuple(effects), estimate=self.estimate[:size], covariance=covariance, basis=self)

    def of_canonical(self, weights: np.ndarray) -> MapLikelihood:
        """The likelihood of a weighted sum of the effects' own coefficients, with no regard to derivatives."""
        rows, columns = np.tril_indices(len(weights))
        products = weights[rows] * weights[columns] * np.where(rows == columns, 1, 2)
        used = np.flatnonzero(products)
        variance = np.einsum("k,kn->n", products[used], self.covariance[used])
        estimate = np.einsum("k,kn->n", weights, self.estimate)
        return MapLikelihood(estimate, 1 / variance, self.null_maps, tuple(weights @ self._typical_root))

    @cached_property
    def _typical_root(self) -> np.ndarray:
        """A square root of the effects' covariance at a typical voxel, but for its scale."""
        sample = self.covariance[:, ::97].astype(float)
        typical = np.mean(sample / sample[0], axis=1)[packed_index(*np.indices((len(self.effects),) * 2))]
        values, vectors = np.linalg.eigh(typical)
        return vectors * np.sqrt(values.clip(1e-12 * values[-1]))

    def of_rows(
        self, effects: Sequence[str], rows: np.ndarray, voxels: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """The estimates ``(N, Q)`` and covariances ``(N, Q, Q)`` of several weighted sums of some effects."""
        places = np.array([self.effects.index(name) for name in effects])
        lower = np.tril_indices(len(places))
        products = rows[:, None, lower[0]] * rows[None, :, lower[1]]
        products = (products + products.swapaxes(0, 1)) / np.where(lower[0] == lower[1], 2, 1)
        covariance = self.covariance[packed_index(places[lower[0]], places[lower[1]]), voxels]
        return (rows @ self.estimate[places, voxels]).T, np.tensordot(covariance, products, (0, 2))

    def within(self, grid: Domain) -> Likelihood:
        """The likelihood at only the voxels of a smaller mask."""
        if self.basis:
            return self.basis.within(grid).with_derivatives_aside(self.effects)
        kept = np.flatnonzero(self.grid.shared_with(grid))
        maps = (self.estimate, self.covariance, self.null_maps, self.noise_sd, self.autocorrelation)
        return join_blocks(grid, self.effects, [[part.take(kept, axis=-1) for part in maps]], self.degrees_of_freedom)


def common_grid_of(runs: Sequence[Likelihood]) -> Domain:
    """The voxels that all runs have."""
    grid = runs[0].grid
    for number, run in enumerate(runs[1:], start=2):
        grid.require_aligned(run.grid, f"Runs {number} and 1")
        grid = grid.restricted(grid.shared_with(run.grid))
    if not grid.size:
        raise InputError("The runs have no voxel in common. Check their masks and their alignment.")
    return grid


def pool_likelihoods(
    runs: Sequence[Likelihood], *, effects: Sequence[str] | None = None, n_threads: int | None = None
) -> Likelihood:
    """Multiply independent runs' likelihoods, on the voxels that all of them have.

    Effects are matched by name, and each is informed by the runs that hold it. ``effects`` gives their
    order when there are several runs (default: as they first appear).
    """
    if len(runs) == 1:
        return runs[0]
    grid = common_grid_of(runs)
    names = tuple(effects or dict.fromkeys(name for run in runs for name in run.effects))
    if any(run.basis for run in runs):
        whole = [run.basis or run for run in runs]
        columns = dict.fromkeys([*names, *(name for run in whole for name in run.effects)])
        return pool_likelihoods(whole, effects=list(columns), n_threads=n_threads).with_derivatives_aside(names)
    shared = [np.flatnonzero(run.grid.shared_with(grid)) for run in runs]
    n_nulls = max(len(run.null_maps) for run in runs)

    def pool_block(block: slice) -> list[np.ndarray]:
        width = block.stop - block.start
        precision = np.zeros((len(names) * (len(names) + 1) // 2, width))
        information = np.zeros((len(names), width))
        nulls = np.zeros((n_nulls, width))
        noise = np.zeros((2, width))
        total_weight = np.zeros(width)
        for run, voxels in zip(runs, shared, strict=True):
            chosen = voxels[block]
            size = len(run.effects)
            covariance, estimate = (
                array.take(chosen, axis=1).astype(float) for array in (run.covariance, run.estimate)
            )
            run_information, run_precision, _ = solve_packed(covariance, estimate, size)
            places = np.array([names.index(name) for name in run.effects])
            rows, columns = np.tril_indices(size)
            precision[packed_index(places[rows], places[columns])] += run_precision
            information[places] += run_information
            weight = run_precision[rows == columns].sum(axis=0)
            total_weight += weight
            nulls += np.sqrt(weight) * np.resize(run.null_maps.take(chosen, axis=1), nulls.shape)
            noise += run.degrees_of_freedom * np.array([run.noise_sd[chosen], run.autocorrelation[chosen]])
        estimate, covariance, _ = solve_packed(precision, information, len(names))
        parts = (estimate, covariance, nulls / np.sqrt(total_weight), *(noise / degrees_of_freedom))
        return [part.astype(np.float32) for part in parts]

    degrees_of_freedom = sum(run.degrees_of_freedom for run in runs)
    return join_blocks(grid, names, thread_map(pool_block, blocks(len(shared[0]), 2048), n_threads), degrees_of_freedom)


def join_blocks(
    grid: Domain, effects: Sequence[str], parts: Sequence[Sequence[np.ndarray]], degrees_of_freedom: int
) -> Likelihood:
    """A likelihood from consecutive blocks of voxels, each holding its five arrays in order."""
    estimate, covariance, nulls, noise_sd, autocorrelation = (
        np.concatenate(arrays, axis=-1, dtype=np.float32) for arrays in zip(*parts, strict=True)
    )
    return Likelihood(grid, tuple(effects), estimate, covariance, nulls, noise_sd, autocorrelation, degrees_of_freedom)
