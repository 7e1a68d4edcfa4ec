"""One BIDS data set: its files, and which of them apply to a run.

Folders are listed as they are needed. An index of a thousand subjects' derivatives would take minutes to build.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from bidsbayes.inputs.errors import InvalidDatasetError, MissingInputError, UsageError, suggest
from bidsbayes.inputs.people import People
from bidsbayes.inputs.tables import same_label
from bidsbayes.inputs.text import read_json
from bidsbayes.io.names import GRID_ENTITIES, LONG_ENTITIES, describes, entities_of, space_of, suffix_of

IMAGE_EXTENSIONS = (".nii", ".nii.gz")
DENSE_RUNS = ("bold.dtseries.nii", "bold.func.gii", "bold.ptseries.nii")
# How the names of preprocessed runs end, as globs.
PREPROCESSED_RUNS = ("desc-preproc_bold.*", *DENSE_RUNS)
_TIMING_KEYS = ("RepetitionTime", "StartTime", "SliceTiming", "DelayTime")
Query = Mapping[str, Any]


def list_subjects(root: Path) -> list[str]:
    """The labels of a folder's subject folders."""
    if not root.is_dir():
        raise MissingInputError(f"{root} does not exist, or is not a folder. Check the path.")
    return sorted(path.name.removeprefix("sub-") for path in root.glob("sub-*/"))


def read_description(root: Path) -> dict[str, Any]:
    """A study's ``dataset_description.json``. Its derivatives need none: older versions of fMRIPrep wrote none."""
    has_subjects = bool(list_subjects(root))
    path = root / "dataset_description.json"
    if path.exists(follow_symlinks=False):
        return read_json(path)
    remedy = "Give the top folder of a BIDS data set, which holds that file and the sub-* folders."
    if has_subjects:
        remedy = (
            "If it is fMRIPrep's output, give it with --derivatives, and the raw study as BIDS_DIR. Otherwise add "
            'that file, holding {"Name": "My study", "BIDSVersion": "1.10.0"}.'
        )
    raise InvalidDatasetError(f"{root} has no dataset_description.json. {remedy}")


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
    if not wanted or not paths:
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


def way_to_choose(versions: Sequence[Mapping[str, str]]) -> str:
    """The sentence that says how to use just one of several versions of a run or a result, given their entities."""
    keys = dict.fromkeys(key for version in versions for key in version)
    differing = [key for key in keys if len({version.get(key) for version in versions}) > 1]
    if set(differing) & set(GRID_ENTITIES):
        return f"Choose one, as with --space {max(map(space_of, versions), key=len)}."
    for key in differing:
        if key in (*LONG_ENTITIES, "desc", "extension") and key != "run":
            query = json.dumps({"bold": {LONG_ENTITIES.get(key, key): versions[0].get(key)}})
            return f"Choose one: give --bids-filter-file a file that holds, for example, {query}."
    return "Move all but one of them to another folder."


class Dataset:
    """The given subjects of a data set."""

    def __init__(self, root: Path, subjects: Collection[str]) -> None:
        self.root = root.resolve()
        self._subjects = subjects
        self._sessions: dict[str, list[Path]] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._sidecars: dict[Path, dict[str, Any]] = {}

    def images(self, suffix: str, queries: Sequence[Query] = ()) -> list[Path]:
        """The volumes with a suffix that pass the queries."""
        datatype = "func" if suffix == "bold" else "anat"
        return passing(self._files(datatype, [suffix + extension for extension in IMAGE_EXTENSIONS]), queries)

    def dense_runs(self) -> list[Path]:
        """The CIFTI and GIFTI runs. Of a pair of hemispheres, the left stands for both."""
        paths = self._files("func", DENSE_RUNS)
        names = {path.name for path in paths}
        return [
            path for path in paths if "hemi-R" not in path.name or path.name.replace("hemi-R", "hemi-L") not in names
        ]

    def events(self) -> list[Path]:
        """The events files that lie beside BOLD images, or where those would be."""
        return self._files("func", ["events.tsv"])

    def sessions(self, subject: str) -> list[Path]:
        """The folders of a subject's sessions, relative to the root."""
        if subject not in self._sessions:
            folders = sorted((self.root / f"sub-{subject}").glob("ses-*/"))
            self._sessions[subject] = [Path(f"sub-{subject}", folder.name) for folder in folders]
        return self._sessions[subject]

    def _files(self, datatype: str, endings: Sequence[str]) -> list[Path]:
        folders = (top for label in self._subjects for top in (Path(f"sub-{label}"), *self.sessions(label)))
        paths = (path for top in folders for path in self.in_folder(top / datatype, endings))
        return sorted(path for path in paths if "sub" in entities_of(path))

    def inherited(self, folder: Path, entities: Mapping[str, str], suffixes: Sequence[str]) -> list[Path]:
        """Files in a relative folder or above it that apply to these entities, the most specific last."""
        return [
            path
            for level in reversed([folder, *folder.parents])
            for path in sorted(self.in_folder(level, suffixes), key=lambda path: len(entities_of(path)))
            if describes(entities_of(path), entities)
        ]

    def nearest(self, folder: Path, entities: Mapping[str, str], suffixes: Sequence[str]) -> list[Path]:
        """The most specific of the tables that apply to a run: several, if they are equally so.

        A series that combines echoes has no ``echo`` or ``part`` in its name, and tables that have one still apply.
        """
        for level in (folder, *folder.parents):
            ranks = {}
            for path in self.in_folder(level, suffixes):
                named = entities_of(path)
                shared = {key: value for key, value in named.items() if key in entities or key not in ("echo", "part")}
                if describes(shared, entities):
                    ranks[path] = (len(shared), -len(named))
            if ranks:
                return [path for path, rank in ranks.items() if rank == max(ranks.values())]
        return []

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
