"""What a kind of DCM must supply. Fitting, reduction and PEB know a model only through this.

A new kind subclasses ``Family``, or the nearest existing family, and joins the list in ``families/__init__.py``.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from bidsbayes.dcm.fit import DcmFit
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.problem import Problem
from bidsbayes.dcm.runs import Run
from bidsbayes.inference import Gaussian
from bidsbayes.inference.chains import Sampler
from bidsbayes.inputs.errors import InputError, suggest


class Forward(Protocol):
    """A model's K parameters, their prior, and its prediction of one data set."""

    @property
    def parameters(self) -> tuple[Parameter, ...]: ...

    @property
    def prior(self) -> Gaussian: ...

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Predictions ``(B, ...)`` for ``(B, K)`` values. They are NaN where the network is unstable."""


class Simulated(NamedTuple):
    """Neural activity, the signal that it causes, and that signal with noise."""

    activity: np.ndarray
    signal: np.ndarray
    observed: np.ndarray


class Family[Data](ABC):
    """A kind of model, for one type of ``Data``.

    Attributes
    ----------
    kind : str
        Its name in ``DcmFit.kind``, and so in saved fits.
    title : str
        What messages call its data.
    file_keys : frozenset of str
        The keys of a model file that it reads, besides those that every file may have.
    confined_fields : frozenset of str
        Parameters whose likelihood is far from any quadratic, so that PEB limits their spread between subjects.
    pooling_advice : str
        What to do about fits that PEB cannot fit again.
    """

    kind: ClassVar[str]
    title: ClassVar[str]
    file_keys: ClassVar[frozenset[str]]
    confined_fields: ClassVar[frozenset[str]] = frozenset()
    pooling_advice: ClassVar[str]

    @abstractmethod
    def claims(self, model: Network) -> bool:
        """Whether a network is of this kind."""

    @abstractmethod
    def forward(self, model: Network, data: Data) -> Forward:
        """The parameters, priors and prediction."""

    @abstractmethod
    def noise(self, data: Data) -> Any:
        """The data with a model of their errors, as an ``inference.laplace.Noise``."""

    @abstractmethod
    def simulate(
        self, model: Network, parameters: Mapping[str, float], like: Data, noise: Any, correlation: float, seed: int
    ) -> Simulated:
        """New data, acquired as ``like`` were, with AR(1) noise of this size and correlation."""

    def problem(self, model: Network, data: Data) -> Problem:
        """What variational Laplace takes."""
        forward = self.forward(model, data)
        return Problem(forward.parameters, forward.prior, forward, self.noise(data))

    def couplings(self, model: Network) -> tuple[Parameter, ...]:
        """The parameters that stand for a network's arrows."""
        return model.couplings

    def check_removable(self, couplings: Sequence[Parameter]) -> None:  # noqa: B027
        """Refuse couplings that are not removed by being set to zero."""


class FmriFamily(Family[Sequence[Run]]):
    """A family whose data are runs of regional series. Its fits keep those, so that PEB can fit them again."""

    title = "fMRI"
    file_keys = frozenset(
        {"connections", "drives", "modulates", "gates", "centre_inputs", "delays", "echo_time", "field_strength"}
    )
    pooling_advice = (
        "Fits from an earlier release or SPM's conventions lack what a refit needs. Fit those subjects again, with "
        "this release and the default conventions."
    )

    @abstractmethod
    def fit(self, model: Network, runs: Sequence[Run], sampler: Sampler | None, seed: int) -> DcmFit:
        """Fit under the default conventions."""

    def refit_problem(self, model: Network, runs: Sequence[Run], data_scale: float) -> Problem:
        """The problem that a fit with this ``data_scale`` solved."""
        return self.problem(model, runs)


def values_by_name(model: Network, parameters: Sequence[Parameter], named: Mapping[str, float]) -> np.ndarray:
    """``(K,)`` values of the parameters. Those that are not named are zero."""
    names = [parameter.name for parameter in parameters]
    for name in named:
        if name not in names:
            raise InputError(f"The model '{model.name}' has no parameter '{name}'. {suggest(name, names)}")
    return np.array([named.get(name, 0.0) for name in names], float)
