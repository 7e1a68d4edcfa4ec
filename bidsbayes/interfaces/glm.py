"""The first-level GLM, step by step."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import Directory, File, InputMultiObject, TraitedSpec, traits

from bidsbayes.analyses.subject.contrasts import map_contrast
from bidsbayes.analyses.subject.designs import build_design
from bidsbayes.analyses.subject.likelihoods import fit_run_file, pool_run_files
from bidsbayes.analyses.subject.run_extras import RunTrials
from bidsbayes.analyses.subject.timing import other_header_time
from bidsbayes.derivatives.records import BadScanList
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.glm.design import scan_times
from bidsbayes.glm.estimates import Estimate
from bidsbayes.glm.series import count_scans
from bidsbayes.inputs.images import read_header
from bidsbayes.inputs.model import MapSettings, RegionSettings, RunSettings
from bidsbayes.inputs.regions import RegionOfInterest
from bidsbayes.interfaces.base import Step, StepInputSpec, paths
from bidsbayes.io.designs import save_design
from bidsbayes.io.files import write_table
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.places import choose_places
from bidsbayes.statsmodel import StatsModel, flag_model


class _RunInputSpec(StepInputSpec):
    bold_file = File(exists=True, mandatory=True, desc="a preprocessed, unsmoothed run; of GIFTI, the left hemisphere")


class _BuildDesignInputSpec(_RunInputSpec):
    model = traits.Dict(usedefault=True, desc="a BIDS Stats Model (default: a regressor for each trial type)")
    events_file = traits.Either(None, File(exists=True), mandatory=True, desc="BIDS events, or None at rest")
    confounds_file = traits.Either(None, File(exists=True), usedefault=True, desc="fMRIPrep's confounds")
    repetition_time = traits.Range(low=0.0, exclude_low=True, mandatory=True, desc="in seconds")
    start_time = traits.Either(None, traits.Float, usedefault=True, desc="of the first scan, in seconds (TR / 2)")


class _BuildDesignOutputSpec(TraitedSpec):
    design_file = File(exists=True)
    modelled_events_file = File(exists=True, desc="each condition's events, after the model's transformations")
    trials_file = File(exists=True, desc="each convolved event once")
    effects = traits.List(traits.Str, desc="the columns that are conditions")
    censored = traits.List(traits.Int, desc="scans that are left out, counted from 0")
    summary = traits.Dict(desc="timing, events, motion and notes")


class BuildDesign(Step):
    """A run's design matrix, from its events and confounds."""

    input_spec = _BuildDesignInputSpec
    output_spec = _BuildDesignOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        image = read_header(Path(given.bold_file), dense=True)
        built = build_design(
            count_scans(image),
            given.events_file and Path(given.events_file),
            given.confounds_file and Path(given.confounds_file),
            given.repetition_time,
            given.start_time,
            StatsModel.from_file(given.model, "The model") if given.model else flag_model(),
            header_time=other_header_time(image, given.repetition_time),
        )
        save_design(folder / "design.tsv", built.design.matrix)
        built.events.to_csv(folder / "events.tsv", sep="\t", index=False)
        write_table(folder / "trials.tsv", built.trials, digits=12)
        return {
            "trials_file": folder / "trials.tsv",
            "design_file": folder / "design.tsv",
            "modelled_events_file": folder / "events.tsv",
            "effects": list(built.design.effects),
            "censored": built.censored,
            "summary": built.summary,
        }


class _FitRunInputSpec(_RunInputSpec):
    settings = traits.Dict(usedefault=True, desc="scaling, ar_order, bad_scans, single_trials and ppi")
    trials_file = File(exists=True, requires=["summary"], desc="from BuildDesign, for the extra files and for a PPI")
    summary = traits.Dict(desc="from BuildDesign")
    ppi_seed = traits.Str(desc="the seed of a PPI, as --roi gives it")
    mask_file = traits.Either(
        File(exists=True),
        Directory(exists=True),
        mandatory=True,
        desc="on a surface: the left midthickness mesh, a TemplateFlow folder, or the run itself to look for meshes",
    )
    design_file = File(exists=True, mandatory=True, desc="a table with one row for each scan")
    effects = traits.List(traits.Str, mandatory=True, desc="the columns that contrasts may name")
    censored = traits.List(traits.Int, usedefault=True, desc="scans with their own design column, counted from 0")
    seed = traits.Int(0, usedefault=True)


class _LikelihoodOutputSpec(TraitedSpec):
    likelihood_file = File(exists=True)


class _FitRunOutputSpec(_LikelihoodOutputSpec):
    mean_file = File(exists=True, desc="the mean image")
    extra_files = traits.Dict(desc="the check of the response, and any single trials")
    design_file = File(exists=True, desc="the design as it was fitted, with a column for each bad scan")
    bad_scans = traits.Dict(desc="lists of the Blank, NotFinite and Outlying scans that were censored, counted from 1")


