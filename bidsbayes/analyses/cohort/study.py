"""The study as it is now, beside the results that were made from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.derivatives.fingerprint import sample_digest
from bidsbayes.derivatives.links import input_places, nearby_files, parse_address
from bidsbayes.derivatives.records import FitRecord, SourceRun, SubjectRecord
from bidsbayes.derivatives.subject_maps import SavedMaps
from bidsbayes.inputs.errors import MissingInputError
from bidsbayes.io.dataset import PREPROCESSED_RUNS, Dataset, listed_subjects
from bidsbayes.io.files import file_digest
from bidsbayes.io.names import entities_of, run_name
from bidsbayes.statsmodel import StatsModel

_OF_SUBJECT = ("Run", "Session", "Subject")


class Study:
    """The inputs of one folder of results, as far as they are at hand. What is elsewhere, or unfetched, is trusted.

    Parameters
    ----------
    results : Path
        The folder of results, which knows where its inputs were.
    bids_dir : Path or None
        The study, if the user has said where it is now.
    preprocessed : sequence of Path
        Likewise, its preprocessed runs.
    """

    def __init__(self, results: Path, bids_dir: Path | None = None, preprocessed: Sequence[Path] = ()) -> None:
        self._places = input_places(results) | {"": [results]}
        self._places["preprocessed"] = [*preprocessed, *self._places.get("preprocessed", ())]
        self._root = bids_dir if bids_dir and bids_dir != results else None
        self._tables = bids_dir
        self._datasets = cache(lambda root: Dataset(root, []))

    @cached_property
    def _listed(self) -> set[str]:
        fitted = [path.name.removeprefix("sub-") for path in self._places[""][0].glob("sub-*/")]
        return listed_subjects(self._tables, fitted) if self._tables else set()

    @cached_property
    def _folders(self) -> set[str]:
        return {path.name.removeprefix("sub-") for path in self._root.glob("sub-*/")} if self._root else set()

    def departed(self, results: Sequence[SavedMaps]) -> set[str]:
        """The labels of those whose row in ``participants.tsv`` was removed, or who have neither a row nor a folder.

        A table or a folder that has none of these people says nothing: the study is then elsewhere.
        """
        labels = {saved.entities["sub"] for saved in results}
        gone = set()
        if labels & self._folders:
            gone |= labels - self._folders
        if labels & self._listed:
            gone |= {saved.entities["sub"] for saved in results if saved.record and saved.record.Listed}
        return gone - self._listed

    def changes(
        self, saved: SavedMaps, is_excluded: Callable[[Mapping[str, str]], bool] = lambda run: False
    ) -> list[str]:
        """How the study differs from what a result was made from. Runs that are excluded do not count."""
        record = saved.record
        if record is None:
            return []
        roots = self._roots(saved.entities["sub"], record)
        runs = [run for run in record.Runs if not is_excluded(run.Entities)]
        changes = [change for run in runs for change in (*_changed_files(run, roots), *self._retimed(run, roots))]
        changes += _removed_runs(runs, roots)
        if record.Nearby is not None:
            known = {parse_address(address)[1] for address in record.Nearby}
            now = (parse_address(address)[1] for address in nearby_files(roots, saved.entities))
            changes += [
                f"{path.name} is new" for path in now if path not in known and not is_excluded(entities_of(path))
            ]
        return list(dict.fromkeys(changes))

    def _roots(self, subject: str, record: SubjectRecord[Any]) -> dict[str, Path]:
        """Where each of a result's data sets now has its subject. What the user says comes before what was noted."""
        addresses = [*(record.Nearby or ()), *(address for run in record.Runs for address in run.Sources)]
        names = {parse_address(address)[0] for address in addresses} | ({"raw"} & self._places.keys())
        places = {name: self._places.get(name, []) for name in names}
        if self._root:
            is_raw = "raw" in names and not any(
                path for ending in PREPROCESSED_RUNS for path in self._root.glob(f"sub-{subject}/**/*_{ending}")
            )
            name = "raw" if is_raw else "preprocessed"
            places[name] = [self._root, *places.get(name, ())]
        found = {name: [place for place in own if (place / f"sub-{subject}").is_dir()] for name, own in places.items()}
        return {name: own[0] for name, own in found.items() if own}

    def _retimed(self, run: SourceRun, roots: Mapping[str, Path]) -> Iterator[str]:
        for name in run.Timing.keys() & roots.keys():
            bold = parse_address(next(iter(run.Sources)))[1]
            with suppress(MissingInputError):
                for key, now in self._datasets(roots[name]).timing(bold).items():
                    if now != run.Timing[name].get(key):
                        yield f"the {key} of {run_name(run.Entities)} has changed"


def _located(run: SourceRun, roots: Mapping[str, Path]) -> dict[str, Path]:
    """Where each of a run's files would be, if its data set is at hand."""
    parsed = {address: parse_address(address) for address in run.Sources | run.Samples}
    return {address: roots[name] / path for address, (name, path) in parsed.items() if name in roots}


def _changed_files(run: SourceRun, roots: Mapping[str, Path]) -> Iterator[str]:
    for address, path in _located(run, roots).items():
        if not path.is_file():
            continue
        if address in run.Samples:
            if sample_digest(path) != run.Samples[address]:
                yield f"{path} has changed"
        elif path.suffix in (".tsv", ".json") and file_digest(path) != run.Sources[address]:
            yield f"{path} has changed"


def _removed_runs(runs: Sequence[SourceRun], roots: Mapping[str, Path]) -> list[str]:
    """Those of which a data set has no file left, while it has some of another run. A link counts as a file."""
    removed = []
    for name, root in roots.items():
        found = {}
        for run in runs:
            paths = [path for path in _located(run, {name: root}).values() if "run" in entities_of(path)]
            if paths:
                found[run_name(run.Entities)] = any(path.exists(follow_symlinks=False) for path in paths)
        if any(found.values()):
            removed += [f"{run} has been removed" for run, is_there in found.items() if not is_there]
    return removed


def model_changes(model: StatsModel, saved: SavedMaps) -> list[str]:
    """What a model now asks of a subject, and did not when it was fitted. Flags may have added to it then."""
    if not isinstance(saved.record, FitRecord) or not model.nodes("Run"):
        return []
    fitted = StatsModel.model_validate(saved.record.Model)
    weights = {one.Name: one.used for node in fitted.nodes(*_OF_SUBJECT) for one in node.Contrasts}
    changes = [
        f"the contrast '{one.Name}' of the model '{model.Name}' is new, or has other weights"
        for node in model.nodes(*_OF_SUBJECT)
        for one in node.Contrasts
        if one.Test != "F" and _as_lists(weights.get(one.Name, {})) != _as_lists(one.used)
    ]
    for name, value in model.run_design().items():
        if name in model.settings.model_fields_set and value != saved.record.Design.get(name):
            changes.append(f"it was not fitted with the {name} that the model '{model.Name}' now has")
    return changes


def _as_lists(weights: Mapping[str, np.ndarray]) -> dict[str, list[float]]:
    return {name: column.tolist() for name, column in weights.items()}
