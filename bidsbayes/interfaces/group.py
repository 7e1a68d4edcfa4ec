"""The group level."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, traits

from bidsbayes.group import fit_group
from bidsbayes.inputs.images import read_header
from bidsbayes.inputs.model import MapSettings
from bidsbayes.interfaces.base import Step
from bidsbayes.interfaces.glm import ContrastInputSpec, ContrastOutputSpec, contrast_outputs
from bidsbayes.io.designs import load_design
from bidsbayes.io.results import CONTRAST_FILES
from bidsbayes.steps.map_files import write_maps


class _FitGroupInputSpec(ContrastInputSpec):
    effect_files = InputMultiObject(File(exists=True), mandatory=True, desc="one unshrunk map for each person")
    variance_files = InputMultiObject(File(exists=True))
    design_file = File(exists=True, mandatory=True, desc="a table with one row for each person, used as given")
    sites = traits.List(traits.Str, desc="each person's site")


class FitGroup(Step):
    """A group contrast's posterior, from subjects' effects and variances."""

    input_spec = _FitGroupInputSpec
    output_spec = ContrastOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given, settings = self.inputs, MapSettings.checked(**self.inputs.settings)
        effects, variances = (
            [read_header(Path(path)) for path in paths or []] for paths in (given.effect_files, given.variance_files)
        )
        options = {
            "sites": given.sites or None,
            "prior": settings.prior,
            "ppm": settings.ppm,
            "inference": settings.inference,
            "n_draws": settings.draws,
            "seed": given.seed,
            "n_threads": given.num_threads,
        }
        fit = fit_group(effects, variances or None, load_design(Path(given.design_file)), **options)
        files = {kind: folder / ending.format(given.label) for kind, ending in CONTRAST_FILES.items()}
        return contrast_outputs(
            files, write_maps(given.label, fit.contrast(given.contrast), settings, files.__getitem__)
        )
