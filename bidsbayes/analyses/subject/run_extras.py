"""What else is made from a run's series: a check of its response, its trials, and a seed's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from bidsbayes.geometry import Domain
from bidsbayes.glm import Design, with_ppi
from bidsbayes.glm.likelihood import Likelihood
from bidsbayes.glm.response_check import check_response
from bidsbayes.glm.single_trials import estimate_trials
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.model import RunSettings
from bidsbayes.inputs.regions import RegionOfInterest
from bidsbayes.io.files import original_text, write_table
from bidsbayes.io.images import image_name, write_volumes


@dataclass(frozen=True, eq=False)
class RunTrials:
    """A run's trials, with the cells of their file as they were ``written``, and the ``times`` of its scans."""

    written: pd.DataFrame
    times: np.ndarray

    @classmethod
    def read(cls, path: Path, times: np.ndarray) -> Self:
        """From the table that was saved with the run's design."""
        return cls(pd.read_table(path, dtype=str, keep_default_na=False), times)

    @property
    def table(self) -> pd.DataFrame:
        """``onset``, ``duration`` and ``trial_type``."""
        timing = self.written[["onset", "duration"]].astype(float)
        return timing.assign(trial_type=self.written["trial_type"].map(original_text))


def seeded_design(
    design: pd.DataFrame,
    effects: Sequence[str],
    trials: RunTrials,
    seed: RegionOfInterest,
    grid: Domain,
    series: np.ndarray,
) -> Design:
    """The design with a seed's mean series, and its interaction with each condition."""
    inside = seed.places(grid)
    inside[inside] = np.isfinite(series[:, inside]).all(axis=0) & series[:, inside].any(axis=0)
    if not inside.any():
        raise InputError(
            f"the seed '{seed.name}' holds no voxel of the run's mask. Check that it is in the run's space."
        )
    held = set(trials.table["trial_type"])
    conditions = [name for name in design.columns if name in held]
    whole = Design(design, tuple(dict.fromkeys([*effects, *conditions])))
    seeded = with_ppi(whole, series[:, inside].mean(axis=1, dtype=float), seed.name, conditions)
    return Design(seeded.matrix, (*effects, *seeded.effects[len(whole.effects) :]))


def write_run_extras(
    series: np.ndarray,
    grid: Domain,
    design: pd.DataFrame,
    likelihood: Likelihood,
    trials: RunTrials,
    settings: RunSettings,
    folder: Path,
    n_threads: int | None = None,
) -> dict[str, Path]:
    """Write a run's further files into a working folder. Returns them by their keys in the table of outputs."""
    files = {}
    if likelihood.grid.size < grid.size:
        series = series[:, grid.shared_with(likelihood.grid)]
    # A seed takes up the task's response, and a finite impulse response has no shape to check.
    if not settings.ppi and trials.table["trial_type"].isin(likelihood.effects).any():
        files["response"] = folder / "response.tsv"
        write_table(files["response"], check_response(series, design, likelihood, trials.table, trials.times))
    if settings.single_trials:
        nuisance = design.drop(columns=list((likelihood.basis or likelihood).effects))
        whiten = settings.ar_order > 0
        found = estimate_trials(
            series, likelihood.grid, trials.table, nuisance, trials.times, whiten=whiten, n_threads=n_threads
        )
        files |= {"trial_estimates": folder / image_name("trials.nii.gz", grid), "trials": folder / "trials.tsv"}
        write_volumes(files["trial_estimates"], found.grid, found.estimates)
        trials.written.loc[found.trials.index].to_csv(files["trials"], sep="\t", index=False, lineterminator="\n")
    return files
