"""From the runs of one subject to fitted dynamic causal models."""

from nipype import IdentityInterface, Node, Workflow

from bidsbayes.analyses.dcm.plan import DcmPlan
from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.interfaces import ExtractRegions, FitDcm
from bidsbayes.workflows.first_level import add_designs, runs_inputnode


def init_dcm_wf(
    *, plan: FitPlan, dcm: DcmPlan, omp_nthreads: int = 1, mem_gb: float = 1.0, name: str = "dcm_wf"
) -> Workflow:
    """Extract the regions of a planned fit, and fit every model to them.

    Inputs
    ------
    Those of ``init_first_level_wf``
    contrast_files : one for each of the plan's contrasts

    Outputs
    -------
    fits_file, regions_file
    timeseries_files, confounds_files, bad_scans : one for each run
    """
    extracted = ("regions_file", "timeseries_files", "confounds_files")
    inputnode = runs_inputnode("contrast_files")
    inputnode.inputs.contrast_files = []
    outputnode = Node(IdentityInterface(["fits_file", "bad_scans", *extracted]), name="outputnode")
    extracting = ExtractRegions(model_file=dcm.file, contrast_names=[contrast.name for contrast in plan.contrasts])
    extracting.inputs.bad_scans = plan.model.settings.bad_scans
    regions = Node(extracting, name="regions", mem_gb=max(mem_gb, plan.memory_gb))
    echo_times, field_strengths = zip(*(dcm.scanner_of(run.files) for run in plan.runs), strict=True)
    settings = plan.model.settings
    fitting = FitDcm(
        model_file=dcm.file,
        # The design has already checked and mended the events that it passes on.
        event_rules={"event_units": "seconds", "repeated_events": "keep", "trust_column": "modulation"},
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
    design = add_designs(workflow, inputnode, plan.model, name="events")
    if dcm.conditions:
        workflow.connect(design, "modelled_events_file", models, "events_files")
    workflow.connect(
        [
            (inputnode, regions, [(field, field) for field in ("bold_files", "mask_files", "contrast_files")]),
            (design, regions, [("design_file", "design_files"), ("censored", "censored"), ("effects", "effects")]),
            (regions, models, [(field, field) for field in extracted[1:]]),
            (regions, outputnode, [(field, field) for field in ("bad_scans", *extracted)]),
            (models, outputnode, [("fits_file", "fits_file")]),
        ]
    )
    return workflow
