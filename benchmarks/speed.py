"""Time every feature through every interface, beside its peers; then the goals. Usage: python speed.py [FEATURE ...]

A feature is one of those in speed_cases.py, or 'goals'. Every row is measured in a process of its own. *Cold* is its
first call, imports and reading included; *warm* is the next. *Compiling* is what an empty cache of kernels adds.
ANTsPy is timed if ANTSPY_PYTHON names a Python that has it: see antspy_peer.py.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import DATA, command, in_memory, nilearn_maps, seconds, show
from speed_cases import FEATURES, SIZES


def in_child(*arguments: object) -> dict[str, float]:
    """A child's peak memory starts from its parent's, so this process never holds large arrays before the goals."""
    printed = subprocess.check_output([sys.executable, "-W", "ignore", __file__, "--child", *map(str, arguments)])
    return json.loads(printed.splitlines()[-1])


def child(feature: str, task: str, size: str, folder: str) -> dict[str, float]:
    """Write a feature's inputs, or run one job twice."""
    if task == "write":
        FEATURES[feature].write(Path(folder), *FEATURES[feature].sizes[size])
        return {}
    times, job = [time.perf_counter()], getattr(FEATURES[feature], task)(Path(folder))
    for _ in range(2):
        with TemporaryDirectory() as out:
            job(Path(out))
            times.append(time.perf_counter())
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return {"cold": times[1] - times[0], "warm": times[2] - times[1], "peak GB": int(peak.split()[1]) / 2**20}


def as_command(feature: str, folder: Path, **environment: str) -> dict[str, float]:
    """Into a new folder."""
    with TemporaryDirectory() as out:
        return command(*FEATURES[feature].command(folder, Path(out, "out")), environment=os.environ | environment)


def measure(feature: str) -> Iterator[dict[str, object]]:
    """One row for each size and interface."""
    for size in SIZES:
        with TemporaryDirectory() as folder, TemporaryDirectory() as cache:
            in_child(feature, "write", size, folder)
            compiling = (
                as_command(feature, Path(folder), NUMBA_CACHE_DIR=cache)["seconds"] if size == "small" else np.nan
            )
            found = as_command(feature, Path(folder))
            yield {
                "size": size,
                "through": "command",
                "cold": found["seconds"],
                "peak GB": found["peak GB"],
                "compiling": compiling - found["seconds"],
            }
            for task in ("node", "function", "nilearn"):
                if hasattr(FEATURES[feature], task):
                    yield {"size": size, "through": task, **in_child(feature, task, size, folder)}
            # ANTsPy would take most of an hour at 0.5 mm.
            if feature == "Segmentation" and size != "tenfold" and "ANTSPY_PYTHON" in os.environ:
                yield {"size": size, "through": "antspy", "cold": antspy_seconds(Path(folder, "sub-01_T1w.nii.gz"))}


def antspy_seconds(head: Path) -> float:
    """On the template that we use."""
    from nilearn.datasets import MNI152_FILE_PATH

    script = Path(__file__).with_name("antspy_peer.py")
    return float(subprocess.check_output([os.environ["ANTSPY_PYTHON"], script, head, MNI152_FILE_PATH]).split()[-1])


def command_goals() -> Iterator[tuple[str, float]]:
    """Whole commands."""
    names = ("bidsbayes", *(f"bidsbayes-{name}" for name in ("dcm", "demo", "ppm", "segment")))
    yield "the slowest --help, s", max(seconds(partial(command, name, "--help")) for name in names)
    with TemporaryDirectory() as out, TemporaryDirectory() as large:
        real = command("bidsbayes", DATA / "fmri/forrest-objects-preproc", Path(out, "a"), "participant")
        yield "studyforrest, the participant command, s", real["seconds"]
        yield (
            "a new contrast by bidsbayes-ppm, s",
            command("bidsbayes-ppm", Path(out, "a"), "--contrast=d=face-house")["seconds"],
        )
        raw = ["bidsbayes", DATA / "fmri/forrest-objects"]
        warm = command(*raw, Path(out, "b"), "participant")["seconds"]
        yield "raw studyforrest, the participant command, s", warm
        cold = command(
            *raw, Path(out, "c"), "participant", environment=os.environ | {"NUMBA_CACHE_DIR": f"{out}/cache"}
        )
        yield "its compilation, s", cold["seconds"] - warm
        head = command("bidsbayes-segment", DATA / "t1w/sub-sim04_T1w.nii.gz", Path(out, "d"), "--nprocs=1")
        yield "bidsbayes-segment at 1 mm, CPU s", head["CPU seconds"]
        in_child("FirstLevel", "write", "largest", large)
        found = as_command("FirstLevel", Path(large))
        yield from ((f"20 conditions, 8 runs, 230,000 voxels, {key}", found[key]) for key in ("seconds", "peak GB"))


