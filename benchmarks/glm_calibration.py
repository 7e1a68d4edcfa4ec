"""Coverage with the truth drawn from the prior, and false differences between unequal conditions."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from common import show
from scipy.special import ndtr

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm import fit_glm, make_design
from bidsbayes.simulate.fields import fmri_noise, prior_draw, sparse_effect
from bidsbayes.spatial.tuning import RIDGE

SHAPE, N_SCANS, SEEDS = (28, 28, 28), 200, range(100, 108)
GRID = MaskedGrid(np.ones(SHAPE, bool), np.diag([3.0, 3, 3, 1]))
# For each prior: its order and ridge, and a strong and a weak signal's strength.
TRUTHS = {"adaptive": (2, RIDGE, (0.5, 5)), "laplacian": (1, 1e-3, (1, 10)), "global": (0, 0, (2, 10))}


def design_of(labels: list[str], rng: np.random.Generator) -> pd.DataFrame:
    """Fifty 4 s events in random order, with these labels in turn."""
    events = {"onset": 7.5 * np.arange(50), "duration": 4.0, "trial_type": rng.permutation(np.resize(labels, 50))}
    return make_design(pd.DataFrame(events), N_SCANS, 2.0).matrix


def coverage() -> Iterator[dict[str, object]]:
    """The whole fit, with noise and prior strength learnt; and the false share of the voxels that pass 0.95."""
    for (prior, (order, ridge, strengths)), fwhm in product(TRUTHS.items(), (0, 1.5, 2)):
        for strength in strengths:
            covered, risks, false = [], [], []
            for rng in map(np.random.default_rng, SEEDS):
                design, truth = design_of(["a", "b"], rng), prior_draw(SHAPE, order, ridge, strength, rng)
                series = np.outer(design["a"], truth) + fmri_noise(GRID.mask, N_SCANS, rng, fwhm=fwhm)
                fit = fit_glm(GRID.image(series.T), design, effects=["a"], prior=prior, ppm="gaussian")
                posterior = fit.contrast("a").posterior
                covered.append(np.mean(np.abs(posterior.mean - truth) < 1.96 * np.sqrt(posterior.variance)))
                risk = ndtr(-posterior.mean / np.sqrt(posterior.variance))
                risks.extend(risk[risk < 0.05])
                false.extend(truth[risk < 0.05] <= 0)
            scores = {"coverage": np.mean(covered), "expected false": np.mean(risks), "false": np.mean(false)}
            yield {"prior": prior, "noise FWHM": fwhm, "strength": strength, **scores}


def false_differences() -> Iterator[dict[str, object]]:
    """The share of active voxels in which one of two equal activations is the larger, at 0.95."""
    for ratio, fwhm in product((1, 4, 9), (0, 1.5)):
        rates = []
        for rng in map(np.random.default_rng, SEEDS):
            design, truth = design_of(["a"] * ratio + ["b"], rng), sparse_effect(GRID, 8, rng)
            series = np.outer(design["a"] + design["b"], truth) + fmri_noise(GRID.mask, N_SCANS, rng, fwhm=fwhm)
            fit = fit_glm(GRID.image(series.T), design, effects=["a", "b"], ppm="gaussian")
            ppm = fit.contrast("a - b").ppm().get_fdata()
            rates.append([np.mean(tail.ravel()[truth > 0.25] > 0.95) for tail in (ppm, 1 - ppm)])
        yield {
            "trials": f"{ratio} to 1",
            "noise FWHM": fwhm,
            **dict(zip(("a > b", "b > a"), np.mean(rates, axis=0), strict=True)),
        }


if __name__ == "__main__":
    show("Coverage of 95% intervals", list(coverage()))
    show("False differences", list(false_differences()))
