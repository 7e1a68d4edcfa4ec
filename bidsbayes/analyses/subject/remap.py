"""New contrasts, thresholds or priors for saved fits. No time series is read."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bidsbayes.analyses.paper_tables import stage_labels
from bidsbayes.analyses.subject.contrasts import Contrast, map_contrast, resolve_contrasts
from bidsbayes.analyses.subject.publish import MappedContrast, stage_contrast
from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.derivatives.work import owner_of, work_folder
from bidsbayes.glm.estimates import Estimate
from bidsbayes.inputs.contrasts import Expression
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.model import MapSettings, RegionSettings
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.names import file_labels
from bidsbayes.io.places import choose_places, load_places, read_labels

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Remap:
    """The contrasts to map for one saved fit, each with its settings."""

    fit: FitFolder
    contrasts: tuple[tuple[Contrast, MapSettings], ...]


def plan_remaps(
    fits: Sequence[FitFolder], expressions: Mapping[str, Expression], changes: Mapping[str, Any]
) -> list[Remap]:
    """The given contrasts, or else every saved one. Settings not in ``changes`` stay as they were."""
    resolved, notes = resolve_contrasts(expressions, {fit.stem: fit.record().Conditions for fit in fits})
    for note in notes:
        logger.info(f"Note: {note}")
    remaps = [
        _plan_remap(fit, added if expressions else None, changes) for fit, added in zip(fits, resolved, strict=True)
    ]
    return [remap for remap in remaps if remap.contrasts]


def _plan_remap(fit: FitFolder, added: Mapping[str, Estimate] | None, changes: Mapping[str, Any]) -> Remap:
    summaries = fit.contrasts(None)
    saved = {summary.Contrast: summary for summary in summaries.values()}
    labels = file_labels(added or (), taken={summary.Contrast: label for label, summary in summaries.items()})
    estimates = {name: summary.estimate for name, summary in saved.items()} if added is None else added
    defaults = fit.record().Settings.maps
    contrasts = []
    for name, estimate in estimates.items():
        settings = defaults
        if earlier := saved.get(name):
            if added and not earlier.estimate.is_same_as(estimate):
                raise InputError(f"{fit.stem} already has a contrast '{name}' with other weights. Use a new name.")
            settings = earlier.settings.maps
            if not earlier.names_its_ppm:
                settings["ppm"] = defaults["ppm"]
        contrasts.append((Contrast(name, labels[name], estimate), MapSettings.checked(**settings | dict(changes))))
    return Remap(fit, tuple(contrasts))


def remap_fit(remap: Remap, regions: RegionSettings, n_threads: int | None = None) -> None:
    """Map the contrasts and replace their files, all or none. They keep the mask and regions that are not given."""
    fit = remap.fit
    record = fit.record()
    likelihood = load_likelihood(fit.file("likelihood"))
    labels = read_labels(regions, likelihood.grid)
    places = {}
    for contrast, _ in remap.contrasts:
        earlier = fit.contrast_file(contrast.label, "places")
        places[contrast.label] = choose_places(
            regions, likelihood.grid, load_places(earlier) if fit.has(earlier) else None
        )
    kept = fit.own_files().keys() - fit.files_of_contrasts(list(places))
    with work_folder(fit.out_dir, [owner_of(fit.entities)]) as work, fit.saving(record, keeping=kept) as stage:
        if labels:
            stage_labels(stage, fit, labels)
        for contrast, settings in remap.contrasts:
            files, summary = map_contrast(
                likelihood,
                contrast.estimate,
                contrast.label,
                settings,
                work,
                runs=fit.run_likelihood_files(record),
                tissues=[fit.file("tissues")] if fit.file("tissues").is_file() else [],
                modulator_sds=record.modulator_sds,
                places=places[contrast.label],
                seed=record.Settings.random_seed,
                n_threads=n_threads,
            )
            stage_contrast(
                stage, fit, record, MappedContrast(contrast, files, summary), labels or fit.anatomical_labels()
            )
