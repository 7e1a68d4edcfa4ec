"""Comparing several models of one subject's runs, from files to files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.analyses.subject.likelihoods import read_percent_series
from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.analyses.subject.run_plan import plan_design
from bidsbayes.derivatives.folders import EvidenceFolder
from bidsbayes.derivatives.records import fingerprint, is_current, provenance
from bidsbayes.glm.comparison import compare_designs
from bidsbayes.inference import model_probabilities
from bidsbayes.io.files import staged, write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.spatial.evidence import jackknife_error


def compare_plans(plans: Sequence[FitPlan], out_dir: Path, n_threads: int | None = None) -> Path:
    """Write each model's evidence, unless it is up to date. Returns the record."""
    runs, settings = plans[0].runs, plans[0].model.settings
    saved = EvidenceFolder(out_dir, {key: value for key, value in plans[0].entities.items() if key != "model"})
    labels = {plan.model.Name: plan.entities["model"] for plan in plans}
    models = {plan.model.Name: {"Label": plan.entities["model"], "Design": plan.model.run_design()} for plan in plans}
    sources = [
        path for run in runs for path in (run.files.bold, run.files.mask, run.files.events, run.files.confounds) if path
    ]
    timing = [(run.timing.repetition_time, run.timing.start_time) for run in runs]
    made_from = fingerprint(sources, [models, timing, settings.prior, settings.random_seed])
    if is_current(saved.record_file, made_from, map(saved.evidence_file, labels.values())):
        return saved.record_file

    built = {plan.model.Name: [plan_design(run.files, plan.model)[1] for run in runs] for plan in plans}
    first = built[plans[0].model.Name]
    found = compare_designs(
        (
            read_percent_series(
                run.files.bold,
                read_volume(Path(str(run.files.mask))),
                run.censored,
                per_voxel=settings.scaling == "voxel",
            )[:2]
            for run in runs
        ),
        {name: [one.design.matrix[one.regressors] for one in designs] for name, designs in built.items()},
        [one.design.matrix.drop(columns=one.regressors) for one in first],
        prior=settings.prior,
        ar_order=settings.ar_order,
        seed=settings.random_seed,
        n_threads=n_threads,
    )
    evidence = list(found.evidence.values())
    best, totals = max(evidence, key=lambda one: one.total), np.array([one.total for one in evidence])
    table = {
        "model": list(labels),
        "log_evidence": totals,
        "standard_error": [one.error for one in evidence],
        "difference": totals - best.total,
        "difference_error": [jackknife_error(one.replicates - best.replicates) for one in evidence],
        "probability": model_probabilities(totals),
    }
    record = {
        "Description": "Log evidences in nats, less that of the nuisance alone, on the same voxels, scans and nuisance",
        **provenance(made_from),
        "Models": {name: models[name] | {"Total": float(total)} for name, total in zip(labels, totals, strict=True)},
        "Nested": [list(pair) for pair in found.nested],
        "Prior": settings.prior,
        "Probability": settings.probability,
        "Redundancy": round(best.redundancy, 2),
        "Runs": [
            {"Entities": run.files.entities, "MeanFramewiseDisplacement": one.summary["MeanFramewiseDisplacement"]}
            for run, one in zip(runs, first, strict=True)
        ],
    }
    with staged() as stage:
        for name, one in found.evidence.items():
            write_image(stage(saved.evidence_file(labels[name])), found.grid.image(one.voxels))
        for (large, small), factor in found.nested.items():
            write_image(stage(saved.nested_file(labels[large], labels[small])), found.grid.image(factor))
        write_table(stage(saved.path("evidence.tsv")), pd.DataFrame(table), digits=8)
        write_json(stage(saved.record_file), record)
        for earlier in EvidenceFolder.finished(out_dir, saved.entities["sub"]):
            if earlier.stem == saved.stem or any(
                run["Entities"] == own.files.entities for run in earlier.record()["Runs"] for own in runs
            ):
                earlier.remove()
    return saved.record_file
