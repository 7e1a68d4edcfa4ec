"""DCM for task fMRI: model recovery and calibration at the attention data's noise, and a real fit that is flat."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA, show

from bidsbayes.compute.threads import thread_map
from bidsbayes.dcm import DcmFit, fit_dcm, load_models, simulate
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.spm_files import read_dcm

FILE = Path(__file__).parents[1] / "dcm" / "attention" / "models.toml"
FOLDER = DATA / "dcm-fmri" / "attention"
MODELS = load_models(FILE)
SERIES, EVENTS, CONFOUNDS = (pd.read_table(FOLDER / f"{name}.tsv") for name in ("timeseries", "events", "confounds"))
fit = partial(fit_dcm, events=EVENTS, tr=3.22, confounds=CONFOUNDS)


def like_the_data(real: DcmFit, values: np.ndarray, seed: int) -> pd.DataFrame:
    """A simulation with the size and serial correlation of a real fit's residuals."""
    residual = real.observed - real.predicted
    correlation = np.sum(residual[1:] * residual[:-1]) / np.sum(residual**2)
    named = dict(zip(real.parameters["parameter"], values, strict=True))
    noise = {"noise_sd": residual.std(axis=0), "autocorrelation": correlation, "seed": seed}
    return simulate(MODELS[real.model], named, EVENTS, tr=3.22, n_scans=360, **noise).timeseries


def recovery(name: str, rival: str) -> dict[str, object]:
    """How often the true model wins at its fitted parameters, and coverage at parameters drawn from the prior."""
    real = fit(MODELS[name], SERIES)

    def wins(seed: int) -> bool:
        series = like_the_data(real, real.posterior.mean, seed)
        return fit(MODELS[name], series).free_energy > fit(MODELS[rival], series).free_energy

    def covers(seed: int) -> tuple[float, bool, bool]:
        rng = np.random.default_rng(seed)
        while True:
            truth = rng.normal(real.prior.mean, real.prior.sd)
            try:
                series = like_the_data(real, truth, seed)
            except InputError:
                continue
            found = fit(MODELS[name], series)
            inside = (found.parameters["lower"] < truth) & (truth < found.parameters["upper"])
            return inside.mean(), found.converged, found.free_energy > fit(MODELS[rival], series).free_energy

    drawn = np.mean(thread_map(covers, range(200, 300), None), axis=0)
    won = np.mean(thread_map(wins, range(100), None))
    return {"truth": name, "wins": won, **dict(zip(("90% coverage", "converged", "wins, prior"), drawn, strict=True))}


def weak_signal(count: int = 40) -> Iterator[dict[str, object]]:
    """A real fit, against series with its cross-spectra whose phases are random, so that nothing follows the inputs."""
    model, data = read_dcm(DATA / "dcm-fmri/hard/DCM_weak_signal.mat")
    series = data.pop("timeseries").to_numpy()
    rng = np.random.default_rng(0)
    turns = np.exp(2j * np.pi * rng.uniform(size=(count, len(series) // 2 + 1, 1)))
    shuffled = np.fft.irfft(np.fft.rfft(series - series.mean(axis=0), axis=0) * turns, len(series), axis=1)
    for conventions in ("default", "spm"):
        real, *nulls = (fit_dcm(model, one, **data, conventions=conventions) for one in (series, *shuffled))
        explained = np.array([null.explained_variance for null in nulls])
        yield {
            "conventions": conventions,
            "explained": real.explained_variance,
            "nulls' median": np.median(explained),
            "nulls that explain more": np.mean(explained >= real.explained_variance),
            "nulls called flat": np.mean([null.flatlined for null in nulls]),
        }


if __name__ == "__main__":
    show("A weak signal", list(weak_signal()))
    show("Simulations at the real data's noise", [recovery("forward", "backward"), recovery("backward", "forward")])
