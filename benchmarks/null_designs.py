"""False maps of lags, low-pass filters and seeds, for conditions that never happened. Usage: null_designs.py [COUNT]"""

import sys

import numpy as np
import pandas as pd
from common import show
from real_noise import RealRun

from bidsbayes.glm import fit_glm, make_design, with_ppi
from bidsbayes.glm.design import low_passed


def trial(run: RealRun, rng: np.random.Generator) -> list[dict[str, object]]:
    """Each design's voxels that are called activated or deactivated, and the spread of its classical scores."""
    step, invented = run.repetition_time, run.invent(rng, ["new"])
    plain = run.design(invented)
    events = pd.concat([run.events, invented])
    lags = make_design(invented, len(plain.matrix), step, hrf="fir", confounds=run.design().matrix)
    seed = run.series[run.grid.distances(rng.choice(run.grid.positions)) < 8].mean(axis=0)
    seeded = with_ppi(plain, seed)
    basis = make_design(events, len(plain.matrix), step, hrf="dispersion", confounds=run.motion)
    designs = {
        "canonical": (plain.matrix, plain.effects, "new"),
        "dispersion": (basis.matrix, basis.effects, "new"),
        "fir": (lags.matrix, lags.effects, "new"),
        "low-pass 0.1 Hz": (
            plain.matrix.apply(lambda one: low_passed(one.to_numpy(), step, 0.1)),
            plain.effects,
            "new",
        ),
        "ppi": (seeded.matrix, seeded.effects, "new_x_seed"),
    }
    rows = []
    for name, (matrix, effects, contrast) in designs.items():
        maps = fit_glm(run.grid.image(run.series), matrix, mask=run.grid.mask_image(), effects=effects).contrast(
            contrast
        )
        false = sum(int(np.sum(tail > 0.95)) for tail in maps.posterior.tails(0.1))
        scores = maps.likelihood.estimate * np.sqrt(maps.likelihood.precision)
        rows.append(
            {"design": name, "false maps": false > 0, "false voxels": false, "mean square t": np.mean(scores**2)}
        )
    return rows


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 6
    for study in ("forrest-objects-preproc", "opennft-feedback"):
        real = RealRun.read(study)
        table = pd.DataFrame([row for number in range(count) for row in trial(real, np.random.default_rng(number))])
        totals = table.groupby("design", sort=False).agg(
            {"false maps": "sum", "false voxels": "sum", "mean square t": "mean"}
        )
        show(f"{study}, {count} maps of each", totals.reset_index().to_dict("records"))
