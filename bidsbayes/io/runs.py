"""A study's runs: which are wanted, the files of each, and what is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.inputs.dense import hemisphere_files, is_dense_file
from bidsbayes.inputs.errors import InputError, MissingInputError
from bidsbayes.io.names import describes, excluded_entities, run_name


@dataclass(frozen=True)
class Selection:
    """Which runs to analyse. Anything left empty selects all.

    Attributes
    ----------
    model_input : dict
        A model's ``Input``, which is a pybids query.
    filters : dict
        A filter file's pybids query for each kind of image, such as ``bold`` and ``t1w``.
    excluded : sequence of str
        The names of subjects and runs.
    """

    subjects: Sequence[str] = ()
    sessions: Sequence[str] = ()
    tasks: Sequence[str] = ()
    space: str | None = None
    model_input: Mapping[str, Any] = field(default_factory=dict)
    filters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    excluded: Sequence[str] = ()

    @property
    def queries(self) -> list[Mapping[str, Any]]:
        """All that BOLD images must pass."""
        return [query for query in (self.model_input, self.filters.get("bold")) if query]

    @property
    def task_lists(self) -> list[list[str]]:
        """Each list of tasks that was asked for. A task must be in all of them."""
        lists = [[label.removeprefix("task-") for label in self.tasks]]
        lists += [[str(label) for label in np.ravel(query.get("task", []))] for query in self.queries]
        return [labels for labels in lists if labels and "*" not in labels]

    def excludes(self, entities: Mapping[str, str]) -> bool:
        """Whether the user has left out this run, or its subject."""
        return any(describes(excluded_entities(name), entities) for name in self.excluded)


@dataclass(frozen=True)
class Omission:
    """A subject or a run that the study has and that is not fitted, or a ``contrast`` that a fit lacks.

    One that ``is_fault`` is in the table of failures too.
    """

    entities: Mapping[str, str]
    reason: str
    contrast: str | None = None
    is_fault: bool = False


@dataclass(frozen=True)
class RunFiles:
    """A run.

    Attributes
    ----------
    metadata : dict
        Its sidecars' content, over the raw run's.
    mask : Path or None
        Its brain mask. A series that never has one, and is zero outside the brain, stands for its own. For a
        run on a surface it says where the meshes are, as ``find_meshes`` takes it.
    tissues : tuple of Path
        Maps of GM, WM and CSF.
    at_rest : bool
        Whether it needs no events, and gets no GLM.
    acquired : Path or None
        Its raw image, if we preprocessed it.
    other_events : tuple of Path
        If it has no events, the files of its task in its folder, whose names do not fit it.
    raw_repetition_time : object
        What the raw run's sidecars give, if anything.
    faults : tuple of InputError
        What was wrong with its files. They count only if the run is used.
    """

    bold: Path
    entities: dict[str, str]
    metadata: dict[str, Any]
    mask: Path | None
    events: Path | None
    confounds: Path | None
    anatomy: Path | None
    tissues: tuple[Path, ...] = ()
    at_rest: bool = False
    acquired: Path | None = None
    other_events: tuple[Path, ...] = ()
    raw_repetition_time: object = None
    faults: tuple[InputError, ...] = ()

    @property
    def images(self) -> list[Path]:
        """Its data set's files that hold its series and its mask."""
        if self.bold.suffix == ".gii":
            return list(hemisphere_files(self.bold).values())
        return [self.bold, self.mask] if self.mask and not is_dense_file(self.bold) else [self.bold]


def require(run: RunFiles, kind: str, remedy: str) -> Path:
    """One of a run's files, or an error that says what is missing."""
    path = getattr(run, kind)
    if path is None:
        raise MissingInputError(
            f"{run.bold} has no {kind} file. {remedy}, or leave this run out with --exclude {run_name(run.entities)}."
        )
    return path
