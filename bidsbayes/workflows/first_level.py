"""From the runs of one subject to contrast maps."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nipype import IdentityInterface, MapNode, Node, Workflow

from bidsbayes.glm.estimates import Estimate
from bidsbayes.inputs.regions import RegionOfInterest
from bidsbayes.interfaces import BuildDesign, FitRun, MapContrast, PoolRuns
from bidsbayes.statsmodel import StatsModel, flag_model
from bidsbayes.statsmodel.modulators import ModulatorSds

_RUN_INPUTS = ("bold_file", "events_file", "confounds_file", "repetition_time", "start_time")
_MAP_OUTPUTS = {
    "effect_file": "effect_files",
    "variance_file": "variance_files",
    "ppm_file": "ppm_files",
    "unshrunk_effect_file": "unshrunk_effect_files",
    "unshrunk_variance_file": "unshrunk_variance_files",
    "files": "contrast_files",
    "summary": "contrast_summaries",
}


def init_first_level_wf(
    *,
    contrasts: Mapping[str, str | Mapping[str, float] | Estimate],
    model: StatsModel | None = None,
    tissue_files: Sequence[Path] = (),
    modulator_sds: ModulatorSds | None = None,
    run_effects: Sequence[Sequence[str]] | None = None,
    ppi_seed: RegionOfInterest | None = None,
    omp_nthreads: int = 1,
    mem_gb: float = 2.0,
    name: str = "first_level_wf",
) -> Workflow:
    """Build each run's design, fit it, pool the runs, and map each contrast.

    Parameters
    ----------
    contrasts : dict
        An expression, or weights, for each alphanumeric label.
    model : StatsModel, optional
        Its Run node gives the designs. The default is what the command line does with no flags.
    tissue_files : sequence of Path
        Maps of GM, WM and CSF, for the tissue prior.
    modulator_sds : dict, optional
        The threshold is for one sd of a modulator. The default is its sd over these runs' events.
    run_effects : sequence of sequence of str, optional
        The conditions of each run that are not nuisance. The default is all of them.
    ppi_seed : RegionOfInterest, optional
        The region that the model's setting ``ppi`` names.
    omp_nthreads : int
        The threads of each heavy node.
    mem_gb : float
        The memory that each heavy node declares.
    name : str
        The graph's name.

    Returns
    -------
    Workflow
        Its ``inputnode`` takes lists with an entry for each run: ``bold_files``, ``mask_files``, ``events_files``,
        ``confounds_files``, ``repetition_times`` and ``start_times``. A confounds file or a start time may be ``None``.

        Its ``outputnode`` has ``likelihood_file``. For each run it has ``design_files``, ``design_summaries``,
        ``bad_scans``, ``mean_files``, ``run_likelihood_files`` and ``extra_files`` (the check of the response, and any
        single trials). For each contrast it has ``effect_files``,
        ``variance_files``, ``ppm_files``, ``contrast_files`` and ``contrast_summaries``, and the
        ``unshrunk_effect_files`` and ``unshrunk_variance_files`` that ``FitGroup`` takes.
    """
    model = model or flag_model()
    heavy = {"n_procs": omp_nthreads, "mem_gb": mem_gb}
    seed = model.settings.random_seed
    inputnode = runs_inputnode()
    outputnode = Node(
        IdentityInterface(
            [
                "likelihood_file",
                "run_likelihood_files",
                "design_files",
                "design_summaries",
                "bad_scans",
                "mean_files",
                "extra_files",
                *_MAP_OUTPUTS.values(),
            ]
        ),
        name="outputnode",
    )
    fit = MapNode(
        FitRun(
            settings=model.settings.model_dump(include={"scaling", "ar_order", "bad_scans", "single_trials", "ppi"}),
            ppi_seed=str(ppi_seed or ""),
            seed=seed,
            num_threads=omp_nthreads,
        ),
        iterfield=["bold_file", "mask_file", "design_file", "effects", "censored", "trials_file", "summary"],
        name="fit",
        **heavy,
    )
    pool = Node(PoolRuns(num_threads=omp_nthreads), name="pool", **heavy)
    maps = MapNode(
        MapContrast(settings=model.settings.maps, tissue_files=list(tissue_files), seed=seed, num_threads=omp_nthreads),
        iterfield=["label", "contrast"],
        name="maps",
        **heavy,
    )
    maps.inputs.label = list(contrasts)
    maps.inputs.contrast = list(contrasts.values())

    workflow = Workflow(name=name)
    design = add_designs(workflow, inputnode, model)
    workflow.connect([(inputnode, node, [("contents", "contents")]) for node in (fit, maps)])
    workflow.connect(
        [
            (inputnode, fit, [("bold_files", "bold_file"), ("mask_files", "mask_file")]),
            (design, fit, [(field, field) for field in ("design_file", "censored", "trials_file", "summary")]),
            (fit, outputnode, [("extra_files", "extra_files")]),
            (fit, pool, [("likelihood_file", "likelihood_files")]),
            (pool, maps, [("likelihood_file", "likelihood_file")]),
            (fit, maps, [("likelihood_file", "run_likelihood_files")]),
            (design, outputnode, [("summary", "design_summaries")]),
            (fit, outputnode, [("design_file", "design_files"), ("bad_scans", "bad_scans")]),
            (fit, outputnode, [("mean_file", "mean_files"), ("likelihood_file", "run_likelihood_files")]),
            (pool, outputnode, [("likelihood_file", "likelihood_file")]),
            (maps, outputnode, list(_MAP_OUTPUTS.items())),
        ]
    )
    if run_effects is None:
        workflow.connect(design, "effects", fit, "effects")
    else:
        fit.inputs.effects = [list(effects) for effects in run_effects]
    if modulator_sds is None:
        workflow.connect(design, ("summary", _own_sds), maps, "modulator_sds")
    else:
        maps.inputs.modulator_sds = dict(modulator_sds)
    return workflow


def runs_inputnode(*more: str) -> Node:
    """The lists that describe a subject's runs. ``contents`` is a digest of their files, for Nipype's cache."""
    fields = [f"{field}s" for field in (*_RUN_INPUTS, "mask_file")]
    inputnode = Node(IdentityInterface([*fields, "contents", *more]), name="inputnode")
    inputnode.inputs.contents = ""
    return inputnode


def add_designs(workflow: Workflow, inputnode: Node, model: StatsModel, name: str = "design") -> MapNode:
    """Add the node that builds the design of each of a ``runs_inputnode``'s runs."""
    design = MapNode(BuildDesign(model=model.content()), iterfield=list(_RUN_INPUTS), name=name)
    workflow.connect(
        [(inputnode, design, [("contents", "contents"), *((f"{field}s", field) for field in _RUN_INPUTS)])]
    )
    return design


def _own_sds(summaries: list[dict]) -> dict[str, float | None]:
    # Nipype runs this function's text alone, so it imports for itself.
    from bidsbayes.statsmodel.modulators import pooled_sds

    return pooled_sds(summary["Conditions"] for summary in summaries)
