import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import digests, one, values

from bidsbayes.cli.app import build_parser, main
from bidsbayes.cli.descriptor import descriptor
from bidsbayes.compute.allocation import available_cores, available_memory_gb

pytestmark = pytest.mark.usefixtures("unrendered")
ROOT, TOOLS = Path(__file__).parents[2], Path(sys.executable).parent
FIRST = ("participant", "--participant-label", "01", "--contrast", "faces=face-house")
NO_NETWORK = """
import os, socket, sys
def watch(event, arguments):
    outward = event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")
    if outward and getattr(arguments[0], "family", None) != socket.AF_UNIX:
        print(event, arguments[1:], file=open(os.environ["ATTEMPTS"], "a"))
        raise OSError("no network")
sys.addaudithook(watch)
print("watching", file=open(os.environ["ATTEMPTS"], "a"))
"""


def test_a_second_run_redoes_only_what_is_missing_or_changed(run, study, results):
    record, whole = one(results, "*likelihood.json"), digests(results / "sub-01")
    written = record.stat().st_mtime_ns
    (results / "sub-01.html").unlink()
    assert run(main, study, results, *FIRST)[0] == 0 and (results / "sub-01.html").exists()
    assert "Already finished" in run(main, study, results, *FIRST)[1] and record.stat().st_mtime_ns == written
    one(results, "*faces_stat-t_statmap.nii.gz").unlink()
    assert run(main, study, results, *FIRST)[0] == 0 and digests(results / "sub-01") == whole
    events = one(study, "sub-01*run-1_events.tsv")
    events.write_text(events.read_text().replace("34\t14", "35\t14"))
    assert run(main, study, results, *FIRST)[0] == 0 and digests(results / "sub-01") != whole


@pytest.mark.slow
def test_a_killed_job_resumes_to_the_same_files_and_leaves_nothing(run, pristine_study, pristine_results, tmp_path):
    job = subprocess.Popen([TOOLS / "bidsbayes", pristine_study, tmp_path, *FIRST])
    while job.poll() is None and not any(tmp_path.glob("sub-01/func/.*")):
        time.sleep(0.001)
    job.kill()
    assert job.wait() == -9 and run(main, pristine_study, tmp_path, *FIRST)[0] == 0
    assert digests(tmp_path / "sub-01") == digests(pristine_results / "sub-01") and not list(tmp_path.glob(".work*"))


@pytest.mark.slow
def test_concurrent_jobs_share_a_folder_and_open_no_connection(pristine_cohort, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK)
    kept = {key: value for key, value in os.environ.items() if not key.endswith("NO_ET")}
    environment = kept | {"PYTHONPATH": str(tmp_path), "ATTEMPTS": str(tmp_path / "attempts")}
    command = [TOOLS / "bidsbayes", pristine_cohort / "study", tmp_path / "out"]
    options = ["participant", "--contrast=faces=face-house", "--prior=flat", "--nprocs=2", "--participant-label"]
    jobs = [subprocess.Popen([*command, *options, *labels], env=environment) for labels in (["01", "02"], ["03"])]
    assert [job.wait() for job in jobs] == [0, 0]
    log = subprocess.run(
        [*command, "group", "--contrast=faces"], env=environment, capture_output=True, text=True, check=True
    )
    assert "sub-04, sub-05, sub-06: it has no results" in log.stderr and set(
        (tmp_path / "attempts").read_text().split()
    ) == {"watching"}
    for subject in ("sub-01", "sub-03"):
        assert digests(tmp_path / "out" / subject) == digests(pristine_cohort / "results" / subject)
    assert "numpy" in json.loads(one(tmp_path, "*_group_*.json").read_text())["Versions"]

    found = subprocess.run([TOOLS / "bids-validator-deno", tmp_path / "out", "--json"], capture_output=True, text=True)
    assert not [issue for issue in json.loads(found.stdout)["issues"]["issues"] if issue["severity"] == "error"]


def test_cores_and_memory_are_the_jobs(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    assert (available_cores(), available_memory_gb()) == (1, 0.5)


def test_a_plugin_gives_the_usual_results(tiny):
    (tiny.root / "plugin.yml").write_text("plugin: Linear")
    tiny.participant(participant_label="2", use_plugin=tiny.root / "plugin.yml", name="plugged")
    plugged, usual = (values(tiny.out / folder, "*contrast-a_stat-ppm*.gz") for folder in ("analyses", "sub-2"))
    assert usual.min() > 0.5 and (plugged == usual).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((f"plugin: {name}", "does not wait") for name in ("SLURMGraph", "CondorDAGMan", "SomaFlow", "Debug")),
        ("[", "not YAML"),
    ],
)
def test_plugins_that_would_do_nothing_are_refused(run, pristine_study, tmp_path, text, message):
    (tmp_path / "plugin.yml").write_text(text)
    code, printed = run(main, pristine_study, tmp_path / "out", *FIRST, "--use-plugin", tmp_path / "plugin.yml")
    assert code == 65 and message in printed and not (tmp_path / "out").exists()


def test_the_descriptor_is_current_and_valid():
    assert json.loads((ROOT / "containers/boutiques.json").read_text()) == descriptor(build_parser())
    subprocess.run([TOOLS / "bosh", "validate", ROOT / "containers/boutiques.json"], check=True)
