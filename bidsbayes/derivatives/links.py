"""Where the inputs of an output folder are. Only ``logs/`` holds a path that could tell of the user's folders."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.text import read_json
from bidsbayes.io.dataset import DENSE_RUNS
from bidsbayes.io.files import staged, write_json
from bidsbayes.io.names import POOLED_ENTITIES, entities_of, is_on_surface, suffix_of, tasks_in

DESCRIPTION = "dataset_description.json"
_LOCATIONS = "logs/inputs.json"
_OF_RUNS = ("bold.nii", "bold.nii.gz", "events.tsv")
_OUR_NAMES = re.compile(r"raw|preprocessed|results\d+")


def address_of(path: Path, sources: Mapping[str, Path]) -> str:
    """A file's BIDS address, ``bids:<data set>:<path>``, in the first of the named data sets that holds it."""
    name = next(name for name, root in sources.items() if path.is_relative_to(root))
    return f"bids:{name}:{path.relative_to(sources[name]).as_posix()}"


def parse_address(address: str) -> tuple[str, Path]:
    """The name of its data set, and its path there."""
    _, name, path = address.split(":", 2)
    return name, Path(path)


def remember_inputs(out_dir: Path, sources: Mapping[str, Path], earlier: Mapping[str, str]) -> dict[str, str]:
    """Note where the inputs are. Returns the description's ``DatasetLinks``, given those that it has."""
    located = {
        name: Path.from_uri(link)
        for name, link in earlier.items()
        if _OUR_NAMES.fullmatch(name) and str(link).startswith("file:///")
    }
    located |= sources
    if located:
        known = _read_or_nothing(out_dir / _LOCATIONS)
        with staged() as stage:
            write_json(stage(out_dir / _LOCATIONS), known | {name: str(path) for name, path in located.items()})
    return {**earlier, **{name: _link(name, path, out_dir) for name, path in located.items()}}


def _link(name: str, source: Path, out_dir: Path) -> str:
    """A relative path if it names no folder but the data set's own, and otherwise the place that BIDS suggests."""
    relative = source.relative_to(out_dir.resolve(), walk_up=True)
    named = [part for part in relative.parts if part not in ("..", "derivatives")]
    return relative.as_posix() if len(named) <= 1 else f"sourcedata/{name}"


def input_places(out_dir: Path) -> dict[str, list[Path]]:
    """For each input data set's name, the folders where it may be, the likeliest first."""
    links = _read_or_nothing(out_dir / DESCRIPTION).get("DatasetLinks", {})
    places = {
        name: [Path.from_uri(link) if link.startswith("file:///") else (out_dir / link).resolve()]
        for name, link in links.items()
        if _OUR_NAMES.fullmatch(name)
    }
    for name, path in _read_or_nothing(out_dir / _LOCATIONS).items():
        places.setdefault(name, []).append(Path(path))
    return places


def _read_or_nothing(path: Path) -> dict:
    with suppress(InputError):
        return read_json(path)
    return {}


def nearby_files(sources: Mapping[str, Path], entities: Mapping[str, str]) -> list[str]:
    """The addresses of the BOLD images and events that could be part of a result with these entities."""
    session = f"ses-{entities['ses']}/" if "ses" in entities else "**/"
    pattern = f"sub-{entities['sub']}/{session}func/sub-*"
    own = {key: value for key, value in entities.items() if key not in (*POOLED_ENTITIES, "desc", "model", "task")}
    tasks = tasks_in(entities.get("task", ""))
    found = []
    for name, root in sources.items():
        # Runs that we preprocessed ourselves are counted as the raw ones.
        for path in sorted(root.glob(pattern)) if name else ():
            named = entities_of(path)
            is_part = all(named.get(key, value) == value for key, value in own.items())
            is_part &= named.get("task", "") in tasks
            is_run = suffix_of(path) in _OF_RUNS or (suffix_of(path) in DENSE_RUNS and is_on_surface(own))
            if is_part and is_run and named.get("desc", "preproc") == "preproc":
                found.append(address_of(path, {name: root}))
    return found
