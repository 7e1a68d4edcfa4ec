"""Filling a template, and writing the page."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bidsbayes import __version__
from bidsbayes.derivatives.output_folder import save_page
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.reports.figures import save_figures


@cache
def _templates() -> Environment:
    """It keeps the templates compiled, for every further page."""
    templates = Environment(
        loader=PackageLoader("bidsbayes.reports"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["csp_hash"] = _csp_hash
    return templates


def _csp_hash(text: str) -> str:
    """How a Content-Security-Policy names the one style sheet or script that it allows."""
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def write_page(path: Path, template: str, figures: FigureFormat | None = None, **content: Any) -> Path:
    """Write a page that needs no other file and no network, and save its figures if there is a format."""
    save_page(path, _templates().get_template(template).render(version=__version__, **content))
    save_figures(path, content, figures)
    return path
