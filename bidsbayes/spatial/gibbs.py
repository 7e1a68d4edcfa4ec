"""A block Gibbs sampler over a whole map and its prior's strength (after Siden et al. 2017, NeuroImage 146:211).

docs/sampling.md gives the model that it samples for each prior.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bidsbayes.compute.jit import kernel
from bidsbayes.compute.stencil import n_sides
from bidsbayes.compute.threads import blocks, thread_map
from bidsbayes.inference.chains import N_CHAINS, THINNINGS, Mixing, Sampler
from bidsbayes.spatial.bundles import bundle_of, empty_bundle, gaussian_draws
from bidsbayes.spatial.draws import DRAW_TOLERANCE
from bidsbayes.spatial.field import Field
from bidsbayes.spatial.hyperpriors import LocalStrengths, OneStrength
from bidsbayes.spatial.model import MapModel
from bidsbayes.spatial.solver import Solver

Array = np.ndarray

_WARM_UP = 50
# A solve yields eight maps for the price of one, but they all share one draw of the strength.
_KEPT_PER_SOLVE = 2
# A map's fine detail all but fixes the strength. Cheap sweeps renew that detail, and so let the strength move.
_SWEEPS = 16
_TILT_BUNDLES = 8
_WATCHED_SUREST = 100
_WATCHED_OTHERS = 400


@dataclass(frozen=True, eq=False)
class MapChains:
    """Draws of a map.

    Attributes
    ----------
    draws : ndarray
        ``(chains, draws, N)``.
    log_strength : ndarray
        ``(chains, draws)`` its mean over voxels, in the map's units.
    mixing : Mixing
        Of the surest voxels, of others of every certainty, and last of ``log_strength``.
    """

    draws: Array
    log_strength: Array
    mixing: Mixing

    def __repr__(self) -> str:
        chains, draws, voxels = self.draws.shape
        return f"<MapChains | {chains} chains of {draws:,} draws, {voxels:,} voxels>"

    @property
    def pooled(self) -> Array:
        """``(S, N)``."""
        return self.draws.reshape(-1, self.draws.shape[-1])

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and variance, each ``(N,)``."""
        mean = self.pooled.mean(axis=0, dtype=float)
        squares = np.zeros(len(mean))
        for values in self.pooled:
            squares += np.square(values - mean)
        return mean, squares / (len(self.pooled) - 1)

    def beyond(self, upper: Array | float, lower: Array | float) -> tuple[Array, Array]:
        """The shares of draws above one limit, and below the other. Half a draw keeps each from certainty."""
        counts = np.zeros((2, self.draws.shape[-1]), np.int32)
        for values in self.pooled:
            counts += values > upper, values < lower
        above, below = (counts + 0.5) / (len(self.pooled) + 1)
        return above, below


@kernel
def _sweep(
    neighbours: Array,
    edges: Array,
    diagonal: Array,
    second_order: bool,
    strength: Array,
    data_edges: Array,
    data_diagonal: Array,
    scores: Array,
    normals: Array,
    values: Array,
    filtered: Array,
) -> None:
    """Draw each voxel given the rest. ``filtered`` is kept at ``L values``. Both, like ``strength``, end in a zero."""
    coupled = len(data_edges) > 0
    for n in range(len(neighbours)):
        outer = diagonal[n] if second_order else np.float32(1)
        slope = scores[n] - data_diagonal[n] * values[n] - outer * strength[n] * filtered[n]
        precision = data_diagonal[n] + outer * strength[n] * diagonal[n]
        for side in range(n_sides(neighbours)):
            other = neighbours[n, side]
            if coupled:
                slope += data_edges[n, side] * values[other]
            if second_order:
                slope += edges[n, side] * strength[other] * filtered[other]
                precision += edges[n, side] * edges[n, side] * strength[other]
        step = slope / precision + normals[n] / np.sqrt(precision)
        values[n] += step
        filtered[n] += diagonal[n] * step
        for side in range(n_sides(neighbours)):
            filtered[neighbours[n, side]] -= edges[n, side] * step


