"""One map's likelihood and learnt prior, in the units that the solver works in."""

from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import numpy as np

from bidsbayes.geometry import Graph
from bidsbayes.inputs.choices import PpmName, PriorName
from bidsbayes.inputs.errors import UsageError, suggest
from bidsbayes.spatial import tuning
from bidsbayes.spatial.adaptive import learn_adaptive
from bidsbayes.spatial.field import Field, LearntField
from bidsbayes.spatial.likelihood import MapLikelihood
from bidsbayes.spatial.noise import DataPrecision, NoiseField
from bidsbayes.spatial.shared_noise import discount_shared_noise
from bidsbayes.spatial.stationary import learn_stationary

# Makes the Laplacian prior proper, while leaving the mean of each piece of the mask all but free.
LAPLACIAN_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class MapModel:
    """The map is ``unit`` times that of this model, in which precisions are near one and single precision is safe.

    Attributes
    ----------
    likelihood : MapLikelihood
        After the discount of shared noise.
    data : DataPrecision
        The precision matrix that is given to its errors.
    prior : LearntField or None
        ``None`` for the flat prior.
    noise_redundancy : float
        One plus the summed correlation of a voxel's noise with its six neighbours'.
    shared_noise : float
        The share of brain-wide noise patterns that was put down to noise.
    """

    unit: float
    likelihood: MapLikelihood
    data: DataPrecision
    prior: LearntField | None
    noise_redundancy: float = 1.0
    shared_noise: float = 0.0

    def __repr__(self) -> str:
        return f"<MapModel | {len(self.likelihood.estimate):,} voxels, noise redundancy {self.noise_redundancy:.2g}>"


def check_prior(prior: str, ppm: str = "protected") -> None:
    """Refuse a prior, or a kind of PPM, that does not exist."""
    for noun, name, known in (("prior", prior, get_args(PriorName)), ("kind of PPM", ppm, get_args(PpmName))):
        if name not in known:
            raise UsageError(f"There is no {noun} '{name}'. {suggest(str(name), known)}")


def learn_model(
    likelihood: MapLikelihood,
    graph: Graph,
    prior: PriorName,
    tissues: np.ndarray | None,
    rng: np.random.Generator,
    n_threads: int | None,
) -> MapModel:
    """Learn the noise's field from the null maps, and the prior's strength from the estimate."""
    check_prior(prior)
    if likelihood.null_maps is not None and not len(likelihood.null_maps):
        raise UsageError(
            "One run of a pooled fit is saved without null maps. Open the likelihood that has no 'desc-run'."
        )
    unit = float(np.median(likelihood.precision)) ** -0.5
    likelihood = likelihood.in_units_of(unit)
    if prior == "flat":
        return MapModel(
            unit, likelihood, DataPrecision(graph, likelihood.precision), None, likelihood.redundancy(graph)
        )
    if prior == "tissue" and tissues is None:
        raise UsageError("The tissue prior needs maps of the tissues. Give them, or use another prior.")
    likelihood, shared = discount_shared_noise(likelihood, n_threads)
    redundancy = likelihood.redundancy(graph)
    if prior == "global":
        # A prior with no spatial model could only use the noise's to sharpen the map.
        data = DataPrecision(graph, likelihood.precision)
        learnt = learn_stationary(Field(graph, 0, 0.0, 1.0), likelihood, data, rng, n_threads)
    elif prior == "laplacian":
        data, learnt = _laplacian(likelihood, graph, rng, n_threads)
    else:
        inflation = redundancy ** (tuning.TEMPERING / 2)
        # In this larger unit the precisions stay as they are, and so count for less. The null maps are our own copy.
        likelihood = replace(likelihood, estimate=likelihood.estimate / np.float32(inflation))
        unit = unit * inflation
        if likelihood.null_maps is not None:
            np.divide(likelihood.null_maps, inflation, out=likelihood.null_maps)
        edges = graph.divided(tissues) if prior == "tissue" and tissues is not None else graph
        noise = NoiseField.from_null_maps(likelihood.null_maps, graph, n_threads)
        learning = DataPrecision(graph, likelihood.precision, noise, tuning.FIELD_SHARE_WHILE_LEARNING)
        learnt = learn_adaptive(edges, likelihood, learning, redundancy, rng, n_threads)
        # Where there is activation, the noise field would claim its broad base, and lower its peak.
        relaxation = learnt.field.strengths / learnt.field.strengths.max()
        data = DataPrecision(
            graph, likelihood.precision, noise, np.interp(relaxation, tuning.RELAXED_AND_QUIET, (0, 1))
        )
    return MapModel(unit, likelihood, data, learnt, redundancy, shared)


def _laplacian(
    likelihood: MapLikelihood, graph: Graph, rng: np.random.Generator, n_threads: int | None
) -> tuple[DataPrecision, LearntField]:
    """This prior has the spectrum of the noise, so that the noise field would erase any effect that is smoother.

    The field is therefore used only as far as the data bear the prior out: coarse and fine scales, which the two
    likelihoods weigh most, must give it the same strength (after Hausman 1978, Econometrica 46:1251).
    """
    weighted = partial(
        DataPrecision, graph, likelihood.precision, NoiseField.from_null_maps(likelihood.null_maps, graph, n_threads)
    )
    coarse = learn_stationary(Field(graph, 1, LAPLACIAN_RIDGE, 1.0), likelihood, weighted(0.0), rng, n_threads)
    fine = learn_stationary(coarse.field, likelihood, weighted(1.0), rng, n_threads)
    disagreement = np.log(fine.field.strength / coarse.field.strength) / tuning.LAPLACIAN_AGREEMENT
    return weighted(tuning.LAPLACIAN_FIELD_SHARE * np.exp(-(disagreement**4))), coarse
