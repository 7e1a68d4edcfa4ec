"""One BIDS data set: its files, and which of them apply to a run.

Folders are listed as they are needed. An index of a thousand subjects' derivatives would take minutes to build.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from bidsbayes.inputs.errors import InputError, InvalidDatasetError, MissingInputError, UsageError, listing, suggest
from bidsbayes.inputs.people import People
from bidsbayes.inputs.tables import same_label
from bidsbayes.inputs.text import read_json
from bidsbayes.io.names import describes, entities_of, suffix_of

IMAGE_EXTENSIONS = (".nii", ".nii.gz")
_TIMING_KEYS = ("RepetitionTime", "StartTime", "SliceTiming", "DelayTime")
Query = Mapping[str, Any]


def list_subjects(root: Path) -> list[str]:
    """The labels of a data set's subject folders. Refuses a folder that is no BIDS data set."""
    if not root.is_dir():
        raise MissingInputError(f"{root} does not exist, or is not a folder. Check the path.")
    if not (root / "dataset_description.json").is_file():
        raise InvalidDatasetError(
            f"{root} has no dataset_description.json. Give the top folder of a BIDS data set, which holds that "
            "file and the sub-* folders."
        )
    read_json(root / "dataset_description.json")
    return sorted(path.name.removeprefix("sub-") for path in root.glob("sub-*") if path.is_dir())


def listed_subjects(root: Path, known: Collection[str] = ()) -> set[str]:
    """The labels in a data set's ``participants.tsv``; none, if that is missing or cannot be read.

    An ID that lost its zeros is spelt as the subject's folder is, or as it is among the ``known`` labels.
    """
    people = People(root)
    people.recognise(known)
    return set(people.listed)


def passing(paths: Sequence[Path], queries: Sequence[Query]) -> list[Path]:
    """The files that pass all of some pybids queries. ``None`` means absent, and ``"*"`` present."""
    wanted = [(key, value if isinstance(value, list) else [value]) for query in queries for key, value in query.items()]
    if not wanted:
        return list(paths)
    from bids.layout import Config, parse_file_entities

    known = {name: entity for kind in ("bids", "derivatives") for name, entity in Config.load(kind).entities.items()}
    for key, _ in wanted:
        if key not in known and key != "cohort":
            raise UsageError(f"Files cannot be filtered by '{key}'. {suggest(key, sorted(known))}")
    entities = [known[key] for key, _ in wanted if key in known]

    def passes(path: Path) -> bool:
        found = entities_of(path) | parse_file_entities(f"/{path.parent.name}/{path.name}", entities)
        return all(any(_meets(key, found.get(key), value) for value in values) for key, values in wanted)

    return [*filter(passes, paths)]


def _meets(key: str, found: object, wanted: object) -> bool:
    if found is None or wanted in (None, "*"):
        return (found is None) == (wanted is None)
    numbered = key in ("run", "echo", "res") or not isinstance(wanted, str)
    return same_label(found, wanted) if numbered else str(found).lstrip(".") == str(wanted).lstrip(".")


class Dataset:
    """The given subjects of a data set."""

    def __init__(self, root: Path, subjects: Collection[str]) -> None:
        self.root, self._subjects = root.resolve(), subjects
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._sidecars: dict[Path, dict[str, Any]] = {}

    def images(self, suffix: str, queries: Sequence[Query] = ()) -> list[Path]:
        """The volumes with a suffix that pass the queries."""
        tops, datatype = [Path(f"sub-{label}") for label in self._subjects], "func" if suffix == "bold" else "anat"
        folders = [*tops, *(top / session.name for top in tops for session in (self.root / top).glob("ses-*/"))]
        endings = [suffix + extension for extension in IMAGE_EXTENSIONS]
        return passing(sorted(path for top in folders for path in self.in_folder(top / datatype, endings)), queries)

    def inherited(self, folder: Path, entities: Mapping[str, str], suffixes: Sequence[str]) -> list[Path]:
        """Files in a relative folder or above it that apply to these entities, the most specific last."""
        return [
            path
            for level in reversed([folder, *folder.parents])
            for path in sorted(self.in_folder(level, suffixes), key=lambda path: len(entities_of(path)))
            if describes(entities_of(path), entities)
        ]

    def nearest(self, folder: Path, entities: Mapping[str, str], suffixes: Sequence[str]) -> Path | None:
        """The most specific of the files that apply. Two that are equally so are an error."""
        found = self.inherited(folder, entities, suffixes)
        if not found:
            return None
        *others, best = found
        if others and others[-1].parent == best.parent and len(entities_of(others[-1])) == len(entities_of(best)):
            raise InputError(f"{listing([others[-1], best])} both apply to one run. Remove one of them.")
        return best

    def metadata(self, folder: Path, entities: Mapping[str, str]) -> dict[str, Any]:
        """A BOLD image's sidecars, merged by the inheritance principle."""
        paths = self.inherited(folder, entities, ["bold.json"])
        self._sidecars |= {path: read_json(path) for path in paths if path not in self._sidecars}
        return {key: value for path in paths for key, value in self._sidecars[path].items()}

    def timing(self, bold: Path) -> dict[str, Any]:
        """What the sidecars of an image, whose path is relative to the root, say of when its scans were acquired."""
        metadata = self.metadata(bold.parent, entities_of(bold))
        return {key: metadata[key] for key in _TIMING_KEYS if key in metadata}

    def in_folder(self, folder: Path, suffixes: Sequence[str]) -> list[Path]:
        """The files with one of these endings in a folder, which is relative to the root."""
        if folder not in self._listings:
            self._listings[folder] = {}
            for path in sorted((self.root / folder).glob("[!.]*")):
                self._listings[folder].setdefault(suffix_of(path), []).append(path)
        return [path for suffix in suffixes for path in self._listings[folder].get(suffix, [])]
