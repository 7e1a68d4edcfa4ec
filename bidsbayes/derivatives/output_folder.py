"""The output folder as a whole: whether it may be used, and its top-level files."""

import json
import logging
import platform
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from bidsbayes import __version__
from bidsbayes.derivatives import outputs
from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.derivatives.links import DESCRIPTION, remember_inputs
from bidsbayes.derivatives.records import without_folders
from bidsbayes.derivatives.store import EDITED, set_aside
from bidsbayes.inputs.errors import InputError, MissingInputError, NothingSelectedError, OutputError, suggest
from bidsbayes.inputs.text import read_json
from bidsbayes.io.arrays import FORMAT_VERSION, check_format
from bidsbayes.io.files import digest, file_digest, staged, write_json
from bidsbayes.io.names import file_labels
from bidsbayes.statsmodel import StatsModel

logger = logging.getLogger(__name__)

ANALYSES = "analyses"
_NOT_YET_BIDS = (
    "*.html",
    "/group",
    "/figures",
    "/models",
    "/logs",
    f"/{ANALYSES}",
    f"/{EDITED}",
    "*_boldref.nii.gz",
    "*_statmap.*",
    "*_likelihood.*",
    "*_design.tsv",
    "*_excerpt.npz",
    "*_evidence.*",
    "*_clusters.tsv",
    "*_underlay.nii.gz",
    "*_geometry.npz",
    "*.dscalar.nii",
    "*_den-*_mask.json",
    "*_space-fs*_mask.json",
    "*_desc-labels_dseg.*",
    "*_contrast-*",
    "*_xfm.*",
    "*_biasfield.nii.gz",
    "*_volumes.tsv",
    "*_model-*",
    "*_timeseries.*",
    "*_response.tsv",
    "*_curves.tsv",
    "*_betaseries.*",
    *(f"*_{output.ending}" for output in outputs.DCM.values() if not output.of_run),
)
_PAGE_SEAL = re.compile(r"<!-- bidsbayes ([0-9a-f]{64}) -->\n\Z")
_PAGE_FOOTER = "<footer>Made by bidsbayes "


def named_folder(out_dir: Path, name: str | None) -> Path:
    """Where an analysis is. One with a name has an output folder of its own, inside ``out_dir``."""
    return out_dir / ANALYSES / name if name else out_dir


def top_folder(folder: Path) -> Path:
    """The output folder that holds an analysis, named or not."""
    is_named = folder.parent.name == ANALYSES and holds_our_results(folder.parent.parent)
    return folder.parent.parent if is_named else folder


def saved_fits(out_dir: Path, subjects: Sequence[str] = ()) -> list[FitFolder]:
    """The finished fits of these subjects (default: all)."""
    require_results(out_dir)
    everyone = FitFolder.finished(out_dir)
    known = list(dict.fromkeys(fit.entities["sub"] for fit in everyone))
    labels = [label.removeprefix("sub-") for label in subjects]
    for label in labels:
        if label not in known:
            raise NothingSelectedError(f"{out_dir} has no results for sub-{label}. {suggest(label, known)}")
    if not everyone:
        raise NothingSelectedError(f"{out_dir} holds no finished fit. Run the participant level first.")
    return [fit for fit in everyone if not labels or fit.entities["sub"] in labels]


def require_results(out_dir: Path) -> None:
    """Refuse a folder that we did not make."""
    if not holds_our_results(out_dir):
        raise MissingInputError(f"{out_dir} holds no bidsbayes results. Give the OUT_DIR of a participant-level run.")


def holds_our_results(out_dir: Path) -> bool:
    """Whether a folder's description says that we made it."""
    try:
        description = read_json(out_dir / DESCRIPTION)
        ours = description["GeneratedBy"][0]["Name"] == "bidsbayes"
    except InputError, LookupError, TypeError:
        return False
    if ours:
        check_format(description.get("FormatVersion"), out_dir / DESCRIPTION)
    return bool(ours)


def check_outside_inputs(folder: Path, sources: Mapping[str, Path]) -> None:
    """Refuse to write inside an input data set, other than below its ``derivatives`` folder."""
    target = folder.resolve()
    for source in sources.values():
        if target.is_relative_to(source) and source / "derivatives" not in target.parents:
            raise OutputError(
                f"{folder} is inside the input {source}, which is never changed. Choose a folder outside it, or "
                f"one in {source / 'derivatives'}."
            )


