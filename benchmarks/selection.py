"""Model selection: speed, and whether the evidence tells real regressors from shams in real runs."""

from collections.abc import Iterator

import nibabel as nib
import numpy as np
import pandas as pd
from common import DATA, in_memory, seconds, show
from glm_accuracy import RUNS
from nilearn.masking import compute_epi_mask

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm import Design, fit_glm, make_design
from bidsbayes.glm.comparison import compare_designs
from bidsbayes.inference import compare_models
from bidsbayes.spatial.evidence import jackknife_error


def speed() -> Iterator[dict[str, object]]:
    """With exceedance, on weak evidence, which is the slowest."""
    for voxels, subjects, models in ((60_000, 20, 3), (60_000, 300, 2), (2000, 300, 3), (2000, 20, 8)):
        evidence = np.random.default_rng(0).normal(size=(voxels, subjects, models))
        times = {
            method: seconds(lambda e=evidence, m=method: compare_models(e, m), 1) for method in ("variational", "exact")
        }
        yield {"voxels": voxels, "subjects": subjects, "models": models, **times}


def load_runs(name: str, repetition_time: float) -> Iterator[tuple[tuple[MaskedGrid, np.ndarray], Design]]:
    """Each run's grid and series in percent, and its design."""
    folder = DATA / "fmri" / name
    for path, events in zip(*(sorted(folder.rglob(f"*_{end}")) for end in ("bold.nii.gz", "events.tsv")), strict=True):
        bold = in_memory(path)
        grid = MaskedGrid.from_image(
            bold, next(map(nib.load, folder.rglob("*_mask.nii.gz")), None) or compute_epi_mask(bold)
        )
        grid = grid.restricted(bold.dataobj[grid.mask].min(axis=1) > 0)
        series, motion = bold.dataobj[grid.mask].T, path.parent.glob(f"{events.name[:-10]}*timeseries.tsv")
        confounds = next((pd.read_table(table).filter(regex="^(trans|rot)_.$") for table in motion), None)
        design = make_design(pd.read_table(events), len(series), repetition_time, confounds=confounds)
        yield (grid, 100 * series / series.mean(axis=0)), design


def real_runs(name: str, repetition_time: float, n_shams: int = 20) -> dict[str, object]:
    """Shams are random events or random blocks. Each real condition is also removed in turn."""
    (runs, designs), rng = zip(*load_runs(name, repetition_time), strict=True), np.random.default_rng(17)
    real = [design.matrix[list(design.effects)] for design in designs]
    nuisance = [design.matrix.drop(columns=list(design.effects)) for design in designs]

    def gain(large: list[pd.DataFrame], small: list[pd.DataFrame]) -> tuple[float, float]:
        one, other = compare_designs(runs, {"a": large, "b": small}, nuisance).evidence.values()
        return one.total - other.total, jackknife_error(one.replicates - other.replicates)

    def alone(effects: list[pd.DataFrame]) -> np.ndarray:
        images = [grid.image(series.T) for grid, series in runs]
        tables = [*map(pd.DataFrame.join, effects, nuisance, strict=True)]
        found = fit_glm(images, tables, effects=list(effects[0])).evidence
        return np.array([found.total, found.error])

    def with_sham(effects: pd.DataFrame, length: float) -> pd.DataFrame:
        slots = np.arange(0, len(effects) * repetition_time - 10, length + 2)
        events = pd.DataFrame({"onset": rng.choice(slots, len(slots) // 3, replace=False), "duration": length})
        return effects.join(make_design(events.assign(trial_type="sham"), len(effects), repetition_time).matrix["sham"])

    shams = [[with_sham(one, length) for one in real] for length in np.resize([2.0, 16.0], n_shams)]
    gains, separate = np.array([gain(sham, real) for sham in shams]), np.array([*map(alone, shams[:4])])
    losses = np.array([gain(real, [one.drop(columns=condition) for one in real]) for condition in real[0]])
    return {
        "run": name,
        "sham median": np.median(gains[:, 0]),
        "worst": gains[:, 0].max(),
        "over 3 + 2 se": int(np.sum(gains[:, 0] > 3 + 2 * gains[:, 1])),
        "separate fits, worst": separate[:, 0].max() - alone(real)[0],
        "their se": separate[:, 1].mean(),
        "real losses": np.sort(losses[:, 0]).round().astype(int).tolist(),
        "least in se": (losses[:, 0] / losses[:, 1]).min(),
    }


if __name__ == "__main__":
    show("Shams and real conditions", [real_runs(*run) for run in (RUNS | {"haxby-slice": 2.5}).items()])
    show("Speed", list(speed()))
