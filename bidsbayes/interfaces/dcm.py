"""Dynamic causal models, step by step."""

from pathlib import Path
from typing import Any, get_args

from nipype.interfaces.base import Directory, File, InputMultiObject, TraitedSpec, traits
from pydantic.alias_generators import to_snake

from bidsbayes.analyses.dcm.evoked import fit_evoked_file
from bidsbayes.analyses.dcm.fit import fit_models, read_runs, write_fits
from bidsbayes.analyses.dcm.group import pool_dcms
from bidsbayes.analyses.dcm.group_plan import DcmGroupPlan
from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.dcm.regions import DesignedRun, extract_regions
from bidsbayes.dcm import DcmFit, load_models
from bidsbayes.derivatives.folders import LooseDcmGroupFolder
from bidsbayes.derivatives.outputs import DCM_FITS
from bidsbayes.derivatives.records import BadScanList
from bidsbayes.inputs.choices import DEFAULT_DRAWS, BadScanRule
from bidsbayes.inputs.model import DatasetSettings, EventRules
from bidsbayes.interfaces.base import Step, StepInputSpec, paths
from bidsbayes.interfaces.people import PeopleInputSpec, people_of
from bidsbayes.io.designs import load_design


class _ExtractRegionsInputSpec(StepInputSpec):
    model_file = File(exists=True, mandatory=True, desc="a TOML model space, whose regions say where they are")
    bold_files = InputMultiObject(File(exists=True), mandatory=True, desc="one person's preprocessed runs")
    mask_files = InputMultiObject(
        traits.Either(File(exists=True), Directory(exists=True)), mandatory=True, desc="as FitRun takes them"
    )
    design_files = InputMultiObject(File(exists=True), mandatory=True, desc="from BuildDesign")
    censored = traits.List(traits.List(traits.Int), desc="from BuildDesign, for each run")
    effects = traits.List(traits.List(traits.Str), desc="from BuildDesign, for each run")
    bad_scans = traits.Enum(*get_args(BadScanRule), usedefault=True, desc="as --bad-scans")
    contrast_names = traits.List(traits.Str, usedefault=True, desc="those that regions name as 'peak' or 'active'")
    contrast_files = traits.List(traits.Dict, usedefault=True, desc="MapContrast's files, for each of those")


class _ExtractRegionsOutputSpec(TraitedSpec):
    timeseries_files = traits.List(File(exists=True))
    confounds_files = traits.List(File(exists=True))
    regions_file = File(exists=True, desc="each region's voxel count and centre")
    bad_scans = traits.List(traits.Dict, desc="as FitRun's, for each run")


class ExtractRegions(Step):
    """Each region's adjusted eigenvariate. It always runs, since Nipype cannot see a region's image change."""

    input_spec = _ExtractRegionsInputSpec
    output_spec = _ExtractRegionsOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        files = [paths(given.bold_files), paths(given.mask_files), paths(given.design_files)]
        censored = given.censored or [()] * len(given.bold_files)
        effects = given.effects or [()] * len(given.bold_files)
        runs = [DesignedRun(*parts) for parts in zip(*files, censored, effects, strict=True)]
        contrasts = dict(zip(given.contrast_names, given.contrast_files, strict=True))
        plan = DcmPlan.read(Path(given.model_file))
        series, confounds, table, bad = extract_regions(runs, plan, contrasts, folder, given.bad_scans)
        return {
            "timeseries_files": series,
            "confounds_files": confounds,
            "regions_file": table,
            "bad_scans": [BadScanList.from_found(found).model_dump() for found in bad],
        }


def _per_run(description: str, **options: Any) -> Any:
    value = traits.Either(None, traits.Float)
    return traits.Either(value, traits.List(value), desc=f"{description}, for all runs or for each", **options)


class _FitDcmInputSpec(StepInputSpec):
    model_file = File(exists=True, mandatory=True, desc="a TOML model space")
    timeseries_files = InputMultiObject(File(exists=True), mandatory=True, desc="one table for each run")
    events_files = InputMultiObject(File(exists=True))
    event_rules = traits.Dict(usedefault=True, desc="how they are read, such as event_units and missing_duration")
    confounds_files = InputMultiObject(File(exists=True))
    tr = _per_run("in seconds", usedefault=True)
    delays = _per_run("in seconds", usedefault=True)
    echo_time = _per_run("in seconds", usedefault=True)
    field_strength = _per_run("in tesla", usedefault=True)
    conventions = traits.Enum("default", "spm", usedefault=True)
    inference = traits.Enum("vb", "mcmc", usedefault=True)
    n_draws = traits.Int(DEFAULT_DRAWS, usedefault=True, desc="that the sampler keeps")
    seed = traits.Int(0, usedefault=True, desc="of the sampler")


