"""PEB from series: group means that are truly zero, the laterality study's power, and a real resting study.

Usage: python dcm_peb.py [nulls | power | real | abide]
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA, show

from bidsbayes.compute.threads import serial_blas
from bidsbayes.dcm import DcmFit, Network, fit_dcm, fit_peb, load_models, simulate, simulate_rest
from bidsbayes.inputs.errors import InputError

FOLDER = DATA / "dcm-fmri" / "peb"
SUBJECTS = 60
FIRST_SEED = 1000
(LATERALITY,) = load_models(Path(__file__).parents[1] / "dcm/laterality/models.toml").values()
STORED = dict(np.load(FOLDER / "subjects.npz"))
EVENTS = pd.read_table(FOLDER / "events.tsv")
COVARIATES = pd.read_table(FOLDER / "design_matrix.tsv").iloc[:, 1:]
PUBLISHED = "B[rdF<-rdF,Words]"
(PAIR,) = load_models(Path(__file__).parent / "two_regions/pair.toml").values()
BLOCKS = pd.read_table(Path(__file__).parent / "two_regions/events.tsv")
REST = Network("rest", tuple("abc"), tuple(permutations("abc", 2)))
BETWEEN_SUBJECT_SD = {"A": 0.08, "B": 0.4, "C": 0.12}

# From a subject's number, true parameters and seed to its fit.
Subject = Callable[[int, Mapping[str, float], int], DcmFit]


def pair(_: int, truth: Mapping[str, float], seed: int) -> DcmFit:
    """Two regions, 190 scans, and noise of sd 1."""
    series = simulate(PAIR, truth, BLOCKS, tr=2, n_scans=190, noise_sd=1, seed=seed).timeseries
    return fit_dcm(PAIR, series, BLOCKS, tr=2)


def rest(_: int, truth: Mapping[str, float], seed: int) -> DcmFit:
    """Three regions and 200 scans."""
    return fit_dcm(REST, simulate_rest(REST, truth, tr=2, n_scans=200, seed=seed), tr=2)


def uneven_rest(_: int, truth: Mapping[str, float], seed: int) -> DcmFit:
    """The same, with noise whose log sd varies by 0.3 between subjects, and by 0.25 more between regions."""
    rng = np.random.default_rng([seed, 1])
    noise_sd = 0.2 * np.exp(rng.normal(0, 0.3) + rng.normal(0, 0.25, 3))
    return fit_dcm(REST, simulate_rest(REST, truth, tr=2, n_scans=200, noise_sd=noise_sd, seed=seed), tr=2)


def events_of(number: int) -> pd.DataFrame:
    """Of one subject of the laterality study."""
    return EVENTS[EVENTS["participant_id"] == STORED["participant_id"][number]]


def fit_laterality(number: int, series: pd.DataFrame) -> DcmFit:
    """With that subject's own events and confounds."""
    return fit_dcm(LATERALITY, series, events_of(number), tr=3.6, confounds=STORED["confounds"][number], delays=3.6)


@cache
def real(number: int) -> DcmFit:
    """One subject's fit to its real series."""
    return fit_laterality(number, pd.DataFrame(STORED["timeseries"][number], columns=STORED["regions"]))


def laterality(number: int, truth: Mapping[str, float], seed: int) -> DcmFit:
    """Noise has the size and the serial correlation of that subject's real residuals."""
    left = real(number).observed - real(number).predicted
    noise = {"noise_sd": left.std(axis=0), "autocorrelation": np.sum(left[1:] * left[:-1]) / np.sum(left**2)}
    found = simulate(LATERALITY, truth, events_of(number), tr=3.6, n_scans=198, delays=3.6, seed=seed, **noise)
    return fit_laterality(number, found.timeseries)


