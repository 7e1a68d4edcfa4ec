"""New contrasts, thresholds or priors for saved fits. No time series is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bidsbayes.analyses.subject.contrasts import Contrast, map_contrast, resolve_contrasts
from bidsbayes.analyses.subject.publish import MappedContrast, stage_contrast
from bidsbayes.derivatives.folders import FitFolder
from bidsbayes.glm.estimates import Estimate
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.model import MapSettings, RunSettings
from bidsbayes.io.files import staged
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.names import file_labels
from bidsbayes.statsmodel.modulators import recorded_sds


@dataclass(frozen=True)
class Remap:
    """The contrasts to map for one saved fit, each with its settings."""

    fit: FitFolder
    contrasts: tuple[tuple[Contrast, MapSettings], ...]


def plan_remaps(
    fits: Sequence[FitFolder], expressions: Mapping[str, str], changes: Mapping[str, Any]
) -> tuple[list[Remap], list[str]]:
    """The given contrasts, or else every saved one. Settings not in ``changes`` stay as they were."""
    records, saved = [fit.record() for fit in fits], [fit.contrasts() | fit.contrasts("F") for fit in fits]
    conditions = {fit.stem: record["Conditions"] for fit, record in zip(fits, records, strict=True)}
    resolved, notes = resolve_contrasts(expressions, conditions)
    remaps = []
    for fit, record, sidecars, added in zip(fits, records, saved, resolved, strict=True):
        known = {sidecar["Contrast"]: sidecar for sidecar in sidecars.values()}
        labels = file_labels(added, taken={sidecar["Contrast"]: label for label, sidecar in sidecars.items()})
        contrasts = []
        for name in added if expressions else known:
            estimate = Estimate.of(added[name]) if expressions else Estimate.of_sidecar(known[name])
            settings = RunSettings(**record["Settings"]).maps
            if old := known.get(name):
                if expressions and (old["Weights"] != added[name] or "Estimate" in old):
                    raise InputError(f"{fit.stem} already has a contrast '{name}' with other weights. Use a new name.")
                # A map that was made before there was a choice of PPM takes the default.
                settings = MapSettings.of_sidecar({"Ppm": settings["ppm"], **old}).maps
            contrasts.append((Contrast(name, labels[name], estimate), MapSettings.checked(**settings | dict(changes))))
        if contrasts:
            remaps.append(Remap(fit, tuple(contrasts)))
    return remaps, notes


def remap_fit(remap: Remap, n_threads: int | None = None) -> None:
    """Map the contrasts and replace their files, all or none."""
    fit = remap.fit
    record, likelihood = fit.record(), load_likelihood(fit.path("likelihood.npz"))
    seed, tissues = record["Settings"]["random_seed"], [path for path in [fit.path("probseg.nii.gz")] if path.is_file()]
    with staged() as stage, TemporaryDirectory(prefix=".work-", dir=fit.out_dir) as work:
        for contrast, settings in remap.contrasts:
            files, summary = map_contrast(
                likelihood,
                contrast.estimate,
                contrast.label,
                settings,
                Path(work),
                runs=fit.run_likelihood_files(record),
                tissues=tissues,
                modulator_sds=recorded_sds(record),
                seed=seed,
                n_threads=n_threads,
            )
            stage_contrast(stage, fit, record, MappedContrast(contrast, files, summary))
