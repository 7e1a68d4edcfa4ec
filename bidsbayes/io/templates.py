"""Finding tissue priors: the bundled ones, a TemplateFlow folder's, or a user's own."""

import os
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

from bidsbayes.anat.template import DEFAULT_SPACE, Template
from bidsbayes.inputs.errors import InputError, MissingInputError, UsageError, listing, naming
from bidsbayes.inputs.images import open_image, read_header
from bidsbayes.io.names import entities_of


@dataclass(frozen=True)
class TemplateFiles:
    """A space's name, and the images of its priors. The default space needs none."""

    name: str = DEFAULT_SPACE
    maps: tuple[Path, ...] = ()

    @classmethod
    def find(cls, space: str | None, given: list[Path]) -> TemplateFiles:
        """From ``--space`` and ``--template``. Nothing is ever downloaded."""
        if not given and space in (None, DEFAULT_SPACE):
            return cls()
        if not given or given[0].is_dir():
            given = _in_templateflow(given[0] if given else _templateflow_home(), space)
        entities = entities_of(given[0])
        name = space or entities.get("tpl", entities.get("space"))
        if not name or not name.isalnum():
            raise UsageError(f"Name the space of {given[0].name} with --space, in letters and digits.")
        if entities.get("tpl", entities.get("space", name)) != name:
            raise UsageError(f"{given[0]} is not in the space {name}. Leave out --space.")
        for path in given:
            read_header(path)
        return cls(name, tuple(path.resolve() for path in given))

    def load(self) -> Template:
        """Read the priors."""
        if not self.maps:
            return Template.default()
        images = []
        for path in self.maps:
            with open_image(path) as image:
                if np.prod(image.shape[3:]) > 6:
                    raise InputError("tissue priors have at most six volumes.")
                images.append(nib.Nifti1Image(np.asarray(image.dataobj, np.float32), image.affine))
        with naming(listing(self.maps)):
            return Template.from_maps(self.name, *images)


def _templateflow_home() -> Path:
    return Path(os.environ.get("TEMPLATEFLOW_HOME", "~/.cache/templateflow")).expanduser()


def _in_templateflow(folder: Path, space: str | None) -> list[Path]:
    """The coarsest maps of GM and WM that have been fetched. TemplateFlow leaves the others as empty files."""
    pattern = f"tpl-{space or '*'}_*label-GM_probseg.nii*"
    found = [path for level in ("", "tpl-*/") for path in folder.glob(level + pattern) if path.stat().st_size]
    if len(names := {entities_of(path)["tpl"] for path in found}) > 1:
        raise UsageError(f"{folder} holds several templates: {listing(sorted(names))}. Choose one with --space.")
    if not found:
        raise MissingInputError(
            f"{folder} has no {pattern}. Fetch the template's GM and WM maps with TemplateFlow where there is a "
            f"network, and give their folder with --template. Only {DEFAULT_SPACE} needs no files."
        )
    grey = max(found)
    return [grey, grey.with_name(grey.name.replace("label-GM", "label-WM"))]
