"""The parameters of an fMRI model: their priors, and their places in its matrices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidsbayes.dcm.balloon import Scanner
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.inference import Gaussian

SELF_INHIBITION_HZ = 0.5
DRIVE_UNIT_HZ = 1 / 16
_PRIOR_MEANS = {"A": 1 / 128}
_PRIOR_VARIANCES = {"A": 1 / 64, "B": 1.0, "C": 1.0, "D": 1.0, "transit": 1 / 256, "decay": 1 / 256}


def fmri_parameters(model: Network) -> tuple[Parameter, ...]:
    """The couplings, then the haemodynamic parameters."""
    transits = [Parameter("transit", target=name) for name in model.regions]
    return (*model.couplings, *transits, Parameter("decay"), Parameter("epsilon"))


def fmri_prior(parameters: Sequence[Parameter], scanners: Sequence[Scanner] = (Scanner(),)) -> Gaussian:
    """Independent priors that keep a network stable (Zeidman et al. 2019, NeuroImage 200:174)."""
    means = np.array([_PRIOR_MEANS.get(parameter.field, 0) for parameter in parameters])
    variances = _PRIOR_VARIANCES | {"epsilon": max(scanner.constants.ratio_variance for scanner in scanners)}
    return Gaussian(means, np.diag([variances[parameter.field] for parameter in parameters]))


@dataclass(frozen=True, eq=False)
class Matrices:
    """A batch of B parameter sets, for n regions and m inputs. Couplings are indexed ``[target, source]``.

    Attributes
    ----------
    fixed : ndarray
        ``(B, n, n)`` A, with log scales on the diagonal.
    modulation : ndarray
        ``(B, m, n, n)``.
    drive : ndarray
        ``(B, m, n)`` in Hz.
    gating, gates : ndarray
        ``(B, G)`` strengths, and their ``(G, 3)`` indices of gate, target and source.
    transit, decay, epsilon : ndarray
        Log scales: ``(B, n)`` for the first, and ``(B,)`` for the others.
    """

    fixed: np.ndarray
    modulation: np.ndarray
    drive: np.ndarray
    gating: np.ndarray
    gates: np.ndarray
    transit: np.ndarray
    decay: np.ndarray
    epsilon: np.ndarray


class Layout:
    """Sorts vectors of ``fmri_parameters`` into matrices."""

    def __init__(self, model: Network) -> None:
        self.parameters = fmri_parameters(model)
        self._shape = (len(model.inputs), len(model.regions), len(model.regions))
        self._columns = {
            kind: [index for index, parameter in enumerate(self.parameters) if parameter.field == kind]
            for kind in (*_PRIOR_VARIANCES, "epsilon")
        }

        def places(kind: str, causes: Sequence[str]) -> np.ndarray:
            chosen = [self.parameters[index] for index in self._columns[kind]]
            regions = [(model.regions.index(p.target), model.regions.index(p.source or p.target)) for p in chosen]
            return np.array([(causes.index(p.input), *pair) for p, pair in zip(chosen, regions, strict=True)], int)

        causes = {"A": [""], "B": model.inputs, "C": model.inputs, "D": model.regions}
        self._places = {kind: places(kind, names).reshape(-1, 3) for kind, names in causes.items()}

    def matrices(self, values: np.ndarray) -> Matrices:
        """For ``(B, K)`` values."""
        parts = {kind: values[:, columns] for kind, columns in self._columns.items()}

        def scatter(kind: str, shape: tuple[int, ...]) -> np.ndarray:
            full = np.zeros((len(values), *shape))
            full[:, *self._places[kind].T[: len(shape)]] = parts[kind]
            return full

        return Matrices(
            scatter("A", (1, *self._shape[1:]))[:, 0],
            scatter("B", self._shape),
            scatter("C", self._shape[:2]) * DRIVE_UNIT_HZ,
            parts["D"],
            self._places["D"],
            parts["transit"],
            parts["decay"][:, 0],
            parts["epsilon"][:, 0],
        )

    def fixed_entries(self, matrices: np.ndarray) -> np.ndarray:
        """The entries of ``(B, n, n)`` matrices that stand where the parameters of A do, in their order."""
        _, targets, sources = self._places["A"].T
        return matrices[:, targets, sources]


def coupling_rates(coupling: np.ndarray) -> np.ndarray:
    """``(..., n, n)`` couplings with their diagonal turned from a log scale into Hz."""
    return np.where(np.eye(coupling.shape[-1], dtype=bool), -SELF_INHIBITION_HZ * np.exp(coupling), coupling)
