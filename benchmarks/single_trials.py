"""Single trials against nilearn's loop of one model for each trial.

nilearn fits a few of the trials, and its time is scaled to all.
"""

import time
import warnings

import numpy as np
import pandas as pd
from common import show
from nilearn.glm.first_level import FirstLevelModel
from real_noise import RealRun

from bidsbayes.glm import fit_single_trials

LOOPED = 3


def compare(run: RealRun, noise_model: str) -> dict[str, object]:
    """Both programs start from an image in memory, and end with each trial's map."""
    bold, mask, events = run.grid.image(run.series), run.grid.mask_image(), run.events.iloc[:, :3]
    start = time.process_time()
    ours = fit_single_trials(
        bold, events, run.repetition_time, mask=mask, confounds=run.motion, whiten=noise_model == "ar1", n_threads=1
    )
    ours.image  # noqa: B018
    our_seconds = time.process_time() - start
    correlations = []
    start = time.process_time()
    for row in np.linspace(0, len(ours.trials) - 1, LOOPED, dtype=int):
        own = events.assign(trial_type=events["trial_type"].mask(events.index == ours.trials.index[row], "own"))
        model = FirstLevelModel(
            t_r=run.repetition_time,
            slice_time_ref=0.5,
            hrf_model="spm",
            high_pass=1 / 128,
            mask_img=mask,
            noise_model=noise_model,
            signal_scaling=False,
        )
        theirs = model.fit(bold, own, run.motion).compute_contrast("own", output_type="effect_size")
        correlations.append(np.corrcoef(theirs.get_fdata()[run.grid.mask], ours.estimates[row])[0, 1])
    their_seconds = (time.process_time() - start) * len(ours.trials) / LOOPED
    return {
        "noise": noise_model,
        "trials": len(ours.trials),
        "voxels": run.grid.size,
        "CPU seconds": our_seconds,
        "nilearn's": their_seconds,
        "ratio": their_seconds / our_seconds,
        "least correlation": min(correlations),
    }


def many_trials(run: RealRun) -> dict[str, object]:
    """1,000 trials in 1,560 scans, which are the real ones ten times over."""
    events = pd.DataFrame(
        {"onset": 3.0 * np.arange(1000), "duration": 1.0, "trial_type": np.resize(list("abcde"), 1000)}
    )
    bold = run.grid.series_image(np.tile(run.series.T, (10, 1)), run.repetition_time)
    start = time.process_time()
    found = fit_single_trials(bold, events, run.repetition_time, mask=run.grid.mask_image(), n_threads=1)
    return {"trials": len(found.trials), "voxels": run.grid.size, "CPU seconds": time.process_time() - start}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    real = RealRun.read("forrest-objects-preproc")
    # The first call loads compiled code.
    fit_single_trials(real.grid.image(real.series), real.events[:2], real.repetition_time, mask=real.grid.mask_image())
    show("Against nilearn", [compare(real, noise_model) for noise_model in ("ols", "ar1")])
    show("Many trials", [many_trials(real)])
