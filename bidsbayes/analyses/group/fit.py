"""From a plan of subjects' maps to saved group maps."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.analyses.cohort.files import scales_of, write_cohort
from bidsbayes.analyses.group.files import write_coverage, write_regional, write_sites
from bidsbayes.analyses.group.plan import GroupPlan, Visit
from bidsbayes.analyses.map_files import write_evidence, write_maps
from bidsbayes.compute.threads import thread_map
from bidsbayes.derivatives.earlier import saving_answer
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import GroupFolder
from bidsbayes.derivatives.records import GroupRecord, MapSummary, without_folders
from bidsbayes.derivatives.store import Stage
from bidsbayes.derivatives.subject_maps import fingerprints
from bidsbayes.geometry import MaskedGrid, common_grid
from bidsbayes.glm.any_effect import AnyEffect
from bidsbayes.glm.likelihood import pool_likelihoods
from bidsbayes.group import GroupFit
from bidsbayes.group.fit import fewest_subjects, fit_stack
from bidsbayes.group.stack import Pair, on_grid, stack_maps
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.contrasts import contrast_weights
from bidsbayes.inputs.errors import InputError, naming
from bidsbayes.inputs.images import read_header
from bidsbayes.inputs.model import DatasetSettings
from bidsbayes.io.files import write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.names import entities_of, file_labels

logger = logging.getLogger(__name__)

_MAPS_AT_ONCE = 16


def read_person(grid: MaskedGrid, visits: Sequence[Visit]) -> Pair:
    """One person's estimate: runs pool by their precisions, and visits are weighted by their shares."""
    effects = []
    variances = []
    for visit in visits:
        if visit.likelihoods:
            pooled = pool_likelihoods([*map(load_likelihood, visit.likelihoods)], n_threads=1)
            found = pooled.of_contrast(contrast_weights(visit.weights or {}, pooled.effects))
            parts = [on_grid(grid, pooled.grid.image(found.estimate), pooled.grid.image(1 / found.precision))]
        else:
            images = [
                (read_volume(effect), read_volume(variance) if variance else None) for effect, variance in visit.files
            ]
            with naming(visit.files[0][0]):
                parts = [on_grid(grid, *pair) for pair in images]
        effect, variance = parts[0]
        if len(parts) > 1:
            weights = np.array([np.ones_like(effect) if own is None else 1 / own for _, own in parts])
            effect = np.average([own for own, _ in parts], axis=0, weights=weights)
            variance = None if variance is None else 1 / weights.sum(axis=0)
        effects.append(visit.share * effect)
        if variance is not None:
            variances.append(visit.share**2 * variance)
    return sum(effects[1:], effects[0]), sum(variances[1:], variances[0]) if variances else None


def settings_of(plan: GroupPlan) -> DatasetSettings:
    """Other programs' maps have no known unit, so by default no size of effect is assumed to matter."""
    settings = plan.roster.settings
    known = plan.ours or "effect_threshold" in settings.model_fields_set
    return settings if known else settings.model_copy(update={"effect_threshold": 0.0})


def fit_plan(plan: GroupPlan, n_threads: int | None) -> GroupFit:
    """Read every person's maps, and fit the model."""
    settings = plan.roster.settings
    visits = [visit for own in plan.visits for visit in own]
    files = [pair for visit in visits for pair in visit.files]
    if len({variance is None for _, variance in files}) > 1:
        lacking = next(effect for effect, variance in files if variance is None)
        raise InputError(
            f"{lacking} has no stat-variance map beside it, but other subjects' maps do. Add it, or give "
            f"--exclude sub-{entities_of(lacking)['sub']}."
        )
    headers = [
        read_header(v.files[0][0]) if v.files else load_likelihood(v.likelihoods[0]).grid.mask_image() for v in visits
    ]
    grid = common_grid(headers)
    stack = stack_maps(
        grid, [partial(read_person, grid, own) for own in plan.visits], fewest_subjects(plan.design), n_threads
    )
    return fit_stack(
        stack,
        plan.design,
        prior=settings.prior,
        ppm=settings.ppm,
        robust=not settings.keep_outliers,
        sampler=Sampler.of(settings.inference, settings.draws, settings.random_seed, n_threads),
        seed=settings.random_seed,
        n_threads=n_threads,
    )


