"""From the runs of one subject to fitted dynamic causal models."""

from nipype import IdentityInterface, Node, Workflow

from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.interfaces import ExtractRegions, FitDcm


def init_dcm_wf(
    *, plan: FitPlan, dcm: DcmPlan, omp_nthreads: int = 1, mem_gb: float = 1.0, name: str = "dcm_wf"
) -> Workflow:
    """Extract the regions of a planned fit, and fit every model to them.

    Inputs
    ------
    contrast_files : one for each of the plan's contrasts

    Outputs
    -------
    fits_file, regions_file
    timeseries_files, confounds_files : one for each run
    """
    extracted = ("regions_file", "timeseries_files", "confounds_files")
    inputnode = Node(IdentityInterface(["contrast_files"]), name="inputnode")
    inputnode.inputs.contrast_files = []
    outputnode = Node(IdentityInterface(["fits_file", *extracted]), name="outputnode")
    regions = Node(ExtractRegions(plan=plan), name="regions", mem_gb=mem_gb)
    echo_times, field_strengths = zip(*(dcm.scanner_of(run.files) for run in plan.runs), strict=True)
    settings = plan.model.settings
    fitting = FitDcm(
        model_file=dcm.file,
        events_files=[run.files.events for run in plan.runs if dcm.conditions],
        # Planning has already checked their times against the runs.
        event_rules={"event_units": "seconds", "trust_column": settings.trust_column} | settings.event_changes,
        tr=[run.timing.repetition_time for run in plan.runs],
        delays=[run.timing.start_time for run in plan.runs],
        echo_time=list(echo_times),
        field_strength=list(field_strengths),
        inference=settings.inference,
        n_draws=settings.draws,
        seed=settings.random_seed,
        num_threads=omp_nthreads,
    )
    models = Node(fitting, name="models", n_procs=omp_nthreads, mem_gb=mem_gb)

    workflow = Workflow(name=name)
    workflow.connect(
        [
            (inputnode, regions, [("contrast_files", "contrast_files")]),
            (regions, models, [(field, field) for field in extracted[1:]]),
            (regions, outputnode, [(field, field) for field in extracted]),
            (models, outputnode, [("fits_file", "fits_file")]),
        ]
    )
    return workflow
