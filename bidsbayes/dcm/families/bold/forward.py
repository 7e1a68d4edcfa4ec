"""From a one-state model's parameters to its regions' activity and BOLD signal."""

from collections.abc import Sequence

import numpy as np

from bidsbayes.dcm.families.bold.integration import Timeline, integrate
from bidsbayes.dcm.families.bold.parameters import Layout, fmri_prior
from bidsbayes.dcm.inputs import exact_inputs
from bidsbayes.dcm.network import Network
from bidsbayes.dcm.runs import Run
from bidsbayes.inputs.errors import InputError


class BoldModel:
    """The accurate solution of a model's equations over its runs."""

    def __init__(self, model: Network, runs: Sequence[Run]) -> None:
        if not model.drives:
            raise InputError(f"No input drives the model '{model.name}'. Add one, like drives = {{ Photic = ['V1'] }}.")
        self._layout = Layout(model)
        self._scanners = [run.scanner for run in runs]
        self._timelines = [
            Timeline.from_inputs(exact_inputs(model, run.events, len(run.series), run.tr), run.sample_times)
            for run in runs
        ]
        self.parameters = self._layout.parameters
        self.prior = fmri_prior(self.parameters, self._scanners)

    def states(self, values: np.ndarray) -> list[np.ndarray]:
        """Activity, blood volume and percent signal change, each ``(B, scans, regions)``, for ``(B, K)`` values."""
        matrices = self._layout.matrices(values)
        runs = []
        for timeline, scanner in zip(self._timelines, self._scanners, strict=True):
            neural, volume, deoxyhaemoglobin = integrate(matrices, timeline)
            runs.append((neural, volume, scanner.bold(volume, deoxyhaemoglobin, matrices.epsilon)))
        return [np.hstack(parts) for parts in zip(*runs, strict=True)]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.states(values)[2]