class FitRun(Step):
    """A run's likelihood, in percent signal change. Bad scans are found and censored."""

    input_spec = _FitRunInputSpec
    output_spec = _FitRunOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        trials = None
        if given.trials_file:
            times = scan_times(*(given.summary[key] for key in ("Scans", "RepetitionTime", "StartTime")))
            trials = RunTrials.read(Path(given.trials_file), times)
        fitted = fit_run_file(
            Path(given.bold_file),
            Path(given.mask_file),
            Path(given.design_file),
            given.effects,
            given.censored,
            RunSettings.checked(**given.settings),
            folder,
            trials=trials,
            ppi_seed=RegionOfInterest.from_text(given.ppi_seed) if given.ppi_seed else None,
            seed=given.seed,
            n_threads=given.num_threads,
        )
        return {
            "likelihood_file": fitted.likelihood,
            "mean_file": fitted.mean,
            "extra_files": {key: str(path) for key, path in fitted.extras.items()},
            "design_file": fitted.design,
            "bad_scans": BadScanList.from_found(fitted.bad).model_dump(),
        }


class _PoolRunsInputSpec(StepInputSpec):
    likelihood_files = InputMultiObject(File(exists=True), mandatory=True)


class PoolRuns(Step):
    """The joint likelihood of independent runs on one grid."""

    input_spec = _PoolRunsInputSpec
    output_spec = _LikelihoodOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        runs = paths(self.inputs.likelihood_files)
        return {"likelihood_file": pool_run_files(runs, folder, n_threads=self.inputs.num_threads)}


class ContrastInputSpec(StepInputSpec):
    contrast = traits.Either(
        traits.Str,
        traits.Dict,
        traits.Instance(Estimate),
        mandatory=True,
        desc="an expression, or weights by condition",
    )
    label = traits.Regex("effect", regex="^[A-Za-z0-9]+$", usedefault=True, desc="names the files")
    settings = traits.Dict(usedefault=True, desc="fields of bidsbayes.inputs.model.MapSettings")
    seed = traits.Int(0, usedefault=True)


class _MapContrastInputSpec(ContrastInputSpec):
    likelihood_file = File(exists=True, mandatory=True)
    run_likelihood_files = InputMultiObject(File(exists=True), desc="for an Estimate of only some runs")
    tissue_files = traits.List(File(exists=True), usedefault=True, desc="GM, WM and CSF, for the tissue prior")
    regions = traits.Dict(usedefault=True, desc="the mask, roi and atlas of bidsbayes.inputs.model.RegionSettings")
    modulator_sds = traits.Dict(usedefault=True, desc="by effect; the threshold is for one sd, or is zero for None")


class ContrastOutputSpec(TraitedSpec):
    effect_file = File(exists=True, desc="posterior mean")
    variance_file = File(exists=True, desc="posterior variance")
    ppm_file = File(exists=True, desc="P(effect > threshold)")
    joint_ppm_file = File(exists=True, desc="P(this voxel and every surer one > threshold)")
    classes_file = File(exists=True, desc="1 activated, 2 deactivated, 3 negligible, 4 undecided")
    clusters_file = File(exists=True)
    peak_table_file = File(exists=True)
    joint_peak_table_file = File(exists=True)
    ladder_file = File(exists=True, desc="the classes at several thresholds and probabilities, for the report")
    region_table_file = File(exists=True, desc="with regions")
    places_file = File(exists=True, desc="with a mask or regions")
    t_file = File(exists=True)
    unshrunk_effect_file = File(exists=True)
    unshrunk_variance_file = File(exists=True)
    log_bayes_factor_file = File(exists=True, desc="of an F contrast, which has only this and ppm_file")
    files = traits.Dict(desc="all of these, by their names without '_file'")
    summary = traits.Dict(desc="settings, voxel counts and convergence")


class MapContrast(Step):
    """A contrast's posterior under a spatial prior, and its posterior probability map."""

    input_spec = _MapContrastInputSpec
    output_spec = ContrastOutputSpec

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        likelihood = load_likelihood(given.likelihood_file)
        files, summary = map_contrast(
            likelihood,
            given.contrast,
            given.label,
            MapSettings.checked(**given.settings),
            folder,
            runs=paths(given.run_likelihood_files),
            tissues=paths(given.tissue_files),
            modulator_sds=given.modulator_sds,
            places=choose_places(RegionSettings.checked(**given.regions), likelihood.grid),
            seed=given.seed,
            n_threads=given.num_threads,
        )
        return contrast_outputs(files, summary)


def contrast_outputs(files: dict[str, Path], summary: MapSummary) -> dict[str, Any]:
    """The values of a ``ContrastOutputSpec``."""
    names = {key: str(path) for key, path in files.items()}
    return {"files": names, "summary": summary.content(), **{f"{key}_file": name for key, name in names.items()}}
