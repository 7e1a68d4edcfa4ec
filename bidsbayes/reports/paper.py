"""The figures of a subject's or a group's maps that are made for a paper."""

from functools import partial
from typing import Any

import numpy as np
from nibabel import Nifti1Image

from bidsbayes.derivatives.folders import ContrastsFolder
from bidsbayes.geometry import MaskedGrid
from bidsbayes.io.images import read_volume
from bidsbayes.plotting.ppm import saved_effect_row, strongest_centres
from bidsbayes.plotting.slices import Row
from bidsbayes.plotting.style import WARM
from bidsbayes.plotting.views import draw_view
from bidsbayes.reports.faceless import faceless_underlay
from bidsbayes.reports.figures import Extras, Named


def paper_figures(saved: ContrastsFolder[Any], unit: str) -> Extras:
    """Three views of each contrast, and the image that they show."""
    return Extras(partial(_views, saved, unit))


def _views(saved: ContrastsFolder[Any], unit: str) -> Named:
    mask = read_volume(saved.file("mask"))
    underlay = faceless_underlay(saved)
    grid = MaskedGrid.from_image(mask, mask)
    for label, summary in saved.contrasts(None).items():
        stem = f"{saved.stem}_contrast-{label}"
        if summary.Test == "t":
            row = saved_effect_row(saved.contrast_file(label, "effect"), unit)
            statistic = "effect"
        else:
            ppm = read_volume(saved.contrast_file(label, "ppm")).get_fdata()
            shown = Nifti1Image(np.where(ppm > summary.Probability, ppm, np.nan), mask.affine)
            title = f"Where any of the effects is present, with probability {summary.Probability:g}"
            row = Row(title, shown, WARM, (summary.Probability, 1), quantity="Probability")
            statistic = "ppm"
        values = np.nan_to_num(row.image.get_fdata()[grid.mask])
        yield f"{stem}_desc-thresholded_stat-{statistic}_statmap", grid.image(values)
        draw = partial(draw_view, row, mask, underlay, peaks=strongest_centres(grid, values))
        yield f"{stem}_slices", draw()
        yield f"{stem}_ortho", draw("ortho")
        yield f"{stem}_glass", draw("glass")
