"""Keeping an earlier analysis that another question would take the place of."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from bidsbayes.derivatives.folders import LooseFolder
from bidsbayes.derivatives.group_records import Answer
from bidsbayes.derivatives.output_folder import describe_output_folder, named_folder, top_folder
from bidsbayes.derivatives.store import SavedResult, Stage
from bidsbayes.io.names import file_labels

logger = logging.getLogger(__name__)


@contextmanager
def saving_answer[Kind: Answer](saved: SavedResult[Kind], record: Kind) -> Iterator[Stage]:
    """As ``saved.saving``, but what is there first moves to a name of its own, unless the new result answers it too."""
    with saved.saving(record) as stage:
        yield stage
        earlier = saved.readable_record()
        if earlier and any(record.question.get(key) != value for key, value in earlier.question.items()):
            _keep(saved, earlier)


def _keep(saved: SavedResult[Any], record: Answer) -> None:
    kept = next(place for place in _places(saved, record.topic) if _is_free(place, record))
    if not isinstance(saved, LooseFolder):
        describe_output_folder(kept.out_dir, {})
    with kept.saving(record) as stage:
        for path in filter(Path.is_file, saved.own_files()):
            shutil.copyfile(path, stage(kept.folder / path.relative_to(saved.folder)))
    if isinstance(saved, LooseFolder) and saved.report_file.is_file():
        shutil.copyfile(saved.report_file, kept.folder / saved.report_file.name)
    logger.info(
        f"The earlier analysis in {saved.folder} asked another question. It is kept under the name "
        f"'{kept.out_dir.name}', in {kept.out_dir}."
    )


def _places(saved: SavedResult[Any], topic: str) -> Iterator[SavedResult[Any]]:
    top = top_folder(saved.out_dir)
    name = file_labels([topic])[topic]
    if top != saved.out_dir:
        name = f"{saved.out_dir.name}-{name}"
    for number in count(1):
        yield replace(saved, out_dir=named_folder(top, name if number == 1 else f"{name}-{number}"))


def _is_free(place: SavedResult[Any], record: Answer) -> bool:
    """A name is taken by an analysis of subjects, or by other results under the same entities."""
    if any(place.out_dir.glob("sub-*")):
        return False
    if not place.folder.exists():
        return True
    there = place.readable_record()
    return there is not None and (there.Fingerprint, there.question) == (record.Fingerprint, record.question)
