"""Comparing several models of one subject's runs, from files to files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.analyses.subject.designs import RunDesign
from bidsbayes.analyses.subject.likelihoods import read_percent_series
from bidsbayes.analyses.subject.plan import FitPlan
from bidsbayes.analyses.subject.publish import sharing_a_run
from bidsbayes.analyses.subject.run_plan import RunPlan, plan_design
from bidsbayes.analyses.subject.sources import take_snapshot
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import EvidenceFolder
from bidsbayes.derivatives.records import BadScanList, ComparedModel, EvidenceRecord
from bidsbayes.geometry import Domain
from bidsbayes.glm.bad_scans import BadScans, with_censoring
from bidsbayes.glm.comparison import compare_designs
from bidsbayes.inference import model_probabilities
from bidsbayes.inputs.model import RunSettings
from bidsbayes.io.files import write_table
from bidsbayes.io.images import write_image
from bidsbayes.spatial.evidence import jackknife_error


def compare_plans(plans: Sequence[FitPlan], out_dir: Path, n_threads: int | None = None) -> Path:
    """Write each model's evidence, unless it is up to date. Returns the record."""
    runs = plans[0].runs
    settings = plans[0].model.settings
    saved = EvidenceFolder(out_dir, {key: value for key, value in plans[0].entities.items() if key != "model"})
    labels = {plan.model.Name: plan.entities["model"] for plan in plans}
    designs = {plan.model.Name: plan.model.run_design() for plan in plans}
    snapshot = take_snapshot(plans[0])
    fingerprint = Fingerprint.from_contents(
        snapshot.data, [labels, designs, plans[0].timings, settings.prior, settings.probability, settings.random_seed]
    )
    if saved.is_current(fingerprint) and snapshot.is_known_to(saved.record()):
        return saved.record_file

    built = {plan.model.Name: [plan_design(run.files, plan.model)[1] for run in runs] for plan in plans}
    first = built[plans[0].model.Name]
    bad = [_bad_scans_of(run, [own[index] for own in built.values()], settings) for index, run in enumerate(runs)]
    snapshot = snapshot.with_bad_scans(map(BadScanList.from_found, bad))

    def read(run: RunPlan, own: BadScans) -> tuple[Domain, np.ndarray]:
        found = read_percent_series(
            run.files.bold,
            Path(str(run.files.mask)),
            [*run.censored, *own.scans],
            per_voxel=settings.scaling == "voxel",
            rule="keep",
        )
        return found.grid, found.series

    found = compare_designs(
        map(read, runs, bad, strict=True),
        {name: [one.design.matrix[one.regressors] for one in own] for name, own in built.items()},
        [
            with_censoring(one.design.matrix.drop(columns=one.regressors), own, (), settings.ar_order)
            for one, own in zip(first, bad, strict=True)
        ],
        prior=settings.prior,
        ar_order=settings.ar_order,
        seed=settings.random_seed,
        n_threads=n_threads,
    )
    evidence = list(found.evidence.values())
    best = max(evidence, key=lambda one: one.total)
    totals = np.array([one.total for one in evidence])
    table = {
        "model": list(labels),
        "log_evidence": totals,
        "standard_error": [one.error for one in evidence],
        "difference": totals - best.total,
        "difference_error": [jackknife_error(one.replicates - best.replicates) for one in evidence],
        "probability": model_probabilities(totals),
    }
    record = EvidenceRecord(
        Fingerprint=fingerprint,
        Models={
            name: ComparedModel(Label=labels[name], Design=designs[name], Total=total)
            for name, total in zip(labels, totals, strict=True)
        },
        Nested=list(found.nested),
        Prior=settings.prior,
        Probability=settings.probability,
        Redundancy=round(best.redundancy, 2),
        Runs=snapshot.runs,
        **snapshot.record_keys,
    )
    earlier = sharing_a_run(EvidenceFolder.finished(out_dir, saved.entities["sub"]), record.Runs)
    with saved.saving(record, replacing=earlier) as stage:
        saved.stage_domain(stage, found.grid)
        for name, one in found.evidence.items():
            write_image(stage(saved.file("evidence", model=labels[name])), found.grid.image(one.voxels))
        for (large, small), factor in found.nested.items():
            target = saved.file("nested", model=labels[large], nested=labels[small])
            write_image(stage(target), found.grid.image(factor))
        write_table(stage(saved.file("totals")), pd.DataFrame(table), digits=8)
    return saved.record_file


def _bad_scans_of(run: RunPlan, designs: Sequence[RunDesign], settings: RunSettings) -> BadScans:
    """Evidences are comparable only on the same scans, so these are found once, with every model's regressors."""
    if settings.bad_scans == "keep":
        return BadScans()
    task = np.hstack([one.design.matrix[one.regressors] for one in designs])
    nuisance = designs[0].design.matrix.drop(columns=designs[0].regressors)
    joint = pd.DataFrame(np.hstack([task, nuisance])).rename(columns=str)
    return read_percent_series(
        run.files.bold,
        Path(str(run.files.mask)),
        run.censored,
        per_voxel=True,
        rule=settings.bad_scans,
        design=joint,
        effects=list(joint.columns[: task.shape[1]]),
    ).bad
