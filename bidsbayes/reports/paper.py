"""The figures of a subject's or a group's maps that are made for a paper."""

from functools import partial
from typing import Any

import numpy as np

from bidsbayes.derivatives.folders import ContrastsFolder
from bidsbayes.inputs.images import image_like
from bidsbayes.io.images import read_map
from bidsbayes.plotting.cortex import CortexViews
from bidsbayes.plotting.ppm import saved_effect_row, strongest_centres
from bidsbayes.plotting.slices import Row, Strips
from bidsbayes.plotting.style import WARM
from bidsbayes.plotting.views import draw_view
from bidsbayes.reports.faceless import faceless_underlay
from bidsbayes.reports.figures import Extras, Named


def paper_figures(saved: ContrastsFolder[Any], slicer: Strips, unit: str) -> Extras:
    """Three views of each contrast, and the image that they show."""
    return Extras(partial(_views, saved, slicer, unit))


def _views(saved: ContrastsFolder[Any], slicer: Strips, unit: str) -> Named:
    grid = saved.domain()
    mask = grid.mask_image()
    for label, summary in saved.contrasts(None).items():
        stem = f"{saved.stem}_contrast-{label}"
        if summary.Test == "t":
            row = saved_effect_row(saved.contrast_file(label, "effect"), unit)
            statistic = "effect"
        else:
            ppm = read_map(saved.contrast_file(label, "ppm")).get_fdata()
            shown = image_like(mask, np.where(ppm > summary.Probability, ppm, np.nan))
            title = f"Where any of the effects is present, with probability {summary.Probability:g}"
            row = Row(title, shown, WARM, (summary.Probability, 1), quantity="Probability")
            statistic = "ppm"
        values = np.nan_to_num(row.image.get_fdata()[grid.mask])
        yield f"{stem}_desc-thresholded_stat-{statistic}_statmap", grid.image(values)
        if isinstance(slicer, CortexViews):
            yield f"{stem}_cortex", slicer.for_paper(row)
            continue
        draw = partial(draw_view, row, mask, faceless_underlay(saved), peaks=strongest_centres(grid, values))
        yield f"{stem}_slices", draw()
        yield f"{stem}_ortho", draw("ortho")
        yield f"{stem}_glass", draw("glass")
