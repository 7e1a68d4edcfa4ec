"""The group level."""

from collections.abc import Sequence

from nipype import IdentityInterface, MapNode, Node, Workflow

from bidsbayes.analyses.configuration import GroupConfiguration
from bidsbayes.analyses.group.level import Analysis
from bidsbayes.derivatives.output_folder import named_folder
from bidsbayes.interfaces import GroupReport, PlanGroup, RunGroupAnalysis
from bidsbayes.workflows.participant import REPORT_NODE


def init_group_wf(
    configuration: GroupConfiguration,
    *,
    analyses: Sequence[Analysis] | None = None,
    omp_nthreads: int = 1,
    mem_gb: float = 4.0,
    name: str = "group_wf",
) -> Workflow:
    """Pool the subjects' saved results as the group command does: maps, model selection, or DCMs.

    The graph looks for the subjects when it runs, so it may follow the nodes that fit them.

    Parameters
    ----------
    configuration : GroupConfiguration
        What to pool, and where. Its options for running are not used, since the graph is yours to run.
    analyses : sequence, optional
        The configuration's analyses, if they are already planned.
    omp_nthreads : int
        The threads of each analysis.
    mem_gb : float
        The memory that each analysis declares.
    name : str
        The graph's name.

    Returns
    -------
    Workflow
        Its ``inputnode`` has ``wait_for``, which takes anything. Its ``outputnode`` has ``record_files``, one for each
        analysis, and ``report_file``.
    """
    out_dir = named_folder(configuration.out_dir, configuration.name)
    inputnode = Node(IdentityInterface(["wait_for"], mandatory_inputs=False), name="inputnode")
    outputnode = Node(IdentityInterface(["record_files", "report_file"]), name="outputnode")
    step = RunGroupAnalysis(out_dir=out_dir, num_threads=omp_nthreads)
    pool = MapNode(step, iterfield=["analysis"], name="analyses", n_procs=omp_nthreads, mem_gb=mem_gb)
    report = Node(GroupReport(out_dir=out_dir, figures=configuration.figures), name=REPORT_NODE)

    workflow = Workflow(name=name)
    if analyses is None:
        plan = Node(PlanGroup(configuration=configuration), name="plan")
        workflow.connect([(inputnode, plan, [("wait_for", "wait_for")]), (plan, pool, [("analyses", "analysis")])])
    else:
        pool.inputs.analysis = list(analyses)
    workflow.connect(
        [
            (pool, report, [("record_file", "record_files")]),
            (pool, outputnode, [("record_file", "record_files")]),
            (report, outputnode, [("report_file", "report_file")]),
        ]
    )
    return workflow
