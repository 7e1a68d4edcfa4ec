"""Figures as images inside a page."""

import base64
import io
from dataclasses import dataclass

from matplotlib.figure import Figure

from bidsbayes.plotting.style import drawing

DPI = 110


@dataclass(frozen=True)
class Picture:
    """A ``data:`` address, with the size in pixels that the page should reserve, and the figure that it shows."""

    source: str
    width: int
    height: int
    figure: Figure


@drawing()
def to_picture(figure: Figure) -> Picture:
    """Render a figure. WebP keeps a page of brain slices several times smaller than PNG does."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="webp", dpi=DPI, pil_kwargs={"quality": 92, "method": 2})
    width, height = (figure.get_size_inches() * DPI).astype(int)
    return Picture(f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}", width, height, figure)