def _tilt(model: MapModel, sampler: Sampler, field: Field) -> Array:
    """At each voxel, the roughness that the null maps give the posterior mean, less the likelihood's own noise's."""
    solver = Solver(field, model.data)
    size = field.graph.size
    nulls = model.likelihood.null_maps
    if nulls is None:
        return np.zeros(size)

    def excess(job: tuple[int, np.random.Generator]) -> Array:
        real = model.data.scores(model.likelihood.null_bundle(*job))
        solved = (solver.solve(rhs, tolerance=1e-4) for rhs in (real, gaussian_draws(model.data.roots(), size, job[1])))
        return np.subtract(*(field.energies(bundle)[:-1].mean(axis=1) for bundle in solved))

    # The same draws serve every strength, so that the tilt is a smooth function of it.
    streams = sampler.generators(N_CHAINS + _TILT_BUNDLES)[N_CHAINS:]
    return np.mean(thread_map(excess, enumerate(streams), sampler.n_threads), axis=0, dtype=float)


class _Chain:
    def __init__(self, model: MapModel, field: Field, hyperprior: Any, rng: np.random.Generator) -> None:
        self.model = model
        self.field = field
        self.rng = rng
        self.hyperprior = hyperprior
        self.state = hyperprior.start(rng)
        self.scores = model.data.apply(bundle_of(model.likelihood.estimate[None]))[:, :1].copy()
        neighbours, weights, self.diagonal = field.stencil
        self.edges = (
            weights if isinstance(weights, np.ndarray) else np.tile(weights, 2) * (neighbours < len(neighbours))
        )

    def advance(self, shared: np.random.Generator | None = None) -> tuple[Array, float]:
        """One round. Given a stream for their real noise, it returns maps ``(kept, N)``, and their log strength."""
        data = self.model.data
        rng = self.rng
        size = self.field.graph.size
        field = self.field.with_strength(self.hyperprior.strength(self.state))
        count = 1 + _KEPT_PER_SOLVE if shared else 1
        # The first map is the chain's own, and so has the likelihood's noise.
        noise = data.scores(self.model.likelihood.noise_draws(shared, count)) if shared else empty_bundle(size)
        noise[:, 0] = gaussian_draws(data.roots(), size, rng, 1)[:, 0]
        rhs = noise + gaussian_draws(field.roots(), size, rng, count) + self.scores
        maps = Solver(field, data).solve(rhs, tolerance=DRAW_TOLERANCE)

        values = maps[:, 0].copy()
        filtered = field.apply_stencil(maps, np.ones(size, np.float32))[:, 0].copy()
        strength = np.zeros(size + 1, np.float32)
        second_order = field.order == 2
        for sweep in range(_SWEEPS + 1):
            if sweep:
                strength[:-1] = self.hyperprior.strength(self.state)
                prior = (field.graph.neighbours, self.edges, self.diagonal, second_order, strength)
                normals = rng.standard_normal(size, np.float32)
                _sweep(*prior, data.edges, data.diagonal, self.scores[:, 0], normals, values, filtered)
            self.state = self.hyperprior.update(
                self.state, (filtered * (filtered if second_order else values))[:-1], rng
            )
        self.state = self.hyperprior.rescale(self.state, values[:-1], self.model.likelihood.estimate, data, rng)
        unit = self.model.unit
        return unit * maps[:-1, 1 : 1 + _KEPT_PER_SOLVE].T, float(np.log(field.strengths).mean() - 2 * np.log(unit))


def sample_maps(model: MapModel, sampler: Sampler, watched: Array) -> MapChains:
    """Run the chains, from scattered strengths about the learnt ones. ``watched`` lists the voxels, surest first."""
    assert model.prior
    field = model.prior.field
    own = replace(sampler, seed=model.likelihood.own_seed(sampler.seed))
    hyperprior = (LocalStrengths if field.order == 2 else OneStrength)(field, partial(_tilt, model, sampler))
    chains = [_Chain(model, field, hyperprior, rng) for rng in own.generators()]
    draws = np.empty((N_CHAINS, sampler.length, field.graph.size), np.float32)
    levels = np.empty(draws.shape[:2])
    watched = np.append(watched[:_WATCHED_SUREST], watched[_WATCHED_SUREST :: 1 + len(watched) // _WATCHED_OTHERS])

    def run(index: int, thinning: int) -> None:
        shared = sampler.generators()[index]
        for _ in range(_WARM_UP):
            chains[index].advance()
        for rows in blocks(sampler.length, _KEPT_PER_SOLVE):
            for _ in range(thinning - 1):
                chains[index].advance()
            maps, levels[index, rows] = chains[index].advance(shared)
            draws[index, rows] = maps[: rows.stop - rows.start]

    for thinning in THINNINGS:
        thread_map(partial(run, thinning=thinning), range(N_CHAINS), sampler.n_threads)
        if (mixing := Mixing.from_draws(np.dstack([draws[..., watched], levels]))).mixed:
            break
    return MapChains(draws, levels, mixing)
