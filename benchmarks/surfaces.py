"""Calibration, replication, leaks and speed on the cortical surface.

Usage: python benchmarks/surfaces.py [--seed N] [--repeats N] [TABLE ...]
"""

import argparse
import json
import logging
import subprocess
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from common import DATA, seconds, show
from nilearn.glm.first_level import FirstLevelModel
from nilearn.surface import InMemoryMesh, SurfaceImage
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from bidsbayes.analyses.demo import describe_study
from bidsbayes.geometry import Domain, MaskedGrid, SurfaceGrid
from bidsbayes.glm import ContrastMaps, fit_glm, make_design
from bidsbayes.group import fit_group
from bidsbayes.inputs.dense import SIDES, DenseImage
from bidsbayes.inputs.images import load_image, read_header
from bidsbayes.io.files import write_json
from bidsbayes.io.images import write_image
from bidsbayes.simulate.claims import Claims
from bidsbayes.simulate.cortex import surface_noise
from bidsbayes.simulate.fields import blob

Row = dict[str, Any]
Rng = np.random.Generator
TEMPLATE = DATA / "surfaces/fsLR"
MESHES = {side: TEMPLATE / f"tpl-fsLR_hemi-{side}_den-32k_desc-fsaverage_midthickness.surf.gii" for side in SIDES}
LAYOUT = read_header(DATA / "surfaces/grayordinates/91282_Greyordinates.dscalar.nii", dense=True).layout
GRAYORDINATES = SurfaceGrid.from_layout(LAYOUT, MESHES)
FORREST = DATA / "fmri/forrest-objects-preproc/sub-02/func"


