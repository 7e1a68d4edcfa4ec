"""Dynamic causal models, step by step."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from bidsbayes.analyses.dcm.evoked import fit_evoked_file
from bidsbayes.analyses.dcm.fit import DCM_FILES, fit_models, read_runs, write_fits
from bidsbayes.analyses.dcm.regions import extract_regions
from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.dcm import DcmFit, load_models
from bidsbayes.inputs.choices import DEFAULT_DRAWS
from bidsbayes.inputs.model import EventRules
from bidsbayes.interfaces.base import Step, StepInputSpec


class _ExtractRegionsInputSpec(StepInputSpec):
    plan = traits.Instance(FitPlan, mandatory=True)
    contrast_files = traits.List(traits.Dict, usedefault=True, desc="the files of each of the plan's contrasts")


class _ExtractRegionsOutputSpec(TraitedSpec):
    timeseries_files = traits.List(File(exists=True))
    confounds_files = traits.List(File(exists=True))
    regions_file = File(exists=True, desc="each region's voxel count and centre")


class ExtractRegions(Step):
    """Adjusted eigenvariates for a planned fit. It always runs, since Nipype cannot see a region's image change."""

    input_spec = _ExtractRegionsInputSpec
    output_spec = _ExtractRegionsOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        given, plan = self.inputs, self.inputs.plan
        contrasts = dict(zip((contrast.name for contrast in plan.contrasts), given.contrast_files, strict=True))
        series, confounds, table = extract_regions(plan, plan.dcm, contrasts, folder)
        return {
            "timeseries_files": [*map(str, series)],
            "confounds_files": [*map(str, confounds)],
            "regions_file": table,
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
        given, models = self.inputs, list(load_models(self.inputs.model_file).values())
        series, events, confounds = (
            [*map(Path, paths or [])] for paths in (given.timeseries_files, given.events_files, given.confounds_files)
        )
        rules = EventRules.checked(**given.event_rules)
        data = read_runs(models[0].regions, series, events, confounds, given.get(), rules=rules, models=models)
        options = {name: getattr(given, name) for name in ("conventions", "inference", "n_draws", "seed")}
        return _written(fit_models([(model, data) for model in models], **options, n_threads=given.num_threads), folder)


def _written(fits: list[DcmFit], folder: Path) -> dict[str, Any]:
    write_fits(fits, folder.joinpath)
    names = ("models_file", "parameters_file", "bayes_factors_file", "fits_file")
    return {name: folder / file for name, file in zip(names, DCM_FILES, strict=True)}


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
        given, forward = self.inputs, Path(self.inputs.forward_file) if self.inputs.forward_file else None
        fits = fit_evoked_file(
            Path(given.model_file), Path(given.evoked_file), forward, seed=given.seed, n_threads=given.num_threads
        )
        return _written(fits, folder)
