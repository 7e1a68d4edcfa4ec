"""Group maps of which model explains each voxel (Rosa et al. 2010, NeuroImage 49:217)."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bidsbayes.analyses.cohort.files import write_cohort
from bidsbayes.analyses.cohort.results import Results, check_alike, whole_results
from bidsbayes.analyses.cohort.selector import Cohort, CohortSelector, Person
from bidsbayes.analyses.group.files import write_coverage
from bidsbayes.compute.threads import blocks
from bidsbayes.derivatives.earlier import saving_answer
from bidsbayes.derivatives.fingerprint import Fingerprint
from bidsbayes.derivatives.folders import SelectionFolder
from bidsbayes.derivatives.group_records import SelectionRecord
from bidsbayes.derivatives.subject_maps import SavedMaps, fingerprints
from bidsbayes.geometry import Domain
from bidsbayes.geometry.of_images import require_same_places
from bidsbayes.group.stack import gather_maps, on_grid
from bidsbayes.inference import compare_models
from bidsbayes.inputs.errors import InputError, listing, suggest
from bidsbayes.inputs.images import image_like
from bidsbayes.io.files import write_table
from bidsbayes.io.geometry import group_domain
from bidsbayes.io.images import read_map, write_image
from bidsbayes.io.names import file_labels, stem_of
from bidsbayes.statsmodel import StatsModel

logger = logging.getLogger(__name__)

_VOXELS_AT_ONCE = 20_000
# Fields of a ``ModelComparison``, and keys of their outputs.
_OF_EACH_MODEL = ("expected", "exceedance", "protected_exceedance")


@dataclass(frozen=True, eq=False)
class SelectionPlan:
    """The models' names, and the saved results of a cohort. A person's log evidences add."""

    entities: dict[str, str]
    models: list[str]
    cohort: Cohort
    results: Results
    probability: float = 0.95
    seed: int = 0

    def __repr__(self) -> str:
        return f"<SelectionPlan | {self.summary}>"

    @property
    def summary(self) -> str:
        """One line, for a dry run."""
        return f"{stem_of(self.entities)}: {len(self.cohort.people)} subjects; models: {listing(self.models)}"

    @property
    def by_person(self) -> list[list[SavedMaps]]:
        """The results, in the cohort's order."""
        people: dict[Person, list[SavedMaps]] = {person: [] for person in self.cohort.people}
        for person, saved in self.results:
            people[person].append(saved)
        return list(people.values())


def plan_selection(selector: CohortSelector, results: Results, wanted: Sequence[StatsModel]) -> SelectionPlan:
    """Match models by name. With no ``wanted`` ones, compare all that the subjects have."""
    cohort, people = whole_results(selector, results, mean=True)
    used = [(person, saved) for person in cohort.people for saved in people[person]]
    names = [model.Name for model in wanted] or list(dict.fromkeys(name for _, saved in used for name in saved.maps))
    for person, saved in used:
        if lacking := [name for name in names if name not in saved.maps]:
            raise InputError(
                f"{person} has no evidence for the model '{lacking[0]}'. Give every subject all models in one run, "
                f"or give --exclude {person}. {suggest(lacking[0], saved.maps)}"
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
    entities = {key: value for key, value in used[0][1].entities.items() if key in ("task", "space", "den")}
    settings = selector.settings
    return SelectionPlan(
        entities | {"input": "evidence"}, names, cohort, used, settings.probability, settings.random_seed
    )


def _read_differences(grid: Domain, results: Sequence[SavedMaps], models: Sequence[str]) -> np.ndarray:
    """A person's ``(K, N)`` log evidences, less their best at each voxel. NaN where any is missing."""
    total = np.zeros((len(models), grid.size), np.float32)
    for saved in results:
        paths = [saved.maps[name][0][0] for name in models]
        images = [*map(read_map, paths)]
        known = [np.isfinite(image.dataobj) & (image.dataobj != 0) for image in images]
        for path, image, inside in zip(paths[1:], images[1:], known[1:], strict=True):
            require_same_places(images[0], image, f"{path} and {paths[0].name}")
            if inside.any() and known[0].any() and np.sum(inside != known[0]) > 0.001 * inside.sum():
                raise InputError(
                    f"{path} and {paths[0].name} cover different voxels, so they are not of the same data."
                )
        present = image_like(images[0], np.any(known, axis=0).astype(np.float32))
        total += [on_grid(grid, image, present)[0] for image in images]
    return total - total.max(axis=0)


def select_models(plan: SelectionPlan, saved: SelectionFolder, n_threads: int | None = None) -> SelectionFolder:
    """Compare the models at each voxel, and by their totals. The results are saved all or none."""
    logger.info(f"Comparing {listing(plan.models)}. Subjects: {len(plan.cohort.people)}.")
    cohort = plan.cohort
    people = plan.by_person
    labels = file_labels(plan.models)
    whole = group_domain([one.maps[plan.models[0]][0][0] for own in people for one in own])
    readers = [partial(_read_differences, whole, own, plan.models) for own in people]
    grid, evidence = gather_maps(whole, readers, max(3, len(readers) // 10), n_threads)
    sites = cohort.sites if len(set(cohort.sites or ())) > 1 else None
    compare = partial(compare_models, groups=sites, seed=plan.seed, n_threads=n_threads)
    # A subject with no data at a voxel has equal evidences there, which says nothing.
    parts = [compare(np.nan_to_num(evidence[..., block].T)) for block in blocks(grid.graph.size, _VOXELS_AT_ONCE)]

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(part, field) for part in parts])

    protected = joined("protected_exceedance")
    winner = np.where(protected.max(axis=1) > plan.probability, protected.argmax(axis=1) + 1, 0)
    models = pd.DataFrame({"index": range(1, len(labels) + 1), "name": plan.models})
    models["voxels_won"] = np.bincount(winner, minlength=len(labels) + 1)[1:]
    subjects = pd.DataFrame({"subject": [*map(str, cohort.people)], "site": cohort.sites or "all"})
    if people[0][0].totals:
        totals = np.array([[sum(one.totals[name] for one in own) for name in plan.models] for own in people])
        found = compare(totals)
        models = models.assign(**{field: getattr(found, field) for field in (*_OF_EACH_MODEL, "fixed_effects")})
        subjects = subjects.join(pd.DataFrame(totals, columns=[f"log_evidence_{label}" for label in labels.values()]))
    record = SelectionRecord(
        Fingerprint=Fingerprint.from_contents(subjects.to_csv(), [plan.probability, plan.seed]),
        Subjects=fingerprints(one for _, one in plan.results),
        Models=labels,
        Probability=plan.probability,
        Voxels=int(grid.graph.size),
    )
    with saving_answer(saved, record) as stage:
        write_coverage(stage, saved, grid.image(np.isfinite(evidence[0]).sum(axis=0), np.int32), grid)
        write_image(stage(saved.file("winner")), grid.image(winner, np.int16))
        write_image(stage(saved.file("omnibus_risk")), grid.image(joined("omnibus_risk")))
        if sites:
            write_image(stage(saved.file("same_frequencies")), grid.image(joined("same_frequencies")))
        for field in _OF_EACH_MODEL:
            for label, values in zip(labels.values(), joined(field).T, strict=True):
                write_image(stage(saved.file(field, model=label)), grid.image(values))
        write_table(stage(saved.file("models")), models, digits=8)
        write_table(stage(saved.file("subjects")), subjects, digits=8)
        write_cohort(stage, saved, cohort)
    return saved
