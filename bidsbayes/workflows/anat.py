"""Segmentation, and the preprocessing of a raw subject."""

from pathlib import Path

from nipype import IdentityInterface, Merge, Node, Workflow

from bidsbayes.analyses.anatomy.plan import RawSubject, head_memory_gb, run_memory_gb
from bidsbayes.interfaces import PreprocessRun, Segment, SubjectReport
from bidsbayes.io.templates import TemplateFiles
from bidsbayes.workflows.participant import REPORT_NODE, subject_wf_name


def init_anat_wf(
    *,
    template: TemplateFiles | None = None,
    out_dir: Path | None = None,
    keep_failed_alignment: bool = False,
    omp_nthreads: int = 1,
    mem_gb: float = 1.5,
    name: str = "anat_wf",
) -> Workflow:
    """Segment and normalise a head.

    Parameters
    ----------
    template : TemplateFiles, optional
        The default is the ICBM152 template that nilearn has.
    out_dir : Path, optional
        A derivatives folder for the results. The default is the node's own folder.
    omp_nthreads : int
        The node's threads.
    mem_gb : float
        The memory that it declares.
    name : str
        The graph's name.

    Returns
    -------
    Workflow
        Its ``inputnode`` takes ``t1w_file``, and perhaps ``t2w_file``. Its ``outputnode`` has the outputs of
        ``bidsbayes.interfaces.Segment``.
    """
    template = template or TemplateFiles()
    fields = list(Segment.output_spec().get())
    inputnode = Node(IdentityInterface(["t1w_file", "t2w_file"], mandatory_inputs=False), name="inputnode")
    outputnode = Node(IdentityInterface(fields), name="outputnode")
    segment = Segment(space=template.name, template=list(template.maps), num_threads=omp_nthreads)
    segment.inputs.keep_failed_alignment = keep_failed_alignment
    if out_dir is not None:
        segment.inputs.out_dir = out_dir.resolve()
    node = Node(segment, name="segment", n_procs=omp_nthreads, mem_gb=mem_gb)
    workflow = Workflow(name=name)
    workflow.connect(inputnode, "t1w_file", node, "t1w_file")
    workflow.connect(inputnode, "t2w_file", node, "t2w_file")
    workflow.connect([(node, outputnode, [(field, field) for field in fields])])
    return workflow


def init_preprocess_wf(
    *, subject: RawSubject, out_dir: Path, keep_failed_alignment: bool = False, omp_nthreads: int = 1
) -> Workflow:
    """Segment a raw subject's heads, then preprocess each run. A subject with no runs gets its report here."""
    workflow = Workflow(name=subject_wf_name(subject.label))
    out_dir = out_dir.resolve()
    segmented = Node(Merge(max(len(subject.heads), 1)), name="segmented", run_without_submitting=True)
    for number, head in enumerate(subject.heads, start=1):
        anat = init_anat_wf(
            template=head.template,
            out_dir=out_dir,
            keep_failed_alignment=keep_failed_alignment,
            omp_nthreads=omp_nthreads,
            mem_gb=head_memory_gb(head.t1w),
            name=f"anat_{number}_wf",
        )
        anat.inputs.inputnode.t1w_file = str(head.t1w)
        anat.inputs.inputnode.t2w_file = head.t2w and str(head.t2w)
        workflow.connect(anat, "outputnode.labels_file", segmented, f"in{number}")
    for number, run in enumerate(subject.runs, start=1):
        step = PreprocessRun(out_dir=out_dir, keep_failed_alignment=keep_failed_alignment, num_threads=omp_nthreads)
        step.inputs.run = run
        node = Node(step, name=f"preprocess_{number}", n_procs=omp_nthreads, mem_gb=run_memory_gb(run.bold))
        workflow.add_nodes([node])
        if subject.heads:
            workflow.connect(segmented, "out", node, "wait_for")
    if not subject.runs:
        report = Node(SubjectReport(subject=subject.label, out_dir=out_dir), name=REPORT_NODE)
        workflow.connect(segmented, "out", report, "records")
    return workflow
