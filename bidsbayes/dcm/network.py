"""A model's structure: regions, the connections between them, and what drives or changes those."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import networkx as nx

from bidsbayes.inputs.choices import MAX_DCM_PARAMETERS, MAX_REGIONS
from bidsbayes.inputs.errors import InputError, listing, suggest


class Parameter(NamedTuple):
    """One free parameter. ``input`` is the input that drives or modulates, or the region that gates."""

    field: str
    source: str = ""
    target: str = ""
    input: str = ""
    unit: str = "log scale"

    @property
    def name(self) -> str:
        """Such as ``B[V5<-V1,Attention]``, ``C[V1<-Photic]``, ``transit[V1]`` or ``decay``."""
        causes = ",".join(part for part in (self.source, self.input) if part)
        inside = "<-".join(part for part in (self.target, causes) if part)
        return f"{self.field}[{inside}]" if inside else self.field


@dataclass(frozen=True)
class Network:
    """A model. Every region is connected to itself, whether or not ``connections`` says so.

    Attributes
    ----------
    connections : tuple
        ``(source, target)`` pairs.
    drives : tuple
        ``(input, region)`` pairs.
    modulates : tuple
        ``(input, source, target)`` triples.
    gates : tuple
        ``(gating region, source, target)`` triples.
    conditions : dict
        The trial types of each input. The default is the one with its name.
    delays : dict
        When in a scan each region is acquired, in seconds.
    reduced_from : str or None
        The model from whose fit the commands score this one.
    kinds : tuple
        In an evoked model, ``("forward", "backward" or "lateral", source, target)`` for each connection.
    dormant : tuple
        ``(source, target)`` pairs that have no strength but what a modulation or a gate gives them.
    remarks : tuple of str
        What its fits should say of how the model was read.
    """

    name: str
    regions: tuple[str, ...]
    connections: tuple[tuple[str, str], ...] = ()
    drives: tuple[tuple[str, str], ...] = ()
    modulates: tuple[tuple[str, str, str], ...] = ()
    gates: tuple[tuple[str, str, str], ...] = ()
    centre_inputs: bool = False
    conditions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    delays: Mapping[str, float] = field(default_factory=dict)
    reduced_from: str | None = None
    kinds: tuple[tuple[str, str, str], ...] = ()
    dormant: tuple[tuple[str, str], ...] = ()
    remarks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < len(set(self.regions)) == len(self.regions) <= MAX_REGIONS or not all(self.regions):
            raise InputError(f"A model needs from 1 to {MAX_REGIONS} regions, each with its own name.")
        if self.kinds and {link[1:] for link in self.kinds} != set(self.connections):
            raise InputError("List every connection as 'forward', 'backward' or 'lateral', or none of them.")
        changed = [(cause, source, target) for cause, source, target in (*self.modulates, *self.gates)]
        named = [name for link in (*self.connections, *self.gates) for name in link]
        named += [name for link in (*self.drives, *self.modulates) for name in link[1:]]
        for name in (*named, *self.delays):
            if name not in self.regions:
                raise InputError(f"There is no region '{name}'. {suggest(name, self.regions)}")
        for cause, source, target in changed:
            if source != target and (source, target) not in (*self.connections, *self.dormant):
                raise InputError(
                    f"'{cause}' changes '{source} -> {target}', which is not a connection. Add it to the connections."
                )
        if len(self.couplings) > MAX_DCM_PARAMETERS:
            raise InputError(f"The model has {len(self.couplings)} parameters; the limit is {MAX_DCM_PARAMETERS}.")

    def __repr__(self) -> str:
        return f"<Network | {self.name!r}, {len(self.regions)} regions, {len(self.couplings)} couplings>"

    @classmethod
    def from_graph(cls, graph: nx.Graph, name: str | None = None, *, centre_inputs: bool = False) -> Network:
        """A model from a networkx graph, whose nodes are regions. An undirected edge goes both ways.

        A node's ``driven_by`` names its inputs, and an edge's ``modulated_by`` and ``gated_by`` name inputs and
        regions. A loop stands for a self-connection.
        """

        def names(attributes: Mapping[str, Iterable[str]], key: str) -> Iterable[str]:
            value = attributes.get(key, ())
            return [value] if isinstance(value, str) else value

        edges = [(str(source), str(target), data) for source, target, data in graph.to_directed().edges(data=True)]
        return cls(
            name or graph.name or "model",
            tuple(map(str, graph)),
            tuple((source, target) for source, target, _ in edges),
            tuple((cause, str(node)) for node, data in graph.nodes(data=True) for cause in names(data, "driven_by")),
            tuple((cause, *edge) for *edge, data in edges for cause in names(data, "modulated_by")),  # type: ignore[misc]
            tuple((cause, *edge) for *edge, data in edges for cause in names(data, "gated_by")),  # type: ignore[misc]
            centre_inputs,
        )

    @property
    def inputs(self) -> tuple[str, ...]:
        """The inputs that drive or modulate, as they first appear."""
        return tuple(dict.fromkeys(link[0] for link in (*self.drives, *self.modulates)))

    @property
    def couplings(self) -> tuple[Parameter, ...]:
        """The entries of A, B, C and D, each ordered by input, source and target."""
        place = {name: index for index, name in enumerate(self.regions)}
        order = {name: index for index, name in enumerate(self.inputs)}

        def entries(kind: str, links: Iterable[tuple[str, str, str]], causes: Mapping[str, int]) -> list[Parameter]:
            ranked = sorted(set(links), key=lambda link: (causes[link[0]], place.get(link[1]), place[link[2]]))
            return [
                Parameter(kind, source, target, cause, "log scale" if source == target else "Hz")
                for cause, source, target in ranked
            ]

        fixed = [("", *link) for link in (*self.connections, *zip(self.regions, self.regions, strict=True))]
        drives = entries("C", [(cause, "", target) for cause, target in self.drives], order)
        typed = [Parameter(*link) for link in dict.fromkeys(self.kinds)]
        return (
            *(typed or entries("A", fixed, {"": 0})),
            *entries("B", self.modulates, order),
            *(drive._replace(unit="Hz/16") for drive in drives),
            *entries("D", self.gates, place),
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What is doubtful about the structure."""
        graph = nx.DiGraph([*self.connections, *self.dormant])
        graph.add_nodes_from(self.regions)
        reached = {found for _, driven in self.drives for found in {driven} | nx.descendants(graph, driven)}
        silent = [name for name in self.regions if name not in reached]
        if not (silent and self.inputs):
            return self.remarks
        note = f"In the model '{self.name}' no input can reach {listing(silent)}, where the prediction stays flat."
        return (*self.remarks, note)


def as_network(model: Network | nx.Graph) -> Network:
    """A model, from itself or from a networkx graph."""
    return Network.from_graph(model) if isinstance(model, nx.Graph) else model
