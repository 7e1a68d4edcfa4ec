"""Saving a report's figures as files."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from nibabel import Nifti1Image

from bidsbayes.derivatives.folders import FiguresFolder
from bidsbayes.derivatives.records import FiguresRecord
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.inputs.dense import DenseImage
from bidsbayes.io.images import write_image
from bidsbayes.io.names import file_labels
from bidsbayes.plotting.style import drawing
from bidsbayes.reports.canvas import Picture

PRINT_DPI = 300
# Text stays editable, and is not in the Type 3 fonts that journals refuse. The same figure gives the same bytes.
_FOR_PRINT: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "bidsbayes"}
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}

type Named = Iterator[tuple[str, Figure | Nifti1Image]]


@dataclass(frozen=True)
class Extras:
    """Figures and images that are no part of the page, and are made only to be saved."""

    make: Callable[[], Named]


def save_figures(report: Path, content: Mapping[str, Any], kind: FigureFormat | None) -> None:
    """Save every picture in a report's content, and its extras, in place of those saved before.

    With no format, figures that were saved before are drawn again in theirs, so they never show older results.
    """
    saved = FiguresFolder.from_report(report)
    earlier = saved.readable_record()
    if not (kind := kind or (earlier.Format if earlier else None)):
        return
    record = FiguresRecord(Format=kind, Fingerprint=saved.fingerprint(kind))
    taken: set[str] = set()
    with saved.saving(record) as stage:
        for name, item in _found_in(content, report.stem):
            while name.casefold() in taken:
                name += "+"
            taken.add(name.casefold())
            if isinstance(item, Figure):
                stage(saved.path(f"{name}.{kind}")).write_bytes(_rendered(item, kind))
            else:
                extension = "dscalar.nii" if isinstance(item, DenseImage) else "nii.gz"
                write_image(stage(saved.path(f"{name}.{extension}")), item)


def _found_in(content: Any, name: str) -> Named:
    """A picture is named after the ``id`` of the nearest section that holds it, and the keys that lead to it."""
    match content:
        case Picture():
            yield name, content.figure
        case Extras():
            yield from content.make()
        case dict():
            for key, value in content.items():
                label = "" if key == "picture" else f"_{file_labels([str(key)])[str(key)]}"
                if isinstance(value, Picture | Extras | dict | list):
                    yield from _found_in(value, content.get("id", name) + label)
        case list():
            for number, value in enumerate(content, start=1):
                yield from _found_in(value, f"{name}-{number}")


@drawing()
def _rendered(figure: Figure, kind: FigureFormat) -> bytes:
    buffer = io.BytesIO()
    with rc_context(_FOR_PRINT):
        figure.savefig(buffer, format=kind, dpi=PRINT_DPI, metadata=_UNDATED[kind])
    return buffer.getvalue()
