"""Subjects' maps in a multi-site study of patients and controls."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy.spatial import KDTree

from bidsbayes.geometry import MaskedGrid
from bidsbayes.simulate.fields import smooth_noise, sparse_effect


@dataclass(frozen=True, eq=False)
class SimulatedGroup:
    """Images for each subject, a design of ``mean`` and centred ``patients``, and the true ``(N,)`` map of each."""

    effects: list[Nifti1Image]
    variances: list[Nifti1Image]
    design: pd.DataFrame
    sites: np.ndarray
    truth: dict[str, np.ndarray]


def simulate_group(
    grid: MaskedGrid,
    n_subjects: int,
    n_sites: int,
    rng: np.random.Generator,
    *,
    fwhm: float = 2.0,
    strength: float = 1.0,
    heterogeneity: float = 0.0,
) -> SimulatedGroup:
    """Sites with sds up to three times apart, 20% to 80% patients, and offsets that follow that share.

    The noise is smooth, by ``fwhm`` voxels, and grows with the group so that the effects stay about as hard to find.
    ``heterogeneity`` is the sd between sites of the patients' effect, as a share of it.
    """
    site = np.arange(n_subjects) % n_sites
    shares = np.linspace(0.2, 0.8, n_sites) if n_sites > 1 else np.array([0.5])
    sizes = np.bincount(site)
    patients = np.arange(n_subjects) // n_sites < np.clip(np.rint(shares * sizes), 1, sizes - 1)[site]
    design = pd.DataFrame({"mean": 1.0, "patients": patients - patients.mean()})
    truth = {name: sparse_effect(grid, max(2, grid.mask.sum() // 4000), rng) for name in design}

    level = 0.14 * np.sqrt(n_subjects) / strength
    sds = level * rng.permutation(np.geomspace(0.5, 1.5, n_sites) if n_sites > 1 else [1.0])[site, None]
    own = level * rng.uniform(0.4, 1.2, (n_subjects, 1)) * np.exp(0.2 * smooth_noise(grid.mask, 1, 6, rng))
    offsets = (shares - 0.5)[:, None] * (1 + 0.5 * smooth_noise(grid.mask, 1, 8, rng))
    slopes = truth["patients"] * rng.normal(1, heterogeneity, (n_sites, 1))
    values = truth["mean"] + design[["patients"]].to_numpy() * slopes[site] + offsets[site]
    values += sds * smooth_noise(grid.mask, n_subjects, fwhm, rng) + own * smooth_noise(
        grid.mask, n_subjects, fwhm / 2, rng
    )
    return SimulatedGroup([*map(grid.image, values)], [*map(grid.image, own**2)], design, site, truth)


def random_atlas(grid: MaskedGrid, n_regions: int, rng: np.random.Generator) -> np.ndarray:
    """Labels ``(N,)`` from one upwards: each voxel joins the nearest of some random ones."""
    return KDTree(rng.choice(grid.positions, n_regions, replace=False)).query(grid.positions)[1] + 1


def regional_subjects(
    grid: MaskedGrid,
    labels: np.ndarray,
    effect: np.ndarray,
    covariance: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> list[Nifti1Image]:
    """Subjects' maps: the effect, a shift of each region with this covariance, and smooth noise of unit variance."""
    shifts = rng.multivariate_normal(np.zeros(len(covariance)), covariance, count)
    return [*map(grid.image, effect + shifts[:, labels - 1] + smooth_noise(grid.mask, count, 1.5, rng))]
