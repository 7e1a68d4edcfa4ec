"""From a plan of subjects' maps to saved group maps."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel import Nifti1Image

from bidsbayes.analyses.cohort.files import scales_of, write_cohort
from bidsbayes.analyses.group.files import write_coverage, write_regional, write_sites
from bidsbayes.analyses.group.plan import GroupPlan, Visit
from bidsbayes.analyses.group.regions import masked_grid, subjects_in_regions
from bidsbayes.analyses.map_files import write_evidence, write_maps
from bidsbayes.analyses.paper_tables import TableStyle, event_peak, region_table, stage_labels
from bidsbayes.compute.threads import thread_map
from bidsbayes.derivatives.commands import save_command
from bidsbayes.derivatives.earlier import saving_answer
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import GroupFolder
from bidsbayes.derivatives.group_records import GroupRecord
from bidsbayes.derivatives.records import FitRecord, without_folders
from bidsbayes.derivatives.store import Stage
from bidsbayes.derivatives.subject_maps import fingerprints
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.geometry import Domain
from bidsbayes.geometry.labels import anatomical_labels
from bidsbayes.geometry.selection import ChosenPlaces
from bidsbayes.glm.any_effect import AnyEffect
from bidsbayes.glm.likelihood import pool_likelihoods
from bidsbayes.group import GroupFit
from bidsbayes.group.fit import fewest_subjects, fit_stack
from bidsbayes.group.stack import Pair, Stack, on_grid, stack_maps
from bidsbayes.group.units import unlike_units
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.contrasts import contrast_weights
from bidsbayes.inputs.errors import InputError, error_context
from bidsbayes.inputs.model import NO_MASK, DatasetSettings
from bidsbayes.inputs.tables import column_key
from bidsbayes.io.files import write_json, write_table
from bidsbayes.io.geometry import group_domain
from bidsbayes.io.images import read_map, write_image
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.names import entities_of, file_labels
from bidsbayes.io.places import choose_places, read_labels

logger = logging.getLogger(__name__)

_MAPS_AT_ONCE = 16


def read_person(grid: Domain, visits: Sequence[Visit]) -> Pair:
    """One person's estimate: runs pool by their precisions, and visits are weighted by their shares."""
    effects = []
    variances = []
    for visit in visits:
        if visit.likelihoods:
            pooled = pool_likelihoods([*map(load_likelihood, visit.likelihoods)], n_threads=1)
            found = pooled.of_contrast(contrast_weights(visit.weights or {}, pooled.effects))
            parts = [on_grid(grid, pooled.grid.image(found.estimate), pooled.grid.image(1 / found.precision))]
        else:
            images = [(read_map(effect), read_map(variance) if variance else None) for effect, variance in visit.files]
            with error_context(visit.files[0][0]):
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
    settings = plan.selector.settings.model_copy(update=plan.changes)
    known = plan.ours or "effect_threshold" in settings.model_fields_set
    return settings if known else settings.model_copy(update={"effect_threshold": 0.0})


def fit_plan(plan: GroupPlan, n_threads: int | None) -> GroupFit:
    """Read every person's maps, and fit the model."""
    settings = settings_of(plan)
    visits = [visit for own in plan.visits for visit in own]
    files = [pair for visit in visits for pair in visit.files]
    if len({variance is None for _, variance in files}) > 1:
        lacking = next(effect for effect, variance in files if variance is None)
        raise InputError(
            f"{lacking} has no stat-variance map beside it, but other subjects' maps do. Add it, or give "
            f"--exclude sub-{entities_of(lacking)['sub']}."
        )
    paths = [visit.files[0][0] if visit.files else visit.likelihoods[0] for visit in visits]
    grid = masked_grid(group_domain(paths), settings.mask or plan.default_mask)
    if plan.table:
        readers = [partial(_on_grid, grid, read) for read in plan.table.readers(p.label for p in plan.cohort.people)]
    else:
        readers = [partial(read_person, grid, own) for own in plan.visits]
    stack = stack_maps(grid, readers, fewest_subjects(plan.design), n_threads)
    if not plan.ours:
        _check_units(plan, stack)
    return fit_stack(
        stack,
        plan.design,
        prior=settings.prior,
        ppm=settings.ppm,
        robust=not settings.keep_outliers,
        sampler=Sampler.from_options(settings.inference, settings.draws, settings.random_seed, n_threads),
        seed=settings.random_seed,
        n_threads=n_threads,
    )


def _on_grid(grid: Domain, read: Callable[[], tuple[Nifti1Image, Nifti1Image | None]]) -> Pair:
    return on_grid(grid, *read())


def _check_units(plan: GroupPlan, stack: Stack) -> None:
    """Other programs scale their maps in their own ways. Only a table has the means to mend that, so only it stops."""
    if "effect" in map(column_key, plan.selector.settings.trust_column):
        return
    fault = unlike_units(stack, [*map(str, plan.cohort.people)])
    if fault and plan.table:
        raise InputError(
            f"{plan.table.path}: {fault} Give each row the number that brings it to a common unit, in a column "
            "'unit_factor'; or leave some out with --exclude; or, if the units agree, pass '--trust-column effect'."
        )
    if fault:
        logger.warning(f"{fault} Bring them to one unit, or leave some out with --exclude.")