def sampled(domain: Domain, volumes: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """``(X, Y, Z, T)`` values at a domain's positions, as ``(N, T)``."""
    voxels = nib.affines.apply_affine(np.linalg.inv(affine), domain.positions).T
    return np.column_stack([ndimage.map_coordinates(one, voxels, order=1) for one in np.moveaxis(volumes, 3, 0)])


def covered_by(mask: nib.Nifti1Image) -> SurfaceGrid:
    """The grayordinates that are well inside a mask."""
    return GRAYORDINATES.restricted(sampled(GRAYORDINATES, mask.get_fdata()[..., None], mask.affine)[:, 0] > 0.99)


def path_lengths(grid: SurfaceGrid, starts: np.ndarray, limit: float) -> np.ndarray:
    """Each place's distance in mm along edges from the nearest start."""
    places, sides = np.nonzero(grid.graph.neighbours < grid.size)
    others = grid.graph.neighbours[places, sides]
    lengths = np.linalg.norm(grid.positions[places] - grid.positions[others], axis=1)
    return dijkstra(
        sparse.csr_array((lengths, (places, others)), (grid.size,) * 2), indices=starts, min_only=True, limit=limit
    )


def patches(grid: SurfaceGrid, count: int, radius: float, rng: Rng) -> np.ndarray:
    """Parabolic bumps of height one, which are zero beyond a radius in mm."""
    return np.maximum(1 - (path_lengths(grid, rng.choice(grid.size, count), radius) / radius) ** 2, 0)


class Forrest:
    """The studyforrest run in percent, as a volume and as grayordinates."""

    def __init__(self) -> None:
        bold, mask = (nib.load(next(FORREST.glob(f"*{end}.nii.gz"))) for end in ("preproc_bold", "brain_mask"))
        self.voxels = MaskedGrid.from_image(bold, mask)
        self.surface = covered_by(mask)
        series = bold.get_fdata(dtype=np.float32)[self.voxels.mask]
        self.percent = 100 * series / series.mean(axis=1, keepdims=True)
        self.events = pd.read_table(next(FORREST.glob("*events.tsv")))[["onset", "duration", "trial_type"]]
        self.motion = pd.read_table(next(FORREST.glob("*timeseries.tsv"))).filter(regex="^(trans|rot)_[xyz]$")
        self.dense = self.on_surface(self.percent)

    def on_surface(self, series: np.ndarray) -> np.ndarray:
        """Voxels' series, sampled as fMRIPrep's would be."""
        return sampled(self.surface, self.voxels.volume(series), self.voxels.affine)

    def design(self, rng: Rng) -> Any:
        """The run's own, with a condition ``new`` that never happened."""
        onsets = np.cumsum(rng.uniform(8, 24, 30)) - 8
        new = pd.DataFrame({"onset": onsets[onsets < 300], "duration": 4.0, "trial_type": "new"})
        return make_design(pd.concat([self.events, new]), self.percent.shape[1], 2.0, confounds=self.motion)


def new_effect(domain: Domain, series: np.ndarray, design: Any) -> ContrastMaps:
    """The contrast of the invented condition."""
    return fit_glm(domain.image(series), design.matrix, mask=domain.mask_image(), effects=design.effects).contrast(
        "new"
    )


def calibration(rng: Rng, repeats: int) -> Iterator[Row]:
    """Real noise on all 91k grayordinates, with no effect and with planted ones."""
    run = Forrest()

    def one_run(height: float) -> Claims:
        design, truth = run.design(rng), height * patches(run.surface, 12, rng.uniform(7.5, 13.5), rng)
        maps = new_effect(run.surface, run.dense + np.outer(truth, design.matrix["new"]), design)
        return Claims.from_maps(maps, truth[run.surface.shared_with(maps.grid)], 0.1)

    folder = DATA / "fmri/wager-reappraisal-group"
    mask = nib.load(next(folder.glob("*mask.nii.gz")))
    grid = covered_by(mask)
    images = [nib.load(path) for path in sorted(folder.rglob("sub-*statmap.nii.gz"))]
    volumes = np.nan_to_num(np.stack([image.get_fdata() for image in images], axis=3))
    people = sampled(grid, volumes, mask.affine).T
    voxels = MaskedGrid.from_image(mask, mask)
    design = pd.DataFrame({"mean": 1.0, "first": np.repeat([1.0, 0.0], 10)})

    def one_group(errors: float) -> Claims:
        truth = errors * 0.2**0.5 * np.median(people.std(axis=0)) * patches(grid, 6, 10.5, rng)
        chosen = rng.permutation(people)[:20] + np.outer(design["first"], truth)
        maps = fit_group([*map(grid.image, chosen)], None, design).contrast("first")
        return Claims.from_maps(maps, truth[grid.shared_with(maps.grid)], 0)

    def unlike_sites(domain: Domain, values: np.ndarray) -> Claims:
        """Each of four sites has, as its own effect, half of another real person's departure from the mean."""
        signed = rng.choice([-1, 1], (24, 1)) * rng.permutation(values - values.mean(axis=0))[:24]
        chosen = signed[:20] + 0.5 * np.tile(signed[20:], (5, 1))
        maps = fit_group([*map(domain.image, chosen)], None, design[["mean"]], sites=list("wxyz") * 5).contrast("mean")
        return Claims.from_maps(maps, np.zeros(maps.grid.size), 0)

    cases = {
        "run, none": partial(one_run, 0),
        "run, 1%": partial(one_run, 1),
        "group, none": partial(one_group, 0),
        "group": partial(one_group, 5.5),
        "unlike sites, none": partial(unlike_sites, grid, people),
        "the same in voxels": partial(unlike_sites, voxels, volumes[voxels.mask].T),
    }
    for name, job in cases.items():
        yield {"case": name, **pd.DataFrame([asdict(job()) for _ in range(repeats)]).mean()}


def as_nilearn(grid: SurfaceGrid, series: np.ndarray) -> SurfaceImage:
    """The cortex of ``(N, T)`` series. Missing vertices are zero."""
    meshes = {SIDES[side]: InMemoryMesh(mesh.coordinates, mesh.faces) for side, mesh in grid.meshes.items()}
    padded = np.vstack([series, np.zeros_like(series[:1])])
    return SurfaceImage(meshes, {SIDES[side]: padded[grid.places_of(side)] for side in grid.meshes})


def replication(_rng: Rng, _repeats: int) -> Iterator[Row]:
    """How well one real run's effect map predicts the other's unsmoothed estimate, averaged over both ways."""
    folder = DATA / "surface-fmri/msc-motor"
    runs = [load_image(path, "A run", dense=True) for path in sorted(folder.rglob("*.dtseries.nii"))]
    grid = SurfaceGrid.from_layout(runs[0].layout, [next(folder.rglob("*midthickness*"))])
    series = [(100 * run.get_fdata() / run.get_fdata().mean(axis=0)).T for run in runs]
    designs = [make_design(pd.read_table(path), 104, 2.2) for path in sorted(folder.rglob("*events.tsv"))]
    fits = [fit_glm(grid.image(one), d.matrix, effects=d.effects) for one, d in zip(series, designs, strict=True)]
    places = grid.places_of("L") >= 0
    peers = {
        width: [
            FirstLevelModel(smoothing_fwhm=width or None, signal_scaling=False).fit(
                as_nilearn(grid, one), design_matrices=design.matrix
            )
            for one, design in zip(series, designs, strict=True)
        ]
        for width in (0, 6, 10, 16, 22)
    }
    for name in ("RHand", "RFoot", "Tongue"):
        weights = {other: 1 if other == name else -0.25 for other in designs[0].effects}
        ours = [fit.contrast(weights) for fit in fits]
        found = {"bidsbayes": [maps.posterior.mean for maps in ours]}
        for width, models in peers.items():
            vectors = (np.array([weights.get(column, 0) for column in design.matrix]) for design in designs)
            images = (m.compute_contrast(v, output_type="effect_size") for m, v in zip(models, vectors, strict=True))
            found[f"nilearn {width} mm"] = [image.data.parts["left"].ravel()[places] for image in images]
        others = [maps.likelihood.estimate for maps in ours[::-1]]
        scores = {key: np.mean(np.diag(np.corrcoef(maps, others), 2)) for key, maps in found.items()}
        errors = {
            key: np.mean(np.subtract(maps, others) ** 2) / np.mean(np.square(others)) for key, maps in found.items()
        }
        peaks = [maps.clusters(0.1)[["x", "y", "z"]].iloc[0].round().tolist() for maps in ours]
        yield {"movement": name, "measure": "correlation", **scores, "peaks": peaks}
        yield {"movement": name, "measure": "squared error", **errors}


def leaks(rng: Rng, repeats: int) -> Iterator[Row]:
    """An effect is planted on one bank of a sulcus. The leak is its rise on the other, over that on its own."""
    run = Forrest()
    grid = run.surface
    cortex = np.flatnonzero(grid.is_vertex)
    tree = KDTree(grid.positions[cortex])
    gaps, nearest = tree.query(run.voxels.positions)
    rows: list[Row] = []
    while len(rows) < repeats:
        along = path_lengths(grid, rng.choice(cortex, 1), 25)
        bank = along < 7
        facing = grid.is_vertex & np.isinf(along) & (KDTree(grid.positions[bank]).query(grid.positions)[0] < 4.5)
        if facing.sum() < 10:
            continue
        design = run.design(rng)
        course = 1.5 * design.matrix["new"].to_numpy(np.float32)
        signal = np.outer(bank[cortex][nearest] & (gaps < 2.5), course)
        cases = {
            "volume": (run.voxels, run.percent, signal),
            "surface, planted there": (grid, run.dense, np.outer(bank, course)),
            "surface, sampled from the volume": (grid, run.dense, run.on_surface(signal)),
        }
        row = {}
        for name, (domain, noise, added) in cases.items():
            planted, plain = (new_effect(domain, one, design).mean.get_fdata() for one in (noise + added, noise))
            rise = (planted - plain)[domain.mask]
            rise = run.on_surface(rise[:, None])[:, 0] if name == "volume" else rise
            row[name] = rise[facing].mean() / rise[bank].mean()
        rows.append(row)
    yield dict(pd.DataFrame(rows).mean())


def speed(rng: Rng, _repeats: int) -> Iterator[Row]:
    """A simulated 91k run of 300 scans with four PPMs, and a group of 300."""
    grid = GRAYORDINATES
    names = list("abcd")
    events = pd.DataFrame({"onset": 14.5 * np.arange(40), "duration": 6.0, "trial_type": rng.permutation(names * 10)})
    design = make_design(events, 300, 2.0)
    effects = np.array([sum(blob(grid, centre, 6) for centre in rng.choice(grid.positions, 5)) for _ in names])
    series = (100 + design.matrix[names].to_numpy() @ effects + surface_noise(grid, 300, rng)).astype(np.float32)
    inside = np.zeros(LAYOUT.axis.volume_shape, bool)
    inside[tuple(LAYOUT.axis.voxel[~grid.is_vertex].T)] = True
    deep = MaskedGrid(inside, LAYOUT.axis.affine)
    parts = [(as_nilearn(grid, series.T), None), (deep.series_image(series[:, ~grid.is_vertex], 2), deep.mask_image())]

    def ours() -> None:
        fit = fit_glm(DenseImage(series, LAYOUT), design.matrix, effects=names, meshes=grid.meshes)
        for name in names:
            fit.contrast(name).ppm(0.1)

    def theirs() -> None:
        for image, mask in parts:
            model = FirstLevelModel(smoothing_fwhm=6, mask_img=mask).fit(image, design_matrices=design.matrix)
            for name in names:
                model.compute_contrast(name)

    yield {"job": "fit and four PPMs, s", "ours": seconds(ours), "beside": seconds(theirs, 1)}
    with TemporaryDirectory() as folder:
        study, start = Path(folder, "study"), Path(folder, "study/sub-1/func/sub-1_task-a")
        describe_study(study, "91k")
        start.parent.mkdir(parents=True)
        rows = nib.cifti2.SeriesAxis(0, 2, 300)
        write_image(Path(f"{start}_space-fsLR_den-91k_bold.dtseries.nii"), DenseImage(series, LAYOUT, rows))
        write_json(Path(f"{start}_bold.json"), {"RepetitionTime": 2})
        events.to_csv(f"{start}_events.tsv", sep="\t", index=False)
        options = ["participant", "--template", TEMPLATE, "--confounds", "none"]
        # A child's peak memory starts at its parent's, so a small process stands between them.
        arguments = [*map(str, (study, Path(folder, "out"), *options))]
        script = f"import common, json; print(json.dumps(common.command('bidsbayes', *{arguments!r})))"
        for key, value in json.loads(subprocess.check_output([sys.executable, "-c", script])).items():
            yield {"job": f"the command, {key}", "ours": value}

    def group(domain: Domain) -> float:
        maps = [domain.image(values) for values in rng.standard_normal((300, domain.size), np.float32)]
        table, sites = pd.DataFrame({"mean": np.ones(300)}), np.resize(list("wxyz"), 300).tolist()
        return 1e6 * seconds(lambda: fit_group(maps, None, table, sites=sites).contrast("mean").ppm(0), 1) / domain.size

    yield {"job": "a group of 300, µs a place", "ours": group(grid), "beside": group(Forrest().voxels)}


if __name__ == "__main__":
    tables = {table.__name__: table for table in (calibration, replication, leaks, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=tables)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for title in options.tables or tables:
        show(title, list(tables[title](np.random.default_rng(options.seed), options.repeats)))
