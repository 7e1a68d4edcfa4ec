"""The output folder as a whole: whether it may be used, and its top-level files."""

import json
import platform
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from bidsbayes import __version__
from bidsbayes.derivatives.folders import DCM_ENDINGS, FitFolder
from bidsbayes.inputs.errors import InputError, MissingInputError, NothingSelectedError, OutputError, suggest
from bidsbayes.inputs.text import read_json
from bidsbayes.io.arrays import FORMAT_VERSION, check_format
from bidsbayes.io.files import staged, write_json
from bidsbayes.io.names import file_labels
from bidsbayes.statsmodel import StatsModel

_DESCRIPTION = "dataset_description.json"


_NOT_YET_BIDS = (
    "*.html",
    "/group",
    "/models",
    "/logs",
    "*_boldref.nii.gz",
    "*_statmap.*",
    "*_likelihood.*",
    "*_design.tsv",
    "*_evidence.*",
    "*_clusters.tsv",
    "*_underlay.nii.gz",
    "*_contrast-*",
    "*_xfm.*",
    "*_biasfield.nii.gz",
    "*_volumes.tsv",
    *(f"*_{ending}" for ending in DCM_ENDINGS),
)


def saved_fits(out_dir: Path, subjects: Sequence[str] = ()) -> list[FitFolder]:
    """The finished fits of these subjects (default: all)."""
    if not (out_dir / _DESCRIPTION).is_file() or not holds_our_results(out_dir):
        raise MissingInputError(f"{out_dir} holds no bidsbayes results. Give the OUT_DIR of a participant-level run.")
    labels = [label.removeprefix("sub-") for label in subjects]
    folders = [out_dir / f"sub-{label}" for label in labels] or sorted(out_dir.glob("sub-*/"))
    fits = []
    for folder in folders:
        found = FitFolder.finished(out_dir, folder.name.removeprefix("sub-"))
        if labels and not found:
            known = (path.name.removeprefix("sub-") for path in sorted(out_dir.glob("sub-*/")))
            raise NothingSelectedError(f"{out_dir} has no results for {folder.name}. {suggest(folder.name[4:], known)}")
        fits += found
    if not fits:
        raise NothingSelectedError(f"{out_dir} holds no finished fit. Run the participant level first.")
    return fits


def holds_our_results(out_dir: Path) -> bool:
    """Whether a folder's description says that we made it."""
    try:
        description = read_json(out_dir / _DESCRIPTION)
        ours = description["GeneratedBy"][0]["Name"] == "bidsbayes"
    except InputError, LookupError, TypeError:
        return False
    if ours:
        check_format(description.get("FormatVersion"), out_dir / _DESCRIPTION)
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
    target = out_dir.resolve()
    if target.exists() and not target.is_dir():
        raise OutputError(f"The output folder {out_dir} is a file. Choose another path.")
    described = (target / _DESCRIPTION).exists()
    if not holds_our_results(target) if described else any(target.glob("sub-*")) and not holds_our_results(target):
        raise OutputError(f"{out_dir} holds another data set, which results could overwrite. Choose a new folder.")


def describe_output_folder(out_dir: Path, sources: Mapping[str, Path]) -> None:
    """Write the top-level files of a derivative data set, keeping what users have added to them."""
    earlier = read_json(out_dir / _DESCRIPTION) if (out_dir / _DESCRIPTION).exists() else {}
    description = {
        "Name": "bidsbayes results",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        **earlier,
        "GeneratedBy": [{"Name": "bidsbayes", "Version": __version__}],
        "FormatVersion": FORMAT_VERSION,
        "DatasetLinks": earlier.get("DatasetLinks", {})
        | {name: path.resolve().as_uri() for name, path in sources.items()},
    }
    try:
        with staged() as stage:
            write_json(stage(out_dir / _DESCRIPTION), description)
            if not (out_dir / ".bidsignore").exists():
                stage(out_dir / ".bidsignore").write_text("\n".join(_NOT_YET_BIDS) + "\n")
    except OSError as error:
        raise OutputError(f"Cannot write to {out_dir}: {error.strerror}. Choose another folder.") from None


def save_model(out_dir: Path, model: StatsModel) -> None:
    """Save a model as it was run, with the settings that flags gave."""
    with staged() as stage:
        write_json(
            stage(out_dir / "models" / f"model-{file_labels([model.Name])[model.Name]}_smdl.json"), model.content()
        )


def save_log(out_dir: Path, arguments: Mapping[str, Any]) -> None:
    """Save a run's settings and the versions of what it ran on, under a name that no other job has."""
    names = [re.split(r"[^\w-]", need)[0] for need in metadata.requires("bidsbayes") or () if "extra" not in need]
    versions = {"bidsbayes": __version__, "python": platform.python_version()} | {
        name: metadata.version(name) for name in names
    }
    name = f"{datetime.now():%Y%m%d-%H%M%S}_{arguments['level']}_{secrets.token_hex(3)}.json"
    with staged() as stage:
        write_json(
            stage(out_dir / "logs" / name),
            {"Arguments": json.loads(json.dumps(arguments, default=str)), "Versions": versions},
        )
