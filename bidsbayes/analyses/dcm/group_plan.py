"""Gathering a group's DCM fits: from BIDS results, from loose files, or as a table of log evidences."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsbayes.analyses.cohort.results import Results, check_alike, refuse_stale, whole_results
from bidsbayes.analyses.cohort.selector import Cohort, CohortSelector, Person
from bidsbayes.analyses.dcm.plan import recorded_space, region_images
from bidsbayes.dcm import DcmFit
from bidsbayes.dcm.fit import comparable
from bidsbayes.derivatives.output_folder import ANALYSES
from bidsbayes.derivatives.records import DcmRecord
from bidsbayes.derivatives.store import EDITED
from bidsbayes.derivatives.subject_maps import SavedMaps, SavedRun
from bidsbayes.inputs.choices import Conventions
from bidsbayes.inputs.dcm_file import ModelFile
from bidsbayes.inputs.errors import InputError, MissingInputError, error_context, listing, suggest
from bidsbayes.inputs.model import DatasetSettings
from bidsbayes.inputs.tables import column_key, read_table
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.files import file_digest
from bidsbayes.io.names import entities_of, stem_of
from bidsbayes.io.spm_files import is_mat, read_fit

# One visit's fits, by model.
Session = Mapping[str, DcmFit]


@dataclass(frozen=True, eq=False)
class DcmGroupPlan:
    """A cohort's saved fits, and what to ask of them.

    Attributes
    ----------
    model, fields : str or None, and sequence of str
        What PEB is fitted to (default: the model that holds all others or else the commonest; B or else A).
    contrasts : dict
        Weights on the design's columns, beyond the columns themselves.
    """

    cohort: Cohort
    results: Results
    entities: dict[str, str] = field(default_factory=dict)
    settings: DatasetSettings = field(default_factory=DatasetSettings)
    families: Mapping[str, Sequence[str]] = field(default_factory=dict)
    contrasts: Mapping[str, np.ndarray] = field(default_factory=dict)
    model: str | None = None
    fields: Sequence[str] = ()
    conventions: Conventions = "default"

    def __repr__(self) -> str:
        return f"<DcmGroupPlan | {self.summary}>"

    @property
    def summary(self) -> str:
        """One line, for a dry run."""
        return f"{stem_of(self.entities)}: {len(self.cohort.people)} subjects; DCMs"

    def read_fits(self) -> list[list[Session]]:
        """Each person's sessions. All must have the same models, with the same parameters."""
        people: dict[Person, list[Session]] = {person: [] for person in self.cohort.people}
        for person, saved in self.results:
            people[person].append(_read_fits(saved))
        names = model_names(list(people.values()))
        if self.model:
            require_model(self.model, names)
        first = next(iter(people.values()))[0]
        for person, sessions in people.items():
            with error_context(person):
                for fits in sessions:
                    _check_like(fits, first, names)
        return list(people.values())


def model_names(people: Sequence[Sequence[Session]]) -> list[str]:
    """The models that anyone has."""
    return list(dict.fromkeys(name for sessions in people for fits in sessions for name in fits))


def require_model(name: str, names: Sequence[str]) -> None:
    """Refuse the name of a model that nobody has."""
    if name not in names:
        raise InputError(f"No subject has the model '{name}'. {suggest(name, names)}")


def _check_like(fits: Session, first: Session, names: Sequence[str]) -> None:
    comparable(fits)
    for name in names:
        if name not in fits or _kind(fits[name]) != _kind(first[name]):
            raise InputError(
                f"it has no fit of the model '{name}', or one with other parameters or conventions than the first "
                f"subject's. Fit the same models to everyone, or use --exclude."
            )


def _kind(fit: DcmFit) -> tuple[Any, ...]:
    return set(fit.free_parameters), fit.kind, fit.conventions


def plan_dcm_group(selector: CohortSelector, results: Results, **options: Any) -> DcmGroupPlan:
    """Choose the people. ``options`` are fields of ``DcmGroupPlan``."""
    cohort, people = whole_results(selector, results)
    expressions = selector.settings.group_contrasts
    named = cohort.design.contrasts(expressions) if expressions else {}
    return DcmGroupPlan(
        cohort,
        [(person, saved) for person in cohort.people for saved in people[person]],
        settings=selector.settings,
        contrasts={name: named[name] for name in expressions},
        **options,
    )


