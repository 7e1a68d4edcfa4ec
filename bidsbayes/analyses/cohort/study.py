"""The study as it is now, beside the results that were made from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from bidsbayes.derivatives.fingerprint import sample_digest
from bidsbayes.derivatives.links import input_places, nearby_files, parse_address
from bidsbayes.derivatives.records import SourceRun
from bidsbayes.derivatives.subject_maps import SavedMaps
from bidsbayes.io.dataset import Dataset, listed_subjects
from bidsbayes.io.files import file_digest
from bidsbayes.io.names import entities_of, run_name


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
        self._places = places = input_places(results)
        self._root = bids_dir if bids_dir and bids_dir != results else None
        self._tables = bids_dir
        if "preprocessed" in places:
            places["preprocessed"] = [*preprocessed, *places["preprocessed"]]
        if self._root:
            is_raw = "raw" in places and self._root not in places.get("preprocessed", ())
            places.setdefault("raw" if is_raw else "preprocessed", []).insert(0, self._root)
        places[""] = [results]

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

    def changes(self, saved: SavedMaps, is_excluded: Callable[[Mapping[str, str]], bool]) -> list[str]:
        """How the study differs from what a result was made from. Runs that are excluded do not count."""
        record = saved.record
        if record is None:
            return []
        subject = saved.entities["sub"]
        roots = {
            name: root
            for name, places in self._places.items()
            if (root := next((place for place in places if (place / f"sub-{subject}").is_dir()), None))
        }
        runs = [run for run in record.Runs if not is_excluded(run.Entities)]
        changes = [change for run in runs for change in _changes_of_run(run, roots)]
        changes += _removed_runs(runs, roots)
        if record.Nearby is not None:
            known = {parse_address(address)[0] for address in record.Nearby}
            now = nearby_files({name: roots[name] for name in known & roots.keys()}, saved.entities)
            added = (parse_address(address)[1] for address in now if address not in record.Nearby)
            changes += [f"{path.name} is new" for path in added if not is_excluded(entities_of(path))]
        return list(dict.fromkeys(changes))


def _located(run: SourceRun, roots: Mapping[str, Path]) -> dict[str, Path]:
    """Where each of a run's files would be, if its data set is at hand."""
    parsed = {address: parse_address(address) for address in run.Sources | run.Samples}
    return {address: roots[name] / path for address, (name, path) in parsed.items() if name in roots}


def _changes_of_run(run: SourceRun, roots: Mapping[str, Path]) -> Iterator[str]:
    for address, path in _located(run, roots).items():
        if not path.is_file():
            continue
        if address in run.Samples:
            if sample_digest(path) != run.Samples[address]:
                yield f"{path} has changed"
        elif path.suffix == ".tsv" and file_digest(path) != run.Sources[address]:
            yield f"{path} has changed"
    if run.Timing:
        yield from _changes_of_timing(run, roots)


def _changes_of_timing(run: SourceRun, roots: Mapping[str, Path]) -> Iterator[str]:
    """A preprocessed image's sidecar overrides the raw one's, but for the repetition time, on which they must agree."""
    name, bold = parse_address(next(iter(run.Sources)))
    for root, keys in ((roots.get(name), ("RepetitionTime", "StartTime")), (roots.get("raw"), ("RepetitionTime",))):
        metadata = Dataset(root, []).metadata(bold.parent, entities_of(bold)) if root else {}
        for key in keys:
            if key in metadata and not _agree(metadata[key], run.Timing.get(key)):
                yield f"the {key} of {run_name(run.Entities)} has changed"


def _agree(now: object, then: object) -> bool:
    if isinstance(now, int | float) and isinstance(then, int | float):
        return abs(now - then) <= 1e-3
    return now == then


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
