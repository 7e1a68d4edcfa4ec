"""Group maps, from lists of people's files."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from bidsbayes.analyses.group.files import write_regional
from bidsbayes.analyses.group.selection import SelectionPlan, select_models
from bidsbayes.analyses.map_files import write_maps
from bidsbayes.derivatives.folders import SelectionFolder
from bidsbayes.derivatives.outputs import REGIONAL, T_CONTRAST
from bidsbayes.group import fit_group
from bidsbayes.inputs.dense import is_dense_file
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.model import MapSettings
from bidsbayes.interfaces.base import Step, paths
from bidsbayes.interfaces.glm import ContrastInputSpec, ContrastOutputSpec, contrast_outputs
from bidsbayes.interfaces.people import PeopleInputSpec, people_of
from bidsbayes.io.atlases import read_atlas
from bidsbayes.io.designs import load_design
from bidsbayes.io.geometry import group_domain
from bidsbayes.io.images import image_name
from bidsbayes.io.names import entities_of


class _FitGroupInputSpec(ContrastInputSpec):
    effect_files = InputMultiObject(File(exists=True), mandatory=True, desc="one unshrunk map for each person")
    variance_files = InputMultiObject(File(exists=True))
    design_file = File(exists=True, mandatory=True, desc="a table with one row for each person, used as given")
    sites = traits.List(traits.Str, desc="each person's site")
    atlas_file = File(exists=True, desc="an image of labels, which adds the regional model")


class _FitGroupOutputSpec(ContrastOutputSpec):
    regions_file = File(exists=True, desc="with an atlas: each region's effect and probabilities")
    pairs_file = File(exists=True, desc="the covariance of each pair of regions")
    region_ppm_file = File(exists=True, desc="P(the region's mean > threshold)")
    voxel_ppm_file = File(exists=True, desc="P(effect > threshold), under the regional model")
    regional_mean_file = File(exists=True)
    regional_sd_file = File(exists=True)


class FitGroup(Step):
    """A group contrast's posterior, from subjects' effects and variances."""

    input_spec = _FitGroupInputSpec
    output_spec = _FitGroupOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        settings = MapSettings.checked(**given.settings)
        atlas = read_atlas(Path(given.atlas_file), None) if given.atlas_file else None
        effects = paths(given.effect_files)
        fit = fit_group(
            effects,
            paths(given.variance_files) or None,
            load_design(Path(given.design_file)),
            meshes=getattr(group_domain(effects), "meshes", None),
            sites=given.sites or None,
            prior=settings.prior,
            ppm=settings.ppm,
            inference=settings.inference,
            n_draws=settings.draws,
            seed=given.seed,
            n_threads=given.num_threads,
        )
        outputs = T_CONTRAST | REGIONAL if atlas else T_CONTRAST
        files = {
            key: folder / image_name(output.ending.format(contrast=given.label), fit.grid)
            for key, output in outputs.items()
        }
        maps = fit.contrast(given.contrast)
        summary = write_maps(given.label, maps, settings, files.__getitem__)
        if atlas:
            regional = write_regional(given.label, fit, given.contrast, atlas, settings, files.__getitem__, maps)
            summary = summary.adding(Regional=regional)
        return contrast_outputs(files, summary)


class _SelectModelsInputSpec(PeopleInputSpec):
    evidence_files = traits.List(
        traits.List(File(exists=True)), mandatory=True, desc="for each person, a map of log evidence for each model"
    )
    models = traits.List(traits.Str, minlen=2, mandatory=True, desc="their names")
    probability = traits.Range(0.5, 1.0, 0.95, usedefault=True, desc="the protected exceedance that a winner needs")


class _SelectModelsOutputSpec(TraitedSpec):
    winner_file = File(exists=True, desc="the winning model's number, from one, or zero")
    models_file = File(exists=True, desc="each model's number, and the voxels that it won")
    omnibus_risk_file = File(exists=True)
    expected_files = traits.List(File(exists=True), desc="each model's expected frequency")
    exceedance_files = traits.List(File(exists=True))
    protected_exceedance_files = traits.List(File(exists=True))


class SelectModels(Step):
    """Random-effects selection among models, at each voxel."""

    input_spec = _SelectModelsInputSpec
    output_spec = _SelectModelsOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        models = list(dict.fromkeys(given.models))
        if any(len(files) != len(models) for files in given.evidence_files):
            raise InputError(f"Give each person one map of evidence for each of the {len(models)} different models.")
        files = [dict(zip(models, paths(own), strict=True)) for own in given.evidence_files]
        cohort, results = people_of(files, None, given.sites)
        space = (
            {"space": entities_of(first).get("space", "fsLR")}
            if is_dense_file(first := given.evidence_files[0][0])
            else {}
        )
        plan = SelectionPlan(space | {"input": "evidence"}, models, cohort, results, given.probability, given.seed)
        saved = select_models(plan, SelectionFolder(folder, plan.entities), given.num_threads)
        outputs: dict[str, Any] = {f"{key}_file": saved.file(key) for key in ("winner", "models", "omnibus_risk")}
        for key in ("expected", "exceedance", "protected_exceedance"):
            outputs[f"{key}_files"] = [saved.file(key, model=label) for label in saved.record().Models.values()]
        return outputs
