"""Figures of a group: its subjects, its sites and its models."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from nibabel import Nifti1Image

from bidsbayes.geometry import Domain
from bidsbayes.plotting.slices import Row, Strips, cluster_centres
from bidsbayes.plotting.style import BLUE, RED, WIDTH_INCHES, despine, drawing, shortened


@drawing()
def plot_quality(subjects: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    """A dot for each subject, by site, in one panel for each column that has values."""
    sites = sorted(subjects["site"].unique())
    columns = [column for column in titles if subjects[column].notna().any()]
    figure = Figure(figsize=(WIDTH_INCHES, 0.9 + 0.3 * len(sites)), layout="constrained")
    heights = subjects["site"].map(sites.index) + 0.5 * (np.arange(len(subjects)) * 0.618 % 1 - 0.5)
    colours = np.where(subjects.get("weight", pd.Series(1, subjects.index)) < 1, RED, BLUE)
    for axes, column in zip(figure.subplots(1, len(columns), sharey=True, squeeze=False)[0], columns, strict=True):
        axes.scatter(subjects[column], heights, s=12, c=colours, alpha=0.7, linewidths=0)
        axes.set_yticks(range(len(sites)), [shortened(site, 20) for site in sites])
        axes.set(xlabel=titles[column], ylim=(len(sites) - 0.5, -0.5))
        despine(axes)
    return figure


def plot_coverage(slicer: Strips, count: Nifti1Image, n_subjects: int) -> Figure:
    """How many subjects have data at each voxel."""
    return slicer.draw([Row("Subjects at each voxel", count, "viridis", (0, n_subjects))], slicer.choose())


def plot_heterogeneity(
    slicer: Strips, sd: Nifti1Image, at_new_site: Nifti1Image, without_any_site: Nifti1Image, slices: Sequence[int]
) -> Figure:
    """A contrast's spread between sites, and what is left of its PPM at a new site or without one."""
    rows = [
        Row("Standard deviation between sites", sd, "viridis", (0, float(np.max(sd.dataobj)) or 1)),
        Row("Probability of exceeding the threshold at a new site", at_new_site, "inferno", (0, 1)),
        Row("The lowest probability when any one site is left out", without_any_site, "inferno", (0, 1)),
    ]
    return slicer.draw(rows, slices)


@drawing()
def plot_site_effects(peaks: pd.DataFrame, grid: Domain, mean: Nifti1Image, variance: Nifti1Image) -> Figure:
    """A forest plot at each peak: the sites' own estimates above the posterior, with 95% intervals."""
    sites = list(peaks["site"].unique())
    by_peak = [rows for _, rows in peaks.groupby("peak")]
    figure = Figure(figsize=(WIDTH_INCHES, 1 + 0.22 * len(sites)), layout="constrained")
    for axes, rows in zip(figure.subplots(1, len(by_peak), sharey=True, squeeze=False)[0], by_peak, strict=True):
        position = rows[["x", "y", "z"]].iloc[0].to_numpy(float)
        place = grid.distances(position).argmin()
        middle, spread = (np.asarray(image.dataobj)[grid.mask][place] for image in (mean, variance))
        heights = rows["site"].map(sites.index)
        axes.errorbar(rows["estimate"], heights, xerr=1.96 * rows["sd"], fmt="s", ms=4, color=BLUE)
        axes.errorbar(middle, len(sites), xerr=1.96 * np.sqrt(spread), fmt="D", color=RED)
        axes.axvline(0, color="grey", lw=0.7)
        axes.set_yticks(range(len(sites) + 1), [*(shortened(site, 20) for site in sites), "posterior"])
        axes.set(title=", ".join(f"{value:.0f}" for value in position), ylim=(len(sites) + 0.6, -0.6))
        despine(axes)
    return figure


def plot_selection(
    slicer: Strips,
    grid: Domain,
    winner: Nifti1Image,
    models: Sequence[str],
    probability: float,
    maps: Sequence[tuple[str, Nifti1Image]],
) -> Figure:
    """Where each model wins, above titled maps of probabilities. ``winner`` counts the models from one."""
    numbers = grid.nearest(winner)
    centres = []
    for number in range(1, len(models) + 1):
        centres += cluster_centres(grid, numbers == number)[:1]
    colours = ListedColormap(np.resize(colormaps["tab10"](range(10)), (len(models), 4)))
    ticks = None
    if len(models) < 9:
        ticks = {float(number): shortened(name, 9) for number, name in enumerate(models, start=1)}
    title = f"The model whose protected exceedance is above {probability:g}"
    rows = [Row(title, grid.image(np.where(numbers > 0, numbers, np.nan)), colours, (0.5, len(models) + 0.5), ticks)]
    rows += [Row(name, image, "inferno", (0, 1)) for name, image in maps]
    return slicer.draw(rows, slicer.choose(centres))
