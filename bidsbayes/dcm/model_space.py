"""From a model file to networks."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from bidsbayes.dcm.families import FAMILIES
from bidsbayes.dcm.nested import Switch, nested_models
from bidsbayes.dcm.network import Network
from bidsbayes.inputs.dcm_file import KINDS, Links, ModelFile, read_model_file
from bidsbayes.inputs.errors import InputError, error_context, listing, suggest

_ARROW = re.compile(r"\s*(<-+>|-+>|<-+|↔|→|←)\s*")


def load_models(path: Path | str) -> dict[str, Network]:
    """Read the models of a TOML file.

    Parameters
    ----------
    path : Path or str
        The model file. One with no ``[models]`` holds one model, named after the file.

    Returns
    -------
    dict of str to Network
        The models by name.

    Examples
    --------
    >>> list(load_models("models.toml"))
    ['forward', 'backward']
    """
    return models_of(read_model_file(path), Path(path))


def models_of(space: ModelFile, path: Path) -> dict[str, Network]:
    """The models of a file that has been read."""
    models = {}
    for name, own in (space.models or ({"full": space.optional} if space.optional else {path.stem: Links()})).items():
        with error_context(f"{path}, model '{name}'"):
            _check_keys(space.model_fields_set | own.model_fields_set)
            models[name] = _network(name, space, own)
    if space.optional:
        with error_context(path):
            models |= {model.name: model for model in nested_models(models["full"], _switches(space.optional))}
    used = list(dict.fromkeys(name for model in models.values() for name in model.inputs))
    for name in space.inputs:
        if name not in used:
            raise InputError(f"{path}: the input '{name}' drives and modulates nothing. {suggest(name, used)}")
    return models


def _check_keys(keys: set[str]) -> None:
    """Refuse keys that no one family reads together, since some would be ignored."""
    read = {family.title: keys & family.file_keys for family in FAMILIES.values()}
    special = set().union(*read.values())
    if special in read.values():
        return
    shared = set.intersection(*read.values())
    uses = [f"{listing(sorted(own - shared))} for {title}" for title, own in read.items() if own - shared]
    raise InputError(f"it has keys for different kinds of data: {'; '.join(uses)}. Remove those that do not apply.")


def _switches(optional: Links) -> dict[str, Switch]:
    """Each text of ``[optional]`` is one part, even if it holds several arrows."""
    switches: dict[str, Switch] = {text: ("connections", [*parse_arrows([text])]) for text in optional.connections}
    for cause, regions in optional.drives.items():
        switches |= {f"{cause} into {region}": ("drives", [(cause, region)]) for region in regions}
    for kind in ("modulates", "gates"):
        for cause, texts in getattr(optional, kind).items():
            switches |= {
                f"{cause} on {text}": (kind, [(cause, *link) for link in parse_arrows([text])]) for text in texts
            }
    return switches


def _network(name: str, space: ModelFile, own: Links) -> Network:
    def changes(*tables: Mapping[str, Iterable[str]]) -> tuple[tuple[str, str, str], ...]:
        return tuple((cause, *link) for table in tables for cause in table for link in parse_arrows(table[cause]))

    kinds = tuple(
        (kind, *link) for kind in KINDS for link in parse_arrows([*getattr(space, kind), *getattr(own, kind)])
    )
    return Network(
        name,
        tuple(space.regions),
        (*parse_arrows([*space.connections, *own.connections]), *(link[1:] for link in kinds)),
        tuple((cause, region) for links in (space, own) for cause in links.drives for region in links.drives[cause]),
        changes(space.modulates, own.modulates),
        changes(space.gates, own.gates),
        bool(space.centre_inputs if own.centre_inputs is None else own.centre_inputs),
        space.inputs,
        space.delays,
        kinds=kinds,
    )


def parse_arrows(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The (source, target) pairs of texts such as ``"V1 -> V5"`` or ``"V1 <-> V5 <- SPC"``."""
    for text in texts:
        parts = _ARROW.split(text.strip())
        if len(parts) < 3 or not all(parts):
            raise InputError(f"'{text}' is not a connection. Write it like 'V1 -> V5' or 'V1 <-> V5'.")
        for (left, right), arrow in zip(pairwise(parts[::2]), parts[1::2], strict=True):
            if arrow[-1] in ">→↔":
                yield left, right
            if arrow[0] in "<←↔":
                yield right, left
