"""Models that lie within one another: listing them, scoring them from one fit, and averaging them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd

from bidsbayes.dcm.families import FAMILIES
from bidsbayes.dcm.fit import DcmFit, comparable, parameter_table
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.inference import Gaussian, kl_divergence, model_probabilities
from bidsbayes.inference.reduction import greedy_search, mixture, reduce_model, switched_off
from bidsbayes.inputs.choices import MAX_MODELS
from bidsbayes.inputs.dcm_file import KINDS
from bidsbayes.inputs.errors import InputError

# The entries of a network's ``connections``, ``drives``, ``modulates`` or ``gates`` that come and go together.
Switch = tuple[str, Sequence[tuple[str, ...]]]
_COUPLINGS = ("A", "B", "C", "D", *KINDS)


def nested_models(full: Network, optional: Mapping[str, Switch]) -> Iterator[Network]:
    """The model without each set of its named optional parts, unless that splits it or takes away every input."""
    if 2 ** len(optional) > MAX_MODELS:
        raise InputError(
            f"{len(optional)} optional parts make more than the limit of {MAX_MODELS} models. Fit the full model, and "
            "let the group level's search prune it."
        )
    pieces = _pieces(full.regions, full.connections)
    for names in (chosen for size in range(1, len(optional) + 1) for chosen in combinations(optional, size)):
        gone = {(kind, link) for name in names for kind, links in [optional[name]] for link in links}
        left = {
            kind: tuple(link for link in getattr(full, kind) if (kind, link) not in gone)
            for kind in ("connections", "drives", "modulates", "gates")
        }
        orphans = [
            link
            for link in (*left["modulates"], *left["gates"])
            if link[1] != link[2] and link[1:] not in left["connections"]
        ]
        if (
            not orphans
            and _pieces(full.regions, left["connections"]) == pieces
            and bool(left["drives"]) == bool(full.drives)
        ):
            yield replace(full, name=f"without {', '.join(names)}", reduced_from=full.name, **left)  # type: ignore[arg-type]


def _pieces(regions: Sequence[str], connections: Iterable[tuple[str, ...]]) -> int:
    graph = nx.Graph(list(connections))
    graph.add_nodes_from(regions)
    return int(nx.number_connected_components(graph))


def reduce_fit(fit: DcmFit, model: Network) -> DcmFit:
    """Score a nested model from a fuller one's fit, by Bayesian model reduction.

    Parameters
    ----------
    fit : DcmFit
        The fit of the full model.
    model : Network
        A model with some of its couplings.

    Returns
    -------
    DcmFit
        The nested model's posterior and free energy. Its prediction and explained variance are still the full model's.

    Examples
    --------
    >>> compare_fits([full, reduce_fit(full, models["forward"])])
    """
    family = FAMILIES[fit.kind]
    names = {parameter.name for parameter in fit.free_parameters}
    wanted = [parameter.name for parameter in family.couplings(model)]
    for name in wanted:
        if name not in names:
            raise InputError(f"The model '{model.name}' has {name}, so it is not nested in '{fit.model}'.")
    removed = [p for p in fit.free_parameters if p.field in _COUPLINGS and p.name not in wanted]
    family.check_removable(removed)
    return _keeping(fit, np.array([parameter not in removed for parameter in fit.free_parameters]), model.name)


def prune_fit(fit: DcmFit, fields: Sequence[str] = ("A", "B", "D")) -> DcmFit:
    """Find the best nested model, by a greedy search with model reduction.

    Parameters
    ----------
    fit : DcmFit
        The fit of the full model.
    fields : sequence of str
        The kinds of coupling that may go. Self-connections stay.

    Returns
    -------
    DcmFit
        As from ``reduce_fit``.

    Examples
    --------
    >>> prune_fit(full, fields=["B"]).parameters
    """
    optional = [p.field in fields and not (p.field == "A" and p.source == p.target) for p in fit.free_parameters]
    return _keeping(fit, greedy_search(fit.posterior, fit.prior, np.array(optional)).kept, f"{fit.model}, pruned")


def _keeping(fit: DcmFit, kept: np.ndarray, name: str) -> DcmFit:
    gain, posterior = reduce_model(fit.posterior, fit.prior, switched_off(fit.prior, kept))
    places = np.flatnonzero(kept)
    prior = fit.prior.marginal(places)
    posterior = posterior.marginal(places)
    complexity = fit.complexity - kl_divergence(fit.posterior, fit.prior) + kl_divergence(posterior, prior)
    return replace(
        fit,
        model=name,
        free_parameters=tuple(fit.free_parameters[place] for place in places),
        prior=prior,
        posterior=posterior,
        accuracy=fit.free_energy + gain + complexity,
        complexity=complexity,
        aic=np.nan,
        bic=np.nan,
        iterations=0,
        sampling=None,
        peaks=None,
        notes=(*fit.notes, f"Models with no iterations are reduced from '{fit.model}', and show its prediction."),
    )


def averaged(fits: Sequence[DcmFit], weights: np.ndarray) -> tuple[list[Parameter], Gaussian, np.ndarray]:
    """Every parameter, its mixture over models, and the weight of those that have it. Elsewhere it is zero."""
    index = {
        parameter: place
        for place, parameter in enumerate(dict.fromkeys(p for fit in fits for p in fit.free_parameters))
    }
    beliefs = []
    present = np.zeros(len(index))
    for fit, weight in zip(fits, weights, strict=True):
        embedding = np.eye(len(index))[:, [index[parameter] for parameter in fit.free_parameters]]
        beliefs.append(Gaussian(embedding @ fit.posterior.mean, embedding @ fit.posterior.covariance @ embedding.T))
        present += weight * embedding.sum(axis=1)
    return list(index), mixture(beliefs, weights), present


def average_fits(fits: Iterable[DcmFit] | Mapping[str, DcmFit]) -> pd.DataFrame:
    """Average parameters over models of one data set, by their posterior probabilities.

    Parameters
    ----------
    fits : iterable or dict of DcmFit
        The rival models' fits.

    Returns
    -------
    DataFrame
        One row for each parameter. Its ``probability`` is that the parameter is present.

    Examples
    --------
    >>> average_fits([forward, backward])
    """
    listed = comparable(fits)
    parameters, belief, present = averaged(listed, model_probabilities([fit.free_energy for fit in listed]))
    return parameter_table(parameters, belief).assign(probability=present)
