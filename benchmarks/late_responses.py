"""What a basis set wins back of a late response, in real noise. Usage: late_responses.py [REPEATS]"""

import sys

import numpy as np
import pandas as pd
from common import show
from real_noise import RealRun

from bidsbayes.glm import fit_glm, make_design
from bidsbayes.glm.design import response

THRESHOLD = 0.1
# Each case delays the even blobs and the odd ones by these seconds.
CASES = {"on time": (0, 0), "2 s late": (2, 2), "half are late": (0, 2), "no effect": None}


def blobs(run: RealRun, rng: np.random.Generator, height: float) -> np.ndarray:
    """``(6, N)`` bumps with an sd of 6 mm, which are exactly zero past 12 mm."""
    distances = np.array([run.grid.distances(centre) for centre in rng.choice(run.grid.positions, 6)])
    return height * np.exp(-0.5 * (distances / 6) ** 2) * (distances < 12)


def trial(run: RealRun, rng: np.random.Generator) -> list[dict[str, object]]:
    """Events of 1 s that never happened, beside the run's real ones."""
    n_scans, step = run.series.shape[1], run.repetition_time
    invented = run.invent(rng, ["new"]).assign(duration=1.0)
    onsets, durations = invented[["onset", "duration"]].to_numpy().T
    truth = blobs(run, rng, 5 * np.median(run.series.std(axis=1)))
    rows = []
    for case, delays in CASES.items():
        series, active = run.series.copy(), np.zeros(run.grid.size, bool)
        for part, delay in enumerate(delays or ()):
            series += np.outer(
                truth[part::2].sum(0), response(onsets + delay, durations, step * (np.arange(n_scans) + 0.5))
            )
            active = truth.sum(axis=0) > THRESHOLD
        for hrf in ("canonical", "derivative"):
            design = make_design(pd.concat([run.events, invented]), n_scans, step, hrf=hrf, confounds=run.motion)
            fit = fit_glm(run.grid.image(series), design.matrix, mask=run.grid.mask_image(), effects=design.effects)
            found = np.asarray(fit.contrast("new").ppm(THRESHOLD).dataobj)[run.grid.mask] > 0.95
            rows.append({"case": case, "hrf": hrf, "hits": (found & active).sum(), "false": (found & ~active).sum()})
    return rows


if __name__ == "__main__":
    for name in ("forrest-objects-preproc", "opennft-feedback"):
        real = RealRun.read(name)
        repeats = int(sys.argv[1]) if sys.argv[1:] else 3
        table = pd.DataFrame([row for seed in range(repeats) for row in trial(real, np.random.default_rng(seed))])
        show(name, table.groupby(["case", "hrf"], sort=False).sum().reset_index().to_dict("records"))
