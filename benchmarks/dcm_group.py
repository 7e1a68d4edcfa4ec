"""Group and resting DCM: speed, recovery, calibration over sites, and reduction against refitting."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA, seconds, show
from scipy.signal import butter, sosfiltfilt

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import laterality_fits

from bidsbayes.compute.threads import serial_blas, thread_map
from bidsbayes.dcm import Network, fit_dcm, fit_peb, load_models, reduce_fit, simulate, simulate_rest
from bidsbayes.inputs.errors import InputError

FOLDER = DATA / "dcm-fmri"


def connected(regions: list[str]) -> Network:
    """Every region to every other."""
    return Network("full", tuple(regions), tuple(permutations(regions, 2)))


def speed() -> Iterator[dict[str, object]]:
    """On the real data."""
    four, every = (pd.read_table(FOLDER / f"rest/timeseries{name}.tsv") for name in ("", "_all_regions"))
    for conventions in ("default", "spm"):
        jobs = {
            "PEB": partial(fit_peb, *laterality_fits(DATA)),
            "rest, 4 regions": partial(fit_dcm, connected(list(four)), four, tr=1.89),
        }
        if conventions == "default":
            jobs["rest, 10 regions"] = partial(fit_dcm, connected(list(every)[7:17]), every, tr=1.89)
        for name, job in jobs.items():
            yield {
                "job": name,
                "conventions": conventions,
                "seconds": seconds(partial(job, conventions=conventions), 1),
                "converged": job(conventions=conventions).converged,
            }


def rest_recovery() -> Iterator[dict[str, object]]:
    """Four regions, 400 scans, and connections drawn with an sd of 0.15 Hz."""
    model = connected(list("abcd"))
    sections = butter(2, [0.01, 0.08], "band", fs=0.5, output="sos")
    frequencies = np.fft.rfftfreq(1024, 2)[:, None]
    inside = (frequencies > 0.01) & (frequencies < 0.08)
    changes = {
        "as simulated": lambda series: series,
        "Butterworth": lambda series: sosfiltfilt(sections, series, axis=0),
        "sharp filter": lambda series: np.fft.irfft(np.fft.rfft(series, 1024, axis=0) * inside, axis=0)[:400],
        "z scores": lambda series: (series - series.mean()) / series.std(),
    }
    for conventions, change in [*(("default", name) for name in changes), ("spm", "as simulated")]:
        tables = []
        for seed in range(100, 200):
            draws = np.random.default_rng(seed).normal(0, 0.15, 12)
            truth = dict(zip((p.name for p in model.couplings if p.source != p.target), draws, strict=True))
            try:
                series = simulate_rest(model, truth, tr=2, n_scans=400, seed=1000 + 2 * seed)
            except InputError:
                continue
            fit = fit_dcm(model, changes[change](series), tr=2, conventions=conventions)
            tables.append(fit.parameters.assign(truth=fit.parameters["parameter"].map(truth)).dropna(subset="truth"))
        found = pd.concat(tables)
        yield {
            "conventions": conventions,
            "series": change,
            "correlation": found["truth"].corr(found["mean"]),
            "RMSE": np.sqrt(np.mean((found["truth"] - found["mean"]) ** 2)),
            "90% coverage": found["truth"].between(found["lower"], found["upper"]).mean(),
        }


def four_sites(seed: int) -> pd.DataFrame:
    """Sixty subjects' series. Age and diagnosis each move one of four modulations by one between-subject sd."""
    links = [("a", "b"), ("a", "c"), ("a", "d"), ("a", "e")]
    model = Network("m", tuple("abcde"), tuple(links), (("u", "a"),), tuple(("v", *link) for link in links))
    events = pd.DataFrame(
        {
            "onset": [*range(0, 480, 40), 0, 160, 320],
            "duration": [20] * 12 + [80] * 3,
            "trial_type": [*"u" * 12, *"vvv"],
        }
    )
    rng = np.random.default_rng(seed)
    sites = np.arange(60) % 4
    design = pd.DataFrame(
        {"age": rng.normal(size=60), "patient": 1.0 * (np.arange(60) // 4 < np.array([5, 7, 8, 10])[sites])}
    )
    spread = np.array([0.7, 0.9, 1.1, 1.25])[sites, None] * rng.normal(size=(60, 4))
    values = 0.2 + 0.1 * (design.to_numpy() @ np.eye(2, 4) + spread + sites[:, None] / 2)
    fits = []
    for row in values:
        truth = (
            {"C[a<-u]": 1.5}
            | {f"A[{t}<-a]": 0.3 for _, t in links}
            | {f"B[{t}<-a,v]": x for (_, t), x in zip(links, row, strict=True)}
        )
        series = simulate(
            model, truth, events, tr=2, n_scans=240, noise_sd=0.25, seed=int(rng.integers(2**31))
        ).timeseries
        fits.append(fit_dcm(model, series, events, tr=2))
    table = fit_peb(fits, design, sites=sites).parameters.query("covariate in ['age', 'patient']")
    real = table["target"] == table["covariate"].map({"age": "b", "patient": "c"})
    return pd.DataFrame({"effect": table["covariate"].where(real, "null"), "above 0.95": table["probability"] > 0.95})


def reduction() -> Iterator[dict[str, object]]:
    """Free energies of the attention models, less that of the one with both modulations."""
    models = load_models(Path(__file__).parents[1] / "dcm/attention/models.toml")
    series, events, confounds = (
        pd.read_table(FOLDER / f"attention/{name}.tsv") for name in ("timeseries", "events", "confounds")
    )
    for conventions in ("default", "spm"):
        fits = {
            name: fit_dcm(model, series, events, tr=3.22, confounds=confounds, conventions=conventions)
            for name, model in models.items()
        }
        for name in ("forward", "backward"):
            energies = {
                "refitted": fits[name].free_energy,
                "reduced": reduce_fit(fits["both"], models[name]).free_energy,
            }
            yield {
                "conventions": conventions,
                "model": name,
                **{k: v - fits["both"].free_energy for k, v in energies.items()},
            }


if __name__ == "__main__":
    show("Speed", list(speed()))
    show("Recovery at rest", list(rest_recovery()))
    show("Reduction", list(reduction()))
    with serial_blas():
        show(
            "Four sites",
            pd.concat(thread_map(four_sites, range(30), None))
            .groupby("effect")
            .mean()
            .reset_index()
            .to_dict("records"),
        )
