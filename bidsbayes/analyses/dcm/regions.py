"""Regional series from a subject's runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.subject.likelihoods import read_percent_series
from bidsbayes.dcm.eigenvariate import adjusted_series, eigenvariates
from bidsbayes.geometry import Domain
from bidsbayes.glm import VoxelClass
from bidsbayes.glm.bad_scans import BadScans, with_censoring
from bidsbayes.glm.basis import DERIVATIVES
from bidsbayes.inputs.choices import BadScanRule
from bidsbayes.inputs.dcm_file import Region
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.io.designs import load_design, save_design
from bidsbayes.io.files import write_table
from bidsbayes.io.images import read_map, run_domain

ContrastFiles = Mapping[str, Mapping[str, Path | str]]


def region_voxels(region: Region, grid: Domain, folder: Path, contrasts: ContrastFiles) -> np.ndarray:
    """Which of the grid's voxels are in a region. Images are found from ``folder``, and matched in world space."""

    def contrast_map(name: str, kind: str) -> np.ndarray:
        return read_map(Path(contrasts[name][kind])).get_fdata()[grid.mask]

    if region.sphere is not None:
        allowed = np.ones(len(grid.positions), bool)
        chosen = grid.distances(region.sphere) <= (region.within if region.peak else region.radius)
    else:
        image = read_map(folder / str(region.mask or region.atlas), both_sides=bool(region.atlas))
        values = grid.nearest(image)
        # Half of its largest value is the edge of a probabilistic mask.
        edge = min(1.0, np.nanmax(image.dataobj)) / 2
        allowed = chosen = np.isin(np.rint(values), region.label) if region.atlas else values > max(edge, 0)
    if not chosen.any():
        raise InputError("it has no voxel inside the brain mask. Check its place, and its space.")
    if region.peak:
        effect, variance = (contrast_map(region.peak, kind)[chosen] for kind in ("effect", "variance"))
        certainty = np.divide(effect, np.sqrt(variance), out=np.full(len(effect), -np.inf), where=variance > 0)
        chosen = allowed & (grid.distances(grid.positions[chosen][np.argmax(certainty)]) <= region.radius)
    if region.active:
        chosen = chosen & (contrast_map(region.active, "classes") == VoxelClass.ACTIVATED)
        if not chosen.any():
            raise InputError(
                f"none of its voxels is activated by '{region.active}'. Lower --effect-threshold or --probability, "
                "or use 'peak' in place of 'active'."
            )
    return chosen


@dataclass(frozen=True)
class DesignedRun:
    """A preprocessed run, its design, the scans that the design censors, counted from 0, and its effects."""

    bold: Path
    mask: Path
    design: Path
    censored: Sequence[int] = ()
    effects: Sequence[str] = ()


def extract_regions(
    runs: Sequence[DesignedRun], dcm: DcmPlan, contrasts: ContrastFiles, folder: Path, rule: BadScanRule = "censor"
) -> tuple[list[Path], list[Path], Path, list[BadScans]]:
    """Write each run's adjusted eigenvariates and their confounds, and a table of the regions.

    Conditions that are no input of any model are confounds, as the design's nuisance columns are. So are the bad
    scans of each run, which are returned last.
    """
    dcm.check_contrasts(list(contrasts))
    grid = run_domain(runs[0].bold, runs[0].mask)
    for run in runs[1:]:
        grid = grid.restricted(grid.shared_with(run_domain(run.bold, run.mask)))
    members = {}
    for name, region in dcm.space.regions.items():
        with error_context(f"The region '{name}' of {dcm.file.name} is empty"):
            members[name] = region_voxels(region, grid, dcm.file.parent, contrasts)
    overlap = np.sum(list(members.values()), axis=0)
    grid, members = grid.restricted(overlap > 0), {name: inside[overlap > 0] for name, inside in members.items()}

    adjusted = []
    confound_files = []
    bad = []
    usable = np.ones(len(grid.positions), bool)
    for number, run in enumerate(runs, start=1):
        design = load_design(run.design)
        interest = [
            f"{start}{name}{ending}"
            for start in ("", "trial_type.")
            for name in dcm.conditions
            for ending in ("", *(f"_{kind}" for kind in DERIVATIVES))
        ]
        # The whole mask is read, so that the bad scans are those that the GLM finds.
        effects = run.effects or [name for name in interest if name in design]
        whole = read_percent_series(
            run.bold, run.mask, run.censored, per_voxel=True, rule=rule, design=design, effects=effects
        )
        bad.append(whole.bad)
        nuisance = with_censoring(design.drop(columns=interest, errors="ignore"), whole.bad, (), 0)
        series = whole.series[:, grid.mask[whole.grid.mask]]
        usable &= series.std(axis=0) > 0
        adjusted.append(
            adjusted_series(series.astype(float), design.filter(items=interest).to_numpy(), nuisance.to_numpy())
        )
        confound_files.append(folder / f"confounds{number}.tsv")
        save_design(confound_files[-1], nuisance)

    columns = {}
    rows = []
    for name, inside in members.items():
        if not (inside := inside & usable).any():
            raise InputError(f"The region '{name}' of {dcm.file.name} is empty: all of its voxels are constant.")
        columns[name], share = eigenvariates([series[:, inside] for series in adjusted])
        centre = grid.positions[inside].mean(axis=0)
        shared = np.count_nonzero(overlap[overlap > 0][inside] > 1)
        rows.append((name, inside.sum(), shared, *centre, share))
    series_files = [folder / f"timeseries{number}.tsv" for number in range(1, len(runs) + 1)]
    for index, path in enumerate(series_files):
        save_design(path, pd.DataFrame({name: column[index] for name, column in columns.items()}))
    header = ["region", "voxels", "shared_voxels", "x", "y", "z", "first_component_percent"]
    write_table(folder / "regions.tsv", pd.DataFrame(rows, columns=header))
    return series_files, confound_files, folder / "regions.tsv", bad
