"""Working folders inside the output folder, and what a killed job has left there."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from bidsbayes.io.files import TEMPORARY_NAMES
from bidsbayes.io.names import entities_of

_OWNERS = "owners.txt"


def owner_of(entities: Mapping[str, str]) -> str:
    """The subject and the task, which no two jobs may work on at once."""
    return f"sub-{entities['sub']}_task-{entities.get('task', '')}"


def clear_leftovers(out_dir: Path, owners: Iterable[str]) -> None:
    """Remove the work and the temporary files of killed jobs.

    An owner is a subject's and a task's part of a name, or the name of a group's folder. Other jobs may be running
    in this folder, so nothing else is touched.
    """
    owners = set(owners)
    for path in out_dir.glob(f".work-*/{_OWNERS}"):
        with suppress(OSError):
            if owners & set(path.read_text().split()):
                shutil.rmtree(path.parent)
    for folder in out_dir.glob("group/*/"):
        if folder.name in owners:
            for path in folder.rglob(f"{TEMPORARY_NAMES}*"):
                path.unlink(missing_ok=True)
    for subject in {entities_of(owner)["sub"] for owner in owners if owner.startswith("sub-")}:
        for path in (
            *out_dir.glob(f"{TEMPORARY_NAMES}sub-{subject}.html"),
            *out_dir.glob(f"sub-{subject}/**/{TEMPORARY_NAMES}*"),
        ):
            task = entities_of(path.name.split(".", 2)[2].lstrip(".")).get("task")
            if task is None or owner_of({"sub": subject, "task": task}) in owners:
                path.unlink(missing_ok=True)


@contextmanager
def work_folder(out_dir: Path, owners: Sequence[str]) -> Iterator[Path]:
    """A folder that is removed on leaving or, after a kill, by the next job that has one of its owners."""
    with TemporaryDirectory(prefix=".work-", dir=out_dir, ignore_cleanup_errors=True) as folder:
        Path(folder, _OWNERS).write_text("\n".join(owners))
        yield Path(folder)