def map_group(plan: GroupPlan, out_dir: Path, n_threads: int | None = None) -> GroupFolder:
    """Fit a plan, and save its results, all or none."""
    logger.info(f"Fitting '{plan.name}'. Subjects: {len(plan.visits)}. Sites: {len(plan.design.sites)}.")
    fit = fit_plan(plan, n_threads)
    saved = GroupFolder(out_dir, plan.entities)
    labels = file_labels(plan.contrasts)
    subjects = _subjects_table(plan, fit)
    settings = settings_of(plan)
    places = choose_places(settings.regions.model_copy(update={"mask": None}), fit.grid)
    own_labels = read_labels(settings, fit.grid)
    style = TableStyle(own_labels or anatomical_labels(plan.entities.get("space")), _event_peak(plan))
    with saving_answer(saved, _record(plan, fit, subjects, labels)) as stage:
        write_coverage(stage, saved, fit.count, fit.grid)
        write_cohort(stage, saved, plan.cohort)
        write_table(stage(saved.file("subjects")), subjects)
        write_table(stage(saved.file("design")), plan.cohort.design.matrix)
        if own_labels:
            stage_labels(stage, saved, own_labels)
        if places and not plan.further:
            values = subjects_in_regions(fit.model.stack, plan.cohort, places)
            write_table(stage(saved.file("region_values")), style.applied(values))
        sites = file_labels(fit.sites)
        for site, image in fit.between_subject_sd.items():
            write_image(stage(saved.file("between_sd", site=sites[site])), image)
        for name, label in labels.items():
            path_of = partial(_staged_file, stage, saved, label)
            summary = _write_contrast(plan, fit, name, places, style, path_of, n_threads)
            write_json(path_of("summary"), summary.content())
        if fit.model.stack.variances is not None and not plan.further:
            paths = (stage(saved.shrunk_file(*person)) for person in plan.cohort.people)
            for batch in batched(zip(paths, fit.shrunk_subjects(), strict=True), _MAPS_AT_ONCE, strict=False):
                thread_map(lambda job: write_image(*job), batch, n_threads)
    if plan.command:
        save_command(saved, plan.command, plan.changes)
    return saved


def _event_peak(plan: GroupPlan) -> float | None:
    fits = [saved for _, saved in plan.results if isinstance(saved.record, FitRecord)]
    runs = [run for saved in fits if saved.record for run in saved.record.Runs]
    return event_peak(runs, [name for name, weight in (plan.weights or {}).items() if weight])


def _staged_file(stage: Stage, saved: GroupFolder, label: str, key: str, **labels: str) -> Path:
    return stage(saved.file(key, contrast=label, **labels))


def _subjects_table(plan: GroupPlan, fit: GroupFit) -> pd.DataFrame:
    motions = [None if own[0].motion is None else np.mean([visit.motion for visit in own]) for own in plan.visits]
    subjects = fit.subjects.assign(visits=[len(own) for own in plan.visits], mean_displacement=np.array(motions, float))
    subjects.insert(0, "subject", [str(person) for person in plan.cohort.people])
    return subjects


def _record(plan: GroupPlan, fit: GroupFit, subjects: pd.DataFrame, labels: Mapping[str, str]) -> GroupRecord:
    settings = settings_of(plan)
    node = plan.selector.node.model_dump(mode="json", exclude_unset=True)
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
    plan: GroupPlan,
    fit: GroupFit,
    name: str,
    places: ChosenPlaces,
    style: TableStyle,
    path_of: Callable[..., Path],
    n_threads: int | None,
) -> MapSummary:
    settings, scaling = settings_of(plan).for_modulator(plan.modulator_sd)
    weights = plan.contrasts[name]
    if weights.ndim == 2:
        summary = write_evidence(_any_effect(plan, fit, weights, n_threads), settings, path_of, style)
    else:
        maps = fit.contrast(weights)
        summary = write_maps(name, maps, settings, path_of, style)
        write_sites(maps, settings, path_of)
        if places:
            write_table(path_of("region_table"), style.applied(region_table(maps, places, settings.effect_threshold)))
            summary = summary.adding(HasRegions=places.has_regions)
        if plan.atlas:
            summary = summary.adding(Regional=write_regional(name, fit, weights, plan.atlas, settings, path_of, maps))
    if (mask := settings.mask or plan.default_mask) not in (None, NO_MASK):
        summary = summary.adding(Mask=Path(str(mask)).name)
    if not summary.Converged:
        logger.warning(f"the group contrast '{name}' did not converge.")
    by_column = dict(zip(plan.design.columns, weights.T.tolist(), strict=True))
    return summary.adding(**scaling, **style.sidecar, Contrast=name, Weights=by_column)


def _any_effect(plan: GroupPlan, fit: GroupFit, rows: np.ndarray, n_threads: int | None) -> AnyEffect:
    """Several maps of each person are correlated, as their spread between people shows."""
    scores, largest_error, likelihood = fit.scores(rows)
    if plan.further:
        fits = [fit, *(fit_plan(replace(other, changes=plan.changes), n_threads) for other in plan.further)]
        samples = [np.nan_to_num(one.model.stack.effects[:, :: 1 + len(scores[0]) // 5000]) for one in fits]
        spreads = np.array([sample - sample.mean(axis=0) for sample in samples])
        spreads /= np.sqrt(np.mean(spreads**2, axis=(0, 1))) + 1e-30
        whitener = np.linalg.inv(np.linalg.cholesky(np.corrcoef(spreads.reshape(len(fits), -1))))
        more, errors, _ = zip(*(one.scores(rows) for one in fits[1:]), strict=True)
        whitener = np.kron(whitener, np.eye(len(rows)))
        scores, largest_error = whitener @ np.vstack([scores, *more]), np.max([largest_error, *errors], axis=0)
    return fit.any_effect_of(scores, largest_error, likelihood)
