"""How well a posterior recovers a known truth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr
from scipy.stats import mannwhitneyu

ACTIVE = 0.25


@dataclass(frozen=True)
class Scores:
    """Active voxels have a true effect above 0.25, and null voxels exactly zero.

    Coverage is that of 95% intervals. Rates are shares of voxels with P(effect > 0) above 0.95.
    """

    auc: float
    rmse: float
    active_rmse: float
    coverage: float
    active_coverage: float
    hit_rate: float
    null_rate: float


def score(mean: np.ndarray, sd: np.ndarray, truth: np.ndarray) -> Scores:
    """Score maps of any one shape."""
    active = truth > ACTIVE
    null = truth == 0
    error = mean - truth
    z = mean / sd
    covered = np.abs(error) < 1.96 * sd
    found = ndtr(z) > 0.95
    return Scores(
        auc=float(mannwhitneyu(z[active], z[null]).statistic / (active.sum() * null.sum())),
        rmse=float(np.sqrt(np.mean(error**2))),
        active_rmse=float(np.sqrt(np.mean(error[active] ** 2))),
        coverage=float(covered.mean()),
        active_coverage=float(covered[active].mean()),
        hit_rate=float(found[active].mean()),
        null_rate=float(found[null].mean()),
    )


def sham_rate(mean: np.ndarray, sd: np.ndarray) -> float:
    """The share of voxels with P(effect > 0) above 0.999, for a condition that has no effect."""
    return float(np.mean(ndtr(mean / sd) > 0.999))


def dice(labels: np.ndarray, truth: np.ndarray) -> list[float]:
    """The overlap of labels 1, 2 and 3 with the true ones."""
    return [
        float(2 * np.sum((labels == k) & (truth == k)) / (np.sum(labels == k) + np.sum(truth == k))) for k in (1, 2, 3)
    ]