class _FitDcmOutputSpec(TraitedSpec):
    models_file = File(exists=True)
    parameters_file = File(exists=True)
    bayes_factors_file = File(exists=True)
    fits_file = File(exists=True, desc="for bidsbayes.io.dcm_fits.load_fits")


class FitDcm(Step):
    """Fit every model of a model file to regional series."""

    input_spec = _FitDcmInputSpec
    output_spec = _FitDcmOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        models = list(load_models(given.model_file).values())
        data = read_runs(
            models[0].regions,
            paths(given.timeseries_files),
            paths(given.events_files),
            paths(given.confounds_files),
            given.get(),
            rules=EventRules.checked(**given.event_rules),
            models=models,
        )
        options = {name: getattr(given, name) for name in ("conventions", "inference", "n_draws", "seed")}
        return _written(fit_models([(model, data) for model in models], **options, n_threads=given.num_threads), folder)


def _written(fits: list[DcmFit], folder: Path) -> dict[str, Any]:
    files = {key: folder / output.ending for key, output in DCM_FITS.items()}
    write_fits(fits, files.__getitem__)
    return {f"{key}_file": path for key, path in files.items()}


class _FitEvokedInputSpec(StepInputSpec):
    model_file = File(exists=True, mandatory=True, desc="a TOML model space")
    evoked_file = File(exists=True, mandatory=True, desc="MNE's .fif, or arrays in .npz")
    forward_file = File(exists=True, desc="MNE's forward solution (default: a sphere model)")
    seed = traits.Int(0, usedefault=True)


class FitEvoked(Step):
    """Fit every model of a model file to evoked responses."""

    input_spec = _FitEvokedInputSpec
    output_spec = _FitDcmOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        forward = Path(given.forward_file) if given.forward_file else None
        fits = fit_evoked_file(
            Path(given.model_file), Path(given.evoked_file), forward, seed=given.seed, n_threads=given.num_threads
        )
        return _written(fits, folder)


class _FitPebInputSpec(PeopleInputSpec):
    fits_files = InputMultiObject(File(exists=True), mandatory=True, desc="FitDcm's or FitEvoked's, for each person")
    design_file = File(exists=True, desc="a row for each person, with a constant first (default: only that)")
    model = traits.Either(None, traits.Str, usedefault=True, desc="as --peb-model")
    fields = traits.List(traits.Str, usedefault=True, desc="as --peb-fields")
    families = traits.Dict(traits.Str, traits.List(traits.Str), usedefault=True, desc="the models of each")
    conventions = traits.Enum("default", "spm", usedefault=True)


class _FitPebOutputSpec(TraitedSpec):
    parameters_file = File(exists=True, desc="the group's effects")
    subject_parameters_file = File(exists=True, desc="each person under the group's prior")
    subjects_file = File(exists=True, desc="the quality of each person's fit")
    models_file = File(exists=True, desc="random-effects selection, if there are several models")
    families_file = File(exists=True)
    average_file = File(exists=True)
    prediction_file = File(exists=True)
    record_file = File(exists=True)


class FitPeb(Step):
    """Selection among people's DCMs, and parametric empirical Bayes on one of them."""

    input_spec = _FitPebInputSpec
    output_spec = _FitPebOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        design = load_design(Path(given.design_file)) if given.design_file else None
        cohort, results = people_of([{"": path} for path in paths(given.fits_files)], design, given.sites)
        plan = DcmGroupPlan(
            cohort,
            results,
            settings=DatasetSettings(random_seed=given.seed),
            families=dict(given.families),
            model=given.model,
            fields=list(given.fields),
            conventions=given.conventions,
        )
        saved = pool_dcms(plan, LooseDcmGroupFolder(folder, {}), given.num_threads)
        keys = [key for key in saved.record().Tables if key != "excluded"]
        return {f"{to_snake(key)}_file": saved.file(key) for key in (*keys, "record")}