def check_output_folder(out_dir: Path, sources: Mapping[str, Path]) -> None:
    """Refuse a folder in which results could overwrite or pollute other data."""
    check_outside_inputs(out_dir, sources)
    if out_dir.exists() and not out_dir.is_dir():
        raise OutputError(f"The output folder {out_dir} is a file. Choose another path.")
    holds_data = (out_dir / DESCRIPTION).exists() or any(out_dir.glob("sub-*"))
    if holds_data and not holds_our_results(out_dir):
        raise OutputError(f"{out_dir} holds another data set, which results could overwrite. Choose a new folder.")


def describe_output_folder(out_dir: Path, sources: Mapping[str, Path]) -> None:
    """Write the top-level files of a derivative data set, keeping what users have added to them."""
    earlier = read_json(out_dir / DESCRIPTION) if (out_dir / DESCRIPTION).exists() else {}
    ignore_file = out_dir / ".bidsignore"
    try:
        description = {
            "Name": "bidsbayes results",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            **earlier,
            "GeneratedBy": [{"Name": "bidsbayes", "Version": __version__}, *earlier.get("GeneratedBy", [])[1:]],
            "FormatVersion": FORMAT_VERSION,
            "DatasetLinks": remember_inputs(out_dir, sources, earlier.get("DatasetLinks", {})),
        }
        ignored = ignore_file.read_text().splitlines() if ignore_file.exists() else []
        ignored += [pattern for pattern in _NOT_YET_BIDS if pattern not in ignored]
        with staged() as stage:
            write_json(stage(out_dir / DESCRIPTION), description)
            stage(ignore_file).write_text("\n".join(ignored) + "\n")
    except OSError as error:
        raise OutputError(f"Cannot write to {out_dir}: {error.strerror}. Choose another folder.") from None


def save_model(out_dir: Path, model: StatsModel, inputs: Sequence[Path] = ()) -> None:
    """Save a model as it was run. A file of that name stays if it was edited, or is one of this run's ``inputs``."""
    content = without_folders(model.content())
    label = file_labels([model.Name])[model.Name]
    path = out_dir / "models" / f"model-{label}_smdl.json"
    if path.exists():
        if _holds(path, content):
            return
        is_ours = _seal_of(path).is_file() and _seal_of(path).read_text() == file_digest(path)
        if not is_ours or any(path.samefile(given) for given in inputs):
            kept = path
            path = path.with_name(f"model-{label}{digest(content)[:8]}_smdl.json")
            logger.info(f"{kept} is left as it is. The model as it was run is {path.name}.")
            if path.exists():
                return
    with staged() as stage:
        write_json(draft := stage(path), content)
        stage(_seal_of(path)).write_text(file_digest(draft))


def _holds(path: Path, content: Mapping[str, Any]) -> bool:
    try:
        return read_json(path) == content
    except InputError:
        return False


def _seal_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def save_page(path: Path, page: str) -> None:
    """Save a report, with a last line by which a later run can tell that nobody has changed it."""
    if path.exists() and not _is_our_page(path.read_text(encoding="utf-8", errors="replace", newline="")):
        set_aside(path, path.parent)
    with staged() as stage:
        stage(path).write_text(f"{page}<!-- bidsbayes {digest(page)} -->\n", encoding="utf-8", newline="")


def _is_our_page(page: str) -> bool:
    if seal := _PAGE_SEAL.search(page[-100:]):
        return digest(page.removesuffix(seal[0])) == seal[1]
    return _PAGE_FOOTER in page and "<!-- bidsbayes " not in page


def save_log(out_dir: Path, level: str, arguments: Mapping[str, Any]) -> None:
    """Save a run's settings and the versions of what it ran on, under a name that no other job has."""
    needs = [need for need in metadata.requires("bidsbayes") or () if "extra" not in need]
    versions = {"bidsbayes": __version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in (re.split(r"[^\w-]", need)[0] for need in needs)}
    content = {"Arguments": json.loads(json.dumps({"level": level, **arguments}, default=str)), "Versions": versions}
    with staged() as stage:
        write_json(
            stage(out_dir / "logs" / f"{datetime.now():%Y%m%d-%H%M%S}_{level}_{secrets.token_hex(3)}.json"), content
        )
