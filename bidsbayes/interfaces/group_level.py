"""The steps of the group command. They always run, since the output folder may have changed."""

from pathlib import Path
from typing import Any, get_args

from nipype.interfaces.base import Directory, File, InputMultiObject, TraitedSpec, traits

from bidsbayes.analyses.configuration import GroupConfiguration
from bidsbayes.analyses.group.level import GroupLevel, run_analysis
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.interfaces.base import Step, StepInputSpec, paths


class _PlanGroupInputSpec(StepInputSpec):
    configuration = traits.Instance(GroupConfiguration, mandatory=True)
    wait_for = traits.Any(desc="makes this wait for the subjects")


class _PlanGroupOutputSpec(TraitedSpec):
    analyses = traits.List()


class PlanGroup(Step):
    """Find and check the subjects' results for each of a configuration's analyses."""

    input_spec = _PlanGroupInputSpec
    output_spec = _PlanGroupOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        level = GroupLevel(self.inputs.configuration)
        analyses = level.plan()
        level.describe_folders()
        return {"analyses": analyses}


class _RunGroupAnalysisInputSpec(StepInputSpec):
    analysis = traits.Any(mandatory=True, desc="one of PlanGroup's")
    out_dir = Directory(mandatory=True, hash_files=False)


class _RunGroupAnalysisOutputSpec(TraitedSpec):
    record_file = File(exists=True)


class RunGroupAnalysis(Step):
    """Fit one planned analysis, and save it as BIDS derivatives."""

    input_spec = _RunGroupAnalysisInputSpec
    output_spec = _RunGroupAnalysisOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        return {"record_file": run_analysis(given.analysis, Path(given.out_dir), given.num_threads).record_file}


class _GroupReportInputSpec(StepInputSpec):
    out_dir = Directory(mandatory=True, hash_files=False)
    record_files = InputMultiObject(File(exists=True), desc="the analyses just made; all others are marked as earlier")
    figures = traits.Enum(None, *get_args(FigureFormat), usedefault=True, desc="also save the figures, in this format")


class _GroupReportOutputSpec(TraitedSpec):
    report_file = File(exists=True)


class GroupReport(Step):
    """One HTML page for all group analyses in a folder."""

    input_spec = _GroupReportInputSpec
    output_spec = _GroupReportOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        from bidsbayes.reports.group import write_group_reports

        given = self.inputs
        return {"report_file": write_group_reports(Path(given.out_dir), paths(given.record_files), given.figures)}
