"""Finding tissue priors: the bundled ones, a TemplateFlow folder's, or a user's own."""

import os
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from platformdirs import user_cache_dir

from bidsbayes.anat.template import DEFAULT_SPACE, Template
from bidsbayes.inputs.errors import InputError, MissingInputError, UsageError, error_context, listing
from bidsbayes.inputs.images import open_image, read_header
from bidsbayes.io.names import entities_of, is_in_space, template_of


@dataclass(frozen=True)
class TemplateFiles:
    """A space's name, and the images of its priors. The default space needs none."""

    name: str = DEFAULT_SPACE
    maps: tuple[Path, ...] = ()

    @classmethod
    def find(cls, space: str | None, given: list[Path]) -> TemplateFiles:
        """From ``--space`` and ``--template``. Nothing is ever downloaded.

        A template's cohorts are different spaces, so a name holds its cohort, like ``MNIPediatricAsym+2``.
        """
        if not given and space in (None, DEFAULT_SPACE):
            return cls()
        wanted = space and space.replace(":cohort-", "+")
        if wanted and ":" in wanted:
            raise UsageError(f"A raw study keeps the size of its own voxels. Give just --space {wanted.split(':')[0]}.")
        if not given or given[0].is_dir():
            given = _in_templateflow(given[0] if given else templateflow_home(), wanted)
        entities = entities_of(given[0])
        name = template_of(entities) if {"tpl", "space"} & set(entities) else wanted
        if not name or not name.replace("+", "").isalnum():
            raise UsageError(f"Name the space of {given[0].name} with --space, in letters and digits.")
        if not is_in_space({"space": name}, wanted):
            raise UsageError(f"{given[0]} is not in the space {wanted}. Leave out --space.")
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
        with error_context(listing(self.maps)):
            return Template.from_maps(self.name, *images)


def templateflow_home() -> Path:
    """Where TemplateFlow keeps its files."""
    return Path(os.environ.get("TEMPLATEFLOW_HOME") or user_cache_dir("templateflow")).expanduser()


def _in_templateflow(folder: Path, space: str | None) -> list[Path]:
    """The coarsest maps of GM and WM that have been fetched."""
    pairs: dict[str, list[Path]] = {}
    levels = ("", "cohort-*/", "tpl-*/", "tpl-*/cohort-*/")
    for grey in sorted(path for level in levels for path in folder.glob(f"{level}tpl-*_label-GM_probseg.nii*")):
        pair = [grey, grey.with_name(grey.name.replace("label-GM", "label-WM"))]
        if is_in_space(entities_of(grey), space) and all(map(is_fetched, pair)):
            pairs[str(template_of(entities_of(grey))).replace("+", ":cohort-")] = pair
    if len(pairs) > 1:
        raise UsageError(
            f"{folder} holds several templates: {listing(pairs)}. Choose one, as with --space {min(pairs)}."
        )
    if not pairs:
        raise MissingInputError(
            f"{folder} has no tpl-*_label-GM_probseg.nii.gz and WM map of {space or 'any template'}. Fetch them with "
            f"TemplateFlow where there is a network, and give their folder with --template. Only {DEFAULT_SPACE} "
            "needs no files."
        )
    return next(iter(pairs.values()))


def is_fetched(path: Path) -> bool:
    """Whether a file has content. TemplateFlow leaves the others as empty files, or as links to nothing."""
    return path.is_file() and path.stat().st_size > 0
