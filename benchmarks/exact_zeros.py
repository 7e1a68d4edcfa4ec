"""Are the probabilities true, in real noise, when most effects are exactly zero?

Usage: python benchmarks/exact_zeros.py [--seed N] [--repeats N] [TABLE ...]
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import ball, show
from real_noise import RealPeople, RealRun
from scipy import stats

from bidsbayes.geometry import MaskedGrid
from bidsbayes.glm import ContrastMaps, fit_glm
from bidsbayes.group import fit_group
from bidsbayes.simulate.claims import Claims, bounded_blobs
from bidsbayes.simulate.fields import smooth_noise
from bidsbayes.simulate.group import random_atlas

Row = dict[str, Any]
Rng = np.random.Generator
FORREST = "forrest-objects-preproc"


def at_fitted(maps: ContrastMaps, grid: MaskedGrid, values: np.ndarray) -> np.ndarray:
    return values[maps.grid.mask[grid.mask]]


def summary(name: str, fit: Callable[[bool], tuple[ContrastMaps, np.ndarray]], threshold: float, repeats: int) -> Row:
    """Percentages over maps with no effect, at a threshold of zero, and over half as many that have one."""
    null = pd.DataFrame(asdict(Claims.from_maps(*fit(False), 0)) for _ in range(repeats))
    blobs = pd.DataFrame(asdict(Claims.from_maps(*fit(True), threshold)) for _ in range(repeats // 2))
    nothing = null[["any_activated", "any_deactivated", "joint_false"]].mean().add_prefix("null ")
    found = blobs.drop(columns=["any_activated", "any_deactivated"]).mean()
    return {"case": name, **(100 * pd.concat([nothing, found])).round(1)}


def of_run(
    run: RealRun, rng: Rng, present: bool, *, height: float = 1.0, sign: int = 1, **options: Any
) -> tuple[ContrastMaps, np.ndarray]:
    """Twelve blobs as the effect of invented events; or nothing, for invented events or blocks."""
    truth = present * height * bounded_blobs(run.grid, 12, rng.uniform(2.5, 4.5), rng)
    fit = run.fit(run.invent(rng, ["new"], blocks=not present and rng.random() < 0.5), sign * truth, **options)
    maps = fit.contrast({"new": sign})
    return maps, at_fitted(maps, run.grid, truth)


def of_people(
    people: RealPeople, count: int, rng: Rng, present: bool, **options: Any
) -> tuple[ContrastMaps, np.ndarray]:
    """Six blobs that peak at 5.5 standard errors, in half of some real people."""
    truth = present * 5.5 * people.standard_error(count) * bounded_blobs(people.grid, 6, 3.5, rng)
    maps = people.fit(*people.split(count, truth, rng), **options).contrast("first")
    return maps, at_fitted(maps, people.grid, truth)


def of_sites(count: int, rng: Rng, present: bool) -> tuple[ContrastMaps, np.ndarray]:
    """Four sites with 20% to 80% patients and unequal smooth noise; six soft and sharp blobs of 0.35 to 1."""
    grid, site = ball(32, 3.0), np.arange(count) % 4
    blobs = [rng.uniform(0.35, 1) * bounded_blobs(grid, 1, rng.uniform(2, 3), rng, sharp=n % 2) for n in range(6)]
    truth = present * np.max(blobs, axis=0)
    patients = np.arange(count) // 4 < (0.2 + 0.2 * site) * count / 4
    own = rng.uniform(0.2, 1, (count, 1)) * np.ones(len(truth))
    between = np.array([0.3, 0.5, 0.7, 1])[site, None] * smooth_noise(grid.mask, count, 3.5, rng)
    effects = np.outer(patients, truth) + between + own * rng.standard_normal(own.shape)
    design = pd.DataFrame({"mean": 1.0, "patients": patients - patients.mean()})
    fit = fit_group([*map(grid.image, effects)], [*map(grid.image, own**2)], design, sites=site)
    return fit.contrast("patients"), truth


def runs(rng: Rng, repeats: int) -> Iterator[Row]:
    """One run, at the threshold 0.1%"""
    forrest = RealRun.read(FORREST)
    cases = {
        "studyforrest": partial(of_run, forrest, rng),
        "studyforrest, Gaussian PPM": partial(of_run, forrest, rng, ppm="gaussian"),
        "studyforrest, deactivations": partial(of_run, forrest, rng, sign=-1),
        "studyforrest, smoothed": partial(of_run, RealRun.read(FORREST, smoothing=1), rng),
        "OpenNFT": partial(of_run, RealRun.read("opennft-feedback"), rng),
        "auditory": partial(of_run, RealRun.read("spm-auditory-preproc"), rng, height=3),
        "white noise": partial(of_run, forrest.whitened(rng), rng),
    }
    yield from (summary(name, fit, 0.1, repeats) for name, fit in cases.items())


def groups(rng: Rng, repeats: int) -> Iterator[Row]:
    """Groups, at the threshold zero"""
    people = RealPeople.read()
    cases = {f"{count} real people": partial(of_people, people, count, rng) for count in (8, 20, 30)}
    cases["20 real people, Gaussian PPM"] = partial(of_people, people, 20, rng, ppm="gaussian")
    cases |= {f"{count} simulated, at four sites": partial(of_sites, count, rng) for count in (80, 300)}
    yield from (summary(name, fit, 0, repeats) for name, fit in cases.items())


def priors(rng: Rng, repeats: int) -> Iterator[Row]:
    """Other priors"""
    run, people = RealRun.read(FORREST), RealPeople.read()
    for prior in ("laplacian", "global", "flat"):
        yield summary(f"one run, {prior}", partial(of_run, run, rng, height=2, prior=prior), 0.1, repeats)
        yield summary(f"20 people, {prior}", partial(of_people, people, 20, rng, prior=prior), 0, repeats)


def classical(rng: Rng, repeats: int) -> Iterator[Row]:
    """Percent of the cores that 20 real people show, beside the classical FDR of 0.05"""
    people, found = RealPeople.read(), []
    for _ in range(repeats):
        truth = 5.5 * people.standard_error(20) * bounded_blobs(people.grid, 6, 3.5, rng)
        values, design = people.split(20, truth, rng)
        maps = people.fit(values, design).contrast("first")
        chances = np.nan_to_num(stats.ttest_ind(values[:10], values[10:], alternative="greater").pvalue, nan=1)
        passed = stats.false_discovery_control(chances) < 0.05
        ours = Claims.from_maps(maps, at_fitted(maps, people.grid, truth), 0).cores_found
        found.append({"bidsbayes": ours, "classical": passed[truth > truth.max() / 2].mean()})
    yield dict(100 * pd.DataFrame(found).mean())


def f_contrasts(rng: Rng, repeats: int) -> Iterator[Row]:
    """F contrasts: percent of null maps that show anything; with blobs in one row, percent false and cores found"""
    people, forrest, opennft = RealPeople.read(), RealRun.read(FORREST), RealRun.read("opennft-feedback")

    def in_run(run: RealRun, count: int, present: bool) -> tuple[np.ndarray, np.ndarray]:
        names, truth = [f"new{n}" for n in range(count)], present * 3 * bounded_blobs(run.grid, 12, 3.5, rng)
        found = run.fit(run.invent(rng, names), truth).any_effect(*names)
        return found.probabilities > 0.95, truth[found.grid.mask[run.grid.mask]]

    def in_lags(count: int, present: bool) -> tuple[np.ndarray, np.ndarray]:
        fit, names = forrest.fit_lags(rng, count, truth := present * 2 * bounded_blobs(forrest.grid, 12, 3.5, rng))
        found = fit.any_effect(*names)
        return found.probabilities > 0.95, truth[found.grid.mask[forrest.grid.mask]]

    def in_people(present: bool) -> tuple[np.ndarray, np.ndarray]:
        truth = present * 7 * people.standard_error(24) * bounded_blobs(people.grid, 6, 3.5, rng)
        maps, design = people.split(24, truth, rng)
        found = people.fit(maps, design.assign(a=rng.normal(size=24), b=rng.normal(size=24))).any_effect(
            "first", "a", "b"
        )
        return found.probabilities > 0.95, truth[found.grid.mask[people.grid.mask]]

    cases = {f"studyforrest, {count} rows": partial(in_run, forrest, count) for count in (2, 4, 16)}
    cases |= {f"studyforrest, {8 * count} lags": partial(in_lags, count) for count in (1, 4)}
    cases |= {"OpenNFT, 3 rows": partial(in_run, opennft, 3), "24 real people, 3 rows": in_people}
    for name, fit in cases.items():
        blobs = [fit(True) for _ in range(repeats // 4)]
        yield {
            "case": name,
            "null any": 100 * np.mean([fit(False)[0].any() for _ in range(repeats)]),
            "false": 100 * np.mean([np.sum(shown[truth == 0]) / max(shown.sum(), 1) for shown, truth in blobs]),
            "cores": 100 * np.mean([shown[truth > truth.max() / 2].mean() for shown, truth in blobs]),
        }


def regions(rng: Rng, repeats: int) -> Iterator[Row]:
    """Percent of 95% intervals that hold the mean effect in a sphere of each radius"""
    people = RealPeople.read()
    cases = {
        "studyforrest": partial(of_run, RealRun.read(FORREST), rng, prior="flat", ppm="gaussian"),
        "OpenNFT": partial(of_run, RealRun.read("opennft-feedback"), rng, prior="flat", ppm="gaussian"),
        "8 real people": partial(of_people, people, 8, rng, prior="flat", ppm="gaussian"),
        "20 real people": partial(of_people, people, 20, rng, prior="flat", ppm="gaussian"),
        "80 simulated, at four sites": partial(of_sites, 80, rng),
    }
    for name, fit in cases.items():
        covered: dict[int, list[bool]] = {5: [], 10: [], 20: []}
        for maps, truth in (fit(repeat % 2 == 0) for repeat in range(repeats)):
            for centre in [maps.grid.positions[truth.argmax()], *rng.choice(maps.grid.positions, 19)]:
                for radius, hits in covered.items():
                    inside = maps.grid.distances(centre) < radius
                    low, high = maps.region(maps.grid.image(inside)).interval()
                    hits.append(low < truth[inside].mean() < high)
        yield {"case": name, **{f"{radius} mm": 100 * np.mean(hits) for radius, hits in covered.items()}}


def regional(rng: Rng, repeats: int) -> Iterator[Row]:
    """The regional model: percent of splits of 20 real people in which anything passes 0.95"""
    people = RealPeople.read()
    atlas, rows = people.grid.image(random_atlas(people.grid, 40, rng)), []
    for _ in range(repeats):
        fit = people.fit(*people.split(20, np.zeros(people.grid.graph.size), rng))
        found = fit.regional("first", atlas, n_draws=400)
        images = {"a voxel": found.ppm(), "a region": found.region_ppm()}
        rows.append({name: image.get_fdata().max() > 0.95 for name, image in images.items()})
    yield dict(100 * pd.DataFrame(rows).mean())


def halves(rng: Rng, repeats: int) -> Iterator[Row]:
    """How one half of real data predicts the other's unshrunk map: correlation; percent of decided signs that agree"""

    def agreement(name: str, pairs: list[tuple[ContrastMaps, ContrastMaps]], ppm: str) -> Row:
        correlations, agreed = [], []
        for first, second in [*pairs, *(pair[::-1] for pair in pairs)]:
            both = first.grid.mask & second.grid.mask
            mean, classes, other = (im.get_fdata()[both] for im in (first.mean, first.classes(), second.unshrunk_mean))
            correlations.append(np.corrcoef(mean, other)[0, 1])
            agreed += list((np.sign(mean) == np.sign(other))[classes < 3])
        sizes = {"decided voxels": len(agreed) / len(correlations), "signs": 100 * np.mean(agreed)}
        return {"case": name, "ppm": ppm, "correlation": np.mean(correlations), **sizes}

    people, orders = RealPeople.read(), [rng.permutation(30).reshape(2, 15) for _ in range(repeats // 4)]
    mean = pd.DataFrame({"mean": np.ones(15)})
    for ppm in ("gaussian", "protected"):
        pairs = [tuple(people.fit(people.maps[half], mean, ppm=ppm).contrast("mean") for half in two) for two in orders]
        yield agreement("reappraisal", pairs, ppm)
    for name, contrast in (("spm-auditory-preproc", "listening"), (FORREST, "face - house")):
        run = RealRun.read(name)
        design, fits = run.design(), []
        for scans in np.array_split(np.arange(run.series.shape[1]), 2):
            matrix = design.matrix.iloc[scans][list(design.effects)].assign(constant=1, drift=scans)
            image, mask = run.grid.image(run.series[:, scans]), run.grid.mask_image()
            fits.append(fit_glm(image, matrix, mask=mask, effects=design.effects))
        for ppm in ("gaussian", "protected"):
            yield agreement(name, [tuple(replace(fit, ppm=ppm).contrast(contrast) for fit in fits)], ppm)


TABLES = {table.__name__: table for table in (runs, groups, priors, classical, f_contrasts, regions, regional, halves)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=40)
    given = parser.parse_args()
    for key in given.tables:
        show(str(TABLES[key].__doc__), list(TABLES[key](np.random.default_rng(given.seed), given.repeats)))
