"""DCM for evoked responses in EEG and MEG (David et al. 2006; Kiebel et al. 2006, NeuroImage 30:1273)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import toeplitz

from bidsbayes.dcm.families.evoked.data import Modes
from bidsbayes.dcm.families.evoked.forward import EvokedModel
from bidsbayes.dcm.family import Family, Simulated, values_by_name
from bidsbayes.dcm.network import Network, Parameter
from bidsbayes.dcm.problem import Problem
from bidsbayes.inference.serial_noise import SerialNoise
from bidsbayes.inputs.dcm_file import KINDS
from bidsbayes.inputs.errors import InputError

# The prior mean of the noise's log precision, for responses with an sd of one.
_LOG_PRECISION = 3.0


class EvokedFamily(Family[Modes]):
    """Neural masses, seen through a lead field. See ``Family`` for the methods."""

    kind = "evoked"
    title = "evoked responses"
    file_keys = frozenset({*KINDS, "drives", "modulates", "conditions", "window", "onset"})
    pooling_advice = "No evoked fit can be refitted, so confirm a mean by comparing models with and without it."

    def claims(self, model: Network) -> bool:
        return bool(model.kinds)

    def forward(self, model: Network, data: Modes) -> EvokedModel:
        if len(data.lead_field) != len(model.regions):
            raise InputError(
                f"The lead field has {len(data.lead_field)} sources, but the model has {len(model.regions)}."
            )
        return EvokedModel(model, data.conditions, data.times, data.onset, data.lead_field)

    def noise(self, data: Modes) -> SerialNoise:
        (target,) = data.whitened(data.responses[None])
        return SerialNoise([target], [target[:, :0]], 0, _LOG_PRECISION)

    def problem(self, model: Network, data: Modes) -> Problem:
        problem = super().problem(model, data)
        return replace(problem, predict=lambda values: data.whitened(problem.predict(values)))

    def simulate(
        self, model: Network, parameters: Mapping[str, float], like: Modes, noise: float, correlation: float, seed: int
    ) -> Simulated:
        """``noise`` is a share of the signal's sd."""
        forward = self.forward(model, like)
        values = values_by_name(model, forward.parameters, parameters)[None]
        (signal,) = forward(values)
        root = np.linalg.cholesky(toeplitz(correlation ** np.arange(len(like.times))))
        errors = root @ np.random.default_rng(seed).normal(size=signal.shape)
        return Simulated(forward.sources(values)[0], signal, signal + noise * signal.std() * errors)

    def couplings(self, model: Network) -> tuple[Parameter, ...]:
        """A lone source has no self-connection of the kind that fMRI has."""
        return tuple(parameter for parameter in model.couplings if parameter.field != "A")

    def check_removable(self, couplings: Sequence[Parameter]) -> None:
        if any(parameter.field != "B" for parameter in couplings):
            raise InputError("In an evoked model only modulations can be optional, since strengths are on a log scale.")
