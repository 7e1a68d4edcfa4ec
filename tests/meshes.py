"""Small meshes, and dense files on them."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.cifti2 import BrainModelAxis, SeriesAxis
from scipy.spatial import ConvexHull

from bidsbayes.analyses.demo import describe_study
from bidsbayes.geometry import SurfaceGrid
from bidsbayes.geometry.mesh import Mesh
from bidsbayes.inputs.dense import Layout
from bidsbayes.io.dense_files import write_gifti
from bidsbayes.simulate.cortex import simulate_surface_run
from bidsbayes.simulate.fields import blob


def sheet(side, spacing):
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corners + np.array(steps) for steps in ([0, side, 1], [1, side, side + 1])])
    return Mesh.from_arrays(spacing * np.argwhere(np.ones((side, side, 1))), faces)


def globe(count, rng, centre=(0, 0, 0)):
    """Uneven triangles about 3 mm apart, whose vertices are in no order and have from four to nine neighbours."""
    heights, turns = 1 - (2 * np.arange(count) + 1) / count, 2.399963 * np.arange(count)
    points = (np.sqrt(1 - heights**2) * [np.cos(turns), np.sin(turns)]).T
    points = np.column_stack([points, heights]) + rng.normal(0, 0.6 / count**0.5, (count, 3))
    points = rng.permutation(points / np.linalg.norm(points, axis=1, keepdims=True))
    return Mesh.from_arrays(0.85 * count**0.5 * points + centre, ConvexHull(points).simplices)


def on_meshes(*meshes):
    sizes = {side: len(mesh.areas) for side, mesh in zip("LR", meshes, strict=False)}
    return SurfaceGrid.from_layout(Layout.from_sizes(sizes, "cifti"), meshes)


def grayordinates(meshes=None):
    """Two hemispheres, and two structures of 27 voxels that touch."""
    cortex = on_meshes(*(meshes or [sheet(12, 3.0)] * 2))
    axis = cortex.layout.axis
    for name, start in (("thalamus_left", 0), ("thalamus_right", 3)):
        mask = np.zeros((6, 3, 3), bool)
        mask[start : start + 3] = True
        axis += BrainModelAxis.from_mask(mask, name, np.diag([2, 2, 2, 1.0]))
    return SurfaceGrid.from_layout(Layout(axis), cortex.meshes)


def dense_laplacian(graph):
    weights = np.zeros((graph.size, graph.size + 1))
    for following, row in zip(graph.following, graph.following_weights, strict=True):
        weights[np.arange(graph.size), following] = row
    weights = weights[:, :-1] + weights[:, :-1].T
    return np.diag(weights.sum(axis=1)) - weights


def save_mesh(path, mesh):
    path.parent.mkdir(parents=True, exist_ok=True)
    parts = {"pointset": mesh.coordinates, "triangle": mesh.faces}
    nib.save(nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(part, kind) for kind, part in parts.items()]), path)


def dtseries(series, axis):
    return nib.Cifti2Image(series.astype(np.float32), (SeriesAxis(0, 2.0, len(series)), axis))


MESHES = [globe(1000, np.random.default_rng(seed), (x, 0, 0)) for seed, x in enumerate((-35, 35))]
PEAK = MESHES[1].coordinates[0]


def simulated(grid, seed):
    effects = {"face": 2 * blob(grid, PEAK, 6), "house": np.zeros(grid.size)}
    return simulate_surface_run(grid, effects, np.random.default_rng(seed))


def write_surface_study(root, form, n_subjects=1, n_runs=1, space="fsLR"):
    """A CIFTI study has subcortex, and a GIFTI one a wall of NaN. Its template is in code/."""
    describe_study(root, "surfaces")
    grid = grayordinates(MESHES) if form == "cifti" else on_meshes(*MESHES)
    for side, mesh in grid.meshes.items():
        save_mesh(root / f"code/tpl-fsLR/tpl-fsLR_den-1k_hemi-{side}_midthickness.surf.gii", mesh)
    (root / "task-a_bold.json").write_text(json.dumps({"RepetitionTime": 2, "StartTime": 1}))
    people = pd.DataFrame({"participant_id": [f"sub-{number}" for number in range(n_subjects)]})
    people.assign(site=np.resize(["x", "y"], n_subjects)).to_csv(root / "participants.tsv", sep="\t", index=False)
    for subject, number in np.ndindex(n_subjects, n_runs):
        start = root / f"sub-{subject}/func/sub-{subject}_task-a_run-{number + 1}"
        start.parent.mkdir(parents=True, exist_ok=True)
        run = simulated(grid, [subject, number])
        run.events.to_csv(f"{start}_events.tsv", sep="\t", index=False)
        run.confounds.to_csv(f"{start}_desc-confounds_timeseries.tsv", sep="\t", index=False)
        if form == "cifti":
            dtseries(run.series, grid.layout.axis).to_filename(f"{start}_space-{space}_den-2k_bold.dtseries.nii")
            continue
        run.series[:, np.abs(grid.positions[:, 0]) < 12] = np.nan
        for side in "LR":
            path = start.with_name(f"{start.name}_space-{space}_hemi-{side}_bold.func.gii")
            write_gifti(path, grid.image(run.series.T), side)
    return root
