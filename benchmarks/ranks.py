"""Simulation-based calibration of every estimator (Talts et al. 2018). Usage: python ranks.py [PART_OF_A_NAME]

With no argument, it also draws the manual's rank plots.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from common import show
from matplotlib.figure import Figure
from rank_cases import CASES
from scipy.stats import kstest

from bidsbayes.compute.threads import process_map

PICTURE, BINS = Path(__file__).parents[1] / "docs" / "images" / "ranks.png", 10


def simulation(name: str, seed: int) -> np.ndarray:
    """One simulation's ranks."""
    return CASES[name][0](np.random.default_rng([seed, *name.encode()]))


def summary(name: str, ranks: np.ndarray) -> dict[str, object]:
    """Simulations are independent, so each quantity is tested across them, and the least p-value is corrected."""
    tested = ranks.T[:50]
    return {
        "estimator": name,
        "simulations": len(ranks),
        "90% coverage": np.mean(np.abs(ranks - 0.5) < 0.45),
        "uniform, p": min(1, len(tested) * min(kstest(column, "uniform").pvalue for column in tested)),
    }


def draw(found: dict[str, np.ndarray]) -> None:
    """Histograms, each bar with two standard errors over simulations."""
    figure = Figure(figsize=(11, 1.9 * -(-len(found) // 5)), layout="constrained")
    panels = figure.subplots(-(-len(found) // 5), 5, sharex=True, sharey=True).ravel()
    for axes, (name, ranks) in zip(panels, found.items(), strict=False):
        heights = np.array([np.histogram(row, BINS, (0, 1.0001))[0] * BINS / len(row) for row in ranks])
        error = 2 * heights.std(axis=0) / np.sqrt(len(ranks))
        axes.bar(
            (np.arange(BINS) + 0.5) / BINS,
            heights.mean(axis=0),
            0.9 / BINS,
            yerr=error,
            color="#8fb4d9",
            error_kw={"lw": 0.7},
        )
        axes.axhline(1, color="#c0392b", lw=0.8)
        axes.set_title(name, fontsize=9)
        axes.set(ylim=(0, 2.5), xlim=(0, 1), xticks=(0, 0.5, 1))
    for axes in panels[len(found) :]:
        axes.set_axis_off()
    figure.supxlabel("Rank of the truth")
    figure.savefig(PICTURE, dpi=90)


if __name__ == "__main__":
    found = {}
    for name, (_, count) in CASES.items():
        if all(part in name for part in sys.argv[1:]):
            found[name] = np.array(process_map(partial(simulation, name), range(count), None))
            show(name, [summary(name, found[name])])
    if not sys.argv[1:]:
        draw(found)
