"""The face and house localiser on a cortical surface."""

import numpy as np
from scipy import signal

from bidsbayes.geometry import SurfaceGrid
from bidsbayes.geometry.mesh import fsaverage5_mesh
from bidsbayes.glm import make_design
from bidsbayes.inputs.dense import SIDES, Layout
from bidsbayes.simulate.localiser import N_SCANS, REPETITION_TIME, SimulatedRun, block_events, random_motion
from bidsbayes.spatial.smoothing import smooth

SURFACE_SPACE = "fsaverage5"
_AUTOCORRELATION = 0.3


def template_surface() -> SurfaceGrid:
    """Every vertex of nilearn's fsaverage5."""
    meshes = {side: fsaverage5_mesh(side) for side in SIDES}
    layout = Layout.from_sizes({side: len(mesh.areas) for side, mesh in meshes.items()}, "gifti")
    return SurfaceGrid.from_layout(layout, meshes)


def surface_noise(grid: SurfaceGrid, n_scans: int, rng: np.random.Generator) -> np.ndarray:
    """``(T, N)`` AR(1) noise of about unit variance, which neighbours partly share."""
    white = rng.standard_normal((n_scans, grid.size), np.float32)
    innovations = 0.3 * white + smooth(grid.graph, white, [2])[0]
    innovations *= np.sqrt(1 - _AUTOCORRELATION**2) / innovations.std()
    return signal.lfilter(*np.array([[1, 0], [1, -_AUTOCORRELATION]], np.float32), innovations, axis=0)


def simulate_surface_run(
    grid: SurfaceGrid, effects: dict[str, np.ndarray], rng: np.random.Generator, *, noise: float = 1.0
) -> SimulatedRun:
    """Blocks in random order, whose ``(N,)`` effects are in percent."""
    events = block_events(list(effects), rng)
    regressors = make_design(events, N_SCANS, REPETITION_TIME).matrix[list(effects)].to_numpy()
    percent = regressors @ np.array(list(effects.values())) + noise * surface_noise(grid, N_SCANS, rng)
    return SimulatedRun(1000 * (1 + percent / 100), events, random_motion(N_SCANS, rng))
