import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import one, values

from bidsbayes.workflows.local import KILLED, LocalPlugin

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_custom_graph(pristine_study, tmp_path):
    endings = ("bold.nii.gz", "mask.nii.gz", "events.tsv", "timeseries.tsv")
    files = [one(pristine_study, f"sub-01*run-1*{ending}") for ending in endings]
    subprocess.run([sys.executable, ROOT / "workflows/custom_graph.py", *files, "2", "face", tmp_path], check=True)
    active = values(pristine_study, "sub-01_desc-face_truth*") > 1.2
    assert np.median(values(tmp_path, "contrast-adaptive_stat-ppm*")[active]) > 0.95
    assert one(tmp_path, "contrast-laplacian_stat-ppm*") and one(tmp_path, "tsnr*")


@pytest.mark.slow
def test_a_killed_worker_fails_its_node_and_does_not_hang(tmp_path):
    from nipype import Function, Node, Workflow

    workflow = Workflow(name="doomed", base_dir=os.fspath(tmp_path))
    workflow.add_nodes([Node(Function([], function_str="def die():\n import os\n os._exit(9)"), name="die")])
    workflow.config["execution"] |= {"crashdump_dir": str(tmp_path), "poll_sleep_duration": 0.05}
    with pytest.raises(RuntimeError, match=KILLED):
        workflow.run(LocalPlugin({"n_procs": 2}))


@pytest.mark.slow
def test_multi_site(tmp_path):
    subprocess.run([sys.executable, ROOT / "workflows/multi_site.py", tmp_path], check=True)
    assert (values(tmp_path, "ppm*") > 0.95).sum() > (values(tmp_path, "new_site*") > 0.95).sum() > 0