def check_model_file(plan: DcmGroupPlan, space: ModelFile, path: Path) -> None:
    """Refuse fits of what a model file used to say, or that differ in their designs. Its families may change freely."""
    now = _in_full(recorded_space(space))
    images = {name: file_digest(image) for name, image in region_images(space, path).items() if image.is_file()}
    stale: dict[Person, list[str]] = {}
    for person, saved in plan.results:
        assert isinstance(saved.record, DcmRecord)
        then = _in_full(saved.record.ModelSpace)
        changes = [f"'{key}' has changed in {path}" for key in now if now[key] != then[key]]
        for name, fitted in saved.record.RegionImages.items():
            if images.get(name, fitted) != fitted:
                changes.append(f"the image of the region '{name}' has changed")
        if changes:
            stale[person] = changes
    refuse_stale(stale)
    check_alike(plan.results, template=False)


def _in_full(content: Mapping[str, Any]) -> dict[str, Any]:
    """So that writing out a default is no change."""
    return ModelFile.model_validate(content).model_dump(exclude={"families"})


def _read_fits(saved: SavedMaps) -> dict[str, DcmFit]:
    fits: dict[str, DcmFit] = {}
    for path in (path for files in saved.maps.values() for path, _ in files):
        for fit in [read_fit(path)] if is_mat(path) else load_fits(path).values():
            if fits.setdefault(fit.model, fit) is not fit:
                raise InputError(f"{path}: this subject already has a model '{fit.model}'. Give each fit once.")
    return fits


def loose_fits(paths: Sequence[Path]) -> list[SavedMaps]:
    """Files of fits, or folders that hold them. A path's ``sub-<label>``, ``ses-`` and ``task-`` say whose it is."""
    found: dict[tuple[tuple[str, str], ...], list[Path]] = {}
    for given in paths:
        files = _fits_in(given) if given.is_dir() else [given]
        if not files:
            raise MissingInputError(f"{given} holds no dcm.npz or DCM*.mat. Fit the subjects first.")
        for path in files:
            entities = dict(re.findall(r"(?<![A-Za-z0-9])(sub|ses|task|run)-([A-Za-z0-9+]+)", str(path.absolute())))
            if "sub" not in entities:
                raise InputError(f"{path}: its subject is unknown. Put it in a folder called sub-<label>.")
            found.setdefault(tuple(entities.items()), []).append(path)
    for files in found.values():
        if len(labels := {entities_of(path).get("desc") for path in files}) > 1:
            raise InputError(
                f"{files[0].parent} has fits of several model files ({listing(labels)}). Name the files of one."
            )
    return [
        SavedMaps(dict(key), (SavedRun(dict(key)),), {"": [(path, None) for path in files]})
        for key, files in found.items()
    ]


def _fits_in(folder: Path) -> list[Path]:
    """Ours, or else SPM's. Those of named analyses, and those that were set aside, are used only if they are named."""
    found = [*folder.rglob("[!.]*_dcm.npz"), *folder.rglob("dcm.npz")] or folder.rglob("DCM*.mat")
    return sorted(path for path in found if not {ANALYSES, EDITED} & set(path.relative_to(folder).parts))


def read_evidence(path: Path) -> tuple[pd.DataFrame, list[SavedMaps]]:
    """Log evidences with a column for each model, by subject; and those subjects as results to choose from."""
    table = read_table(path)
    ids = next((name for name in table.columns if column_key(name) in ("participantid", "subject", "sub", "id")), None)
    labels = (
        table.labels(ids).str.replace(r"(?i)^sub-", "", regex=True)
        if ids
        else pd.Series(range(1, len(table) + 1), table.lines).astype(str)
    )
    if (faulty := labels.isna() | labels.duplicated()).any():
        raise table.error("each row needs its own subject.", faulty)
    evidence = pd.DataFrame({name: table.complete_numbers(name) for name in table.columns if name != ids}).set_axis(
        labels
    )
    return evidence, [SavedMaps({"sub": label}, (SavedRun({"sub": label}),), {}) for label in labels]