def map_group(plan: GroupPlan, out_dir: Path, n_threads: int | None = None) -> GroupFolder:
    """Fit a plan, and save its results, all or none."""
    logger.info(f"Fitting '{plan.name}'. Subjects: {len(plan.visits)}. Sites: {len(plan.design.sites)}.")
    fit = fit_plan(plan, n_threads)
    saved = GroupFolder(out_dir, plan.entities)
    labels = file_labels(plan.contrasts)
    subjects = _subjects_table(plan, fit)
    with saving_answer(saved, _record(plan, fit, subjects, labels)) as stage:
        write_coverage(stage, saved, fit.count, fit.grid)
        write_cohort(stage, saved, plan.cohort)
        write_table(stage(saved.file("subjects")), subjects)
        write_table(stage(saved.file("design")), plan.cohort.design.matrix)
        sites = file_labels(fit.sites)
        for site, image in fit.between_subject_sd.items():
            write_image(stage(saved.file("between_sd", site=sites[site])), image)
        for name, label in labels.items():
            path_of = partial(_staged_file, stage, saved, label)
            write_json(path_of("summary"), _write_contrast(plan, fit, name, path_of, n_threads).content())
        if fit.model.stack.variances is not None and not plan.further:
            paths = (stage(saved.shrunk_file(*person)) for person in plan.cohort.people)
            for batch in batched(zip(paths, fit.shrunk_subjects(), strict=True), _MAPS_AT_ONCE, strict=False):
                thread_map(lambda job: write_image(*job), batch, n_threads)
    return saved


def _staged_file(stage: Stage, saved: GroupFolder, label: str, key: str, **labels: str) -> Path:
    return stage(saved.file(key, contrast=label, **labels))


def _subjects_table(plan: GroupPlan, fit: GroupFit) -> pd.DataFrame:
    motions = [None if own[0].motion is None else np.mean([visit.motion for visit in own]) for own in plan.visits]
    subjects = fit.subjects.assign(visits=[len(own) for own in plan.visits], mean_displacement=np.array(motions, float))
    subjects.insert(0, "subject", [str(person) for person in plan.cohort.people])
    return subjects


def _record(plan: GroupPlan, fit: GroupFit, subjects: pd.DataFrame, labels: Mapping[str, str]) -> GroupRecord:
    settings = settings_of(plan)
    node = plan.roster.node.model_dump(mode="json", exclude_unset=True)
    n_subjects, n_columns = plan.design.matrix.shape
    return GroupRecord(
        Fingerprint=Fingerprint.from_contents(subjects.to_csv(), without_folders([settings.model_dump(), node])),
        Subjects=fingerprints(saved for _, saved in plan.results),
        Input=plan.name,
        InputWeights=dict(plan.weights) if plan.weights else None,
        FurtherInputWeights=[dict(other.weights or {}) for other in plan.further],
        Units="percent signal change" if plan.ours else "those of the subjects' maps",
        HasVariances=fit.model.stack.variances is not None,
        Voxels=fit.grid.size,
        DegreesOfFreedom=n_subjects - n_columns,
        CovariateNotes=list(plan.cohort.notes),
        Covariates=scales_of(plan.cohort),
        Contrasts=[labels[name] for name, weights in plan.contrasts.items() if weights.ndim == 1],
        Formula=settings.group_formula or f"~ {' + '.join(plan.design.columns)}",
        Group=settings,
        Node=node,
    )


def _write_contrast(
    plan: GroupPlan, fit: GroupFit, name: str, path_of: Callable[..., Path], n_threads: int | None
) -> MapSummary:
    settings, scaling = settings_of(plan).for_modulator(plan.modulator_sd)
    weights = plan.contrasts[name]
    if weights.ndim == 2:
        summary = write_evidence(_any_effect(plan, fit, weights, n_threads), settings, path_of)
    else:
        maps = fit.contrast(weights)
        summary = write_maps(name, maps, settings, path_of)
        write_sites(maps, settings, path_of)
        if plan.atlas:
            summary = summary.adding(Regional=write_regional(name, fit, weights, plan.atlas, settings, path_of))
    if not summary.Converged:
        logger.warning(f"the group contrast '{name}' did not converge.")
    by_column = dict(zip(plan.design.columns, weights.T.tolist(), strict=True))
    return summary.adding(**scaling, Contrast=name, Weights=by_column)


def _any_effect(plan: GroupPlan, fit: GroupFit, rows: np.ndarray, n_threads: int | None) -> AnyEffect:
    """Several maps of each person are correlated, as their spread between people shows."""
    scores, largest_error, likelihood = fit.scores(rows)
    if plan.further:
        fits = [fit, *(fit_plan(other, n_threads) for other in plan.further)]
        samples = [np.nan_to_num(one.model.stack.effects[:, :: 1 + len(scores[0]) // 5000]) for one in fits]
        spreads = np.array([sample - sample.mean(axis=0) for sample in samples])
        spreads /= np.sqrt(np.mean(spreads**2, axis=(0, 1))) + 1e-30
        whitener = np.linalg.inv(np.linalg.cholesky(np.corrcoef(spreads.reshape(len(fits), -1))))
        more, errors, _ = zip(*(one.scores(rows) for one in fits[1:]), strict=True)
        whitener = np.kron(whitener, np.eye(len(rows)))
        scores, largest_error = whitener @ np.vstack([scores, *more]), np.max([largest_error, *errors], axis=0)
    return fit.any_effect_of(scores, largest_error, likelihood)