def function_goals() -> Iterator[tuple[str, float]]:
    """On real data in memory."""
    from dcm_fmri import MODELS, SERIES, fit

    from bidsbayes.anat import segment
    from bidsbayes.anat.volume import Volume
    from bidsbayes.glm import fit_glm, make_design
    from bidsbayes.spatial import fit_map
    from bidsbayes.spatial.solver import Solver
    from bidsbayes.spatial.variance import posterior_moments

    study = DATA / "fmri/forrest-objects-preproc"
    bold, mask = (in_memory(next(study.rglob(f"*_{kind}.nii.gz"))) for kind in ("bold", "mask"))
    events, confounds = (pd.read_table(next(study.rglob(f"*_{kind}.tsv"))) for kind in ("events", "timeseries"))
    design = make_design(events, bold.shape[3], 2.0, confounds=confounds.filter(regex="^(trans|rot)_.$"))
    fitted = partial(fit_glm, bold, design.matrix, mask=mask, effects=design.effects)
    for names in (["face"], design.effects):
        ours = seconds(lambda names=names: [maps.ppm() for maps in map(fitted().contrast, names)], 5)
        peer = seconds(partial(nilearn_maps, bold, design.matrix, mask, 6, names), 5)
        yield from ((f"{len(names)} PPMs, s", ours), ("that over nilearn's", ours / peer))
    face = fitted().contrast("face")
    yield (
        "a joint PPM, over its map's fit",
        seconds(partial(face.posterior.joint_probability, 0.0)) / seconds(partial(fitted().contrast, "face")),
    )

    head = in_memory(DATA / "t1w/sub-sim04_T1w.nii.gz")
    yield "segment at 1 mm, CPU s", seconds(partial(segment, head, n_threads=1), 1, time.process_time)
    for conventions in ("default", "spm"):
        job = partial(fit, MODELS["forward"], SERIES, conventions=conventions)
        yield f"the attention DCM, {conventions} conventions, CPU s", seconds(job, 5, time.process_time)
    model, volume, rng = face.posterior.model, Volume.from_image(head), np.random.default_rng(0)
    threaded = {
        "least squares": fitted,
        "the solver's kernels": partial(
            posterior_moments, Solver(model.prior.field, model.data), model.likelihood, rng
        ),
        "interpolation": partial(volume.at, volume.points + 0.3),
        "a whole map": partial(fit_map, face.likelihood, face.grid.graph),
        "a whole head": partial(segment, head),
        "the DCM sampler": partial(fit, MODELS["forward"], SERIES, inference="mcmc", n_draws=400),
    }
    for name, job in threaded.items():
        # In turn, and the best of each, since a shared machine's second core comes and goes.
        rounds = range(7 if name in list(threaded)[:4] else 1)
        times = [[seconds(partial(job, n_threads=n), 1) for n in (1, 2)] for _ in rounds]
        yield f"two threads against one, {name}", np.divide(*np.min(times, axis=0))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(child(*sys.argv[2:])))
    else:
        for name in sys.argv[1:] or [*FEATURES, "goals"]:
            goals = (
                {"goal": goal, "measured": value} for part in (command_goals, function_goals) for goal, value in part()
            )
            show(name, list(goals if name == "goals" else measure(name)))
