"""The participant level for one subject."""

from collections.abc import Sequence
from pathlib import Path

from nipype import IdentityInterface, Merge, Node, Workflow

from bidsbayes.analyses.subject.plan import FitPlan, comparisons
from bidsbayes.inputs.choices import FigureFormat
from bidsbayes.interfaces import CompareModels, PublishDcm, PublishFit, SubjectReport, TakeSnapshot
from bidsbayes.workflows.dcm import init_dcm_wf
from bidsbayes.workflows.first_level import init_first_level_wf

REPORT_NODE = "report"
_OF_DCM = ("fits_file", "regions_file", "timeseries_files", "bad_scans")
_PUBLISHED = (
    "likelihood_file",
    "run_likelihood_files",
    "mean_files",
    "extra_files",
    "design_files",
    "design_summaries",
    "bad_scans",
    "contrast_files",
    "contrast_summaries",
)


def subject_wf_name(label: str) -> str:
    """Nipype's names cannot hold the plus sign that BIDS labels can."""
    return f"sub_{label.replace('+', '_')}_wf"


def init_subject_wf(
    *,
    fits: Sequence[FitPlan],
    out_dir: Path,
    omp_nthreads: int = 1,
    finished: Sequence[FitPlan] = (),
    figures: FigureFormat | None = None,
) -> Workflow:
    """Fit and save each of a subject's planned fits that is not ``finished``, then write the report.

    Inputs
    ------
    out_dir : set from the parameter

    Outputs
    -------
    report_file
    """
    label = fits[0].entities["sub"]
    workflow = Workflow(name=subject_wf_name(label))
    inputnode = Node(IdentityInterface(["out_dir"]), name="inputnode")
    inputnode.inputs.out_dir = str(out_dir.resolve())
    outputnode = Node(IdentityInterface(["report_file"]), name="outputnode")
    records = Node(Merge(len(fits) + len(comparisons(fits))), name="records", run_without_submitting=True)
    report = Node(
        SubjectReport(subject=label, figures=figures), name=REPORT_NODE, mem_gb=max(fit.memory_gb for fit in fits)
    )
    workflow.connect(
        [
            (inputnode, report, [("out_dir", "out_dir")]),
            (records, report, [("out", "records")]),
            (report, outputnode, [("out_file", "report_file")]),
        ]
    )
    for number, fit in enumerate(fits, start=1):
        if fit not in finished:
            workflow.connect(
                _add_fit(workflow, inputnode, fit, number, omp_nthreads), "out_file", records, f"in{number}"
            )
    for number, rivals in enumerate(comparisons(fits), start=len(fits) + 1):
        step = CompareModels(plans=rivals, num_threads=omp_nthreads)
        compare = Node(step, name=f"compare_{number}", n_procs=omp_nthreads, mem_gb=1.2 * rivals[0].memory_gb)
        workflow.connect(
            [(inputnode, compare, [("out_dir", "out_dir")]), (compare, records, [("out_file", f"in{number}")])]
        )
    return workflow


def _add_fit(workflow: Workflow, inputnode: Node, fit: FitPlan, number: int, omp_nthreads: int) -> Node:
    """Add a fit's GLM and DCMs. Returns the node that saves the last of them."""
    snapshot = Node(TakeSnapshot(plan=fit), name=f"snapshot_{number}")

    def add_saved(graph: Workflow, saving: Node, outputs: Sequence[str]) -> None:
        _set_runs(graph, fit)
        workflow.connect(snapshot, "contents", graph, "inputnode.contents")
        workflow.connect(snapshot, "snapshot", saving, "snapshot")
        workflow.connect(inputnode, "out_dir", saving, "out_dir")
        workflow.connect([(graph, saving, [(f"outputnode.{field}", field) for field in outputs])])

    publish = Node(PublishFit(plan=fit), name=f"publish_{number}", mem_gb=fit.memory_gb)
    if fit.conditions:
        first_level = init_first_level_wf(
            contrasts={contrast.label: contrast.estimate for contrast in fit.contrasts},
            model=fit.model,
            tissue_files=fit.runs[0].files.tissues,
            modulator_sds=fit.modulator_sds,
            ppi_seed=fit.ppi_seed,
            run_effects=[run.conditions for run in fit.runs] if fit.across_tasks else None,
            omp_nthreads=omp_nthreads,
            mem_gb=fit.memory_gb,
            name=f"first_level_{number}_wf",
        )
        first_level.inputs.maps.regions = fit.regions.model_dump(exclude_defaults=True)
        add_saved(first_level, publish, _PUBLISHED)
    if fit.dcm is None:
        return publish
    models = init_dcm_wf(plan=fit, dcm=fit.dcm, omp_nthreads=omp_nthreads, name=f"dcm_{number}_wf")
    publish_dcm = Node(PublishDcm(plan=fit), name=f"publish_dcm_{number}")
    add_saved(models, publish_dcm, _OF_DCM)
    if fit.conditions:
        workflow.connect(first_level, "outputnode.contrast_files", models, "inputnode.contrast_files")
        workflow.connect(publish, "out_file", publish_dcm, "record")
    return publish_dcm


def _set_runs(graph: Workflow, fit: FitPlan) -> None:
    inputs = graph.inputs.inputnode
    inputs.bold_files = [str(run.files.bold) for run in fit.runs]
    inputs.mask_files = [str(run.files.mask) for run in fit.runs]
    inputs.events_files = [None if run.files.at_rest else str(run.files.events) for run in fit.runs]
    inputs.confounds_files = [run.files.confounds and str(run.files.confounds) for run in fit.runs]
    inputs.repetition_times = [run.timing.repetition_time for run in fit.runs]
    inputs.start_times = [run.timing.start_time for run in fit.runs]
