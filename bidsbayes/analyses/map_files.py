"""Writing one contrast's maps, for a subject or a group."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bidsbayes.analyses.paper_tables import TableStyle
from bidsbayes.derivatives.summaries import MapSummary
from bidsbayes.glm import AnyEffect, ContrastMaps, VoxelClass
from bidsbayes.glm.ladder import ladder_of
from bidsbayes.inputs.model import MapSettings
from bidsbayes.io.displays import save_display
from bidsbayes.io.files import write_table
from bidsbayes.io.images import write_image
from bidsbayes.spatial import MapPosterior

_PLAIN = TableStyle()


def write_evidence(
    found: AnyEffect, settings: MapSettings, path_of: Callable[[str], Path], style: TableStyle = _PLAIN
) -> MapSummary:
    """Write each of the ``F_CONTRAST`` outputs to the path given for its key."""
    write_image(path_of("log_bayes_factor"), found.log_bayes_factor)
    write_image(path_of("ppm"), found.ppm)
    write_table(path_of("peak_table"), style.applied(found.peaks(settings.probability)))
    counts = {
        "present": np.sum(found.probabilities > settings.probability),
        "absent": np.sum(found.negligible(settings.effect_threshold, settings.probability)),
    }
    return MapSummary(Test="F", **settings.sidecar, VoxelCounts={name: int(count) for name, count in counts.items()})


def write_maps(
    name: str, maps: ContrastMaps, settings: MapSettings, path_of: Callable[[str], Path], style: TableStyle = _PLAIN
) -> MapSummary:
    """Write each of the ``T_CONTRAST`` outputs to the path given for its key."""
    rule = (settings.effect_threshold, settings.probability)
    posterior = maps.posterior
    if posterior.chains:
        posterior.chains.mixing.require(f"the contrast '{name}'")
    images = {
        "effect": maps.mean,
        "variance": maps.variance,
        "t": maps.t,
        "unshrunk_effect": maps.unshrunk_mean,
        "unshrunk_variance": maps.unshrunk_variance,
        "classes": maps.classes(*rule),
        "joint_ppm": maps.joint_ppm(settings.effect_threshold),
        "ppm": maps.ppm(settings.effect_threshold),
    }
    for kind, image in images.items():
        write_image(path_of(kind), image)
    save_display(path_of("ladder"), ladder_of(maps, *rule))
    write_table(path_of("clusters"), maps.clusters(*rule))
    write_table(path_of("peak_table"), style.applied(maps.peaks(*rule)))
    write_table(path_of("joint_peak_table"), style.applied(maps.peaks(*rule, joint=True)))

    model = posterior.model
    counts = np.bincount(np.asarray(images["classes"].dataobj).ravel(), minlength=len(VoxelClass) + 1)
    return MapSummary(
        Test="t",
        **settings.sidecar,
        VoxelCounts={kind.name.lower(): int(counts[kind]) for kind in VoxelClass},
        JointVoxels=int(np.sum(np.asarray(images["joint_ppm"].dataobj) > settings.probability)),
        ExpectedFalseVoxels=round(maps.expected_false_voxels(*rule), 3),
        MedianPriorStrength=float(np.median(posterior.field.strengths)) if posterior.field else None,
        NoiseRedundancy=round(model.noise_redundancy, 3),
        SharedNoiseRemoved=round(model.shared_noise, 3),
        StrengthChanges=[round(change, 5) for change in model.prior.changes] if model.prior else [],
        Converged=posterior.converged,
        **_sampling_summary(posterior, settings),
    )


def _sampling_summary(sampled: MapPosterior, settings: MapSettings) -> dict[str, Any]:
    """How well the chains mixed, and how far the variational answer is from theirs."""
    if not (sampled.chains and (variational := sampled.variational)):
        return {}
    own, other = (one.tails(settings.effect_threshold)[0] > settings.probability for one in (sampled, variational))
    shift = np.sqrt(np.mean((variational.mean - sampled.mean) ** 2 / sampled.variance))
    check = {
        "VariationalShift": round(float(shift), 3),
        "VariationalSDRatio": round(float(np.sqrt(np.median(variational.variance / sampled.variance))), 3),
        "VariationalActivated": int(other.sum()),
        "ActivatedByBoth": int(np.sum(own & other)),
    }
    return {"Sampling": sampled.chains.mixing.summary | check}
