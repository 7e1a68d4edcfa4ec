"""Contrast maps, from a saved likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.analyses.map_files import write_evidence, write_maps
from bidsbayes.analyses.paper_tables import region_table
from bidsbayes.derivatives.outputs import F_CONTRAST, REGIONS, T_CONTRAST
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.geometry import Domain, SurfaceGrid
from bidsbayes.geometry.selection import ChosenPlaces
from bidsbayes.glm import GlmFit
from bidsbayes.glm.estimability import independent_rows
from bidsbayes.glm.estimates import Estimate
from bidsbayes.glm.fir import effect_weights
from bidsbayes.glm.likelihood import Likelihood, pool_likelihoods
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.contrasts import ContrastLike, Expression
from bidsbayes.inputs.errors import InputError
from bidsbayes.inputs.images import open_image
from bidsbayes.inputs.model import MapSettings
from bidsbayes.io.files import write_table
from bidsbayes.io.geometry import GEOMETRY, save_domain
from bidsbayes.io.images import image_name, write_image
from bidsbayes.io.likelihoods import load_likelihood
from bidsbayes.io.places import save_places
from bidsbayes.spatial import MapLikelihood
from bidsbayes.spatial.evidence import scores_of
from bidsbayes.statsmodel.modulators import ModulatorSds, contrast_sd


@dataclass(frozen=True)
class Contrast:
    """A contrast's name, its label in file names, what it estimates, and the nodes whose result it is."""

    name: str
    label: str
    estimate: Estimate
    nodes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def named_weights(contrast: ContrastLike, conditions: Sequence[str]) -> dict[str, float]:
    """The weights that are not zero, by condition."""
    weights = effect_weights(contrast, conditions)
    return {name: float(weight) for name, weight in zip(conditions, weights, strict=True) if weight}


def estimate_of(expression: Expression, conditions: Sequence[str]) -> Estimate:
    """A t contrast or an F contrast of all runs, on only the conditions that have a weight."""
    if isinstance(expression, str):
        return Estimate.from_weights(named_weights(expression, conditions))
    rows = independent_rows(np.array([effect_weights(row, conditions) for row in expression]))
    used = rows.any(axis=0)
    return Estimate(rows=rows[:, used].tolist(), conditions=tuple(compress(conditions, used)), test="F")


def resolve_contrasts(
    expressions: Mapping[str, Expression], conditions: Mapping[str, Sequence[str]]
) -> tuple[list[dict[str, Estimate]], list[str]]:
    """For each fit, given its conditions, the expressions that it can estimate.

    A fit that lacks a condition, as one of another task does, skips the contrast with a note. A contrast
    that no fit can estimate is an error.
    """
    everything = list(dict.fromkeys(name for names in conditions.values() for name in names))
    resolved: list[dict[str, Estimate]] = [{} for _ in conditions]
    notes = []
    for name, expression in expressions.items():
        estimate = estimate_of(expression, everything)
        for found, (fit, names) in zip(resolved, conditions.items(), strict=True):
            if absent := [condition for condition in estimate.conditions if condition not in names]:
                notes.append(f"{fit} has no condition '{absent[0]}', so it skips the contrast '{name}'.")
            else:
                found[name] = estimate
        if not any(name in found for found in resolved):
            flag, text = (
                ("contrast", expression) if isinstance(expression, str) else ("f-contrast", "; ".join(expression))
            )
            raise InputError(
                f"No saved fit has all conditions of the contrast '{name}'. If they are of different tasks, give "
                f"--{flag} '{name}={text}' to the participant level, which fits those together."
            )
    return resolved, notes


def read_tissues(paths: Sequence[Path], grid: Domain) -> np.ndarray:
    """Tissue probabilities ``(C, N)`` on a fit's grid, from 3D or 4D files."""
    parts = []
    for path in paths:
        with open_image(path) as image:
            parts.append(grid.sample(image))
    return np.vstack(parts)


