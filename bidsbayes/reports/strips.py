"""What draws a saved result's maps."""

from typing import Any

from bidsbayes.derivatives.store import SavedResult
from bidsbayes.geometry import SurfaceGrid
from bidsbayes.plotting.cortex import CortexViews
from bidsbayes.plotting.slices import Slicer, Strips
from bidsbayes.reports.faceless import faceless_underlay


def strips_of(saved: SavedResult[Any]) -> Strips:
    """Views of its cortex, or else slices over its underlay."""
    if isinstance(domain := saved.domain(), SurfaceGrid):
        return CortexViews(domain)
    return Slicer(domain.mask_image(), faceless_underlay(saved, for_slices=True))
