"""Group maps of which model explains each voxel (Rosa et al. 2010, NeuroImage 49:217)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bidsbayes.anat.underlay import group_underlay
from bidsbayes.compute.threads import blocks
from bidsbayes.geometry import MaskedGrid, common_grid
from bidsbayes.group.stack import gather_maps, on_grid
from bidsbayes.inference import compare_models
from bidsbayes.inputs.errors import InputError, listing, suggest
from bidsbayes.inputs.images import read_header
from bidsbayes.io.files import staged, write_json, write_table
from bidsbayes.io.images import read_volume, write_image
from bidsbayes.io.names import file_labels
from bidsbayes.io.records import digest, provenance
from bidsbayes.io.results import SelectionFolder
from bidsbayes.io.subject_maps import SavedMaps
from bidsbayes.statsmodel import StatsModel
from bidsbayes.steps.cohort import Cohort, Roster
from bidsbayes.steps.saved_subjects import Results, check_alike, whole_results

_VOXELS_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class SelectionPlan:
    """The models' names, and each person's results, whose log evidences add."""

    entities: dict[str, str]
    models: list[str]
    cohort: Cohort
    results: list[list[SavedMaps]]
    probability: float
    seed: int


def plan_selection(roster: Roster, results: Results, wanted: Sequence[StatsModel]) -> SelectionPlan:
    """Match models by name. With no ``wanted`` ones, compare all that the subjects have."""
    cohort, people = whole_results(roster, results, mean=True)
    used = [(person, saved) for person in cohort.people for saved in people[person]]
    names = [model.Name for model in wanted] or list(dict.fromkeys(name for _, saved in used for name in saved.maps))
    for person, saved in used:
        for name in set(names) - set(saved.maps):
            raise InputError(
                f"{person} has no evidence for the model '{name}'. Give every subject all models in one run, or use "
                f"--exclude. {suggest(name, saved.maps)}"
            )
        for model in wanted if saved.settings else ():
            if any(
                value != (saved.settings or {})[model.Name][key]
                for key, value in model.run_design().items()
                if key[0].isupper()
            ):
                raise InputError(f"{person} was fitted with another model called '{model.Name}'. Fit it again.")
    if len(names) < 2:
        raise InputError(f"There is evidence only for {listing(names)}. A comparison needs two models.")
    check_alike(used)
    entities = {key: value for key, value in used[0][1].entities.items() if key in ("task", "space")}
    settings = roster.settings
    return SelectionPlan(
        entities | {"input": "evidence"},
        names,
        cohort,
        [people[p] for p in cohort.people],
        settings.probability,
        settings.random_seed,
    )


def _read_differences(grid: MaskedGrid, results: Sequence[SavedMaps], models: Sequence[str]) -> np.ndarray:
    """A person's ``(K, N)`` log evidences, less their best at each voxel. NaN where any is missing."""
    total = np.zeros((len(models), grid.size), np.float32)
    for saved in results:
        paths = [saved.maps[name][0][0] for name in models]
        images = [*map(read_volume, paths)]
        known = [np.isfinite(image.dataobj) & (image.dataobj != 0) for image in images]
        for path, image, inside in zip(paths[1:], images[1:], known[1:], strict=True):
            MaskedGrid.of(images[0]).require_same(image.shape, image.affine, f"{path} and {paths[0].name}")
            if inside.any() and known[0].any() and np.sum(inside != known[0]) > 0.001 * inside.sum():
                raise InputError(
                    f"{path} and {paths[0].name} cover different voxels, so they are not of the same data."
                )
        present = MaskedGrid.of(images[0]).placed(np.any(known, axis=0).astype(np.float32))
        total += [on_grid(grid, image, present)[0] for image in images]
    return total - total.max(axis=0)


def run_selection(plan: SelectionPlan, out_dir: Path, n_threads: int | None = None) -> SelectionFolder:
    """Compare the models at each voxel, and by their totals. Replaces the earlier results, all or none."""
    cohort, saved, labels = plan.cohort, SelectionFolder(out_dir, plan.entities), file_labels(plan.models)
    whole = common_grid([read_header(one.maps[plan.models[0]][0][0]) for own in plan.results for one in own])
    readers = [partial(_read_differences, whole, own, plan.models) for own in plan.results]
    grid, evidence = gather_maps(whole, readers, max(3, len(readers) // 10), n_threads)
    sites = cohort.sites if len(set(cohort.sites or ())) > 1 else None
    compare = partial(compare_models, groups=sites, seed=plan.seed, n_threads=n_threads)
    # A subject with no data at a voxel has equal evidences there, which says nothing.
    parts = [compare(np.nan_to_num(evidence[..., block].T)) for block in blocks(grid.graph.size, _VOXELS_AT_ONCE)]

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(part, field) for part in parts])

    protected, count = joined("protected_exceedance"), grid.image(np.isfinite(evidence[0]).sum(axis=0), np.int32)
    winner = np.where(protected.max(axis=1) > plan.probability, protected.argmax(axis=1) + 1, 0)
    images = {
        saved.FILES["count"]: count,
        saved.FILES["mask"]: grid.mask_image(),
        saved.FILES["underlay"]: group_underlay(plan.entities.get("space", ""), count, grid),
        "desc-winner_dseg.nii.gz": grid.image(winner, np.int16),
        "stat-omnibusRisk_statmap.nii.gz": grid.image(joined("omnibus_risk")),
        **({"stat-sameFrequencies_statmap.nii.gz": grid.image(joined("same_frequencies"))} if sites else {}),
    }
    for stat, field in saved.STATS.items():
        images |= {
            f"model-{labels[name]}_stat-{stat}_statmap.nii.gz": grid.image(column)
            for name, column in zip(plan.models, joined(field).T, strict=True)
        }
    models = pd.DataFrame({"index": range(1, len(labels) + 1), "name": plan.models})
    models["voxels_won"] = np.bincount(winner, minlength=len(labels) + 1)[1:]
    subjects = pd.DataFrame({"subject": [*map(str, cohort.people)], "site": cohort.sites or "all"})
    if plan.results[0][0].totals:
        totals = np.array([[sum(one.totals[name] for one in own) for name in plan.models] for own in plan.results])
        found = compare(totals)
        models = models.assign(**{field: getattr(found, field) for field in (*saved.STATS.values(), "fixed_effects")})
        subjects = subjects.join(pd.DataFrame(totals, columns=[f"log_evidence_{label}" for label in labels.values()]))
    record = {
        "Description": "Random-effects Bayesian model selection at each voxel, by the exact posterior",
        **provenance({"Data": digest(subjects.to_csv())}),
        "Models": labels,
        "Probability": plan.probability,
        "Voxels": int(grid.graph.size),
    }
    with staged() as stage:
        for ending, image in images.items():
            write_image(stage(saved.path(ending)), image)
        tables = {
            "desc-winner_dseg.tsv": models,
            saved.FILES["subjects"]: subjects,
            saved.FILES["left_out"]: cohort.left_out,
        }
        for ending, table in tables.items():
            write_table(stage(saved.path(ending)), table, digits=8)
        write_json(stage(saved.record_file), record)
        saved.remove()
    return saved
