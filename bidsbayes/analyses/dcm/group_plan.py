"""Gathering a group's DCM fits: from BIDS results, from loose files, or as a table of log evidences."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bidsbayes.analyses.cohort.results import Results, check_alike, whole_results
from bidsbayes.analyses.cohort.roster import Roster
from bidsbayes.analyses.dcm.group import DcmGroup
from bidsbayes.dcm import DcmFit
from bidsbayes.derivatives.subject_maps import SavedMaps, SavedRun
from bidsbayes.inputs.errors import InputError, MissingInputError, listing
from bidsbayes.inputs.tables import column_key, read_table
from bidsbayes.io.dcm_fits import load_fits
from bidsbayes.io.names import entities_of
from bidsbayes.io.spm_files import is_mat, read_fit


def plan_dcm_group(roster: Roster, results: Results, **options: Any) -> DcmGroup:
    """Choose the people, and read their fits. ``options`` are those of ``DcmGroup``."""
    cohort, people = whole_results(roster, results)
    check_alike([(person, saved) for person in cohort.people for saved in people[person]], template=False)
    named = cohort.design.contrasts(roster.settings.group_contrasts) if roster.settings.group_contrasts else {}
    contrasts = {name: named[name] for name in roster.settings.group_contrasts}
    return DcmGroup(
        cohort,
        [[*map(_read_fits, people[person])] for person in cohort.people],
        contrasts=contrasts,
        seed=roster.settings.random_seed,
        **options,
    )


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
        files = (
            sorted([*given.rglob("[!.]*_dcm.npz"), *given.rglob("dcm.npz")] or given.rglob("DCM*.mat"))
            if given.is_dir()
            else [given]
        )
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
