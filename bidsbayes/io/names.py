"""BIDS file names."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from bidsbayes.inputs.dense import SURFACE_SPACES

# Runs that differ only in these are independent scans of one task, and are pooled.
POOLED_ENTITIES = ("run", "dir", "acq")
GRID_ENTITIES = ("hemi", "space", "cohort", "res", "den")
# What a name says of an image that is in no template.
OWN_SPACES = (None, "T1w", "anat", "fsnative")
NATIVE = "native"
# What pybids and BIDS Stats Models call the entities of a run.
LONG_ENTITIES = {
    "sub": "subject",
    "ses": "session",
    "task": "task",
    "acq": "acquisition",
    "ce": "ceagent",
    "rec": "reconstruction",
    "dir": "direction",
    "run": "run",
    "echo": "echo",
    "part": "part",
    "space": "space",
}
_LONGEST_LABEL = 48
# A hyphen between two words, or a mark between two spaces, is no sign.
_PLUS = re.compile(r"(?<!\s)\+|\+(?!\s)")
_MINUS = re.compile(r"(?<![^\W_])(?<![\s-])-(?!-)|(?<=\s)-(?![\s-])|(?<=[^\W_])-(?![^\W_]|-)")


def entities_of(path: Path | str) -> dict[str, str]:
    """Every ``key-value`` pair of a name, in order. pybids would drop those that it does not know."""
    return dict(part.split("-", 1) for part in Path(path).name.split(".")[0].split("_") if "-" in part)


def suffix_of(path: Path) -> str:
    """A name's end, with its extension: ``bold.json``."""
    return path.name.rpartition("_")[2]


def sidecar_of(path: Path) -> Path:
    """The JSON file that describes a file."""
    return path.with_name(path.name.split(".")[0] + ".json")


def stem_of(entities: Mapping[str, str]) -> str:
    """Entities as the start of a file name."""
    return "_".join(f"{key}-{value}" for key, value in entities.items())


def run_name(entities: Mapping[str, str]) -> str:
    """What a run was called when it was acquired, which ``--exclude`` takes."""
    return stem_of({key: value for key, value in entities.items() if key not in (*GRID_ENTITIES, "desc")})


def acquisition_of(entities: Mapping[str, str]) -> dict[str, str]:
    """What all echoes, parts and preprocessed versions of one run share."""
    of_version = (*GRID_ENTITIES, "desc", "echo", "part")
    return {
        key: label.lstrip("0") if key == "run" else label for key, label in entities.items() if key not in of_version
    }


def template_of(entities: Mapping[str, str]) -> str | None:
    """A name's space, with any cohort. fMRIPrep writes ``space-X_cohort-2`` or ``space-X+2``: both give ``X+2``."""
    space = entities.get("space", entities.get("tpl"))
    return f"{space}+{entities['cohort']}" if "cohort" in entities else space


def space_of(entities: Mapping[str, str]) -> str:
    """A name's space as ``--space`` takes it, such as ``MNIPediatricAsym:cohort-2:res-1``."""
    space = (template_of(entities) or NATIVE).replace("+", ":cohort-")
    return ":".join([space, *(f"{key}-{entities[key]}" for key in ("res", "den") if key in entities)])


def is_on_surface(entities: Mapping[str, str]) -> bool:
    """Whether a name is that of dense data, and not of a volume."""
    return "den" in entities or bool(SURFACE_SPACES.fullmatch(entities.get("space", "")))


def dense_name(name: str) -> str:
    """What a result's file is called on a surface."""
    return re.sub(r"\.nii\.gz$", ".dscalar.nii", name)


def gifti_name(path: Path, side: str) -> Path:
    """The name of one hemisphere of a ``.dscalar.nii`` file."""
    name = re.sub(r"(^|_)(?=space-)", rf"\1hemi-{side}_", path.name, count=1)
    return path.with_name(name.removesuffix(".dscalar.nii") + ".func.gii")


def is_in_space(entities: Mapping[str, str], space: str | None) -> bool:
    """Whether a name has all that ``--space`` asks for."""
    return not space or set(space.replace("+", ":cohort-").split(":")) <= set(space_of(entities).split(":"))


def tasks_in(label: str) -> set[str]:
    """The labels that a result's task may stand for. A fit of several tasks is labelled like ``music+speech``."""
    return {label, *label.split("+")}


def excluded_entities(name: str) -> dict[str, str]:
    """The entities of a name in ``--exclude``, which may lack its ``sub-``, and may start with a folder."""
    own = name.rstrip("/").rpartition("/")[2]
    return entities_of(f"sub-{own.removeprefix('sub-')}")


def describes(general: Mapping[str, str], specific: Mapping[str, str]) -> bool:
    """Whether every entity of ``general`` is in ``specific``. Indices are numbers, so ``run-01`` is ``run-1``."""
    return all(
        key in specific
        and (value.lstrip("0") == specific[key].lstrip("0") if key in ("run", "echo") else value == specific[key])
        for key, value in general.items()
    )


def file_labels(names: Iterable[str], taken: Mapping[str, str] | None = None) -> dict[str, str]:
    """A short alphanumeric label for each name, distinct even where file names ignore letter case.

    Signs are spelt out, so ``CS+`` is ``CSPlus``. Names in ``taken`` keep the labels that they have there.
    """
    labels = dict(taken or {})
    plain = {name: _camel_case(name) for name in names if name not in labels}
    used = {label.casefold() for label in labels.values()}
    counts = Counter(label.casefold() for label in plain.values())
    exact = Counter(label.casefold() for name, label in plain.items() if name == label)
    for name, label in plain.items():
        rivals = exact if name == label else counts
        distinct = label and rivals[label.casefold()] == 1 and label.casefold() not in used
        labels[name] = label if distinct else label + hashlib.sha256(name.encode()).hexdigest()[:8]
    return labels


def _camel_case(name: str) -> str:
    spelt = _MINUS.sub(" minus ", name.replace("\N{MINUS SIGN}", "-"))
    spelt = _PLUS.sub(" plus ", spelt)
    unaccented = "".join(mark for mark in unicodedata.normalize("NFKD", spelt) if not unicodedata.combining(mark))
    first, *rest = re.findall("[A-Za-z0-9]+", unaccented) or [""]
    return (first + "".join(word[0].upper() + word[1:] for word in rest))[:_LONGEST_LABEL]
