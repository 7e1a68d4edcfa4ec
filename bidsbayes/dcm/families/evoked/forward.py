"""From an evoked model's parameters to its sources' activity and its sensors' responses."""

from collections.abc import Mapping, Sequence

import numpy as np

from bidsbayes.dcm.families.evoked.neural_mass import Circuit, potentials
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.inference import Gaussian
from bidsbayes.inputs.errors import InputError, suggest

Array = np.ndarray

_STRENGTHS = {"forward": 32.0, "backward": 16.0, "lateral": 4.0}
# The values that parameters of zero stand for, in seconds and mV.
_OF_SOURCES = {"excitatory_gain": 4.0, "inhibitory_gain": 32.0, "excitatory_time": 0.008, "inhibitory_time": 0.016}
_SHARED = {
    "pyramidal_to_stellate": 128.0,
    "stellate_to_pyramidal": 102.4,
    "pyramidal_to_interneurons": 32.0,
    "interneurons_to_pyramidal": 32.0,
    "sigmoid_slope": 2 / 3,
    "sigmoid_threshold": 1 / 3,
    "input_width": 0.016,
}
_USUAL = _STRENGTHS | _OF_SOURCES | _SHARED | {"delay": 0.016, "C": 1.0}
_ONSET_UNIT = 0.128
_MODULATED = (*_STRENGTHS, "excitatory_gain")
_WEIGHTS = ("stellate_weight", "interneuron_weight")
_VARIANCES = {"B": 1 / 8, "C": 1 / 32, "moment": 64.0} | dict.fromkeys(_WEIGHTS, 1 / 32)


class EvokedModel:
    """A network in some conditions, at ``times`` in seconds since it was last at rest.

    Parameters
    ----------
    onset : float
        When the input peaks, on the same clock.
    lead_field : ndarray
        ``(sources, channels, 3)``.
    """

    def __init__(
        self, model: Network, conditions: Sequence[str], times: Array, onset: float, lead_field: Array
    ) -> None:
        if model.gates or not model.drives or (not model.kinds and len(model.regions) > 1):
            raise InputError(
                f"The evoked model '{model.name}' needs a drive, no gates, and its connections listed as 'forward', "
                "'backward' or 'lateral'."
            )
        self._model = model
        self._times = times
        self._onset = onset
        self.lead_field = lead_field
        self._present: dict[str, Array] = {}
        for cause in dict.fromkeys(link[0] for link in model.modulates):
            for name in (names := model.conditions.get(cause, (cause,))):
                if name not in conditions:
                    raise InputError(f"The data have no condition '{name}'. {suggest(name, conditions)}")
            self._present[cause] = np.isin(conditions, names)
        self._n_conditions = len(conditions)
        self._links = list(dict.fromkeys(model.connections))
        self._places = np.array([[*map(model.regions.index, link)] for link in self._links], np.int64).reshape(-1, 2)
        neural = [
            *(p._replace(unit="log scale") for p in model.couplings if p.field != "A"),
            *(Parameter("delay", *link) for link in self._links if link[0] != link[1]),
            *(Parameter(field, target=name) for field in _OF_SOURCES for name in model.regions),
            *map(Parameter, _SHARED),
            Parameter("input_time", unit="128 ms"),
        ]
        moments = [
            Parameter("moment", target=name, input=axis, unit="arbitrary") for name in model.regions for axis in "xyz"
        ]
        # The first parameters shape the sources' activity, and the sensors' responses are linear in the rest.
        self.n_activity = len(neural) + len(_WEIGHTS)
        self.parameters = (*neural, *(Parameter(field, unit="ratio") for field in _WEIGHTS), *moments)
        terms = [p for p in self.parameters[: self.n_activity] if p.field != "B"]
        self._n_scales = sum(p.field in _USUAL for p in terms)
        self._sums = np.vstack([*map(self._exponents, terms)])
        self._table = self._circuit(terms).table()

    @property
    def prior(self) -> Gaussian:
        """Independent, and centred on zero."""
        return Gaussian(
            np.zeros(len(self.parameters)), np.diag([_VARIANCES.get(p.field, 1 / 16) for p in self.parameters])
        )

    def values(self, named: Mapping[str, float]) -> Array:
        """A vector of parameters from their names. The others are zero."""
        return np.array([named.get(parameter.name, 0.0) for parameter in self.parameters])

    def _exponents(self, term: Parameter) -> Array:
        """``(conditions, n_activity)``: the parameters whose sum is a term's log scale, or else the term itself."""
        weights = np.zeros((self._n_conditions, self.n_activity))
        weights[:, self.parameters.index(term)] = 1
        changed = (term.target if term.field == "excitatory_gain" else term.source, term.target)
        for column, p in enumerate(self.parameters):
            if p.field == "B" and (p.source, p.target) == changed and term.field in _MODULATED:
                weights[:, column] = self._present[p.input]
        return weights

    def _circuit(self, terms: Sequence[Parameter]) -> Circuit:
        """The circuit is linear in its terms. This has a column for each, and a last one for what is constant."""

        def row(field: str, source: str = "", target: str = "") -> Array:
            return np.array([*(_USUAL.get(field, 1.0) * (p[:3] == (field, source, target)) for p in terms), 0.0])

        def of_links(field: str) -> Array:
            return np.reshape([row(field, *link) for link in self._links], (-1, len(terms) + 1))

        def of_sources(*fields: str) -> Array:
            return np.array([row(field, target=name) for field in fields for name in self._model.regions])

        constant = np.eye(len(terms) + 1)[-1]
        shared = np.array([*map(row, _SHARED)])
        return Circuit(
            ascending=of_links("forward") + of_links("lateral"),
            descending=of_links("backward") + of_links("lateral"),
            delays=of_links("delay"),
            drive=of_sources("C"),
            gains=of_sources("excitatory_gain", "inhibitory_gain"),
            times=of_sources("excitatory_time", "inhibitory_time"),
            intrinsic=shared[:4],
            sigmoid=shared[4:6],
            bump=np.array([self._onset * constant + _ONSET_UNIT * row("input_time"), shared[6]]),
            readout=np.array([row("stellate_weight"), constant, row("interneuron_weight")]),
        )

    def activity(self, values: Array) -> Array:
        """What each source shows the sensors, ``(n, T, conditions, B)`` in mV, for ``(B, n_activity)`` values."""
        n = len(self._model.regions)
        terms = (self._sums @ values.T).reshape(-1, self._n_conditions * len(values))
        np.exp(terms[: self._n_scales], out=terms[: self._n_scales])
        table = self._table[:, :-1] @ terms + self._table[:, -1:]
        return potentials(table, self._places, n, self._times).reshape(n, -1, self._n_conditions, len(values))

    def sources(self, values: Array) -> Array:
        """The same as ``(B, conditions, T, n)``, for ``(B, K)`` values."""
        return self.activity(values[:, : self.n_activity]).transpose(3, 2, 1, 0)

    def __call__(self, values: Array) -> Array:
        moments = values[:, self.n_activity :].reshape(len(values), -1, 3)
        return self.sources(values) @ np.einsum("scx,bsx->bsc", self.lead_field, moments)[:, None]