def study(subject: Subject, means: pd.DataFrame, sds: pd.Series, seed: int) -> list[DcmFit]:
    """Fits of subjects about their rows of ``means``. One whose network is unstable is drawn again."""
    rng = np.random.default_rng(seed)
    fits = []
    while (number := len(fits)) < len(means):
        truth = means.iloc[number] + sds * rng.normal(size=len(sds))
        with suppress(InputError):
            fits.append(subject(number, truth.to_dict(), int(rng.integers(2**31))))
    return fits


@dataclass(frozen=True)
class NullCase:
    """A design, the group means that are not zero, and whether its subjects differ."""

    name: str
    model: Network
    subject: Subject
    truth: Mapping[str, float]
    differ: bool
    studies: int


NULL_CASES = [
    NullCase(name, model, subject, truth, differ, studies)
    for name, model, subject, truth, studies in (
        ("two regions", PAIR, pair, {"A[Y<-X]": 0.2, "C[X<-blocks]": 0.4}, 16),
        ("rest, unconnected", REST, rest, {}, 8),
        ("rest, a chain", REST, rest, {"A[b<-a]": 0.3, "A[c<-b]": -0.2}, 8),
        ("laterality", LATERALITY, laterality, {f"C[{name}<-Task]": 0.3 for name in LATERALITY.regions}, 6),
    )
    for differ in (False, True)
]
NULL_CASES.append(replace(NULL_CASES[5], name="rest, a chain, uneven noise", subject=uneven_rest))


def nulls(case: NullCase) -> Iterator[dict[str, object]]:
    """Bias is each null mean's average over studies, in posterior sds; its size is then averaged over parameters."""
    sds = pd.Series({p.name: case.differ * BETWEEN_SUBJECT_SD[p.field] for p in case.model.couplings})
    means = pd.DataFrame([{name: case.truth.get(name, 0.0) for name in sds.index}] * SUBJECTS)
    fields = sorted({p.field for p in case.model.couplings})
    tables = []
    costs = np.zeros(2)
    for seed in range(FIRST_SEED, FIRST_SEED + case.studies):
        start = time.process_time()
        fits = study(case.subject, means, sds, seed)
        between = time.process_time()
        peb = fit_peb(fits, fields=fields, n_threads=1)
        costs += between - start, time.process_time() - between
        unfitted = fit_peb([replace(fit, recording=None) for fit in fits], fields=fields)
        for way, found in (("refitted", peb), ("as they stand", unfitted)):
            tables.append(found.parameters.assign(way=way, converged=found.converged))
    for way, table in pd.concat(tables).groupby("way", sort=False):
        null, true = (table[table["parameter"].isin(case.truth) == kind] for kind in (False, True))
        bias = (null["mean"] / null["sd"]).groupby(null["parameter"]).mean().abs()
        yield {
            "subjects": "differ" if case.differ else "alike",
            "way": way,
            "bias": bias.mean(),
            "largest bias": bias.max(),
            "90% coverage": np.mean((null["lower"] < 0) & (null["upper"] > 0)),
            "nulls past 0.95": np.mean(null["probability"] > 0.95),
            "true past 0.95": (true["probability"] > 0.95).mean(),
            "converged": table["converged"].mean(),
            "PEB's cost over the fits'": costs[1] / costs[0] if way == "refitted" else np.nan,
        }


def power(studies: int = 6) -> Iterator[dict[str, object]]:
    """Subjects have the real group's means and spread, and LI changes the published parameter alone."""
    fits = [*map(real, range(SUBJECTS))]
    group = fit_peb(fits, fields=sorted({p.field for p in fits[0].free_parameters}), n_threads=1)
    usual = group.parameters.set_index("parameter")["mean"]
    sds = group.between_subject_sd.iloc[0]
    for effect in (0, 0.8, 2.4):
        means = pd.DataFrame([usual] * SUBJECTS).reset_index(drop=True)
        means[PUBLISHED] += effect * COVARIATES["LI"]
        tables = [
            fit_peb(study(laterality, means, sds, seed), COVARIATES, n_threads=1).parameters
            for seed in range(FIRST_SEED, FIRST_SEED + studies)
        ]
        table = pd.concat(tables).query("covariate != 'Mean'")
        own = (table["covariate"] == "LI") & (table["parameter"] == PUBLISHED)
        yield {
            "effect": effect,
            "estimate": table["mean"][own].mean(),
            "sd": table["sd"][own].mean(),
            "90% coverage": np.mean((table["lower"][own] < effect) & (effect < table["upper"][own])),
            "median probability": table["probability"][own].median(),
            "past 0.95": np.mean(table["probability"][own] > 0.95),
            "others past 0.95": np.mean(table["probability"][~own] > 0.95),
        }


