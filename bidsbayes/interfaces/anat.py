"""Segmentation, and the preprocessing of raw runs. Both keep results that are up to date, so they always run."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import Directory, File, InputMultiObject, TraitedSpec, traits

from bidsbayes.analyses.anatomy.preprocess import preprocess_run
from bidsbayes.analyses.anatomy.segmentation import AnatomyPlan, folder_for_head, segment_files
from bidsbayes.anat.template import TISSUES
from bidsbayes.derivatives.folders import AnatomyFolder
from bidsbayes.interfaces.base import Step, StepInputSpec
from bidsbayes.io.runs import RunFiles
from bidsbayes.io.templates import TemplateFiles

_OUTPUTS = {
    "labels_file": "labels",
    "corrected_file": "T1w",
    "mask_file": "mask",
    "bias_file": "bias",
    "volumes_file": "volumes",
    "normalised_file": "template_T1w",
    "to_template_file": "to_template",
    "from_template_file": "from_template",
}


class _SegmentInputSpec(StepInputSpec):
    t1w_file = File(exists=True, mandatory=True)
    t2w_file = traits.Either(None, File(exists=True), usedefault=True, desc="a second channel")
    space = traits.Either(None, traits.Str, usedefault=True, desc="the template's name")
    template = traits.List(
        traits.Either(File(exists=True), Directory(exists=True)), usedefault=True, desc="as --template"
    )
    keep_failed_alignment = traits.Bool(False, usedefault=True, desc="go on if the alignment fails its check")
    out_dir = Directory(hash_files=False, desc="a derivatives folder (default: the node's own)")


class _SegmentOutputSpec(TraitedSpec):
    probability_files = traits.List(File(exists=True), desc="GM, WM and CSF")
    labels_file = File(exists=True, desc="1 GM, 2 WM, 3 CSF")
    corrected_file = File(exists=True)
    mask_file = File(exists=True)
    bias_file = File(exists=True)
    volumes_file = File(exists=True)
    normalised_file = File(exists=True, desc="the corrected T1w, in the template")
    to_template_file = File(exists=True, desc="an ITK displacement field that takes images to the template")
    from_template_file = File(exists=True, desc="its inverse")


class Segment(Step):
    """Tissue probabilities, bias correction and normalisation of a T1w."""

    input_spec = _SegmentInputSpec
    output_spec = _SegmentOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        template = TemplateFiles.find(given.space, [*map(Path, given.template)])
        plan = AnatomyPlan(Path(given.t1w_file), given.t2w_file and Path(given.t2w_file), template)
        out_dir = Path(given.out_dir or folder)
        is_of_study = plan.t1w.name.startswith("sub-")
        saved = AnatomyFolder.from_t1w(out_dir, plan.t1w) if is_of_study else folder_for_head(plan, out_dir)
        segment_files(plan, saved, strict=not given.keep_failed_alignment, n_threads=given.num_threads)
        files = saved.files(template.name)
        return {
            "probability_files": [str(files[name]) for name in TISSUES],
            **{k: files[v] for k, v in _OUTPUTS.items()},
        }


class _PreprocessRunInputSpec(StepInputSpec):
    run = traits.Instance(RunFiles, mandatory=True, desc="a raw run, whose anatomy is segmented in out_dir")
    out_dir = Directory(exists=True, mandatory=True, hash_files=False)
    keep_failed_alignment = traits.Bool(False, usedefault=True, desc="go on if the alignment fails its check")
    wait_for = InputMultiObject(File(exists=True), desc="makes this wait for the segmentation")


class _PreprocessRunOutputSpec(TraitedSpec):
    bold_file = File(exists=True)
    mask_file = File(exists=True)
    confounds_file = File(exists=True)


class PreprocessRun(Step):
    """Realignment, slice timing, coregistration and normalisation of a raw run."""

    input_spec = _PreprocessRunInputSpec
    output_spec = _PreprocessRunOutputSpec
    _always_run = True

    def _step(self, folder: Path) -> dict[str, Any]:
        given = self.inputs
        strict = not given.keep_failed_alignment
        done = preprocess_run(given.run, Path(given.out_dir), strict=strict, n_threads=given.num_threads)
        return {"bold_file": done.bold, "mask_file": done.mask, "confounds_file": done.confounds}
