"""Kills, concurrent jobs, and what a subject costs beyond its mathematics."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import command, show

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import digests

from bidsbayes.analyses.demo import write_demo_study
from bidsbayes.inputs.text import read_json
from bidsbayes.io.images import read_volume
from bidsbayes.io.likelihoods import load_likelihood

APP = Path(sys.executable).with_name("bidsbayes")
READERS = {".json": read_json, ".gz": read_volume, ".npz": load_likelihood}


def start(study: Path, out: Path, *labels: str) -> subprocess.Popen:
    """A participant job."""
    arguments = [APP, study, out, "participant", "--nprocs=1", "--participant-label", *labels]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def results(out: Path) -> dict[str, str]:
    """Every file but the logs."""
    return {name: digest for name, digest in digests(out).items() if not name.startswith("logs")}


def kills(study: Path, work: Path) -> dict[str, object]:
    """Each killed folder is read, and then resumed."""
    began, rng, same = time.perf_counter(), np.random.default_rng(0), 0
    start(study, work / "whole", "01").wait()
    duration = time.perf_counter() - began
    for _ in range(20):
        job = start(study, out := work / "killed", "01")
        time.sleep(rng.uniform(0.3, 1) * duration)
        job.kill()
        job.wait()
        for path in out.glob("sub-*/**/[!.]*.*"):
            READERS.get(path.suffix, Path.read_bytes)(path)
        same += start(study, out, "01").wait() == 0 and results(out) == results(work / "whole")
        shutil.rmtree(out)
    return {"kills": 20, "resumed to the same files": same, "seconds for one subject": duration}


def concurrent(study: Path, work: Path) -> dict[str, object]:
    """Eight jobs into one folder, against one job."""
    labels = [f"{number:02}" for number in range(1, 9)]
    start(study, work / "serial", *labels).wait()
    codes = [job.wait() for job in [start(study, work / "shared", label) for label in labels]]
    return {"failed": sum(map(bool, codes)), "the same files": results(work / "shared") == results(work / "serial")}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        write_demo_study(study := Path(folder, "study"), n_subjects=8, n_runs=1, voxel_size=12)
        show("Kills", [kills(study, Path(folder))])
        show("Concurrent jobs", [concurrent(study, Path(folder))])
        show("A finished study", [command("bidsbayes", study, Path(folder, "serial"), "participant")])
