"""Planning the DCM of a BIDS study: what can be checked before any series is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidsbayes.analyses.subject.timing import sidecar_number
from bidsbayes.dcm import Network
from bidsbayes.dcm.balloon import Scanner, combined_echo_time
from bidsbayes.dcm.inputs import conditions_of, require_conditions
from bidsbayes.dcm.model_space import models_of
from bidsbayes.derivatives.records import without_folders
from bidsbayes.inputs.dcm_file import ModelFile, read_model_file
from bidsbayes.inputs.errors import InputError, error_context, suggest
from bidsbayes.inputs.images import read_header
from bidsbayes.io.atlases import require_space
from bidsbayes.io.files import file_digest
from bidsbayes.io.names import NATIVE, OWN_SPACES, entities_of, file_labels, is_on_surface
from bidsbayes.io.runs import RunFiles


def recorded_space(space: ModelFile) -> dict[str, Any]:
    """A model file's content, without the folders of its images."""
    return without_folders(space.model_dump(mode="json", exclude_unset=True))


def region_images(space: ModelFile, path: Path) -> dict[str, Path]:
    """The mask or atlas of each region that has one. They are found from the model file's folder."""
    return {
        name: path.parent / image for name, region in space.regions.items() if (image := region.mask or region.atlas)
    }


@dataclass(frozen=True)
class DcmPlan:
    """A model file, its models, and its label in file names."""

    file: Path
    space: ModelFile
    models: tuple[Network, ...]
    label: str

    @classmethod
    def read(cls, path: Path) -> DcmPlan:
        """Read a model file, all of whose regions must say where they are."""
        space = read_model_file(path)
        for name, region in space.regions.items():
            if not region.model_fields_set:
                raise InputError(
                    f"{path}: the region '{name}' has no place. In place of the list of names, write lines like "
                    f"regions.{name} = {{ sphere = [0, -93, 18], radius = 8 }}"
                )
        for image in region_images(space, path).values():
            read_header(image, dense=True)
        return cls(path.resolve(), space, tuple(models_of(space, path).values()), file_labels([path.stem])[path.stem])

    def content(self) -> dict[str, Any]:
        """The model file, as a record holds it."""
        return recorded_space(self.space)

    def region_digests(self) -> dict[str, str]:
        """The digest of each region's mask or atlas."""
        return {name: file_digest(path) for name, path in region_images(self.space, self.file).items()}

    @property
    def conditions(self) -> set[str]:
        """The trial types that any model's inputs are made of."""
        return {name for model in self.models for names in conditions_of(model) for name in names}

    def check_conditions(self, available: list[str]) -> None:
        """Refuse models that need other conditions than these."""
        with error_context(self.file):
            for model in self.models:
                require_conditions(model, available)

    def check_fit(self, runs: Sequence[RunFiles], contrasts: Sequence[str]) -> None:
        """Refuse regions that are in another space than the runs, or that need a contrast which is not mapped."""
        actual = runs[0].entities.get("space", NATIVE)
        if self.space.space != actual and (self.space.space or actual in (NATIVE, *OWN_SPACES)):
            raise InputError(
                f"{self.file}: its regions are in the space {self.space.space or 'of a template'}, but "
                f"{runs[0].bold.name} is in '{actual}'. Choose other runs with --space or, if the regions are in "
                f'that space, write space = "{actual}".'
            )
        for name, region in self.space.regions.items():
            entities = entities_of(image := region.mask or region.atlas or "")
            if image and is_on_surface(runs[0].entities):
                require_space(Path(image), actual, "image")
            elif (drawn := entities.get("space", entities.get("tpl", actual))) != actual:
                raise InputError(f"{self.file}: the image of '{name}' is in {drawn}, but the runs are in {actual}.")
        self.check_contrasts(contrasts)
        for run in runs:
            self.scanner_of(run)

    def check_contrasts(self, mapped: Sequence[str]) -> None:
        """Refuse regions that need a contrast which is not mapped."""
        for name, region in self.space.regions.items():
            for contrast in (region.peak, region.active):
                if contrast and contrast not in mapped:
                    raise InputError(
                        f"{self.file}: the region '{name}' needs the contrast '{contrast}'. Name a condition, or "
                        f"add it with --contrast. {suggest(contrast, mapped)}"
                    )

    def scanner_of(self, run: RunFiles) -> tuple[float | None, float | None]:
        """A run's echo time and field strength: its sidecar's, or else the model file's, or else its echoes'."""
        stated = {"EchoTime": self.space.echo_time, "MagneticFieldStrength": self.space.field_strength}
        for key in stated:
            if key in run.metadata and not isinstance(run.metadata[key], list):
                stated[key] = sidecar_number(run.metadata[key], key, run.bold)
        echo_time, field_strength = stated.values()
        echoes = run.metadata.get("EchoTime")
        if echo_time is None and isinstance(echoes, list):
            times = [sidecar_number(time, "EchoTime", run.bold) for time in echoes]
            with error_context(run.bold):
                echo_time = combined_echo_time(times, field_strength)
        with error_context(run.bold):
            Scanner.checked(echo_time, field_strength)
        return echo_time, field_strength
