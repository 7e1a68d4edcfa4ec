"""The one way in which results are saved, replaced and removed.

Only a file that a record lists, and that still holds what we wrote, is ever removed or overwritten. Anything else that
is in the way moves to the folder ``edited``.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Self

from bidsbayes.derivatives.fingerprint import Fingerprint, output_digest
from bidsbayes.derivatives.outputs import Output
from bidsbayes.derivatives.records import Record, was_edited
from bidsbayes.geometry import Domain, MaskedGrid, SurfaceGrid
from bidsbayes.inputs.dense import SIDES, is_dense_file
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import read_header
from bidsbayes.inputs.text import read_json
from bidsbayes.io.dense_files import write_gifti
from bidsbayes.io.files import staged, write_json
from bidsbayes.io.geometry import load_domain, save_domain
from bidsbayes.io.images import read_volume
from bidsbayes.io.names import dense_name, entities_of, gifti_name, is_on_surface, sidecar_of, stem_of

logger = logging.getLogger(__name__)

EDITED = "edited"
_ALSO_AS_GIFTI = tuple(f"_{suffix}.dscalar.nii" for suffix in ("statmap", "dseg", "betaseries"))
# From a file's final path to the temporary one that it is written to.
Stage = Callable[[Path], Path]


@dataclass(frozen=True)
class SavedResult[Kind: Record]:
    """The files in an output folder whose names start with some entities. Without its record, it is unfinished."""

    out_dir: Path
    entities: Mapping[str, str]
    datatype: ClassVar[str]
    outputs: ClassVar[Mapping[str, Output]]
    record_type: ClassVar[Any]

    @classmethod
    def finished(cls, out_dir: Path, subject: str = "*") -> list[Self]:
        """Those of a subject (default: of all) that have their record."""
        name = f"{cls.datatype}/sub-*_{cls.outputs['record'].ending}"
        records = (path for level in ("", "ses-*/") for path in out_dir.glob(f"sub-{subject}/{level}{name}"))
        return [cls(out_dir, cls._entities_of(path)) for path in sorted(records)]

    @classmethod
    def _entities_of(cls, record_file: Path) -> dict[str, str]:
        return entities_of(record_file.name.removesuffix(cls.outputs["record"].ending))

    @property
    def stem(self) -> str:
        """How all of its file names start."""
        return stem_of(self.entities)

    @property
    def folder(self) -> Path:
        """The folder of its subject, session and type of data."""
        levels = (f"{key}-{self.entities[key]}" for key in ("sub", "ses") if key in self.entities)
        return self.out_dir.joinpath(*levels, self.datatype)

    def path(self, ending: str) -> Path:
        """The file with this ending."""
        return self._named(f"{self.stem}_{ending}")

    def _named(self, name: str) -> Path:
        """Images on a surface are CIFTI, unless volumes were stored under a surface's name."""
        is_dense = is_on_surface(self.entities) and not (self.folder / name).exists()
        return self.folder / (dense_name(name) if is_dense else name)

    def file(self, key: str, **labels: str) -> Path:
        """One of its ``outputs``."""
        return self.path(self.outputs[key].ending.format(**labels))

    def run_file(self, key: str, run: Mapping[str, str]) -> Path:
        """One of the ``outputs`` that each run has."""
        return self._named(f"{stem_of(self._run_entities(run))}_{self.outputs[key].ending}")

    def _run_entities(self, run: Mapping[str, str]) -> Mapping[str, str]:
        return run

    @property
    def record_file(self) -> Path:
        """Written last."""
        return self.file("record")

    def record(self) -> Kind:
        """What was done, to which files, and how."""
        return self.record_type.read(self.record_file)

    def domain(self) -> Domain:
        """The places of its maps."""
        if self.file("geometry").is_file():
            return load_domain(self.file("geometry"))
        mask = read_volume(self.file("mask"))
        return MaskedGrid.from_image(mask, mask)

    def stage_domain(self, stage: Stage, domain: Domain) -> None:
        """Keep the meshes of a result on a surface. A volume's images say where they lie."""
        if isinstance(domain, SurfaceGrid):
            save_domain(stage(self.file("geometry")), domain)

    def readable_record(self) -> Kind | None:
        """The record, unless it is missing or damaged."""
        with suppress(InputError):
            return self.record()
        return None

    def is_whole(self) -> bool:
        """Whether it is finished, and has all of its files."""
        record = self.readable_record()
        if record is None or record.Files is None:
            return False
        return all((self.folder / name).is_file() for name in record.Files)

    def is_current(self, fingerprint: Fingerprint) -> bool:
        """Whether it is whole, and came from these inputs and settings."""
        return self.is_whole() and self.record().Fingerprint == fingerprint

    def named_files(self, outputs: Iterable[Output], **labels: Sequence[str]) -> Iterator[Path]:
        """The exact names that these outputs have in this result, with their sidecars. They need not exist."""
        known = self._labels() | labels
        for output in outputs:
            if output.of_run:
                key = next(key for key, own in self.outputs.items() if own == output)
                paths = [self.run_file(key, run) for run in self._runs()]
            else:
                paths = [self.path(ending) for ending in output.endings(known)]
            yield from paths
            yield from (gifti_name(path, side) for path in paths if is_dense_file(path) for side in SIDES)
            if output.sidecar:
                yield from map(sidecar_of, paths)

    def _labels(self) -> dict[str, Sequence[str]]:
        """What stands for each name in braces in its ``outputs``."""
        return {}

    def _runs(self) -> list[Mapping[str, str]]:
        return []

    def own_files(self) -> dict[Path, str]:
        """The digest that each file had when we wrote it. The record is not among them."""
        record = self.readable_record()
        if record is None:
            return {}
        if record.Files is not None:
            return {self.folder / name: written for name, written in record.Files.items()}
        return {path: output_digest(path) for path in self._unlisted_files() if path.is_file()}

    def _unlisted_files(self) -> set[Path]:
        """A record that lists no files owns those of exactly our names."""
        outputs = [output for output in self.outputs.values() if not output.always_listed]
        return set(self.named_files(outputs)) - {self.record_file}

    @contextmanager
    def saving(
        self, record: Kind, *, replacing: Sequence[SavedResult[Any]] = (), keeping: Collection[Path] = ()
    ) -> Iterator[Stage]:
        """Yield the ``Stage`` for this result's files. On leaving, they take the place of its earlier ones.

        Parameters
        ----------
        record : Record
            Written last, with the list of files.
        replacing : sequence of SavedResult
            Results under other names that this one outdates.
        keeping : collection of Path
            Earlier files of this result that stay part of it.
        """
        drafts: dict[Path, Path] = {}
        # If a job is killed while it swaps files, this tells the next one which of them are ours.
        journal = self.record_file.with_name(f".{self.record_file.name}.pending")
        with staged() as stage:

            def draft(final: Path) -> Path:
                drafts[final] = stage(final)
                return drafts[final]

            yield draft
            _add_hemispheres(drafts, draft)
            files = {path: written for path, written in self.own_files().items() if path in keeping}
            files |= {final: output_digest(temporary) for final, temporary in drafts.items()}
            listed = {path.relative_to(self.folder).as_posix(): written for path, written in files.items()}
            write_json(stage(self.record_file), record.sealed(listed))

            earlier = [self, *(other for other in replacing if other.record_file != self.record_file)]
            ours = {pair for result in earlier for pair in result.own_files().items()} | set(files.items())
            ours |= self._read_journal(journal)
            self._write_journal(journal, ours)
            for result in earlier:
                result._retire_record()
            self._clear(ours, kept=files.keys() - drafts.keys(), needed=drafts.keys())
        journal.unlink()

    def _read_journal(self, journal: Path) -> set[tuple[Path, str]]:
        pairs = read_json(journal)["Files"] if journal.exists() else []
        return {(self.out_dir / name, written) for name, written in pairs}

    def _write_journal(self, journal: Path, ours: Iterable[tuple[Path, str]]) -> None:
        pairs = [(path.relative_to(self.out_dir).as_posix(), written) for path, written in ours]
        with staged() as stage:
            write_json(stage(journal), {"Files": pairs})

    def _retire_record(self) -> None:
        if not self.record_file.exists():
            return
        logger.info(f"Replacing {self.record_file.name}, and the files that it describes.")
        if self.readable_record() is None or was_edited(self.record_file):
            set_aside(self.record_file, self.out_dir)
        else:
            self.record_file.unlink()

    def _clear(self, ours: set[tuple[Path, str]], kept: Collection[Path], needed: Collection[Path]) -> None:
        for path in sorted({path for path, _ in ours if path not in kept and path.exists()}):
            if path.is_file() and (path, output_digest(path)) in ours:
                path.unlink()
            elif path in needed:
                set_aside(path, self.out_dir)
            else:
                logger.warning(f"{path} was changed after it was written. It is kept, but belongs to no result now.")


def _add_hemispheres(drafts: Mapping[Path, Path], stage: Stage) -> None:
    """The maps of data that came as GIFTI are also written so."""
    for final, temporary in list(drafts.items()):
        if final.name.endswith(_ALSO_AS_GIFTI) and (image := read_header(temporary, dense=True)).layout.form == "gifti":
            for side in image.layout.mesh_sizes:
                if gifti_name(final, side) not in drafts:
                    write_gifti(stage(gifti_name(final, side)), image, side)


def set_aside(path: Path, out_dir: Path) -> None:
    """Move a file that is not as we wrote it out of the way, under its own name."""
    places = (out_dir / EDITED / str(number) / path.relative_to(out_dir) for number in count(1))
    target = next(place for place in places if not place.exists())
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    logger.warning(f"{path} is not as bidsbayes wrote it, and is in the way of a new result. It is now {target}.")
