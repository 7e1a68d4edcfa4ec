"""A signal stops every kind of run."""

import gc
import os
import signal
import subprocess
import sys
import time

import pytest

from bidsbayes.cli.app import main

# It never returns to Python, as a long kernel does not.
BUSY = """
import hashlib, sys
from bidsbayes.cli import console, signals
signals._GRACE_SECONDS = 0.2
def work():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
sys.exit(console.run_command("busy", work))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "inside", ["bidsbayes.interfaces.glm.fit_run_file", "nipype.interfaces.utility.base.Merge._list_outputs"]
)
def test_a_signal_inside_any_node_stops_the_serial_run(tiny, run, monkeypatch, number, inside):
    calls = []

    def interrupted(*_, **__):
        calls.append(inside)
        signal.raise_signal(number)

    monkeypatch.setattr(inside, interrupted)
    options = [
        "--derivatives",
        tiny.prep,
        "--confounds=none",
        "--prior=flat",
        "--nprocs=1",
        "--participant-label",
        1,
        2,
    ]
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    code, message = run(main, tiny.raw, tiny.root / "new", "participant", *options)
    signal.signal(signal.SIGINT, earlier)
    assert code == 130 and "Please report" not in message and len(calls) == 1
    assert not list(tiny.root.glob("new/.work*"))


def test_a_signal_ends_a_command_that_is_deep_in_a_kernel():
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        time.sleep(0.1)
        job.terminate()
        assert job.wait(20) == 130 and b"stopped" in job.stderr.read()


# Nipype leaves the pipes of the command that was interrupted open.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_signal_cancels_the_jobs_on_a_cluster(tiny, run, monkeypatch):
    """The scheduler's commands are scripts here. Its first look at the queue stops us."""
    scripts = {
        "sbatch": "echo Submitted batch job 41",
        "squeue": f"kill -TERM {os.getpid()}; echo 41",
        "scancel": f'echo "$@" > {tiny.root}/cancelled',
    }
    for name, line in scripts.items():
        (tiny.root / name).write_text(f"#!/bin/sh\n{line}\n")
        (tiny.root / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tiny.root}:{os.environ['PATH']}")
    (tiny.root / "plugin.yml").write_text("plugin: SLURM")
    assert run(main, tiny.raw, tiny.out, "group", "--contrast=a", "--use-plugin", tiny.root / "plugin.yml")[0] == 130
    gc.collect()
    assert (tiny.root / "cancelled").read_text() == "41\n"
