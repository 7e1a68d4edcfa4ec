"""The kinds of model."""

from typing import Any

from bidsbayes.dcm.families.bold.family import BoldFamily
from bidsbayes.dcm.families.evoked.family import EvokedFamily
from bidsbayes.dcm.families.spectral.family import SpectralFamily
from bidsbayes.dcm.family import Family
from bidsbayes.dcm.network import Network

# By their kinds. A network belongs to the first that claims it, so a special case goes before the general one.
FAMILIES: dict[str, Family[Any]] = {family.kind: family for family in (EvokedFamily(), SpectralFamily(), BoldFamily())}


def family_of(model: Network) -> Family[Any]:
    """The family that fits and simulates a network."""
    return next(family for family in FAMILIES.values() if family.claims(model))
