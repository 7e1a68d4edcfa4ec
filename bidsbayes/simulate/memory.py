"""A study of memory span (after Harrison et al. 2011): visual cortex forgets quickly, and frontal cortex slowly."""

import numpy as np
import pandas as pd

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm.design import response
from bidsbayes.glm.observer import ideal_observer
from bidsbayes.simulate.fields import blob
from bidsbayes.simulate.localiser import REPETITION_TIME, Anatomy, SimulatedRun, with_noise

# Half-lives in trials, and the centres in mm of the regions that have them.
HALF_LIVES = {"short": 2.0, "long": 60.0}
_CENTRES = {"short": [(-14, -90, 2), (16, -88, 2)], "long": [(-40, 30, 28), (42, 30, 28)]}
_SD_MM = 9.0
SYMBOLS = ("a", "b", "c", "d")
_N_SCANS = 260
_N_BLOCKS = 8
_BLOCK_TRIALS = 25


def regions(grid: MaskedGrid, shift: np.ndarray | float = 0.0) -> dict[str, np.ndarray]:
    """The height ``(N,)`` of each observer's regions, which peak at one."""
    return {
        name: np.sum([blob(grid, np.add(centre, shift), _SD_MM) for centre in centres], axis=0)
        for name, centres in _CENTRES.items()
    }


def simulate_memory_run(anatomy: Anatomy, rng: np.random.Generator) -> SimulatedRun:
    """Four symbols whose frequencies change every block. Each region answers them, and its observer's surprise.

    One sd of surprise adds 0.8% to the peak of a trial's response at a region's centre. The noise's sd is about 1%.
    """
    sequence = np.concatenate(
        [rng.choice(SYMBOLS, _BLOCK_TRIALS, p=rng.dirichlet(np.full(4, 0.7))) for _ in range(_N_BLOCKS)]
    )
    onsets = 6 + np.cumsum(rng.uniform(1.5, 3.4, len(sequence))).round(2)
    events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": "symbol", "symbol": sequence})
    times = REPETITION_TIME * (np.arange(_N_SCANS) + 0.5)
    percent = np.zeros((_N_SCANS, 1))
    for name, height in regions(anatomy.grid, rng.normal(0, 1.5, 3)).items():
        surprise = ideal_observer(sequence.tolist(), HALF_LIVES[name], SYMBOLS)["surprise"].to_numpy()
        amplitudes = 1 + rng.normal(4, 0.5) * (surprise - surprise.mean()) / surprise.std()
        percent = percent + np.outer(response(onsets, np.ones(len(onsets)), times, amplitudes), height)
    return with_noise(anatomy, percent, events, rng, fwhm=2.0)