def real_study() -> list[dict[str, object]]:
    """The published effect, and any that is likely."""
    table = fit_peb([*map(real, range(SUBJECTS))], COVARIATES, n_threads=1).parameters
    shown = table[(table["parameter"] == PUBLISHED) | (table["probability"] > 0.7)]
    return shown[["covariate", "parameter", "mean", "sd", "probability"]].to_dict("records")


def abide_fits() -> pd.DataFrame:
    """Each person's row with a ``fit`` of four regions of the default network. One with a flat region is left out."""
    folder = DATA / "group-timeseries" / "abide"
    people = pd.read_table(folder / "participants.tsv").query("flat_regions == 0")
    series = pd.concat(map(pd.read_table, folder.glob("site-*"))).groupby("participant_id")
    regions = ("PCC", "mPFC", "lIPC", "rIPC")
    model = Network("default", regions, tuple(permutations(regions, 2)))
    return people.assign(
        fit=[
            fit_dcm(model, series.get_group(person.participant_id), tr=person.repetition_time, field_strength=3)
            for person in people.itertuples()
        ]
    )


def abide(shuffles: int = 10) -> None:
    """Two random halves, and random sevenths with their diagnoses shuffled."""
    start = time.process_time()
    people = abide_fits()
    first_fit = (time.process_time() - start) / len(people)
    rng = np.random.default_rng(FIRST_SEED)

    def pooled(chosen: np.ndarray, shuffle: bool) -> pd.DataFrame:
        own = people.iloc[chosen]
        autism = own["group"].eq("autism").to_numpy(float)
        design = pd.DataFrame({"autism": rng.permutation(autism) if shuffle else autism})
        start = time.process_time()
        peb = fit_peb(list(own["fit"]), design, "A", sites=list(own["site"]), n_threads=1)
        cost = (time.process_time() - start) / len(own) / first_fit
        return peb.parameters.assign(converged=peb.converged, cost=cost)

    halves = [pooled(half, False) for half in np.array_split(rng.permutation(len(people)), 2)]
    one, other = (half.query("covariate == 'mean'") for half in halves)
    between = one["source"] != one["target"]
    agreement = {
        "correlation": one["mean"].corr(other["mean"]),
        "between regions": one["mean"][between].corr(other["mean"][between]),
        "rms difference in sds": np.sqrt(
            np.mean((one["mean"] - other["mean"]) ** 2 / (one["sd"] ** 2 + other["sd"] ** 2))
        ),
    }
    show("ABIDE, mean couplings of two halves", [agreement | pd.concat(halves)[["converged", "cost"]].mean().to_dict()])
    tables = [pooled(rng.permutation(len(people))[::7], True) for _ in range(shuffles)]
    null = pd.concat(tables).query("covariate == 'autism'")
    errors = {
        "past 0.95": np.mean(null["probability"] > 0.95),
        "90% coverage": np.mean((null["lower"] < 0) & (null["upper"] > 0)),
    }
    show("ABIDE, shuffled diagnoses", [errors | null[["converged", "cost"]].mean().to_dict()])


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["nulls", "power", "real", "abide"]
    with serial_blas():
        if "real" in wanted:
            show("The laterality study", real_study())
        if "abide" in wanted:
            abide()
        if "power" in wanted:
            show("The effect of one unit of LI", list(power()))
        for case in NULL_CASES if "nulls" in wanted else ():
            show(case.name, list(nulls(case)))
