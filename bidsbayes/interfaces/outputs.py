"""Interfaces that save a subject's results. They always run, since the output folder may have changed."""

from pathlib import Path
from typing import Any, get_args

from nipype.interfaces.base import Directory, File, InputMultiObject, TraitedSpec, traits

from bidsbayes.analyses.subject.evidence import compare_plans
from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.analyses.subject.publish import MappedContrast, publish_dcm, publish_fit
from bidsbayes.analyses.subject.sources import Snapshot, take_snapshot
from bidsbayes.derivatives.records import BadScanList
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.interfaces.base import Step, StepInputSpec, paths


class _TakeSnapshotInputSpec(StepInputSpec):
    plan = traits.Instance(FitPlan, mandatory=True)


class _TakeSnapshotOutputSpec(TraitedSpec):
    snapshot = traits.Instance(Snapshot)
    contents = traits.Str(desc="one digest of them all, for the steps whose results Nipype caches")


class TakeSnapshot(Step):
    """The digests of a planned fit's inputs."""

    input_spec = _TakeSnapshotInputSpec
    output_spec = _TakeSnapshotOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        snapshot = take_snapshot(self.inputs.plan)
        return {"snapshot": snapshot, "contents": snapshot.digest}


class _PublishFitInputSpec(StepInputSpec):
    out_dir = Directory(exists=True, mandatory=True, hash_files=False)
    plan = traits.Instance(FitPlan, mandatory=True)
    snapshot = traits.Instance(Snapshot, mandatory=True)
    likelihood_file = File(exists=True, mandatory=True)
    run_likelihood_files = InputMultiObject(File(exists=True), mandatory=True)
    mean_files = InputMultiObject(File(exists=True), mandatory=True)
    design_files = InputMultiObject(File(exists=True), mandatory=True)
    extra_files = traits.List(traits.Dict, mandatory=True)
    design_summaries = traits.List(traits.Dict, mandatory=True)
    bad_scans = traits.List(traits.Dict, mandatory=True)
    contrast_files = traits.List(traits.Dict, mandatory=True)
    contrast_summaries = traits.List(traits.Dict, mandatory=True)


class _FileOutputSpec(TraitedSpec):
    out_file = File(exists=True)


class PublishFit(Step):
    """Save a planned fit as BIDS derivatives. The output is its record."""

    input_spec = _PublishFitInputSpec
    output_spec = _FileOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        summaries = map(MapSummary.model_validate, given.contrast_summaries)
        mapped = zip(given.plan.contrasts, given.contrast_files, summaries, strict=True)
        record = publish_fit(
            Path(given.out_dir),
            given.plan,
            given.snapshot.with_bad_scans(map(BadScanList.model_validate, given.bad_scans)),
            likelihood=Path(given.likelihood_file),
            run_likelihoods=paths(given.run_likelihood_files),
            mean_image=Path(given.mean_files[0]),
            designs=paths(given.design_files),
            summaries=given.design_summaries,
            extras=given.extra_files,
            contrasts=[MappedContrast(*parts) for parts in mapped],
        )
        return {"out_file": record}


class _PublishDcmInputSpec(StepInputSpec):
    out_dir = Directory(exists=True, mandatory=True, hash_files=False)
    plan = traits.Instance(FitPlan, mandatory=True)
    snapshot = traits.Instance(Snapshot, mandatory=True)
    record = File(exists=True, desc="makes this wait for the GLM's results, whose saving removes outdated DCMs")
    fits_file = File(exists=True, mandatory=True)
    regions_file = File(exists=True, mandatory=True)
    timeseries_files = InputMultiObject(File(exists=True), mandatory=True)
    bad_scans = traits.List(traits.Dict, mandatory=True)


class PublishDcm(Step):
    """Save a planned fit's dynamic causal models as BIDS derivatives."""

    input_spec = _PublishDcmInputSpec
    output_spec = _FileOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        record = publish_dcm(
            Path(given.out_dir),
            given.plan,
            given.snapshot.with_bad_scans(map(BadScanList.model_validate, given.bad_scans)),
            fits=Path(given.fits_file),
            regions=Path(given.regions_file),
            timeseries=paths(given.timeseries_files),
        )
        return {"out_file": record}


class _CompareModelsInputSpec(StepInputSpec):
    out_dir = Directory(exists=True, mandatory=True, hash_files=False)
    plans = traits.List(traits.Instance(FitPlan), mandatory=True, desc="of different models, for the same runs")


class CompareModels(Step):
    """Save each model's log evidence, as a map and a total. The output is their record."""

    input_spec = _CompareModelsInputSpec
    output_spec = _FileOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        return {"out_file": compare_plans(self.inputs.plans, Path(self.inputs.out_dir), self.inputs.num_threads)}


class _SubjectReportInputSpec(StepInputSpec):
    out_dir = Directory(exists=True, mandatory=True, hash_files=False)
    subject = traits.Str(mandatory=True, desc="the label, without 'sub-'")
    records = InputMultiObject(File(exists=True), desc="makes the report wait for these fits")
    figures = traits.Enum(None, *get_args(FigureFormat), usedefault=True, desc="also save the figures, in this format")


class SubjectReport(Step):
    """One HTML page for all of a subject's saved fits."""

    input_spec = _SubjectReportInputSpec
    output_spec = _FileOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        from bidsbayes.reports.subject import write_subject_report

        return {"out_file": write_subject_report(Path(self.inputs.out_dir), self.inputs.subject, self.inputs.figures)}
