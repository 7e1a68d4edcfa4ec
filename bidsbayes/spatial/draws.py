"""Independent draws of a posterior's error, by solving for perturbed data and priors."""

import numpy as np

from bidsbayes.compute.lanes import WIDTH
from bidsbayes.compute.threads import blocks, thread_map
from bidsbayes.inputs.choices import MAX_SERIES_VALUES
from bidsbayes.inputs.errors import UsageError
from bidsbayes.spatial.bundles import gaussian_draws, scaled
from bidsbayes.spatial.model import MapModel
from bidsbayes.spatial.solver import Solver

# In posterior standard deviations.
DRAW_TOLERANCE = 3e-3


def check_draws(count: int, size: int) -> None:
    """Refuse more draws of ``size`` voxels than the limit."""
    if not 0 < count * size <= MAX_SERIES_VALUES:
        raise UsageError(f"Ask for from 1 to {MAX_SERIES_VALUES // size:,} draws of these {size:,} voxels.")


def draw_errors(model: MapModel, count: int, seed: int, n_threads: int | None) -> np.ndarray:
    """``(count, N)`` in the map's units, with the covariance that ``posterior_moments`` describes."""
    data = model.data
    size = model.data.graph.size
    solver = Solver(model.prior.field, data) if model.prior else None
    errors = np.empty((count, size), np.float32)

    def fill(job: tuple[slice, np.random.Generator, np.random.Generator]) -> None:
        rows, shared, stream = job
        noise = model.likelihood.noise_draws(shared)
        if solver:
            rhs = data.scores(noise) + gaussian_draws(solver.field.roots(), size, stream)
            bundle = solver.solve(rhs, tolerance=DRAW_TOLERANCE)
        else:
            bundle = scaled(noise, 1 / data.root)
        errors[rows] = model.unit * bundle[:-1, : rows.stop - rows.start].T

    pieces = blocks(count, WIDTH)
    streams = (np.random.default_rng(one).spawn(len(pieces)) for one in (seed, model.likelihood.own_seed(seed)))
    thread_map(fill, zip(pieces, *streams, strict=True), n_threads)
    return errors
