"""Real runs and real people, into which effects of a known size can be put."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from common import DATA, in_memory
from nilearn.masking import compute_epi_mask
from scipy import ndimage

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm import GlmFit, fit_glm, make_design
from bidsbayes.group import GroupFit, fit_group

RUNS = {"forrest-objects-preproc": 2.0, "forrest-objects": 2.0, "opennft-feedback": 1.97, "spm-auditory-preproc": 7.0}


@dataclass(frozen=True, eq=False)
class RealRun:
    """``series`` is ``(N, T)``, in percent of each voxel's mean."""

    grid: MaskedGrid
    series: np.ndarray
    events: pd.DataFrame
    motion: pd.DataFrame | None
    repetition_time: float

    @classmethod
    def read(cls, name: str, smoothing: float = 0.0) -> RealRun:
        """One of the ``RUNS``, after smoothing with an sd of this many voxels."""
        folder = DATA / "fmri" / name
        bold = in_memory(next(folder.rglob("*_bold.nii.gz")))
        grid = MaskedGrid.from_image(
            bold, next(map(nib.load, folder.rglob("*_mask.nii.gz")), None) or compute_epi_mask(bold)
        )
        grid = grid.restricted(bold.dataobj[grid.mask].min(axis=1) > 0)
        series = ndimage.gaussian_filter(bold.dataobj, smoothing, axes=(0, 1, 2))[grid.mask]
        confounds = next(map(pd.read_table, folder.rglob("*_timeseries.tsv")), None)
        motion = None if confounds is None else confounds.filter(regex="^(trans|rot)_.$")
        events = pd.read_table(next(folder.rglob("*_events.tsv")))
        return cls(grid, 100 * series / series.mean(axis=1, keepdims=True), events, motion, RUNS[name])

    def whitened(self, rng: np.random.Generator) -> RealRun:
        """White noise of the same size instead."""
        noise = rng.standard_normal(self.series.shape, np.float32)
        return replace(self, series=100 + np.median(self.series.std(axis=1)) * noise)

    def design(self, invented: pd.DataFrame | None = None) -> Any:
        """The command's default design, with any conditions that never happened."""
        events = pd.concat([self.events, invented])
        return make_design(events, self.series.shape[1], self.repetition_time, confounds=self.motion)

    def invent(self, rng: np.random.Generator, names: Sequence[str], *, blocks: bool = False) -> pd.DataFrame:
        """Events of 4 s at random, or regular blocks of 14 to 30 s, that these conditions take in turn."""
        end = self.series.shape[1] * self.repetition_time - 10
        duration = rng.uniform(14, 30) if blocks else 4.0
        gaps = np.full(1000, 2 * duration) if blocks else rng.uniform(8, 24, 1000)
        onsets = np.cumsum(gaps) - rng.uniform(0, gaps[0])
        onsets = onsets[onsets < end]
        return pd.DataFrame({"onset": onsets, "duration": duration, "trial_type": np.resize(names, len(onsets))})

    def fit_lags(self, rng: np.random.Generator, count: int, truth: np.ndarray) -> tuple[GlmFit, list[str]]:
        """A finite impulse response of eight lags for each of some invented conditions, and its effects.

        ``(N,)`` is added as the peak of the first one's response.
        """
        design, n_scans = self.design(), self.series.shape[1]
        lags = {}
        for condition in range(count):
            events = np.isin(np.arange(n_scans), rng.choice(n_scans - 8, n_scans // 12, replace=False))
            lags |= {f"new{condition}_{lag}": 1.0 * np.roll(events, lag) for lag in range(8)}
        response = np.array([0, 0.4, 1, 0.9, 0.4]) @ list(lags.values())[:5]
        bold = self.grid.image(self.series + np.outer(truth, response).astype(np.float32))
        return fit_glm(bold, design.matrix.assign(**lags), mask=self.grid.mask_image(), effects=list(lags)), list(lags)

    def fit(self, invented: pd.DataFrame, truth: np.ndarray | None = None, **options: Any) -> GlmFit:
        """With ``(N,)`` added as the effect of the first invented condition."""
        design, series = self.design(invented), self.series
        if truth is not None:
            series = series + np.outer(truth, design.matrix[invented["trial_type"].iloc[0]]).astype(np.float32)
        mask = self.grid.mask_image()
        return fit_glm(self.grid.image(series), design.matrix, mask=mask, effects=design.effects, **options)


@dataclass(frozen=True, eq=False)
class RealPeople:
    """The reappraisal study's contrast images, ``(30, N)``, in which zero stands for missing."""

    grid: MaskedGrid
    maps: np.ndarray

    @classmethod
    def read(cls) -> RealPeople:
        """At the voxels of the study's mask."""
        folder = DATA / "fmri/wager-reappraisal-group"
        mask = nib.load(next(folder.glob("*_mask.nii.gz")))
        grid = MaskedGrid.from_image(mask, mask)
        return cls(grid, np.array([nib.load(p).get_fdata()[grid.mask] for p in sorted(folder.rglob("sub-*.nii.gz"))]))

    def standard_error(self, count: int) -> float:
        """Of the difference between two halves of this many people, at the median voxel."""
        return float(np.median(self.maps.std(axis=0, ddof=1)) * 2 / np.sqrt(count))

    def split(self, count: int, truth: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, pd.DataFrame]:
        """Random people's maps, with ``(N,)`` added to the first half, and a design of ``mean`` and ``first``."""
        maps, first = rng.permutation(self.maps)[:count], np.arange(count) < count // 2
        return maps + np.outer(first, truth) * (maps != 0), pd.DataFrame({"mean": 1.0, "first": 1.0 * first})

    def fit(self, maps: np.ndarray, design: pd.DataFrame, **options: Any) -> GroupFit:
        """With no first-level variances, which the study lacks."""
        return fit_group([*map(self.grid.image, maps)], None, design, mask=self.grid.mask_image(), **options)
