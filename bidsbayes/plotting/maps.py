"""Figures of maps over the brain, at any level."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from nibabel import Nifti1Image
from scipy.special import logit, stdtrit

from bidsbayes.glm import VoxelClass
from bidsbayes.glm.likelihood import Likelihood
from bidsbayes.inputs.images import image_like
from bidsbayes.plotting.slices import Row, Strips
from bidsbayes.plotting.style import COOL, WARM

CLASSICAL_P = 0.001


def _two_sided(cut: float, limit: float) -> ListedColormap:
    """Blues below ``-cut`` and orange to yellow above it, with grey for the values that are not drawn."""
    values = np.linspace(-limit, limit, 255)
    strength = np.clip((np.abs(values) - cut) / (limit - cut), 0, 1)
    colours = np.where(values[:, None] > 0, WARM(strength), COOL(strength))
    colours[np.abs(values) < cut - limit / 127] = (0.25, 0.25, 0.25, 1)
    return ListedColormap(colours)


def _top(values: np.ndarray, percentile: float) -> float:
    return float(np.percentile(np.abs(values[values != 0]), percentile)) if values.any() else 1.0


def largest_shown(decided_effects: np.ndarray, threshold: float) -> float:
    """The effect that gets the brightest colour."""
    return max(_top(decided_effects, 98), 2 * threshold)


def decided_row(effect: Nifti1Image, classes: np.ndarray, threshold: float, probability: float, unit: str = "") -> Row:
    """The effect where the classes are activated or deactivated, and where they are negligible."""
    values = effect.get_fdata()
    decided = (classes == VoxelClass.ACTIVATED) | (classes == VoxelClass.DEACTIVATED)
    negligible = classes == VoxelClass.NEGLIGIBLE
    highest = largest_shown(values[decided], threshold)
    above = f"above {threshold:.3g}{unit} (orange)"
    below = f"below {-threshold:z.3g}{unit} (blue)"
    shown = f"{above}, {below} or between them (hatched)" if negligible.any() else f"{above} or {below}"
    return Row(
        f"Effect {shown}, with probability {probability:g}",
        image_like(effect, np.where(decided, values, np.nan)),
        _two_sided(threshold, highest),
        (-highest, highest),
        negligible=image_like(effect, negligible.astype(np.uint8)),
        quantity="Effect (% signal change)" if unit else "Effect",
    )


def plot_contrast(
    slicer: Strips,
    images: Mapping[str, Nifti1Image],
    slices: Sequence[int],
    *,
    unit: str,
    threshold: float,
    probability: float,
    degrees_of_freedom: int,
) -> Figure:
    """What the PPM and any joint one decide, the classical t, the mean and sd. ``images`` are named as their files."""
    effect, variance, t, classes = (images[kind].get_fdata() for kind in ("effect", "variance", "t", "classes"))
    sd = np.sqrt(variance)
    t_cut = float(stdtrit(degrees_of_freedom, 1 - CLASSICAL_P))
    t_top = max(2 * t_cut, _top(t, 99.9))
    top = _top(effect, 99.8)

    def image(values: np.ndarray) -> Nifti1Image:
        return image_like(images["effect"], values)

    units = " (% signal change)" if unit else ""
    rows = [
        decided_row(images["effect"], classes, threshold, probability, unit),
        Row(
            f"Classical t of the unsmoothed data, at p < {CLASSICAL_P} uncorrected",
            image(np.where(np.abs(t) > t_cut, t, np.nan)),
            _two_sided(t_cut, t_top),
            (-t_top, t_top),
        ),
        Row(f"Posterior mean{units}", image(effect), "RdBu_r", (-top, top)),
        Row(f"Posterior standard deviation{units}", image(sd), "viridis", (0, _top(sd, 99))),
    ]
    if "joint_ppm" in images:
        joint = images["joint_ppm"].get_fdata()
        title = f"Joint probability: these voxels all exceed {threshold:g}{unit}, with probability {probability:g}"
        rows.insert(1, Row(title, image(np.where(joint > probability, joint, np.nan)), WARM, (probability, 1)))
    return slicer.draw(rows, slices)


def plot_evidence(slicer: Strips, log_bayes_factor: Nifti1Image, probability: float, title: str) -> Figure:
    """A log Bayes factor, where it decides either way."""
    values = log_bayes_factor.get_fdata()
    cut = float(logit(probability))
    top = max(3 * cut, _top(values, 99.8))
    shown = image_like(log_bayes_factor, np.where(np.abs(values) > cut, values, np.nan))
    row = Row(f"Log Bayes factor for (orange) or against (blue) {title}", shown, _two_sided(cut, top), (-top, top))
    return slicer.draw([row], slicer.through_peak(log_bayes_factor, cut))


def plot_any_effect(slicer: Strips, ppm: Nifti1Image, probability: float) -> Figure:
    """An F contrast's PPM, where it passes."""
    values = ppm.get_fdata()
    shown = image_like(ppm, np.where(values > probability, values, np.nan))
    row = Row("Posterior probability that any of the effects is present", shown, WARM, (probability, 1))
    return slicer.draw([row], slicer.through_peak(ppm, probability, smoothed=True))


def plot_noise(slicer: Strips, likelihood: Likelihood) -> Figure:
    """The noise's standard deviation and its correlation between successive scans."""
    grid = likelihood.grid
    sd = likelihood.noise_sd
    top = max(0.3, _top(likelihood.autocorrelation, 99.5))
    rows = [
        Row("Noise standard deviation (% of the mean)", grid.image(sd), "viridis", (0, _top(sd, 98))),
        Row(
            "Noise correlation between successive scans", grid.image(likelihood.autocorrelation), "RdBu_r", (-top, top)
        ),
    ]
    return slicer.draw(rows, slicer.choose())


def plot_probabilities(slicer: Strips, maps: Mapping[str, Nifti1Image], slices: Sequence[int]) -> Figure:
    """Maps of probabilities, by their titles, with no threshold."""
    return slicer.draw([Row(title, image, "inferno", (0, 1)) for title, image in maps.items()], slices)
