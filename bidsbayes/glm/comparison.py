"""Several designs for the same runs, compared through one fit of all of their regressors.

Separate fits would each estimate the noise, and the differences between those estimates would pass for evidence.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.linalg import orth

from bidsbayes.compute.threads import blocks, serial_blas, thread_map
from bidsbayes.geometry import Domain
from bidsbayes.glm.likelihood import Likelihood, common_grid_of
from bidsbayes.glm.temporal import fit_run
from bidsbayes.inference.covariates import redundant_columns
from bidsbayes.inputs.choices import PriorName
from bidsbayes.inputs.errors import listing
from bidsbayes.spatial.evidence import Evidence, Neighbourhoods, scores_from_information

Array = np.ndarray
# Columns that are tested, and columns that are in the model besides.
_Test = tuple[list[int], list[int]]


@dataclass(frozen=True, eq=False)
class DesignComparison:
    """Each model's evidence and, for each pair of a model and one nested in it, the log Bayes factor ``(N,)``."""

    grid: Domain
    evidence: dict[str, Evidence]
    nested: dict[tuple[str, str], Array]

    def __repr__(self) -> str:
        return f"<DesignComparison | {listing(self.evidence, 3)}; {self.grid.size:,} voxels>"


def compare_designs(
    runs: Iterable[tuple[Domain, Array]],
    regressors: Mapping[str, Sequence[pd.DataFrame]],
    nuisance: Sequence[pd.DataFrame],
    *,
    prior: PriorName = "adaptive",
    ar_order: int = 3,
    seed: int = 0,
    n_threads: int | None = None,
) -> DesignComparison:
    """A model's evidence is that of what all models share, plus that of its own regressors given those.

    Parameters
    ----------
    runs : Iterable[tuple[Domain, ndarray]]
        Each run's grid and ``(T, N)`` series.
    regressors : Mapping[str, Sequence[DataFrame]]
        For each model, a table for each run. Runs share the effects of columns with one name.
    nuisance : sequence of DataFrame
        For each run, the columns that every model has.

    Returns
    -------
    DesignComparison
        Each model's evidence, at each voxel and in total.
    """
    with serial_blas():
        stacked = pd.concat({name: pd.concat(tables, ignore_index=True) for name, tables in regressors.items()}, axis=1)
        parts = np.split(
            stacked.fillna(0).to_numpy(float), np.cumsum([len(table) for table in nuisance[:-1]], dtype=int)
        )
        bases = [orth(table.to_numpy(float)) for table in nuisance]
        parts = [part - basis @ (basis.T @ part) for part, basis in zip(parts, bases, strict=True)]
        matrix = np.vstack(parts)
        lengths = np.linalg.norm(matrix, axis=0)
        owners = stacked.columns.get_level_values(0)
        columns = {name: _beyond(matrix, [], np.flatnonzero(owners == name).tolist()) for name in regressors}

        fits = []
        loadings = []
        for (grid, series), part, basis in zip(runs, parts, bases, strict=True):
            span = orth(part / np.maximum(lengths, 1e-300), 1e-6)
            design = pd.DataFrame(np.hstack([span, basis])).rename(columns=str)
            effects = list(design.columns[: span.shape[1]])
            fits.append(
                fit_run(series, design, grid, effects=effects, ar_order=ar_order, seed=seed, n_threads=n_threads)
            )
            loadings.append(span.T @ part)
        grid = common_grid_of(fits)
        fits = [fit.within(grid) for fit in fits]
        count = max(len(fit.null_maps) for fit in fits)
        nulls = np.sum([np.resize(fit.null_maps, (count, grid.graph.size)) for fit in fits], axis=0) / len(fits) ** 0.5
        around = Neighbourhoods(grid.graph, nulls, prior)

        def scores(tested: list[int], given: list[int]) -> Array:
            return _scores(fits, loadings, (tested, given), n_threads)

        first = next(iter(columns.values()))
        shared = [column for column in first if not any(_beyond(matrix, own, [column]) for own in columns.values())]
        common = around.evidence(scores(shared, []))
        evidence = {
            name: common + around.evidence(scores(_beyond(matrix, shared, own), shared))
            for name, own in columns.items()
        }
        nested = {
            (large, small): around.any_effect(scores(extra, columns[small]))
            for large, small in permutations(columns, 2)
            if not _beyond(matrix, columns[large], columns[small])
            and (extra := _beyond(matrix, columns[small], columns[large]))
        }
    return DesignComparison(grid, evidence, nested)


def _beyond(matrix: Array, given: list[int], candidates: list[int]) -> list[int]:
    """The candidates that the given columns, and the candidates before them, do not span."""
    spanned = set(redundant_columns(matrix[:, given + candidates]))
    return [column for place, column in enumerate(candidates, start=len(given)) if place not in spanned]


def _scores(fits: Sequence[Likelihood], loadings: Sequence[Array], test: _Test, n_threads: int | None) -> Array:
    """The scores ``(K, N)`` of the tested columns, pooled over runs, with the given ones marginalised."""
    tested, given = test
    size = fits[0].estimate.shape[1]

    def of_block(block: slice) -> Array:
        joint = np.zeros((block.stop - block.start, len(tested + given), len(tested + given) + 1))
        for fit, loading in zip(fits, loadings, strict=True):
            own = loading[:, tested + given]
            estimates, covariances = fit.of_rows(fit.effects, np.eye(len(own)), block)
            weighted = np.linalg.solve(covariances, own[None]).swapaxes(1, 2)
            joint += np.concatenate([weighted @ own, weighted @ estimates[..., None]], axis=2)
        k = len(tested)
        joint = joint[:, :k] - joint[:, :k, k:-1] @ np.linalg.solve(joint[:, k:, k:-1], joint[:, k:])
        return scores_from_information(joint[..., :k], joint[..., -1])

    return np.hstack(thread_map(of_block, blocks(size, 2048), n_threads)) if tested else np.zeros((0, size), np.float32)
