"""From a plan of subjects' maps to saved group maps."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from bidsbayes.anat.underlay import group_underlay
from bidsbayes.compute.threads import thread_map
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
from bidsbayes.io.atlases import Atlas, read_atlas
from bidsbayes.io.files import staged, write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.names import file_labels
from bidsbayes.io.records import digest, provenance
from bidsbayes.io.results import GroupFolder, sidecar_of
from bidsbayes.steps.group_files import write_regional, write_sites
from bidsbayes.steps.group_plan import GroupPlan, Visit
from bidsbayes.steps.map_files import write_evidence, write_maps

Stage = Callable[[Path], Path]


def read_person(grid: MaskedGrid, visits: Sequence[Visit]) -> Pair:
    """One person's estimate: runs pool by their precisions, and visits are weighted by their shares."""
    effects, variances = [], []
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
        variances += [] if variance is None else [visit.share**2 * variance]
    return sum(effects[1:], effects[0]), sum(variances[1:], variances[0]) if variances else None


def settings_of(plan: GroupPlan) -> DatasetSettings:
    """Other programs' maps have no known unit, so by default no size of effect is assumed to matter."""
    settings = plan.roster.settings
    known = plan.ours or "effect_threshold" in settings.model_fields_set
    return settings if known else settings.model_copy(update={"effect_threshold": 0.0})


def atlas_of(plan: GroupPlan) -> Atlas | None:
    """The atlas of the regional model, if one was asked for."""
    path = plan.roster.settings.atlas
    return read_atlas(Path(path), plan.entities.get("space")) if path else None


def fit_plan(plan: GroupPlan, n_threads: int | None) -> GroupFit:
    """Read every person's maps, and fit the model."""
    settings = plan.roster.settings
    visits = [visit for own in plan.visits for visit in own]
    files = [pair for visit in visits for pair in visit.files]
    if len({variance is None for _, variance in files}) > 1:
        lacking = next(effect for effect, variance in files if variance is None)
        raise InputError(
            f"{lacking} has no stat-variance map beside it, but other subjects' maps do. Add it, or exclude it."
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


def run_group(plan: GroupPlan, out_dir: Path, n_threads: int | None = None) -> GroupFolder:
    """Fit a plan, and replace the results that have its entities, all or none."""
    atlas = atlas_of(plan)
    fit, saved, cohort, settings = (
        fit_plan(plan, n_threads),
        GroupFolder(out_dir, plan.entities),
        plan.cohort,
        settings_of(plan),
    )
    applied, scaling = settings.for_modulator(plan.modulator_sd)
    labels, site_labels = file_labels(plan.contrasts), file_labels(fit.sites)
    motions = [None if own[0].motion is None else np.mean([visit.motion for visit in own]) for own in plan.visits]
    subjects = fit.subjects.assign(visits=[len(own) for own in plan.visits], mean_displacement=np.array(motions, float))
    subjects.insert(0, "subject", [*map(str, cohort.people)])
    options = {
        "Group": settings.model_dump(mode="json"),
        "Node": plan.roster.node.model_dump(mode="json", exclude_unset=True),
    }
    with staged() as stage:
        images = {
            "count": fit.count,
            "mask": fit.grid.mask_image(),
            "underlay": group_underlay(plan.entities.get("space", ""), fit.count, fit.grid),
        }
        for name, image in images.items():
            write_image(stage(saved.path(saved.FILES[name])), image)
        for site, image in fit.between_subject_sd.items():
            write_image(stage(saved.path(f"site-{site_labels[site]}_stat-betweenSD_statmap.nii.gz")), image)
        for name, table in {"subjects": subjects, "design": cohort.design.matrix, "left_out": cohort.left_out}.items():
            write_table(stage(saved.path(saved.FILES[name])), table)
        for name, weights in plan.contrasts.items():
            path_of = partial(_staged_file, stage, saved, labels[name])
            if weights.ndim == 2:
                summary = write_evidence(_any_effect(plan, fit, weights, n_threads), applied, path_of)
            else:
                found = fit.contrast(weights)
                summary = write_maps(name, found, applied, path_of)
                write_sites(found, applied, partial(_staged_ending, stage, saved, labels[name]))
                if atlas:
                    files = {
                        kind: stage(saved.path(end.format(labels[name]))) for kind, end in saved.REGIONAL_FILES.items()
                    }
                    summary["Regional"] = write_regional(name, fit, weights, atlas, applied, files)
            summary |= scaling
            summary |= {"Contrast": name, "Weights": dict(zip(plan.design.columns, weights.T.tolist(), strict=True))}
            write_json(stage(sidecar_of(saved.contrast_file(labels[name], "ppm"))), summary)
        if fit.model.stack.variances is not None and not plan.further:
            jobs = (
                (stage(saved.shrunk_file(*person)), image)
                for person, image in zip(cohort.people, fit.shrunk_subjects(), strict=True)
            )
            while batch := list(islice(jobs, 16)):
                thread_map(lambda job: write_image(*job), batch, n_threads)
        record = {
            "Description": "A multilevel model of subjects within sites",
            **provenance({"Data": digest(subjects.to_csv()), "Settings": digest(options)}),
            "Input": plan.name,
            "Units": "percent signal change" if plan.ours else "those of the subjects' maps",
            "HasVariances": fit.model.stack.variances is not None,
            "Voxels": fit.grid.size,
            "DegreesOfFreedom": int(np.subtract(*plan.design.matrix.shape)),
            "Covariates": {name: {"Mean": mean, "SD": sd} for name, (mean, sd) in cohort.design.scales.items()},
            "Contrasts": [labels[name] for name, weights in plan.contrasts.items() if weights.ndim == 1],
            "Formula": settings.group_formula or f"~ {' + '.join(plan.design.columns)}",
            **options,
        }
        write_json(stage(saved.record_file), record)
        saved.remove()
    return saved


def _staged_file(stage: Stage, saved: GroupFolder, label: str, kind: str) -> Path:
    return stage(saved.contrast_file(label, kind))


def _staged_ending(stage: Stage, saved: GroupFolder, label: str, ending: str) -> Path:
    return stage(saved.path(f"contrast-{label}_{ending}"))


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
        scores, largest_error = whitener @ np.vstack([scores, *more]), np.max([largest_error, *errors], axis=0)
    return fit.any_effect_of(scores, largest_error, likelihood)