def map_contrast(
    likelihood: Likelihood,
    contrast: ContrastLike | Estimate,
    label: str,
    settings: MapSettings,
    folder: Path,
    *,
    runs: Sequence[Path] = (),
    tissues: Sequence[Path] = (),
    modulator_sds: ModulatorSds | None = None,
    places: ChosenPlaces | None = None,
    seed: int = 0,
    n_threads: int | None = None,
) -> tuple[dict[str, Path], MapSummary]:
    """Write a contrast's files into a working folder. Returns them, and a summary.

    An estimate of only some runs needs the likelihood file of each of the ``runs``. ``places`` are in the
    likelihood's domain.
    """
    estimate = (
        contrast
        if isinstance(contrast, Estimate)
        else Estimate.from_weights(named_weights(contrast, likelihood.effects))
    )
    places = places or ChosenPlaces()
    whole = likelihood
    if places.mask is not None:
        likelihood = whole.within(whole.grid.restricted(places.in_mask(whole.grid.size)))
    shares = read_tissues(tissues, likelihood.grid) if tissues and settings.prior == "tissue" else None
    fit = GlmFit(
        likelihood,
        settings.prior,
        seed,
        n_threads,
        shares,
        Sampler.from_options(settings.inference, settings.draws, seed, n_threads),
        settings.ppm,
    )
    settings, scaling = settings.for_modulator(contrast_sd(estimate.effects, modulator_sds or {}))
    summary: dict[str, Any] = {
        "Weights": estimate.weights,
        "DegreesOfFreedom": likelihood.degrees_of_freedom,
        "RandomSeed": seed,
    }

    outputs = T_CONTRAST if estimate.test == "t" else F_CONTRAST
    files = {
        key: folder / image_name(output.ending.format(contrast=label), whole.grid) for key, output in outputs.items()
    }
    if isinstance(whole.grid, SurfaceGrid):
        # A group that is given these maps looks for their meshes beside them.
        save_domain(folder / GEOMETRY, whole.grid)
    if not estimate.is_plain:
        summary["Estimate"] = estimate.model_dump(mode="json", exclude_defaults=True)
    if places:
        files["places"] = folder / REGIONS["places"].ending.format(contrast=label)
        save_places(files["places"], places)
    if places.mask is not None:
        summary["Mask"] = places.mask_name
    if estimate.test == "F" and estimate.runs is None and not estimate.parts:
        found = fit.any_effect(*estimate.weight_rows)
        return files, write_evidence(found, settings, files.__getitem__).adding(**summary, **scaling)
    if estimate.test == "F":
        means, covariances = _moments(estimate, likelihood, runs, n_threads)
        largest_error = np.sqrt(np.einsum("nqq->nq", covariances).max(axis=1))
        found = fit.any_effect_of(scores_of(means, covariances), largest_error)
        return files, write_evidence(found, settings, files.__getitem__).adding(**summary, **scaling)

    unshrunk = _map_likelihood(estimate, whole, runs, n_threads)
    maps = fit.maps_of(unshrunk if places.mask is None else unshrunk.within(places.in_mask(whole.grid.size)))
    written = write_maps(label, maps, settings, files.__getitem__)
    if places.mask is not None:
        # Groups read these, and one subject's mask must not take voxels from them.
        write_image(files["unshrunk_effect"], whole.grid.image(unshrunk.estimate))
        write_image(files["unshrunk_variance"], whole.grid.image(1 / unshrunk.precision))
    if places.has_regions:
        summary["HasRegions"] = True
        files["region_table"] = folder / REGIONS["region_table"].ending.format(contrast=label)
        write_table(files["region_table"], region_table(maps, places, settings.effect_threshold))
    return files, written.adding(**summary, **scaling)


def _map_likelihood(
    estimate: Estimate, likelihood: Likelihood, runs: Sequence[Path], n_threads: int | None
) -> MapLikelihood:
    if estimate.is_plain:
        return likelihood.of_contrast(effect_weights(estimate.weights, likelihood.effects))
    means, covariances = _moments(estimate, likelihood, runs, n_threads)
    return MapLikelihood(means[:, 0], 1 / covariances[:, 0, 0], likelihood.null_maps)


def _moments(
    estimate: Estimate, likelihood: Likelihood, runs: Sequence[Path], n_threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    def likelihood_of(chosen: tuple[int, ...] | None) -> Likelihood:
        if chosen is None:
            return likelihood
        return pool_likelihoods(
            [load_likelihood(runs[run]).within(likelihood.grid) for run in chosen], n_threads=n_threads
        )

    return estimate.moments(likelihood_of)
